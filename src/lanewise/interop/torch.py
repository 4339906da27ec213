"""PyTorch tensors, on the CPU and on CUDA."""

from __future__ import annotations

from collections.abc import Sequence
from operator import mul
from typing import Any, cast

import torch
from torch.autograd import forward_ad

from lanewise.core.device import CPU, DEVICE_ALIGNMENT, Device
from lanewise.core.dtypes import UINT8, DType, as_dtype
from lanewise.core.errors import InvalidTypeError
from lanewise.core.shapes import Shape, within_limits
from lanewise.core.spec import ArraySpec
from lanewise.interop.autograd import AutogradAdapter, Record
from lanewise.interop.framework import POOLED_BYTES
from lanewise.runtime.adapters import Adapter, Allocate, Description
from lanewise.runtime.cache import Handler
from lanewise.runtime.function import Function
from lanewise.runtime.tensor import Tensor
from lanewise.system import dlpack, host_memory

# Bound once: looking them up is a good part of a small call.
_address, _steps, _is_neg = torch.Tensor.data_ptr, torch.Tensor.stride, torch.Tensor.is_neg
_is_jit_tracing, _dispatch_mode_count = torch._C._is_tracing, torch._C._len_torch_dispatch_stack
_empty_on_cpu = torch._C._dynamo.guards._empty_strided_cpu  # twice as fast as torch.empty


def _describe(x: Any) -> Description:
    """This is most of a small call's cost, so the common case asks as little as it can."""
    try:
        if (
            ((is_cpu := x.is_cpu) or x.is_cuda)
            and (at := _address(x))
            and _fits_its_storage(x, size := x.itemsize)
            and not (_is_neg(x) or _is_jit_tracing() or _dispatch_mode_count())
            and forward_ad._current_level < 0
        ):
            kind = (x.dtype, _autograd_role(x)) if x.requires_grad else x.dtype
            if not is_cpu:
                kind = kind, x.get_device(), at % DEVICE_ALIGNMENT
            return kind, x.shape, _steps(x), size, size, at, None
    except RuntimeError:  # it has no storage
        pass
    if obstacle := _obstacle(x):
        return obstacle, (), (), 0, 0, 0, None
    at, size = _address(x), x.itemsize
    kind = x.dtype, _autograd_role(x), x.device, _is_lazy(x), at % DEVICE_ALIGNMENT
    return kind, x.shape, _steps(x), size, size, at, None


def _obstacle(x: Any) -> str | None:
    """Completes "x is ...", if our kernels cannot serve it."""
    recorder = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
    if _is_jit_tracing() or recorder is not None:
        return "being traced by torch.jit, fx or export, which cannot see lanewise's kernels"
    functorch = torch._C._functorch
    if functorch.is_functorch_wrapped_tensor(x) or functorch.is_legacy_batchedtensor(x):
        return "inside a torch.func transform such as vmap or grad; use plain torch.autograd"
    if type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"a {type(x).__name__}, which is not plain memory; pass a plain tensor"
    if x.layout is not torch.strided or x.is_nested:
        return f"a {'nested' if x.is_nested else x.layout} tensor; it must be dense"
    if _is_dual(x):
        return "a forward-mode dual tensor, whose tangent would be lost; use reverse mode"
    if not torch._C._has_storage(x):
        return "a tensor without storage"
    if x.numel() and not (x.is_meta or x._is_zerotensor() or _fits_its_storage(x, x.itemsize)):
        return "a tensor without storage for all its elements; the storage was freed or shrunk"
    return None


def _fits_its_storage(x: Any, itemsize: int) -> Any:
    """PyTorch lets a storage shrink under the tensors that view it."""
    room = len(x.untyped_storage()) - x.storage_offset() * itemsize
    if x.is_contiguous():
        return x.nbytes <= room
    steps = _steps(x)
    return (1 + sum(map(mul, x.shape, steps)) - sum(steps)) * itemsize <= room


def _is_dual(x: Any) -> bool:
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(x).tangent is not None


def _is_lazy(x: Any) -> bool:
    """Whether the values are other than what memory holds."""
    return isinstance(x, torch.Tensor) and bool(x.is_neg() or x._is_zerotensor())


def _resolved(x: Any) -> Any:
    return x.clone() if _is_lazy(x) else x


def _autograd_role(x: Any) -> str | None:
    if not (x.requires_grad and torch.is_grad_enabled()):
        return None
    owner = x if x._base is None else x._base
    return "leaf" if x.is_leaf or (owner.is_leaf and owner.requires_grad) else "inner"


class _Node(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, record: Record, *_wanted: Any) -> tuple[Any, ...]:
        ctx.derivative = record.derivative
        ctx.set_materialize_grads(False)
        ctx.others = [None if isinstance(x, torch.Tensor) else x for x in record.kept]
        ctx.save_for_backward(*(x if isinstance(x, torch.Tensor) else None for x in record.kept))
        return tuple(record.results)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
        return None, *ctx.derivative([other if x is None else x for x, other in pairs], gradients)


class _TorchAdapter(AutogradAdapter):
    name = "PyTorch"
    describe = staticmethod(_describe)
    locate = staticmethod(_address)

    def spec(self, x: Any, argument: str) -> ArraySpec:
        if obstacle := _obstacle(x):
            raise InvalidTypeError(f"{argument} is {obstacle}")
        if not (x.is_cpu or (x.is_cuda and not torch.version.hip)):
            raise dlpack.unserved_device("ROCm" if x.is_cuda else f"PyTorch's {x.device}", argument)
        dtype = as_dtype(x.dtype, f"the dtype of {argument}")
        strides = tuple(step * dtype.size for step in x.stride())
        device = CPU if x.is_cpu else Device("cuda", x.device.index)
        return ArraySpec(within_limits(tuple(x.shape)), strides, dtype, device)

    def allocator(self, dtype: DType, device: Device) -> Allocate:
        own = getattr(torch, dtype.name)
        place = None if device == CPU else torch.device(str(device))

        def allocate(shape: Shape, steps: Sequence[int], nbytes: int) -> Any:
            try:
                if place:
                    return torch.empty_strided(shape, steps, dtype=own, device=place)
                if nbytes < POOLED_BYTES:
                    return _empty_on_cpu(shape, steps, own)
            except RuntimeError as error:  # PyTorch's way to say it
                raise self.out_of_memory(nbytes, device, error) from error
            block = torch.from_numpy(host_memory.allocate(UINT8.numpy, (nbytes,), (1,), nbytes))
            return _empty_on_cpu((0,), (1,), own).set_(block.untyped_storage(), 0, shape, steps)

        return allocate

    def why_read_only(self, x: Any) -> str | None:
        if _autograd_role(x) == "leaf":
            return "a leaf that needs a gradient, or a view of one, outside torch.no_grad()"
        return "a lazily negated or zero tensor" if _is_lazy(x) else None

    def class_for(self, dtype: DType, rank: int) -> type:
        return cast(type, torch.Tensor)

    def dtype_for(self, dtype: DType) -> object:
        return getattr(torch, dtype.name)

    def mark_written(self, x: Any) -> None:
        torch.autograd.graph.increment_version(x)

    def cuda_stream(self, index: int) -> int:
        return int(torch._C._cuda_getCurrentRawStream(index))  # which makes no Stream object

    def divert(self, function: Function, out: Any, args: tuple[Any, ...]) -> Handler | None:
        if any(map(_is_lazy, args)):
            return lambda target, *given: function.call(target, *map(_resolved, given))
        return None

    def records_gradients(self) -> bool:
        return bool(torch.is_grad_enabled())

    def is_live(self, x: Any) -> bool:
        return bool(x.requires_grad)

    def as_tensor(self, x: Any, argument: str = "the array") -> Tensor:
        self.spec(x, argument)
        # The alias holds the storage even if `x` is later given another.
        return super().as_tensor(_resolved(x).detach(), argument)

    def attach(self, record: Record, wanted: Sequence[Any]) -> Sequence[Any]:
        attached: Sequence[Any] = _Node.apply(record, *wanted)
        return attached

    def assign(self, target: Any, value: Any) -> None:
        target.copy_(value)


TORCH = _TorchAdapter()


def adapter_for(value: Any) -> Adapter | None:
    return TORCH if isinstance(value, torch.Tensor) else None

"""How the engine reads and makes PyTorch's tensors, and tells its autograd of eager calls."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import torch

from lanewise.arrays import tensor
from lanewise.arrays.adapters import Adapter, Allocate, Description
from lanewise.arrays.borrowed import Revocable
from lanewise.arrays.tensor import Tensor
from lanewise.core.device import CPU, DEVICE_ALIGNMENT, Device
from lanewise.core.dtypes import UINT8, DType, as_dtype
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.core.locks import run_with
from lanewise.core.shapes import Shape, within_limits
from lanewise.core.sizes import SYMBOLS
from lanewise.core.spec import ArraySpec
from lanewise.graph.stand_ins import Infer
from lanewise.interop.autograd import AutogradAdapter, TrackedCall
from lanewise.interop.framework import POOLED_BYTES, read_natively
from lanewise.interop.portable import staged
from lanewise.interop.torch import operators, state
from lanewise.interop.torch.shapes import infer_symbolic
from lanewise.interop.torch.state import (
    dual_level,
    empty_on_cpu,
    is_jit_tracing,
    is_profiling,
    mode_count,
)
from lanewise.interop.torch.team import team
from lanewise.native.cache import Handler
from lanewise.native.function import Function
from lanewise.native.records import DESCRIBERS
from lanewise.system import dlpack, host_memory

# Bound once: looking them up is a good part of a small call.
_address, _steps = torch.Tensor.data_ptr, torch.Tensor.stride
_is_neg, _is_conj = torch.Tensor.is_neg, torch.Tensor.is_conj

SYMBOLS.update({torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool})
DESCRIBERS.update(dict.fromkeys(SYMBOLS, lambda _symbol: None))
for _kind in torch.Tensor, torch.nn.Parameter:
    read_natively(
        _kind,
        settings=(
            (is_jit_tracing, False),
            (mode_count, 0),
            (dual_level, -1),
            (is_profiling, False),
        ),
        flags=((attrgetter("requires_grad"), False), (_is_neg, False), (_is_conj, False)),
        capacity=(torch.Tensor.untyped_storage, torch.UntypedStorage.nbytes),
        offset=torch.Tensor.storage_offset,
        offset_is_in_bytes=False,
    )


def _describe(x: torch.Tensor) -> Description | None:
    """For what the native path leaves. A tensor that needs a gradient asks as little as it can."""
    try:
        if (
            type(x) in _PLAIN
            and not (is_jit_tracing() or mode_count() or is_profiling() or dual_level() >= 0)
            and ((is_cpu := x.is_cpu) or x.is_cuda)
            and (at := _address(x))
            and state.fits_its_storage(x)
            and not (_is_neg(x) or _is_conj(x))
        ):
            kind = (x.dtype, _autograd_role(x)) if x.requires_grad else x.dtype
            if not is_cpu:
                kind = kind, x.get_device(), at % DEVICE_ALIGNMENT
            return kind, x.shape, _steps(x), (size := x.itemsize), size, at, None
    except RuntimeError:  # it has no storage
        pass
    if state.obstacle(x) or state.is_traced(x):
        return None
    at, size = 0 if state.is_graph_index(x) else _address(x), x.itemsize
    kind = x.dtype, _autograd_role(x), x.device, _is_lazy(x), at % DEVICE_ALIGNMENT, _is_unnamed()
    return kind, x.shape, _steps(x), size, size, at, None


_PLAIN = torch.Tensor, torch.nn.Parameter


def _is_unnamed() -> bool:
    return bool(is_profiling()) and not state.IS_NAMED.get()


def _named(function: Function, out: object, *args: object) -> object:
    with torch.profiler.record_function(f"lanewise::{function.name}"):
        return run_with(state.IS_NAMED, True, function.call, out, *args)


def _is_lazy(x: object) -> bool:
    """Whether the values are other than what its memory holds."""
    return isinstance(x, torch.Tensor) and bool(
        state.is_graph_index(x) or x.is_neg() or x.is_conj() or state.is_zeros(x)
    )


def _resolved(x: Any) -> Any:
    if not _is_lazy(x):
        return x
    return x.as_tensor() if state.is_graph_index(x) else x.clone()


def _by_operator(function: Function, out: object, *args: object) -> object:
    # The backward pass may need the values that are about to be overwritten.
    given = [x.clone() if x is out and isinstance(x, torch.Tensor) else x for x in args]
    answer: Any = operators.called(staged(function, given, TORCH))
    if out is None:
        return answer
    if not isinstance(out, torch.Tensor):
        raise InvalidArgumentError("out must be a PyTorch tensor, as this call is being traced")
    return copied_into(out, answer)


def copied_into(out: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    if (out.shape, out.dtype) != (result.shape, result.dtype):
        raise InvalidArgumentError(
            f"out has shape {tuple(out.shape)} and dtype {out.dtype}, "
            f"but the result has shape {tuple(result.shape)} and dtype {result.dtype}"
        )
    return out.copy_(result)


def _autograd_role(x: torch.Tensor) -> str | None:
    if not (x.requires_grad and torch.is_grad_enabled()):
        return None
    owner = x if x._base is None else x._base
    return "leaf" if x.is_leaf or (owner.is_leaf and owner.requires_grad) else "inner"


class _LanewiseNode(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, record: TrackedCall[torch.Tensor], *_wanted: object
    ) -> tuple[object, ...]:
        ctx.derivative = record.derivative
        ctx.set_materialize_grads(False)
        ctx.others = [None if isinstance(x, torch.Tensor) else x for x in record.kept]
        ctx.save_for_backward(*(x if isinstance(x, torch.Tensor) else None for x in record.kept))
        return tuple(record.results)

    @staticmethod
    def backward(ctx: Any, *gradients: object) -> tuple[object, ...]:
        pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
        return None, *ctx.derivative([other if x is None else x for x, other in pairs], gradients)


class _Storage(Revocable):
    """`resize_` and `share_memory_` free a storage's memory, whoever holds the storage."""

    __slots__ = ("_place", "_storage")

    def __init__(self, alias: torch.Tensor) -> None:
        super().__init__(alias, _address(alias))
        self._storage = storage = alias.untyped_storage()
        self._place = storage.data_ptr(), storage.nbytes()

    def is_freed(self) -> bool:
        storage = self._storage
        return (storage.data_ptr(), storage.nbytes()) != self._place

    def pin(self) -> bool:
        if self.handle.is_cpu and self._storage.resizable():
            # PyTorch's one way to fix a storage's size is to show it to NumPy.
            with state.eagerly():
                self.handle.as_strided((1,), (1,)).view(torch.uint8).numpy()
        return not self._storage.resizable()


class _TorchAdapter(AutogradAdapter[torch.Tensor]):
    name = "PyTorch"
    library = torch
    describe = staticmethod(_describe)
    locate = staticmethod(_address)
    example_of = staticmethod(state.example_of)
    team = staticmethod(team)

    def spec(self, x: torch.Tensor, argument: str) -> ArraySpec:
        if obstacle := state.obstacle(x):
            raise InvalidTypeError(f"{argument} is {obstacle}")
        if not (x.is_cpu or (x.is_cuda and not torch.version.hip)):
            raise dlpack.unserved_device("ROCm" if x.is_cuda else f"PyTorch's {x.device}", argument)
        dtype = as_dtype(x.dtype, f"the dtype of {argument}")
        device = CPU if x.is_cpu else Device("cuda", x.device.index)
        strides = tuple(step * dtype.size for step in x.stride())
        shape = tuple(x.shape) if state.is_abstract(x) else within_limits(tuple(x.shape))
        return ArraySpec(shape, strides, dtype, device)

    def allocator(self, dtype: DType, device: Device) -> Allocate[torch.Tensor]:
        own = getattr(torch, dtype.name)
        place = None if device == CPU else torch.device(str(device))

        def allocate(shape: Shape, steps: Sequence[int], nbytes: int) -> torch.Tensor:
            try:
                if place:
                    return torch.empty_strided(shape, steps, dtype=own, device=place)
                if nbytes < POOLED_BYTES:
                    return empty_on_cpu(shape, steps, own)
            except RuntimeError as error:  # PyTorch's way to say it
                raise self.out_of_memory(nbytes, device, error) from error
            block = torch.from_numpy(host_memory.allocate(UINT8.numpy, (nbytes,), (1,), nbytes))
            return empty_on_cpu((0,), (1,), own).set_(block.untyped_storage(), 0, shape, steps)

        return allocate

    def why_read_only(self, x: torch.Tensor) -> str | None:
        if _autograd_role(x) == "leaf":
            return "a leaf that needs a gradient, or a view of one, outside torch.no_grad()"
        return "a lazily negated, conjugated or zero tensor" if _is_lazy(x) else None

    def mark_written(self, x: torch.Tensor) -> None:
        torch.autograd.graph.increment_version(x)

    def cuda_stream(self, index: int) -> int:
        return int(state.cuda_stream(index))

    def divert(self, function: Function, out: object, args: tuple[object, ...]) -> Handler | None:
        tensors = [x for x in (out, *args) if isinstance(x, torch.Tensor)]
        if any(map(state.obstacle, tensors)):
            return None
        if any(map(state.is_traced, tensors)):
            return partial(_by_operator, function)
        if any(map(_is_lazy, args)):
            return lambda target, *given: function.call(target, *map(_resolved, given))
        return partial(_named, function) if _is_unnamed() else None

    def inference(self, args: Sequence[object]) -> Infer | None:
        def is_symbolic(x: object) -> bool:
            items = x.shape if isinstance(x, torch.Tensor) else x
            if isinstance(items, tuple | list):
                return any(map(is_symbolic, items))
            return type(x) in SYMBOLS

        return infer_symbolic if is_symbolic(args) else None

    def verdict_in(self, x: torch.Tensor) -> object:
        return state.note(x.item())

    def count_in(self, x: torch.Tensor) -> int:
        count: int = state.note(x.item())
        if type(count) is not int:
            torch._check(count >= 0)
        return count

    def to_python(self, x: torch.Tensor) -> object:
        return x.tolist() if state.is_abstract(x) else super().to_python(x)

    def is_live(self, x: torch.Tensor) -> bool:
        return bool(x.requires_grad) or state.is_abstract(x)

    def needs_gradient(self, x: torch.Tensor) -> bool:
        return bool(x.requires_grad and torch.is_grad_enabled())

    def as_tensor(self, x: torch.Tensor, argument: str = "the array") -> Tensor:
        self.spec(x, argument)
        if state.is_abstract(x):
            raise InvalidTypeError(
                f"{argument} is being traced or transformed by PyTorch, so its memory cannot be "
                "shared; give it to an op as it is"
            )
        # The alias holds the storage even if `x` is later given another. A mode would replace it.
        alias = _resolved(x) if mode_count() else _resolved(x).detach()
        return super().as_tensor(alias, argument)

    def lend(self, x: torch.Tensor, argument: str) -> Tensor:
        borrowed = self.as_tensor(x, argument)
        if not borrowed.size:
            return borrowed
        return tensor.view(borrowed._spec, _Storage(borrowed.memory.handle), 0, borrowed._writable)

    def attach(
        self, record: TrackedCall[torch.Tensor], wanted: operators.Tensors
    ) -> operators.Tensors:
        return tuple(_LanewiseNode.apply(record, *wanted))

    def assign(self, target: torch.Tensor, value: object) -> None:
        target.copy_(value)


TORCH = _TorchAdapter()


def adapter_for(value: object) -> Adapter | None:
    return TORCH if isinstance(value, torch.Tensor) else None

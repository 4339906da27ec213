"""Paddle tensors, on the CPU and on CUDA."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import paddle

from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import UINT16, UINT32, UINT64, as_dtype
from lanewise.core.errors import InvalidTypeError
from lanewise.core.shapes import within_limits
from lanewise.core.spec import ArraySpec
from lanewise.engine import tensor
from lanewise.engine.adapters import Adapter
from lanewise.engine.tensor import Tensor
from lanewise.interop.autograd import AutogradAdapter, Record
from lanewise.interop.framework import POOLED_BYTES
from lanewise.runtime.dlpack import unserved_device


def _obstacle(x: Any) -> str | None:
    """Completes "x is ...", if our kernels cannot serve it."""
    if not x.is_dense() or x.is_dist():
        return "a sparse or distributed tensor; it must be dense and local"
    if not x._is_initialized() and 0 not in x.shape:
        return "a tensor without storage"
    return None


def _version(x: Any) -> int | None:
    return x.inplace_version if isinstance(x, paddle.Tensor) else None


class _Node(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, record: Record, *wanted: Any) -> tuple[Any, ...]:
        ctx.derivative, ctx.kept = record.derivative, record.kept
        ctx.versions = list(map(_version, record.kept))  # a PyLayer does not check these itself
        ctx.zeros = [partial(paddle.zeros, x.shape, x.dtype, device=x.place) for x in wanted]
        ctx.set_materialize_grads(False)
        return tuple(record.results)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        if ctx.versions != list(map(_version, ctx.kept)):
            raise RuntimeError(
                "a tensor that a lanewise gradient needs has been modified by an inplace operation"
            )
        found = ctx.derivative(ctx.kept, gradients)
        return tuple(zeros() if g is None else g for g, zeros in zip(found, ctx.zeros, strict=True))


class _PaddleAdapter(AutogradAdapter):
    name = "Paddle"

    def signature(self, x: Any) -> Hashable:
        if obstacle := _obstacle(x):
            return obstacle
        tracked = self.needs_gradient(x)
        place = x.place.__dlpack_device__()
        return x.dtype, tuple(x.shape), tuple(x.strides), place, tracked, tracked and x.is_leaf

    def spec(self, x: Any, argument: str) -> ArraySpec:
        if obstacle := _obstacle(x):
            raise InvalidTypeError(f"{argument} is {obstacle}")
        place = x.place
        if place.is_gpu_place() and not paddle.is_compiled_with_rocm():
            device = Device("cuda", place.gpu_device_id())
        elif place.is_cpu_place() or place.is_cuda_pinned_place():
            device = CPU
        else:
            raise unserved_device(f"Paddle's {place}", argument)
        dtype = as_dtype(x.dtype, f"the dtype of {argument}")
        strides = tuple(step * dtype.size for step in x.strides)
        return ArraySpec(within_limits(tuple(x.shape)), strides, dtype, device)

    def locate(self, x: Any) -> int:
        return int(x.data_ptr())

    def maker(self, spec: ArraySpec) -> Callable[[], Any]:
        if spec.dtype is UINT16:
            raise InvalidTypeError("the result's dtype is uint16, which Paddle takes for bfloat16")
        ordinary = spec.is_c_contiguous and spec.dtype not in (UINT32, UINT64)
        if spec.device == CPU and not (ordinary and spec.nbytes < POOLED_BYTES):
            return lambda: paddle.from_dlpack(tensor.empty(spec))
        place = paddle.CPUPlace() if spec.device == CPU else paddle.CUDAPlace(spec.device.index)
        make = partial(
            paddle._C_ops.empty, list(spec.shape), getattr(paddle, spec.dtype.name), place
        )
        if spec.is_c_contiguous:
            return make
        steps = [stride // spec.dtype.size for stride in spec.strides]
        return lambda: paddle.as_strided(make(), spec.shape, steps).detach()

    def why_read_only(self, x: Any) -> str | None:
        if self.needs_gradient(x) and x.is_leaf:
            return "a leaf that needs a gradient, outside paddle.no_grad()"
        return None

    def mark_written(self, x: Any) -> None:
        x._bump_inplace_version()

    def cuda_stream(self, index: int) -> int:
        return int(paddle.device.current_stream(paddle.CUDAPlace(index)).stream_base.raw_stream)

    def records_gradients(self) -> bool:
        return bool(paddle.is_grad_enabled())

    def is_live(self, x: Any) -> bool:
        return not x.stop_gradient

    def as_tensor(self, x: Any, argument: str = "the array") -> Tensor:
        self.spec(x, argument)
        # The alias holds the memory even if an in-place op gives `x` other memory.
        alias = paddle.Tensor(x.get_tensor(), place=x.place) if x.size else x
        return super().as_tensor(alias, argument)

    def attach(self, record: Record, wanted: Sequence[Any]) -> Sequence[Any]:
        attached: Sequence[Any] = _Node.apply(record, *wanted)
        return attached

    def assign(self, target: Any, value: Any) -> None:
        target[...] = value


PADDLE = _PaddleAdapter()


def adapter_for(value: Any) -> Adapter | None:
    if isinstance(value, paddle.pir.Value):
        raise InvalidTypeError(
            "an argument belongs to a static Paddle graph, and has no values: call lanewise "
            "in dynamic mode, outside paddle.jit.to_static"
        )
    return PADDLE if isinstance(value, paddle.Tensor) else None

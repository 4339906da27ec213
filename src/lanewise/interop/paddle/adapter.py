"""How the engine reads and makes Paddle's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

import paddle

from lanewise.arrays import tensor
from lanewise.arrays.adapters import Adapter, Allocate, Description
from lanewise.arrays.tensor import Tensor
from lanewise.core.device import CPU, DEVICE_ALIGNMENT, Device
from lanewise.core.dtypes import UINT16, UINT32, UINT64, DType, as_dtype
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError, blamed_on
from lanewise.core.shapes import Shape, within_limits
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import Graph
from lanewise.interop.autograd import AutogradAdapter
from lanewise.interop.framework import POOLED_BYTES, read_natively
from lanewise.interop.paddle import hooks, nodes
from lanewise.native.function import Function
from lanewise.system.dlpack import unserved_device


def _obstacle(x: paddle.Tensor) -> str | None:
    """Completes "x is ...", if our kernels cannot serve it."""
    if not x.is_dense() or x.is_dist():
        return "a sparse or distributed tensor; it must be dense and local"
    if not hooks.is_initialized(x) and 0 not in x.shape:
        return "a tensor without storage"
    reach = 1 + sum((n - 1) * step for n, step in zip(x.shape, x.strides, strict=False) if step > 0)
    if x.size and (place := hooks.place_in_block(x)) and reach * x.element_size() > place[1]:
        return "a tensor without storage for all its elements"
    return None


if hooks.capacity and hooks.offset:
    read_natively(
        paddle.Tensor,
        settings=(),
        flags=(
            (attrgetter("stop_gradient"), True),
            (paddle.Tensor.is_dense, True),
            (paddle.Tensor.is_dist, False),
            (hooks.is_initialized, True),
        ),
        capacity=(hooks.capacity,),
        offset=hooks.offset,
        offset_is_in_bytes=True,
    )


def _may_be_a_view(x: paddle.Tensor) -> bool:
    if not x.size:
        return False
    place = hooks.place_in_block(x)
    if place is None or nodes.is_from_a_view(x) or (x.grad_fn is None and not x.is_contiguous()):
        return True
    before, room = place
    has_slack = room > x.size * x.element_size()
    return before > 0 or (has_slack and x.place.is_cpu_place())  # a GPU's blocks are rounded up


def _refuse_empty_axes(graph: Graph) -> None:
    for op, args in graph.nodes:
        named = {op.parameter(position).name: arg for position, arg in enumerate(args)}
        axis = named.get("axis")
        if "keepdim" in named and isinstance(axis, list | tuple | range) and not axis:
            with blamed_on(op.title):
                raise InvalidArgumentError(
                    "axis is empty, which means every axis to Paddle but no axis to NumPy and "
                    "lanewise; give axis=None to reduce everything, or skip the call to reduce "
                    "nothing"
                )


class _PaddleAdapter(AutogradAdapter[paddle.Tensor]):
    name = "Paddle"
    library = paddle
    attach = staticmethod(nodes.attached)

    def describe(self, x: paddle.Tensor) -> Description:
        if obstacle := _obstacle(x):
            return obstacle, (), (), 0, 0, 0, None
        tracked, at, size = self.needs_gradient(x), x.data_ptr(), x.element_size()
        place = x.place.__dlpack_device__()
        kind = x.dtype, place, tracked, tracked and x.is_leaf, at % DEVICE_ALIGNMENT
        return kind, tuple(x.shape), tuple(x.strides), size, size, at, None

    def spec(self, x: paddle.Tensor, argument: str) -> ArraySpec:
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

    def locate(self, x: paddle.Tensor) -> int:
        return int(x.data_ptr())

    def allocator(self, dtype: DType, device: Device) -> Allocate[paddle.Tensor]:
        if dtype is UINT16:
            raise InvalidTypeError("the result's dtype is uint16, which Paddle takes for bfloat16")
        place = paddle.CPUPlace() if device == CPU else paddle.CUDAPlace(device.index)

        def allocate(shape: Shape, steps: Sequence[int], nbytes: int) -> paddle.Tensor:
            spec = ArraySpec(shape, tuple([step * dtype.size for step in steps]), dtype, device)
            in_c_order = len(shape) < 2 or spec.is_c_contiguous
            ordinary = in_c_order and nbytes < POOLED_BYTES and dtype not in (UINT32, UINT64)
            if device == CPU and not ordinary:
                return paddle.from_dlpack(tensor.empty(spec))
            try:
                array = hooks.empty(list(shape), getattr(paddle, dtype.name), place)
            except RuntimeError as error:
                raise self.out_of_memory(nbytes, device, error) from error
            return array if in_c_order else paddle.as_strided(array, shape, list(steps)).detach()

        return allocate

    def why_read_only(self, x: paddle.Tensor) -> str | None:
        if self.needs_gradient(x) and x.is_leaf:
            return "a leaf that needs a gradient, outside paddle.no_grad()"
        return None

    def mark_written(self, x: paddle.Tensor) -> None:
        hooks.bump_version(x)

    def cuda_stream(self, index: int) -> int:
        return int(paddle.device.current_stream(paddle.CUDAPlace(index)).stream_base.raw_stream)

    def divert(self, function: Function, out: object, args: tuple[object, ...]) -> None:
        # Backward passes sum over no axes, and for a 0-d tensor the two meanings are one.
        has_axes = any(isinstance(x, paddle.Tensor) and x.ndim for x in args)
        if has_axes and not function.private:
            _refuse_empty_axes(function.graph(args))

    def is_live(self, x: paddle.Tensor) -> bool:
        return not x.stop_gradient

    def as_tensor(self, x: paddle.Tensor, argument: str = "the array") -> Tensor:
        self.spec(x, argument)
        # The alias holds the memory even if an in-place op gives `x` other memory.
        alias = paddle.Tensor(x.get_tensor(), place=x.place) if x.size else x
        return super().as_tensor(alias, argument)

    def assign(self, target: paddle.Tensor, value: object) -> None:
        if _may_be_a_view(target):
            raise InvalidArgumentError(
                "out is a view, and Paddle would lose the gradient of the tensor that it views; "
                "assign the result instead, as in tensor[a:b] = result"
            )
        if target.ndim:
            target[...] = value
        else:  # which Paddle cannot index
            paddle.assign(value, target)


PADDLE = _PaddleAdapter()


def adapter_for(value: object) -> Adapter | None:
    if isinstance(value, hooks.StaticValue):
        raise InvalidTypeError(
            "an argument belongs to a static Paddle graph, and has no values: call lanewise "
            "in dynamic mode, outside paddle.jit.to_static"
        )
    return PADDLE if isinstance(value, paddle.Tensor) else None

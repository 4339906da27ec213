"""Paddle tensors, on the CPU and on CUDA."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, cast

import paddle

from lanewise.core.device import CPU, DEVICE_ALIGNMENT, Device
from lanewise.core.dtypes import UINT16, UINT32, UINT64, DType, as_dtype
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.core.shapes import Shape, within_limits
from lanewise.core.spec import ArraySpec
from lanewise.interop.autograd import AutogradAdapter, Record
from lanewise.interop.framework import POOLED_BYTES, read_natively
from lanewise.runtime import tensor
from lanewise.runtime.adapters import Adapter, Allocate, Description
from lanewise.runtime.tensor import Tensor
from lanewise.system.dlpack import unserved_device


def _obstacle(x: Any) -> str | None:
    """Completes "x is ...", if our kernels cannot serve it."""
    if not x.is_dense() or x.is_dist():
        return "a sparse or distributed tensor; it must be dense and local"
    if not x._is_initialized() and 0 not in x.shape:
        return "a tensor without storage"
    reach = 1 + sum((n - 1) * step for n, step in zip(x.shape, x.strides, strict=False) if step > 0)
    if x.size and x._offset() + reach * x.element_size() > x._holder_size():
        return "a tensor without storage for all its elements"
    return None


read_natively(
    paddle.Tensor,
    settings=(),
    flags=(
        (attrgetter("stop_gradient"), True),
        (paddle.Tensor.is_dense, True),
        (paddle.Tensor.is_dist, False),
        (paddle.Tensor._is_initialized, True),
    ),
    capacity=(paddle.Tensor._holder_size,),
    offset=paddle.Tensor._offset,
    offset_is_in_bytes=True,
)


def _version(x: Any) -> int | None:
    return x.inplace_version if isinstance(x, paddle.Tensor) else None


class _Backward:
    """What one call's node holds, until Paddle drops it at the end of a `backward()`."""

    def __init__(self, record: Record, wanted: Sequence[Any]) -> None:
        self._derivative, self._kept = record.derivative, record.kept
        self._versions = list(map(_version, record.kept))  # a PyLayer does not check these itself
        self._zeros = [partial(paddle.zeros, x.shape, x.dtype, device=x.place) for x in wanted]

    def __call__(self, gradients: Sequence[Any]) -> list[Any]:
        if self._versions != list(map(_version, self._kept)):
            raise RuntimeError(
                "a tensor that a lanewise gradient needs has been modified by an inplace operation"
            )
        found = self._derivative(self._kept, gradients)
        return [zeros() if g is None else g for g, zeros in zip(found, self._zeros, strict=True)]


# `paddle.grad` fails on a PyLayer that gives a gradient for an input that it has pruned, and does
# not say which those are. So each layer has one input: several meet in a sum of zeros, the *token*,
# and their gradients go round it in a dict.
class _Inlet(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, take_gradient: Callable[[], Any], _x: Any) -> Any:
        ctx.take_gradient = take_gradient
        return _token()

    @staticmethod
    def backward(ctx: Any, _token: Any) -> Any:
        return ctx.take_gradient()


class _Node(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, record: Record, backward: _Backward, bypass: dict[int, Any], _input: Any
    ) -> tuple[Any, ...]:
        ctx.run, ctx.bypass = backward, bypass
        ctx.set_materialize_grads(False)
        return tuple(record.results)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        found = ctx.run(gradients)
        if len(found) == 1:
            return found[0]
        ctx.bypass.update(enumerate(found))
        return _token()


def _token() -> Any:
    return paddle.zeros([], "float32")


class _Guard:
    """Paddle crashes the process if it meets a PyLayer's node again after `backward()`. A hook
    holds this for as long as the node lives, and raises first."""

    def __init__(self, backward: _Backward, node: int) -> None:
        self._is_spent, self._node = False, node
        self._watch = weakref.ref(backward, partial(_Guard._spend, weakref.ref(self)))

    @staticmethod
    def _spend(guard: weakref.ref[_Guard], _backward: object) -> None:
        if self := guard():
            self._is_spent = True
            _SPENT[self._node] = self

    def refuse_if_spent(self, _gradient: Any = None) -> None:
        if self._is_spent:
            raise RuntimeError(
                "Paddle cannot go twice through a lanewise call once backward() has run, even with "
                "retain_graph; sum the losses, or use paddle.grad for all passes but the last"
            )


_SPENT: weakref.WeakValueDictionary[int, _Guard] = weakref.WeakValueDictionary()  # by node


def _guarded_grad(run: Callable[..., Any], outputs: Sequence[Any], *rest: Any, **more: Any) -> Any:
    """`paddle.grad` crashes as it copies the graph, before any hook has run."""
    waiting, seen = [x.grad_fn for x in outputs if _SPENT], set()
    while waiting:
        node = waiting.pop()
        if node is not None and (address := node.node_ptr()) not in seen:
            seen.add(address)
            if guard := _SPENT.get(address):
                guard.refuse_if_spent()
            waiting += node.next_functions
    return run(outputs, *rest, **more)


_eager = paddle.base.core.eager
_eager.run_partial_grad = partial(_guarded_grad, _eager.run_partial_grad)


def _is_part_of_another(x: Any) -> bool:
    slack = x._holder_size() - x.size * x.element_size()  # blocks on a GPU are rounded up
    return bool(x.size and (x._offset() or (slack > 0 and x.place.is_cpu_place())))


class _PaddleAdapter(AutogradAdapter):
    name = "Paddle"

    def describe(self, x: Any) -> Description:
        if obstacle := _obstacle(x):
            return obstacle, (), (), 0, 0, 0, None
        tracked, at, size = self.needs_gradient(x), x.data_ptr(), x.element_size()
        place = x.place.__dlpack_device__()
        kind = x.dtype, place, tracked, tracked and x.is_leaf, at % DEVICE_ALIGNMENT
        return kind, tuple(x.shape), tuple(x.strides), size, size, at, None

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

    def allocator(self, dtype: DType, device: Device) -> Allocate:
        if dtype is UINT16:
            raise InvalidTypeError("the result's dtype is uint16, which Paddle takes for bfloat16")
        place = paddle.CPUPlace() if device == CPU else paddle.CUDAPlace(device.index)

        def allocate(shape: Shape, steps: Sequence[int], nbytes: int) -> Any:
            spec = ArraySpec(shape, tuple([step * dtype.size for step in steps]), dtype, device)
            in_c_order = len(shape) < 2 or spec.is_c_contiguous
            ordinary = in_c_order and nbytes < POOLED_BYTES and dtype not in (UINT32, UINT64)
            if device == CPU and not ordinary:
                return paddle.from_dlpack(tensor.empty(spec))
            try:
                array = paddle._C_ops.empty(list(shape), getattr(paddle, dtype.name), place)
            except RuntimeError as error:
                raise self.out_of_memory(nbytes, device, error) from error
            return array if in_c_order else paddle.as_strided(array, shape, list(steps)).detach()

        return allocate

    def why_read_only(self, x: Any) -> str | None:
        if self.needs_gradient(x) and x.is_leaf:
            return "a leaf that needs a gradient, outside paddle.no_grad()"
        return None

    def class_for(self, dtype: DType, rank: int) -> type:
        return cast(type, paddle.Tensor)

    def dtype_for(self, dtype: DType) -> object:
        return getattr(paddle, dtype.name)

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
        backward, bypass, joined = _Backward(record, wanted), dict[int, Any](), wanted[0]
        if len(wanted) > 1:
            joined = paddle.add_n(
                [_Inlet.apply(partial(bypass.pop, place), x) for place, x in enumerate(wanted)]
            )
        attached: Sequence[Any] = _Node.apply(record, backward, bypass, joined)
        guard = _Guard(backward, attached[0].grad_fn.node_ptr())
        for result in attached:
            result.register_hook(guard.refuse_if_spent)
        # A PyLayer ignores what hooks on its results return, so the caller gets views of them.
        with paddle.amp.auto_cast(enable=False):
            return [paddle.transpose(result, list(range(result.ndim))) for result in attached]

    def assign(self, target: Any, value: Any) -> None:
        if _is_part_of_another(target):
            raise InvalidArgumentError(
                "out is a slice, and Paddle would lose the gradient of the tensor that it views; "
                "assign the result instead, as in tensor[a:b] = result"
            )
        if target.ndim:
            target[...] = value
        else:  # which Paddle cannot index
            paddle.assign(value, target)


PADDLE = _PaddleAdapter()


def adapter_for(value: Any) -> Adapter | None:
    if isinstance(value, paddle.pir.Value):
        raise InvalidTypeError(
            "an argument belongs to a static Paddle graph, and has no values: call lanewise "
            "in dynamic mode, outside paddle.jit.to_static"
        )
    return PADDLE if isinstance(value, paddle.Tensor) else None

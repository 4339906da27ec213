"""JAX arrays. They are immutable and may be still in the making, so calls go through DLPack."""

from __future__ import annotations

import jax

from lanewise.arrays import tensor
from lanewise.arrays.adapters import TENSOR, Adapter, Allocate, Description
from lanewise.arrays.exchange import imported
from lanewise.arrays.tensor import Tensor
from lanewise.core.device import CPU, Device, Location
from lanewise.core.dtypes import DType, as_dtype
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import as_result, as_tuple
from lanewise.interop.jax import primitive
from lanewise.interop.jax.narrowing import dtype_in_jax, narrowed
from lanewise.interop.portable import staged
from lanewise.native.cache import Handler
from lanewise.native.function import Function
from lanewise.system.dlpack import unserved_device
from lanewise.system.host_memory import Array


class _JaxAdapter(Adapter[jax.Array]):
    name = "JAX"

    def describe(self, x: jax.Array) -> Description | None:
        """Enough for a fused function's signature. The call on Tensors has the strides."""
        if self.is_abstract(x):
            return None
        return (x.dtype, x.weak_type, x.sharding), x.shape, (), 0, 0, 0, None

    def as_tensor(self, x: jax.Array, argument: str = "the array") -> Tensor:
        as_dtype(x.dtype, f"the dtype of {argument}")
        if self.is_abstract(x):
            raise InvalidTypeError(
                f"{argument} is a JAX tracer, which has no values; only an op's array operand may "
                "be one"
            )
        if x.is_deleted():
            raise InvalidArgumentError(f"{argument} has been deleted or donated; it must hold data")
        device, *others = x.devices()
        if others:
            raise InvalidArgumentError(
                f"{argument} lies on {len(others) + 1} devices; put it on one with jax.device_put"
            )
        if device.platform not in ("cpu", "gpu"):
            raise unserved_device(f"JAX's {device}", argument)
        shared = imported(x, argument)
        return tensor.view(shared._spec, shared.memory, writable=False)

    def spec(self, x: jax.Array, argument: str) -> ArraySpec:
        if self.is_abstract(x):  # XLA places it
            return ArraySpec(x.shape, (), as_dtype(x.dtype, f"the dtype of {argument}"), CPU)
        return self.as_tensor(x, argument)._spec

    def is_abstract(self, x: object) -> bool:
        return isinstance(x, jax.core.Tracer)

    is_live = is_abstract

    def verdict_in(self, x: jax.Array) -> object:
        return x if self.is_abstract(x) else bool(x)

    def count_in(self, x: jax.Array) -> int:
        try:
            return int(x)
        except jax.errors.JAXTypeError as error:
            raise InvalidTypeError(
                "under JAX's tracing a shape cannot depend on values; give size=, or use lw.where "
                "or a reduction's where="
            ) from error

    def locate(self, x: jax.Array) -> Location:
        return self.as_tensor(x)._location

    def allocator(self, dtype: DType, device: Device) -> Allocate[jax.Array]:
        return TENSOR.allocator(dtype, device)

    def why_read_only(self, x: jax.Array) -> str:
        return "a JAX array, which is immutable"

    def class_for(self, dtype: DType, rank: int) -> type:
        kind: type = jax.Array
        return kind

    def beside(self, x: jax.Array, data: Array) -> jax.Array | Array:
        device = self.spec(x, "an operand").device
        if device == CPU:
            return data
        return _to_jax(tensor.from_numpy(data).to(device), x)

    def copy_of(self, source: Tensor) -> jax.Array:
        return jax.dlpack.from_dlpack(_narrowed(source.copy()))

    def divert(self, function: Function, out: object, args: tuple[object, ...]) -> Handler:
        if isinstance(out, jax.Array):
            name = function.name_of(0) if args and out is args[0] else "out"
            raise InvalidArgumentError(
                f"{name} is {self.why_read_only(out)}; use an op that returns a new array"
            )
        places = [place for place, arg in enumerate(args) if isinstance(arg, jax.Array)]
        if any(map(self.is_abstract, args)):
            if out is not None:
                raise InvalidArgumentError("out cannot be written under JAX's tracing")
            return lambda _out, *given: primitive.called(staged(function, given, self))

        def handler(target: object, *given: object) -> object:
            ready = list(given)
            for place in places:
                ready[place] = self.as_tensor(given[place], function.name_of(place))
            result = function.call(target, *ready)
            if target is not None:
                return target
            return as_result([_to_jax(each, given[places[0]]) for each in as_tuple(result)])

        return handler


def _to_jax(result: Tensor, like: jax.Array) -> jax.Array:
    (device,) = like.devices()
    return jax.dlpack.from_dlpack(_narrowed(result), device=device)


def _narrowed(result: Tensor) -> Tensor:
    return narrowed(result, dtype_in_jax(result._spec.dtype))


JAX = _JaxAdapter()


def adapter_for(value: object) -> Adapter | None:
    return JAX if isinstance(value, jax.Array) else None

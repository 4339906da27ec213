"""JAX arrays. They are immutable and may be still in the making, so calls go through DLPack."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import jax

from lanewise.core.device import CPU, Location
from lanewise.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, as_dtype
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.core.spec import ArraySpec
from lanewise.engine import tensor, trees
from lanewise.engine.adapters import TENSOR, Adapter, Allocate
from lanewise.engine.exchange import imported
from lanewise.engine.op import Launch, Op
from lanewise.engine.tensor import Tensor
from lanewise.ops import statistics
from lanewise.ops.elementwise import cast
from lanewise.runtime.dlpack import unserved_device

_WITHOUT_X64 = {FLOAT64: FLOAT32, INT64: INT32, UINT64: UINT32}


class _JaxAdapter(Adapter):
    name = "JAX"

    def signature(self, x: Any) -> Hashable:
        return None  # the call on Tensors has the true one

    def as_tensor(self, x: Any, argument: str = "the array") -> Tensor:
        as_dtype(x.dtype, f"the dtype of {argument}")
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

    def spec(self, x: Any, argument: str) -> ArraySpec:
        return self.as_tensor(x, argument)._spec

    def locate(self, x: Any) -> Location:
        return self.as_tensor(x)._location

    def allocator(self, spec: ArraySpec) -> Allocate:
        return TENSOR.allocator(spec)

    def why_read_only(self, x: Any) -> str:
        return "a JAX array, which is immutable"

    def beside(self, x: Any, data: Any) -> Any:
        device = self.as_tensor(x).device
        if device == CPU:
            return data
        return _to_jax(tensor.from_numpy(data).to(device), x)

    def divert(self, op: Op, out: Any, args: tuple[Any, ...]) -> Launch:
        if isinstance(out, jax.Array):
            name = op.name_of(0) if args and out is args[0] else "out"
            raise InvalidArgumentError(
                f"{name} is {self.why_read_only(out)}; use an op that returns a new array"
            )
        places = [place for place, arg in enumerate(args) if isinstance(arg, jax.Array)]

        def launch(target: Any, given: tuple[Any, ...]) -> Any:
            ready = list(given)
            for place in places:
                ready[place] = self.as_tensor(given[place], op.name_of(place))
            result = op.call(target, *ready)
            if target is not None:
                return target
            leaves: list[Any] = []
            structure = trees.flatten(result, leaves)
            like = given[places[0]]
            done = (_to_jax(x, like) if isinstance(x, Tensor) else x for x in leaves)
            return trees.rebuild(structure, done)

        return launch


def _to_jax(result: Tensor, like: Any) -> Any:
    (device,) = like.devices()
    return jax.dlpack.from_dlpack(_narrowed(result), device=device)


def _narrowed(result: Tensor) -> Any:
    """JAX would narrow the result itself, but would wrap an integer that does not fit."""
    narrow = None if jax.config.jax_enable_x64 else _WITHOUT_X64.get(result._spec.dtype)
    if narrow is None:
        return result
    if narrow.is_integer and result.size:
        for value in statistics.min(result).item(), statistics.max(result).item():
            if not narrow.min <= value <= narrow.max:
                raise InvalidArgumentError(
                    f"the result holds {value}, which does not fit JAX's {narrow}; "
                    "call jax.config.update('jax_enable_x64', True), or ask for a float dtype"
                )
    return cast(result, narrow)


JAX = _JaxAdapter()


def adapter_for(value: Any) -> Adapter | None:
    if isinstance(value, jax.core.Tracer):
        raise InvalidTypeError(
            "an argument is a JAX tracer, which has no values: call lanewise outside jax.jit, "
            "grad and vmap, or from inside them through jax.pure_callback"
        )
    return JAX if isinstance(value, jax.Array) else None

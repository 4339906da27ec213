"""What a fused function's operators and methods mean on JAX's arrays, which mostly follow NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from lanewise.arrays.adapters import Adapter
from lanewise.core.device import Device
from lanewise.core.dtypes import DType
from lanewise.core.shapes import Shape
from lanewise.fusion.constants import CONSTANT_TYPES, declare_pure
from lanewise.fusion.traced import Meaning, Traced, UserRecording
from lanewise.fusion.trials import Sample, Settings, Verdict
from lanewise.graph.graph import Ref
from lanewise.graph.methods import OwnArray
from lanewise.graph.stand_ins import StandIn
from lanewise.graph.trees import Args
from lanewise.interop.dialect import (
    ELEMENTWISE,
    FrameworkTraced,
    along,
    as_given,
    held,
    power,
    promoting,
)
from lanewise.interop.jax.adapter import JAX
from lanewise.interop.jax.narrowing import dtype_in_jax
from lanewise.ops import normalisation, ordering, statistics, transcendental
from lanewise.ops.checks import within
from lanewise.ops.elementwise import maximum, minimum, where
from lanewise.ops.movement import stop_gradient
from lanewise.translation.methods import METHODS
from lanewise.translation.operands import Operand
from lanewise.translation.table import TABLE, Build, NoTranslation, NumpyCall

_OPTIONS = "jax_enable_x64", "jax_numpy_dtype_promotion"
_SETTINGS = [partial(getattr, jax.config, name) for name in _OPTIONS]
_AS_NUMPYS = """sum prod mean min max amin amax argmin argmax any all cumsum cumprod round
    real imag conj angle
    sign reshape ravel transpose swapaxes moveaxis squeeze expand_dims broadcast_to flip roll tile
    repeat concatenate stack diff pad sort take_along_axis dot outer shape ndim size"""


class _TracedValue:
    """Nothing can be converted from it."""


class JaxTraced(FrameworkTraced):
    """Its `variant` is a weak type, which gives way to the other operand's as a number does."""

    adapter = JAX
    complaint = "__jax_array__"
    of_selections = (*Traced.of_selections, "var", "std")

    def __jax_array__(self) -> object:
        """With no array from this, a real array's operator gives way to ours."""
        return _TracedValue()

    @classmethod
    def argument(cls, recording: UserRecording, at: Ref, shape: Shape, array: object) -> Traced:
        traced = super().argument(recording, at, shape, array)
        traced.variant = getattr(array, "weak_type", False)
        return traced

    @classmethod
    def result(cls, recording: UserRecording, plain: StandIn) -> Traced:
        """Each op's result is narrowed, as it is when it comes back to JAX unfused."""
        dtype = dtype_in_jax(plain.element)
        recording.consulted.add(cls)
        if dtype is not plain.element and dtype.is_integer:
            allowed = "the result", dtype.min, dtype.max, "set jax_enable_x64, or use floats"
            recording.building(within.call, None, plain, allowed)
        return super().result(recording, recording.building(held, plain, dtype))

    def variant_for(self, verdict: Verdict | None, args: Args) -> bool:
        return verdict.variant if verdict else getattr(args[0], "variant", False)

    def finisher(self, library: Adapter) -> Callable[[object], object] | None:
        weak = {"new_dtype": self.element.numpy, "weak_type": True, "sharding": None}
        return partial(jax.lax.convert_element_type_p.bind, **weak) if self.variant else None

    @classmethod
    def settings(cls) -> Settings:
        return _SETTINGS

    @classmethod
    def example(cls, shape: Shape, sample: Sample, device: Device) -> object:
        return jax.ShapeDtypeStruct(shape, sample.dtype.numpy, weak_type=sample.variant)

    @classmethod
    def run(cls, call: Callable[..., object], examples: Sequence[object]) -> object:
        return jax.eval_shape(call, *examples)


def _as_numpys(call: NumpyCall) -> Meaning:
    def build(dtype: DType | None, /, *args: object, **options: object) -> object:
        is_float = isinstance(args[0], StandIn) and args[0].element.is_float
        is_cast = "dtype" in options and is_float and dtype is not None and not dtype.is_inexact
        if is_cast or "initial" in options:
            raise NoTranslation("JAX takes initial=, and casts floats, in ways of its own")
        result = call.built(args, options)
        return result if dtype is None else held(result, dtype)

    return Meaning(build, call.effect)


def _spread(op: Build) -> Meaning:
    """Unlike NumPy's, it is NaN with no degree of freedom."""
    return Meaning(
        lambda dtype, x, /, axis=None, *, ddof=0, keepdims=False: held(
            op(x, axis, ddof=ddof, keepdim=keepdims), dtype
        )
    )


def _clipped(
    dtype: DType, x: OwnArray, /, min: Operand | None = None, max: Operand | None = None
) -> OwnArray:
    x = held(x, dtype) if min is None else maximum(held(x, dtype), held(min, dtype))
    return x if max is None else minimum(x, held(max, dtype))


def _magnitude(x: OwnArray, /) -> OwnArray:
    """Of a real number, its gradient at 0 is 1."""
    return abs(x) if x.dtype.kind == "c" else where(x == 0, x + False, abs(x))


_OWN = {
    **ELEMENTWISE,
    **dict.fromkeys(("__pow__", "pow", "power"), power(takes_roots=False)),
    **dict.fromkeys(("__abs__", "abs"), Meaning(lambda dtype, x, /: held(_magnitude(x), dtype))),
    "clip": Meaning(_clipped),
    **dict.fromkeys(
        ("astype", "array", "asarray"), Meaning(lambda result, x, /, dtype=None: held(x, result))
    ),
    "var": _spread(statistics.var),
    "std": _spread(statistics.std),
    "argsort": Meaning(lambda dtype, x, /, axis=-1: held(ordering.argsort(x, axis), dtype)),
}

_methods = {name: _as_numpys(TABLE[each]) for name, each in METHODS.items()} | _OWN
JaxTraced.learn({x: _methods[x] for x in METHODS if x.startswith("__") or hasattr(jax.Array, x)})
_functions = {name: _as_numpys(TABLE[getattr(np, name)]) for name in _AS_NUMPYS.split()} | _OWN
for _function, _meaning in {
    **{getattr(jnp, name): each for name, each in _functions.items() if not name.startswith("_")},
    jax.lax.stop_gradient: as_given(lambda x, /: stop_gradient(x)),
    jax.lax.rsqrt: promoting(transcendental.rsqrt),
    jax.nn.sigmoid: promoting(transcendental.sigmoid),
    jax.nn.relu: promoting(lambda x: where(x <= 0, False, x)),
    jax.nn.softmax: along(normalisation.softmax, -1),
    jax.nn.log_softmax: along(normalisation.log_softmax, -1),
}.items():
    JaxTraced.intercept(_function, _meaning)
CONSTANT_TYPES.add(type(jnp.float32))
declare_pure(jax.Array, jnp.zeros, jnp.ones, jnp.full, jnp.arange, jnp.eye, jnp.finfo, jnp.iinfo)

"""What PyTorch, Paddle and JAX mean alike by a call. See Note [Dialects].

Each builder gets the dtype that the library's trial gave, and casts its operands to that.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

import numpy as np

from lanewise.core.dtypes import BOOL, FLOAT32, UINT8, DType, as_dtype
from lanewise.core.scalars import overflows, vanishes
from lanewise.core.shapes import as_axis, as_ints, as_reduced_axes
from lanewise.fusion.traced import Meaning, Traced, UserRecording
from lanewise.fusion.trials import Verdict
from lanewise.graph.methods import OwnArray
from lanewise.graph.operators import COMPARISONS, OPERATORS
from lanewise.graph.stand_ins import StandIn
from lanewise.graph.trees import Args, Options
from lanewise.ops import (
    complex_parts,
    elementwise,
    exact,
    joining,
    normalisation,
    scans,
    statistics,
)
from lanewise.ops import transcendental as functions
from lanewise.ops.checks import truncated, within
from lanewise.ops.elementwise import cast, clip, where
from lanewise.ops.movement import stop_gradient
from lanewise.ops.views import filled
from lanewise.translation import indexing, movement, products
from lanewise.translation.operands import Ints, Operand, broadcast_to, is_number, known, strong
from lanewise.translation.table import TABLE, Build, Effect, NoTranslation, mismatch
from lanewise.translation.ufuncs import apply

_KEYWORDS = {
    **dict.fromkeys(("dim", "dims"), "axis"),
    "keepdims": "keepdim",
    "start_dim": "start_axis",
    "end_dim": "stop_axis",
}
CASTS = "float", "double", "half", "bfloat16", "int", "long", "bool", "type_as"
_UNUSED = "out", "inplace", "name", "_stacklevel"
_AS_NUMPYS = """exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh
    acosh atanh atan2 sqrt square reciprocal negative floor ceil trunc add subtract
    multiply divide"""


class FrameworkTraced(Traced):
    __array_ufunc__: ClassVar[None] = None  # so that `ndarray + self` comes here

    @classmethod
    def verdict(cls, call: Callable[..., object], examples: Sequence[object]) -> Verdict:
        try:
            result = cls.run(call, examples)
        except Exception as error:
            raise NoTranslation(f"{cls.adapter.name} says {str(error).strip()!r}") from error
        first = result[0] if isinstance(result, tuple) else result
        if not (hasattr(first, "dtype") and hasattr(first, "ndim")):
            raise NoTranslation(f"it gives a {type(result).__name__}")
        is_weak, is_operand = getattr(first, "weak_type", False), id(first) in map(id, examples)
        return Verdict(as_dtype(first.dtype), first.ndim, is_weak, is_operand)

    @classmethod
    def run(cls, call: Callable[..., object], examples: Sequence[object]) -> object:
        return call(*examples)

    @classmethod
    def result(cls, recording: UserRecording, plain: StandIn) -> Traced:
        """A `mode` of these libraries is whether their autograd is on."""
        traced = super().result(recording, plain)
        if not cls.has_switched_mode(traced):
            return traced
        if cls.mode():
            traced.refuse("this step", "the function has switched gradients on")
        return super().result(recording, recording.building(stop_gradient, plain))


class AutogradTraced(FrameworkTraced):
    """For PyTorch and Paddle, which take each other's keywords."""

    @classmethod
    def built(cls, meaning: Meaning, dtype: DType | None, args: Args, options: Options) -> object:
        if options.get("out") is not None or options.get("inplace"):
            raise NoTranslation("it writes to an array")
        if "unbiased" in options and "correction" in options:
            raise NoTranslation("it has both unbiased and correction")
        named = {_KEYWORDS.get(name, name): x for name, x in options.items() if name not in _UNUSED}
        result = super().built(meaning, dtype, args, named)
        if isinstance(result, StandIn) and result is args[0] and cls.has_switched_mode(result):
            raise NoTranslation("it may give the tensor itself, whose gradient no_grad cannot stop")
        return result


def held(x: Operand, dtype: DType) -> StandIn:
    """An operand in the dtype of its call."""
    if isinstance(x, StandIn):
        return x if x.element is dtype else cast(x, dtype)
    x = x.item() if isinstance(x, np.generic) else x
    if not is_number(x):
        raise NoTranslation(f"an operand is a {type(x).__name__}")
    if dtype.is_float and dtype.size == 2 and (overflows(known(x), dtype) or vanishes(x, dtype)):
        raise NoTranslation(f"{x} is beyond {dtype}, and the library's kernels differ on that")
    return filled((), x, dtype)


def promoting(op: Build) -> Meaning:
    def build(dtype: DType, x: Operand, /, *others: Operand) -> OwnArray:
        return op(held(x, dtype), *[held(each, dtype) for each in others])

    return Meaning(build)


def _of_any_kind(op: Build) -> Meaning:
    """For a call that gives a real number of a complex one."""
    return Meaning(lambda dtype, x, /: op(x if x.element.is_complex else held(x, dtype)))


def _scaling(op: Build) -> Meaning:
    """Beside half floats, a number or a 0-d tensor stays in float32."""

    def build(dtype: DType, x: Operand, y: Operand, /) -> OwnArray:
        if not dtype.is_half:
            return op(held(x, dtype), held(y, dtype))
        if isinstance(x, StandIn) and not x.ndim and x.element is not dtype:
            raise NoTranslation(f"the library's kernels round a 0-d operand to {dtype}, or not")
        wide = [held(held(z, dtype) if getattr(z, "ndim", 0) else z, FLOAT32) for z in (x, y)]
        return held(op(*wide), dtype)

    return Meaning(build)


def _dividing(op: Build) -> Meaning:
    def build(dtype: DType, x: Operand, y: Operand, /) -> OwnArray:
        if not dtype.is_float:
            advice = "the library fails on it, or leaves the result open"
            within.call(None, held(y, dtype) == 0, ("divisor == 0", 0, 0, advice))
        elif dtype.size == 2:
            raise NoTranslation(f"the library's kernels round {dtype} in ways of their own")
        return op(held(x, dtype), held(y, dtype))

    return Meaning(build)


def power(takes_roots: bool) -> Meaning:
    """A root differs from a power at -inf and -0."""

    def build(dtype: DType, x: Operand, y: Operand, /) -> OwnArray:
        if is_number(y) and not is_number(x) and dtype is not BOOL:
            if takes_roots and known(y) == -0.5:
                return functions.rsqrt(held(x, dtype))
            if type(y) is int or takes_roots:
                return apply(np.power, held(x, dtype), y)
        return functions.pow(held(x, dtype), held(y, dtype))

    return Meaning(build)


def _comparing(op: Build) -> Meaning:
    """A product has the dtype in which two operands are compared."""
    return promoting(op)._replace(trial=operator.mul)


def as_given(build: Callable[..., object], effect: Effect = Effect.NEW) -> Meaning:
    """For a call whose builder needs no dtype."""

    def built(_dtype: None, /, *args: object, **options: object) -> object:
        if wrong := mismatch(build, len(args), tuple(options)):
            raise NoTranslation(wrong)
        return build(*args, **options)

    return Meaning(built, effect)


viewing = partial(as_given, effect=Effect.VIEW)


def checked_axes(axis: Ints | None, keepdim: object) -> Ints | None:
    if isinstance(axis, bool) or type(keepdim) is not bool or axis in ((), []):
        raise NoTranslation("its axis or its keepdim is of an unusual kind")
    return axis


def reducing(op: Build, promotes: bool = True) -> Meaning:
    def build(
        result: DType,
        x: OwnArray,
        /,
        axis: Ints | None = None,
        keepdim: bool = False,
        *,
        dtype: object = None,
    ) -> OwnArray:
        terms = converted(result, x) if promotes else x
        return held(op(terms, checked_axes(axis, keepdim), keepdim=keepdim), result)

    return Meaning(build)


def _spread(op: Build) -> Meaning:
    def build(
        _dtype: DType,
        x: OwnArray,
        /,
        axis: Ints | None = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: int | None = None,
    ) -> OwnArray:
        ddof = int(unbiased) if correction is None else known(correction)
        axes = as_reduced_axes(checked_axes(axis, keepdim), x.ndim)
        if ddof > 1 and math.prod(x.shape[each] for each in axes) <= ddof:
            raise NoTranslation("it leaves no degree of freedom")
        return op(x, axis, ddof=ddof, keepdim=keepdim)

    return Meaning(build)


def along(op: Build, default: int | None) -> Meaning:
    def build(
        result: DType, x: OwnArray, /, axis: int | None = default, *, dtype: object = None
    ) -> OwnArray:
        if axis is None and op is not scans.cumsum:
            raise NoTranslation("it is given no axis")
        return held(op(converted(result, x), axis), result)

    return Meaning(build)


def converted(dtype: DType, x: OwnArray) -> OwnArray:
    is_open = as_dtype(x.dtype).is_float and dtype.is_integer
    return truncated(x, dtype) if is_open else held(x, dtype)


def _joined(op: Build) -> Meaning:
    return Meaning(lambda dtype, arrays, /, axis=0: op([held(x, dtype) for x in arrays], axis))


def _flattened(x: OwnArray, /, start_axis: int = 0, stop_axis: int = -1) -> OwnArray:
    shape = x.shape or (1,)
    first, last = as_axis(start_axis, len(shape)), as_axis(stop_axis, len(shape))
    if x.ndim and first == last:
        return x
    return x.reshape(*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])


def _squeezed(x: OwnArray, /, axis: Ints | None = None) -> OwnArray:
    """A longer axis stays."""
    axes = as_reduced_axes(checked_axes(axis, False), x.ndim)
    return x.squeeze(tuple(each for each in axes if x.shape[each] == 1))


def ints_in(given: Args) -> tuple[int, ...]:
    """For a method that takes a sequence or its items."""
    return as_ints(movement.unpacked(given), "an argument")


def _expanded(x: OwnArray, /, *sizes: object) -> OwnArray:
    shape = ints_in(sizes)
    old = (-1,) * (len(shape) - x.ndim) + x.shape
    return broadcast_to(x, tuple(a if b == -1 else b for a, b in zip(old, shape, strict=False)))


def _clamped(
    dtype: DType, x: OwnArray, /, min: Operand | None = None, max: Operand | None = None
) -> OwnArray:
    low, high = (None if each is None else held(each, dtype) for each in (min, max))
    return clip(held(x, dtype), low, high)


def _indexed(x: OwnArray, key: object) -> OwnArray:
    """Ints go first, so that they never part the axes that arrays pick."""
    if indexing.is_basic(key):
        return x[key]
    items = indexing.items_of(key)
    arrays = [strong(item) for item in items if indexing.is_array(item)]
    is_nested = isinstance(key, list) and arrays[0].ndim > 1
    if is_nested or any(as_dtype(each.dtype) is UINT8 for each in arrays):
        raise NoTranslation("it is of uint8 or a nested list, which is read in a way of its own")
    ints = [x for x in items if not (indexing.is_array(x) or x in (None, ...) or type(x) is slice)]
    has_odd_items = any(x is None for x in items) or any(x.dtype == bool for x in arrays)
    if len(items) > 1 and (not all(each.ndim for each in arrays) or (ints and has_odd_items)):
        raise NoTranslation("it has a 0-d array, or an int and an array beside None or a mask")
    whole = slice(None)
    first = tuple(whole if indexing.is_array(item) else item for item in items)
    kept = (item for item in items if not any(item is each for each in ints))
    return x[first][tuple(y if indexing.is_array(y) or y is ... else whole for y in kept)]


def _imaginary_part(x: StandIn, /) -> StandIn:
    if not x.element.is_complex:
        raise NoTranslation("its operand is not complex")
    return x.imag


def _filling(value: int) -> Meaning:
    return Meaning(lambda result, x, /, *, dtype=None: filled(x.shape, value, result))


def _product(dtype: DType, x: OwnArray, y: OwnArray, /) -> OwnArray:
    return products.matmul(held(x, dtype), held(y, dtype))


def _op_of(function: object) -> Build:
    op = TABLE[function].op
    assert op is not None
    return op


#: By the names that all three libraries have for them, as functions or as methods.
ELEMENTWISE: dict[str, Meaning] = {
    **{name: promoting(_op_of(getattr(np, name))) for name in _AS_NUMPYS.split()},
    **{name: as_given(_op_of(getattr(np, name))) for name in ("isnan", "isinf", "isfinite")},
    **{
        f"logical_{x}": as_given(_op_of(getattr(np, f"logical_{x}")))
        for x in ("and", "or", "xor", "not")
    },
    **{x.method: promoting(_op_of(x.function)) for x in OPERATORS if TABLE[x.function].op},
    **dict.fromkeys(("__abs__", "abs"), _of_any_kind(elementwise.absolute)),
    "angle": _of_any_kind(complex_parts.angle),
    **{each.method: _comparing(_op_of(each.function)) for each in COMPARISONS},
    **dict.fromkeys(("__floordiv__", "floor_divide"), _dividing(exact.floor_divide)),
    **dict.fromkeys(("__mod__", "remainder"), _dividing(exact.remainder)),
    **dict.fromkeys(("__matmul__", "matmul"), Meaning(_product)),
    "maximum": promoting(elementwise.maximum),
    "minimum": promoting(elementwise.minimum),
    "where": Meaning(lambda dtype, c, x, y, /: where(c, held(x, dtype), held(y, dtype))),
    "zeros_like": _filling(0),
    "ones_like": _filling(1),
}
#: With those that PyTorch and Paddle have.
AUTOGRAD: dict[str, Meaning] = {
    **ELEMENTWISE,
    **{x: promoting(getattr(functions, x)) for x in ("rsqrt", "sigmoid", "erf")},
    **{x: reducing(getattr(statistics, x)) for x in ("sum", "mean", "prod")},
    **{x: reducing(getattr(statistics, x), False) for x in ("argmin", "argmax", "any", "all")},
    **dict.fromkeys(("__mul__", "mul", "multiply"), _scaling(elementwise.multiply)),
    **dict.fromkeys(("__truediv__", "div", "divide"), _scaling(elementwise.divide)),
    **{each.name: ELEMENTWISE[each.method] for each in COMPARISONS},
    **dict.fromkeys(CASTS, Meaning(lambda dtype, x, *_like: converted(dtype, x))),
    **dict.fromkeys(("clamp", "clip"), Meaning(_clamped)),
    **dict.fromkeys(("cat", "concat"), _joined(joining.concat)),
    **dict.fromkeys(("repeat", "tile"), as_given(lambda x, /, *n: movement.tile(x, ints_in(n)))),
    "sub": ELEMENTWISE["subtract"],
    "neg": ELEMENTWISE["negative"],
    "round": Meaning(lambda _, x, /: exact.round(x)),
    "silu": promoting(lambda x: x * functions.sigmoid(x)),
    "amin": reducing(statistics.min),
    "amax": reducing(statistics.max),
    "logsumexp": reducing(normalisation.logsumexp),
    "var": _spread(statistics.var),
    "std": _spread(statistics.std),
    "cumsum": along(scans.cumsum, None),
    "stack": _joined(joining.stack),
    "masked_fill": Meaning(lambda dtype, x, /, mask, value: where(mask, held(value, dtype), x)),
    "roll": as_given(lambda x, /, shifts, axis=None: movement.roll(x, shifts, axis)),
    "flip": as_given(lambda x, /, *more, axis=(): +movement.flip(x, ints_in(more or (axis,)))),
    "clone": promoting(lambda x: +x),
    "detach": viewing(lambda x, /: stop_gradient(x)),
    "contiguous": viewing(lambda x, /: x),
    "real": viewing(lambda x, /: x.real),
    "imag": viewing(_imaginary_part),
    "conj": viewing(lambda x, /: x.conj() if x.element.is_complex else x),
    "T": viewing(lambda x: x.T),
    "mT": viewing(lambda x: x.mT),
    "squeeze": viewing(_squeezed),
    "unsqueeze": viewing(lambda x, /, axis: movement.expand_dims(x, operator.index(axis))),
    "flatten": viewing(_flattened),
    "permute": viewing(lambda x, /, *more, axis=(): x.transpose(ints_in(more or (axis,)))),
    "swapaxes": viewing(lambda x, /, first, second: x.swapaxes(first, second)),
    "ravel": viewing(lambda x, /: _flattened(x)),
    "expand": viewing(_expanded),
    "expand_as": viewing(lambda x, y, /: broadcast_to(x, y.shape)),
    "__getitem__": as_given(_indexed, Effect.VIEW_OR_COPY),
    "dim": as_given(lambda x: x.ndim, Effect.DESCRIBE),
}

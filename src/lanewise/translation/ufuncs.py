"""Ufuncs and operators. NumPy picks each call's dtypes, and the operands are cast to those."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.graph.numpy_calls import NoTranslation
from lanewise.graph.op import FUNCTIONS
from lanewise.ops import comparison, exact, transcendental
from lanewise.ops.elementwise import cast, isnan, sqrt, where
from lanewise.translation.table import (
    Array,
    Kind,
    as_operand,
    converted,
    dtype_of,
    is_number,
    known,
    result_type,
    strong,
    translates,
    weak_dtype_of,
    written,
)

_SAME_NAME = """add subtract multiply divide negative sqrt square floor_divide remainder floor ceil
trunc sign signbit copysign equal not_equal less_equal greater_equal isnan isinf isfinite
logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_invert
bitwise_left_shift bitwise_right_shift exp exp2 expm1 log log2 log10 log1p logaddexp hypot sin cos
tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"""
_OTHER_NAME = {"abs": "absolute", "fabs": "absolute", "rint": "round"}

#: The functions of `+=` and its kin.
IN_PLACE: set[object] = set()


def _power(x: Array, y: Array) -> Array:
    """With one exponent, NumPy squares, takes a root or divides if it can."""
    dtype = result_type(x, y)
    if dtype.kind == "i" and not is_number(y):
        raise NoTranslation("NumPy raises if an integer's exponent is negative")
    if dtype.kind == "f" and not (is_number(x) or is_number(y)) and y.size == 1:
        special = where(y == 2, x * x, where(y == 0.5, sqrt(x), 1 / x))
        return where((y == 2) | (y == 0.5) | (y == -1), special, transcendental.pow(x, y))
    if is_number(x) or not is_number(y):
        return transcendental.pow(x, y)
    if known(y) == 2:
        return x * x
    if dtype.kind == "f" and y in (0.5, -1):
        return sqrt(x) if y == 0.5 else 1 / x
    if dtype == np.float32 and y in (3, 4):  # which float64 gives with one rounding that matters
        wide = cast(x, np.float64)
        return cast(wide * wide * (wide if y == 3 else wide * wide), dtype)
    return transcendental.pow(x, y)


def _extreme(name: str, wins: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    """Of two zeros, NumPy gives the second, but in float16 the first."""

    def pick(x: Array, y: Array) -> Array:
        dtype = result_type(x, y)
        if dtype.kind != "f":
            return FUNCTIONS[name.replace("fmin", "minimum").replace("fmax", "maximum")](x, y)
        is_first = wins(x, y) | (x == y) if dtype == np.float16 else wins(x, y)
        gap = y if name.startswith("f") else x
        return where(is_first | (gap != gap), x, y)

    return pick


def _scaled(numerator: float, denominator: float) -> Callable[[Array], Array]:
    def scale(x: Array) -> Array:
        x = strong(x)
        working = np.result_type(dtype_of(x), np.float32).type
        factor = float(working(numerator) / working(denominator))
        return converted(converted(x, working) * factor, result_type(x, 1.0))

    return scale


def _next_after(x: Array, y: Array) -> Array:
    """Of two zeros, NumPy gives the second, but before 2.5 the first in float16."""
    stepped: Array = exact.nextafter(x, y)
    zero = dtype_of(stepped).type(0)
    return stepped if np.signbit(np.nextafter(zero, -zero)) else where(x == y, x, stepped)


def _of_floats(function: Callable[..., Array]) -> Callable[..., Array]:
    def checked(*operands: Array) -> Array:
        if result_type(*operands).kind != "f":
            raise NoTranslation("its operands are integers")
        return function(*operands)

    return checked


_LOOPS: dict[np.ufunc, Callable[..., Array]] = {
    **{getattr(np, name): FUNCTIONS[name] for name in _SAME_NAME.split()},
    **{getattr(np, name): FUNCTIONS[ours] for name, ours in _OTHER_NAME.items()},
    **dict.fromkeys((np.positive, np.conjugate), strong),
    **dict.fromkeys((np.radians, np.deg2rad), _scaled(math.pi, 180)),
    **dict.fromkeys((np.degrees, np.rad2deg), _scaled(180, math.pi)),
    np.power: _power,
    np.float_power: transcendental.pow,
    **{getattr(np, name): _extreme(name, operator.gt) for name in ("maximum", "fmax")},
    **{getattr(np, name): _extreme(name, operator.lt) for name in ("minimum", "fmin")},
    np.less: comparison.less_than,
    np.greater: comparison.greater_than,
    np.nextafter: _next_after,
    np.reciprocal: _of_floats(exact.reciprocal),
    np.fmod: _of_floats(lambda x, y: exact.copysign(abs(x) % abs(y), x)),
    np.heaviside: lambda x, y: where(x == 0, y, where(isnan(x), x, x > 0)),
}


def apply(
    ufunc: np.ufunc,
    *inputs: Array,
    out: Array = None,
    where: Array = True,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Array:
    operands = list(map(as_operand, inputs))
    if all(map(is_number, operands)):
        operands = list(map(strong, operands))
    signature = (*[None] * ufunc.nin, dtype if dtype is None else np.dtype(dtype))
    given: Any = (*map(weak_dtype_of, operands), None)
    *wanted, _ = ufunc.resolve_dtypes(given, signature=signature, casting=casting)
    if where is not True and out is None:
        raise NoTranslation("where= without out= leaves elements unset")
    ready = (
        x if is_number(x) else converted(x, to) for x, to in zip(operands, wanted, strict=True)
    )
    result = _LOOPS[ufunc](*ready)
    return result if out is None else written(result, out, where, casting)


def _declare(ufunc: np.ufunc) -> None:
    @translates(Kind.ELEMENTWISE, ufunc)
    def call(
        *inputs: Array,
        out: Array = None,
        where: Array = True,
        dtype: Any = None,
        casting: str = "same_kind",
    ) -> Array:
        return apply(ufunc, *inputs, out=out, where=where, dtype=dtype, casting=casting)

    @translates(Kind.MOVEMENT, ufunc.outer)
    def outer(x: Array, y: Array, /) -> Array:
        x, y = strong(x), strong(y)
        return apply(ufunc, x[(..., *[None] * y.ndim)], y)


def _declare_operator(name: str, ufunc: np.ufunc) -> None:
    translates(Kind.ELEMENTWISE, getattr(operator, f"__{name}__"))(lambda *x: apply(ufunc, *x))
    if in_place := getattr(operator, f"__i{name}__", None):
        IN_PLACE.add(in_place)
        translates(Kind.ELEMENTWISE, in_place)(lambda x, y: apply(ufunc, x, y, out=x))


for _ufunc in _LOOPS:
    _declare(_ufunc)

for _name, _ufunc in {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "neg": np.negative,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "invert": np.invert,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}.items():
    _declare_operator(_name, _ufunc)
translates(Kind.ELEMENTWISE, abs)(lambda x: apply(np.abs, x))

"""Ufuncs and operators. NumPy picks each call's dtypes, and the operands are cast to those."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from lanewise.core.dtypes import NumpyDtype
from lanewise.graph.methods import OwnArray
from lanewise.graph.operators import OPERATORS
from lanewise.graph.stand_ins import open_recording
from lanewise.ir.elementary.powers import SMALL_POWERS
from lanewise.ops import comparison, complex_parts, elementwise, exact, transcendental
from lanewise.ops.elementwise import cast, isnan, sqrt, where
from lanewise.translation.operands import (
    Operand,
    as_operand,
    converted,
    is_float,
    is_number,
    known,
    result_type,
    strong,
    weak_dtype_of,
    written,
)
from lanewise.translation.table import TABLE, Build, Cost, Effect, NoTranslation, declare

_SAME_NAME = {
    elementwise: """add subtract multiply divide negative absolute sqrt isnan isinf isfinite
        logical_and logical_or logical_xor logical_not""",
    exact: """square floor_divide remainder floor ceil trunc sign signbit copysign
        bitwise_left_shift bitwise_right_shift""",
    comparison: "equal not_equal less_equal greater_equal",
    transcendental: """exp exp2 expm1 log log2 log10 log1p logaddexp sin cos tan asin acos atan
        atan2 sinh cosh tanh asinh acosh atanh""",
}
_POWERS_OF_TWO = [2.0**power for power in range(-8, 9)]
_TRANSCENDENTAL = {
    *(getattr(np, name) for name in _SAME_NAME[transcendental].split()),
    *(np.hypot, np.power, np.float_power),
}


def _complex_power(x: OwnArray, y: Operand) -> OwnArray:
    if not is_number(y) or weak_dtype_of(y) is complex:
        return transcendental.pow(x, y)
    if known(y) == 0.5:
        return sqrt(x)
    return transcendental.pow(
        x, int(y) if type(y) is float and y.is_integer() and abs(y) < 100 else y
    )


def _power(x: Operand, y: Operand) -> OwnArray:
    """With one exponent, NumPy squares, takes a root or divides if it can."""
    dtype = result_type(x, y)
    if not isinstance(x, OwnArray):
        return transcendental.pow(x, y)
    if dtype.kind == "c":
        return _complex_power(x, y)
    if not is_number(y):
        if not (is_float(dtype) and strong(y).size == 1):
            return transcendental.pow(x, y)
        special = where(y == 2, x * x, where(y == 0.5, sqrt(x), 1 / x))
        return where((y == 2) | (y == 0.5) | (y == -1), special, transcendental.pow(x, y))
    if known(y) == 2:
        return x * x
    if is_float(dtype) and y in (0.5, -1):
        return sqrt(x) if y == 0.5 else 1 / x
    if is_float(dtype) and y in SMALL_POWERS:
        return transcendental.pow(cast(x, dtype), int(y))
    return transcendental.pow(x, y)


def _extreme(of_integers: Build, wins: Build, skips_nan: bool) -> Build:
    """Of two zeros, NumPy gives the second, but in float16 the first."""

    def pick(x: Operand, y: Operand) -> OwnArray:
        dtype = result_type(x, y)
        if not is_float(dtype):
            return of_integers(x, y)
        is_first = wins(x, y) | (x == y) if dtype == np.float16 else wins(x, y)
        gap = y if skips_nan else x
        is_nan = gap != gap
        return where(is_first if is_nan is False else is_first | is_nan, x, y)

    return pick


def _scaled(numerator: float, denominator: float, x: OwnArray) -> OwnArray:
    working = np.result_type(x.dtype, np.float32).type
    factor = float(working(numerator) / working(denominator))
    return converted(converted(x, working) * factor, result_type(x, 1.0))


def _next_after(x: OwnArray, y: OwnArray) -> OwnArray:
    """Of two zeros, NumPy gives the second, but before 2.5 the first in float16."""
    stepped = exact.nextafter(x, y)
    zero = np.zeros((), stepped.dtype)
    return stepped if np.signbit(np.nextafter(zero, -zero)) else where(x == y, x, stepped)


def _of_floats(build: Build, *operands: Operand) -> OwnArray:
    if result_type(*operands).kind in "biu":
        raise NoTranslation("its operands are integers")
    return build(*operands)


def _bitwise(of_integers: Build, of_bools: Build, *operands: Operand) -> OwnArray:
    """Bools go to the logical op, which may have a registered kernel."""
    are_bools = all(getattr(x, "dtype", type(x)) == np.dtype(bool) for x in operands)
    return of_bools(*operands) if are_bools else of_integers(*operands)


def _copied(x: OwnArray) -> OwnArray:
    return cast(x, x.dtype)


_LOOPS: dict[np.ufunc, Build] = {
    **{
        getattr(np, name): getattr(home, name)
        for home, names in _SAME_NAME.items()
        for name in names.split()
    },
    np.fabs: elementwise.absolute,
    np.rint: exact.round,
    np.hypot: transcendental.hypot,
    np.bitwise_and: partial(_bitwise, exact.bitwise_and, elementwise.logical_and),
    np.bitwise_or: partial(_bitwise, exact.bitwise_or, elementwise.logical_or),
    np.bitwise_xor: partial(_bitwise, exact.bitwise_xor, elementwise.logical_xor),
    np.invert: partial(_bitwise, exact.bitwise_invert, elementwise.logical_not),
    np.positive: _copied,
    np.conjugate: complex_parts.conj,
    **dict.fromkeys((np.radians, np.deg2rad), partial(_scaled, math.pi, 180)),
    **dict.fromkeys((np.degrees, np.rad2deg), partial(_scaled, 180, math.pi)),
    np.power: _power,
    np.float_power: transcendental.pow,
    np.maximum: _extreme(elementwise.maximum, operator.gt, skips_nan=False),
    np.minimum: _extreme(elementwise.minimum, operator.lt, skips_nan=False),
    np.fmax: _extreme(elementwise.maximum, operator.gt, skips_nan=True),
    np.fmin: _extreme(elementwise.minimum, operator.lt, skips_nan=True),
    np.less: comparison.less_than,
    np.greater: comparison.greater_than,
    np.nextafter: _next_after,
    np.reciprocal: partial(_of_floats, exact.reciprocal),
    np.fmod: partial(_of_floats, lambda x, y: exact.copysign(abs(x) % abs(y), x)),
    np.heaviside: lambda x, y: where(x == 0, y, where(isnan(x), x, x > 0)),
}


def _has_an_exact_inverse(x: Operand, dtype: NumpyDtype) -> bool:
    """A product by that has the same bits as the quotient, and takes a tenth of the time."""
    recording = open_recording()
    is_a_constant = recording is not None and recording.can_decline and type(x) in (int, float)
    return is_a_constant and dtype.kind == "f" and x in _POWERS_OF_TWO


def apply(
    ufunc: np.ufunc,
    *inputs: object,
    out: OwnArray | None = None,
    where: object = True,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> OwnArray:
    operands = list(map(as_operand, inputs))
    if all(map(is_number, operands)):
        operands = list(map(strong, operands))
    resolve: Callable[..., tuple[DTypeLike, ...]] = ufunc.resolve_dtypes
    signature = (*[None] * ufunc.nin, dtype if dtype is None else np.dtype(dtype))
    given = (*map(weak_dtype_of, operands), None)
    *wanted, _ = resolve(given, signature=signature, casting=casting)
    if where is not True and out is None:
        raise NoTranslation("where= without out= leaves elements unset")
    if ufunc is np.divide and _has_an_exact_inverse(operands[1], np.dtype(wanted[1])):
        ufunc, operands = np.multiply, [operands[0], 1 / operands[1]]
    pairs = zip(operands, wanted, strict=True)
    result = _LOOPS[ufunc](*(x if is_number(x) else converted(strong(x), to) for x, to in pairs))
    return result if out is None else written(result, out, where, casting)


def _outer(ufunc: np.ufunc, x: Operand, y: Operand, /) -> OwnArray:
    return apply(ufunc, strong(x)[(..., *[None] * strong(y).ndim)], strong(y))


def _updated(ufunc: np.ufunc, x: OwnArray, y: Operand, /) -> OwnArray:
    return apply(ufunc, x, y, out=x)


def declare_ufunc(ufunc: np.ufunc, loop: Build, is_transcendental: bool) -> None:
    _LOOPS[ufunc] = loop
    op = None if ufunc is np.power else loop  # whose loop needs operands of one dtype
    own = partial(declare, is_transcendental=is_transcendental)
    own(ufunc, build=partial(apply, ufunc), cost=Cost.ELEMENTWISE, op=op)
    own(ufunc.outer, build=partial(_outer, ufunc), cost=Cost.MOVEMENT)


for _ufunc, _loop in _LOOPS.items():
    declare_ufunc(_ufunc, _loop, _ufunc in _TRANSCENDENTAL)

for _operator in OPERATORS:
    if _operator.ufunc in _LOOPS:
        TABLE[_operator.function] = TABLE[_operator.ufunc]
    if _operator.ufunc in _LOOPS and _operator.in_place:
        declare(
            _operator.in_place,
            build=partial(_updated, _operator.ufunc),
            effect=Effect.WRITE,
            cost=Cost.ELEMENTWISE,
            is_transcendental=_operator.ufunc in _TRANSCENDENTAL,
        )
TABLE[abs] = TABLE[np.absolute]

"""Transcendental functions: within 1 ulp, and with the same bits on every device."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

from lanewise.core.dtypes import BOOL, INT8
from lanewise.core.errors import InvalidArgumentError
from lanewise.graph.graph import as_tuple
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.ir import complex_functions
from lanewise.ir.elementary import (
    exponentials,
    geometry,
    log_sums,
    logarithms,
    powers,
    trigonometry,
)
from lanewise.ir.exact import integer_power
from lanewise.ir.expr import Expr
from lanewise.ir.numerics import pack, working
from lanewise.lower.lowering import Range, computed, lowering
from lanewise.lower.scalars import HostValue
from lanewise.lower.values import Value, kind_of
from lanewise.marks import units
from lanewise.ops.broadcasting import as_floats, combine, common_dtype, stored_as
from lanewise.ops.declaration import Gradient, Gradients, declare
from lanewise.ops.elementwise import Compute, TracedOperand, cast, elementwise, where
from lanewise.ops.roles import Operand, OwnUnit
from lanewise.ops.types import A, Data
from lanewise.ops.views import filled

# mypy cannot type a slope's use of a function that is declared further down.
_own: Any = sys.modules[__name__]
#: From the operands, the derivative by each.
Slopes = Callable[..., StandIn | tuple[TracedOperand, ...]]


def by_slopes(slopes: Slopes) -> Gradient:
    """The gradient rule for these derivatives, which take arrays of at least 32 bits."""

    def gradient(g: StandIn, _result: StandIn, *operands: TracedOperand) -> Gradients:
        dtype = working(g.element)
        wide = (cast(x, dtype) if type(x) is StandIn else filled((), x, dtype) for x in operands)
        return tuple(g * slope for slope in as_tuple(slopes(*wide)))

    return gradient


def _function(
    slopes: Slopes, unit: units.UnitRule = units.obscure, on_complex: Compute | None = None
) -> elementwise:
    return elementwise(gradient=by_slopes(slopes), floating=True, unit=unit, on_complex=on_complex)


def _length_or_one(x: StandIn, y: StandIn) -> StandIn:
    return hypot(where((x == 0) & (y == 0), 1, x), y)


@_function(lambda x: _own.exp(x), on_complex=complex_functions.exp)
def exp(x: Expr) -> Expr:
    """e to the power `x`."""
    return exponentials.exp(x)


@_function(lambda x: _own.exp2(x) * math.log(2), on_complex=complex_functions.exp2)
def exp2(x: Expr) -> Expr:
    """2 to the power `x`."""
    return exponentials.exp2(x)


@_function(lambda x: exp(x), on_complex=complex_functions.expm1)
def expm1(x: Expr) -> Expr:
    """`exp(x) - 1`, accurate near 0."""
    return exponentials.expm1(x)


@_function(lambda x: 1 / x, on_complex=complex_functions.log)
def log(x: Expr) -> Expr:
    """The natural logarithm: -inf at 0, and NaN below."""
    return logarithms.log(x)


@_function(lambda x: (1 / math.log(2)) / x, on_complex=complex_functions.log2)
def log2(x: Expr) -> Expr:
    """The logarithm to base 2."""
    return logarithms.log2(x)


@_function(lambda x: (1 / math.log(10)) / x, on_complex=complex_functions.log10)
def log10(x: Expr) -> Expr:
    """The logarithm to base 10."""
    return logarithms.log10(x)


@_function(lambda x: 1 / (1 + x), on_complex=complex_functions.log1p)
def log1p(x: Expr) -> Expr:
    """`log(1 + x)`, accurate near 0."""
    return logarithms.log1p(x)


@_function(
    lambda x, y: (
        _own.sigmoid(gap := where(x == y, 0, x) - where(x == y, 0, y)),
        _own.sigmoid(-gap),
    )
)
def logaddexp(x: Expr, y: Expr) -> Expr:
    """`log(exp(x) + exp(y))`, which never overflows."""
    return log_sums.logaddexp(x, y)


@_function(lambda x, y: (x / (length := _length_or_one(x, y)), y / length), units.common)
def hypot(x: Expr, y: Expr) -> Expr:
    """`sqrt(x * x + y * y)`, with no overflow on the way."""
    return geometry.hypot(x, y)


@_function(
    lambda x: _own.rsqrt(x) * -0.5 / x, units.to_the(-0.5), on_complex=complex_functions.rsqrt
)
def rsqrt(x: Expr) -> Expr:
    """`1 / sqrt(x)`."""
    return geometry.rsqrt(x)


@_function(lambda x: exp(-x * x) * (2 / math.sqrt(math.pi)))
def erf(x: Expr) -> Expr:
    """The error function."""
    return exponentials.erf(x)


@_function(lambda x: exp(-x * x) * (-2 / math.sqrt(math.pi)))
def erfc(x: Expr) -> Expr:
    """`1 - erf(x)`, accurate where that is small."""
    return exponentials.erfc(x)


@_function(
    lambda x: (small := _own.sigmoid(where(x.real > 0, -x, x))) * (1 - small),
    on_complex=complex_functions.sigmoid,
)
def sigmoid(x: Expr) -> Expr:
    """`1 / (1 + exp(-x))`."""
    return exponentials.sigmoid(x)


@_function(lambda x: _own.cos(x), units.of_an_angle, on_complex=complex_functions.sin)
def sin(x: Expr) -> Expr:
    """The sine of an angle in radians, however large."""
    return trigonometry.sin(x)


@_function(lambda x: -sin(x), units.of_an_angle, on_complex=complex_functions.cos)
def cos(x: Expr) -> Expr:
    """The cosine of an angle in radians, however large."""
    return trigonometry.cos(x)


@_function(lambda x: 1 + _own.tan(x) ** 2, units.of_an_angle, on_complex=complex_functions.tan)
def tan(x: Expr) -> Expr:
    """The tangent of an angle in radians, however large."""
    return trigonometry.tan(x)


@_function(lambda x: rsqrt((1 - x) * (1 + x)), units.unitless, on_complex=complex_functions.asin)
def asin(x: Expr) -> Expr:
    """The angle in [-pi/2, pi/2] whose sine is `x`."""
    return geometry.asin(x)


@_function(lambda x: -rsqrt((1 - x) * (1 + x)), units.unitless, on_complex=complex_functions.acos)
def acos(x: Expr) -> Expr:
    """The angle in [0, pi] whose cosine is `x`."""
    return geometry.acos(x)


@_function(lambda x: 1 / (1 + x * x), units.unitless, on_complex=complex_functions.atan)
def atan(x: Expr) -> Expr:
    """The angle in [-pi/2, pi/2] whose tangent is `x`."""
    return geometry.atan(x)


@_function(
    lambda x, y: (y / (length := _length_or_one(x, y)) / length, -x / length / length),
    units.unitless,
)
def atan2(x: Expr, y: Expr) -> Expr:
    """The angle in [-pi, pi] whose tangent is `x / y`, in the quadrant that their signs give."""
    return geometry.atan2(x, y)


@_function(lambda x: _own.cosh(x), on_complex=complex_functions.sinh)
def sinh(x: Expr) -> Expr:
    """The hyperbolic sine."""
    return exponentials.sinh(x)


@_function(lambda x: sinh(x), on_complex=complex_functions.cosh)
def cosh(x: Expr) -> Expr:
    """The hyperbolic cosine."""
    return exponentials.cosh(x)


@_function(lambda x: 1 - _own.tanh(x) ** 2, on_complex=complex_functions.tanh)
def tanh(x: Expr) -> Expr:
    """The hyperbolic tangent."""
    return exponentials.tanh(x)


@_function(
    lambda x: rsqrt(1 + x * x) if x.element.is_complex else 1 / hypot(x, 1),
    on_complex=complex_functions.asinh,
)
def asinh(x: Expr) -> Expr:
    """The inverse of `sinh`."""
    return logarithms.asinh(x)


@_function(lambda x: rsqrt(x - 1) * rsqrt(x + 1), on_complex=complex_functions.acosh)
def acosh(x: Expr) -> Expr:
    """The inverse of `cosh`, and NaN below 1."""
    return logarithms.acosh(x)


@_function(lambda x: 1 / ((1 - x) * (1 + x)), on_complex=complex_functions.atanh)
def atanh(x: Expr) -> Expr:
    """The inverse of `tanh`."""
    return logarithms.atanh(x)


_NEEDS_A_FLOAT = "a negative power of integers needs a float x"


def _not_negative(exponent: int) -> int:
    if exponent < 0:
        raise InvalidArgumentError(f"y is {exponent}; {_NEEDS_A_FLOAT}")
    return exponent


def _complex_power(z: Expr, exponent: Operand, whole: float | None) -> Expr:
    if whole and abs(whole) <= complex_functions.MOST_FACTORS:
        return complex_functions.whole_power(z, int(whole))
    return complex_functions.power(z, stored_as(exponent, z.dtype))


def _pow(x: Operand, y: OwnUnit[Operand]) -> Value:
    dtype = INT8 if common_dtype([x, y]) is BOOL else common_dtype([x, y])
    known = None if isinstance(y, Value | HostValue) or kind_of(y) is not int else y
    if dtype.is_integer and not isinstance(y, Value):
        y = computed(_not_negative, y)
    elif dtype.is_integer and isinstance(y, Value) and y.element.kind == "i":
        lowering().require_within(y, Range("y", 0, y.element.max, _NEEDS_A_FLOAT))

    def element(base: Operand, exponent: Operand) -> Expr:
        if dtype.is_integer:
            return integer_power(stored_as(base, dtype, "x"), stored_as(exponent, dtype, "y"))
        if dtype.is_complex:
            return _complex_power(stored_as(base, dtype), exponent, known)
        a, b = as_floats([(base, dtype), (exponent, dtype)])
        if known is not None and known in powers.SMALL_POWERS:
            return pack(powers.small_power(a, int(known)), dtype)
        return pack(powers.power(a, b), dtype)

    return combine({"x": x, "y": y}, dtype, element)


def _pow_slopes(x: StandIn, y: StandIn) -> tuple[StandIn, StandIn]:
    """Where 0 would meet an infinity, they are 0, as PyTorch's are."""
    by_base = y * pow(where((x == 0) & (y == 0), 1, x), y - 1)
    base = where((x == 0) & (y.real >= 0), 1, x)
    return by_base, pow(base, y) * log(base)


@declare(
    _pow,
    gradient=by_slopes(_pow_slopes),
    unit=units.to_the_argument("y"),
    is_elementwise=True,
    takes_complex=True,
)
def pow(x: A | Data, y: A | Data, *, out: A | Data | None = None, name: str | None = None) -> A:
    """`x` to the power `y`, which is exact wherever the dtype holds the result. Integers wrap.

    A negative power of integers is an error.
    """
    return OPS["pow"].call(out, x, y)

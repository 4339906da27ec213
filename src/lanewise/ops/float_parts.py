"""Private ops that take numbers apart, for steps that must neither overflow nor lose digits."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.core.dtypes import FLOAT64, INT64, DType
from lanewise.graph.stand_ins import StandIn
from lanewise.ir.expr import Expr, select
from lanewise.ir.numerics import is_finite, join_exponent, split_exponent
from lanewise.ir.pairs import exact_integer
from lanewise.lower.lowering import computed, lowering, passed
from lanewise.lower.values import Value
from lanewise.ops.broadcasting import combine
from lanewise.ops.declaration import private
from lanewise.ops.elementwise import cast, isfinite, where
from lanewise.ops.folds import is_long_integer
from lanewise.ops.roles import Array, Operand

SHRINKING = 2.0**-100  # the `safe_scale` of a huge number


@private("exponent")
def _exponent(x: Array) -> Value:
    power = select(is_finite(x.expr) & x.expr.ne(0), split_exponent(x.expr)[1], 0)
    return lowering().result(x.shape, INT64, power.convert(INT64), x)


@private("significand", gradient=lambda g, _, x: (ldexp(g, -frexp(x)[1]),))
def _significand(x: Array) -> Value:
    return lowering().result(x.shape, x.element, split_exponent(x.expr)[0], x)


@private("ldexp", gradient=lambda g, _, x, power: (ldexp(g, power), None))
def _ldexp(x: Array, power: Array) -> Value:
    return combine({"x": x, "power": power}, x.element, lambda a, b: join_exponent(a.expr, b.expr))


def frexp(x: StandIn) -> tuple[StandIn, StandIn]:
    """A signed significand in [1, 2) and a power of two. Zeros, infinities and NaN stay, with 0."""
    return _significand.call(None, x), _exponent.call(None, x)


def ldexp(x: StandIn, power: StandIn) -> StandIn:
    """`x`, which should be near 1, times 2 to any power."""
    return _ldexp.call(None, x, power)


def safe_scale(magnitude: StandIn) -> StandIn:
    """A power of two that moves float64s of this size away from the ends of the range."""
    is_huge: StandIn = magnitude > 2.0**900
    is_tiny: StandIn = magnitude < 2.0**-900
    return where(is_huge, SHRINKING, where(is_tiny, 1 / SHRINKING, 1.0))


def lost_digits(integer: Operand) -> Expr:
    """What rounding to float64 takes from a 64-bit integer, or from one of Python's."""
    if isinstance(integer, Value):
        return exact_integer(integer.expr).low
    return passed(computed(lambda number: int(number) - int(float(number)), integer), FLOAT64)


@private("lost digits")
def _remainders(x: Array) -> Value:
    return lowering().result(x.shape, FLOAT64, lost_digits(x), x)


def keeping_digits(linear: Callable[[StandIn], StandIn], x: StandIn, dtype: DType) -> StandIn:
    """A linear function of `x` as a float, and of what the cast takes from 64-bit integers."""
    rough = linear(cast(x, dtype))
    if not is_long_integer(x.element):
        return rough
    lost = linear(_remainders.call(None, x))
    return where(isfinite(rough), rough + lost, rough)

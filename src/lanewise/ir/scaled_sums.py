"""Sums of terms that no float could hold, each given as a float and a power of two."""

from __future__ import annotations

from functools import cache

from lanewise.core.dtypes import INT64, SIGNED
from lanewise.ir.accumulators import quotient, total
from lanewise.ir.expr import Expr, const, select
from lanewise.ir.numerics import exponent_layout, is_finite, join_exponent, maximum, split_exponent
from lanewise.ir.pairs import exact_product
from lanewise.ir.reducer import Reducer, Values, define

_FAR = 1 << 60  # beyond any power that a term can have
_COUNT_BITS = 64  # that a sum leaves free above its largest term


def term(*factors: Expr, power: Expr | None = None) -> Values:
    """The inputs of `scaled_sum` for the product of `factors` and of 2 to `power`."""
    significand, exponent = split_exponent(factors[0])
    for own, more in map(split_exponent, factors[1:]):
        significand, exponent = significand * own, exponent + more
    exponent = exponent.convert(INT64) if power is None else exponent.convert(INT64) + power
    # A zero must scale nothing else down, and nothing may scale an infinity down to 0 * inf.
    exponent = select(is_finite(significand), exponent, _FAR)
    return significand, select(significand.ne(0), exponent, -_FAR)


def exact_term(x: Expr, y: Expr) -> Values:
    """The `term` of a product, with its rounding error, for a sum of pairs."""
    significand, exponent = term(x, y)
    return significand, exact_product(split_exponent(x)[0], split_exponent(y)[0]).low, exponent


def _in_unit(words: Values, unit: Expr) -> Values:
    """The last word is the power of two that the others count in."""
    dtype = words[0].dtype
    place, bias = exponent_layout(dtype)
    field = maximum(words[-1] - unit + bias, unit.like(0))
    factor = (field.convert(SIGNED[dtype.size]) << place).bitcast(dtype)
    return tuple(word * factor for word in words[:-1])


@cache
def scaled_sum(plain: Reducer) -> Reducer:
    """The state is that of a `plain` summation, and then the power of two that it counts in.

    That unit keeps the largest term so far near the top of the float's range.
    """
    dtype = plain.inputs[0].dtype
    lowest, height = const(-_FAR, INT64), dtype.max_exponent - _COUNT_BITS

    def step(block: Values, inputs: Values) -> Values:
        unit = maximum(block[-1], inputs[-1] - height)
        return *plain.stepped(_in_unit(block, unit), _in_unit(inputs, unit)), unit

    def merge(a: Values, b: Values) -> Values:
        unit = maximum(a[-1], b[-1])
        return *plain.merged(_in_unit(a, unit), _in_unit(b, unit)), unit

    return define(
        [*(each.dtype for each in plain.inputs), INT64],
        (*plain.identity, lowest),
        merge,
        start=(*plain.start, lowest),
        step=step,
        widen=lambda block: (*plain.widened(block[:-1]), block[-1]),
        limit=plain.limit,
    )


def parts(state: Values) -> Values:
    """The sum as a significand and a power of two. Zeros, infinities and NaN have the power 0."""
    significand, power = split_exponent(total(state[:-1]))
    is_ordinary = is_finite(significand) & significand.ne(0)
    return significand, select(is_ordinary, power.convert(INT64) + state[-1], 0)


def ratio(dividend: Values, divisor: Values) -> Expr:
    """Of two states."""
    (top, top_power), (bottom, bottom_power) = parts(dividend), parts(divisor)
    return join_exponent(top / bottom, top_power - bottom_power)


def mean(state: Values, count: Expr) -> Expr:
    """A sum of float32s over an int64 count, with no float64."""
    significand, power = split_exponent(quotient(state[:-1], count, has_float64=False))
    return join_exponent(significand, power.convert(INT64) + state[-1])

"""Powers. Each is under a quarter of an ulp out before it is rounded, so exact wherever it can be.

`x ** y` is exp(y log x), which magnifies the logarithm's error by as much as the exponent of its
result. So both halves work in pairs, but only for the terms that are large enough to need them.
"""

from __future__ import annotations

import math

from lanewise.ir.elementary.exponentials import (
    LN2,
    least_power,
    multiples_of_ln2,
    scaled_up,
    usual_limit,
)
from lanewise.ir.elementary.logarithms import split, with_ends
from lanewise.ir.elementary.tools import (
    constant_pair,
    leading_pairs,
    one_nan,
    polynomial,
    times_two_to,
)
from lanewise.ir.expr import Expr, fma, select
from lanewise.ir.numerics import is_finite, is_inf, nearest_whole, times_sign
from lanewise.ir.pairs import Pair, exact_product, ordered_sum, plus_small_product
from lanewise.ir.routines import Routine

#: These exponents take a few products. Numbers get the same bits however they are passed.
SMALL_POWERS = (2, 3, 4)


def _fine_log(x: Expr) -> Pair:
    """k ln 2 + 2 s + s^3 polynomial, as in `logarithms`, for a positive and finite x."""
    k, f = split(x)
    inverse = f.like(1) / (f + 2)
    s = f * inverse
    twice = s + s
    square = exact_product(s, s)
    _, second, third = leading_pairs("fine log", x)
    inner = fma(square.high, polynomial("fine log", square.high), third.low) + third.high
    outer = plus_small_product(second.high, square.high, inner)
    outer = outer.plus_low(fma(square.low, inner, second.low))
    cube = square * s
    small = plus_small_product(twice, cube.high, outer.high)
    # What `s` lacks counts by the slope of the series, which is 2 / (1 - s^2).
    slope = fma(fma(square.high, 2, 2), square.high, 2)
    low = fma(fma(-s, f, f - twice) * inverse, slope, small.low)
    low = fma(cube.low, outer.high, fma(cube.high, outer.low, low))
    return (constant_pair("ln 2", x) * k).plus_smaller(Pair(small.high, low))


def _fine_exp(x: Pair) -> tuple[Expr, Expr]:
    """A number near 1, and the power of two that it is to be scaled by."""
    n, rest, second = multiples_of_ln2(x.high)
    r = ordered_sum(rest, fma(n, second, x.low))
    head = plus_small_product(r.high, r.high, r.high * 0.5)
    low = fma(r.low, head.high, r.low) + head.low
    low = fma(r.high * r.high * r.high, polynomial("expm1", r.high), low)
    return ordered_sum(n.like(1), head.high).plus_low(low).rounded, n


@Routine
def _unusual_power(near_one: Expr, n: Expr, logarithm: Expr, x: Expr, y: Expr) -> Expr:
    """For a base that is not positive and finite, or a result that is not a normal number."""
    size = abs(x)
    exponent = with_ends(size, logarithm) * y
    is_in_range = abs(exponent) < -least_power(x) * LN2
    # Underflow is slow, so a result that vanishes is not worked out.
    scaled = times_two_to(near_one, select(is_in_range, n, 0))
    result = select(is_in_range, scaled, select(exponent < 0, x.like(0), exponent * math.inf))
    is_whole = nearest_whole(y).eq(y)
    is_odd = is_whole & nearest_whole(y * 0.5).ne(y * 0.5)
    result = select(is_odd, times_sign(result, x), result)
    result = select((x < 0) & is_finite(x) & ~is_whole, x.like(math.nan), one_nan(result))
    return select(y.eq(0) | x.eq(1) | (size.eq(1) & is_inf(y)), x.like(1), result)


def _by_logarithm(x: Expr, y: Expr) -> Expr:
    logarithm = _fine_log(abs(x))
    exponent = logarithm * y
    near_one, n = _fine_exp(exponent)
    is_usual = (x > 0) & (x < math.inf) & (abs(exponent.high) < usual_limit(x))
    return _unusual_power.only_if(
        ~is_usual, near_one, n, logarithm.high, x, y, otherwise=scaled_up(near_one, n)
    )


def _by_products(x: Expr, n: int) -> Expr:
    square = exact_product(x, x)
    if n == 2:
        return square.high
    factor, low = (x, square.low) if n == 3 else (square.high, square.low + square.low)
    low *= factor
    return select(is_finite(low), fma(square.high, factor, low), square.high * factor)


def _loses_digits(x: Expr, n: int) -> Expr:
    """Whether the low word of a power by products would underflow."""
    least = 2.0 ** ((2 * x.dtype.precision - x.dtype.max_exponent) // n)
    return (abs(x) < least) & x.ne(0)


@Routine
def _any_small_power(others: Expr, x: Expr, y: Expr) -> Expr:
    result = select(y.eq(2), _by_products(x, 2), others)
    for n in SMALL_POWERS[1:]:
        result = select(y.eq(n) & ~_loses_digits(x, n), _by_products(x, n), result)
    return one_nan(result)


@Routine
def power(x: Expr, y: Expr) -> Expr:
    is_small = (y >= SMALL_POWERS[0]) & (y <= SMALL_POWERS[-1]) & nearest_whole(y).eq(y)
    result = _by_logarithm(x, y)
    return _any_small_power.only_if(is_small, result, x, y, otherwise=result)


_power_of_tiny = Routine(_by_logarithm, "power_of_tiny", is_slow=False)


def small_power(x: Expr, n: int) -> Expr:
    """`power`, for one of `SMALL_POWERS`."""
    result = _by_products(x, n)
    if n == 2:
        return result
    return _power_of_tiny.only_if(_loses_digits(x, n), x, x.like(n), otherwise=one_nan(result))

"""exp, and the functions that are rational in it.

Each takes x as n ln 2 + r, so that exp(x) is 2^n (1 + t), where t = expm1(r) is a polynomial.
"""

from __future__ import annotations

import math

from lanewise.ir.elementary.tools import (
    at_least,
    at_most,
    constant,
    constant_pair,
    elementary,
    is_tiny,
    low_bits,
    nearest_multiple,
    polynomial,
    polynomial_pair,
    times_two_to,
    two_to,
)
from lanewise.ir.expr import Expr, fma, select
from lanewise.ir.numerics import copysign, times_sign
from lanewise.ir.pairs import Pair, exact_product, exact_sum, ordered_sum
from lanewise.ir.routines import Routine

LN2 = math.log(2)


def least_power(x: Expr) -> int:
    """2 to this rounds to zero."""
    return 1 - x.dtype.max_exponent - x.dtype.precision


def _most_power(x: Expr) -> int:
    """A quarter of 2 to this overflows."""
    return x.dtype.max_exponent + 2


def multiples_of_ln2(x: Expr) -> tuple[Expr, Expr, Expr]:
    """n, the exact remainder after the first word of ln 2, and the negated second word."""
    n, (first, second, *_) = nearest_multiple(x, constant("1 / ln 2", x)[0]), constant("ln 2", x)
    return n, fma(n, -first, x), -second


def reduced(x: Pair | Expr) -> tuple[Expr, Pair]:
    """n and r."""
    n, rest, second = multiples_of_ln2(x.high if isinstance(x, Pair) else x)
    return n, exact_sum(rest, fma(n, second, x.low) if isinstance(x, Pair) else n * second)


def _small_expm1(r: Pair) -> Pair:
    square = exact_product(r.high, r.high)
    small = fma(square.low, 0.5, fma(r.low, r.high, r.low))
    rest = fma(square.high * r.high, polynomial("expm1", r.high), small)
    return ordered_sum(r.high, square.high * 0.5).plus_low(rest).normal()


def _parts(x: Pair | Expr) -> tuple[Expr, Pair]:
    """n and t."""
    n, r = reduced(x)
    return n, _small_expm1(r)


def one_plus(t: Pair) -> Pair:
    return ordered_sum(t.high.like(1), t.high).plus_low(t.low)


def _in_range(x: Expr, unit: float = LN2) -> tuple[Expr, Expr]:
    """Whether the result vanishes, and an argument to work on. Underflow is slow, and masks of
    -inf are common, so that argument is then 0."""
    vanishes = x < least_power(x) * unit
    return vanishes, select(vanishes, x.like(0), at_most(x, _most_power(x) * unit))


def _plain_parts(x: Expr, low: Expr | None = None) -> tuple[Expr, Expr]:
    """1 + t and n for `x + low`, with no pairs. Without `low`, that is within 1 ulp."""
    n, rest, second = multiples_of_ln2(x)
    r = fma(n, second, rest) if low is None else rest + fma(n, second, low)
    return fma(fma(polynomial("exp", r), r, 1), r, 1), n


def scaled_up(near_one: Expr, n: Expr) -> Expr:
    """Where the result is a normal number, n can simply be added to the exponent."""
    shifted = low_bits(n) << (n.dtype.precision - 1)
    return (near_one.bitcast(shifted.dtype) + shifted).bitcast(n.dtype)


def _usual_exp(x: Expr, low: Expr | None = None) -> Expr:
    return scaled_up(*_plain_parts(x, low))


def usual_limit(x: Expr) -> float:
    return (x.dtype.max_exponent - 3) * LN2


@elementary
def _any_exp(x: Expr, low: Expr | None = None) -> Expr:
    vanishes, x = _in_range(x)
    return select(vanishes, x.like(0), times_two_to(*_plain_parts(x, low)))


def exp_of_pair(x: Pair, factor: Pair | Expr | None = None) -> Expr:
    """Under 0.1 ulp from the exact value before its one rounding. A `factor` is at most about 1."""
    vanishes, high = _in_range(x.high)
    n, t = _parts(Pair(high, select(high.eq(x.high), x.low, 0)))
    near_one = one_plus(t) if factor is None else one_plus(t) * factor
    return select(vanishes, high.like(0), times_two_to(near_one.rounded, n))


@Routine
def exp(x: Expr) -> Expr:
    return _any_exp.only_if(~(abs(x) < usual_limit(x)), x, otherwise=_usual_exp(x))


@Routine
def exp_below(x: Expr, peak: Expr) -> Expr:
    """exp(x - peak), for x up to the peak. Rounding the difference would cost many ulps."""
    gap = exact_sum(x, -peak)
    is_far = ~(gap.high > -usual_limit(x))
    return _any_exp.only_if(is_far, gap.high, gap.low, otherwise=_usual_exp(gap.high, gap.low))


@elementary
def exp2(x: Expr) -> Expr:
    vanishes, x = _in_range(x, 1)
    n = nearest_multiple(x, 1)
    t = _small_expm1(constant_pair("ln 2", x) * (x - n))
    return select(vanishes, x.like(0), times_two_to(one_plus(t).rounded, n))


def _negligible(x: Expr) -> int:
    """2 to the minus this is nothing beside 1."""
    return x.dtype.precision + 6


@elementary
def expm1(x: Expr) -> Expr:
    n, t = _parts(at_least(at_most(x, _most_power(x) * LN2), -_negligible(x) * LN2))
    less_one = exact_sum(x.like(1), -two_to(-at_most(n, _negligible(x)))) + t
    return select(x.eq(0), x, times_two_to(less_one.rounded, n))


def _half_sum(x: Expr, sign: int) -> Expr:
    """(exp(|x|) + sign exp(-|x|)) / 2"""
    n, t = _parts(at_most(abs(x), _most_power(x) * LN2))
    rising = one_plus(t)
    falling = Pair.of(two_to(at_most(n, _negligible(x) // 2) * -2) * sign) / rising
    return times_two_to((rising + falling).rounded, n - 1)


@elementary
def sinh(x: Expr) -> Expr:
    return select(is_tiny(x), x, times_sign(_half_sum(x, -1), x))


@elementary
def cosh(x: Expr) -> Expr:
    return _half_sum(x, 1)


@elementary
def tanh(x: Expr) -> Expr:
    """(e - 1) / (e - 1 + 2) for e = exp(2 |x|), with both scaled by 2^-n."""
    n, t = _parts(at_most(abs(x) * 2, _negligible(x) * LN2))
    unit = two_to(-n)
    top = ordered_sum(x.like(1) - unit, t.high).plus_low(t.low)
    return select(is_tiny(x), x, copysign((top / (top + (unit + unit))).rounded, x))


@elementary
def sigmoid(x: Expr) -> Expr:
    n, t = _parts(at_least(-abs(x), least_power(x) * LN2))
    falling, is_low = one_plus(t), x < 0
    bottom = one_plus(falling.scaled(two_to(at_least(n, -_negligible(x)))))
    quotient = falling.where(is_low, Pair.of(x.like(1))) / bottom
    return times_two_to(quotient.rounded, select(is_low, n, 0))


@elementary
def erf(x: Expr) -> Expr:
    """From 1 on it is 1 - exp(polynomial - x^2)."""
    size = at_most(abs(x), {32: 4, 64: 6}[x.dtype.bits])
    square, boost = exact_product(size, size), 2.0 ** (2 * x.dtype.precision)
    # The low word of a tiny product would underflow.
    up, down = (select(is_tiny(x), x.like(each), 1) for each in (boost, 1 / boost))
    near = (polynomial_pair("erf", square) * (size * up)).rounded * down
    power = ordered_sum(-square.high, polynomial("erf tail", size - 1)).plus_low(-square.low)
    return copysign(select(size >= 1, x.like(1) - _usual_exp(power.high, power.low), near), x)


@elementary
def erfc(x: Expr) -> Expr:
    """exp(-x^2) times a polynomial in (x - 4) / (x + 4), over 1 + 2 x."""
    size = select(is_tiny(x * 2.0**x.dtype.precision), x.like(0), abs(x))
    size = at_most(size, {32: 10.5, 64: 27.5}[x.dtype.bits])
    u = exact_sum(size, x.like(-4)) / exact_sum(size, x.like(4))
    scaled = polynomial_pair("scaled erfc", u, terms_fall=False).normal()
    tail = exp_of_pair(-exact_product(size, size), scaled / exact_sum(size + size, x.like(1)))
    return select(x < 0, x.like(2) - tail, tail)

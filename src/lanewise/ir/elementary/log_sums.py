"""log(exp(x) + exp(y)). Where the two add up to nearly 1, almost every digit cancels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from operator import add

from lanewise.core.scalars import decode, encode
from lanewise.ir.elementary.exponentials import LN2, least_power, one_plus, reduced
from lanewise.ir.elementary.logarithms import fine_log_of_pair
from lanewise.ir.elementary.tools import (
    at_least,
    constant,
    elementary,
    nearest_multiple,
    polynomial_pair,
    times_two_to,
    two_to,
)
from lanewise.ir.expr import Expr, select
from lanewise.ir.numerics import is_finite, is_nan
from lanewise.ir.pairs import Pair, exact_product, exact_sum
from lanewise.ir.routines import Routine

#: A sum of floats, each about a type's precision below the one before.
Expansion = Sequence[Expr]
_WORDS = 4
_TOLERATED_LOSS = 2.0**-7  # of the usual path's 13 spare bits


@elementary
def logaddexp(x: Expr, y: Expr) -> Expr:
    """The larger plus log1p(exp(gap)), with both scaled so that no low word underflows."""
    larger, smaller = select(x < y, y, x), select(x < y, x, y)
    gap, precision = exact_sum(smaller, -larger), x.dtype.precision
    has_part = gap.high > least_power(x) * LN2
    n, r = reduced(gap.where(has_part, Pair.of(x.like(0))))
    fraction, unscaled = one_plus(r * polynomial_pair("fine expm1", r)), -precision // 2
    small = fraction.scaled(two_to(at_least(n, -2 * precision)))
    rest = fraction.high * small.high * (small.high * (1 / 3) - 0.5)
    series = fraction.plus_smaller(Pair.of(rest)).normal()
    is_small = n < unscaled
    part = series.where(is_small, fine_log_of_pair(one_plus(small)))
    shift = select(is_small, n, 0)
    base = times_two_to(larger, -shift)
    total = (part + base).rounded
    matters = has_part & (abs(base) < 2.0 ** (2 * precision))
    usual = select(matters, times_two_to(total, shift), larger + 0)
    usual = select(is_nan(x) | is_nan(y), x + y, usual)
    cancels = matters & is_finite(total) & (abs(total) < part.high * _TOLERATED_LOSS)
    return _near_zero.only_if(cancels, larger, smaller, otherwise=usual)


@Routine
def _near_zero(larger: Expr, smaller: Expr) -> Expr:
    """log1p(s) for s = expm1(larger) + exp(smaller), in four words, scaled by 2^-n."""
    n = nearest_multiple(smaller, constant("1 / ln 2", smaller)[0])
    r = _distilled(_product([-n], constant("ln 2", n), [smaller]))
    rising = _product(r, _expm1_over(r, 0.35), [n.like(1)])
    words = _product([times_two_to(larger, -n)], _expm1_over([larger], 0.72), rising)
    scaled = Pair(*_distilled(_distilled(words))[:2])
    s = scaled.scaled(two_to(at_least(n, -n.dtype.precision - 8)))
    logarithm = fine_log_of_pair(one_plus(s.normal())).rounded
    series = (scaled.plus_low(scaled.high * s.high * -0.5)).rounded
    is_small = abs(s.high) < 2.0 ** -(n.dtype.precision // 2 + 2)
    return select(is_small, times_two_to(series, n), logarithm)


def _expm1_over(x: Expansion, bound: float) -> Expansion:
    """expm1(x) / x by Taylor's series. A term gets as many words as it has bits that matter."""
    like, precision = x[0], x[0].dtype.precision
    total: Expansion = []
    for power in reversed(range(64)):
        coefficient = Fraction(1, math.factorial(power + 1))
        bits = 3.5 * precision + math.log2(bound**power * coefficient)
        if bits > 0:
            count = min(math.ceil((bits + 3) / precision), _WORDS)
            total = _product(x, total, _words_of(coefficient, like, count), count)
    return total


def _words_of(value: Fraction, like: Expr, count: int) -> Expansion:
    words = []
    for _ in range(count):
        word = decode(encode(float(value), like.dtype), like.dtype)
        words.append(like.like(word))
        value -= Fraction(word)
    return words


def _product(x: Expansion, y: Expansion, plus: Expansion, count: int = _WORDS) -> Expansion:
    """x y + plus, in `count` words. What each word's sum sheds goes to the next."""
    terms = [list(plus[level : level + 1]) for level in range(count)]
    for i, a in enumerate(x):
        for level, b in enumerate(y[: max(count - i, 0)], i):
            product = exact_product(a, b)
            terms[level].append(product.high)
            if level + 1 < count:
                terms[level + 1].append(product.low)
    words = []
    for level in range(count - 1):
        total, *others = terms[level]
        for term in others:
            both = exact_sum(total, term)
            total = both.high
            terms[level + 1].append(both.low)
        words.append(total)
    return [*words, reduce(add, terms[-1])]


def _distilled(x: Expansion) -> Expansion:
    """The same sum, with the larger words first again after some have cancelled."""
    words = list(x)
    for start in range(len(words) - 1):
        for at in reversed(range(start, len(words) - 1)):
            both = exact_sum(words[at], words[at + 1])
            words[at : at + 2] = both.high, both.low
    return words

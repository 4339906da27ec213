"""Logarithms and the inverse hyperbolic functions.

Each takes x as 2^k (1 + f), with 1 + f within a factor of root 2 of 1. Then log(1 + f) is
2 atanh(s) for s = f / (2 + f), and that is an odd polynomial.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise.core.dtypes import UNSIGNED
from lanewise.core.scalars import encode
from lanewise.ir.elementary.exponentials import one_plus
from lanewise.ir.elementary.tools import (
    at_most,
    constant_pair,
    elementary,
    is_tiny,
    polynomial,
    polynomial_pair,
    two_to,
)
from lanewise.ir.expr import Expr, fma, select
from lanewise.ir.numerics import copysign, exponent_layout, is_finite
from lanewise.ir.pairs import Pair, exact_product, exact_sum, ordered_sum
from lanewise.ir.routines import Routine


def split(x: Expr, is_normal: bool = False) -> tuple[Expr, Expr]:
    """k and f, for a positive and finite x."""
    dtype, (place, bias) = x.dtype, exponent_layout(x.dtype)
    least, offset = encode(math.sqrt(0.5), dtype), x.like(2.0**place + bias)
    if not is_normal:
        is_subnormal = x < 2.0 ** (1 - bias)
        x *= select(is_subnormal, x.like(2.0**place), 1)
        offset = select(is_subnormal, offset + place, offset)
    bits = x.bitcast(UNSIGNED[dtype.size]) + (encode(1.0, dtype) - least)
    k = ((bits >> place) | encode(2.0**place, dtype)).bitcast(dtype) - offset
    return k, ((bits & ((1 << place) - 1)) + least).bitcast(dtype) - 1


def _split_pair(x: Pair) -> tuple[Expr, Pair]:
    k, f = split(x.high)
    return k, ordered_sum(f, x.low * two_to(-at_most(k, k.dtype.max_exponent - 2)))


def _small_log1p(f: Expr, low: Expr | None = None) -> Pair:
    """f - f^2/2 + s (f^2/2 + s^2 polynomial). It is not a normal pair."""
    s, half_square = f / (f + 2), exact_product(f, f * 0.5)
    square = s * s
    small = -half_square.low if low is None else fma(low * s, -2, low) - half_square.low
    rest = fma(s, fma(square, polynomial("log", square), half_square.high), small)
    return ordered_sum(f, -half_square.high).plus_low(rest)


def _fine_log1p(f: Pair) -> Pair:
    """Some 13 bits better, for results that magnify its error."""
    s = f / ordered_sum(f.high.like(2), f.high).plus_low(f.low)
    return s * polynomial_pair("fine log", s * s)


def _plus_multiple(k: Expr, name: str, small: Pair) -> Pair:
    return (constant_pair(name, k) * k).plus_smaller(small)


def log_of_pair(x: Pair, doublings: Expr | None = None) -> Expr:
    k, f = _split_pair(x)
    k = k if doublings is None else k + doublings
    return _plus_multiple(k, "ln 2", _small_log1p(f.high, f.low)).rounded


def fine_log_of_pair(x: Pair, doublings: Expr | None = None) -> Pair:
    k, f = _split_pair(x)
    return _plus_multiple(k if doublings is None else k + doublings, "ln 2", _fine_log1p(f))


def with_ends(x: Expr, result: Expr) -> Expr:
    """The logarithm of `x`, which is `result` where that is finite."""
    outside = select(x.eq(0), x.like(-math.inf), math.nan)
    return select(x > 0, select(x < math.inf, result, x), outside)


def _logarithm(of_parts: Callable[[Expr, Expr], Pair]) -> Routine:
    """Makes a function of k and f into one of x, with all but normal numbers on a branch."""

    def of_any(x: Expr) -> Expr:
        return with_ends(x, of_parts(*split(x)).rounded)

    def of_usual(x: Expr) -> Expr:
        first, last = (
            encode(each, x.dtype) for each in (2.0 ** (2 - x.dtype.max_exponent), math.inf)
        )
        is_odd = x.bitcast(UNSIGNED[x.dtype.size]) - first >= last - first
        return general.only_if(is_odd, x, otherwise=of_parts(*split(x, is_normal=True)).rounded)

    general = Routine(of_any, f"any_{of_parts.__name__}")
    return Routine(of_usual, of_parts.__name__)


@_logarithm
def log(k: Expr, f: Expr) -> Pair:
    return _plus_multiple(k, "ln 2", _small_log1p(f))


@_logarithm
def log2(k: Expr, f: Expr) -> Pair:
    small = _small_log1p(f).normal() * constant_pair("1 / ln 2", f)
    return ordered_sum(k, small.high).plus_low(small.low)


@_logarithm
def log10(k: Expr, f: Expr) -> Pair:
    return _plus_multiple(k, "log10 2", _small_log1p(f).normal() * constant_pair("1 / ln 10", f))


@elementary
def log1p(x: Expr) -> Expr:
    whole = exact_sum(x.like(1), x)
    is_itself = abs(x) < 2.0 ** -(x.dtype.precision + 1)
    return select(is_itself, x, with_ends(whole.high, log_of_pair(whole)))


def _log_of_sum_with_root(x: Expr, offset: int) -> Expr:
    """log(x + sqrt(x^2 + offset)), which for a large x is log(2 x)."""
    is_large = x > 2.0**x.dtype.precision
    total = (exact_product(x, x) + offset).normal().sqrt() + x
    result = log_of_pair(Pair.of(x).where(is_large, total), select(is_large, x.like(1), 0))
    return select(is_finite(x), result, x)


@elementary
def asinh(x: Expr) -> Expr:
    return select(is_tiny(x), x, copysign(_log_of_sum_with_root(abs(x), 1), x))


@elementary
def acosh(x: Expr) -> Expr:
    return select(x >= 1, _log_of_sum_with_root(x, -1), math.nan)


@elementary
def atanh(x: Expr) -> Expr:
    size, below = abs(x), ordered_sum(x.like(1), -abs(x))
    result = log_of_pair(one_plus(Pair.of(size + size) / below)) * 0.5
    result = select(size < 1, result, select(size.eq(1), x.like(math.inf), math.nan))
    return select(is_tiny(x), x, copysign(result, x))

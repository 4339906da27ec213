"""What the elementary functions share: their constants, polynomials and powers of two."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps

from lanewise.core.dtypes import UNSIGNED
from lanewise.ir.elementary.coefficients import CONSTANTS, POLYNOMIALS
from lanewise.ir.expr import Expr, fma, select
from lanewise.ir.numerics import exponent_layout, is_nan
from lanewise.ir.pairs import Pair
from lanewise.ir.routines import Routine


def one_nan(x: Expr) -> Expr:
    return select(is_nan(x), x.like(math.nan), x)


def elementary(function: Callable[..., Expr]) -> Routine:
    """A routine whose NaN has the same bits everywhere too."""

    @wraps(function)
    def with_one_nan(*args: Expr) -> Expr:
        return one_nan(function(*args))

    return Routine(with_one_nan)


def constant(name: str, like: Expr) -> list[Expr]:
    """Its words, the largest first."""
    return [like.like(float.fromhex(word)) for word in CONSTANTS[name, like.dtype.bits]]


def constant_pair(name: str, like: Expr) -> Pair:
    return Pair(*constant(name, like)[:2])


def _coefficients(name: str, like: Expr) -> list[list[Expr]]:
    """From the highest power down."""
    rows = POLYNOMIALS[name, like.dtype.bits][::-1]
    return [[like.like(float.fromhex(word)) for word in row.split()] for row in rows]


def polynomial(name: str, x: Expr) -> Expr:
    """Of a polynomial that has leading pairs, this is the part after them."""
    total, *others = (words[0] for words in _coefficients(name, x) if len(words) == 1)
    for coefficient in others:
        total = fma(total, x, coefficient)
    return total


def leading_pairs(name: str, like: Expr) -> list[Pair]:
    """From the lowest power up."""
    return [Pair(*words) for words in _coefficients(name, like)[::-1] if len(words) == 2]


def polynomial_pair(name: str, x: Pair, terms_fall: bool = True) -> Pair:
    """With `terms_fall`, each coefficient is known to outweigh all that follows it."""
    plus = Pair.plus_smaller if terms_fall else Pair.__add__
    first, *others = reversed(leading_pairs(name, x.high))
    total = plus(first, x * polynomial(name, x.high))
    for coefficient in others:
        total = plus(coefficient, x * total)
    return total


def is_tiny(x: Expr) -> Expr:
    """Whether `x * x` is nothing beside 1."""
    return abs(x) < 2.0 ** -(x.dtype.precision // 2 + 1)


def at_most(x: Expr, limit: float) -> Expr:
    """NaN stays."""
    return select(x > limit, x.like(limit), x)


def at_least(x: Expr, limit: float) -> Expr:
    return select(x < limit, x.like(limit), x)


def _shifter(like: Expr) -> float:
    """Adding it rounds a small float to a whole number, and leaves that in the low bits."""
    return 1.5 * 2.0 ** (like.dtype.precision - 1)


def nearest_multiple(x: Expr, factor: Expr | float) -> Expr:
    """The whole number nearest to a small `x * factor`."""
    return fma(x, factor, _shifter(x)) - _shifter(x)


def low_bits(whole: Expr, plus: int = 0) -> Expr:
    """An unsigned integer that ends as `whole + plus` does. AVX2 cannot convert 64-bit lanes."""
    is_shifted = whole.op == "sub" and whole.args[1] is whole.like(_shifter(whole) + plus)
    shifted = whole.args[0] if is_shifted else whole + (_shifter(whole) + plus)
    return shifted.bitcast(UNSIGNED[whole.dtype.size])


def two_to(power: Expr) -> Expr:
    """For a whole float that gives a normal number."""
    place, bias = exponent_layout(power.dtype)
    return (low_bits(power, bias) << place).bitcast(power.dtype)


def times_two_to(x: Expr, power: Expr) -> Expr:
    """For twice that range. If `x` is near 1, only the last step can round."""
    place, bias = exponent_layout(x.dtype)
    bits = low_bits(power, 2 * bias)
    half = (bits >> 1) << place
    return x * half.bitcast(x.dtype) * ((bits << place) - half).bitcast(x.dtype)


def normaliser(x: Expr) -> tuple[Expr, Expr]:
    """A power of two that brings a positive `x` near 1, and its inverse."""
    (place, bias), bits = exponent_layout(x.dtype), UNSIGNED[x.dtype.size]
    normal = at_least(at_most(x, 2.0 ** (bias - 1)), 2.0 ** (1 - bias))
    field = normal.bitcast(bits) & ((2 * bias + 1) << place)
    return (field.like(2 * bias << place) - field).bitcast(x.dtype), field.bitcast(x.dtype)

"""Exact arithmetic that no primitive gives: floored division, shifts, and integer powers."""

from __future__ import annotations

import math

from lanewise.core.dtypes import INT64, UNSIGNED
from lanewise.ir.expr import Expr, const, fma, select
from lanewise.ir.numerics import (
    copysign,
    floor,
    is_finite,
    join_exponent,
    nearest_whole,
    split_exponent,
)
from lanewise.ir.routines import Routine


def floor_divmod(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """As Python's `divmod`, and as NumPy's where Python would raise."""
    return _float_divmod(x, y) if x.dtype.is_float else _integer_divmod(x, y)


def _integer_divmod(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    zero = x.like(0)
    if x.dtype.kind == "u":
        quotient = x / select(y.eq(0), x.like(1), y)
        rest = x - quotient * y
    else:
        quotient = select(y.eq(-1), -x, x / select(y.eq(0) | y.eq(-1), x.like(1), y))
        rest = x - quotient * y
        is_over = rest.ne(0) & ((rest ^ y) < 0)
        quotient, rest = select(is_over, quotient - 1, quotient), select(is_over, rest + y, rest)
    return select(y.eq(0), zero, quotient), select(y.eq(0), zero, rest)


def _float_divmod(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    rest = copysign(_fmod(abs(x), abs(y)), x)
    is_over = rest.ne(0) & ((rest < 0) ^ (y < 0))
    near = (x - rest) / y
    near = select(is_over, near - 1, near)
    whole = select(near - floor(near) > 0.5, floor(near) + 1, floor(near))
    quotient = select(y.eq(0), x / y, select(near.eq(0), copysign(x.like(0), x / y), whole))
    return quotient, select(is_over, rest + y, select(rest.eq(0), copysign(rest, y), rest))


@Routine
def _fmod(x: Expr, y: Expr) -> Expr:
    """Of sizes. One fused step is exact while the quotient fits the significand."""
    quotient = x / y
    rest = fma(-nearest_whole(quotient), y, x)
    rest = select(x < y, x, select(rest < 0, rest + y, rest))
    fits = (quotient < 2.0 ** (x.dtype.precision - 2)) & (x < 2.0 ** (x.dtype.max_exponent - 2))
    is_far = ~fits & (y > 0) & (y <= x) & is_finite(x)
    rest = select((y > 0) & is_finite(x), rest, math.nan)
    return _far_fmod.only_if(is_far, x, y, otherwise=rest)


@Routine
def _far_fmod(x: Expr, y: Expr) -> Expr:
    """On the significands, with 2 to the gap between the exponents found by squaring."""
    dtype, unit = x.dtype, 2.0 ** (x.dtype.precision - 1)
    (top, top_power), (bottom, bottom_power) = split_exponent(x), split_exponent(y)
    modulus, gap = (bottom * unit).convert(INT64), top_power - bottom_power

    def times(a: Expr, b: Expr) -> Expr:
        about = (a.convert(dtype) * b.convert(dtype) / (bottom * unit)).convert(INT64)
        return _integer_divmod(a * b - about * modulus, modulus)[1]

    power = const(1, INT64)
    for bit in reversed(range(dtype.max_exponent.bit_length() + 1)):
        power = times(power, power) << ((gap >> bit) & 1).convert(INT64)
    return join_exponent(
        times(power, (top * unit).convert(INT64)).convert(dtype) / unit, bottom_power
    )


def shifted(x: Expr, count: Expr, leftward: bool) -> Expr:
    """A count that is negative, or the width or more, shifts every bit out."""
    last = x.dtype.bits - 1
    fits = count.bitcast(UNSIGNED[x.dtype.size]) <= last
    safe = select(fits, count, last)
    if leftward:
        return select(fits, x << safe, 0)
    return x >> safe if x.dtype.kind == "i" else select(fits, x >> safe, 0)


def _by_squaring(x: Expr, exponent: Expr, bits: int) -> Expr:
    result = x.like(1)
    for bit in range(bits):
        result, x = select(((exponent >> bit) & 1).ne(0), result * x, result), x * x
    return result


@Routine
def integer_power(x: Expr, exponent: Expr) -> Expr:
    """It wraps. The exponent is not negative."""
    is_large = exponent.bitcast(UNSIGNED[x.dtype.size]) > 15
    return _large_power.only_if(is_large, x, exponent, otherwise=_by_squaring(x, exponent, 4))


@Routine
def _large_power(x: Expr, exponent: Expr) -> Expr:
    return _by_squaring(x, exponent, x.dtype.bits)

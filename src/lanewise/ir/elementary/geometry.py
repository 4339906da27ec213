"""The angle and the length of a vector, and so the inverse trigonometric functions."""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise.ir.elementary.tools import (
    at_most,
    constant_pair,
    elementary,
    is_tiny,
    normaliser,
    polynomial,
    polynomial_pair,
)
from lanewise.ir.expr import Expr, fma, select
from lanewise.ir.numerics import copysign, is_finite, is_inf, is_nan, signbit
from lanewise.ir.pairs import Pair, exact_product


def _small_atan(t: Pair) -> Pair:
    square = t.high * t.high
    low = fma(t.high * square, polynomial("atan", square), fma(-square, t.low, t.low))
    return Pair(t.high, low)


def fine_atan(t: Pair) -> Pair:
    """Some 10 bits better, for results that magnify its error."""
    return t * polynomial_pair("fine atan", t * t)


def _angle(up: Pair, across: Pair, is_leftward: Expr | None = None) -> Expr:
    quarters, small = angle_in_parts(up, across, is_leftward, _small_atan)
    return (constant_pair("pi / 2", quarters) * quarters).plus_smaller(small).rounded


def angle_in_parts(
    up: Pair, across: Pair, is_leftward: Expr | None, small_atan: Callable[[Pair], Pair]
) -> tuple[Expr, Pair]:
    """From sides that are not negative and not extreme: quarter turns in halves, and radians."""
    is_steep, like = up.high > across.high, up.high.like
    short, long = across.where(is_steep, up), up.where(is_steep, across)
    is_diagonal = short.high > long.high * (math.sqrt(2) - 1)
    t = (short + -long).normal().where(is_diagonal, short) / (short + long).where(is_diagonal, long)
    small = small_atan(t)
    quarters, is_mirrored = select(is_diagonal, like(0.5), select(is_steep, like(1), 0)), is_steep
    if is_leftward is not None:
        quarters, is_mirrored = (
            select(is_leftward, like(2) - quarters, quarters),
            is_steep ^ is_leftward,
        )
    return quarters, (-small).where(is_mirrored, small)


@elementary
def atan(x: Expr) -> Expr:
    size = at_most(abs(x), 2.0 ** (2 * x.dtype.precision))
    return select(is_tiny(x), x, copysign(_angle(Pair.of(size), Pair.of(x.like(1))), x))


@elementary
def atan2(y: Expr, x: Expr) -> Expr:
    has_infinity = is_inf(x) | is_inf(y)
    up, across = (select(has_infinity, is_inf(v).convert(x.dtype), abs(v)) for v in (y, x))
    across = select(up.eq(0), x.like(1), across)
    scale, _ = normaliser(select(up > across, up, across))
    angle = _angle(Pair.of(up * scale), Pair.of(across * scale), signbit(x))
    slope = up / across
    angle = select(is_tiny(slope * 2) & ~signbit(x), slope, angle)
    return select(is_nan(x) | is_nan(y), x + y, copysign(angle, y))


def _other_side(x: Expr) -> Pair:
    return (exact_product(-x, x) + 1).normal().sqrt()


@elementary
def asin(x: Expr) -> Expr:
    return select(is_tiny(x), x, copysign(_angle(Pair.of(abs(x)), _other_side(x)), x))


@elementary
def acos(x: Expr) -> Expr:
    return _angle(_other_side(x), Pair.of(abs(x)), x < 0)


@elementary
def hypot(x: Expr, y: Expr) -> Expr:
    scale, unscale = normaliser(select(abs(x) > abs(y), abs(x), abs(y)))
    a, b = x * scale, y * scale
    length = (exact_product(a, a) + exact_product(b, b)).sqrt().rounded * unscale
    return select(is_inf(x) | is_inf(y), x.like(math.inf), length)


@elementary
def rsqrt(x: Expr) -> Expr:
    """1 / sqrt(x), less the errors of those two steps."""
    boost = 2.0 ** (x.dtype.precision + 2)
    is_small = x < 2.0 ** -(x.dtype.max_exponent // 2)
    is_large = x > 2.0 ** (x.dtype.max_exponent // 2)
    scale = select(is_small, x.like(boost), select(is_large, x.like(1 / boost), 1))
    square = x * (scale * scale)
    root = square.sqrt()
    inverse = x.like(1) / root
    error = fma(fma(-root, root, square) * inverse, inverse * -0.5, fma(-inverse, root, 1))
    return select(is_finite(error), fma(inverse, error, inverse), inverse) * scale

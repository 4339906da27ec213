"""Arithmetic on complex numbers, in their parts. See Note [Complex numbers].

The usual steps are those of NumPy's scalars, so they give its bits. Where one of them overflows or
vanishes on the way to a result that need not, a routine on a rare branch takes them again on scaled
operands.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial

from lanewise.core.dtypes import INT64, DType
from lanewise.ir.elementary.geometry import hypot
from lanewise.ir.elementary.tools import normaliser
from lanewise.ir.expr import Expr, const, from_parts, select
from lanewise.ir.numerics import copysign, is_finite, is_inf, is_nan, join_exponent, split_exponent
from lanewise.ir.reducer import Reducer, Values, define
from lanewise.ir.routines import Routine

Parts = tuple[Expr, Expr]
_standing_by = partial(Routine, is_slow=False)


@cache
def routines_for(function: Callable[..., Parts], is_slow: bool = True) -> list[Routine]:
    """One for each part of its result. Their NaN has the same bits everywhere."""

    def part_of(number: int, *args: Expr) -> Expr:
        part = function(*args)[number]
        return select(is_nan(part), part.like(math.nan), part)

    name = function.__name__.strip("_")
    return [Routine(partial(part_of, n), f"complex_{name}_{n}", is_slow) for n in range(2)]


def longer(a: Expr, b: Expr) -> Expr:
    """The greater magnitude. It is that of `b` if either is NaN."""
    return select(abs(a) > abs(b), abs(a), abs(b))


def is_moderate(a: Expr, b: Expr) -> Expr:
    """Whether the magnitude can be squared with digits and range to spare."""
    limit, size = 2.0 ** (a.dtype.max_exponent // 2 - a.dtype.precision // 2), abs(a) + abs(b)
    return (size < limit) & (size > 1 / limit)


def is_zero(a: Expr, b: Expr) -> Expr:
    return a.eq(0) & b.eq(0)


def conjugate(z: Expr) -> Expr:
    a, b = z.parts
    return from_parts(a, -b)


def equal(z: Expr, w: Expr) -> Expr:
    (a, b), (c, d) = z.parts, w.parts
    return a.eq(c) & b.eq(d)


@_standing_by
def _scaled_sum_of_products(plain: Expr, a: Expr, b: Expr, c: Expr, d: Expr) -> Expr:
    """`a * b + c * d`, where `plain` is not finite."""
    scale = 2.0 ** (a.dtype.max_exponent // 2 + 1)
    down = 1 / scale
    total = ((a * down) * (b * down) + (c * down) * (d * down)) * scale * scale
    return select(is_finite(a) & is_finite(b) & is_finite(c) & is_finite(d), total, plain)


def multiply(z: Expr, w: Expr) -> Expr:
    (a, b), (c, d) = z.parts, w.parts
    real, imag = a * c - b * d, a * d + b * c
    if const(0, a.dtype) in (b, d):  # so each part has one product that counts
        return from_parts(real, imag)
    return from_parts(
        _scaled_sum_of_products.only_if(~is_finite(real), real, a, c, -b, d, otherwise=real),
        _scaled_sum_of_products.only_if(~is_finite(imag), imag, a, d, b, c, otherwise=imag),
    )


def _smiths_quotient(a: Expr, b: Expr, c: Expr, d: Expr) -> Parts:
    is_wide = abs(c) >= abs(d)
    long, short = select(is_wide, c, d), select(is_wide, d, c)
    ratio = short / long
    real = select(is_wide, a + b * ratio, a * ratio + b)
    imag = select(is_wide, b - a * ratio, b * ratio - a)
    inverse = ratio.like(1) / (long + short * ratio)
    return real * inverse, imag * inverse


def _any_quotient(a: Expr, b: Expr, c: Expr, d: Expr) -> Parts:
    (top, _), (bottom, _) = normaliser(longer(a, b)), normaliser(longer(c, d))
    power = split_exponent(bottom)[1] - split_exponent(top)[1]
    are_finite = is_finite(a) & is_finite(b) & is_finite(c) & is_finite(d)
    top, bottom = select(are_finite, top, 1), select(are_finite, bottom, 1)
    real, imag = (
        select(is_zero(c, d), own / abs(c), join_exponent(part, select(are_finite, power, 0)))
        for own, part in zip(
            (a, b), _smiths_quotient(a * top, b * top, c * bottom, d * bottom), strict=True
        )
    )
    return real, imag


_ANY_QUOTIENT = routines_for(_any_quotient, is_slow=False)


def divide(z: Expr, w: Expr) -> Expr:
    """Division by zero divides each part by zero, as NumPy's does."""
    (a, b), (c, d) = z.parts, w.parts
    is_rare = ~(is_moderate(c, d) & (is_moderate(a, b) | is_zero(a, b)))
    pairs = zip(_ANY_QUOTIENT, _smiths_quotient(a, b, c, d), strict=True)
    return from_parts(*(each.only_if(is_rare, a, b, c, d, otherwise=x) for each, x in pairs))


def reciprocal(z: Expr) -> Expr:
    """Its zeros have the signs of the conjugate's, which decide a branch cut's side."""
    return divide(conjugate(z.like(1)), z)


_far_length = _standing_by(hypot.function, "far_length")


def magnitude(z: Expr) -> Expr:
    a, b = z.parts
    is_rare = ~(is_moderate(a, b) | is_zero(a, b))
    return _far_length.only_if(is_rare, a, b, otherwise=(a * a + b * b).sqrt())


def direction(z: Expr) -> Expr:
    """`z / abs(z)`, and 0 for 0. One infinite part gives its own direction, as NumPy's does."""
    a, b = z.parts
    scale, _ = normaliser(longer(a, b))
    x, y = (
        select(is_inf(a) ^ is_inf(b), select(is_inf(v), copysign(v.like(1), v), 0), v * scale)
        for v in (a, b)
    )
    length = select(is_inf(x), x.like(math.nan), (x * x + y * y).sqrt())
    return select(is_zero(a, b), const(0, z.dtype), from_parts(x / length, y / length))


@cache
def running_product(part: DType, wide: DType) -> Reducer:
    """The state is two parts of which the longer is near 1, and a power of two."""

    def normal(a: Expr, b: Expr, power: Expr) -> Values:
        scale, inverse = normaliser(longer(a, b))
        return a * scale, b * scale, power + split_exponent(inverse)[1].convert(INT64)

    def merge(z: Values, w: Values) -> Values:
        return normal(z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0], z[2] + w[2])

    def step(state: Values, parts: Values) -> Values:
        return merge(state, normal(parts[0].convert(wide), parts[1].convert(wide), const(0, INT64)))

    return define([part] * 2, (const(1, wide), const(0, wide), const(0, INT64)), merge, step=step)

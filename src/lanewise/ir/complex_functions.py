"""The elementary functions of complex numbers, from those of their parts.

Each takes a + bi as a and b, and gives two parts. Their special cases are the array API's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps

from lanewise.core.dtypes import COMPLEX128, INT64
from lanewise.ir.complexes import Parts, divide, is_zero, longer, multiply, routines_for
from lanewise.ir.elementary import exponentials, logarithms, trigonometry
from lanewise.ir.elementary.geometry import angle_in_parts, atan2, fine_atan, hypot
from lanewise.ir.elementary.tools import constant_pair, low_bits
from lanewise.ir.elementary.trigonometry import cosine, sine
from lanewise.ir.expr import Expr, by_parts, const, from_parts, select
from lanewise.ir.numerics import (
    copysign,
    is_finite,
    is_inf,
    is_nan,
    nearest_whole,
    pack,
    signbit,
    split_exponent,
    times_sign,
)
from lanewise.ir.pairs import Pair, exact_product, exact_sum

Function = Callable[..., Expr]
_HUGE = 2.0**60  # beside which 1 is nothing, even in a square root
_SHIFT = 64  # it is taken from an exponent that would overflow before a sine could bring it back


def _in_own_type(function: Callable[..., Parts]) -> Function:
    routines = routines_for(function)

    @wraps(function)
    def called(*operands: Expr) -> Expr:
        return from_parts(*(each(*(x for z in operands for x in z.parts)) for each in routines))

    return called


def _in_float64(function: Callable[..., Parts]) -> Function:
    called = _in_own_type(function)
    return lambda z, *more: pack(called(*(pack(x, COMPLEX128) for x in (z, *more))), z.dtype)


def _times_i(z: Expr) -> Expr:
    a, b = z.parts
    return from_parts(-b, a)


def _over_i(z: Expr) -> Expr:
    a, b = z.parts
    return from_parts(b, -a)


def _product(x: Expr, y: Expr) -> Expr:
    """A zero wins over an infinity or NaN."""
    return select(x.eq(0) | y.eq(0), times_sign(copysign(x.like(0), x), y), x * y)


def _shifted(a: Expr, size: Expr) -> Parts:
    """`a` with less risk of overflow, and the factor that makes up for that in its exponential."""
    is_large = size > (a.dtype.max_exponent - 2) * exponentials.LN2
    nearer = select(is_large, a - copysign(a.like(_SHIFT), a), a)
    return nearer, select(is_large, a.like(math.exp(_SHIFT)), 1)


def _exp(a: Expr, b: Expr) -> Parts:
    nearer, factor = _shifted(a, a)
    size, cos, sin = exponentials.exp(nearer), trigonometry.cos(b), trigonometry.sin(b)
    has_no_angle = is_inf(a) & ~is_finite(b)
    real = select(has_no_angle, size, size * cos * factor)
    return real, select(b.eq(0), b, select(has_no_angle, size * 0, size * sin * factor))


exp = _in_own_type(_exp)


@_in_float64
def exp2(a: Expr, b: Expr) -> Parts:
    ln2 = constant_pair("ln 2", a)
    real, imag = _exp_of_pairs(
        ln2 * a, ln2 * constant_pair("2 / pi", a) * b, _exp(a * ln2.high, b * ln2.high)
    )
    return real, select(b.eq(0), b, imag)


@_in_float64
def expm1(a: Expr, b: Expr) -> Parts:
    real, imag = _exp(a, b)
    half = trigonometry.sin(b * 0.5)
    near = exponentials.expm1(a) * trigonometry.cos(b) - half * half * 2
    return select(abs(a) < 1, select(is_zero(a, b), a.like(0), near), real - 1), imag


@_in_own_type
def sqrt(a: Expr, b: Expr) -> Parts:
    boost, is_large = 2.0**a.dtype.precision, (abs(a) > 1) | (abs(b) > 1)
    scale = select(is_large, a.like(0.25), boost * boost)
    root = ((abs(a * scale) + hypot(a * scale, b * scale)) * 0.5).sqrt()
    root = select(is_inf(b), abs(b), root * select(is_large, a.like(2), 1 / boost))
    other = select(is_inf(b) | root.eq(0), abs(b), abs(b) / (root + root))
    return select(a < 0, other, root), copysign(select(a < 0, root, other), b)


def _hyperbolic(a: Expr, b: Expr, first: Function, second: Function) -> Parts:
    nearer, factor = _shifted(a, abs(a))
    real = _product(first(nearer), trigonometry.cos(b)) * factor
    real = select(is_inf(a) & ~is_finite(b), first(nearer), real)
    return real, _product(second(nearer), trigonometry.sin(b)) * factor


@_in_own_type
def sinh(a: Expr, b: Expr) -> Parts:
    return _hyperbolic(a, b, exponentials.sinh, exponentials.cosh)


@_in_own_type
def cosh(a: Expr, b: Expr) -> Parts:
    return _hyperbolic(a, b, exponentials.cosh, exponentials.sinh)


def _square(x: Pair | Expr) -> Pair:
    """Without a low word that might underflow, as processors differ on that."""
    square = x * x if isinstance(x, Pair) else exact_product(x, x)
    return Pair(square.high, select(square.high > 2.0**-900, square.low, 0))


@_in_float64
def tanh(a: Expr, b: Expr) -> Parts:
    """(s + it) / (1 + ist), for s = tanh(a) and t = tan(b)."""
    s, t, sech = exponentials.tanh(a), trigonometry.tan(b), a.like(1) / exponentials.cosh(a)
    bottom = (_square(s) * _square(t) + 1).normal()
    real = s * ((_square(t) + 1).normal() / bottom).rounded
    imag = t * ((-_square(s) + 1).normal().where(abs(a) < 1, _square(sech)) / bottom).rounded
    is_flat = is_inf(a) | b.eq(0)
    return select(is_inf(a) | a.eq(0), s, real), select(is_flat, copysign(a.like(0), b), imag)


def sin(z: Expr) -> Expr:
    return _over_i(sinh(_times_i(z)))


def cos(z: Expr) -> Expr:
    return cosh(_times_i(z))


def tan(z: Expr) -> Expr:
    return _over_i(tanh(_times_i(z)))


def _taming(a: Expr, b: Expr) -> Parts:
    """A power of two that makes them safe to square, and its inverse's logarithm to base 2."""
    is_large, is_small = longer(a, b) > 2.0**400, longer(a, b) < 2.0**-400
    scale = select(is_large, a.like(2.0**-700), select(is_small, a.like(2.0**700), 1))
    return scale, select(is_large, a.like(700), select(is_small, a.like(-700), 0))


def _log_of_length(a: Pair, b: Expr) -> Expr:
    scale, doublings = _taming(a.high, b)
    square = (_square(a.scaled(scale)) + _square(b * scale)).normal()
    usual = logarithms.log_of_pair(square, doublings * 2) * 0.5
    ends = select(is_zero(a.high, b), b.like(-math.inf), select(square.high > 0, usual, math.nan))
    return select(is_inf(a.high) | is_inf(b), b.like(math.inf), ends)


def _log(a: Expr, b: Expr) -> Parts:
    return _log_of_length(Pair.of(a), b), atan2(b, a)


log = _in_float64(_log)


def log2(z: Expr) -> Expr:
    return by_parts(lambda part: part * (1 / math.log(2)), log(z))


def log10(z: Expr) -> Expr:
    return by_parts(lambda part: part * (1 / math.log(10)), log(z))


@_in_float64
def log1p(a: Expr, b: Expr) -> Parts:
    whole = exact_sum(a.like(1), a)
    return _log_of_length(whole, b), atan2(b, whole.high)


def _root_in_pairs(p: Pair, y: Expr) -> tuple[Pair, Pair]:
    """The longer and the shorter part of the root of p + yi, where neither is negative."""
    long = ((_square(p) + _square(y)).normal().sqrt() + p).normal().scaled(0.5).sqrt()
    diagonal = Pair.of((y + y).sqrt() * 0.5)
    short = Pair.of(y) / long.scaled(2)
    return diagonal.where(p.high.eq(0), long), diagonal.where(p.high.eq(0), short)


def _arcsine(a: Expr, b: Expr) -> Parts:
    """For z in the first quadrant, the side that lies beside `a` in the real part of asin(z), and
    its imaginary part. By Kahan's roots of 1 - z and 1 + z, in which nothing cancels."""
    x, y, one = abs(a), abs(b), a.like(1)
    gap = exact_sum(one, -x)
    long, short = _root_in_pairs((-gap).where(x > 1, gap), y)
    u, v = short.where(x > 1, long), long.where(x > 1, short)
    s, t = _root_in_pairs(exact_sum(one, x), y)
    is_huge = (x > _HUGE) | (y > _HUGE)
    side = select(is_huge, y, (u * s + v * t).rounded)
    far = _log_of_length(Pair.of(x), y) + exponentials.LN2
    height = select(is_huge, far, logarithms.asinh((u * t + v * s).rounded))
    return select(x.eq(0), one, side), copysign(height, b)


@_in_float64
def asin(a: Expr, b: Expr) -> Parts:
    side, height = _arcsine(a, b)
    return atan2(a, side), select(b.eq(0) & is_nan(a), a, height)


@_in_float64
def acos(a: Expr, b: Expr) -> Parts:
    side, height = _arcsine(a, b)
    return atan2(side, a), -height


@_in_float64
def acosh(a: Expr, b: Expr) -> Parts:
    side, height = _arcsine(a, b)
    return abs(height), copysign(atan2(side, a), b)


def asinh(z: Expr) -> Expr:
    return _times_i(asin(_over_i(z)))


@_in_float64
def atanh(a: Expr, b: Expr) -> Parts:
    x, y, one = abs(a), abs(b), a.like(1)
    gap = exact_sum(one, -x)
    real = logarithms.log1p(x * 4 / (_square(gap) + _square(y)).rounded) * 0.25
    at_the_pole = (a.like(exponentials.LN2) - logarithms.log(y)) * 0.5
    real = select(x.eq(1) & (y < 1 / _HUGE), at_the_pole, real)
    imag = atan2(y + y, (gap * exact_sum(one, x) + -_square(y)).rounded) * 0.5
    is_huge, half = (x > _HUGE) | (y > _HUGE), hypot(x * 0.5, y * 0.5)
    real = select(is_inf(half) | x.eq(0), a.like(0), select(is_huge, x * 0.25 / half / half, real))
    imag = select(is_huge & ~is_nan(y) & ~is_nan(half), a.like(math.pi / 2), imag)
    return copysign(real, a), copysign(imag, b)


def atan(z: Expr) -> Expr:
    return _over_i(atanh(_times_i(z)))


def rsqrt(z: Expr) -> Expr:
    return divide(const(1, z.dtype), sqrt(z))


@_in_float64
def sigmoid(a: Expr, b: Expr) -> Parts:
    """Near a pole, 1 + exp(-z) would cancel, so it is taken as two terms of one sign."""
    turn = select(a < 0, b, -b)
    real, imag = _exp(-abs(a), turn)
    half = trigonometry.cos(turn * 0.5)
    near = exponentials.expm1(-abs(a)) * trigonometry.cos(turn) + half * half * 2
    bottom = from_parts(select(real < -0.25, near, real + 1), imag)
    top, side = divide(select(a < 0, from_parts(real, imag), 1), bottom).parts
    return top, side


def _exp_of_pairs(size: Pair, quarters: Pair, plain: Parts) -> Parts:
    """exp(size) at an angle of so many quarter turns, or else `plain` where they are too large."""
    # A real exponential stops growing once it has overflowed, and a sine would bring that back.
    is_large = size.high > 700
    size = (size + constant_pair("ln 2", size.high) * size.high.like(-1000)).where(is_large, size)
    factor = select(is_large, size.high.like(2.0**1000), 1)
    size, quarters = (exact_sum(each.high, each.low) for each in (size, quarters))
    whole = nearest_whole(quarters.high)
    rest = exact_sum(quarters.high - whole, quarters.low) * constant_pair("pi / 2", whole)
    is_usual = is_finite(size.high) & (abs(whole) < 2.0**48)
    real, imag = (exponentials.exp_of_pair(size, f(low_bits(whole), rest)) for f in (cosine, sine))
    real, imag = real * factor + 0, imag * factor + 0
    return select(is_usual, real, plain[0]), select(is_usual, imag, plain[1])


def _plain_power(a: Expr, b: Expr, c: Expr, d: Expr) -> Parts:
    """For infinities, NaN and angles that have no digits left."""
    size, angle = _log(a, b)
    return _exp(c * size - d * angle, c * angle + d * size)


_PLAIN_POWER = routines_for(_plain_power)


def _power(a: Expr, b: Expr, c: Expr, d: Expr) -> Parts:
    """Its logarithm has some 10 spare bits, so it is accurate while |w log z| is under 1,000."""
    scale, doublings = _taming(a, b)
    x, y = abs(a) * scale, abs(b) * scale
    square = (_square(x) + _square(y)).normal()
    size = logarithms.fine_log_of_pair(square, doublings * 2).normal().scaled(0.5)
    eighths, small = angle_in_parts(Pair.of(y), Pair.of(x), signbit(a), fine_atan)
    quarters = (small * constant_pair("2 / pi", a) + eighths).normal()
    quarters = (-quarters).where(signbit(b), quarters)
    found = _exp_of_pairs(
        size * c + -(quarters * constant_pair("pi / 2", a) * d),
        quarters * c + size * constant_pair("2 / pi", a) * d,
        (a.like(math.nan),) * 2,
    )
    is_rare = (is_nan(found[0]) | ~is_finite(square.high)) & ~is_zero(a, b)
    real, imag = (
        select(
            is_zero(a, b),
            select(c > 0, a.like(0), math.nan),
            rare.only_if(is_rare, a, b, c, d, otherwise=part),
        )
        for rare, part in zip(_PLAIN_POWER, found, strict=True)
    )
    return select(is_zero(c, d), a.like(1), real), select(is_zero(c, d), a.like(0), imag)


_ANY_POWER = routines_for(_power)
#: Up to this, a whole exponent that is known is worth steps of its own.
MOST_FACTORS = 32
_EXPONENT_BITS = 7  # of one that is not known
_Pairs = tuple[Pair, Pair]


def _squared(z: _Pairs) -> _Pairs:
    real, imag = z
    return (real * real + -(imag * imag)).normal(), (real * imag).scaled(2)


def _times(z: _Pairs, a: Expr, b: Expr) -> _Pairs:
    real, imag = z
    return (real * a + -(imag * b)).normal(), (real * b + imag * a).normal()


def _inverse(z: _Pairs) -> _Pairs:
    real, imag = z
    square = (real * real + imag * imag).normal()
    return real / square, -imag / square


def _can_be_squared(a: Expr, b: Expr, count: Expr) -> Expr:
    """Whether every step to that power keeps all its digits."""
    size = abs(a) + abs(b)
    doublings = (abs(split_exponent(size)[1].convert(a.dtype)) + 2) * abs(count)
    return select(size.eq(0), count > 0, is_finite(size) & (doublings < 400))


def _by_squaring(a: Expr, b: Expr, count: Expr) -> Parts:
    """The steps of `whole_power`, for an exponent that is not known."""

    def chosen(condition: Expr, z: _Pairs, w: _Pairs) -> _Pairs:
        return z[0].where(condition, w[0]), z[1].where(condition, w[1])

    digits = abs(count).convert(INT64)
    z = base = Pair.of(a), Pair.of(b)
    for place in reversed(range(_EXPONENT_BITS - 1)):
        square, has_begun = _squared(z), digits >= 2 << place
        z = chosen(
            has_begun, chosen((digits & 1 << place).ne(0), _times(square, a, b), square), base
        )
    real, imag = chosen(count < 0, _inverse(z), z)
    return real.rounded, imag.rounded


_BY_SQUARING = routines_for(_by_squaring)


def power(z: Expr, w: Expr) -> Expr:
    """A whole exponent gives the bits that it gives when it is known."""
    (a, b), (c, d) = pack(z, COMPLEX128).parts, pack(w, COMPLEX128).parts
    is_whole = d.eq(0) & c.eq(nearest_whole(c)) & c.ne(0) & (abs(c) < 1 << _EXPONENT_BITS)
    is_whole &= _can_be_squared(a, b, c)
    found = (
        select(is_whole, whole(a, b, select(is_whole, c, 1)), other(a, b, c, d))
        for whole, other in zip(_BY_SQUARING, _ANY_POWER, strict=True)
    )
    result = pack(from_parts(*found), z.dtype)
    for count in 1, 2, 3:
        result = select(d.eq(0) & c.eq(count), _or_multiplied(z, count, result), result)
    return result


def _or_multiplied(z: Expr, count: int, result: Expr) -> Expr:
    """As in NumPy, the first three powers are products, which keep an infinity's direction."""
    if count == 3:
        is_plain = is_finite(z.parts[0]) & is_finite(z.parts[1])
        return select(is_plain, result, multiply(multiply(z, z), z))
    return {1: z, 2: multiply(z, z)}.get(count, result)


def whole_power(z: Expr, count: int) -> Expr:
    """By squaring, in pairs, so that it is exact wherever the result can be."""
    a, b = pack(z, COMPLEX128).parts
    pairs = Pair.of(a), Pair.of(b)
    for digit in f"{abs(count):b}"[1:]:
        pairs = _times(_squared(pairs), a, b) if digit == "1" else _squared(pairs)
    is_rare, given = ~_can_be_squared(a, b, a.like(count)), (a, b, a.like(count), a.like(0))
    parts = zip(_ANY_POWER, _inverse(pairs) if count < 0 else pairs, strict=True)
    found = (rare.only_if(is_rare, *given, otherwise=part.rounded) for rare, part in parts)
    return _or_multiplied(z, count, pack(from_parts(*found), z.dtype))

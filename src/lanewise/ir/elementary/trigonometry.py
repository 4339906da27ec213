"""sin, cos and tan. Each takes x as a number of quarter turns plus r, with |r| up to 0.8."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.core.dtypes import UINT32, UINT64, UNSIGNED
from lanewise.ir.elementary.coefficients import TWO_OVER_PI
from lanewise.ir.elementary.tools import (
    constant,
    constant_pair,
    elementary,
    is_tiny,
    low_bits,
    nearest_multiple,
    polynomial,
    polynomial_pair,
)
from lanewise.ir.expr import Expr, const, fma, select
from lanewise.ir.numerics import exponent_layout, is_finite, times_sign
from lanewise.ir.pairs import Pair, exact_product, exact_sum, ordered_sum
from lanewise.ir.routines import Routine

_LIMB = 24  # bits, which either float type holds
_MASK = (1 << _LIMB) - 1


def _reduced(x: Expr) -> tuple[Expr, Pair]:
    """Cody and Waite's way, by pi / 2 in three words."""
    n, (first, second, third) = nearest_multiple(x, constant("2 / pi", x)[0]), constant("pi / 2", x)
    more = exact_product(n, -second)
    return low_bits(n), exact_sum(fma(n, -first, x), more.high).plus_low(fma(n, -third, more.low))


def _is_huge(x: Expr) -> Expr:
    """Whether those three words would leave too few bits of the smallest r."""
    return (abs(x) > 2.0 ** {32: 17, 64: 40}[x.dtype.bits]) & is_finite(x)


def _reduced_from_huge(x: Expr) -> tuple[Expr, Pair]:
    """Payne and Hanek's way: multiply by just those bits of 2 / pi that reach the fraction."""
    (place, bias), unsigned = exponent_layout(x.dtype), UNSIGNED[x.dtype.size]
    bits = x.bitcast(unsigned).convert(UINT64)
    significand = (bits & ((1 << place) - 1)) | (1 << place)
    factors = [(significand >> shift) & _MASK for shift in range(0, place + 1, _LIMB)]
    first_bit = (bits >> place).convert(UINT32) - (bias + place + 2 - _LIMB)
    window = _bits_of_two_over_pi(first_bit, x.dtype.size, bias)

    limbs, carry = list[Expr](), const(0, UINT64)  # of x / (2 pi), after the point
    for column in reversed(range(len(window))):
        for factor, limb in zip(factors, window[column:], strict=False):
            carry += factor * limb
        limbs.insert(0, carry.convert(UINT32) & _MASK)
        carry >>= _LIMB
    turns = (limbs[0] + (1 << (_LIMB - 3))) >> (_LIMB - 2)
    is_short = (limbs[0] & (1 << (_LIMB - 3))).ne(0)  # of the nearest quarter turn
    limbs = [select(is_short, limb ^ _MASK, limb) for limb in limbs]
    limbs[0] &= _MASK >> 2
    fraction = Pair.of(x.like(0))
    for number, limb in enumerate(limbs, 1):
        fraction += limb.convert(x.dtype) * 2.0 ** (2 - _LIMB * number)
    r = fraction * constant_pair("pi / 2", x)
    return turns.convert(unsigned), (-r).where(is_short, r)


def _bits_of_two_over_pi(first: Expr, count: int, most: int) -> list[Expr]:
    """`count` limbs from bit `first`, counted from a limb before the point, and below `most`."""
    digits = _LIMB // 4
    table = [int(TWO_OVER_PI[at : at + digits], 16) for at in range(0, len(TWO_OVER_PI), digits)]
    limbs = [const(limb, UINT32) for limb in (0, *table)]
    start = first / _LIMB
    for bit in reversed(range((most // _LIMB).bit_length())):
        step, is_set = 1 << bit, (start & (1 << bit)).ne(0)
        later = [*limbs[step:], *limbs[-1:] * step]
        limbs = [select(is_set, b, a) for a, b in zip(limbs[: count + step], later, strict=False)]
    shift = first - start * _LIMB
    joined = ((limbs[n] << shift) | (limbs[n + 1] >> (-shift + _LIMB)) for n in range(count))
    return [(limb & _MASK).convert(UINT64) for limb in joined]


def sine(turns: Expr, r: Pair) -> Expr:
    square = exact_product(r.high, r.high)
    near_one = ordered_sum(r.high.like(1), square.high * -0.5)
    cubic = r.high * square.high
    sine = r.high + fma(cubic, polynomial("sin", square.high), r.low * near_one.high)
    small = fma(-r.high, r.low, fma(square.low, -0.5, near_one.low))
    cosine = near_one.high + fma(square.high * square.high, polynomial("cos", square.high), small)
    return times_sign(select((turns & 1).ne(0), cosine, sine), turns << (turns.dtype.bits - 2))


def _tangent(turns: Expr, r: Pair) -> Expr:
    r = exact_sum(r.high, r.low)
    sine, cosine = r * polynomial_pair("fine sin", r * r), polynomial_pair("fine cos", r * r)
    is_odd = (turns & 1).ne(0)
    return ((-cosine).where(is_odd, sine) / sine.where(is_odd, cosine)).rounded


def cosine(turns: Expr, r: Pair) -> Expr:
    return sine(turns + 1, r)


@Routine
def _huge_sin(x: Expr) -> Expr:
    return sine(*_reduced_from_huge(x))


@Routine
def _huge_cos(x: Expr) -> Expr:
    return cosine(*_reduced_from_huge(x))


@Routine
def _huge_tan(x: Expr) -> Expr:
    return _tangent(*_reduced_from_huge(x))


def _of_size(x: Expr, finish: Callable[[Expr, Pair], Expr], huge: Routine) -> Expr:
    return huge.only_if(_is_huge(x), abs(x), otherwise=finish(*_reduced(abs(x))))


@elementary
def sin(x: Expr) -> Expr:
    return times_sign(_of_size(x, sine, _huge_sin), x)


@elementary
def cos(x: Expr) -> Expr:
    return _of_size(x, cosine, _huge_cos)


@elementary
def tan(x: Expr) -> Expr:
    return select(is_tiny(x), x, times_sign(_of_size(x, _tangent, _huge_tan), x))

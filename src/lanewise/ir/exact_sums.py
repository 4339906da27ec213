"""Sums and means that are rounded once, from the exact value.

The *quick* way adds in twice the elements' precision, with a bound on what that loses. Nearly
always that is nothing, or too little to matter. Where it cannot vouch for a result, it gives a mark
of doubt. The *careful* way adds in a fixed-point number that spans the dtype's whole range.
Both give the same bits.
"""

from __future__ import annotations

import math
from functools import cache, reduce

from lanewise.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, SIGNED, UINT32, DType
from lanewise.ir.expr import Expr, const, fma, select
from lanewise.ir.numerics import (
    exponent_layout,
    is_finite,
    is_nan,
    join_exponent,
    maximum,
    minimum,
    pack,
)
from lanewise.ir.pairs import exact_sum
from lanewise.ir.reducer import Reducer, Values, define

SHORT = 128  # a longer run of float32s would too often be in doubt
_BLOCK = 32
_ZERO = const(0, FLOAT64)


def _untouched(element: DType) -> Values:
    """The parts of the sum, each what the one before has shed, and the magnitudes that the last
    has shed. No sum of blocks is -0.0."""
    return const(-0.0, FLOAT64), *[_ZERO] * (element.size // 4)


def _plus(state: Values, x: Expr) -> Values:
    if len(state) == 1:
        return (state[0] + abs(x),)
    both = exact_sum(state[0], x)
    return both.high, *_plus(state[1:], both.low)


def _merged(a: Values, b: Values) -> Values:
    if len(a) == 1:
        return (a[0] + b[0],)
    first, *rest = _plus(a, b[0])
    return first, *_merged(tuple(rest), b[1:])


@cache
def quick_sum(element: DType, terms: int = 1) -> Reducer:
    def step(state: Values, inputs: Values) -> Values:
        return reduce(_plus, (x.convert(FLOAT64) + 0.0 for x in inputs), state)

    return define([element] * terms, _untouched(element), _merged, step=step).marking()


@cache
def spanned_sum() -> Reducer:
    """Of up to SHORT float32s: their sum in float64, and the bits of the largest and the least."""

    def merge(a: Values, b: Values) -> Values:
        return a[0] + b[0], maximum(a[1], b[1]), minimum(a[2], b[2])

    def step(state: Values, inputs: Values) -> Values:
        size = inputs[0].bitcast(UINT32) & INT32.max
        # Less one, a zero counts as the largest of all.
        return merge(state, (inputs[0].convert(FLOAT64), size, size - 1))

    identity = _ZERO, const(0, UINT32), const(UINT32.max, UINT32)
    return define([FLOAT32], identity, merge, step=step)


def as_quick_sum(spanned: Values, count: int) -> Values:
    """The sum of up to `count` is exact if their exponents lie close together."""
    total, most, least = spanned
    spare = FLOAT64.precision - FLOAT32.precision - count.bit_length() - 1
    is_exact = most <= minimum(least, most) + (spare << 23)
    error = most.bitcast(FLOAT32).convert(FLOAT64) * (count**2 * 2.0**-FLOAT64.precision)
    return total, select(is_exact, _ZERO, error)


@cache
def quick_sum_in_blocks() -> Reducer:
    """Of float32s."""
    block = spanned_sum()
    return define(
        [FLOAT32],
        _untouched(FLOAT32),
        _merged,
        start=block.start,
        step=block.stepped,
        widen=lambda words: as_quick_sum(words, _BLOCK),
        limit=_BLOCK,
    )


def unless_in_doubt(result: Expr, is_doubtful: Expr) -> Expr:
    return select(is_doubtful, const(-1, SIGNED[result.dtype.size]).bitcast(result.dtype), result)


def is_in_doubt(result: Expr) -> Expr:
    return result.bitcast(SIGNED[result.dtype.size]).eq(-1)  # a NaN that no sum gives


def quick_result(state: Values, count: Expr | None, dtype: DType) -> Expr:
    """The stored sum, or with a `count` the mean."""
    result = _double(state, count) if dtype is FLOAT64 else _narrow(state, count, dtype)
    return result if count is None else select(count.eq(0), const(math.nan, dtype), result)


def _margin(is_exact: Expr, lost: Expr, last: Expr) -> Expr:
    """It covers the rounding of `lost` itself, and two roundings of the sum's `last` part."""
    return select(is_exact, _ZERO, lost * 2 + abs(last) * 2.0**-51 + 2.0**-1020)


def _vouched(least: Expr, most: Expr) -> Expr:
    bits = SIGNED[least.dtype.size]
    is_sure = least.bitcast(bits).eq(most.bitcast(bits))
    return select(is_sure, least, const(-1, bits).bitcast(least.dtype))


def _narrow(state: Values, count: Expr | None, dtype: DType) -> Expr:
    """Its sum cannot overflow a float64."""
    total, is_exact = state[0] + 0.0, state[1].eq(0)
    if count is not None:
        # While a tie times the count fits a float64, no other quotient rounds onto one.
        is_exact &= count < 1 << (FLOAT64.precision - FLOAT32.precision - 1)
    margin = _margin(is_exact, state[1], total)
    least, most = (
        pack(each if count is None else each / count.convert(FLOAT64), dtype)
        for each in (total - margin, total + margin)
    )
    return select(is_finite(total), _vouched(least, most), _special(total, dtype))


def _double(state: Values, count: Expr | None) -> Expr:
    high, low, lost = state
    if count is not None:
        divisor, whole = count.convert(FLOAT64), exact_sum(high, low)
        high = whole.high / divisor
        left = exact_sum(fma(-high, divisor, whole.high), whole.low)
        low = left.high / divisor
        lost += abs(left.low) + abs(fma(-low, divisor, left.high))
    margin = _margin(lost.eq(0), lost if count is None else lost / count.convert(FLOAT64), low)
    result = _vouched(high + (low - margin + 0.0), high + (low + margin + 0.0))
    return select(is_finite(margin + high + low), result, const(-1, INT64).bitcast(FLOAT64))


def _special(x: Expr, dtype: DType) -> Expr:
    """An infinity, or the one NaN."""
    return select(is_nan(x), const(math.nan, dtype), pack(x, dtype))


_WIDTH = 56  # bits in a limb, beside which a block's carries have room
_MASK = (1 << _WIDTH) - 1
_HAS_POSITIVE, _HAS_NEGATIVE = 1, 2  # infinity; a NaN counts as both


def _limbs(element: DType) -> int:
    """For the dtype's range, and as many bits again as a count has."""
    return math.ceil((2 * element.max_exponent + element.precision + _WIDTH) / _WIDTH)


@cache
def careful_sum(element: DType, terms: int = 1) -> Reducer:
    """The state is the infinities seen, and then the limbs of a multiple of the least subnormal."""
    place, _ = exponent_layout(element)

    def plus(block: Values, x: Expr) -> Values:
        bits = x.bitcast(SIGNED[element.size]).convert(INT64)
        field = (bits >> place) & (2 * element.max_exponent - 1)
        digits = bits & ((1 << place) - 1) | minimum(field, field.like(1)) << place
        digits = select(bits < 0, -digits, digits)
        power = maximum(field, field.like(1)) - 1
        limb = (power * 2341) >> 17  # over _WIDTH
        shift = power - limb * _WIDTH
        low, high = (digits << shift) & _MASK, digits >> (shift.like(_WIDTH) - shift)
        signs = select(
            is_nan(x), bits.like(3), select(bits < 0, bits.like(_HAS_NEGATIVE), _HAS_POSITIVE)
        )
        parts = (
            select(limb.eq(at), low, select(limb.eq(at - 1), high, 0))
            for at in range(len(block) - 1)
        )
        sums = (word + part for word, part in zip(block[1:], parts, strict=True))
        return block[0] | select(is_finite(x), signs.like(0), signs), *sums

    def merge(a: Values, b: Values) -> Values:
        """Each limb hands its carry to the next, which makes room without settling them."""
        *sums, top = (x + y for x, y in zip(a[1:], b[1:], strict=True))
        kept, carries = [*(each & _MASK for each in sums), top], [each >> _WIDTH for each in sums]
        return a[0] | b[0], kept[0], *(x + y for x, y in zip(kept[1:], carries, strict=True))

    zeros = (const(0, INT64),) * (1 + _limbs(element))
    return define(
        [element] * terms,
        zeros,
        merge,
        step=lambda block, xs: reduce(plus, xs, block),
        limit=_BLOCK,
    )


def careful_result(state: Values, count: Expr | None, dtype: DType, element: DType) -> Expr:
    """As `quick_result`, and never in doubt."""
    infinities, *limbs = state
    sign = reduce(lambda carry, limb: (carry + limb) >> _WIDTH, limbs, limbs[0].like(0)) >> 63
    digits, rest, is_inexact, power = _leading([(limb ^ sign) - sign for limb in limbs])
    if count is None:
        is_inexact |= rest.ne(0)
    else:
        shift = count.like(_WIDTH) - _bit_length(divisor := maximum(count, count.like(1)))
        digits, remainder = _divided(digits, rest, divisor << shift)
        is_inexact, power = is_inexact | remainder.ne(0), power + shift - _WIDTH
    size = _nearest(digits | is_inexact.convert(INT64), power + least_power(element), dtype)
    both = infinities.eq(3) if count is None else infinities.eq(3) | count.eq(0)
    infinity = select(infinities.eq(_HAS_NEGATIVE), const(-math.inf, FLOAT64), math.inf)
    value = select(infinities.eq(0), select(sign < 0, -size, size), infinity)
    return select(both, const(math.nan, dtype), pack(value, dtype))


def least_power(dtype: DType) -> int:
    return 3 - dtype.max_exponent - dtype.precision


def _bit_length(x: Expr) -> Expr:
    """Of a positive integer. Without its second bit it cannot round up to a power of two."""
    place, bias = exponent_layout(FLOAT64)
    return ((x & ~(x >> 1)).convert(FLOAT64).bitcast(INT64) >> place) - (bias - 1)


def _leading(limbs: list[Expr]) -> Values:
    """Of a number that is not negative: its first _WIDTH bits and the next, whether any other is
    set, and the power of two of the former's last."""
    zero = limbs[0].like(0)
    settled, carry, below = [zero, zero], zero, zero
    window: Values = (zero,) * 5
    for number, limb in enumerate(limbs):
        settled.append((limb + carry) & _MASK)
        carry, own = (limb + carry) >> _WIDTH, (*settled[:-4:-1], below, zero.like(number))
        window = tuple(select(own[0].ne(0), new, old) for new, old in zip(own, window, strict=True))
        below |= settled[-3]
    top, middle, bottom, others, place = window
    length = _bit_length(top | 1)
    first, second = (
        (upper << (length.like(_WIDTH) - length) | lower >> length) & _MASK
        for upper, lower in ((top, middle), (middle, bottom))
    )
    is_inexact = (others | bottom & ((length.like(1) << length) - 1)).ne(0)
    return first, second, is_inexact, place * _WIDTH + length - _WIDTH


def _divided(high: Expr, low: Expr, divisor: Expr) -> Values:
    """Two limbs over a divisor that fills one. Floats guess each half of the quotient to within 1,
    so the remainder is small, however its terms wrap."""
    half, quotient, remainder = _WIDTH // 2, high.like(0), high
    inverse = const(1 << half, FLOAT64) / divisor.convert(FLOAT64)
    for bits in low >> half, low & ((1 << half) - 1):
        digit = (remainder.convert(FLOAT64) * inverse).convert(INT64)
        remainder = (remainder << half | bits) - digit * divisor
        error = (remainder >= divisor).convert(INT64) - (remainder < 0).convert(INT64)
        quotient, remainder = (quotient << half) + digit + error, remainder - error * divisor
    return quotient, remainder


def _nearest(digits: Expr, power: Expr, dtype: DType) -> Expr:
    """`digits * 2**power`, rounded as `dtype` would, in float64. The digits are 0, or too many."""
    excess = maximum(_bit_length(digits | 1) - dtype.precision, -power + least_power(dtype))
    dropped, one = minimum(maximum(excess, excess.like(1)), excess.like(62)), digits.like(1)
    kept = (digits + ((digits >> dropped) & 1) + ((one << (dropped - 1)) - 1)) >> dropped
    return join_exponent(kept.convert(FLOAT64), power + dropped)

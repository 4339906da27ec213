"""The reducers behind variances: sums taken about a pivot, so that a large mean cancels."""

from __future__ import annotations

import math
from functools import cache
from operator import add

from lanewise.core.dtypes import FLOAT32, FLOAT64, INT32, SIGNED, UNSIGNED, DType
from lanewise.ir.expr import Expr, const, select
from lanewise.ir.numerics import exponent_layout, is_finite, is_nan, maximum, minimum
from lanewise.ir.pairs import Pair, exact_sum
from lanewise.ir.reducer import Reducer, Values, define


def band_scale(x: Expr) -> Expr:
    """The bits of a power of two that brings `x` near 1. There are eight, by its exponent's top."""
    place, bias = exponent_layout(x.dtype)
    top = 0b111 << (x.dtype.bits - 4)
    return ~x.bitcast(SIGNED[x.dtype.size]) & top | (bias >> 3) << place


def _ratio(scale: Expr, other: Expr, wide: DType) -> Expr:
    """Of two such powers, or 0 if that is too small."""
    place, bias = exponent_layout(wide)
    return maximum(scale - other + (bias << place), scale.like(0)).bitcast(wide)


@cache
def moments(element: DType, wide: DType, skip_nan: bool) -> Reducer:
    """The state is (count, pivot, mean less the pivot, sum of squared deviations).

    Values are taken relative to a pivot from the data, so a large mean cancels exactly and a
    constant gives 0. A pivot that is an outlier costs at most a factor of `limit` in accuracy.

    The squares of floats as wide as `wide` could overflow or vanish. So a fifth word is the
    `band_scale` of the largest value so far, and the offsets have been multiplied by it.
    """
    zero = const(0, wide)
    held = wide if element.is_float else element  # a float would round a large integer
    place, bias = exponent_layout(wide)
    scales: Values = (const((2 * bias - (bias >> 3)) << place, SIGNED[wide.size]),)  # of a zero
    scales = scales if element.is_float and element.size >= wide.size else ()

    def rescaled(words: Values, scale: Values) -> Values:
        """The pivot, the sum or mean, and the squares."""
        if not scale:
            return words[1:]
        ratio = _ratio(scale[0], words[4], wide)
        bits = ratio.bitcast(scale[0].dtype)
        # On the bits, so that it is never subnormal.
        square = maximum(bits + bits - (bias << place), bits.like(0)).bitcast(wide)
        return words[1] * scale[0].bitcast(wide), words[2] * ratio, words[3] * square

    def step(block: Values, inputs: Values) -> Values:
        count, x = block[0], inputs[0].convert(held)
        pivot, present = select(count.eq(0), x, block[1]), ~is_nan(inputs[0])
        x = select(present, x, 0) if skip_nan else x
        scale = tuple(minimum(each, band_scale(x)) for each in block[4:])
        origin, sum_, squares = rescaled((count, pivot, *block[2:]), scale)
        offset = difference(x * scale[0].bitcast(wide) if scale else x, origin, wide)
        if skip_nan:
            count, offset = count + select(present, zero.like(1), 0), select(present, offset, 0)
        else:
            count = count + 1
        return count, pivot, sum_ + offset, squares + offset * offset, *scale

    def widen(block: Values) -> Values:
        count, pivot, sum_, squares, *scale = block
        mean = sum_ / select(count > 0, count, 1)
        spread = select(squares.eq(math.inf) & is_finite(sum_), squares, squares - sum_ * mean)
        spread = select(spread < 0, zero, spread)
        return count, select(count > 0, pivot, 0), mean, spread, *scale

    def merge(a: Values, b: Values) -> Values:
        count, scale = a[0] + b[0], tuple(map(minimum, a[4:], b[4:]))
        pivot = select(a[0] > 0, a[1], b[1])
        first, a_mean, a_squares = rescaled((a[0], pivot, *a[2:]), scale)
        second, b_mean, b_squares = rescaled((b[0], select(b[0] > 0, b[1], pivot), *b[2:]), scale)
        gap = difference(second, first, wide) + (b_mean - a_mean)
        shift = gap * (b[0] / select(count > 0, count, 1))
        return count, pivot, a_mean + shift, a_squares + b_squares + shift * (gap * a[0]), *scale

    return define(
        [element],
        (zero, const(0, held), zero, zero, *scales),
        merge,
        start=(zero, const(0, held), zero, zero, *scales),
        step=step,
        widen=widen,
        limit=32 if element.size >= wide.size else 1024,
    )


def dispersion(state: Values, divisor: Expr, root: bool) -> Expr:
    """The variance of a state of `moments`, or its root."""
    result = (state[3] / divisor).sqrt() if root else state[3] / divisor
    for scale in state[4:] * (1 if root else 2):
        result *= _ratio(result.like(1).bitcast(scale.dtype), scale, result.dtype)
    return result


def mean_of_moments(state: Values) -> Pair:
    """The mean of a state of float64 `moments`, and what rounding has taken from it."""
    unscale = _ratio(const(1, FLOAT64).bitcast(state[4].dtype), state[4], FLOAT64)
    return exact_sum(state[1], state[2] * unscale)


@cache
def pivoted_sums(skip_nan: bool) -> Reducer:
    """Of float32s, in float64: (count, pivot, sum of offsets from it, sum of their squares).

    Unlike `moments` it merges with no division. A pivot that is an outlier costs a factor of the
    count in accuracy, which float64 can spare.
    """
    zero = const(0, FLOAT64)

    def merge(a: Values, b: Values) -> Values:
        pivot = select(a[0] > 0, a[1], b[1])
        gap = b[1] - pivot
        moved = b[2] + b[0] * gap
        return a[0] + b[0], pivot, a[2] + moved, a[3] + b[3] + gap * (b[2] + moved)

    def step(block: Values, inputs: Values) -> Values:
        (x,), one = inputs, zero.like(1)
        count, x = (select(x.eq(x), one, 0), select(x.eq(x), x, 0)) if skip_nan else (one, x)
        return merge(block, (count, x.convert(FLOAT64), zero, zero))

    return define([FLOAT32], (zero,) * 4, merge, step=step)


@cache
def weighted_offsets() -> Reducer:
    """Of (weight, value): the largest weight, its value as a pivot, the sum of the weights, and
    the weighted sum of the offsets from that pivot."""
    zero = const(0, FLOAT64)

    def merge(a: Values, b: Values) -> Values:
        top, pivot = (select(a[0] >= b[0], a[word], b[word]) for word in (0, 1))
        moved = (each[3] + each[2] * (each[1] - pivot) for each in (a, b))
        return top, pivot, a[2] + b[2], add(*moved)

    def step(state: Values, given: Values) -> Values:
        return merge(state, (abs(given[0]), given[1], given[0], zero))

    return define([FLOAT64] * 2, (zero,) * 4, merge, step=step)


def scaled_squares(state: Values) -> Expr:
    """From `pivoted_sums`, the squared deviations times their count."""
    count, pivot, sum_, squares = state
    scaled = squares * count - sum_ * sum_
    return select(scaled < 0, scaled.like(0), scaled) + (pivot - pivot)  # a lone infinity gives NaN


@cache
def byte_moments(element: DType) -> Reducer:
    """`moments` of 8-bit integers, whose blocks are exact sums of values and of their squares."""
    general, zero = moments(FLOAT32, FLOAT64, False), const(0, INT32)

    def step(block: Values, inputs: Values) -> Values:
        x = inputs[0].convert(INT32)
        return block[0] + 1, block[1] + x, block[2] + x * x

    def widen(block: Values) -> Values:
        count, sum_, squares = (word.convert(FLOAT64) for word in block)
        divisor = select(count > 0, count, 1)
        pivot = (sum_ / divisor).convert(INT32).convert(FLOAT64)
        return (
            count,
            pivot,
            (sum_ - pivot * count) / divisor,
            (squares * count - sum_ * sum_) / divisor,
        )

    return define(
        [element],
        general.identity,
        general.merged,
        start=(zero,) * 3,
        step=step,
        widen=widen,
        limit=1 << 15,
    )


def difference(x: Expr, y: Expr, wide: DType) -> Expr:
    """`x - y`. That of integers is taken exactly, and then rounded to `wide`."""
    if x.dtype.is_float:
        return x - y
    distance = select(x < y, y - x, x - y).bitcast(UNSIGNED[x.dtype.size]).convert(wide)
    return select(x < y, -distance, distance)

"""The reducers of sums, products and extremes, each wide enough for the accuracy promise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from operator import add

from lanewise.core.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    SIGNED,
    UINT8,
    UINT32,
    UNSIGNED,
    DType,
)
from lanewise.ir.expr import Expr, const, select
from lanewise.ir.numerics import is_finite, maximum, minimum, split_exponent, working
from lanewise.ir.pairs import Pair, exact_sum
from lanewise.ir.reducer import Reducer, Values, define

HALVES_IN_A_BLOCK = 256  # their sum errs by 2^-16, a sixty-fourth of float16's ulp
_DOUBLES_IN_A_BLOCK = 32  # 31 roundings of 1.1e-16 leave most of 1e-14 unused
_HALVES_HELD = 1 << 20  # of 64-bit integers, whose sum a float64 holds exactly


def summation(dtype: DType, count: int, has_float64: bool) -> Reducer:
    """Add up to `count` elements of `dtype`, given in their working type."""
    element = working(dtype)
    wide = FLOAT64 if has_float64 else FLOAT32
    if dtype is FLOAT32:
        return _plain_sum(element, FLOAT64) if has_float64 else _compensated_sum(element, 1)
    if dtype is FLOAT64:
        block, limit = FLOAT64, _DOUBLES_IN_A_BLOCK
    elif dtype.is_half:
        block, limit = FLOAT32, HALVES_IN_A_BLOCK
    elif dtype is BOOL:
        block, limit = UINT8, 255
    elif dtype.size <= 2:
        block, limit = (SIGNED if dtype.kind == "i" else UNSIGNED)[2 * dtype.size], 1 << dtype.bits
    else:
        return _plain_sum(element, INT64)
    if count <= limit:
        return _plain_sum(element, block)
    if block is wide:
        return _compensated_sum(block, limit)
    return _blocked_sum(element, block, wide if dtype.is_float else INT64, limit)


def tally() -> Reducer:
    """Count true inputs, in lanes as wide as the floats that it runs beside."""
    return _blocked_sum(BOOL, INT32, INT64, 1 << 30)


def counter(dtype: DType) -> Reducer:
    """Count true inputs, which are known to be few enough for `dtype`."""
    return _plain_sum(BOOL, dtype)


def _add_input(block: Values, inputs: Values) -> Values:
    return (block[0] + inputs[0].convert(block[0].dtype),)


@cache
def _plain_sum(element: DType, total: DType) -> Reducer:
    return _blocked_sum(element, total, total, None)


@cache
def _blocked_sum(element: DType, block: DType, total: DType, limit: int | None) -> Reducer:
    # Blocks start at 0.0, so no sum is -0.0, and that identity can mark an untouched state.
    reducer = define(
        [element],
        (const(-0.0, total),),
        lambda a, b: (a[0] + b[0],),
        start=(const(0, block),),
        step=_add_input,
        widen=lambda words: (words[0].convert(total),),
        limit=limit,
    )
    return replace(reducer, leaves_mark=total.is_float, is_sum=True)


@cache
def _compensated_sum(dtype: DType, limit: int) -> Reducer:
    """The state is a sum and the rounding error that it has shed."""

    def merge(a: Values, b: Values) -> Values:
        both = Pair(*a) + Pair(*b)
        high, low = both.high, both.low
        if dtype is FLOAT64:
            return high, low
        # In float32 the error term would itself stall, so hand back what has grown large.
        whole = select(is_finite(high) & low.ne(0), high + low, high)
        return whole, low - (whole - high)

    zero = const(0, dtype)
    reducer = define(
        [dtype],
        (const(-0.0, dtype), zero),
        merge,
        start=(zero,),
        step=_add_input,
        widen=lambda block: (block[0], zero),
        limit=limit,
    )
    return replace(reducer, leaves_mark=True, is_sum=True)


@cache
def sum_of_pairs() -> Reducer:
    """Of float64 pairs, such as exact products. It keeps the rounding error of every addition."""
    floats = _compensated_sum(FLOAT64, _DOUBLES_IN_A_BLOCK)
    return define(
        [FLOAT64] * 2,
        floats.identity,
        floats.merged,
        start=(const(0, FLOAT64),) * 2,
        step=floats.merged,
        widen=lambda block: block,
        limit=_DOUBLES_IN_A_BLOCK,
    ).marking()


def long_integer_sum(element: DType, count: int) -> Reducer:
    """Of 64-bit integers, with no wrapping: their upper and lower halves are added apart."""
    return _sums_of_halves(element) if count <= _HALVES_HELD else _blocked_sums_of_halves(element)


@cache
def _sums_of_halves(element: DType) -> Reducer:
    def add_words(a: Values, b: Values) -> Values:
        return a[0] + b[0], a[1] + b[1]

    def step(block: Values, inputs: Values) -> Values:
        halves = inputs[0] >> 32, inputs[0] & 0xFFFF_FFFF
        return add_words(block, tuple(half.convert(INT64) for half in halves))

    return define([element], (const(0, INT64),) * 2, add_words, step=step)


def _in_float64s(halves: Values) -> Values:
    return halves[0].convert(FLOAT64) * 2.0**32, halves[1].convert(FLOAT64)


@cache
def _blocked_sums_of_halves(element: DType) -> Reducer:
    """Its state is that of a float64 sum, whose two words hold about 106 bits."""
    halves, floats = _sums_of_halves(element), _compensated_sum(FLOAT64, _DOUBLES_IN_A_BLOCK)

    def widen(block: Values) -> Values:
        both = exact_sum(*_in_float64s(block))
        return both.high, both.low

    return define(
        [element],
        floats.identity,
        floats.merged,
        start=halves.start,
        step=halves.stepped,
        widen=widen,
        limit=_HALVES_HELD,
    ).marking()


def total(state: Values) -> Expr:
    """The value of a summation's state."""
    if len(state) == 1:
        return state[0]
    high, low = state if state[0].dtype.is_float else _in_float64s(state)
    return select(is_finite(high), high + low, high)


def quotient(state: Values, count: Expr, has_float64: bool) -> Expr:
    """A summation's state over an int64 count."""
    if has_float64:
        value = total(state)
        value = value if value.dtype.is_float else value.convert(FLOAT64)
        return value / count.convert(value.dtype)
    if not state[0].dtype.is_float:
        state = _as_pair(state[0])
    high, low = state if len(state) == 2 else (state[0], state[0].like(0))
    divisor, divisor_low = _as_pair(count)
    rough = high / divisor
    (a, b), (c, d) = _split(rough), _split(divisor)
    remainder = high - a * c - a * d - b * c - b * d + low - rough * divisor_low
    return select(is_finite(remainder), rough + remainder / divisor, rough)


def _as_pair(integer: Expr) -> Values:
    high = integer.convert(FLOAT32)
    return high, (integer.convert(INT64) - high.convert(INT64)).convert(FLOAT32)


def _split(x: Expr) -> Values:
    """Two halves of a float32 whose products with other such halves are exact."""
    high = (x.bitcast(UINT32) & 0xFFFF_F000).bitcast(FLOAT32)
    return high, x - high


_SHRINKAGE = 2.0**-44


def shrunk(x: Expr) -> Values:
    """A float64 so shrunk that no sum of such overflows, and the bits that a tiny one loses."""
    small = x * _SHRINKAGE
    return small, x - small * (1 / _SHRINKAGE)


@cache
def _twin_sums() -> Reducer:
    """A plain sum, and a shrunk one to take its place if it overflows."""
    zero = const(0, FLOAT64)
    return define(
        [FLOAT64],
        (const(-0.0, FLOAT64), zero),
        lambda a, b: tuple(map(add, a, b)),
        start=(zero, zero),
        step=lambda block, xs: (block[0] + xs[0], block[1] + xs[0] * _SHRINKAGE),
    ).marking()


@cache
def _shrunk_sum() -> Reducer:
    """A compensated sum with its first word shrunk, so ordinary data gives a plain one's bits."""

    def widen(block: Values) -> Values:
        fits, (small, lost) = is_finite(block[0]), shrunk(block[0])
        return select(fits, small, block[1]), select(fits, lost, 0)

    def merge(a: Values, b: Values) -> Values:
        both = exact_sum(a[0], b[0])
        return both.high, both.low * (1 / _SHRINKAGE) + (a[1] + b[1])

    twins = _twin_sums()
    return define(
        [FLOAT64],
        twins.identity,
        merge,
        start=twins.start,
        step=twins.stepped,
        widen=widen,
        limit=_DOUBLES_IN_A_BLOCK,
    ).marking()


def averaging(count: int) -> tuple[Reducer, Callable[[Values, Expr], Expr]]:
    """For up to `count` float64s, whose sum may overflow: a reducer, and its mean of so many."""
    if count > _DOUBLES_IN_A_BLOCK:
        return _shrunk_sum(), _shrunk_quotient
    return _twin_sums(), _twin_quotient


def _twin_quotient(state: Values, count: Expr) -> Expr:
    fits = is_finite(state[0])
    mean = select(fits, state[0], state[1]) / count.convert(FLOAT64)
    return select(fits, mean, mean * (1 / _SHRINKAGE))


def _shrunk_quotient(state: Values, count: Expr) -> Expr:
    small, low = state[0], select(is_finite(state[1]), state[1], 0)
    return _twin_quotient((small * (1 / _SHRINKAGE) + low, small + low * _SHRINKAGE), count)


@cache
def integer_product(element: DType) -> Reducer:
    return define([element], (const(1, INT64),), lambda a, b: (a[0] * b[0].convert(INT64),))


@cache
def float_product(element: DType, wide: DType) -> Reducer:
    """The state is a significand and a power of two.

    A plain product would overflow in one lane and vanish in the next, and the two give NaN.
    """

    def step(block: Values, inputs: Values) -> Values:
        significand, power = split_exponent(inputs[0])
        return block[0] * significand.convert(wide), block[1] + power

    def normal(value: Expr, power: Expr) -> Values:
        significand, more = split_exponent(value)
        return significand, power.convert(INT64) + more.convert(INT64)

    return define(
        [element],
        (const(1, wide), const(0, INT64)),
        lambda a, b: normal(a[0] * b[0], a[1] + b[1]),
        start=(const(1, wide), const(0, SIGNED[element.size])),
        step=step,
        widen=lambda block: normal(*block),
        limit=64 if wide is FLOAT32 else 512,  # each significand is under 2
    )


@cache
def disjunction() -> Reducer:
    reducer = define([BOOL], (const(False, BOOL),), lambda a, b: (a[0] | b[0],))
    return replace(reducer, stops_early=True)


@cache
def extreme(key: DType, largest: bool) -> Reducer:
    """The least or largest integer. Floats come as their order keys."""
    pick = maximum if largest else minimum
    identity = const(key.min if largest else key.max, key)
    return define([key], (identity,), lambda a, b: (pick(a[0], b[0]),))


@cache
def ties_of_extreme(key: DType, count: DType, largest: bool) -> Reducer:
    """The state is the extreme key, and how often it occurs."""
    best, zero = extreme(key, largest), const(0, count)

    def merge(a: Values, b: Values) -> Values:
        (top,) = best.merged(a[:1], b[:1])
        return top, select(a[0].eq(top), a[1], zero) + select(b[0].eq(top), b[1], zero)

    def step(state: Values, keys: Values) -> Values:
        return merge(state, (keys[0], zero.like(1)))

    return define([key], (*best.identity, zero), merge, step=step)


@cache
def place_of_extreme(key: DType, place: DType, largest: bool) -> Reducer:
    """The state is (key, position), and ties go to the lower position."""

    def merge(a: Values, b: Values) -> Values:
        better = b[0] > a[0] if largest else b[0] < a[0]
        take = better | (b[0].eq(a[0]) & (b[1] < a[1]))
        return select(take, b[0], a[0]), select(take, b[1], a[1])

    identity = (*extreme(key, largest).identity, const(place.max, place))
    return define([key, place], identity, merge)

"""Primitives in terms of others, for processors that lack the instructions."""

from __future__ import annotations

from lanewise.core.dtypes import FLOAT32, FLOAT64, UINT16, UINT32, UINT64
from lanewise.ir.expr import Expr, select
from lanewise.ir.numerics import is_finite, is_nan
from lanewise.ir.pairs import Pair, exact_sum


def fma_by_parts(x: Expr, y: Expr, z: Expr) -> Expr:
    """Boldo and Melquiond's: whatever is rounded before the last step is rounded to odd."""
    if x.dtype is FLOAT32:
        product = x.convert(FLOAT64) * y.convert(FLOAT64)
        return _to_odd(exact_sum(product, z.convert(FLOAT64))).convert(FLOAT32)
    (a, b), (c, d), product = _halves(x), _halves(y), x * y
    total = exact_sum(product, z)
    rest = _to_odd(exact_sum(total.low, a * c - product + a * d + b * c + b * d))
    return select(is_finite(rest) & rest.ne(0), total.high + rest, total.high)


def _halves(x: Expr) -> tuple[Expr, Expr]:
    high = (((x.bitcast(UINT64) + (1 << 26)) >> 27) << 27).bitcast(FLOAT64)
    return high, x - high


def _to_odd(total: Pair) -> Expr:
    bits = total.high.bitcast(UINT64)
    overshot = (bits ^ total.low.bitcast(UINT64)) >> 63
    return select(abs(total.low) > 0, (bits - overshot) | 1, bits).bitcast(FLOAT64)


def half_to_float_by_bits(half: Expr) -> Expr:
    """`half_to_float` for processors without the instruction."""
    bits = half.convert(UINT32)
    magnitude = (bits & 0x7FFF) << 13
    normal = magnitude + ((127 - 15) << 23)
    subnormal = ((normal + (1 << 23)).bitcast(FLOAT32) - 2.0**-14).bitcast(UINT32)
    finite = select(magnitude < (1 << 23), subnormal, normal)
    special = select(magnitude > (31 << 23), magnitude | 0x7FC0_0000, 0x7F80_0000)
    unsigned = select(magnitude >= (31 << 23), special, finite)
    return (unsigned | ((bits & 0x8000) << 16)).bitcast(FLOAT32)


def float_to_half_by_bits(single: Expr) -> Expr:
    """`float_to_half` for processors without the instruction."""
    bits = single.bitcast(UINT32)
    magnitude = bits & 0x7FFF_FFFF
    # Adding 0.5 leaves a subnormal's rounded bits at the bottom of the significand.
    subnormal = (abs(single) + 0.5).bitcast(UINT32) - (126 << 23)
    normal = (magnitude - ((127 - 15) << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13
    finite = select(magnitude < ((127 - 14) << 23), subnormal, normal)
    special = select(is_nan(single), ((bits >> 13) & 0x3FF) | 0x7E00, 0x7C00)
    unsigned = select(magnitude >= ((127 + 16) << 23), special, finite)
    return (unsigned | ((bits >> 16) & 0x8000)).convert(UINT16)

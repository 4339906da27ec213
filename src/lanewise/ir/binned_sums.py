"""A float sum as integer sums, which no order of additions can change.

A term's sign and exponent choose a *bin*, and its digits are added there, unrounded. Each sign has
a bin for zeros, then those for the finite range, one for infinity and one for NaN. No addend is
negative, so a sum that has had a term has a bin that is not 0.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from lanewise.core.dtypes import FLOAT32, FLOAT64, INT32, UINT32, UINT64, UNSIGNED, DType
from lanewise.ir.exact_sums import least_power
from lanewise.ir.expr import Expr, const, select
from lanewise.ir.numerics import exponent_layout, is_finite, is_nan, join_exponent, maximum

MOST_TERMS = 1 << 29  # an addend has up to 35 bits, and a bin 64

_SPACING = {FLOAT32: 12, FLOAT64: 32}  # powers of two from one bin to the next
_PIECES = {FLOAT32: 1, FLOAT64: 3}  # neighbouring bins that a term's digits are cut across


class Addend(NamedTuple):
    bin: Expr  # uint32
    value: Expr  # uint64


def bin_count(dtype: DType) -> int:
    finite = (2 * dtype.max_exponent - 3) // _SPACING[dtype] + _PIECES[dtype]
    return 2 * (finite + 3)


def addends(x: Expr) -> list[Addend]:
    dtype, each_sign = x.dtype, bin_count(x.dtype) // 2
    spacing, (place, _) = _SPACING[dtype], exponent_layout(dtype)
    bits = x.bitcast(UNSIGNED[dtype.size])
    field = (bits >> place).convert(UINT32) & (2 * dtype.max_exponent - 1)
    fraction = (bits & ((1 << place) - 1)).convert(UINT64)
    digits = select(field.eq(0), fraction, fraction | 1 << place)
    power = maximum(field, field.like(1)) - 1
    limb = power / spacing
    shift = (power - limb * spacing).convert(UINT64)

    pieces = [digits << shift]
    if dtype is FLOAT64:
        mask, rest = (1 << spacing) - 1, digits >> (shift.like(spacing) - shift)
        pieces = [pieces[0] & mask, rest & mask, rest >> spacing]
    origin = (bits >> (dtype.bits - 1)).convert(UINT32) * each_sign
    is_ordinary = is_finite(x) & digits.ne(0)
    special = select(is_nan(x), limb.like(each_sign - 1), each_sign - 2)
    lowest = origin + select(is_ordinary, limb + 1, select(is_finite(x), limb.like(0), special))
    return [
        Addend(lowest + number, select(is_ordinary, piece, 0 if number else 1))
        for number, piece in enumerate(pieces)
    ]


def worth(total: Expr, number: Expr, dtype: DType) -> Expr:
    """The float64 that a bin of this number stands for. Only an empty one gives -0.0."""
    each_sign, number = bin_count(dtype) // 2, number.convert(INT32)
    is_negative = number >= each_sign
    own = select(is_negative, number - each_sign, number)
    size = join_exponent(total.convert(FLOAT64), (own - 1) * _SPACING[dtype] + least_power(dtype))
    special = select(own.eq(each_sign - 1), const(math.nan, FLOAT64), math.inf)
    size = select(own < each_sign - 2, size, special)
    value = select(own.eq(0), const(0, FLOAT64), select(is_negative, -size, size))
    return select(total.eq(0), const(-0.0, FLOAT64), value)

"""Casts, comparisons and the other edge cases, spelt once in primitives for every device."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from operator import or_

from lanewise.core.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    SIGNED,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    UNSIGNED,
    DType,
    holds,
    promote,
)
from lanewise.core.errors import InvalidTypeError
from lanewise.core.scalars import encode
from lanewise.ir.expr import Expr, by_parts, const, from_parts, select


def working(dtype: DType) -> DType:
    """The type to compute in. Rounding float32 results once more is exact for + - * / and sqrt."""
    return FLOAT32 if dtype.is_half else dtype


def unpack(x: Expr, dtype: DType) -> Expr:
    """The stored value `x` in its working type."""
    if dtype is FLOAT16:
        return Expr("half_to_float", FLOAT32, (x,))
    if dtype is BFLOAT16:
        return _as_high_half(x).bitcast(FLOAT32)
    return x


def _as_high_half(x: Expr) -> Expr:
    """uint16 bits at the top of a uint32. Between fused steps they never leave that place."""
    if x.op == "convert" and x.args[0].op == "shr" and x.args[0].args[1] is const(16, UINT32):
        return x.args[0].args[0] & 0xFFFF_0000
    if x.op in ("and", "xor") and x.args[1].op == "const":
        return Expr(x.op, UINT32, (_as_high_half(x.args[0]), const(x.args[1].attr << 16, UINT32)))
    return x.convert(UINT32) << 16


def pack(x: Expr, dtype: DType, nans_fit: bool = False) -> Expr:
    """The number `x` as a stored `dtype`, rounded once.

    With `nans_fit`, a NaN is known to be quiet and to have no bit set that `dtype` lacks.
    """
    if dtype.is_complex:
        return by_parts(lambda part: part.convert(dtype.part), x)
    if x.dtype.is_complex and dtype is not BOOL:
        raise InvalidTypeError(
            f"{dtype} would lose the imaginary part of {x.dtype}; take lw.real or lw.abs first"
        )
    if x.dtype.is_complex:
        return _in_either_part(lambda part: part.ne(0), x)
    if dtype is BOOL:
        return x if x.dtype is BOOL else x.ne(0)
    if dtype.is_integer:
        return _saturate(x, dtype) if x.dtype.is_float else x.convert(dtype)
    if not dtype.is_half:
        return x.convert(dtype)
    # An integer that float32 rounds is far past float16's range already.
    exact = holds(FLOAT32, x.dtype) or (dtype is FLOAT16 and x.dtype.is_integer)
    single = x.convert(FLOAT32) if exact else _round_to_odd(x)
    if dtype is FLOAT16:
        return Expr("float_to_half", UINT16, (single,))
    bits = single.bitcast(UINT32)
    nearest = bits + ((bits >> 16) & 1) + 0x7FFF
    rounded = nearest if nans_fit else select(is_nan(single), bits | 0x40_0000, nearest)
    return (rounded >> 16).convert(UINT16)


def cast(x: Expr, source: DType, target: DType) -> Expr:
    if target.is_complex and not source.is_complex:
        return pack(cast(x, source, target.part), target)
    return x if source is target else pack(unpack(x, source), target)


def no_answer(dtype: DType) -> Expr:
    """NaN, and for a complex dtype in both parts, as the mean of no numbers is."""
    nan = const(math.nan, dtype.part)
    return from_parts(nan, nan) if dtype.is_complex else nan


def _in_either_part(test: Callable[[Expr], Expr], x: Expr) -> Expr:
    real, imag = x.parts
    return test(real) | test(imag)


def _saturate(x: Expr, dtype: DType) -> Expr:
    if holds(x.dtype, dtype) and holds(INT32, dtype):  # so it can be clamped as a float
        x = select(is_nan(x), x.like(0), x)  # as ARM's maximum lets a signalling NaN through
        x = select(x > dtype.min, x, dtype.min)
        return select(x < dtype.max, x, dtype.max).convert(INT32).convert(dtype)
    below, above = x < float(dtype.min), x >= float(dtype.max + 1)
    fitting = select(below | above | is_nan(x), x.like(0), x).convert(dtype)
    return select(above, const(dtype.max, dtype), select(below, const(dtype.min, dtype), fitting))


def _round_to_odd(x: Expr) -> Expr:
    """To float32, marking an inexact result in its last bit so that it can be rounded again."""
    if x.dtype is FLOAT64:
        # 13 bits are two more than a half has, and float32 holds them wherever a half is not zero.
        bits, dropped = x.bitcast(UINT64), (1 << 40) - 1
        odd = (bits | (bits & dropped) + dropped) & (UINT64.max - dropped)
        return odd.bitcast(FLOAT64).convert(FLOAT32)
    nearest = x.convert(FLOAT32)
    back = pack(nearest, x.dtype)
    overshot = select(x < 0, back < x, back > x)
    bits = nearest.bitcast(UINT32) - overshot.convert(UINT32)
    return (bits | back.ne(x).convert(UINT32)).bitcast(FLOAT32)


def is_nan(x: Expr) -> Expr:
    if x.dtype.is_complex:
        return _in_either_part(is_nan, x)
    return x.ne(x) if x.dtype.is_float else const(False, BOOL)


def is_inf(x: Expr) -> Expr:
    if x.dtype.is_complex:
        return _in_either_part(is_inf, x)
    return abs(x).eq(math.inf) if x.dtype.is_float else const(False, BOOL)


def is_finite(x: Expr) -> Expr:
    if x.dtype.is_complex:
        return ~_in_either_part(lambda part: ~is_finite(part), x)
    return abs(x) < math.inf if x.dtype.is_float else const(True, BOOL)


def minimum(x: Expr, y: Expr) -> Expr:
    """IEEE 754 minimum: NaN wins, and -0.0 is below 0.0."""
    if x.dtype is BOOL:
        return x & y
    if not x.dtype.is_float:
        return select(x < y, x, y)
    bits = UNSIGNED[x.dtype.size]
    # The two differ only for zeros of unlike sign and for NaN, where OR-ing the bits is right.
    either = select(x < y, x, y).bitcast(bits) | select(y < x, y, x).bitcast(bits)
    return either.bitcast(x.dtype)


def maximum(x: Expr, y: Expr) -> Expr:
    if x.dtype is BOOL:
        return x | y
    return -minimum(-x, -y) if x.dtype.is_float else select(x > y, x, y)


def signbit(x: Expr) -> Expr:
    return x.bitcast(SIGNED[x.dtype.size]) < 0


def with_sign_bit(x: Expr, sign: Expr) -> Expr:
    """The stored float `x`, with the top bit of the stored `sign`, whose width may differ.

    It works on bits, since a GPU's float instructions may drop the sign of a NaN.
    """
    own, other = UNSIGNED[x.dtype.size], UNSIGNED[sign.dtype.size]
    top = sign.bitcast(other)
    if other.bits > own.bits:
        top = (top >> (other.bits - own.bits)).convert(own)
    elif other.bits < own.bits:
        top = top.convert(own) << (own.bits - other.bits)
    magnitude = own.max >> 1
    return (x.bitcast(own) & magnitude | top & (magnitude + 1)).bitcast(x.dtype)


def times_sign(x: Expr, sign: Expr) -> Expr:
    """`x`, negated where the sign bit of `sign` is set."""
    bits = UNSIGNED[x.dtype.size]
    return (x.bitcast(bits) ^ (sign.bitcast(bits) & (1 << (bits.bits - 1)))).bitcast(x.dtype)


def trunc(x: Expr) -> Expr:
    return copysign(floor(abs(x)), x)


def copysign(x: Expr, sign: Expr) -> Expr:
    return times_sign(abs(x), sign)


def nearest_whole(x: Expr) -> Expr:
    """Ties go to even. From `shift` on, every float is whole."""
    shift = 2.0 ** (x.dtype.precision - 1)
    return select(abs(x) < shift, copysign(abs(x) + shift - shift, x), x)


def floor(x: Expr) -> Expr:
    nearest = nearest_whole(x)
    return select(nearest > x, nearest - 1, nearest)


def exponent_layout(dtype: DType) -> tuple[int, int]:
    """The place of a float's exponent field, and its bias."""
    return dtype.precision - 1, dtype.max_exponent - 1


def split_exponent(x: Expr) -> tuple[Expr, Expr]:
    """`x` as a signed significand in [1, 2) and a power of two. Zeros, infinities and NaN stay."""
    signed, (place, bias) = SIGNED[x.dtype.size], exponent_layout(x.dtype)
    subnormal = abs(x) < 2.0 ** (1 - bias)
    bits = select(subnormal, x * 2.0**place, x).bitcast(UNSIGNED[x.dtype.size])
    field = bits & ((2 * bias + 1) << place)
    significand = (bits ^ field | (bias << place)).bitcast(x.dtype)
    power = (field >> place).bitcast(signed) - select(subnormal, const(bias + place, signed), bias)
    return select(is_finite(x) & x.ne(0), significand, x), power


def join_exponent(significand: Expr, power: Expr) -> Expr:
    """The inverse of `split_exponent`, for any power. Of its two steps only the last can round."""
    signed, (place, bias) = SIGNED[significand.dtype.size], exponent_layout(significand.dtype)
    for _ in range(2):
        part = minimum(maximum(power, power.like(1 - bias)), power.like(bias))
        significand *= ((part.convert(signed) + bias) << place).bitcast(significand.dtype)
        power -= part
    return significand


def order_key(x: Expr, dtype: DType, nan_key: int) -> Expr:
    """A signed integer that sorts as the stored float `x` does, with -0.0 just below 0.0."""
    signed = SIGNED[dtype.size]
    bits = x.bitcast(signed)
    nan = (bits & signed.max) > encode(math.inf, dtype)
    return select(nan, const(nan_key, signed), flip_negatives(bits))


def flip_negatives(bits: Expr) -> Expr:
    """Between a float's bits and its order key, in either direction."""
    return bits ^ ((bits >> (bits.dtype.bits - 1)) & bits.dtype.max)


def swap_bytes(x: Expr) -> Expr:
    if x.dtype.is_complex:
        return by_parts(swap_bytes, x)
    size = x.dtype.size
    bits = x.bitcast(UNSIGNED[size])
    pieces = (((bits >> (8 * i)) & 0xFF) << (8 * (size - 1 - i)) for i in range(size))
    return reduce(or_, pieces).bitcast(x.dtype)


def less_and_equal(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """Whether x < y and whether x == y, by exact value, for numbers of any two types."""
    if y.dtype.is_float != x.dtype.is_float:
        integer, real = (x, y) if y.dtype.is_float else (y, x)
        if not holds(real.dtype, integer.dtype):
            return _order_of_integer_and_float(integer, real, integer_first=integer is x)
    common = promote(x.dtype, y.dtype)
    if common.is_float and not (x.dtype.is_float or y.dtype.is_float):  # uint64 with a signed type
        signed = x if x.dtype.kind == "i" else y
        left, right, negative = x.convert(UNSIGNED[8]), y.convert(UNSIGNED[8]), signed < 0
        less = negative | (left < right) if signed is x else ~negative & (left < right)
        return less, ~negative & left.eq(right)
    common = UINT8 if common is BOOL else common
    left, right = x.convert(common), y.convert(common)
    return left < right, left.eq(right)


def _order_of_integer_and_float(
    integer: Expr, real: Expr, integer_first: bool
) -> tuple[Expr, Expr]:
    # Rounding keeps order, so only a tie after rounding needs a second look, as integers.
    rounded, whole = integer.convert(real.dtype), _saturate(real, integer.dtype)
    tie, beyond = rounded.eq(real), real >= float(integer.dtype.max + 1)
    if integer_first:
        less = (rounded < real) | (tie & (beyond | (integer < whole)))
    else:
        less = (real < rounded) | (tie & (whole < integer))
    return less, tie & ~beyond & integer.eq(whole)


def less_equal(x: Expr, y: Expr) -> Expr:
    less, equal = less_and_equal(x, y)
    return less.args[0] <= less.args[1] if less.op == "lt" else less | equal

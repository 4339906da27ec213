"""Python numbers as the bit patterns of a dtype."""

from __future__ import annotations

import math
import struct
from functools import cache

from lanewise.core.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, REALS, DType
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.formula import signed
from lanewise.core.sizes import Size, float_bits

Number = bool | int | float

_FORMATS = {FLOAT16: "<e", FLOAT32: "<f", FLOAT64: "<d"}


def encode(value: Number, dtype: DType, argument: str = "the scalar") -> int:
    """The unsigned bits of `value` in `dtype`: floats round once, integers cut toward zero.

    A Size gives a Size, whose 64 bits are read as signed.
    """
    if dtype is BOOL:
        return int(value != 0)
    if isinstance(value, Size) and dtype.is_float and abs(value) <= 1 << FLOAT64.precision:
        return float_bits(value, signed(encode(value.value, dtype)), REALS.index(dtype))
    if dtype.is_float:
        return _encode_float(_as_float(value, dtype), dtype)
    if not dtype.min - 1 < value < dtype.max + 1:
        raise InvalidArgumentError(
            f"{argument} is {value}, but {dtype} holds only {dtype.min} to {dtype.max}"
        )
    if isinstance(value, Size):
        return value if dtype.bits == 64 else value & ((1 << dtype.bits) - 1)
    return int(value) & ((1 << dtype.bits) - 1)


def decode(bits: int, dtype: DType) -> float:
    """The inverse of `encode`, for a float type."""
    if dtype is BFLOAT16:
        return decode(bits << 16, FLOAT32)
    return float(struct.unpack(_FORMATS[dtype], bits.to_bytes(dtype.size, "little"))[0])


def largest(dtype: DType) -> float:
    """The largest finite number of a float type."""
    return decode(encode(math.inf, dtype) - 1, dtype)


@cache
def rounding_limits(dtype: DType) -> tuple[float, int]:
    """Magnitudes up to the first round to zero in a float type, and from the second to infinity."""
    top, precision = dtype.max_exponent, dtype.precision
    return 2.0 ** (2 - top - precision), (1 << top) - (1 << (top - precision - 1))


def overflows(value: Number, dtype: DType) -> bool:
    return rounding_limits(dtype)[1] <= abs(value) < math.inf


def vanishes(value: Number, dtype: DType) -> bool:
    return isinstance(value, float) and 0 < abs(value) <= rounding_limits(dtype)[0]


def is_modest(value: object) -> bool:
    """Whether it is an int or a float that no float dtype rounds to 0 or to infinity."""
    if type(value) is int or type(value) is float:
        return not (overflows(value, FLOAT16) or vanishes(value, FLOAT16))
    return False


def _as_float(value: Number, dtype: DType) -> float:
    if isinstance(value, float):
        return value
    magnitude = abs(int(value))
    excess = magnitude.bit_length() - FLOAT64.precision
    if excess > 0 and dtype is not FLOAT64:
        # Rounding to odd keeps the second rounding, to `dtype`, from moving the result.
        kept = magnitude >> excess
        magnitude = (kept | (kept << excess != magnitude)) << excess
    try:
        rounded = float(magnitude)
    except OverflowError:
        rounded = math.inf
    return -rounded if value < 0 else rounded


def _encode_float(value: float, dtype: DType) -> int:
    if dtype is BFLOAT16:
        if 0 < abs(value) < 2.0**128:
            quantum = 2.0 ** (max(math.frexp(value)[1], -125) - BFLOAT16.precision)
            value = math.copysign(round(value / quantum) * quantum, value)
        return _encode_float(value, FLOAT32) >> 16
    try:
        packed = struct.pack(_FORMATS[dtype], value)
    except OverflowError:
        packed = struct.pack(_FORMATS[dtype], math.copysign(math.inf, value))
    return int.from_bytes(packed, "little")

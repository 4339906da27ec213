"""The oracles' arithmetic. It needs nothing wider than float64, and shares nothing with kernels.

Note [Rounding once]
A 64-bit integer reaches a narrow float by way of float64, and two roundings can differ from one.
2**62 + 2**54 + 1 is just over a tie of bfloat16, so it must round up. But float64 drops the 1, and
the tie would then round down, to even. So `cast` gives an inexact float64 a last bit of 1: here it
is 2**62 + 2**54 + 2**10, which lies on the same side of every tie as the integer does.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from lanewise.core.dtypes import NumpyDtype as Dtype
from lanewise.system.host_memory import Array

BOOL, INT64, UINT64 = np.dtype(bool), np.dtype("int64"), np.dtype("uint64")
FLOAT16, FLOAT32, FLOAT64 = np.dtype("float16"), np.dtype("float32"), np.dtype("float64")
BFLOAT16: Dtype = np.dtype(ml_dtypes.bfloat16)
COMPLEX64, COMPLEX128 = np.dtype("complex64"), np.dtype("complex128")
finfo: Any = ml_dtypes.finfo  # which knows bfloat16

BITS_ONLY = -1  # a slack that lets no other value pass, not even the other zero
UNJUDGED = -2  # a slack that lets any value pass, where nothing is promised or the oracle is lost


def is_float(dtype: Dtype) -> bool:
    """Real or complex."""
    return dtype.kind not in "biu"


def is_complex(dtype: Dtype) -> bool:
    return dtype.kind == "c"


def part_of(dtype: Dtype) -> Dtype:
    """A real dtype is its own."""
    return np.dtype(f"f{dtype.itemsize // 2}") if is_complex(dtype) else dtype


def from_parts(real: ArrayLike, imag: ArrayLike) -> Array:
    """With no arithmetic, which would spoil infinities and the signs of zeros."""
    joined = np.empty(np.shape(real), np.result_type(np.asarray(real), COMPLEX64))
    joined.real, joined.imag = real, imag
    return joined


def float_dtype(x: Array) -> Dtype:
    """Of a mean, and of all that is like one."""
    return x.dtype if is_float(x.dtype) else FLOAT64


def wide(values: ArrayLike) -> Array:
    """In float64 or complex128, which rounds only a 64-bit integer."""
    array = np.asarray(values)
    narrow = is_float(array.dtype) and array.itemsize == 2
    return np.asarray(
        array.astype(np.float32) if narrow else array,
        COMPLEX128 if is_complex(array.dtype) else FLOAT64,
    )


def comparable(x: Array) -> Array:
    """In a dtype that NumPy can order, with no value changed."""
    return wide(x) if is_float(x.dtype) else x


def exact_pair(values: ArrayLike) -> tuple[Array, Array]:
    """The wide values, and what their rounding has left out."""
    if type(values) is int:
        return np.asarray(float(values)), np.asarray(float(values - int(float(values))))
    array, rounded = np.asarray(values), wide(values)
    if array.dtype not in (INT64, UINT64):
        return rounded, np.zeros_like(rounded)
    low = array & 0xFFFF_FFFF
    return rounded, np.asarray((wide(array - low) - rounded) + wide(low))


def ulp(values: Array, dtype: Dtype) -> Array:
    """The spacing of `dtype` at these wide values."""
    info = finfo(dtype)
    exponent = np.frexp(np.where(np.isfinite(values), values, 0))[1] - 1
    exponent = np.where(values == 0, info.minexp, np.maximum(exponent, info.minexp))
    return np.asarray(np.ldexp(1.0, exponent - info.nmant))


def cast(values: ArrayLike, dtype: Dtype) -> Array:
    """One rounding to nearest even. Floats saturate into integers, and integers wrap."""
    array = np.asarray(values)
    if array.dtype == dtype or dtype == BOOL or not (is_float(dtype) or is_float(array.dtype)):
        return np.asarray(array, dtype)
    if is_complex(dtype):
        return from_parts(*(cast(part, part_of(dtype)) for part in (array.real, array.imag)))
    if is_complex(array.dtype):
        raise Refusal(TypeError, "complex")
    exact, rest = exact_pair(array)
    if not is_float(dtype):
        info = np.iinfo(dtype)
        is_above = exact >= float(info.max + 1)
        whole = np.where(is_above | np.isnan(exact), 0, np.maximum(np.trunc(exact), info.min))
        return np.where(is_above, dtype.type(info.max), whole.astype(dtype))
    if dtype == FLOAT64:
        return exact
    # See Note [Rounding once].
    is_even = exact.view(UINT64) % 2 == 0
    exact = np.where((rest != 0) & is_even, np.nextafter(exact, np.copysign(np.inf, rest)), exact)
    if dtype == FLOAT32:
        return np.asarray(exact, dtype)
    spacing = ulp(exact, dtype)  # NumPy would reach a half float by way of another rounding
    return np.asarray(np.rint(exact / spacing) * spacing, np.float32).astype(dtype)


def nan_of(dtype: Dtype) -> Array:
    """A complex one has NaN in both parts."""
    return cast(complex(np.nan, np.nan) if is_complex(dtype) else np.nan, dtype)


def promoted(*operands: ArrayLike | Dtype) -> Dtype:
    """NumPy 2 promotion, in which bfloat16 acts as float16 does, and the two meet in float32."""
    kinds = [getattr(operand, "dtype", operand) for operand in operands]
    dtypes = {kind for kind in kinds if isinstance(kind, np.dtype)}
    if BFLOAT16 not in dtypes:
        return np.result_type(*kinds)
    stand_in = FLOAT32 if FLOAT16 in dtypes else FLOAT16
    result = np.result_type(*(stand_in if kind == BFLOAT16 else kind for kind in kinds))
    return BFLOAT16 if result == FLOAT16 else result


def same_bits(a: Array, b: Array) -> Array:
    bits = f"u{a.itemsize}"
    return np.asarray(a.view(bits) == b.view(bits))


class Expected(NamedTuple):
    """The right result. Any value within `slack` of `exact` is right too.

    Each part of a complex number is judged alone. A real slack serves both.
    """

    values: Array
    exact: Array | None = None
    slack: Array | None = None

    @classmethod
    def near(cls, exact: Array, slack: Array, dtype: Dtype) -> Expected:
        return cls(cast(exact, dtype), np.asarray(exact), np.broadcast_to(slack, np.shape(exact)))

    @classmethod
    def of_parts(cls, real: Expected, imag: Expected) -> Expected:
        pairs = zip(real[1:], imag[1:], strict=True)
        rest = (None if a is None or b is None else from_parts(a, b) for a, b in pairs)
        return cls(from_parts(real.values, imag.values), *rest)

    def _part(self, part: Callable[[Array], Array]) -> Expected:
        rest = (part(x) if x is not None and is_complex(x.dtype) else x for x in self[1:])
        return Expected(part(self.values), *rest)

    def reshaped(self, shape: tuple[int, ...]) -> Expected:
        values, *rest = (None if part is None else np.reshape(part, shape) for part in self)
        assert values is not None
        return Expected(values, *rest)

    def unless(self, keep: Array, others: Array) -> Expected:
        """Exactly `others` wherever `keep` is true."""
        slack = self.slack
        if slack is not None:
            slack = np.where(keep, BITS_ONLY * (1 + 1j if is_complex(slack.dtype) else 1), slack)
        return Expected(np.where(keep, others, self.values), self.exact, slack)

    def accepts(self, got: Array) -> Array:
        if is_complex(got.dtype):
            return self._part(np.real).accepts(got.real) & self._part(np.imag).accepts(got.imag)
        right = same_bits(got, self.values)
        if right.all() or not is_float(got.dtype):
            return right
        right = right | ((got != got) & (self.values != self.values))
        if self.exact is None or self.slack is None:
            return np.asarray(right)
        value = wide(got)
        furthest = cast(self.exact + np.copysign(self.slack, self.exact), got.dtype)
        overflowed = np.isinf(value) & (got == furthest) & np.isfinite(self.exact)
        near = (abs(value - self.exact) <= self.slack) | overflowed
        return np.asarray(right | (near & (self.slack >= 0)) | (self.slack == UNJUDGED))


class Refusal(Exception):
    """The call must raise `kind`, with each of `words` in its message, and write nothing."""

    def __init__(self, kind: type[Exception], *words: str) -> None:
        self.kind, self.words = kind, words

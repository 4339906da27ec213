"""The 15 element types, their spellings in other libraries, and NumPy 2 promotion."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from lanewise.core.errors import InvalidTypeError

NumpyDtype = np.dtype[Any]


class DType:
    """An element type. There is one instance of each, so compare with `is`."""

    def __init__(
        self, name: str, kind: str, size: int, precision: int = 0, part: DType | None = None
    ) -> None:
        self.name = name
        self.kind = kind  # b, i, u, f or c
        self.size = size
        self.bits = 8 * size
        self.is_float = kind == "f"
        self.is_complex = kind == "c"
        self.is_inexact = kind in "fc"
        # The type of a complex number's real and imaginary parts. Any other type is its own.
        self.part: DType = part or self
        self.is_half = self.is_float and size == 2
        self.is_integer = kind in "iu"
        # The bits of magnitude that the type holds exactly.
        self.precision = precision or self.bits - (kind == "i")
        # The range of bool and the integer types.
        self.min = -(1 << self.precision) if kind == "i" else 0
        self.max = (1 << self.precision) - 1
        # A float type's finite numbers lie below 2 to this power.
        self.max_exponent = 1 << (self.bits - precision - 1) if self.is_float else 0

    @cached_property
    def numpy(self) -> NumpyDtype:
        if self.name == "bfloat16":
            import ml_dtypes

            scalar: type = ml_dtypes.bfloat16
            return np.dtype(scalar)
        return np.dtype(self.name)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        return as_dtype, (self.name,)


BOOL = DType("bool", "b", 1, precision=1)
INT8, INT16, INT32, INT64 = (DType(f"int{8 * size}", "i", size) for size in (1, 2, 4, 8))
UINT8, UINT16, UINT32, UINT64 = (DType(f"uint{8 * size}", "u", size) for size in (1, 2, 4, 8))
FLOAT16 = DType("float16", "f", 2, precision=11)
BFLOAT16 = DType("bfloat16", "f", 2, precision=8)
FLOAT32 = DType("float32", "f", 4, precision=24)
FLOAT64 = DType("float64", "f", 8, precision=53)
COMPLEX64 = DType("complex64", "c", 8, FLOAT32.precision, FLOAT32)
COMPLEX128 = DType("complex128", "c", 16, FLOAT64.precision, FLOAT64)

SIGNED = {dtype.size: dtype for dtype in (INT8, INT16, INT32, INT64)}
UNSIGNED = {dtype.size: dtype for dtype in (UINT8, UINT16, UINT32, UINT64)}
REALS = (BOOL, *SIGNED.values(), *UNSIGNED.values(), FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
DTYPES = (*REALS, COMPLEX64, COMPLEX128)
DEFAULT_FOR_SCALAR: dict[type, DType] = {
    bool: BOOL,
    int: INT64,
    float: FLOAT64,
    complex: COMPLEX128,
}
_BY_NAME = {dtype.name: dtype for dtype in DTYPES}
_BY_NUMPYS_CLASS: dict[type, DType] = {
    type(np.dtype(x.name)): x for x in DTYPES if x is not BFLOAT16
}


def as_dtype(spelling: object, argument: str = "dtype") -> DType:
    """Read a string, a Python type, or a dtype object of any supported library."""
    if isinstance(spelling, DType):
        return spelling
    if known := _BY_NUMPYS_CLASS.get(type(spelling)):  # as NumPy is slow to give a name
        return known
    name = _name_of(spelling)
    if name.startswith("string") or name == "object":
        raise InvalidTypeError(
            f"{argument} is {name}, which is not supported; convert numbers with astype, and "
            "turn labels into integer codes with numpy.unique(labels, return_inverse=True)"
        )
    if name not in _BY_NAME:
        raise InvalidTypeError(
            f"{argument} is {name}, which is not supported; use one of {', '.join(_BY_NAME)}"
        )
    return _BY_NAME[name]


def _name_of(spelling: object) -> str:
    if isinstance(spelling, str) and spelling in _BY_NAME:
        return spelling
    if type(spelling).__module__.partition(".")[0] in ("torch", "paddle"):
        return str(spelling).rpartition(".")[2].lower()
    if not isinstance(spelling, str | type | np.dtype):
        return repr(spelling)
    try:
        dtype = np.dtype(spelling)
    except (TypeError, ValueError, SyntaxError):
        return repr(spelling)
    return f"string ({dtype})" if dtype.kind in "SUT" else dtype.name


def holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is exactly a value of `wide`."""
    if wide.is_complex or narrow.is_complex:
        return wide.is_complex and holds(wide.part, narrow.part)
    if narrow.is_float:
        return wide is narrow or (wide.is_float and wide.size > narrow.size)
    return wide.precision >= narrow.precision and (narrow.kind != "i" or wide.kind in "if")


def promote(a: DType, b: DType) -> DType:
    """The narrowest type that holds both, or float64 where none does."""
    if a.is_complex or b.is_complex:
        return complex_for(promote(a.part, b.part))
    candidates = (a, b, *SIGNED.values(), FLOAT32)
    return next((each for each in candidates if holds(each, a) and holds(each, b)), FLOAT64)


def complex_for(dtype: DType) -> DType:
    """The narrowest complex type that holds it, or else the widest."""
    return COMPLEX64 if holds(COMPLEX64, dtype) else COMPLEX128


def promote_with_scalar(dtype: DType, scalar: type) -> DType:
    """A Python scalar changes an array's dtype only when it is of a higher kind."""
    if scalar is complex:
        return complex_for(dtype) if dtype.is_inexact else COMPLEX128
    if (scalar is float and not dtype.is_inexact) or (scalar is int and dtype is BOOL):
        return DEFAULT_FOR_SCALAR[scalar]
    return dtype

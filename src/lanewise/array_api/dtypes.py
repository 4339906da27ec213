"""The standard's dtypes, and its questions about them and about devices."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanewise.arrays.tensor import Tensor
from lanewise.core.device import CPU, Device, as_device
from lanewise.core.dtypes import BFLOAT16, DTYPES, FLOAT64, NumpyDtype, as_dtype
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import MAX_RANK
from lanewise.ops.elementwise import cast
from lanewise.targets import contexts
from lanewise.targets.interface import LoopContext

Dtype = NumpyDtype
Place = str | Device | None
Scalar = bool | int | float | complex

_NAMES = [each.name for each in DTYPES if not each.is_half]
_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: Dtype


def _dtype_of(given: Tensor | Dtype) -> Dtype:
    return given.dtype if isinstance(given, Tensor) else as_dtype(given).numpy


def astype(x: Tensor, dtype: Dtype, /, *, copy: bool = True, device: Place = None) -> Tensor:
    moved = x if device is None else x.to(device)
    if x.dtype == _dtype_of(dtype) and (not copy or moved is not x):
        return moved
    return cast(moved, dtype)


def can_cast(from_: Tensor | Dtype, to: Dtype, /) -> bool:
    return bool(np.can_cast(_dtype_of(from_), to))


def finfo(type: Tensor | Dtype, /) -> FloatInfo:
    import ml_dtypes  # which is slow to load

    info = ml_dtypes.finfo(dtype := as_dtype(_dtype_of(type)).part.numpy)  # type: ignore[no-untyped-call]
    eps, most, least, normal = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo(info.bits, eps, most, least, normal, dtype)


def iinfo(type: Tensor | Dtype, /) -> np.iinfo[Any]:
    return np.iinfo(_dtype_of(type))


def isdtype(dtype: Dtype, kind: Dtype | str | tuple[Dtype | str, ...]) -> bool:
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return bool(dtype == kind)
    if kind not in _KINDS:
        raise InvalidArgumentError(f"isdtype: kind is {kind!r}; use one of {', '.join(_KINDS)}")
    return ("f" if dtype == BFLOAT16.numpy else np.dtype(dtype).kind) in _KINDS[kind]


def result_type(*arrays_and_dtypes: Tensor | Dtype | Scalar) -> Dtype:
    return np.result_type(*(x.dtype if isinstance(x, Tensor) else x for x in arrays_and_dtypes))


def _has_float64(device: Place) -> bool:
    context = contexts.context_of(as_device(device or CPU))
    return not isinstance(context, LoopContext) or context.has_float64


class Info:
    def capabilities(self) -> dict[str, bool | int]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device:
        return CPU

    def default_dtypes(self, *, device: Place = None) -> dict[str, Dtype]:
        real = np.dtype(np.float64 if _has_float64(device) else np.float32)
        whole = np.dtype(np.int64)
        floating = {"real floating": real, "complex floating": np.result_type(real, 1j)}
        return {**floating, "integral": whole, "indexing": whole}

    def dtypes(
        self, *, device: Place = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, Dtype]:
        names = [x for x in _NAMES if as_dtype(x).part is not FLOAT64 or _has_float64(device)]
        return {x: np.dtype(x) for x in names if kind is None or isdtype(np.dtype(x), kind)}

    def devices(self) -> tuple[Device, ...]:
        return tuple(contexts.devices())

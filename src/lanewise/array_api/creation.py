"""The standard's functions that make arrays."""

from __future__ import annotations

from typing import cast

import numpy as np

from lanewise.array_api.dtypes import Dtype, Place, Scalar
from lanewise.arrays import exchange, tensor
from lanewise.arrays.tensor import Tensor
from lanewise.core.device import CPU, as_device
from lanewise.core.dtypes import as_dtype
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import Shape, as_shape
from lanewise.core.spec import ArraySpec
from lanewise.ops import creation, views
from lanewise.ops.elementwise import where
from lanewise.translation.movement import broadcast_arrays


def asarray(
    obj: object, /, *, dtype: Dtype | None = None, device: Place = None, copy: bool | None = None
) -> Tensor:
    if isinstance(obj, list | tuple) and obj and all(type(item) is Tensor for item in obj):
        device = device or obj[0].device
    source = exchange.shared(obj, "obj")
    if source is None and isinstance(obj, memoryview | bytearray | bytes):
        source = creation.asarray(np.asarray(memoryview(obj)))
    result = creation.asarray(obj if source is None else source, dtype, device)
    if copy is False and result is not source:
        raise InvalidArgumentError("asarray: copy is False, but this needs a copy")
    return result.copy() if copy and result is source else result


def from_dlpack(x: object, /, *, device: Place = None, copy: bool | None = None) -> Tensor:
    return asarray(x if type(x) is Tensor else exchange.from_dlpack(x), device=device, copy=copy)


def empty(shape: int | Shape, *, dtype: Dtype | None = None, device: Place = None) -> Tensor:
    element = as_dtype(np.float64 if dtype is None else dtype)
    return tensor.empty(ArraySpec.dense(as_shape(shape), element, as_device(device or CPU)))


def full(
    shape: int | Shape, fill_value: Scalar, *, dtype: Dtype | None = None, device: Place = None
) -> Tensor:
    return creation.full(shape, fill_value, dtype, device)


def zeros(shape: int | Shape, *, dtype: Dtype | None = None, device: Place = None) -> Tensor:
    return full(shape, 0.0, dtype=dtype, device=device)


def ones(shape: int | Shape, *, dtype: Dtype | None = None, device: Place = None) -> Tensor:
    return full(shape, 1.0, dtype=dtype, device=device)


def empty_like(x: Tensor, /, *, dtype: Dtype | None = None, device: Place = None) -> Tensor:
    return empty(x.shape, dtype=x.dtype if dtype is None else dtype, device=device or x.device)


def full_like(
    x: Tensor, /, fill_value: Scalar, *, dtype: Dtype | None = None, device: Place = None
) -> Tensor:
    dtype = x.dtype if dtype is None else dtype
    return creation.full(x.shape, fill_value, dtype, device or x.device)


def zeros_like(x: Tensor, /, *, dtype: Dtype | None = None, device: Place = None) -> Tensor:
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Tensor, /, *, dtype: Dtype | None = None, device: Place = None) -> Tensor:
    return full_like(x, 1, dtype=dtype, device=device)


def counting(count: int, device: Place) -> Tensor:
    return views.count_up.call(empty(count, dtype=np.dtype(np.int64), device=device), (count,))


def _diagonals(rows: int, columns: int, device: Place) -> Tensor:
    return counting(columns, device) - counting(rows, device)[:, None]


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: Dtype | None = None,
    device: Place = None,
) -> Tensor:
    diagonals = _diagonals(n_rows, n_rows if n_cols is None else n_cols, device)
    return asarray(diagonals == k, dtype=np.dtype(np.float64 if dtype is None else dtype))


def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    return where(_diagonals(x.shape[-2], x.shape[-1], x.device) <= k, x, False)


def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    return where(_diagonals(x.shape[-2], x.shape[-1], x.device) >= k, x, False)


def meshgrid(*arrays: Tensor, indexing: str = "xy") -> tuple[Tensor, ...]:
    if indexing not in ("xy", "ij"):
        raise InvalidArgumentError(f"meshgrid: indexing is {indexing!r}; use 'xy' or 'ij'")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    lines = (x.reshape(-1, *[1] * (len(axes) - 1 - at)) for x, at in zip(arrays, axes, strict=True))
    return tuple(cast(Tensor, each).copy() for each in broadcast_arrays(*lines))

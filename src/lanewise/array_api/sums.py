"""The standard's reductions and products, where its keywords or dtypes are not ours."""

from __future__ import annotations

from functools import partial

import numpy as np

from lanewise.array_api.dtypes import Dtype
from lanewise.arrays.tensor import Tensor
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import as_axis
from lanewise.ops import joining, scans, statistics
from lanewise.translation.table import TABLE

Axes = int | tuple[int, ...] | None

_NUMPY_NAMES = (
    *("cumprod", "cumsum", "median", "quantile", "nan_to_num", "nancumprod", "nancumsum", "nanmax"),
    *("nanmean", "nanmedian", "nanmin", "nanpercentile", "nanprod", "nanquantile", "nanstd"),
    *("nansum", "nanvar"),
)


def _of_total(x: Tensor, dtype: Dtype | None) -> Dtype | None:
    return np.dtype(np.uint64) if dtype is None and x.dtype.kind == "u" else dtype


def sum(
    x: Tensor, /, *, axis: Axes = None, dtype: Dtype | None = None, keepdims: bool = False
) -> Tensor:
    return statistics.sum(x, axis, _of_total(x, dtype), keepdims)


def prod(
    x: Tensor, /, *, axis: Axes = None, dtype: Dtype | None = None, keepdims: bool = False
) -> Tensor:
    return statistics.prod(x, axis, dtype=_of_total(x, dtype), keepdim=keepdims)


def var(
    x: Tensor,
    /,
    *,
    axis: Axes = None,
    correction: float = 0.0,
    keepdims: bool = False,
    ddof: float = 0,
) -> Tensor:
    return statistics.var(x, axis, ddof=correction or ddof, keepdim=keepdims)


def std(
    x: Tensor,
    /,
    *,
    axis: Axes = None,
    correction: float = 0.0,
    keepdims: bool = False,
    ddof: float = 0,
) -> Tensor:
    return statistics.std(x, axis, ddof=correction or ddof, keepdim=keepdims)


def _place(name: str, x: Tensor, axis: int | None = None) -> Tensor:
    places: Tensor = getattr(statistics, name)(x, axis)
    if (places < 0).any():
        raise InvalidArgumentError(f"{name}: a slice holds nothing but NaN")
    return places


def beyond_the_standard(name: str) -> object:
    """xarray looks for NumPy's reductions here, and would otherwise compute in NumPy."""
    if name in ("nanargmin", "nanargmax"):
        return partial(_place, name)
    if name not in _NUMPY_NAMES:
        raise AttributeError(f"module 'lanewise.array_api' has no attribute {name!r}")
    return lambda *args, **options: TABLE[getattr(np, name)].built(args, options)


def _after(initial: int | None, totals: Tensor, axis: int | None, rank: int) -> Tensor:
    if axis is None and rank > 1:
        raise InvalidArgumentError(f"x has rank {rank}, so axis must be given")
    if initial is None:
        return totals
    widths = [(int(each == as_axis(axis or 0, totals.ndim)), 0) for each in range(totals.ndim)]
    return joining.pad(totals, widths, constant_values=initial)


def cumulative_sum(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: Dtype | None = None,
    include_initial: bool = False,
) -> Tensor:
    totals = scans.cumsum(x, axis, _of_total(x, dtype))
    return _after(0 if include_initial else None, totals, axis, x.ndim)


def cumulative_prod(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: Dtype | None = None,
    include_initial: bool = False,
) -> Tensor:
    totals = scans.cumprod(x, axis, _of_total(x, dtype))
    return _after(1 if include_initial else None, totals, axis, x.ndim)

"""The reductions' functions. They stand apart from their records, as their names hide built-ins.

All take `keepdim`, also spelt `keepdims`.
"""

from __future__ import annotations

from typing import Any

from lanewise.ops import reduction as records


def sum(
    x: Any,
    axis: Any = None,
    dtype: Any = None,
    keepdim: bool = False,
    *,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """The sum along `axis`, accumulated wide and rounded once.

    bool and integers give int64 (uint64 stays), and floats keep their dtype. With `dtype`, the
    elements are cast first. An empty sequence of axes reduces nothing.
    """
    return records.SUM.call(out, x, axis, keepdim or keepdims, dtype)


def sum_raw(
    x: Any,
    dims: Any = (),
    keep_dim: bool = False,
    reduce_all: bool = False,
    out_dtype: Any = None,
    *,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """Paddle's kernel form of `sum`: empty `dims` reduce everything, and `out` sets the dtype."""
    dtype = getattr(out, "dtype", None) if out_dtype is None else out_dtype
    return records.SUM_RAW.call(out, x, dims, keep_dim or keepdims, reduce_all, dtype)


def mean(
    x: Any,
    axis: Any = None,
    *,
    dtype: Any = None,
    keepdim: bool = False,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """The mean, accumulated wide and rounded once. Integers give float64, and nothing gives NaN."""
    return records.MEAN.call(out, x, axis, keepdim or keepdims, dtype)


def var(
    x: Any,
    axis: Any = None,
    *,
    dtype: Any = None,
    ddof: float = 0,
    keepdim: bool = False,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """The squared deviations over `count - ddof`: one pass, accurate under a large mean."""
    return records.VAR.call(out, x, axis, keepdim or keepdims, dtype, ddof)


def std(
    x: Any,
    axis: Any = None,
    *,
    dtype: Any = None,
    ddof: float = 0,
    keepdim: bool = False,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """The square root of `var`, taken before rounding."""
    return records.STD.call(out, x, axis, keepdim or keepdims, dtype, ddof)


def prod(
    x: Any,
    axis: Any = None,
    *,
    dtype: Any = None,
    keepdim: bool = False,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """The product, in the dtype that `sum` would give. Only the result can overflow."""
    return records.PROD.call(out, x, axis, keepdim or keepdims, dtype)


def min(
    x: Any, axis: Any = None, *, keepdim: bool = False, keepdims: bool = False, out: Any = None
) -> Any:
    """The least element. NaN wins, and an empty axis is an error."""
    return records.MIN.call(out, x, axis, keepdim or keepdims)


def max(
    x: Any, axis: Any = None, *, keepdim: bool = False, keepdims: bool = False, out: Any = None
) -> Any:
    """The greatest element. NaN wins, and an empty axis is an error."""
    return records.MAX.call(out, x, axis, keepdim or keepdims)


def argmin(
    x: Any, axis: Any = None, *, keepdim: bool = False, keepdims: bool = False, out: Any = None
) -> Any:
    """The first position of the least element or of a NaN, counted in C order over `axis`."""
    return records.ARGMIN.call(out, x, axis, keepdim or keepdims)


def argmax(
    x: Any, axis: Any = None, *, keepdim: bool = False, keepdims: bool = False, out: Any = None
) -> Any:
    """The first position of the greatest element or of a NaN, counted in C order over `axis`."""
    return records.ARGMAX.call(out, x, axis, keepdim or keepdims)


def any(
    x: Any, axis: Any = None, *, keepdim: bool = False, keepdims: bool = False, out: Any = None
) -> Any:
    """Whether some element is non-zero."""
    return records.ANY.call(out, x, axis, keepdim or keepdims)


def all(
    x: Any, axis: Any = None, *, keepdim: bool = False, keepdims: bool = False, out: Any = None
) -> Any:
    """Whether every element is non-zero."""
    return records.ALL.call(out, x, axis, keepdim or keepdims)


def count_nonzero(
    x: Any, axis: Any = None, *, keepdim: bool = False, keepdims: bool = False, out: Any = None
) -> Any:
    """The number of non-zero elements, as int64."""
    return records.COUNT_NONZERO.call(out, x, axis, keepdim or keepdims)


def nansum(
    x: Any,
    axis: Any = None,
    *,
    dtype: Any = None,
    keepdim: bool = False,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """`sum`, skipping NaN."""
    return records.NANSUM.call(out, x, axis, keepdim or keepdims, dtype)


def nanmean(
    x: Any,
    axis: Any = None,
    *,
    dtype: Any = None,
    keepdim: bool = False,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """`mean`, skipping NaN. It is NaN where all are."""
    return records.NANMEAN.call(out, x, axis, keepdim or keepdims, dtype)


def nanvar(
    x: Any,
    axis: Any = None,
    *,
    dtype: Any = None,
    ddof: float = 0,
    keepdim: bool = False,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """`var`, skipping NaN. It is NaN where no degree of freedom is left."""
    return records.NANVAR.call(out, x, axis, keepdim or keepdims, dtype, ddof)


def nanstd(
    x: Any,
    axis: Any = None,
    *,
    dtype: Any = None,
    ddof: float = 0,
    keepdim: bool = False,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """`std`, skipping NaN. It is NaN where no degree of freedom is left."""
    return records.NANSTD.call(out, x, axis, keepdim or keepdims, dtype, ddof)


def nanmin(
    x: Any, axis: Any = None, *, keepdim: bool = False, keepdims: bool = False, out: Any = None
) -> Any:
    """`min`, skipping NaN. It is NaN where all are."""
    return records.NANMIN.call(out, x, axis, keepdim or keepdims)


def nanmax(
    x: Any, axis: Any = None, *, keepdim: bool = False, keepdims: bool = False, out: Any = None
) -> Any:
    """`max`, skipping NaN. It is NaN where all are."""
    return records.NANMAX.call(out, x, axis, keepdim or keepdims)

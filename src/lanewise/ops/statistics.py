"""The reductions. They stand apart from their shared rule, as their names hide built-ins.

All take `keepdim`, also spelt `keepdims`.
"""

from __future__ import annotations

import numpy as np

from lanewise.core.errors import InvalidTypeError
from lanewise.graph.op import OPS
from lanewise.ops import folds
from lanewise.ops.declaration import (
    declare,
)
from lanewise.ops.reduction import along_axes, place_of_extreme, raw_sum, variance, with_dtype
from lanewise.ops.reduction_gradients import (
    of_deviation,
    of_extreme,
    of_mean,
    of_product,
    of_raw_sum,
    of_sum,
    of_variance,
    over_axes,
)
from lanewise.ops.types import A, AxesLike, Data, DTypeLike


@declare(with_dtype(folds.sum_of), gradient=over_axes(of_sum))
def sum(
    x: A | Data,
    axis: AxesLike = None,
    dtype: DTypeLike = None,
    keepdim: bool = False,
    *,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """The sum along `axis`, accumulated wide and rounded once.

    bool and integers give int64 (uint64 stays), and floats keep their dtype. With `dtype`, the
    elements are cast first. An empty sequence of axes reduces nothing.
    """
    if keepdim is not False and hasattr(keepdim, "shape") and not isinstance(keepdim, np.generic):
        raise InvalidTypeError("sum: keepdim is an array, as if in NumPy's order; pass it as out=")
    return OPS["sum"].call(out, x, axis, keepdim or keepdims, dtype)


@declare(raw_sum, gradient=of_raw_sum)
def sum_raw(
    x: A | Data,
    dims: AxesLike = (),
    keep_dim: bool = False,
    reduce_all: bool = False,
    out_dtype: DTypeLike = None,
    *,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """Paddle's kernel form of `sum`: empty `dims` reduce everything, and `out` sets the dtype."""
    dtype = getattr(out, "dtype", None) if out_dtype is None else out_dtype
    return OPS["sum_raw"].call(out, x, dims, keep_dim or keepdims, reduce_all, dtype)


@declare(with_dtype(folds.mean_of), gradient=over_axes(of_mean))
def mean(
    x: A | Data,
    axis: AxesLike = None,
    *,
    dtype: DTypeLike = None,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """The mean, accumulated wide and rounded once. Integers give float64, and nothing gives NaN."""
    return OPS["mean"].call(out, x, axis, keepdim or keepdims, dtype)


@declare(variance(), gradient=over_axes(of_variance))
def var(
    x: A | Data,
    axis: AxesLike = None,
    *,
    dtype: DTypeLike = None,
    ddof: float = 0,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """The squared deviations over `count - ddof`: one pass, accurate under a large mean."""
    return OPS["var"].call(out, x, axis, keepdim or keepdims, dtype, ddof)


@declare(variance(root=True), gradient=over_axes(of_deviation))
def std(
    x: A | Data,
    axis: AxesLike = None,
    *,
    dtype: DTypeLike = None,
    ddof: float = 0,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """The square root of `var`, taken before rounding."""
    return OPS["std"].call(out, x, axis, keepdim or keepdims, dtype, ddof)


@declare(with_dtype(folds.product_of), gradient=over_axes(of_product))
def prod(
    x: A | Data,
    axis: AxesLike = None,
    *,
    dtype: DTypeLike = None,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """The product, in the dtype that `sum` would give. Only the result can overflow."""
    return OPS["prod"].call(out, x, axis, keepdim or keepdims, dtype)


@declare(along_axes(folds.extreme_of, largest=False), gradient=over_axes(of_extreme))
def min(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """The least element. NaN wins, and an empty axis is an error."""
    return OPS["min"].call(out, x, axis, keepdim or keepdims)


@declare(along_axes(folds.extreme_of, largest=True), gradient=over_axes(of_extreme))
def max(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """The greatest element. NaN wins, and an empty axis is an error."""
    return OPS["max"].call(out, x, axis, keepdim or keepdims)


@declare(place_of_extreme(largest=False))
def argmin(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """The first position of the least element or of a NaN, counted in C order over `axis`."""
    return OPS["argmin"].call(out, x, axis, keepdim or keepdims)


@declare(place_of_extreme(largest=True))
def argmax(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """The first position of the greatest element or of a NaN, counted in C order over `axis`."""
    return OPS["argmax"].call(out, x, axis, keepdim or keepdims)


@declare(along_axes(folds.any_of))
def any(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """Whether some element is non-zero."""
    return OPS["any"].call(out, x, axis, keepdim or keepdims)


@declare(along_axes(folds.all_of))
def all(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """Whether every element is non-zero."""
    return OPS["all"].call(out, x, axis, keepdim or keepdims)


@declare(along_axes(folds.nonzeros_of))
def count_nonzero(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """The number of non-zero elements, as int64."""
    return OPS["count_nonzero"].call(out, x, axis, keepdim or keepdims)


@declare(with_dtype(folds.sum_of, skip_nan=True), gradient=over_axes(of_sum, skips_nan=True))
def nansum(
    x: A | Data,
    axis: AxesLike = None,
    *,
    dtype: DTypeLike = None,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """`sum`, skipping NaN."""
    return OPS["nansum"].call(out, x, axis, keepdim or keepdims, dtype)


@declare(with_dtype(folds.mean_of, skip_nan=True), gradient=over_axes(of_mean, skips_nan=True))
def nanmean(
    x: A | Data,
    axis: AxesLike = None,
    *,
    dtype: DTypeLike = None,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """`mean`, skipping NaN. It is NaN where all are."""
    return OPS["nanmean"].call(out, x, axis, keepdim or keepdims, dtype)


@declare(variance(skip_nan=True), gradient=over_axes(of_variance, skips_nan=True))
def nanvar(
    x: A | Data,
    axis: AxesLike = None,
    *,
    dtype: DTypeLike = None,
    ddof: float = 0,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """`var`, skipping NaN. It is NaN where no degree of freedom is left."""
    return OPS["nanvar"].call(out, x, axis, keepdim or keepdims, dtype, ddof)


@declare(variance(root=True, skip_nan=True), gradient=over_axes(of_deviation, skips_nan=True))
def nanstd(
    x: A | Data,
    axis: AxesLike = None,
    *,
    dtype: DTypeLike = None,
    ddof: float = 0,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """`std`, skipping NaN. It is NaN where no degree of freedom is left."""
    return OPS["nanstd"].call(out, x, axis, keepdim or keepdims, dtype, ddof)


@declare(
    along_axes(folds.extreme_of, largest=False, skip_nan=True),
    gradient=over_axes(of_extreme, skips_nan=True),
)
def nanmin(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """`min`, skipping NaN. It is NaN where all are."""
    return OPS["nanmin"].call(out, x, axis, keepdim or keepdims)


@declare(
    along_axes(folds.extreme_of, largest=True, skip_nan=True),
    gradient=over_axes(of_extreme, skips_nan=True),
)
def nanmax(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """`max`, skipping NaN. It is NaN where all are."""
    return OPS["nanmax"].call(out, x, axis, keepdim or keepdims)

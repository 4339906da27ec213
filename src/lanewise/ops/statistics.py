"""The reductions. They stand apart from their rules, as their names hide built-ins.

All take `keepdim`, also spelt `keepdims`, and `where`, a mask of the elements that count. With
`exact`, a sum or mean is the exact value rounded once, so no order of the elements changes it.
"""

from __future__ import annotations

import numpy as np

from lanewise.core.errors import InvalidTypeError
from lanewise.graph.op import OPS
from lanewise.ops import folds
from lanewise.ops.declaration import declare
from lanewise.ops.reduction import raw_sum
from lanewise.ops.reduction_families import extreme, of_truths, place, product, total, variance
from lanewise.ops.reduction_gradients import of_raw_sum
from lanewise.ops.types import A, AxesLike, Data, DTypeLike, NumberLike


@total()
def sum(
    x: A | Data,
    axis: AxesLike = None,
    dtype: DTypeLike = None,
    keepdim: bool = False,
    *,
    keepdims: bool = False,
    where: A | Data | None = None,
    exact: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The sum along `axis`, accumulated wide and rounded once.

    bool and integers give int64 (uint64 stays), and floats keep their dtype. With `dtype`, the
    elements are cast first. An empty sequence of axes reduces nothing.
    """
    if keepdim is not False and hasattr(keepdim, "shape") and not isinstance(keepdim, np.generic):
        raise InvalidTypeError("sum: keepdim is an array, as if in NumPy's order; pass it as out=")
    return OPS["sum"].call(out, x, where, axis, keepdim or keepdims, dtype, exact)


@declare(raw_sum, gradient=of_raw_sum, takes_complex=True)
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


@total(is_mean=True)
def mean(
    x: A | Data,
    axis: AxesLike = None,
    *,
    dtype: DTypeLike = None,
    keepdim: bool = False,
    keepdims: bool = False,
    where: A | Data | None = None,
    exact: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The mean, accumulated wide and rounded once. Integers give float64, and nothing gives NaN."""
    return OPS["mean"].call(out, x, where, axis, keepdim or keepdims, dtype, exact)


@variance()
def var(
    x: A | Data,
    axis: AxesLike = None,
    *,
    dtype: DTypeLike = None,
    ddof: float = 0,
    keepdim: bool = False,
    keepdims: bool = False,
    where: A | Data | None = None,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The squared deviations over `count - ddof`, or NaN unless that is positive.

    It takes one pass, and is accurate under a large mean.
    """
    return OPS["var"].call(out, x, where, axis, keepdim or keepdims, dtype, ddof)


@variance(root=True)
def std(
    x: A | Data,
    axis: AxesLike = None,
    *,
    dtype: DTypeLike = None,
    ddof: float = 0,
    keepdim: bool = False,
    keepdims: bool = False,
    where: A | Data | None = None,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The square root of `var`, taken before rounding."""
    return OPS["std"].call(out, x, where, axis, keepdim or keepdims, dtype, ddof)


@product()
def prod(
    x: A | Data,
    axis: AxesLike = None,
    *,
    dtype: DTypeLike = None,
    keepdim: bool = False,
    keepdims: bool = False,
    where: A | Data | None = None,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The product, in the dtype that `sum` would give. Only the result can overflow."""
    return OPS["prod"].call(out, x, where, axis, keepdim or keepdims, dtype)


@extreme(largest=False)
def min(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    initial: NumberLike | None = None,
    where: A | Data | None = None,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The least element. NaN wins, and an empty axis is an error."""
    return OPS["min"].call(out, x, where, axis, keepdim or keepdims, initial)


@extreme(largest=True)
def max(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    initial: NumberLike | None = None,
    where: A | Data | None = None,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The greatest element. NaN wins, and an empty axis is an error."""
    return OPS["max"].call(out, x, where, axis, keepdim or keepdims, initial)


@place(largest=False)
def argmin(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    where: A | Data | None = None,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The first position of the least element or of a NaN, counted in C order over `axis`."""
    return OPS["argmin"].call(out, x, where, axis, keepdim or keepdims)


@place(largest=True)
def argmax(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    where: A | Data | None = None,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The first position of the greatest element or of a NaN, counted in C order over `axis`."""
    return OPS["argmax"].call(out, x, where, axis, keepdim or keepdims)


@of_truths(folds.any_of)
def any(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    where: A | Data | None = None,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """Whether some element is non-zero."""
    return OPS["any"].call(out, x, where, axis, keepdim or keepdims)


@of_truths(folds.all_of)
def all(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    where: A | Data | None = None,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """Whether every element is non-zero."""
    return OPS["all"].call(out, x, where, axis, keepdim or keepdims)


@of_truths(folds.nonzeros_of)
def count_nonzero(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    where: A | Data | None = None,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The number of non-zero elements, as int64."""
    return OPS["count_nonzero"].call(out, x, where, axis, keepdim or keepdims)


@total(skip_nan=True)
def nansum(
    x: A | Data,
    axis: AxesLike = None,
    *,
    dtype: DTypeLike = None,
    keepdim: bool = False,
    keepdims: bool = False,
    where: A | Data | None = None,
    exact: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """`sum`, skipping NaN."""
    return OPS["nansum"].call(out, x, where, axis, keepdim or keepdims, dtype, exact)


@total(is_mean=True, skip_nan=True)
def nanmean(
    x: A | Data,
    axis: AxesLike = None,
    *,
    dtype: DTypeLike = None,
    keepdim: bool = False,
    keepdims: bool = False,
    where: A | Data | None = None,
    exact: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """`mean`, skipping NaN. It is NaN where all are."""
    return OPS["nanmean"].call(out, x, where, axis, keepdim or keepdims, dtype, exact)


@variance(skip_nan=True)
def nanvar(
    x: A | Data,
    axis: AxesLike = None,
    *,
    dtype: DTypeLike = None,
    ddof: float = 0,
    keepdim: bool = False,
    keepdims: bool = False,
    where: A | Data | None = None,
    out: A | Data | None = None,
) -> A:
    """`var`, skipping NaN."""
    return OPS["nanvar"].call(out, x, where, axis, keepdim or keepdims, dtype, ddof)


@variance(root=True, skip_nan=True)
def nanstd(
    x: A | Data,
    axis: AxesLike = None,
    *,
    dtype: DTypeLike = None,
    ddof: float = 0,
    keepdim: bool = False,
    keepdims: bool = False,
    where: A | Data | None = None,
    out: A | Data | None = None,
) -> A:
    """`std`, skipping NaN."""
    return OPS["nanstd"].call(out, x, where, axis, keepdim or keepdims, dtype, ddof)


@extreme(largest=False, skip_nan=True)
def nanmin(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    initial: NumberLike | None = None,
    where: A | Data | None = None,
    out: A | Data | None = None,
) -> A:
    """`min`, skipping NaN. It is NaN where all are."""
    return OPS["nanmin"].call(out, x, where, axis, keepdim or keepdims, initial)


@extreme(largest=True, skip_nan=True)
def nanmax(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    initial: NumberLike | None = None,
    where: A | Data | None = None,
    out: A | Data | None = None,
) -> A:
    """`max`, skipping NaN. It is NaN where all are."""
    return OPS["nanmax"].call(out, x, where, axis, keepdim or keepdims, initial)


@place(largest=False, skip_nan=True)
def nanargmin(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    where: A | Data | None = None,
    out: A | Data | None = None,
) -> A:
    """`argmin`, skipping NaN. It is -1 where all are."""
    return OPS["nanargmin"].call(out, x, where, axis, keepdim or keepdims)


@place(largest=True, skip_nan=True)
def nanargmax(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    where: A | Data | None = None,
    out: A | Data | None = None,
) -> A:
    """`argmax`, skipping NaN. It is -1 where all are."""
    return OPS["nanargmax"].call(out, x, where, axis, keepdim or keepdims)

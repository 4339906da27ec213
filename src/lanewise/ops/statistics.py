"""The reductions. They stand apart from their shared rule, as their names hide built-ins.

All take `keepdim`, also spelt `keepdims`, and `where`, a mask of the elements that count. With
`exact`, a sum or mean is the exact value rounded once, so no order of the elements changes it.
"""

from __future__ import annotations

import numpy as np

from lanewise.core.errors import InvalidTypeError
from lanewise.graph.op import OPS
from lanewise.ops import exact_folds, folds
from lanewise.ops.declaration import declare, private
from lanewise.ops.exact_folds import is_exact
from lanewise.ops.reduction import (
    along_axes,
    exactly,
    place_of_extreme,
    raw_sum,
    variance,
    with_dtype,
)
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
from lanewise.ops.selection import with_selection
from lanewise.ops.types import A, AxesLike, Data, DTypeLike, NumberLike


@declare(with_dtype(folds.sum_of), gradient=over_axes(of_sum))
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
    if exact is not False and is_exact("sum", exact):
        return OPS["exact sum where"].call(out, x, where, None, axis, keepdim or keepdims, dtype)
    if where is not None:
        return OPS["sum where"].call(out, x, where, None, axis, keepdim or keepdims, dtype)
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
    where: A | Data | None = None,
    exact: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The mean, accumulated wide and rounded once. Integers give float64, and nothing gives NaN."""
    if exact is not False and is_exact("mean", exact):
        return OPS["exact mean where"].call(out, x, where, None, axis, keepdim or keepdims, dtype)
    if where is not None:
        return OPS["mean where"].call(out, x, where, None, axis, keepdim or keepdims, dtype)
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
    where: A | Data | None = None,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The squared deviations over `count - ddof`, or NaN unless that is positive.

    It takes one pass, and is accurate under a large mean.
    """
    if where is not None:
        return OPS["var where"].call(out, x, where, None, axis, keepdim or keepdims, dtype, ddof)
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
    where: A | Data | None = None,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The square root of `var`, taken before rounding."""
    if where is not None:
        return OPS["std where"].call(out, x, where, None, axis, keepdim or keepdims, dtype, ddof)
    return OPS["std"].call(out, x, axis, keepdim or keepdims, dtype, ddof)


@declare(with_dtype(folds.product_of), gradient=over_axes(of_product))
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
    if where is not None:
        return OPS["prod where"].call(out, x, where, None, axis, keepdim or keepdims, dtype)
    return OPS["prod"].call(out, x, axis, keepdim or keepdims, dtype)


@declare(along_axes(folds.extreme_of, largest=False), gradient=over_axes(of_extreme))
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
    if where is not None or initial is not None:
        return OPS["min where"].call(out, x, where, initial, axis, keepdim or keepdims)
    return OPS["min"].call(out, x, axis, keepdim or keepdims)


@declare(along_axes(folds.extreme_of, largest=True), gradient=over_axes(of_extreme))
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
    if where is not None or initial is not None:
        return OPS["max where"].call(out, x, where, initial, axis, keepdim or keepdims)
    return OPS["max"].call(out, x, axis, keepdim or keepdims)


@declare(place_of_extreme(largest=False))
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
    if where is not None:
        return OPS["argmin where"].call(out, x, where, None, axis, keepdim or keepdims)
    return OPS["argmin"].call(out, x, axis, keepdim or keepdims)


@declare(place_of_extreme(largest=True))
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
    if where is not None:
        return OPS["argmax where"].call(out, x, where, None, axis, keepdim or keepdims)
    return OPS["argmax"].call(out, x, axis, keepdim or keepdims)


@declare(along_axes(folds.any_of))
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
    if where is not None:
        return OPS["any where"].call(out, x, where, None, axis, keepdim or keepdims)
    return OPS["any"].call(out, x, axis, keepdim or keepdims)


@declare(along_axes(folds.all_of))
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
    if where is not None:
        return OPS["all where"].call(out, x, where, None, axis, keepdim or keepdims)
    return OPS["all"].call(out, x, axis, keepdim or keepdims)


@declare(along_axes(folds.nonzeros_of))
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
    if where is not None:
        return OPS["count_nonzero where"].call(out, x, where, None, axis, keepdim or keepdims)
    return OPS["count_nonzero"].call(out, x, axis, keepdim or keepdims)


@declare(with_dtype(folds.sum_of, skip_nan=True), gradient=over_axes(of_sum, skips_nan=True))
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
    if exact is not False and is_exact("nansum", exact):
        return OPS["exact nansum where"].call(out, x, where, None, axis, keepdim or keepdims, dtype)
    if where is not None:
        return OPS["nansum where"].call(out, x, where, None, axis, keepdim or keepdims, dtype)
    return OPS["nansum"].call(out, x, axis, keepdim or keepdims, dtype)


@declare(with_dtype(folds.mean_of, skip_nan=True), gradient=over_axes(of_mean, skips_nan=True))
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
    if exact is not False and is_exact("nanmean", exact):
        return OPS["exact nanmean where"].call(
            out, x, where, None, axis, keepdim or keepdims, dtype
        )
    if where is not None:
        return OPS["nanmean where"].call(out, x, where, None, axis, keepdim or keepdims, dtype)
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
    where: A | Data | None = None,
    out: A | Data | None = None,
) -> A:
    """`var`, skipping NaN."""
    if where is not None:
        return OPS["nanvar where"].call(out, x, where, None, axis, keepdim or keepdims, dtype, ddof)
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
    where: A | Data | None = None,
    out: A | Data | None = None,
) -> A:
    """`std`, skipping NaN."""
    if where is not None:
        return OPS["nanstd where"].call(out, x, where, None, axis, keepdim or keepdims, dtype, ddof)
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
    initial: NumberLike | None = None,
    where: A | Data | None = None,
    out: A | Data | None = None,
) -> A:
    """`min`, skipping NaN. It is NaN where all are."""
    if where is not None or initial is not None:
        return OPS["nanmin where"].call(out, x, where, initial, axis, keepdim or keepdims)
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
    initial: NumberLike | None = None,
    where: A | Data | None = None,
    out: A | Data | None = None,
) -> A:
    """`max`, skipping NaN. It is NaN where all are."""
    if where is not None or initial is not None:
        return OPS["nanmax where"].call(out, x, where, initial, axis, keepdim or keepdims)
    return OPS["nanmax"].call(out, x, axis, keepdim or keepdims)


@declare(place_of_extreme(largest=False, skip_nan=True))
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
    if where is not None:
        return OPS["nanargmin where"].call(out, x, where, None, axis, keepdim or keepdims)
    return OPS["nanargmin"].call(out, x, axis, keepdim or keepdims)


@declare(place_of_extreme(largest=True, skip_nan=True))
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
    if where is not None:
        return OPS["nanargmax where"].call(out, x, where, None, axis, keepdim or keepdims)
    return OPS["nanargmax"].call(out, x, axis, keepdim or keepdims)


for _op in [op for op in OPS.values() if op.name in globals() and op.name != "sum_raw"]:
    with_selection(_op, needs_initial=_op.name in ("min", "max", "nanmin", "nanmax"))

for _name in "sum", "mean", "nansum", "nanmean":
    _fold = exact_folds.mean_of if _name.endswith("mean") else exact_folds.sum_of
    _rule = exactly(_fold, skip_nan=_name.startswith("nan"))
    with_selection(private(f"exact {_name}", OPS[_name].gradient, _name)(_rule))

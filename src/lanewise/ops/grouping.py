"""Reductions by label: segment_reduce and bincount."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from lanewise.core.dtypes import INT64, DType
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.scalars import Number
from lanewise.core.shapes import as_axis, as_flag
from lanewise.engine.adapters import adapter_of
from lanewise.engine.dispatch import connect, define
from lanewise.engine.op import Op
from lanewise.engine.traced import Traced, TracingError, as_number, computed, passed
from lanewise.engine.tracing import is_traced
from lanewise.ir import accumulators
from lanewise.ir.expr import Expr, const, scalar, select
from lanewise.ir.loops import GROUP_SIZE, GROUP_TOUCHED
from lanewise.ir.reducer import define as define_reducer
from lanewise.ir.reducer import product
from lanewise.ops import folds
from lanewise.ops.folds import Fold
from lanewise.ops.index_plan import IndexPlan, check_plan_size, unpack_plan
from lanewise.ops.indexing import PLAN
from lanewise.ops.labels import as_size, axis_first, by_group, flattened, read_labels, sorted_keys
from lanewise.ops.reduction import MakeFold, reduced


def _count_of(x: Traced, count: int, skip_nan: bool) -> Fold:
    if skip_nan and x.element.is_float:
        return folds.numbers_of(x, count)
    return Fold(define_reducer([], (), lambda _a, _b: ()), (), lambda _, size: size, INT64)


GROUP_FOLDS: dict[str, MakeFold] = {
    "sum": folds.sum_of,
    "mean": folds.mean_of,
    "var": folds.variance_of,
    "min": partial(folds.extreme_of, largest=False),
    "max": partial(folds.extreme_of, largest=True),
    "count": _count_of,
}


def _exactly(fill: Number, dtype: DType) -> Number:
    if not dtype.is_float and not (dtype.min <= fill <= dtype.max and fill == int(fill)):
        raise InvalidArgumentError(f"fill is {fill}, which the result's dtype {dtype} cannot hold")
    return fill


def filling(reduce: str, dtype: DType, fill: Any) -> Expr:
    """What an empty group gets."""
    if fill is None:
        return const(math.nan if dtype.is_float and reduce != "sum" else 0, dtype)
    return passed(computed(_exactly, as_number(fill, "fill"), dtype), dtype, "fill")


def _segment_reduce(
    values: Traced,
    index: Traced,
    order: Any,
    starts: Any,
    size: Any,
    reduce: Any,
    axis: Any,
    fill: Any,
    skipna: Any,
    ignore: Any,
) -> Traced:
    along, groups = as_axis(axis, values.ndim), as_size(size)
    if not isinstance(reduce, str) or reduce not in GROUP_FOLDS:
        raise InvalidArgumentError(f"reduce is {reduce!r}; use one of {', '.join(GROUP_FOLDS)}")
    if index.shape != (values.shape[along],):
        raise InvalidArgumentError(
            f"index has shape {index.shape}; it must be ({values.shape[along]},), "
            f"one label for each slice along axis {along}"
        )
    check_plan_size(starts, groups)
    labels = read_labels(index, groups, from_end=False, ignore=ignore)
    rows = values.permuted(axis_first(values.ndim, along))
    skipping = as_flag(skipna, "skipna") and values.element.is_float
    fold = GROUP_FOLDS[reduce](rows, index.size, skip_nan=skipping)
    reducer, inputs, occupied = fold.reducer, fold.inputs, GROUP_TOUCHED
    empty = filling(reduce, fold.dtype, fill)
    result = fold.finish(reducer.state, GROUP_SIZE)
    if skipping and fill is not None:  # a group of nothing but NaN is empty too
        reducer = product(reducer, accumulators.tally())
        inputs, occupied = inputs + folds.numbers_of(rows, 0).inputs, reducer.state[-1] > 0
    # With the default fill, the other folds give it for an untouched state by themselves.
    if fill is not None or (reduce == "sum" if fold.dtype.is_float else fold.needs_elements):
        result = select(occupied, result, empty)
    return by_group(
        labels,
        (*values.shape[:along], groups, *values.shape[along + 1 :]),
        fold.dtype,
        along,
        reducer=reducer,
        inputs=inputs,
        result=result,
        empty=empty,
        groups=sorted_keys(order, starts),
    )


_OPTIONS = {"size": 1, "reduce": "sum", "axis": 0, "fill": None, "skipna": False, "ignore": None}
SEGMENT_REDUCE = define(
    Op("segment_reduce", _segment_reduce, ("values", "index"), _OPTIONS, PLAN, read_axis=as_axis)
)


def segment_reduce(
    values: Any,
    index: Any,
    size: int,
    reduce: str = "sum",
    *,
    axis: int = 0,
    fill: Any = None,
    skipna: bool = False,
    ignore: int | None = None,
    out: Any = None,
) -> Any:
    """The sum, mean, var, min, max or count of the slices along `axis` that share each label.

    Labels lie in [0, size), in any order, and those equal to `ignore` are skipped. An empty group
    gets `fill`: by default 0 for sums, counts and integer results, and otherwise NaN.
    """
    arrays: tuple[Any, ...] = (index, None, None)
    if type(index) is IndexPlan:
        arrays, ignore = unpack_plan("segment_reduce", index, ignore, True), index.ignore
    return SEGMENT_REDUCE.call(out, values, *arrays, size, reduce, axis, fill, skipna, ignore)


def _bincount(
    index: Traced, weights: Traced | None, order: Any, starts: Any, size: Any, ignore: Any
) -> Traced:
    if weights is not None and weights.shape != index.shape:
        raise InvalidArgumentError(
            f"weights has shape {weights.shape}; it must have the shape of index, {index.shape}"
        )
    labels = flattened(index)
    values, reduce = (labels, "count") if weights is None else (flattened(weights), "sum")
    return _segment_reduce(values, labels, order, starts, size, reduce, 0, None, False, ignore)


BINCOUNT = define(
    Op("bincount", _bincount, ("index", "weights"), {"size": 1, "ignore": None}, PLAN, ("weights",))
)


def _largest_label(index: Traced, ignore: Any) -> Traced:
    """-1 if there is none. Labels that no size could cover are left for the count to report."""
    labels = read_labels(index, INT64.max, from_end=False, ignore=ignore)
    if not index.size:
        return Traced(index.trace, (), INT64, const(-1, INT64))
    kept = select(labels.used, labels.wrapped, scalar(-1, INT64))
    heeded = index.trace.result(index.shape, INT64, kept, index)
    return reduced(heeded, GROUP_FOLDS["max"], None, False)


_LARGEST_LABEL = connect(Op("bincount", _largest_label, ("index",), {"ignore": None}, private=True))


def bincount(
    index: Any, weights: Any = None, *, size: int | None = None, ignore: int | None = None
) -> Any:
    """How often each label in [0, size) occurs, as int64, or the sum of its `weights`.

    `index` may have any shape. `size` defaults to one more than the largest label.
    """
    order = starts = None
    if type(index) is IndexPlan:
        plan = index
        index, order, starts = unpack_plan("bincount", plan, ignore, True)
        size, ignore = plan.size if size is None else size, plan.ignore
    if size is None:
        if is_traced(index) or is_traced(weights):
            raise TracingError(
                "bincount: a fused function must give size=, as a shape cannot depend on values"
            )
        if (adapter := adapter_of(index, "index")) and adapter.lazy:
            raise InvalidArgumentError(
                f"bincount: index is a {adapter.name} array, so give size=; "
                "finding the largest label would compute it"
            )
        size = int(_LARGEST_LABEL.call(None, index, ignore)) + 1
    return BINCOUNT.call(None, index, weights, order, starts, size, ignore)

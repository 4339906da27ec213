"""Reductions by label: segment_reduce and bincount."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, SupportsIndex

from lanewise.core.dtypes import INT64, DType
from lanewise.core.errors import Error, InvalidArgumentError, TracingError, blame
from lanewise.core.shapes import as_axis, as_flag, line_up
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn, Unknown
from lanewise.ir import accumulators
from lanewise.ir.expr import Expr, const, scalar, select
from lanewise.ir.loops import GROUP_SIZE, GROUP_TOUCHED
from lanewise.ir.reducer import define as define_reducer
from lanewise.ir.reducer import product
from lanewise.lower.lowering import computed, lowering, passed
from lanewise.lower.scalars import NATIVE_FORMS
from lanewise.lower.values import Value, as_number
from lanewise.ops import folds
from lanewise.ops.declaration import (
    Array,
    Axis,
    Gradients,
    Hint,
    Index,
    Ints,
    Number,
    Option,
    OptionalArray,
    declare,
    private,
)
from lanewise.ops.elementwise import where
from lanewise.ops.folds import Fold
from lanewise.ops.gathering import gather
from lanewise.ops.index_plan import IndexPlan, check_plan_size, unpack_plan
from lanewise.ops.labels import as_size, axis_first, by_group, flattened, read_labels, sorted_keys
from lanewise.ops.reduction import MakeFold, reduced
from lanewise.ops.reduction_gradients import SetRule, Sets, of_extreme, of_mean, of_sum, of_variance
from lanewise.ops.types import A, Data, NumberLike
from lanewise.ops.views import along_axis, reshaped, zeros
from lanewise.runtime.adapters import adapter_of


def _count_of(x: Value, count: int, skip_nan: bool) -> Fold:
    if skip_nan and x.element.is_float:
        return folds.numbers_of(x, count)
    return Fold(define_reducer([], (), lambda _a, _b: ()), (), lambda _, size: size, INT64)


class _GroupReduction(NamedTuple):
    fold: MakeFold
    gradient: SetRule | None
    is_additive: bool = False  # so that an empty group gives 0, and not NaN


_REDUCTIONS = {
    "sum": _GroupReduction(folds.sum_of, of_sum, is_additive=True),
    "mean": _GroupReduction(folds.mean_of, of_mean),
    "var": _GroupReduction(folds.variance_of, of_variance),
    "min": _GroupReduction(partial(folds.extreme_of, largest=False), of_extreme),
    "max": _GroupReduction(partial(folds.extreme_of, largest=True), of_extreme),
    "count": _GroupReduction(_count_of, None, is_additive=True),
}


def _exactly(fill: float, dtype: DType) -> float:
    is_whole = not isinstance(fill, float) or fill.is_integer()
    if not dtype.is_float and not (is_whole and dtype.min <= fill <= dtype.max):
        raise InvalidArgumentError(f"fill is {fill}, which the result's dtype {dtype} cannot hold")
    return fill


NATIVE_FORMS[_exactly] = lambda fill, dtype: fill if dtype.is_float else None


def _filling(reduction: _GroupReduction, dtype: DType, fill: object) -> Expr:
    """What an empty group gets."""
    if fill is None:
        return const(math.nan if dtype.is_float and not reduction.is_additive else 0, dtype)
    return passed(computed(_exactly, as_number(fill, "fill"), dtype), dtype, "fill")


def _segment_reduce(
    values: Array,
    index: Index,
    order: Hint,
    starts: Hint,
    size: Ints = 1,
    reduce: Option = "sum",
    axis: Axis = 0,
    fill: Number = None,
    skipna: Option = False,
    ignore: Ints = None,
) -> Value:
    along, groups = as_axis(axis, values.ndim), as_size(size)
    if not isinstance(reduce, str) or reduce not in _REDUCTIONS:
        raise InvalidArgumentError(f"reduce is {reduce!r}; use one of {', '.join(_REDUCTIONS)}")
    if index.shape != (values.shape[along],):
        raise InvalidArgumentError(
            f"index has shape {index.shape}; it must be ({values.shape[along]},), "
            f"one label for each slice along axis {along}"
        )
    line_up(index.shape, (values.shape[along],))
    check_plan_size(starts, groups)
    labels = read_labels(index, groups, from_end=False, ignore=ignore)
    rows = values.permuted(axis_first(values.ndim, along))
    skipping = as_flag(skipna, "skipna") and values.element.is_float
    reduction = _REDUCTIONS[reduce]
    fold = reduction.fold(rows, index.size, skip_nan=skipping)
    reducer, inputs, occupied = fold.reducer, fold.inputs, GROUP_TOUCHED
    empty = _filling(reduction, fold.dtype, fill)
    result = fold.finish(reducer.state, GROUP_SIZE)
    if skipping and fill is not None:  # a group of nothing but NaN is empty too
        reducer = product(reducer, accumulators.tally())
        inputs, occupied = inputs + folds.numbers_of(rows, 0).inputs, reducer.state[-1] > 0
    # With the default fill, the other folds give it for an untouched state by themselves.
    if fill is not None or (reduction.is_additive if fold.dtype.is_float else fold.needs_elements):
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


@dataclass
class Groups(Sets):
    index: StandIn
    plan: tuple[StandIn | None, StandIn | None]
    size: int
    axis: int = 0
    skips_nan: bool = False
    ignore: int | None = None

    def reduce(self, name: str, x: Any, *_ddof: Any) -> Any:
        options = self.size, name, self.axis, None, self.skips_nan, self.ignore
        return OPS["segment_reduce"].call(None, x, self.index, *self.plan, *options)

    def count(self, x: Any) -> Any:
        return self.reduce("count", x if self.skips_nan else zeros(x.shape, x.element))

    def spread(self, each: Any) -> Any:
        valid = self.index if self.ignore is None else where(self._ignored, 0, self.index)
        return gather(each, valid, self.axis)

    def heeded(self, x: StandIn, gradient: Any) -> Any:
        if self.ignore is not None:
            gradient = where(along_axis(self._ignored, self.axis, x.ndim), 0, gradient)
        return super().heeded(x, gradient)

    @cached_property
    def _ignored(self) -> Any:
        return self.index == self.ignore

    def gradient(self, rule: SetRule | None, g: StandIn, result: StandIn, x: StandIn) -> Any:
        assert rule is not None
        if not self.size:  # every label is ignored
            return zeros(x.shape, g.element)
        return self.heeded(x, rule(self, g, result, x))


def _segment_gradient(
    g: StandIn, result: StandIn, values: StandIn, index: StandIn, *rest: Any
) -> Gradients:
    order, starts, size, reduce, axis, _, skipna, ignore = rest
    groups = Groups(index, (order, starts), size, as_axis(axis, values.ndim), skipna, ignore)
    return groups.gradient(_REDUCTIONS[reduce].gradient, g, result, values), None


@declare(_segment_reduce, gradient=_segment_gradient)
def segment_reduce(
    values: A | Data,
    index: A | Data | IndexPlan,
    size: SupportsIndex,
    reduce: str = "sum",
    *,
    axis: SupportsIndex = 0,
    fill: NumberLike | None = None,
    skipna: bool = False,
    ignore: SupportsIndex | None = None,
    out: A | Data | None = None,
) -> A:
    """The sum, mean, var, min, max or count of the slices along `axis` that share each label.

    Labels lie in [0, size), in any order, and those equal to `ignore` are skipped. An empty group
    gets `fill`: by default 0 for sums, counts and integer results, and otherwise NaN.
    """
    arrays: tuple[object, ...] = (index, None, None)
    if type(index) is IndexPlan:
        arrays, ignore = unpack_plan("segment_reduce", index, ignore, True), index.ignore
    return OPS["segment_reduce"].call(
        out, values, *arrays, size, reduce, axis, fill, skipna, ignore
    )


def _bincount(
    index: Index,
    weights: OptionalArray,
    order: Hint,
    starts: Hint,
    size: Ints = 1,
    ignore: Ints = None,
) -> Value:
    if weights is not None and weights.shape != index.shape:
        raise InvalidArgumentError(
            f"weights has shape {weights.shape}; it must have the shape of index, {index.shape}"
        )
    line_up(index.shape, (weights or index).shape)
    labels = flattened(index)
    values, reduce = (labels, "count") if weights is None else (flattened(weights), "sum")
    return _segment_reduce(values, labels, order, starts, size=size, reduce=reduce, ignore=ignore)


def _bincount_gradient(
    g: StandIn, result: StandIn, index: StandIn, weights: StandIn, *rest: Any
) -> Gradients:
    order, starts, size, ignore = rest
    groups = Groups(reshaped(index, (index.size,)), (order, starts), size, ignore=ignore)
    flat = groups.gradient(of_sum, g, result, reshaped(weights, (index.size,)))
    return None, reshaped(flat, index.shape)


@private("largest label")
def _largest_label(index: Index, ignore: Ints) -> Value:
    """-1 if there is none. Labels that no size could cover are left for the count to report."""
    labels = read_labels(index, INT64.max, from_end=False, ignore=ignore)
    if not index.size:
        return Value((), INT64, const(-1, INT64))
    kept = select(labels.used, labels.wrapped, scalar(-1, INT64))
    heeded = lowering().result(index.shape, INT64, kept, index)
    return reduced(heeded, _REDUCTIONS["max"].fold, None, False)


@declare(_bincount, gradient=_bincount_gradient)
def bincount(
    index: A | Data | IndexPlan,
    weights: A | Data | None = None,
    *,
    size: SupportsIndex | None = None,
    ignore: SupportsIndex | None = None,
) -> A:
    """How often each label in [0, size) occurs, as int64, or the sum of its `weights`.

    `index` may have any shape. `size` defaults to one more than the largest label.
    """
    order = starts = None
    if type(index) is IndexPlan:
        plan = index
        index, order, starts = unpack_plan("bincount", plan, ignore, True)
        size, ignore = plan.size if size is None else size, plan.ignore
    size = size_to_cover("bincount", index, weights, ignore) if size is None else size
    return OPS["bincount"].call(None, index, weights, order, starts, size, ignore)


def size_to_cover(op: str, index: object, values: object, ignore: object) -> int:
    """One more than the largest label."""
    try:
        if isinstance(index, Unknown) or isinstance(values, Unknown):
            raise TracingError(
                "a fused function must give size=, as a shape cannot depend on values"
            )
        if (adapter := adapter_of(index, "index")) and adapter.lazy:
            raise InvalidArgumentError(
                f"index is a {adapter.name} array, so give size=; "
                "finding the largest label would compute it"
            )
        return int(_largest_label.call(None, index, ignore)) + 1
    except Error as error:
        blame(error, op)
        raise

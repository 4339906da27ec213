"""Reductions by label: segment_reduce and bincount."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, SupportsIndex

from lanewise.arrays.adapters import adapter_of
from lanewise.core.dtypes import INT64
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError, TracingError, blamed_on
from lanewise.core.shapes import as_axis, as_flag, as_int, as_shape, axis_first, line_up
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn, Unknown
from lanewise.ir import accumulators
from lanewise.ir.expr import const, scalar, select
from lanewise.ir.loops import GROUP_SIZE, GROUP_TOUCHED
from lanewise.ir.reducer import define as define_reducer
from lanewise.ir.reducer import product
from lanewise.lower.lowering import lowering
from lanewise.lower.values import Value
from lanewise.marks import units
from lanewise.ops import exact_folds, folds
from lanewise.ops.declaration import Gradients, declare, private, run_composition
from lanewise.ops.elementwise import isnan, maximum, where
from lanewise.ops.exact_folds import vouched
from lanewise.ops.folds import Fold
from lanewise.ops.group_logsumexp import logsumexp_by_label, of_logsumexp
from lanewise.ops.group_medians import median_by_label, of_median
from lanewise.ops.group_sets import GroupRule, LabelledSets, check_labels, filling, in_slices
from lanewise.ops.index_plan import IndexPlan, check_plan_size, unpack_plan
from lanewise.ops.labels import as_size, by_group, flattened, in_shape, read_labels, sorted_keys
from lanewise.ops.reduction import MakeFold, reduced
from lanewise.ops.reduction_gradients import (
    of_deviation,
    of_extreme,
    of_mean,
    of_product,
    of_significand,
    of_sum,
    of_variance,
)
from lanewise.ops.roles import (
    Array,
    Axis,
    Flag,
    Hint,
    Index,
    Ints,
    Number,
    Option,
    OptionalArray,
    OwnUnit,
)
from lanewise.ops.types import A, Data, NumberLike, NumPyArray
from lanewise.ops.views import along_axis, broadcast_to, counting, places_along, reshaped
from lanewise.runtime.arguments import count_in


def _count_of(x: Value, count: int, skip_nan: bool) -> Fold:
    if skip_nan and x.element.is_inexact:
        return folds.numbers_of(x, count)
    return Fold(define_reducer([], (), lambda _a, _b: ()), (), lambda _, size: size, INT64)


def _at_end(last: bool) -> GroupRule:
    def rule(sets: LabelledSets, g: StandIn, result: StandIn, x: StandIn) -> StandIn:
        places = along_axis(counting(sets.index.size), sets.axis, x.ndim)
        if sets.skips_nan:
            places = where(isnan(x), -1 if last else sets.index.size, places)
        end = sets.reduce("max" if last else "min", broadcast_to(places, x.shape))
        return where(places == sets.spread(end), sets.spread(g), 0)

    return rule


def _at_extreme(name: str) -> GroupRule:
    """Its ties are counted in the pass that finds it."""
    return lambda sets, g, top, x: of_extreme(sets, g, top, x, sets.reduce(f"ties of {name}", x))


class _GroupReduction(NamedTuple):
    fold: MakeFold
    gradient: GroupRule | None
    empty: int | None = None  # what an empty group gives, if that is not NaN or 0
    takes: str = ""  # beside the values


_NAMES = (
    *("sum", "mean", "var", "min", "max", "count", "std", "prod"),
    *("first", "last", "argmin", "argmax", "median", "logsumexp"),
)
_REDUCTIONS = {
    "sum": _GroupReduction(folds.sum_of, of_sum, 0),
    "mean": _GroupReduction(folds.mean_of, of_mean),
    "var": _GroupReduction(folds.variance_of, of_variance, takes="ddof"),
    "std": _GroupReduction(partial(folds.variance_of, root=True), of_deviation, takes="ddof"),
    "min": _GroupReduction(partial(folds.extreme_of, largest=False), _at_extreme("min")),
    "max": _GroupReduction(partial(folds.extreme_of, largest=True), _at_extreme("max")),
    "count": _GroupReduction(_count_of, None, 0),
    "prod": _GroupReduction(folds.product_of, of_product, 1),
    "first": _GroupReduction(partial(folds.end_of, last=False), _at_end(False), takes="places"),
    "last": _GroupReduction(partial(folds.end_of, last=True), _at_end(True), takes="places"),
    "argmin": _GroupReduction(partial(folds.place_of, largest=False), None, -1, "places"),
    "argmax": _GroupReduction(partial(folds.place_of, largest=True), None, -1, "places"),
    "exact sum": _GroupReduction(partial(exact_folds.sum_of, in_blocks=False), of_sum, 0),
    "exact mean": _GroupReduction(partial(exact_folds.mean_of, in_blocks=False), of_mean),
    "ties of min": _GroupReduction(partial(folds.ties_of, largest=False), None, 0),
    "ties of max": _GroupReduction(partial(folds.ties_of, largest=True), None, 0),
    "significand of prod": _GroupReduction(
        partial(folds.product_part_of, part=0), of_significand, 1
    ),
    "exponent of prod": _GroupReduction(partial(folds.product_part_of, part=1), None, 0),
}


#: The statistics that are other ops, each with its gradient.
_COMPOSED: dict[str, tuple[Callable[..., StandIn], GroupRule]] = {
    "median": (median_by_label, of_median),
    "logsumexp": (logsumexp_by_label, of_logsumexp),
}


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
    ddof: OwnUnit[Number] = 0,
    exact: Flag = False,
    inner: Flag = False,  # `reduce` may be a step of a gradient
) -> Value:
    if as_flag(exact, "exact") and reduce not in ("sum", "mean"):
        raise InvalidArgumentError(f"reduce is {reduce!r}; only sum and mean take exact")
    if not inner and reduce not in _NAMES:
        raise InvalidArgumentError(f"reduce is {reduce!r}; use one of {', '.join(_NAMES)}")
    if reduce in _COMPOSED:
        folds.ordered(values.element)
        given = values, index, order, starts, size, axis, ignore, skipna, fill
        return run_composition(_COMPOSED[str(reduce)][0], *given)
    name = f"exact {reduce}" if exact else str(reduce)
    along, groups = as_axis(axis, values.ndim), as_size(size)
    check_labels(values, index, along)
    index, values = flattened(index), in_shape(values, in_slices(values, index, along))
    check_plan_size(starts, groups)
    labels = read_labels(index, groups, from_end=False, ignore=ignore)
    rows = values.permuted(axis_first(values.ndim, along))
    skipping = as_flag(skipna, "skipna") and values.element.is_inexact
    reduction = _REDUCTIONS[name]
    offered = {"ddof": ddof, "places": places_along(rows.shape, 0)}
    taken = {key: each for key, each in offered.items() if key == reduction.takes}
    fold = reduction.fold(rows, index.size, skip_nan=skipping, **taken)
    reducer, inputs, occupied = fold.reducer, fold.inputs, GROUP_TOUCHED
    empty = filling(reduction.empty, fold.dtype, fill)
    result = fold.finish(reducer.state, GROUP_SIZE)
    if skipping and (fill is not None or name in ("first", "last")):
        # A group of nothing but NaN is empty too.
        reducer = product(reducer, accumulators.tally())
        inputs, occupied = inputs + folds.numbers_of(rows, 0).inputs, reducer.state[-1] > 0
    # With the default fill, the other folds give it for an untouched state by themselves.
    is_own = (
        name not in ("sum", "first", "last") if fold.dtype.is_inexact else not fold.needs_elements
    )
    if fill is not None or not is_own:
        result = select(occupied, result, empty)
    grouped = by_group(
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
    return vouched(grouped) if exact else grouped


def _segment_gradient(
    g: StandIn, result: StandIn, values: StandIn, index: StandIn, *rest: Any
) -> Gradients:
    order, starts, size, reduce, axis, _fill, skipna, ignore, ddof, *_flags = rest
    groups, x = LabelledSets.of(values, index, (order, starts), size, axis, ignore, skipna)
    rule = _COMPOSED[reduce][1] if reduce in _COMPOSED else _REDUCTIONS[reduce].gradient
    assert rule is not None
    return reshaped(replace(groups, ddof=ddof).gradient(rule, g, result, x), values.shape), None


_UNIT = units.by_option(
    "reduce",
    var=units.to_the(2),
    prod=units.obscure,
    logsumexp=units.obscure,
    **dict.fromkeys(("count", "argmin", "argmax"), units.unitless),
)


@declare(
    _segment_reduce, gradient=_segment_gradient, unit=_UNIT, starts_afresh=True, takes_complex=True
)
def segment_reduce(
    values: A | Data,
    index: A | Data | IndexPlan,
    size: SupportsIndex | None = None,
    reduce: str = "sum",
    *,
    axis: SupportsIndex = 0,
    fill: NumberLike | None = None,
    skipna: bool = False,
    ignore: SupportsIndex | None = None,
    ddof: NumberLike = 0,
    exact: bool = False,
    out: A | Data | None = None,
) -> A:
    """A statistic of the slices along `axis` that share each label.

    `reduce` is sum, mean, var, std, min, max, count, prod, first, last, argmin, argmax, median or
    logsumexp. Labels lie in [0, size), in any order, and those equal to `ignore` are skipped. They
    may span several axes from `axis` on. An empty group gets `fill`, by default 0 for a sum, 1 for
    a product, -1 for a place, -inf for logsumexp, and otherwise NaN or 0. With `exact`, a sum or
    mean is the exact value rounded once.
    """
    order = starts = None
    if type(index) is IndexPlan:
        plan = index
        index, order, starts = unpack_plan("segment_reduce", plan, ignore, True)
        size, ignore = plan.size if size is None else size, plan.ignore
    if isinstance(size, str):
        raise InvalidTypeError(f"segment_reduce: size is {size!r}; did you mean reduce={size!r}?")
    size = size_to_cover("segment_reduce", index, values, ignore) if size is None else size
    return OPS["segment_reduce"].call(
        out,
        values,
        index,
        order,
        starts,
        size,
        reduce,
        axis,
        fill,
        skipna,
        ignore,
        ddof,
        exact,
        False,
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
    g: StandIn, result: StandIn, index: StandIn, weights: StandIn, *rest: object
) -> Gradients:
    order, starts, size, ignore = rest
    groups = LabelledSets(
        reshaped(index, (index.size,)), (order, starts), as_size(size), ignore=ignore
    )
    flat = groups.gradient(of_sum, g, result, reshaped(weights, (index.size,)))
    return None, reshaped(flat, index.shape)


@private("size to cover")
def _size_to_cover(index: Index, ignore: Ints) -> Value:
    """Labels that no size could cover are left for the count to report."""
    labels = read_labels(index, INT64.max, from_end=False, ignore=ignore)
    if not index.size:
        return Value((), INT64, const(0, INT64))
    kept = select(labels.used, labels.wrapped + 1, scalar(0, INT64))
    heeded = lowering().result(index.shape, INT64, kept, index)
    return reduced(heeded, _REDUCTIONS["max"].fold)


@declare(_bincount, gradient=_bincount_gradient, starts_afresh=True, takes_complex=True)
def bincount(
    index: A | Data | IndexPlan,
    weights: A | Data | None = None,
    *,
    size: SupportsIndex | None = None,
    ignore: SupportsIndex | None = None,
    minlength: SupportsIndex = 0,
    name: str | None = None,
) -> A:
    """How often each label in [0, size) occurs, as int64, or the sum of its `weights`.

    `index` may have any shape. `size` defaults to one more than the largest label, or to
    `minlength` if that is more.
    """
    order = starts = None
    if type(index) is IndexPlan:
        plan = index
        index, order, starts = unpack_plan("bincount", plan, ignore, True)
        size, ignore = plan.size if size is None else size, plan.ignore
    least = _least_size(minlength, size) if type(minlength) is not int or minlength else 0
    if size is None:
        size = size_to_cover("bincount", index, weights, ignore, least)
    return OPS["bincount"].call(None, index, weights, order, starts, size, ignore)


def _least_size(minlength: object, size: object) -> int:
    with blamed_on("bincount"):
        (least,) = as_shape(as_int(minlength, "minlength"), "minlength")
        if size is not None and as_size(size) < least:
            raise InvalidArgumentError(f"size is {size}; it must be at least minlength, {least}")
    return least


def size_to_cover(op: str, index: object, values: object, ignore: object, least: int = 0) -> int:
    """One more than the largest label, or `least`."""
    with blamed_on(op):
        if isinstance(index, Unknown) or isinstance(values, Unknown):
            raise TracingError(
                "a fused function must give size=, as a shape cannot depend on values"
            )
        if (adapter := adapter_of(index)) and adapter.lazy:
            raise InvalidArgumentError(
                f"index is a {adapter.name} array, so give size=; "
                "finding the largest label would compute it"
            )
        size: NumPyArray = _size_to_cover.call(None, index, ignore)
        return count_in(maximum(size, least) if least else size)

"""Writing rows by index: scatter and index_add."""

from __future__ import annotations

from functools import partial
from typing import Any, SupportsIndex

from lanewise.core.dtypes import INT32, INT64
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.core.shapes import as_axis, as_flag, axis_first, line_up
from lanewise.core.slicing import Window
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.ir.expr import Access, is_load_of, select, substitute
from lanewise.ir.loops import (
    GROUP_SIZE,
    GROUP_TOUCHED,
    Groups,
    Loop,
    MapLoop,
    ScatterLoop,
    Store,
    buffers_loaded,
)
from lanewise.lower.lowering import lowering
from lanewise.lower.values import Value
from lanewise.ops import exact_folds, folds
from lanewise.ops.declaration import Gradients, declare
from lanewise.ops.elementwise import where
from lanewise.ops.exact_folds import vouched
from lanewise.ops.gathering import gather
from lanewise.ops.index_plan import IndexPlan, check_plan_size, unpack_plan
from lanewise.ops.labels import Labels, by_group, flattened, read_labels, sorted_keys
from lanewise.ops.roles import Array, Axis, Flag, Hint, Index, Option
from lanewise.ops.types import A, Data
from lanewise.ops.views import along_axis, counting, embedded, filled, reshaped


def _check_dtypes_match(x: Value, updates: Value) -> None:
    if updates.element is not x.element:
        raise InvalidArgumentError(
            f"updates has dtype {updates.element}; it must have the dtype of x, {x.element}"
        )


def _scatter(
    x: Array,
    index: Index,
    updates: Array,
    order: Hint,
    starts: Hint,
    overwrite: Option = True,
    exact: Flag = False,
) -> Value:
    is_exact, replacing = as_flag(exact, "exact"), as_flag(overwrite, "overwrite")
    if not x.ndim:
        raise InvalidArgumentError("x is 0-d; it must have rows")
    if index.element not in (INT32, INT64) and starts is None:
        raise InvalidArgumentError(f"index has dtype {index.element}; it must be int32 or int64")
    if index.shape[1:] not in ((), (1,)):
        raise InvalidArgumentError(f"index has shape {index.shape}; it must be [N], [N, 1] or []")
    _check_dtypes_match(x, updates)
    check_plan_size(starts, x.shape[0])
    rows, row = updates if index.ndim else updates[None], x.shape[1:]
    if rows.ndim != x.ndim or rows.shape[1:] != row or rows.shape[0] < index.size:
        wanted = f"at least {index.size} rows of shape {row}" if index.ndim else f"shape {row}"
        raise InvalidArgumentError(f"updates has shape {updates.shape}; it must have {wanted}")
    rows = rows[: index.size]
    line_up(rows.shape, (*(index.shape[:1] or (1,)), *row))
    labels = read_labels(flattened(index), x.shape[0], from_end=True)
    if replacing and is_exact:
        raise InvalidArgumentError("exact is for sums; give overwrite=False too")
    if replacing:
        return _overwritten(x, labels, rows)
    return _accumulated(x, labels, rows, 0, sorted_keys(order, starts), False, is_exact)


def _overwritten(x: Value, labels: Labels, rows: Value) -> Value:
    keys = labels.keys()
    if buffers_loaded([rows.expr]) & buffers_loaded([x.expr]):  # so that `x` can change in place
        rows = lowering().stored(rows)

    def emit(target: Access) -> list[Loop]:
        loops: list[Loop] = []
        if x.size and not is_load_of(x.expr, target):
            loops.append(MapLoop(x.shape, (Store(target, x.expr),)))
        if x.size and keys.count:
            loops.append(ScatterLoop(keys, x.shape[1:], Store(target, rows.expr)))
        return loops

    result = lowering().produce_dense(x.shape, x.element, emit)
    lowering().require(labels.rule, enforced_by=result)
    return result


def _accumulated(
    x: Value,
    labels: Labels,
    updates: Value,
    axis: int,
    groups: Groups | None,
    keep_old: bool,
    exact: bool,
) -> Value:
    order = axis_first(x.ndim, axis)
    old, most = x.permuted(order), updates.shape[axis] + 1
    sum_of = partial(exact_folds.sum_of, in_blocks=False) if exact else folds.sum_of
    fold = sum_of(updates.permuted(order), most, x.element)
    reducer, state = fold.reducer, fold.reducer.state
    if keep_old:
        old_terms = sum_of(old, most, x.element).inputs
        state = substitute(reducer.absorb, dict(zip(reducer.inputs, old_terms, strict=True)))
    result = fold.finish(state, GROUP_SIZE)
    if x.element.is_inexact or not keep_old:  # adding nothing to an integer leaves it as it is
        result = select(GROUP_TOUCHED, result, old.expr)
    summed = by_group(
        labels,
        x.shape,
        x.element,
        axis,
        reducer=reducer,
        inputs=fold.inputs,
        result=result,
        empty=old.expr,
        groups=groups,
    )
    return vouched(summed) if exact else summed


def _scatter_gradient(
    g: StandIn,
    result: StandIn,
    x: StandIn,
    index: StandIn,
    updates: StandIn,
    order: object,
    starts: object,
    overwrite: bool,
    _exact: bool,
) -> Gradients:
    flat, places = reshaped(index, (index.size,)), counting(index.size)
    untouched = filled(x.shape[:1], -1, INT64)
    last: StandIn = OPS["scatter"].call(None, untouched, flat, places, order, starts, True, False)
    rows = gather(g, flat)
    if overwrite:  # an update that a later one replaces has no effect
        rows = where(along_axis(gather(last, flat) == places, 0, x.ndim), rows, 0)
    if not index.ndim:
        rows = rows[0]
    elif rows.shape != updates.shape:  # nor have the rows beyond the index
        rows = embedded(rows, updates.shape, Window(rows.shape, range(x.ndim)))
    return where(along_axis(last < 0, 0, x.ndim), g, 0), None, rows


@declare(_scatter, gradient=_scatter_gradient, takes_complex=True)
def scatter(
    x: A | Data,
    index: A | Data | IndexPlan,
    updates: A | Data,
    overwrite: bool = True,
    *,
    exact: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """A copy of `x` with row `index[i]` taken from row `i` of `updates`. `out=x` works in place.

    With `overwrite`, the last duplicate wins. Without, the indexed rows are zeroed and the updates
    are added; `index_add` keeps the old rows. With `exact`, each sum is the exact one rounded once.
    """
    if type(index) is int and (type(overwrite) is list or getattr(overwrite, "ndim", 0)):
        raise InvalidTypeError(
            "scatter: overwrite is an array, as if the arguments were in PyTorch's order; "
            "call scatter(x, index, updates), which writes whole rows"
        )
    order = starts = None
    if type(index) is IndexPlan:
        index, order, starts = unpack_plan("scatter", index, None, False)
    return OPS["scatter"].call(out, x, index, updates, order, starts, overwrite, exact)


def _index_add(
    x: Array,
    index: Index,
    updates: Array,
    order: Hint,
    starts: Hint,
    axis: Axis = 0,
    exact: Flag = False,
) -> Value:
    is_exact, along = as_flag(exact, "exact"), as_axis(axis, x.ndim)
    if index.ndim > 1:
        raise InvalidArgumentError(f"index has shape {index.shape}; it must be 1-d or 0-d")
    _check_dtypes_match(x, updates)
    check_plan_size(starts, x.shape[along])
    wanted = (*x.shape[:along], *index.shape, *x.shape[along + 1 :])
    if updates.shape != wanted:
        raise InvalidArgumentError(f"updates has shape {updates.shape}; it must be {wanted}")
    line_up(updates.shape, wanted)
    rows = updates if index.ndim else updates[(*(slice(None),) * along, None)]
    labels = read_labels(flattened(index), x.shape[along], from_end=True)
    return _accumulated(x, labels, rows, along, sorted_keys(order, starts), True, is_exact)


def _added_gradient(g: StandIn, _: StandIn, x: StandIn, index: StandIn, *rest: Any) -> Gradients:
    *_arrays, axis, _exact = rest
    return g, None, gather(g, index, axis)


@declare(_index_add, gradient=_added_gradient, takes_complex=True)
def index_add(
    x: A | Data,
    index: A | Data | IndexPlan,
    updates: A | Data,
    axis: SupportsIndex = 0,
    *,
    exact: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """A copy of `x` with slice `i` of `updates` added to slice `index[i]`, rounded once.

    `out=x` works in place, and touches only the indexed slices. With `exact`, each sum is the
    exact one rounded once, and all of `x` is copied.
    """
    if type(index) is int and (type(axis) is list or getattr(axis, "ndim", 0)):
        raise InvalidTypeError(
            "index_add: axis is an array, as if the arguments were in PyTorch's order; "
            "call index_add(x, index, updates, axis)"
        )
    order = starts = None
    if type(index) is IndexPlan:
        index, order, starts = unpack_plan("index_add", index, None, False)
    return OPS["index_add"].call(out, x, index, updates, order, starts, axis, exact)

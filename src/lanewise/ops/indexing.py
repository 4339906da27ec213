"""Reading and writing rows by index: gather, scatter and index_add."""

from __future__ import annotations

from typing import Any

from lanewise.core.dtypes import INT32, INT64
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import as_axis, as_flag
from lanewise.core.slicing import Window
from lanewise.engine.dispatch import define
from lanewise.engine.op import Op
from lanewise.engine.traced import Traced
from lanewise.ir.expr import Access, Expr, const, load, rewrite, select, substitute
from lanewise.ir.loops import GROUP_SIZE, GROUP_TOUCHED, Loop, MapLoop, ScatterLoop, Store
from lanewise.ops import folds
from lanewise.ops.index_plan import IndexPlan, check_plan_size, unpack_plan
from lanewise.ops.labels import Labels, axis_first, by_group, flattened, read_labels, sorted_keys

PLAN = ("order", "starts")


def _gather(x: Traced, index: Traced, order: Any, starts: Traced | None, axis: Any) -> Traced:
    along = as_axis(axis, x.ndim)
    check_plan_size(starts, x.shape[along])
    labels = read_labels(index, x.shape[along], from_end=True)
    x.trace.require(labels.rule)
    before, after = range(along), range(along + 1, x.ndim)
    shape = (*x.shape[:along], *index.shape, *x.shape[along + 1 :])
    if not x.size:  # nothing can be read: the result is empty, or the check fails
        return Traced(x.trace, shape, x.element, const(0, x.element))
    safe = select(labels.used, labels.wrapped, 0).convert(INT64)
    over_index = [*(None for _ in before), *range(index.ndim), *(None for _ in after)]
    rows = x.trace.result(index.shape, INT64, safe, index).through(Window(shape, over_index))
    over_x = Window(shape, [*before, *(None for _ in index.shape), *after])

    def indirect(node: Expr) -> Expr:
        if node.op != "load":
            return node
        access, jump = node.attr, node.attr.strides[along]
        moved = access._replace(strides=over_x.strides(access.strides))
        if not jump:
            return load(moved, node.dtype, node.args)
        return load(
            moved._replace(jumps=(*access.jumps, jump)), node.dtype, (*node.args, rows.expr)
        )

    (expr,) = rewrite([x.expr], indirect)
    # Each different index reads all of `x` anew.
    steps = rows.steps.union(hash((step, rows.steps)) for step in x.steps)
    gathered = Traced(x.trace, shape, x.element, expr, None, steps)
    return x.trace.result(shape, x.element, expr, gathered)


GATHER = define(Op("gather", _gather, ("x", "index"), {"axis": 0}, PLAN, read_axis=as_axis))


def gather(x: Any, index: Any, axis: int = 0, *, out: Any = None) -> Any:
    """The slices of `x` at `index` along `axis`, as `numpy.take`. Negatives count from the end."""
    if type(index) is IndexPlan:
        return GATHER.call(out, x, *unpack_plan("gather", index, None, False), axis)
    return GATHER.call(out, x, index, None, None, axis)


def _check_dtypes_match(x: Traced, updates: Traced) -> None:
    if updates.element is not x.element:
        raise InvalidArgumentError(
            f"updates has dtype {updates.element}; it must have the dtype of x, {x.element}"
        )


def _scatter(
    x: Traced, index: Traced, updates: Traced, order: Any, starts: Any, overwrite: Any
) -> Traced:
    replacing = as_flag(overwrite, "overwrite")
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
    labels = read_labels(flattened(index), x.shape[0], from_end=True)
    rows = rows[: index.size]
    if replacing:
        return _overwritten(x, labels, rows)
    return _accumulated(x, labels, rows, 0, (order, starts), keep_old=False)


def _overwritten(x: Traced, labels: Labels, rows: Traced) -> Traced:
    keys = labels.keys()

    def emit(target: Access) -> list[Loop]:
        loops: list[Loop] = []
        if x.size and x.expr is not load(target, x.element):
            loops.append(MapLoop(x.shape, (Store(target, x.expr),)))
        if x.size and keys.count:
            loops.append(ScatterLoop(keys, x.shape[1:], Store(target, rows.expr)))
        return loops

    result = x.trace.produce_dense(x.shape, x.element, emit)
    x.trace.require(labels.rule, enforced_by=result)
    return result


def _accumulated(
    x: Traced, labels: Labels, updates: Traced, axis: int, plan: tuple[Any, Any], keep_old: bool
) -> Traced:
    order = axis_first(x.ndim, axis)
    old, most = x.permuted(order), updates.shape[axis] + 1
    fold = folds.sum_of(updates.permuted(order), most, x.element)
    reducer, state = fold.reducer, fold.reducer.state
    if keep_old:
        old_terms = folds.sum_of(old, most, x.element).inputs
        state = substitute(reducer.absorb, dict(zip(reducer.inputs, old_terms, strict=True)))
    result = fold.finish(state, GROUP_SIZE)
    if x.element.is_float or not keep_old:  # adding nothing to an integer leaves it as it is
        result = select(GROUP_TOUCHED, result, old.expr)
    return by_group(
        labels,
        x.shape,
        x.element,
        axis,
        reducer=reducer,
        inputs=fold.inputs,
        result=result,
        empty=old.expr,
        groups=sorted_keys(*plan),
    )


_WRITING = ("x", "index", "updates")
SCATTER = define(Op("scatter", _scatter, _WRITING, {"overwrite": True}, PLAN))


def scatter(x: Any, index: Any, updates: Any, overwrite: bool = True, *, out: Any = None) -> Any:
    """A copy of `x` with row `index[i]` taken from row `i` of `updates`. `out=x` works in place.

    With `overwrite`, the last duplicate wins. Without, the indexed rows are zeroed and the updates
    are added; `index_add` keeps the old rows.
    """
    if type(index) is IndexPlan:
        index, order, starts = unpack_plan("scatter", index, None, False)
        return SCATTER.call(out, x, index, updates, order, starts, overwrite)
    return SCATTER.call(out, x, index, updates, None, None, overwrite)


def _index_add(
    x: Traced, index: Traced, updates: Traced, order: Any, starts: Any, axis: Any
) -> Traced:
    along = as_axis(axis, x.ndim)
    if index.ndim > 1:
        raise InvalidArgumentError(f"index has shape {index.shape}; it must be 1-d or 0-d")
    _check_dtypes_match(x, updates)
    check_plan_size(starts, x.shape[along])
    wanted = (*x.shape[:along], *index.shape, *x.shape[along + 1 :])
    if updates.shape != wanted:
        raise InvalidArgumentError(f"updates has shape {updates.shape}; it must be {wanted}")
    rows = updates if index.ndim else updates[(*(slice(None),) * along, None)]
    labels = read_labels(flattened(index), x.shape[along], from_end=True)
    return _accumulated(x, labels, rows, along, (order, starts), keep_old=True)


INDEX_ADD = define(Op("index_add", _index_add, _WRITING, {"axis": 0}, PLAN, read_axis=as_axis))


def index_add(x: Any, index: Any, updates: Any, axis: int = 0, *, out: Any = None) -> Any:
    """A copy of `x` with slice `i` of `updates` added to slice `index[i]`, rounded once.

    `out=x` works in place, and touches only the indexed slices.
    """
    if type(index) is IndexPlan:
        index, order, starts = unpack_plan("index_add", index, None, False)
        return INDEX_ADD.call(out, x, index, updates, order, starts, axis)
    return INDEX_ADD.call(out, x, index, updates, None, None, axis)

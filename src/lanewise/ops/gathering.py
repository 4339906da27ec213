"""Reading by index. The gradients add up by our own scatter, and so are repeatable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import SupportsIndex

from lanewise.core.dtypes import INT64, UINT8
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import Shape, as_axis, broadcast, dense_strides
from lanewise.core.slicing import Window
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.ir.expr import Expr, const, has_access, load, position, rewrite, scalar, select
from lanewise.ir.routines import is_costly
from lanewise.lower.lowering import lowering
from lanewise.lower.values import Value
from lanewise.ops.broadcasting import combine
from lanewise.ops.declaration import Gradients, declare, private
from lanewise.ops.index_plan import IndexPlan, check_plan_size, unpack_plan
from lanewise.ops.labels import read_labels
from lanewise.ops.roles import Array, Axis, Hint, Index, Ints
from lanewise.ops.types import A, Data
from lanewise.ops.views import along_axis, counting, reshaped, stored, zeros

CHANNELS = 4  # up to this many interleaved slices are all read, and chosen among in registers


def _checked(index: Value, size: int) -> Value:
    """In [0, size), whatever the index holds. The call fails if that hides a fault."""
    labels = read_labels(index, size, from_end=True)
    lowering().require(labels.rule)
    safe = select(labels.used, labels.wrapped, 0).convert(INT64)
    return lowering().result(index.shape, INT64, safe, index)


def chosen(number: Expr, options: Sequence[Value]) -> Expr:
    """`options[number]`, of a few that have one shape."""
    result = options[0].expr
    for place, option in enumerate(options[1:], 1):
        result = select(number.convert(UINT8).eq(place), option.expr, result)
    return result


def _read_at(x: Value, over_x: Window, along: int, rows: Value) -> Value:
    """`x` through a window that does not move `along` an axis, where `rows` gives the place."""
    if not x.size:  # nothing can be read: the result is empty, or the check fails
        return Value(over_x.shape, x.element, const(0, x.element))
    is_last = along == x.ndim - 1 > 0
    if is_last and x.shape[along] <= CHANNELS and not is_costly([x.expr]):
        starts = ([0] * along + [place] for place in range(x.shape[along]))
        options = [x.through(over_x._replace(starts=each)) for each in starts]
        result = lowering().result(
            over_x.shape, x.element, chosen(rows.expr, options), rows, *options
        )
        return result.in_c_order()

    def indirect(node: Expr) -> Expr:
        if not has_access(node):
            return node
        access, jump = node.attr, node.attr.strides[along]
        moved = access._replace(strides=over_x.strides(access.strides))
        if node.op == "position":
            return position(moved.strides, moved.offset) + rows.expr * scalar(jump, INT64)
        if not jump:
            return load(moved, node.dtype, node.args)
        jumps, reaches = (*access.jumps, jump), (*access.reaches, x.shape[along])
        moved = moved._replace(jumps=jumps, reaches=reaches)
        return load(moved, node.dtype, (*node.args, rows.expr))

    (expr,) = rewrite([x.expr], indirect)
    # Each different index reads all of `x` anew.
    steps = rows.steps.union(-abs(hash((step, rows.steps))) for step in x.steps)
    gathered = Value(over_x.shape, x.element, expr, None, steps)
    return lowering().result(over_x.shape, x.element, expr, gathered)


def _gather(x: Array, index: Index, order: Hint, starts: Hint, axis: Axis = 0) -> Value:
    along = as_axis(axis, x.ndim)
    check_plan_size(starts, x.shape[along])
    before, after = range(along), range(along + 1, x.ndim)
    shape = (*x.shape[:along], *index.shape, *x.shape[along + 1 :])
    over_index = [*(None for _ in before), *range(index.ndim), *(None for _ in after)]
    rows = _checked(index, x.shape[along]).through(Window(shape, over_index))
    x = lowering().for_repeating(x, shape)
    return _read_at(x, Window(shape, [*before, *(None for _ in index.shape), *after]), along, rows)


def _gather_gradient(
    g: StandIn,
    result: StandIn,
    x: StandIn,
    index: StandIn,
    order: object,
    starts: object,
    axis: object,
) -> Gradients:
    along = as_axis(axis, x.ndim)
    rows = reshaped(g, (*x.shape[:along], index.size, *x.shape[along + 1 :]))
    flat, none = reshaped(index, (index.size,)), zeros(x.shape, g.element)
    return OPS["index_add"].call(None, none, flat, rows, order, starts, along, False), None


@declare(_gather, gradient=_gather_gradient, picks_by_index=True, takes_complex=True)
def gather(
    x: A | Data,
    index: A | Data | IndexPlan,
    axis: SupportsIndex = 0,
    *,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The slices of `x` at `index` along `axis`, as `numpy.take`. Negatives count from the end."""
    if type(index) is IndexPlan:
        return OPS["gather"].call(out, x, *unpack_plan("gather", index, None, False), axis)
    return OPS["gather"].call(out, x, index, None, None, axis)


def _take_along_axis(x: Array, index: Index, axis: Axis = -1) -> Value:
    along = as_axis(axis, x.ndim)
    if index.ndim != x.ndim:
        raise InvalidArgumentError(f"index has shape {index.shape}; it must have rank {x.ndim}")
    others = (*x.shape[:along], 1, *x.shape[along + 1 :])
    shape = broadcast({"x, beside axis,": others, "index": index.shape})
    rows = _checked(index, x.shape[along]).broadcast_to(shape)
    return _read_at(x, Window.stretching(others, shape), along, rows)


def returned_along(g: StandIn, x: StandIn, index: StandIn, axis: object) -> StandIn:
    """Each of `g`, added at the place of `x` from which `take_along_axis` takes."""
    places = [along_axis(counting(extent), each, x.ndim) for each, extent in enumerate(x.shape)]
    places[as_axis(axis, x.ndim)] = index
    flat: StandIn = flat_index.call(None, x, 0, *places)
    total: StandIn = OPS["index_add"].call(
        None, zeros((x.size,), g.element), flat.ravel(), g.ravel(), None, None, 0, False
    )
    return reshaped(total, x.shape)


def taken_gradient(g: StandIn, _: StandIn, x: StandIn, index: StandIn, axis: object) -> Gradients:
    return (returned_along(g, x, index, axis),)


@declare(_take_along_axis, gradient=taken_gradient, picks_by_index=True, takes_complex=True)
def take_along_axis(
    x: A | Data,
    index: A | Data,
    axis: SupportsIndex = -1,
    *,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """From each line of `x` along `axis`, the elements at that line of `index`.

    The two have one rank, and their other axes broadcast. Negatives count from the end.
    """
    return OPS["take_along_axis"].call(out, x, index, axis)


def taken(x: Value, index: Value, axis: int) -> Value:
    """`take_along_axis`, for int64 places of the result's shape that are known to be in range."""
    others = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return _read_at(x, Window.stretching(others, index.shape), axis, index)


def looked_up(table: Value, index: Expr, shape: Shape) -> Expr:
    """From a 1-d array in memory, at places that are known to be in range."""
    rows = Value(shape, INT64, index.convert(INT64))
    return _read_at(table, Window(shape, [None] * len(shape)), 0, rows).expr


def _entries_gradient(g: StandIn, result: StandIn, x: StandIn, index: StandIn) -> Gradients:
    return _gather_gradient(g, result, x, index, None, None, 0)


@private("entries", _entries_gradient, takes_complex=True)
def entries(table: Array, index: Index) -> Value:
    """As `gather` from a 1-d table, with no check, for places that are known to be in range."""
    expr = looked_up(stored.rule(table), index.expr, index.shape)
    return lowering().result(index.shape, table.element, expr, index)


@private("flat index", part_of="gather", takes_complex=True)
def flat_index(x: Array, first: Ints, *indices: Index) -> Value:
    """One index into the axes of `x` from `first` on, in place of one for each."""
    extents = x.shape[as_axis(first, x.ndim) :][: len(indices)]

    def element(*spread: Value) -> Expr:
        pairs = zip(spread, dense_strides(extents, 1), strict=True)
        return sum((each.expr * scalar(step, INT64) for each, step in pairs), const(0, INT64))

    checked = enumerate(map(_checked, indices, extents))
    return combine({f"index {number}": each for number, each in checked}, INT64, element)

"""Sorting and top-k. Both are stable, and NaN is above everything."""

from __future__ import annotations

from typing import SupportsIndex

from lanewise.arrays.adapters import ADAPTERS
from lanewise.core.dtypes import FLOAT32, INT64, SIGNED
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import as_axis, as_flag, as_int
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.ir.expr import Access
from lanewise.ir.loops import CompactLoop, Loop, Store
from lanewise.lower.lowering import lowering
from lanewise.lower.values import Value
from lanewise.marks import units
from lanewise.ops import folds
from lanewise.ops.declaration import compose, declare, private
from lanewise.ops.default_axes import LAST, default_axis
from lanewise.ops.gathering import returned_along, taken, taken_gradient
from lanewise.ops.keys import keyed, like, places_of_least, room_for_zeros, with_zeros_in_place
from lanewise.ops.labels import flattened, in_shape
from lanewise.ops.reduction import reduced
from lanewise.ops.roles import Array, Axis, Index, Ints, Option, Traced
from lanewise.ops.scans import AxisOrAll, along_lines, as_lines
from lanewise.ops.types import A, Data


def _sort(x: Array, axis: AxisOrAll = -1, descending: Option = False) -> Value:
    (x, along), backward = as_lines(x, axis), as_flag(descending, "descending")
    dtype, length = x.element, x.shape[along]
    if not dtype.is_float:
        return keyed(x, backward).take((along,), length)
    widths = (each for each in SIGNED.values() if each.size >= dtype.size)
    held = next((each for each in widths if length <= room_for_zeros(dtype, each)), INT64)
    if held is INT64 and dtype is FLOAT32 and x.size == length and not lowering().is_lazy:
        return in_shape(_sorted_line(flattened(x), backward), x.shape)
    return with_zeros_in_place(x, along, backward, held).take((along,), length)


def _sorted_line(x: Value, descending: bool) -> Value:
    """Wider keys would take twice the time, so its zeros are written again afterwards."""
    keys = keyed(x, descending)
    is_before = keys.keys.expr < -descending
    first = reduced(like(x, is_before), folds.nonzeros_of).expr

    def emit(target: Access) -> list[Loop]:
        start = Value((), INT64, first).broadcast_to(x.shape).expr
        zeros = CompactLoop(x.size, x.expr.eq(0), start, x.size, Store(target, x.expr))
        return [keys.loop((0,), x.size, target), zeros]

    return lowering().produce_dense(x.shape, x.element, emit)


def _of_sort(g: StandIn, x: StandIn, axis: int, descending: bool) -> StandIn:
    return returned_along(g, x, argsort(x, axis, descending=descending), axis)


@declare(_sort, gradient=along_lines(_of_sort))
def sort(
    x: A | Data,
    axis: SupportsIndex | None = LAST,
    *,
    descending: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """A copy with each line along `axis` in order. NaN is above everything. None flattens `x`."""
    if axis is LAST:
        axis = -1 if type(x) in ADAPTERS else default_axis("sort", x, -1)
    return OPS["sort"].call(out, x, axis, descending)


def _argsort(x: Array, axis: AxisOrAll = -1, descending: Option = False) -> Value:
    x, along = as_lines(x, axis)
    keys = keyed(x, as_flag(descending, "descending")).keys
    return places_of_least(keys, along, x.shape[along])


@declare(_argsort, unit=units.unitless)
def argsort(
    x: A | Data,
    axis: SupportsIndex | None = LAST,
    *,
    descending: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The int64 places from which `sort` takes. In either direction, ties keep their order."""
    if axis is LAST:
        axis = -1 if type(x) in ADAPTERS else default_axis("argsort", x, -1)
    return OPS["argsort"].call(out, x, axis, descending)


@private("top places", part_of="topk", starts_afresh=True)
def _top_places(x: Array, k: Ints, axis: Option, largest: Option) -> Value:
    along, count = as_axis(axis, x.ndim), as_int(k, "k")
    if not 0 <= count <= x.shape[along]:
        raise InvalidArgumentError(f"k is {k}; it must be in [0, {x.shape[along]}]")
    return places_of_least(keyed(x, as_flag(largest, "largest")).keys, along, count)


@private("taken", gradient=taken_gradient, part_of="topk", starts_afresh=True)
def _taken(x: Array, index: Index, axis: Option) -> Value:
    return taken(x, index, as_axis(axis, x.ndim))


def _topk(x: Traced, k: Ints = 1, axis: Axis = -1, largest: Option = True) -> tuple[StandIn, ...]:
    places: StandIn = _top_places.call(None, x, k, axis, largest)
    return _taken.call(None, x, places, axis), places


@compose(_topk, unit=lambda step: (units.common(step), units.InUnit()), starts_afresh=True)
def topk(
    x: A | Data,
    k: SupportsIndex,
    axis: SupportsIndex = LAST,
    *,
    largest: bool = True,
    name: str | None = None,
) -> tuple[A, A]:
    """The `k` largest or least of each line along `axis`, in order, and their int64 places.

    Ties go to the first place.
    """
    if axis is LAST:
        axis = -1 if type(x) in ADAPTERS else default_axis("topk", x, -1)
    return OPS["topk"].call(None, x, k, axis, largest)

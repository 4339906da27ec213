"""Indexing an array's first axis by a vector of positions, or by a mask."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.acceleration.loops import folds, maps, views
from lanewise.acceleration.loops.elements import Operand
from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.integers import position_in
from lanewise.acceleration.loops.numbers import as_element
from lanewise.acceleration.loops.values import Array, Formula, Number, Point, View
from lanewise.acceleration.reading.script import Stop
from lanewise.core.dtypes import BOOL, INT64
from lanewise.jit.values import Register


def positions_of(e: Emitter, mask: Formula) -> View:
    """Where a vector is not zero."""
    maps.check_size(e, mask.shape)
    found, count = views.new(e, INT64, (mask.shape[0] + 1,)), e.variable(0)
    with e.range(0, mask.shape[0]) as at:
        views.store(found, Point((count.value,)), at)
        count.value += folds.truths(mask).read(Point((at,))).convert(INT64)
    return found._replace(shape=(count.value,))


def _rows(e: Emitter, view: View, index: Array) -> View:
    """New memory with each position, checked and counted from the start."""
    views.refuse_complex(view)
    key = maps.as_formula(e, index)
    if len(key.shape) != 1 or key.dtype.is_float:
        raise Stop("its index array is no vector of ints or bools", is_numpys=True)
    if key.dtype is BOOL:
        e.check(key.shape[0].eq(view.shape[0]))
        return positions_of(e, key)
    maps.check_size(e, key.shape)
    rows = views.new(e, INT64, key.shape)
    with e.range(0, key.shape[0]) as at:
        number = e.numpys(key.read(Point((at,))))
        views.store(rows, Point((at,)), position_in(e, number, view.shape[0]))
    return rows


def _each(e: Emitter, view: View, rows: View, visit: Callable[[Point, Point], None]) -> None:
    """`visit` is given a point of the selection, and that of the array."""

    def at(point: Point) -> None:
        row: Register = views.load(rows, Point(point.indices[:1]))
        visit(point, Point((row, *point.indices[1:])))

    maps.for_each(e, (*rows.shape, *view.shape[1:]), 1, at)


def gathered(e: Emitter, view: View, index: Array) -> View:
    rows = _rows(e, view, index)
    shape = (*rows.shape, *view.shape[1:])
    if len(shape) > 2:
        e.check(views.is_dense(e, view), "its result would have an unusual memory order")
    maps.check_size(e, shape)
    result = views.new(e, view.dtype, shape)
    _each(e, view, rows, lambda own, source: views.store(result, own, views.load(view, source)))
    return result


def scatter(e: Emitter, view: View, index: Array, source: Operand) -> None:
    rows = _rows(e, view, index)
    shape = (*rows.shape, *view.shape[1:])
    if isinstance(source, Number):
        source = e.numpys(as_element(e, source, view.dtype))
    else:
        if isinstance(source, View):  # which NumPy may copy in an order of its own
            e.check(~maps.meets(e, view, source), "it overlaps its source")
        source = maps.stored(e, maps.converted(e, source, view.dtype), in_c_order=True)
    values = maps.stretched(e, source, shape)
    maps.check_size(e, shape)
    e.check(view.is_writable)
    e.will_write()
    _each(e, view, rows, lambda own, target: views.store(view, target, values.read(own)))

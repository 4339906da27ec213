"""Views, elements and selections of arrays, and assignments to them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lanewise.acceleration.reading.context import Reading
from lanewise.acceleration.reading.memory import (
    NeedsCopy,
    SizeStop,
    Viewed,
    are_apart,
    are_same,
    check_native,
    spec_of,
)
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.acceleration.reading.selections import (
    assign_selected,
    is_selected_by,
    rows_of,
    selected,
    view_of,
)
from lanewise.acceleration.reading.steps import (
    Call,
    array_of,
    heed_warnings,
    note,
    numbers_as_array,
    step,
    translating,
)
from lanewise.acceleration.reading.values import (
    Args,
    Array,
    Items,
    Making,
    Options,
    Selection,
    Value,
)
from lanewise.core.dtypes import BOOL
from lanewise.graph.stand_ins import StandIn
from lanewise.ops.views import zeros
from lanewise.system.host_memory import POOLED_BYTES
from lanewise.translation.indexing import Picking, picking, scattered
from lanewise.translation.movement import moveaxis
from lanewise.translation.operands import strong, traced, written
from lanewise.translation.table import TABLE, Cost, NoTranslation, named

_RAVELS, _OF_SEVERAL = named("ravel"), (np.broadcast_to, np.broadcast_arrays, np.ix_)
_READ_ONLY = np.broadcast_to, np.broadcast_arrays, np.diag, *named("diagonal"), sliding_window_view
_FEW = 8  # times as many elements as are written make a write sparse


def is_a_view(
    reading: Reading, function: Callable[..., object], args: Args, options: Options
) -> bool:
    """For a call whose record has a test of its arguments."""
    test = TABLE[function].is_view
    if test is None or not any(map(reading.is_array, args)):
        return False
    with translating(function):
        call = Call(reading, function, args, options)
        return call.built(lambda given, named: test(*given, **named), Viewed) is True


def view(reading: Reading, function: Callable[..., object], args: Args, options: Options) -> Value:
    """For a call that gives a view, or several. It raises NeedsCopy if it would not."""
    call, making = Call(reading, function, args, options), Making(function, args, options)
    first = call.arrays[0] if any(map(reading.is_array, args[:2])) else None
    if first is None or first.base.scalar or (call.arrays[1:] and function not in _OF_SEVERAL):
        raise NoTranslation("it does not view one array")
    if function in _RAVELS and not spec_of(first.layout, first.dtype).is_c_contiguous:
        raise NeedsCopy
    if any(
        isinstance(x, Items) and x.kind is list for x in args
    ):  # which may change before an exit
        making = making._replace(args=tuple(_frozen(each) for each in args))

    def finished(result: object, item: int | None = None) -> Value:
        array = cast(Viewed, result).array
        is_writable = array.is_writable and function not in _READ_ONLY
        return replace(array, is_writable=is_writable, making=making._replace(item=item))

    result = call.built(TABLE[function].built, Viewed)
    if isinstance(result, tuple):
        return Items(tuple, [finished(each, item) for item, each in enumerate(result)])
    return finished(result)


def _frozen(value: Value) -> Value:
    return Items(value.kind, [*value.items]) if isinstance(value, Items) else value


def reshaped(
    reading: Reading, function: Callable[..., object], args: Args, options: Options
) -> Value:
    with translating(function):
        try:
            return view(reading, function, args, options)
        except NeedsCopy:
            call = Call(reading, function, args, options)
            check_native(*call.arrays)
            contents = cast(StandIn, call.built(TABLE[function].built, reading.memory.read))
            copy = reading.memory.new(contents)
    note(reading, function, [*call.arrays, copy], Cost.MOVEMENT)
    return copy


def _as_index(reading: Reading, item: Value) -> Value:
    """With Python's ints for NumPy's, and an array for a list."""
    kind = reading.kind(item)
    if isinstance(item, Host) and issubclass(kind, np.integer):
        return reading.script.call(operator.index, item)
    if kind is slice:
        return Items(slice, [_as_index(reading, each) for each in reading.items(item)])
    return numbers_as_array(reading, item) or item if kind in (list, tuple) else item


def _key_of(reading: Reading, key: Value) -> list[Value]:
    return [
        _as_index(reading, x) for x in (reading.items(key) if reading.kind(key) is tuple else [key])
    ]


def _is_basic(items: list[Value]) -> bool:
    parts = [x for item in items for x in (item.items if isinstance(item, Items) else [item])]
    kinds = int, type(None), type(...)
    return all(isinstance(each, Host) and each.kind in kinds for each in parts)


def _window(reading: Reading, x: Value, key: Value, items: list[Value]) -> Array:
    whole = array_of(reading, x)
    if whole.base.scalar:
        raise NoTranslation("it indexes a scalar")
    call = Call(reading, operator.getitem, (x, Items(tuple, items)), {})
    part = cast(Viewed, call.built(TABLE[operator.getitem].built, Viewed)).array
    return replace(part, making=Making(operator.getitem, (x, key), {}))


def _is_whole(reading: Reading, item: Value) -> bool:
    """Whether it is `:` or `...`."""
    if reading.kind(item) is slice:
        return all(reading.kind(each) is type(None) for each in reading.items(item))
    return reading.kind(item) is type(...)


def _leading_mask(reading: Reading, x: Value, items: list[Value]) -> Array | None:
    """The first item, if it is a mask over the first axes, and the others are no arrays."""
    if not items or reading.kind(items[0]) is not np.ndarray or isinstance(items[0], Selection):
        return None
    mask = array_of(reading, items[0])
    if mask.dtype != bool or not mask.ndim or not _is_basic(items[1:]):
        return None
    return mask if mask.shape == array_of(reading, x).shape[: mask.ndim] else None


def _beyond(reading: Reading, x: Array, axes: int, items: list[Value]) -> Array:
    """A view by the items that follow some first axes."""
    key = Items(tuple, [*[Items(slice, [reading.script.none] * 3)] * axes, *items])
    return _window(reading, x, key, key.items) if items else x


def item_of(reading: Reading, x: Value, key: Value) -> Value:
    with translating(operator.getitem):
        items = _key_of(reading, key)
        if _is_basic(items):
            return _by_numbers(reading, x, key, items)
        if mask := _leading_mask(reading, x, items):
            rows = _beyond(reading, array_of(reading, x), mask.ndim, items[1:])
            if rows.ndim == mask.ndim and not items[1:]:
                return selected(reading, rows, mask)
            if selection := rows_of(reading, rows, mask):
                return selection
        if any(reading.is_array(each) and not array_of(reading, each).ndim for each in items):
            raise Stop("an index is a value that a kernel gives")
    index = Items(tuple, items) if reading.kind(key) is tuple else items[0]
    return step(reading, operator.getitem, (x, index), {})


def _by_numbers(reading: Reading, x: Value, key: Value, items: list[Value]) -> Value:
    is_blind = isinstance(x, Selection) and x.count is None
    if is_blind and items and reading.kind(items[0]) is slice and _is_whole(reading, items[0]):
        assert isinstance(x, Selection)
        shown = _beyond(reading, x.whole, x.mask.ndim, items[1:])
        return view_of(reading, x, reading.memory.read(shown))
    part = _window(reading, x, key, items)
    is_element = not (part.ndim or any(reading.kind(each) is type(...) for each in items))
    return reading.memory.element(part) if is_element else part


def assign(reading: Reading, x: Value, key: Value, value: Value) -> None:
    with translating(operator.setitem):
        items = _key_of(reading, key)
        if _is_basic(items):
            fill(reading, _window(reading, x, key, items), value, operator.setitem)
            return
        target, mask = array_of(reading, x), _leading_mask(reading, x, items)
        value = _converted(reading, value, target)
        if reading.kind(value) in (tuple, list):
            value = numbers_as_array(reading, value, target.dtype) or value
        keeps_axes = mask and _beyond(reading, target, mask.ndim, items[1:]).ndim == target.ndim
        if not (keeps_axes and all(_is_whole(reading, each) for each in items[1:])):
            mask = None
        if mask and is_selected_by(value, reading, target, mask):
            assign_selected(reading, target, mask, value)
            return
        if not mask or array_of(reading, value).ndim > target.ndim - mask.ndim:
            _scatter(reading, target, items, array_of(reading, value))
            return
    step(reading, operator.setitem, (x, items[0], value), {}, target=x)


def _scatter(reading: Reading, target: Array, items: list[Value], source: Array) -> None:
    """`target[items] = source`, as a write to the view whose first axis is the one picked from."""
    memory = reading.memory
    if target.base.scalar or any(
        reading.is_array(x) and not array_of(reading, x).ndim for x in items
    ):
        raise Stop("an index is a value that a kernel gives")
    if source.dtype != target.dtype:
        heed_warnings(reading, operator.setitem, Cost.ELEMENTWISE)
    call = Call(reading, operator.setitem, (target, Items(tuple, items), source), {})

    def picked(given: Sequence[object], _options: object) -> Picking:
        return picking(Viewed(target), given[1])

    places = cast(Picking, call.built(picked, memory.read))
    try:
        rows = cast(Viewed, moveaxis(places.merged, places.first, 0)).array
    except NeedsCopy:
        raise NoTranslation("the axes that it picks from do not lie side by side") from None
    index = traced(strong(places.flat_index(zeros(places.view.shape, BOOL))))
    result = cast(StandIn, scattered(memory.read(rows), index, memory.read(source), places.first))
    call.check_numbers(result)
    call.check_order(target, Cost.MOVEMENT)
    is_sparse = index.size * _FEW < rows.shape[0]
    if is_sparse and target.base.making and result.size * target.dtype.itemsize >= POOLED_BYTES:
        raise SizeStop("the array is better written in place")
    memory.write(rows, result, is_sparse and not target.base.is_changed)
    note(reading, operator.setitem, [source, target], Cost.MOVEMENT)


def _converted(reading: Reading, value: Value, target: Array) -> Value:
    """NumPy converts a number by rules of its own, and they are those of its scalars' types."""
    if isinstance(value, Host) and reading.is_number(value):
        if value.kind is float and target.dtype in (np.float16, np.float32):  # it may underflow
            heed_warnings(reading, operator.setitem, Cost.ELEMENTWISE)
        return reading.script.call(target.dtype.type, value)
    return value


def fill(reading: Reading, target: Array, value: Value, function: Callable[..., object]) -> None:
    """`target[...] = value`, which need not read the target."""
    source = array_of(reading, _converted(reading, value, target))
    is_same = source.base is target.base and source.part is target.part
    if is_same and target.is_writable and are_same(source.layout, target.layout):
        return  # as after `x[key] += 1`
    is_stored = is_same and source.base.host and not source.base.is_changed
    if is_stored and source.ndim and not are_apart(source.layout, target.layout, target.base.dtype):
        raise Stop("NumPy shifts an array in one pass, with no copy")
    if source.dtype != target.dtype:
        heed_warnings(reading, function, Cost.ELEMENTWISE)
    call = Call(reading, operator.setitem, (target, source), {})
    result = cast(StandIn, written(reading.memory.read(source), Viewed(target)))
    call.check_numbers(result)
    call.check_order(target, Cost.ELEMENTWISE)
    reading.memory.write(target, result)
    if target.ndim and target.base.host and target.base.pieces:  # each piece may take a pass
        reading.passes += 1
    note(reading, function, [source, target], Cost.ELEMENTWISE)

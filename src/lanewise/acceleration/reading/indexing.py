"""Views, elements and selections of arrays, and assignments to them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from lanewise.acceleration.reading.context import Reading
from lanewise.acceleration.reading.memory import NeedsCopy, Viewed, are_apart, are_same, spec_of
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.acceleration.reading.selections import assign_selected, selected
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
from lanewise.graph.stand_ins import StandIn
from lanewise.translation.operands import written
from lanewise.translation.table import TABLE, Cost, NoTranslation, named

_RAVELS, _READ_ONLY = named("ravel"), (np.broadcast_to, np.broadcast_arrays)


def view(reading: Reading, function: Callable[..., object], args: Args, options: Options) -> Value:
    """For a call that gives a view, or several. It raises NeedsCopy if it would not."""
    call, making = Call(reading, function, args, options), Making(function, args, options)
    first = array_of(reading, args[0]) if args else None
    if first is None or first.base.scalar or (call.arrays[1:] and function not in _READ_ONLY):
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


def _is_basic(reading: Reading, items: list[Value]) -> bool:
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


def _is_mask_of(reading: Reading, key: Value, x: Value) -> bool:
    if reading.kind(key) is not np.ndarray or isinstance(key, Selection):
        return False
    mask = array_of(reading, key)
    return (
        mask.dtype == bool
        and 0 < mask.ndim == array_of(reading, x).ndim
        and mask.shape == array_of(reading, x).shape
    )


def item_of(reading: Reading, x: Value, key: Value) -> Value:
    with translating(operator.getitem):
        items = _key_of(reading, key)
        if _is_basic(reading, items):
            part = _window(reading, x, key, items)
            is_element = not (part.ndim or any(reading.kind(x) is type(...) for x in items))
            return reading.memory.element(part) if is_element else part
        if _is_mask_of(reading, key, x):
            return selected(reading, array_of(reading, x), array_of(reading, key))
        if any(reading.is_array(each) and array_of(reading, each).dtype == bool for each in items):
            raise NoTranslation("it selects by a mask along some of the axes")
        if any(reading.is_array(each) and not array_of(reading, each).ndim for each in items):
            raise Stop("an index is a value that a kernel gives")
    index = Items(tuple, items) if reading.kind(key) is tuple else items[0]
    return step(reading, operator.getitem, (x, index), {})


def assign(reading: Reading, x: Value, key: Value, value: Value) -> None:
    with translating(operator.setitem):
        items = _key_of(reading, key)
        if _is_basic(reading, items):
            fill(reading, _window(reading, x, key, items), value, operator.setitem)
            return
        is_mask = reading.kind(key) is np.ndarray and array_of(reading, key).dtype == bool
        if not is_mask:
            raise NoTranslation("it writes to chosen elements")
        target = array_of(reading, x)
        if isinstance(value, Selection) and not value.gathered and _is_mask_of(reading, key, x):
            assign_selected(reading, target, array_of(reading, key), value)
            return
        value = _converted(reading, value, target)
    step(reading, operator.setitem, (x, key, value), {}, target=x)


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
    if source.base is target.base and target.is_writable and are_same(source.layout, target.layout):
        return  # as after `x[key] += 1`
    is_stored = source.base is target.base and source.base.host and not source.base.is_changed
    if is_stored and source.ndim and not are_apart(source.layout, target.layout, target.dtype):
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

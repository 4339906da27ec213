"""NumPy's calls that make an array from a shape, a range or a list."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from lanewise.acceleration.reading.context import Reading, is_immutable
from lanewise.acceleration.reading.memory import check_native
from lanewise.acceleration.reading.script import Host
from lanewise.acceleration.reading.steps import Call, array_of, heed_warnings, note, translating
from lanewise.acceleration.reading.trials import memory_order, tiny_like
from lanewise.acceleration.reading.values import (
    Args,
    Array,
    Items,
    Making,
    Options,
    Value,
    is_taken,
)
from lanewise.core.dtypes import NumpyDtype
from lanewise.core.errors import quietly
from lanewise.core.shapes import Shape, within_limits
from lanewise.core.slicing import Window
from lanewise.graph.graph import as_tuple
from lanewise.translation.table import TABLE, Cost, Effect, NoTranslation

Creator = Callable[..., object]


def _size_of(reading: Reading, value: Value) -> int:
    if isinstance(value, Host) and issubclass(value.kind, np.integer):
        value = reading.script.call(int, value)
    if not (isinstance(value, Host) and value.kind is int):
        raise NoTranslation("a size is no int that Python has")
    return reading.arguments.size(value)


def filled(reading: Reading, function: Creator, args: Args, options: Options) -> Array:
    """NumPy's own small array says which dtype, order and element the large one has."""
    with translating(function):
        count = 2 if function in (np.full, np.full_like) else 1
        if not args and "shape" in options:
            args, options = (options["shape"],), {k: v for k, v in options.items() if k != "shape"}
        if len(args) < count or "shape" in options:
            raise NoTranslation("it has such arguments")
        first, fill_value = args[0], args[1] if count == 2 else None
        if TABLE[function].effect is Effect.FILL_LIKE:
            like = array_of(reading, first)
            shape, small = like.shape, tiny_like(like, 3, reading.arguments.memo)
        else:
            extents = reading.items(first) if reading.kind(first) in (tuple, list) else [first]
            shape = within_limits(tuple([_size_of(reading, each) for each in extents]))
            first, small = Items(tuple, [*extents]), (2,) * len(shape)
        if any(extent < 1 for extent in shape):
            raise NoTranslation("it makes no elements")
        rest = [_example_of(reading, fill_value)] if fill_value else []
        rest += map(reading.known, args[count:])
        named = {name: reading.known(each) for name, each in options.items()}
        sample, has_warned = quietly(partial(function, small, *rest, **named))
        assert isinstance(sample, np.ndarray)
        if has_warned or not is_taken(sample.dtype) or sample.ndim != len(shape):
            raise NoTranslation(f"NumPy gives {sample.dtype} of rank {sample.ndim}, or a warning")
        element = _element(reading, function, fill_value, sample.dtype)
        array = _spread(reading, element, shape, memory_order(sample.strides))
    if function in (np.zeros, np.empty):
        array.base.making = Making(function, (first, *args[1:]), options)
    array.base.is_unset = function in (np.empty, np.empty_like)
    reading.has_met_an_array = True
    note(reading, function, [array], Cost.ELEMENTWISE)
    return array


def _example_of(reading: Reading, value: Value) -> object:
    """Of a number. An int's value says which dtype it has."""
    if not isinstance(value, Host) or not issubclass(
        value.kind, int | float | complex | np.number | np.bool_
    ):
        raise NoTranslation("it is not filled with one number that Python has")
    if value.kind is int:
        reading.arguments.size(value)
    return value.example


def _element(reading: Reading, function: Creator, value: Value | None, dtype: NumpyDtype) -> Host:
    script = reading.script
    if value is None:
        return script.constant(dtype.type(1 if function in (np.ones, np.ones_like) else 0))
    assert isinstance(value, Host)
    heed_warnings(reading, function, Cost.ELEMENTWISE)
    if value.kind is float and dtype.kind == "f":
        return script.call(dtype.type, value)
    return script.call(_filling, script.constant(dtype.type), value)


def _filling(kind: type, value: float) -> object:
    return np.full((), value, kind)[()]


def _spread(reading: Reading, element: Host, shape: Shape, order: tuple[int, ...]) -> Array:
    memory = reading.memory
    contents = memory.read(memory.given(element))._through(Window.stretching((), shape))
    return memory.new(contents, order)


def generated(reading: Reading, function: Creator, args: Args, options: Options) -> Value:
    """Such as a range. No trial can be tiny, so its builder checks all its arguments itself."""
    record, memory = TABLE[function], reading.memory
    if not all(reading.kind(each) is int for each in args):
        heed_warnings(reading, function, record.cost)
    with translating(function):
        if "out" in options:
            raise NoTranslation("it has such arguments")
        call = Call(reading, function, args, options)
        check_native(*call.arrays)
        result = call.built(record.built, memory.read)
        arrays = [memory.new(each) for each in as_tuple(result)]
    if all(isinstance(x, Host) and is_immutable(x.kind) for x in (*args, *options.values())):
        for item, array in enumerate(arrays):
            array.base.making = Making(
                function, args, options, item if type(result) is tuple else None
            )
    reading.has_met_an_array = True
    note(reading, function, arrays[:1], Cost.ELEMENTWISE)
    return Items(tuple, [*arrays]) if type(result) is tuple else arrays[0]

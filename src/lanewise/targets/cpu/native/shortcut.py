"""The door's native half: turns a call into a key of bytes, and repeats the launch filed there."""

from __future__ import annotations

import numpy as np

from lanewise.core.dtypes import FLOAT64, INT32, INT64
from lanewise.core.spec import Overlap
from lanewise.targets.cpu.codegen.builder import Function, Module
from lanewise.targets.cpu.codegen.values import POINTER, Number, Value
from lanewise.targets.cpu.native.cpython import (
    ArrayFields,
    data_of,
    drop,
    fastcall,
    hold,
    is_exactly,
    item,
)
from lanewise.targets.cpu.native.runner import FIRST_ARGUMENT_SLOT, RAISED

MOST_SLOTS = 128
_KEY_BYTES = 4096
_DEEPEST = 16
# A value's part of a key opens with one of these, or else is its address, which is even.
_ARRAY, _INT, _FLOAT, _TUPLE, _LIST = range(1, 10, 2)


def emit_shortcut(module: Module) -> None:
    _emit_describe(module)
    _emit_key(module)
    _emit_key_of(module)
    _emit_enter(module)
    _emit_empty(module)


def _emit_describe(module: Module) -> None:
    """`describe(value, at, end, depth)` appends to a key, and gives its new end or else null."""
    f = Function(module, "describe", POINTER, POINTER, POINTER, POINTER, INT64)
    value, start, end, depth = f.arguments
    at = f.variable(start)

    def put(*words: Number) -> None:
        f.give_if(at.value + 8 * len(words) > end, 0)
        for number, word in enumerate(words):
            (at.value + 8 * number).store(word)
        at.value += 8 * len(words)

    with f.when(is_exactly(value, np.ndarray)):
        array = ArrayFields(value)
        put((array.rank << 16 | array.writable) + _ARRAY, array.dtype)
        with f.range(0, array.rank) as axis:
            put(*array.axis(axis))
        f.give(at.value)
    with f.when(is_exactly(value, int)):
        overflow = f.stack(4)
        put(_INT, f.call("PyLong_AsLongLongAndOverflow", INT64, value, overflow))
        f.give_if(overflow.load(INT32).ne(0), 0)
        f.give(at.value)
    with f.when(is_exactly(value, float)):
        put(_FLOAT, f.call("PyFloat_AsDouble", FLOAT64, value))
        f.give(at.value)
    for kind, tag, prefix in ((tuple, _TUPLE, "PyTuple"), (list, _LIST, "PyList")):
        with f.when(is_exactly(value, kind)):
            f.give_if(depth > _DEEPEST, 0)
            length = f.call(f"{prefix}_Size", INT64, value)
            put((length << 16) + tag)
            with f.range(0, length) as index:
                element = f.call(f"{prefix}_GetItem", POINTER, value, index)
                at.value = f.call("describe", POINTER, element, at.value, end, depth + 1)
                f.give_if(at.value.eq(0), 0)
            f.give(at.value)
    put(value)
    f.give(at.value)


def _span(f: Function, array: ArrayFields) -> tuple[Value, Value]:
    low, high = f.variable(array.data), f.variable(array.data + array.itemsize)
    with f.range(0, array.rank) as axis:
        extent, stride = array.axis(axis)
        low.value += ((extent - 1) * stride).min(0)
        high.value += ((extent - 1) * stride).max(0)
    return low.value, high.value


def _emit_key(module: Module) -> None:
    """`key(arguments, count)` gives new bytes, or null. The first argument is `out`."""
    f = Function(module, "key", POINTER, POINTER, INT64)
    arguments, count = f.arguments
    start = f.stack(_KEY_BYTES + 8)
    at, out = f.variable(start), arguments.load(POINTER)
    with f.steps(0, count) as index:
        value = (arguments + index * 8).load(POINTER)
        at.value = f.call("describe", POINTER, value, at.value, start + _KEY_BYTES, 0)
        f.give_if(at.value.eq(0), 0)
        with f.when(is_exactly(out, np.ndarray) & is_exactly(value, np.ndarray)):
            target, source = ArrayFields(out), ArrayFields(value)
            (low, high), (other_low, other_high) = _span(f, target), _span(f, source)
            meet = ((low < other_high) & (other_low < high)).select(
                f.value(Overlap.OTHER), Overlap.NONE
            )
            at.value.store(target.data.eq(source.data).select(f.value(Overlap.SAME_START), meet))
            at.value += 8
    length = at.value.convert(INT64) - start.convert(INT64)
    f.give(f.call("PyBytes_FromStringAndSize", POINTER, start, length))


def _emit_key_of(module: Module) -> None:
    """The builtin `key_of(out, *args)`, which gives None for a call that has no key."""
    f = fastcall(module, "key_of")
    _, arguments, count = f.arguments
    key = f.call("key", POINTER, arguments, count)
    f.give_if(key.ne(0), key)
    f.call_void("PyErr_Clear")
    f.give(hold(f.symbol("none")))


def _emit_enter(module: Module) -> None:
    """The builtin `enter(out, *args)`, whose `self` is (the entries, the slow path)."""
    f = fastcall(module, "enter")
    door, arguments, count = f.arguments
    none = f.symbol("none")

    def go_slowly() -> None:
        f.give(
            f.call(
                "PyObject_Vectorcall", POINTER, item(door, 1), arguments, count, f.value(0, POINTER)
            )
        )

    key = f.call("key", POINTER, arguments, count)
    with f.when(key.eq(0)):
        f.call_void("PyErr_Clear")
        go_slowly()
    entry = f.call("PyDict_GetItem", POINTER, item(door, 0), key)
    drop(key)
    with f.when(entry.eq(0)):
        go_slowly()
    recipe, makers, words, results, finish = (
        item(hold(entry) if at == 0 else entry, at) for at in range(5)
    )
    slots, made = f.stack(8 * MOST_SLOTS), f.stack(8 * MOST_SLOTS)
    slot, alive, outcome = (
        f.variable(slots + 8 * FIRST_ARGUMENT_SLOT),
        f.variable(0),
        f.variable(RAISED),
    )

    def fill(word: Value) -> None:
        slot.value.store(word)
        slot.value += 8

    with f.steps(0, count) as index:
        value = (arguments + index * 8).load(POINTER)
        with f.when(is_exactly(value, np.ndarray)):
            fill(data_of(value))
    wanted = f.call("PyTuple_Size", INT64, makers)
    with f.loop() as go_on_if:
        go_on_if(alive.value < wanted)
        array = f.call("PyObject_CallNoArgs", POINTER, item(makers, alive.value))
        go_on_if(array.ne(0))
        (made + alive.value * 8).store(array)
        alive.value += 1
        fill(data_of(array))
    with f.when(alive.value.eq(wanted)):
        with f.range(0, f.call("PyTuple_Size", INT64, words)) as index:
            fill(f.call("PyLong_AsUnsignedLongLongMask", INT64, item(words, index)))
        outcome.value = f.call("execute", INT64, recipe, slots)
    answer = f.variable(0, POINTER)
    with f.when(outcome.value.eq(0)), f.when(finish.eq(none)) as otherwise:
        out = arguments.load(POINTER)
        answer.value = hold(out.eq(none).select(made, arguments).load(POINTER))
        otherwise()
        given = f.call("PyLong_AsSsize_t", INT64, results)
        answer.value = f.call(
            "PyObject_Vectorcall", POINTER, finish, made, given, f.value(0, POINTER)
        )
    with f.range(0, alive.value) as index:
        drop((made + index * 8).load(POINTER))
    drop(entry)
    f.give_if(outcome.value.eq(0), answer.value)
    # Nothing has been written to the caller's memory, and the slow path words the error.
    with f.when(outcome.value.eq(RAISED)):
        f.give_if(f.call("PyErr_ExceptionMatches", INT32, f.symbol("memory_error")).eq(0), 0)
        f.call_void("PyErr_Clear")
    go_slowly()


def _emit_empty(module: Module) -> None:
    """The builtin `empty()`, whose `self` is (a dtype, the words of a rank, shape and strides)."""
    f = fastcall(module, "empty")
    dtype, layout = item(f.arguments[0], 0), item(f.arguments[0], 1)
    words, null = f.call("PyBytes_AsString", POINTER, layout), f.value(0, POINTER)
    rank, shape = words.load(), words + 8
    described = hold(dtype), rank.convert(INT32), shape, shape + rank * 8
    kind = f.symbol("type_ndarray")
    f.give(f.call("PyArray_NewFromDescr", POINTER, kind, *described, null, f.int32(0), null))

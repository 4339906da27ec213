"""The array of a long list of numbers, such as a loop has appended to."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lanewise.jit.builder import Procedure
from lanewise.jit.values import POINTER, Register
from lanewise.native import cpython
from lanewise.native.cpython import ArrayFields, drop, fastcall, fields, length_of, type_of


class ListConversion(NamedTuple):
    """What the builtin is bound to."""

    #: `np.array` or `np.asarray`, which gets any list of other items.
    general: Callable[..., object]
    empty: Callable[..., object] = np.empty
    int64: type = np.int64
    float64: type = np.float64


@fastcall
def array_of_list(f: Procedure, record: Register, arguments: Register, count: Register) -> None:
    """It is given one list."""
    own, items = fields(record, ListConversion), arguments.load(POINTER)
    with f.when((length := length_of(items)).eq(0)):
        f.give(cpython.call_with(f, own.general, arguments, count))
    kind = type_of(cpython.list_items_of(items).load(POINTER))
    is_int = kind.eq(f.symbol("type_int"))
    is_whole = is_int | kind.eq(own.int64)
    with f.when(is_whole | kind.eq(f.symbol("type_float")) | kind.eq(own.float64)):
        f.give_if((size := f.call("PyLong_FromLongLong", POINTER, length)).eq(0), 0)
        array = cpython.call(f, own.empty, size, is_whole.select(own.int64, own.float64))
        drop(size)
        f.give_if(array.eq(0), 0)
        data, at = ArrayFields(array).data.convert(POINTER), f.variable(0)
        # Making the array may have run the collector, and with it any code.
        with f.when(length_of(items).eq(length)), f.loop() as go_on_if:
            f.give_if(at.value.eq(length), array)
            item = (cpython.list_items_of(items) + at.value * 8).load(POINTER)
            go_on_if(type_of(item).eq(kind))
            with f.when(is_int) as otherwise:
                value, fits = cpython.int_of(f, item)
                go_on_if(fits)
                (data + at.value * 8).store(value)
                otherwise()
                (data + at.value * 8).store(cpython.scalar_data_of(item).load())
            at.value += 1
        drop(array)
    f.give(cpython.call_with(f, own.general, arguments, count))

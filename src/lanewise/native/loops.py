"""What every compiled loop calls: its memory, its polls and its way out.

Note [Holders]
A loop keeps what it makes in a table of *holders*, each with a block of memory and an object. A
value names its holder by one bit of a mask. To make an array, the loop takes the first holder that
no live value names, so nothing is counted or freed as it turns. All go when the loop is left.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from lanewise.core.dtypes import INT32, INT64
from lanewise.core.operating_system import HUGE_PAGES
from lanewise.jit.builder import Module, Procedure, subroutine
from lanewise.jit.host import this_host
from lanewise.jit.loader import Library
from lanewise.jit.values import POINTER, Register
from lanewise.native import cpython
from lanewise.native.cpython import ArrayFields, drop, fields, is_exactly
from lanewise.native.pool import pool_address
from lanewise.native.tiles import enqueue, flush
from lanewise.native.turns import Run, ask, launch
from lanewise.system.host_memory import HUGE_PAGE

HOLDERS, HOLDER_BYTES = 48, 24  # a block, its size and an object
MOST_AXES = 8
_DESCRIPTION_WORDS = 4 + 2 * MOST_AXES


class NativeLoop(NamedTuple):
    """What a loop's builtin is bound to."""

    #: From the site's arguments, those that the loop would be given now, or None.
    recheck: Callable[..., object]
    #: From an exit's number, the work done, its words and any exception, what the site gives.
    leave: Callable[..., object]
    pause: Callable[[], int]  # which gives the number of threads to use
    library: Library  # which stays loaded


@subroutine(POINTER, INT64, gives=POINTER)
def grown(f: Procedure, holder: Register, nbytes: Register) -> None:
    """The holder's new block, or null."""
    f.call_void("PyMem_RawFree", holder.load(POINTER))
    holder.store(block := f.call("PyMem_RawMalloc", POINTER, nbytes))
    (holder + 8).store(block.ne(0).select(nbytes, 0))
    if HUGE_PAGES is not None:  # as NumPy does, since small pages are slow to touch first
        with f.when(block.ne(0) & (nbytes >= 2 * HUGE_PAGE)):
            skipped = -block.convert(INT64) & HUGE_PAGE - 1
            f.call("madvise", INT32, block + skipped, nbytes - skipped, f.int32(HUGE_PAGES))
    f.give(block)


@subroutine(POINTER, POINTER, gives=INT64)
def keep(f: Procedure, holder: Register, owned: Register) -> None:
    old = (holder + 16).load(POINTER)
    (holder + 16).store(owned)
    drop(old)
    f.give(0)


@subroutine(POINTER, gives=INT64)
def may_write(f: Procedure, value: Register) -> None:
    """Not if NumPy would refuse or warn, or if two elements might share an address."""
    array = ArrayFields(value)
    f.give_if(array.writable.eq(0) | cpython.warns_on_write(value), 0)
    with f.range(0, array.rank) as axis:
        extent, stride = array.axis(axis)
        stride, reach = stride.max(-stride), f.variable(array.itemsize)
        with f.range(0, array.rank) as other:
            steps, step = array.axis(other)
            with f.when(other.ne(axis) & (step.max(-step) <= stride)):
                reach.value += (steps - 1) * step.max(-step)
        f.give_if((extent > 1) & (stride < reach.value), 0)
    f.give(1)


@subroutine(POINTER, INT64, POINTER, gives=INT64)
def _described(f: Procedure, arguments: Register, count: Register, words: Register) -> None:
    """Writes what a loop assumes of its arrays, and gives the number of words."""
    end = f.variable(0)

    def note(*values: Register) -> None:
        for value in values:
            (words + end.value * 8).store(value)
            end.value += 1

    with f.range(0, count) as number:
        argument = (arguments + number * 8).load(POINTER)
        with f.when(is_exactly(argument, np.ndarray)):
            array = ArrayFields(argument)
            note(array.data, array.code, array.writable)
            with f.range(0, array.rank.min(MOST_AXES)) as axis:
                note(*array.axis(axis))
    f.give(end.value)


@subroutine(POINTER, POINTER, INT64, INT64, POINTER, gives=INT64)
def poll(f: Procedure, *given: Register) -> None:
    """Lets signal handlers and other threads run. 0 if they raised, or changed what was assumed."""
    record, arguments, count, site_count, run = given
    own = fields(record, NativeLoop)
    flush(f, run)
    before, after = (f.stack(count * (8 * _DESCRIPTION_WORDS)) for _ in range(2))
    length = _described(f, arguments, count, before)
    f.give_if(f.call("PyErr_CheckSignals", INT32) < 0, 0)  # here, its frame is the user's
    threads = cpython.call(f, own.pause)
    f.give_if(threads.eq(0), 0)
    Run(run).threads = f.call("PyLong_AsLongLong", INT64, threads)
    drop(threads)
    again = cpython.call_with(f, own.recheck, arguments, site_count)
    f.give_if(again.eq(0), 0)
    is_same = f.variable(again.ne(f.symbol("none")))
    with f.when(is_same.value), f.range(0, count) as number:
        is_same.value &= cpython.item(again, number).eq((arguments + number * 8).load(POINTER))
    drop(again)
    is_same.value &= _described(f, arguments, count, after).eq(length)
    with f.when(is_same.value), f.range(0, length) as number:
        is_same.value &= (before + number * 8).load().eq((after + number * 8).load())
    f.give(is_same.value.convert(INT64))


def _taken_exception(f: Procedure) -> Register:
    """A new reference to the one that has been raised, which then no longer is, or to None."""
    kind, value, traceback = parts = [f.stack(8) for _ in range(3)]
    f.call_void("PyErr_Fetch", *parts)
    taken = f.variable(0, POINTER)
    with f.when(kind.load(POINTER).eq(0)) as otherwise:
        taken.value = cpython.hold(f.symbol("none"))
        otherwise()
        f.call_void("PyErr_NormalizeException", *parts)
        with f.when(traceback.load(POINTER).ne(0)):
            f.call("PyException_SetTraceback", INT32, value.load(POINTER), traceback.load(POINTER))
        drop(kind.load(POINTER))
        drop(traceback.load(POINTER))
        taken.value = value.load(POINTER)
    return taken.value


@subroutine(POINTER, INT64, INT64, POINTER, INT64, POINTER, gives=POINTER)
def leave(
    f: Procedure,
    record: Register,
    number: Register,
    work: Register,
    words: Register,
    nbytes: Register,
    holders: Register,
) -> None:
    """If Ctrl-C lands in the Python that builds the exit, that is called again with it."""
    given = [f.call("PyLong_FromLongLong", POINTER, each) for each in (number, work)]
    given.append(cpython.new_bytes(words, nbytes))
    answer = f.variable(0, POINTER)
    with f.when(given[0].ne(0) & given[1].ne(0) & given[2].ne(0)), f.loop() as go_on_if:
        error = _taken_exception(f)
        answer.value = cpython.call(f, fields(record, NativeLoop).leave, *given, error)
        drop(error)
        go_on_if(answer.value.eq(0) & error.eq(f.symbol("none")))
    for each in given:
        drop(each)
    with f.when(holders.ne(0)), f.range(0, HOLDERS * HOLDER_BYTES, HOLDER_BYTES) as offset:
        block, _, held = (holders + offset).words(3, POINTER)
        with f.when(block.ne(0) | held.ne(0)):
            f.call_void("PyMem_RawFree", block)
            drop(held)
    f.give(answer.value)


@cache
def addresses() -> dict[str, int]:
    """Of the functions above, and of the data that a loop may name."""
    module = Module(this_host())
    for each in grown, keep, may_write, poll, leave, ask, launch, enqueue, flush:
        each.add_to(module)
    data = cpython.DATA | {"pool": pool_address()}
    return cpython.DATA | Library(module, data).keep().addresses

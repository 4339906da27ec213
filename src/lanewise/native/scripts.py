"""Runs the scripts that guard a compiled region, launch it, and build what it hands back.

Note [Scripts]
A script is straight-line code on Python objects. Its *slots* start with the call's arguments, and
each step that gives an object fills the next. A step is the words

    action, detail, count, operand, ...

For `x * (rate / 2)`, where `x` and `rate` are slots 0 and 1:

    IS_ARRAY  0                  float64, of rank 1
    HAS_TYPE  1, float
    CALL      truediv, 1, 2      slot 2
    HAS_TYPE  2, float
    LAUNCH    kernels, 0, 2      slot 3
    GIVE      3

Arithmetic on Python's numbers is CPython's own, so it cannot differ. Nothing before the launch has
an effect. So a check that does not hold, or a step that raises, merely *fails* the script, and the
next version is tried.
"""

from __future__ import annotations

import numpy as np

from lanewise.core.dtypes import BOOL, INT32, INT64
from lanewise.jit.builder import Procedure, subroutine
from lanewise.jit.values import POINTER, Register
from lanewise.native import cpython
from lanewise.native.cpython import ArrayFields, drop, fields, hold, is_exactly, item
from lanewise.native.records import MOST_SLOTS, Action, Countdown, NativeSite
from lanewise.system.host_memory import Lease


@cpython.fastcall
def site(f: Procedure, record: Register, arguments: Register, count: Register) -> None:
    """It is bound to a NativeSite, and gives what the first script that does not fail gives."""
    own = fields(record, NativeSite)
    versions = cpython.take(own.versions, f.symbol("none"))
    with f.range(0, cpython.length_of(versions)) as number:
        script = cpython.bytes_of(item(item(versions, number), 0))
        answer = _run_script(f, script, arguments, count)
        with f.when(answer.ne(0) | cpython.has_raised(f)):
            drop(versions)
            f.give(answer)
    drop(versions)
    f.give(cpython.call_with(f, own.cold, arguments, count))


@subroutine(POINTER, POINTER, INT64, gives=POINTER)
def _run_script(f: Procedure, script: Register, arguments: Register, count: Register) -> None:
    """It opens with its counts of slots and of operands. Null with no exception is a failure."""
    slot_count, most_operands = script.words(2)
    slots, given = f.stack(slot_count * 8), f.stack(most_operands * 8)
    f.copy_words(slots, arguments, count)
    step, filled = f.variable(script + 16), f.variable(count)
    answer, is_launched = f.variable(0, POINTER), f.variable(0, BOOL)
    with f.loop() as go_on_if:
        action, detail, length = step.value.words(3)
        with f.range(0, length) as number:
            word = (step.value + 24 + number * 8).load()
            is_slot = word < MOST_SLOTS
            place = is_slot.select(slots + word * 8, step.value + 24 + number * 8)
            (given + number * 8).store(place.load(POINTER))
        step.value += 24 + length * 8
        first = given.load(POINTER)
        for each in f.switch(action, list(Action)):
            if each is Action.GIVE:
                answer.value = hold(first)
                go_on_if(f.value(0, BOOL))
            elif each is Action.DECLINE_IF_FALSE:
                is_false = first.eq(f.symbol("false"))
                with f.when(is_false):
                    answer.value = hold(f.symbol("none"))
                go_on_if(~is_false)
            elif each < Action.GIVE:
                go_on_if(_holds(f, each, detail, given))
            else:
                if each is Action.LAUNCH:
                    is_launched.value = 1
                made = _made(f, each, detail, given, length)
                go_on_if(made.ne(0))
                (slots + filled.value * 8).store(made)
                filled.value += 1
                if each is Action.LAUNCH:
                    go_on_if(made.ne(f.symbol("none")))
    with f.when(answer.value.eq(0) & ~is_launched.value):
        cpython.recovers(f)
    with f.range(count, filled.value) as number:
        drop((slots + number * 8).load(POINTER))
    f.give(answer.value)


def _holds(f: Procedure, action: Action, detail: Register, given: Register) -> Register:
    first, second = given.words(2, POINTER)
    if action is Action.IS:
        return first.eq(second)
    if action is Action.IS_NOT:
        return first.ne(second)
    if action is Action.HAS_TYPE:
        return cpython.type_of(first).eq(second)
    if action is Action.HAS_TYPE_IN:
        return f.call("PySet_Contains", INT32, second, cpython.type_of(first)) > 0
    holds = f.variable(is_exactly(first, np.ndarray))
    with f.when(holds.value):
        holds.value = ArrayFields(first).code.eq(detail)
    return holds.value


def _made(
    f: Procedure, action: Action, detail: Register, given: Register, count: Register
) -> Register:
    """A new reference, or null."""
    first, second = given.words(2, POINTER)
    match action:
        case Action.GLOBALS | Action.BUILTINS:
            return hold(f.call(f"PyEval_Get{action.name.title()}", POINTER))
        case Action.LOOK_UP:
            return _or_absent(f, cpython.take(first, second))
        case Action.MEMBER:
            return _or_absent(f, cpython.member_of(first, second))
        case Action.ATTRIBUTE:
            return f.call("PyObject_GetAttr", POINTER, first, second)
        case Action.ITEM:
            return hold(item(first, detail))
        case Action.FIELD:
            return _or_absent(f, hold((first + detail).load(POINTER)))
        case Action.EXTENT:
            return f.call("PyLong_FromLongLong", POINTER, ArrayFields(first).axis(detail)[0])
        case Action.MEETS:
            return hold(_meeting(f, first, second))
        case Action.TUPLE:
            return cpython.objects(f, given, count)
        case Action.TALLY:
            return _tallied(f, detail.convert(POINTER), first)
        case Action.REMEMBERED:
            return _remembered(f, *given.words(4, POINTER))
    return cpython.call_with(f, first, given + 8, count - 1)


@subroutine(POINTER, POINTER, gives=POINTER)
def _tallied(f: Procedure, place: Register, function: Register) -> None:
    _, start, within, last_seen = place.words(len(Countdown._fields_))
    with f.when(within.ne(0)), f.when((seen := within.convert(POINTER).load()).ne(last_seen)):
        place.store(start)
        (place + 24).store(seen)
    place.store(left := place.load() - 1)
    with f.when(left > 0):
        f.give(hold(f.symbol("none")))
    f.give(cpython.call(f, function))


def _or_absent(f: Procedure, found: Register) -> Register:
    answer = f.variable(found)
    with f.when(found.eq(0)), f.when(~cpython.has_raised(f)):
        answer.value = hold(f.symbol("absent"))
    return answer.value


@subroutine(*[POINTER] * 4, gives=POINTER)
def _remembered(
    f: Procedure, memory: Register, function: Register, first: Register, sequence: Register
) -> None:
    """The memory's None has the last answer, `first`, and the items that the sequence had."""
    items = f.call("PySequence_Tuple", POINTER, sequence)
    f.give_if(items.eq(0), 0)
    last = cpython.take(memory, f.symbol("none"))
    count = cpython.length_of(items)
    is_same = f.variable((count + 2).eq(cpython.length_of(last)) & item(last, 1).eq(first))
    with f.when(is_same.value), f.range(0, count) as number:
        is_same.value &= item(items, number).eq(item(last, number + 2))
    answer = f.variable(0, POINTER)
    with f.when(is_same.value) as otherwise:
        answer.value = hold(item(last, 0))
        otherwise()
        answer.value = cpython.call(f, function, first, items)
    drop(last)
    drop(items)
    f.give(answer.value)


@subroutine(POINTER, POINTER, gives=POINTER)
def _meeting(f: Procedure, first: Register, second: Register) -> None:
    """Memory that NumPy does not own may be mapped twice, so its addresses say nothing."""
    f.give_if((_is_foreign(f, first) & _is_foreign(f, second)).ne(0), f.symbol("none"))
    (low, high), (other_low, other_high) = _span(f, first), _span(f, second)
    f.give(((low < other_high) & (other_low < high)).select(f.symbol("true"), f.symbol("false")))


@subroutine(POINTER, gives=INT64)
def _is_foreign(f: Procedure, array: Register) -> None:
    owner = f.variable(array)
    with f.loop():
        f.give_if(cpython.owns_data(owner.value), 0)
        owner.value = cpython.base_of(owner.value)
        f.give_if(owner.value.eq(0), 1)
        f.give_if(is_exactly(owner.value, Lease), 0)
        f.give_if(~is_exactly(owner.value, np.ndarray), 1)


def _span(f: Procedure, value: Register) -> tuple[Register, Register]:
    array = ArrayFields(value)
    low, high = f.variable(array.data), f.variable(array.data + array.itemsize)
    with f.range(0, array.rank) as axis:
        extent, stride = array.axis(axis)
        low.value += ((extent - 1) * stride).min(0)
        high.value += ((extent - 1) * stride).max(0)
    return low.value, high.value

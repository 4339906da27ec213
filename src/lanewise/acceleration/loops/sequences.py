"""Lists and long tuples. They stay Python's own objects, and are read and changed in place."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable

from lanewise.acceleration.loops import objects
from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.integers import position_in
from lanewise.acceleration.loops.objects import check_made, form_of_value
from lanewise.acceleration.loops.values import (
    Hint,
    Items,
    Number,
    Scalar,
    Sequence,
    Value,
    expected,
    found_in,
    known,
)
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.core.dtypes import INT32, DType
from lanewise.jit.values import POINTER, Register
from lanewise.native import cpython

_MOST_FORMS = 3
_LONGEST_REPEATED = 1 << 20


def length_of(sequence: Sequence) -> Register:
    return cpython.length_of(sequence.address)


def _slot(sequence: Sequence, position: Register) -> Register:
    first = cpython.list_items_of if sequence.kind is list else cpython.items_of
    return first(sequence.address) + position * 8


def forms_in(e: Emitter, sequence: Sequence) -> list[Hashable]:
    """That of its first item when the loop was entered, and those that the loop stores in it."""
    origin, script = sequence.origin.fact, e.script
    if isinstance(origin, Host):
        e.guesses.add(guess := script.asked(objects.form_of_items, origin))
        _note(e, origin, script.guard_identity(guess))
    seen = e.forms.values() if origin is None else [e.forms.get(origin, {}), e.forms.get(None, {})]
    return [*{form: None for forms in seen for form in forms}][:_MOST_FORMS]


def _note(e: Emitter, origin: Hashable, form: Hashable) -> None:
    forms = e.forms.setdefault(origin, {})
    if form is not None and form not in forms and len(forms) < _MOST_FORMS:
        forms[form], e.has_learnt = None, True


def item_at(e: Emitter, sequence: Sequence, position: Register) -> Value:
    address = _slot(sequence, position).load(POINTER)
    for form in forms_in(e, sequence):
        if e.decide(objects.has_form(e, address, form)):
            return objects.unboxed(e, address, form)
    raise Stop("an item has another type")


def reader_of_numbers(e: Emitter, sequence: Sequence) -> Callable[[Register], Number]:
    """For a sequence whose items all have the dtype of its first."""
    e.check(length_of(sequence) > 0, "a list is empty")
    dtype = expected(item_at(e, sequence, e.value(0)), Number).dtype

    def read(position: Register) -> Number:
        address = _slot(sequence, position).load(POINTER)
        e.check(objects.has_form(e, address, dtype), "an item has another type")
        return expected(objects.unboxed(e, address, dtype), Number)

    return read


def item_of(e: Emitter, sequence: Sequence, index: Value) -> Value:
    return item_at(e, sequence, position_in(e, index, length_of(sequence)))


def _leave_shared_nans(e: Emitter, value: Value) -> None:
    """Each store makes a new object, which is right for a NaN only if nothing else has it."""
    floats = [x for x in found_in(value, Number) if x.dtype.is_float and not x.marker]
    kept = Counter(x.value.name for x in (*floats, *found_in(e.hooks.kept(), Number)))
    for real in (each.value for each in floats):
        is_a_number = known(real) is not None and not math.isnan(known(real))
        if not is_a_number and (real.name not in e.fresh or kept[real.name] > 1):
            e.check(real.eq(real), objects.NAN_IN_A_LIST)


def _stored(e: Emitter, target: Sequence, value: Value) -> Register:
    """A new reference, for a list."""
    if target.kind is not list:
        raise Stop("Python raises there")
    _note(e, target.origin.fact, form_of_value(e, value))
    _leave_shared_nans(e, value)
    e.will_write()
    check_made(e, (made := objects.boxed(e, value)).ne(0))
    return made


def append(e: Emitter, target: Sequence, value: Value) -> None:
    made = _stored(e, target, value)
    length = length_of(target)
    with e.when(length >= cpython.capacity_of(target.address), rarely=True) as otherwise:
        status = e.call("PyList_Append", INT32, target.address, made)
        cpython.drop(made)
        check_made(e, status.eq(0))
        otherwise()
        _slot(target, length).store(made)
        cpython.set_length(target.address, length + 1)


def store(e: Emitter, target: Sequence, index: Value, value: Value) -> None:
    """Dropping the old item must run no code, so that has to be a number."""
    slot = _slot(target, position_in(e, index, length_of(target)))
    old, is_number = slot.load(POINTER), e.flag(False)
    for form in *forms_in(e, target), form_of_value(e, value):
        if isinstance(form, DType):
            is_number |= objects.has_form(e, old, form)
    e.check(is_number, "it replaces an item that is no number")
    slot.store(_stored(e, target, value))
    cpython.drop(old)


def pop(e: Emitter, target: Sequence, index: Value) -> Value:
    position = position_in(e, index, length_of(target))
    item = item_at(e, target, position)
    if not isinstance(item, Scalar | Items):
        raise Stop("the item may be dropped, which could run a finaliser")
    e.will_write()
    null = e.value(0, POINTER)
    check_made(
        e, e.call("PyList_SetSlice", INT32, target.address, position, position + 1, null).eq(0)
    )
    return item


def new_list(e: Emitter, items: Items, origin: Hashable) -> Sequence:
    if cpython.IS_FREE_THREADED:
        raise Stop("another thread may change a list at any moment")
    for each in items.items:
        _note(e, origin, form_of_value(e, each))
    _leave_shared_nans(e, items)
    address, holder = e.keep(lambda: objects.filled(e, "PyList", items.items))
    check_made(e, address.ne(0))
    return Sequence(list, address, holder, Hint(origin))


def repeated(e: Emitter, sequence: Sequence, times: Register) -> Sequence:
    e.check_below(times, _LONGEST_REPEATED, "it makes a long list")

    def repeat() -> Register:
        with cpython.uncollected(e):
            made = e.call("PySequence_Repeat", POINTER, sequence.address, times)
        return made

    address, holder = e.keep(repeat)
    check_made(e, address.ne(0))
    e.spend(times)
    return sequence._replace(address=address, holder=holder)

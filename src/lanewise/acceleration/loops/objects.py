"""Python's objects, read and made as the loop runs."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cache
from typing import Any

import numpy as np

from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.values import (
    NO_HINT,
    PYTHONS,
    Complex,
    Hint,
    Items,
    Number,
    Scalar,
    Sequence,
    Value,
    View,
    described,
    expected,
    null,
)
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.core.dtypes import BOOL, COMPLEX64, COMPLEX128, FLOAT64, INT32, INT64, REALS, DType
from lanewise.jit.values import POINTER, Register
from lanewise.native import cpython

#: NumPy's scalar types that a loop computes with.
SCALARS: dict[type, DType] = {x.numpy.type: x for x in REALS if not x.is_half}
#: With those that it takes one at a time, and never in a formula.
ELEMENTS = SCALARS | {x.numpy.type: x for x in (COMPLEX64, COMPLEX128)}
_OF_NUMBERS = ELEMENTS | {kind: dtype for dtype, kind in PYTHONS.items()}
NAN_IN_A_LIST = "a list has a NaN, which `in` knows by its identity"
_MOST_FIELDS, _DEEPEST = 8, 3


def view_of(e: Emitter, address: Register, dtype: DType, rank: int, holder: Register) -> View:
    array = cpython.ArrayFields(address)
    shape, strides = zip(*(array.axis(e.value(axis)) for axis in range(rank)), strict=True)
    is_writable = e.call("may_write", INT64, address).ne(0)
    data, bounds = array.data.convert(POINTER), (NO_HINT,) * rank
    return View(dtype, data, shape, strides, bounds, is_writable, address, e.flag(True), holder)


def form_of_object(item: Any, depth: int = _DEEPEST) -> Any:
    """A *form* is what a loop expects of an item: a DType, or a kind and its details."""
    kind = type(item)
    if kind is np.ndarray and item.dtype.type in ELEMENTS and item.dtype.isnative:
        is_plain = 0 < item.ndim <= _DEEPEST and item.dtype.metadata is None
        return (kind, ELEMENTS[item.dtype.type], item.ndim) if is_plain else None
    if kind is list and depth:
        return kind, form_of_object(item[0], depth - 1) if item else None
    if kind is tuple and depth and len(item) <= _MOST_FIELDS:
        return kind, *(form_of_object(each, depth - 1) for each in item)
    return _OF_NUMBERS.get(kind)


_interned = cache(lambda form: form)


def form_of_items(sequence: list[object] | tuple[object, ...]) -> object:
    """By the first. Equal forms are one object, which a guard can compare."""
    return _interned(form_of_object(sequence[0]) if sequence else None)


def form_of_value(e: Emitter, value: Value) -> Hashable:
    if isinstance(value, Items):
        return tuple, *(form_of_value(e, each) for each in value.items)
    if isinstance(value, Sequence) and value.kind is list:
        forms = e.forms.get(value.origin.fact, ())
        return list, next((each for each in forms if isinstance(each, DType)), None)
    return value.dtype if isinstance(value, Scalar) else None


def has_form(e: Emitter, address: Register, form: Any) -> Register:
    """As far as its own type tells."""
    kind = cpython.type_of(address)
    if not isinstance(form, DType):
        return kind.eq(e.address_of(form[0]))
    is_numpys = kind.eq(e.address_of(form.numpy.type))
    return is_numpys | kind.eq(e.address_of(PYTHONS[form])) if form in PYTHONS else is_numpys


def unboxed(e: Emitter, address: Register, form: Any) -> Value:
    """Of an object that `has_form`."""
    if isinstance(form, DType) and form.is_complex:
        is_numpy = cpython.type_of(address).ne(e.address_of(complex))
        real, imag = parts_at(cpython.scalar_data_of(address), form)
        e.check(real.eq(real) & imag.eq(imag), NAN_IN_A_LIST)
        return Complex(Number(real, is_numpy), Number(imag, is_numpy))
    if isinstance(form, DType):
        return _unboxed_number(e, address, form)
    kind, *details = form
    if kind is tuple:
        e.check(cpython.length_of(address).eq(len(details)), "an item has another length")
        items = []
        for at, each in enumerate(details):
            if each is None:
                raise Stop("an item holds more than numbers")
            e.check(has_form(e, cpython.item(address, at), each), "an item has another type")
            items.append(unboxed(e, cpython.item(address, at), each))
        return Items(tuple, tuple(items))
    _, holder = e.keep(lambda: cpython.hold(address))
    if kind is list:
        e.forms.setdefault(form, dict.fromkeys(filter(None, details)))
        return Sequence(list, address, holder, Hint(form))
    dtype, rank = details
    code = cpython.array_code(np.empty((0,) * rank, dtype.numpy))
    e.check(cpython.ArrayFields(address).code.eq(code), "an item has another dtype or rank")
    return view_of(e, address, dtype, rank, holder)


def parts_at(address: Register, dtype: DType) -> tuple[Register, Register]:
    return address.load(dtype.part), (address + dtype.part.size).load(dtype.part)


def store_parts(address: Register, parts: tuple[Register, Register]) -> None:
    address.store(parts[0])
    (address + parts[0].dtype.size).store(parts[1])


def _unboxed_number(e: Emitter, address: Register, dtype: DType) -> Number:
    data = cpython.scalar_data_of(address)
    if dtype.is_float:
        real = data.load(dtype)
        e.check(real.eq(real), NAN_IN_A_LIST)
    if dtype not in PYTHONS:
        return e.numpys(data.load(dtype))
    is_numpy = cpython.type_of(address).ne(e.address_of(PYTHONS[dtype]))
    if dtype is FLOAT64:
        return Number(data.load(dtype), is_numpy)
    if dtype is BOOL:
        return Number(address.eq(e.symbol("true")) | address.eq(e.address_of(np.True_)), is_numpy)
    value = e.variable(0)
    with e.when(is_numpy) as otherwise:
        value.value = data.load()
        otherwise()
        value.value, fits = cpython.int_of(e, address)
        e.check(fits, "an int has over 64 bits")
    return Number(value.value, is_numpy)


def boxed(e: Emitter, value: Value) -> Register:
    """A new reference, or null if memory has run out."""
    if isinstance(value, Host | Sequence):
        return cpython.hold(e.argument(value) if isinstance(value, Host) else value.address)
    if isinstance(value, Number):
        return boxed(e, value.marker) if value.marker else _boxed_number(e, value)
    if isinstance(value, Complex):
        kind = value.is_numpy.select(e.address_of(value.dtype.numpy.type), e.address_of(complex))
        made = e.call("PyType_GenericAlloc", POINTER, kind, 0)
        with e.when(made.ne(0)):
            store_parts(cpython.scalar_data_of(made), (value.real.value, value.imag.value))
        return made
    if not (isinstance(value, Items) and value.kind is tuple):
        raise Stop(f"only Python can make an object of {described(value)}")
    return filled(e, "PyTuple", value.items)


def filled(e: Emitter, kind: str, items: tuple[Value, ...]) -> Register:
    """A new "PyTuple" or "PyList", or null."""
    made, whole = [boxed(e, each) for each in items], e.variable(0, POINTER)
    exists = e.flag(True)
    for each in made:
        exists &= each.ne(0)
    with e.when(exists), cpython.uncollected(e):
        whole.value = e.call(f"{kind}_New", POINTER, len(made))
    with e.when(whole.value.ne(0)) as otherwise:
        for at, each in enumerate(made):
            e.call(f"{kind}_SetItem", INT32, whole.value, at, each)
        otherwise()
        for each in made:
            cpython.drop(each)
    return whole.value


def _boxed_number(e: Emitter, number: Number) -> Register:
    value, dtype = number.value, number.dtype
    if dtype is BOOL:
        numpys = value.select(e.address_of(np.True_), e.address_of(np.False_))
        pythons = value.select(e.symbol("true"), e.symbol("false"))
        return cpython.hold(number.is_numpy.select(numpys, pythons))
    made = e.variable(0, POINTER)
    with e.when(number.is_numpy) as otherwise:
        made.value = e.call("PyType_GenericAlloc", POINTER, e.address_of(dtype.numpy.type), 0)
        with e.when(made.value.ne(0)):
            cpython.scalar_data_of(made.value).store(value)
        otherwise()
        if dtype in PYTHONS:
            maker = "PyFloat_FromDouble" if dtype is FLOAT64 else "PyLong_FromLongLong"
            made.value = e.call(maker, POINTER, value)
    return made.value


def check_made(e: Emitter, is_made: Register) -> Register:
    """After a call of Python's that has failed, Python makes it again, and raises."""
    with e.when(~is_made, rarely=True):
        cpython.recovers(e)
    e.check(is_made)
    return is_made


def called(function: object, dtype: DType, e: Emitter, /, *args: Value) -> Value:
    """A built-in function that has no effect and runs none of the user's code."""
    given = [
        each if isinstance(each, Sequence | Complex) else expected(each, Number) for each in args
    ]

    def call() -> Register:
        packed, result = boxed(e, Items(tuple, tuple(given))), e.variable(null(e))
        with e.when(packed.ne(0)):
            result.value = e.call("PyObject_CallObject", POINTER, e.address_of(function), packed)
        cpython.drop(packed)
        return result.value

    result, _ = e.keep(call)
    check_made(e, result.ne(0))
    e.check(has_form(e, result, dtype), "its result has another type")
    e.spend(32)
    return unboxed(e, result, dtype)

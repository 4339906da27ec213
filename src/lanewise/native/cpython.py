"""Python's and NumPy's objects as generated code sees them, and builtins made from that code."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy._core.multiarray import _ARRAY_API

from lanewise.core.dtypes import BOOL, INT32, INT64, SIGNED, UINT32, NumpyDtype
from lanewise.core.errors import DeviceError
from lanewise.jit.builder import Procedure, subroutine
from lanewise.jit.values import POINTER, Number, Register
from lanewise.system.dlpack import capsule_pointer
from lanewise.system.host_memory import Array, Lease

Address = TypeVar("Address", int, Register)

_HEAD = object.__basicsize__
_TYPE = _HEAD - 8
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(_HEAD, _HEAD + 56, 8)
_DTYPE_CODE, _ITEMSIZE, _METADATA = _HEAD + 8, _HEAD + 24, _HEAD + 40
_LENGTH, _LIST_ITEMS, _CAPACITY = _HEAD, _HEAD + 8, _HEAD + 16
_TUPLE_ITEMS, _BYTES = tuple.__basicsize__, bytes.__basicsize__ - 1
_OWNS_DATA, _WRITABLE, _WARNS_ON_WRITE = 0x4, 0x400, -1 << 31
#: In `enumerate`, `zip`, and the iterators of sequences.
ITERATOR_POSITION, ITERATED = _HEAD, _HEAD + 8
_LONG = SIGNED[ctypes.sizeof(ctypes.c_long)]
#: Before 3.12, a range's iterator starts with a count of its turns, and never changes its start.
_COUNTS_TURNS = sys.version_info < (3, 12)
#: From 3.12 on, an int's count of digits shares a word with its sign and a flag.
_SIZE_AND_SIGN, _ONE_DIGIT = (-1, 1) if sys.version_info < (3, 12) else (~4, 8)
_DIGITS = _HEAD + 8
_FASTCALL, _KEYWORDS = 0x80, 0x2
#: Built without the GIL, so that a borrowed reference may die at any moment.
IS_FREE_THREADED = "free-threading" in sys.version

_NEW_FROM_DESCR, _SET_BASE = 94, 282  # places in NumPy's C interface, which never change


def _numpy_function(place: int) -> int:
    table = capsule_pointer(_ARRAY_API, None)
    return ctypes.c_size_t.from_address(table + 8 * place).value


_TYPES = np.ndarray, bool, bytes, int, float, complex, tuple, list, dict
#: Addresses that differ from process to process, and so stay out of cached code.
DATA = {
    **{f"type_{kind.__name__}": id(kind) for kind in _TYPES},
    "none": id(None),
    "true": id(True),
    "false": id(False),
    "type_Lease": id(Lease),
    "PyArray_NewFromDescr": _numpy_function(_NEW_FROM_DESCR),
    "exception": id(Exception),
}


def check_layouts() -> None:
    """Stop unless Python's and NumPy's objects are laid out as the code below reads them."""
    probe = np.empty((3, 10), np.int16)[:, ::2]
    pair, listed, text, scalar = (None, probe), [probe], bytes(range(8, 16)), np.int64(-77)
    tagged, digit = np.dtype(float, metadata={"key": 0}), 1 << 29

    def word(address: int, kind: type[ctypes._SimpleCData[int]] = ctypes.c_int64) -> int:
        return kind.from_address(address).value

    start, walking, counting = id(probe), iter(listed), iter(range(5, 26, 3))
    numbered, zipped = enumerate(walking, 7), zip(counting, strict=False)
    if not (
        ctypes.sizeof(ctypes.c_void_p) == 8
        and word(start + _TYPE) == id(np.ndarray)
        and word(start + _DATA) == probe.ctypes.data
        and word(start + _RANK, ctypes.c_int32) == 2
        and word(start + _BASE) == id(probe.base)
        and word(id(probe.dtype) + _METADATA) == 0
        and word(id(tagged) + _METADATA) != 0
        and word(start + _DTYPE) == id(probe.dtype)
        and word(start + _FLAGS, ctypes.c_int32) == probe.flags.num
        and word(id(probe.dtype) + _ITEMSIZE) == 2
        and word(id(probe.dtype) + _DTYPE_CODE) >> 32 == probe.dtype.num
        and word(id(probe.dtype) + _DTYPE_CODE) >> 16 & 0xFF == ord("=")
        and word(id(scalar) + _HEAD) == scalar
        and word(id(digit) + _LENGTH) & _SIZE_AND_SIGN == _ONE_DIGIT
        and word(id(digit) + _DIGITS, ctypes.c_int32) == digit
        and [word(id(each) + _LENGTH) for each in (pair, listed, text)] == [2, 1, 8]
        and word(id(pair) + _TUPLE_ITEMS + 8) == word(word(id(listed) + _LIST_ITEMS)) == start
        and word(id(listed) + _CAPACITY) == 1
        and word(id(numbered) + ITERATOR_POSITION) == 7
        and word(id(numbered) + ITERATED) == id(walking)
        and word(id(walking) + ITERATED) == id(listed)
        and word(word(id(zipped) + ITERATED) + _TUPLE_ITEMS) == id(counting)
        and (ctypes.c_long * 3).from_address(_range_fields(id(counting)))[:] == [5, 3, 7]
        and word(id(text) + _BYTES) == int.from_bytes(text, "little")
        and (word(word(start + _SHAPE) + 8), word(word(start + _STRIDES) + 8)) == (5, 4)
    ):
        raise DeviceError(
            f"the cpu back end needs 64-bit CPython and NumPy 2, not {np.__version__}"
        )


def _range_fields(iterator: Address) -> Address:
    return iterator + (_HEAD + _LONG.size if _COUNTS_TURNS else _HEAD)


def range_state(iterator: Register) -> tuple[Register, Register, Register]:
    """Its next number, its step, and how many are left."""
    places = (_range_fields(iterator) + _LONG.size * number for number in range(3))
    start, step, length = (place.load(_LONG).convert(INT64) for place in places)
    if not _COUNTS_TURNS:
        return start, step, length
    turns = (iterator + _HEAD).load(_LONG).convert(INT64)
    return start + turns * step, step, length - turns


def set_range_state(iterator: Register, start: Register, left: Register) -> None:
    _range_fields(iterator).store(start.convert(_LONG))
    (_range_fields(iterator) + 2 * _LONG.size).store(left.convert(_LONG))
    if _COUNTS_TURNS:
        (iterator + _HEAD).store(iterator.code.value(0, _LONG))


def type_of(value: Register) -> Register:
    return (value + _TYPE).load(POINTER)


def is_exactly(value: Register, kind: type) -> Register:
    return type_of(value).eq(value.code.symbol(f"type_{kind.__name__}"))


def int_of(f: Procedure, number: Register) -> tuple[Register, Register]:
    """An int's value, and whether that fits. Most have one digit, and are not negative."""
    value, fits = f.variable((number + _DIGITS).load(UINT32).convert(INT64)), f.variable(1, BOOL)
    with f.when(((number + _LENGTH).load() & _SIZE_AND_SIGN).ne(_ONE_DIGIT)):
        value.value = f.call("PyLong_AsLongLongAndOverflow", INT64, number, overflow := f.stack(4))
        fits.value = overflow.load(INT32).eq(0)
    return value.value, fits.value


def length_of(sequence: Register) -> Register:
    """Of a tuple, a list or bytes."""
    return (sequence + _LENGTH).load()


def capacity_of(items: Register) -> Register:
    """Of a list, on a Python with the GIL."""
    return (items + _CAPACITY).load()


def set_length(items: Register, length: Register) -> None:
    """Of a list, within its capacity."""
    (items + _LENGTH).store(length)


def items_of(sequence: Register) -> Register:
    """The address of a tuple's items."""
    return sequence + _TUPLE_ITEMS


def list_items_of(sequence: Register) -> Register:
    return (sequence + _LIST_ITEMS).load(POINTER)


def item(sequence: Register, index: Number) -> Register:
    """Of a tuple; borrowed."""
    return (items_of(sequence) + index * 8).load(POINTER)


def fields(record: Register, kind: type[NamedTuple]) -> SimpleNamespace:
    """A NamedTuple's items, borrowed, under their names."""
    names = kind._fields
    return SimpleNamespace(
        **dict(zip(names, items_of(record).words(len(names), POINTER), strict=True))
    )


def bytes_of(text: Register) -> Register:
    return text + _BYTES


def new_bytes(source: Register, length: Register) -> Register:
    """Uninitialised, if `source` is null."""
    return source.code.call("PyBytes_FromStringAndSize", POINTER, source, length)


def new_tuple(f: Procedure, *items: Register) -> Register:
    return objects(f, on_stack(f, items), len(items))


def look_up(dictionary: Register, key: Register) -> Register:
    """Borrowed, or null. For a dictionary whose values are never removed or replaced."""
    return dictionary.code.call("PyDict_GetItemWithError", POINTER, dictionary, key)


def take(dictionary: Register, key: Register) -> Register:
    """A new reference, or null."""
    if not IS_FREE_THREADED:
        return hold(look_up(dictionary, key))
    found = dictionary.code.stack(8)
    dictionary.code.call("PyDict_GetItemRef", INT32, dictionary, key, found)
    return found.load(POINTER)


def member_of(kind: Register, name: Register) -> Register:
    """What a class or one of its bases holds under a name: a new reference, or null."""
    if IS_FREE_THREADED:
        return kind.code.call("_PyType_LookupRef", POINTER, kind, name)
    return hold(kind.code.call("_PyType_Lookup", POINTER, kind, name))


def is_set(variable: Register) -> Register:
    """Whether a context variable holds anything but None."""
    f = variable.code
    place, none = f.stack(8), f.symbol("none")
    f.call("PyContextVar_Get", INT32, variable, none, place)
    drop(value := place.load(POINTER))
    return value.ne(none)


def call(f: Procedure, function: Register, *arguments: Register) -> Register:
    return call_with(f, function, on_stack(f, arguments), f.value(len(arguments)))


def call_with(
    f: Procedure,
    function: Register,
    arguments: Register,
    count: Register,
    first: Register | None = None,
) -> Register:
    """Call with `count` objects from an address, perhaps after one more."""
    if first is not None:
        longer = f.stack((count + 1) * 8)
        longer.store(first)
        f.copy_words(longer + 8, arguments, count)
        arguments, count = longer, count + 1
    return f.call("PyObject_Vectorcall", POINTER, function, arguments, count, f.value(0, POINTER))


def on_stack(f: Procedure, words: Sequence[Register]) -> Register:
    block = f.stack(8 * max(len(words), 1))
    for number, word in enumerate(words):
        (block + 8 * number).store(word)
    return block


def has_raised(f: Procedure) -> Register:
    return f.call("PyErr_Occurred", POINTER).ne(0)


def recovers(f: Procedure) -> Register:
    """Drop any ordinary exception. False if one such as KeyboardInterrupt must go on."""
    with f.when(has_raised(f)):
        is_ordinary = f.call("PyErr_ExceptionMatches", INT32, f.symbol("exception")).ne(0)
        with f.when(is_ordinary):
            f.call_void("PyErr_Clear")
    return ~has_raised(f)


def _emit_tuple(
    f: Procedure, words: Register, count: Register, new_item: Callable[[Register], Register]
) -> None:
    made = f.call("PyTuple_New", POINTER, count)
    f.give_if(made.eq(0), 0)
    with f.range(0, count) as number:
        f.call("PyTuple_SetItem", INT32, made, number, new_item(words + number * 8))
    f.give(made)


@subroutine(POINTER, INT64, gives=POINTER)
def objects(f: Procedure, words: Register, count: Register) -> None:
    """Give a new tuple of the objects at an address, or null."""
    _emit_tuple(f, words, count, lambda word: hold(word.load(POINTER)))


@subroutine(POINTER, INT64, gives=POINTER)
def integers(f: Procedure, words: Register, count: Register) -> None:
    _emit_tuple(f, words, count, lambda word: f.call("PyLong_FromLongLong", POINTER, word.load()))


@contextmanager
def uncollected(f: Procedure) -> Iterator[None]:
    """Before 3.12, making a tuple or a list may run the collector, and with it any code."""
    if sys.version_info >= (3, 12):
        yield
        return
    was_on = f.call("PyGC_Disable", INT32).ne(0)
    yield
    with f.when(was_on):
        f.call("PyGC_Enable", INT32)


def hold(value: Register) -> Register:
    """Null is allowed."""
    value.code.call_void("Py_IncRef", value)
    return value


def drop(value: Register) -> None:
    """Null is allowed."""
    value.code.call_void("Py_DecRef", value)


class ArrayFields:
    def __init__(self, array: Register) -> None:
        self.data = data_of(array)
        self.rank = (array + _RANK).load(INT32).convert(INT64)
        self.dtype = (array + _DTYPE).load(POINTER)
        self.itemsize = itemsize_of(self.dtype)
        self.writable = ((array + _FLAGS).load(INT32) & _WRITABLE).convert(INT64)
        self._array = array

    @property
    def code(self) -> Register:
        """As `array_code`."""
        is_tagged = (self.dtype + _METADATA).load().ne(0).convert(INT64)
        code = code_of(self.dtype)
        return (code >> 32 << 24) | (code >> 8 & 0xFF00) | (self.rank << 1) | is_tagged

    def axis(self, number: Register) -> tuple[Register, Register]:
        """Its extent and its stride."""
        shape, strides = ((self._array + field).load(POINTER) for field in (_SHAPE, _STRIDES))
        return (shape + number * 8).load(), (strides + number * 8).load()


def array_code(array: Array) -> int:
    """One word with the number and byte order of its dtype, its rank, and whether the dtype has
    metadata."""
    code = ctypes.c_int64.from_address(id(array.dtype) + _DTYPE_CODE).value
    is_tagged = int(array.dtype.metadata is not None)
    return (code >> 32 << 24) | (code >> 8 & 0xFF00) | (array.ndim << 1) | is_tagged


def is_writable(array: Array) -> bool:
    """With no warning. Its flags' own attribute gives one, for a result of `broadcast_arrays`."""
    return array.flags.num & (_WRITABLE | _WARNS_ON_WRITE) == _WRITABLE


def base_of(array: Register) -> Register:
    return (array + _BASE).load(POINTER)


def owns_data(array: Register) -> Register:
    return ((array + _FLAGS).load(INT32) & _OWNS_DATA).ne(0)


def warns_on_write(array: Register) -> Register:
    return (array + _FLAGS).load(INT32) < 0


def data_of(array: Register) -> Register:
    return (array + _DATA).load()


def scalar_data_of(scalar: Register) -> Register:
    """The address of a NumPy scalar's value."""
    return scalar + _HEAD


def itemsize_of(dtype: Register) -> Register:
    return (dtype + _ITEMSIZE).load()


def code_of(dtype: Register) -> Register:
    """One word with a dtype's kind, byte order and number."""
    return (dtype + _DTYPE_CODE).load()


def new_array(dtype: Register, rank: Register, shape: Register, strides: Register) -> Register:
    f = dtype.code
    described, null = (hold(dtype), rank.convert(INT32), shape, strides), f.value(0, POINTER)
    kind = f.symbol("type_ndarray")
    return f.call("PyArray_NewFromDescr", POINTER, kind, *described, null, f.int32(0), null)


_new_view = ctypes.PYFUNCTYPE(
    ctypes.py_object,
    *[ctypes.py_object] * 2,
    ctypes.c_int,
    *[ctypes.c_void_p] * 3,
    ctypes.c_int,
    ctypes.c_void_p,
)(_numpy_function(_NEW_FROM_DESCR))
_set_base = ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.py_object] * 2)(_numpy_function(_SET_BASE))


def view_at(
    base: Array, dtype: NumpyDtype, address: int, shape: Sequence[int], strides: Sequence[int]
) -> Array:
    """Of memory that `base` keeps alive. Both of NumPy's functions steal a reference."""
    for stolen in dtype, base:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(stolen))
    axes = [(ctypes.c_ssize_t * len(shape))(*each) for each in (shape, strides)]
    flags = base.flags.num & (_WRITABLE | _WARNS_ON_WRITE)
    view: Array = _new_view(np.ndarray, dtype, len(shape), *axes, address, flags, None)
    _set_base(view, base)
    return view


#: Decorates a function of `(self, arguments, count)` that gives an object, for `builtin`.
fastcall = subroutine(POINTER, POINTER, INT64, gives=POINTER)


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def builtin(
    name: str, address: int, ignores_keywords: bool = False
) -> Callable[[object], Callable[..., Any]]:
    """Makes Python builtins that run the code at `address`, each with its own `self`."""
    flags = _FASTCALL | _KEYWORDS if ignores_keywords else _FASTCALL
    definition = _MethodDef(name.encode(), address, flags, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # builtins only point to it
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    create = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return lambda owner: create(ctypes.addressof(definition), owner, None)

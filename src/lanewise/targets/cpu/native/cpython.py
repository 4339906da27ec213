"""Python's and NumPy's objects as generated code sees them, and builtins made from that code."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from lanewise.core.dtypes import INT32, INT64
from lanewise.core.errors import DeviceError
from lanewise.runtime.dlpack import capsule_pointer
from lanewise.targets.cpu.codegen.builder import Function, Module
from lanewise.targets.cpu.codegen.values import POINTER, Number, Value

_HEAD = object.__basicsize__
_TYPE = _HEAD - 8
_DATA, _RANK, _SHAPE, _STRIDES, _DTYPE, _FLAGS = (_HEAD + at for at in (0, 8, 16, 24, 40, 48))
_ITEMSIZE = _HEAD + 24
_WRITABLE = 0x400
_FASTCALL = 0x80

_NEW_FROM_DESCR = 94  # its place in the table of NumPy's C interface, which never changes


def _numpy_function(place: int) -> int:
    table = capsule_pointer(import_module("numpy._core.multiarray")._ARRAY_API, None)
    return ctypes.c_size_t.from_address(table + 8 * place).value


#: Addresses that differ from process to process, and so stay out of cached code.
DATA = {f"type_{kind.__name__}": id(kind) for kind in (np.ndarray, int, float, tuple, list)} | {
    "none": id(None),
    "PyArray_NewFromDescr": _numpy_function(_NEW_FROM_DESCR),
    "memory_error": id(MemoryError),
}


def check_layouts() -> None:
    """Stop unless NumPy's structures are laid out as the code below reads them."""
    probe = np.empty((3, 10), np.int16)[:, ::2]

    def word(address: int, kind: Any = ctypes.c_int64) -> int:
        return int(kind.from_address(address).value)

    start = id(probe)
    if not (
        ctypes.sizeof(ctypes.c_void_p) == 8
        and word(start + _TYPE) == id(np.ndarray)
        and word(start + _DATA) == probe.ctypes.data
        and word(start + _RANK, ctypes.c_int32) == 2
        and word(start + _DTYPE) == id(probe.dtype)
        and word(start + _FLAGS, ctypes.c_int32) == probe.flags.num
        and word(id(probe.dtype) + _ITEMSIZE) == 2
        and (word(word(start + _SHAPE) + 8), word(word(start + _STRIDES) + 8)) == (5, 4)
    ):
        raise DeviceError(
            f"the cpu back end needs 64-bit CPython and NumPy 2, not {np.__version__}"
        )


def is_exactly(value: Value, kind: type) -> Value:
    return (value + _TYPE).load(POINTER).eq(value.code.symbol(f"type_{kind.__name__}"))


def item(sequence: Value, index: Number) -> Value:
    """Of a tuple; borrowed."""
    return sequence.code.call("PyTuple_GetItem", POINTER, sequence, index)


def hold(value: Value) -> Value:
    value.code.call_void("Py_IncRef", value)
    return value


def drop(value: Value) -> None:
    """Null is allowed."""
    value.code.call_void("Py_DecRef", value)


class ArrayFields:
    def __init__(self, array: Value) -> None:
        self.data = data_of(array)
        self.rank = (array + _RANK).load(INT32).convert(INT64)
        self.dtype = (array + _DTYPE).load(POINTER)
        self.itemsize = (self.dtype + _ITEMSIZE).load()
        self.writable = ((array + _FLAGS).load(INT32) & _WRITABLE).convert(INT64)
        self._array = array

    def axis(self, number: Value) -> tuple[Value, Value]:
        """Its extent and its stride."""
        shape, strides = ((self._array + field).load(POINTER) for field in (_SHAPE, _STRIDES))
        return (shape + number * 8).load(), (strides + number * 8).load()


def data_of(array: Value) -> Value:
    return (array + _DATA).load()


def fastcall(module: Module, name: str) -> Function:
    """A function `(self, arguments, count) -> object` for `builtin`."""
    return Function(module, name, POINTER, POINTER, POINTER, INT64)


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def builtin(name: str, address: int) -> Callable[[object], Callable[..., Any]]:
    """Makes Python builtins that run the code at `address`, each with its own `self`."""
    definition = _MethodDef(name.encode(), address, _FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # builtins only point to it
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    create = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return lambda owner: create(ctypes.addressof(definition), owner, None)

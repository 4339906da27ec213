"""Symbolic values as words, which a loop writes as it is left, and Python makes objects of."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from functools import cached_property, partial
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from lanewise.acceleration.indices import Indices
from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.values import (
    PYTHONS,
    Complex,
    Counting,
    Enumerating,
    Items,
    Known,
    Leaf,
    Marker,
    Method,
    Number,
    Range,
    Sequence,
    Stated,
    Unravelling,
    Value,
    View,
    Walking,
    Zipping,
    found_in,
    known,
    taken_apart,
)
from lanewise.acceleration.reading.script import Host
from lanewise.core.dtypes import DType
from lanewise.jit.values import POINTER, Register
from lanewise.native.cpython import ITERATOR_POSITION, view_at
from lanewise.system.host_memory import Array, address_of

#: From a record's words, and the arrays of all the exit's records.
Maker = Callable[[bytes, "Arrays"], Any]


class Placed(NamedTuple):
    """A view, as it is in one run."""

    dtype: DType
    data: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_whole: bool
    holder: int

    @property
    def span(self) -> tuple[int, int]:
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low, high = (sum(side(reach, 0) for reach in reaches) for side in (min, max))
        return (self.data + low, self.data + high + self.dtype.size) if all(self.shape) else (0, 0)


class Arrays:
    """The memory that a loop has made goes as it is left, so what is still in use is copied."""

    def __init__(self) -> None:
        self.records: list[tuple[Record, bytes]] = []
        self._made: dict[tuple[Placed, int], Array] = {}
        self._copies: dict[int, tuple[Array, int]] = {}

    def of(self, view: Placed, base: Array | None) -> Array:
        key = view, id(base)
        if key not in self._made:
            moved = 0
            if base is None:
                base, moved = self._copy(view)
            layout = view.dtype.numpy, view.data + moved, view.shape, view.strides
            self._made[key] = base if view.is_whole else view_at(base, *layout)
        return self._made[key]

    def _copy(self, view: Placed) -> tuple[Array, int]:
        """Of its holder's block, with how far that has moved."""
        if view.holder not in self._copies:
            placed = (
                place(words, self) for record, words in self.records for place in record.made_views
            )
            kin = [each for each in placed if each.holder == view.holder]
            whole = next((each for each in kin if each.is_whole), None)
            spans = [each.span for each in kin if all(each.shape)] or [(view.data, view.data)]
            low, high = min(low for low, _ in spans), max(high for _, high in spans)
            if whole:
                order: Any = "C" if whole.strides[-1] == whole.dtype.size else "F"
                copy, low = np.empty(whole.shape, whole.dtype.numpy, order), whole.data
            else:
                copy = np.empty((high - low) // view.dtype.size, view.dtype.numpy)
            ctypes.memmove(address_of(copy), low, copy.nbytes)
            self._copies[view.holder] = copy, address_of(copy) - low
        return self._copies[view.holder]


class Record:
    """A word for each register and each object that some values hold."""

    def __init__(self, e: Emitter, tree: object, first: int = 0) -> None:
        self._tree, (_, self._leaves) = tree, taken_apart(tree)
        self._objects = {x: e.argument(x) for x in found_in(tree, Host) if not x.is_constant}
        self._constants = {x: x.example for x in found_in(tree, Host) if x.is_constant}
        registers = (x for x in (*self._leaves, *self._objects.values()) if isinstance(x, Register))
        names = dict.fromkeys(x.name for x in registers if not isinstance(x, Known))
        self._offsets = {name: first + 8 * at for at, name in enumerate(names)}
        self.nbytes = first + 8 * len(names)

    def write(self, words: Register, leaves: list[Leaf] | None = None) -> None:
        """`leaves` are those of other values, for which its own stand."""
        pairs = [*zip(self._leaves, leaves or self._leaves, strict=True)]
        pairs += ((each, each) for each in self._objects.values())
        values = {
            own.name: x for own, x in pairs if isinstance(own, Register) and isinstance(x, Register)
        }
        for name, offset in self._offsets.items():
            (words + offset).store(values[name])

    def read(self, words: Register, register: Register) -> Register:
        return (words + self._offsets[register.name]).load(register.dtype)

    def number(self, register: Register | int) -> Maker:
        if not isinstance(register, Register) or isinstance(register, Known):
            number = known(register) if isinstance(register, Register) else register
            return lambda _words, _arrays: number
        code = "Q" if register.dtype is POINTER else register.dtype.numpy.char
        unpack, offset = struct.Struct(code).unpack_from, self._offsets[register.name]
        return lambda words, _arrays: unpack(words, offset)[0]

    def _object(self, address: Register) -> Maker:
        if isinstance(address, Known):
            return lambda _words, _arrays: None
        is_there, offset = self.number(address), self._offsets[address.name]
        read = ctypes.py_object.from_buffer_copy
        return lambda words, arrays: read(words, offset).value if is_there(words, arrays) else None

    def _applied(self, function: Callable[..., object], *parts: Value | Register | int) -> Maker:
        makers = [self.number(x) if isinstance(x, Register | int) else self.maker(x) for x in parts]
        return lambda words, arrays: function(*[make(words, arrays) for make in makers])

    def _placed(self, view: View) -> Maker:
        rank = len(view.shape)

        def placed(data: int, is_whole: bool, holder: int, *axes: int) -> Placed:
            return Placed(view.dtype, data, axes[:rank], axes[rank:], bool(is_whole), holder)

        return self._applied(
            placed, view.data, view.is_whole, view.holder, *view.shape, *view.strides
        )

    @cached_property
    def made_views(self) -> list[Maker]:
        return [self._placed(x) for x in found_in(self._tree, View) if known(x.holder) != 0]

    def maker(self, value: Value) -> Maker:
        match value:
            case Number():
                return self.maker(value.marker) if value.marker else self._of_number(value)
            case Complex(real, imag):
                return self._applied(partial(_complex, value.dtype), real.is_numpy, real, imag)
            case Host() if value in self._objects:
                return self._object(self._objects[value])
            case Host() | Marker():
                constant = self._constants.get(value) if isinstance(value, Host) else None
                return lambda _words, _arrays: constant
            case Sequence():
                return self._object(value.address)
            case View():
                base, placed = self._object(value.base), self._placed(value)
                if known(value.is_whole) and known(value.holder) == 0:
                    return base
                return lambda words, arrays: arrays.of(placed(words, arrays), base(words, arrays))
            case Items(kind, items):
                return self._applied(slice if kind is slice else lambda *parts: kind(parts), *items)
            case Range(start, stop, step):
                return self._applied(range, start.value, stop, step)
            case Stated((start, _, step), stop):
                return self._applied(range, start.value, stop, step)
            case Method(function, owner, None):
                return self._applied(MethodType, function, owner)
            case Method(_, owner, name):
                return self._applied(lambda found: getattr(found, str(name)), owner)
        return self._of_iterator(value)

    def _of_number(self, number: Number) -> Maker:
        numpys, pythons = number.dtype.numpy.type, PYTHONS.get(number.dtype, int)
        value, is_numpy = self.number(number.value), self.number(number.is_numpy)
        return lambda words, arrays: (numpys if is_numpy(words, arrays) else pythons)(
            value(words, arrays)
        )

    def _of_iterator(self, value: Value) -> Maker:
        match value:
            case Counting(rest):
                return self._applied(iter, rest)
            case Walking(whole, position, step):
                return self._applied(_walking, whole, position, step)
            case Enumerating(inner, number):
                return self._applied(enumerate, inner, number)
            case Zipping(inners, is_strict):
                return self._applied(lambda *parts: zip(*parts, strict=is_strict), *inners)
        assert isinstance(value, Unravelling), value
        first = value.inner.rest.start.value
        return self._applied(lambda at, *shape: Indices(shape, at), first, *value.shape)


def _complex(dtype: DType, is_numpy: bool, real: float, imag: float) -> object:
    return dtype.numpy.type(complex(real, imag)) if is_numpy else complex(real, imag)


def _walking(whole: Any, position: int, step: int) -> object:
    iterator: Any = iter(whole) if step > 0 else reversed(whole)
    # Its `__setstate__` would move a position that lies beyond a list which has shrunk.
    ctypes.c_ssize_t.from_address(id(iterator) + ITERATOR_POSITION).value = position
    return iterator

"""The objects that a loop is given, as its values. The script has guarded their types."""

from __future__ import annotations

import cmath
import operator
from typing import cast

import numpy as np

from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.objects import ELEMENTS, SCALARS, parts_at, view_of
from lanewise.acceleration.loops.values import (
    PYTHONS,
    Complex,
    Hint,
    Items,
    Known,
    Method,
    Number,
    Sequence,
    Value,
    View,
    known,
)
from lanewise.acceleration.reading import values as regions
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.core.dtypes import COMPLEX128, FLOAT64, INT64
from lanewise.jit.values import Register
from lanewise.native import cpython
from lanewise.native.loops import MOST_AXES
from lanewise.native.records import Action

MOST_ITEMS = 8  # of a tuple that is taken apart
LONGEST_PINNED = 4


def taken(e: Emitter, given: regions.Value) -> Value:
    """Any object that the loop cannot compute with stays a Host."""
    if isinstance(given, regions.Method):
        return Method(cast(Host, given.function), taken(e, given.owner), given.name)
    if not isinstance(given, Host):
        raise Stop("it reads something that only Python can work out")
    kind = given.kind
    if kind is int and not _fits(given.example):
        e.script.holds(_fits, given)
    elif kind in (complex, np.complex64, np.complex128):
        return _complex(e, given)
    elif kind in PYTHONS.values() and given.is_constant:
        return e.number(given.example)._replace(marker=_if_a_nan(given))
    elif kind in PYTHONS.values() or kind in SCALARS:
        return e.once((given, Number), lambda: _number(e, given))
    elif kind is np.ndarray and is_taken(given.example):
        view = e.once((given, View), lambda: _view(e, given))
        shape = (e.pinned.get((given, axis), extent) for axis, extent in enumerate(view.shape))
        return view._replace(shape=tuple(map(e.value, shape)))
    elif kind is slice or (kind is tuple and _is_short(e, given)):
        return items_of(e, given)
    elif kind is tuple or (kind is list and not cpython.IS_FREE_THREADED):
        return Sequence(kind, e.argument(given), e.value(0), Hint(given))
    return given


def items_of(e: Emitter, host: Host) -> Items:
    items = tuple(taken(e, each) for each in e.reading.items(host))
    return Items(slice if host.kind is slice else tuple, items)


def is_taken(array: np.ndarray[tuple[int, ...], np.dtype[np.generic]]) -> bool:
    dtype = array.dtype
    is_plain = dtype.type in ELEMENTS and dtype.isnative and dtype.metadata is None
    return is_plain and 0 < array.ndim <= MOST_AXES


def _fits(number: int) -> bool:
    return INT64.min <= number <= INT64.max


def _is_short(e: Emitter, host: Host) -> bool:
    return e.script.holds(operator.le, e.script.call(len, host), e.script.constant(MOST_ITEMS))


def _number(e: Emitter, host: Host) -> Number:
    address = e.argument(host)
    if host.kind is bool:
        return e.pythons(address.eq(e.symbol("true")))
    if host.kind is int:
        value, fits = cpython.int_of(e, address)
        e.requirements.append(fits)
        return e.pythons(value)
    value = cpython.scalar_data_of(address).load(SCALARS.get(host.kind, FLOAT64))
    if host.kind is not float:
        return e.numpys(value)
    e.requirements.append(value.ne(value) if _if_a_nan(host) else value.eq(value))
    return e.pythons(value)._replace(marker=_if_a_nan(host))


def _complex(e: Emitter, host: Host) -> Complex | Host:
    """One with a NaN is left to Python, as code may tell it from others by `is` or `in`."""
    if e.script.holds(cmath.isnan, host):
        return host
    if host.is_constant and host.kind is complex:
        return Complex(e.number(host.example.real), e.number(host.example.imag))

    def loaded() -> Complex:
        parts = parts_at(
            cpython.scalar_data_of(e.argument(host)), ELEMENTS.get(host.kind, COMPLEX128)
        )
        return Complex(*(Number(part, e.flag(host.kind is not complex)) for part in parts))

    return e.once((host, Complex), loaded)


def _if_a_nan(host: Host) -> Host | None:
    return host if host.example != host.example else None


def _view(e: Emitter, host: Host) -> View:
    """Which axes are dense is compiled in."""
    example = host.example
    view = view_of(e, e.argument(host), ELEMENTS[example.dtype.type], example.ndim, e.value(0))
    strides = []
    for stride, seen in zip(view.strides, example.strides, strict=True):
        is_dense = seen == example.itemsize
        e.requirements.append((stride.eq if is_dense else stride.ne)(example.itemsize))
        strides.append(e.value(seen) if is_dense else stride)
    e.extents.update((extent.name, (host, axis)) for axis, extent in enumerate(view.shape))
    return view._replace(strides=tuple(strides), bounds=tuple(Hint(x.name) for x in view.shape))


def extent_of(e: Emitter, name: str) -> Host:
    host, axis = e.extents[name]
    return e.script.fetched(Action.EXTENT, (host,), host.example.shape[axis], axis)


def pinned(e: Emitter, extent: Register) -> Register:
    """A given array's short axis is compiled in, once a formula runs along it."""
    if isinstance(extent, Known) or extent.name not in e.extents:
        return extent
    script = e.script
    short = script.call(min, extent_of(e, extent.name), script.constant(LONGEST_PINNED + 1))
    if script.guard_identity(short) > LONGEST_PINNED:
        return extent
    e.pinned[e.extents[extent.name]] = short.example
    return e.value(short.example)


def fixed(value: Value | None) -> object:
    """An argument that decides which code is emitted."""
    if isinstance(value, Items):
        return tuple(map(fixed, value.items))
    if isinstance(value, Number) and known(value.value) is not None and value.dtype in PYTHONS:
        return PYTHONS[value.dtype](known(value.value))
    if isinstance(value, Host):
        return value.script.guard_value(value)
    if value is not None:
        raise Stop("an argument that shapes its result varies")
    return None

"""Arrays as an address, a shape and strides: elements, slices and new memory.

Note [Recurrences]
In `y[i] = a * y[i - 1] + x[i]`, each turn waits for the last one's float to come back from memory,
which takes longer than the arithmetic. So a loop remembers its last write, and a load that looks
like a neighbour's takes the value from there if the address is the same.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce

from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.integers import FAR, as_index, divided, position_in
from lanewise.acceleration.loops.objects import parts_at
from lanewise.acceleration.loops.values import (
    NO_HINT,
    Complex,
    Invariant,
    Items,
    Known,
    Number,
    Point,
    Scalar,
    Value,
    View,
    described,
    known,
    null,
)
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.core.dtypes import BOOL, FLOAT64, UINT8, DType
from lanewise.jit.values import Register, joined
from lanewise.native.loops import MOST_AXES

Shape = tuple[Register, ...]

LARGE = "its arrays are large, so Python turns the loop and regions run its body"
_MOST_NEW_ELEMENTS, _MOST_VAST_ELEMENTS = 1 << 22, 1 << 31
_ELEMENT_TICKS = 30  # what Python would have spent on a NumPy scalar


def size_of(e: Emitter, shape: Iterable[Register]) -> Register:
    return reduce(lambda size, extent: size * extent, shape, e.value(1))


def is_none(value: Value | None) -> bool:
    return value is None or (isinstance(value, Host) and value.kind is type(None))


def address_in(view: View, indices: Iterable[Register]) -> Register:
    address = view.data
    for index, stride in zip(indices, view.strides, strict=False):
        if known(index) != 0 and known(stride) != 0:
            address += index * stride
    return address


def load(view: View, point: Point) -> Register:
    """A value that is the same in every lane comes as a scalar."""
    refuse_complex(view)
    address, stride = address_in(view, point.indices), view.strides[point.axis]
    if point.lanes == 1 or known(stride) == 0:
        return address.load(view.dtype)
    if known(stride) == view.dtype.size:
        return address.load(view.dtype, point.lanes)
    return joined([(address + stride * lane).load(view.dtype) for lane in range(point.lanes)])


def store(view: View, point: Point, value: Register) -> None:
    address, stride = address_in(view, point.indices), view.strides[point.axis]
    value = (value.convert(UINT8) if view.dtype is BOOL else value).spread(point.lanes)
    if point.lanes == 1 or known(stride) == view.dtype.size:
        address.store(value)
        return
    for lane in range(point.lanes):
        (address + stride * lane).store(value.lane(lane))


def dense_strides(e: Emitter, dtype: DType, shape: Shape, is_fortran: bool = False) -> Shape:
    strides, step = [], e.value(dtype.size)
    innermost_first = shape if is_fortran else shape[::-1]
    for extent in innermost_first:
        strides.append(step)
        step *= extent
    return tuple(strides if is_fortran else strides[::-1])


def new(
    e: Emitter, dtype: DType, shape: Shape, is_fortran: bool = False, is_spare: bool = False
) -> View:
    if not 0 < len(shape) <= MOST_AXES:
        raise Stop(f"an array has {len(shape)} axes")
    e.suits_regions |= not is_spare
    size, most = e.value(1), _MOST_VAST_ELEMENTS if e.is_vast else _MOST_NEW_ELEMENTS
    for extent in shape:
        e.check_below(extent, most, LARGE)
        if known(size := size * extent) is None and size.name != extent.name:
            e.check(size < most, LARGE)
    e.check(size < most, LARGE)
    data, holder = e.allocate(size * dtype.size)
    strides, yes = dense_strides(e, dtype, shape, is_fortran), e.flag(True)
    return View(dtype, data, shape, strides, (NO_HINT,) * len(shape), yes, null(e), yes, holder)


def refuse_complex(view: View) -> None:
    if view.dtype.is_complex:
        raise Stop("only a region computes with whole arrays of complex numbers", is_numpys=True)


def part_of(e: Emitter, view: View, name: str) -> View:
    data = view.data if name == "real" else view.data + view.dtype.part.size
    return view._replace(dtype=view.dtype.part, data=data, is_whole=e.flag(False))


def _scalar_at(e: Emitter, address: Register, dtype: DType) -> Scalar:
    if dtype.is_complex:
        return Complex(*map(e.numpys, parts_at(address, dtype)))
    return e.anew(e.numpys(address.load(dtype)))


def row(e: Emitter, view: View, position: Register) -> Scalar | View:
    data = address_in(view, [position])
    e.spend(_ELEMENT_TICKS)
    if len(view.shape) == 1:
        return _scalar_at(e, data, view.dtype)
    rest = {name: getattr(view, name)[1:] for name in ("shape", "strides", "bounds")}
    return view._replace(data=data, is_whole=e.flag(False), **rest)


def permuted(e: Emitter, view: View, order: Iterable[int]) -> View:
    order = tuple(order)
    parts = {
        name: tuple(getattr(view, name)[axis] for axis in order)
        for name in ("shape", "strides", "bounds")
    }
    return view._replace(is_whole=e.flag(False), **parts)  # type: ignore[arg-type]


def is_element(view: View, keys: tuple[Value, ...]) -> bool:
    return len(keys) == len(view.shape) and all(isinstance(each, Number) for each in keys)


def element_at(e: Emitter, view: View, keys: tuple[Value, ...]) -> Register:
    e.spend(_ELEMENT_TICKS)
    return address_in(view, [position_in(e, *pair) for pair in zip(keys, view.shape, strict=True)])


def element_of(e: Emitter, view: View, keys: tuple[Value, ...]) -> Scalar:
    address = element_at(e, view, keys)
    *outer, inner = (e.offsets.get(x.value.name) for x in keys if isinstance(x, Number))
    if any(outer) or inner != -1 or view.data.name not in e.stored or view.dtype is not FLOAT64:
        return _scalar_at(e, address, view.dtype)

    def recalled() -> Register:
        value = e.variable(e.last_stored.value)
        with e.when(address.ne(e.last_store.value), rarely=True):
            value.value = address.load(view.dtype)
        return value.value

    return e.anew(e.numpys(e.summarised("load", (address,), recalled)))


def store_element(e: Emitter, view: View, address: Register, value: Register) -> None:
    e.check(view.is_writable)
    e.will_write()
    address.store(value)
    if view.dtype is FLOAT64 and isinstance(view.data, Invariant):
        e.has_learnt |= view.data.name not in e.stored and -1 in e.offsets.values()
        e.stored.add(view.data.name)
        with e.passage():
            e.last_store.value, e.last_stored.value = address, value


def sliced(e: Emitter, view: View, keys: tuple[Value, ...]) -> View:
    """By ints, slices, None and an ellipsis."""
    whole = Items(slice, (e.script.none,) * 2)
    dots = [at for at, key in enumerate(keys) if isinstance(key, Host) and key.kind is type(...)]
    missing = len(view.shape) - sum(not isinstance(key, Host) for key in keys)
    if missing < 0 or len(dots) > 1:
        raise Stop("NumPy raises there")
    gap = dots[0] if dots else len(keys)
    keys = (*keys[:gap], *[whole] * missing, *keys[gap + 1 :])
    axes = iter(zip(view.shape, view.strides, view.bounds, strict=True))
    starts, kept = [], []
    for key in keys:
        if is_none(key):
            kept.append((e.value(1), e.value(0), NO_HINT))
            continue
        extent, stride, bound = next(axes, (e.value(0), e.value(0), NO_HINT))
        if isinstance(key, Items) and key.kind is slice:
            start, length, step = window(e, key, extent)
            starts.append(start)
            kept.append((length, stride * step, bound if _is_most(key) else NO_HINT))
        elif isinstance(key, Number):
            starts.append(position_in(e, key, extent))
        else:
            raise Stop(f"an index is {described(key)}")
    if not 0 < len(kept) <= MOST_AXES:
        raise Stop(f"an array has {len(kept)} axes")
    shape, strides, bounds = zip(*kept, strict=True)
    data, no = address_in(view, starts), e.flag(False)
    return view._replace(data=data, shape=shape, strides=strides, bounds=bounds, is_whole=no)


def _is_most(key: Items) -> bool:
    """Whether a slice takes nearly all of any long axis."""
    start, stop = (known(x.value) if isinstance(x, Number) else math.nan for x in key.items[:2])
    return start is not None and stop is not None and not (start < 0 or stop >= 0)


def window(e: Emitter, key: Items, extent: Register) -> tuple[Register, Register, Register]:
    """A slice's first position, its length and its step."""
    first, last, by = (None if is_none(x) else as_index(e, x) for x in (*key.items, None)[:3])
    step = e.value(1) if by is None else by.value
    e.check(step.ne(0) & (step > -(FAR >> 31)) & (step < FAR >> 31))
    is_forward = e.decide(step > 0)
    low, high = (e.value(0), extent) if is_forward else (e.value(-1), extent - 1)

    def clamped(end: Number | None, otherwise: Register) -> Register:
        if end is None:
            return otherwise
        at, least = end.value, end.least.fact
        if known(at) == 0 and is_forward:
            return at
        if isinstance(at, Known) or (least is not None and least >= 0):
            return (at + extent).max(low) if (known(at) or 0) < 0 else at.min(high)
        return (at < 0).select((at + extent).max(low), at.min(high))

    start = clamped(first, low if is_forward else high)
    stop = clamped(last, high if is_forward else low)
    if first is None and last is None and known(step) in (1, -1):
        return start.max(0), extent, step
    span = (stop - start if is_forward else start - stop).max(0)
    if known(step) not in (1, -1):
        pace = step if is_forward else -step
        span, _ = divided(e, span + pace - 1, pace)
    return start if is_forward else start.max(0), span, step


def is_dense(e: Emitter, view: View) -> Register:
    """In C's order."""
    holds = e.flag(True)
    wanted = dense_strides(e, view.dtype, view.shape)
    for extent, stride, dense in zip(view.shape, view.strides, wanted, strict=True):
        holds &= stride.eq(dense) | extent.eq(1)
    return holds


def span_of(view: View) -> tuple[Register, Register]:
    low, high = view.data, view.data + view.dtype.size
    for extent, stride in zip(view.shape, view.strides, strict=True):
        reach = (extent - 1) * stride
        low, high = low + reach.min(0), high + reach.max(0)
    return low, high

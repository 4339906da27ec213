"""Elements as the signed integers that an OrderLoop sorts, and back."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from lanewise.core.dtypes import BOOL, INT8, INT32, INT64, SIGNED, UINT32, DType
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.scalars import encode
from lanewise.core.shapes import Shape
from lanewise.core.sizes import larger
from lanewise.ir.expr import Access, Expr, const, scalar, select, storage
from lanewise.ir.loops import Loop, OrderLoop, Store, ranked
from lanewise.ir.numerics import flip_negatives, order_key
from lanewise.lower.lowering import lowering
from lanewise.lower.values import Value
from lanewise.ops.gathering import taken
from lanewise.ops.views import places_along

_SHORT = 64  # lines that are quicker to sort whole than to select from twice


class Keyed(NamedTuple):
    keys: Value
    read: Callable[[Expr], Expr]  # from a key to the stored result
    dtype: DType

    def loop(self, axes: Shape, count: int, target: Access, *ranks: Expr) -> OrderLoop:
        store = Store(target, self.read(ranked(self.keys.expr)))
        return OrderLoop(self.keys.shape, axes, count, (self.keys.expr, *ranks), (store,))

    def take(self, axes: Shape, count: int, *ranks: Expr) -> Value:
        """From each line in order, its first `count`, or those at `ranks`."""
        shape = OrderLoop(self.keys.shape, axes, count, (), ()).result_shape

        def emit(target: Access) -> list[Loop]:
            return [self.loop(axes, count, target, *ranks)] if math.prod(shape) else []

        return lowering().produce_dense(shape, self.dtype, emit)


def like(x: Value, expr: Expr) -> Value:
    return Value(x.shape, expr.dtype, expr, x.layout, x.steps)


def keyed(x: Value, descending: bool = False, zeros_tie: bool = True) -> Keyed:
    """NaN is above everything. Zeros that tie read back as 0.0."""
    dtype, signed = x.element, SIGNED[x.element.size]
    turn = (signed.min if dtype.kind == "u" else 0) ^ -descending
    if dtype.is_float:
        key = order_key(x.expr, dtype, signed.max)
        key = select(key.eq(-1), key.like(0), key) if zeros_tie else key
    else:
        key = x.expr.convert(INT8) if dtype is BOOL else x.expr.bitcast(signed)

    def read(key: Expr) -> Expr:
        bits = flip_negatives(key ^ turn) if dtype.is_float else key ^ turn
        return bits.ne(0) if dtype is BOOL else bits.bitcast(storage(dtype))

    return Keyed(like(x, key ^ turn), read, dtype)


def room_for_zeros(dtype: DType, key: DType) -> int:
    """The length of line that `with_zeros_in_place` serves with such keys."""
    return key.max - int(encode(math.inf, dtype)) - 1


def with_zeros_in_place(x: Value, axis: int, descending: bool, held: DType) -> Keyed:
    """Floats whose zeros keep their order and their signs.

    All NaNs share a key, so the numbers can move apart. That leaves keys for each zero's place.
    """
    dtype, signed = x.element, SIGNED[x.element.size]
    room, infinity = room_for_zeros(dtype, held), int(encode(math.inf, dtype))
    bits = x.expr.bitcast(signed)
    size, negative = (bits & signed.max).convert(held), bits < 0
    number = select(negative, -(size + room), size + room)
    number = select(size > infinity, const(held.max, held), number)
    zero = (places_along(x.shape, axis).convert(held) << 1 | negative.convert(held)) - room

    def read(key: Expr) -> Expr:
        size = select(key < 0, -key, key) - room
        is_negative = select(size > 0, key > 0 if descending else key < 0, ((key + room) & 1).ne(0))
        magnitude = select(size > infinity, size.like(signed.max), select(size > 0, size, 0))
        bits = magnitude.convert(signed) | select(is_negative, const(signed.min, signed), 0)
        return bits.bitcast(storage(dtype))

    key = select(size.eq(0), zero, -number if descending else number)
    return Keyed(like(x, key), read, dtype)


def places_of_least(
    keys: Value, axis: int, count: int, bits: int = 0, dtype: DType = INT64
) -> Value:
    """In order, with ties by place. The keys fit in `bits`, by default all of theirs.

    A key and its place are sorted as one word. Keys of 64 bits leave no room, and take two turns.
    """
    length, bits = keys.shape[axis], bits or keys.element.bits
    if length > 1 << 32:
        raise InvalidArgumentError(f"axis {axis} has {length} elements; the limit is 2^32")
    if bits == 64:
        return _places_of_wide(keys, axis, count)
    held = INT32 if larger(length, 1) <= 1 << (32 - bits) else INT64
    shift = held.bits - bits
    word = keys.expr.convert(held) << shift | places_along(keys.shape, axis).convert(held)
    places = Keyed(like(keys, word), lambda key: (key & ((1 << shift) - 1)).convert(dtype), dtype)
    return places.take((axis,), count)


def _narrow_places(keys: Value, axis: int, count: int) -> Value:
    """They are stored in half the room, and widened as they are read."""
    places = places_of_least(keys, axis, count, dtype=UINT32)
    return Value(places.shape, INT64, places.expr.convert(INT64), places.layout, places.steps)


def _places_of_wide(keys: Value, axis: int, count: int) -> Value:
    length = keys.shape[axis]
    if length > _SHORT and 2 * count < length:
        whole = Keyed(keys, lambda key: key, INT64)
        last = whole.take((axis,), 1, scalar(larger(count - 1, 0), INT64)).broadcast_to(keys.shape)
        sides = (keys.expr > last.expr).convert(INT8) - (keys.expr < last.expr).convert(INT8)
        first = places_of_least(like(keys, sides), axis, count, bits=2)
        second = _places_of_wide(taken(keys, first, axis), axis, count)
    else:
        low = (keys.expr.convert(UINT32) ^ 1 << 31).bitcast(INT32)
        first = _narrow_places(like(keys, low), axis, length)
        high = taken(like(keys, (keys.expr >> 32).convert(INT32)), first, axis)
        second = _narrow_places(high, axis, count)
    return taken(first, second, axis)

"""Reading and writing by arrays of integers and by masks."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import NamedTuple, cast

import numpy as np

from lanewise.arrays.tensor import Tensor
from lanewise.core.errors import InvalidArgumentError, OutOfRangeError
from lanewise.core.sizes import Size
from lanewise.core.slicing import as_key, spelt_out
from lanewise.graph.graph import as_tuple
from lanewise.graph.methods import OwnArray
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.ops import gathering
from lanewise.ops.compaction import masked_select
from lanewise.ops.creation import asarray
from lanewise.ops.elementwise import where
from lanewise.ops.grouping import segment_reduce
from lanewise.ops.indexing import index_add, scatter
from lanewise.ops.views import counting
from lanewise.runtime.dispatch import connect
from lanewise.transforms.derivatives import Composed
from lanewise.translation.operands import (
    Operand,
    beforehand,
    broadcast_to,
    converted,
    is_number,
    nonzeros_in,
    result_type,
    strong,
    traced,
    written,
)
from lanewise.translation.table import Cost, Effect, NoTranslation, named, translates
from lanewise.translation.ufuncs import apply

Key = tuple[object, ...]
_BASIC = frozenset([int, slice, type(None), type(...), Size])


def is_basic(key: object) -> bool:
    items = items_of(key)
    return _BASIC.issuperset(map(type, items)) or not any(map(is_array, items))


def is_array(item: object) -> bool:
    """Of an index. A 0-d array of integers that has a value counts as an int."""
    is_bool = str(getattr(item, "dtype", "")).endswith("bool")
    return isinstance(item, StandIn | list | tuple) or is_bool or bool(getattr(item, "ndim", 0))


def is_mask(item: object) -> bool:
    return is_array(item) and strong(item).dtype == bool


def items_of(key: object) -> Key:
    return key if isinstance(key, tuple) else (key,)


def _axes_taken_by(item: object) -> int:
    if item is None or item is ...:
        return 0
    return strong(item).ndim if is_mask(item) else 1


@translates(*named("nonzero"), cost=Cost.MOVEMENT)
def nonzero(a: OwnArray) -> tuple[OwnArray, ...]:
    return as_tuple(OPS["nonzero"].call(None, a, beforehand(nonzeros_in, a)))


@translates(np.flatnonzero, cost=Cost.MOVEMENT)
def flatnonzero(a: OwnArray) -> OwnArray:
    return OPS["nonzero"].call(None, a.ravel(), beforehand(nonzeros_in, a))


@translates(np.extract, cost=Cost.MOVEMENT)
def extract(condition: OwnArray, arr: OwnArray) -> OwnArray:
    if condition.size != arr.size:
        raise NoTranslation("its operands have other sizes")
    count = beforehand(nonzeros_in, condition)
    return OPS["masked_select"].call(None, arr.ravel(), condition.ravel(), count)


def _in_turns(
    x: OwnArray, mask: OwnArray, values: Operand, turns: Callable[[OwnArray], OwnArray]
) -> OwnArray:
    """Where the mask is true, the value whose turn it is. They start again when they run out."""
    mask = converted(traced(strong(mask)), bool)
    cycle = where(True, values, x.ravel()[0]) if is_number(values) else traced(strong(values))
    if mask.size != x.size or not cycle.size or not np.can_cast(cycle.dtype, x.dtype):
        raise NoTranslation("its mask has another size, or its values do not fit")
    mask, cycle = mask.reshape(x.shape), converted(cycle, x.dtype).ravel()
    if cycle.size == 1:
        return where(mask, cycle[0], x)
    return where(mask, gathering.entries.call(None, cycle, turns(mask) % cycle.size), x)


@translates(np.place, effect=Effect.WRITE, cost=Cost.MOVEMENT)
def place(arr: OwnArray, mask: OwnArray, vals: Operand) -> OwnArray:
    return _in_turns(arr, mask, vals, lambda chosen: chosen.cumsum().reshape(arr.shape) - 1)


@translates(np.putmask, effect=Effect.WRITE, cost=Cost.MOVEMENT)
def putmask(a: OwnArray, /, mask: OwnArray, values: Operand) -> OwnArray:
    if (
        getattr(values, "shape", None) == a.shape == mask.shape
        and result_type(a, values) == a.dtype
    ):
        return where(mask, values, a)
    return _in_turns(a, mask, values, lambda _: counting(a.size).reshape(a.shape))


def _without_masks(x: OwnArray, items: Key) -> tuple[OwnArray, Key]:
    """A mask stands for the places where it is true. A 0-d one picks along a new axis."""
    widths = list(map(_axes_taken_by, items))
    axis, spare, found = 0, x.ndim - sum(widths), list[object]()
    for item, width in zip(items, widths, strict=True):
        if not is_mask(item):
            found.append(item)
            axis += spare if item is ... else width
            continue
        item = strong(item)
        extents = x.shape[axis : axis + width]
        if len(extents) != width or any(
            a not in (b, 0) for a, b in zip(item.shape, extents, strict=True)
        ):
            raise OutOfRangeError(f"a mask of shape {item.shape} cannot index axes of {extents}")
        if not width and isinstance(item, StandIn):
            raise NoTranslation("an index is a bool, so the result's shape depends on its value")
        if not width:
            x, item = x[(*[slice(None)] * axis, None)], item[None]
        found += nonzero(item)
        axis += item.ndim
    return x, tuple(found)


class Picking(NamedTuple):
    """NumPy's advanced indexing, as one index into one axis."""

    view: OwnArray  # with the picked axes side by side, from `first` on
    indices: Sequence[object]
    first: int

    @property
    def merged(self) -> OwnArray:
        """The view, with those axes as one."""
        shape, end = self.view.shape, self.first + len(self.indices)
        one = (*shape[: self.first], math.prod(shape[self.first : end]), *shape[end:])
        return self.view._reshaped(one) if self.indices[1:] else self.view

    def flat_index(self, like: OwnArray) -> OwnArray:
        """`like` has the view's shape."""
        if not self.indices[1:]:
            return cast(OwnArray, self.indices[0])
        return gathering.flat_index.call(None, like, self.first, *self.indices)


def picking(x: OwnArray, key: object) -> Picking:
    x, items = _without_masks(x, items_of(key))
    view = x._sliced(tuple(slice(None) if is_array(item) else item for item in items))
    spare = x.ndim - sum(item is not None and item is not ... for item in items)
    indices, axis, places = {}, 0, []
    for place, item in enumerate(items):
        is_slice = item is None or item is ... or isinstance(item, slice)
        if not is_slice:
            places.append(place)
        if is_array(item):
            indices[axis] = item
        if item is ...:
            axis += spare
        elif is_slice or is_array(item):
            axis += 1
    # The picked axes go first, unless their indices, ints included, stand side by side.
    first = min(indices) if places[-1] - places[0] < len(places) else 0
    others = [each for each in range(view.ndim) if each not in indices]
    view = view._permuted((*others[:first], *indices, *others[first:]))
    return Picking(view, list(indices.values()), first)


def scattered(x: OwnArray, index: OwnArray, value: OwnArray, first: int) -> OwnArray:
    """`x` with its rows at `index` taken from `value`, in which the index's axes start at `first`.
    Of equal places the last wins."""
    row = x.shape[1:]
    rows = broadcast_to(converted(value, x.dtype), (*row[:first], *index.shape, *row[first:]))
    picked = range(first, first + index.ndim)
    rows = rows._permuted((*picked, *(axis for axis in range(rows.ndim) if axis not in picked)))
    if index.dtype.kind not in "iu":
        raise NoTranslation(f"an index is {index.dtype}")
    return scatter(x, converted(index, np.int64).ravel(), rows.reshape(index.size, *row))


@translates(operator.getitem, effect=Effect.VIEW_OR_COPY, cost=Cost.MOVEMENT)
def getitem(x: OwnArray, key: object) -> OwnArray:
    """Ints, slices, None and Ellipsis give a view, and arrays of integers or bools a copy."""
    if is_basic(key):
        return x._sliced(key)
    first, *others = items_of(key)
    is_selection = not others and is_mask(first) and getattr(first, "shape", None) == x.shape
    if is_selection and type(x) is Tensor and not isinstance(first, StandIn):
        return masked_select(x, strong(first))
    picked = picking(x, key)
    return gathering.gather(picked.merged, picked.flat_index(picked.view), picked.first)


@translates(operator.setitem, effect=Effect.WRITE, cost=Cost.ELEMENTWISE)
def setitem(x: OwnArray, key: OwnArray | EllipsisType, value: OwnArray) -> OwnArray:
    """For `...`, and for a mask over the first axes with one value for all that it picks."""
    if key is ...:
        return written(value, x)
    value = strong(value)
    if not (is_mask(key) and key.shape == x.shape[: key.ndim] and value.ndim <= x.ndim - key.ndim):
        raise NoTranslation("it writes to chosen elements")
    return written(value, x, key[(..., *[None] * (x.ndim - key.ndim))])


def _places_in(x: StandIn, *spelt: object) -> tuple[StandIn]:
    """Where each element of `x[key]` lies in `x`, in C order."""
    return (counting(x.size).reshape(x.shape)[as_key(spelt)],)


_places = connect(Composed("index", _places_in))


def assign(x: Tensor, key: object, value: Operand) -> None:
    """`x[key] = value`. Of equal places the last wins."""
    if is_basic(key):
        target = x._sliced(key)
        where(True, value, target, out=target)
        return
    if not is_number(value):
        value = strong(value)
    if result_type(x, value) != x.dtype:
        raise InvalidArgumentError(f"a Tensor of {x.dtype} cannot hold this value; cast it first")
    if type(key) is Tensor and is_mask(key) and key.shape == x.shape[: key.ndim]:
        spare = x.ndim - key.ndim
        if is_number(value) or strong(value).ndim <= spare:
            where(key[(..., *[None] * spare)], value, x, out=x)
            return
    view, items = _without_masks(x, items_of(key))
    x = cast(Tensor, view)
    spelt = (_beside(x, item) if is_array(item) else spelt_out(item)[0] for item in items)
    places = cast(Tensor, _places.call(None, x, *spelt))
    flat, none = x.ravel(), _beside(x, np.zeros((), x.dtype))
    updates: OwnArray = where(True, value, none)
    updates = broadcast_to(updates.squeeze(tuple(range(updates.ndim - places.ndim))), places.shape)
    scatter(flat, places.ravel(), updates.ravel(), out=flat)
    if flat.memory is not x.memory:
        x[...] = flat.reshape(x.shape)


def _beside(x: Tensor, data: object) -> Tensor:
    is_empty = isinstance(data, list | tuple) and not data
    return asarray(data, np.int64 if is_empty else None, x.device)


@translates(*named("take"), cost=Cost.MOVEMENT)
def take(a: OwnArray, indices: OwnArray, axis: int | None = None) -> OwnArray:
    return gathering.gather(strong(a).ravel() if axis is None else a, indices, axis or 0)


@translates(np.take_along_axis, cost=Cost.MOVEMENT)
def take_along_axis(arr: OwnArray, indices: OwnArray, axis: int | None = -1) -> OwnArray:
    return gathering.take_along_axis(arr.ravel() if axis is None else arr, indices, axis or 0)


def _declare_at(ufunc: np.ufunc, reduce: str) -> None:
    @translates(ufunc.at, effect=Effect.WRITE, cost=Cost.PASS)
    def at(a: OwnArray, indices: OwnArray, b: OwnArray, /) -> OwnArray:
        if isinstance(indices, tuple) or not is_array(indices) or is_mask(indices):
            raise NoTranslation("its index is not one array of integers")
        indices, b = strong(indices), strong(where(True, b, False) if is_number(b) else b)
        if result_type(a, b) != a.dtype or a.dtype.kind == "b":
            raise NoTranslation("its operands have other dtypes")
        rows = broadcast_to(converted(b, a.dtype), (*indices.shape, *a.shape[1:]))
        rows, indices = rows.reshape(indices.size, *a.shape[1:]), indices.ravel()
        if reduce == "sum":
            return index_add(a, indices, -rows if ufunc is np.subtract else rows)
        labels = where(indices < 0, converted(indices, np.int64) + len(a), indices)
        counts = segment_reduce(labels, labels, len(a), "count")[(..., *[None] * (a.ndim - 1))]
        return where(counts > 0, apply(ufunc, a, segment_reduce(rows, labels, len(a), reduce)), a)


for _ufunc, _reduce in {
    np.add: "sum",
    np.subtract: "sum",
    np.minimum: "min",
    np.maximum: "max",
}.items():
    _declare_at(_ufunc, _reduce)

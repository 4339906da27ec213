"""Reading and writing by arrays of integers and by masks."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from lanewise.arrays.tensor import Tensor
from lanewise.core.errors import InvalidArgumentError, OutOfRangeError
from lanewise.core.slicing import as_key, spelt_out
from lanewise.fusion.entry import fuse
from lanewise.graph.methods import is_array
from lanewise.graph.numpy_calls import NoTranslation
from lanewise.graph.op import FUNCTIONS, OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.ops import gathering
from lanewise.ops.compaction import masked_select, nonzero
from lanewise.ops.elementwise import where
from lanewise.ops.grouping import segment_reduce
from lanewise.ops.indexing import index_add, scatter
from lanewise.ops.views import counting
from lanewise.translation.reductions import Selected
from lanewise.translation.table import (
    Array,
    Kind,
    broadcast_to,
    converted,
    dtype_of,
    is_number,
    named,
    result_type,
    strong,
    translates,
    written,
)
from lanewise.translation.ufuncs import apply

Key = tuple[Any, ...]


def _is_mask(item: Any) -> bool:
    return is_array(item) and dtype_of(strong(item)).kind == "b"


def _items(key: object) -> Key:
    return key if isinstance(key, tuple) else (key,)


def _without_masks(x: Array, items: Key) -> tuple[Array, Key]:
    """A mask stands for the places where it is true. A 0-d one picks along a new axis."""
    items = tuple(strong(item) if _is_mask(item) else item for item in items)
    widths = [at.ndim if _is_mask(at) else at is not None and at is not ... for at in items]
    axis, spare, found = 0, x.ndim - sum(widths), list[Any]()
    for item, width in zip(items, widths, strict=True):
        if not _is_mask(item):
            found.append(item)
            axis += spare if item is ... else width
            continue
        if type(item) is StandIn:
            raise NoTranslation(
                "an index has dtype bool, so the result's shape depends on values; use lw.where, "
                "a reduction's where=, or lw.accelerate"
            )
        extents = x.shape[axis : axis + width]
        if len(extents) != width or any(
            a not in (b, 0) for a, b in zip(item.shape, extents, strict=True)
        ):
            raise OutOfRangeError(f"a mask of shape {item.shape} cannot index axes of {extents}")
        if not width:
            x, item = x[(*[slice(None)] * axis, None)], item[None]
        found += nonzero(item)
        axis += item.ndim
    return x, tuple(found)


def _picked(x: Array, items: Key) -> Array:
    """NumPy's advanced indexing, as one gather."""
    view = x._sliced(tuple(slice(None) if is_array(item) else item for item in items))
    spare = x.ndim - sum(item is not None and item is not ... for item in items)
    indices, axis, places = {}, 0, []
    for place, item in enumerate(items):
        is_slice = item is None or item is ... or isinstance(item, slice)
        places += [] if is_slice else [place]
        if is_array(item):
            indices[axis] = item
        axis += spare if item is ... else is_slice or is_array(item)
    # The picked axes go first, unless their indices, ints included, stand side by side.
    first = min(indices) if places[-1] - places[0] < len(places) else 0
    others = [each for each in range(view.ndim) if each not in indices]
    view = view._permuted((*others[:first], *indices, *others[first:]))
    index, *more = indices.values()
    if more:
        extents = view.shape[first : first + len(indices)]
        index = OPS["flat index"].call(None, view, first, index, *more)
        shape = (*view.shape[:first], math.prod(extents), *view.shape[first + len(indices) :])
        view = view._reshaped(shape)
    return gathering.gather(view, index, first)


@translates(Kind.MOVEMENT, operator.getitem)
def getitem(x: Array, key: object) -> Array:
    first, *others = items = _items(key)
    if not others and _is_mask(first) and getattr(first, "shape", None) == x.shape:
        if type(first) is StandIn:
            return Selected(x, first)
        if type(x) is Tensor:
            return masked_select(x, first)
    return _picked(*_without_masks(x, items))


@translates(Kind.ELEMENTWISE, operator.setitem)
def setitem(x: Array, key: Array, value: Array) -> Array:
    """For `...`, and for a mask over the first axes with one value for all that it picks."""
    if key is ...:
        return written(value, x)
    value = strong(value)
    if not (_is_mask(key) and key.shape == x.shape[: key.ndim] and value.ndim <= x.ndim - key.ndim):
        raise NoTranslation("it writes to chosen elements")
    return written(value, x, key[(..., *[None] * (x.ndim - key.ndim))])


@fuse
def _places(x: StandIn, spelt: Key) -> Array:
    """Where each element of `x[key]` lies in `x`, in C order."""
    return counting(x.size).reshape(x.shape)[as_key(spelt)]


def assign(x: Tensor, key: object, value: Array) -> None:
    """`x[key] = value`, where `key` has arrays. Of equal places the last wins."""
    if not is_number(value):
        value = strong(value)
    if result_type(x, value) != x.dtype:
        raise InvalidArgumentError(f"a Tensor of {x.dtype} cannot hold this value; cast it first")
    if type(key) is Tensor and _is_mask(key) and key.shape == x.shape[: key.ndim]:
        spare = x.ndim - key.ndim
        if is_number(value) or value.ndim <= spare:
            where(key[(..., *[None] * spare)], value, x, out=x)
            return
    x, items = _without_masks(x, _items(key))
    spelt = (_beside(x, item) if is_array(item) else spelt_out(item)[0] for item in items)
    places = _places(x, tuple(spelt))
    flat, none = x.ravel(), _beside(x, np.zeros((), x.dtype))
    updates: Tensor = where(True, value, none)
    updates = broadcast_to(updates.squeeze(tuple(range(updates.ndim - places.ndim))), places.shape)
    scatter(flat, places.ravel(), updates.ravel(), out=flat)
    if flat.memory is not x.memory:
        x[...] = flat.reshape(x.shape)


def _beside(x: Tensor, data: Any) -> Tensor:
    is_empty = isinstance(data, list | tuple) and not data
    array: Tensor = FUNCTIONS["asarray"](data, np.int64 if is_empty else None, x.device)
    return array


FUNCTIONS["assign"] = assign


@translates(Kind.MOVEMENT, *named("take"))
def take(a: Array, indices: Array, axis: int | None = None) -> Array:
    return gathering.gather(strong(a).ravel() if axis is None else a, indices, axis or 0)


@translates(Kind.MOVEMENT, np.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    return gathering.take_along_axis(arr.ravel() if axis is None else arr, indices, axis or 0)


def _declare_at(ufunc: np.ufunc, reduce: str) -> None:
    @translates(Kind.PASS, ufunc.at)
    def at(a: Array, indices: Array, b: Array, /) -> Array:
        if isinstance(indices, tuple) or not is_array(indices) or _is_mask(indices):
            raise NoTranslation("its index is not one array of integers")
        indices, b = strong(indices), where(True, b, False) if is_number(b) else strong(b)
        if result_type(a, b) != dtype_of(a) or dtype_of(a).kind == "b":
            raise NoTranslation("its operands have other dtypes")
        rows = broadcast_to(converted(b, dtype_of(a)), (*indices.shape, *a.shape[1:]))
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

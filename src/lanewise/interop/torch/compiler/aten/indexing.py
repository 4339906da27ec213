"""Reading and writing by index. Whatever is added up by index is a group sum, and repeatable."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from lanewise.core.dtypes import BOOL, INT32, INT64, UINT64, DType
from lanewise.core.shapes import Shape, as_axis, axis_first, broadcast
from lanewise.graph.stand_ins import StandIn
from lanewise.interop.torch.compiler.aten.movement import with_extent
from lanewise.interop.torch.compiler.aten.pointwise import exactly
from lanewise.interop.torch.compiler.aten.table import (
    Kind,
    Operand,
    builds,
    held,
    is_the_same_along,
    only_if,
    permuted_back,
    widened,
)
from lanewise.ops.checks import require
from lanewise.ops.elementwise import maximum, minimum, multiply, where
from lanewise.ops.exact import floor_divide
from lanewise.ops.gathering import flat_index, gather, take_along_axis
from lanewise.ops.grouping import bincount, segment_reduce
from lanewise.ops.indexing import index_add, scatter
from lanewise.ops.scans import cumsum
from lanewise.ops.views import along_axis, broadcast_to, counting, stored

scatters = partial(builds, kind=Kind.PASS)

_SUM, _MEAN = 0, 1  # the modes of a bag


def from_start(index: StandIn) -> StandIn:
    """Unsigned, so that a negative index is out of range and not counted from the end."""
    only_if(index.element in (INT32, INT64))
    return held(index, UINT64)


@builds("index_select")
def _index_select(_: DType, x: StandIn, dim: int, index: StandIn) -> StandIn:
    return gather(x, from_start(index.ravel()), dim)


@builds("embedding")
def _embedding(_: DType, table: StandIn, index: StandIn, *_of_the_gradient: object) -> StandIn:
    return gather(table, from_start(index))


def _as_a_vector(index: StandIn, axis: int) -> StandIn | None:
    """An index that has been expanded from one axis names whole slices."""
    others = [each for each in range(index.ndim) if each != axis]
    if not (index.size and all(is_the_same_along(index, each) for each in others)):
        return None
    return index[tuple(0 if each in others else slice(None) for each in range(index.ndim))]


def _cut(x: StandIn, shape: Shape) -> StandIn:
    """An index may be shorter than a tensor on any axis."""
    only_if(x.ndim == len(shape) and all(n <= m for n, m in zip(shape, x.shape, strict=True)))
    return x if x.shape == shape else x[tuple(map(slice, shape))]


@builds("gather")
def _gather(_: DType, x: StandIn, dim: int, index: StandIn, *, sparse_grad: bool) -> StandIn:
    axis = as_axis(dim, x.ndim)
    part = _cut(x, with_extent(index.shape, axis, x.shape[axis]))
    if (vector := _as_a_vector(index, axis)) is not None:
        return gather(part, from_start(vector), axis)
    return take_along_axis(part, from_start(index), axis)


class _Scatter(NamedTuple):
    """Slice `i` of the updates goes to slice `places[i]` of `x`, along the axis."""

    x: StandIn
    places: StandIn
    updates: StandIn
    axis: int

    @classmethod
    def of_slices(cls, x: StandIn, dim: int, index: StandIn, updates: Operand) -> _Scatter:
        axis = as_axis(dim, x.ndim)
        shape = with_extent(x.shape, axis, index.size)
        is_one_value = not (isinstance(updates, StandIn) and updates.ndim)
        values = broadcast_to(exactly(updates, x.element), shape) if is_one_value else updates
        only_if(isinstance(values, StandIn) and values.shape == shape)
        return cls(x, from_start(index.ravel()), held(values, x.element), axis)

    @classmethod
    def of_elements(cls, x: StandIn, dim: int, index: StandIn, updates: Operand) -> _Scatter:
        axis = as_axis(dim, x.ndim)
        _cut(x, with_extent(index.shape, axis, 0))
        if isinstance(updates, StandIn):
            values = _cut(updates, index.shape)
        else:
            values = broadcast_to(exactly(updates, x.element), index.shape)
        is_whole = with_extent(index.shape, axis, x.shape[axis]) == x.shape
        if is_whole and (vector := _as_a_vector(index, axis)) is not None:
            return cls(x, from_start(vector), values, axis)
        places = [along_axis(counting(n), each, x.ndim) for each, n in enumerate(index.shape)]
        places[axis] = from_start(index)
        flat: StandIn = flat_index.call(None, x, 0, *places)
        return cls(x.ravel(), flat.ravel(), values.ravel(), 0)

    def written(self) -> StandIn:
        """The last of several updates wins."""
        order = tuple(axis_first(self.x.ndim, self.axis))
        index = held(self.places, INT64)
        require(index >= 0, "index >= 0", "it is out of range")
        x, updates = self.x._permuted(order), self.updates._permuted(order)
        return permuted_back(scatter(x, index, updates), order)

    def reduced(self, reduce: str, include_self: bool = True) -> StandIn:
        x, index, updates, axis = self
        only_if(x.element is not BOOL)
        if reduce == "sum" and include_self:
            return index_add(x, index, updates, axis)
        counts = along_axis(bincount(index, size=x.shape[axis]), axis, x.ndim)
        own, join = _REDUCTIONS[reduce]
        x, wide = widened(x, x.element), widened(updates, x.element)
        result = held(segment_reduce(wide, index, x.shape[axis], own, axis=axis), x.element)
        result = join(x, result) if include_self else result
        if reduce == "mean":
            terms = held(counts + 1 if include_self else maximum(counts, 1), x.element)
            result = result / terms if x.element.is_float else floor_divide(result, terms)
        return where(counts > 0, result, x)


_REDUCTIONS: dict[str, tuple[str, Callable[[StandIn, StandIn], StandIn]]] = {
    "sum": ("sum", StandIn.__add__),
    "mean": ("sum", StandIn.__add__),
    "prod": ("prod", multiply),
    "amax": ("max", maximum),
    "amin": ("min", minimum),
}


@scatters("scatter")
def _scatter(
    _: DType, x: StandIn, dim: int, index: StandIn, updates: Operand, reduce: str | None = None
) -> StandIn:
    call = _Scatter.of_elements(x, dim, index, updates)
    result = call.reduced({"add": "sum", "multiply": "prod"}[reduce]) if reduce else call.written()
    return result.reshape(x.shape)


scatters("scatter_add")(partial(_scatter, reduce="add"))


@scatters("scatter_reduce")
def _scatter_reduce(
    _: DType, x: StandIn, dim: int, index: StandIn, updates: StandIn, how: str, include_self: bool
) -> StandIn:
    own = {"max": "amax", "min": "amin"}.get(how, how)
    return _Scatter.of_elements(x, dim, index, updates).reduced(own, include_self).reshape(x.shape)


@scatters("index_add")
def _index_add(
    _: DType, x: StandIn, dim: int, index: StandIn, updates: StandIn, *, alpha: float
) -> StandIn:
    scaled = updates if alpha == 1 else updates * held(alpha, x.element)
    return _Scatter.of_slices(x, dim, index, scaled).reduced("sum")


@scatters("index_reduce")
def _index_reduce(
    _: DType, x: StandIn, dim: int, index: StandIn, updates: StandIn, how: str, include_self: bool
) -> StandIn:
    return _Scatter.of_slices(x, dim, index, updates).reduced(how, include_self)


@scatters("index_copy index_fill")
def _index_copy(_: DType, x: StandIn, dim: int, index: StandIn, updates: Operand) -> StandIn:
    return _Scatter.of_slices(x, dim, index, updates).written()


class _Indexing(NamedTuple):
    """`x[indices]` as a gather along one axis, which holds all those that are indexed."""

    x: StandIn
    places: StandIn
    axis: int
    order: Shape  # of the axes before they were joined

    @classmethod
    def of(cls, x: StandIn, indices: Sequence[StandIn | None]) -> _Indexing:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        only_if(given and all(each.element in (INT32, INT64) for each in given.values()))
        axes, others = list(given), [axis for axis in range(x.ndim) if axis not in given]
        first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        order = (*others[:first], *axes, *others[first:])
        x, last = x._permuted(order), first + len(axes)
        if len(axes) == 1:
            return cls(x, given[first], first, order)
        flat: StandIn = flat_index.call(None, x, first, *given.values())
        shape = (*x.shape[:first], math.prod(x.shape[first:last]), *x.shape[last:])
        return cls(x.reshape(shape), flat, first, order)


@builds("index _unsafe_index")
def _index(_: DType, x: StandIn, indices: Sequence[StandIn | None]) -> StandIn:
    return gather(*_Indexing.of(x, indices)[:3])


@scatters("index_put _unsafe_index_put")
def _index_put(
    dtype: DType, x: StandIn, indices: Sequence[StandIn | None], values: StandIn, accumulate: bool
) -> StandIn:
    only_if(values.element is dtype)
    mask = indices[0]
    if len(indices) == 1 and mask is not None and mask.element is BOOL:
        only_if(mask.shape == x.shape[: mask.ndim] and not values.ndim)
        spread = mask[(..., *[None] * (x.ndim - mask.ndim))]
        return where(spread, x + values if accumulate else values, x)
    joined, index, axis, order = _Indexing.of(x, indices)
    shape = (*joined.shape[:axis], *index.shape, *joined.shape[axis + 1 :])
    only_if(broadcast({"the index": shape, "values": values.shape}) == shape)
    updates = broadcast_to(values, shape).reshape(with_extent(joined.shape, axis, index.size))
    wrapped = where(index < 0, held(index, INT64) + joined.shape[axis], index)
    call = _Scatter(joined, from_start(wrapped.ravel()), updates, axis)
    result = call.reduced("sum") if accumulate else call.written()
    return permuted_back(result.reshape(tuple(x.shape[each] for each in order)), order)


def _table_gradient(rows: StandIn, index: StandIn, size: int, padding: int) -> StandIn:
    return segment_reduce(rows, index, size, ignore=None if padding < 0 else padding)


@scatters("embedding_dense_backward")
def _embedding_backward(
    _: DType, g: StandIn, index: StandIn, size: int, padding: int, by_frequency: bool
) -> StandIn:
    rows, flat = g.reshape(index.size, g.shape[-1]), index.ravel()
    total = _table_gradient(rows, flat, size, padding)
    if not by_frequency:
        return total
    return total / held(maximum(bincount(flat, size=size), 1), total.element)[:, None]


@scatters("_embedding_bag_backward")
def _bag_backward(
    dtype: DType,
    g: StandIn,
    index: StandIn,
    offsets: StandIn,
    _bags: StandIn,  # which PyTorch's quickest kernel leaves empty
    counts: StandIn,
    _places: StandIn,
    size: int,
    by_frequency: bool,
    mode: int,
    _is_sparse: bool,
    weights: StandIn | None,
    padding: int,
) -> StandIn:
    only_if(mode in (_SUM, _MEAN) and not by_frequency and index.ndim == 1)
    bags = cumsum(bincount(offsets, size=index.size + 1))[:-1] - 1
    g = widened(g, dtype)
    if mode == _MEAN:
        g = stored.call(None, g / held(maximum(counts[: g.shape[0]], 1), g.element)[:, None])
    rows = gather(g, from_start(bags))
    rows = rows if weights is None else rows * widened(weights, dtype)[:, None]
    return _table_gradient(rows, index, size, padding)

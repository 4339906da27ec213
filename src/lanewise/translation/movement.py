"""NumPy's functions that view, join and repeat arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import as_axes, as_axis, as_int, as_ints, as_shape
from lanewise.graph.numpy_calls import NoTranslation
from lanewise.ops import joining
from lanewise.translation import table
from lanewise.translation.table import (
    Array,
    Kind,
    converted,
    dtype_of,
    named,
    result_type,
    strong,
    translates,
)

Ints = Any  # an int, or a tuple of them


def _in_c_order(order: str) -> None:
    if order != "C":
        raise NoTranslation(f"order is {order!r}")


@translates(Kind.MOVEMENT, np.reshape)
def reshape(a: Array, shape: Ints, order: str = "C") -> Array:
    _in_c_order(order)
    return strong(a).reshape(shape)


@translates(Kind.MOVEMENT, *named("ravel", "flatten"))
def ravel(a: Array, order: str = "C") -> Array:
    return reshape(a, -1, order)


translates(Kind.MOVEMENT, np.ndarray.reshape)(lambda a, *shape: a.reshape(*shape))
translates(Kind.SUBSTITUTE, np.transpose)(lambda a, axes=None: a.transpose(axes))
translates(Kind.SUBSTITUTE, np.matrix_transpose)(lambda x: x.mT)
translates(Kind.SUBSTITUTE, np.swapaxes)(lambda a, axis1, axis2: a.swapaxes(axis1, axis2))
translates(Kind.SUBSTITUTE, np.squeeze)(lambda a, axis=None: a.squeeze(axis))
translates(Kind.SUBSTITUTE, np.broadcast_to)(lambda array, shape: table.broadcast_to(array, shape))
translates(Kind.SUBSTITUTE, np.shape)(lambda a: strong(a).shape)
translates(Kind.SUBSTITUTE, np.ndim)(lambda a: strong(a).ndim)
translates(Kind.SUBSTITUTE, np.size)(lambda a, axis=None: a.size if axis is None else a.shape[axis])
translates(Kind.SUBSTITUTE, np.atleast_1d)(lambda a: _of_rank(a, 1))
translates(Kind.SUBSTITUTE, np.atleast_2d)(lambda a: _of_rank(a, 2))
translates(Kind.SUBSTITUTE, np.flipud)(lambda m: m[::-1])
translates(Kind.SUBSTITUTE, np.fliplr)(lambda m: m[:, ::-1])


def _of_rank(a: Array, rank: int) -> Array:
    return (a := strong(a))[(*[None] * (rank - a.ndim), ...)]


@translates(Kind.SUBSTITUTE, np.expand_dims)
def expand_dims(a: Array, axis: Ints) -> Array:
    rank = a.ndim + len(as_ints(axis, "axis"))
    new = as_axes(axis, rank)
    return a[tuple(None if each in new else slice(None) for each in range(rank))]


@translates(Kind.SUBSTITUTE, np.moveaxis)
def moveaxis(a: Array, source: Ints, destination: Ints) -> Array:
    old, new = (
        [as_axis(x, a.ndim) for x in as_ints(each, "axis")] for each in (source, destination)
    )
    if not len(old) == len(new) == len(set(old)) == len(set(new)):
        raise InvalidArgumentError(f"cannot move the axes {source} to {destination}")
    moved, others = dict(zip(new, old, strict=True)), (x for x in range(a.ndim) if x not in old)
    return a._permuted(tuple(moved[x] if x in moved else next(others) for x in range(a.ndim)))


@translates(Kind.SUBSTITUTE, np.flip)
def flip(m: Array, axis: Ints = None) -> Array:
    axes = range(m.ndim) if axis is None else as_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if each in axes else None) for each in range(m.ndim))]


@translates(Kind.SUBSTITUTE, np.broadcast_arrays)
def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    shape = np.broadcast_shapes(*(strong(each).shape for each in arrays))
    return tuple(table.broadcast_to(each, shape) for each in arrays)


def _alike(arrays: Sequence[Array], dtype: Any = None) -> list[Array]:
    if not isinstance(arrays, list | tuple):
        raise NoTranslation("its arrays are not in a list or a tuple")
    arrays = list(map(strong, arrays))
    if dtype is not None and not all(np.can_cast(dtype_of(x), dtype, "same_kind") for x in arrays):
        raise NoTranslation(f"NumPy does not cast its arrays to {np.dtype(dtype)}")
    return [converted(each, result_type(*arrays) if dtype is None else dtype) for each in arrays]


@translates(Kind.MOVEMENT, np.concatenate)
def concatenate(arrays: Sequence[Array], axis: int | None = 0, *, dtype: Any = None) -> Array:
    return joining.concat(_alike(arrays, dtype), axis)


@translates(Kind.MOVEMENT, np.stack)
def stack(arrays: Sequence[Array], axis: int = 0, *, dtype: Any = None) -> Array:
    return joining.stack(_alike(arrays, dtype), axis)


@translates(Kind.MOVEMENT, np.hstack)
def hstack(tup: Sequence[Array]) -> Array:
    arrays = [_of_rank(each, 1) for each in _alike(tup)]
    return joining.concat(arrays, min(arrays[0].ndim - 1, 1))


@translates(Kind.MOVEMENT, np.vstack)
def vstack(tup: Sequence[Array]) -> Array:
    return joining.concat([_of_rank(each, 2) for each in _alike(tup)])


@translates(Kind.MOVEMENT, np.column_stack)
def column_stack(tup: Sequence[Array]) -> Array:
    return joining.concat([x if x.ndim > 1 else x.reshape(-1, 1) for x in _alike(tup)], 1)


@translates(Kind.MOVEMENT, np.dstack)
def dstack(tup: Sequence[Array]) -> Array:
    return joining.concat([x if x.ndim > 2 else _of_rank(x, 2)[..., None] for x in _alike(tup)], 2)


@translates(Kind.MOVEMENT, np.append)
def append(arr: Array, values: Array, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


@translates(Kind.MOVEMENT, np.roll)
def roll(a: Array, shift: Ints, axis: Ints = None) -> Array:
    return joining.roll(a, shift, axis)


@translates(Kind.MOVEMENT, np.diff)
def diff(
    a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None
) -> Array:
    if not n:
        raise NoTranslation("n is 0")
    if prepend is not None or append is not None:
        edge = [1 if each == as_axis(axis, a.ndim) else size for each, size in enumerate(a.shape)]
        parts = (strong(each) for each in (prepend, a, append) if each is not None)
        a = concatenate([x if x.ndim else table.broadcast_to(x, tuple(edge)) for x in parts], axis)
    return joining.diff(a, n, axis)


@translates(Kind.MOVEMENT, np.pad)
def pad(array: Array, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    return joining.pad(array, pad_width, mode, constant_values=constant_values)


@translates(Kind.MOVEMENT, *named("repeat"))
def repeat(a: Array, repeats: int, axis: int | None = None) -> Array:
    if getattr(repeats, "ndim", 0) or isinstance(repeats, list | tuple):
        raise NoTranslation("it repeats each element a number of times of its own")
    a, along = (a.ravel(), 0) if axis is None else (a, as_axis(axis, a.ndim))
    before, after, count = a.shape[: along + 1], a.shape[along + 1 :], as_int(repeats, "repeats")
    spread = table.broadcast_to(expand_dims(a, along + 1), (*before, count, *after))
    return spread.copy().reshape(*before[:-1], before[-1] * count, *after)


@translates(Kind.MOVEMENT, np.tile)
def tile(A: Array, reps: Ints) -> Array:
    counts = as_shape(reps, "reps")
    a = _of_rank(A, len(counts))
    pairs = list(zip((1,) * (a.ndim - len(counts)) + counts, a.shape, strict=True))
    spread = table.broadcast_to(a[(None, slice(None)) * a.ndim], sum(pairs, ()))
    return spread.copy().reshape(tuple(count * extent for count, extent in pairs))

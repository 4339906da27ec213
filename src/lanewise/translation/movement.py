"""NumPy's functions that view, join and repeat arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import as_axes, as_axis, as_int, as_ints, as_permutation, as_shape
from lanewise.core.sizes import larger, smaller
from lanewise.core.slicing import Window
from lanewise.graph.methods import OwnArray
from lanewise.ops import joining
from lanewise.translation.operands import Ints, broadcast_to, converted, result_type, strong
from lanewise.translation.table import Cost, Effect, NoTranslation, declare, named, translates

_viewing = partial(translates, effect=Effect.VIEW)
_reshaping = partial(translates, effect=Effect.VIEW_OR_COPY, cost=Cost.MOVEMENT)


def _in_c_order(order: str) -> None:
    if order != "C":
        raise NoTranslation(f"order is {order!r}")


def unpacked(given: tuple[object, ...]) -> object:
    """For methods that take a tuple or its items."""
    if len(given) != 1:
        return given
    return given[0].tolist() if isinstance(given[0], np.ndarray) else given[0]


@_reshaping(np.reshape)
def reshape(a: OwnArray, shape: object, order: str = "C") -> OwnArray:
    _in_c_order(order)
    return a._reshaped(shape)


@_viewing(np.transpose)
def transpose(a: OwnArray, axes: object = None) -> OwnArray:
    return a._permuted(as_permutation(axes, a.ndim))


@_viewing(*named("swapaxes"))
def swapaxes(a: OwnArray, axis1: int, axis2: int) -> OwnArray:
    order, first, second = list(range(a.ndim)), as_axis(axis1, a.ndim), as_axis(axis2, a.ndim)
    order[first], order[second] = second, first
    return a._permuted(tuple(order))


@_viewing(*named("squeeze"))
def squeeze(a: OwnArray, axis: Ints | None = None) -> OwnArray:
    single = [each for each, extent in enumerate(a.shape) if extent == 1]
    axes = single if axis is None else as_axes(axis, a.ndim)
    if not set(axes) <= set(single):
        raise InvalidArgumentError(f"squeeze: axis {axis} of shape {a.shape} must be 1 long")
    return a._sliced(tuple(0 if each in axes else slice(None) for each in range(a.ndim)))


_reshaping(np.ndarray.reshape)(lambda a, *shape, order="C": reshape(a, unpacked(shape), order))
_reshaping(*named("ravel"))(lambda a, order="C": reshape(a, -1, order))
translates(np.ndarray.flatten, cost=Cost.MOVEMENT)(lambda a, order="C": a.copy().ravel(order))
_viewing(np.ndarray.transpose)(lambda a, *axes: transpose(a, unpacked(axes) if axes else None))
_viewing(np.ndarray.T)(lambda a: transpose(a))
_viewing(np.matrix_transpose, np.ndarray.mT)(lambda x: swapaxes(x, -1, -2))
_viewing(np.broadcast_to)(broadcast_to)
_viewing(np.atleast_1d)(lambda a: _of_rank(a, 1))
_viewing(np.atleast_2d)(lambda a: _of_rank(a, 2))
_viewing(np.flipud)(lambda m: m[::-1])
_viewing(np.fliplr)(lambda m: m[:, ::-1])
declare(np.shape, build=lambda a: strong(a).shape, effect=Effect.DESCRIBE)
declare(np.ndim, build=lambda a: strong(a).ndim, effect=Effect.DESCRIBE)
declare(np.size, build=lambda a: strong(a).size, effect=Effect.DESCRIBE)


def _of_rank(a: OwnArray, rank: int) -> OwnArray:
    return (a := strong(a))[(*[None] * (rank - a.ndim), ...)]


@_viewing(np.expand_dims)
def expand_dims(a: OwnArray, axis: Ints) -> OwnArray:
    rank = a.ndim + len(as_ints(axis, "axis"))
    new = as_axes(axis, rank)
    return a[tuple(None if each in new else slice(None) for each in range(rank))]


@_viewing(np.moveaxis)
def moveaxis(a: OwnArray, source: Ints, destination: Ints) -> OwnArray:
    old, new = (
        [as_axis(x, a.ndim) for x in as_ints(each, "axis")] for each in (source, destination)
    )
    if not len(old) == len(new) == len(set(old)) == len(set(new)):
        raise InvalidArgumentError(f"cannot move the axes {source} to {destination}")
    moved, others = dict(zip(new, old, strict=True)), (x for x in range(a.ndim) if x not in old)
    return a._permuted(tuple(moved[x] if x in moved else next(others) for x in range(a.ndim)))


@_viewing(np.flip)
def flip(m: OwnArray, axis: Ints | None = None) -> OwnArray:
    axes = range(m.ndim) if axis is None else as_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if each in axes else None) for each in range(m.ndim))]


@_viewing(*named("diagonal"))
def diagonal(a: OwnArray, offset: int = 0, axis1: int = 0, axis2: int = 1) -> OwnArray:
    a, offset = moveaxis(a, (axis1, axis2), (-2, -1)), as_int(offset, "offset")
    a = a[..., larger(-offset, 0) :, larger(offset, 0) :]
    side = smaller(*a.shape[-2:])
    return a[..., :side, :side]._diagonal()


@_viewing(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: OwnArray, window_shape: Ints, axis: Ints | None = None) -> OwnArray:
    lengths, shape = as_shape(window_shape, "window_shape"), list(x.shape)
    axes = range(x.ndim) if axis is None else [as_axis(n, x.ndim) for n in as_ints(axis, "axis")]
    for along, length in zip(axes, lengths, strict=True):
        if not 0 < length <= shape[along]:
            raise InvalidArgumentError(f"a window of {length} does not fit the shape {x.shape}")
        shape[along] -= length - 1
    return x._through(Window((*shape, *lengths), (*range(x.ndim), *axes)))


@_viewing(np.ix_)
def ix_(*args: OwnArray) -> tuple[OwnArray, ...]:
    if not all(isinstance(x, OwnArray) and x.ndim == 1 and x.dtype.kind in "iu" for x in args):
        raise NoTranslation("its arguments are not lines of integers")
    last = len(args) - 1
    return tuple(x[(*[None] * at, ..., *[None] * (last - at))] for at, x in enumerate(args))


@_viewing(np.broadcast_arrays)
def broadcast_arrays(*arrays: OwnArray) -> tuple[OwnArray, ...]:
    shape = np.broadcast_shapes(*(strong(each).shape for each in arrays))
    return tuple(broadcast_to(each, shape) for each in arrays)


def _alike(arrays: Sequence[OwnArray], dtype: DTypeLike | None = None) -> list[OwnArray]:
    if not isinstance(arrays, list | tuple):
        raise NoTranslation("its arrays are not in a list or a tuple")
    arrays = list(map(strong, arrays))
    if dtype is not None and not all(np.can_cast(x.dtype, dtype, "same_kind") for x in arrays):
        raise NoTranslation(f"NumPy does not cast its arrays to {np.dtype(dtype)}")
    return [converted(each, result_type(*arrays) if dtype is None else dtype) for each in arrays]


@translates(np.concatenate, cost=Cost.MOVEMENT)
def concatenate(
    arrays: Sequence[OwnArray], axis: int | None = 0, *, dtype: DTypeLike | None = None
) -> OwnArray:
    return joining.concat(_alike(arrays, dtype), axis)


@translates(np.stack, cost=Cost.MOVEMENT)
def stack(arrays: Sequence[OwnArray], axis: int = 0, *, dtype: DTypeLike | None = None) -> OwnArray:
    return joining.stack(_alike(arrays, dtype), axis)


@translates(np.hstack, cost=Cost.MOVEMENT)
def hstack(tup: Sequence[OwnArray]) -> OwnArray:
    arrays = [_of_rank(each, 1) for each in _alike(tup)]
    return joining.concat(arrays, min(arrays[0].ndim - 1, 1))


@translates(np.vstack, cost=Cost.MOVEMENT)
def vstack(tup: Sequence[OwnArray]) -> OwnArray:
    return joining.concat([_of_rank(each, 2) for each in _alike(tup)])


@translates(np.column_stack, cost=Cost.MOVEMENT)
def column_stack(tup: Sequence[OwnArray]) -> OwnArray:
    return joining.concat([x if x.ndim > 1 else x.reshape(-1, 1) for x in _alike(tup)], 1)


@translates(np.dstack, cost=Cost.MOVEMENT)
def dstack(tup: Sequence[OwnArray]) -> OwnArray:
    return joining.concat([x if x.ndim > 2 else _of_rank(x, 2)[..., None] for x in _alike(tup)], 2)


@translates(np.append, cost=Cost.MOVEMENT)
def append(arr: OwnArray, values: OwnArray, axis: int | None = None) -> OwnArray:
    return concatenate([arr, values], axis)


@translates(np.roll, cost=Cost.MOVEMENT)
def roll(a: OwnArray, shift: Ints, axis: Ints | None = None) -> OwnArray:
    return joining.roll(a, shift, axis)


def _centred(sign: int, x: OwnArray, axes: Ints | None = None) -> OwnArray:
    along = as_axes(axes, x.ndim)
    return joining.roll(x, [sign * (x.shape[axis] // 2) for axis in along], along)


translates(np.fft.fftshift, cost=Cost.MOVEMENT)(partial(_centred, 1))
translates(np.fft.ifftshift, cost=Cost.MOVEMENT)(partial(_centred, -1))


@translates(np.diff, cost=Cost.MOVEMENT)
def diff(
    a: OwnArray,
    n: int = 1,
    axis: int = -1,
    prepend: OwnArray | None = None,
    append: OwnArray | None = None,
) -> OwnArray:
    if not n:
        raise NoTranslation("n is 0")
    if prepend is not None or append is not None:
        edge = [1 if each == as_axis(axis, a.ndim) else size for each, size in enumerate(a.shape)]
        parts = (strong(each) for each in (prepend, a, append) if each is not None)
        a = concatenate([x if x.ndim else broadcast_to(x, tuple(edge)) for x in parts], axis)
    return joining.diff(a, n, axis)


@translates(np.pad, cost=Cost.MOVEMENT)
def pad(
    array: OwnArray, pad_width: Ints, mode: str = "constant", *, constant_values: float = 0
) -> OwnArray:
    return joining.pad(array, pad_width, mode, constant_values=constant_values)


@translates(*named("repeat"), cost=Cost.MOVEMENT)
def repeat(a: OwnArray, repeats: int, axis: int | None = None) -> OwnArray:
    if getattr(repeats, "ndim", 0) or isinstance(repeats, list | tuple):
        raise NoTranslation("it repeats each element a number of times of its own")
    a, along = (a.ravel(), 0) if axis is None else (a, as_axis(axis, a.ndim))
    before, after, count = a.shape[: along + 1], a.shape[along + 1 :], as_int(repeats, "repeats")
    spread = broadcast_to(expand_dims(a, along + 1), (*before, count, *after))
    return spread.copy().reshape(*before[:-1], before[-1] * count, *after)


@translates(np.tile, cost=Cost.MOVEMENT)
def tile(A: OwnArray, reps: Ints) -> OwnArray:
    counts = as_shape(reps, "reps")
    a = _of_rank(A, len(counts))
    pairs = list(zip((1,) * (a.ndim - len(counts)) + counts, a.shape, strict=True))
    spread = broadcast_to(a[(None, slice(None)) * a.ndim], sum(pairs, ()))
    return spread.copy().reshape(tuple(count * extent for count, extent in pairs))

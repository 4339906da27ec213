"""Strided accesses as slices and transposes, which Dask and NumPy arrays both have."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias, TypeGuard

import dask.array as da
import numpy as np

from lanewise.core.errors import KernelNotFoundError
from lanewise.core.shapes import Shape, Strides, common_order
from lanewise.ir.expr import Access
from lanewise.lower.lowering import moving_strides
from lanewise.system.host_memory import Array

#: NumPy's, if it depends on nothing lazy.
EitherArray: TypeAlias = da.Array | Array


class Source(NamedTuple):
    """An array, with the dense strides that the program takes it to have."""

    array: EitherArray
    strides: Strides

    def view(self, access: Access, shape: Shape) -> EitherArray:
        """What `access` reads at the points of `shape`, with extent 1 where it does not move."""
        steps = moving_strides(shape, access.strides)
        if self.array.shape == shape and steps == moving_strides(shape, self.strides):
            return self.array
        view = self._sliced(access.offset, steps, shape)
        if view is None:  # it runs on from one axis into the next
            flat = self.array.transpose(common_order(self.array.shape, [self.strides])).reshape(-1)
            view = Source(flat, (flat.dtype.itemsize,))._sliced(access.offset, steps, shape)
        if view is None:
            raise KernelNotFoundError(
                "this view of a reshaped Dask array is not supported; reshape it with Dask first"
            )
        return view[tuple(slice(None) if step else None for step in steps)]

    def _split(self, axis: int, offset: int, steps: Strides, shape: Shape) -> EitherArray | None:
        """`_sliced`, where a reshape has made several axes of one."""
        (array, strides), moves = self, list(zip(shape, steps, strict=True))
        unit, extent = strides[axis], array.shape[axis]
        own = [(n, step // unit) for n, step in moves if unit <= abs(step) < unit * extent]
        count, length = max(own, key=lambda move: abs(move[1]))
        length, first = abs(length), offset // unit % extent
        lowest = first + sum((n - 1) * step for n, step in own if step < 0)
        start = min(lowest, extent - count * length)
        if start < 0 or length == 1:
            return None
        part = sliced(array, axis, start, start + count * length)
        part = part.reshape(*array.shape[:axis], count, length, *array.shape[axis + 1 :])
        finer = Source(part, (*strides[:axis], unit * length, *strides[axis:]))
        return finer._sliced(offset - start * unit, steps, shape)

    def shape_in_memory(self) -> Shape:
        """The extents above 1, slowest first."""
        return tuple(self.array.shape[axis] for axis in self._axes())

    def _axes(self) -> list[int]:
        moving = (axis for axis, extent in enumerate(self.array.shape) if extent > 1)
        return sorted(moving, key=lambda axis: -self.strides[axis])

    def _sliced(self, offset: int, steps: Strides, shape: Shape) -> EitherArray | None:
        """The axes that move, each as a slice of one of the array's. None if one is not that."""
        (array, strides), axes = self, self._axes()
        starts, left = [0] * array.ndim, offset
        for axis in axes:
            starts[axis], left = divmod(left, strides[axis])
        key = list[int | slice](starts)
        moved: list[int] = []
        for extent, stride in (pair for pair in zip(shape, steps, strict=True) if pair[1]):
            axis = next(axis for axis in axes if strides[axis] <= abs(stride))
            step, rest = divmod(stride, strides[axis])
            if rest:
                return None
            if axis in moved:
                return self._split(axis, offset, steps, shape)
            stop = starts[axis] + step * extent
            if not 0 <= stop - step < array.shape[axis]:
                return None
            key[axis] = slice(starts[axis], stop if stop >= 0 else None, step)
            moved.append(axis)
        view, order = array[(*key, ...)], [sorted(moved).index(axis) for axis in moved]
        return view if order == sorted(order) else view.transpose(order)


def sliced(array: EitherArray, axis: int, start: int, stop: int | None) -> EitherArray:
    return array[(*[slice(None)] * axis, slice(start, stop))]


def is_lazy(array: object) -> TypeGuard[da.Array]:
    return not isinstance(array, np.ndarray | np.generic)


def without_empty_chunks(array: da.Array) -> da.Array:
    for axis, sizes in enumerate(array.chunks if array.size else ()):
        if 0 in sizes:
            array = array.blocks[(*(slice(None),) * axis, np.flatnonzero(sizes).tolist())]
    return array

"""Where arrays lie in memory, and how one is a view of another."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from lanewise.core.dtypes import NumpyDtype
from lanewise.core.shapes import Shape, Strides, dense_strides
from lanewise.core.slicing import Window
from lanewise.system.host_memory import Array, Lease, address_of

Form = tuple[NumpyDtype, Shape, Strides]


@lru_cache(4096)
def reach(form: Form) -> tuple[int, int]:
    """The range of bytes that holds the elements, counted from the first."""
    dtype, shape, strides = form
    ends = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    if 0 in shape:
        return 0, 0
    return sum(end for end in ends if end < 0), sum(end for end in ends if end > 0) + dtype.itemsize


def form_of(array: Array) -> Form:
    return array.dtype, array.shape, array.strides


def bytes_of(form: Form) -> int:
    return math.prod(form[1]) * form[0].itemsize


class Span(NamedTuple):
    """The addresses that hold an array's elements."""

    low: int
    high: int
    #: Its memory is not NumPy's, so it may be a file or shared memory that is mapped twice.
    is_foreign: bool

    def meets(self, other: Span) -> bool:
        """Whether the two may share memory."""
        if self.is_foreign and other.is_foreign:
            return True
        return self.low < other.high and other.low < self.high


def span_of(array: Array) -> Span:
    address, (below, above) = address_of(array), reach(form_of(array))
    return Span(address + below, address + above, is_foreign(array))


def is_foreign(array: Array) -> bool:
    owner = owner_of(array)
    return not (owner.flags.owndata or isinstance(cast(object, owner.base), Lease))


def is_same_view(a: Array, b: Array) -> bool:
    return address_of(a) == address_of(b) and form_of(a) == form_of(b)


def owner_of(array: Array) -> Array:
    """The array that all views of this one keep alive."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def memory_order(strides: Strides) -> tuple[int, ...]:
    """The axes, from the slowest."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def dense_like(form: Form) -> Form:
    dtype, shape, strides = form
    return dtype, shape, dense_strides(shape, dtype.itemsize, memory_order(strides))


def is_dense(form: Form) -> bool:
    axes = zip(form[1], form[2], dense_like(form)[2], strict=True)
    return all(extent == 1 or got == wanted for extent, got, wanted in axes)


@lru_cache(4096)
def window_on(whole: Form, part: Form, offset: int) -> tuple[Shape | None, Window] | None:
    """If `part` shows only elements of `whole`: the order in which to flatten that first, if it
    must be, and the window. `offset` is from the first element of one to that of the other."""
    dtype, shape, strides = whole
    if part[0] != dtype or any(n > 1 and s <= 0 for n, s in zip(shape, strides, strict=True)):
        return None
    if window := _along_axes(shape, strides, part, offset):
        return None, window
    if is_dense(whole):
        line = (reach(whole)[1] // dtype.itemsize,), (dtype.itemsize,)
        if window := _along_axes(*line, part, offset):
            return memory_order(strides), window
    return None


def _along_axes(shape: Shape, strides: Strides, part: Form, offset: int) -> Window | None:
    axes, starts = [axis for axis in memory_order(strides) if shape[axis] > 1], [0] * len(shape)
    for axis in axes:
        starts[axis], offset = divmod(offset, strides[axis])
    lowest, highest, sources, steps = starts.copy(), starts.copy(), list[int | None](), list[int]()
    for extent, stride in zip(*part[1:], strict=True):
        source, step = None, 0
        if extent > 1 and stride:
            source = next((axis for axis in axes if strides[axis] <= abs(stride)), None)
            if source is None or stride % strides[source]:
                return None
            step = stride // strides[source]
            (lowest if step < 0 else highest)[source] += (extent - 1) * step
        sources.append(source)
        steps.append(step)
    if offset or any(a < 0 or b >= n for a, b, n in zip(lowest, highest, shape, strict=True)):
        return None
    return Window(part[1], tuple(sources), tuple(steps), tuple(starts))

"""From an OrderLoop to three steps: lay the keys out in lines, order them, and read them back."""

from __future__ import annotations

import math
from typing import NamedTuple

from lanewise.core.dtypes import DType
from lanewise.core.shapes import Shape, dense_strides
from lanewise.ir.expr import Access, Buffer, load
from lanewise.ir.loops import MapLoop, OrderLoop, Store, ranked
from lanewise.lower.lowering import moving_strides
from lanewise.lower.rewrites import bound


class KeyLines(NamedTuple):
    """The layout of a loop's keys in scratch: dense lines, one after another."""

    loop: OrderLoop

    @property
    def dtype(self) -> DType:
        return self.loop.inputs[0].dtype

    @property
    def length(self) -> int:
        return math.prod(self.loop.shape[axis] for axis in self.loop.axes)

    @property
    def lines(self) -> int:
        return math.prod(self.loop.shape[axis] for axis in self._kept)

    @property
    def _kept(self) -> list[int]:
        return [axis for axis in range(len(self.loop.shape)) if axis not in self.loop.axes]

    def _access(self, buffer: Buffer, shape: Shape, size: int) -> Access:
        strides = dense_strides(shape, size, [*self._kept, *self.loop.axes])
        return Access(buffer, 0, moving_strides(shape, strides))

    def new_buffer(self) -> Buffer:
        return Buffer(self.lines * self.length * self.dtype.size)

    def filling(self, keys: Buffer) -> MapLoop:
        target = self._access(keys, self.loop.shape, self.dtype.size)
        return MapLoop(self.loop.shape, (Store(target, self.loop.inputs[0]),))

    def listing(self, ranks: Buffer) -> MapLoop:
        """Stores the ranks in lines too."""
        shape, rank = self.loop.result_shape, self.loop.inputs[1]
        return MapLoop(shape, (Store(self._access(ranks, shape, rank.dtype.size), rank),))

    def reading(self, keys: Buffer) -> MapLoop:
        loop, size = self.loop, self.dtype.size
        key, ranks = loop.inputs[0], loop.inputs[1:]
        strides = list(self._access(keys, loop.shape, size).strides)
        for axis in loop.axes:
            strides[axis] = size if axis == loop.axes[0] and not ranks else 0
        access = Access(keys, 0, moving_strides(loop.result_shape, tuple(strides)))
        if ranks:
            access = access._replace(jumps=(size,), reaches=(self.length,))
        stores = bound(loop.stores, {ranked(key): load(access, key.dtype, ranks)})
        return MapLoop(loop.result_shape, stores)

"""Everything about a strided array except where it lies."""

from __future__ import annotations

import math
from enum import IntEnum
from typing import NamedTuple

from lanewise.core.device import Device, Location
from lanewise.core.dtypes import DType
from lanewise.core.shapes import Shape, Strides, dense_strides
from lanewise.core.sizes import larger, smaller


class ArraySpec(NamedTuple):
    shape: Shape
    strides: Strides
    dtype: DType
    device: Device
    swapped: bool = False  # the bytes of each element are in the other order

    @classmethod
    def dense(cls, shape: Shape, dtype: DType, device: Device) -> ArraySpec:
        return cls(shape, dense_strides(shape, dtype.size), dtype, device)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.size

    @property
    def steps(self) -> tuple[int, ...]:
        """The strides in elements, of an array whose strides are whole elements."""
        return tuple(stride // self.dtype.size for stride in self.strides)

    @property
    def is_c_contiguous(self) -> bool:
        dense = dense_strides(self.shape, self.dtype.size)
        axes = zip(self.shape, self.strides, dense, strict=True)
        return not self.size or all(extent == 1 or got == want for extent, got, want in axes)

    def span(self) -> tuple[int, int]:
        """The range of bytes that holds the elements, counted from the first element."""
        if not self.size:
            return 0, 0
        reach = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(smaller(0, r) for r in reach), sum(larger(0, r) for r in reach)
        return low, high + self.dtype.size

    def may_overlap_itself(self) -> bool:
        covered = self.dtype.size
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if extent > 1:
                if stride < covered:
                    return self.size > 0
                covered += (extent - 1) * stride
        return False


class Layout(NamedTuple):
    """Where a view's elements lie, in bytes from the first element of the array that it views."""

    shape: Shape
    strides: Strides
    offset: int = 0


class Overlap(IntEnum):
    NONE = 0
    SAME_START = 1
    OTHER = 2


def overlap(a: Location, a_span: tuple[int, int], b: Location, b_span: tuple[int, int]) -> Overlap:
    """How the byte ranges of two arrays on one device meet."""
    a_block, a_start = (None, a) if isinstance(a, int) else a
    b_block, b_start = (None, b) if isinstance(b, int) else b
    if a_block is not b_block:
        return Overlap.NONE
    if a_start == b_start:
        return Overlap.SAME_START
    meet = a_start + a_span[0] < b_start + b_span[1] and b_start + b_span[0] < a_start + a_span[1]
    return Overlap.OTHER if meet else Overlap.NONE

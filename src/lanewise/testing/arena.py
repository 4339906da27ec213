"""One block of a device's memory for all of a call's arrays, with guard bytes in every gap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lanewise.arrays import tensor
from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import NumpyDtype as Dtype
from lanewise.core.shapes import Shape, Strides, dense_strides
from lanewise.system.host_memory import Array

GUARD = 256
POISON = 0xFF  # reads as NaN, -1 or true, so that a stray load spoils the result

#: The layouts that change the order of axes in memory.
REORDERED = ("fortran", "rotated")
#: "broadcast" repeats the first slice with stride 0. Only NumPy arrays can have the last two.
LAYOUTS = (
    *("dense", *REORDERED, "reversed", "stepped", "padded", "shifted", "broadcast"),
    *("unaligned", "swapped"),
)


def strides_of(layout: str, shape: Shape, itemsize: int) -> Strides:
    axes = list(range(len(shape)))
    order = {"fortran": axes[::-1], "rotated": axes[1:] + axes[:1]}.get(layout)
    if layout == "padded" and shape:
        shape = (*shape[:-1], shape[-1] + 3)
    step = {"reversed": -1, "stepped": 2}.get(layout, 1)
    strides = dense_strides(shape, itemsize * step, order)
    return (0, *strides[1:]) if layout == "broadcast" and shape else strides


class Operand(NamedTuple):
    values: Array
    layout: str = "dense"

    def __repr__(self) -> str:
        return f"{self.values.dtype}{list(self.values.shape)} {self.layout}"


class Placement(NamedTuple):
    shape: Shape
    dtype: Dtype
    offset: int
    strides: Strides
    end: int

    def within(self, block: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, block, self.offset, self.strides)


def _placed(operand: Operand, start: int, device: Device) -> Placement:
    (values, layout), on_host = operand, device == CPU
    shape, dtype = values.shape, values.dtype
    strides = strides_of(layout, shape, dtype.itemsize)
    reach = [max(extent - 1, 0) * stride for extent, stride in zip(shape, strides, strict=True)]
    start += {"shifted": dtype.itemsize, "unaligned": int(on_host)}.get(layout, 0)
    if layout == "swapped" and on_host and dtype.kind != "V":
        dtype = dtype.newbyteorder()
    offset = start - sum(min(each, 0) for each in reach)
    return Placement(shape, dtype, offset, strides, start + sum(map(abs, reach)) + dtype.itemsize)


class Arena:
    """`out`, if given, has its own layout, or lies "over" or "across" the first operand."""

    def __init__(self, device: Device, arguments: Sequence[object], out: Operand | None) -> None:
        self._device = device
        self._places: list[Placement] = []
        operands = [argument for argument in arguments if isinstance(argument, Operand)]
        for operand in operands:
            self._places.append(_placed(operand, self._free(), device))
        self._out = None if out is None else self._place_out(out, operands[0].layout)
        self._image = np.full(self._free(), POISON, np.uint8)
        for operand, place in zip(operands, self._places, strict=False):
            place.within(self._image)[...] = operand.values
        self._block = tensor.from_numpy(self._image.copy()).to(device)
        places = iter(self._places)
        self.arguments = [
            self._view(next(places)) if isinstance(each, Operand) else each for each in arguments
        ]
        self.out = None if self._out is None else self._view(self._out)

    def _free(self) -> int:
        end = max((place.end for place in self._places), default=0)
        return end + -end % GUARD + GUARD

    def _place_out(self, out: Operand, first_layout: str) -> Placement:
        if out.layout in ("over", "across"):
            first, values = self._places[0], out.values
            alike = (first.shape, first.dtype) == (values.shape, values.dtype)
            if out.layout == "over" and alike and first_layout != "broadcast":
                return first
            place = _placed(Operand(values), GUARD + values.itemsize, self._device)
        else:
            place = _placed(out, self._free(), self._device)
        self._places.append(place)
        return place

    def _view(self, place: Placement) -> Array | tensor.Tensor:
        if self._device == CPU:
            return place.within(self._block.numpy())
        spec = tensor.numpy_spec(place.within(self._image))._replace(device=self._device)
        return tensor.view(spec, self._block.memory, place.offset)

    def read_out(self) -> Array:
        """The values of `out`, which from now on are not counted as damage."""
        assert self._out is not None
        written = self._out.within(self._block.numpy())
        self._out.within(self._image)[...] = written
        return written.astype(written.dtype.type)

    def damage(self) -> int:
        """The number of bytes that have changed, among the operands and the guards."""
        return int(np.count_nonzero(self._block.numpy() != self._image))

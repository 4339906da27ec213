"""Kernels say only that some index was bad. These find the first one, and word the error."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lanewise.core.dtypes import INT64, UINT64
from lanewise.core.errors import OutOfRangeError, blame
from lanewise.core.shapes import Shape, dense_strides
from lanewise.ir.accumulators import place_of_extreme
from lanewise.ir.expr import Access, Buffer, position, select
from lanewise.ir.loops import Loop, MapLoop, ReduceLoop, Store
from lanewise.ir.reducer import Reducer, Values
from lanewise.lower import schedule
from lanewise.lower.lowering import IndexRule, Lowering


class IndexBounds(NamedTuple):
    """An IndexRule of real ints, as plain data."""

    op: str
    shape: Shape
    unsigned: bool
    low: int
    high: int
    ignore: int | None

    @classmethod
    def of(cls, rule: IndexRule) -> IndexBounds:
        index = rule.values
        return cls(rule.op, index.shape, index.element is UINT64, rule.low, rule.high, rule.ignore)

    def error(self, place: int, value: int) -> OutOfRangeError:
        shape = self.shape
        where = tuple(map(int, np.unravel_index(place, shape))) if len(shape) > 1 else place
        ignored = "" if self.ignore is None else f" or equal to ignore={self.ignore}"
        error = OutOfRangeError(
            f"index {value} at position {where} is out of range; "
            f"it must be in [{self.low}, {self.high}){ignored}"
        )
        blame(error, self.op)
        return error

    def raise_if_found(self, place: int, value: int) -> None:
        """Judge the state of `first_fault`."""
        if place != INT64.max:
            raise self.error(int(place), int(value) % (1 << 64) if self.unsigned else int(value))


def first_fault(rule: IndexRule) -> tuple[Reducer, Values]:
    """A reducer and its inputs, whose state is the place and value of the first bad index."""
    places = select(rule.fault, position(dense_strides(rule.values.shape, 1)), INT64.max)
    return place_of_extreme(INT64, INT64, False), (places, rule.values.expr.convert(INT64))


def fault_finder(lowering: Lowering, rule: IndexRule, answer: Buffer) -> list[Loop]:
    """Loops that leave the state of `first_fault` in the two words of `answer`."""
    shape, single = rule.values.shape, rule.values.size == 1
    reducer, inputs = first_fault(rule)
    stores = tuple(
        Store(Access(answer, 8 * word, (0,) * len(shape)), value)
        for word, value in enumerate(inputs if single else reducer.state)
    )
    axes = tuple(range(len(shape)))
    loop: Loop = (
        MapLoop(shape, stores) if single else ReduceLoop(shape, axes, reducer, inputs, stores)
    )
    return schedule.loops_for(lowering, [lowering.add_stage(lambda: [loop])])

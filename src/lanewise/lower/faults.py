"""Kernels say only that some index or value was bad. These find the first, and word the error."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lanewise.core.dtypes import INT64, SIGNED, UINT64, DType
from lanewise.core.errors import InvalidArgumentError, OutOfRangeError, blame
from lanewise.core.shapes import Shape, dense_strides
from lanewise.ir.accumulators import place_of_extreme
from lanewise.ir.expr import Access, Buffer, position, select
from lanewise.ir.loops import Loop, MapLoop, ReduceLoop, Store
from lanewise.ir.reducer import Reducer, Values
from lanewise.lower import schedule
from lanewise.lower.lowering import IndexRule, Lowering, Range, Rule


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
        where = _position(place, self.shape)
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


class ValueBounds(NamedTuple):
    """A ValueRule as plain data."""

    op: str
    shape: Shape
    dtype: DType
    allowed: Range

    def error(self, place: int, value: float) -> InvalidArgumentError:
        where = f" at position {_position(place, self.shape)}" if self.shape else ""
        error = InvalidArgumentError(
            f"{self.allowed.argument} is {value}{where}; {self.allowed.advice}"
        )
        blame(error, self.op)
        return error

    def raise_if_found(self, place: int, bits: int) -> None:
        """Judge the state of `first_fault`."""
        if place != INT64.max:
            stored = np.array(bits, np.int64).astype(SIGNED[self.dtype.size].numpy)
            raise self.error(int(place), stored.view(self.dtype.numpy).item())


def _position(place: int, shape: Shape) -> int | Shape:
    return tuple(map(int, np.unravel_index(place, shape))) if len(shape) > 1 else place


def judge_of(rule: Rule) -> Callable[[int, int], None]:
    """What raises the rule's error, given the state of `first_fault`. It can be pickled."""
    if isinstance(rule, IndexRule):
        return IndexBounds.of(rule).raise_if_found
    return ValueBounds(rule.op, rule.values.shape, rule.values.element, rule.allowed).raise_if_found


def first_fault(rule: Rule) -> tuple[Reducer, Values]:
    """A reducer and its inputs, whose state is the place and the bits of the first bad value."""
    value = rule.values.expr
    bits = value.bitcast(SIGNED[value.dtype.size]) if value.dtype.is_float else value
    places = select(rule.fault, position(dense_strides(rule.values.shape, 1)), INT64.max)
    return place_of_extreme(INT64, INT64, False), (places, bits.convert(INT64))


def fault_finder(lowering: Lowering, rule: Rule, answer: Buffer) -> list[Loop]:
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

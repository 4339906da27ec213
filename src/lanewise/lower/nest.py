"""The normal form of a loop nest: no axes of size 1, sorted by stride, neighbours merged."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from lanewise.core.shapes import Strides
from lanewise.core.sizes import larger


class Axis(NamedTuple):
    extent: int
    strides: Strides  # one for each operand


def normalise(axes: Iterable[Axis], leaders: Sequence[int]) -> list[Axis]:
    """Slowest axis first, as the operands numbered in `leaders` see it, with neighbours merged."""
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda each: -pace(each, leaders)):
        if merged and merged[-1].strides == tuple(axis.extent * step for step in axis.strides):
            merged[-1] = Axis(merged[-1].extent * axis.extent, axis.strides)
        else:
            merged.append(axis)
    return merged


def pace(axis: Axis, leaders: Sequence[int]) -> float:
    """The bytes that a step along `axis` moves the leaders. One that moves none goes outermost."""
    return sum(abs(axis.strides[leader]) for leader in leaders) or math.inf


def unit_axis(operands: int) -> Axis:
    return Axis(1, (0,) * operands)


def points(axes: Iterable[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def ceil_div(numerator: int, denominator: int) -> int:
    return (numerator - 1) // denominator + 1


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def floor_power_of_two(value: int) -> int:
    return 1 << (larger(value, 1).bit_length() - 1)


def alignment_of(limit: int, *values: int) -> int:
    """The largest power of two that divides them all. As `math.gcd`, but it pins no value."""
    bits = reduce(operator.or_, values, limit)
    return bits & -bits

"""Checks and arithmetic on shapes, axes and strides. Strides are in bytes throughout."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import SupportsIndex, cast

from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.core.extents import Extent, lined_up
from lanewise.core.sizes import Size, larger

Shape = tuple[int, ...]
Strides = tuple[int, ...]

MAX_RANK = 32
MOST_INTS = 1024
MAX_ELEMENTS = 1 << 56  # leaves room to count bytes and lanes in 64 bits


def as_int(value: object, argument: str) -> int:
    if isinstance(value, Size) or type(value) is Extent:
        return cast(int, value)
    if not isinstance(value, bool):
        try:
            return operator.index(cast(SupportsIndex, value))
        except TypeError:
            pass
    raise InvalidTypeError(f"{argument} must be an int, got {type(value).__name__} {value!r}")


def as_flag(value: object, argument: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidTypeError(f"{argument} must be a bool, got {type(value).__name__} {value!r}")
    return value


def as_ints(value: object, argument: str) -> tuple[int, ...]:
    values = value if isinstance(value, list | tuple | range) else (value,)
    if values[MOST_INTS:]:  # a range may be endless
        raise InvalidArgumentError(
            f"{argument} has over {MOST_INTS} entries; the rank is at most {MAX_RANK}"
        )
    return tuple(as_int(each, argument) for each in values)


def as_axis(axis: object, rank: int, argument: str = "axis") -> int:
    number = int(as_int(axis, argument))
    if not -rank <= number < rank:
        wanted = f"in [{-rank}, {rank})" if rank else "absent"
        raise InvalidArgumentError(
            f"{argument} {number} is out of range for rank {rank}; it must be {wanted}"
        )
    return number % rank


def as_axes(axis: object, rank: int, argument: str = "axis") -> tuple[int, ...]:
    """Distinct, non-negative axes in the order given. None means all."""
    if axis is None:
        return tuple(range(rank))
    axes = tuple(as_axis(each, rank, argument) for each in as_ints(axis, argument))
    if len(set(axes)) < len(axes):
        raise InvalidArgumentError(f"{argument} {axis} repeats an axis; each may appear once")
    return axes


def as_reduced_axes(axis: object, rank: int, argument: str = "axis") -> tuple[int, ...]:
    """Sorted axes of a reduction, where a 0-d input also takes 0 and -1."""
    return tuple(sorted(each for each in as_axes(axis, rank or 1, argument) if each < rank))


def as_shape(shape: object, argument: str = "shape") -> Shape:
    extents = as_ints(shape, argument)
    if any(extent < 0 for extent in extents):
        raise InvalidArgumentError(f"{argument} is {extents}; extents must not be negative")
    return within_limits(extents)


def within_limits(shape: Shape) -> Shape:
    if len(shape) > MAX_RANK:
        raise InvalidArgumentError(f"rank {len(shape)} is over the limit of {MAX_RANK}")
    if math.prod([n or 1 if type(n) is int else larger(n, 1) for n in shape]) > MAX_ELEMENTS:
        raise InvalidArgumentError(f"shape {shape} is over the limit of 2^56 elements")
    return shape


def line_up(a: Shape, b: Shape) -> None:
    for pair in zip(a, b, strict=True):
        lined_up(*pair)


def broadcast(shapes: dict[str, Shape]) -> Shape:
    """The common shape of operands, given by name."""
    rank = max(map(len, shapes.values()), default=0)
    result = []
    for extents in zip(
        *((1,) * (rank - len(each)) + each for each in shapes.values()), strict=True
    ):
        first, *others = [extent for extent in extents if extent != 1] or [1]
        if any(extent != first for extent in others):
            listed = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
            raise InvalidArgumentError(
                f"the shapes of {listed} do not broadcast; extents must match or be 1"
            )
        result.append(lined_up(first, *extents))
    return tuple(result)


def dense_strides(shape: Shape, itemsize: int, order: Sequence[int] | None = None) -> Strides:
    """Gapless strides, with axes from slowest to fastest as in `order` (C order by default)."""
    strides, step = [0] * len(shape), itemsize
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= larger(shape[axis], 1)
    return tuple(strides)


def common_order(shape: Shape, layouts: Iterable[Strides]) -> tuple[int, ...]:
    """Axes from slowest to fastest as all the layouts have them, or C order if they disagree."""
    axes = range(len(shape))
    if len(shape) < 2:
        return tuple(axes)
    slower: list[set[int]] = [set() for _ in axes]
    for strides in layouts:
        moving = [axis for axis in axes if shape[axis] > 1 and strides[axis]]
        for axis in moving:
            slower[axis].update(each for each in moving if abs(strides[each]) > abs(strides[axis]))
    order: list[int] = []
    for _ in axes:
        ready = [axis for axis in axes if axis not in order and slower[axis].issubset(order)]
        if not ready:
            return tuple(axes)
        order.append(ready[0])
    return tuple(order)


def as_permutation(axes: object, rank: int) -> tuple[int, ...]:
    """None reverses the axes."""
    order = tuple(reversed(range(rank))) if axes is None else as_axes(axes, rank, "axes")
    if len(order) != rank:
        raise InvalidArgumentError(f"axes is {axes}; it must list all {rank} axes of x")
    return order


def axis_first(rank: int, axis: int) -> list[int]:
    return [axis, *(each for each in range(rank) if each != axis)]

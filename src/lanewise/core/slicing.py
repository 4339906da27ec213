"""Views that pick, step along and reorder axes, as a change of offset and strides."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.core.errors import InvalidArgumentError, InvalidTypeError, OutOfRangeError
from lanewise.core.extents import Extent
from lanewise.core.shapes import Shape, Strides, as_int, as_ints, within_limits
from lanewise.core.sizes import Size, larger, smaller

_PLAIN = type(None), int, Size


class Window(NamedTuple):
    """New axis `i` takes `steps[i]` steps along old axis `sources[i]`, from the point `starts`."""

    shape: Shape
    sources: Sequence[int | None]  # None: an axis that moves nothing
    steps: Sequence[int] | None = None
    starts: Sequence[int] = ()

    @classmethod
    def permuting(cls, shape: Shape, axes: Sequence[int]) -> Window:
        return cls(tuple(shape[axis] for axis in axes), axes)

    @classmethod
    def stretching(cls, shape: Shape, wider: Shape) -> Window:
        """Broadcasting."""
        own = [None if extent == 1 else axis for axis, extent in enumerate(shape)]
        return cls(wider, [*[None] * (len(wider) - len(shape)), *own])

    def offset(self, strides: Strides) -> int:
        return sum(start * stride for start, stride in zip(self.starts, strides, strict=False))

    def strides(self, strides: Strides) -> Strides:
        steps = self.steps or (1,) * len(self.shape)
        return tuple(
            0 if source is None else strides[source] * step
            for source, step in zip(self.sources, steps, strict=True)
        )


def basic_index(shape: Shape, key: object) -> Window:
    """NumPy's basic indexing: ints, slices, None and Ellipsis."""
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [place for place, item in enumerate(items) if item is Ellipsis]
    spare = len(shape) - sum(item is not None and item is not Ellipsis for item in items)
    if spare < 0 or len(ellipses) > 1:
        raise OutOfRangeError(f"the index {key!r} has too many entries for shape {shape}")
    gap = ellipses[0] if ellipses else len(items)
    items[gap : gap + 1] = [slice(None)] * spare
    axes: list[tuple[int, int | None, int]] = []
    starts: list[int] = []
    for item in items:
        axis = len(starts)
        if item is None:
            axes.append((1, None, 0))
        elif isinstance(item, slice):
            start, step, count = _picked(item, shape[axis])
            axes.append((count, axis, step if count > 1 else 1))
            starts.append(start if count else 0)
        else:
            number = _as_position(item)
            if not -shape[axis] <= number < shape[axis]:
                raise OutOfRangeError(
                    f"index {number} is out of range for axis {axis} of size {shape[axis]}"
                )
            starts.append(number % shape[axis])
    extents = within_limits(tuple(extent for extent, _, _ in axes))
    return Window(extents, [axis for _, axis, _ in axes], [step for _, _, step in axes], starts)


def spelt_out(key: object) -> tuple[object, ...]:
    """A key as plain data, with each slice as the tuple of its bounds."""
    items: list[object] = []
    given = key if isinstance(key, tuple) else (key,)
    for item in given:
        if isinstance(item, slice):
            items.append(_slice_bounds(item))
        else:
            items.append(item if item is None or item is Ellipsis else _as_position(item))
    return tuple(items)


def as_key(spelt: Sequence[object]) -> tuple[object, ...]:
    """The inverse of `spelt_out`."""
    return tuple(slice(*item) if isinstance(item, tuple) else item for item in spelt)


def _as_position(item: object) -> int:
    return as_int(item, "an index that is no slice or array")


def _slice_bounds(item: slice) -> tuple[int | None, ...]:
    """Its start, stop and step."""
    bounds = item.start, item.stop, item.step
    try:
        return tuple([x if type(x) in _PLAIN else operator.index(x) for x in bounds])
    except TypeError as error:
        raise InvalidTypeError(f"the bounds of {item} must be ints or None") from error


def _picked(item: slice, extent: int) -> tuple[int, int, int]:
    """The first place, the step and the length of `range(extent)[item]`, which would pin them."""
    bounds = start, stop, step = _slice_bounds(item)
    if start is stop is step is None:
        return 0, 1, extent
    if step != 0 and Size not in map(type, (extent, *bounds)):
        picked = range(extent)[start:stop:step]
        length = extent.sliced(picked) if type(extent) is Extent else len(picked)
        return picked.start, picked.step, length
    step = 1 if step is None else step
    if step == 0:
        raise InvalidArgumentError(f"the step of {item} must not be zero")
    ends = (0, extent) if step > 0 else (extent - 1, -1)
    low, high = ends if step > 0 else ends[::-1]

    def place(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        return larger(bound + extent, low) if bound < 0 else smaller(bound, high)

    first, last = place(start, ends[0]), place(stop, ends[1])
    distance = last - first if step > 0 else first - last
    return first, step, larger((distance - 1) // abs(step) + 1, 0)


def resolved_shape(wanted: object, size: int) -> Shape:
    """The shape for `size` elements, where one extent may be given as -1."""
    extents = as_ints(wanted, "shape")
    known = math.prod([extent for extent in extents if extent >= 0])
    if [extent for extent in extents if extent < 0] == [-1] and known:
        extents = tuple(size // known if extent < 0 else extent for extent in extents)
    if any(extent < 0 for extent in extents) or math.prod(extents) != size:
        raise InvalidArgumentError(f"cannot reshape {size} elements to the shape {wanted}")
    return within_limits(extents)


def reshaping(shape: Shape, wanted: Shape, layouts: Sequence[Strides]) -> Window | None:
    """None if axes would have to merge that do not follow each other in all the layouts."""
    sources: list[int | None] = [None] * len(wanted)
    steps, unused = [1] * len(wanted), [axis for axis, extent in enumerate(shape) if extent != 1]
    source, taken, room = 0, 1, 1  # new axes have taken so much of a run of old ones
    for axis in reversed(range(0 if 0 in shape else len(wanted))):
        if wanted[axis] == 1:
            continue
        if taken == room:
            source = unused.pop()
            taken, room = 1, shape[source]
        sources[axis], steps[axis] = source, taken
        taken *= wanted[axis]
        while room % taken:
            slower = unused.pop()
            if any(strides[slower] != strides[source] * room for strides in layouts):
                return None
            room *= shape[slower]
    return Window(wanted, sources, steps)

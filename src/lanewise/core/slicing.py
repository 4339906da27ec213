"""Views that pick, step along and reorder axes, as a change of offset and strides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.core.errors import InvalidArgumentError, InvalidTypeError, OutOfRangeError
from lanewise.core.shapes import Shape, Strides, as_int, within_limits


class Window(NamedTuple):
    """New axis `i` takes `steps[i]` steps along old axis `sources[i]`, from the point `starts`."""

    shape: Shape
    sources: Sequence[int | None]  # None: an axis that moves nothing
    steps: Sequence[int] | None = None
    starts: Sequence[int] = ()

    def offset(self, strides: Strides) -> int:
        return sum(start * stride for start, stride in zip(self.starts, strides, strict=False))

    def strides(self, strides: Strides) -> Strides:
        steps = self.steps or (1,) * len(self.shape)
        return tuple(
            0 if source is None else strides[source] * step
            for source, step in zip(self.sources, steps, strict=True)
        )


def basic_index(shape: Shape, key: Any) -> Window:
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
            picked = _picked(item, shape[axis])
            axes.append((len(picked), axis, picked.step if len(picked) > 1 else 1))
            starts.append(picked.start if picked else 0)
        else:
            number = as_int(item, "an index that is no slice (lw.gather takes arrays)")
            if not -shape[axis] <= number < shape[axis]:
                raise OutOfRangeError(
                    f"index {number} is out of range for axis {axis} of size {shape[axis]}"
                )
            starts.append(number % shape[axis])
    extents = within_limits(tuple(extent for extent, _, _ in axes))
    return Window(extents, [axis for _, axis, _ in axes], [step for _, _, step in axes], starts)


def _picked(item: slice, extent: int) -> range:
    try:
        return range(extent)[item]
    except TypeError as error:
        raise InvalidTypeError(f"the bounds of {item} must be ints or None") from error
    except ValueError as error:
        raise InvalidArgumentError(f"the step of {item} must not be zero") from error

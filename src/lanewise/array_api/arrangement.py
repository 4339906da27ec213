"""The standard's functions that move, search and order elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lanewise.array_api.creation import asarray, counting, full
from lanewise.array_api.dtypes import Scalar
from lanewise.arrays.tensor import Tensor
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import MAX_ELEMENTS, Shape, as_axis
from lanewise.ops import binning, compaction, gathering, joining, movement, ordering
from lanewise.ops.elementwise import minimum
from lanewise.ops.indexing import scatter
from lanewise.ops.scans import cumsum
from lanewise.translation import movement as numpy_like
from lanewise.translation import operands

Axes = int | tuple[int, ...]
# The translations take any kind of array, and give the same kind.
# mypy: disable-error-code="return-value"


def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    return numpy_like.broadcast_arrays(*arrays)


def broadcast_shapes(*shapes: Shape) -> Shape:
    return np.broadcast_shapes(*shapes)


def broadcast_to(x: Tensor, /, shape: Shape) -> Tensor:
    return operands.broadcast_to(x, shape)


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    return joining.concat(arrays, axis)


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    return joining.stack(arrays, axis)


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(moveaxis(x, axis, 0))


def expand_dims(x: Tensor, /, axis: Axes = 0) -> Tensor:
    try:
        return numpy_like.expand_dims(x, axis)
    except InvalidArgumentError as error:
        raise IndexError(f"expand_dims: {error}") from None


def flip(x: Tensor, /, *, axis: Axes | None = None) -> Tensor:
    return movement.flip(x, axis)


def moveaxis(x: Tensor, source: Axes, destination: Axes, /) -> Tensor:
    return numpy_like.moveaxis(x, source, destination)


def permute_dims(x: Tensor, /, axes: tuple[int, ...]) -> Tensor:
    return x.transpose(axes)


def matrix_transpose(x: Tensor, /) -> Tensor:
    return x.mT


def repeat(x: Tensor, repeats: int | Tensor, /, *, axis: int | None = None) -> Tensor:
    if not isinstance(repeats, Tensor):
        if not np.ndim(repeats):
            return numpy_like.repeat(x, repeats, axis)
        repeats = asarray(repeats, device=x.device)
    x, along = (x.ravel(), 0) if axis is None else (x, as_axis(axis, x.ndim))
    if repeats.dtype.kind not in "biu":
        raise InvalidArgumentError(f"repeat: repeats is {repeats.dtype}; it must be integers")
    if (repeats < 0).any():
        raise InvalidArgumentError("repeat: repeats must not be negative")
    repeats = broadcast_to(repeats, (x.shape[along],))
    if repeats.sum(dtype=np.float32) > MAX_ELEMENTS:  # a sum of integers could wrap
        raise InvalidArgumentError("repeat: repeats add up to over the limit of 2^56 elements")
    ends = cumsum(repeats, dtype=np.int64)
    places = counting(int(ends[-1]) if ends.size else 0, x.device)
    return take(x, searchsorted(ends, places, side="right"), axis=along)


def reshape(x: Tensor, /, shape: Shape, *, copy: bool | None = None) -> Tensor:
    result = (x.copy() if copy else x).reshape(shape)
    if copy is False and result.memory is not x.memory:
        raise InvalidArgumentError(f"reshape: copy is False, but the shape {shape} needs a copy")
    return result


def roll(x: Tensor, /, shift: Axes, *, axis: Axes | None = None) -> Tensor:
    return joining.roll(x, shift, axis)


def squeeze(x: Tensor, /, axis: Axes) -> Tensor:
    return x.squeeze(axis)


def tile(x: Tensor, repetitions: tuple[int, ...], /) -> Tensor:
    return numpy_like.tile(x, repetitions)


def diff(
    x: Tensor,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    parts = [each for each in (prepend, x, append) if each is not None]
    return joining.diff(joining.concat(parts, axis) if len(parts) > 1 else x, n, axis)


def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    return x.take(indices, axis)


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    return gathering.take_along_axis(x, indices, axis)


def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    return ordering.sort(x, axis, descending=descending)


def argsort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    return ordering.argsort(x, axis, descending=descending)


def searchsorted(
    x1: Tensor, x2: Tensor | float, /, *, side: str = "left", sorter: Tensor | None = None
) -> Tensor:
    return binning.searchsorted(x1 if sorter is None else x1.take(sorter), _beside(x1, x2), side)


def _beside(other: Tensor | Scalar, x: Tensor | Scalar) -> Tensor:
    if isinstance(x, Tensor):
        return x
    if not isinstance(other, Tensor):
        raise InvalidArgumentError("one of the two must be an array")
    return asarray(x, dtype=np.result_type(other.dtype, x), device=other.device)


def isin(x1: Tensor | int, x2: Tensor | int, /, *, invert: bool = False) -> Tensor:
    x, known = _beside(x2, x1), ordering.sort(_beside(x1, x2), None)
    if not known.size:
        return full(x.shape, invert, device=x.device)
    nearest = known.take(minimum(searchsorted(known, x), known.size - 1))
    return nearest != x if invert else nearest == x


class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _runs(ordered: Tensor) -> tuple[Tensor, UniqueCountsResult]:
    """Where each run starts. Unlike `lanewise.unique`, the standard keeps every NaN."""
    is_first = concat(
        [full(min(ordered.size, 1), True, device=ordered.device), ordered[1:] != ordered[:-1]]
    )
    (starts,) = compaction.nonzero(is_first)
    counts = diff(starts, append=full(1, ordered.size, device=ordered.device))
    return is_first, UniqueCountsResult(ordered.take(starts), counts)


def _order_of(line: Tensor) -> Tensor:
    """Complex numbers go by their real parts, and then by their imaginary ones."""
    if line.dtype.kind != "c":
        return ordering.argsort(line)
    first = ordering.argsort(line.imag)
    return first.take(ordering.argsort(line.real.take(first)))


def unique_all(x: Tensor, /) -> UniqueAllResult:
    order = _order_of(x.ravel())
    is_first, (values, counts) = _runs(x.take(order))
    inverse = scatter(order, order, cumsum(is_first) - 1).reshape(x.shape)
    return UniqueAllResult(values, order[is_first], inverse, counts)


def unique_counts(x: Tensor, /) -> UniqueCountsResult:
    ordered = x.take(_order_of(x.ravel())) if x.dtype.kind == "c" else ordering.sort(x, None)
    return _runs(ordered)[1]


def unique_inverse(x: Tensor, /) -> UniqueInverseResult:
    values, _, inverse, _ = unique_all(x)
    return UniqueInverseResult(values, inverse)


def unique_values(x: Tensor, /) -> Tensor:
    return unique_counts(x).values

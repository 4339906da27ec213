"""NumPy's functions that find where values fall, and count or combine those that fall together."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from lanewise.core.shapes import as_axis, as_int
from lanewise.graph.methods import OwnArray
from lanewise.ops import binning, grouping, interpolation, scans, statistics
from lanewise.ops.checks import require
from lanewise.ops.elementwise import where
from lanewise.ops.gathering import gather
from lanewise.ops.joining import concat, diff
from lanewise.ops.views import along_axis, stored
from lanewise.translation.creation import linspace
from lanewise.translation.operands import (
    Operand,
    beforehand,
    converted,
    is_in_memory,
    is_number,
    result_type,
    strong,
    traced,
)
from lanewise.translation.table import Cost, NoTranslation, named, translates

_passing = partial(translates, cost=Cost.PASS)
_LONG_STRETCH = 16


@translates(*named("searchsorted"), cost=Cost.MOVEMENT)
def searchsorted(a: OwnArray, v: OwnArray, side: str = "left") -> OwnArray:
    dtype = result_type(a := strong(a), v := strong(v))
    return binning.searchsorted(converted(a, dtype), converted(v, dtype), side)


def _rising(line: OwnArray) -> OwnArray:
    """NumPy raises for a line that falls, or gives what its own way of searching happens to."""
    if line.ndim != 1:
        raise NoTranslation("its edges do not have one axis")
    require(line >= concat([line[:1], line[:-1]]), "the edges' order", "they must not fall")
    return line


@translates(np.digitize, cost=Cost.MOVEMENT)
def digitize(x: OwnArray, bins: OwnArray, right: bool = False) -> OwnArray:
    bins = traced(strong(bins))
    is_falling = bins[0] > bins[-1]
    places = searchsorted(
        _rising(where(is_falling, bins[::-1], bins)), x, "left" if right else "right"
    )
    return where(is_falling, len(bins) - places, places)


@translates(np.interp, cost=Cost.MOVEMENT)
def interp(
    x: OwnArray,
    xp: OwnArray,
    fp: OwnArray,
    left: Operand | None = None,
    right: Operand | None = None,
) -> OwnArray:
    x, xp = (converted(strong(each), np.float64) for each in (x, xp))
    return interpolation.interp(x, xp, fp, left, right)


@_passing(np.bincount)
def bincount(x: OwnArray, /, weights: OwnArray | None = None, minlength: int = 0) -> OwnArray:
    """Labels that are not in memory are taken to lie below `minlength`, and checked."""
    x, size = strong(x), as_int(minlength, "minlength")
    if x.ndim != 1 or size < 0 or not np.can_cast(x.dtype, np.intp):
        raise NoTranslation("its labels are not a line of integers")
    if is_in_memory(x) or not size:
        size = beforehand(_length_to_cover, x, size)
    weights = None if weights is None else converted(strong(weights), np.float64)
    return grouping.bincount(converted(x, np.uint8) if x.dtype == bool else x, weights, size=size)


def _length_to_cover(labels: OwnArray, least: int) -> int:
    return max(int(cast(int, statistics.max(labels))) + 1, least) if labels.size else least


def _is_a_count(bins: object) -> bool:
    return not isinstance(bins, tuple | list) and not getattr(bins, "ndim", 0)


def _even_edges(
    x: OwnArray, bins: object, ends: Sequence[Operand] | None, dtype: DTypeLike | None
) -> OwnArray:
    count = as_int(bins, "bins")
    low, high = (x.min(), x.max()) if ends is None else ends
    is_point = where(strong(low) == high, 0.5, 0.0)
    working = result_type(low, high, 1.0)
    low, high = (converted(traced(strong(each)), working) for each in (low, high))
    is_exact = abs(converted(concat([low[None], high[None]]), np.float64)) < 2.0**53
    require(is_exact | (x.dtype.kind == "f"), "the range's size", "float64 must hold its ends")
    require(low <= high, "the range's order", "its end must not be below its start")
    margin = converted(is_point, working)
    return stored.call(None, linspace(low - margin, high + margin, count + 1, dtype=dtype))


def _labels(x: OwnArray, edges: OwnArray, is_even: bool) -> OwnArray:
    """The bin of each element, or -1."""
    if is_even:
        return binning.even_bins(traced(x), traced(edges))
    return binning.bin_of.call(
        None,
        converted(x, result_type(x, edges)),
        _rising(converted(edges, result_type(x, edges))),
        None,
        None,
    )


def _counts(labels: OwnArray, weights: OwnArray | None, size: int) -> OwnArray:
    return grouping.bincount(labels, weights, size=size, ignore=-1)


@_passing(np.histogram)
def histogram(
    a: OwnArray,
    bins: object = 10,
    range: Sequence[Operand] | None = None,
    density: bool | None = None,
    weights: OwnArray | None = None,
) -> tuple[OwnArray, OwnArray]:
    x = traced(strong(a))
    if x.dtype.kind not in "iuf" or x.dtype == np.float16 or isinstance(bins, str):
        raise NoTranslation("its values are bool, complex or float16, or a rule picks its bins")
    if weights is not None and strong(weights).dtype.kind not in "fc":
        raise NoTranslation("its weights are integers")
    if _is_a_count(bins):
        ends = [] if range is None else [y if is_number(y) else strong(y) for y in range]
        dtype = result_type(x, *ends)
        edges = _even_edges(x, bins, ends or None, dtype if dtype.kind == "f" else np.float64)
        x = traced(converted(x, edges.dtype))
    else:
        edges = traced(strong(bins))
    counts = _counts(_labels(x, edges, _is_a_count(bins)), weights, len(edges) - 1)
    if density:
        counts = counts / converted(diff(edges), np.float64) / counts.sum()
    return counts, edges


@_passing(np.histogram2d)
def histogram2d(
    x: OwnArray,
    y: OwnArray,
    bins: object = 10,
    range: Sequence[Sequence[Operand] | None] | None = None,
    density: bool | None = None,
    weights: OwnArray | None = None,
) -> tuple[OwnArray, ...]:
    lines = [traced(strong(each)) for each in (x, y)]
    dtype = result_type(*lines)
    if (
        dtype.kind not in "iuf"
        or dtype == np.float16
        or not lines[0].shape == lines[1].shape == (lines[0].size,)
    ):
        raise NoTranslation("its values are not two equal lines of integers, float32 or float64")
    if not isinstance(bins, tuple | list) and getattr(bins, "shape", ())[:1] in ((1,), (2,)):
        raise NoTranslation("an array holds its two numbers of bins")
    pair = bins if isinstance(bins, tuple | list) and len(bins) < 3 else (bins, bins)
    edges, labels = [], []
    for line, own, ends in zip(lines, pair, (None, None) if range is None else range, strict=True):
        values = converted(line, dtype)
        edges.append(
            _even_edges(values, own, ends, None) if _is_a_count(own) else traced(strong(own))
        )
        wide = result_type(values, edges[-1])
        labels.append(
            _labels(converted(values, wide), converted(edges[-1], wide), _is_a_count(own))
        )
    shape = len(edges[0]) - 1, len(edges[1]) - 1
    flat = (
        converted(labels[0], np.int32 if math.prod(shape) < 1 << 31 else np.int64) * shape[1]
        + labels[1]
    )
    weights = None if weights is None else converted(strong(weights), np.float64)
    counts = _counts(where((labels[0] < 0) | (labels[1] < 0), -1, flat), weights, math.prod(shape))
    counts = converted(counts, np.float64).reshape(shape)
    if density:
        counts = counts / diff(edges[0])[:, None] / diff(edges[1]) / counts.sum()
    return counts, *edges


def _declare_reduceat(ufunc: np.ufunc, name: str) -> None:
    @_passing(ufunc.reduceat)
    def reduceat(array: OwnArray, indices: OwnArray, axis: int = 0) -> OwnArray:
        """For indices that do not fall. An empty stretch gives the element at which it starts."""
        x, starts = traced(strong(array)), _rising(traced(strong(indices)))
        along = as_axis(axis, x.ndim)
        if x.ndim == 1 and x.size > starts.size * _LONG_STRETCH:
            raise NoTranslation("NumPy reduces long stretches as fast as it reads them")
        x = traced(converted(x, ufunc.reduce(np.zeros(1, x.dtype)).dtype))
        marks = grouping.bincount(starts, size=x.shape[along])
        labels = scans.cumsum(marks, dtype=np.int32 if starts.size < 1 << 31 else np.int64) - 1
        totals = grouping.segment_reduce(x, labels, starts.size, name, axis=along, ignore=-1)
        is_empty = traced(concat([starts[1:] == starts[:-1], starts[:1] < 0]))
        return where(along_axis(is_empty, along, x.ndim), gather(x, starts, along), totals)


for _ufunc, _name in {
    np.add: "sum",
    np.multiply: "prod",
    np.minimum: "min",
    np.maximum: "max",
}.items():
    _declare_reduceat(_ufunc, _name)

"""Oracles of the ops that run along lines or put them in order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.testing import oracles
from lanewise.testing.exact import (
    FLOAT64,
    INT64,
    Array,
    Expected,
    Refusal,
    cast,
    is_float,
    ulp,
    wide,
)
from lanewise.testing.oracles import Axes, Oracle


class Prefixes(Axes):
    """Folds that give a result for every prefix along one axis."""

    def fold(self, ufunc: np.ufunc, values: Array, initial: Any) -> Array:
        return ufunc.accumulate(values, self.axes[0], values.dtype)

    def largest(self, values: Array) -> Array:
        return super().fold(np.maximum, np.where(np.isfinite(values), values, 0), 0)


def _lines(x: Array, axis: int | None) -> tuple[Array, int]:
    return (x.ravel(), 0) if axis is None or not x.ndim else (x, axis % x.ndim)


def running(statistic: Oracle, **fixed: Any) -> Oracle:
    def oracle(x: Array, axis: int | None, **options: Any) -> Expected:
        x, axis = _lines(x, axis)
        return statistic(Prefixes((axis,)), x, **fixed, **options)

    return oracle


def rolling(
    x: Array,
    window: int,
    reduce: str,
    axis: int,
    min_count: int,
    skipna: bool,
    center: bool,
    ddof: int,
) -> Expected:
    """Each window is a group of its own."""
    length, after = x.shape[axis], (window - 1) // 2 * center
    places = np.arange(length)[:, None] + np.arange(after + 1 - window, after + 1)
    inside = (places >= 0) & (places < length)
    over, values = (
        oracles.Grouping(axis, np.nonzero(inside)[0], length),
        x.take(places[inside], axis),
    )
    count = over.count(np.asarray(values == values if skipna else np.ones(values.shape, bool)))
    if reduce == "count":
        return Expected(count)
    dtype = x.dtype if is_float(x.dtype) else FLOAT64
    options: dict[str, Any] = {
        "sum": {"dtype": dtype},
        "var": {"ddof": ddof},
        "std": {"ddof": ddof},
    }
    expected = oracles.GROUP_STATISTICS[reduce](
        over, values, skipna=skipna, **options.get(reduce, {})
    )
    expected = expected._replace(values=cast(expected.values, dtype))
    least = max(min_count, ddof + 1 if reduce in ("var", "std") else 0)
    return expected.unless(count < least, cast(np.nan, dtype))


def _comparable(x: Array) -> Array:
    return wide(x) if is_float(x.dtype) else x


def argsort(x: Array, axis: int | None, descending: bool = False) -> Expected:
    x, axis = _lines(x, axis)
    if not descending:
        return Expected(np.argsort(_comparable(x), axis, stable=True))
    mirrored = np.argsort(_comparable(np.flip(x, axis)), axis, stable=True)
    return Expected(np.flip(x.shape[axis] - 1 - mirrored, axis))


def sort(x: Array, axis: int | None, descending: bool = False) -> Expected:
    x, axis = _lines(x, axis)
    return Expected(np.take_along_axis(x, argsort(x, axis, descending).values, axis))


def topk(x: Array, k: int, axis: int, largest: bool) -> Any:
    return tuple(Expected(f(x, axis, largest).values.take(range(k), axis)) for f in (sort, argsort))


def _quantile(x: Array, q: Array, axes: tuple[int, ...], skipna: bool) -> Expected:
    dtype = x.dtype if is_float(x.dtype) else FLOAT64
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    lines = wide(x).transpose(*kept, *axes)
    lines = lines.reshape(math.prod(lines.shape[: len(kept)]), math.prod(lines.shape[len(kept) :]))
    numbers = (lines == lines).sum(1)
    ordered = np.pad(np.sort(lines), [(0, 0), (0, 1)], constant_values=np.nan)
    place = q.reshape(-1, 1) * np.maximum(numbers - 1, 0)
    low, high = (
        ordered[np.arange(len(lines)), f(place).astype(INT64)] for f in (np.floor, np.ceil)
    )
    share = place % 1
    exact = np.where(low == high, low, low * (1 - share) + high * share)
    exact = exact if skipna else np.where(numbers == lines.shape[1], exact, np.nan)
    size = np.where(low == high, 0, abs(low) * (1 - share) + abs(high) * share)
    return Expected.near(exact, ulp(size, dtype) * (3 if dtype == FLOAT64 else 1), dtype)


def quantile(x: Array, q: Any, axis: Any, keepdim: bool, skipna: bool = False) -> Expected:
    axes, q = Axes.of(axis, x.ndim).axes, np.asarray(q)
    shape = (1 if i in axes else n for i, n in enumerate(x.shape) if keepdim or i not in axes)
    return _quantile(x, q, axes, skipna).reshaped((*q.shape, *shape))


def group_median(over: oracles.Grouping, x: Array, skipna: bool) -> Expected:
    members = (np.compress(over.labels == label, x, over.axis) for label in np.unique(over.labels))
    shape = (*x.shape[: over.axis], over.size, *x.shape[over.axis + 1 :])
    exact, slack = np.full(shape, np.nan), np.zeros(shape)
    for label, rows in zip(np.unique(over.labels), members, strict=True):
        own, at = quantile(rows, 0.5, over.axis, False, skipna), (*[slice(None)] * over.axis, label)
        exact[at], slack[at] = own.exact, own.slack
    return Expected.near(exact, slack, x.dtype if is_float(x.dtype) else FLOAT64)


def segment_reduce(values: Array, index: Array, reduce: str, **options: Any) -> Expected:
    statistic = group_median if reduce == "median" else None
    return oracles.segment_reduce(values, index, reduce=reduce, statistic=statistic, **options)


def searchsorted(table: Array, x: Array, side: Any) -> Expected:
    return Expected(np.asarray(np.searchsorted(_comparable(table), _comparable(x), side), INT64))


def histogram(x: Array, weights: Array | None, bins: Any, range: Any) -> Any:
    like = x.dtype if x.dtype.kind in "iuf" else "f4" if is_float(x.dtype) else "u1"
    edges = np.histogram_bin_edges(np.empty(0, like), bins, range)
    ends, values = (
        each.astype(object) if x.dtype.kind in "iu" else wide(each) for each in (edges, x)
    )
    labels = np.searchsorted(ends, values, "right") - 1 - (values == ends[-1])
    labels = np.where(labels < len(edges) - 1, labels, -1).ravel()
    flat = None if weights is None else weights.ravel()
    return oracles.bincount(labels, flat, len(edges) - 1, -1), Expected(edges)


def masked_select(x: Array, mask: Array) -> Expected:
    return Expected(x[np.broadcast_to(mask, x.shape)])


def nonzero(x: Array) -> Any:
    if not x.ndim:
        raise Refusal(ValueError)
    return tuple(map(Expected, np.nonzero(_comparable(x))))


def unique(x: Array, **_options: bool) -> Any:
    _, first, inverse, counts = np.unique(_comparable(x), True, True, True)
    return (
        Expected(x.ravel()[first]),
        Expected(np.asarray(inverse).reshape(x.shape)),
        Expected(counts),
    )

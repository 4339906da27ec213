"""Oracles of the ops that run along lines or put them in order."""

from __future__ import annotations

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from lanewise.core.shapes import Shape
from lanewise.system.host_memory import Array
from lanewise.testing import oracles
from lanewise.testing.exact import (
    FLOAT64,
    INT64,
    Expected,
    Refusal,
    cast,
    comparable,
    float_dtype,
    is_float,
    nan_of,
    part_of,
    ulp,
    wide,
)
from lanewise.testing.oracles import Axes, Grouping, Oracle


class Prefixes(Axes):
    """Folds that give a result for every prefix along one axis."""

    def fold(self, ufunc: np.ufunc, values: Array, initial: float) -> Array:
        return ufunc.accumulate(values, self.axes[0], values.dtype)

    def largest(self, values: Array) -> Array:
        return super().fold(np.maximum, np.where(np.isfinite(values), values, 0), 0)


def _lines(x: Array, axis: int | None) -> tuple[Array, int]:
    return (x.ravel(), 0) if axis is None or not x.ndim else (x, axis % x.ndim)


def running(statistic: Oracle, **fixed: bool) -> Oracle:
    def oracle(x: Array, axis: int | None, **options: bool) -> Expected:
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
    length, after = x.shape[axis], (window - 1) // 2 if center else 0
    places = np.arange(length)[:, None] + np.arange(after + 1 - window, after + 1)
    inside = (places >= 0) & (places < length)
    over, values = Grouping(axis, np.nonzero(inside)[0], length), x.take(places[inside], axis)
    count, dtype = over.count(oracles.present_in(values, skipna)), float_dtype(x)
    if reduce == "count":
        return Expected(count)
    options: dict[str, object] = {"dtype": dtype} if reduce == "sum" else {}
    if reduce in ("var", "std"):
        options["ddof"], min_count = ddof, max(min_count, ddof + 1)
    expected = oracles.GROUP_STATISTICS[reduce](over, values, skipna=skipna, **options)
    dtype = part_of(dtype) if reduce in ("var", "std") else dtype
    expected = expected._replace(values=cast(expected.values, dtype))
    return expected.unless(count < min_count, nan_of(dtype))


def argsort(x: Array, axis: int | None, descending: bool = False) -> Expected:
    x, axis = _lines(x, axis)
    if not descending:
        return Expected(np.argsort(comparable(x), axis, stable=True))
    mirrored = np.argsort(comparable(np.flip(x, axis)), axis, stable=True)
    return Expected(np.flip(x.shape[axis] - 1 - mirrored, axis))


def sort(x: Array, axis: int | None, descending: bool = False) -> Expected:
    x, axis = _lines(x, axis)
    return Expected(np.take_along_axis(x, argsort(x, axis, descending).values, axis))


def topk(x: Array, k: int, axis: int, largest: bool) -> tuple[Expected, ...]:
    return tuple(Expected(f(x, axis, largest).values.take(range(k), axis)) for f in (sort, argsort))


def quantile(
    x: Array, q: ArrayLike, axis: int | Shape | None, keepdim: bool, skipna: bool = False
) -> Expected:
    over, dtype = Axes.of(axis, x.ndim), float_dtype(x)
    rows = over.rows(wide(x))
    numbers = (rows == rows).sum(1)
    ordered = np.pad(np.sort(rows), [(0, 0), (0, 1)], constant_values=np.nan)
    place = np.reshape(q, (-1, 1)) * np.maximum(numbers - 1, 0)
    low, high = (ordered[np.arange(len(rows)), f(place).astype(INT64)] for f in (np.floor, np.ceil))
    share = place % 1
    exact = np.where(low == high, low, low * (1 - share) + high * share)
    exact = exact if skipna else np.where(numbers == rows.shape[1], exact, np.nan)
    size = np.where(low == high, 0, abs(low) * (1 - share) + abs(high) * share)
    expected = Expected.near(exact, ulp(size, dtype) * (3 if dtype == FLOAT64 else 1), dtype)
    return expected.reshaped((*np.shape(q), *over.shape_left(x.shape, keepdim)))


def group_median(over: Grouping, x: Array, skipna: bool) -> Expected:
    shape = (*x.shape[: over.axis], over.size, *x.shape[over.axis + 1 :])
    exact, slack = np.full(shape, np.nan), np.zeros(shape)
    for label in np.unique(over.labels):
        rows = np.compress(over.labels == label, x, over.axis)
        own, at = quantile(rows, 0.5, over.axis, False, skipna), (*[slice(None)] * over.axis, label)
        exact[at], slack[at] = own.exact, own.slack
    return Expected.near(exact, slack, float_dtype(x))


def searchsorted(table: Array, x: Array, side: Literal["left", "right"]) -> Expected:
    return Expected(np.asarray(np.searchsorted(comparable(table), comparable(x), side), INT64))


def histogram(
    x: Array, weights: Array | None, bins: int | list[float], range: tuple[float, float]
) -> tuple[Expected, ...]:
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


def nonzero(x: Array) -> tuple[Expected, ...]:
    if not x.ndim:
        raise Refusal(ValueError)
    return tuple(map(Expected, np.nonzero(comparable(x))))


def unique(x: Array) -> tuple[Expected, ...]:
    _, first, inverse, counts = np.unique(comparable(x), True, True, True)
    return tuple(map(Expected, (x.ravel()[first], np.asarray(inverse).reshape(x.shape), counts)))

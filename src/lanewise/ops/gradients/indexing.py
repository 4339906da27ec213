"""Gradients of the indexing ops. They add up by our own scatter, and so are repeatable."""

from __future__ import annotations

from typing import Any

from lanewise.core.dtypes import INT64
from lanewise.core.shapes import as_axis
from lanewise.core.slicing import Window
from lanewise.engine.traced import Traced
from lanewise.ops.elementwise import Gradients, where
from lanewise.ops.gradients.reductions import RULES, Sets
from lanewise.ops.gradients.support import counting, embedded, filled, gradient_of, reshaped, zeros
from lanewise.ops.grouping import BINCOUNT, SEGMENT_REDUCE
from lanewise.ops.indexing import GATHER, INDEX_ADD, SCATTER, gather


def _along(flags: Traced, axis: int, rank: int) -> Traced:
    """A 1-d value, made to broadcast along one axis of `rank`."""
    return flags[(slice(None), *(None,) * (rank - axis - 1))]


@gradient_of(GATHER)
def _gather(
    g: Traced, result: Traced, x: Traced, index: Traced, order: Any, starts: Any, axis: Any
) -> Gradients:
    along = as_axis(axis, x.ndim)
    rows = reshaped(g, (*x.shape[:along], index.size, *x.shape[along + 1 :]))
    flat = reshaped(index, (index.size,))
    return INDEX_ADD.call(None, zeros(g, x.shape), flat, rows, order, starts, along), None


@gradient_of(INDEX_ADD)
def _index_add(g: Traced, result: Traced, x: Traced, index: Traced, *rest: Any) -> Gradients:
    return g, None, gather(g, index, axis=rest[-1])


@gradient_of(SCATTER)
def _scatter(
    g: Traced,
    result: Traced,
    x: Traced,
    index: Traced,
    updates: Traced,
    order: Any,
    starts: Any,
    overwrite: bool,
) -> Gradients:
    flat, places = reshaped(index, (index.size,)), counting(index)
    last = SCATTER.call(None, filled(g, x.shape[:1], -1, INT64), flat, places, order, starts, True)
    rows = gather(g, flat)
    if overwrite:  # an update that a later one replaces has no effect
        rows = where(_along(gather(last, flat) == places, 0, x.ndim), rows, 0)
    if not index.ndim:
        rows = rows[0]
    elif rows.shape != updates.shape:  # nor have the rows beyond the index
        rows = embedded(rows, updates.shape, Window(rows.shape, range(x.ndim)))
    return where(_along(last < 0, 0, x.ndim), g, 0), None, rows


class _Groups(Sets):
    def __init__(
        self, labels: tuple[Any, ...], size: int, axis: int, skips_nan: bool, ignore: int | None
    ) -> None:
        super().__init__(skips_nan)
        self._labels, self._size, self._axis, self._ignore = labels, size, axis, ignore
        self._ignored = None if ignore is None else labels[0] == ignore

    def reduce(self, name: str, x: Any) -> Any:
        options = self._size, name, self._axis, None, self.skips_nan, self._ignore
        return SEGMENT_REDUCE.call(None, x, *self._labels, *options)

    def count(self, x: Any) -> Any:
        return self.reduce("count", x)

    def spread(self, each: Any) -> Any:
        index = self._labels[0]
        valid = index if self._ignored is None else where(self._ignored, 0, index)
        return gather(each, valid, self._axis)

    def heeded(self, x: Traced, gradient: Any) -> Any:
        if self._ignored is not None:
            gradient = where(_along(self._ignored, self._axis, x.ndim), 0, gradient)
        return super().heeded(x, gradient)


@gradient_of(SEGMENT_REDUCE)
def _segment_reduce(
    g: Traced,
    result: Traced,
    values: Traced,
    index: Traced,
    order: Any,
    starts: Any,
    size: int,
    reduce: str,
    axis: Any,
    fill: Any,
    skipna: bool,
    ignore: int | None,
) -> Gradients:
    if not size:  # every label is ignored
        return zeros(g, values.shape), None
    groups = _Groups((index, order, starts), size, as_axis(axis, values.ndim), skipna, ignore)
    return groups.heeded(values, RULES[reduce](groups, g, result, values)), None


@gradient_of(BINCOUNT)
def _bincount(g: Traced, result: Traced, index: Traced, weights: Traced, *rest: Any) -> Gradients:
    order, starts, size, ignore = rest
    flat = [reshaped(each, (index.size,)) for each in (weights, index)]
    options = size, "sum", 0, None, False, ignore
    gradient, _ = _segment_reduce(g, result, flat[0], flat[1], order, starts, *options)
    return None, reshaped(gradient, index.shape)

"""NumPy's functions that make ranges, grids and triangles. When fused, they take no memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from lanewise.core.dtypes import as_dtype
from lanewise.core.shapes import as_int, as_shape
from lanewise.core.sizes import larger
from lanewise.graph.methods import OwnArray
from lanewise.ops import joining
from lanewise.ops.elementwise import where
from lanewise.ops.exact import floor
from lanewise.ops.views import along_axis, counting, filled
from lanewise.translation.movement import concatenate, diagonal
from lanewise.translation.operands import (
    Operand,
    beforehand,
    broadcast_to,
    converted,
    is_number,
    known,
    result_type,
    strong,
    traced,
    weak_dtype_of,
)
from lanewise.translation.table import Cost, Effect, NoTranslation, translates

_generating = partial(translates, effect=Effect.GENERATE, cost=Cost.ELEMENTWISE)
_moving = partial(translates, cost=Cost.MOVEMENT)


def _is_whole(x: Operand) -> bool:
    return weak_dtype_of(x) is int


def _is_plain(x: Operand) -> bool:
    if isinstance(x, OwnArray):
        return x.dtype == np.float64 and not x.ndim
    return is_number(x) and (_is_whole(x) or weak_dtype_of(x) is float)


def _in(dtype: DTypeLike, x: Operand) -> OwnArray:
    """One number as a 0-d array."""
    if is_number(x):
        return filled((), x, as_dtype(dtype))
    if strong(x).ndim:
        raise NoTranslation("an end or a step is an array")
    return converted(traced(strong(x)), dtype)


def _steps_between(start: float, stop: float, step: float) -> int:
    """As NumPy counts them, for which a quotient that vanishes is one step still."""
    return max(math.ceil((stop - start) / step), int(start < stop if step > 0 else start > stop))


def _length(start: Operand, stop: Operand, step: Operand) -> int:
    if not all(map(_is_plain, (start, stop, step))):
        raise NoTranslation("its ends and its step must be Python's ints, or float64s")
    if not all(map(_is_whole, (start, stop, step))):
        return beforehand(_steps_between, start, stop, step)
    start, stop, step = cast("tuple[int, int, int]", (start, stop, step))
    if not step or larger(abs(start), abs(stop), abs(step)) > 1 << 52:
        raise NoTranslation("it counts very far, or not at all")
    return larger(-((start - stop) // step), 0)


@_generating(np.arange)
def arange(
    start: Operand, stop: Operand | None = None, step: Operand = 1, dtype: DTypeLike | None = None
) -> OwnArray:
    """NumPy takes its step from its first two elements, once they are rounded."""
    start, stop = (0, start) if stop is None else (start, stop)
    places = counting(_length(start, stop, step))
    is_whole = all(map(_is_whole, (start, stop, step)))
    wanted = np.dtype((np.int64 if is_whole else np.float64) if dtype is None else dtype)
    if wanted.kind in "iu" and is_whole:
        limits = np.iinfo(wanted.str)
        if not all(limits.min <= x <= limits.max for x in (start, start + step)):
            raise NoTranslation("it starts beyond its dtype")
        return converted(places * step + start, wanted)
    if wanted not in (np.float32, np.float64):
        raise NoTranslation(f"its dtype is {wanted}")
    exact = np.int64 if _is_whole(start) and _is_whole(step) else np.float64
    first, second = (
        _in(wanted, converted(x, np.float64))
        for x in (_in(exact, start), _in(exact, start) + _in(exact, step))
    )
    later = first + converted(places, wanted) * (second - first)
    return where(places == 0, first, where(places == 1, second, later))


@_generating(np.linspace)
def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
) -> OwnArray:
    working = result_type(*(x if is_number(x) else strong(x) for x in (start, stop)), 1.0)
    (count,) = as_shape(as_int(num, "num"), "num")
    if working not in (np.float32, np.float64) or count < 2 or type(endpoint) is not bool:
        raise NoTranslation(f"it makes {count} points of {working}")
    first, last, places = _in(working, start), _in(working, stop), counting(count)
    gaps = count - 1 if endpoint else count
    span, steps = last - first, converted(places, working)
    step = span / gaps
    points = where(step == 0, steps / gaps * span, steps * step) + first
    points = where(places == gaps, last, points)
    if dtype is None:
        return points
    return converted(floor(points) if np.dtype(dtype).kind in "iu" else points, dtype)


def _spread(lines: Sequence[OwnArray], axes: Sequence[int], is_sparse: bool) -> list[OwnArray]:
    """Each line along its own axis."""
    pairs = zip(lines, axes, strict=True)
    placed = [along_axis(traced(x), axis, len(axes))[(None,) * axis] for x, axis in pairs]
    shape = tuple(len(lines[axes.index(axis)]) for axis in range(len(axes)))
    return [*placed] if is_sparse else [broadcast_to(each, shape) for each in placed]


@_moving(np.meshgrid)
def meshgrid(*xi: object, indexing: str = "xy", sparse: bool = False) -> tuple[OwnArray, ...]:
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    return tuple(each.copy() for each in _spread([strong(x).ravel() for x in xi], axes, sparse))


@_generating(np.indices)
def indices(
    dimensions: Sequence[int], dtype: DTypeLike = int, sparse: bool = False
) -> OwnArray | tuple[OwnArray, ...]:
    if not isinstance(dimensions, tuple | list) or np.dtype(dtype).kind not in "iuf":
        raise NoTranslation("it has such arguments")
    lines = [arange(extent, dtype=dtype) for extent in as_shape(dimensions)]
    grids = _spread(lines, range(len(lines)), known(sparse))
    return tuple(grids) if sparse else joining.stack(grids)


def _indexing(name: str) -> Callable[..., object]:
    def function(key: object) -> object:
        return getattr(np, name)[key]

    function.__module__, function.__name__, function.__qualname__ = "numpy", name, name
    return function


#: By the identity of each of NumPy's objects that is indexed, a function of the key.
INDEXED = {id(getattr(np, name)): _indexing(name) for name in ("mgrid", "ogrid", "r_", "c_")}


def _count_in(step: Operand | None) -> int | None:
    """An imaginary step is the number of points."""
    is_a_count = step is not None and weak_dtype_of(step) is complex
    return int(abs(known(cast(float, step)))) if is_a_count else None


def _line_of_a_grid(key: slice, dtype: DTypeLike) -> OwnArray:
    start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
    count = _count_in(step)
    if count is None:
        count = _length(start, key.stop, step)
    elif count > 1 and _is_plain(start) and _is_plain(key.stop):
        step = (key.stop - start) / float(count - 1)
    else:
        raise NoTranslation("it has one point, or ends that are not Python's numbers")
    return converted(counting(count), dtype) * step + start


def _grid(is_sparse: bool, key: slice | tuple[slice, ...]) -> OwnArray | tuple[OwnArray, ...]:
    keys = key if isinstance(key, tuple) else (key,)
    if not all(type(each) is slice and each.stop is not None for each in keys):
        raise NoTranslation("it is not indexed by slices with ends")
    bounds = (x for each in keys for x in (each.start, each.stop, each.step) if x is not None)
    dtype = np.int64 if all(map(_is_whole, bounds)) else np.float64
    if isinstance(key, slice):
        return _pieces(key)[0] if _count_in(key.step) is None else _line_of_a_grid(key, dtype)
    grids = _spread([_line_of_a_grid(each, dtype) for each in keys], range(len(keys)), is_sparse)
    return tuple(grids) if is_sparse else joining.stack(grids)


_generating(INDEXED[id(np.mgrid)])(partial(_grid, False))
_generating(INDEXED[id(np.ogrid)])(partial(_grid, True))


def _pieces(key: object) -> list[OwnArray]:
    """What `r_` and `c_` join, in their common dtype."""

    def piece(item: object) -> Operand:
        if isinstance(item, str):
            raise NoTranslation("it has a directive")
        if not isinstance(item, slice):
            return item if is_number(item) else traced(strong(item))
        start, count = 0 if item.start is None else item.start, _count_in(item.step)
        if count is not None:
            return linspace(start, item.stop, count)
        return arange(start, item.stop, 1 if item.step is None else item.step)

    pieces = list(map(piece, key if isinstance(key, tuple) else (key,)))
    dtype = result_type(*pieces)
    return [_in(dtype, x) if is_number(x) else converted(strong(x), dtype) for x in pieces]


_moving(INDEXED[id(np.r_)])(
    lambda key: concatenate([x if x.ndim else x[None] for x in _pieces(key)])
)
_moving(INDEXED[id(np.c_)])(
    lambda key: concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in _pieces(key)], -1)
)


def _diagonals(rows: int, columns: int | None) -> OwnArray:
    """Which diagonal each place lies on, counted upward from the main one."""
    rows, columns = as_shape((rows, rows if columns is None else columns))
    return counting(columns) - counting(rows)[:, None]


@_generating(np.eye)
def eye(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None) -> OwnArray:
    return converted(_diagonals(N, M) == as_int(k, "k"), np.dtype(dtype))


_generating(np.identity)(lambda n, dtype=None: eye(n, dtype=dtype))


@_generating(np.tri)
def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike | None = None) -> OwnArray:
    return converted(_diagonals(N, M) <= as_int(k, "k"), np.dtype(dtype))


@translates(np.tril, cost=Cost.ELEMENTWISE)
def tril(m: OwnArray, k: int = 0) -> OwnArray:
    return where(_diagonals(*(m.shape * 2)[-2:]) <= as_int(k, "k"), m, False)


@translates(np.triu, cost=Cost.ELEMENTWISE)
def triu(m: OwnArray, k: int = 0) -> OwnArray:
    return where(_diagonals(*(m.shape * 2)[-2:]) >= as_int(k, "k"), m, False)


@_moving(np.diag, effect=Effect.VIEW_OR_COPY, is_view=lambda v, k=0: strong(v).ndim == 2)
def diag(v: OwnArray, k: int = 0) -> OwnArray:
    v, k = strong(v), as_int(k, "k")
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise NoTranslation("its operand has neither one axis nor two")
    padded = joining.pad(traced(v), (larger(k, 0), larger(-k, 0))) if k else v
    return where(_diagonals(len(padded), None) == k, padded, False)

"""What each op must give, as plain NumPy on wide values."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from lanewise.core.dtypes import NumpyDtype as Dtype
from lanewise.core.shapes import Shape
from lanewise.system.host_memory import Array
from lanewise.testing.exact import (
    BITS_ONLY,
    BOOL,
    COMPLEX128,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    UNJUDGED,
    Expected,
    Refusal,
    cast,
    comparable,
    exact_pair,
    float_dtype,
    from_parts,
    is_complex,
    is_float,
    nan_of,
    part_of,
    promoted,
    ulp,
    wide,
)

Oracle = Callable[..., Expected]  # takes the op's own arguments
Formula = Callable[..., ArrayLike]

_WEAK = bool, int, float, complex


def exactly(function: Formula) -> Oracle:
    return lambda *operands, **options: Expected(np.asarray(function(*operands, **options)))


def taken(operand: ArrayLike, dtype: Dtype, scaling: bool = False) -> Array:
    """In `dtype`, unless it is a Python scalar that this would make infinite, or a `scaling` one
    that this would make zero."""
    rounded = cast(operand, dtype)
    if type(operand) not in _WEAK or not is_float(dtype) or is_complex(dtype):
        return rounded
    if np.isinf(wide(rounded)) or (scaling and rounded == 0):
        single = cast(operand, FLOAT32)
        return single if dtype == FLOAT16 and 0 < abs(single) < np.inf else wide(operand)
    return rounded


def of_complex(function: Formula, *operands: Array, growth: Formula | None = None) -> Expected:
    """Within 4 ulp of the magnitude, and as much again for NumPy's own error, times its `growth`.

    NumPy overflows on the way and has special cases of its own, so neither is judged.
    """
    dtype, values = operands[0].dtype, np.broadcast_arrays(*map(wide, operands))
    exact = np.asarray(function(*values))
    own_error = ulp(abs(exact), FLOAT64) * (1 + abs(np.asarray(growth(*values))) if growth else 1)
    slack = 4 * (ulp(abs(exact), dtype) + own_error)
    parts = abs(np.array([part for z in values for part in (z.real, z.imag)]))
    is_moderate = ((parts < 2.0**300) & ((parts > 2.0**-300) | (parts == 0))).all(0)
    is_judged = is_moderate & (abs(exact) <= np.finfo(dtype).max) & np.isfinite(slack)
    result = dtype if is_complex(exact.dtype) else part_of(dtype)
    return Expected.near(exact, np.where(is_judged, slack, UNJUDGED), result)


def elementwise(function: Formula, at_least: Dtype | None = None) -> Oracle:
    """`function` of promoted operands. Integer operands are first promoted with `at_least`."""

    def oracle(*operands: ArrayLike | None) -> Expected:
        dtype = promoted(*(operand for operand in operands if operand is not None))
        if at_least is not None and not is_float(dtype):
            dtype = promoted(dtype, at_least)
        if is_complex(dtype) and function not in (np.add, np.subtract, np.negative):
            return of_complex(function, *(cast(x, dtype) for x in operands if x is not None))
        # A second rounding, from float64, cannot move the result of one IEEE operation.
        inner = promoted(dtype, FLOAT64) if is_float(dtype) else dtype
        scaling = function in (np.multiply, np.divide)
        values = (None if x is None else taken(x, dtype, scaling).astype(inner) for x in operands)
        return Expected(cast(function(*values), dtype))

    return oracle


def by_value(function: Formula, parts: np.ufunc = np.logical_and) -> Oracle:
    """A predicate of exact values, in which a Python scalar takes a float array's dtype.

    For complex numbers, `parts` joins the two answers.
    """

    def oracle(*operands: ArrayLike) -> Expected:
        if any(map(np.iscomplexobj, operands)):
            real, imag = (oracle(*map(part, operands)).values for part in (np.real, np.imag))
            return Expected(np.asarray(parts(real, imag)))
        floats = [x.dtype for x in operands if isinstance(x, np.ndarray) and is_float(x.dtype)]
        weakly = (taken(x, floats[0]) if floats and type(x) in _WEAK else x for x in operands)
        pairs = list(map(exact_pair, weakly))
        values = [rounded for rounded, _ in pairs]
        if len(pairs) == 2:
            tie = values[0] == values[1]
            values = [np.where(tie, rest, rounded) for rounded, rest in pairs]
        return Expected(np.asarray(function(*values)))

    return oracle


def minimum(x: Array, y: Array) -> Array:
    return np.where(x == y, np.where(np.signbit(x), x, y), np.minimum(x, y))


def maximum(x: Array, y: Array) -> Array:
    return np.where(x == y, np.where(np.signbit(x), y, x), np.maximum(x, y))


def clip(x: Array, low: Array | None, high: Array | None) -> Array:
    raised = x if low is None else maximum(x, low)
    return raised if high is None else minimum(raised, high)


def where(condition: Array, x: ArrayLike, y: ArrayLike) -> Expected:
    dtype = promoted(x, y)
    return Expected(np.where(cast(condition, BOOL), cast(x, dtype), cast(y, dtype)))


def isclose(x: ArrayLike, y: ArrayLike, rtol: float, atol: float, equal_nan: bool) -> Array:
    dtype = promoted(x, y) if is_float(promoted(x, y)) else FLOAT64
    operands = [taken(each, dtype) for each in (x, y)]
    left, right = (each.astype(promoted(*operands, FLOAT32)) for each in operands)
    close = np.asarray(np.isclose(left, right, rtol, atol, equal_nan))
    if dtype != FLOAT64:
        return close
    lost = exact_pair(x)[1] - exact_pair(y)[1]  # by 64-bit integers
    is_near = (abs(left - right + lost) <= atol + rtol * abs(right)) & np.isfinite(right)
    return np.where(lost == 0, close, is_near)


def array_equal(x: ArrayLike, y: ArrayLike) -> np.bool | bool:
    if np.shape(x) != np.shape(y):
        return False
    return by_value(np.equal)(np.asarray(x), np.asarray(y)).values.all()


def full(shape: Shape, value: float, dtype: Dtype, device: object) -> Expected:
    return Expected(np.full(shape, cast(value, dtype)))


def increment(x: Array, value: ArrayLike) -> Expected:
    return elementwise(np.add)(x, value if is_float(x.dtype) else cast(value, x.dtype))


class Axes:
    """Folds that bring some axes down to extent 1."""

    def __init__(self, axes: tuple[int, ...]) -> None:
        self.axes = axes

    @staticmethod
    def of(axis: int | Shape | None, rank: int) -> Axes:
        listed = range(rank) if axis is None else np.atleast_1d(axis).tolist()
        return Axes(tuple(sorted(each % rank for each in listed)))

    def shape_left(self, shape: Shape, keepdim: bool) -> Shape:
        if keepdim:
            return tuple(1 if axis in self.axes else n for axis, n in enumerate(shape))
        return tuple(n for axis, n in enumerate(shape) if axis not in self.axes)

    def rows(self, x: Array) -> Array:
        """A matrix with one row for each result."""
        kept = [axis for axis in range(x.ndim) if axis not in self.axes]
        height, width = (math.prod(x.shape[axis] for axis in part) for part in (kept, self.axes))
        return x.transpose(*kept, *self.axes).reshape(height, width)

    def fold(self, ufunc: np.ufunc, values: Array, initial: float) -> Array:
        folded = ufunc.reduce(values, self.axes, values.dtype, keepdims=True, initial=initial)
        return np.asarray(folded)

    def spread(self, folded: Array) -> Array:
        return folded

    def largest(self, values: Array) -> Array:
        return self.fold(np.maximum, values, 0)

    def total(self, values: Array) -> Array:
        """Note [Sums on a grid]
        The oracle must err far less than a float64 kernel may, and has only float64. So each term
        is cut in two, on a grid 26 bits below its set's largest. Up to 2**27 coarse parts add
        exactly, and the fine parts are too small for their errors to matter. In [1, 2**-60, -1],
        whose plain sum is 0, the coarse parts 1, 0, -1 give 0 and the fine parts give 2**-60.
        """
        rough = self.fold(np.add, np.asarray(values), 0)
        if not is_float(rough.dtype) or not values.size:
            return rough
        if is_complex(rough.dtype):
            return from_parts(self.total(values.real), self.total(values.imag))
        grid = self.spread(np.frexp(self.largest(abs(values)))[1] - 26)
        coarse = np.ldexp(np.trunc(np.ldexp(values, -grid)), grid)
        parts = (self.fold(np.add, np.asarray(part), 0) for part in (coarse, values - coarse))
        return np.where(np.isfinite(rough), sum(parts), rough)

    def count(self, present: Array) -> Array:
        return self.total(np.asarray(present, INT64))


class Grouping(Axes):
    """Folds that bring the slices along one axis down to one for each label."""

    def __init__(self, axis: int, labels: Array, size: int) -> None:
        self.axis, self.labels, self.size = axis, labels.astype(INT64), size

    def fold(self, ufunc: np.ufunc, values: Array, initial: float) -> Array:
        rows = np.moveaxis(values, self.axis, 0)
        folded = np.full((self.size, *rows.shape[1:]), initial, values.dtype)
        ufunc.at(folded, self.labels, rows)
        return np.moveaxis(folded, 0, self.axis)

    def spread(self, folded: Array) -> Array:
        return np.take(folded, self.labels, self.axis)


def present_in(x: Array, skipna: bool = False) -> Array:
    return np.asarray(x == x if skipna else np.ones(x.shape, bool))


def _terms(x: Array, dtype: Dtype, skipna: bool = False) -> Array:
    stored = cast(x, dtype)
    terms = wide(stored) if is_float(dtype) else stored.astype(INT64)
    return np.where(present_in(x, skipna), terms, 0)


def _sum_dtype(x: Array, dtype: Dtype | None) -> Dtype:
    if dtype is not None:
        return dtype
    return x.dtype if is_float(x.dtype) or x.dtype == UINT64 else INT64


def _parts(x: Array, skipna: bool) -> tuple[Array, Array]:
    """An element that is skipped is NaN in both."""
    z = np.where(present_in(x, skipna), x, nan_of(x.dtype))
    return z.real, z.imag


def _in_each_part(linear: Oracle, over: Axes, x: Array, skipna: bool) -> Expected:
    return Expected.of_parts(*(linear(over, part, skipna=skipna) for part in _parts(x, skipna)))


def _within_promise(exact: Array, magnitude: Array, dtype: Dtype) -> Expected:
    slack = 1e-14 * magnitude if dtype == FLOAT64 else 0
    return Expected.near(exact, np.maximum(slack, ulp(magnitude, dtype)), dtype)


def total(over: Axes, x: Array, dtype: Dtype | None = None, skipna: bool = False) -> Expected:
    result = _sum_dtype(x, dtype)
    if is_complex(result):
        return _in_each_part(total, over, cast(x, result), skipna)
    terms = _terms(x, result, skipna)
    if not is_float(result):
        return Expected(cast(over.total(terms), result))
    return _within_promise(over.total(terms), over.total(abs(terms)), result)


def mean(over: Axes, x: Array, dtype: Dtype | None = None, skipna: bool = False) -> Expected:
    result = float_dtype(x) if dtype is None else dtype
    if is_complex(result):
        return _in_each_part(mean, over, cast(x, result), skipna)
    terms, count = _terms(x, result, skipna), over.count(present_in(x, skipna))
    return _within_promise(over.total(terms) / count, over.total(abs(terms)) / count, result)


def variance(
    over: Axes,
    x: Array,
    dtype: Dtype | None = None,
    ddof: int = 0,
    skipna: bool = False,
    root: bool = False,
) -> Expected:
    result = part_of(float_dtype(x)) if dtype is None else dtype
    present = present_in(x, skipna)
    count = over.count(present)

    def squares(part: Array) -> Array:
        values, rest = exact_pair(part if dtype is None else cast(part, dtype))
        peaks = over.spread(over.fold(np.fmax, values, np.nan))
        offsets = np.where(present, values - peaks + rest, 0)
        deviations = np.where(present, offsets - over.spread(over.total(offsets) / count), 0)
        return over.total(deviations**2)

    parts = _parts(x, skipna) if is_complex(x.dtype) else [x]
    exact = sum(map(squares, parts)) / np.where(count > ddof, count - ddof, np.nan)
    exact = np.asarray(np.sqrt(exact) if root else exact)
    # A device may have nothing wider than the dtype to take the moments in.
    ulps = {2: 1, 4: 64, 8: 512}[result.itemsize]
    return Expected.near(exact, np.where(exact == 0, BITS_ONLY, ulps * ulp(exact, result)), result)


def product(over: Axes, x: Array, dtype: Dtype | None = None, skipna: bool = False) -> Expected:
    result = _sum_dtype(x, dtype)
    factors = np.where(present_in(x, skipna), _terms(x, result), 1)
    exact = over.fold(np.multiply, factors, 1)
    if not is_float(result):
        return Expected(cast(exact, result))
    ulps = (1 + over.count(abs(factors) != 1)) * (4 if result == COMPLEX128 else 1)
    return Expected.near(exact, ulps * ulp(abs(exact), result), result)


def extreme(over: Axes, x: Array, largest: bool, skipna: bool = False) -> Expected:
    pick = np.maximum if largest else np.minimum
    if x.dtype == BOOL:
        return Expected(over.fold(pick, x, not largest))
    if not is_float(x.dtype):
        info = np.iinfo(x.dtype)
        return Expected(over.fold(pick, x, info.min if largest else info.max))
    if skipna:
        quiet = np.where(np.isnan(wide(x)), np.nan, wide(x))  # fmax heeds a signalling NaN
        exact = over.fold(np.fmax if largest else np.fmin, quiet, np.nan)
    else:
        exact = over.fold(pick, wide(x), -np.inf if largest else np.inf)
    return Expected.near(exact, np.zeros(()), x.dtype)  # either zero will do


def place(over: Axes, x: Array, largest: bool, skipna: bool = False) -> Expected:
    rows = over.rows(comparable(x))
    if skipna and is_float(x.dtype):
        is_best = rows == (np.fmax if largest else np.fmin).reduce(rows, -1, keepdims=True)
        return Expected(np.asarray(np.where(is_best.any(-1), is_best.argmax(-1), -1), INT64))
    return Expected(np.asarray(rows.argmax(-1) if largest else rows.argmin(-1), INT64))


def nonzeros(over: Axes, x: Array) -> Expected:
    return Expected(over.count(cast(x, BOOL)))


def any_true(over: Axes, x: Array) -> Expected:
    return Expected(np.asarray(over.count(cast(x, BOOL)) > 0))


def all_true(over: Axes, x: Array) -> Expected:
    return Expected(np.asarray(over.count(~cast(x, BOOL)) == 0))


def along_axes(statistic: Oracle, **fixed: bool) -> Oracle:
    def oracle(
        x: Array, *rest: Array, axis: Shape | None = None, keepdim: bool = False, **options: object
    ) -> Expected:
        over = Axes.of(axis, x.ndim)
        if statistic in (extreme, place) and not all(x.shape[each] for each in over.axes):
            raise Refusal(ValueError)
        expected = statistic(over, x, *rest, **fixed, **options)
        return expected.reshaped(over.shape_left(x.shape, keepdim))

    return oracle


def sum_raw(x: Array, dims: Shape, keep_dim: bool, out_dtype: Dtype | None) -> Expected:
    return along_axes(total)(x, axis=dims or None, keepdim=keep_dim, dtype=out_dtype)


def checked(index: Array, low: int, size: int, ignore: int | None = None) -> Array:
    """Which entries count, after refusing the first that is out of range."""
    heeded = np.ones(index.shape, bool) if ignore is None else index != ignore
    bad = np.flatnonzero(((index < low) | (index >= size)) & heeded)
    if bad.size:
        words = [f"position {bad[0]} "] if index.ndim == 1 else []
        raise Refusal(IndexError, f" {index.reshape(-1)[bad[0]]} ", *words)
    return np.asarray(heeded)


def _rows_at(index: Array, size: int) -> Array:
    checked(index, -size, size)
    return np.asarray(index.astype(INT64) % max(size, 1))


def gather(x: Array, index: Array, axis: int = 0) -> Expected:
    return Expected(np.asarray(np.take(x, _rows_at(index, x.shape[axis]), axis)))


def take_along_axis(x: Array, index: Array, axis: int) -> Expected:
    return Expected(np.take_along_axis(x, _rows_at(index, x.shape[axis]), axis))


def joined(function: Formula, *arrays: Array, axis: int) -> Expected:
    return exactly(function)([cast(x, promoted(*arrays)) for x in arrays], axis)


def diff(x: Array, n: int, axis: int) -> Expected:
    for _ in range(n):
        x = cast(np.diff(wide(x), 1, axis), x.dtype) if is_float(x.dtype) else np.diff(x, 1, axis)
    return Expected(x)


def _added(x: Array, old: Array, rows: Array, updates: Array, axis: int) -> Expected:
    size = x.shape[axis]
    terms = np.concatenate([old, updates], axis)
    summed = total(Grouping(axis, np.concatenate([np.arange(size), rows]), size), terms, x.dtype)
    return summed.unless(Grouping(axis, rows, size).count(present_in(updates)) == 0, x)


def index_add(x: Array, index: Array, updates: Array, axis: int = 0) -> Expected:
    return _added(x, x, _rows_at(index, x.shape[axis]), updates, axis)


def scatter(x: Array, index: Array, updates: Array, overwrite: bool = True) -> Expected:
    rows = _rows_at(index, len(x))
    if not overwrite:
        return _added(x, np.zeros_like(x), rows, updates[: len(rows)], 0)
    last = Grouping(0, rows, len(x)).fold(np.maximum, np.arange(len(rows)), -1)
    result = x.copy()
    result[last >= 0] = updates[last[last >= 0]]
    return Expected(result)


def _first_where(over: Grouping, chosen: Array, last: bool = False) -> Array:
    """Each group's first chosen place, counted from 1. A group with none gets 0."""
    beyond = len(over.labels) + 1
    places = np.arange(1, beyond).reshape(-1, *[1] * (chosen.ndim - over.axis - 1))
    if last:
        return over.fold(np.maximum, np.where(chosen, places, 0), 0)
    return over.fold(np.minimum, np.where(chosen, places, beyond), beyond) % beyond


def _end(over: Grouping, x: Array, skipna: bool, last: bool) -> Expected:
    places = _first_where(over, present_in(x, skipna), last)
    return Expected(np.take_along_axis(np.insert(x, 0, 0, over.axis), places, over.axis))


def _place_in_group(over: Grouping, x: Array, skipna: bool, largest: bool) -> Expected:
    is_best = x == over.spread(extreme(over, x, largest, skipna).values)
    return Expected(_first_where(over, is_best if skipna else is_best | (x != x)))


GROUP_STATISTICS: dict[str, Oracle] = {
    "std": partial(variance, root=True),
    "prod": product,
    "first": partial(_end, last=False),
    "last": partial(_end, last=True),
    "argmin": partial(_place_in_group, largest=False),
    "argmax": partial(_place_in_group, largest=True),
    "sum": total,
    "mean": mean,
    "var": variance,
    "min": partial(extreme, largest=False),
    "max": partial(extreme, largest=True),
    "count": lambda over, x, skipna: Expected(over.count(present_in(x, skipna))),
}


def segment_reduce(
    values: Array,
    index: Array,
    size: int,
    reduce: str = "sum",
    axis: int = 0,
    fill: ArrayLike | None = None,
    skipna: bool = False,
    ignore: int | None = None,
    statistic: Oracle | None = None,
    **ddof: int,
) -> Expected:
    heeded = checked(index, 0, size, ignore)
    groups, x = Grouping(axis, index[heeded], size), np.compress(heeded, values, axis)
    expected = (statistic or GROUP_STATISTICS[reduce])(groups, x, skipna=skipna, **ddof)
    if reduce in ("argmin", "argmax"):
        expected = Expected(np.append(-1, np.flatnonzero(heeded))[expected.values])
    dtype = expected.values.dtype
    if fill is None:
        defaults = {"sum": 0, "prod": 1, "argmin": -1, "argmax": -1, "logsumexp": -np.inf}
        fill = defaults.get(reduce, nan_of(dtype) if is_float(dtype) else 0)
    return expected.unless(groups.count(present_in(x, skipna)) == 0, cast(fill, dtype))


def bincount(index: Array, weights: Array | None, size: int, ignore: int | None) -> Expected:
    values, reduce = (index, "count") if weights is None else (weights, "sum")
    return segment_reduce(values, index, size, reduce, ignore=ignore)

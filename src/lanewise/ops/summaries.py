"""The private ops that make, merge and read the state of a `RunningStats`."""

from __future__ import annotations

import math
from functools import reduce

from lanewise.core.dtypes import FLOAT64, INT64, as_dtype
from lanewise.core.errors import KernelNotFoundError
from lanewise.core.shapes import MAX_ELEMENTS, as_reduced_axes
from lanewise.ir import accumulators
from lanewise.ir.expr import const, select
from lanewise.ir.moments import band_scale
from lanewise.ir.numerics import is_finite, minimum
from lanewise.ir.reducer import Reducer, Values, product
from lanewise.lower.lowering import lowering
from lanewise.lower.values import Value
from lanewise.ops import folds
from lanewise.ops.declaration import private
from lanewise.ops.folds import Fold
from lanewise.ops.keys import like
from lanewise.ops.reduction import reduced_state
from lanewise.ops.roles import Array, Number, Option, OwnUnit


def _folds(x: Value, skipna: object, ddof: object = 0) -> dict[str, Fold]:
    if not lowering().has_float64:
        raise KernelNotFoundError("its state needs float64, which this device lacks")
    skip = skipna is True
    return {
        "count": Fold(
            accumulators.tally(), (folds.heeded(x, skip),), lambda state, _: state[0], INT64
        ),
        "sum": folds.sum_of(x, MAX_ELEMENTS, None, skip),
        "mean": folds.mean_of(x, MAX_ELEMENTS, None, skip, counted=True),
        "var": folds.variance_of(x, MAX_ELEMENTS, None, ddof, skip),
        "std": folds.variance_of(x, MAX_ELEMENTS, None, ddof, skip, root=True),
        "min": folds.extreme_of(x, MAX_ELEMENTS, False, skip),
        "max": folds.extreme_of(x, MAX_ELEMENTS, True, skip),
    }


def _distinct(named: dict[str, Fold]) -> list[tuple[Reducer, Values]]:
    """A narrow float's mean shares the state of its sum, and a deviation that of the variance."""
    return list(dict.fromkeys((fold.reducer, fold.inputs) for fold in named.values()))


def _folds_of(dtype: object, skipna: object, ddof: object = 0) -> dict[str, Fold]:
    element = as_dtype(dtype)
    return _folds(Value((), element, const(0, element)), skipna, ddof)


@private("summary", part_of="RunningStats")
def summary(x: Array, axis: Option, skipna: Option) -> tuple[Value, ...]:
    reducers, inputs = zip(*_distinct(_folds(x, skipna)), strict=True)
    return reduced_state(x, as_reduced_axes(axis, x.ndim), product(*reducers), sum(inputs, ()))


@private("merged summaries", part_of="RunningStats")
def merged(dtype: Option, skipna: Option, *words: Array) -> tuple[Value, ...]:
    reducer = product(*(each for each, _ in _distinct(_folds_of(dtype, skipna))))
    both, half = tuple(word.expr for word in words), len(words) // 2
    return tuple(like(words[0], word) for word in reducer.merged(both[:half], both[half:]))


@private("statistic", part_of="RunningStats")
def statistic(
    name: Option, dtype: Option, skipna: Option, ddof: OwnUnit[Number], *words: Array
) -> Value:
    named, remaining = _folds_of(dtype, skipna, ddof), (word.expr for word in words)
    states = {key: tuple(next(remaining) for _ in key[0].state) for key in _distinct(named)}
    fold = named[str(name)]
    result = fold.finish(states[fold.reducer, fold.inputs], words[0].expr)
    return Value(words[0].shape, fold.dtype, result)


@private("summary of format 1", part_of="RunningStats")
def from_format_1(dtype: Option, *words: Array) -> tuple[Value, ...]:
    """The moments were shrunk by a fixed factor, with the squares both so and at full scale."""
    *sums, number, pivot, mean, shrunk, squares, least, most = (x.expr for x in words)
    growth, fits = 2.0**256, squares < math.inf
    if dtype is FLOAT64:  # its mean had no state of its own, and the sum may have overflowed
        small, lost = accumulators.shrunk(sums[1])
        from_moments, _ = accumulators.shrunk((pivot + mean) * number)
        overflowed = ~is_finite(sums[1] + sums[2]) & is_finite(least) & is_finite(most)
        sums += [
            select(overflowed, from_moments * growth, small),
            select(overflowed, lost.like(0), sums[2] + lost),
        ]
    root = select(fits, squares.sqrt(), shrunk.sqrt() * growth)
    scale = reduce(minimum, map(band_scale, (pivot * growth, mean * growth, root)))
    factor = scale.bitcast(FLOAT64)
    squares = select(fits, squares * factor * factor, shrunk * factor * growth * growth * factor)
    moments = number, pivot * growth, mean * factor * growth, squares, scale
    return tuple(like(words[0], x) for x in (*sums, *moments, least, most))

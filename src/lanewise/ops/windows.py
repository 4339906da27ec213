"""Statistics of a window that moves along an axis."""

from __future__ import annotations

import typing
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, SupportsIndex

from lanewise.arrays.adapters import ADAPTERS
from lanewise.core.dtypes import FLOAT64, INT32, INT64
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import as_axis, as_flag, as_int
from lanewise.core.sizes import smaller
from lanewise.graph.op import OPS, stopped
from lanewise.graph.stand_ins import StandIn
from lanewise.ir import accumulators, numerics
from lanewise.ir.expr import Expr, scalar, select
from lanewise.ir.moments import mean_of_moments, moments, weighted_offsets
from lanewise.ir.reducer import Values, product
from lanewise.lower.values import Value
from lanewise.marks import units
from lanewise.ops import folds
from lanewise.ops.complex_parts import joined, parts_or_nan
from lanewise.ops.declaration import Gradients, declare, private
from lanewise.ops.default_axes import LAST, default_axis
from lanewise.ops.elementwise import cast, isfinite, maximum, where, widened
from lanewise.ops.float_parts import SHRINKING, safe_scale
from lanewise.ops.folds import Fold, mean_dtype
from lanewise.ops.movement import flip, stop_gradient
from lanewise.ops.reduction_gradients import of_root
from lanewise.ops.roles import Array, Axis, Ints, Number, Option, OwnUnit
from lanewise.ops.scans import heeded_only, of_running_extreme, scanned
from lanewise.ops.types import A, Data, NumberLike
from lanewise.ops.views import filled

_OF_WINDOWS = "sum", "mean", "var", "std", "min", "max", "count"


class _Reach(NamedTuple):
    length: int
    least: int  # the values that it needs
    is_centred: bool

    @classmethod
    def of(cls, window: object, min_count: object, center: object) -> _Reach:
        length = as_int(window, "window")
        least = length if min_count is None else as_int(min_count, "min_count")
        if length < 1:
            raise InvalidArgumentError(f"window is {window}; it must be at least 1")
        if not 0 <= least <= length:
            raise InvalidArgumentError(f"min_count is {min_count}; it must be in [0, {window}]")
        return cls(length, least, as_flag(center, "center"))

    @property
    def reach(self) -> tuple[int, int]:
        """The places before an element, and after it."""
        after = (self.length - 1) // 2 if self.is_centred else 0
        return self.length - 1 - after, after


def _window_fold(x: Value, most: int, reduce: str, skip_nan: bool, ddof: object) -> Fold:
    dtype = mean_dtype(x.element)
    if reduce == "sum":
        return folds.float_sum_of(x, most, skip_nan)
    if reduce == "mean":
        return folds.mean_of(x, most, None, skip_nan, counted=True)
    if reduce in ("var", "std"):
        return folds.variance_of(x, most, None, ddof, skip_nan, reduce == "std", of_window=True)
    fold = folds.extreme_of(x, most, reduce == "max", skip_nan)
    return fold._replace(
        finish=lambda *given: numerics.cast(fold.finish(*given), x.element, dtype), dtype=dtype
    )


def _rolling(
    x: Array,
    window: Ints = 1,
    reduce: Option = "mean",
    axis: Axis = -1,
    min_count: Ints = None,
    skipna: Option = False,
    center: Option = False,
    ddof: OwnUnit[Number] = 0,
) -> Value:
    along, span = as_axis(axis, x.ndim), _Reach.of(window, min_count, center)
    if not isinstance(reduce, str) or reduce not in _OF_WINDOWS:
        raise InvalidArgumentError(f"reduce is {reduce!r}; use one of {', '.join(_OF_WINDOWS)}")
    skipping, most = as_flag(skipna, "skipna"), smaller(span.length, x.shape[along])
    counter = accumulators.counter(INT32 if most < INT32.max else INT64)
    heeded = folds.heeded(x, skipping)
    if reduce == "count":
        counts = Fold(counter, (heeded,), lambda state, _: state[0].convert(INT64), INT64)
        return scanned(x, counts, along, *span.reach)
    fold = _window_fold(x, most, reduce, skipping, ddof)

    def finish(state: Values, _: Expr) -> Expr:
        count = state[-1]
        enough = count >= scalar(smaller(span.least, most + 1), count.dtype)
        return select(enough, fold.finish(state[:-1], count), numerics.no_answer(fold.dtype))

    counted = Fold(product(fold.reducer, counter), (*fold.inputs, heeded), finish, fold.dtype)
    return scanned(x, counted, along, *span.reach)


@private("word of offsets", gradient=stopped)
def _word_of_offsets(
    weights: Array, values: Array, word: Option, axis: Option, before: Ints, after: Ints
) -> Value:
    inputs, number = (weights.expr, values.expr), as_int(word, "word")
    fold = Fold(weighted_offsets(), inputs, lambda state, _: state[number], FLOAT64)
    reach = as_int(before, "before"), as_int(after, "after")
    return scanned(weights, fold, as_axis(axis, weights.ndim), *reach)


@private("word of window mean", gradient=stopped)
def _word_of_mean(
    x: Array, is_low: Option, axis: Option, skipna: Option, before: Ints, after: Ints
) -> Value:
    def finish(state: Values, _: Expr) -> Expr:
        mean = mean_of_moments(state)
        return mean.low if is_low else mean.high

    fold = Fold(moments(FLOAT64, FLOAT64, skipna is True), (x.expr,), finish, FLOAT64)
    return scanned(x, fold, as_axis(axis, x.ndim), as_int(before, "before"), as_int(after, "after"))


class _Windows(NamedTuple):
    span: _Reach
    axis: int
    skipna: bool

    def reduce(self, name: str, x: StandIn, ddof: float = 0) -> StandIn:
        length, _, center = self.span
        return OPS["rolling"].call(None, x, length, name, self.axis, 0, self.skipna, center, ddof)

    def shared(self, each: StandIn) -> StandIn:
        """Every element's total over the windows that hold it, which are its own mirrored."""
        totals = self._replace(skipna=False).reduce("sum", flip(each, self.axis))
        return flip(totals, self.axis)


def _rolling_gradient(g: StandIn, result: StandIn, x: StandIn, *options: Any) -> Gradients:
    window, reduce, axis, min_count, skipna, center, ddof = options
    if x.element.is_complex and reduce in ("var", "std"):
        g = of_root(g, result) if reduce == "std" else g
        parts = (
            _rolling_gradient(g, result, y, window, "var", *options[2:]) for y in parts_or_nan(x)
        )
        (real,), (imag,) = typing.cast(Iterator[tuple[StandIn]], parts)
        return (joined(real, -imag),)
    along, span = as_axis(axis, x.ndim), _Reach.of(window, min_count, center)
    windows = _Windows(span, along, skipna)
    count = windows.reduce("count", x)
    is_given, g = count >= span.least, widened(g)
    if reduce in ("min", "max"):
        g = where(is_given, g, 0)
        return (of_running_extreme(reduce == "max", g, x, along, skipna, *span.reach),)
    if reduce in ("sum", "mean"):
        each = g if reduce == "sum" else g / cast(maximum(count, 1), g.element)
        return (heeded_only(x, skipna, windows.shared(where(is_given, each, 0))),)
    is_given = is_given & (count > ddof)
    slope = cast(g, FLOAT64) * 2 / where(is_given, count - ddof, 1)
    of_spread = partial(_of_spread, windows, reduce == "std", ddof, slope)
    if x.element is not FLOAT64:  # so float64 has digits and range to spare
        return (of_spread(x, is_given),)

    # Windows near an end of the range are taken apart from the others, on values scaled inward.
    scale = safe_scale(windows.reduce("max", where(isfinite(x), abs(x), 0)))
    if reduce == "var":  # which divides by nothing, so that tiny values need no scaling
        is_extreme = scale < 1
        extreme = of_spread(x * SHRINKING, is_given & is_extreme) / SHRINKING
    else:  # A tiny value counts for nothing beside a huge one, so their scales may differ.
        is_extreme = scale != 1
        own_scale = safe_scale(abs(x))
        extreme = of_spread(x * where(own_scale > 1, own_scale, SHRINKING), is_given & is_extreme)
    return (of_spread(x, is_given & ~is_extreme) + extreme,)


def _of_spread(
    windows: _Windows, is_root: bool, ddof: float, slope: StandIn, x: StandIn, is_given: StandIn
) -> StandIn:
    """The gradient from the variances, or their roots, of the given windows."""
    (span, along, skipna), exact = windows, cast(x, FLOAT64)
    if is_root:
        deviation = windows.reduce("std", exact, ddof)
        is_given = is_given & (deviation != 0)
        slope = slope / where(is_given, deviation * 2, 1)
    slope = where(is_given, slope, 0)
    mean = where(is_given, windows.reduce("mean", exact), 0)
    rounded, correction = mean, filled((), 0.0, FLOAT64)
    if x.element is FLOAT64:  # under a large mean, its rounding may be as much as the deviations
        rounded, lost = (
            where(is_given, _word_of_mean.call(None, exact, is_low, along, skipna, *span.reach), 0)
            for is_low in (False, True)
        )
        correction = stop_gradient(windows.shared(slope * lost))
    exact = heeded_only(x, skipna, exact)
    words: list[StandIn] = [
        _word_of_offsets.call(None, slope, rounded, word, along, *span.reach[::-1])
        for word in (1, 2, 3)
    ]
    accurate = (stop_gradient(exact) - words[0]) * words[1] - words[2] - correction
    # This form cancels, but has a gradient.
    plain = exact * windows.shared(slope) - windows.shared(slope * mean)
    accurate = accurate + where(isfinite(plain), plain - stop_gradient(plain), 0)
    return heeded_only(x, skipna, accurate)


_UNIT = units.by_option("reduce", var=units.to_the(2), count=units.unitless)


@declare(_rolling, gradient=_rolling_gradient, unit=_UNIT, takes_complex=True)
def rolling(
    x: A | Data,
    window: SupportsIndex,
    reduce: str = "mean",
    *,
    axis: SupportsIndex = LAST,
    min_count: SupportsIndex | None = None,
    skipna: bool = False,
    center: bool = False,
    ddof: NumberLike = 0,
    out: A | Data | None = None,
) -> A:
    """The sum, mean, var, std, min, max or count of the `window` elements that end at each one.

    With fewer than `min_count` values, by default `window`, it gives NaN, though a count is always
    given. Only the values in a window affect its result. `center` places windows as pandas does.
    """
    if axis is LAST:
        axis = -1 if type(x) in ADAPTERS else default_axis("rolling", x, -1)
    return OPS["rolling"].call(out, x, window, reduce, axis, min_count, skipna, center, ddof)

"""Running statistics: of all that comes before each element, or of a window around it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NamedTuple, SupportsIndex

from lanewise.core.dtypes import FLOAT64, INT32, INT64
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import as_axis, as_flag, as_int
from lanewise.core.sizes import smaller
from lanewise.graph.op import OPS
from lanewise.graph.reverse import stopped
from lanewise.graph.stand_ins import StandIn
from lanewise.ir import accumulators, numerics
from lanewise.ir.expr import Access, Expr, const, scalar, select
from lanewise.ir.loops import Loop, MapLoop, ScanLoop, Store
from lanewise.ir.moments import weighted_offsets
from lanewise.ir.reducer import Values, product
from lanewise.lower.lowering import lowering
from lanewise.lower.rewrites import bound
from lanewise.lower.values import Value
from lanewise.ops import folds
from lanewise.ops.declaration import (
    Array,
    Axis,
    Dtype,
    Gradient,
    Gradients,
    Ints,
    Number,
    Option,
    declare,
    option,
    private,
)
from lanewise.ops.elementwise import cast, isnan, maximum, where, widened
from lanewise.ops.folds import Fold, mean_dtype
from lanewise.ops.gathering import taken_gradient
from lanewise.ops.labels import flattened
from lanewise.ops.marks import LAST, last_axis, refuse_table
from lanewise.ops.movement import flip, stop_gradient
from lanewise.ops.reduction import MakeFold, Rule
from lanewise.ops.types import A, Data, DTypeLike, NumberLike
from lanewise.ops.views import places_along, reshaped
from lanewise.runtime.adapters import ADAPTERS

AxisOrAll = Annotated[object, option(lambda axis, rank: axis and as_axis(axis, rank or 1))]


def as_lines(x: Value, axis: object) -> tuple[Value, int]:
    """With no axis, and for a 0-d array, all the elements are one line."""
    along = 0 if axis is None else as_axis(axis, x.ndim or 1)
    return flattened(x) if axis is None or not x.ndim else x, along


def along_lines(rule: Callable[..., Any]) -> Gradient:
    """For a gradient rule that knows only arrays as `as_lines` gives them."""

    def gradient(g: StandIn, result: StandIn, x: StandIn, axis: object, *rest: Any) -> Gradients:
        lines, along = reshaped(x, result.shape), as_axis(axis or 0, result.ndim)
        return (reshaped(rule(g, lines, along, *rest), x.shape),)

    return gradient


def _scanned(x: Value, fold: Fold, axis: int, before: int, after: int = 0) -> Value:
    reducer = fold.reducer
    result = fold.finish(reducer.state, const(0, INT64))

    def emit(target: Access) -> list[Loop]:
        stores = (Store(target, result),)
        if not x.size:
            return []
        if x.shape[axis] > 1 and (before or after):
            return [ScanLoop(x.shape, axis, before, after, reducer, fold.inputs, stores)]
        alone = zip(reducer.state, reducer.alone(fold.inputs), strict=True)
        return [MapLoop(x.shape, bound(stores, dict(alone)))]

    spec = lowering().spec_for(Value(x.shape, fold.dtype, result, x.layout))
    return lowering().produce([spec], emit)[0]


def _running(x: Value, make: MakeFold, axis: object, skipna: object, **attributes: object) -> Value:
    x, along = as_lines(x, axis)
    fold = make(x, x.shape[along], skip_nan=as_flag(skipna, "skipna"), **attributes)
    return _scanned(x, fold, along, x.shape[along])


def _running_total(make: MakeFold) -> Rule:
    def rule(
        x: Array, axis: AxisOrAll = None, dtype: Dtype = None, skipna: Option = False
    ) -> Value:
        return _running(x, make, axis, skipna, dtype=dtype)

    return rule


def _prefix_sum_of(x: Value, count: int, dtype: object = None, skip_nan: bool = False) -> Fold:
    """A prefix starts from its first element and not from 0.0, so one of -0.0 alone is -0.0."""
    fold = folds.sum_of(x, count, dtype, skip_nan)
    if not fold.reducer.leaves_mark:  # only sums of floats do
        return fold
    start = tuple(const(-0.0, word.dtype) for word in fold.reducer.start)

    def finish(state: Values, count: Expr) -> Expr:
        high, *lows = state
        return fold.finish((high, *(select(low.ne(0), low, -0.0) for low in lows)), count)

    reducer = replace(fold.reducer, start=start, leaves_mark=False)
    return fold._replace(reducer=reducer, finish=finish)


def _running_extreme(largest: bool) -> Rule:
    def rule(x: Array, axis: AxisOrAll = None, skipna: Option = False) -> Value:
        return _running(x, folds.extreme_of, axis, skipna, largest=largest)

    return rule


def _heeded(x: StandIn, skipna: bool, gradient: Any) -> Any:
    return where(isnan(x), 0, gradient) if skipna else gradient


def _from_the_end(g: Any, axis: int) -> Any:
    return flip(cumsum(flip(g, axis), axis), axis)


def _of_cumsum(g: StandIn, x: StandIn, axis: int, _dtype: object, skipna: bool) -> Any:
    return _heeded(x, skipna, _from_the_end(widened(g), axis))


def _of_cumprod(g: StandIn, x: StandIn, axis: int, _dtype: object, skipna: bool) -> Any:
    """Zeros are kept apart, so that nothing is divided by one."""
    zero = x == 0
    factors = where(zero | isnan(x) if skipna else zero, 1, cast(x, FLOAT64))
    terms, seen = g * cumprod(factors, axis), cumsum(zero, axis)
    zeros = where(zero, x, 0)  # which have gradients of their own
    all_zeros = cumsum(zeros, axis)

    def with_zeros(own: int) -> Any:
        others = where(seen == own, terms, where(seen == own + 1, terms * all_zeros, 0))
        return _from_the_end(others, axis)

    at_zero = with_zeros(1) - zeros * _from_the_end(where(seen == 2, terms, 0), axis)
    return _heeded(x, skipna, where(zero, at_zero, with_zeros(0) / factors))


@private("place in window")
def _place_in_window(
    x: Array, axis: Option, largest: Option, skipna: Option, before: Ints, after: Ints
) -> Value:
    along, skipping = as_axis(axis, x.ndim), skipna is True
    fold = folds.place_of(
        x, x.shape[along], largest is True, places_along(x.shape, along), skipping
    )
    return _scanned(x, fold, along, as_int(before, "before"), as_int(after, "after"))


def _of_extreme(largest: bool, g: Any, x: StandIn, axis: int, skipna: bool, *reach: int) -> Any:
    """Of several that tie, the first gets it all."""
    reach = reach or (x.shape[axis], 0)
    places: StandIn = _place_in_window.call(None, x, axis, largest, skipna, *reach)
    return taken_gradient(where(places < 0, 0, g), g, x, places, axis)[0]


@declare(_running_total(_prefix_sum_of), gradient=along_lines(_of_cumsum))
def cumsum(
    x: A | Data,
    axis: SupportsIndex | None = None,
    dtype: DTypeLike = None,
    *,
    skipna: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The `sum` of each prefix along `axis`, each as accurate as that. None flattens `x`."""
    if axis is None and type(x) not in ADAPTERS:
        refuse_table("cumsum", x)
    return OPS["cumsum"].call(out, x, axis, dtype, skipna)


@declare(_running_total(folds.product_of), gradient=along_lines(_of_cumprod))
def cumprod(
    x: A | Data,
    axis: SupportsIndex | None = None,
    dtype: DTypeLike = None,
    *,
    skipna: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The `prod` of each prefix along `axis`. One that overflows does not spoil the later ones."""
    if axis is None and type(x) not in ADAPTERS:
        refuse_table("cumprod", x)
    return OPS["cumprod"].call(out, x, axis, dtype, skipna)


@declare(_running_extreme(False), gradient=along_lines(partial(_of_extreme, False)))
def cummin(
    x: A | Data,
    axis: SupportsIndex | None = None,
    *,
    skipna: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The `min` of each prefix along `axis`, or with `skipna` its `nanmin`."""
    if axis is None and type(x) not in ADAPTERS:
        refuse_table("cummin", x)
    return OPS["cummin"].call(out, x, axis, skipna)


@declare(_running_extreme(True), gradient=along_lines(partial(_of_extreme, True)))
def cummax(
    x: A | Data,
    axis: SupportsIndex | None = None,
    *,
    skipna: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The `max` of each prefix along `axis`, or with `skipna` its `nanmax`."""
    if axis is None and type(x) not in ADAPTERS:
        refuse_table("cummax", x)
    return OPS["cummax"].call(out, x, axis, skipna)


_OF_WINDOWS = "sum", "mean", "var", "std", "min", "max", "count"


class _Window(NamedTuple):
    length: int
    least: int  # the values that it needs
    is_centred: bool

    @classmethod
    def of(cls, window: object, min_count: object, center: object) -> _Window:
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
        return folds.sum_of(x, most, dtype, skip_nan)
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
    ddof: Number = 0,
) -> Value:
    along, span = as_axis(axis, x.ndim), _Window.of(window, min_count, center)
    if not isinstance(reduce, str) or reduce not in _OF_WINDOWS:
        raise InvalidArgumentError(f"reduce is {reduce!r}; use one of {', '.join(_OF_WINDOWS)}")
    skipping, most = as_flag(skipna, "skipna"), smaller(span.length, x.shape[along])
    counter = accumulators.counter(INT32 if most < INT32.max else INT64)
    heeded = folds.heeded(x, skipping)
    if reduce == "count":
        counts = Fold(counter, (heeded,), lambda state, _: state[0].convert(INT64), INT64)
        return _scanned(x, counts, along, *span.reach)
    fold = _window_fold(x, most, reduce, skipping, ddof)

    def finish(state: Values, _: Expr) -> Expr:
        count = state[-1]
        enough = count >= scalar(smaller(span.least, most + 1), count.dtype)
        return select(enough, fold.finish(state[:-1], count), const(math.nan, fold.dtype))

    counted = Fold(product(fold.reducer, counter), (*fold.inputs, heeded), finish, fold.dtype)
    return _scanned(x, counted, along, *span.reach)


@private("word of offsets", gradient=stopped)
def _word_of_offsets(
    weights: Array, values: Array, word: Option, axis: Option, before: Ints, after: Ints
) -> Value:
    inputs, number = (weights.expr, values.expr), as_int(word, "word")
    fold = Fold(weighted_offsets(), inputs, lambda state, _: state[number], FLOAT64)
    reach = as_int(before, "before"), as_int(after, "after")
    return _scanned(weights, fold, as_axis(axis, weights.ndim), *reach)


def _rolling_gradient(g: Any, result: StandIn, x: StandIn, *options: Any) -> Gradients:
    window, reduce, axis, min_count, skipna, center, ddof = options
    along, span = as_axis(axis, x.ndim), _Window.of(window, min_count, center)
    over = partial(rolling, window=window, axis=along, min_count=0, center=center)

    def shared(each: Any) -> Any:
        """Every element's total over the windows that hold it, which are its own mirrored."""
        return flip(over(flip(where(is_given, each, 0), along), reduce="sum"), along)

    count = over(x, reduce="count", skipna=skipna)
    is_given, g = count >= span.least, widened(g)
    if reduce in ("min", "max"):
        g = where(is_given, g, 0)
        return (_of_extreme(reduce == "max", g, x, along, skipna, *span.reach),)
    if reduce in ("sum", "mean"):
        each = g if reduce == "sum" else g / cast(maximum(count, 1), g.element)
        return (_heeded(x, skipna, shared(each)),)
    is_given, exact = is_given & (count > ddof), cast(x, FLOAT64)
    slope = cast(g, FLOAT64) * 2 / where(is_given, count - ddof, 1)
    if reduce == "std":
        deviation = over(exact, reduce="std", skipna=skipna, ddof=ddof)
        is_given = is_given & (deviation != 0)
        slope = slope / where(is_given, deviation * 2, 1)
    mean = where(is_given, over(exact, reduce="mean", skipna=skipna), 0)
    exact, slope = _heeded(x, skipna, exact), where(is_given, slope, 0)
    words: list[Any] = [
        _word_of_offsets.call(None, slope, mean, word, along, *span.reach[::-1])
        for word in (1, 2, 3)
    ]
    accurate = (stop_gradient(exact) - words[0]) * words[1] - words[2]
    plain = exact * shared(slope) - shared(slope * mean)  # which cancels, but has a gradient
    return (_heeded(x, skipna, accurate + (plain - stop_gradient(plain))),)


@declare(_rolling, gradient=_rolling_gradient)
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
        axis = -1 if type(x) in ADAPTERS else last_axis("rolling", x)
    return OPS["rolling"].call(out, x, window, reduce, axis, min_count, skipna, center, ddof)

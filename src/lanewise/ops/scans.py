"""Running statistics, of all that comes before each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, SupportsIndex

from lanewise.arrays.adapters import ADAPTERS
from lanewise.core.dtypes import FLOAT64, INT32, INT64
from lanewise.core.shapes import as_axis, as_flag, as_int
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.ir import scaled_sums
from lanewise.ir.accumulators import summation
from lanewise.ir.expr import Access, Expr, const, select
from lanewise.ir.loops import Loop, MapLoop, ScanLoop, Store
from lanewise.ir.reducer import Values
from lanewise.lower.lowering import lowering
from lanewise.lower.rewrites import bound
from lanewise.lower.values import Value
from lanewise.marks import units
from lanewise.ops import folds, statistics
from lanewise.ops.declaration import Gradient, Gradients, declare, private
from lanewise.ops.default_axes import FLAT, default_axis
from lanewise.ops.elementwise import cast, isfinite, isinf, isnan, where, widened
from lanewise.ops.float_parts import frexp, ldexp
from lanewise.ops.folds import Fold
from lanewise.ops.gathering import returned_along
from lanewise.ops.labels import flattened
from lanewise.ops.movement import flip
from lanewise.ops.reduction import MakeFold, Rule
from lanewise.ops.reduction_gradients import ordinary_factors, times_specials
from lanewise.ops.roles import Array, Dtype, Ints, Option, option
from lanewise.ops.types import A, Data, DTypeLike
from lanewise.ops.views import places_along, reshaped

AxisOrAll = Annotated[object, option(lambda axis, rank: axis and as_axis(axis, rank or 1))]


def as_lines(x: Value, axis: object) -> tuple[Value, int]:
    """With no axis, and for a 0-d array, all the elements are one line."""
    along = 0 if axis is None else as_axis(axis, x.ndim or 1)
    return flattened(x) if axis is None or not x.ndim else x, along


def along_lines(rule: Callable[..., StandIn]) -> Gradient:
    """For a gradient rule that knows only arrays as `as_lines` gives them."""

    def gradient(g: StandIn, result: StandIn, x: StandIn, axis: object, *rest: object) -> Gradients:
        lines, along = reshaped(x, result.shape), as_axis(axis or 0, result.ndim)
        return (reshaped(rule(g, lines, along, *rest), x.shape),)

    return gradient


def scanned(x: Value, fold: Fold, axis: int, before: int, after: int = 0) -> Value:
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
    return scanned(x, fold, along, x.shape[along])


def _running_total(make: MakeFold) -> Rule:
    def rule(
        x: Array, axis: AxisOrAll = None, dtype: Dtype = None, skipna: Option = False
    ) -> Value:
        return _running(x, make, axis, skipna, dtype=dtype)

    return rule


@folds.linear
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


def heeded_only(x: StandIn, skipna: bool, gradient: StandIn) -> StandIn:
    return where(isnan(x), 0, gradient) if skipna else gradient


def _from_the_end(g: StandIn, axis: int) -> StandIn:
    return flip(cumsum(flip(g, axis), axis), axis)


def _of_cumsum(g: StandIn, x: StandIn, axis: int, _dtype: object, skipna: bool) -> StandIn:
    return heeded_only(x, skipna, _from_the_end(widened(g), axis))


def _of_significands(g: StandIn, part: StandIn, x: StandIn, axis: int) -> Gradients:
    return (_from_the_end(g * part, axis) / x,)


def _part_of_cumprod(part: int) -> Rule:
    def rule(x: Array, axis: Option) -> Value:
        return _running(x, folds.product_part_of, axis, False, part=part)

    return rule


_significands_of_cumprod = private("significand of cumprod", _of_significands)(_part_of_cumprod(0))
_powers_of_cumprod = private("exponent of cumprod")(_part_of_cumprod(1))


def _part_of_scaled_cumsum(part: int) -> Rule:
    def rule(x: Array, powers: Array, axis: Option) -> Value:
        reducer = scaled_sums.scaled_sum(summation(FLOAT64, INT64.max, has_float64=True))
        word = scaled_sums.parts(reducer.state)[part]
        inputs, along = scaled_sums.term(x.expr, power=powers.expr), as_axis(axis, x.ndim)
        return scanned(x, Fold(reducer, inputs, lambda *_: word, word.dtype), along, x.shape[along])

    return rule


def _of_scaled_cumsum(g: StandIn, _: StandIn, x: StandIn, powers: StandIn, axis: int) -> Gradients:
    units: StandIn = _powers_of_scaled_cumsum.call(None, x, powers, axis)
    significands, more = _scaled_from_the_end(g, -units, axis)
    return ldexp(significands, more + powers), None


_significands_of_scaled_cumsum = private("significand of scaled cumsum", _of_scaled_cumsum)(
    _part_of_scaled_cumsum(0)
)
_powers_of_scaled_cumsum = private("exponent of scaled cumsum")(_part_of_scaled_cumsum(1))


def _scaled_from_the_end(x: StandIn, powers: StandIn, axis: int) -> tuple[StandIn, StandIn]:
    """The sums of `x * 2**powers` from each place on, as significands and powers."""
    given = flip(x, axis), flip(powers, axis), axis
    significands: StandIn = _significands_of_scaled_cumsum.call(None, *given)
    exponents: StandIn = _powers_of_scaled_cumsum.call(None, *given)
    return flip(significands, axis), flip(exponents, axis)


def _of_cumprod(g: StandIn, x: StandIn, axis: int, _dtype: object, skipna: bool) -> StandIn:
    """Each element gets the sum of `g` times the prefixes that hold it, over itself.

    A prefix is a significand and a power of two, so that none overflows or vanishes. Zeros,
    infinities and NaN cannot be divided out. So the first two such *special* factors of a line
    are left out of their own sums. For a later one, those two have made the prefix 0, infinite
    or NaN already.
    """
    if g.element.is_complex:
        return heeded_only(x, skipna, _of_complex_cumprod(g, where(isnan(x) & skipna, 1, x), axis))
    wide = cast(where(isnan(x), 1, x) if skipna else x, FLOAT64)
    factors, is_special = ordinary_factors(wide), (wide == 0) | ~isfinite(wide)
    special, seen = where(isinf(wide), math.inf, wide), cumsum(is_special, axis)
    is_first, is_second = is_special & (seen == 1), is_special & (seen == 2)
    first = where(seen >= 1, statistics.sum(where(is_first, special, 0), axis, keepdim=True), 1)
    second = where(seen >= 2, statistics.sum(where(is_second, special, 0), axis, keepdim=True), 1)
    later = cumprod(where(is_special & (seen > 2), special, 1), axis)

    seeds, seed_powers = frexp(cast(g, FLOAT64))
    terms = seeds * _significands_of_cumprod.call(None, factors, axis)
    powers = seed_powers + _powers_of_cumprod.call(None, factors, axis)

    def total(reaches: StandIn, specials: StandIn) -> StandIn:
        return _scaled_total(where(reaches, times_specials(terms, specials, g), 0), powers, axis)

    whole = times_specials(terms, first * second * later, g)
    sums, sum_powers = _scaled_from_the_end(whole, powers, axis)
    own, own_powers = frexp(factors)
    gradient = ldexp(sums / own, sum_powers - own_powers)
    gradient = where(is_first, total(seen >= 1, second * later) * factors, gradient)
    gradient = where(is_second, total(seen >= 2, first * later) * factors, gradient)
    return heeded_only(x, skipna, gradient)


def _of_complex_cumprod(g: StandIn, x: StandIn, axis: int) -> StandIn:
    is_first_zero = (x == 0) & (cumsum(x == 0, axis) == 1)
    without_it = _from_the_end(g * cumprod(where(is_first_zero, 1, x), axis), axis)
    usual = _from_the_end(g * cumprod(x, axis), axis) / where(x == 0, 1, x)
    return where(is_first_zero, without_it, usual)


def _scaled_total(x: StandIn, powers: StandIn, axis: int) -> StandIn:
    """The sum of `x * 2**powers` along each line."""
    least = statistics.min(powers, axis, keepdim=True, initial=0)
    top = statistics.max(where(x == 0, least, powers), axis, keepdim=True, initial=INT32.min)
    return ldexp(statistics.sum(ldexp(x, powers - top), axis, keepdim=True), top)


@private("place in window")
def _place_in_window(
    x: Array, axis: Option, largest: Option, skipna: Option, before: Ints, after: Ints
) -> Value:
    along, skipping = as_axis(axis, x.ndim), skipna is True
    fold = folds.place_of(
        x, x.shape[along], largest is True, places_along(x.shape, along), skipping
    )
    return scanned(x, fold, along, as_int(before, "before"), as_int(after, "after"))


def of_running_extreme(
    largest: bool, g: StandIn, x: StandIn, axis: int, skipna: bool, *reach: int
) -> StandIn:
    """Of several that tie, the first gets it all."""
    reach = reach or (x.shape[axis], 0)
    places: StandIn = _place_in_window.call(None, x, axis, largest, skipna, *reach)
    return returned_along(where(places < 0, 0, g), x, places, axis)


@declare(_running_total(_prefix_sum_of), gradient=along_lines(_of_cumsum), takes_complex=True)
def cumsum(
    x: A | Data,
    axis: SupportsIndex | None = FLAT,
    dtype: DTypeLike = None,
    *,
    skipna: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The `sum` of each prefix along `axis`, each as accurate as that. None flattens `x`."""
    if axis is FLAT:
        axis = None if type(x) in ADAPTERS else default_axis("cumsum", x, None)
    return OPS["cumsum"].call(out, x, axis, dtype, skipna)


@declare(
    _running_total(folds.product_of),
    gradient=along_lines(_of_cumprod),
    unit=units.obscure,
    takes_complex=True,
)
def cumprod(
    x: A | Data,
    axis: SupportsIndex | None = FLAT,
    dtype: DTypeLike = None,
    *,
    skipna: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The `prod` of each prefix along `axis`. One that overflows does not spoil the later ones."""
    if axis is FLAT:
        axis = None if type(x) in ADAPTERS else default_axis("cumprod", x, None)
    return OPS["cumprod"].call(out, x, axis, dtype, skipna)


@declare(_running_extreme(False), gradient=along_lines(partial(of_running_extreme, False)))
def cummin(
    x: A | Data,
    axis: SupportsIndex | None = FLAT,
    *,
    skipna: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The `min` of each prefix along `axis`, or with `skipna` its `nanmin`."""
    if axis is FLAT:
        axis = None if type(x) in ADAPTERS else default_axis("cummin", x, None)
    return OPS["cummin"].call(out, x, axis, skipna)


@declare(_running_extreme(True), gradient=along_lines(partial(of_running_extreme, True)))
def cummax(
    x: A | Data,
    axis: SupportsIndex | None = FLAT,
    *,
    skipna: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The `max` of each prefix along `axis`, or with `skipna` its `nanmax`."""
    if axis is FLAT:
        axis = None if type(x) in ADAPTERS else default_axis("cummax", x, None)
    return OPS["cummax"].call(out, x, axis, skipna)

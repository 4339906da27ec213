"""Gradients of the reductions, each written once for axes and for groups, with and without NaN."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from lanewise.core.dtypes import BOOL, FLOAT64, INT64
from lanewise.core.shapes import as_reduced_axes
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.ops import folds
from lanewise.ops.declaration import Gradient, Gradients, private
from lanewise.ops.elementwise import cast, isfinite, isinf, isnan, maximum, multiply, where, widened
from lanewise.ops.float_parts import frexp, ldexp, safe_scale
from lanewise.ops.movement import stop_gradient
from lanewise.ops.reduction import raw_axes, with_dtype
from lanewise.ops.selection import with_selection
from lanewise.ops.views import broadcast_to, filled


class Sets(ABC):
    """How a reduction divides its input among its results."""

    skips_nan: bool

    @abstractmethod
    def reduce(self, name: str, x: Any, *ddof: Any) -> Any:
        """The sum, mean or the like of each set, in the shape of the result."""

    @abstractmethod
    def count(self, x: Any) -> Any:
        """How many elements each result takes in."""

    @abstractmethod
    def spread(self, each: Any) -> Any:
        """Gives every element the value of its set."""

    def heeded(self, x: StandIn, gradient: Any) -> Any:
        """The gradient, with zeros for the elements that the reduction skipped."""
        return where(isnan(x), 0, gradient) if self.skips_nan else gradient

    def rescaled(self, x: StandIn) -> tuple[Any, Any]:
        """Each set in float64, moved near its mean and into a safe range, and the factor used."""
        if x.element is not FLOAT64:  # so float64 has digits and range to spare
            return cast(x, FLOAT64), None
        scale = safe_scale(self.reduce("mean", abs(x)))
        pivot = stop_gradient(self.reduce("mean", x)) * scale
        return x * self.spread(scale) - self.spread(pivot), scale

    def deviations(self, x: StandIn) -> Any:
        return self.heeded(x, x - self.spread(self.reduce("mean", x)))


#: `(sets, g, result, x, ddof if it has one)` to the gradient of `x`.
SetRule = Callable[..., Any]


def of_sum(sets: Sets, g: StandIn, result: StandIn, x: StandIn) -> Any:
    return sets.spread(g)


def of_mean(sets: Sets, g: StandIn, result: StandIn, x: StandIn) -> Any:
    return sets.spread(_shared(g, sets.count(x)))


def _per_freedom(sets: Sets, g: Any, x: StandIn, ddof: Any) -> Any:
    count = sets.count(x)
    freedom = where(count > ddof, count - ddof, where(count > 0, math.nan, 1))
    share = cast(g, FLOAT64) / freedom
    return where((g == 0) & (count <= ddof), 0, share)  # an unused NaN stays out of it


def of_variance(sets: Sets, g: Any, result: StandIn, x: StandIn, ddof: Any = 0) -> Any:
    offsets, scale = sets.rescaled(x)
    gradient = sets.deviations(offsets) * sets.spread(_per_freedom(sets, g, x, ddof) * 2)
    return gradient if scale is None else gradient * sets.spread(1 / scale)


def of_deviation(sets: Sets, g: StandIn, result: StandIn, x: StandIn, ddof: Any) -> Any:
    offsets, scale = sets.rescaled(x)
    deviation = sets.reduce("std", offsets, ddof)  # `result` may have overflowed
    constant = ~(deviation > 0)  # or empty
    inverse = 1 / where(constant, 1, deviation)
    share = _per_freedom(sets, where(constant, 0, g), x, ddof)
    if scale is None:
        return sets.deviations(offsets) * sets.spread(inverse * share)
    return sets.deviations(offsets) * sets.spread(inverse) * sets.spread(share)


def of_extreme(sets: Sets, g: StandIn, result: StandIn, x: StandIn, ties: Any = None) -> Any:
    """Ties share evenly."""
    reached = x == sets.spread(result)
    reached = reached if sets.skips_nan else reached | isnan(x)
    ties = sets.reduce("sum", reached) if ties is None else ties
    return where(reached, sets.spread(_shared(g, ties)), 0)


def ordinary_factors(x: StandIn) -> StandIn:
    """In float64, with 1 for a zero or a NaN and its sign for an infinity, so that each divides."""
    return where((x == 0) | isnan(x), 1, where(isinf(x), where(x < 0, -1.0, 1.0), cast(x, FLOAT64)))


def times_specials(terms: StandIn, specials: StandIn, g: StandIn) -> StandIn:
    """Puts back the zeros, infinities and NaN. A product that is unused stays out of it."""
    return multiply(terms, where((g == 0) & ~isfinite(specials), 0, specials))


def of_product(sets: Sets, g: StandIn, result: StandIn, x: StandIn) -> Any:
    """The product of the others. Zeros, infinities and NaN are counted, and never divided by."""

    def of_others(each: Any) -> Any:
        return sets.spread(sets.reduce("sum", each)) - each

    factors, zero = ordinary_factors(x), x == 0
    # The whole product may overflow or vanish where that of the others does not.
    significand, power = (sets.reduce(part.name, factors) for part in _PRODUCT_PARTS)
    (own, own_power), (seed, seed_power) = frexp(factors), frexp(cast(g, FLOAT64))
    others = sets.spread(seed * significand) / own
    other_zeros, lone_zero = of_others(zero), of_others(where(zero, x, 0))  # it has a gradient
    specials = where(other_zeros == 0, 1, where(other_zeros == 1, lone_zero, 0))
    specials = specials * where(of_others(isinf(x)) > 0, math.inf, 1.0)
    if not sets.skips_nan:
        specials = where(of_others(isnan(x)) > 0, math.nan, specials)
    others = times_specials(others, specials, sets.spread(g))
    return ldexp(others, sets.spread(power + seed_power) - own_power)


def _shared(g: StandIn, count: Any) -> Any:
    wide = widened(g)
    return wide / cast(maximum(count, 1), wide.element)


class _Axes(Sets):
    def __init__(self, x: StandIn, axis: Any, keepdim: bool, skips_nan: bool = False) -> None:
        self.skips_nan = skips_nan
        self._shape, self._axes, self._keepdim = x.shape, as_reduced_axes(axis, x.ndim), keepdim

    def reduce(self, name: str, x: Any, *ddof: Any) -> Any:
        op = OPS[f"nan{name}" if self.skips_nan else name]
        return op.call(None, x, self._axes, self._keepdim, None, *ddof)

    def count(self, x: Any) -> Any:
        if self.skips_nan:
            return self.reduce("sum", ~isnan(x))
        return filled((), math.prod(self._shape[axis] for axis in self._axes), INT64)

    def spread(self, each: Any) -> Any:
        if not self._keepdim:
            axes = range(len(self._shape))
            each = each[tuple(None if axis in self._axes else slice(None) for axis in axes)]
        return broadcast_to(each, self._shape)


class _MaskedAxes(_Axes):
    def __init__(
        self, mask: StandIn, x: StandIn, axis: Any, keepdim: bool, skips_nan: bool
    ) -> None:
        super().__init__(x, axis, keepdim, skips_nan)
        self._mask = mask

    def reduce(self, name: str, x: Any, *ddof: Any) -> Any:
        op = OPS[f"{'nan' * self.skips_nan}{name} where"]
        return op.call(None, x, self._mask, None, self._axes, self._keepdim, None, *ddof)

    def count(self, x: Any) -> Any:
        return self.reduce("sum", ~isnan(x) if self.skips_nan else filled(x.shape, True, BOOL))

    def heeded(self, x: StandIn, gradient: Any) -> Any:
        return where(self._mask, super().heeded(x, gradient), 0)


def over_axes(rule: SetRule, skips_nan: bool = False) -> Gradient:
    def gradient(
        g: StandIn,
        result: StandIn,
        x: StandIn,
        axis: Any,
        keepdim: bool,
        _: Any = None,
        *ddof: Any,
        mask: StandIn | None = None,
    ) -> Gradients:
        x = x if mask is None else where(mask, x, 1)  # a skipped NaN would reach second derivatives
        given = x, axis, keepdim, skips_nan
        sets = _Axes(*given) if mask is None else _MaskedAxes(mask, *given)
        return (sets.heeded(x, rule(sets, g, result, x, *ddof)),)

    return gradient


def of_raw_sum(
    g: StandIn,
    result: StandIn,
    x: StandIn,
    dims: object,
    keep_dim: bool,
    reduce_all: bool,
    _: object,
) -> Gradients:
    return (_Axes(x, raw_axes(dims, reduce_all, x.ndim), keep_dim).spread(g),)


_PRODUCT_PARTS = (
    private("significand of prod", over_axes(lambda sets, g, part, x: sets.spread(g * part) / x))(
        with_dtype(folds.product_part_of, part=0)
    ),
    private("exponent of prod")(with_dtype(folds.product_part_of, part=1)),
)
for _part in _PRODUCT_PARTS:
    with_selection(_part)

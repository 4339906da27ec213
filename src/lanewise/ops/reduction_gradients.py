"""Gradients of the reductions, each written once for axes and for groups, with and without NaN."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lanewise.core.dtypes import BOOL, FLOAT64, INT64
from lanewise.core.shapes import Shape, as_reduced_axes
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.ops import folds
from lanewise.ops.complex_parts import joined, parts_or_nan
from lanewise.ops.declaration import Gradient, Gradients, private
from lanewise.ops.elementwise import cast, isfinite, isinf, isnan, maximum, multiply, where, widened
from lanewise.ops.float_parts import frexp, ldexp, safe_scale
from lanewise.ops.movement import stop_gradient
from lanewise.ops.reduction import raw_axes, with_dtype
from lanewise.ops.views import broadcast_to, filled

PRODUCT_PARTS = "significand of prod", "exponent of prod"


class Sets(ABC):
    """How a reduction divides its input among its results."""

    skips_nan: bool
    ddof: float

    @abstractmethod
    def reduce(self, name: str, x: StandIn) -> StandIn:
        """The sum, mean or the like of each set, in the shape of the result."""

    @abstractmethod
    def count(self, x: StandIn) -> StandIn:
        """How many elements each result takes in."""

    @abstractmethod
    def spread(self, each: StandIn) -> StandIn:
        """Gives every element the value of its set."""

    def heeded(self, x: StandIn, gradient: StandIn) -> StandIn:
        """The gradient, with zeros for the elements that the reduction skipped."""
        return where(isnan(x), 0, gradient) if self.skips_nan else gradient

    def rescaled(self, x: StandIn) -> tuple[StandIn, StandIn | None]:
        """Each set in float64, moved near its mean and into a safe range, and the factor used."""
        if x.element is not FLOAT64:  # so float64 has digits and range to spare
            return cast(x, FLOAT64), None
        scale = safe_scale(self.reduce("mean", abs(x)))
        pivot = stop_gradient(self.reduce("mean", x)) * scale
        return x * self.spread(scale) - self.spread(pivot), scale

    def deviations(self, x: StandIn) -> StandIn:
        return self.heeded(x, x - self.spread(self.reduce("mean", x)))


#: `(sets, g, result, x)` to the gradient of `x`.
SetRule = Callable[[Sets, StandIn, StandIn, StandIn], StandIn]


def of_sum(sets: Sets, g: StandIn, result: StandIn, x: StandIn) -> StandIn:
    return sets.spread(g)


def of_mean(sets: Sets, g: StandIn, result: StandIn, x: StandIn) -> StandIn:
    return sets.spread(_shared(g, sets.count(x)))


def _per_freedom(sets: Sets, g: StandIn, x: StandIn) -> StandIn:
    count, ddof = sets.count(x), sets.ddof
    freedom = where(count > ddof, count - ddof, where(count > 0, math.nan, 1))
    share = cast(g, FLOAT64) / freedom
    return where((g == 0) & (count <= ddof), 0, share)  # an unused NaN stays out of it


def of_variance(sets: Sets, g: StandIn, result: StandIn, x: StandIn) -> StandIn:
    if x.element.is_complex:
        real, imag = (of_variance(sets, g, result, part) for part in parts_or_nan(x))
        return joined(real, -imag)
    offsets, scale = sets.rescaled(x)
    gradient = sets.deviations(offsets) * sets.spread(_per_freedom(sets, g, x) * 2)
    return gradient if scale is None else gradient * sets.spread(1 / scale)


def of_root(g: StandIn, root: StandIn) -> StandIn:
    """The gradient of a variance, from that of its root. It is 0 where nothing varies."""
    return where(root > 0, g, 0) / where(root > 0, root * 2, 1)


def of_deviation(sets: Sets, g: StandIn, result: StandIn, x: StandIn) -> StandIn:
    if x.element.is_complex:
        return of_variance(sets, of_root(g, result), result, x)
    offsets, scale = sets.rescaled(x)
    deviation = sets.reduce("std", offsets)  # `result` may have overflowed
    constant = ~(deviation > 0)  # or empty
    inverse = 1 / where(constant, 1, deviation)
    share = _per_freedom(sets, where(constant, 0, g), x)
    if scale is None:
        return sets.deviations(offsets) * sets.spread(inverse * share)
    return sets.deviations(offsets) * sets.spread(inverse) * sets.spread(share)


def of_extreme(
    sets: Sets, g: StandIn, result: StandIn, x: StandIn, ties: StandIn | None = None
) -> StandIn:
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


def of_product(sets: Sets, g: StandIn, result: StandIn, x: StandIn) -> StandIn:
    """The product of the others. Zeros, infinities and NaN are counted, and never divided by."""

    def of_others(each: StandIn) -> StandIn:
        return sets.spread(sets.reduce("sum", each)) - each

    if g.element.is_complex:
        factors = cast(where((x == 0) | isnan(x), 1, x), g.element)
        zeros, lone_zero = of_others(x == 0), of_others(where(x == 0, x, 0))
        others = sets.spread(g * sets.reduce("prod", factors)) / factors
        others = others * where(zeros == 0, 1, where(zeros == 1, lone_zero, 0))
        return others if sets.skips_nan else where(of_others(isnan(x)) > 0, math.nan, others)
    factors, zero = ordinary_factors(x), x == 0
    # The whole product may overflow or vanish where that of the others does not.
    significand, power = (sets.reduce(part, factors) for part in PRODUCT_PARTS)
    (own, own_power), (seed, seed_power) = frexp(factors), frexp(cast(g, FLOAT64))
    others = sets.spread(seed * significand) / own
    other_zeros, lone_zero = of_others(zero), of_others(where(zero, x, 0))  # it has a gradient
    specials = where(other_zeros == 0, 1, where(other_zeros == 1, lone_zero, 0))
    specials = specials * where(of_others(isinf(x)) > 0, math.inf, 1.0)
    if not sets.skips_nan:
        specials = where(of_others(isnan(x)) > 0, math.nan, specials)
    others = times_specials(others, specials, sets.spread(g))
    return ldexp(others, sets.spread(power + seed_power) - own_power)


def of_significand(sets: Sets, g: StandIn, part: StandIn, x: StandIn) -> StandIn:
    return sets.spread(g * part) / x


def _shared(g: StandIn, count: StandIn) -> StandIn:
    wide = widened(g)
    return wide / cast(maximum(count, 1), wide.element.part)


@dataclass
class _AxisSets(Sets):
    shape: Shape
    axes: Shape
    keepdim: bool
    mask: StandIn | None = None
    skips_nan: bool = False
    ddof: float = 0

    def reduce(self, name: str, x: StandIn) -> StandIn:
        op = OPS[f"nan{name}" if self.skips_nan else name]
        ddof = [self.ddof] if name == "std" else []
        return op.call(None, x, self.mask, self.axes, self.keepdim, None, *ddof)

    def count(self, x: StandIn) -> StandIn:
        if self.skips_nan:
            return self.reduce("sum", ~isnan(x))
        if self.mask is not None:
            return self.reduce("sum", filled(x.shape, True, BOOL))
        return filled((), math.prod(self.shape[axis] for axis in self.axes), INT64)

    def spread(self, each: StandIn) -> StandIn:
        if not self.keepdim:
            axes = range(len(self.shape))
            each = each[tuple(None if axis in self.axes else slice(None) for axis in axes)]
        return broadcast_to(each, self.shape)

    def heeded(self, x: StandIn, gradient: StandIn) -> StandIn:
        gradient = super().heeded(x, gradient)
        return gradient if self.mask is None else where(self.mask, gradient, 0)


def over_axes(rule: SetRule, skips_nan: bool = False, takes_ddof: bool = False) -> Gradient:
    def gradient(g: StandIn, result: StandIn, x: StandIn, *rest: Any) -> Gradients:
        mask, axis, keepdim, *options = rest
        x = x if mask is None else where(mask, x, 1)  # a skipped NaN would reach second derivatives
        axes, ddof = as_reduced_axes(axis, x.ndim), options[-1] if takes_ddof else 0
        sets = _AxisSets(x.shape, axes, keepdim, mask, skips_nan, ddof)
        return (sets.heeded(x, rule(sets, g, result, x)),)

    return gradient


def of_raw_sum(
    g: StandIn,
    _: StandIn,
    x: StandIn,
    dims: object,
    keep_dim: bool,
    reduce_all: bool,
    _dtype: object,
) -> Gradients:
    axes = as_reduced_axes(raw_axes(dims, reduce_all, x.ndim), x.ndim)
    return (_AxisSets(x.shape, axes, keep_dim).spread(g),)


private(PRODUCT_PARTS[0], over_axes(of_significand))(with_dtype(folds.product_part_of, part=0))
private(PRODUCT_PARTS[1])(with_dtype(folds.product_part_of, part=1))

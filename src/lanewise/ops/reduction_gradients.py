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
from lanewise.ir.numerics import join_exponent, split_exponent
from lanewise.lower.lowering import lowering
from lanewise.lower.values import Value
from lanewise.ops import folds
from lanewise.ops.broadcasting import combine
from lanewise.ops.declaration import Array, Gradient, Gradients, private
from lanewise.ops.elementwise import cast, isnan, maximum, where, widened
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

    def deviations(self, x: StandIn) -> Any:
        """In float64, as a mean rounded to the dtype of `x` can be far from the true one."""
        exact = cast(x, FLOAT64)
        return self.heeded(x, exact - self.spread(self.reduce("mean", exact)))


#: `(sets, g, result, x, ddof if it has one)` to the gradient of `x`.
SetRule = Callable[..., Any]


def of_sum(sets: Sets, g: StandIn, result: StandIn, x: StandIn) -> Any:
    return sets.spread(g)


def of_mean(sets: Sets, g: StandIn, result: StandIn, x: StandIn) -> Any:
    return sets.spread(_shared(g, sets.count(x)))


def of_variance(sets: Sets, g: Any, result: StandIn, x: StandIn, ddof: Any = 0) -> Any:
    count = sets.count(x)
    freedom = where(count > ddof, count - ddof, where(count > 0, math.nan, 1))
    scale = cast(g, FLOAT64) * 2 / freedom
    scale = where((g == 0) & (count <= ddof), 0, scale)  # an unused NaN stays out of it
    return sets.deviations(x) * sets.spread(scale)


def of_deviation(sets: Sets, g: StandIn, result: StandIn, x: StandIn, ddof: Any) -> Any:
    deviation = sets.reduce("std", cast(x, FLOAT64), ddof)  # `result` may have overflowed
    constant = ~(deviation > 0)  # or empty
    slope = where(constant, 0, g / (where(constant, 1, deviation) * 2))
    return of_variance(sets, slope, result, x, ddof)


def of_extreme(sets: Sets, g: StandIn, result: StandIn, x: StandIn, ties: Any = None) -> Any:
    """Ties share evenly."""
    reached = x == sets.spread(result)
    reached = reached if sets.skips_nan else reached | isnan(x)
    ties = sets.reduce("sum", reached) if ties is None else ties
    return where(reached, sets.spread(_shared(g, ties)), 0)


def of_product(sets: Sets, g: StandIn, result: StandIn, x: StandIn) -> Any:
    """The product of the others, with zeros kept apart so that nothing is divided by one."""
    zero = x == 0
    factors = where(zero | isnan(x) if sets.skips_nan else zero, 1, cast(x, FLOAT64))
    zeros = where(zero, x, 0)
    # The whole product may overflow or vanish where that of the others does not.
    significand, power = (sets.reduce(part.name, factors) for part in _PRODUCT_PARTS)
    own: Any = _exponent.call(None, factors)
    others = _ldexp(sets.spread(g * significand) / _ldexp(factors, -own), sets.spread(power) - own)
    other_zeros = sets.spread(sets.reduce("sum", zero)) - zero
    lone_zero = sets.spread(sets.reduce("sum", zeros)) - zeros  # 0, but it has a gradient
    return where(other_zeros == 0, others, where(other_zeros == 1, others * lone_zero, 0))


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


@private("exponent")
def _exponent(x: Array) -> Value:
    return lowering().result(x.shape, INT64, split_exponent(x.expr)[1].convert(INT64), x)


@private("ldexp", gradient=lambda g, _, x, power: (_ldexp(g, power), None))
def _scaled(x: Array, power: Array) -> Value:
    return combine({"x": x, "power": power}, x.element, lambda a, b: join_exponent(a.expr, b.expr))


def _ldexp(x: Any, power: Any) -> Any:
    return _scaled.call(None, x, power)


_PRODUCT_PARTS = (
    private("significand of prod", over_axes(lambda sets, g, part, x: sets.spread(g * part) / x))(
        with_dtype(folds.product_part_of, part=0)
    ),
    private("exponent of prod")(with_dtype(folds.product_part_of, part=1)),
)
for _part in _PRODUCT_PARTS:
    with_selection(_part)

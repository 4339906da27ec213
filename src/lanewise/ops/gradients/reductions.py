"""Gradients of the reductions, each written once for axes and for groups, with and without NaN."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from lanewise.core.dtypes import FLOAT64, INT64
from lanewise.core.shapes import as_ints, as_reduced_axes
from lanewise.engine.op import OPS
from lanewise.engine.traced import Traced
from lanewise.ops import reduction as ops
from lanewise.ops.elementwise import Gradients, cast, isnan, maximum, where, widened
from lanewise.ops.gradients.support import filled, gradient_of


class Sets(ABC):
    """How a reduction divides its input among its results."""

    def __init__(self, skips_nan: bool) -> None:
        self.skips_nan = skips_nan

    @abstractmethod
    def reduce(self, name: str, x: Any) -> Any:
        """The sum, mean or the like of each set, in the shape of the result."""

    @abstractmethod
    def count(self, x: Any) -> Any:
        """How many elements each result takes in."""

    @abstractmethod
    def spread(self, each: Any) -> Any:
        """Gives every element the value of its set."""

    def heeded(self, x: Traced, gradient: Any) -> Any:
        """The gradient, with zeros for the elements that the reduction skipped."""
        return where(isnan(x), 0, gradient) if self.skips_nan else gradient

    def deviations(self, x: Traced) -> Any:
        """In float64, as a mean rounded to the dtype of `x` can be far from the true one."""
        exact = cast(x, FLOAT64)
        return self.heeded(x, exact - self.spread(self.reduce("mean", exact)))


def _sum(sets: Sets, g: Traced, result: Traced, x: Traced) -> Any:
    return sets.spread(g)


def _mean(sets: Sets, g: Traced, result: Traced, x: Traced) -> Any:
    return sets.spread(_shared(g, sets.count(x)))


def _variance(sets: Sets, g: Any, result: Traced, x: Traced, ddof: Any = 0) -> Any:
    count = sets.count(x)
    freedom = where(count > ddof, count - ddof, where(count > 0, math.nan, 1))
    scale = cast(g, FLOAT64) * 2 / freedom
    return sets.deviations(x) * sets.spread(scale)


def _deviation(sets: Sets, g: Traced, result: Traced, x: Traced, ddof: Any) -> Any:
    constant = result == 0
    slope = where(constant, 0, g / (cast(where(constant, 1, result), FLOAT64) * 2))
    return _variance(sets, slope, result, x, ddof)


def _extreme(sets: Sets, g: Traced, result: Traced, x: Traced) -> Any:
    """Ties share evenly."""
    reached = x == sets.spread(result)
    reached = reached if sets.skips_nan else reached | isnan(x)
    return where(reached, sets.spread(_shared(g, sets.reduce("sum", reached))), 0)


def _product(sets: Sets, g: Traced, result: Traced, x: Traced) -> Any:
    """The product of the others, with zeros kept apart so that nothing is divided by one."""
    zero = x == 0
    factors, zeros = where(zero, 1, cast(x, FLOAT64)), where(zero, x, 0)
    others = sets.spread(g * sets.reduce("prod", factors)) / factors
    other_zeros = sets.spread(sets.reduce("sum", zero)) - zero
    lone_zero = sets.spread(sets.reduce("sum", zeros)) - zeros  # 0, but it has a gradient
    return where(other_zeros == 0, others, where(other_zeros == 1, others * lone_zero, 0))


def _shared(g: Traced, count: Any) -> Any:
    wide = widened(g)
    return wide / cast(maximum(count, 1), wide.element)


#: By the reduction's name: `(sets, g, result, x, ddof if it has one)` to the gradient of `x`.
RULES: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "mean": _mean,
    "var": _variance,
    "std": _deviation,
    "prod": _product,
    "min": _extreme,
    "max": _extreme,
}


class _Axes(Sets):
    def __init__(self, x: Traced, axis: Any, keepdim: bool, skips_nan: bool = False) -> None:
        super().__init__(skips_nan)
        self._shape, self._axes, self._keepdim = x.shape, as_reduced_axes(axis, x.ndim), keepdim

    def reduce(self, name: str, x: Any) -> Any:
        op = OPS[f"nan{name}" if self.skips_nan else name]
        return op.call(None, x, self._axes, self._keepdim, None)

    def count(self, x: Any) -> Any:
        if self.skips_nan:
            return self.reduce("sum", ~isnan(x))
        return filled(x, (), math.prod(self._shape[axis] for axis in self._axes), INT64)

    def spread(self, each: Any) -> Any:
        if not self._keepdim:
            axes = range(len(self._shape))
            each = each[tuple(None if axis in self._axes else slice(None) for axis in axes)]
        return each.broadcast_to(self._shape)


def _along_axes(rule: Callable[..., Any], skips_nan: bool) -> Callable[..., Gradients]:
    def gradient(
        g: Traced, result: Traced, x: Traced, axis: Any, keepdim: bool, _: Any = None, *ddof: Any
    ) -> Gradients:
        sets = _Axes(x, axis, keepdim, skips_nan)
        return (sets.heeded(x, rule(sets, g, result, x, *ddof)),)

    return gradient


for _name, _rule in RULES.items():
    OPS[_name].gradient = _along_axes(_rule, skips_nan=False)
    if f"nan{_name}" in OPS:
        OPS[f"nan{_name}"].gradient = _along_axes(_rule, skips_nan=True)


@gradient_of(ops.SUM_RAW)
def _sum_raw(
    g: Traced, result: Traced, x: Traced, dims: Any, keep_dim: bool, reduce_all: bool, _: Any
) -> Gradients:
    everything = reduce_all or dims is None or not as_ints(dims, "dims")
    return (_Axes(x, None if everything else dims, keep_dim).spread(g),)

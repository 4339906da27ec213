"""Medians and quantiles: select the two nearest ranks, and interpolate."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lanewise.arrays.adapters import adapter_of
from lanewise.arrays.host_data import host_array
from lanewise.core.dtypes import FLOAT64, INT64
from lanewise.core.errors import InvalidArgumentError, blamed_on
from lanewise.core.shapes import MAX_RANK, Shape, as_reduced_axes
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn, Unknown
from lanewise.ir.expr import Expr, fma, select
from lanewise.ir.numerics import is_finite, working
from lanewise.ir.pairs import exact_sum
from lanewise.lower.lowering import Range, lowering
from lanewise.lower.values import Value
from lanewise.marks.units import refuse_units
from lanewise.ops import statistics
from lanewise.ops.broadcasting import combine
from lanewise.ops.declaration import Gradients, compose, private
from lanewise.ops.elementwise import (
    cast,
    isfinite,
    isnan,
    maximum,
    minimum,
    multiply,
    where,
    widened,
)
from lanewise.ops.float_parts import keeping_digits
from lanewise.ops.folds import mean_dtype
from lanewise.ops.joining import concat
from lanewise.ops.keys import keyed
from lanewise.ops.reduction import Axes, keeps
from lanewise.ops.roles import Array, Index, Option, OwnUnit, Traced
from lanewise.ops.types import A, AxesLike, Data
from lanewise.ops.views import along_axis, broadcast_to, counting, filled, reshaped
from lanewise.runtime.arguments import plain


def _ranked_gradient(g: StandIn, result: StandIn, x: StandIn, _: StandIn, axes: Shape) -> Gradients:
    """Ties share evenly."""
    reached = x == result
    ties = statistics.sum(reached, axes[1:], keepdim=True)
    shares = widened(g) / cast(maximum(ties, 1), working(g.element))
    return statistics.sum(where(reached, shares, 0), 0, keepdim=True), None


@private("ranked", gradient=_ranked_gradient)
def _ranked(x: Array, ranks: Index, axes: Option) -> Value:
    """The first axis of `x` is 1 long and among `axes`. The ranks lie along it."""
    reduced = as_reduced_axes(axes, x.ndim)
    shape = (ranks.shape[0], *(1 if a in reduced else n for a, n in enumerate(x.shape[1:], 1)))
    return keyed(x, zeros_tie=False).take(reduced, shape[0], ranks.broadcast_to(shape).expr)


def _midpoint(low: Expr, high: Expr) -> Expr:
    return select(is_finite(low + high), (low + high) * 0.5, low * 0.5 + high * 0.5)


@private("midpoint", gradient=lambda g, *_: (g / 2, g / 2))
def _midpoints(low: Array, high: Array) -> Value:
    return combine({"low": low, "high": high}, low.element, lambda a, b: _midpoint(a.expr, b.expr))


def _between_gradient(g: StandIn, _: StandIn, low: StandIn, high: StandIn, t: StandIn) -> Gradients:
    def weighted(weight: StandIn) -> StandIn:
        """An end with no weight gets nothing, even of a gradient that is not finite."""
        return multiply(where((weight == 0) & ~isfinite(g), 0, g), weight)

    return weighted(1 - t), weighted(t), g * (high - low)


@private("between", gradient=_between_gradient)
def _between(low: Array, high: Array, share: Array) -> Value:
    def element(*spread: Value) -> Expr:
        a, b, t = (each.expr for each in spread)
        gap = exact_sum(b, -a)
        near = fma(t, gap.low, fma(t, gap.high, a))
        value = select(is_finite(near), near, a * (t.like(1) - t) + b * t)
        value = select(a.eq(b) | t.eq(0), a, select(t.eq(0.5), _midpoint(a, b), value))
        return select(t.eq(1), b, value)

    return combine({"low": low, "high": high, "share": share}, FLOAT64, element)


def halves(x: StandIn, axis: int) -> tuple[StandIn, StandIn]:
    before, count = (slice(None),) * axis, x.shape[axis] // 2
    return x[(*before, slice(count))], x[(*before, slice(count, None))]


def middle_of(ends: StandIn, axis: int) -> StandIn:
    """Halfway between the two `halves`."""
    dtype = working(mean_dtype(ends.element))
    return keeping_digits(lambda x: _midpoints.call(None, *halves(x, axis)), ends, dtype)


def _rank_below(q: StandIn, last: StandIn) -> StandIn:
    """Even a share that falls on a rank lies between two, as its gradient is their difference."""
    rank: StandIn = cast(q * last, INT64)
    return maximum(minimum(rank, last - 1), 0)


def _quantiles(x: StandIn, q: StandIn | None, axis: object, keepdim: object, skip: bool) -> StandIn:
    """With no `q`, the median, which needs no float64."""
    axes, dtype = as_reduced_axes(axis, x.ndim), mean_dtype(x.element)
    kept = (1 if a in axes else n for a, n in enumerate(x.shape) if keeps(keepdim) or a not in axes)
    shape, count = (*(() if q is None else q.shape), *kept), math.prod(x.shape[a] for a in axes)
    if not count:
        return broadcast_to(filled((), math.nan, dtype), shape).copy()
    if x.ndim == MAX_RANK and 1 in x.shape:  # make room for the axis of ranks
        unit = x.shape.index(1)
        x, axes = x.squeeze(unit), tuple(a - (a > unit) for a in axes if a != unit)
    x, axes = x[None], (0, *(each + 1 for each in axes))
    present = whole = filled((), count, INT64)
    if x.element.is_float:
        present = statistics.count_nonzero(~isnan(x), axes, keepdim=True)
    last, is_given = maximum(present - 1, 0) if skip else whole - 1, skip or present == whole

    if q is None:
        ranks = (along_axis(counting(2), 0, x.ndim) + last) >> 1
        value = middle_of(_ranked.call(None, x, ranks, axes), 0)
    else:
        q = along_axis(cast(q, FLOAT64).ravel(), 0, x.ndim)
        is_upper = along_axis(counting(2 * q.size) >= q.size, 0, x.ndim)
        ranks = minimum(_rank_below(concat([q, q]), last) + is_upper, last)
        share = q * last - _rank_below(q, last)
        value = keeping_digits(
            lambda ends: _between.call(None, *halves(ends, 0), share),
            _ranked.call(None, x, ranks, axes),
            FLOAT64,
        )
    value = value if is_given is True else where(is_given, value, math.nan)
    return reshaped(cast(value, dtype), shape).copy()


def _median(skip: bool) -> Callable[..., StandIn]:
    def composition(x: Traced, axis: Axes = None, keepdim: Option = False) -> StandIn:
        return _quantiles(x, None, axis, keepdim, skip)

    return composition


def _quantile(skip: bool) -> Callable[..., StandIn]:
    def composition(
        x: Traced, q: OwnUnit[Traced], axis: Axes = None, keepdim: Option = False
    ) -> StandIn:
        return _quantiles(x, q, axis, keepdim, skip)

    return composition


def _shares(q: OwnUnit[Array]) -> Value:
    lowering().require_within(q, Range("q", 0, 1, "it must lie in [0, 1]"))
    return q


_CHECKS = {
    name: private(f"shares of {name}", lambda g, *_: (g,), name)(_shares)
    for name in ("quantile", "nanquantile")
}


def _checked(op: str, q: object) -> object:
    """As Python's floats, which go beside an array on any device. Shares that are traced, or that
    need a gradient, stay as they are, and are checked when the call runs."""
    if isinstance(q, Unknown) or ((adapter := adapter_of(q)) and adapter.is_live(q)):
        return _CHECKS[op].call(None, q)
    with blamed_on(op):
        refuse_units(q, "q")
        shares = host_array(q if isinstance(q, np.ndarray | list | tuple) else plain(q, "q"), "q")
        if not ((shares >= 0) & (shares <= 1)).all():
            raise InvalidArgumentError(f"q is {q}; it must lie in [0, 1]")
    return shares.astype(float).tolist()


@compose(_median(skip=False))
def median(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The middle element along `axis`, or the mean of the two, in the dtype of `mean`."""
    return OPS["median"].call(out, x, axis, keepdim or keepdims)


@compose(_median(skip=True))
def nanmedian(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The `median` of the elements that are not NaN."""
    return OPS["nanmedian"].call(out, x, axis, keepdim or keepdims)


@compose(_quantile(skip=False), starts_afresh=True)
def quantile(
    x: A | Data,
    q: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The values with a share `q` of the elements below, by linear interpolation.

    The result has the shape of `q`, followed by the axes that remain.
    """
    return OPS["quantile"].call(out, x, _checked("quantile", q), axis, keepdim or keepdims)


@compose(_quantile(skip=True), starts_afresh=True)
def nanquantile(
    x: A | Data,
    q: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The `quantile` of the elements that are not NaN."""
    return OPS["nanquantile"].call(out, x, _checked("nanquantile", q), axis, keepdim or keepdims)

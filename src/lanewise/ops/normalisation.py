"""Compositions of reductions: softmax and its kin."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import SupportsIndex

from lanewise.core.dtypes import FLOAT64, UINT64
from lanewise.core.shapes import Shape, as_reduced_axes
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.ir.elementary.exponentials import exp_below
from lanewise.ir.numerics import working
from lanewise.lower.values import Value
from lanewise.marks import units
from lanewise.ops import statistics
from lanewise.ops.broadcasting import combine
from lanewise.ops.declaration import Gradients, compose, private
from lanewise.ops.elementwise import add, cast, multiply, negative, subtract, where
from lanewise.ops.exact import reciprocal
from lanewise.ops.folds import is_long_integer, mean_dtype
from lanewise.ops.group_sets import LabelledSets
from lanewise.ops.grouping import size_to_cover
from lanewise.ops.index_plan import IndexPlan, unpack_plan
from lanewise.ops.movement import stop_gradient
from lanewise.ops.reduction import Axes, check_mask, keeps
from lanewise.ops.roles import (
    Array,
    Axis,
    Hint,
    Ints,
    Option,
    OptionalTraced,
    OwnUnit,
    Traced,
    TracedIndex,
)
from lanewise.ops.transcendental import exp, log1p
from lanewise.ops.types import A, AxesLike, Data
from lanewise.ops.views import reshaped, stored, zeros


@private("exp below", gradient=lambda g, result, *_: (g * result, -g * result))
def _exp_below(x: Array, peak: Array) -> Value:
    return combine({"x": x, "peak": peak}, x.element, lambda a, b: exp_below(a.expr, b.expr))


def _wide(x: StandIn) -> StandIn:
    return cast(x, working(mean_dtype(x.element)))


def _peak(x: StandIn, axis: AxesLike) -> StandIn:
    """No result depends on it but for rounding."""
    if x.element.is_float:
        return _wide(stop_gradient(statistics.max(x, axis, keepdim=True, initial=-math.inf)))
    return _peak(_wide(x), axis)


def _from_top(x: StandIn, top: Callable[[StandIn], StandIn]) -> StandIn:
    """64-bit integers less their largest, taken exactly, which changes no softmax."""
    if not is_long_integer(x.element):
        return x
    return negative(cast(cast(subtract(top(x), x), UINT64), FLOAT64))


def _from_top_along(x: StandIn, axes: Shape) -> StandIn:
    return _from_top(x, lambda x: statistics.max(x, axes, keepdim=True, initial=x.element.min))


def _terms(x: StandIn, peak: StandIn) -> StandIn:
    if x.element.is_half:  # whose differences lose nothing that the result could show
        return exp(subtract(_wide(x), peak))
    return _exp_below.call(None, _wide(x), peak)


def _total(x: StandIn, axis: AxesLike) -> StandIn:
    return statistics.sum(x, axis, keepdim=True)


def _shares(x: StandIn, axis: AxesLike) -> StandIn:
    terms = _terms(x, _peak(x, axis))
    return multiply(terms, reciprocal(_total(terms, axis)))


def _log_total(x: StandIn, peak: StandIn, axis: AxesLike) -> StandIn:
    """The terms that equal the peak are counted apart, since 1 would swallow the small ones."""
    is_peak = _wide(x) == peak
    others = _total(where(is_peak, 0, _terms(x, peak)), axis)
    return log1p(add(others, cast(subtract(_total(is_peak, axis), 1), peak.element)))


def _softmax(x: Traced, axis: Axes = -1) -> StandIn:
    axes = as_reduced_axes(axis, x.ndim)
    return cast(_shares(_from_top_along(x, axes), axes), mean_dtype(x.element)).copy()


def _softmax_gradient(g: StandIn, result: StandIn, x: StandIn, axis: AxesLike) -> Gradients:
    shares = _shares(x, axis)
    return (shares * (g - _total(shares * g, axis)),)


@compose(_softmax, gradient=_softmax_gradient, unit=units.obscure)
def softmax(
    x: A | Data, axis: AxesLike = -1, *, out: A | Data | None = None, name: str | None = None
) -> A:
    """`exp(x)` over its sum along `axis`. It never overflows, and -inf gives 0."""
    return OPS["softmax"].call(out, x, axis)


def _log_softmax(x: Traced, axis: Axes = -1) -> StandIn:
    x = _from_top_along(x, axes := as_reduced_axes(axis, x.ndim))
    peak = _peak(x, axes)
    logs = subtract(subtract(_wide(x), peak), _log_total(x, peak, axes))
    return cast(logs, mean_dtype(x.element)).copy()


@compose(
    _log_softmax,
    gradient=lambda g, _, x, axis: (g - _shares(x, axis) * _total(_wide(g), axis),),
    unit=units.obscure,
)
def log_softmax(
    x: A | Data, axis: AxesLike = -1, *, out: A | Data | None = None, name: str | None = None
) -> A:
    """`x` less its `logsumexp` along `axis`."""
    return OPS["log_softmax"].call(out, x, axis)


def _unmasked(x: StandIn, mask: StandIn | None) -> StandIn:
    return x if mask is None else where(mask, x, -math.inf)


def _without(axes: tuple[int, ...], x: StandIn, keepdim: object) -> StandIn:
    return x if keeps(keepdim) else x.squeeze(axes)


def _logsumexp(
    x: Traced, where: OwnUnit[OptionalTraced], axis: Axes = None, keepdim: Option = False
) -> StandIn:
    if where is not None:
        check_mask(where, x)
    x, axes = _unmasked(x, where), as_reduced_axes(axis, x.ndim)
    peak = _peak(x, axes)
    return _without(axes, cast(peak + _log_total(x, peak, axes), mean_dtype(x.element)), keepdim)


def _logsumexp_gradient(
    g: StandIn, result: StandIn, x: StandIn, mask: StandIn | None, axis: object, _: object
) -> Gradients:
    x, axes = _unmasked(x, mask), as_reduced_axes(axis, x.ndim)
    g = reshaped(g, tuple(1 if each in axes else n for each, n in enumerate(x.shape)))
    return (where(x == -math.inf, 0, _shares(x, axes) * g),)


@compose(_logsumexp, gradient=_logsumexp_gradient)
def logsumexp(
    x: A | Data,
    axis: AxesLike = None,
    *,
    keepdim: bool = False,
    keepdims: bool = False,
    where: A | Data | None = None,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """`log(sum(exp(x)))`. It never overflows, and keeps small terms beside a dominant one."""
    return OPS["logsumexp"].call(out, x, where, axis, keepdim or keepdims)


def _group_shares(values: StandIn, index: StandIn, *rest: object) -> tuple[LabelledSets, StandIn]:
    order, starts, size, axis, ignore = rest
    groups, values = LabelledSets.of(values, index, (order, starts), size, axis, ignore)
    if groups.size:
        values = _from_top(values, lambda x: groups.spread(groups.reduce("max", x)))
    x = values if values.element.is_float else _wide(values)
    peak = _wide(stop_gradient(groups.reduce("max", x)))
    if not groups.size:  # every label is ignored
        return groups, zeros(x.shape, peak.element)
    terms: StandIn = stored.call(None, _terms(x, groups.spread(peak)))
    total = groups.reduce("sum", terms)
    return groups, groups.heeded(x, terms / groups.spread(total))


def _segment_softmax(
    values: Traced,
    index: TracedIndex,
    order: Hint,
    starts: Hint,
    size: Ints = 1,
    axis: Axis = 0,
    ignore: Ints = None,
) -> StandIn:
    _, shares = _group_shares(values, index, order, starts, size, axis, ignore)
    return reshaped(cast(shares, mean_dtype(values.element)), values.shape)


def _segment_softmax_gradient(
    g: StandIn, result: StandIn, values: StandIn, index: StandIn, *rest: object
) -> Gradients:
    groups, shares = _group_shares(values, index, *rest)
    if not groups.size:
        return (zeros(g.shape, g.element),)
    g = reshaped(g, shares.shape)
    slopes = shares * (g - groups.spread(groups.reduce("sum", shares * g)))
    return (reshaped(groups.heeded(g, slopes), result.shape),)


@compose(_segment_softmax, gradient=_segment_softmax_gradient, unit=units.obscure)
def segment_softmax(
    values: A | Data,
    index: A | Data | IndexPlan,
    size: SupportsIndex | None = None,
    *,
    axis: SupportsIndex = 0,
    ignore: SupportsIndex | None = None,
    out: A | Data | None = None,
) -> A:
    """`softmax` among the slices along `axis` that share a label. Those labelled `ignore` get 0.

    `size` defaults to one more than the largest label.
    """
    arrays: tuple[object, ...] = (index, None, None)
    if type(index) is IndexPlan:
        arrays = unpack_plan("segment_softmax", index, ignore, True)
        size, ignore = index.size if size is None else size, index.ignore
    size = size_to_cover("segment_softmax", index, values, ignore) if size is None else size
    return OPS["segment_softmax"].call(out, values, *arrays, size, axis, ignore)

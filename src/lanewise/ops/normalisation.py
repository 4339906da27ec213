"""Compositions of reductions: softmax and its kin, and weighted averages."""

from __future__ import annotations

import math
from typing import Any, SupportsIndex

from lanewise.core.dtypes import FLOAT64, promote
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import as_axes, as_flag, as_reduced_axes, broadcast
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.ir.elementary.exponentials import exp_below
from lanewise.ir.numerics import working
from lanewise.lower.values import Value
from lanewise.ops import statistics
from lanewise.ops.broadcasting import combine
from lanewise.ops.declaration import (
    Array,
    Axis,
    Gradients,
    Hint,
    Ints,
    Option,
    OptionalTraced,
    Traced,
    TracedIndex,
    compose,
    private,
)
from lanewise.ops.elementwise import add, cast, isnan, multiply, subtract, where
from lanewise.ops.exact import reciprocal
from lanewise.ops.folds import mean_dtype
from lanewise.ops.grouping import Groups, size_to_cover
from lanewise.ops.index_plan import IndexPlan, unpack_plan
from lanewise.ops.movement import stop_gradient
from lanewise.ops.reduction import Axes, keeps
from lanewise.ops.selection import check_mask
from lanewise.ops.transcendental import exp, log1p
from lanewise.ops.types import A, AxesLike, Data
from lanewise.ops.views import broadcast_to, reshaped, stored, zeros


@private("exp below", gradient=lambda g, result, *_: (g * result, -g * result))
def _exp_below(x: Array, peak: Array) -> Value:
    return combine({"x": x, "peak": peak}, x.element, lambda a, b: exp_below(a.expr, b.expr))


def _wide(x: StandIn) -> StandIn:
    return cast(x, working(mean_dtype(x.element)))


def _peak(x: StandIn, axis: Any) -> StandIn:
    """No result depends on it but for rounding."""
    if x.element.is_float:
        return _wide(stop_gradient(statistics.max(x, axis, keepdim=True, initial=-math.inf)))
    return _peak(_wide(x), axis)


def _terms(x: StandIn, peak: StandIn) -> StandIn:
    if x.element.is_half:  # whose differences lose nothing that the result could show
        return exp(subtract(_wide(x), peak))
    return _exp_below.call(None, _wide(x), peak)


def _total(x: StandIn, axis: Any) -> StandIn:
    return statistics.sum(x, axis, keepdim=True)


def _shares(x: StandIn, axis: Any) -> StandIn:
    terms = _terms(x, _peak(x, axis))
    return multiply(terms, reciprocal(_total(terms, axis)))


def _log_total(x: StandIn, peak: StandIn, axis: Any) -> StandIn:
    """The terms that equal the peak are counted apart, since 1 would swallow the small ones."""
    is_peak = _wide(x) == peak
    others = _total(where(is_peak, 0, _terms(x, peak)), axis)
    return log1p(add(others, cast(subtract(_total(is_peak, axis), 1), peak.element)))


def _softmax(x: Traced, axis: Axes = -1) -> StandIn:
    return cast(_shares(x, as_reduced_axes(axis, x.ndim)), mean_dtype(x.element)).copy()


def _softmax_gradient(g: StandIn, result: StandIn, x: StandIn, axis: object) -> Gradients:
    shares = _shares(x, axis)
    return (shares * (g - _total(shares * g, axis)),)


@compose(_softmax, gradient=_softmax_gradient)
def softmax(
    x: A | Data, axis: AxesLike = -1, *, out: A | Data | None = None, name: str | None = None
) -> A:
    """`exp(x)` over its sum along `axis`. It never overflows, and -inf gives 0."""
    return OPS["softmax"].call(out, x, axis)


def _log_softmax(x: Traced, axis: Axes = -1) -> StandIn:
    peak = _peak(x, axes := as_reduced_axes(axis, x.ndim))
    logs = subtract(subtract(_wide(x), peak), _log_total(x, peak, axes))
    return cast(logs, mean_dtype(x.element)).copy()


@compose(
    _log_softmax, gradient=lambda g, _, x, axis: (g - _shares(x, axis) * _total(_wide(g), axis),)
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
    x: Traced, where: OptionalTraced, axis: Axes = None, keepdim: Option = False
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


def _group_shares(values: StandIn, index: StandIn, *rest: Any) -> tuple[Groups, StandIn]:
    order, starts, size, axis, ignore = rest
    groups, values = Groups.of(values, index, order, starts, size, "", axis, None, False, ignore)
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


def _segment_softmax_gradient(g: StandIn, result: StandIn, *args: Any) -> Gradients:
    groups, shares = _group_shares(*args)
    if not groups.size:
        return (zeros(g.shape, g.element),)
    g = reshaped(g, shares.shape)
    slopes = shares * (g - groups.spread(groups.reduce("sum", shares * g)))
    return (reshaped(groups.heeded(g, slopes), result.shape),)


@compose(_segment_softmax, gradient=_segment_softmax_gradient)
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


def _average(
    x: Traced,
    weights: OptionalTraced,
    axis: Option = None,
    skipna: Option = False,
    keepdim: Option = False,
) -> StandIn:
    axes, skipping = as_reduced_axes(axis, x.ndim), as_flag(skipna, "skipna")
    if weights is None:
        mean = statistics.nanmean if skipping else statistics.mean
        return mean(x, axes, keepdim=keeps(keepdim))
    dtype = promote(x.element, weights.element)
    dtype = dtype if x.element.is_float else promote(dtype, FLOAT64)
    x, weights = (cast(each, working(dtype)) for each in (x, _laid_along(weights, x, axis)))
    if skipping:
        is_missing = isnan(x) | isnan(weights)
        x, weights = where(is_missing, 0, x), where(is_missing, 0, weights)
    # Means, as a sum could overflow where no product does.
    top, bottom = (statistics.mean(each, axes, keepdim=True) for each in (x * weights, weights))
    return _without(axes, broadcast_to(cast(top / bottom, dtype), top.shape), keepdim)


def _laid_along(weights: StandIn, x: StandIn, axis: object) -> StandIn:
    """Weights of the rank of `x`. Those of a lower one have the shape of the reduced axes."""
    if weights.ndim == x.ndim and broadcast({"x": x.shape, "weights": weights.shape}) == x.shape:
        return weights
    axes = () if axis is None else as_axes(axis, x.ndim)
    if weights.shape != tuple(x.shape[each] for each in axes):
        raise InvalidArgumentError(
            f"weights has shape {weights.shape}; it must have the rank of x, {x.shape}, and "
            "broadcast to it, or have the shape of x along axis"
        )
    ordered = weights._permuted(tuple(sorted(range(len(axes)), key=axes.__getitem__)))
    return ordered[tuple(slice(None) if each in axes else None for each in range(x.ndim))]


@compose(_average)
def average(
    x: A | Data,
    axis: AxesLike = None,
    weights: A | Data | None = None,
    *,
    skipna: bool = False,
    keepdim: bool = False,
    keepdims: bool = False,
    out: A | Data | None = None,
) -> A:
    """The mean of `x` with these weights. With `skipna`, a NaN in either leaves the pair out.

    Weights that add up to 0 give NaN or an infinity.
    """
    return OPS["average"].call(out, x, weights, axis, skipna, keepdim or keepdims)

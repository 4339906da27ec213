"""Softmaxes and norms, with their gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from lanewise.core.dtypes import DType
from lanewise.core.shapes import Shape, as_axis
from lanewise.graph.stand_ins import StandIn
from lanewise.interop.torch.compiler.aten.table import (
    Kind,
    builds,
    held,
    only_if,
    recording_for,
    working,
)
from lanewise.ops import statistics
from lanewise.ops.elementwise import sqrt, where
from lanewise.ops.transcendental import exp
from lanewise.ops.views import along_axis, stored

Optional = StandIn | None
Results = tuple[Optional, ...]

normalises = partial(builds, kind=Kind.PASS)
_total = partial(statistics.sum, keepdim=True)
_mean = partial(statistics.mean, keepdim=True)


def _wide(x: StandIn) -> StandIn:
    """A parameter may be wider than the activations, and is not rounded to them."""
    return held(x, working(x.element))


def _shares(x: StandIn, dim: int) -> tuple[StandIn, StandIn]:
    """Also each line's largest element."""
    peak = statistics.max(_wide(x), dim, keepdim=True, initial=-math.inf)
    terms = exp(_wide(x) - peak)
    return terms * (1 / _total(terms, dim)), peak


normalises("_softmax")(lambda _, x, dim, _widens: _shares(x, dim)[0])


@normalises("_safe_softmax")
def _safe_softmax(dtype: DType, x: StandIn, dim: int, _: object) -> StandIn:
    shares, peak = _shares(held(x, dtype), dim)
    return where(peak == -math.inf, 0, shares)


@normalises("_softmax_backward_data")
def _softmax_backward(_: DType, g: StandIn, shares: StandIn, dim: int, _dtype: object) -> StandIn:
    g, shares = _wide(g), _wide(shares)
    return (g - _total(g * shares, dim)) * shares


@normalises("_log_softmax_backward_data")
def _log_softmax_backward(_: DType, g: StandIn, logs: StandIn, dim: int, _dtype: object) -> StandIn:
    known = recording_for(g).totals.get((g.ref, as_axis(dim, g.ndim)))
    return _wide(g) - exp(_wide(logs)) * (_total(_wide(g), dim) if known is None else known)


def _moments(x: StandIn, axes: Shape) -> tuple[StandIn, StandIn]:
    only_if(x.size)
    mean = _mean(x, axes)
    return mean, _mean((x - mean) * (x - mean), axes)


def _affine(x: StandIn, gain: Optional, bias: Optional) -> StandIn:
    x = x if gain is None else x * _wide(gain)
    return x if bias is None else x + _wide(bias)


def _through_the_norm(g: StandIn, normal: StandIn, scale: StandIn, axes: Shape) -> StandIn:
    """From the gradient of `normal`, which is `(x - mean) * scale`, to that of `x`."""
    only_if(normal.size)
    return (g - _mean(g, axes) - normal * _mean(g * normal, axes)) * scale


@normalises("native_layer_norm")
def _layer_norm(
    _: DType, x: StandIn, shape: Sequence[int], gain: Optional, bias: Optional, eps: float
) -> Results:
    mean, variance = _moments(_wide(x), tuple(range(x.ndim - len(shape), x.ndim)))
    scale = 1 / sqrt(variance + eps)
    return _affine((_wide(x) - mean) * scale, gain, bias), mean, scale


@normalises("native_layer_norm_backward")
def _layer_norm_backward(
    _: DType,
    g: StandIn,
    x: StandIn,
    shape: Sequence[int],
    mean: StandIn,
    scale: StandIn,
    gain: Optional,
    *_others: object,
) -> Results:
    axes = tuple(range(x.ndim))
    rows, columns = axes[: x.ndim - len(shape)], axes[x.ndim - len(shape) :]
    g, normal = _wide(g), (_wide(x) - _wide(mean)) * _wide(scale)
    of_x = _through_the_norm(_affine(g, gain, None), normal, _wide(scale), columns)
    return of_x, statistics.sum(g * normal, rows), statistics.sum(g, rows)


def _in_groups(x: StandIn, groups: int) -> StandIn:
    """Its axes are the example, the group, the channel within that, and the rest as they were."""
    return _wide(x).reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])


def _for_groups(parameter: Optional, grouped: StandIn) -> Optional:
    shape = (*grouped.shape[1:3], *[1] * (grouped.ndim - 3))
    return None if parameter is None else parameter.reshape(shape)


@normalises("native_group_norm")
def _group_norm(
    _: DType, x: StandIn, gain: Optional, bias: Optional, *sizes_and_eps: int
) -> Results:
    *_sizes, groups, eps = sizes_and_eps
    grouped = _in_groups(x, groups)
    mean, variance = _moments(grouped, tuple(range(2, grouped.ndim)))
    scale = 1 / sqrt(variance + eps)
    gain, bias = _for_groups(gain, grouped), _for_groups(bias, grouped)
    result = _affine((grouped - mean) * scale, gain, bias).reshape(x.shape)
    return result, mean.reshape(grouped.shape[:2]), scale.reshape(grouped.shape[:2])


@normalises("native_group_norm_backward")
def _group_norm_backward(
    _: DType, g: StandIn, x: StandIn, mean: StandIn, scale: StandIn, gain: Optional, *rest: int
) -> Results:
    g, grouped = _in_groups(g, rest[3]), _in_groups(x, rest[3])
    within = tuple(range(2, grouped.ndim))
    mean, scale = (_wide(each)[(..., *[None] * len(within))] for each in (mean, scale))
    normal, weighted = (grouped - mean) * scale, _affine(g, _for_groups(gain, grouped), None)
    of_x = _through_the_norm(weighted, normal, scale, within).reshape(x.shape)
    across = 0, *within[1:]
    return of_x, statistics.sum(g * normal, across).ravel(), statistics.sum(g, across).ravel()


def _for_channels(parameter: StandIn, x: StandIn) -> StandIn:
    return along_axis(_wide(parameter), 1, x.ndim)


def _batch_affine(normal: StandIn, gain: Optional, bias: Optional) -> StandIn:
    return _affine(normal, *(x if x is None else _for_channels(x, normal) for x in (gain, bias)))


def _scale_of(variance: StandIn, eps: float) -> StandIn:
    scale: StandIn = stored.call(None, 1 / sqrt(variance + eps))
    return scale


@normalises("_native_batch_norm_legit_no_training")
def _batch_norm_by_history(
    _: DType,
    x: StandIn,
    gain: Optional,
    bias: Optional,
    mean: StandIn,
    variance: StandIn,
    _momentum: float,
    eps: float,
) -> Results:
    scale = _scale_of(_for_channels(variance, x), eps)
    nothing = mean[:0]
    return _batch_affine((_wide(x) - _for_channels(mean, x)) * scale, gain, bias), nothing, nothing


def _batch_norm_with_variance(x: StandIn, gain: Optional, bias: Optional, eps: float) -> Results:
    mean, variance = _moments(_wide(x), (0, *range(2, x.ndim)))
    scale = _scale_of(variance, eps)
    result = _batch_affine((_wide(x) - mean) * scale, gain, bias)
    return result, mean.ravel(), scale.ravel(), variance.ravel()


@normalises("_native_batch_norm_legit.no_stats")
def _batch_norm(
    _: DType, x: StandIn, gain: Optional, bias: Optional, trains: bool, _momentum: float, eps: float
) -> Results:
    only_if(trains)
    return _batch_norm_with_variance(x, gain, bias, eps)[:3]


@normalises("_native_batch_norm_legit_functional")
def _batch_norm_with_history(
    _: DType,
    x: StandIn,
    gain: Optional,
    bias: Optional,
    old_mean: StandIn,
    old_variance: StandIn,
    trains: bool,
    momentum: float,
    eps: float,
) -> Results:
    only_if(trains and x.size)
    result, mean, scale, variance = _batch_norm_with_variance(x, gain, bias, eps)
    assert mean is not None and variance is not None
    count = x.size // x.shape[1]
    pairs = (mean, old_mean), (variance * count / (count - 1), old_variance)
    return result, mean, scale, *(momentum * a + (1 - momentum) * _wide(b) for a, b in pairs)


@normalises("native_batch_norm_backward")
def _batch_norm_backward(
    _: DType,
    g: StandIn,
    x: StandIn,
    gain: Optional,
    old_mean: StandIn,
    old_variance: StandIn,
    mean: StandIn,
    scale: StandIn,
    trains: bool,
    eps: float,
    _wanted: object,
) -> Results:
    g, axes = _wide(g), (0, *range(2, x.ndim))
    mean = _for_channels(mean if trains else old_mean, x)
    scale = _for_channels(scale, x) if trains else _scale_of(_for_channels(old_variance, x), eps)
    normal, factor = (_wide(x) - mean) * scale, _batch_affine(scale[None], gain, None)
    of_gain, of_bias = _total(g * normal, axes), _total(g, axes)
    if trains:
        only_if(x.size)
        count = x.size // x.shape[1]
        g = g - stored.call(None, of_bias / count) - normal * stored.call(None, of_gain / count)
    return g * factor, of_gain.ravel(), of_bias.ravel()

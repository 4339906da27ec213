"""Losses, with their gradients."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.core.dtypes import INT32, INT64, DType
from lanewise.graph.stand_ins import StandIn
from lanewise.interop.torch.compiler.aten.activations import log_sigmoid
from lanewise.interop.torch.compiler.aten.indexing import from_start
from lanewise.interop.torch.compiler.aten.reductions import by_rows
from lanewise.interop.torch.compiler.aten.table import (
    Kind,
    builds,
    computes,
    held,
    only_if,
    recording_for,
    widened,
    working,
)
from lanewise.ops import statistics
from lanewise.ops.checks import require
from lanewise.ops.elementwise import clip, maximum, where
from lanewise.ops.gathering import gather, take_along_axis
from lanewise.ops.transcendental import log, log1p
from lanewise.ops.views import along_axis, counting, stored

_NONE, _MEAN, _SUM = range(3)
_LEAST_LOG, _LEAST_SPREAD = -100, 1e-12  # PyTorch's bounds, for a probability of 0 or 1


def _reduced(losses: StandIn, reduction: int) -> StandIn:
    if reduction == _NONE:
        return losses
    return by_rows(statistics.mean if reduction == _MEAN else statistics.sum, losses)


def _shared(g: StandIn, slopes: StandIn, reduction: int) -> StandIn:
    """The gradient, from that of the reduced loss and the slope of each element's."""
    return slopes * (g / slopes.size if reduction == _MEAN else g)


def _of_errors(name: str, loss: Callable[..., StandIn], slope: Callable[..., StandIn]) -> None:
    """For a loss that is a function of the difference."""

    @computes(name, Kind.PASS)
    def forward(x: StandIn, target: StandIn, reduction: int, *width: float) -> StandIn:
        return _reduced(loss(x - target, *width), reduction)

    @computes(f"{name}_backward")
    def backward(g: StandIn, x: StandIn, target: StandIn, reduction: int, *width: float) -> StandIn:
        return _shared(g, slope(x - target, *width), reduction)


_of_errors("mse_loss", lambda error: error * error, lambda error: 2 * error)
_of_errors(
    "huber_loss",
    lambda error, w: where(abs(error) < w, 0.5 * error * error, w * (abs(error) - 0.5 * w)),
    lambda error, w: clip(error, -w, w),
)
_of_errors(
    "smooth_l1_loss",
    lambda error, w: where(abs(error) < w, 0.5 * error * error / w, abs(error) - 0.5 * w),
    lambda error, w: clip(error / w, -1, 1),
)


def _weighted(x: StandIn, weight: StandIn | None) -> StandIn:
    return x if weight is None else x * weight


@computes("binary_cross_entropy", Kind.PASS)
def _binary(x: StandIn, target: StandIn, weight: StandIn | None, reduction: int) -> StandIn:
    only_if(x.shape == target.shape)
    require((x >= 0) & (x <= 1) & (target >= 0) & (target <= 1), "0 <= p <= 1", "it must hold")
    losses = (target - 1) * maximum(log1p(-x), _LEAST_LOG) - target * maximum(log(x), _LEAST_LOG)
    return _reduced(_weighted(losses, weight), reduction)


@computes("binary_cross_entropy_backward")
def _binary_backward(
    g: StandIn, x: StandIn, target: StandIn, weight: StandIn | None, reduction: int
) -> StandIn:
    slopes = (x - target) / maximum((1 - x) * x, _LEAST_SPREAD)
    return _shared(g, _weighted(slopes, weight), reduction)


@builds("binary_cross_entropy_with_logits", Kind.PASS)
def _binary_with_logits(
    dtype: DType,
    x: StandIn,
    target: StandIn,
    weight: StandIn | None,
    positive_weight: StandIn | None,
    reduction: int,
) -> StandIn:
    only_if(x.element is dtype)
    x, target, logs = widened(x, dtype), widened(target, dtype), log_sigmoid(widened(x, dtype))
    if positive_weight is not None:
        logs = logs * ((widened(positive_weight, dtype) - 1) * target + 1)
    return _reduced(_weighted((1 - target) * x - logs, widened(weight, dtype)), reduction)


def _classes(
    dtype: DType, target: StandIn, weight: StandIn | None, ignored: int
) -> tuple[StandIn, StandIn, StandIn]:
    """Whether each example counts, its class, and its weight."""
    only_if(target.element is INT64)
    counts = target != ignored
    classes = where(counts, target, 0)
    if weight is None:
        return counts, classes, held(counts, working(dtype))
    return counts, classes, where(counts, gather(widened(weight, dtype), from_start(classes)), 0)


@builds("nll_loss_forward nll_loss2d_forward", Kind.PASS)
def _likelihood(
    dtype: DType, x: StandIn, target: StandIn, weight: StandIn | None, reduction: int, ignored: int
) -> tuple[StandIn, StandIn]:
    only_if(x.ndim > 1 and x.size and target.shape == (x.shape[0], *x.shape[2:]))
    counts, classes, weights = _classes(dtype, target, weight, ignored)
    chosen = take_along_axis(widened(x, dtype), from_start(classes)[:, None], 1)[:, 0]
    losses, total = where(counts, -chosen * weights, 0), statistics.sum(weights)
    if reduction == _NONE:
        return losses, held(0, dtype)
    return statistics.sum(losses) / total if reduction == _MEAN else statistics.sum(losses), total


@builds("nll_loss_backward nll_loss2d_backward")
def _likelihood_backward(
    dtype: DType,
    g: StandIn,
    x: StandIn,
    target: StandIn,
    weight: StandIn | None,
    reduction: int,
    ignored: int,
    total: StandIn,
) -> StandIn:
    only_if(x.ndim > 1 and x.shape[1] <= INT32.max)
    counts, classes, weights = _classes(dtype, target, weight, ignored)
    g = widened(g, dtype) / widened(total, dtype) if reduction == _MEAN else widened(g, dtype)
    slopes: StandIn = stored.call(None, where(counts, -g * weights, 0))
    places = held(along_axis(counting(x.shape[1]), 1, x.ndim), INT32)
    chosen: StandIn = stored.call(None, held(classes, INT32))
    result = where(places == chosen[:, None], slopes[:, None], 0)
    recording_for(x).totals[result.ref, 1] = slopes[:, None]
    return result

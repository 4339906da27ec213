"""Weighted averages, in which no product or sum overflows or vanishes."""

from __future__ import annotations

from functools import partial

from lanewise.core.dtypes import FLOAT32, FLOAT64, INT64, promote
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import Shape, as_axes, as_flag, as_reduced_axes, broadcast
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.ir import scaled_sums
from lanewise.ir.accumulators import sum_of_pairs, summation, total
from lanewise.ir.exact_sums import unless_in_doubt
from lanewise.ir.expr import Expr, select
from lanewise.ir.numerics import is_finite, is_nan, working
from lanewise.ir.pairs import exact_product
from lanewise.ir.reducer import Reducer, Values, product
from lanewise.lower.lowering import lowering
from lanewise.lower.values import Value
from lanewise.ops import statistics
from lanewise.ops.complex_parts import joined
from lanewise.ops.declaration import Gradients, compose, private
from lanewise.ops.elementwise import cast, isfinite, isnan, where
from lanewise.ops.exact_folds import vouched
from lanewise.ops.float_parts import frexp, keeping_digits, ldexp
from lanewise.ops.folds import Fold
from lanewise.ops.reduction import keeps, reduced
from lanewise.ops.roles import Array, Option, OptionalTraced, OwnUnit, Traced
from lanewise.ops.types import A, AxesLike, Data
from lanewise.ops.views import broadcast_to


def _weighted_mean_of(x: Value, count: int, weights: Expr) -> Fold:
    has_float64 = lowering().has_float64
    plain = summation(x.element, count, has_float64)
    if _is_quick(x):
        return _quick(plain, x.expr, weights)
    if x.element is FLOAT32 and has_float64:
        return _widened(plain.of_states, x.expr, weights)
    return _scaled(plain, x.expr, weights)


def _is_quick(x: Value) -> bool:
    return x.element is FLOAT64 and not lowering().is_careful


def _widened(wide: Reducer, x: Expr, weights: Expr) -> Fold:
    """float64 holds every product of float32s exactly."""
    terms = x.convert(FLOAT64) * weights.convert(FLOAT64), weights.convert(FLOAT64)
    return Fold(product(wide, wide), terms, lambda s, _: (s[0] / s[1]).convert(FLOAT32), FLOAT32)


def _scaled(plain: Reducer, x: Expr, weights: Expr) -> Fold:
    """Right for any operands, at several times the cost of the others."""
    if x.dtype is FLOAT64:
        top, products = scaled_sums.scaled_sum(sum_of_pairs()), scaled_sums.exact_term(x, weights)
    else:
        top, products = scaled_sums.scaled_sum(plain), scaled_sums.term(x, weights)
    both, words = product(top, scaled_sums.scaled_sum(plain)), len(top.state)

    def finish(state: Values, _: Expr) -> Expr:
        return scaled_sums.ratio(state[:words], state[words:])

    return Fold(both, (*products, *scaled_sums.term(weights)), finish, x.dtype)


def _quick(plain: Reducer, x: Expr, weights: Expr) -> Fold:
    """Unscaled float64 sums, which are in doubt if they have overflowed or may have vanished.

    A third sum, of each pair's lesser factor, keeps ordinary data out of doubt. It is NaN if `x`
    has one, 0 if every product is truly 0, and large only if some product is far from vanishing.
    """
    rough = summation(FLOAT32, INT64.max, has_float64=True).of_states
    exact, words = exact_product(x, weights), len(sum_of_pairs().state)
    lesser = select(abs(weights) < abs(x), abs(weights), abs(x))

    def finish(state: Values, _: Expr) -> Expr:
        top, bottom, lessers = total(state[:words]), total(state[words:-1]), state[-1]
        has_overflowed = ~(is_finite(top) & is_finite(bottom)) & ~is_nan(lessers)
        has_vanished = (abs(top) < 2.0**-900) & (lessers > 0) & (lessers < 2.0**-390)
        return unless_in_doubt(top / bottom, has_overflowed | has_vanished)

    inputs = exact.high, exact.low, weights, lesser
    return Fold(product(sum_of_pairs(), plain, rough), inputs, finish, FLOAT64)


def _weighted_gradient(
    g: StandIn, mean: StandIn, x: StandIn, weights: StandIn, axes: Shape
) -> Gradients:
    """The weights are brought near 1 first, and `x` is halved so that its differences fit."""
    _, power = frexp(statistics.max(abs(weights), axes, keepdim=True, initial=0.0))
    scaled = ldexp(weights, -power)
    whole = statistics.sum(broadcast_to(scaled, x.shape), axes, keepdim=True)
    shares, offsets = scaled / whole, x * 0.5 - mean * 0.5
    # Under a large mean, its rounding may be as much as the deviations.
    lost = statistics.sum(shares * where(isfinite(offsets), offsets, 0), axes, keepdim=True)
    return shares * g, ldexp((offsets - where(isfinite(lost), lost, 0)) / whole, 1 - power) * g


@private("weighted mean", _weighted_gradient, "average")
def _weighted_mean(x: Array, weights: OwnUnit[Array], axes: Option) -> Value:
    """Both are float32 or both float64. The axes are kept."""
    weights = weights.broadcast_to(x.shape)
    both = Value(x.shape, x.element, x.expr, x.layout, x.steps | weights.steps)
    means = reduced(both, _weighted_mean_of, axes, True, weights=weights.expr)
    return vouched(means) if _is_quick(x) else means


def _average(
    x: Traced,
    weights: OwnUnit[OptionalTraced],
    axis: Option = None,
    skipna: Option = False,
    keepdim: Option = False,
) -> StandIn:
    axes, skipping = as_reduced_axes(axis, x.ndim), as_flag(skipna, "skipna")
    if weights is None:
        mean = statistics.nanmean if skipping else statistics.mean
        return mean(x, axes, keepdim=keeps(keepdim))
    dtype = promote(x.element, weights.element)
    dtype = dtype if x.element.is_inexact else promote(dtype, FLOAT64)
    weights = _laid_along(weights, x, axis)
    weights = cast(weights, dtype if weights.element.is_complex else working(dtype.part))
    if skipping:
        is_missing = isnan(x) | isnan(weights)
        x, weights = where(is_missing, False, x), where(is_missing, 0, weights)

    def mean_of(x: StandIn) -> StandIn:
        return _weighted_mean.call(None, cast(x, weights.element), weights, axes)

    if weights.element.is_complex:
        total = partial(statistics.sum, axis=axes, keepdim=True)
        means = total(x * weights) / total(broadcast_to(weights, x.shape))
    elif x.element.is_complex:
        means = joined(mean_of(x.real), mean_of(x.imag))
    else:
        means = keeping_digits(mean_of, x, working(dtype))
    means = cast(means, dtype)
    return means if keeps(keepdim) else means.squeeze(axes)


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


@compose(_average, takes_complex=True)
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

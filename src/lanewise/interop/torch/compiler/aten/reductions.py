"""Reductions, scans and orders."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from lanewise.core.dtypes import BOOL, FLOAT32, DType
from lanewise.core.shapes import Shape, as_axes
from lanewise.core.sizes import smaller
from lanewise.graph.stand_ins import StandIn
from lanewise.interop.torch.compiler.aten.movement import along, converted
from lanewise.interop.torch.compiler.aten.table import Kind, builds, held, only_if, working
from lanewise.ops import normalisation, ordering, scans, statistics
from lanewise.ops.checks import require
from lanewise.ops.elementwise import sqrt
from lanewise.ops.gathering import take_along_axis
from lanewise.ops.transcendental import pow

Dims = int | Sequence[int] | None
Reduce = Callable[..., StandIn]

reduces = partial(builds, kind=Kind.PASS)

_LONG_ROW = 256


def _axes(x: StandIn, dims: Dims) -> Shape:
    """An empty list is every axis too. A 0-d tensor takes 0 and -1, and has nothing to reduce."""
    is_whole = dims is None or dims == [] or not x.ndim
    return tuple(range(x.ndim)) if is_whole else as_axes(dims, x.ndim)


def _in_dtype(
    reduce: Reduce, dtype: DType, x: StandIn, dims: Dims = None, keepdim: bool = False
) -> StandIn:
    return reduce(converted(dtype, x), _axes(x, dims), keepdim=keepdim)


def _as_it_is(
    reduce: Reduce, _: DType, x: StandIn, dims: Dims = None, keepdim: bool = False
) -> StandIn:
    return reduce(x, _axes(x, dims), keepdim=keepdim)


def by_rows(
    reduce: Reduce, x: StandIn, axes: Shape | None = None, keepdim: bool = False
) -> StandIn:
    """A sum or mean. That of all the elements takes each long row first, and so can share its
    pass with the norms and softmaxes of those rows."""
    is_whole = axes is None or len(axes) == x.ndim
    if is_whole and x.ndim > 1 and x.element is FLOAT32 and x.shape[-1] >= _LONG_ROW:
        x = reduce(x, -1, keepdim=True)
    return reduce(x, axes, keepdim=keepdim)


for _name in ("sum", "mean"):
    reduces(_name)(partial(_in_dtype, partial(by_rows, getattr(statistics, _name))))
for _name in ("nansum", "prod"):
    reduces(_name)(partial(_in_dtype, getattr(statistics, _name)))
reduces("amax max.default")(partial(_as_it_is, statistics.max))
reduces("amin min.default")(partial(_as_it_is, statistics.min))
reduces("logsumexp")(partial(_in_dtype, normalisation.logsumexp))
reduces("count_nonzero")(partial(_as_it_is, statistics.count_nonzero))


def _of_truths(
    reduce: Reduce, _: DType, x: StandIn, dims: Dims = None, keepdim: bool = False
) -> StandIn:
    return held(x, BOOL) if dims == [] else reduce(x, _axes(x, dims), keepdim=keepdim)


def _place(find: Reduce, _: DType, x: StandIn, dim: int | None, keepdim: bool) -> StandIn:
    return find(x, dim if x.ndim else None, keepdim=keepdim)


def _extreme(find: Reduce, _: DType, x: StandIn, dim: int, keepdim: bool) -> tuple[StandIn, ...]:
    places = find(x, dim, keepdim=True)
    pair = take_along_axis(x, places, dim), places
    return pair if keepdim else tuple(each.squeeze(dim) for each in pair)


reduces("any")(partial(_of_truths, statistics.any))
reduces("all")(partial(_of_truths, statistics.all))
reduces("argmax")(partial(_place, statistics.argmax))
reduces("argmin")(partial(_place, statistics.argmin))
reduces("max.dim")(partial(_extreme, statistics.argmax))
reduces("min.dim")(partial(_extreme, statistics.argmin))


def _spread(
    measure: Reduce, _: DType, x: StandIn, dims: Dims, *, correction: float | None, keepdim: bool
) -> StandIn:
    axes, ddof = _axes(x, dims), 1 if correction is None else correction
    only_if(math.prod(x.shape[axis] for axis in axes) > ddof)  # or PyTorch warns
    return measure(x, axes, ddof=ddof, keepdim=keepdim)


def _spread_and_mean(
    measure: Reduce, dtype: DType, x: StandIn, dims: Dims, *, correction: float, keepdim: bool
) -> tuple[StandIn, StandIn]:
    spread = _spread(measure, dtype, x, dims, correction=correction, keepdim=keepdim)
    return spread, statistics.mean(x, _axes(x, dims), keepdim=keepdim)


for _name in ("var", "std"):
    reduces(f"{_name}.correction")(partial(_spread, getattr(statistics, _name)))
    reduces(f"{_name}_mean.correction")(partial(_spread_and_mean, getattr(statistics, _name)))


@reduces("linalg_vector_norm")
def _norm(dtype: DType, x: StandIn, order: float, dims: Dims, keepdim: bool) -> StandIn:
    sizes, axes = abs(held(x, working(dtype))), _axes(x, dims)
    if abs(order) == math.inf:
        return (statistics.max if order > 0 else statistics.min)(sizes, axes, keepdim=keepdim)
    total: Reduce = partial(statistics.sum, axis=axes, keepdim=keepdim)
    if order in (0, 1):
        return total(sizes if order else sizes != 0)
    return sqrt(total(sizes * sizes)) if order == 2 else pow(total(pow(sizes, order)), 1 / order)


reduces("cumsum")(lambda dtype, x, dim: scans.cumsum(converted(dtype, x), dim))
reduces("cumprod")(lambda dtype, x, dim: scans.cumprod(converted(dtype, x), dim))


@reduces("topk")
def _topk(
    _: DType, x: StandIn, k: int, dim: int, largest: bool, is_sorted: bool
) -> tuple[StandIn, StandIn]:
    """PyTorch promises no order among ties, nor without `sorted`. Only it can repeat its own."""
    only_if(is_sorted and x.ndim and k <= x.shape[dim])
    values, places = ordering.topk(x, smaller(k + 1, x.shape[dim]), dim, largest=largest)
    earlier, later = along(values, dim, slice(-1)), along(values, dim, slice(1, None))
    require(earlier > later if largest else earlier < later, "the order", "there are ties")
    return along(values, dim, slice(k)), along(places, dim, slice(k))


@reduces("sort")
def _sort(
    _: DType, x: StandIn, dim: int, descending: bool, stable: bool | None = None
) -> tuple[StandIn, StandIn]:
    order = partial(ordering.argsort, axis=dim, descending=descending)
    return ordering.sort(x, dim, descending=descending), order(x)

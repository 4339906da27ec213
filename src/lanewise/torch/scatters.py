"""Reductions of the elements that share an index."""

from __future__ import annotations

import math
from typing import TypeAlias

import torch

import lanewise as lw

Tensor: TypeAlias = torch.Tensor
# With PyTorch Geometric's names. Its amin and amax share a gradient among ties.
_REDUCTIONS = {
    **{name: name for name in ("sum", "mean", "min", "max")},
    "add": "sum",
    "mul": "prod",
    "amin": "min",
    "amax": "max",
    "any": "last",
}


class _Scattering:
    """A call as one on a 1-d index. Any other index labels the elements of the flattened `src`."""

    def __init__(
        self, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
    ) -> None:
        dim, index = _checked(src, index, dim)
        if out is not None:
            dim_size = out.shape[dim] if out.ndim == src.ndim else 0
        elif dim_size is None:
            dim_size = lw.max(index, initial=-1).item() + 1
        self.dim, self.length = dim, src.shape[dim]
        self.shape = (*src.shape[:dim], dim_size, *src.shape[dim + 1 :])
        if out is not None and (out.shape != self.shape or out.dtype != src.dtype):
            raise lw.InvalidArgumentError(
                f"out has shape {tuple(out.shape)} and dtype {out.dtype}; but for dim {dim}, it "
                f"must be like src, which has {tuple(src.shape)} and {src.dtype}"
            )
        self.is_flat = index.ndim > 1
        if self.is_flat:
            places = torch.arange(math.prod(self.shape), device=src.device).reshape(self.shape)
            index = _labels(places, index.expand(src.shape), dim).reshape(-1)
            self.given, self.axis = (src.reshape(-1), index, places.numel()), 0
        else:
            self.given, self.axis = (src, index, dim_size), dim

    def shaped(self, result: Tensor) -> Tensor:
        return result.reshape(self.shape) if self.is_flat else result

    def reduced(self, reduce: str, fill: int | None = 0) -> Tensor:
        result = self.shaped(lw.segment_reduce(*self.given, reduce, axis=self.axis, fill=fill))
        dtype = self.given[0].dtype
        return result if result.dtype == dtype or reduce == "count" else lw.cast(result, dtype)

    def counts(self) -> Tensor:
        """At least 1, and in a shape that broadcasts."""
        _, index, size = self.given
        counts = lw.maximum(lw.bincount(index, size=size), 1)
        spread = [size if axis == self.dim else 1 for axis in range(len(self.shape))]
        return counts.reshape(self.shape if self.is_flat else spread)

    def extremes(self, reduce: str) -> tuple[Tensor, Tensor]:
        """With their first places, which get the gradient."""
        src, index, size = self.given
        places = lw.segment_reduce(src.detach(), index, size, f"arg{reduce}", axis=self.axis)
        if not src.numel():
            return self.reduced("sum"), self.shaped(torch.full_like(places, self.length))
        inner = math.prod(self.shape[self.dim + 1 :]) if self.is_flat else 1
        values, places = _taken(src, places, self.axis, inner, self.length)
        return self.shaped(values), self.shaped(places)


def check_tensors(src: object, index: object) -> None:
    if not (torch.is_tensor(src) and torch.is_tensor(index)):
        kinds = f"{type(src).__name__} and {type(index).__name__}"
        raise lw.InvalidTypeError(f"src and index must be PyTorch tensors, got {kinds}")


def _checked(src: Tensor, index: Tensor, dim: int) -> tuple[int, Tensor]:
    """The index is 1-d if it varies along `dim` alone, and otherwise has the rank of `src`."""
    check_tensors(src, index)
    if not -src.ndim <= dim < src.ndim:
        raise lw.InvalidArgumentError(f"dim {dim} is out of range for src's rank {src.ndim}")
    dim %= src.ndim
    if index.ndim == 1 and index.shape[0] == src.shape[dim]:
        return dim, index
    shape = (1,) * (dim if index.ndim == 1 else 0) + tuple(index.shape)
    shape += (1,) * (src.ndim - len(shape))
    if len(shape) > src.ndim or any(
        n != m and n != 1 for n, m in zip(shape, src.shape, strict=True)
    ):
        raise lw.InvalidArgumentError(
            f"index has shape {tuple(index.shape)}; it must broadcast to src's {tuple(src.shape)}"
        )
    index = index.reshape(shape).expand(src.shape)
    others = [axis for axis in range(src.ndim) if axis != dim]
    if all(src.shape[at] == 1 or (src.shape[at] and not index.stride(at)) for at in others):
        return dim, index[tuple(slice(None) if at == dim else 0 for at in range(src.ndim))]
    return dim, index


@lw.fuse
def _labels(places: Tensor, index: Tensor, dim: int) -> Tensor:
    """A negative index stays, so that it is reported and not counted from the end."""
    return lw.where(index < 0, index, lw.take_along_axis(places, lw.maximum(index, 0), dim))


@lw.fuse
def _taken(
    src: Tensor, places: Tensor, axis: int, inner: int, length: int
) -> tuple[Tensor, Tensor]:
    values = lw.take_along_axis(src, lw.maximum(places, 0), axis)
    along = lw.remainder(lw.floor_divide(places, inner), length)
    return lw.where(places < 0, False, values), lw.where(places < 0, length, along)


def _written(out: Tensor | None, result: Tensor) -> Tensor:
    return result if out is None else out.copy_(result)


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The sum of each group along `dim`, added to `out` if that is given."""
    sums = _Scattering(src, index, dim, out, dim_size).reduced("sum", None)
    return sums if out is None else out.add_(sums)


scatter_add = scatter_sum


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The product of each group, or 1. `out` is multiplied by it."""
    products = _Scattering(src, index, dim, out, dim_size).reduced("prod", 1)
    return products if out is None else out.copy_(lw.multiply(out.clone(), products))


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The mean of each group, or 0. Integers are rounded down, and `out` joins the sum."""
    groups = _Scattering(src, index, dim, out, dim_size)
    if out is None and src.is_floating_point():
        return groups.reduced("mean")
    sums = groups.shaped(lw.segment_reduce(*groups.given, axis=groups.axis))
    sums = sums if out is None else lw.add(sums, out.clone())
    divide = lw.divide if src.is_floating_point() else lw.floor_divide
    return _written(out, lw.cast(divide(sums, groups.counts()), src.dtype))


def _extreme(reduce: str, groups: _Scattering, out: Tensor | None) -> tuple[Tensor, Tensor]:
    values, places = groups.extremes(reduce)
    if out is None:
        return values, places
    beats = lw.less_than if reduce == "min" else lw.greater_than
    wins = (beats(values, out) | lw.isnan(values)) & (places != groups.length)
    return out.copy_(lw.where(wins, values, out.clone())), lw.where(wins, places, groups.length)


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Each group's least value and its first place. An empty group has 0 and `src.size(dim)`."""
    return _extreme("min", _Scattering(src, index, dim, out, dim_size), out)


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Each group's greatest value and its first place. An empty group has 0 and `src.size(dim)`."""
    return _extreme("max", _Scattering(src, index, dim, out, dim_size), out)


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Each group's standard deviation, or 0 for fewer than two. `out` joins the sum of squares."""
    groups = _Scattering(src, index, dim, out, dim_size)
    deviations = groups.shaped(lw.segment_reduce(*groups.given, "std", axis=groups.axis, fill=0))
    start = None if out is None else out.clone()
    return _written(out, _corrected(deviations, groups.counts(), int(unbiased), start))


@lw.fuse
def _corrected(deviations: Tensor, counts: Tensor, ddof: int, start: Tensor | None) -> Tensor:
    freedom = lw.cast(lw.maximum(counts - ddof, 1), "float64")
    result = lw.multiply(deviations, lw.sqrt(lw.divide(counts, freedom)))
    result = result if start is None else lw.sqrt(result * result + lw.divide(start, freedom))
    return lw.cast(result, deviations.dtype)


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax within each group, in the shape of `src`."""
    groups = _of_floats(src, index, dim, None, dim_size)
    result = lw.segment_softmax(*groups.given, axis=groups.axis)
    return result.reshape(src.shape) if groups.is_flat else result


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`. `eps` joins each sum, whose largest term is 1."""
    groups = _of_floats(src, index, dim, None, dim_size)
    result = _log_shares(*groups.given, groups.axis, eps)
    return result.reshape(src.shape) if groups.is_flat else result


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """`log(sum(exp(src)))` of each group, or 0 where that is -inf. `out` is one more term."""
    groups = _of_floats(src, index, dim, out, dim_size)
    logs = groups.shaped(_log_sums(*groups.given, groups.axis, eps))
    if out is None:
        return lw.where(logs == -math.inf, 0, logs)
    return out.copy_(lw.logaddexp(logs, out.clone()))


def _of_floats(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> _Scattering:
    groups = _Scattering(src, index, dim, out, dim_size)
    if not src.is_floating_point():
        raise lw.InvalidArgumentError(f"src has dtype {src.dtype}; it must have a float dtype")
    return groups


def _about_the_peaks(src: Tensor, index: Tensor, size: int, axis: int) -> tuple[Tensor, ...]:
    """Each group's largest element, the elements less that, and the sums of their powers."""
    wide = src if src.dtype == torch.float64 else lw.cast(src, "float32")
    peaks = lw.stop_gradient(lw.segment_reduce(wide, index, size, "max", axis=axis))
    peaks = lw.where(lw.isfinite(peaks), peaks, 0)
    shifted = wide - lw.gather(peaks, index, axis)
    return peaks, shifted, lw.segment_reduce(lw.exp(shifted), index, size, axis=axis)


@lw.fuse
def _log_shares(src: Tensor, index: Tensor, size: int, axis: int, eps: float) -> Tensor:
    _, shifted, sums = _about_the_peaks(src, index, size, axis)
    return lw.cast(shifted - lw.gather(lw.log(sums + eps), index, axis), src.dtype)


@lw.fuse
def _log_sums(src: Tensor, index: Tensor, size: int, axis: int, eps: float) -> Tensor:
    peaks, _, sums = _about_the_peaks(src, index, size, axis)
    logs = lw.log(lw.where(sums == 0, 1, sums) + eps) + peaks
    return lw.cast(lw.where(sums == 0, -math.inf, logs), src.dtype)


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """`reduce` is sum, mean, min, max or mul, or PyTorch Geometric's add, amin, amax or any."""
    if reduce not in _REDUCTIONS:
        raise lw.InvalidArgumentError(f"reduce is {reduce!r}; use one of {', '.join(_REDUCTIONS)}")
    own = _REDUCTIONS[reduce]
    if function := {"sum": scatter_sum, "mean": scatter_mean, "prod": scatter_mul}.get(own):
        return function(src, index, dim, out, dim_size)
    groups = _Scattering(src, index, dim, out, dim_size)
    if own == "last" and out is not None:
        is_empty = groups.reduced("count") == 0
        return out.copy_(lw.where(is_empty, out.clone(), groups.reduced(own)))
    if out is not None or (reduce in ("min", "max") and torch.is_grad_enabled()):
        return _extreme(own, groups, out)[0]
    return groups.reduced(own)

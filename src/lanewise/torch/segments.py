"""Reductions of runs of slices, which labels or offsets mark out, and their gathers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import torch

import lanewise as lw
from lanewise.interop.torch.adapter import copied_into
from lanewise.torch.scatters import (
    Tensor,
    check_tensors,
    scatter,
    scatter_max,
    scatter_mean,
    scatter_min,
    scatter_sum,
)

Result = TypeVar("Result")


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """As `scatter`, along the last axis of `index`, which need not be sorted here."""
    return scatter(src, index, _last_axis(index), out, dim_size, reduce)


def _last_axis(index: Tensor) -> int:
    return getattr(index, "ndim", 1) - 1


def _by_labels(reduce: Callable[..., Result], name: str) -> Callable[..., Result]:
    def segment(
        src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
    ) -> Result:
        return reduce(src, index, _last_axis(index), out, dim_size)

    segment.__name__ = segment.__qualname__ = f"segment_{name}_coo"
    segment.__doc__ = f"As `scatter_{name}`, along the last axis of `index`."
    return segment


segment_sum_coo = segment_add_coo = _by_labels(scatter_sum, "sum")
segment_mean_coo = _by_labels(scatter_mean, "mean")
segment_min_coo = _by_labels(scatter_min, "min")
segment_max_coo = _by_labels(scatter_max, "max")


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """The slices of `src` at `index`, along its last axis."""
    check_tensors(src, index)
    result = _gathered(src, index)
    return result if out is None else copied_into(out, result)


def _gathered(src: Tensor, index: Tensor) -> Tensor:
    if not 0 < index.ndim <= src.ndim:
        raise lw.InvalidArgumentError(f"index has rank {index.ndim}; it must be 1 to {src.ndim}")
    return _taken_from_start(src, index[(..., *[None] * (src.ndim - index.ndim))], index.ndim - 1)


@lw.fuse
def _taken_from_start(src: Tensor, index: Tensor, dim: int) -> Tensor:
    """A negative index is moved out of range."""
    places = lw.where(index < 0, lw.cast(index, "int64") - src.shape[dim], index)
    return lw.take_along_axis(src, places, dim) if dim else lw.gather(src, places.reshape(-1))


class _Slices:
    """The slices from each of `indptr` to the next, along its last axis, as groups. Two more take
    what lies before the first offset, and after the last."""

    def __init__(self, src: Tensor, indptr: Tensor, length: int | None = None) -> None:
        self.dim = dim = getattr(indptr, "ndim", 0) - 1
        if not (torch.is_tensor(src) and 0 <= dim < src.ndim):
            raise lw.InvalidArgumentError(
                "indptr must be a tensor of offsets, of at most src's rank"
            )
        length = src.shape[dim] if length is None else length
        self.count = max(indptr.shape[dim] - 1, 0)
        ones = indptr.new_ones(()).expand(indptr.shape)
        try:
            starts = scatter_sum(ones, _rising(indptr), dim, None, length + 1)
        except lw.OutOfRangeError as error:
            raise lw.OutOfRangeError(f"indptr must lie in [0, {length}], and not fall") from error
        self.labels = lw.cumsum(starts, dim).narrow(dim, 0, length)
        self.given = src, self.labels, dim, None, self.count + 2

    def inner(self, result: Tensor, out: Tensor | None = None) -> Tensor:
        result = result.narrow(self.dim, 1, self.count)
        return result.contiguous() if out is None else copied_into(out, result)


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduces the slices from each of `indptr` to the next, along its last axis."""
    slices = _Slices(src, indptr)
    return slices.inner(scatter(*slices.given, reduce), out)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """As `segment_csr`."""
    return segment_csr(src, indptr, out)


segment_add_csr = segment_sum_csr


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """As `segment_csr`, for the mean."""
    return segment_csr(src, indptr, out, "mean")


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """As `segment_csr`, for the least value and its first place."""
    slices = _Slices(src, indptr)
    values, places = scatter_min(*slices.given)
    return slices.inner(values, out), slices.inner(places)


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """As `segment_csr`, for the greatest value and its first place."""
    slices = _Slices(src, indptr)
    values, places = scatter_max(*slices.given)
    return slices.inner(values, out), slices.inner(places)


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Slice `i` of `src`, repeated from `indptr[i]` to the next. Other places are 0, or stay."""
    check_tensors(src, indptr)
    if out is not None and 0 < indptr.ndim <= out.ndim:
        length = out.shape[indptr.ndim - 1]
    else:
        length = lw.max(indptr, initial=0).item()
    slices = _Slices(src, indptr, length)
    if src.shape[slices.dim] != slices.count:
        raise lw.InvalidArgumentError(
            f"src has {src.shape[slices.dim]} slices, but indptr marks out {slices.count}"
        )
    margins = [(1, 1) if axis == slices.dim else (0, 0) for axis in range(src.ndim)]
    result = _gathered(lw.pad(src, margins), slices.labels)
    if out is None:
        return result
    is_inside = (slices.labels > 0) & (slices.labels <= slices.count)
    if out.shape == result.shape and out.dtype == result.dtype:  # or the copy says what is wrong
        result = lw.where(is_inside[(..., *[None] * (src.ndim - indptr.ndim))], result, out.clone())
    return copied_into(out, result)


@lw.fuse
def _rising(offsets: Tensor) -> Tensor:
    return lw.where(offsets < lw.cummax(offsets, -1), -1, offsets)

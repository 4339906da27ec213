"""What a chunk needs from the others along an axis that is scanned."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple

import dask.array as da
import numpy as np

from lanewise.interop.dask.graphs import Chunks, Sizes, meta
from lanewise.interop.dask.views import EitherArray, sliced
from lanewise.system.host_memory import Array


def with_sizes(chunks: Chunks, axis: int, sizes: Sizes) -> Chunks:
    return (*chunks[:axis], sizes, *chunks[axis + 1 :])


def spread_over_next(totals: da.Array, sizes: Sizes, axis: int) -> da.Array:
    """From a slice for each chunk, that slice all along the next chunk."""
    earlier: da.Array = sliced(totals, axis, 0, -1)
    chunks, like = with_sizes(earlier.chunks, axis, sizes[1:]), meta(totals.ndim, totals.dtype)
    return da.map_blocks(_stretched, earlier, chunks=chunks, meta=like)


def _stretched(block: Array, block_info: Mapping[None, Mapping[str, Sizes]]) -> Array:
    return np.broadcast_to(block, block_info[None]["chunk-shape"])


class Halos(NamedTuple):
    """The elements on both sides of each chunk that its windows reach."""

    sizes: Sizes
    axis: int
    before: int
    after: int

    @property
    def _spans(self) -> list[tuple[int, int]]:
        length, ends = sum(self.sizes), pairwise(accumulate(self.sizes, initial=0))
        return [(max(a - self.before, 0), min(b + self.after, length)) for a, b in ends]

    @property
    def wider_sizes(self) -> Sizes:
        return tuple(stop - start for start, stop in self._spans)

    def added(self, array: EitherArray) -> EitherArray:
        return np.concatenate([sliced(array, self.axis, *span) for span in self._spans], self.axis)

    def removed(self, array: EitherArray) -> EitherArray:
        starts = zip(
            accumulate(self.wider_sizes, initial=0), accumulate(self.sizes, initial=0), strict=True
        )
        firsts = (wider + min(own, self.before) for wider, own in starts)
        parts = [
            sliced(array, self.axis, at, at + n) for at, n in zip(firsts, self.sizes, strict=False)
        ]
        return np.concatenate(parts, self.axis)

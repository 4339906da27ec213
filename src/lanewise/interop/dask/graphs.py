"""Task graphs for one kernel: a task for each tile, and a fixed tree that merges their states."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, chain, count, islice, product, zip_longest
from typing import NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArraySliceDep
from numpy.typing import DTypeLike

from lanewise.core.shapes import Shape
from lanewise.interop.dask.kernels import Blocks, TileKernel, merge_states, run, run_tile
from lanewise.interop.dask.views import EitherArray, is_lazy
from lanewise.system.host_memory import Array

FAN_IN = 8  # not Dask's setting `split_every`, since the bits of a result depend on it

Sizes = tuple[int, ...]
Chunks = tuple[Sizes, ...]


class Tiling(NamedTuple):
    """Along each axis, the tiles' extents, and the extents of the results' chunks.

    Chunk `i` of a result merges the next `members[i]` tiles along that axis.
    """

    tiles: Chunks
    results: Chunks
    members: Chunks

    @classmethod
    def of(cls, tiles: Chunks, reduced: Mapping[int, int]) -> Tiling:
        """All tiles along each `reduced` axis merge into one chunk of the given extent."""
        results = [(reduced[a],) if a in reduced else sizes for a, sizes in enumerate(tiles)]
        members = [(len(s),) if a in reduced else (1,) * len(s) for a, s in enumerate(tiles)]
        return cls(tiles, tuple(results), tuple(members))


def common_chunks(
    shape: Shape, operands: Sequence[EitherArray], spare: Mapping[int, Sizes]
) -> Chunks:
    """Cut wherever an operand is cut. An axis that no operand spans is cut as `spare` suggests."""
    chunks = []
    for axis, extent in enumerate(shape):
        spanning = [each for each in operands if each.shape[axis] == extent]
        cuts = [each.chunks[axis] for each in spanning if is_lazy(each)]
        ends = {0, extent}.union(*map(accumulate, cuts if spanning else [spare.get(extent, ())]))
        chunks.append(tuple(np.diff(sorted(ends)).tolist()))
    return tuple(chunks)


def build(
    name: str,
    kernel: TileKernel,
    operands: Sequence[EitherArray],
    tiling: Tiling,
    merge: TileKernel | None = None,
    carried: int | None = None,
) -> Sequence[EitherArray]:
    """The kernel's results: NumPy arrays if it has one tile and no lazy operand, else Dask's.

    Along a `carried` axis, each result takes in all the tiles up to its own.
    """
    tiles, results, members = tiling
    shape = tuple(map(sum, tiles))
    if all(len(sizes) == 1 for sizes in tiles) and not any(map(is_lazy, operands)):
        return run(kernel.text, shape, tuple(map(sum, results)), operands, (0,) * len(shape))
    axes = tuple(range(len(shape)))
    kept = tuple(tuple(np.repeat(*pair).tolist()) for pair in zip(results, members, strict=True))
    arrays = [_cut(each, tiles) for each in operands]
    declared = tuple(
        (x.dtype.name, tuple(s[0] if len(s) == 1 else None for s in x.chunks)) for x in arrays
    )
    given = [(ArraySliceDep(tiles), axes), (ArraySliceDep(kept), axes)]
    further = count(len(axes))  # an array's further axes are its own, and whole
    given += [(x, (*axes, *islice(further, x.ndim - len(axes)))) for x in arrays]
    # Each block of this array is a tuple, with a block of every result.
    blocks = da.blockwise(
        partial(run_tile, kernel.text, kernel.order_matters, declared),
        axes,
        *chain(*given),
        token=f"{name}_tile",
        align_arrays=False,
        concatenate=any(array.ndim > len(axes) for array in arrays) or None,
        adjust_chunks=dict(enumerate(kept)),
        meta=meta(len(shape), object),
    )
    if merge is not None and carried is not None:
        blocks = _running(name, blocks, merge, carried)
    elif merge is not None and kept != results:
        blocks = _merged(name, blocks, merge, tiling)
    metas = [meta(len(shape), dtype.numpy) for dtype in kernel.dtypes]
    return [
        da.blockwise(partial(_pick, number), axes, blocks, axes, token=name, meta=each)
        for number, each in enumerate(metas)
    ]


def meta(rank: int, dtype: DTypeLike) -> Array:
    """Zeroed, unlike Dask's own: a 0-d meta holds a value, which goes into the tasks' names."""
    return np.zeros((0,) * rank, dtype)


def _cut(operand: EitherArray, tiles: Chunks) -> da.Array:
    """An axis that does not span the tiles is whole."""
    pairs = zip_longest(operand.shape, tiles, fillvalue=())
    chunks = tuple(sizes if n == sum(sizes) else (n,) for n, sizes in pairs)
    if is_lazy(operand):
        return operand.rechunk(chunks)
    return da.from_array(np.asarray(operand), chunks)


def tile_by_tile(operand: EitherArray, tiles: Chunks) -> EitherArray:
    """The elements in one line, with a chunk for each tile, so that none changes its chunk."""
    if math.prod(operand.shape[: len(tiles)]) == 1:
        return operand.reshape(1, *operand.shape[len(tiles) :])
    cut = _cut(operand, tiles)
    name = f"ravel-{tokenize(cut.name)}"
    blocks = enumerate(np.ndindex(cut.numblocks))
    graph = {(name, number): (np.ravel, (cut.name, *block)) for number, block in blocks}
    sizes = tuple(map(math.prod, product(*tiles)))
    layers = HighLevelGraph.from_collections(name, graph, [cut])
    return da.Array(layers, name, (sizes,), dtype=operand.dtype)


def _pick(number: int, blocks: Blocks) -> Array:
    return blocks[number]


def _merged(label: str, states: da.Array, merge: TileKernel, tiling: Tiling) -> da.Array:
    token = tokenize(states.name, merge.text, tiling.members)
    name, inner = f"{label}_state-{token}", f"{label}_merge-{token}"
    task = partial(merge_states, merge.text)
    spans = [
        [range(end - n, end) for n, end in zip(counts, accumulate(counts), strict=True)]
        for counts in tiling.members
    ]
    graph: dict[object, object] = {}
    for block in np.ndindex(*map(len, spans)):
        ranges = (spans[axis][number] for axis, number in enumerate(block))
        level = [(states.name, *tile) for tile in product(*ranges)]
        while len(level) > FAN_IN:
            branches = [level[i : i + FAN_IN] for i in range(0, len(level), FAN_IN)]
            level = [(inner, len(graph) + i) for i in range(len(branches))]
            graph.update({key: (task, *each) for key, each in zip(level, branches, strict=True)})
        graph[(name, *block)] = (task, *level)
    layers = HighLevelGraph.from_collections(name, graph, [states])
    return da.Array(layers, name, tiling.results, meta=states._meta)


def _running(label: str, totals: da.Array, merge: TileKernel, axis: int) -> da.Array:
    """Each block of states merged with those before it along `axis`, so that chunks can stream."""
    name = f"{label}_carry-{tokenize(totals.name, merge.text)}"
    task = partial(merge_states, merge.text)
    graph: dict[object, object] = {}
    for block in np.ndindex(totals.numblocks):
        previous = name, *block[:axis], block[axis] - 1, *block[axis + 1 :]
        earlier = [previous] if block[axis] else []
        graph[(name, *block)] = (task, *earlier, (totals.name, *block))
    layers = HighLevelGraph.from_collections(name, graph, [totals])
    return da.Array(layers, name, totals.chunks, meta=totals._meta)


def route(keys: Array, groups: Sizes, tiling: Tiling) -> tuple[Array, Array, Tiling]:
    """Send rows, in order and in batches, to the chunks of `groups` that their keys fall in.

    Returns the rows, their keys within their chunks, and `tiling` with the batches along axis 0.
    A chunk that gets nothing is sent row 0 to skip, since no tile may be empty.
    """
    ends, batch = np.cumsum(groups), max(tiling.tiles[0])
    homes = np.searchsorted(ends, keys, side="right")
    counts = np.bincount(homes, minlength=len(groups))
    by_home = np.split(np.argsort(homes, kind="stable"), np.cumsum(counts)[: len(groups)])
    rows, local, batches = [], [], []
    for own, size, end in zip(by_home, groups, ends, strict=False):  # skipped rows come last
        rows.append(own if own.size else [0])
        local.append(keys[own] - (end - size) if own.size else [size])
        batches.append(pieces(own.size or 1, max(batch, size)))
    leading = (tuple(chain(*batches)), groups, tuple(map(len, batches)))
    routed = Tiling(*((new, *old[1:]) for new, old in zip(leading, tiling, strict=True)))
    return np.concatenate(rows), np.concatenate(local), routed


def pieces(extent: int, most: int) -> Sizes:
    return tuple(min(most, extent - start) for start in range(0, extent, most))

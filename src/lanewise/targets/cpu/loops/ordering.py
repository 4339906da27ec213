"""Plans an OrderLoop: block by block if there are many lines, or else with threads in a line."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.core.dtypes import INT64
from lanewise.core.shapes import common_order
from lanewise.core.sizes import larger, smaller
from lanewise.ir.expr import Buffer, Scalar, loads
from lanewise.ir.loops import OrderLoop
from lanewise.jit.host import Host
from lanewise.lower.orders import KeyLines
from lanewise.lower.rows import Member, Rows
from lanewise.targets.cpu.codegen.kernel import Cut, Launch, Place, cut
from lanewise.targets.cpu.codegen.permutations import lanes_for
from lanewise.targets.cpu.loops.mapping import plan_map
from lanewise.targets.cpu.loops.quicksort import (
    PART_BYTES,
    KeyStorage,
    NetworkKernel,
    QuicksortKernel,
    QuicksortParameters,
)
from lanewise.targets.cpu.loops.rows import plan_rows

_SIDE_BY_SIDE = 16  # lines in a block, so that it reads whole cache lines
_MANY_BLOCKS = 8
_MANY_KEYS = 1 << 15
_CHUNK_KEYS = 1 << 13
_SHORTEST_PART = 1 << 15  # keys that are worth a thread of their own
_MOST_PARTS = 256
_MOST_RANKS = 64  # beyond these it is quicker to sort all


def plan_order(host: Host, loop: OrderLoop, scalars: Sequence[Scalar]) -> list[Launch]:
    lines, rank = KeyLines(loop), len(loop.shape)
    if lines.lines < _MANY_BLOCKS or lines.lines * lines.length < _MANY_KEYS:
        return _launches(host, loop)
    order = common_order(loop.shape, [node.attr.strides for node in loads(loop.inputs[:1])])
    rows = Rows(loop.shape, tuple(x for x in range(rank) if x not in loop.axes), order, (loop,))
    least = smaller(_SIDE_BY_SIDE, rows.shape[rows.fastest]) if rows.fastest in rows.axes else 1
    if lines.lines < _MANY_BLOCKS * least:
        return _launches(host, loop)

    def plan(block: Member) -> list[Launch]:
        assert isinstance(block, OrderLoop)
        return _launches(host, block, has_threads=False)

    (launch,) = plan_rows(rows, scalars, plan, least)
    return [launch._replace(strategy=launch.strategy.replace("fused rows", "blocks of lines"))]


def _launches(host: Host, loop: OrderLoop, has_threads: bool = True) -> list[Launch]:
    lines = KeyLines(loop)
    stored, length = lines.new_buffer(), lines.length
    filling, reading = (
        plan_map(host, x.shape, x.stores) for x in (lines.filling(stored), lines.reading(stored))
    )
    keys = KeyStorage(
        lines.dtype, lanes_for(host, lines.dtype.size), 16 if host.vector_bytes == 64 else 8
    )
    given = QuicksortParameters(Place(stored), cut(lines.lines, _CHUNK_KEYS // length), length)
    work = 4 * stored.nbytes
    if length <= keys.short:
        vectors = 1 << int(((length - 1) // keys.lanes).bit_length())
        kernel = NetworkKernel(KeyStorage(keys.dtype, keys.lanes, vectors))
        return [filling, Launch("sorting network", kernel, given, given.lines.parts, work), reading]

    launches, has_ranks = [filling], len(loop.inputs) > 1
    given = given._replace(wanted=length if has_ranks else loop.count)
    if has_ranks and loop.count <= _MOST_RANKS:
        listing = lines.listing(ranks := Buffer(lines.lines * loop.count * INT64.size))
        launches.append(plan_map(host, listing.shape, listing.stores))
        given = given._replace(ranks=Place(ranks), wanted=loop.count)
    most = smaller(length // _SHORTEST_PART, _MOST_PARTS // lines.lines) if has_threads else 1
    levels = int(larger(most, 1).bit_length())
    for level in range(levels):
        parts, is_last = 1 << level, level == levels - 1
        halves = None if is_last else Buffer(lines.lines * 2 * parts * PART_BYTES)
        given = given._replace(parts=Cut(parts, 1, parts), given=given.halves, halves=Place(halves))
        strategy = "quicksort" if is_last else "partition"
        chunks = given.lines.parts * parts
        launches.append(Launch(strategy, QuicksortKernel(keys), given, chunks, work))
    return [*launches, reading]

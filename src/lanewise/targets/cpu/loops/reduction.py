"""Plans reductions: which way the lanes run, and where a long one is cut in parts.

Whatever changes the order of a sum is decided by shapes and dtypes, never by the processor.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.core.dtypes import BOOL
from lanewise.core.sizes import larger, smaller
from lanewise.ir.expr import Access, Buffer, const, load, loads
from lanewise.ir.loops import ReduceLoop, Store
from lanewise.ir.reducer import Reducer
from lanewise.jit.host import Host
from lanewise.lower.nest import ceil_div, floor_power_of_two
from lanewise.lower.rewrites import bound, merging_parts, partial_states, relocated
from lanewise.system.thread_count import MAX_THREADS, get_num_threads
from lanewise.targets.cpu.codegen.kernel import Launch, Place, cut
from lanewise.targets.cpu.codegen.tiles import Tile
from lanewise.targets.cpu.loops.column_reduction import BATCH, WIDENING, ColumnKernel
from lanewise.targets.cpu.loops.folding import (
    ReductionParameters,
    block_lanes,
    bytes_of,
    most_columns,
    states_bytes,
)
from lanewise.targets.cpu.loops.mapping import plan_map
from lanewise.targets.cpu.loops.row_reduction import RowKernel
from lanewise.targets.cpu.loops.space import CHUNK_BYTES, LONGEST_CHUNK, SHORT, SMALL, Space, fitted
from lanewise.targets.cpu.loops.strands import weave

_PARTIAL_BYTES = 512 << 10  # the most scratch that a reduction takes just to share its work out
_ENOUGH_CHUNKS = 256
_LONG_ROW = 256
_NARROW_BYTES = 2048
_SPREAD_BYTES = 32 << 20  # it sets the order of sums, so it must not follow the caches' sizes
_STRETCH_BYTES = 64 << 10  # and so does this
_SHORTEST_SPREAD = 256  # bytes; a batch of shorter rows is read as one stream already
_TALL = 64  # rows
_FEW_THREADS = 4  # more have streams enough between them


class _Problem(NamedTuple):
    host: Host
    space: Space
    reducer: Reducer
    kept: list[int]  # the slowest axis first
    reduced: list[int]

    @property
    def point_bytes(self) -> int:
        return self.space.bytes_of(self.space.sources)

    @property
    def work(self) -> int:
        results = self.space.extent(self.kept) * self.space.bytes_of(self.space.targets)
        return self.space.points * self.point_bytes + results

    @property
    def short_row(self) -> int:
        """Rows up to this long are summed in order, several at once, with no lanes to merge."""
        is_costly_to_merge = len(self.reducer.state) > 2
        return 32 if is_costly_to_merge else max(SHORT, min(24, 44 // self.point_bytes))

    @property
    def afforded_parts(self) -> int:
        state = self.space.extent(self.kept) * bytes_of(self.reducer.state)
        return smaller(_PARTIAL_BYTES, self.work // 32) // state

    def parts(self, chunks: int) -> int:
        """How many pieces to cut the reduced axes in, when the kept ones give `chunks`."""
        worth = smaller(self.work // CHUNK_BYTES, _ENOUGH_CHUNKS) // chunks
        needed = self.space.points // chunks // LONGEST_CHUNK
        return larger(1, smaller(worth, self.afforded_parts), needed)


def plan_reduction(host: Host, loop: ReduceLoop) -> list[Launch]:
    space = Space(loop.shape, loop.inputs, loop.stores)
    kept = [axis for axis in range(len(loop.shape)) if axis not in loop.axes]
    if loop.reducer.stops_early and space.extent(kept) == 1 and not space.is_small:
        return _search(host, loop)
    is_picked = any(node.args for node in loads(loop.inputs))
    # The strides of an index say nothing of how far it jumps.
    leaders = space.targets if is_picked and len(loop.axes) == 1 else space.sources
    space, (outer, _) = space.simplified([kept, loop.axes], leaders)
    axes = list(range(len(space.shape)))
    problem = _Problem(host, space, loop.reducer, axes[:outer], axes[outer:])
    kept, reduced = problem.kept, problem.reduced
    if not reduced:
        return _by_columns(problem, [])
    large, inner = not space.is_small, space.shape[reduced[-1]]
    contiguous = all(space.known(reduced[-1])[source] is not None for source in space.sources)
    paces = [space.pace(axis, space.sources) for axis in (reduced[-1], *kept[-1:])]
    if not kept or paces[0] <= paces[1] or (contiguous and paces[0] < math.inf):
        # Lanes across rows that an index has picked would each be loaded alone.
        if inner > problem.short_row or (is_picked and contiguous and inner >= 8):
            return _by_rows(problem, reduced[-1], [])
        if large and reduced[1:] and space.shape[reduced[-2]] >= _LONG_ROW:
            return _by_rows(problem, reduced[-2], reduced[-1:])
        return _by_columns(problem, reduced[-1:] if large else [])
    widest = max(SHORT, 24 // problem.point_bytes)
    if large and space.shape[kept[-1]] <= widest and inner >= _LONG_ROW:
        return _by_rows(problem, reduced[-1], kept[-1:])
    return _by_columns(problem, [])


def _by_rows(problem: _Problem, main: int, short: list[int]) -> list[Launch]:
    host, space, reducer, all_kept, all_reduced = problem
    kept = [axis for axis in all_kept if axis not in short]
    reduced = [axis for axis in all_reduced if axis != main and axis not in short]
    extent, width = space.shape[main], math.prod(space.compiled_in(short))
    widest = max(word.dtype.size for word in reducer.start)
    lanes = min(max(8, block_lanes(reducer, 256)), 128 // widest)
    if short:
        lanes = max(32 // widest, floor_power_of_two(lanes * (width & -width) // width))
    elif extent < _LONG_ROW:
        lanes = fitted(min(lanes, SHORT), extent)
    tile = Tile(lanes, space.compiled_in(short))
    room = CHUNK_BYTES // (problem.point_bytes * width)
    columns = cut(extent, smaller(larger(room, extent // 1024), LONGEST_CHUNK), 64)
    row_count = space.extent(reduced)
    rows = cut(row_count, ceil_div(row_count, problem.parts(columns.parts * space.extent(kept))))
    if kept and space.points >= 32 * SMALL and row_count * columns.parts <= problem.afforded_parts:
        rows = cut(row_count, 1)  # so that chunks can follow the order of memory
    results = cut(space.extent(kept), room // (smaller(columns.piece, extent) * rows.piece))
    longest = larger(smaller(columns.piece, extent), extent - (columns.parts - 1) * columns.piece)
    one_block = reducer.limit is None or rows.piece * ceil_div(longest, tile.steps) <= reducer.limit
    space, part, later = _split(problem, columns.parts * rows.parts, parts_last=True)
    keeps_short = bool(short) and short[0] in all_kept
    strides, following = space.tile_strides(main, short), reduced if rows.piece > 1 else kept
    strands, woven, turn = space.strands(host, main, strides[0]), None, None
    if strands > 1:
        woven, results = weave(strands, columns, results)
        turn = space.turn(strides[0], tile.steps)
    leads = space.leads(main, strides[0], following[-1] if following else None, strands)
    kernel = RowKernel(
        *(space.count, reducer, space.values, space.writes, tile),
        strides,
        keeps_short,
        nested=bool(reduced),
        limit=None if one_block else reducer.limit,
        prefetched=tuple(leads),
        turn=turn,
        whole_rows=turn is not None and not reduced and extent <= 2 * turn,
    )
    operands = space.addressing(main, *short, leads=leads)
    nests = space.nest(kept), space.nest(reduced)
    parameters = ReductionParameters(operands, columns, rows, results, *nests, part, woven)
    strategy = "interleaved row" if short else "multi-axis row" if reduced else "row"
    launch = Launch(f"{strategy} reduction", kernel, parameters, parameters.chunks, problem.work)
    return [launch, *later]


def _by_columns(problem: _Problem, short: list[int]) -> list[Launch]:
    host, space, reducer, all_kept, all_reduced = problem
    main, kept = all_kept[-1] if all_kept else None, all_kept[:-1]
    reduced = [axis for axis in all_reduced if axis not in short]
    extent, row_count = space.axis(main).extent, space.extent(reduced)
    width = math.prod(space.compiled_in(short))
    known = space.tile_strides(main, short)[0]
    strided = any(known[source] is None for source in space.sources)
    if space.is_small:
        lanes = 1 if strided or extent < 8 else 8
    elif short:
        narrowest = min((space.sizes[source] for source in space.sources), default=8)
        lanes = fitted(max(8, min(host.vector_bytes, 32) // narrowest), extent)
    else:
        lanes = fitted(8 if strided else block_lanes(reducer, 8 * host.vector_bytes), extent)
    row_bytes = problem.point_bytes * width
    room = CHUNK_BYTES // row_bytes
    columns = cut(extent, most_columns(reducer) if reduced else room, 64)
    # Few enough rows at once for the prefetcher to follow, unless they are close together.
    few = row_count <= problem.short_row
    batch = row_count if few else larger(BATCH, 4 * _NARROW_BYTES // (extent * row_bytes))
    batch = smaller(batch, (reducer.limit or LONGEST_CHUNK) // width)
    is_far = not (strided or any(space.blocks)) and space.footprint(space.sources) >= _SPREAD_BYTES
    spread = is_far and not few and batch >= BATCH and extent * row_bytes >= _SHORTEST_SPREAD
    parts = 1 if few else problem.parts(columns.parts * space.extent(kept))
    rows = cut(row_count, ceil_div(row_count, parts), batch)
    threads, widened = MAX_THREADS, False
    if spread and columns.parts > 1 and rows.piece >= _TALL and get_num_threads() <= _FEW_THREADS:
        # Longer streams, while every thread still has work. It leaves each column's order alone.
        spare = columns.parts * rows.parts * space.extent(kept) // (2 * get_num_threads())
        if widened := spare > 1:
            threads = _FEW_THREADS
            columns = cut(extent, smaller(spare, WIDENING) * most_columns(reducer), 64)
    result_points = smaller(columns.piece, extent) * smaller(rows.piece, row_count)
    results = cut(space.extent(kept), room // result_points)
    space, part, later = _split(problem, rows.parts, parts_last=False)
    strides = space.tile_strides(main, short)
    strands, woven, turn = 1 if reduced else space.strands(host, main, strides[0]), None, None
    if strands > 1:
        woven, results = weave(strands, columns, results)
        turn = space.turn(strides[0], lanes)
    leads = space.leads(main, strides[0], None, strands)
    span = BATCH * (_STRETCH_BYTES // (2 * extent * row_bytes) * 2 + 1) if spread else 0
    in_order = spread and host.streams == 1 and space.shape[reduced[-1]] >= 4 * span
    # Many rows are read at once, so each needs less of a lead; or take the next batch.
    if reduced and leads and not any(space.blocks):
        narrow = not spread and extent * row_bytes <= _NARROW_BYTES
        pitches = space.axis(reduced[-1]).strides
        leads = {n: batch * pitches[n] if narrow else lead // 4 for n, lead in leads.items()}
    kernel = ColumnKernel(
        *(space.count, reducer, space.values, space.writes),
        Tile(lanes, space.compiled_in(short), planar=True),
        strides,
        nested=bool(reduced),
        spread=spread,
        widened=widened,
        in_place=space.in_place,
        streaming=space.wants_streaming and not kept,
        prefetched=tuple(leads),
        in_order=in_order,
        turn=turn,
    )
    operands = space.addressing(main, *short, leads=leads)
    nests = space.nest(kept), space.nest(reduced)
    states = Place(Buffer(threads * states_bytes(reducer, WIDENING))) if widened else None
    parameters = ReductionParameters(
        operands, columns, rows, results, *nests, part, woven, batch, span, states
    )
    strategy = "short-axis reduction" if short else "column reduction"
    return [Launch(strategy, kernel, parameters, parameters.chunks, problem.work, threads), *later]


def _split(
    problem: _Problem, parts: int, parts_last: bool
) -> tuple[Space, Sequence[int], list[Launch]]:
    """The loop that leaves each part's state in scratch, each operand's stride from part to part,
    and the launches that merge them. With `parts_last` that merge is a row reduction too."""
    host, space, reducer, kept, reduced = problem
    if parts == 1:
        return space, (0,) * space.count, []
    shape = space.shape[: len(kept)]
    states = partial_states(reducer, shape, parts, parts_last)
    _, stores = relocated((), space.stores, lambda a: a._replace(strides=a.strides[: len(kept)]))
    merge = merging_parts(reducer, states, (*shape, parts), stores)
    partials = [
        Store(state._replace(strides=state.strides[:-1] + (0,) * len(reduced)), word)
        for state, word in zip(states, reducer.state, strict=True)
    ]
    first = Space(space.shape, space.given, partials)
    strides = {state.buffer: state.strides[-1] for state in states}
    pitches = [strides.get(each.buffer, 0) for each in first.accesses]
    return first, pitches, plan_reduction(host, merge)


def _search(host: Host, loop: ReduceLoop) -> list[Launch]:
    """The first chunk to find a true value sets a flag, and the rest are skipped."""
    flag = Access(Buffer(1), 0, ())
    _, stores = relocated((), loop.stores, lambda access: access._replace(strides=()))
    found = {loop.reducer.state[0]: load(flag, BOOL)}
    return [
        plan_map(host, (), [Store(flag, const(False, BOOL))]),
        plan_map(host, loop.shape, (), loop.inputs, found=flag.buffer),
        plan_map(host, (), bound(stores, found)),
    ]

"""Folds rows into a few groups with no sort, and with no atomics, so that every run is the same.

Each warp has a table of states in shared memory, and takes its rows in a fixed order. Lanes that
hold the same group merge in a tree, and the first of them updates the table. A block then merges
its warps' tables, and a reduction merges the blocks'.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.core.sizes import larger, smaller
from lanewise.ir.expr import Access, load, move
from lanewise.ir.loops import SegmentLoop
from lanewise.lower.nest import ceil_div, floor_power_of_two, normalise, pace, points
from lanewise.lower.rewrites import (
    NO_FAULT,
    merging_parts,
    partial_states,
    with_axis,
    with_group_counter,
)
from lanewise.targets.simt import tuning
from lanewise.targets.simt.expressions import reducer_functions, words_of
from lanewise.targets.simt.fold import state_bytes
from lanewise.targets.simt.kernel import THREADS, WARP, GridLaunch, KernelSource, fill, reporting
from lanewise.targets.simt.patch import Patch
from lanewise.targets.simt.reductions import leaders_of, plan_reduce, side_for
from lanewise.targets.simt.space import GridSpace, Nest, PatchStore

_FEWEST_SLOTS = 64

_TABLES = """// A warp takes ROWS rows of SIDE columns at each step.
enum { SIDE = $side, ROWS = 32 / SIDE, SLOTS = $slots, STEPS = $steps, WARPS = THREADS / 32 };
SHARED State tables[WARPS][SLOTS], passed[THREADS];
SHARED u8 links[THREADS];
SHARED u64 lanes[THREADS];
const u32 warp = thread / 32, lane = thread % 32, seat = lane % SIDE;
const u32 same_column = (u32)(0xffffffffu / (((u64)1 << SIDE) - 1)) << seat;
const uidx part0 = divide(block, args.strips);
const uidx wanted = (block - part0 * args.strips.value) * SIDE + seat;
const uidx column = min(wanted, args.columns - 1);
$locate
ROLLED for (u32 slot = lane; slot < SLOTS; slot += 32) tables[warp][slot] = identity();
WARP_BARRIER;

u8 bad = 0;
ROLLED for (uidx first = part0 * (STEPS * WARPS * ROWS); first < args.count; first += args.hop) {
    State own[STEPS];
    u32 group[STEPS];
    UNROLL for (int u = 0; u < STEPS; u++) {
        const uidx at = first + u * (WARPS * ROWS) + thread / SIDE;
        const uidx row0 = min(at, args.count - 1);
        $compute
        group[u] = at < args.count ? (u32)$key : (u32)args.groups;
        own[u] = widen(take(start()$inputs));
        bad |= $fault;
    }
    UNROLL for (int u = 0; u < STEPS; u++) {
        bool leads = group[u] < args.groups;
        if (ROWS > 1) {
            const u32 all_peers = warp_peers(group[u], $key_bits, lanes);
            const u32 peers = leads ? all_peers & same_column : 0, later = peers & (~1u << lane);
            leads = leads && !(peers & ((1u << lane) - 1));
            // Each lane takes in the next of its peers, and then looks as far as that one did.
            u32 next = POPCOUNT(~later & (later - 1));
            ROLLED for (u32 reach = 1; reach < ROWS && WARP_ANY(next < 32); reach *= 2) {
                passed[thread] = own[u];
                links[thread] = next;
                WARP_BARRIER;
                if (next < 32) {
                    own[u] = merge(own[u], passed[warp * 32 + next]);
                    next = links[warp * 32 + next];
                }
                WARP_BARRIER;
            }
        }
        if (leads) {
            const u32 slot = group[u] * SIDE + seat;
            tables[warp][slot] = merge(tables[warp][slot], own[u]);
        }
        if (ROWS > 1) WARP_BARRIER;
    }
}
$report
BARRIER;

ROLLED for (u32 slot = thread; slot < args.groups * SIDE && wanted == column; slot += THREADS) {
    State state = tables[0][slot];
    ROLLED for (int other = 1; other < WARPS; other++) state = merge(state, tables[other][slot]);
    const uidx row0 = slot / SIDE;
    $write
}"""


class _Table(NamedTuple):
    side: int
    slots: int  # in each warp's table
    warps: int
    steps: int

    @property
    def rows(self) -> int:
        """That a block takes at a time."""
        return self.steps * self.warps * WARP // self.side


def plan_tables(loop: SegmentLoop) -> list[GridLaunch] | None:
    """None unless the groups are few, and have enough rows to pay for their tables."""
    loop, keys, columns = with_group_counter(loop), loop.keys, math.prod(loop.row)
    is_small = keys.size * columns <= tuning.SMALL_POINTS
    if not (is_small or keys.count >= keys.size * tuning.TABLE_ROWS_PER_GROUP):
        return None
    table = _table_for(loop)
    if table is None:
        return None
    strips, threads = ceil_div(columns, table.side), table.warps * WARP
    least_rows = larger(table.rows, keys.size * tuning.TABLE_ROWS_PER_GROUP)
    most_parts = ceil_div(tuning.FULL_DEVICE, threads * strips)
    parts = smaller(ceil_div(keys.count, least_rows), most_parts)
    shape = (keys.size, *loop.row)
    states = partial_states(loop.reducer, shape, parts, parts_last=True)
    merge = merging_parts(loop.reducer, states, (*shape, parts), loop.stores)
    return [_launch(loop, table, states, parts, strips), *plan_reduce(merge)]


def _table_for(loop: SegmentLoop) -> _Table | None:
    size = state_bytes(loop.reducer)
    room = floor_power_of_two(tuning.TABLE_BYTES // size)
    if loop.keys.size > room:
        return None
    groups = int(floor_power_of_two(2 * loop.keys.size - 1))
    widest = _widest_side(loop)
    side = min(widest, max(room // (groups * tuning.TABLE_ENOUGH_WARPS), tuning.TABLE_LEAST_SIDE))
    slots = max(groups * side, _FEWEST_SLOTS)
    if slots > room:
        return None
    steps = min(floor_power_of_two(tuning.STATE_BYTES // size), tuning.TABLE_MOST_STEPS)
    return _Table(side, slots, min(room // slots, THREADS // WARP), steps)


def _widest_side(loop: SegmentLoop) -> int:
    """Where the labelled axis is the dense one, neighbouring threads should share a column."""
    space, shape = GridSpace(), (loop.keys.count, *loop.row)
    inputs = space.abstract(loop.inputs)
    labelled = space.along(0, shape[0])
    row = space.axes(shape, range(1, len(shape)))
    leaders = leaders_of(inputs, [labelled, *row])
    if all(pace(labelled, leaders) < pace(axis, leaders) for axis in row):
        return 1
    return int(side_for(points(row)))


def _launch(
    loop: SegmentLoop, table: _Table, states: Sequence[Access], parts: int, strips: int
) -> GridLaunch:
    """Its space is `(count, *row, parts)`. The states count groups along the first axis."""
    keys, space, rank = loop.keys, GridSpace(), 1 + len(loop.row)
    over_rows = move([keys.key, keys.fault], lambda x: x._replace(strides=x.strides + (0,) * rank))
    key, fault = space.abstract(over_rows)
    inputs = space.abstract(move(loop.inputs, lambda access: with_axis(access, rank)))
    words = zip(states, loop.reducer.state, strict=True)
    writes = space.abstract_writes(
        PatchStore(load(state, word.dtype), word) for state, word in words
    )
    labelled, across = space.along(0, larger(keys.count, keys.size)), space.along(rank, parts)
    row = space.axes((keys.count, *loop.row), range(1, rank))
    row = space.padded(normalise(row, leaders_of(inputs, [labelled, *row])))

    kernel = KernelSource("lanewise_tables", table.warps * WARP)
    kernel.counts(count=keys.count, groups=keys.size, columns=points(row), hop=parts * table.rows)
    kernel.constant("strips", "Divisor", strips)
    kernel.reaches(keys.count + parts * table.rows)
    kernel.helpers += reducer_functions(loop.reducer)
    kept = Nest(kernel, "kept", row)
    patch = Patch(
        kernel, space, [Nest(kernel, "row", [labelled]), kept, Nest(kernel, "part", [across])]
    )
    compute, _, names = patch.compute([key, fault, *inputs])
    body = fill(
        _TABLES,
        **table._asdict(),
        key_bits=(table.slots // table.side).bit_length(),
        locate=kept.locate("column"),
        compute=compute,
        key=names[key],
        fault=names[fault],
        inputs="".join(f", {names[value]}" for value in inputs),
        report=reporting(kernel) if keys.fault is not NO_FAULT else "",
        write=patch.write(writes, words_of("state", loop.reducer.state)),
    )
    return kernel.launch("tables", parts * strips, body)

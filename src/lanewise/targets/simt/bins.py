"""Sums single values into many groups with no sort. Integer atomics give one answer.

Each group has a few *bins* in global memory, and one bin of one group is a *cell*. Atomics on one
address queue up, so a block keeps the first cells that it meets in shared memory, and adds them
once at its end. A crowded cell is nearly always among those.
"""

from __future__ import annotations

import math

from lanewise.core.dtypes import FLOAT64, INT32, UINT32, UINT64
from lanewise.core.sizes import smaller
from lanewise.ir import binned_sums
from lanewise.ir.binned_sums import Addend
from lanewise.ir.expr import Buffer, Expr, const, load, move, position, scalar, select
from lanewise.ir.loops import Keys, ReduceLoop, SegmentLoop
from lanewise.lower.nest import ceil_div
from lanewise.lower.rewrites import (
    NO_FAULT,
    relocated,
    with_axis,
    with_group_counter,
    with_group_sizes,
)
from lanewise.targets.simt import tuning
from lanewise.targets.simt.kernel import THREADS, GridLaunch, KernelSource, fill, reporting
from lanewise.targets.simt.maps import plan_map
from lanewise.targets.simt.patch import Patch
from lanewise.targets.simt.reductions import plan_reduce
from lanewise.targets.simt.space import GridSpace, Nest, PatchStore, dense

_BINS = """\
enum { SLOT_BITS = $slot_bits, SLOTS = 1 << SLOT_BITS, STEPS = $steps, EACH = $each };
SHARED u32 owners[SLOTS], lows[SLOTS], highs[SLOTS];
for (u32 slot = thread; slot < SLOTS; slot += THREADS) owners[slot] = lows[slot] = highs[slot] = 0;
BARRIER;
u8 bad = 0;
ROLLED for (uidx first = block * (STEPS * THREADS); first < args.count; first += args.hop) {
    u32 cell[STEPS * EACH];
    u64 value[STEPS * EACH];
    UNROLL for (int u = 0; u < STEPS; u++) {
        const uidx at = first + u * THREADS + thread, row0 = min(at, args.count - 1);
        $compute
        $keep
        bad |= $fault;
    }
    UNROLL for (int u = 0; u < STEPS * EACH; u++) {
        if (value[u] == 0) continue;
        const u32 slot = cell[u] * 0x9e3779b1u >> (32 - SLOT_BITS), name = cell[u] + 1;
        const u32 owner = CLAIM(&owners[slot], name);
        if (owner == 0 || owner == name) {
            // Shared memory has no quick atomics of 64 bits, so the carry goes by hand.
            const u32 low = (u32)value[u], carry = ADD_TO(&lows[slot], low) + low < low;
            const u32 high = (u32)(value[u] >> 32) + carry;
            if (high) ADD_TO(&highs[slot], high);
        } else {
            ADD_TO_LONG(&cells[cell[u]], value[u]);
        }
    }
}
$report
BARRIER;
for (u32 slot = thread; slot < SLOTS; slot += THREADS) {
    if (owners[slot]) ADD_TO_LONG(&cells[owners[slot] - 1], (u64)highs[slot] << 32 | lows[slot]);
}"""
_KEEP = """\
cell[u * EACH + $number] = $cell;
value[u * EACH + $number] = at < args.count ? $value : 0;"""


def plan_bins(loop: SegmentLoop) -> list[GridLaunch] | None:
    """None unless the loop sums single values, and has enough of them to pay for its cells."""
    keys, reducer = loop.keys, loop.reducer
    if not reducer.is_sum or math.prod(loop.row) != 1 or keys.count > binned_sums.MOST_TERMS:
        return None
    (term,) = move(loop.inputs, lambda access: access._replace(strides=access.strides[:1]))
    if term.dtype.is_float and reducer.state[0].dtype is not FLOAT64:
        return None
    marked = with_group_counter(loop)
    is_counted = marked.reducer is not reducer
    bins = binned_sums.bin_count(term.dtype) if term.dtype.is_float else 1
    cell_count = keys.size * (bins + 1 if is_counted else bins)
    if cell_count > smaller(keys.count * tuning.CELLS_PER_ROW, INT32.max):
        return None

    cells = Buffer(cell_count * UINT64.size)
    shape, rank = (keys.size, *loop.row, bins), 1 + len(loop.row)
    across = with_axis(dense(cells, UINT64, rank).attr, rank, keys.size * UINT64.size)
    total = load(across, UINT64)
    if term.dtype.is_float:
        addends = binned_sums.addends(term)
        total = binned_sums.worth(total, position((*[0] * rank, 1)), term.dtype)
    else:
        addends = [Addend(const(0, UINT32), term.convert(UINT64))]
    stores = marked.stores
    if is_counted:
        addends.append(Addend(const(bins, UINT32), const(1, UINT64)))
        stores = with_group_sizes(loop.stores, dense(cells, UINT64, rank, keys.size * bins))
    _, stores = relocated((), stores, lambda access: with_axis(access, rank))
    state = total.convert(reducer.state[0].dtype), *reducer.identity[1:]
    zeros = [PatchStore(dense(cells, UINT64), const(0, UINT64))]
    return [
        plan_map((cell_count,), zeros, purpose="reset"),
        _launch(keys, addends, cells),
        *plan_reduce(ReduceLoop(shape, (rank,), reducer.of_states, state, stores)),
    ]


def _launch(keys: Keys, addends: list[Addend], cells: Buffer) -> GridLaunch:
    key, size = keys.key.convert(UINT32), scalar(keys.size, UINT32)
    roots: list[Expr] = [keys.fault]
    for addend in addends:
        roots += [addend.bin * size + key, select(key < size, addend.value, 0)]
    space, kernel = GridSpace(), KernelSource("lanewise_bins")
    fault, *words = space.abstract(roots)
    rows = Nest(kernel, "row", [space.along(0, keys.count)])
    compute, _, names = Patch(kernel, space, [rows]).compute([fault, *words])
    keep = [
        fill(_KEEP, number=number, cell=names[cell], value=names[value])
        for number, (cell, value) in enumerate(zip(words[::2], words[1::2], strict=True))
    ]
    steps = max(tuning.BIN_ADDENDS // len(addends), 1)
    blocks = smaller(ceil_div(keys.count, steps * THREADS), tuning.BIN_MOST_BLOCKS)
    kernel.counts(count=keys.count, hop=blocks * steps * THREADS)
    kernel.reaches(keys.count + blocks * steps * THREADS)
    kernel.pointer("cells", cells, "u64")
    body = fill(
        _BINS,
        slot_bits=tuning.BIN_SLOTS.bit_length() - 1,
        steps=steps,
        each=len(addends),
        compute=compute,
        keep=keep,
        fault=names[fault],
        report=reporting(kernel) if keys.fault is not NO_FAULT else "",
    )
    return kernel.launch("bins", blocks, body)

"""A merge sort of dense lines of keys. No step's time depends much on the keys."""

from __future__ import annotations

from lanewise.core.sizes import smaller
from lanewise.ir.expr import Buffer
from lanewise.ir.loops import OrderLoop
from lanewise.lower.nest import ceil_div
from lanewise.lower.orders import KeyLines
from lanewise.targets.simt import tuning
from lanewise.targets.simt.expressions import ctype
from lanewise.targets.simt.kernel import THREADS, GridLaunch, KernelSource, fill
from lanewise.targets.simt.maps import plan_map
from lanewise.targets.simt.space import writes_of

# A block sorts a tile of runs by a bitonic network. A run is a line, or a tile's worth of one.
_SORT_RUNS = """\
SHARED Key tile[TILE];
uidx places[EACH];
UNROLL for (int i = 0; i < EACH; i++) {
    const u32 slot = i * THREADS + thread;
    const uidx run = block * (TILE >> args.run_bits) + (slot >> args.run_bits);
    const uidx line = divide(run, args.runs), within = slot & ((1u << args.run_bits) - 1);
    const uidx at = ((run - line * args.runs.value) << args.run_bits) + within;
    places[i] = line < args.lines && at < args.length ? line * args.length + at + 1 : 0;
    tile[slot] = places[i] ? keys[places[i] - 1] : (Key)$largest;
}
BARRIER;
u32 size = 1, gap = 1;
ROLLED for (u32 step = 0; step < args.steps; step++) {
    UNROLL for (int i = 0; i < EACH / 2; i++) {
        const u32 pair = i * THREADS + thread, low = 2 * pair - (pair & (gap - 1));
        const u32 high = low ^ (gap == size ? 2 * gap - 1 : gap);
        const Key a = tile[low], b = tile[high];
        tile[low] = a < b ? a : b;
        tile[high] = a < b ? b : a;
    }
    size <<= gap == 1;
    gap = gap == 1 ? size : gap / 2;
    BARRIER;
}
UNROLL for (int i = 0; i < EACH; i++) {
    if (places[i]) keys[places[i] - 1] = tile[i * THREADS + thread];
}"""

# Each thread bisects for where its few results start in a pair of runs, and merges from there.
_MERGE_RUNS = """\
const uidx share = block * THREADS + thread, line = divide(share, args.shares);
if (line < args.lines) {
    const uidx first = (share - line * args.shares.value) * EACH;
    const uidx start = first & ~(2 * args.run - 1), before = first - start;
    const uidx middle = min(args.run, args.length - start);
    const uidx end = min(2 * args.run, args.length - start);
    GLOBAL const Key *const pair = keys + line * args.length + start;
    uidx left = before - min(before, end - middle), most = min(before, middle);
    while (left < most) {
        const uidx taken = (left + most) / 2;
        if (pair[taken] <= pair[middle + before - taken - 1]) left = taken + 1; else most = taken;
    }
    uidx right = middle + before - left;
    for (uidx at = before; at < min(before + EACH, end); at++) {
        const bool from_left = right == end || (left < middle && pair[left] <= pair[right]);
        merged[line * args.length + start + at] = pair[from_left ? left++ : right++];
    }
}"""


def plan_order(loop: OrderLoop) -> list[GridLaunch]:
    lines, each = KeyLines(loop), tuning.KEYS_PER_THREAD
    keys, length, tile = lines.new_buffer(), lines.length, THREADS * each

    def source(name: str, **buffers: Buffer) -> KernelSource:
        kernel = KernelSource(f"lanewise_{name}")
        kernel.helpers += [f"typedef {ctype(lines.dtype)} Key;"]
        kernel.helpers += [f"enum {{ EACH = {each}, TILE = THREADS * EACH }};"]
        for role, buffer in buffers.items():
            kernel.pointer(role, buffer, "Key")
        kernel.counts(lines=lines.lines, length=length)
        kernel.reaches(2 * (lines.lines * length + tile))
        return kernel

    filling = lines.filling(keys)
    launches = [plan_map(filling.shape, writes_of(filling.stores), purpose="keys")]
    bits = (smaller(length, tile) - 1).bit_length()
    kernel, runs = source("sort_runs", keys=keys), ceil_div(length, tile)
    kernel.counts(run_bits=bits, steps=bits * (bits + 1) // 2)
    kernel.constant("runs", "Divisor", runs)
    body = fill(_SORT_RUNS, largest=f"{lines.dtype.max:#x}u")
    launches.append(kernel.launch("order: runs", ceil_div(lines.lines * runs << bits, tile), body))
    for level in range((runs - 1).bit_length()):
        kernel = source("merge_runs", keys=keys, merged=(keys := lines.new_buffer()))
        kernel.counts(run=tile << level)
        kernel.constant("shares", "Divisor", shares := ceil_div(length, each))
        blocks = ceil_div(lines.lines * shares, THREADS)
        launches.append(kernel.launch("order: merge", blocks, _MERGE_RUNS))
    reading = lines.reading(keys)
    return [*launches, plan_map(reading.shape, writes_of(reading.stores))]

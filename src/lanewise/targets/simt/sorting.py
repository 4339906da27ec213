"""A stable radix sort of rows by key, on just the bits that the keys need.

Each pass counts the digits of every tile, sums those counts, and then moves each tile's rows. No
step depends on the order in which blocks run, and none slows down when many keys are equal.
"""

from __future__ import annotations

from lanewise.core.sizes import larger
from lanewise.ir.expr import Buffer
from lanewise.ir.loops import Keys
from lanewise.lower.nest import ceil_div
from lanewise.lower.rewrites import NO_FAULT
from lanewise.targets.simt import tuning
from lanewise.targets.simt.expressions import ctype
from lanewise.targets.simt.kernel import THREADS, GridLaunch, KernelSource, fill, reporting
from lanewise.targets.simt.maps import plan_map
from lanewise.targets.simt.patch import Patch
from lanewise.targets.simt.space import GridSpace, Nest, PatchStore, dense

_DIGIT_BITS = 8  # at most, so that a block has a thread for each digit

_HELPERS = """\
typedef $key Key;
enum { DIGIT_BITS = $digit_bits, EACH = $each, TILE = THREADS * EACH, WARPS = THREADS / 32 };
#define DIGIT(key) ((u32)((key) >> args.shift) & (u32)(args.digits - 1))

// The sum of the values of all the block's earlier threads.
BLOCK_FUNCTION uidx sum_before(uidx value, LOCAL u64 *lanes, LOCAL uidx *warp_sums) {
    const u32 warp = THREAD_ID / 32;
    const uidx within_warp = (uidx)warp_running_sum(value, lanes);
    if (THREAD_ID % 32 == 31) warp_sums[warp] = within_warp;
    BARRIER;
    uidx sum = within_warp - value;
    UNROLL for (u32 other = 0; other < WARPS; other++) sum += other < warp ? warp_sums[other] : 0;
    BARRIER;
    return sum;
}"""

_COUNT_DIGITS = """\
SHARED u32 tally[THREADS];
tally[thread] = 0;
const uidx first = block * TILE + thread;
Key key[EACH];
$read
BARRIER;
UNROLL for (int i = 0; i < EACH; i++) {
    if (first + i * THREADS < args.count) INCREMENT(&tally[DIGIT(key[i])]);
}
BARRIER;
if (thread < args.digits) counts[thread * args.tiles + block] = tally[thread];"""
_READ_KEYS = """\
UNROLL for (int i = 0; i < EACH; i++) key[i] = keys[min(first + i * THREADS, args.count - 1)];"""
_MAKE_KEYS = """\
u8 bad = 0;
UNROLL for (int i = 0; i < EACH; i++) {
    const uidx row0 = min(first + i * THREADS, args.count - 1);
    $compute
    key[i] = $key;
    bad |= $fault;
}
UNROLL for (int i = 0; i < EACH; i++) {
    if (first + i * THREADS < args.count) keys[first + i * THREADS] = key[i];
}
$report"""

# A block for each digit turns its counts into the number of such keys in all earlier tiles.
_SUM_COUNTS = """\
SHARED u64 lanes[THREADS];
SHARED uidx warp_sums[WARPS];
GLOBAL Key *const own = counts + block * args.tiles;
const uidx share = (args.tiles + THREADS - 1) / THREADS;
const uidx first = min(thread * share, args.tiles), end = min(first + share, args.tiles);
uidx sum = 0;
for (uidx tile = first; tile < end; tile++) sum += own[tile];
sum = sum_before(sum, lanes, warp_sums);
for (uidx tile = first; tile < end; tile++) {
    const uidx count = own[tile];
    own[tile] = sum;
    sum += count;
}
if (thread == THREADS - 1) totals[block] = sum;"""

_MOVE_ROWS = """\
SHARED u64 lanes[THREADS];
SHARED uidx warp_sums[WARPS], shift_of[THREADS];
SHARED u16 seen[WARPS][THREADS];
SHARED Key in_order[TILE];
const u32 warp = thread / 32, lane = thread % 32;
const uidx first = block * TILE + warp * (32 * EACH) + lane, present = args.count - block * TILE;
Key key[EACH], row[EACH];
UNROLL for (int i = 0; i < EACH; i++) {
    const uidx at = first + i * 32;
    key[i] = at < args.count ? keys[at] : -1;  // sorts last, and is never written
    row[i] = at < args.count && args.shift ? rows[at] : (Key)at;
}
UNROLL for (int w = 0; w < WARPS; w++) seen[w][thread] = 0;
BARRIER;

// Rank each key among its warp's keys of the same digit.
u32 rank[EACH];
UNROLL for (int i = 0; i < EACH; i++) {
    const u32 digit = DIGIT(key[i]), peers = warp_peers(digit, DIGIT_BITS, lanes);
    const u32 earlier = seen[warp][digit], below = POPCOUNT(peers & ((1u << lane) - 1));
    rank[i] = earlier + below;
    WARP_BARRIER;
    if (below == 0) seen[warp][digit] = earlier + POPCOUNT(peers);
    WARP_BARRIER;
}
BARRIER;

// Each thread finds where one digit starts: in the tile, for each warp, and in the whole result.
u32 count = 0;
UNROLL for (int w = 0; w < WARPS; w++) count += seen[w][thread];
uidx total = 0, before = 0;
if (thread < args.digits && args.is_summed) {
    total = totals[thread];
    before = counts[thread * args.tiles + block];
} else if (thread < args.digits && args.tiles > 1) {
    UNROLL_BY(4) for (uidx tile = 0; tile < args.tiles; tile++) {
        before = tile == block ? total : before;
        total += counts[thread * args.tiles + tile];
    }
}
const uidx in_tile = sum_before(count, lanes, warp_sums);
const uidx in_all = sum_before(total, lanes, warp_sums);
shift_of[thread] = args.tiles > 1 ? in_all + before - in_tile : 0;
u32 next = in_tile;
UNROLL for (int w = 0; w < WARPS; w++) {
    const u32 in_warp = seen[w][thread];
    seen[w][thread] = next;
    next += in_warp;
}
BARRIER;

// Sort the tile in shared memory first, so that neighbouring threads write neighbouring words.
UNROLL for (int i = 0; i < EACH; i++) {
    rank[i] += seen[warp][DIGIT(key[i])];
    in_order[rank[i]] = key[i];
}
BARRIER;
uidx to[EACH];
UNROLL for (int i = 0; i < EACH; i++) {
    const u32 slot = i * THREADS + thread;
    to[i] = shift_of[DIGIT(in_order[slot])] + slot;
    if (slot < present) moved_keys[to[i]] = in_order[slot];
}
BARRIER;
UNROLL for (int i = 0; i < EACH; i++) in_order[rank[i]] = row[i];
BARRIER;
UNROLL for (int i = 0; i < EACH; i++) {
    const u32 slot = i * THREADS + thread;
    if (slot < present) moved_rows[to[i]] = in_order[slot];
}"""

_FIND_STARTS = """\
const uidx group = block * THREADS + thread;
if (group <= args.size) {
    uidx low = 0, high = args.count;
    while (low < high) {
        const uidx middle = (low + high) / 2;
        if ((uidx)keys[middle] < group) low = middle + 1; else high = middle;
    }
    starts[group] = low;
}"""

_MARK_LAST = """\
const uidx at = block * THREADS + thread;
if (at < args.count) is_last[rows[at]] = at + 1 == args.count || keys[at + 1] != keys[at];"""


def plan_keys(keys: Keys, stored: Buffer) -> GridLaunch:
    """Put the keys in scratch, where they cannot change after they have been checked."""
    writes = [PatchStore(dense(stored, keys.key.dtype), keys.key)]
    fault = None if keys.fault is NO_FAULT else keys.fault
    return plan_map((keys.count,), writes, fault=fault, purpose="keys")


def plan_sort(keys: Keys, stored: Buffer, order: Buffer) -> tuple[list[GridLaunch], Buffer]:
    """Launches that do as `plan_keys` and fill `order`, and the buffer of sorted keys."""
    size, tiles = keys.key.dtype.size, ceil_div(keys.count, THREADS * tuning.KEYS_PER_THREAD)
    bits = larger(keys.size.bit_length(), 1)
    passes = int(ceil_div(bits, _DIGIT_BITS))
    digit_bits = ceil_div(bits, passes)
    digits, is_summed = 1 << digit_bits, tiles > tuning.FEW_TILES
    launches = [] if tiles > 1 else [plan_keys(keys, stored)]  # a single tile counts for itself
    current = rows = stored  # the first pass numbers the rows itself
    for done in range(passes):
        numbers = {"shift": done * digit_bits, "digits": digits, "tiles": tiles}
        counts, totals = Buffer(digits * tiles * size), Buffer(digits * size)
        if tiles > 1:
            launches.append(_counting(keys, current, counts, numbers, makes_keys=not done))
        if is_summed:
            summed = {"counts": counts, "totals": totals}
            launches.append(_launch("sum_counts", _SUM_COUNTS, digits, keys, summed, numbers))
        buffers = {"keys": current, "rows": rows, "counts": counts, "totals": totals}
        current = Buffer(keys.count * size)
        rows = order if done == passes - 1 else Buffer(keys.count * size)
        buffers |= {"moved_keys": current, "moved_rows": rows}
        numbers["is_summed"] = is_summed
        launches.append(_launch("move_rows", _MOVE_ROWS, tiles, keys, buffers, numbers))
    return launches, current


def _counting(
    keys: Keys, stored: Buffer, counts: Buffer, numbers: dict[str, int], makes_keys: bool
) -> GridLaunch:
    kernel = _kernel("count_digits", keys, {"keys": stored, "counts": counts}, numbers)
    read = _READ_KEYS
    if makes_keys:
        space = GridSpace()
        key, fault = space.abstract([keys.key, keys.fault])
        rows = Nest(kernel, "row", space.axes((keys.count,), [0]))
        compute, _, names = Patch(kernel, space, [rows]).compute([key, fault])
        report = reporting(kernel) if keys.fault is not NO_FAULT else ""
        read = fill(_MAKE_KEYS, compute=compute, key=names[key], fault=names[fault], report=report)
    strategy = "sort: keys and count digits" if makes_keys else "sort: count digits"
    return kernel.launch(strategy, numbers["tiles"], fill(_COUNT_DIGITS, read=read))


def plan_starts(keys: Keys, in_order: Buffer, starts: Buffer) -> GridLaunch:
    buffers = {"keys": in_order, "starts": starts}
    return _launch("find_starts", _FIND_STARTS, ceil_div(keys.size + 1, THREADS), keys, buffers, {})


def plan_last_rows(keys: Keys, in_order: Buffer, order: Buffer, is_last: Buffer) -> GridLaunch:
    """Set a word for each row, to whether it is the last with its key."""
    buffers = {"keys": in_order, "rows": order, "is_last": is_last}
    return _launch("mark_last_rows", _MARK_LAST, ceil_div(keys.count, THREADS), keys, buffers, {})


def _launch(
    name: str,
    body: str,
    blocks: int,
    keys: Keys,
    buffers: dict[str, Buffer],
    numbers: dict[str, int],
) -> GridLaunch:
    kernel = _kernel(name, keys, buffers, numbers)
    return kernel.launch(f"sort: {name.replace('_', ' ')}", blocks, body)


def _kernel(
    name: str, keys: Keys, buffers: dict[str, Buffer], numbers: dict[str, int]
) -> KernelSource:
    kernel = KernelSource(f"lanewise_{name}")
    for role, buffer in buffers.items():
        kernel.pointer(role, buffer, "Key")
    kernel.counts(count=keys.count, size=keys.size, **numbers)
    key, each = ctype(keys.key.dtype), tuning.KEYS_PER_THREAD
    kernel.helpers.append(fill(_HELPERS, key=key, each=each, digit_bits=_DIGIT_BITS))
    return kernel

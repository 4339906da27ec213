"""A stable radix sort of rows by key, on just the bits that the keys need.

Each pass counts the digits of every tile, sums those counts, and then moves each tile's rows. No
step depends on the order in which blocks run, and none slows down when many keys are equal.
"""

from __future__ import annotations

from lanewise.core.sizes import larger
from lanewise.ir.expr import Buffer
from lanewise.ir.loops import Keys
from lanewise.lower.nest import ceil_div
from lanewise.targets.simt.expressions import ctype
from lanewise.targets.simt.kernel import THREADS, GridLaunch, KernelSource, fill

_DIGIT_BITS = 8  # at most, so that a block has a thread for each digit
_KEYS_PER_THREAD = 8
_TILE = THREADS * _KEYS_PER_THREAD

_HELPERS = """\
typedef $key Key;
enum { EACH = $each, TILE = THREADS * EACH, WARPS = THREADS / 32 };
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
UNROLL for (int i = 0; i < EACH; i++) key[i] = keys[min(first + i * THREADS, args.count - 1)];
BARRIER;
UNROLL for (int i = 0; i < EACH; i++) {
    if (first + i * THREADS < args.count) INCREMENT(&tally[DIGIT(key[i])]);
}
BARRIER;
if (thread < args.digits) counts[thread * args.tiles + block] = tally[thread];"""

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
    const u32 digit = DIGIT(key[i]), peers = warp_peers(digit, lanes);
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
const bool counted = args.tiles > 1 && thread < args.digits;
const uidx in_tile = sum_before(count, lanes, warp_sums);
const uidx in_all = sum_before(counted ? (uidx)totals[thread] : 0, lanes, warp_sums);
shift_of[thread] = counted ? in_all + counts[thread * args.tiles + block] - in_tile : 0;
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


def plan_sort(keys: Keys, unsorted: Buffer, order: Buffer) -> tuple[list[GridLaunch], Buffer]:
    """Launches that fill `order` from the keys in `unsorted`, and the buffer of sorted keys."""
    size, tiles = keys.key.dtype.size, ceil_div(keys.count, _TILE)
    bits = larger(keys.size.bit_length(), 1)
    passes = int(ceil_div(bits, _DIGIT_BITS))
    digit_bits = ceil_div(bits, passes)
    digits, launches = 1 << digit_bits, []
    current = rows = unsorted  # the first pass numbers the rows itself
    for done in range(passes):
        numbers = {"shift": done * digit_bits, "digits": digits, "tiles": tiles}
        counts, totals = Buffer(digits * tiles * size), Buffer(digits * size)
        if tiles > 1:  # a single tile counts for itself
            counted, summed = (
                {"keys": current, "counts": counts},
                {"counts": counts, "totals": totals},
            )
            launches += [
                _launch("count_digits", _COUNT_DIGITS, tiles, keys, counted, numbers),
                _launch("sum_counts", _SUM_COUNTS, digits, keys, summed, numbers),
            ]
        buffers = {"keys": current, "rows": rows, "counts": counts, "totals": totals}
        current = Buffer(keys.count * size)
        rows = order if done == passes - 1 else Buffer(keys.count * size)
        buffers |= {"moved_keys": current, "moved_rows": rows}
        launches.append(_launch("move_rows", _MOVE_ROWS, tiles, keys, buffers, numbers))
    return launches, current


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
    kernel = KernelSource(f"lanewise_{name}")
    for role, buffer in buffers.items():
        kernel.pointer(role, buffer, "Key")
    kernel.counts(count=keys.count, size=keys.size, **numbers)
    kernel.helpers.append(fill(_HELPERS, key=ctype(keys.key.dtype), each=_KEYS_PER_THREAD))
    return kernel.launch(f"sort: {name.replace('_', ' ')}", blocks, body)

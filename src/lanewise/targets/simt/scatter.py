"""Overwrites rows by key. An integer maximum elects the last of equal keys, which alone writes."""

from __future__ import annotations

from lanewise.core.dtypes import INT64
from lanewise.ir.expr import Access, Buffer, const, load, position, scalar
from lanewise.ir.loops import ScatterLoop
from lanewise.plan.nest import ceil_div
from lanewise.targets.simt.expressions import ctype
from lanewise.targets.simt.kernel import THREADS, Kernel, Launch, Residues, fill
from lanewise.targets.simt.maps import plan_map
from lanewise.targets.simt.space import Write, dense

_WORDS_PER_SECTOR = 8  # a scattered word costs as much to write as this many dense ones

# The last rows go first, and a row defers to the next, so that a crowded key draws few atomics.
_ELECT = """\
const uidx from_end = block * THREADS + thread;
if (from_end < args.count) {
    const uidx row = args.count - 1 - from_end;
    const $key key = keys[row];
    if (from_end == 0 || keys[row + 1] != key) RAISE_TO(&winners[key], ($key)row);
}"""


def plan_scatter(loop: ScatterLoop, keys: Buffer, residues: Residues) -> list[Launch]:
    """`keys` holds the loop's keys, already checked."""
    count, size, dtype = loop.keys.count, loop.keys.size, loop.keys.key.dtype
    winners, still = Buffer((size + 1) * dtype.size), (0,) * len(loop.row)

    if size <= count * _WORDS_PER_SECTOR:
        extent, place = size + 1, dense(winners, dtype)
    else:
        jumping = Access(winners, 0, (0,), (dtype.size,))
        extent, place = count, load(jumping, dtype, (dense(keys, dtype).convert(INT64),))
    reset = plan_map((extent,), [Write(place, const(0, dtype))], residues, purpose="reset")

    kernel = Kernel("lanewise_elect")
    kernel.pointer("keys", keys, ctype(dtype))
    kernel.pointer("winners", winners, ctype(dtype))
    kernel.counts(count=count)
    body = fill(_ELECT, key=ctype(dtype))
    elect = kernel.launch("scatter: elect the last rows", ceil_div(count, THREADS), body)

    key = dense(keys, dtype, 1 + len(still)).convert(INT64)
    winner = load(Access(winners, 0, (0, *still), (dtype.size,)), dtype, (key,))
    wins = winner.convert(INT64).eq(position((1, *still))) & (key < scalar(size, INT64))
    target, value = loop.store
    by_key = target._replace(strides=(0, *target.strides[1:]), jumps=(target.strides[0],))
    write = Write(load(by_key, value.dtype, (key,)), value)
    return [
        reset,
        elect,
        plan_map((count, *loop.row), [write], residues, guard=wins, purpose="scatter"),
    ]

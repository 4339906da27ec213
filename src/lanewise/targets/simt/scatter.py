"""Overwrites rows by key. The last of equal keys is found first, and it alone writes."""

from __future__ import annotations

from lanewise.core.dtypes import INT64
from lanewise.core.sizes import larger
from lanewise.ir.expr import Access, Buffer, Expr, const, load, position, scalar
from lanewise.ir.loops import Keys, ScatterLoop
from lanewise.lower.nest import ceil_div
from lanewise.targets.simt import tuning
from lanewise.targets.simt.expressions import ctype
from lanewise.targets.simt.kernel import THREADS, GridLaunch, KernelSource, fill
from lanewise.targets.simt.maps import plan_map
from lanewise.targets.simt.sorting import plan_keys, plan_last_rows, plan_sort
from lanewise.targets.simt.space import PatchStore, dense

_FREE_SLOTS = 1 << 20

# The last rows go first, and a row defers to the next, so that a crowded key draws few atomics.
_ELECT = """\
const uidx from_end = block * THREADS + thread;
if (from_end < args.count) {
    const uidx row = args.count - 1 - from_end;
    const $key key = keys[row];
    if (from_end == 0 || keys[row + 1] != key) RAISE_TO(&winners[key], ($key)row);
}"""


def plan_scatter(loop: ScatterLoop) -> list[GridLaunch]:
    keys, rank = loop.keys, 1 + len(loop.row)
    stored = Buffer(keys.count * keys.key.dtype.size)
    key = dense(stored, keys.key.dtype, rank).convert(INT64)
    if keys.size <= larger(keys.count * tuning.SLOTS_PER_ROW, _FREE_SLOTS):
        launches, wins = _by_election(keys, stored, key, rank)
    else:
        launches, wins = _by_sorting(keys, stored, rank)
    target, value = loop.store
    by_key = target._replace(strides=(0, *target.strides[1:]), jumps=(target.strides[0],))
    writes = [PatchStore(load(by_key, value.dtype, (key,)), value)]
    guard, shape = wins & (key < scalar(keys.size, INT64)), (keys.count, *loop.row)
    return [*launches, plan_map(shape, writes, guard=guard, purpose="scatter")]


def _by_election(keys: Keys, stored: Buffer, key: Expr, rank: int) -> tuple[list[GridLaunch], Expr]:
    dtype = keys.key.dtype
    winners = Buffer((keys.size + 1) * dtype.size)
    zeros = [PatchStore(dense(winners, dtype), const(0, dtype))]
    reset = plan_map((keys.size + 1,), zeros, purpose="reset")
    kernel = KernelSource("lanewise_elect")
    kernel.pointer("keys", stored, ctype(dtype))
    kernel.pointer("winners", winners, ctype(dtype))
    kernel.counts(count=keys.count)
    body = fill(_ELECT, key=ctype(dtype))
    elect = kernel.launch("scatter: elect the last rows", ceil_div(keys.count, THREADS), body)
    winner = load(Access(winners, 0, (0,) * rank, (dtype.size,)), dtype, (key,))
    launches = [plan_keys(keys, stored), reset, elect]
    return launches, winner.convert(INT64).eq(position((1, *[0] * (rank - 1))))


def _by_sorting(keys: Keys, stored: Buffer, rank: int) -> tuple[list[GridLaunch], Expr]:
    dtype = keys.key.dtype
    order, is_last = (Buffer(keys.count * dtype.size) for _ in range(2))
    passes, in_order = plan_sort(keys, stored, order)
    marking = plan_last_rows(keys, in_order, order, is_last)
    return [*passes, marking], dense(is_last, dtype, rank).ne(0)

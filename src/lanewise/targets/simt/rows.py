"""One kernel for the loops of some Rows. A team of threads takes each row through all of them,
and so finds it in the cache after the first. The order of a sum follows from the row alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.core.sizes import smaller
from lanewise.ir.expr import Expr
from lanewise.ir.loops import ReduceLoop
from lanewise.ir.reducer import Reducer
from lanewise.lower.nest import Axis, alignment_of, ceil_div, floor_power_of_two, points
from lanewise.lower.rows import Member, Rows
from lanewise.targets.simt import tuning
from lanewise.targets.simt.expressions import reducer_functions, shuffled_down, words_of
from lanewise.targets.simt.fold import state_bytes, taking_vectors
from lanewise.targets.simt.kernel import THREADS, GridLaunch, KernelSource, fill
from lanewise.targets.simt.patch import Patch
from lanewise.targets.simt.space import GridSpace, Nest, PatchStore, numbers_in, writes_of

_MOST_STATE_BYTES = 96  # for each thread, in shared memory
_LONGEST_ROUND = 1 << 16

_ROWS = """\
const u32 team = 1u << args.team_bits, member = thread & (team - 1);
const uidx claimed = block * (THREADS >> args.team_bits) + (thread >> args.team_bits);
const uidx row = min(claimed, args.rows - 1), steps = claimed < args.rows ? args.steps : 0;
$locate
$loops"""

_MAP = """\
UNROLL_BY(2) for (uidx at = member; at < steps; at += team) {
    $write
}"""

_ONCE = """\
if (member == 0 && steps) {
    $write
}"""

_REDUCE = """\
SHARED State$tag passed$tag[THREADS];
{
    State$tag state = identity$tag();
    ROLLED for (uidx at = member; at < steps;) {
        Block$tag partial = start$tag();
        const uidx end = min(steps, at + ($round << args.team_bits));
        UNROLL_BY(2) for (; at < end; at += team) {
            $take
        }
        state = merge$tag(state, widen$tag(partial));
    }
    u32 gap = team / 2;
    for (; gap >= SHUFFLE_WIDTH; gap /= 2) {
        if (member >= gap && member < 2 * gap) passed$tag[thread] = state;
        BARRIER;
        if (member < gap) state = merge$tag(state, passed$tag[thread + gap]);
    }
    for (; SHUFFLE_WIDTH > 1 && gap; gap /= 2) {
        State$tag other;
        $shuffles
        state = merge$tag(state, other);
    }
    $finish
}"""


class _RowLoop(NamedTuple):
    writes: list[PatchStore]
    inputs: Sequence[Expr]
    reducer: Reducer | None
    is_whole: bool  # it visits every point, and not each row once


def fits_a_team(rows: Rows) -> bool:
    def is_plain(loop: Member) -> bool:
        if rows.is_across(loop):
            return False
        is_whole, once = loop.shape == rows.shape, rows.result_shape(loop) == rows.one_for_each
        return is_whole and once if isinstance(loop, ReduceLoop) else is_whole or once

    states = sum(state_bytes(x.reducer) for x in rows.loops if isinstance(x, ReduceLoop))
    length = math.prod(rows.shape[axis] for axis in rows.along)
    is_dense = rows.fastest in rows.along and length <= tuning.LONGEST_FUSED_ROW
    return is_dense and states <= _MOST_STATE_BYTES and all(map(is_plain, rows.loops))


def plan_rows(rows: Rows) -> GridLaunch:
    space, loops = GridSpace(), []
    for each in rows.loops:
        inputs, reducer = (
            (each.inputs, each.reducer) if isinstance(each, ReduceLoop) else ((), None)
        )
        writes = space.abstract_writes(writes_of(each.stores))
        loops.append(_RowLoop(writes, space.abstract(inputs), reducer, each.shape == rows.shape))
    numbers = numbers_in(
        x for loop in loops for roots in (loop.inputs, *loop.writes) for x in roots
    )
    kept, along = (
        space.padded(space.normal_axes(rows.shape, axes, numbers))
        for axes in (rows.axes, rows.along)
    )
    lanes = int(alignment_of(space.lanes(numbers, along[-1]), along[-1].extent))
    steps = points(along) // lanes
    team = smaller(floor_power_of_two(steps // tuning.STEPS_IN_A_FUSED_ROW), THREADS)

    kernel = KernelSource("lanewise_rows")
    kernel.counts(rows=points(kept), steps=steps, team_bits=team.bit_length() - 1)
    outer, inner = Nest(kernel, "kept", kept), Nest(kernel, "along", along)
    whole = Patch(kernel, space, [outer, inner], Axis(lanes, along[-1].strides))
    single, locate = Patch(kernel, space, [outer]), inner.locate(f"at * {lanes}")

    def code(tag: int, loop: _RowLoop) -> str:
        reducer = loop.reducer
        if reducer is None and loop.is_whole:
            return fill(_MAP, write=whole.write(loop.writes, locate=locate))
        if reducer is None:
            return fill(_ONCE, write=single.write(loop.writes))
        reducer = taking_vectors(reducer)
        kernel.helpers += reducer_functions(reducer, str(tag))
        before, within, names = whole.compute(loop.inputs)
        within.append(f"partial = take{tag}(partial, {', '.join(names[x] for x in loop.inputs)});")
        return fill(
            _REDUCE,
            tag=tag,
            round=min(reducer.limit or _LONGEST_ROUND, _LONGEST_ROUND) // lanes,
            take=[*locate, *before, *whole.at_each_point(within)],
            shuffles=shuffled_down("state", reducer),
            finish=fill(_ONCE, write=single.write(loop.writes, words_of("state", reducer.state))),
        )

    stages = "\nGLOBAL_BARRIER;\n".join(code(*each) for each in enumerate(loops))
    body = fill(_ROWS, locate=outer.locate("row"), loops=stages)
    return kernel.launch("fused rows", ceil_div(points(kept) * team, THREADS), body)

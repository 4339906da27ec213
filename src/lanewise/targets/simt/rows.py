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
from lanewise.targets.simt.patch import Flight, Patch
from lanewise.targets.simt.space import GridSpace, Nest, PatchStore, numbers_in, writes_of

_MOST_STATE_BYTES = 96  # for each thread, in shared memory
_LONGEST_ROUND = 1 << 16

_ROWS = """\
// With the team compiled in, the loads of a flight share one address register.
const u32 team = $team, member = thread % team;
const uidx claimed = block * (THREADS / team) + thread / team;
const uidx row = min(claimed, args.rows - 1), steps = claimed < args.rows ? args.steps : 0;
$locate
$loops"""

_MAP = """\
ROLLED for (uidx first = member; first < steps; first += $copies * team) {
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
    ROLLED for (uidx first = member; first < steps;) {
        Block$tag partial = start$tag();
        const uidx end = min(steps, first + $round * team);
        ROLLED for (; first < end; first += $copies * team) {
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
    step_bytes = lanes * space.widest(numbers, along[-1])
    least = max(tuning.STEPS_IN_A_FUSED_ROW, tuning.BYTES_IN_FLIGHT // step_bytes)
    team = int(smaller(floor_power_of_two(steps // least), THREADS))

    kernel = KernelSource("lanewise_rows")
    kernel.counts(rows=points(kept), steps=steps)
    outer, inner = Nest(kernel, "kept", kept), Nest(kernel, "along", along, space.in_order(along))
    whole = Patch(kernel, space, [outer, inner], Axis(lanes, along[-1].strides))
    single = Patch(kernel, space, [outer])

    def flight_of(copies: int) -> Flight:
        at = "const uidx at = first + u * team;"
        return Flight(inner, f"at * {lanes}", copies, at, "at < steps")

    def code(tag: int, loop: _RowLoop) -> str:
        reducer = loop.reducer
        if reducer is None and loop.is_whole:
            flight = flight_of(whole.copies_for([value for _, value in loop.writes]))
            return fill(_MAP, copies=flight.copies, write=whole.write(loop.writes, flight=flight))
        if reducer is None:
            return fill(_ONCE, write=single.write(loop.writes))
        reducer = taking_vectors(reducer)
        kernel.helpers += reducer_functions(reducer, str(tag))
        longest = floor_power_of_two(min(reducer.limit or _LONGEST_ROUND, _LONGEST_ROUND) // lanes)
        flight = flight_of(min(whole.copies_for(loop.inputs), longest))
        before, within, names = whole.compute(loop.inputs, flight=flight)
        within.append(f"partial = take{tag}(partial, {', '.join(names[x] for x in loop.inputs)});")
        return fill(
            _REDUCE,
            tag=tag,
            round=longest,
            copies=flight.copies,
            take=[*flight.fetching(), *flight.each([*before, *whole.at_each_point(within)])],
            shuffles=shuffled_down("state", reducer),
            finish=fill(_ONCE, write=single.write(loop.writes, words_of("state", reducer.state))),
        )

    stages = "\nGLOBAL_BARRIER;\n".join(code(*each) for each in enumerate(loops))
    body = fill(_ROWS, team=team, locate=outer.locate("row"), loops=stages)
    return kernel.launch("fused rows", ceil_div(points(kept) * team, THREADS), body)

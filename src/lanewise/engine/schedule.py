"""Turns a trace into loops: where each result lands, what is needed, and what shares a pass."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace

from lanewise.core.shapes import common_order
from lanewise.core.spec import ArraySpec
from lanewise.engine.trace import Stage, Trace, moving_strides
from lanewise.engine.traced import Traced
from lanewise.ir.expr import Access, Buffer, substitute
from lanewise.ir.loops import (
    CheckLoop,
    Loop,
    MapLoop,
    ReduceLoop,
    ScatterLoop,
    SegmentLoop,
    SortLoop,
    Store,
    buffers_read,
    can_write_in_place,
)
from lanewise.ir.numerics import swap_bytes
from lanewise.ir.reducer import product

MAX_SHARED_PASS = 8  # results of one loop; more would no longer fit in registers


def into_new_arrays(trace: Trace, results: Sequence[Traced]) -> tuple[list[Buffer], list[Loop]]:
    """The buffers that will hold `results`, laid out as `trace.spec_for` says, and the loops."""
    buffers: list[Buffer] = []
    for value in results:
        buffers.append(_in_memory(trace, value, taken=buffers).expr.attr.buffer)
    needed = _needed(trace.producers[buffer] for buffer in buffers)
    checks = [
        check
        for _, enforcer, check in trace.index_rules
        if not (enforcer in needed and _reports_faults(enforcer))
    ]
    return buffers, loops_for(trace, [*needed, *checks])


def into_out(
    trace: Trace, value: Traced, spec: ArraySpec, out: Buffer, overlapping: Collection[Buffer]
) -> list[Loop]:
    """Loops that write `value` to the caller's memory, once every index has been checked."""
    target = Access(out, 0, moving_strides(spec.shape, spec.strides))
    held = _in_memory(trace, value)
    stage = trace.producers[held.expr.attr.buffer]
    direct = stage.emit(target)
    if not spec.swapped and all(
        buffers_read(loop).isdisjoint(overlapping) and can_write_in_place(loop, out)
        for loop in direct
    ):
        before, writes = list(stage.needs), list(direct)
    else:
        stored = swap_bytes(held.expr) if spec.swapped else held.expr
        before = [stage]
        writes = [MapLoop(spec.shape, (Store(target, stored),))] if spec.size else []
    return loops_for(trace, [*before, *(check for _, _, check in trace.index_rules)]) + writes


def loops_for(trace: Trace, wanted: Iterable[Stage]) -> list[Loop]:
    needed = _needed(wanted)
    passes: list[list[Loop]] = []
    open_passes: dict[Hashable, list[Loop]] = {}
    # Checks lead their level, so that a bad index costs as little as it can.
    for stage in sorted(trace.stages, key=lambda each: (each.level, bool(each.targets))):
        for loop in stage.loops if stage in needed else ():
            key = (stage.level, _pass_key(loop) if len(stage.loops) == 1 else object())
            if key not in open_passes or len(open_passes[key]) == MAX_SHARED_PASS:
                passes.append([])
                open_passes[key] = passes[-1]
            open_passes[key].append(loop)
    return [_joined(loops) for loops in passes]


def _in_memory(trace: Trace, value: Traced, taken: Collection[Buffer] = ()) -> Traced:
    """`value` as the whole of a buffer of its own, which a stage may have written already."""
    expr, spec = value.expr, trace.spec_for(value)
    if expr.op == "load" and expr.attr.buffer in trace.producers:
        buffer = expr.attr.buffer
        whole = Access(buffer, 0, moving_strides(spec.shape, spec.strides))
        written = trace.producers[buffer].targets
        if expr.attr == whole in written and buffer.nbytes == spec.nbytes and buffer not in taken:
            return value
    return trace.stored(value)


def _needed(wanted: Iterable[Stage]) -> set[Stage]:
    needed: set[Stage] = set()
    waiting = list(wanted)
    while waiting:
        stage = waiting.pop()
        if stage not in needed:
            needed.add(stage)
            waiting += stage.needs
    return needed


def _reports_faults(stage: Stage) -> bool:
    return any(
        isinstance(loop, ScatterLoop | SortLoop | CheckLoop)
        or (isinstance(loop, SegmentLoop) and loop.groups is None)
        for loop in stage.loops
    )


def _pass_key(loop: Loop) -> Hashable:
    if isinstance(loop, ReduceLoop):
        return "reduce", loop.shape, loop.axes
    if isinstance(loop, MapLoop):
        return "map", loop.shape, common_order(loop.shape, [loop.stores[0].target.strides])
    return object()


def _joined(loops: list[Loop]) -> Loop:
    if len(loops) == 1:
        return loops[0]
    maps = [loop for loop in loops if isinstance(loop, MapLoop)]
    if maps:
        return replace(maps[0], stores=tuple(store for loop in maps for store in loop.stores))
    reductions = [loop for loop in loops if isinstance(loop, ReduceLoop)]
    reducer = product(*(loop.reducer for loop in reductions))
    words = iter(reducer.state)
    stores = []
    for loop in reductions:
        renamed = {word: next(words) for word in loop.reducer.state}
        stores += [Store(to, *substitute([value], renamed)) for to, value in loop.stores]
    inputs = tuple(value for loop in reductions for value in loop.inputs)
    return replace(reductions[0], reducer=reducer, inputs=inputs, stores=tuple(stores))

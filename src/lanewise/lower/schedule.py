"""From stages to loops: where each result lands, what is needed, and what shares a pass."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from lanewise.core.shapes import common_order
from lanewise.core.spec import ArraySpec
from lanewise.ir.expr import Access, Buffer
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
    stores_of,
)
from lanewise.ir.numerics import swap_bytes
from lanewise.ir.reducer import product
from lanewise.lower.lowering import Lowering, Stage, moving_strides
from lanewise.lower.rewrites import bound, without_repeated_checks
from lanewise.lower.values import Value

MAX_SHARED_PASS = 8  # results of one loop; more would no longer fit in registers


def into_new_arrays(
    lowering: Lowering, results: Sequence[Value]
) -> tuple[list[Buffer], list[Loop]]:
    """The buffers that will hold `results`, laid out as `lowering.spec_for` says, and the loops."""
    buffers: list[Buffer] = []
    for value in results:
        buffers.append(_in_memory(lowering, value, taken=buffers).expr.attr.buffer)
    needed = _needed(lowering.producers[buffer] for buffer in buffers)
    checks = [
        check
        for _, enforcer, check in lowering.rules
        if not (enforcer in needed and _reports_faults(enforcer))
    ]
    return buffers, without_repeated_checks(
        loops_for(lowering, [*needed, *checks, *lowering.doubts])
    )


def into_out(
    lowering: Lowering, value: Value, spec: ArraySpec, out: Buffer, overlapping: Collection[Buffer]
) -> list[Loop]:
    """Loops that write `value` to the caller's memory, once every index has been checked."""
    target = Access(out, 0, moving_strides(spec.shape, spec.strides))
    held = _in_memory(lowering, value)
    stage = lowering.producers[held.expr.attr.buffer]
    direct = stage.emit(target)
    if not (spec.swapped or stage in _needed(lowering.doubts)) and all(
        buffers_read(loop).isdisjoint(overlapping) and can_write_in_place(loop, out)
        for loop in direct
    ):
        before, writes = list(stage.needs), list(direct)
    else:
        stored = swap_bytes(held.expr) if spec.swapped else held.expr
        before = [stage]
        writes = [MapLoop(spec.shape, (Store(target, stored),))] if spec.size else []
    return without_repeated_checks(loops_for(lowering, [*before, *lowering.checks]) + writes)


class Target(NamedTuple):
    spec: ArraySpec
    buffer: Buffer
    is_read: bool  # some input is this memory, or a part of it


def into_targets(
    lowering: Lowering,
    values: Sequence[Value],
    targets: Sequence[Target],
    overlapping: Collection[Buffer],
) -> tuple[list[Buffer], list[Loop]]:
    """Loops that write each value to its target as if all inputs had been read first, and the
    buffers by which they know the targets. `overlapping` are the inputs that meet one unevenly."""
    buffers: list[Buffer] = []
    early, late = lowering.checks, dict[Stage, Value]()
    for value, (spec, buffer, is_read) in zip(values, targets, strict=True):
        if not is_read and _is_whole(lowering, value, spec, buffers):
            buffers.append(value.expr.attr.buffer)
            early.append(lowering.producers[buffers[-1]])
            continue
        buffers.append(buffer)
        stage = _writing(
            lowering, value, Access(buffer, 0, moving_strides(spec.shape, spec.strides))
        )
        if is_read:
            late[stage] = value
        else:
            early.append(stage)

    changing = {*overlapping, *(stage.targets[0].buffer for stage in late)}

    def is_safe(loop: Loop) -> bool:
        own = [store.target.buffer for store in stores_of(loop)]
        return all(
            each in own and can_write_in_place(loop, each) for each in buffers_read(loop) & changing
        )

    last = [loop for stage in late for loop in stage.loops]
    together = 0 < len(late) == len(last) <= MAX_SHARED_PASS
    if together and all(_can_share(last[0], x) for x in last) and is_safe(_joined(last)):
        for stage in list(early):
            is_write = stage.targets and stage.targets[0].buffer not in lowering.producers
            wider = [*last, *stage.loops]
            fits = is_write and len(wider) == len(last) + 1 <= MAX_SHARED_PASS
            if fits and _can_share(last[0], wider[-1]) and is_safe(_joined(wider)):
                early.remove(stage)
                early, last = [*early, *stage.needs], wider
        writes, last = list(late), [_joined(last)]
    else:
        writes = [
            stage
            if all(map(is_safe, stage.loops))
            else _writing(lowering, lowering.stored(value), stage.targets[0])
            for stage, value in late.items()
        ]
        last = [loop for stage in writes for loop in stage.loops]
    early += [need for stage in writes for need in stage.needs]
    return buffers, without_repeated_checks(loops_for(lowering, early) + last)


def _writing(lowering: Lowering, value: Value, target: Access) -> Stage:
    return lowering.add_stage(lambda x: [MapLoop(value.shape, (Store(x, value.expr),))], (target,))


def loops_for(lowering: Lowering, wanted: Iterable[Stage]) -> list[Loop]:
    needed = _needed(wanted)
    stages = [stage for stage in lowering.stages if stage in needed]
    # Checks lead their level, so that a bad index costs as little as it can.
    stages.sort(key=lambda stage: (stage.level, bool(stage.targets)))
    passes: list[list[Loop]] = []
    for _, level in groupby(stages, key=lambda stage: stage.level):
        with_room: list[list[Loop]] = []
        for stage in level:
            if len(stage.loops) != 1:
                passes += [[loop] for loop in stage.loops]
                continue
            (loop,) = stage.loops
            shared = next((each for each in with_room if _can_share(each[0], loop)), None)
            if shared is None:
                passes.append(shared := [])
                with_room.append(shared)
            shared.append(loop)
            with_room = [each for each in with_room if len(each) < MAX_SHARED_PASS]
    return [_joined(loops) for loops in passes]


def _in_memory(lowering: Lowering, value: Value, taken: Collection[Buffer] = ()) -> Value:
    """`value` as the whole of a buffer of its own, which a stage may have written already."""
    is_whole = _is_whole(lowering, value, lowering.spec_for(value), taken)
    return value if is_whole else lowering.stored(value)


def _is_whole(lowering: Lowering, value: Value, spec: ArraySpec, taken: Collection[Buffer]) -> bool:
    """Whether a stage writes just `value`, as `spec` lays it out, to a buffer that is not taken."""
    if value.expr.op != "load" or (buffer := value.expr.attr.buffer) not in lowering.producers:
        return False
    whole = Access(buffer, 0, moving_strides(spec.shape, spec.strides))
    written = lowering.producers[buffer].targets
    return (
        value.expr.attr == whole in written and buffer.nbytes == spec.nbytes and buffer not in taken
    )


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


def _can_share(first: Loop, second: Loop) -> bool:
    if isinstance(first, ReduceLoop) and isinstance(second, ReduceLoop):
        return (first.axes, first.shape) == (second.axes, second.shape)
    if isinstance(first, MapLoop) and isinstance(second, MapLoop):
        return first.shape == second.shape and _order_of(first) == _order_of(second)
    if isinstance(first, SegmentLoop) and isinstance(second, SegmentLoop):
        return (
            first.keys.key is second.keys.key
            and (first.row, first.groups) == (second.row, second.groups)
            and all(map(_is_exact, (first, second)))
        )
    return False


def _is_exact(loop: SegmentLoop) -> bool:
    """A larger state may get another strategy, which would change the bits of a float."""
    return not (loop.in_place or any(word.dtype.is_float for word in loop.reducer.state))


def _order_of(loop: MapLoop) -> tuple[int, ...]:
    return common_order(loop.shape, [loop.stores[0].target.strides])


def _joined(loops: list[Loop]) -> Loop:
    if len(loops) == 1:
        return loops[0]
    maps = [loop for loop in loops if isinstance(loop, MapLoop)]
    if maps:
        return replace(maps[0], stores=tuple(store for loop in maps for store in loop.stores))
    reductions = [loop for loop in loops if isinstance(loop, ReduceLoop | SegmentLoop)]
    reducer = product(*(loop.reducer for loop in reductions))
    words = iter(reducer.state)
    stores: list[Store] = []
    for loop in reductions:
        renamed = {word: next(words) for word in loop.reducer.state}
        stores += bound(loop.stores, renamed)
    inputs = tuple(value for loop in reductions for value in loop.inputs)
    return replace(reductions[0], reducer=reducer, inputs=inputs, stores=tuple(stores))

"""From stages to loops: where each result lands, what is needed, and what shares a pass.

Note [Where results land]
A call must act as if it had read all its inputs and passed all its checks before it wrote to
memory that is *in use*: `out`, or a target that is also an input. So the loops come in two parts.

The early part has the checks, all that the results need, and the results whose memory is not in
use. If a stage already writes just such a result, the result's memory becomes that stage's buffer,
and nothing is copied.

The late part writes the memory that is in use. A loop is *safe* there if all that it reads of such
memory is the element that it is about to write. If one loop can safely write them all, it does.
Otherwise each has loops of its own, and a value whose loops are not safe is first stored early.

Take `a[:], b[:], c[:] = a + b, a - b, sum(m, 0)`, where nothing reads `c`:

    early   c = sum(m, 0)          the reduction's own stage, with `c` for its buffer
    late    a, b = a + b, a - b    one loop, which loads both elements before it stores either

With `a[::-1] - b` for the second value, that loop would read elements of `a` that it has written:

    early   c = sum(m, 0)
            s, t = a + b, a[::-1] - b    alone, each reads a target that is not its own
    late    a = s
            b = t
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import groupby, zip_longest
from operator import attrgetter
from typing import NamedTuple

from lanewise.core.shapes import Shape
from lanewise.core.spec import ArraySpec
from lanewise.ir.expr import Access, Buffer
from lanewise.ir.loops import (
    CheckLoop,
    Loop,
    MapLoop,
    ScatterLoop,
    SegmentLoop,
    SortLoop,
    Store,
    buffers_loaded,
    buffers_read,
    can_write_in_place,
    stores_of,
)
from lanewise.ir.numerics import swap_bytes
from lanewise.lower.lowering import Lowering, moving_strides
from lanewise.lower.passes import can_share, merged
from lanewise.lower.rewrites import over, without_repeated_checks
from lanewise.lower.sharing import merge_before_cutting, store_shared_values
from lanewise.lower.stages import Stage, reached
from lanewise.lower.values import Value

MAX_SHARED_PASS = 8  # results of one loop; more would no longer fit in registers


class Target(NamedTuple):
    """Memory that the caller gives for a result."""

    spec: ArraySpec
    buffer: Buffer
    is_in_use: bool  # an input may be this memory, and a fault must leave it as it was
    is_a_part: bool = False  # of the buffer, which is then in use
    offset: int = 0

    @property
    def access(self) -> Access:
        return Access(self.buffer, self.offset, moving_strides(self.spec.shape, self.spec.strides))


def scheduled(
    lowering: Lowering,
    values: Sequence[Value],
    targets: Sequence[Target] = (),
    overlapping: Collection[Buffer] = (),
) -> tuple[list[Buffer], list[Loop]]:
    """The results' buffers, and the loops that fill them. See Note [Where results land].

    With no `targets`, the results are new arrays, laid out as `lowering.spec_for` says.
    `overlapping` are the inputs that share some of a target's memory, but not its start.
    """
    buffers: list[Buffer] = []
    early: list[Stage] = []
    writes: list[_Delivery] = []
    for value, target in zip_longest(values, targets):
        if target and (target.is_in_use or not _is_whole(lowering, value, target.spec, buffers)):
            stage = _aimed(lowering, value, target, [x for x in values if x is not value])
            writes.append(_Delivery(value, target, stage))
            buffers.append(target.buffer)
        else:
            held = value if target else _in_memory(lowering, value, taken=buffers)
            buffers.append(held.expr.attr.buffer)
            early.append(lowering.producers[buffers[-1]])
    if lowering.stores_freely:
        store_shared_values(lowering, [*early, *lowering.checks, *(x.stage for x in writes)])
    if lowering.foldable:
        late = [each.stage for each in writes if each.target.is_in_use]
        apart = [each.stage for each in writes if not each.target.is_in_use]
        merge_before_cutting(lowering, [*early, *apart, *(x for y in late for x in y.sources)])
    checks = lowering.checks if targets else _checks_beside(lowering, early)
    before, after = _in_two_parts(lowering, writes, overlapping)
    loops = loops_for(lowering, [*early, *checks, *before]) + after
    return buffers, without_repeated_checks(loops)


class _Delivery(NamedTuple):
    value: Value
    target: Target
    stage: Stage


class _Changing(NamedTuple):
    """The memory that the late part writes."""

    inputs: set[Buffer]  # that may share any of it
    targets: list[Target]

    def unless_apart(self, shape: Shape, access: Access) -> Access:
        """With no buffer if it lies beyond all that is written there, as one row does another."""
        written = [each for each in self.targets if each.buffer is access.buffer]
        if not written or access.jumps or access.buffer in self.inputs:
            return access
        for target in written:
            low, high = target.spec._replace(shape=shape, strides=access.strides).span()
            own_low, own_high = (target.offset + end for end in target.spec.span())
            if access.offset + low < own_high and own_low < access.offset + high:
                return access
        return access._replace(buffer=None)


def _aimed(lowering: Lowering, value: Value, target: Target, others: Sequence[Value]) -> Stage:
    """A stage that writes `value` to `target`.

    That is the value's own, such as a reduction, unless something else may read what it stores.
    """
    can_move = target.is_in_use and not target.spec.swapped
    if can_move and _is_whole(lowering, value, lowering.spec_for(value)):
        own = lowering.producers[value.expr.attr.buffer]
        read = (lowering.producers.get(x) for x in buffers_loaded(each.expr for each in others))
        readers = reached([*lowering.doubts, *filter(None, read)], attrgetter("sources"))
        # A reduction may share a pass with the other results, and a scatter saves a copy of all.
        is_worth_it = not others or any(isinstance(loop, ScatterLoop) for loop in own.uncut)
        if own.can_move and is_worth_it and own not in readers:
            return lowering.add_stage(own.emit, (target.access,))
    return lowering.add_stage(lambda _: _copy_loops(value, target), (target.access,))


def _copy_loops(value: Value, target: Target) -> list[Loop]:
    stored = swap_bytes(value.expr) if target.spec.swapped else value.expr
    return [MapLoop(value.shape, (Store(target.access, stored),))] if value.size else []


def _in_two_parts(
    lowering: Lowering, writes: Sequence[_Delivery], overlapping: Collection[Buffer]
) -> tuple[list[Stage], list[Loop]]:
    """The stages that the writes add to the early part, and the loops of the late part."""
    early = [each.stage for each in writes if not each.target.is_in_use]
    in_use = [each for each in writes if each.target.is_in_use]
    changing = _Changing({*overlapping}, [each.target for each in in_use])
    late = [each.stage for each in in_use]
    if len(writes) > 1 and _is_one_safe_pass(late, changing):
        for stage in list(early):  # it saves a pass by joining them
            is_alone = all(len(stores_of(loop)) == 1 for loop in stage.loops)
            if is_alone and _is_one_safe_pass([*late, stage], changing):
                early.remove(stage)
                late.append(stage)
        early += [need for stage in late for need in stage.needs]
        return early, [merged([stage.loops[0] for stage in late])]
    loops: list[Loop] = []
    for value, target, stage in in_use:
        if all(_is_safe(loop, changing) for loop in stage.loops):
            early += stage.needs
            loops += stage.loops
        else:  # The copy is no stage, as that would fold a join and so read its parts again.
            held = _in_memory(lowering, value)
            early.append(lowering.producers[held.expr.attr.buffer])
            loops += _copy_loops(held, target)
    return early, loops


def _is_one_safe_pass(stages: Sequence[Stage], changing: _Changing) -> bool:
    if not 0 < len(stages) <= MAX_SHARED_PASS or any(len(each.loops) != 1 for each in stages):
        return False
    loops = [stage.loops[0] for stage in stages]
    return all(can_share(loops[0], loop) for loop in loops) and _is_safe(merged(loops), changing)


def _is_safe(loop: Loop, changing: _Changing) -> bool:
    if isinstance(loop, MapLoop) and any(each.is_a_part for each in changing.targets):
        loop = over(loop, loop.shape, partial(changing.unless_apart, loop.shape))
    own = [store.target.buffer for store in stores_of(loop)]
    read = buffers_read(loop) & {*changing.inputs, *(each.buffer for each in changing.targets)}
    return all(buffer in own and can_write_in_place(loop, buffer) for buffer in read)


def _checks_beside(lowering: Lowering, stages: Iterable[Stage]) -> list[Stage]:
    """Those that these stages do not make as they go. A fault may spoil a new array."""
    needed = _needed(stages)
    rules = lowering.rules
    left = (check for _, by, check in rules if not (by in needed and _reports_faults(by)))
    return [*left, *lowering.doubts]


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
            shared = next((each for each in with_room if can_share(each[0], loop)), None)
            if shared is None:
                passes.append(shared := [])
                with_room.append(shared)
            shared.append(loop)
            with_room = [each for each in with_room if len(each) < MAX_SHARED_PASS]
    return [merged(loops) for loops in passes]


def _in_memory(lowering: Lowering, value: Value, taken: Collection[Buffer] = ()) -> Value:
    """`value` as the whole of a buffer of its own, which a stage may have written already."""
    is_whole = _is_whole(lowering, value, lowering.spec_for(value), taken)
    return value if is_whole else lowering.stored(value)


def _is_whole(
    lowering: Lowering, value: Value, spec: ArraySpec, taken: Collection[Buffer] = ()
) -> bool:
    """Whether a stage writes just `value`, as `spec` lays it out, to a buffer that is not taken."""
    if value.expr.op != "load" or (buffer := value.expr.attr.buffer) not in lowering.producers:
        return False
    whole = Access(buffer, 0, moving_strides(spec.shape, spec.strides))
    written = lowering.producers[buffer].targets
    fills_it = whole in written and buffer.nbytes == spec.nbytes
    return value.expr.attr == whole and fills_it and buffer not in taken


def _needed(wanted: Iterable[Stage]) -> set[Stage]:
    return reached(wanted, attrgetter("needs"))


def _reports_faults(stage: Stage) -> bool:
    return any(
        isinstance(loop, ScatterLoop | SortLoop | CheckLoop)
        or (isinstance(loop, SegmentLoop) and loop.groups is None)
        for loop in stage.loops
    )

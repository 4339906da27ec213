"""Keeps the passes of a long program from each working out the same values.

Note [Shared values]

A value stays an expression, so every pass that uses it has all of its steps. In

    left = floor(x).astype(int) % n
    field = cumsum(bincount(left, w, n))
    v += field[left]

the index check, the sums and the last map would each round, convert and divide. Where the arrays
fit in the caches, memory is cheap beside that, so `left` gets a stage of its own and they load it.

Maps of one level share their steps by sharing a loop. The schedule sees to that, unless they are
cut at the seams of joins. Those are merged here, before they are cut.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import attrgetter

from lanewise.core.shapes import Shape, common_order, dense_strides
from lanewise.ir.expr import Expr, has_access, load, loads, substitute, walk
from lanewise.ir.loops import (
    CheckLoop,
    Loop,
    MapLoop,
    ReduceLoop,
    SegmentLoop,
    Store,
    expressions_of,
)
from lanewise.ir.routines import cost_of
from lanewise.lower.lowering import Lowering
from lanewise.lower.passes import can_share
from lanewise.lower.rewrites import rewritten
from lanewise.lower.stages import Stage, reached
from lanewise.lower.values import Value

#: Beyond these points it is the trip to memory that costs. It must not follow the caches' sizes,
#: as what a sum loads decides its order.
_MOST_POINTS, _LEAST_POINTS = 1 << 18, 1 << 10
_COST_OF_A_STORE, _COST_OF_A_LOAD = 8, 3
_MOST_MERGED = 24  # stores of one loop


def _shape_of(loop: Loop) -> Shape | None:
    if isinstance(loop, SegmentLoop):
        return None if loop.row else (loop.keys.count,)
    return loop.shape if isinstance(loop, MapLoop | ReduceLoop | CheckLoop) else None


def _at_each_point(loop: Loop) -> Sequence[Expr]:
    if isinstance(loop, SegmentLoop):
        return *loop.inputs, loop.keys.key, loop.keys.fault
    return loop.inputs if isinstance(loop, ReduceLoop) else expressions_of(loop)


def _reading(loop: Loop, values: dict[Expr, Expr]) -> Loop:
    change = partial(substitute, leaves=values)
    if isinstance(loop, CheckLoop):
        return replace(loop, fault=change([loop.fault])[0])
    if isinstance(loop, SegmentLoop):
        *inputs, key, fault = change(_at_each_point(loop))
        return replace(loop, inputs=tuple(inputs), keys=replace(loop.keys, key=key, fault=fault))
    if isinstance(loop, ReduceLoop):
        return replace(loop, inputs=change(loop.inputs))
    assert isinstance(loop, MapLoop)
    return rewritten(loop, change)


def store_shared_values(lowering: Lowering, wanted: Collection[Stage]) -> None:
    """See Note [Shared values]."""
    needed = reached(wanted, attrgetter("sources"))
    groups: list[tuple[Shape, list[Stage]]] = []
    for stage in lowering.stages:
        is_single = stage in needed and len(stage.uncut) == 1
        if is_single and (shape := _shape_of(stage.uncut[0])):
            group = next((stages for known, stages in groups if known == shape), None)
            if group is None:
                groups.append((shape, group := []))
            group.append(stage)
    for shape, stages in groups:
        if stages[1:] and _LEAST_POINTS <= math.prod(shape) <= _MOST_POINTS:
            _share(lowering, shape, stages)


def _pass_of(stage: Stage) -> object:
    """Stages with the same are likely to share a loop."""
    (loop,) = stage.uncut
    if isinstance(loop, SegmentLoop):
        return stage
    return stage.level, type(loop), getattr(loop, "axes", None)


def _share(lowering: Lowering, shape: Shape, stages: list[Stage]) -> None:
    nodes = {stage: set(walk(_at_each_point(stage.uncut[0]))) for stage in stages}
    roots = [root for stage in stages for root in _at_each_point(stage.uncut[0])]
    passes = {x: {_pass_of(each) for each in stages if x in nodes[each]} for x in walk(roots)}
    # Only the last value of a shared stretch is worth keeping.
    ends = {x for node, users in passes.items() for x in node.args if passes[x] != users}
    homes: dict[Expr, Stage] = {}
    for node, users in passes.items():
        if len(users) < 2 or not (node in ends or node in roots):
            continue
        saved = (len(users) - 1) * cost_of([node], stop=homes)
        if saved > _COST_OF_A_STORE + _COST_OF_A_LOAD * len(users) and _moves_along_all(
            node, shape
        ):
            first = next(stage for stage in stages if node in nodes.get(stage, ()))
            homes[node] = _home_for(lowering, node, shape, first)
    if not homes:
        return
    for stage in dict.fromkeys([*stages, *homes.values()]):
        # A map on the level of a value's own stage shares that very loop.
        is_a_map = isinstance(stage.uncut[0], MapLoop)
        others = (x for x in homes.items() if not (is_a_map and x[1].level == stage.level))
        values = {node: load(home.targets[0], node.dtype) for node, home in others}
        stage.uncut = [_reading(stage.uncut[0], values)]
    for stage in lowering.stages:
        stage.update()


def _home_for(lowering: Lowering, node: Expr, shape: Shape, first: Stage) -> Stage:
    """A stage that stores the node, no later than the `first` that uses it."""
    (loop,) = first.uncut
    is_its_own = isinstance(loop, MapLoop) and loop.stores == (Store(first.targets[0], node),)
    if is_its_own and lowering.producers.get(first.targets[0].buffer) is first:
        return first
    lowering.stored(Value(shape, node.dtype, node, _layout_of(node, shape)))
    lowering.stages.insert(lowering.stages.index(first), home := lowering.stages.pop())
    return home


def _layout_of(node: Expr, shape: Shape) -> tuple[int, ...]:
    return dense_strides(shape, 1, common_order(shape, [x.attr.strides for x in loads([node])]))


def _moves_along_all(node: Expr, shape: Shape) -> bool:
    accesses = [each.attr for each in walk([node]) if has_access(each)]
    moving = (any(each.strides[axis] for each in accesses) for axis in range(len(shape)))
    return all(extent == 1 or moves for extent, moves in zip(shape, moving, strict=True))


def merge_before_cutting(lowering: Lowering, wanted: Iterable[Stage]) -> None:
    """Of the maps that these stages need. See Note [Shared values]."""
    needed = reached(wanted, attrgetter("sources"))
    maps = [x for x in lowering.stages if x in needed and list(map(type, x.uncut)) == [MapLoop]]
    for _, level in groupby(sorted(maps, key=attrgetter("level")), attrgetter("level")):
        groups: list[tuple[list[Stage], set[Expr]]] = []
        for stage in level:
            seams = {
                x for x in loads(expressions_of(stage.uncut[0])) if x.attr.buffer in stage.joins
            }
            members = [stage]
            for group in [
                x for x in groups if x[1] & seams and can_share(x[0][0].uncut[0], stage.uncut[0])
            ]:
                if len(group[0]) + len(members) <= _MOST_MERGED:
                    groups.remove(group)
                    members, seams = group[0] + members, group[1] | seams
            groups.append((members, seams))
        for (first, *others), _ in groups:
            first.take_over(others)

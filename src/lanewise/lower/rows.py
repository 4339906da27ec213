"""Finds the loops that can run a few rows at a time, so that only the first reads from memory.

A *row* is all the points that one result of a reduction takes in. Softmax is four such loops.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from lanewise.core.shapes import Shape, common_order, dense_strides
from lanewise.ir.expr import Access, Buffer, Expr, has_access, load, loads, substitute, walk
from lanewise.ir.loops import (
    Loop,
    MapLoop,
    OrderLoop,
    Program,
    ReduceLoop,
    SortLoop,
    Store,
    buffers_read,
    expressions_of,
    stores_of,
)
from lanewise.ir.routines import is_call
from lanewise.lower.lowering import moving_strides
from lanewise.lower.rewrites import over, rewritten

Member = MapLoop | ReduceLoop | OrderLoop  # the last is never found here, and goes alone
_MOST_LOOPS = 64  # the search is cubic


@dataclass(frozen=True)
class Rows:
    """Loops of one rank. Whatever one of them stores for a row, the others read for that alone.

    Some may reduce across the rows. No other reads what those store.
    """

    shape: Shape  # of those that visit every point
    axes: tuple[int, ...]  # that number the rows
    order: tuple[int, ...]  # of all axes in memory, from the slowest
    loops: tuple[Member, ...] = ()
    private: frozenset[Buffer | None] = frozenset()  # nothing else reads these

    @property
    def along(self) -> list[int]:
        """The axes of one row."""
        return [axis for axis in range(len(self.shape)) if axis not in self.axes]

    @property
    def fastest(self) -> int:
        return [axis for axis in self.order if self.shape[axis] != 1][-1]

    @property
    def one_for_each(self) -> Shape:
        return tuple(extent if axis in self.axes else 1 for axis, extent in enumerate(self.shape))

    def is_across(self, loop: Loop) -> bool:
        return isinstance(loop, ReduceLoop) and not set(loop.axes).isdisjoint(self.axes)

    def result_shape(self, loop: Member) -> Shape:
        reduced = loop.axes if isinstance(loop, ReduceLoop) else ()
        return tuple(1 if axis in reduced else extent for axis, extent in enumerate(loop.shape))


def in_rows(
    program: Program, fits: Callable[[Rows], bool], stores_shared_values: bool = True
) -> Sequence[Loop | Rows]:
    """The program's loops in an order that is as good, with those that can be joined as Rows."""
    if not 1 < len(program.loops) <= _MOST_LOOPS:
        return program.loops

    def search(loops: Sequence[Loop]) -> list[Loop | Rows]:
        for seed in loops:
            if isinstance(seed, ReduceLoop) and _is_read(seed, loops):
                for across in dict.fromkeys((_last_across(seed, loops), ())):
                    before, rows, after = _gathered(seed, loops, across, program)
                    rows = _with_shared_values(rows) if rows and stores_shared_values else rows
                    if rows and fits(rows):
                        return [*search(before), rows, *search(after)]
        return list(loops)

    return search(program.loops)


def _written(loop: Loop) -> set[Buffer | None]:
    if isinstance(loop, SortLoop):
        return set(loop.groups)
    return {store.target.buffer for store in stores_of(loop)}


def _is_read(loop: Loop, others: Iterable[Loop]) -> bool:
    return any(_written(loop) & buffers_read(other) for other in others if other is not loop)


def _must_follow(loop: Loop, earlier: Iterable[Loop]) -> bool:
    touched = _written(loop) | buffers_read(loop)
    return any(_written(x) & touched or _written(loop) & buffers_read(x) for x in earlier)


def _last_across(seed: ReduceLoop, loops: Sequence[Loop]) -> tuple[Loop, ...]:
    """The reductions across the seed's rows that no loop over those rows waits for."""
    kept = {axis for axis, extent in enumerate(seed.shape) if axis not in seed.axes and extent != 1}
    awaited, found = list[Loop](), list[Loop]()
    for loop in reversed(loops):
        is_whole = isinstance(loop, MapLoop | ReduceLoop) and loop.shape == seed.shape
        is_across = is_whole and isinstance(loop, ReduceLoop) and kept and set(loop.axes) == kept
        if any(_must_follow(later, [loop]) for later in awaited) or (is_whole and not is_across):
            awaited.append(loop)
        elif is_across and not _is_read(loop, found):
            found.append(loop)
    return tuple(found)


def _gathered(
    seed: ReduceLoop, loops: Sequence[Loop], across: Sequence[Loop], program: Program
) -> tuple[list[Loop], Rows | None, list[Loop]]:
    """The loops that share the seed's rows, between those that must run before and after."""
    kept = tuple(axis for axis in range(len(seed.shape)) if axis not in seed.axes)
    order = common_order(seed.shape, [node.attr.strides for node in loads(seed.inputs)])
    rows, before, after = Rows(seed.shape, kept, order), list[Loop](), list[Loop]()
    writers = Counter(store.target.buffer for loop in program.loops for store in stores_of(loop))
    for loop in loops:
        is_aliased = not program.aliased.isdisjoint(_written(loop))
        member, writes_out = _as_member(loop, rows), not program.outs.isdisjoint(_written(loop))
        if member and rows.is_across(member) and not any(loop is each for each in across):
            member = None
        # `out` is written last, when every check has passed and all that it overlaps has been read.
        is_held = is_aliased or _must_follow(loop, after) or (writes_out and after)
        if member and not is_held and all(writers[each] == 1 for each in _written(loop)):
            joined = replace(rows, loops=(*rows.loops, member))
            if _keeps_to_its_row(joined):
                rows = joined
                continue
        (after if is_held or writes_out or _must_follow(loop, rows.loops) else before).append(loop)

    whole = [loop for loop in rows.loops if loop.shape == rows.shape]
    is_worth_it = _is_read(seed, whole) and (kept or _shared_calls(whole))
    if not (is_worth_it and any(loop is seed for loop in whole)):
        return [], None, []
    inside = set().union(*map(_written, rows.loops))
    others = (loop for loop in program.loops if inside.isdisjoint(_written(loop)))
    private = inside.difference(program.arguments, *map(buffers_read, others))
    return before, replace(rows, private=frozenset(private)), after


def _as_member(loop: Loop, rows: Rows) -> Member | None:
    rank, extents = len(rows.shape), tuple(rows.shape[axis] for axis in rows.axes)
    if isinstance(loop, MapLoop) and len(loop.shape) == len(extents) and loop.shape == extents:

        def spread(numbers: Sequence[int], other: int) -> Shape:
            return tuple(
                dict(zip(rows.axes, numbers, strict=True)).get(n, other) for n in range(rank)
            )

        loop = over(loop, spread(extents, 1), lambda a: a._replace(strides=spread(a.strides, 0)))
    if not isinstance(loop, MapLoop | ReduceLoop) or len(loop.shape) != rank:
        return None
    positions = [node.attr for node in walk(expressions_of(loop)) if node.op == "position"]
    if any(x.strides[axis] for x in positions for axis in rows.axes):
        return None
    return loop if tuple(loop.shape[axis] for axis in rows.axes) == extents else None


def _keeps_to_its_row(rows: Rows) -> bool:
    """Whether each load of what the loops store is of the same element, or of a row's one."""
    stored = {
        target.buffer: (target, rows.result_shape(loop), value.dtype.size)
        for loop in rows.loops
        for target, value in loop.stores
    }
    for loop in rows.loops:
        for node in loads(expressions_of(loop)):
            if node.attr.buffer not in stored:
                continue
            access, (target, shape, size) = node.attr, stored[node.attr.buffer]
            if access.jumps or access.offset != target.offset or node.dtype.size != size:
                return False
            for axis, extent in enumerate(loop.shape):
                matters = extent != 1 and (axis in rows.axes or access.strides[axis])
                if matters and (
                    access.strides[axis] != target.strides[axis] or extent > shape[axis]
                ):
                    return False
    return True


def _at_each_point(loop: Member) -> Sequence[Expr]:
    return loop.inputs if isinstance(loop, ReduceLoop) else expressions_of(loop)


def _shared_calls(loops: Sequence[Member]) -> list[Expr]:
    """Those that several loops make at every point, with the outermost last."""
    calls = Counter(x for loop in loops for x in filter(is_call, walk(_at_each_point(loop))))
    return [call for call in walk(calls) if calls[call] > 1]


def _slow_for_each_row(rows: Rows, loop: Member) -> Iterator[Expr]:
    """The largest parts that are the same all along a row, and have a slow step in them."""
    still: set[Expr] = set()
    for node in (nodes := walk(_at_each_point(loop))):
        if still.issuperset(node.args) and not (
            has_access(node) and any(node.attr.strides[n] for n in rows.along)
        ):
            still.add(node)
    for part in dict.fromkeys(x for node in nodes if node not in still for x in node.args):
        if part in still and any(is_call(x) or x.op in ("div", "sqrt") for x in walk([part])):
            yield part


def _with_shared_values(rows: Rows) -> Rows:
    """A slow value is worked out once and stored, which costs little in the cache."""
    while True:
        whole = [loop for loop in rows.loops if loop.shape == rows.shape]
        if slow := [part for loop in whole for part in _slow_for_each_row(rows, loop)]:
            rows = _storing(rows, slow[0], rows.one_for_each)
        elif shared := _shared_calls(whole):
            rows = _storing(rows, shared[-1], rows.shape)
        else:
            return rows


def _storing(rows: Rows, node: Expr, shape: Shape) -> Rows:
    strides = moving_strides(shape, dense_strides(shape, node.dtype.size, rows.order))
    place = Access(Buffer(), 0, strides)
    reading = partial(substitute, leaves={node: load(place, node.dtype)})
    loops: list[Member] = []
    for loop in rows.loops:
        if loop.shape == rows.shape and node in walk(expressions_of(loop)):
            if not any(place.buffer in _written(earlier) for earlier in loops):
                loops.append(MapLoop(shape, (Store(place, node),)))
            loop = rewritten(loop, reading)
        loops.append(loop)
    return replace(rows, loops=tuple(loops), private=rows.private | {place.buffer})

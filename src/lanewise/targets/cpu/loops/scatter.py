"""Visits rows in order, each with the row of the target that its key names.

That is a scatter; and, where the stores load their own targets, an update of a table of states.
Threads share the work by taking a table each, or by each owning a range of keys. Either way, one
thread sees all the rows of a key, in order.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.core.dtypes import BOOL, INT64, UINT8, UINT16, UNSIGNED
from lanewise.core.shapes import Shape
from lanewise.ir.expr import Expr, loads, move, walk
from lanewise.ir.loops import Keys, ScatterLoop, Store
from lanewise.plan.nest import ceil_div
from lanewise.targets.cpu.codegen.frame import Frame, Write, independent_of
from lanewise.targets.cpu.codegen.kernel import FAULT, Cursor, Kernel, Known, Launch, advanced, cut
from lanewise.targets.cpu.codegen.tiles import Tile
from lanewise.targets.cpu.codegen.values import Value
from lanewise.targets.cpu.host import Host
from lanewise.targets.cpu.loops.folding import restored
from lanewise.targets.cpu.loops.mapping import LINE, Sweep
from lanewise.targets.cpu.loops.space import (
    CHUNK_BYTES,
    LONGEST_CHUNK,
    SMALL,
    Space,
    fitted,
    with_axis,
)
from lanewise.targets.cpu.thread_count import get_num_threads

ROW, GROUP = 0, 1  # the first two axes of a keyed space

_BLOCK = 256  # rows whose keys are worked out together
_AHEAD_BYTES = 2048
_OWNED_BYTES = 1 << 20  # a smaller target stays in one core's cache, and is not worth sharing


class KeyedSpace(NamedTuple):
    """A space over (row, group, *rest). The rest is normalised; `inner` is its axis, if any,
    that is faster in memory than the rows."""

    space: Space
    inner: int | None
    outer: list[int]


def over_rows(values: Sequence[Expr]) -> tuple[Expr, ...]:
    return move(values, lambda access: with_axis(access, GROUP))


def normalised(space: Space, leaders: Sequence[int] = ()) -> KeyedSpace:
    leaders = leaders or space.sources or space.targets
    space, _ = space.simplified([range(2, len(space.shape))], leaders, fixed=2)
    rest = list(range(2, len(space.shape)))
    if rest and space.pace(rest[-1], leaders) <= space.pace(ROW, leaders):
        return KeyedSpace(space, rest[-1], rest[:-1])
    return KeyedSpace(space, None, rest)


@dataclass(frozen=True)
class ScatterKernel:
    operands: int
    key: Expr
    fault: Expr
    writes: tuple[Write, ...]
    lanes: int  # of keys
    row_strides: Known
    group_strides: Known
    sweep: Sweep | None  # None: a row is one element
    owned: bool  # rows whose keys are outside this chunk's range are skipped
    copies: int  # of the table, which rows take in turn

    def emit(self, k: Kernel) -> None:
        _, low, high = k.piece("groups")
        part, begin, end = k.piece("rows")
        columns = k.piece("columns")[1:]
        origin = advanced(k.origin(self.operands), k.strides("part", (None,) * self.operands), part)
        by_row, by_group = (
            k.strides("row", self.row_strides),
            k.strides("group", self.group_strides),
        )
        staged = {node: self._buffer(k, node) for node in (self.key, *self._staged())}
        chosen = k.stack(2 * _BLOCK)

        def stage(top: Cursor, start: Value, stop: Value) -> None:
            faults = k.variable(k.value(0, BOOL).spread(self.lanes))
            with k.overlapping(start, stop, self.lanes) as (at, _):
                frame = Frame(k, Tile(self.lanes), advanced(top, by_row, at), [by_row])
                faults.value |= frame.values([self.fault])[0]
                for (node, buffer), value in zip(staged.items(), frame.values(staged), strict=True):
                    value = value.convert(UINT8) if node.dtype is BOOL else value
                    (buffer + (at - start) * node.dtype.size).store(value.spread(self.lanes))
                if self.lanes > 1:
                    ahead = advanced(top, by_row, at + 2 * _BLOCK)
                    Frame(k, Tile(self.lanes), ahead, [by_row]).prefetch(staged, indirect=False)
            k.give_if(faults.value.any(), FAULT)

        def key_at(index: Value) -> Value:
            unsigned = UNSIGNED[self.key.dtype.size]
            return (staged[self.key] + index * unsigned.size).load(unsigned).convert(INT64)

        def cursor_at(first: Cursor, index: Value) -> Cursor:
            return advanced(advanced(first, by_row, index), by_group, key_at(index))

        def visit(first: Cursor, index: Value) -> None:
            cursor = cursor_at(first, index)
            if self.sweep:
                self.sweep.emit(k, cursor, columns, self.writes)
                return
            known = {
                node: restored(at + index * node.dtype.size, node.dtype)
                for node, at in staged.items()
            }
            Frame(k, Tile(1), cursor, [by_row], [known]).store(self.writes)

        with (
            k.points("outer", origin, *k.piece("others")[1:]) as top,
            k.steps(begin, end, _BLOCK) as start,
        ):
            count = (end - start).min(_BLOCK)
            stage(top, start, start + count)
            first = advanced(top, by_row, start)
            if self.owned:
                taken = k.variable(0)
                with k.steps(0, count) as index:  # with no branch, which would be a coin toss
                    (chosen + taken.value * 2).store(index.convert(UINT16))
                    mine = (key_at(index) - low).convert(UNSIGNED[8]) < (high - low)
                    taken.value += mine.convert(INT64)
                with k.range(0, taken.value) as number:
                    if self.sweep and self.lanes > 1:
                        later = (number + k.number("ahead")).min(taken.value - 1)
                        index = (chosen + later * 2).load(UINT16).convert(INT64)
                        self.sweep.prefetch(k, cursor_at(first, index), columns, self.writes)
                    visit(first, (chosen + number * 2).load(UINT16).convert(INT64))
                return
            tables = [
                advanced(first, k.strides("copy", self._moving()), n) for n in range(self.copies)
            ]
            turn = 1 if self.sweep and self.copies == 1 or self.lanes == 1 else max(4, self.copies)
            whole = count - count % turn
            with k.range(0, whole, turn) as index:
                for offset in range(turn):
                    visit(tables[offset % self.copies], index + offset)
            with k.range(whole, count) if turn > 1 else nullcontext() as index:
                if index is not None:
                    visit(first, index)

    def _moving(self) -> Known:
        return tuple(0 if step == 0 else None for step in self.group_strides)

    def _buffer(self, k: Kernel, node: Expr) -> Value:
        """Room for a block, and before it for the last vector of a short block to back into."""
        return k.stack((_BLOCK + self.lanes) * node.dtype.size) + self.lanes * node.dtype.size

    def _staged(self) -> list[Expr]:
        """What can be worked out in vectors beside the keys: the largest parts that vary by row."""
        if self.sweep:
            return []
        roots = [write.value for write in self.writes]
        free = set(independent_of(roots, lambda operand: self.group_strides[operand] != 0))
        used = [*roots, *(arg for node in walk(roots) if node not in free for arg in node.args)]
        return [node for node in dict.fromkeys(used) if node in free and loads([node])]


class Sharing(NamedTuple):
    """Tables for `parts` ranges of rows, `copies` for each, at these strides for each buffer."""

    parts: int = 1
    copies: int = 1
    strides: tuple[tuple[object, int], ...] = ()


def scatter_space(keys: Keys, row: Shape, stores: Sequence[Store]) -> KeyedSpace:
    """`stores` are over (row, group, *row) already."""
    flat = move(
        [keys.key, keys.fault], lambda a: a._replace(strides=a.strides + (0,) * (len(row) + 1))
    )
    space = Space((keys.count, keys.size, *row), flat, stores)
    read = {node.attr for node in loads(write.value for write in space.writes)}
    return normalised(space, sorted(read - set(space.targets)) or space.targets)


def plan_scatter(host: Host, loop: ScatterLoop) -> list[Launch]:
    store = Store(with_axis(loop.store.target, ROW), *over_rows([loop.store.value]))
    return plan_keyed(host, scatter_space(loop.keys, loop.row, [store]), "scatter")


def plan_keyed(
    host: Host, keyed: KeyedSpace, strategy: str, sharing: Sharing | None = None
) -> list[Launch]:
    """With `sharing` the target is a table with a spare row for skipped keys."""
    space, inner, outer = keyed
    (count, size), extent = space.shape[:2], space.axis(inner).extent
    parts, copies, table_strides = sharing or Sharing()
    points, row_bytes = count * extent * space.extent(outer), extent * space.bytes_of(space.targets)
    work = count * space.extent(outer) * (2 * row_bytes + 8)
    large = points >= SMALL
    columns = cut(extent, max(CHUNK_BYTES // space.bytes_of(space.targets), 1), 64)
    others = cut(space.extent(outer), CHUNK_BYTES // (count * (row_bytes + 8)))
    owners = 1
    if large and (size * row_bytes > _OWNED_BYTES or (not sharing and row_bytes >= LINE)):
        owners = min(ceil_div(get_num_threads(), parts * others.parts * columns.parts), 16)
    groups = cut(size, ceil_div(size, owners))
    sweep = None
    if inner is not None:
        strides = (space.known(inner),)
        lanes = fitted(space.map_lanes(host, strides[0]), extent) if large else 1
        if sharing:  # no tail, and no overlap with the store before
            lanes = min(lanes, extent & -extent) if extent < 32 else lanes
        streaming = not sharing and row_bytes % LINE == 0 and space.wants_streaming
        sweep = Sweep(
            Tile(lanes), strides, large and not sharing, streaming and _is_dense(space, inner)
        )
    key, fault = space.values
    kernel = ScatterKernel(
        *(space.count, key, fault, space.writes),
        lanes=16 if large and count >= 16 else 1,
        row_strides=space.known(ROW),
        group_strides=space.known(GROUP, 2),
        sweep=sweep,
        owned=not sharing or (groups.parts > 1 and copies == 1),
        copies=copies,
    )
    groups = groups if kernel.owned else cut(size, size)
    copy = [dict(table_strides).get(access.buffer, 0) for access in space.accesses]
    parameters = space.parameters(inner) | {
        **{"groups": groups, "columns": columns, "others": others, "outer": space.nest(outer)},
        **{"row": space.axis(ROW).strides, "group": space.axis(GROUP).strides},
        **{"copy": copy, "part": [stride * copies for stride in copy]},
        "ahead": ceil_div(_AHEAD_BYTES, row_bytes),
    }
    chunks = groups.parts * columns.parts * others.parts
    # A very long index goes in several launches, so that Ctrl-C is noticed.
    longest = parts * max(LONGEST_CHUNK // columns.piece * 64, count // 4096)
    launches = []
    for start in range(0, count, longest):
        length = count - start if count - start < 2 * longest else longest
        rows = cut(length, ceil_div(length, parts), 16)
        moved = zip(parameters["origin"], parameters["row"], strict=True)
        origin = [place._replace(offset=place.offset + start * step) for place, step in moved]
        own = parameters | {"rows": rows, "origin": origin}
        launches.append(Launch(strategy, kernel, own, chunks * rows.parts, work * length // count))
        if length > longest:
            break
    return launches


def _is_dense(space: Space, axis: int) -> bool:
    return all(space.axis(axis).strides[target] == space.sizes[target] for target in space.targets)

"""The kernel that visits rows in order, each with the row of the target that its key names.

That is a scatter; and, where the stores load their own targets, an update of a table of states.
Keys are worked out and checked in vectors, a block at a time, and then used one by one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lanewise.core.dtypes import INT64, UINT16, UNSIGNED
from lanewise.core.shapes import Strides
from lanewise.ir.expr import Expr, loads, walk
from lanewise.jit.builder import Flag
from lanewise.jit.values import Register
from lanewise.native.records import FAULT
from lanewise.targets.cpu.codegen.frame import Frame, Write, independent_of
from lanewise.targets.cpu.codegen.kernel import (
    Addressing,
    Cursor,
    Cut,
    Kernel,
    Known,
    Nest,
    advanced,
)
from lanewise.targets.cpu.codegen.tiles import Tile
from lanewise.targets.cpu.loops.folding import from_lane
from lanewise.targets.cpu.loops.mapping import Sweep

_BLOCK = 1024
_UNROLL = 8


class KeyedParameters(NamedTuple):
    operands: Addressing
    groups: Cut  # of the keys' range
    rows: Cut
    columns: Cut  # of a row's fastest axis
    others: Cut  # of the points of `outer`
    outer: Nest  # a row's other axes
    row: Strides  # for each operand, from one row to the next
    group: Strides  # likewise, from one key to the next
    part_pitches: Sequence[int]  # likewise, from one table to the next
    ahead: int  # rows


@dataclass(frozen=True)
class KeyedKernel:
    operands: int
    key: Expr
    fault: Expr
    writes: tuple[Write, ...]
    lanes: int  # of keys
    row_strides: Known
    group_strides: Known
    sweep: Sweep | None  # None: a row is one element
    # The rows outside this chunk's range of keys; or those whose key is the size; or none.
    skips: Literal["others", "ignored", "nothing"]
    prefetches: bool

    def emit(self, k: Kernel) -> None:
        p = k.parameters(KeyedParameters)
        _, low, high = k.piece(p.groups)
        part, begin, end = k.piece(p.rows)
        block = _RowBlock(self, k, k.piece(p.columns)[1:])
        origin = k.origin_of_part(self.operands, p.part_pitches, part)
        with (
            k.points(p.outer, origin, *k.piece(p.others)[1:]) as top,
            k.steps(begin, end, _BLOCK) as start,
        ):
            count = (end - start).min(_BLOCK)
            block.stage(advanced(top, block.by_row, start), count)
            if self.skips == "others":
                block.visit_range(count, low, high)
            else:
                block.visit_all(count)

    @property
    def visits_read_ahead(self) -> bool:
        """Visits that wait for memory anyway ask for the next block too, so the waits overlap."""
        return self.prefetches and self.sweep is None and self.skips != "others"

    def staged(self) -> list[Expr]:
        """The key, and of a one-element row the largest parts that do not need the key."""
        roots = [] if self.sweep else [write.value for write in self.writes]
        free = set(independent_of(roots, lambda operand: self.group_strides[operand] != 0))
        used = [*roots, *(arg for node in walk(roots) if node not in free for arg in node.args)]
        return [self.key, *(node for node in used if node in free and loads([node]))]


class _RowBlock:
    """A block of rows, with their keys on the stack."""

    def __init__(self, kernel: KeyedKernel, k: Kernel, columns: tuple[Register, Register]) -> None:
        self._kernel, self._k, self._columns = kernel, k, columns
        self._p = p = k.parameters(KeyedParameters)
        self.by_row = k.strides(p.row, kernel.row_strides)
        self._by_group = k.strides(p.group, kernel.group_strides)
        self._first: Cursor = ()
        # The last vector of a short block backs into the room before it.
        self._staged = {
            node: k.stack((kernel.lanes + _BLOCK) * node.dtype.size)
            + kernel.lanes * node.dtype.size
            for node in dict.fromkeys(kernel.staged())
        }

    def stage(self, first: Cursor, count: Register) -> None:
        k, lanes, self._first = self._k, self._kernel.lanes, first

        def frame_at(index: Register) -> Frame:
            return Frame(k, Tile(lanes), advanced(first, self.by_row, index), [self.by_row])

        faults = Flag(k, lanes, self._kernel.key.dtype.size)
        with k.overlapping(0, count, lanes) as (index, _):
            fault, *values = frame_at(index).values([self._kernel.fault, *self._staged])
            faults.note(fault)
            for buffer, value in zip(self._staged.values(), values, strict=True):
                (buffer + index * value.dtype.size).store(value.spread(lanes))
            if lanes > 1 and not self._kernel.visits_read_ahead:
                self._read_ahead(index, lanes)
        k.give_if(faults.is_set, FAULT)

    def _read_ahead(self, index: Register, rows: int) -> None:
        """Ask for some of the next block, so that memory works while this one is visited."""
        cursor = advanced(self._first, self.by_row, index + _BLOCK)
        Frame(self._k, Tile(rows), cursor, [self.by_row]).prefetch(self._staged)

    def visit_all(self, count: Register) -> None:
        self._visit_each(count, lambda number: number)

    def visit_range(self, count: Register, low: Register, high: Register) -> None:
        """The rows are listed first with no branch, which would be a coin toss."""
        k, key, lanes = self._k, self._kernel.key, self._kernel.lanes
        chosen, taken, unsigned = k.stack(2 * (_BLOCK + 1)), k.variable(0), UNSIGNED[key.dtype.size]
        with k.steps(0, count, lanes) as index:
            keys = (self._staged[key] + index * unsigned.size).load(unsigned, lanes)
            mine = keys - low.convert(unsigned) < (high - low).convert(unsigned)
            bits = (mine & ~from_lane(k, count - index, range(lanes))).as_bits()
            for lane in range(lanes):
                (chosen + taken.value * 2).store((index + lane).convert(UINT16))
                taken.value += (bits >> lane) & 1
        self._visit_each(taken.value, lambda n: (chosen + n * 2).load(UINT16).convert(INT64))

    def _visit_each(self, count: Register, index_of: Callable[[Register], Register]) -> None:
        k, kernel = self._k, self._kernel
        together = _UNROLL if kernel.lanes > 1 and not kernel.sweep else 1
        whole, ahead = count & -together, k.number(self._p.ahead) & -together

        def indices(number: Register) -> list[Register]:
            return [index_of(number + offset) for offset in range(together)]

        def visit(number: Register) -> None:
            if kernel.visits_read_ahead:
                self._read_ahead(number, together)
            self._visit(indices(number))

        if kernel.prefetches:
            with k.range(0, whole + ahead, together) as number:
                with k.when(number < whole):
                    for index in indices(number):
                        self._prefetch(index)
                with k.when(number >= ahead):
                    visit(number - ahead)
        else:
            with k.range(0, whole, together) as number:
                visit(number)
        if together > 1:
            with k.range(whole, count) as number:
                self._visit([index_of(number)])

    def _prefetch(self, index: Register) -> None:
        kernel, cursor = self._kernel, self._cursor(index)
        if kernel.sweep:
            kernel.sweep.prefetch(self._k, cursor, self._columns, kernel.writes)
            return
        for write in kernel.writes:
            cursor[write.operand].prefetch()

    def _key(self, index: Register) -> Register:
        unsigned = UNSIGNED[self._kernel.key.dtype.size]
        place = self._staged[self._kernel.key] + index * unsigned.size
        return place.load(unsigned).convert(INT64)

    def _cursor(self, index: Register) -> Cursor:
        return advanced(advanced(self._first, self.by_row, index), self._by_group, self._key(index))

    def _visit(self, indices: list[Register]) -> None:
        k, guarded = self._k, self._kernel.skips == "ignored"
        # Keys first: a processor may hold a load back until earlier stores know their addresses.
        rows = [(index, self._key(index), self._cursor(index)) for index in indices]
        for index, key, cursor in rows:
            with k.when(key < k.number(self._p.groups.extent)) if guarded else nullcontext():
                self._write(index, cursor)

    def _write(self, index: Register, cursor: Cursor) -> None:
        kernel = self._kernel
        if kernel.sweep:
            kernel.sweep.emit(self._k, cursor, self._columns, kernel.writes)
            return
        known = {
            node: (buffer + index * node.dtype.size).load(node.dtype)
            for node, buffer in self._staged.items()
        }
        Frame(self._k, Tile(1), cursor, [self.by_row], [known]).store(kernel.writes)

"""The kernel that visits rows in order, each with the row of the target that its key names.

That is a scatter; and, where the stores load their own targets, an update of a table of states.
Keys are worked out and checked in vectors, a block at a time, and then used one by one.
"""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.core.dtypes import INT64, UINT16, UINT64, UNSIGNED
from lanewise.ir.expr import Expr, loads, walk
from lanewise.targets.cpu.codegen.builder import Flag
from lanewise.targets.cpu.codegen.frame import Frame, Write, independent_of
from lanewise.targets.cpu.codegen.kernel import FAULT, Cursor, Kernel, Known, advanced
from lanewise.targets.cpu.codegen.tiles import Tile
from lanewise.targets.cpu.codegen.values import Value
from lanewise.targets.cpu.loops.mapping import Sweep

_BLOCK = 256
_UNROLL = 4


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
    owned: bool  # rows whose keys are outside this chunk's range are skipped

    def emit(self, k: Kernel) -> None:
        _, low, high = k.piece("groups")
        part, begin, end = k.piece("rows")
        block = _Block(self, k, k.piece("columns")[1:])
        origin = advanced(k.origin(self.operands), k.strides("part", (None,) * self.operands), part)
        with (
            k.points("outer", origin, *k.piece("others")[1:]) as top,
            k.steps(begin, end, _BLOCK) as start,
        ):
            count = (end - start).min(_BLOCK)
            block.stage(advanced(top, block.by_row, start), count)
            if self.owned:
                block.visit_range(count, low, high)
            else:
                block.visit_all(count)

    def staged(self) -> list[Expr]:
        """The key, and of a one-element row the largest parts that do not need the key."""
        roots = [] if self.sweep else [write.value for write in self.writes]
        free = set(independent_of(roots, lambda operand: self.group_strides[operand] != 0))
        used = [*roots, *(arg for node in walk(roots) if node not in free for arg in node.args)]
        return [self.key, *(node for node in used if node in free and loads([node]))]


class _Block:
    """A block of rows, with their keys on the stack."""

    def __init__(self, kernel: KeyedKernel, k: Kernel, columns: tuple[Value, Value]) -> None:
        self._kernel, self._k, self._columns = kernel, k, columns
        self.by_row = k.strides("row", kernel.row_strides)
        self._by_group = k.strides("group", kernel.group_strides)
        self._first: Cursor = ()
        # The last vector of a short block backs into the room before it.
        self._staged = {
            node: k.stack((kernel.lanes + _BLOCK) * node.dtype.size)
            + kernel.lanes * node.dtype.size
            for node in dict.fromkeys(kernel.staged())
        }

    def stage(self, first: Cursor, count: Value) -> None:
        k, lanes, self._first = self._k, self._kernel.lanes, first

        def frame_at(index: Value) -> Frame:
            return Frame(k, Tile(lanes), advanced(first, self.by_row, index), [self.by_row])

        faults = Flag(k, lanes, self._kernel.key.dtype.size)
        with k.overlapping(0, count, lanes) as (index, _):
            fault, *values = frame_at(index).values([self._kernel.fault, *self._staged])
            faults.note(fault)
            for buffer, value in zip(self._staged.values(), values, strict=True):
                (buffer + index * value.dtype.size).store(value.spread(lanes))
            if lanes > 1:  # memory then works on while the rows are visited
                frame_at(index + 2 * _BLOCK).prefetch(self._staged, indirect=False)
        k.give_if(faults.is_set, FAULT)

    def visit_all(self, count: Value) -> None:
        k, done = self._k, self._k.value(0)
        if self._kernel.lanes > 1 and not self._kernel.sweep:
            done = count & -_UNROLL
            with k.range(0, done, _UNROLL) as index:
                for offset in range(_UNROLL):
                    self._visit(index + offset)
        with k.range(done, count) as index:
            self._visit(index)

    def visit_range(self, count: Value, low: Value, high: Value) -> None:
        k, sweep = self._k, self._kernel.sweep
        chosen, taken = k.stack(2 * _BLOCK), k.variable(0)
        with k.steps(0, count) as index:  # with no branch, which would be a coin toss
            (chosen + taken.value * 2).store(index.convert(UINT16))
            taken.value += ((self._key(index) - low).convert(UINT64) < high - low).convert(INT64)
        with k.range(0, taken.value) as number:
            if sweep and self._kernel.lanes > 1:
                later = (number + k.number("ahead")).min(taken.value - 1)
                cursor = self._cursor((chosen + later * 2).load(UINT16).convert(INT64))
                sweep.prefetch(k, cursor, self._columns, self._kernel.writes)
            self._visit((chosen + number * 2).load(UINT16).convert(INT64))

    def _key(self, index: Value) -> Value:
        unsigned = UNSIGNED[self._kernel.key.dtype.size]
        return (
            (self._staged[self._kernel.key] + index * unsigned.size).load(unsigned).convert(INT64)
        )

    def _cursor(self, index: Value) -> Cursor:
        return advanced(advanced(self._first, self.by_row, index), self._by_group, self._key(index))

    def _visit(self, index: Value) -> None:
        kernel, cursor = self._kernel, self._cursor(index)
        if kernel.sweep:
            kernel.sweep.emit(self._k, cursor, self._columns, kernel.writes)
            return
        known = {
            node: (buffer + index * node.dtype.size).load(node.dtype)
            for node, buffer in self._staged.items()
        }
        Frame(self._k, Tile(1), cursor, [self.by_row], [known]).store(kernel.writes)

"""Folds groups of rows that a sort has brought together. One thread sums each in registers.

Chunks take equal shares of rows plus groups, whatever the labels. A long group is first folded in
pieces of a fixed length, by any thread, so one hot label is no slower than many.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.core.dtypes import BOOL, DType
from lanewise.core.shapes import Strides
from lanewise.ir.expr import Expr, loads
from lanewise.ir.loops import GROUP_SIZE, GROUP_TOUCHED
from lanewise.ir.reducer import Reducer
from lanewise.jit.values import Register, joined
from lanewise.targets.cpu.codegen.frame import Frame, Write
from lanewise.targets.cpu.codegen.kernel import (
    Addressing,
    Cursor,
    Cut,
    Kernel,
    Known,
    Nest,
    Place,
    advanced,
)
from lanewise.targets.cpu.codegen.tiles import Tile
from lanewise.targets.cpu.loops.folding import Columns, Folder, Words, bytes_of, from_lane
from lanewise.targets.cpu.loops.sorting import Integers

BATCH = 32  # rows; no block's limit is lower
LONG_STATE = 128  # bytes; such a state is too slow to step with one element at a time
_ROWS_ABREAST = 8
_NEIGHBOURS = 8  # groups, whose indices and weights stay in the cache for a row's other parts

Finish = Callable[[Register, Register, Words], None]


class GroupParameters(NamedTuple):
    operands: Addressing
    shares: Cut  # of the rows plus the groups; or, for the pieces, of the slots
    columns: Cut  # of a row's fastest axis
    others: Cut  # of the points of `outer`
    outer: Nest  # a row's other axes
    order: Place
    starts: Place
    labels: Place
    row: Strides  # for each operand, from one row to the next
    group: Strides  # likewise, from one group to the next
    rows: int
    size: int  # the number of groups
    piece: int  # rows
    slots: int  # for the states of pieces
    pitch: int  # states in a slot
    partials: Place
    ahead: int  # rows


@dataclass(frozen=True)
class GroupKernel:
    operands: int
    reducer: Reducer
    inputs: tuple[Expr, ...]
    writes: tuple[Write, ...]
    lanes: int
    strides: Known
    row_strides: Known
    group_strides: Known
    index: DType
    in_place: bool
    streaming: bool
    relabelled: bool  # a group's number is its first row, whose label says where the result goes
    role: str  # "whole"; or, where groups may be long, "pieces" and then "merge"

    def emit(self, k: Kernel) -> None:
        _Emitter(self, k).emit()


class _Emitter:
    def __init__(self, kernel: GroupKernel, k: Kernel) -> None:
        self.kernel, self.k = kernel, k
        self.p = p = k.parameters(GroupParameters)
        self.share, self.first, self.last = k.piece(p.shares)
        _, self.begin, self.end = k.piece(p.columns)
        self.other, *self.others = k.piece(p.others)
        self.order, self.starts = (
            Integers(k.passed(each), kernel.index) for each in (p.order, p.starts)
        )
        self.size, self.piece = k.number(p.size), k.number(p.piece)
        self.tile, self.along = Tile(kernel.lanes), k.tile_strides([kernel.strides])[0]
        self.folder = Folder(k, kernel.reducer, kernel.inputs, kernel.lanes)
        self.columns = Columns(k, self.folder, self.begin, self.end)

    def emit(self) -> None:
        k = self.k
        if self.kernel.role == "pieces":
            with self._each_other() as top:
                self._fold_piece(top)
            return
        lowest = self._first_group(lambda group: self.starts[group] + group >= self.first)
        highest = self._first_group(lambda group: self.starts[group] + group >= self.last)
        with (
            k.range(lowest, highest, _NEIGHBOURS) as first,
            self._each_other() as top,
            k.range(first, highest.min(first + _NEIGHBOURS)) as group,
        ):
            start, stop = self.starts[group], self.starts[group + 1]
            with k.when(stop > start if self.kernel.in_place else k.value(1, BOOL)):
                self._fold_group(top, group, start, stop)

    @contextmanager
    def _each_other(self) -> Iterator[Cursor]:
        k, origin = self.k, self.k.origin(self.kernel.operands)
        with (
            k.range(*self.others) as other,
            k.points(self.p.outer, origin, other, other + 1) as top,
        ):
            self.other = other
            yield top

    def _first_group(self, is_past: Callable[[Register], Register]) -> Register:
        """A binary search, which gives `size` if no group is past."""
        low, high = self.k.variable(0), self.k.variable(self.size)
        with self.k.loop() as go_on_if:
            go_on_if(low.value < high.value)
            middle = (low.value + high.value) >> 1
            past = is_past(middle)
            low.value, high.value = (
                past.select(low.value, middle + 1),
                past.select(middle, high.value),
            )
        return low.value

    def _fold_piece(self, top: Cursor) -> None:
        """No piece is shorter than a share, so at most one starts in each, and covers its end."""
        k, piece = self.k, self.piece
        end = (self.share + 1) * piece - 1
        group = self._first_group(lambda group: self.starts[group + 1] > end)
        with k.when(group < self.size):
            start, stop = self.starts[group], self.starts[group + 1]
            own = start + (end - start) // piece * piece
            with k.when((stop - start >= 2 * piece) & (stop - own >= piece)):
                self._fold_rows(
                    top,
                    own,
                    (stop - own < 2 * piece).select(stop, own + piece),
                    lambda _, due, state: self.folder.save(self._partial(self.share, due), state),
                )

    def _partial(self, slot: Register, due: Register) -> Register:
        k, p = self.k, self.p
        states = (self.other * k.number(p.slots) + slot) * k.number(p.pitch) + due
        return k.passed(p.partials) + states * bytes_of(self.kernel.reducer.state)

    def _fold_group(self, top: Cursor, group: Register, start: Register, stop: Register) -> None:
        kernel, k, p, folder = self.kernel, self.k, self.p, self.folder
        label = Integers(k.passed(p.labels), kernel.index)[group] if kernel.relabelled else group
        result = advanced(top, k.strides(p.group, kernel.group_strides), label)

        def finish(column: Register, due: Register, state: Words) -> None:
            bound = dict(zip(kernel.reducer.state, state, strict=True))
            bound |= {GROUP_SIZE: stop - start, GROUP_TOUCHED: stop > start}
            fresh = from_lane(k, due - column, range(kernel.lanes)) if kernel.in_place else None
            self._frame(result, column).store(kernel.writes, bound, kernel.streaming, fresh)

        if kernel.role == "whole":
            self._fold_rows(top, start, stop, finish)
            return
        with k.when(stop - start < 2 * self.piece) as otherwise:
            self._fold_rows(top, start, stop, finish)
            otherwise()
            slot = start // self.piece
            with k.overlapping(self.begin, self.end, kernel.lanes) as (column, due):
                total = folder.state()
                with k.steps(slot, slot + (stop - start) // self.piece) as each:
                    total.words = folder.merged(
                        total.words, folder.restore(self._partial(each, due))
                    )
                finish(column, due, total.words)

    def _frame(self, row: Cursor, column: Register) -> Frame:
        return Frame(self.k, self.tile, advanced(row, self.along, column), [self.along])

    def _fold_rows(self, top: Cursor, start: Register, stop: Register, finish: Finish) -> None:
        kernel, k, p = self.kernel, self.k, self.p
        if kernel.lanes == 1 and bytes_of(kernel.reducer.state) > LONG_STATE:
            self._fold_abreast(top, start, stop, finish)
            return
        by_row, last_row = k.strides(p.row, kernel.row_strides), k.number(p.rows) - 1
        with k.steps(start, stop, BATCH) as first:
            last = stop.min(first + BATCH)
            with (
                self.columns.batch(first.eq(start), last.eq(stop), finish) as (column, block),
                k.range(first, last) as place,
            ):
                later, latest = (
                    self.order[last_row.min(place + k.number(p.ahead) * n)] for n in (1, 2)
                )
                for index in loads(each for node in loads(kernel.inputs) for each in node.args):
                    advanced(top, by_row, latest)[index.attr].prefetch()
                ahead = self._frame(advanced(top, by_row, later), column)
                ahead.with_indices(kernel.inputs).prefetch(kernel.inputs, ends_too=True)
                row = advanced(top, by_row, self.order[place])
                self.folder.step(block, self._frame(row, column))

    def _fold_abreast(self, top: Cursor, start: Register, stop: Register, finish: Finish) -> None:
        """Each lane takes other rows of the group."""
        kernel, k, p, lanes = self.kernel, self.k, self.p, _ROWS_ABREAST
        by_row, last_row = k.strides(p.row, kernel.row_strides), k.number(p.rows) - 1
        folder = Folder(k, kernel.reducer, kernel.inputs, lanes)

        def row(place: Register, column: Register) -> Frame:
            return self._frame(advanced(top, by_row, self.order[place]), column)

        with k.steps(self.begin, self.end) as column:
            state = folder.state()
            with k.range(start, stop, BATCH * lanes) as first:
                block, last = folder.block(), stop.min(first + BATCH * lanes)
                with k.steps(first, last, lanes) as place:
                    for lane in range(lanes):
                        later = last_row.min(place + k.number(p.ahead) + lane)
                        row(later, column).prefetch(kernel.inputs)
                    places = ((last - 1).min(place + lane) for lane in range(lanes))
                    rows = [row(each, column).values(kernel.inputs) for each in places]
                    inputs = [joined(each) for each in zip(*rows, strict=True)]
                    folder.take(block, inputs, ~from_lane(k, last - place, range(lanes)))
                state.words = folder.merged(state.words, folder.widened(block))
            finish(column, column, folder.across_lanes(state.words))

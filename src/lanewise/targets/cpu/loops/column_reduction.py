"""Reductions whose lanes run along a kept axis: each lane is one result, summed in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import cast

from lanewise.ir.expr import Expr
from lanewise.ir.reducer import Reducer
from lanewise.jit.values import Register
from lanewise.targets.cpu.codegen.frame import Frame, Write
from lanewise.targets.cpu.codegen.kernel import Cursor, Kernel, Known, Place, Walk, advanced
from lanewise.targets.cpu.codegen.tiles import Tile
from lanewise.targets.cpu.loops.folding import (
    Accumulator,
    Columns,
    Folder,
    ReductionParameters,
    Words,
    from_lane,
    states_bytes,
)
from lanewise.targets.cpu.loops.strands import Strands, stretches

WIDENING = 4
BATCH = 8  # rows, or more short ones; and the stretches that a spread batch takes them from


@dataclass(frozen=True)
class ColumnKernel:
    operands: int
    reducer: Reducer
    inputs: tuple[Expr, ...]
    writes: tuple[Write, ...]
    tile: Tile  # planar; its short axis, if it has one, is reduced
    strides: tuple[Known, ...]
    nested: bool  # there are reduced axes outside the tile
    spread: bool  # a batch's rows are far apart, so that each goes on where the last one ended
    widened: bool  # a chunk has up to WIDENING times as many columns as the stack has room for
    in_place: bool
    streaming: bool
    prefetched: tuple[int, ...]
    in_order: bool  # it also prefetches the next span, in the order of memory: one stream
    turn: int | None  # see `Strands`; only for one that is not nested

    def emit(self, k: Kernel) -> None:
        p = k.parameters(ReductionParameters)
        lanes, strides = self.tile.lanes, k.tile_strides(self.strides)
        folder, strands = Folder(k, self.reducer, self.inputs, lanes), Strands(k, self.turn)

        def step(block: Accumulator, row: Cursor, column: Register) -> None:
            frame = Frame(k, self.tile, advanced(row, strides[0], column), strides)
            frame.read_ahead(self.prefetched)
            for number in frame.numbers:
                folder.step(block, frame, number)

        def finish(result: Cursor, column: Register, due: Register, state: Words) -> None:
            frame = Frame(k, Tile(lanes), advanced(result, strides[0], column), strides[:1])
            fresh = from_lane(k, due - column, range(lanes)) if self.in_place else None
            bound = dict(zip(self.reducer.state, state, strict=True))
            frame.store(self.writes, bound, self.streaming, fresh)

        with strands.pieces(p.columns, strides[0]) as (_, begin, end):
            part, first, last = k.piece(p.rows)
            origin = k.origin_of_part(self.operands, p.part_pitches, part)
            with strands.rows(p.kept, origin, *k.piece(p.results)[1:]) as result:
                if self.nested:
                    columns = Columns(k, folder, begin, end, self._scratch(k))
                    done = partial(finish, result)
                    longest = k.number(p.span if self.spread else p.batch)
                    with k.runs(p.reduced, result, first, last, longest) as run:
                        read_ahead = self._in_order(k, run, begin, end)
                        with (
                            self._batches(k, run, first, last) as (batch, is_first, is_last),
                            columns.batch(is_first, is_last, done) as (column, block),
                            batch as rows,
                            k.steps(0, rows.length) as row,
                        ):
                            read_ahead()
                            step(block, advanced(rows.cursor, rows.steps, row), column)
                else:
                    with (
                        strands.turns(begin, end) as turn,
                        strands.each(result) as own,
                        k.overlapping(begin, end, lanes, turn) as (column, due),
                    ):
                        block = folder.block()
                        step(block, own, column)
                        finish(own, column, due, folder.widened(block))

    def _scratch(self, k: Kernel) -> Register | None:
        if not self.widened:
            return None
        first = k.passed(cast(Place, k.parameters(ReductionParameters).states))
        return first + k.thread * states_bytes(self.reducer, WIDENING)

    def _in_order(self, k: Kernel, run: Walk, begin: Register, end: Register) -> Callable[[], None]:
        """Gives what emits the prefetch of one more tile, of the span after `run`, row by row."""
        if not self.in_order:
            return lambda: None
        strides = k.tile_strides(self.strides)
        row, column = k.variable(run.length), k.variable(begin)

        def read_ahead() -> None:
            cursor = advanced(advanced(run.cursor, run.steps, row.value), strides[0], column.value)
            Frame(k, self.tile, cursor, strides).read_ahead(self.prefetched)
            following = column.value + self.tile.lanes
            row.value = (following < end).select(row.value, row.value + 1)
            column.value = (following < end).select(following, begin)

        return read_ahead

    @contextmanager
    def _batches(
        self, k: Kernel, run: Walk, first: Register, last: Register
    ) -> Iterator[tuple[AbstractContextManager[Walk], Register, Register]]:
        """Yields a loop over a batch's runs of rows, and whether it is the first and the last."""
        is_first, is_last = run.first.eq(first), (run.first + run.length).eq(last)
        if not self.spread:
            yield nullcontext(run), is_first, is_last
            return
        # An odd gap keeps short rows of a power of two out of each other's cache sets.
        gap = ((run.length + (BATCH - 1)) // BATCH | 1).min(run.length)
        across = stretches(run, gap)
        depth = k.number(k.parameters(ReductionParameters).batch) // BATCH

        @contextmanager
        def runs(start: Register, stop: Register) -> Iterator[Walk]:
            with k.steps(start, stop) as number:
                yield across(number)

        with k.steps(0, gap, depth) as start:
            stop = gap.min(start + depth)
            yield runs(start, stop), is_first & start.eq(0), is_last & stop.eq(gap)

"""Reductions whose lanes run along a reduced axis, and are merged at the end.

The order of the sums follows from the row's length and the reducer alone. So a row has the same
bits on any processor, with any number of threads, and whichever rows share the call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from lanewise.ir.expr import Expr
from lanewise.ir.reducer import Reducer
from lanewise.jit.values import Register
from lanewise.targets.cpu.codegen.frame import Frame, Write
from lanewise.targets.cpu.codegen.kernel import Cursor, Kernel, Known, Steps, advanced
from lanewise.targets.cpu.codegen.tiles import Tile
from lanewise.targets.cpu.loops.folding import (
    Accumulator,
    Folder,
    ReductionParameters,
    Words,
    from_lane,
)
from lanewise.targets.cpu.loops.strands import Strands


@dataclass(frozen=True)
class RowKernel:
    operands: int
    reducer: Reducer
    inputs: tuple[Expr, ...]
    writes: tuple[Write, ...]
    tile: Tile
    strides: tuple[Known, ...]
    keeps_short: bool  # the tile's short axis is kept, not reduced
    nested: bool  # there are more reduced axes outside the tile's
    limit: int | None  # steps in a block; None if one block takes a whole chunk
    prefetched: tuple[int, ...]
    turn: int | None  # see `Strands`
    whole_rows: bool  # so short that each is a turn, and its sums need not wait

    def emit(self, k: Kernel) -> None:
        p = k.parameters(ReductionParameters)
        strands, strides = Strands(k, self.turn), k.tile_strides(self.strides)
        pitches = k.strides(p.part_pitches, (None,) * self.operands)
        with strands.pieces(p.columns, strides[0], pitches) as (column_part, *span):
            results = k.piece(p.results)[1:]
            row_part, *rows = k.piece(p.rows)
            part = row_part * k.number(p.columns.parts) + column_part
            origin = advanced(k.origin(self.operands), pitches, part)
            alone = Strands(k)
            by_row, by_turn = (strands, alone) if self.whole_rows else (alone, strands)
            with strands.rows(p.kept, origin, *results) as first, by_row.each(first) as result:
                sums = _Sums(self, k, by_turn, strides, result)
                with (
                    k.points(p.reduced, result, *rows) if self.nested else nullcontext(result)
                ) as row:
                    sums.take(row, *span)
                sums.finish()


class _Sums:
    """The blocks and states of one result, for each piece of the tile and each strand."""

    def __init__(
        self, kernel: RowKernel, k: Kernel, strands: Strands, strides: list[Steps], result: Cursor
    ) -> None:
        self._kernel, self._k, self._strands = kernel, k, strands
        self._strides, self._result = strides, result
        self._folder = folder = Folder(k, kernel.reducer, kernel.inputs, kernel.tile.lanes)
        self._blocks = [folder.block() for _ in kernel.tile.pieces]
        self._states = [folder.state() for _ in kernel.tile.pieces if kernel.limit]
        self._taken = k.variable(0)
        with self._each(result, self._states):
            for accumulator in (*self._blocks, *self._states):
                accumulator.reset()

    def _each(
        self, first: Cursor, states: Sequence[Accumulator] = ()
    ) -> AbstractContextManager[Cursor]:
        own = [word for each in (*self._blocks, *states) for word in each.variables]
        return self._strands.each(first, own)

    def take(self, row: Cursor, begin: Register, end: Register) -> None:
        k, limit, step = self._k, self._kernel.limit, self._kernel.tile.steps
        if limit is None:
            self._fold(row, begin, end)
            return
        with k.steps(begin, end, limit * step) as start:
            stop = end.min(start + limit * step)
            steps = (stop - start + (step - 1)) // step
            with k.when(self._taken.value + steps > limit):
                with self._each(row, self._states):
                    self._flush()
                self._taken.value = 0
            self._taken.value += steps
            self._fold(row, start, stop)

    def _flush(self) -> None:
        for block, state in zip(self._blocks, self._states, strict=True):
            state.words = self._folder.merged(state.words, self._folder.widened(block))
            block.reset()

    def _fold(self, first: Cursor, start: Register, stop: Register) -> None:
        kernel, k, tile, strides = self._kernel, self._k, self._kernel.tile, self._strides
        left_over = (stop - start) % tile.steps

        def frames(row: Cursor) -> Callable[[Register], Frame]:
            known = Frame(k, tile, row, strides).hoisted(kernel.inputs)
            return lambda at: Frame(k, tile, advanced(row, strides[0], at), strides, known)

        with self._strands.turns(start, stop - left_over) as turn, self._each(first) as row:
            frame_at = frames(row)
            with (k.range if kernel.limit else k.steps)(*turn, tile.steps) as at:
                frame = frame_at(at)
                frame.read_ahead(kernel.prefetched)
                for number, block in enumerate(self._blocks):
                    self._folder.step(block, frame, number)
        # Back up, and leave out the lanes already seen. Short rows need no branch.
        with k.when(left_over > 0) if kernel.limit else nullcontext(), self._each(first) as row:
            frame, size = frames(row)(stop - tile.steps), kernel.reducer.start[0].dtype.size
            for number, points in enumerate(tile.pieces):
                fresh = from_lane(k, -left_over + tile.steps, [at[0] for at in points], size)
                self._folder.step(self._blocks[number], frame, number, fresh)

    def finish(self) -> None:
        with self._each(self._result, self._states) as result:
            if self._states:
                self._flush()
                self._store([state.words for state in self._states], result)
            else:
                self._store([self._folder.widened(block) for block in self._blocks], result)

    def _store(self, pieces: list[Words], result: Cursor) -> None:
        kernel, k, folder, strides = self._kernel, self._k, self._folder, self._strides

        def store(cursor: Cursor, state: Words) -> None:
            bound = dict(zip(kernel.reducer.state, folder.across_lanes(state), strict=True))
            Frame(k, Tile(1), cursor, strides[:1]).store(kernel.writes, bound)

        if not kernel.keeps_short:
            while pieces[1:]:
                pieces = [*pieces[2:], folder.merged(*pieces[:2])]
            store(result, pieces[0])
            return
        # Lanes go through the stack, so that one small loop serves every kept point.
        lanes, width = kernel.tile.lanes, kernel.tile.width
        words = kernel.reducer.state
        spills = [k.stack(len(pieces) * lanes * word.dtype.size) for word in words]
        single = Folder(k, kernel.reducer, (), 1)
        for number, state in enumerate(pieces):
            for spill, word in zip(spills, state, strict=True):
                (spill + number * lanes * word.dtype.size).store(word)
        with k.steps(0, width) as kept:
            total = single.state()
            with k.steps(kept, len(pieces) * lanes, width) as lane:
                other = [
                    (spill + lane * word.dtype.size).load(word.dtype)
                    for spill, word in zip(spills, words, strict=True)
                ]
                total.words = single.merged(total.words, other)
            store(advanced(result, strides[1], kept), total.words)

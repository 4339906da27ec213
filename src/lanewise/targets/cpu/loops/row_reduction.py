"""Reductions whose lanes run along a reduced axis, and are merged at the end.

The order of the sums follows from the row's length and the reducer alone. So a row has the same
bits on any processor, with any number of threads, and whichever rows share the call.
"""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass

from lanewise.ir.expr import Expr
from lanewise.ir.reducer import Reducer
from lanewise.targets.cpu.codegen.frame import Frame, Write
from lanewise.targets.cpu.codegen.kernel import (
    Cursor,
    Kernel,
    Known,
    Steps,
    advanced,
)
from lanewise.targets.cpu.codegen.tiles import Tile
from lanewise.targets.cpu.codegen.values import Value
from lanewise.targets.cpu.loops.folding import Folder, ReductionParameters, Words, from_lane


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

    def emit(self, k: Kernel) -> None:
        p = k.parameters(ReductionParameters)
        column_part, begin, end = k.piece(p.columns)
        results = k.piece(p.results)[1:]
        row_part, *rows = k.piece(p.rows)
        part = row_part * k.number(p.columns.parts) + column_part
        origin = k.origin_of_part(self.operands, p.part_pitches, part)
        folder = Folder(k, self.reducer, self.inputs, self.tile.lanes)
        strides = k.tile_strides(self.strides)
        with k.points(p.kept, origin, *results) as result:
            blocks = [folder.block() for _ in self.tile.pieces]
            states = [folder.state() for _ in self.tile.pieces]
            taken = k.variable(0)

            def flush() -> None:
                for block, state in zip(blocks, states, strict=True):
                    state.words = folder.merged(state.words, folder.widened(block))
                    block.reset()

            def fold(row: Cursor, start: Value, stop: Value) -> None:
                known = Frame(k, self.tile, row, strides).hoisted(self.inputs)
                step = self.tile.steps
                left_over = (stop - start) % step
                with (k.range if self.limit else k.steps)(start, stop - left_over, step) as at:
                    frame = Frame(k, self.tile, advanced(row, strides[0], at), strides, known)
                    frame.read_ahead(self.prefetched)
                    for number, block in enumerate(blocks):
                        folder.step(block, frame, number)
                # Back up, and leave out the lanes already seen. Short rows need no branch.
                with k.when(left_over > 0) if self.limit else nullcontext():
                    at = stop - step
                    frame = Frame(k, self.tile, advanced(row, strides[0], at), strides, known)
                    for number, points in enumerate(self.tile.pieces):
                        steps = [point[0] for point in points]
                        fresh = from_lane(
                            k, -left_over + step, steps, self.reducer.start[0].dtype.size
                        )
                        folder.step(blocks[number], frame, number, fresh)

            with k.points(p.reduced, result, *rows) if self.nested else nullcontext(result) as row:
                if self.limit is None:
                    fold(row, begin, end)
                else:
                    stretch = self.limit * self.tile.steps
                    with k.steps(begin, end, stretch) as start:
                        stop = end.min(start + stretch)
                        steps = (stop - start + (self.tile.steps - 1)) // self.tile.steps
                        with k.when(taken.value + steps > self.limit):
                            flush()
                            taken.value = 0
                        taken.value += steps
                        fold(row, start, stop)
            if self.limit is None:
                totals = [folder.widened(block) for block in blocks]
            else:
                flush()
                totals = [state.words for state in states]
            self._finish(k, folder, totals, result, strides)

    def _finish(
        self, k: Kernel, folder: Folder, pieces: list[Words], result: Cursor, strides: list[Steps]
    ) -> None:
        def store(cursor: Cursor, state: Words) -> None:
            bound = dict(zip(self.reducer.state, folder.across_lanes(state), strict=True))
            Frame(k, Tile(1), cursor, strides[:1]).store(self.writes, bound)

        if not self.keeps_short:
            while pieces[1:]:
                pieces = [*pieces[2:], folder.merged(*pieces[:2])]
            store(result, pieces[0])
            return
        # Lanes go through the stack, so that one small loop serves every kept point.
        lanes, width = self.tile.lanes, self.tile.width
        words = self.reducer.state
        spills = [k.stack(len(pieces) * lanes * word.dtype.size) for word in words]
        single = Folder(k, self.reducer, (), 1)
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

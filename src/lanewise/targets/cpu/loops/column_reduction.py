"""Reductions whose lanes run along a kept axis: each lane is one result, summed in order."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.ir.expr import Expr
from lanewise.ir.reducer import Reducer
from lanewise.targets.cpu.codegen.frame import Frame, Write
from lanewise.targets.cpu.codegen.kernel import (
    Cursor,
    Kernel,
    Known,
    advanced,
)
from lanewise.targets.cpu.codegen.tiles import Tile
from lanewise.targets.cpu.codegen.values import Value
from lanewise.targets.cpu.loops.folding import (
    Accumulator,
    Columns,
    Folder,
    ReductionParameters,
    Words,
    from_lane,
)


@dataclass(frozen=True)
class ColumnKernel:
    operands: int
    reducer: Reducer
    inputs: tuple[Expr, ...]
    writes: tuple[Write, ...]
    tile: Tile  # planar; its short axis, if it has one, is reduced
    strides: tuple[Known, ...]
    nested: bool  # there are reduced axes outside the tile
    in_place: bool
    streaming: bool
    prefetched: tuple[int, ...]

    def emit(self, k: Kernel) -> None:
        p = k.parameters(ReductionParameters)
        _, begin, end = k.piece(p.columns)
        part, first, last = k.piece(p.rows)
        origin = k.origin_of_part(self.operands, p.part_pitches, part)
        lanes = self.tile.lanes
        folder = Folder(k, self.reducer, self.inputs, lanes)
        strides = k.tile_strides(self.strides)

        def step(block: Accumulator, cursor: Cursor) -> None:
            frame = Frame(k, self.tile, cursor, strides)
            frame.read_ahead(self.prefetched)
            for number in frame.numbers:
                folder.step(block, frame, number)

        with k.points(p.kept, origin, *k.piece(p.results)[1:]) as result:

            def finish(column: Value, due: Value, state: Words) -> None:
                frame = Frame(k, Tile(lanes), advanced(result, strides[0], column), strides[:1])
                fresh = from_lane(k, due - column, range(lanes)) if self.in_place else None
                bound = dict(zip(self.reducer.state, state, strict=True))
                frame.store(self.writes, bound, self.streaming, fresh)

            if not self.nested:
                with k.overlapping(begin, end, lanes) as (column, due):
                    block = folder.block()
                    step(block, advanced(result, strides[0], column))
                    finish(column, due, folder.widened(block))
                return
            columns = Columns(k, folder, begin, end)
            with k.runs(p.reduced, result, first, last, k.number(p.batch)) as rows:
                is_first, is_last = rows.first.eq(first), (rows.first + rows.length).eq(last)
                with columns.batch(is_first, is_last, finish) as (column, block):
                    top = advanced(rows.cursor, strides[0], column)
                    with k.steps(0, rows.length) as row:
                        step(block, advanced(top, rows.steps, row))

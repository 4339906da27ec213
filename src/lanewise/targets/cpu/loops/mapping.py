"""Maps and searches: visit every point once, in the order that suits memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from lanewise.core.dtypes import BOOL, INT64
from lanewise.core.shapes import Shape
from lanewise.core.sizes import larger, smaller
from lanewise.ir.expr import Buffer, Expr, loads
from lanewise.ir.loops import Store
from lanewise.ir.routines import is_costly
from lanewise.jit.builder import Flag
from lanewise.jit.host import LINE, Host
from lanewise.jit.values import Number, Register
from lanewise.native.records import FAULT, FOUND
from lanewise.targets.cpu.codegen.frame import Frame, Write
from lanewise.targets.cpu.codegen.kernel import (
    Addressing,
    Cursor,
    Cut,
    Kernel,
    Known,
    Launch,
    Nest,
    Place,
    Steps,
    advanced,
    cut,
)
from lanewise.targets.cpu.codegen.tiles import SHUFFLE_BYTES, Tile
from lanewise.targets.cpu.loops.space import CHUNK_BYTES, SHORT, Space, fitted, rows_ahead
from lanewise.targets.cpu.loops.strands import Strands, Weave, weave

_SHORTEST_STREAM = 8192  # bytes; in shorter rows, lines that are part streamed cost too much
_TRANSPOSED_BLOCK = 256  # points a side
_FEW_COLUMNS, _MANY_POINTS = 4, 2048
_NEAR = 4  # elements; a stride up to this is compiled in
_BYTES_OF_A_ROUTINE = 8  # that could be moved, for each that it works on, in the time that it takes
_LONG_EXPRESSION = 128  # nodes
_FEW_VECTORS, _MANY_STEPS = 64, 1 << 16


@dataclass(frozen=True)
class Sweep:
    """A loop of tiles along one axis."""

    tile: Tile
    strides: tuple[Known, ...]
    overlaps: bool  # the last tile backs up; otherwise single steps finish
    streaming: bool = False
    prefetched: tuple[int, ...] = ()
    may_overlap: bool = False  # it backs up after all, in a span that holds a whole tile

    def steps(self, k: Kernel) -> list[Steps]:
        return k.tile_strides(self.strides)

    def emit(
        self,
        k: Kernel,
        row: Cursor,
        span: tuple[Number, Register],
        writes: Sequence[Write],
        also: Sequence[Expr] = (),
        visit: Callable[[Frame], None] | None = None,
        turn: tuple[Number, Register] | None = None,
    ) -> None:
        """A `turn` is the part of the span to do now, in whole tiles but at its end."""
        (begin, end), strides = span, self.steps(k)

        def sweeper(tile: Tile) -> Callable[[Register], None]:
            known = Frame(k, tile, row, strides).hoisted([*also, *(w.value for w in writes)])

            def sweep(at: Register) -> None:
                frame = Frame(k, tile, advanced(row, strides[0], at), strides, known)
                if tile is self.tile:
                    frame.read_ahead(self.prefetched)
                if visit:
                    visit(frame)
                frame.store(writes, streaming=self.streaming)

            return sweep

        whole, step = sweeper(self.tile), self.tile.steps
        if self.overlaps:
            if self.streaming:
                (start, stop), excess = turn or span, self._excess(row, begin, writes[0].operand)
                turn = -excess + start, stop.eq(end).select(end, stop - excess)
            with k.overlapping(begin, end, step, turn) as (at, _):
                whole(at)
            return
        begin, end = turn or span
        tail = end - (end - begin) % step
        if self.may_overlap:
            tail = (tail > begin).select(end, tail)
        with k.range(begin, tail, step) as at:
            whole(at.min(end - step) if self.may_overlap else at)
        if step > 1:
            single = sweeper(Tile(1, self.tile.short))
            with k.range(tail, end) as at:
                single(at)

    def prefetch(
        self, k: Kernel, row: Cursor, span: tuple[Register, Register], writes: Sequence[Write]
    ) -> None:
        """Ask for the start of a row that is to come. The processor's prefetcher does the rest."""
        (begin, end), strides = span, self.steps(k)[:1]
        step = LINE // max(write.value.dtype.size for write in writes)
        values = [write.value for write in writes]
        known = Frame(k, Tile(1), row, strides).with_indices(values).known
        # One step more than the row, which need not start on a line.
        with k.steps(begin, (end + step).min(begin + 8 * step), step) as at:
            cursor = advanced(row, strides[0], at)
            Frame(k, Tile(step), cursor, strides, known).prefetch(values)
            if not self.streaming:
                for write in writes:
                    cursor[write.operand].prefetch()

    def _excess(self, row: Cursor, begin: Number, target: int) -> Register:
        """How far before `begin`, within a tile, the target is as aligned as every tile can be."""
        stride = self.strides[0][target]
        assert stride is not None
        unit = stride & -stride
        period = math.gcd(LINE, self.tile.steps * stride) // min(unit, LINE)
        address = (row[target] + begin * stride).convert(INT64)
        return (address // unit * pow(stride // unit, -1, period)) % period


class MapParameters(NamedTuple):
    operands: Addressing
    columns: Cut  # of the tile's main axis
    bands: Cut  # of the other axis of a transposing tile
    rows: Cut  # of the points of `outer`
    outer: Nest
    ahead: int  # rows, when they are gathered
    found: Place  # a search's flag
    weave: Weave | None


@dataclass(frozen=True)
class MapKernel:
    operands: int
    writes: tuple[Write, ...]
    sweep: Sweep
    transposes: bool  # the tile's short axis is a long one, which it steps along too
    gathers: bool  # rows come from far and wide, so each is prefetched
    watched: tuple[Expr, ...]
    status: int  # returned if a watched value is true anywhere
    turn: int | None  # see `Strands`

    def emit(self, k: Kernel) -> None:
        p = k.parameters(MapParameters)
        size = max((node.dtype.part.size for node in loads(self.watched)), default=1)
        seen = {lanes: Flag(k, lanes, size) for lanes in (1, self.sweep.tile.lanes)}

        def watch(frame: Frame) -> None:
            for number in frame.numbers:
                for value in frame.values(self.watched, number):
                    seen[frame.tile.lanes].note(value)

        sweep = partial(self.sweep.emit, k, writes=self.writes, also=self.watched, visit=watch)
        (self._in_strands if self.turn else self._row_by_row)(k, sweep)
        if not self.watched:
            return
        for flag in seen.values():
            with k.when(flag.is_set):
                if self.status != FAULT:
                    k.passed(p.found).store(k.value(1, BOOL))
                k.give(self.status)

    def _row_by_row(self, k: Kernel, sweep: Callable[..., None]) -> None:
        p = k.parameters(MapParameters)
        columns = k.piece(p.columns)[1:]
        bands = k.piece(p.bands)[1:] if self.transposes else None
        with (
            k.runs(p.outer, k.origin(self.operands), *k.piece(p.rows)[1:]) as run,
            k.steps(0, run.length) as index,
        ):
            row = advanced(run.cursor, run.steps, index)
            if self.gathers:
                later = (index + k.number(p.ahead)).min(run.length - 1)
                self.sweep.prefetch(k, advanced(run.cursor, run.steps, later), columns, self.writes)
            if bands:
                with k.overlapping(*bands, self.sweep.tile.width) as (band, _):
                    sweep(advanced(row, self.sweep.steps(k)[1], band), columns)
            else:
                sweep(row, columns)

    def _in_strands(self, k: Kernel, sweep: Callable[..., None]) -> None:
        p = k.parameters(MapParameters)
        strands = Strands(k, self.turn)
        with (
            strands.pieces(p.columns, self.sweep.steps(k)[0]) as (_, begin, end),
            strands.rows(p.outer, k.origin(self.operands), *k.piece(p.rows)[1:]) as first,
            strands.turns(begin, end) as turn,
            strands.each(first) as row,
        ):
            sweep(row, (begin, end), turn=turn)


def plan_map(
    host: Host,
    shape: Shape,
    stores: Sequence[Store],
    watched: Sequence[Expr] = (),
    found: Buffer | None = None,
) -> Launch:
    """A `watched` value that is true anywhere sets the flag `found`, or else is a fault."""
    status = FAULT if found is None else FOUND
    space = Space(shape, watched, stores)
    space, _ = space.simplified([range(len(shape))], space.targets[:1] or space.sources)
    main, short, planar = _tile_axes(space)
    extent, width = space.axis(main).extent, space.extent(short)
    transposes = planar and width > SHORT
    point_bytes = space.bytes_of({*space.sources, *space.targets})
    if space.is_small and is_costly(space.nodes):  # so that its threads follow its time
        point_bytes += _BYTES_OF_A_ROUTINE * max(space.sizes)
    if transposes:
        narrowest = min(space.sizes[operand] for operand in space.targets or space.sources)
        lanes = fitted(min(LINE // narrowest, 32), extent)
        tile, strategy = Tile(lanes, (min(SHORT, LINE // max(space.sizes)),), True), "transposed"
        strides: tuple[Known, ...] = (space.known(main), space.known(short[0]))
    else:
        strides = space.tile_strides(main, short) if short else (space.known(main, _NEAR),)
        if _is_small(space) and _is_long(space) and (main is None or None in strides[0]):
            strides = ((None,) * space.count,)  # so that a stencil's corners and sides share code
        tile = _tile(space, host, main, short, planar, strides[0])
        strategy = "planar" if planar else "short-axis" if short else "row"
    overlaps = not _is_small(space) and not space.in_place
    streaming = overlaps and space.wants_streaming and _can_stream(space, main, tile, strides[0])
    outer = [axis for axis in range(len(space.shape)) if axis != main and axis not in short]
    gathers = bool(overlaps and stores and outer) and space.gathers_rows(main)
    strands = 1 if transposes or gathers else space.strands(host, main, strides[0])
    room = max(CHUNK_BYTES * (4 // strands if streaming else 1) // point_bytes, 1)
    if transposes:
        bands = cut(width, _TRANSPOSED_BLOCK, tile.width)
        columns = cut(extent, larger(_TRANSPOSED_BLOCK, room // bands.piece), max(tile.steps, LINE))
    else:
        bands, columns = cut(width, width), cut(extent, room // width, LINE)
    rows = cut(space.extent(outer), room // (smaller(columns.piece, extent) * bands.piece))
    woven, turn = None, None
    if strands > 1:
        woven, rows = weave(strands, columns, rows)
        turn = space.turn(strides[0], tile.steps)
    leads = space.leads(main, strides[0], outer[-1] if outer else None, strands)
    may_overlap = not (overlaps or space.in_place or turn)
    sweep = Sweep(tile, strides, overlaps, streaming, tuple(leads), may_overlap)
    strategy += " map" if stores else " search"
    return Launch(
        f"{strategy} with streaming stores" if streaming else strategy,
        MapKernel(
            space.count, space.writes, sweep, transposes, gathers, space.values, status, turn
        ),
        MapParameters(
            space.addressing(main, *short, leads=leads),
            columns,
            bands,
            rows,
            outer=space.nest(outer),
            ahead=rows_ahead(extent * width * point_bytes // 2),
            found=Place(found),
            weave=woven,
        ),
        (woven.bundles if woven else columns).parts * bands.parts * rows.parts,
        space.points * point_bytes,
    )


def plan_check(host: Host, shape: Shape, fault: Expr) -> Launch:
    return plan_map(host, shape, (), [fault])._replace(strategy="index check")


def _is_small(space: Space) -> bool:
    """Whether a general kernel will do. It takes a row at a time, and ends each in single steps,
    so not for many short rows, or for much work in short rows."""
    if not space.is_small:
        return False
    if space.shape and _is_long(space) and space.shape[-1] >= _FEW_VECTORS:
        return None in space.known(len(space.shape) - 1, _NEAR)  # code for its ends would be long
    if not space.shape[1:] or space.points < _MANY_POINTS:
        return True
    is_heavy = space.points * len(space.nodes) >= _MANY_STEPS
    return space.shape[-1] > (_FEW_VECTORS if is_heavy else _FEW_COLUMNS)


def _is_long(space: Space) -> bool:
    """Whether a copy of its expression for each point of a short axis would be too much code."""
    return len(space.nodes) + len(space.writes) >= _LONG_EXPRESSION


def _tile_axes(space: Space) -> tuple[int | None, list[int], bool]:
    """The axis to sweep, the axes that each tile spans too, and whether the tile is planar."""
    axes = list(range(len(space.shape)))
    if _is_small(space):
        return axes[-1] if axes else None, [], False
    if len(axes) > 1 and space.gathers_rows(axes[-1]):
        return axes[-1], [], False
    short: list[int] = []
    if axes and _is_long(space) and space.shape[-1] >= _FEW_COLUMNS:
        return axes[-1], [], False
    while space.extent([axes[-1], *short]) <= SHORT:
        short.insert(0, axes.pop())
    if short and space.shape[axes[-1]] >= SHORT // 2:
        return axes[-1], short, False
    if short:  # several short axes: the longest of all leads, though it is not the next in memory
        main = max(axes, key=space.shape.__getitem__)
        return main, short, False
    main = axes.pop()
    for operand, access in enumerate(space.accesses):
        size = space.sizes[operand]
        if access.buffer is not None and abs(access.strides[main]) > size and not access.jumps:
            for axis in axes:
                if abs(access.strides[axis]) == size and not space.in_place:
                    return main, [axis], True
    return main, [], False


def _tile(
    space: Space, host: Host, main: int | None, short: list[int], planar: bool, known: Known
) -> Tile:
    extents, extent = space.compiled_in(short), space.axis(main).extent
    if _is_small(space):
        return Tile(1 if None in known else space.map_lanes(host, known))
    if not short and _is_long(space):  # more would only spill, and a short row would repeat some
        lanes = 2 * host.vector_bytes // max(space.sizes)
        return Tile(fitted(lanes, larger(extent // 2, smaller(extent, _FEW_COLUMNS))))
    if not short:
        return Tile(fitted(space.map_lanes(host, known), extent))
    narrowest = min(space.sizes[operand] for operand in (*space.sources, *space.targets) or [0])
    lanes = max(SHUFFLE_BYTES, host.vector_bytes if math.prod(extents) <= 4 else 0) // narrowest
    if planar and space.targets:  # whole lines for each plane
        lanes = max(lanes, LINE // space.sizes[space.targets[0]])
    tile = Tile(max(lanes, 8), extents, planar)
    while tile.steps > extent:
        tile = Tile(tile.lanes // 2, extents, planar)
    return tile


def _can_stream(space: Space, main: int | None, tile: Tile, known: Known) -> bool:
    run = 1 if tile.planar else tile.width
    dense = all(known[target] == run * space.sizes[target] for target in space.targets)
    row_bytes = space.axis(main).extent * run * space.sizes[space.targets[0]]
    return dense and (row_bytes >= _SHORTEST_STREAM or row_bytes % LINE == 0)

"""Walks `Lines`: a lane for each line, or several steps at once where a line runs along memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.core.sizes import larger, smaller
from lanewise.ir.expr import Expr, loads
from lanewise.ir.loops import ScanLoop
from lanewise.ir.reducer import Reducer, Values
from lanewise.jit.host import LINE, Host
from lanewise.jit.values import Number, Register
from lanewise.lower.scans import Limits, Lines
from lanewise.targets.cpu.codegen.frame import Frame, Write
from lanewise.targets.cpu.codegen.kernel import (
    Addressing,
    Cursor,
    Cut,
    Kernel,
    Known,
    Launch,
    Nest,
    Steps,
    advanced,
    cut,
)
from lanewise.targets.cpu.codegen.tiles import Tile
from lanewise.targets.cpu.loops.folding import Folder, Words, block_lanes, bytes_of
from lanewise.targets.cpu.loops.space import CHUNK_BYTES, Space, fitted

_STACK_BYTES = 64 << 10  # for the states of a strip of lines
_BLOCK = 128
_LONG_LINE = 32
_STEPS_AT_ONCE = 8  # on any processor, since it decides the order of a sum
_TRANSPOSED_STEPS = 4
_ROWS_AHEAD = 4
_ELEMENTS_AHEAD = 512


class ScanParameters(NamedTuple):
    operands: Addressing
    columns: Cut  # of the axis that has a lane for each line
    rows: Cut  # of the points of `outer`
    outer: Nest
    length: int
    reach: int
    strip: int  # columns that are walked together


@dataclass(frozen=True)
class _Scan:
    operands: int
    reducer: Reducer
    inputs: Values
    carry: Values
    earlier: Values
    writes: tuple[Write, ...]
    tile: Tile
    strides: tuple[Known, ...]
    streaming: bool
    prefetched: tuple[int, ...]

    def states(self, frame: Frame, words: Values, number: int = 0) -> Words:
        return [word.spread(frame.tile.lanes) for word in frame.values(words, number)]

    def named(self, state: Words) -> dict[Expr, Register]:
        return dict(zip(self.reducer.state, state, strict=True))


class AlongKernel(_Scan):
    """A vector's own prefixes take a merge for each doubling, and wait for no other vector."""

    def emit(self, k: Kernel) -> None:
        p = k.parameters(ScanParameters)
        strides, lanes, length = k.tile_strides(self.strides), self.tile.lanes, k.number(p.length)
        folder, tail = Folder(k, self.reducer, (), lanes), length & -lanes
        with k.points(p.outer, k.origin(self.operands), *k.piece(p.rows)[1:]) as line:

            def frame_at(tile: Tile, step: Number) -> Frame:
                return Frame(k, tile, advanced(line, strides[0], step), strides)

            carry = folder.state()
            nothing = carry.words
            carry.words = self.states(frame_at(Tile(1), 0), self.carry)
            with k.steps(0, tail, lanes) as step:
                frame = frame_at(self.tile, step)
                frame.read_ahead(self.prefetched)
                own, gap = self.states(frame, self.inputs), 1
                while gap < lanes:
                    back = range(lanes - gap, 2 * lanes - gap)
                    shifted = [a.shuffle(back, b) for a, b in zip(nothing, own, strict=True)]
                    own, gap = folder.merged(shifted, own), 2 * gap
                before = carry.words
                frame.store(self.writes, self.named(folder.merged(before, own)), self.streaming)
                carry.words = folder.merged(before, [x.shuffle([lanes - 1] * lanes) for x in own])
            single = Folder(k, self.reducer, (), 1).state()
            single.words = [word.lane(0) for word in carry.words]
            with k.range(tail, length) as step:
                frame = frame_at(Tile(1), step)
                single.words = folder.merged(single.words, self.states(frame, self.inputs))
                frame.store(self.writes, self.named(single.words))


class AcrossKernel(_Scan):
    """A strip of lines goes a step at a time, so that memory is read in runs. Their states wait on
    the stack: first the running one, and then each step's suffix of the earlier block."""

    def emit(self, k: Kernel) -> None:
        p = k.parameters(ScanParameters)
        _, begin, end = k.piece(p.columns)
        strides, lanes = k.tile_strides(self.strides), self.tile.lanes
        length, strip = k.number(p.length), k.number(p.strip)
        folder, stack = Folder(k, self.reducer, (), lanes), k.stack(_STACK_BYTES)
        size, one_step = bytes_of(self.reducer.state), Tile(lanes)
        read_backward = {node.attr for node in loads(self.earlier)}
        with (
            k.points(p.outer, k.origin(self.operands), *k.piece(p.rows)[1:]) as row,
            k.steps(begin, end, strip) as left,
        ):

            @contextmanager
            def each_vector(tile: Tile, step: Number) -> Iterator[tuple[Frame, Register]]:
                top: Cursor = advanced(row, strides[1], step)
                with k.steps(left, end.min(left + strip), lanes) as due:
                    cursor = advanced(top, strides[0], due.min(end - lanes))
                    frame = Frame(k, tile, cursor, strides[: 1 + len(tile.short)])
                    yield frame, stack + (due - left) * size

            def suffix(running: Register, step: Register) -> Register:
                return running + (step + 1) * strip * size

            def start(words: Values) -> None:
                with each_vector(one_step, 0) as (frame, running):
                    folder.save(running, self.states(frame, words))

            def backward(tile: Tile, step: Register) -> None:
                with each_vector(tile, step) as (frame, running):
                    if not self.tile.short:
                        frame.read_ahead(x for x in self.prefetched if x in read_backward)
                    state = folder.restore(running)
                    for number in reversed(frame.numbers):
                        state = folder.merged(self.states(frame, self.earlier, number), state)
                        folder.save(suffix(running, length.min(step + number)), state)
                    folder.save(running, state)

            def forward(tile: Tile, step: Register) -> None:
                with each_vector(tile, step) as (frame, running):
                    if tile.short:
                        self._read_next_strip(frame.cursor, strides[0], step, strip)
                    elif not self.tile.short:
                        frame.read_ahead(x for x in self.prefetched if x not in read_backward)
                    state = folder.restore(running)
                    for number in frame.numbers:
                        own = self.states(frame, self.inputs, number)
                        state = whole = folder.merged(state, own)
                        if self.earlier:
                            later = folder.restore(suffix(running, step + number))
                            whole = folder.merged(later, state)
                        frame.known[number].update(self.named(whole))
                    frame.store(self.writes, streaming=self.streaming)
                    folder.save(running, state)

            if self.earlier:
                start(self.reducer.identity)
                reach = k.number(p.reach)
                self._walk(k, reach, lambda tile, at: backward(tile, reach - at - tile.width))
            start(self.carry)
            self._walk(k, length, forward)

    def _read_next_strip(
        self, cursor: Cursor, pitches: Steps, step: Register, strip: Register
    ) -> None:
        """Several tiles share a cache line, so they take turns to prefetch for the lanes."""
        for operand in self.prefetched:
            size = abs(self.strides[1][operand] or 0)
            turns = min(LINE // (size * _TRANSPOSED_STEPS), self.tile.lanes)
            first = strip + (step // _TRANSPOSED_STEPS & turns - 1)
            for lane in range(0, self.tile.lanes, turns):
                (cursor[operand] + (first + lane) * pitches[operand]).prefetch()

    def _walk(self, k: Kernel, count: Register, visit: Callable[[Tile, Register], None]) -> None:
        tail = count & -self.tile.width
        with k.range(0, tail, self.tile.width) as step:
            visit(self.tile, step)
        if self.tile.short:
            with k.range(tail, count) as step:
                visit(Tile(self.tile.lanes), step)


def _leads_across(
    space: Space, main: int | None, tile: Tile, strip: int, earlier: Values
) -> dict[int, int]:
    """Transposed lines prefetch their results too: the processor cannot follow so many."""
    along = 0 if tile.short else main
    known = space.known(along)
    read = space.leads(along, known, None)
    if tile.short:
        return dict.fromkeys([*read, *(each for each in space.targets if read and known[each])], 0)
    backward, pitches = {node.attr for node in loads(earlier)}, space.axis(0).strides
    rows = larger(_ROWS_AHEAD, _ELEMENTS_AHEAD // strip)
    return {each: (-rows if each in backward else rows) * pitches[each] for each in read}


def limits_for(loop: ScanLoop) -> Limits:
    """Across memory, short blocks leave room on the stack for a wide strip."""
    target = loop.stores[0].target.strides[loop.axis]
    is_across = abs(target) >= LINE and loop.before + loop.after > _BLOCK
    return Limits(piece=1 << 14, block=_BLOCK // 4 if is_across else _BLOCK)


def plan_lines(host: Host, loop: Lines) -> Launch:
    space = Space(loop.shape, loop.inputs + loop.carry + loop.earlier, loop.stores)
    words = len(loop.inputs)

    def leaders() -> list[int]:
        return [node.attr for node in loads(space.values[:words])] or space.targets

    space, _ = space.simplified([range(1, len(loop.shape))], leaders(), fixed=1)
    length, kept = loop.shape[0], list(range(1, len(space.shape)))
    point_bytes = space.bytes_of({*leaders(), *space.targets})
    room = larger(CHUNK_BYTES // (point_bytes * length), 1)
    is_dense = any(space.known(0)[operand] for operand in leaders())
    kernel: type[AlongKernel | AcrossKernel]
    if is_dense and not loop.earlier and length >= _LONG_LINE:
        kernel, strategy, tile = AlongKernel, "row scan", Tile(_STEPS_AT_ONCE)
        axes: list[int | None] = [0]
        columns, strip = cut(1, 1), 0
        leads = space.leads(0, space.known(0), None)
    else:
        kernel, strategy = AcrossKernel, "column scan"
        wide = [axis for axis in kept if space.shape[axis] >= 8]
        main = wide[-1] if wide else max(kept, key=space.shape.__getitem__, default=None)
        axes, kept = [main, 0], [axis for axis in kept if axis != main]
        extent, lanes = space.axis(main).extent, block_lanes(loop.reducer, 4 * host.vector_bytes)
        side_by_side = any(space.known(main)[operand] for operand in leaders())
        lanes = fitted(max(8, min(lanes, 32 if side_by_side else 16)), extent)
        tile = Tile(lanes)
        if is_dense and not side_by_side and lanes >= _TRANSPOSED_STEPS:
            strategy, tile = "transposed scan", Tile(lanes, (_TRANSPOSED_STEPS,), planar=True)
        slots = length + 2 if loop.earlier else 4
        strip = _STACK_BYTES // (slots * bytes_of(loop.reducer.state)) & -lanes
        strip = strip if side_by_side else smaller(strip, 2 * lanes)
        columns = cut(extent, larger(room, strip), lanes if extent < 64 else 64)
        room = larger(room // smaller(columns.piece, extent), 1)
        leads = _leads_across(space, main, tile, smaller(strip, extent), space.values[2 * words :])
    strides, rows = tuple(map(space.known, axes)), cut(space.extent(kept), room)
    streaming = space.wants_streaming and space.fills_lines(axes[0])
    inputs, carry, earlier = (space.values[at : at + words] for at in range(0, 3 * words, words))
    return Launch(
        f"{strategy} of windows" if earlier else strategy,
        kernel(
            *(space.count, loop.reducer, inputs, carry, earlier, space.writes),
            *(tile, strides, streaming, tuple(leads)),
        ),
        ScanParameters(
            space.addressing(*axes, leads=leads),
            *(columns, rows, space.nest(kept)),
            *(length, loop.reach, strip),
        ),
        columns.parts * rows.parts,
        space.points * point_bytes,
    )

"""Keeps the values that a mask selects: each chunk counts its own, and then stores them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from lanewise.core.dtypes import BOOL, UINT8
from lanewise.core.sizes import larger
from lanewise.ir.expr import Buffer, Expr, loads
from lanewise.ir.loops import CompactLoop
from lanewise.jit.host import Host
from lanewise.jit.values import Register
from lanewise.lower.nest import floor_power_of_two
from lanewise.native.records import DONE
from lanewise.targets.cpu.codegen.frame import Frame, Write
from lanewise.targets.cpu.codegen.kernel import (
    Addressing,
    Cut,
    Kernel,
    Known,
    Launch,
    Place,
    advanced,
    cut,
)
from lanewise.targets.cpu.codegen.permutations import compressed, count_of, lanes_for
from lanewise.targets.cpu.codegen.tiles import Placed, Tile
from lanewise.targets.cpu.loops.space import Space

_CHUNK = 1 << 15
_MOST_CHUNKS = 1024  # each adds up the counts of those before it


class CompactParameters(NamedTuple):
    operands: Addressing
    pieces: Cut
    counts: Place
    room: int


@dataclass(frozen=True)
class CompactKernel:
    """Whatever the mask holds by the second pass, a chunk stores only where the first let it."""

    operands: int
    mask: Expr
    first: Expr
    write: Write | None  # None: it only counts
    lanes: int
    strides: Known
    prefetched: tuple[int, ...]

    def emit(self, k: Kernel) -> None:
        p = k.parameters(CompactParameters)
        part, begin, end = k.piece(p.pieces)
        origin, strides = k.origin(self.operands), k.tile_strides([self.strides])
        counts, place = k.passed(p.counts), k.variable(0)

        def store(frame: Frame, mask: Register, write: Write, stop: Register) -> None:
            (value,), lanes = frame.values([write.value]), frame.tile.lanes
            value = (value.convert(UINT8) if value.dtype is BOOL else value).spread(lanes)
            value = compressed(k, value, mask) if lanes > 1 else value
            step, count = strides[0][write.operand], count_of(mask)
            target = origin[write.operand] + place.value * step
            with k.when(place.value + lanes <= stop) as otherwise:
                placed = Placed(frame.tile, target, [step], value.dtype)
                for address, run in placed.stores(0, value):
                    address.store(run)
                otherwise()
                (spill := k.stack(lanes * value.dtype.size)).store(value)
                with k.range(0, count.min(stop - place.value)) as lane:
                    (target + lane * step).store(
                        (spill + lane * value.dtype.size).load(value.dtype)
                    )

        if self.write:
            (place.value,) = Frame(k, Tile(1), origin, strides).values([self.first])
            with k.range(0, part) as earlier:
                place.value += (counts + earlier * 8).load()
            stop = k.number(p.room).min(place.value + (counts + part * 8).load())
            k.give_if(stop <= place.value, DONE)
        tail = end - (end - begin) % self.lanes
        for lanes, span in (self.lanes, (begin, tail)), (1, (tail, end)):
            with k.range(*span, lanes) as at:
                frame = Frame(k, Tile(lanes), advanced(origin, strides[0], at), strides)
                frame.read_ahead(self.prefetched)
                mask = frame.values([self.mask])[0].spread(lanes)
                if self.write:
                    store(frame, mask, self.write, stop)
                place.value += count_of(mask)
        if not self.write:
            (counts + part * 8).store(place.value)


def plan_compaction(host: Host, loop: CompactLoop) -> list[Launch]:
    space = Space((loop.count,), (loop.mask, loop.first), (loop.store,))
    (mask, first), (write,), known = space.values, space.writes, space.known(0)
    pieces = cut(loop.count, larger(_CHUNK, loop.count // _MOST_CHUNKS), 64)
    leads, lanes = space.leads(0, known, None), lanes_for(host, write.value.dtype.size)
    storing = CompactKernel(space.count, mask, first, write, lanes, known, tuple(leads))
    masks = tuple(node.attr for node in loads([mask]) if node.attr in leads)
    wide = 8 if None in known else host.vector_bytes // max(space.bytes_of(space.sources) // 4, 1)
    counting = replace(storing, write=None, lanes=floor_power_of_two(wide), prefetched=masks)
    counts = Place(Buffer(8 * pieces.parts))
    parameters = CompactParameters(space.addressing(0, leads=leads), pieces, counts, loop.room)
    work = loop.count * space.bytes_of(range(space.count))
    return [
        Launch("count selected", counting, parameters, pieces.parts, work),
        Launch("compaction", storing, parameters, pieces.parts, work),
    ]

"""Plans the visits of keyed rows.

Threads share the work by taking a table each, or by each owning a range of keys. Either way, one
thread sees all of a key's rows in order, so the number of owners changes no result.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from lanewise.core.shapes import Shape
from lanewise.core.sizes import larger, smaller
from lanewise.ir.expr import Buffer, Expr, loads, move
from lanewise.ir.loops import Keys, ScatterLoop, Store
from lanewise.jit.host import LINE, Host
from lanewise.lower.nest import alignment_of, ceil_div
from lanewise.lower.rewrites import with_axis
from lanewise.system.thread_count import get_num_threads
from lanewise.targets.cpu.codegen.kernel import Launch, cut
from lanewise.targets.cpu.codegen.tiles import Tile
from lanewise.targets.cpu.loops.keyed_rows import KeyedKernel, KeyedParameters
from lanewise.targets.cpu.loops.mapping import Sweep
from lanewise.targets.cpu.loops.space import (
    CHUNK_BYTES,
    LONGEST_CHUNK,
    SMALL,
    Space,
    fitted,
    rows_ahead,
)

ROW, GROUP = 0, 1  # the first two axes of a keyed space

_PREFETCHED_BYTES = 5 << 18
_OWNED_BYTES = 8 << 20  # for a smaller target, sorting narrow rows out costs what sharing saves
_VALUES_AHEAD = 128  # single values go by so quickly that a shorter lead does not cover a miss
_MOST_OWNERS = 16  # each reads every key


class KeyedSpace(NamedTuple):
    """A space over (row, group, *rest)."""

    space: Space
    inner: int | None  # the fastest axis of the rest, if it is faster in memory than the rows
    outer: list[int]


class Tables(NamedTuple):
    """The targets are tables, one for each range of rows, with a spare group for skipped keys."""

    parts: int
    pitches: Mapping[Buffer | None, int]


def over_rows(values: Sequence[Expr]) -> tuple[Expr, ...]:
    return move(values, lambda access: with_axis(access, GROUP))


def normalised(space: Space, leaders: Sequence[int]) -> KeyedSpace:
    leaders = leaders or space.targets
    space, _ = space.simplified([range(2, len(space.shape))], leaders, fixed=2)
    rest = list(range(2, len(space.shape)))
    if rest and space.pace(rest[-1], leaders) <= space.pace(ROW, leaders):
        return KeyedSpace(space, rest[-1], rest[:-1])
    return KeyedSpace(space, None, rest)


def plan_scatter(host: Host, loop: ScatterLoop) -> list[Launch]:
    store = Store(with_axis(loop.store.target, ROW), *over_rows([loop.store.value]))
    return plan_keyed(host, loop.keys, loop.row, [store])


def plan_keyed(
    host: Host, keys: Keys, row: Shape, stores: Sequence[Store], tables: Tables | None = None
) -> list[Launch]:
    """`stores` are over (row, group, *row)."""
    padding = (0,) * (len(row) + 1)
    checked = move([keys.key, keys.fault], lambda a: a._replace(strides=a.strides + padding))
    whole = Space((keys.count, keys.size, *row), checked, stores)
    read = {node.attr for node in loads(write.value for write in whole.writes)}
    space, inner, outer = normalised(whole, sorted(read - set(whole.targets)))
    parts, pitches = tables or Tables(1, {})
    extent, element_bytes = space.axis(inner).extent, space.bytes_of(space.targets)
    large, row_bytes = space.points // keys.size >= SMALL, extent * element_bytes
    columns = cut(extent, CHUNK_BYTES // element_bytes, 64)
    others = cut(space.extent(outer), CHUNK_BYTES // (keys.count * (row_bytes + 8)))
    target_bytes, copies_rows = keys.size * row_bytes, not tables and row_bytes >= LINE
    owners = 1
    if large and (copies_rows or target_bytes > _OWNED_BYTES):
        owners = ceil_div(get_num_threads(), parts * others.parts * columns.parts)
    groups = cut(keys.size, ceil_div(keys.size, smaller(owners, _MOST_OWNERS)))
    key, fault = space.values
    kernel = KeyedKernel(
        space.count,
        key,
        fault,
        space.writes,
        lanes=16 if large and keys.count >= 16 else 1,
        row_strides=space.known(ROW),
        group_strides=space.known(GROUP, 1 if inner is None else 0),
        sweep=None if inner is None else _sweep(host, space, inner, large),
        skips="others" if groups.parts > 1 else "nothing" if tables else "ignored",
        prefetches=large and target_bytes > _PREFETCHED_BYTES,
    )
    operands, by_row = space.addressing(inner), space.axis(ROW).strides
    # A very long index goes in several launches, so that Ctrl-C is noticed.
    longest = parts * LONGEST_CHUNK // smaller(columns.piece, extent)
    spells = cut(keys.count, larger(longest, keys.count >> 12), 16)
    starts = [spell * spells.piece for spell in range(spells.parts)]
    strategy = "tables of groups" if tables else "scatter"
    launches = []
    for start, stop in pairwise([*starts, keys.count]):
        rows = cut(stop - start, ceil_div(stop - start, parts), 16)
        moved = zip(operands.origins, by_row, strict=True)
        origins = [place._replace(offset=place.offset + start * step) for place, step in moved]
        parameters = KeyedParameters(
            operands._replace(origins=origins),
            groups,
            rows,
            columns,
            others,
            outer=space.nest(outer),
            row=by_row,
            group=space.axis(GROUP).strides,
            part_pitches=[pitches.get(access.buffer, 0) for access in space.accesses],
            ahead=_VALUES_AHEAD if inner is None else rows_ahead(row_bytes),
        )
        chunks = groups.parts * rows.parts * columns.parts * others.parts
        work = (stop - start) * space.extent(outer) * (2 * row_bytes + 8)
        launches.append(Launch(strategy, kernel, parameters, chunks, work))
    return launches


def _sweep(host: Host, space: Space, axis: int, large: bool) -> Sweep:
    known, extent = space.known(axis), space.shape[axis]
    lanes = fitted(space.map_lanes(host, known), extent) if large else 1
    if space.in_place:  # whole vectors, where that leaves few enough of them
        lanes = int(alignment_of(lanes, extent)) if extent < 32 else lanes
        return Sweep(Tile(lanes), (known,), False)
    streaming = large and space.wants_streaming and space.fills_lines(axis)
    return Sweep(Tile(lanes), (known,), large, streaming)

"""Group reductions into tables of states: one for each range of rows, merged at the end."""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.core.shapes import dense_strides
from lanewise.core.sizes import larger, smaller
from lanewise.ir.expr import Access, Buffer, Expr, load, position, scalar, substitute
from lanewise.ir.loops import ReduceLoop, SegmentLoop, Store
from lanewise.jit.host import LINE, Host
from lanewise.lower.nest import ceil_div, floor_power_of_two, round_up
from lanewise.lower.rewrites import (
    bound,
    in_slabs,
    operand_bytes,
    relocated,
    with_axis,
    with_group_counter,
)
from lanewise.targets.cpu.codegen.kernel import Launch
from lanewise.targets.cpu.loops.folding import bytes_of
from lanewise.targets.cpu.loops.mapping import plan_map
from lanewise.targets.cpu.loops.reduction import plan_reduction
from lanewise.targets.cpu.loops.scatter import Tables, over_rows, plan_keyed
from lanewise.targets.cpu.loops.space import CHUNK_BYTES, SMALL

CACHED_TABLE = 64 << 10

_FREE_SCRATCH = 1 << 20  # beyond this, tables may take no more bytes than the operands
_MOST_PARTS = 64
_ROWS_PER_GROUP = 16  # in each table, so that clearing and merging it cost little


def plan_tables(host: Host, loop: SegmentLoop, extent: int) -> list[Launch]:
    """`extent` elements of a row lie together in memory."""
    loop = with_group_counter(loop)
    parts, copies = _table_counts(loop, extent)
    slabs = in_slabs(loop, int(slabs_for(loop, parts * copies)))
    return [each for slab in slabs for each in _plan_slab(host, slab, extent, parts, copies)]


def slabs_for(loop: SegmentLoop, tables: int = 1) -> int:
    """In how many turns the results must be made for their tables to be affordable."""
    states = tables * (loop.keys.size + 1) * math.prod(loop.row)
    allowed = larger(operand_bytes(loop), _FREE_SCRATCH)
    return larger(1, ceil_div(states * bytes_of(loop.reducer.state), allowed))


def _plan_slab(host: Host, loop: SegmentLoop, extent: int, parts: int, copies: int) -> list[Launch]:
    keys, row, reducer = loop.keys, loop.row, loop.reducer
    groups = keys.size + 1  # the last takes the skipped rows
    tables = [_table(word, parts, (copies * groups, *row), extent) for word in reducer.state]
    at_key = [table._replace(strides=(0, *table.strides[1:])) for table in tables]
    known = dict(zip(reducer.state, _loads(at_key, loop), strict=True))
    known |= zip(reducer.inputs, over_rows(loop.inputs), strict=True)
    updates = list(map(Store, at_key, substitute(reducer.absorb, known)))
    if copies > 1:
        turn = position((1,)).convert(keys.key.dtype) & (copies - 1)
        keys = replace(keys, size=copies * groups, key=keys.key + turn * scalar(groups, turn.dtype))
    clearing = list(map(Store, tables, reducer.identity))
    sharing = Tables(parts, {table.buffer: table.strides[0] for table in tables})
    launches = [
        plan_map(host, (parts, copies * groups, *row), clearing)._replace(strategy="clearing"),
        *plan_keyed(host, keys, row, updates, sharing),
    ]
    shape = (parts, copies, loop.keys.size, *row)
    states = _loads([with_axis(table, 1, groups * table.strides[1]) for table in tables], loop)
    _, stores = relocated((), loop.stores, lambda access: with_axis(with_axis(access, 0), 0))
    if parts * copies > 1:
        merge = ReduceLoop(shape, (0, 1), reducer.of_states, states, stores)
        return launches + plan_reduction(host, merge)
    results = bound(stores, dict(zip(reducer.state, states, strict=True)))
    return [*launches, plan_map(host, shape, results)]


def _table_counts(loop: SegmentLoop, extent: int) -> tuple[int, int]:
    """The ranges of rows that get a table each, and the copies of it that rows take in turn.

    Without copies, successive rows with one label would each wait for the sum before.
    """
    count, elements = loop.keys.count, math.prod(loop.row)
    table_bytes = (loop.keys.size + 1) * extent * bytes_of(loop.reducer.state)
    rows_per_group = count // (loop.keys.size + 1)
    # The first few tables are worth more, since they let threads work apart.
    first = 8 * count // (larger(loop.keys.size, 1) * min(bytes_of(loop.reducer.state), 32))
    afforded = larger(1, smaller(first, 2), rows_per_group // _ROWS_PER_GROUP)
    copies = 1
    is_large = count * elements >= SMALL
    if is_large and extent < 8 and table_bytes <= 4 * CACHED_TABLE and afforded > 3:
        copies = 4 if 4 * table_bytes <= CACHED_TABLE else 2
    worth = smaller(count * elements * 8 // CHUNK_BYTES, _MOST_PARTS * extent // elements)
    return floor_power_of_two(smaller(worth, afforded // copies)), copies


def _table(word: Expr, parts: int, shape: tuple[int, ...], extent: int) -> Access:
    # Rows whose elements are far apart are visited one element at a time.
    order = [*range(1, len(shape)), 0] if extent == 1 else None
    pitch = round_up(math.prod(shape) * word.dtype.size, 2 * LINE)
    return Access(Buffer(parts * pitch), 0, (pitch, *dense_strides(shape, word.dtype.size, order)))


def _loads(tables: list[Access], loop: SegmentLoop) -> tuple[Expr, ...]:
    return tuple(map(load, tables, (word.dtype for word in loop.reducer.state)))

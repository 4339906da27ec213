"""Plans group reductions: tables of states for narrow rows or few groups, and a sort otherwise.

The choice never depends on whether the index came sorted in a plan, nor on `out=`, so neither
changes a result's bits.
"""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.core.dtypes import INT32, INT64, UNSIGNED
from lanewise.core.shapes import dense_strides
from lanewise.ir.expr import Access, Buffer, const, load, substitute, walk
from lanewise.ir.loops import GROUP_SIZE, GROUP_TOUCHED, ReduceLoop, SegmentLoop, Store
from lanewise.ir.reducer import Reducer, define, dtypes_of, product
from lanewise.plan.nest import ceil_div, round_up
from lanewise.targets.cpu.codegen.kernel import Launch, Place, cut
from lanewise.targets.cpu.host import Host
from lanewise.targets.cpu.loops import sorting
from lanewise.targets.cpu.loops.folding import block_lanes, bytes_of, most_columns
from lanewise.targets.cpu.loops.mapping import LINE, plan_map
from lanewise.targets.cpu.loops.reduction import plan_reduction
from lanewise.targets.cpu.loops.scatter import (
    GROUP,
    ROW,
    KeyedSpace,
    Sharing,
    normalised,
    over_rows,
    plan_keyed,
    scatter_space,
)
from lanewise.targets.cpu.loops.sorted_groups import GroupKernel
from lanewise.targets.cpu.loops.space import CHUNK_BYTES, SMALL, Space, fitted, relocated, with_axis

_CACHED_TABLE = 64 << 10
_MOST_PARTS = 64
_PIECE = 1024  # rows of a long group
_SPARSE = 8  # groups to a row; beyond it, work in place is in proportion to the rows alone


def plan_segments(host: Host, loop: SegmentLoop) -> list[Launch]:
    keys = loop.keys
    _, stores = relocated((), loop.stores, lambda access: with_axis(access, ROW))
    keyed = normalised(Space((keys.count, keys.size, *loop.row), over_rows(loop.inputs), stores))
    space, inner, _ = keyed
    extent = space.axis(inner).extent
    few = keys.size * extent * bytes_of(loop.reducer.state) <= _CACHED_TABLE
    wide = extent * space.bytes_of(space.sources) >= LINE and extent >= 8
    sparse = loop.in_place and keys.size > _SPARSE * keys.count + 1024
    if wide and not few:
        return _by_sorting(host, loop, keyed, sparse, _PIECE)
    if sparse:
        return _by_sorting(host, replace(loop, reducer=_stepwise(loop.reducer)), keyed, True, None)
    return _by_tables(host, _with_group_facts(loop), extent)


def _stepwise(reducer: Reducer) -> Reducer:
    """The reducer with no blocks, whose sums are those of a table."""
    names = reducer.state + reducer.inputs
    return define(
        dtypes_of(reducer.inputs),
        reducer.identity,
        reducer.merged,
        step=lambda state, xs: substitute(
            reducer.absorb, dict(zip(names, state + xs, strict=True))
        ),
    )


def _with_group_facts(loop: SegmentLoop) -> SegmentLoop:
    """The loop with GROUP_SIZE and GROUP_TOUCHED read from the state, and a count there if needed."""
    reducer, used = loop.reducer, set(walk(store.value for store in loop.stores))
    if GROUP_SIZE in used or (GROUP_TOUCHED in used and not reducer.leaves_mark):
        dtype = INT32 if loop.keys.count <= INT32.max else INT64
        counter = define(
            [], (const(0, dtype),), lambda a, b: (a[0] + b[0],), step=lambda n, _: (n[0] + 1,)
        )
        reducer = product(reducer, counter)
        facts = {GROUP_SIZE: reducer.state[-1].convert(INT64), GROUP_TOUCHED: reducer.state[-1] > 0}
    elif GROUP_TOUCHED in used:
        mark = reducer.state[0]
        facts = {
            GROUP_TOUCHED: mark.bitcast(UNSIGNED[mark.dtype.size]).ne(reducer.identity[0].attr)
        }
    else:
        return loop
    stores = tuple(Store(to, *substitute([value], facts)) for to, value in loop.stores)
    return replace(loop, reducer=reducer, stores=stores)


def _by_tables(host: Host, loop: SegmentLoop, extent: int) -> list[Launch]:
    keys, row, reducer = loop.keys, loop.row, loop.reducer
    if not reducer.state:
        return [sorting.stored_keys(host, keys)[1], plan_map(host, (keys.size, *row), loop.stores)]
    elements = math.prod(row)
    table_bytes = (keys.size + 1) * extent * bytes_of(reducer.state)
    # Filling and merging tables should cost little beside the rows, and their memory too.
    chunks = keys.count * elements * 8 // CHUNK_BYTES
    parts = max(
        1, min(_MOST_PARTS // (elements // extent), keys.count // (8 * keys.size + 8), chunks)
    )
    # Successive rows with one label would wait for each other's sums, so they take turns at copies.
    copies = 1
    if keys.count * elements >= SMALL and keys.count >= 16 * keys.size and extent < 8:
        copies = (
            4 if 4 * table_bytes <= _CACHED_TABLE else 2 if table_bytes <= 4 * _CACHED_TABLE else 1
        )
    parts = min(parts, max(2, (512 << 10) // (copies * table_bytes))) if copies > 1 else parts
    tables = _tables(loop, parts * copies, extent)
    shape = (parts * copies, keys.size, *row)
    words = list(zip(tables, reducer.state, strict=True))
    at_key = [table._replace(strides=(0, *table.strides[1:])) for table in tables]
    bound = {
        word: load(table, word.dtype) for table, word in zip(at_key, reducer.state, strict=True)
    }
    bound |= zip(reducer.inputs, over_rows(loop.inputs), strict=True)
    updates = list(map(Store, at_key, substitute(reducer.absorb, bound)))
    sharing = Sharing(parts, copies, tuple((table.buffer, table.strides[0]) for table in tables))
    filling = list(map(Store, tables, reducer.identity))
    launches = [
        plan_map(host, (shape[0], keys.size + 1, *row), filling)._replace(strategy="clearing"),
        *plan_keyed(host, scatter_space(keys, row, updates), "tables of groups", sharing),
    ]
    _, stores = relocated((), loop.stores, lambda access: with_axis(access, 0))
    states = {word: load(table, word.dtype) for table, word in words}
    if shape[0] == 1:
        return [
            *launches,
            plan_map(host, shape, [Store(to, *substitute([v], states)) for to, v in stores]),
        ]
    merge = ReduceLoop(shape, (0,), reducer.of_states, tuple(states.values()), stores)
    return launches + plan_reduction(host, merge)


def _tables(loop: SegmentLoop, count: int, extent: int) -> list[Access]:
    """Each word of the state over (table, group, *row), with a spare group for skipped rows."""
    shape = (loop.keys.size + 1, *loop.row)
    # Rows that are not the fastest axis in memory are visited one element at a time.
    order = [*range(1, len(shape)), 0] if extent == 1 else None
    tables = []
    for word in loop.reducer.state:
        pitch = round_up(math.prod(shape) * word.dtype.size, 2 * LINE) + 2 * LINE * (count > 1)
        strides = dense_strides(shape, word.dtype.size, order)
        tables.append(Access(Buffer(count * pitch), 0, (pitch, *strides)))
    return tables


def _by_sorting(
    host: Host, loop: SegmentLoop, keyed: KeyedSpace, sparse: bool, piece: int | None
) -> list[Launch]:
    (space, inner, outer), keys, reducer = keyed, loop.keys, loop.reducer
    count, size, dtype = keys.count, keys.count if sparse else keys.size, keys.key.dtype
    launches, labels, groups = [], None, loop.groups
    if groups is None or sparse:
        labels, storing = sorting.stored_keys(host, keys)
        dense, *hashing = sorting.renumbered(labels, keys) if sparse else (labels,)
        groups = sorting.new_groups(count, size, dtype)
        launches = [storing, *hashing, *sorting.counting_sort(dense, size, dtype, groups)]
    extent, others, known = space.axis(inner).extent, space.extent(outer), space.known(inner)
    lanes = fitted(8 if None in known else block_lanes(reducer, 8 * host.vector_bytes), extent)
    lanes = lanes if count * extent >= SMALL else 8 if lanes >= 8 else 1
    columns = cut(extent, min(most_columns(reducer), 512), 64)
    row_bytes = min(columns.piece, extent) * space.bytes_of(space.sources)
    slots, pitch = (count // piece if piece and count >= 2 * piece else 0), round_up(extent, 64)
    kernel = GroupKernel(
        *(space.count, reducer, space.values, space.writes, lanes),
        *(known, space.known(ROW, 0), space.known(GROUP, 0), dtype),
        in_place=loop.in_place,
        relabelled=sparse,
        role="merge" if slots else "whole",
    )
    parameters = space.parameters(inner) | {
        **{"order": Place(groups.order), "starts": Place(groups.starts), "labels": Place(labels)},
        **{"row": space.axis(ROW).strides, "group": space.axis(GROUP).strides},
        **{"columns": columns, "others": cut(others, 1), "outer": space.nest(outer)},
        **{"count": count, "size": size, "piece": piece or 1, "slots": slots, "pitch": pitch},
        "partials": Place(Buffer(others * slots * pitch * bytes_of(reducer.state))),
        "ahead": max(4, min(32, 4096 // row_bytes)),
    }
    chunks, work = columns.parts * others, (count + size) * row_bytes * columns.parts * others
    if slots:
        pieces = replace(kernel, role="pieces", writes=(), in_place=False, relabelled=False)
        own = parameters | {"shares": cut(slots, 1)}
        launches.append(Launch("pieces of long groups", pieces, own, chunks * slots, work))
    shares = cut(count + size, ceil_div(2 * CHUNK_BYTES, row_bytes))
    return [
        *launches,
        Launch(
            "sorted groups", kernel, parameters | {"shares": shares}, chunks * shares.parts, work
        ),
    ]

"""Plans group reductions: tables of short states for narrow rows or few groups, or else a sort.

The choice never depends on whether the index came sorted in a plan, nor on `out=`, so neither
changes a result's bits.
"""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.core.sizes import smaller
from lanewise.ir.expr import Buffer
from lanewise.ir.loops import SegmentLoop, new_groups
from lanewise.jit.host import LINE, Host
from lanewise.lower.nest import ceil_div, round_up
from lanewise.lower.rewrites import NO_FAULT, filled_first, relocated, with_axis
from lanewise.targets.cpu.codegen.kernel import Launch, Place, cut
from lanewise.targets.cpu.loops import sorting
from lanewise.targets.cpu.loops.folding import block_lanes, bytes_of, most_columns
from lanewise.targets.cpu.loops.mapping import plan_check, plan_map
from lanewise.targets.cpu.loops.scatter import GROUP, ROW, KeyedSpace, normalised, over_rows
from lanewise.targets.cpu.loops.sorted_groups import LONG_STATE, GroupKernel, GroupParameters
from lanewise.targets.cpu.loops.space import CHUNK_BYTES, SMALL, Space, fitted, rows_ahead
from lanewise.targets.cpu.loops.tables import CACHED_TABLE, plan_tables, slabs_for

_PIECE = 1024  # rows of a long group
_MOST_PARTS_TOGETHER = 8  # of a row, such as the heads of attention
_MOSTLY_EMPTY = 32  # groups to a row; beyond it, tables cost more than a fill and a sort
_SPARSE = 8  # groups to a row; beyond it, work in place is in proportion to the rows alone


def plan_segments(host: Host, loop: SegmentLoop) -> list[Launch]:
    """Every strategy checks all the keys before it stores a result."""
    keys = loop.keys
    _, stores = relocated((), loop.stores, lambda access: with_axis(access, ROW))
    whole = Space((keys.count, keys.size, *loop.row), over_rows(loop.inputs), stores)
    keyed = normalised(whole, whole.sources)
    space, inner, _ = keyed
    extent = space.axis(inner).extent
    few = keys.size * extent * bytes_of(loop.reducer.state) <= CACHED_TABLE
    wide = extent * space.bytes_of(space.sources) >= LINE and extent >= 8
    excess = keys.size - _SPARSE * keys.count
    sparse = loop.in_place and (excess > 1024 or excess * math.prod(loop.row) > SMALL)
    if (wide and not few) or bytes_of(loop.reducer.state) > LONG_STATE:
        return _by_sorting(host, loop, keyed, sparse, _PIECE)
    unblocked = replace(loop, reducer=loop.reducer.unblocked)  # whose sums are those of a table
    if sparse:
        return _by_sorting(host, unblocked, keyed, sparse=True, piece=None)
    is_wasteful = keys.size > _MOSTLY_EMPTY * keys.count and slabs_for(loop) > 1
    if is_wasteful and (parted := filled_first(unblocked)):
        fill, rest = parted
        return [
            *([] if keys.fault is NO_FAULT else [plan_check(host, (keys.count,), keys.fault)]),
            plan_map(host, fill.shape, fill.stores),
            *_by_sorting(host, rest, keyed, sparse=True, piece=None),
        ]
    return plan_tables(host, loop, extent)


def _by_sorting(
    host: Host, loop: SegmentLoop, keyed: KeyedSpace, sparse: bool, piece: int | None
) -> list[Launch]:
    (space, inner, outer), keys, reducer = keyed, loop.keys, loop.reducer
    count, size, dtype = keys.count, keys.count if sparse else keys.size, keys.key.dtype
    labels, groups = None, loop.groups
    if groups is None or sparse:
        labels, storing = sorting.stored_keys(host, keys)
        dense, *hashing = sorting.renumbered(labels, keys) if sparse else (labels,)
        groups = new_groups(count, size, dtype)
        launches = [storing, *hashing, *sorting.counting_sort(dense, size, dtype, groups)]
    else:
        launches = [] if keys.fault is NO_FAULT else [plan_check(host, (count,), keys.fault)]
    extent, others, known = space.axis(inner).extent, space.extent(outer), space.known(inner)
    lanes = 8 if None in known else block_lanes(reducer, 8 * host.vector_bytes)
    if count * extent >= SMALL:
        lanes = fitted(lanes, extent)
    else:
        lanes = 8 if smaller(lanes, extent) >= 8 else 1
    columns = cut(extent, min(most_columns(reducer), 512), 64)
    row_bytes = smaller(columns.piece, extent) * space.bytes_of(space.sources)
    slots, pitch = (count // piece if piece and count >= 2 * piece else 0), round_up(extent, 64)
    kernel = GroupKernel(
        *(space.count, reducer, space.values, space.writes, lanes),
        *(known, space.known(ROW, 0), space.known(GROUP, 0), dtype),
        in_place=loop.in_place,
        streaming=space.wants_streaming and space.fills_lines(inner),
        relabelled=sparse,
        role="merge" if slots else "whole",
    )
    parts = cut(others, _MOST_PARTS_TOGETHER)
    parameters = GroupParameters(
        space.addressing(inner),
        shares=cut(
            count + size, ceil_div(2 * CHUNK_BYTES, row_bytes * smaller(others, parts.piece))
        ),
        order=Place(groups.order),
        starts=Place(groups.starts),
        labels=Place(labels),
        row=space.axis(ROW).strides,
        group=space.axis(GROUP).strides,
        columns=columns,
        others=parts,
        outer=space.nest(outer),
        rows=count,
        size=size,
        piece=piece or 1,
        slots=slots,
        pitch=pitch,
        partials=Place(Buffer(others * slots * pitch * bytes_of(reducer.state))),
        ahead=rows_ahead(row_bytes),
    )
    chunks, work = columns.parts * parts.parts, (count + size) * row_bytes * columns.parts * others
    if slots:
        pieces = replace(kernel, role="pieces", writes=())
        own = parameters._replace(shares=cut(slots, 1))
        launches.append(Launch("pieces of long groups", pieces, own, chunks * slots, work))
    return [
        *launches,
        Launch("sorted groups", kernel, parameters, chunks * parameters.shares.parts, work),
    ]

"""Folds rows that are sorted into groups, with no atomics and no cliff on a crowded group.

A team folds each short group. A long one is cut at the *marks*, the multiples of a fixed length
among the sorted rows: a team folds each piece, and another merges the group's pieces in order.
"""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.ir.expr import Buffer
from lanewise.ir.loops import GROUP_SIZE, GROUP_TOUCHED, Groups, SegmentLoop
from lanewise.plan.nest import Axis, ceil_div, floor_power_of_two, normalise, pace, points
from lanewise.targets.simt.expressions import ctype
from lanewise.targets.simt.fold import (
    Job,
    Span,
    Teams,
    Tiling,
    fold_launch,
    is_small,
    kept_lanes,
    with_partials,
)
from lanewise.targets.simt.kernel import Kernel, Launch, Residues, fill
from lanewise.targets.simt.reductions import leaders_of, side_for
from lanewise.targets.simt.space import Space, numbers_in, writes_of

_ROWS_PER_THREAD = 8  # in a group of average size
_MOST_ROWS_PER_THREAD = 64  # in a short group
_SHORTEST_PIECE = 256
_FREE_PARTIALS = 1 << 19  # beyond these, no more than there are indices and results
_MERGING_SIDE = 4  # few groups are long, so each gets most of a block

_BOUNDS = """\
$find_group
const uidx begin = live ? starts[group] : 0, stop = live ? starts[group + 1] : 0;
const uidx size = stop - begin;
"""

_EVERY_GROUP = "const uidx group = segment;"
# There is a segment for each sorted row, and those that open a group stand for it.
_OCCUPIED_GROUP = """\
const uidx group = keys[segment];
live = live && group < args.groups && (segment == 0 || (uidx)keys[segment - 1] != group);"""
_SHORT_GROUP = """\
live = live && size <= args.piece && (size || !args.skip_empty);
const uidx first = begin + member, end = stop;"""

_READ_OWNER = "const uidx mark = segment * args.piece, owner = keys[mark];"
_SEARCH_OWNER = """\
const uidx mark = segment * args.piece;
uidx owner = 0;
for (uidx high = args.groups; owner < high;) {
    const uidx middle = (owner + high + 1) / 2;
    if ((uidx)starts[middle] <= mark) owner = middle; else high = middle - 1;
}"""
# A piece runs from its mark to the next. A group's first piece also takes the rows before it.
_PIECE = """\
$find_owner
const bool owned = owner < args.groups;
const uidx begin = owned ? starts[owner] : 0, stop = owned ? starts[owner + 1] : 0;
const bool is_long = stop - begin > args.piece, opens = is_long && mark - begin < args.piece;
if (live && member == 0 && column == 0) opened[segment] = opens ? owner : args.groups;
live = live && is_long;
const uidx first = (opens ? begin : mark) + member, end = min(mark + args.piece, stop);
const uidx group = segment;"""

_OPENED_GROUP = """\
const uidx group = opened[segment];
live = live && group < args.groups;"""
_LONG_GROUP = "const uidx first = segment + member, end = (stop + args.piece - 1) / args.piece;"

_ABOUT_GROUP = {GROUP_SIZE: "(i64)size", GROUP_TOUCHED: "(size != 0)"}


def plan_segments(
    loop: SegmentLoop, groups: Groups, sorted_keys: Buffer | None, residues: Residues
) -> list[Launch]:
    """With `sorted_keys`, only the groups that have rows are visited, or have their starts read."""
    count, size, key = loop.keys.count, loop.keys.size, loop.keys.key.dtype
    space = Space(residues)
    inputs, writes = space.abstract(loop.inputs), space.abstract_writes(writes_of(loop.stores))
    rows = Axis(count, tuple(access.strides[0] for access in space.accesses))
    results = Axis(size, rows.strides)
    row = space.axes((count, *loop.row), range(1, 1 + len(loop.row)))
    leaders = leaders_of(inputs, [rows, *row])
    row = space.padded(normalise(row, leaders))
    job = Job(space, loop.reducer, inputs, writes, row, [rows])

    lanes = 1 if is_small(job) else space.lanes(numbers_in(inputs), row[-1])
    tiling = Tiling(kept_lanes(loop.reducer, math.gcd(lanes, row[-1].extent)), lanes_are_kept=True)
    threads, columns = tiling.threads(job), tiling.columns(job)
    # Where the labelled axis is the dense one, neighbouring threads should share a column.
    by_column = pace(rows, leaders) < pace(row[-1], leaders)
    side = 1 if by_column else side_for(columns)

    def teams(steps: int, segments: int, side: int = side) -> Teams:
        members = min(floor_power_of_two(steps // _ROWS_PER_THREAD), threads // side)
        return Teams(members, side, segments, by_column)

    short_teams = teams(count // size, count if sorted_keys else size)
    affordable = max(_FREE_PARTIALS, count + size * points(row))
    piece = max(
        _SHORTEST_PIECE, short_teams.size * _MOST_ROWS_PER_THREAD, count * points(row) // affordable
    )
    marks = ceil_div(count, piece)
    opened = Buffer(marks * key.size)
    buffers = {"order": groups.order, "starts": groups.starts, "opened": opened}
    buffers |= {"keys": sorted_keys} if sorted_keys else {}

    def launch(strategy: str, job: Job, teams: Teams, span: Span) -> Launch:
        kernel = Kernel("lanewise_segments", threads)
        kernel.counts(groups=size, piece=piece, skip_empty=loop.in_place)
        kernel.reaches(count + piece)
        for name, buffer in buffers.items():
            if f"{name}[" in span.code + span.row:
                kernel.pointer(name, buffer, ctype(key))
        span = replace(span, hop=teams.size)
        return fold_launch(kernel, f"segments: {strategy}", job, tiling, teams, span)

    gathered = "(uidx)order[at]"
    code = fill(_BOUNDS, find_group=_OCCUPIED_GROUP if sorted_keys else _EVERY_GROUP) + _SHORT_GROUP
    strategy = "occupied groups" if sorted_keys else "short groups"
    launches = [launch(strategy, job, short_teams, Span(code, 1, results, gathered, _ABOUT_GROUP))]
    if count <= piece:
        return launches

    (pieces, *row), partials = with_partials(job, [Axis(marks, space.unit().strides), *row])
    rows, results = (Axis(n, (*steps, *[0] * len(partials))) for n, steps in (rows, results))
    code = fill(_PIECE, find_owner=_READ_OWNER if sorted_keys else _SEARCH_OWNER)
    folding = Job(space, loop.reducer, inputs, partials, row, [rows])
    launches.append(launch("pieces", folding, teams(piece, marks), Span(code, 1, pieces, gathered)))

    states = tuple(place for place, _ in partials)
    merging = Job(space, loop.reducer.of_states, states, writes, row, [pieces])
    span = Span(
        fill(_BOUNDS, find_group=_OPENED_GROUP) + _LONG_GROUP, 1, results, "at", _ABOUT_GROUP
    )
    long_teams = teams(marks, marks, min(side, _MERGING_SIDE))
    return [*launches, launch("long groups", merging, long_teams, span)]

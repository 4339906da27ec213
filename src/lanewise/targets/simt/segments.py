"""Folds rows that are sorted into groups, with no atomics and no cliff on a crowded group.

A team folds each short group. A long one is cut at the *marks*, the multiples of a fixed length
among the sorted rows: a team folds each piece, and another merges the group's pieces in order.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from lanewise.core.sizes import larger, smaller
from lanewise.ir.expr import Buffer
from lanewise.ir.loops import GROUP_SIZE, GROUP_TOUCHED, Groups, SegmentLoop
from lanewise.lower.nest import Axis, ceil_div, floor_power_of_two, normalise, pace, points
from lanewise.targets.simt import tuning
from lanewise.targets.simt.expressions import ctype
from lanewise.targets.simt.fold import (
    Job,
    PatchShape,
    Share,
    Teams,
    fold_launch,
    kept_lanes,
    merging,
    with_partials,
)
from lanewise.targets.simt.kernel import GridLaunch, KernelSource, fill
from lanewise.targets.simt.reductions import leaders_of, side_for
from lanewise.targets.simt.space import GridSpace, numbers_in, writes_of

_FREE_PARTIALS = 1 << 19  # beyond these, no more than there are indices and results

# `rows_below(group, known)` is where a group starts, given that it is at `known` or later.
_READ_STARTS = "#define rows_below(group, known) ((uidx)starts[group])"
_SEARCH_KEYS = """\
#define rows_below(group, known) search(keys, args.count, group, known)
FUNCTION uidx search(GLOBAL const $key *keys, uidx count, uidx group, uidx below) {
    uidx leap = 1;
    for (; below + leap <= count && (uidx)keys[below + leap - 1] < group; leap *= 2) below += leap;
    for (leap /= 2; leap; leap /= 2) {
        if (below + leap <= count && (uidx)keys[below + leap - 1] < group) below += leap;
    }
    return below;
}"""

_BOUNDS = """\
$find_group
const uidx begin = live ? rows_below(group, $known) : 0;
const uidx stop = live ? rows_below(group + 1, begin) : 0;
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
const uidx begin = owned ? rows_below(owner, 0) : 0, stop = owned ? rows_below(owner + 1, mark) : 0;
const bool is_long = stop - begin > args.piece, opens = is_long && mark - begin < args.piece;
if (live && member == 0 && column == 0) opened[segment] = opens ? owner : args.groups;
live = live && is_long;
const uidx first = (opens ? begin : mark) + member, end = min(mark + args.piece, stop);
const uidx group = segment;"""

_OPENED_GROUP = """\
const uidx group = opened[segment];
live = live && group < args.groups;"""
_LONG_GROUP = "const uidx first = segment + member, end = (stop + args.piece - 1) / args.piece;"

_SORTED_ROW = "(uidx)order[at]"
_ABOUT_GROUP = {GROUP_SIZE: "(i64)size", GROUP_TOUCHED: "(size != 0)"}


class _KeyArray(Enum):
    """The arrays of the keys' type that the code above reads, by their names there."""

    ORDER = "order"
    STARTS = "starts"
    KEYS = "keys"
    OPENED = "opened"


class Sorted(NamedTuple):
    groups: Groups
    keys: Buffer | None = None  # in order; an index plan does not keep them
    occupied_only: bool = False  # there are no starts, and empty groups are left alone


def plan_segments(loop: SegmentLoop, rows: Sorted) -> list[GridLaunch]:
    planner = _SegmentPlanner(loop, rows)
    short_groups = planner.short_groups()
    return [short_groups, *(planner.long_groups() if planner.marks > 1 else [])]


class _SegmentPlanner:
    def __init__(self, loop: SegmentLoop, rows: Sorted) -> None:
        self._loop, self._sorted = loop, rows
        count, size, space = loop.keys.count, loop.keys.size, GridSpace()
        inputs, writes = space.abstract(loop.inputs), space.abstract_writes(writes_of(loop.stores))
        labelled = space.along(0, count)
        row = space.axes((count, *loop.row), range(1, 1 + len(loop.row)))
        leaders = leaders_of(inputs, [labelled, *row])
        row = space.padded(normalise(row, leaders))
        self._job = job = Job(space, loop.reducer, inputs, writes, row, [labelled])

        lanes = 1 if job.is_small else space.lanes(numbers_in(inputs), row[-1])
        lanes = kept_lanes(loop.reducer, lanes, row[-1])
        self._tiling = PatchShape(lanes, lanes_are_kept=True)
        # Where the labelled axis is the dense one, neighbouring threads should share a column.
        self._by_column = pace(labelled, leaders) < pace(row[-1], leaders)
        self._side = 1 if self._by_column else side_for(self._tiling.columns(job))
        self._short_teams = self._teams(count // size, count if rows.occupied_only else size)

        affordable = larger(_FREE_PARTIALS, count + size * points(row))
        longest_short = self._short_teams.size * tuning.MOST_ROWS_PER_THREAD
        self._piece = larger(
            tuning.SHORTEST_PIECE, longest_short, count * points(row) // affordable
        )
        self.marks = ceil_div(count, self._piece)
        self._opened = Buffer(self.marks * loop.keys.key.dtype.size)

    def short_groups(self) -> GridLaunch:
        occupied_only, teams = self._sorted.occupied_only, self._short_teams
        finding = _OCCUPIED_GROUP if occupied_only else _EVERY_GROUP
        code = fill(_BOUNDS, find_group=finding, known="segment")
        results = Axis(self._loop.keys.size, self._job.reduced[0].strides)
        span = Share(code + _SHORT_GROUP, results, _SORTED_ROW, _ABOUT_GROUP)
        strategy = "occupied groups" if occupied_only else "short groups"
        return self._launch(strategy, self._job, teams, span, {_KeyArray.ORDER})

    def long_groups(self) -> list[GridLaunch]:
        job, marks = self._job, self.marks
        folding, pieces = with_partials(job, marks, segment_is_minor=False)
        finding, owners = (
            (_READ_OWNER, _KeyArray.KEYS)
            if self._sorted.keys
            else (_SEARCH_OWNER, _KeyArray.STARTS)
        )
        span = Share(fill(_PIECE, find_owner=finding), pieces, _SORTED_ROW)
        teams = self._teams(self._piece, marks)
        first = self._launch(
            "pieces", folding, teams, span, {_KeyArray.ORDER, _KeyArray.OPENED, owners}
        )

        code = fill(_BOUNDS, find_group=_OPENED_GROUP, known=0) + _LONG_GROUP
        span = Share(code, Axis(self._loop.keys.size, job.reduced[0].strides), "at", _ABOUT_GROUP)
        # Most marks open no long group, so larger teams idle more, and smaller ones merge longer.
        # This is the square root, cut to a power of two as a team's size is.
        squared = tuning.MERGING_BALANCE // self._tiling.columns(job)
        balanced = 1 << ((larger(squared, 1).bit_length() - 1) >> 1)
        teams = self._teams(smaller(marks, balanced * tuning.ROWS_PER_THREAD), marks)
        merge = merging(job, folding, pieces)
        return [first, self._launch("long groups", merge, teams, span, {_KeyArray.OPENED})]

    def _teams(self, steps: int, segments: int) -> Teams:
        most = self._tiling.threads(self._job) // self._side
        size = smaller(floor_power_of_two(steps // tuning.ROWS_PER_THREAD), most)
        return Teams(size, self._side, segments, self._by_column, hop=size)

    def _launch(
        self, strategy: str, job: Job, teams: Teams, span: Share, tables: set[_KeyArray]
    ) -> GridLaunch:
        """`tables` are those that the span reads, besides what `rows_below` does."""
        keys, (order, starts) = self._loop.keys, self._sorted.groups
        kernel = KernelSource("lanewise_segments", self._tiling.threads(job))
        kernel.counts(groups=keys.size, count=keys.count, piece=self._piece)
        kernel.counts(skip_empty=self._loop.in_place)
        kernel.reaches(keys.count + self._piece)
        key, searching = ctype(keys.key.dtype), self._sorted.occupied_only
        kernel.helpers.append(fill(_SEARCH_KEYS, key=key) if searching else _READ_STARTS)
        tables = tables | {_KeyArray.KEYS if searching else _KeyArray.STARTS}
        buffers = order, starts, self._sorted.keys, self._opened
        for table, buffer in zip(_KeyArray, buffers, strict=True):
            if table in tables:
                kernel.pointer(table.value, buffer, key)
        return fold_launch(kernel, f"segments: {strategy}", job, self._tiling, teams, span)

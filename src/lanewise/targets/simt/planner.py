"""Turns a program's loops into launches, and lays out their scratch."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from lanewise.core.dtypes import INT32, INT64
from lanewise.core.shapes import Shape
from lanewise.ir.accumulators import counter
from lanewise.ir.expr import Buffer, Expr, const, load, scalar
from lanewise.ir.loops import (
    CheckLoop,
    CompactLoop,
    Groups,
    Keys,
    Loop,
    MapLoop,
    OrderLoop,
    Program,
    ReduceLoop,
    ScanLoop,
    ScatterLoop,
    SegmentLoop,
    SortLoop,
    Store,
    key_dtype,
    new_groups,
)
from lanewise.lower.parts import in_parts
from lanewise.lower.rewrites import NO_FAULT, filled_first, with_group_sizes
from lanewise.lower.rows import Rows, in_rows
from lanewise.lower.scans import Lines, in_lines
from lanewise.lower.scratch import lay_out
from lanewise.targets.simt import tuning
from lanewise.targets.simt.bins import plan_bins
from lanewise.targets.simt.histogram import fits_histogram, plan_histogram
from lanewise.targets.simt.kernel import FAULT, GridLaunch
from lanewise.targets.simt.maps import plan_map
from lanewise.targets.simt.ordering import plan_order
from lanewise.targets.simt.reductions import plan_reduce
from lanewise.targets.simt.rows import fits_a_team, plan_rows
from lanewise.targets.simt.scans import plan_lines, scan_limits
from lanewise.targets.simt.scatter import plan_scatter
from lanewise.targets.simt.segments import Sorted, plan_segments
from lanewise.targets.simt.sorting import plan_sort, plan_starts
from lanewise.targets.simt.space import PatchStore, dense, writes_of
from lanewise.targets.simt.tables import plan_tables


class Schedule(NamedTuple):
    launches: list[GridLaunch]
    scratch_offsets: dict[Buffer, int]
    scratch_bytes: int


def plan(program: Program) -> Schedule:
    planner = _Planner()
    program = replace(program, loops=tuple(x for loop in program.loops for x in in_parts(loop)))
    for loop in in_rows(program, fits_a_team, stores_shared_values=False):
        planner.add(loop)
    given = {*program.arguments, FAULT}
    uses = [
        [buffer for buffer, _ in launch.pointers if buffer not in given]
        for launch in planner.launches
    ]
    return Schedule(planner.launches, *lay_out(uses))


class _Planner:
    def __init__(self) -> None:
        self.launches: list[GridLaunch] = []

    def add(self, loop: Loop | Rows | Lines) -> None:
        match loop:
            case Rows():
                self.launches.append(plan_rows(loop))
            case MapLoop():
                self.launches.append(plan_map(loop.shape, writes_of(loop.stores)))
            case CheckLoop():
                self._check(loop.shape, loop.fault)
            case ReduceLoop():
                self.launches += plan_reduce(loop)
            case ScatterLoop():
                self.launches += plan_scatter(loop)
            case ScanLoop():
                for step in in_lines(loop, scan_limits(loop.reducer)):
                    self.add(step)
            case Lines():
                self.launches.append(plan_lines(loop))
            case OrderLoop():
                self.launches += plan_order(loop)
            case CompactLoop():
                self._compact(loop)
            case SortLoop():
                self._sort(loop.keys, loop.groups, occupied_only=False)
            case SegmentLoop() if loop.reducer.state:
                self._fold(loop)
            case SegmentLoop():
                self._count(loop)

    def _check(self, shape: Shape, fault: Expr) -> None:
        if fault is not NO_FAULT:
            self.launches.append(plan_map(shape, [], fault=fault, purpose="check"))

    def _compact(self, loop: CompactLoop) -> None:
        """A running count of the mask says where each value goes."""
        (target, value), dtype = loop.store, key_dtype(loop.count, 0)
        counts = dense(Buffer(loop.count * dtype.size), dtype)
        running = counter(dtype)
        stores = (Store(counts.attr, running.state[0]),)
        self.add(ScanLoop((loop.count,), 0, loop.count, 0, running, (loop.mask,), stores))
        place = loop.first + counts.convert(INT64) - 1
        # The mask is read again, and another thread may have changed it.
        guard = loop.mask & (place >= 0) & (place < scalar(loop.room, INT64))
        jumping = target._replace(strides=(0,), jumps=target.strides, reaches=(loop.room,))
        writes = [PatchStore(load(jumping, value.dtype, (place,)), value)]
        self.launches.append(plan_map((loop.count,), writes, guard=guard, purpose="compaction"))

    def _sort(self, keys: Keys, groups: Groups, occupied_only: bool) -> Sorted:
        passes, in_order = plan_sort(keys, Buffer(keys.count * keys.key.dtype.size), groups.order)
        self.launches += passes
        if not occupied_only:
            self.launches.append(plan_starts(keys, in_order, groups.starts))
        return Sorted(groups, in_order, occupied_only)

    def _sorted(self, loop: SegmentLoop, occupied_only: bool) -> Sorted:
        keys = loop.keys
        if loop.groups:
            self._check((keys.count,), keys.fault)
            return Sorted(loop.groups)
        return self._sort(keys, new_groups(keys.count, keys.size, keys.key.dtype), occupied_only)

    def _fold(self, loop: SegmentLoop) -> None:
        if unsorted := plan_tables(loop) or plan_bins(loop):
            self.launches += unsorted
            return
        keys = loop.keys
        is_mostly_empty = not loop.in_place and keys.size > tuning.MOSTLY_EMPTY * keys.count
        if is_mostly_empty and (parted := filled_first(loop)):
            self._check((keys.count,), keys.fault)
            fill, loop = parted
            self.add(fill)
        rows = self._sorted(loop, occupied_only=loop.in_place and keys.size > keys.count)
        self.launches += plan_segments(loop, rows)

    def _count(self, loop: SegmentLoop) -> None:
        """A loop that asks only for the sizes of its groups is a map over them."""
        keys, rank = loop.keys, 1 + len(loop.row)
        if loop.groups is None and fits_histogram(keys):
            counts = Buffer(keys.size * INT32.size)
            zeros = [PatchStore(dense(counts, INT32), const(0, INT32))]
            self.launches += [
                plan_map((keys.size,), zeros, purpose="reset"),
                plan_histogram(keys, counts),
            ]
            sizes = dense(counts, INT32, rank)
        else:
            starts, dtype = self._sorted(loop, occupied_only=False).groups.starts, keys.key.dtype
            sizes = dense(starts, dtype, rank, first=1) - dense(starts, dtype, rank)
        writes = writes_of(with_group_sizes(loop.stores, sizes))
        self.launches.append(plan_map((keys.size, *loop.row), writes, purpose="sizes"))

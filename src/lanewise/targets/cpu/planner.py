"""From a program's loops to launches."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from lanewise.ir.loops import (
    CheckLoop,
    CompactLoop,
    Loop,
    MapLoop,
    OrderLoop,
    Program,
    ReduceLoop,
    ScanLoop,
    ScatterLoop,
    SegmentLoop,
    SortLoop,
)
from lanewise.jit.host import Host
from lanewise.lower.parts import in_parts
from lanewise.lower.rows import Rows, in_rows
from lanewise.lower.scans import Lines, in_lines
from lanewise.targets.cpu.codegen.kernel import Launch
from lanewise.targets.cpu.loops.compaction import plan_compaction
from lanewise.targets.cpu.loops.mapping import plan_check, plan_map
from lanewise.targets.cpu.loops.ordering import plan_order
from lanewise.targets.cpu.loops.reduction import plan_reduction
from lanewise.targets.cpu.loops.rows import fits_the_cache, plan_rows
from lanewise.targets.cpu.loops.scans import limits_for, plan_lines
from lanewise.targets.cpu.loops.scatter import plan_scatter
from lanewise.targets.cpu.loops.segments import plan_segments
from lanewise.targets.cpu.loops.sorting import plan_sort


def plan(host: Host, program: Program) -> list[Launch]:
    launches = []
    loops = tuple(part for loop in program.loops for part in _as_served(loop))
    for loop in in_rows(replace(program, loops=loops), fits_the_cache):
        if isinstance(loop, Rows):
            launches += plan_rows(loop, program.scalars, partial(_launches, host))
        elif isinstance(loop, OrderLoop):
            launches += plan_order(host, loop, program.scalars)
        else:
            launches += _launches(host, loop)
    return launches


def _as_served(loop: Loop) -> list[Loop]:
    """See Note [Complex numbers]."""
    return [loop] if isinstance(loop, MapLoop | ReduceLoop | CheckLoop) else in_parts(loop)


def _launches(host: Host, loop: Loop | Lines) -> list[Launch]:
    if isinstance(loop, ScanLoop):
        steps = in_lines(loop, limits_for(loop))
        return [launch for step in steps for launch in _launches(host, step)]
    if isinstance(loop, Lines):
        return [plan_lines(host, loop)]
    if isinstance(loop, CompactLoop):
        return plan_compaction(host, loop)
    if isinstance(loop, MapLoop):
        return [plan_map(host, loop.shape, loop.stores)]
    if isinstance(loop, CheckLoop):
        return [plan_check(host, loop.shape, loop.fault)]
    if isinstance(loop, ReduceLoop):
        return plan_reduction(host, loop)
    if isinstance(loop, ScatterLoop):
        return plan_scatter(host, loop)
    if isinstance(loop, SortLoop):
        return plan_sort(host, loop.keys, loop.groups)
    assert isinstance(loop, SegmentLoop)
    return plan_segments(host, loop)

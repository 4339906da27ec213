"""From a program's loops to launches."""

from __future__ import annotations

from functools import partial

from lanewise.ir.loops import (
    CheckLoop,
    Loop,
    MapLoop,
    Program,
    ReduceLoop,
    ScatterLoop,
    SortLoop,
)
from lanewise.lower.rows import Rows, in_rows
from lanewise.targets.cpu.codegen.kernel import Launch
from lanewise.targets.cpu.host import Host
from lanewise.targets.cpu.loops.mapping import plan_check, plan_map
from lanewise.targets.cpu.loops.reduction import plan_reduction
from lanewise.targets.cpu.loops.rows import fits_the_cache, plan_rows
from lanewise.targets.cpu.loops.scatter import plan_scatter
from lanewise.targets.cpu.loops.segments import plan_segments
from lanewise.targets.cpu.loops.sorting import plan_sort


def plan(host: Host, program: Program) -> list[Launch]:
    launches = []
    for loop in in_rows(program, fits_the_cache):
        if isinstance(loop, Rows):
            launches += plan_rows(loop, program.scalars, partial(_launches, host))
        else:
            launches += _launches(host, loop)
    return launches


def _launches(host: Host, loop: Loop) -> list[Launch]:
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
    return plan_segments(host, loop)

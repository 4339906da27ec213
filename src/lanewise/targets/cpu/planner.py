"""From a program's loops to launches."""

from __future__ import annotations

from lanewise.ir.loops import (
    CheckLoop,
    Loop,
    MapLoop,
    Program,
    ReduceLoop,
    ScatterLoop,
    SortLoop,
)
from lanewise.targets.cpu.codegen.kernel import Launch
from lanewise.targets.cpu.host import Host
from lanewise.targets.cpu.loops.mapping import plan_check, plan_map
from lanewise.targets.cpu.loops.reduction import plan_reduction
from lanewise.targets.cpu.loops.scatter import plan_scatter
from lanewise.targets.cpu.loops.segments import plan_segments
from lanewise.targets.cpu.loops.sorting import plan_sort


def plan(host: Host, program: Program) -> list[Launch]:
    return [launch for loop in program.loops for launch in _launches(host, loop)]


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

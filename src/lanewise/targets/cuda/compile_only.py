"""Compiles a program's CUDA kernels on a machine with no GPU."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from lanewise.ir.loops import Program
from lanewise.targets.cuda.nvrtc import compile_kernel
from lanewise.targets.simt.planner import plan


class Compiled(NamedTuple):
    kernels: int
    registers: int  # the most that any kernel uses
    spills: int  # bytes


def compile_program(program: Program, arch: str) -> Compiled:
    """Raises DeviceError, with the compiler's log, if a kernel does not compile for `arch`."""
    costs = [_costs(launch.source, arch) for launch in plan(program).launches]
    registers = max((registers for registers, _ in costs), default=0)
    return Compiled(len(costs), registers, sum(spills for _, spills in costs))


@lru_cache(maxsize=4096)
def _costs(source: str, arch: str) -> tuple[int, int]:
    _, registers, spills = compile_kernel(source, arch)
    return registers, spills

"""The CPU as a device. LLVM is loaded when the first kernel is needed."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from lanewise.backend import Context
from lanewise.core.device import CPU, Device, Memory
from lanewise.core.dtypes import UINT8
from lanewise.core.spec import ArraySpec
from lanewise.ir.loops import Program, starts_a_pass
from lanewise.jit.builder import Module
from lanewise.jit.host import last_cache_bytes, this_host
from lanewise.lower.rows import in_rows
from lanewise.system import host_memory
from lanewise.system.host_memory import Array
from lanewise.system.thread_count import get_num_threads
from lanewise.targets.cpu.codegen.kernel import Kernel, Launch
from lanewise.targets.cpu.executable import compile_launches, scratch_layout, threads_for
from lanewise.targets.cpu.loops.rows import fits_the_cache
from lanewise.targets.cpu.planner import plan
from lanewise.targets.interface import (
    Executable,
    LaunchReport,
    LoopBackend,
    LoopContext,
    ProgramReport,
)


class CpuContext(LoopContext):
    def allocate(self, nbytes: int) -> Memory:
        size = max(nbytes, 1)
        block = host_memory.allocate(UINT8.numpy, (size,), (1,), size)
        return Memory(block, host_memory.address_of(block))

    def copy_to_device(self, memory: Memory, offset: int, source: Array) -> None:
        np.copyto(_view(memory, offset, source.size), source)

    def copy_to_host(self, target: Array, memory: Memory, offset: int) -> None:
        np.copyto(target, _view(memory, offset, target.size))

    def describe(self) -> Mapping[str, str]:
        host = this_host()
        return {
            "processor": host.cpu,
            "vector instructions": f"{host.instructions} ({host.vector_bytes}-byte vectors)",
            "threads": str(get_num_threads()),
            "last-level cache": f"{last_cache_bytes() / (1 << 20):g} MiB",
        }

    def compile(self, program: Program) -> tuple[Executable, list[int]]:
        return compile_launches(this_host(), program, plan(this_host(), program))

    def report(self, program: Program) -> ProgramReport:
        launches = plan(this_host(), program)
        passes = sum(map(starts_a_pass, in_rows(program, fits_the_cache)))
        scratch = scratch_layout(program, launches)[1]
        return ProgramReport(tuple(map(_report, launches)), scratch, passes)


class CpuBackend(LoopBackend):
    def device_count(self) -> int:
        return 1

    def create_context(self, device: Device) -> Context:
        return CpuContext(device)


def _view(memory: Memory, offset: int, count: int) -> Array:
    assert memory.address is not None
    spec = ArraySpec.dense((count,), UINT8, CPU)
    return host_memory.array_at(memory.address + offset, spec, memory)


def _report(launch: Launch) -> LaunchReport:
    structures = dict.fromkeys(each.structure for each in (launch, *launch.inner))
    source = "\n".join(str(Kernel(Module(this_host()), each).module) for each in structures)
    return LaunchReport(launch.strategy, min(threads_for(launch), get_num_threads()), source)

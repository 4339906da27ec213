"""Compiles a program's launches, and writes the script that the native runner follows."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from lanewise.core.device import CPU, Location
from lanewise.core.dtypes import UINT8
from lanewise.core.errors import OutOfMemoryError
from lanewise.core.spec import ArraySpec
from lanewise.ir.expr import Buffer, Scalar
from lanewise.ir.loops import Program
from lanewise.plan.scratch import lay_out
from lanewise.runtime import host_memory
from lanewise.runtime.executable import Executable
from lanewise.runtime.locks import SETUP_LOCK
from lanewise.targets.cpu.codegen.builder import Module
from lanewise.targets.cpu.codegen.jit import Library
from lanewise.targets.cpu.codegen.kernel import Kernel, Launch, Place, Request, Structure
from lanewise.targets.cpu.host import Host
from lanewise.targets.cpu.native import runner
from lanewise.targets.cpu.native.library import builtins
from lanewise.targets.cpu.thread_count import MAX_THREADS

MAX_KERNELS = 2048  # kept loaded, beside those that remembered calls still use

_THREAD_BYTES = 96 << 10  # less work than this does not pay for waking a thread
_LONG_BYTES = 32 << 10  # less work than this does not pay for releasing the GIL
_ROUND_BYTES = 1 << 27  # work between looks at Ctrl-C


class _Compiled(NamedTuple):
    library: Library
    requests: tuple[Request, ...]


@lru_cache(MAX_KERNELS)
def _compiled(host: Host, structure: Structure) -> _Compiled:
    module = Module(host)
    requests = tuple(Kernel(module, structure).requests)
    return _Compiled(Library(module), requests)


def threads_for(launch: Launch) -> int:
    return max(1, min(launch.chunks, launch.work // _THREAD_BYTES, MAX_THREADS))


def scratch_layout(program: Program, launches: Sequence[Launch]) -> tuple[dict[Buffer, int], int]:
    given = {None, *program.arguments}
    return lay_out(
        [[each for each in _buffers(launch) if each not in given] for launch in launches]
    )


def _buffers(launch: Launch) -> Iterator[Any]:
    for value in launch.parameters.values():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, Place):
                yield each.buffer


class CpuExecutable(Executable):
    def __init__(self, host: Host, program: Program, launches: Sequence[Launch]) -> None:
        self.argument_count = len(program.arguments)
        offsets, scratch = scratch_layout(program, launches)
        places = {buffer: (runner.SCRATCH_SLOT, offset) for buffer, offset in offsets.items()}
        given = enumerate((*program.arguments, *program.scalars), runner.FIRST_ARGUMENT_SLOT)
        self._places: dict[object, tuple[int, int]] = {None: (runner.ZERO_SLOT, 0)}
        self._places.update([*places.items(), *((each, (slot, 0)) for slot, each in given)])
        with SETUP_LOCK:
            kernels = [_compiled(host, launch.structure) for launch in launches]
        self.recipe = self._script(launches, kernels), _allocator(scratch), kernels
        self.run = builtins().run(self.recipe)  # type: ignore[method-assign]

    def run(self, locations: Sequence[Location], words: Sequence[int], stream: int | None) -> bool:
        raise AssertionError("each instance has a native `run` of its own")

    def _script(self, launches: Sequence[Launch], kernels: Sequence[_Compiled]) -> bytes:
        threads = [threads_for(launch) for launch in launches]
        is_long = sum(launch.work for launch in launches) >= _LONG_BYTES
        head = [len(launches), max(threads, default=1), is_long]
        start = len(runner.SCRIPT_FIELDS) + len(launches) * len(runner.STEP_FIELDS)
        parameters: list[int] = []
        for launch, (library, requests), most in zip(launches, kernels, threads, strict=True):
            round_ = max(_ROUND_BYTES * launch.chunks // max(launch.work, 1), 1)
            head += [
                library.addresses["kernel"],
                start + len(parameters),
                launch.chunks,
                most,
                round_,
            ]
            parameters += self._encoded(launch, requests)
        return array("Q", [word % (1 << 64) for word in head + parameters]).tobytes()

    def _encoded(self, launch: Launch, requests: Sequence[Request]) -> list[int]:
        start = sum(2 if request.kind == "slot" else 1 for request in requests)
        words: list[int] = []
        tables: list[int] = []
        for name, index, kind in requests:
            value = launch.parameters[name] if index is None else launch.parameters[name][index]
            if kind == "number":
                words.append(value)
            elif kind == "table":
                words.append(start + len(tables))
                tables += value
            elif isinstance(value, Scalar):
                words += (
                    self._places[value] if value.bits is None else (runner.ZERO_SLOT, value.bits)
                )
            else:
                slot, offset = self._places[value.buffer]
                words += slot, offset + value.offset
        return words + tables


def _allocator(nbytes: int) -> Callable[[], Any] | None:
    if nbytes <= runner.STACK_SCRATCH:
        return None
    if nbytes >= 1 << 62:
        raise OutOfMemoryError(f"cannot allocate {nbytes:,} bytes of scratch")
    return host_memory.allocator(ArraySpec.dense((nbytes + runner.SCRATCH_ALIGNMENT,), UINT8, CPU))

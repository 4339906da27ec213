"""Compiles a program's launches, and writes the script that the native runner follows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from lanewise.core.device import Location
from lanewise.core.errors import OutOfMemoryError
from lanewise.core.sizes import larger, smaller
from lanewise.ir.expr import Buffer, Scalar
from lanewise.ir.loops import Program
from lanewise.jit.builder import Module
from lanewise.jit.host import Host
from lanewise.jit.loader import Library
from lanewise.lower.scratch import lay_out
from lanewise.native import builtins, runner
from lanewise.native.records import FIRST_ARGUMENT_SLOT, SCRATCH_SLOT
from lanewise.targets.cpu.codegen.kernel import (
    Addressing,
    Inner,
    Kernel,
    KernelKey,
    Launch,
    ParameterRead,
    Place,
)
from lanewise.targets.interface import Executable, slots_of

MAX_KERNELS = 2048  # kept loaded, beside those that remembered calls still use

_THREAD_BYTES = 96 << 10  # less work than this does not pay for waking a thread
_LONG_BYTES = 32 << 10  # less work than this does not pay for releasing the GIL
_ROUND_BYTES = 1 << 27  # each thread's work between looks at Ctrl-C

_Places = dict[object, tuple[int, int]]  # a buffer's or a scalar's slot, and what to add to it


class _LoadedKernel(NamedTuple):
    library: Library
    requests: tuple[ParameterRead, ...]


_Kernels = dict[KernelKey, _LoadedKernel]


@lru_cache(MAX_KERNELS)
def _compiled(host: Host, structure: KernelKey) -> _LoadedKernel:
    module = Module(host)
    requests = tuple(Kernel(module, structure).requests)
    return _LoadedKernel(Library(module), requests)


def threads_for(launch: Launch) -> int:
    return larger(1, smaller(launch.chunks, launch.work // _THREAD_BYTES, launch.most_threads))


def scratch_layout(program: Program, launches: Sequence[Launch]) -> tuple[dict[Buffer, int], int]:
    given = {None, *program.arguments}
    return lay_out(
        [[each for each in _buffers(launch.parameters) if each not in given] for launch in launches]
    )


def _buffers(parameters: Sequence[object]) -> Iterator[Any]:
    for value in parameters:
        if isinstance(value, Addressing):
            yield from _buffers(value.origins)
        elif isinstance(value, Place):
            yield value.buffer


class CpuExecutable(Executable):
    def __init__(self, kernels: Sequence[_LoadedKernel]) -> None:
        self._kernels = kernels  # which stay loaded while it lives

    def run(
        self, words: bytes, locations: Sequence[Location], scalars: bytes, stream: int | None
    ) -> bool:
        return builtins().run(words, slots_of(locations, scalars))


def compile_launches(
    host: Host, program: Program, launches: Sequence[Launch]
) -> tuple[Executable, list[int]]:
    structures = (x.structure for launch in launches for x in (launch, *launch.inner))
    kernels = {structure: _compiled(host, structure) for structure in structures}
    return CpuExecutable(list(kernels.values())), _script(program, launches, kernels)


def _script(program: Program, launches: Sequence[Launch], kernels: _Kernels) -> list[int]:
    offsets, scratch = scratch_layout(program, launches)
    if scratch >= 1 << 62:
        raise OutOfMemoryError(f"cannot allocate {scratch:,} bytes of scratch")
    places: _Places = {None: (runner.ZERO_SLOT, 0)}
    for buffer, offset in offsets.items():
        places[buffer] = SCRATCH_SLOT, offset
    for slot, each in enumerate((*program.arguments, *program.scalars), FIRST_ARGUMENT_SLOT):
        places[each] = slot, 0
    threads = [threads_for(launch) for launch in launches]
    # These two are 0 or not by arithmetic, since a comparison would split the template.
    beyond_stack = smaller(scratch // (runner.STACK_SCRATCH + 1), 1)
    is_long = sum(launch.work for launch in launches) // _LONG_BYTES
    allocated = beyond_stack * (scratch + runner.SCRATCH_ALIGNMENT)
    head = [allocated, len(launches), larger(1, *threads), is_long, int(program.is_atomic)]
    start = len(runner.SCRIPT_FIELDS) + len(launches) * len(runner.STEP_FIELDS)
    parameters: list[int] = []
    for launch, most in zip(launches, threads, strict=True):
        library = kernels[launch.structure].library
        round_ = larger(_ROUND_BYTES // larger(launch.work // launch.chunks, 1), 1)
        head += library.addresses["kernel"], start + len(parameters), launch.chunks, most, round_
        parameters += _encoded(launch, kernels, places)
    return head + parameters


def _encoded(launch: Launch, kernels: _Kernels, places: _Places) -> list[int]:
    requests = kernels[launch.structure].requests
    start = sum(2 if request.kind == "slot" else 1 for request in requests)
    words: list[int] = []
    tables: list[int] = []
    for request in requests:
        value, kind = request.value_in(launch.parameters), request.kind
        if kind == "number":
            words.append(value)
        elif kind == "table":
            words.append(start + len(tables))
            tables += _script(*value, kernels) if isinstance(value, Inner) else value
        elif isinstance(value, Scalar):
            words += places[value] if value.bits is None else (runner.ZERO_SLOT, value.bits)
        else:
            slot, offset = places[value.buffer]
            words += slot, offset + value.offset
    return words + tables

"""Runs a program's launches on a driver, and waits only after one that checks an index."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from lanewise.backend import Scratch
from lanewise.core.device import DEVICE_ALIGNMENT, Location, Memory, locate
from lanewise.core.errors import DeviceError
from lanewise.ir.loops import Program
from lanewise.system.host_memory import Array
from lanewise.targets.interface import Executable
from lanewise.targets.simt.kernel import FAULT, GridLaunch, pack_args
from lanewise.targets.simt.planner import Schedule


class Driver(Protocol):
    """What an executable needs of `SimtContext`, which says what each does."""

    max_blocks: int

    def kernel_for(self, launch: GridLaunch) -> Any: ...
    def scratch(self) -> AbstractContextManager[Scratch]: ...
    def take_flag(self) -> Memory: ...
    def give_back_flag(self, flag: Memory) -> None: ...
    def running_on(self, stream: int | None) -> AbstractContextManager[None]: ...
    def read(self, target: Array, source: Location, stream: int | None) -> None: ...
    def launch(
        self,
        kernel: Any,
        blocks: int,
        threads: int,
        buffers: list[Any],
        args: bytes,
        stream: int | None,
    ) -> None: ...


class _Step(NamedTuple):
    """A launch without its sizes. Its words are its blocks, and then a word for each pointer's
    offset, each scalar and each constant."""

    kernel: Any
    threads: int
    places: list[int]  # of each pointer's buffer, among the arguments, the scratch and the flag
    scalars: list[int | None]  # each one's place among the call's, or None if a word holds it
    ctypes: list[str]  # of the constants
    index_bits: int
    checks: bool


_Grid = tuple[_Step, int, bytes]  # with its number of blocks and its arguments


def compile_plan(driver: Driver, program: Program, plan: Schedule) -> tuple[Executable, list[int]]:
    arguments = program.arguments
    found = {buffer: (place, 0) for place, buffer in enumerate(arguments)}
    found |= {each: (len(arguments), at) for each, at in plan.scratch_offsets.items()}
    found[FAULT] = len(arguments) + 1, 0
    supplied = {scalar: place for place, scalar in enumerate(program.scalars)}
    steps, words = [], [plan.scratch_bytes]
    for launch in plan.launches:
        steps.append(
            _Step(
                driver.kernel_for(launch),
                launch.threads,
                [found[buffer][0] for buffer, _ in launch.pointers],
                [supplied.get(scalar) for scalar in launch.scalars],
                [ctype for ctype, _ in launch.constants],
                launch.index_bits,
                any(buffer is FAULT for buffer, _ in launch.pointers),
            )
        )
        words.append(launch.blocks)
        words += [found[buffer][1] + offset for buffer, offset in launch.pointers]
        words += [0 if scalar.bits is None else scalar.bits for scalar in launch.scalars]
        words += [value for _, value in launch.constants]
    return SimtExecutable(driver, steps, [each.misalignment for each in arguments]), words


class SimtExecutable(Executable):
    def __init__(self, driver: Driver, steps: list[_Step], misalignments: list[int]) -> None:
        self._driver, self._steps, self._misalignments = driver, steps, misalignments
        self._checks = any(step.checks for step in steps)
        self._last: tuple[object, list[_Grid]] = None, []

    def run(
        self, words: bytes, locations: Sequence[Location], scalars: bytes, stream: int | None
    ) -> bool:
        starts = [each if isinstance(each, int) else each.offset for each in locations]
        if [start % DEVICE_ALIGNMENT for start in starts] != self._misalignments:
            raise DeviceError(f"the allocator must align results to {DEVICE_ALIGNMENT} bytes")
        (scratch_bytes,) = struct.unpack_from("q", words)
        if not scratch_bytes:
            return self._queue(words, [*locations, 0], scalars, stream)
        with self._driver.scratch() as scratch:
            block = locate(*scratch.allocate(scratch_bytes))
            return self._queue(words, [*locations, block], scalars, stream)

    def _queue(
        self, words: bytes, locations: list[Location], scalars: bytes, stream: int | None
    ) -> bool:
        driver = self._driver
        flag = driver.take_flag() if self._checks else None
        if flag:
            locations.append(locate(flag))
        handles = [each if isinstance(each, int) else each.memory.handle for each in locations]
        offsets = [0 if isinstance(each, int) else each.offset for each in locations]
        key, (last_key, grids) = (words, offsets, scalars, driver.max_blocks), self._last
        if key != last_key:
            grids = list(self._grids(words, offsets, scalars))
            self._last = key, grids
        with driver.running_on(stream):
            for step, blocks, args in grids:
                buffers = [handles[place] for place in step.places]
                driver.launch(step.kernel, blocks, step.threads, buffers, args, stream)
                if step.checks:
                    answer = np.empty(1, np.uint32)
                    driver.read(answer, locations[-1], stream)
                    if answer[0]:
                        return True
        if flag:
            driver.give_back_flag(flag)
        return False

    def _grids(self, words: bytes, offsets: list[int], scalars: bytes) -> Iterator[_Grid]:
        numbers, most = iter(memoryview(words).cast("q")[1:]), self._driver.max_blocks
        supplied = memoryview(scalars).cast("q")
        for step in self._steps:
            blocks = next(numbers)
            values = [offsets[place] + next(numbers) for place in step.places]
            for place, word in zip(step.scalars, islice(numbers, len(step.scalars)), strict=True):
                values.append(word if place is None else supplied[place])
            constants = [(ctype, next(numbers)) for ctype in step.ctypes]
            for first in range(0, blocks, most):
                args = pack_args([first, *values], constants, step.index_bits)
                yield step, min(blocks - first, most), args

"""Queues a script's steps on an OpenCL device."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from lanewise.core.device import Location, Memory, Region
from lanewise.native.records import OWN_SLOT
from lanewise.targets.interface import Executable
from lanewise.targets.simt.script import Script

Loaded = TypeVar("Loaded", contravariant=True)  # a kernel, as the driver holds it


class Driver(Protocol[Loaded]):
    """What an executable needs of `XpuContext`."""

    max_blocks: int

    def calling(self) -> AbstractContextManager[None]: ...
    def take_flag(self) -> Memory: ...
    def read_flag(self, flag: Memory) -> Callable[[], bool]: ...
    def launch(
        self, kernel: Loaded, blocks: int, threads: int, arguments: list[object]
    ) -> None: ...


class XpuExecutable(Executable):
    def __init__(self, driver: Driver[Loaded], script: Script, kernels: list[Loaded]) -> None:
        self._driver, self._script, self._kernels = driver, script, kernels

    def run(
        self, words: bytes, locations: Sequence[Location], scalars: bytes, stream: int | None
    ) -> bool:
        driver, script, numbers, at = self._driver, self._script, array("q", words), 1
        script.check_alignment(locations[1:])
        flag = Region(driver.take_flag(), 0) if script.checked_after else 0
        slots: list[Any] = [flag, *locations, *array("q", scalars)]
        with driver.calling():
            for done, (step, kernel) in enumerate(zip(script.steps, self._kernels, strict=True), 1):
                blocks, image = numbers[at], numbers[at + 1 : at + 1 + step.image_words]
                at += 1 + step.image_words
                for place, slot in enumerate(step.pointers, 1):
                    image[place] += slots[slot].offset
                for place, slot in step.scalars:
                    image[place] = slots[slot]
                buffers = [slots[slot].memory.handle for slot in step.pointers]
                for first in range(0, blocks, driver.max_blocks):
                    image[0], count = first, min(blocks - first, driver.max_blocks)
                    driver.launch(kernel, count, step.threads, [*buffers, image.tobytes()])
                if done == script.checked_after:
                    is_set = driver.read_flag(slots[OWN_SLOT].memory)
                if done == script.wait_after and is_set():
                    return True
        return False

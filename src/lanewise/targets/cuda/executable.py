"""Queues a script's steps on the caller's stream."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence

from cuda.bindings.driver import CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE

from lanewise.core.device import Location
from lanewise.targets.cuda.driver import Current, call, failure, new_event
from lanewise.targets.cuda.launcher import FAULTED, FUNCTIONS, launcher, recipe_of
from lanewise.targets.cuda.leftovers import Leftovers
from lanewise.targets.interface import Executable, slots_of
from lanewise.targets.simt.script import Script


class Flags:
    """Words of host memory for kernels to report a fault in, so that reading one needs no copy.

    Each comes with an event, and serves one call at a time. A GPU sees it at the same address.
    """

    def __init__(self, current: Current) -> None:
        self._current = current
        self.idle: list[tuple[int, int]] = []

    def take(self) -> tuple[int, int]:
        try:
            return self.idle.pop()
        except IndexError:
            with self._current:
                mapped = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP
                address = int(call("cuMemHostAlloc", 4, mapped))
                ctypes.memset(address, 0, 4)
                return address, int(new_event())


class CudaExecutable(Executable):
    queue: Callable[[int | None, bytes, bytes], bool]

    def __init__(
        self,
        script: Script,
        kernels: Sequence[int],
        current: Current,
        flags: Flags,
        leftovers: Leftovers,
        own_stream: int,
        max_blocks: int,
    ) -> None:
        recipe = recipe_of(script, kernels, int(current.context), max_blocks)
        launch, guard, checks = launcher(), current.guard, bool(script.checked_after)

        def queue(stream: int | None, words: bytes, slots: bytes) -> bool:
            if guard.forked:
                guard.check()
            if leftovers.returned and not stream:  # the borrower may have written to an operand
                leftovers.settle()
            flag, event = held = flags.take() if checks else (0, 0)
            outcome = launch(recipe, words, slots, stream or own_stream, flag, event)
            if outcome > 0:
                raise failure(FUNCTIONS[outcome >> 32], outcome & 0xFFFF_FFFF)
            if checks:
                flags.idle.append(held)
            return outcome == FAULTED

        self._script, self.queue = script, queue

    def run(
        self, words: bytes, locations: Sequence[Location], scalars: bytes, stream: int | None
    ) -> bool:
        self._script.check_alignment(locations[1:])
        return self.queue(stream, words, slots_of(locations, scalars))

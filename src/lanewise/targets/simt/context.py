"""What the xpu and cuda contexts share: pooled memory, loaded kernels and fault flags."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from lanewise.core.device import Device, Location, Memory, locate
from lanewise.core.errors import DeviceError, OutOfMemoryError
from lanewise.core.locks import SETUP_LOCK
from lanewise.core.operating_system import at_fork
from lanewise.ir.loops import Program
from lanewise.system.host_memory import Array
from lanewise.system.pool import BlockPool, size_class
from lanewise.targets.interface import Executable, LaunchReport, LoopContext, ProgramReport
from lanewise.targets.simt.executable import compile_plan
from lanewise.targets.simt.kernel import GridLaunch
from lanewise.targets.simt.planner import plan

_POOLED_SHARE = 4  # at most this fraction of a device's memory is kept for reuse


class ForkGuard:
    """A driver's threads and locks do not survive a fork, and a child that calls it may hang."""

    def __init__(self, backend: str) -> None:
        self._backend = backend
        self._started = self.forked = False
        at_fork(after_in_child=self._in_child)

    def _in_child(self) -> None:
        self.forked = self._started

    def check(self) -> None:
        """Call before the driver, every time."""
        self._started = True
        if self.forked:
            raise DeviceError(
                f"{self._backend} cannot be used in a process that was forked after its driver had "
                "started; start the process with multiprocessing's 'spawn' or 'forkserver' method"
            )


class _Lease(Memory):
    """A pooled block. The next user's work queues behind this one's, so it goes back at once."""

    __slots__ = ("_give_back",)

    def __init__(self, block: Memory, give_back: Callable[[], None]) -> None:
        super().__init__(block.handle, block.address)
        self._give_back = give_back

    def __del__(self) -> None:
        self._give_back()


class SimtContext(LoopContext):
    """A driver supplies the abstract methods. A `stream` of None is the context's own."""

    max_blocks: int  # in one launch

    def __init__(
        self, device: Device, largest_block: int, memory_bytes: int, guard: ForkGuard
    ) -> None:
        super().__init__(device)
        self._largest_block, self._guard = largest_block, guard
        self.pool = BlockPool(self.create_block, memory_bytes // _POOLED_SHARE)
        self._kernels: dict[str, Any] = {}
        self._clear_flags: list[Memory] = []

    @abstractmethod
    def create_block(self, nbytes: int) -> Memory:
        """New memory, aligned for any vector, which is freed when it is dropped."""

    @abstractmethod
    def load_kernel(self, name: str, source: str) -> Any:
        """Compile `source` after the dialect's prelude, or fetch it from the disk cache."""

    @abstractmethod
    def running_on(self, stream: int | None) -> AbstractContextManager[None]:
        """The scope of `launch` and `read`. Work in it is ordered with the context's own stream."""

    @abstractmethod
    def launch(
        self,
        kernel: Any,
        blocks: int,
        threads: int,
        buffers: list[Any],
        args: bytes,
        stream: int | None,
    ) -> None:
        """Queue a kernel. Each buffer is an address, or a handle where memory has no addresses."""

    @abstractmethod
    def read(self, target: Array, source: Location, stream: int | None) -> None:
        """Copy to the host after the stream's earlier work, and wait."""

    @abstractmethod
    def copy_on_device(self, target: Location, source: Location, nbytes: int) -> None:
        """Queue the driver's own copy."""

    @abstractmethod
    def elapsed(self, function: Callable[[], object]) -> float:
        """The seconds that the device takes over the work that `function` queues."""

    def allocate(self, nbytes: int) -> Memory:
        self._guard.check()
        size = min(size_class(nbytes), self._largest_block)
        try:
            if nbytes > size:
                raise OutOfMemoryError(f"its largest block is {size:,} bytes")
            block = self.pool.take(size)
        except OutOfMemoryError as error:
            message = f"cannot allocate {nbytes:,} bytes on {self.device}: {error}"
            raise OutOfMemoryError(message) from None
        return _Lease(block, partial(self.pool.give_back, size, block))

    def copy_to_host(self, target: Array, memory: Memory, offset: int) -> None:
        with self.running_on(None):
            self.read(target, locate(memory, offset), None)

    def empty_cache(self) -> None:
        super().empty_cache()
        self._clear_flags.clear()
        self.pool.clear()

    def compile(self, program: Program) -> tuple[Executable, list[int]]:
        self._guard.check()
        return compile_plan(self, program, plan(program))

    def report(self, program: Program) -> ProgramReport:
        launches, _, scratch_bytes = plan(program)
        reports = (
            LaunchReport(each.strategy, each.blocks * each.threads, each.source)
            for each in launches
        )
        return ProgramReport(tuple(reports), scratch_bytes)

    @SETUP_LOCK.around
    def kernel_for(self, launch: GridLaunch) -> Any:
        if launch.source not in self._kernels:
            self._kernels[launch.source] = self.load_kernel(launch.name, launch.source)
        return self._kernels[launch.source]

    def take_flag(self) -> Memory:
        """A word of zeros for kernels to report a fault in. Give it back only if it stays so."""
        try:
            return self._clear_flags.pop()
        except IndexError:
            flag = self.allocate(4)
            self.copy_to_device(flag, 0, np.zeros(4, np.uint8))
            return flag

    def give_back_flag(self, flag: Memory) -> None:
        self._clear_flags.append(flag)

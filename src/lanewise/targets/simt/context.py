"""What the xpu and cuda contexts share: pooled memory and loaded kernels."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Generic, TypeVar

from lanewise.core.device import Device, Location, Memory
from lanewise.core.errors import DeviceError, OutOfMemoryError
from lanewise.core.locks import SETUP_LOCK
from lanewise.core.operating_system import at_fork
from lanewise.ir.loops import Program, starts_a_pass
from lanewise.lower.rows import in_rows
from lanewise.system.pool import BlockPool, size_class
from lanewise.targets.interface import Executable, LaunchReport, LoopContext, ProgramReport
from lanewise.targets.simt.kernel import GridLaunch
from lanewise.targets.simt.planner import plan
from lanewise.targets.simt.rows import fits_a_team
from lanewise.targets.simt.script import Script, script_of

Loaded = TypeVar("Loaded")  # a kernel, as a driver holds it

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


class SimtContext(LoopContext, Generic[Loaded]):
    """A driver supplies the abstract methods."""

    max_blocks: int  # in one launch

    def __init__(
        self, device: Device, largest_block: int, memory_bytes: int, guard: ForkGuard
    ) -> None:
        super().__init__(device)
        self._largest_block, self.guard = largest_block, guard
        self.pool = BlockPool(self.create_block, memory_bytes // _POOLED_SHARE)
        #: Or else the collector would free the block of a lease in a cycle, as it goes back.
        self.leased: set[Memory] = set()
        self._kernels: dict[str, Loaded] = {}

    @abstractmethod
    def create_block(self, nbytes: int) -> Memory:
        """New memory, aligned for any vector, which is freed when it is dropped."""

    @abstractmethod
    def load_kernel(self, name: str, source: str) -> Loaded:
        """Compile `source` after the dialect's prelude, or fetch it from the disk cache."""

    @abstractmethod
    def executable(self, script: Script, kernels: list[Loaded]) -> Executable:
        """`kernels` has what `load_kernel` gave for each step."""

    @abstractmethod
    def copy_on_device(self, target: Location, source: Location, nbytes: int) -> None:
        """Queue the driver's own copy."""

    @abstractmethod
    def elapsed(self, function: Callable[[], object]) -> float:
        """The seconds that the device takes over the work that `function` queues."""

    def allocate(self, nbytes: int) -> Memory:
        if self.guard.forked:
            self.guard.check()
        size = size_class(nbytes)
        try:
            if size > self._largest_block and nbytes > (size := self._largest_block):
                raise OutOfMemoryError(f"its largest block is {size:,} bytes")
            block = self.pool.take(size)
        except OutOfMemoryError as error:
            message = f"cannot allocate {nbytes:,} bytes on {self.device}: {error}"
            raise OutOfMemoryError(message) from None
        lease = Memory(block.handle, block.address)
        lease._when_dropped(self._end_lease, size, block)
        self.leased.add(block)
        return lease

    def _end_lease(self, size: int, block: Memory) -> None:
        """The next user's work queues behind this one's, so the block goes back at once."""
        self.leased.discard(block)
        self.pool.give_back(size, block)

    def empty_cache(self) -> None:
        super().empty_cache()
        self.pool.clear()

    def compile(self, program: Program) -> tuple[Executable, list[int]]:
        self.guard.check()
        schedule = plan(program)
        script, words = script_of(program, schedule)
        return self.executable(script, list(map(self._kernel_for, schedule.launches))), words

    def report(self, program: Program) -> ProgramReport:
        launches, _, scratch_bytes = plan(program)
        reports = (
            LaunchReport(each.strategy, each.blocks * each.threads, each.source)
            for each in launches
        )
        loops = in_rows(program, fits_a_team, stores_shared_values=False)
        return ProgramReport(tuple(reports), scratch_bytes, sum(map(starts_a_pass, loops)))

    @SETUP_LOCK.around
    def _kernel_for(self, launch: GridLaunch) -> Loaded:
        if launch.source not in self._kernels:
            self._kernels[launch.source] = self.load_kernel(launch.name, launch.source)
        return self._kernels[launch.source]

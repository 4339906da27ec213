"""The interface that a plug-in back end implements.

A package names a `Backend` subclass in the entry point group `lanewise.backends`. The back end
supplies devices, memory, copies and a stream, and registers kernels by op name with
`lanewise.register_kernel`. Ops that it lacks fall back to the CPU.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from lanewise.core.device import Device, Memory
from lanewise.core.errors import InvalidArgumentError

__all__ = ["Backend", "Context", "Device", "Memory", "Scratch"]

_HostBytes = np.ndarray[tuple[int, ...], np.dtype[np.uint8]]
_SCRATCH_ALIGNMENT = 256


class Context(ABC):
    """One device: its memory, and one stream on which copies and kernels run in order."""

    #: The size of the block that `scratch` keeps and draws on first.
    arena_bytes = 1 << 20

    def __init__(self, device: Device) -> None:
        self.device = device
        self._idle_arenas: list[Memory] = []

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """A block of at least one byte, freed when it is dropped. Raises `OutOfMemoryError`."""

    @abstractmethod
    def copy_to_device(self, memory: Memory, offset: int, source: _HostBytes) -> None:
        """Write contiguous host bytes at `offset`. The caller may reuse `source` on return."""

    @abstractmethod
    def copy_to_host(self, target: _HostBytes, memory: Memory, offset: int) -> None:
        """Fill `target` from `offset`, after all earlier work on the stream."""

    def synchronize(self) -> None:  # noqa: B027 - a device without a queue has nothing to do
        """Wait for all work on the stream."""

    def empty_cache(self) -> None:
        """Give back memory that is kept for reuse."""
        self._idle_arenas.clear()

    def describe(self) -> Mapping[str, str]:
        """Facts about the device, for `lanewise info`."""
        return {}

    @contextmanager
    def scratch(self) -> Iterator[Scratch]:
        """Temporary memory for work queued inside the `with` block, released when it ends."""
        try:
            arena = self._idle_arenas.pop()
        except IndexError:  # the first scope, or another scope holds the arena
            arena = self.allocate(self.arena_bytes)
        scope = Scratch(self, arena)
        try:
            yield scope
        finally:
            scope._release()
            if not self._idle_arenas:
                self._idle_arenas.append(arena)


class Scratch:
    """Hands out pieces of the context's arena, and then of global memory."""

    def __init__(self, context: Context, arena: Memory) -> None:
        self._context = context
        self._blocks = [arena]
        self._used = 0

    def allocate(self, nbytes: int) -> tuple[Memory, int]:
        """A block, and the offset in it of `nbytes` free bytes."""
        if not self._blocks:
            raise InvalidArgumentError("scratch was used after its `with` block ended")
        if nbytes < 0:
            raise InvalidArgumentError(f"nbytes is {nbytes}; it must not be negative")
        start = self._used
        if start + nbytes <= self._context.arena_bytes:
            self._used += nbytes + -nbytes % _SCRATCH_ALIGNMENT
            return self._blocks[0], start
        self._blocks.append(self._context.allocate(max(nbytes, 1)))
        return self._blocks[-1], 0

    def _release(self) -> None:
        self._blocks.clear()


class Backend(ABC):
    """A family of devices. Its name, as in `device="name:0"`, is that of its entry point."""

    @abstractmethod
    def device_count(self) -> int:
        """The number of devices. Raise `DeviceError`, saying what to install, if none can work."""

    @abstractmethod
    def create_context(self, device: Device) -> Context:
        """Open a device. Called once for each."""

    def register_kernels(self) -> None:  # noqa: B027 - a back end may have no kernels yet
        """Call `lanewise.register_kernel` for each kernel. Called once, on loading."""

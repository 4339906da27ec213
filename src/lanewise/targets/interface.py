"""What a built-in back end adds to the public interface: it compiles programs of loops."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from lanewise.backend import Backend, Context
from lanewise.core.device import Location, Memory
from lanewise.ir.loops import Program


class LaunchReport(NamedTuple):
    strategy: str
    threads: int
    source: str


class ProgramReport(NamedTuple):
    launches: tuple[LaunchReport, ...]
    scratch_bytes: int
    passes: int


class Executable(ABC):
    """A program's loaded kernels, which hold no size."""

    #: `queue(stream, words, slots)` is `run` for the native path, on a device with addresses.
    queue: Callable[[int | None, bytes, bytes], bool] | None = None

    @abstractmethod
    def run(
        self, words: bytes, locations: Sequence[Location], scalars: bytes, stream: int | None
    ) -> bool:
        """Run or queue the program, and say whether a loop reported a fault.

        `words` are this call's values of those that `compile` gave, of which the first is the
        bytes of scratch. `locations` are the scratch, or 0, and then the program's arguments.
        `scalars` has a word for each of its scalars. `stream` is a foreign library's stream to run
        on, in place of the context's. Only a program that can fault waits for the device.
        """


def slots_of(addresses: Sequence[Location], scalars: bytes) -> bytes:
    return struct.pack(f"8x{len(addresses)}Q", *addresses) + scalars


class LoopContext(Context):
    has_float64 = True

    @abstractmethod
    def compile(self, program: Program) -> tuple[Executable, list[int]]:
        """The kernels, and the words that they need, which may be Sizes."""

    @abstractmethod
    def report(self, program: Program) -> ProgramReport:
        """What `compile` would build, without building or running it."""


class Streams(Protocol):
    """The context of a device whose memory other libraries share, as `CudaContext` is."""

    stream_handle: int

    def order_streams(self, earlier: int | None, later: int) -> None: ...

    def end_loan(self, memory: Memory) -> None: ...

    def end_borrowing(self, owner: object) -> None: ...


class LoopBackend(Backend):
    """A back end whose contexts are LoopContexts, and so has a kernel for every op."""

    def why_unusable(self, index: int) -> str | None:
        """For a device that keeps its number although lanewise cannot use it."""
        return None

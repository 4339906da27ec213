"""What a built-in back end adds to the public interface: it compiles programs of loops."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.backend import Backend, Context
from lanewise.core.device import Location
from lanewise.ir.loops import Program


class LaunchReport(NamedTuple):
    strategy: str
    threads: int
    source: str


class ProgramReport(NamedTuple):
    launches: tuple[LaunchReport, ...]
    scratch_bytes: int


class Executable(ABC):
    """A program's loaded kernels, which hold no size."""

    @abstractmethod
    def run(
        self, words: bytes, locations: Sequence[Location], scalars: bytes, stream: int | None
    ) -> bool:
        """Run or queue the program, and say whether a loop reported a fault.

        `words` are this call's values of those that `compile` gave. `locations` match the
        program's arguments, and `scalars` has a word for each of its scalars. `stream` is a
        foreign library's stream to run on, in place of the context's. Only a program that can
        fault waits for the device.
        """


class LoopContext(Context):
    has_float64 = True

    @abstractmethod
    def compile(self, program: Program) -> tuple[Executable, list[int]]:
        """The kernels, and the words that they need, which may be Sizes."""

    @abstractmethod
    def report(self, program: Program) -> ProgramReport:
        """What `compile` would build, without building or running it."""


class LoopBackend(Backend):
    """A back end whose contexts are LoopContexts, and so has a kernel for every op."""

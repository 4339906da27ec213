"""What compiled code tells `explain` and the profile."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from enum import Enum, auto
from types import CodeType
from typing import NamedTuple, Protocol, TypeVar

from lanewise.runtime.explain import Explanation

Result = TypeVar("Result")


class Line(NamedTuple):
    code: CodeType
    number: int | None


class Topic(Enum):
    NATIVE = auto()
    PYTHON = auto()  # a step or a loop that was left to it
    DETAIL = auto()
    FOLLOWED = auto()  # a call that no region could make, whose code has regions of its own


class Note(NamedTuple):
    topic: Topic
    lines: tuple[Line, ...]
    text: str
    reason: str = ""
    steps: tuple[str, ...] = ()  # that are fused, one for each line


class Observer(Protocol):
    """It has its own copies of all code, whose versions tell it when they run."""

    codes: dict[Hashable, CodeType | str]
    #: Whether no site is to sleep, and no loop to wait for its kernels.
    is_thorough: bool

    def note(self, note: Note, source: object = None) -> None:
        """Several sites may stop at one step, so each `source` has its own count."""

    def start(self) -> None:
        """Native code is about to run on this thread."""

    def finish(self, lines: Sequence[Line], part: Explanation | None) -> None: ...

    def compiling(self, work: Callable[[], Result]) -> Result: ...

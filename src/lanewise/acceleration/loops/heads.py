"""The place before a loop's turns, where a kernel may take many of them. See Note [Turns]."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise.acceleration.instructions import Place
from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.joins import Block
from lanewise.acceleration.loops.passages import Passage
from lanewise.acceleration.observing import Line
from lanewise.core.dtypes import INT64
from lanewise.jit.values import Register


class Head(Passage):
    """It lies in the block `before`, which runs on into the loop's `header`."""

    def __init__(
        self, e: Emitter, line: Line, before: Block, header: Block, place: Place | None = None
    ) -> None:
        super().__init__()
        self.line, self.before, self.header = line, before, header
        #: The versions of one of Python's loops share it. A formula's has none.
        self.place = place
        #: A turn that ends with fewer ticks than this comes back to `before`.
        with e.prologue():
            self.floor = e.variable(0)
        #: For each jump that may end a turn: its passage, and its label for coming back.
        self.forks: list[tuple[Passage, str]] = []
        self.count: Register | None = None  # of the turns that are left
        #: What the loop can reach, as `before` has it, with the names of the variables.
        self.values: list[tuple[str, object]] = []

    @property
    def is_formula(self) -> bool:
        return self.place is None


def turns_between(e: Emitter, first: Register, stop: Register) -> Register:
    return e.summarised("turns", (stop, first), lambda: stop - first)


def marked(e: Emitter, has_next: Register) -> Register:
    return e.summarised("has next", (has_next,), lambda: has_next ^ 0)


@contextmanager
def formula_range(e: Emitter, extent: Register, views: object) -> Iterator[Register]:
    """A `range` with a head, along an axis of a formula. An inner one has no `views`."""
    first, at = e.register(INT64), e.register(INT64)
    head = Head(e, e.line, Block(e, [first]), Block(e, [at]))
    head.before.enter([e.value(0)])
    head.before.open()
    head.count, head.values = turns_between(e, first, extent), [("", views)] if views else []
    e.add(head)
    head.header.enter([first])
    head.header.open()
    e.jump(end := e.label(), unless=marked(e, at < extent))
    yield at
    head.header.enter([at + 1])
    e.open(end)

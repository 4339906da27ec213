"""A stage: the loops that write one value to memory, and its place in the order of all."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from lanewise.ir.expr import Access, Buffer
from lanewise.ir.loops import Loop, buffers_read
from lanewise.lower.joins import Joins, folded
from lanewise.lower.passes import merged

Emit = Callable[..., Sequence[Loop]]  # takes an Access for each result


@dataclass(eq=False)
class Stage:
    """Loops that write some results to memory. `emit` can aim them at other memory."""

    emit: Emit
    targets: tuple[Access, ...]
    #: Its loops before they are cut at the seams of joins. See Note [Joins].
    uncut: Sequence[Loop]
    producers: Mapping[Buffer | None, Stage]  # of the whole program
    joins: Joins  # likewise, those that may be folded
    can_move: bool = True  # to memory of another layout
    is_a_join: bool = False  # which its readers may not need
    #: Stages of one level are independent of each other. Joins lie between whole levels.
    level: tuple[int, int] = field(init=False)
    merged_into: Stage | None = None  # the one that has taken its loop over

    def __post_init__(self) -> None:
        self.update()

    def update(self) -> None:
        """After a change to its loops, or to the levels of those before it."""
        whole, between = max((each.level for each in self.sources), default=(0, 0))
        self.level = (whole, between + 1) if self.is_a_join else (whole + 1, 0)
        if self.merged_into:  # Its readers must still come after the loop that it gave up.
            self.level = self.merged_into.level
        vars(self).pop("loops", None)

    def take_over(self, others: Sequence[Stage]) -> None:
        """Each has one loop that can share this one's pass."""
        if others:
            self.uncut = [merged([each.uncut[0] for each in (self, *others)])]
            self.update()
        for each in others:
            each.uncut, each.merged_into = [], self
            each.update()

    @cached_property
    def loops(self) -> Sequence[Loop]:
        return folded(self.uncut, self.joins) if self.joins else self.uncut

    @property
    def sources(self) -> set[Stage]:
        """The stages that it needs if no join is folded."""
        return self._writers_for(self.uncut)

    @property
    def needs(self) -> set[Stage]:
        return {self.merged_into} if self.merged_into else self._writers_for(self.loops)

    def _writers_for(self, loops: Iterable[Loop]) -> set[Stage]:
        read = {buffer for loop in loops for buffer in buffers_read(loop)}
        return {self.producers[buffer] for buffer in read if buffer in self.producers} - {self}


def reached(wanted: Iterable[Stage], earlier: Callable[[Stage], Iterable[Stage]]) -> set[Stage]:
    found: set[Stage] = set()
    waiting = list(wanted)
    while waiting:
        stage = waiting.pop()
        if stage not in found:
            found.add(stage)
            waiting += earlier(stage)
    return found

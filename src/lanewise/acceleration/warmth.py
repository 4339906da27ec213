"""How long code has run in the interpreter, in about microseconds. See Note [Cold code]."""

from __future__ import annotations

from collections.abc import Callable

#: Code is compiled once it has run for about as long as that takes.
STEPS_DUE, TURNS_DUE = 20_000, 50_000
_SITES = 64  # that are read in that time
_ELEMENTS, _PLACES = 1000, 64  # that take a microsecond


class Warmth:
    """Of a function, or of one of a module's outermost loops."""

    __slots__ = ("_steps", "_turns", "is_hot", "warmers")

    def __init__(self) -> None:
        self._steps = self._turns = 0
        self.is_hot = False
        #: Each makes a site read regions.
        self.warmers: list[Callable[[], None]] = []

    def add_step(self, elements: int) -> None:
        self._steps += 1 + elements // _ELEMENTS

    def add_turns(self, turns: int, places: int) -> None:
        self._turns += turns * places // _PLACES

    def has_turned(self, times: int) -> bool:
        """Whether loops have been due so many times over."""
        return self._steps * TURNS_DUE + self._turns * STEPS_DUE >= times * STEPS_DUE * TURNS_DUE

    def warm_sites(self) -> None:
        """If they are due. It is for a function's start or a loop's head, between regions."""
        if self._steps >= STEPS_DUE * max(1, len(self.warmers) // _SITES):
            self.is_hot, warmers, self.warmers = True, self.warmers, []
            for warm in warmers:
                warm()

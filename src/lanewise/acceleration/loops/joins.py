"""Blocks that several paths lead to. Each set of types gets a version of its own."""

from __future__ import annotations

from collections.abc import Iterable

from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.values import NO_HINT, Hint, Invariant, Leaf
from lanewise.jit.values import Instruction, Register


class Agreement:
    """The leaves on which all paths to one version have agreed, in any walk so far."""

    def __init__(self, leaves: list[Leaf], changing: Iterable[Leaf] = ()) -> None:
        doubted = set(map(id, changing))
        self._leaves = [x if _can_be_fixed(x) and id(x) not in doubted else None for x in leaves]

    def meet(self, e: Emitter, leaves: list[Leaf]) -> None:
        for at, (own, other) in enumerate(zip(self._leaves, leaves, strict=True)):
            if own is not None and not _agrees(other, own):
                self._leaves[at], e.has_learnt = None, True

    def general(self, e: Emitter, leaves: list[Leaf]) -> list[Leaf]:
        """With a new register for each that varies."""
        return [
            own if own is not None else e.register(x.dtype) if isinstance(x, Register) else NO_HINT
            for own, x in zip(self._leaves, leaves, strict=True)
        ]


def _can_be_fixed(leaf: Leaf) -> bool:
    return isinstance(leaf, Invariant | Hint)


def _agrees(leaf: Leaf, agreed: Leaf) -> bool:
    if isinstance(leaf, Register) and isinstance(agreed, Register):
        return leaf.name == agreed.name
    assert isinstance(leaf, Hint) and isinstance(agreed, Hint)
    return agreed.fact is None or leaf.fact == agreed.fact


def varying(general: list[Leaf], leaves: list[Leaf]) -> list[tuple[Register, Register]]:
    """Each register that `Agreement.general` has made, with the leaf that it stands for."""
    return [
        (own, leaf)
        for own, leaf in zip(general, leaves, strict=True)
        if isinstance(own, Register) and isinstance(leaf, Register) and not _can_be_fixed(own)
    ]


class Block:
    """It opens with a phi for each leaf that varies."""

    def __init__(self, e: Emitter, general: list[Leaf]) -> None:
        self._e, self.leaves, self.label = e, general, e.label()
        self._sources: dict[Register, dict[str, Register]] = {
            x: {} for x, _ in varying(general, general)
        }

    def open(self) -> None:
        self._e.open(self.label)
        self._e.add(self)

    def enter(self, leaves: list[Leaf]) -> None:
        """Ends the block that is being emitted."""
        e = self._e
        e.go_to(source := e.label())
        e.open(source)
        e.go_to(self.label)
        for own, leaf in varying(self.leaves, leaves):
            self._sources[own][source] = leaf

    @property
    def meaning(self) -> list[Instruction]:
        """Its phis, as far as it has been entered."""
        return [
            Instruction("phi", "", tuple(ways.values()), own, tuple(ways))
            for own, ways in self._sources.items()
        ]

    def __str__(self) -> str:
        def listed(ways: dict[str, Register]) -> str:
            return ", ".join(f"[{leaf.name}, %{source}]" for source, leaf in ways.items())

        return "\n".join(f"{x.name} = phi {x.type} {listed(y)}" for x, y in self._sources.items())

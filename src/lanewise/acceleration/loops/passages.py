"""Lines of a loop's function that are written late, or that mean something simpler than they say.

Note [Meanings]
`turns` reads a loop's instructions back, to prove its turns independent and emit them again. It has
no use for polls and exits, or for the branches inside `exp`. So such lines form a *passage*, and it
reads the passage's *meaning*: nothing, or a few instructions with ops of their own.

    check             its operand holds, or Python takes the step
    check position    an index lies within a length, from either end
    position          that index, counted from the start
    modulo            the remainder by a positive int
    overflows         whether the add, sub or mul in its detail does
    range stop        a range's stop, which has been moved to its start if it is empty
    turns             the difference of two ints, which counts a loop's turns
    index             that of a formula's loop, with its start and its stop, and its step as detail
    has next          whether a loop's iterator has
    function          one of NumPy's elementwise ones, which its detail emits for any lanes
    allocate          the block of the holder with this number, for so many bytes
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lanewise.jit.values import Instruction, Register


class Passage:
    def __init__(self, lines: Iterable[object] = ()) -> None:
        self.lines = list(lines)
        self.meaning: list[Instruction] = []

    def __str__(self) -> str:
        return "\n".join(map(str, self.lines))

    def means(
        self, op: str, *operands: Register, gives: Register | None = None, detail: Any = None
    ) -> None:
        self.meaning.append(Instruction(op, "", operands, gives, detail))

"""Straight-line arithmetic on 64-bit words, assembled for the native interpreter to evaluate.

A formula turns inputs into words, unless one of its guards fails or a step has no exact answer:
an overflow, a division by zero, a NaN, a number that its dtype cannot hold.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from enum import IntEnum, auto

LEAST, MOST = -(1 << 63), (1 << 63) - 1

#: The words at the head of an assembled formula. Its steps, its patches and its image follow.
HEAD = ("inputs", "steps", "patches", "words")
#: A step is its opcode with these flags, and two operands. An operand with no flag is a register.
LEFT_IS_CONSTANT, RIGHT_IS_CONSTANT = 1 << 8, 1 << 9


class Opcode(IntEnum):
    INPUT = 0
    # On integers, with Python's meaning.
    ADD = auto()
    SUB = auto()
    MUL = auto()
    FLOOR_DIVIDE = auto()
    MODULO = auto()
    MIN = auto()
    MAX = auto()
    AND = auto()
    OR = auto()
    SHIFT_LEFT = auto()
    BIT_LENGTH = auto()
    # Guards.
    EQUAL = auto()
    UNEQUAL = auto()
    LESS = auto()
    AT_MOST = auto()
    # On the bits of a float64.
    TO_FLOAT = auto()
    FLOAT_ADD = auto()
    FLOAT_SUB = auto()
    FLOAT_MUL = auto()
    FLOAT_DIVIDE = auto()
    FLOOR = auto()
    CEIL = auto()
    ENCODE = auto()  # as the dtype whose place in REALS is the right operand
    ROUND = auto()  # to such a dtype and back; it has no answer that overflows or vanishes


class Term:
    """One step. An input's left operand is its number."""

    __slots__ = ("left", "opcode", "right")

    def __init__(self, opcode: Opcode, left: Term | int, right: Term | int = 0) -> None:
        self.opcode, self.left, self.right = opcode, left, right


def signed(bits: int) -> int:
    return (bits - LEAST) % (1 << 64) + LEAST


def assemble(inputs: int, guards: Iterable[Term], words: Sequence[Term | int]) -> bytes:
    """The guards come first, each straight after what it needs, so that a miss costs little."""
    registers: dict[int, int] = {}  # by identity, since comparing a Size would record a guard
    steps: list[int] = []

    def register_of(root: Term) -> int:
        waiting = [root]
        while waiting:
            term = waiting.pop()
            operands = term.left, term.right
            missing = [x for x in operands if isinstance(x, Term) and id(x) not in registers]
            if id(term) in registers:
                continue
            if missing:
                waiting += [term, *missing]
            elif term.opcode is Opcode.INPUT:
                assert isinstance(term.left, int)
                registers[id(term)] = term.left
            else:
                registers[id(term)] = inputs + len(steps) // 3
                flags = LEFT_IS_CONSTANT if isinstance(term.left, int) else 0
                flags |= RIGHT_IS_CONSTANT if isinstance(term.right, int) else 0
                steps.append(term.opcode | flags)
                steps.extend(x if isinstance(x, int) else registers[id(x)] for x in operands)
        return registers[id(root)]

    for guard in guards:
        register_of(guard)
    image = [signed(word) if isinstance(word, int) else 0 for word in words]
    patches: list[int] = []
    for place, word in enumerate(words):
        if isinstance(word, Term):
            patches += place, register_of(word)
    head = [inputs, len(steps) // 3, len(patches) // 2, len(image)]
    return array("q", head + steps + patches + image).tobytes()

"""CPython's code objects as lists of instructions, and back. It knows versions 3.11 to 3.15."""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, groupby
from types import CodeType
from typing import Any, NamedTuple

VERSION = sys.version_info[:2]
_NEWEST = 3, 15

JUMPS = "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"


def why_unknown() -> str | None:
    """Each version changes its bytecode, and a wrong guess would crash the interpreter."""
    if sys.implementation.name == "cpython" and VERSION <= _NEWEST:
        return None
    return (
        f"this release of lanewise reads the bytecode of CPython up to {_NEWEST[0]}.{_NEWEST[1]}, "
        f"and this is {sys.implementation.name} {VERSION[0]}.{VERSION[1]}; upgrade lanewise"
    )


class Handler(NamedTuple):
    target: Instruction
    depth: int  # of the stack, doubled, plus 1 if it pushes the place that raised


@dataclass(eq=False, slots=True)
class Instruction:
    name: str
    arg: int = 0
    positions: dis.Positions | None = None
    handler: Handler | None = None
    target: Instruction | None = None
    meaning: object = None  # of `arg`: a constant, a name, or an operator's sign


def decoded(code: CodeType) -> list[Instruction]:
    listing: Any = dis.Bytecode(code)
    instructions, at, jumps, offsets = list[Instruction](), {}, {}, []
    for step in listing:
        offsets.append(step.offset)  # a jump may land on a prefix
        if step.opname == "EXTENDED_ARG":
            continue
        instructions.append(own := Instruction(step.opname, step.arg or 0, step.positions))
        at.update(dict.fromkeys(offsets, own))
        offsets.clear()
        if step.opcode in dis.hasjrel:
            jumps[own] = step.argval
        elif step.opname == "BINARY_OP":
            own.meaning = step.argrepr
        else:
            own.meaning = step.argval
    for own, offset in jumps.items():
        own.target = at[offset]
    for entry in listing.exception_entries:
        handler = Handler(at[entry.target], entry.depth << 1 | entry.lasti)
        for offset in at.keys() & range(entry.start, entry.end, 2):
            at[offset].handler = handler
    return instructions


def stack_effect(instruction: Instruction, jump: bool) -> int:
    opcode = dis.opmap[instruction.name]
    return dis.stack_effect(
        opcode, instruction.arg if opcode >= dis.HAVE_ARGUMENT else None, jump=jump
    )


def falls_through(instruction: Instruction) -> bool:
    return not instruction.name.startswith(
        ("RETURN_VALUE", "RETURN_CONST", "RAISE_", "RERAISE", *JUMPS)
    )


def encoded(instructions: Sequence[Instruction], first_line: int) -> dict[str, bytes]:
    """The fields of their code object."""
    numbers = {each: number for number, each in enumerate(instructions)}
    jumps = [(number, x, numbers[x.target]) for number, x in enumerate(instructions) if x.target]
    for number, each, target in jumps:
        each.name, each.arg = _directed(each.name, target <= number), 0
    units, starts = [_units(each.name, each.arg) for each in instructions], list[int]()
    while True:  # a longer jump may need a prefix, which lengthens others
        earlier, starts = starts, list(accumulate((len(x) >> 1 for x in units), initial=0))
        if starts == earlier:
            break
        for number, each, target in jumps:
            units[number] = _units(each.name, abs(starts[target] - starts[number + 1]))

    handlers, first = bytearray(), 0
    for handler, covered in groupby(instructions, lambda each: each.handler):
        last = first + len(list(covered))
        if handler:
            start, target = starts[first], starts[numbers[handler.target]]
            entry = [*map(_high_first, (start, starts[last] - start, target, handler.depth))]
            entry[0][0] |= 0x80
            handlers += b"".join(entry)
        first = last
    return {
        "co_code": b"".join(units),
        "co_linetable": b"".join(_locations(instructions, starts, first_line)),
        "co_exceptiontable": bytes(handlers),
    }


def _directed(name: str, is_backward: bool) -> str:
    if name == "JUMP_BACKWARD_NO_INTERRUPT" and is_backward:
        return name
    if name in JUMPS:
        return "JUMP_BACKWARD" if is_backward else "JUMP_FORWARD"
    turned = name.replace("BACKWARD", "FORWARD")
    turned = turned.replace("FORWARD", "BACKWARD") if is_backward else turned
    assert is_backward == ("BACKWARD" in turned), name
    return turned


def _caches(name: str) -> int:
    table = vars(dis)["_inline_cache_entries"]
    count: int = table.get(name, 0) if VERSION >= (3, 13) else table[dis.opmap[name]]
    return count


@lru_cache(8192)
def _units(name: str, arg: int) -> bytes:
    *high, low = arg.to_bytes(max((arg.bit_length() + 7) // 8, 1), "big")
    prefixes = (unit for byte in high for unit in (dis.EXTENDED_ARG, byte))
    return bytes([*prefixes, dis.opmap[name], low]) + bytes(2 * _caches(name))


def _digits(number: int) -> list[int]:
    return [number >> shift & 63 for shift in range(0, number.bit_length() or 1, 6)]


def _continued(digits: list[int]) -> bytearray:
    return bytearray([*(digit | 64 for digit in digits[:-1]), digits[-1]])


def _high_first(number: int) -> bytearray:
    return _continued(_digits(number)[::-1])


def _locations(
    instructions: Sequence[Instruction], starts: list[int], line: int
) -> Iterator[bytes]:
    """Every entry is in the long form, and covers at most eight units."""
    count = 0
    for positions, run in groupby(instructions, lambda each: each.positions):
        start, count = starts[count], count + len(list(run))
        end, (first, last, *columns) = starts[count], positions or (None, None)
        lengths = [min(end - at, 8) for at in range(start, end, 8)]
        if first is None:
            yield bytes([0xF8 | length - 1 for length in lengths])
            continue
        change, line = first - line, first
        numbers = [abs(change) << 1 | (change < 0), max((last or first) - first, 0)]
        numbers += (0 if column is None else column + 1 for column in columns)
        moving, *parts = (_continued(_digits(number)) for number in numbers)
        rest = b"".join(parts)
        yield bytes([0xF0 | lengths[0] - 1]) + moving + rest
        yield b"".join(bytes([0xF0 | length - 1, 0]) + rest for length in lengths[1:])

"""The ints of a nest in one call, as far as they can be told without running it."""

from __future__ import annotations

import operator
from collections.abc import Callable

from lanewise.acceleration.turns.graphs import Loop, Node
from lanewise.acceleration.turns.polynomials import Polynomial, polynomial
from lanewise.core.dtypes import BOOL

_OPS: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor")},
    **{f"icmp {name}": getattr(operator, name[-2:]) for name in ("eq", "ne", "slt", "sle")},
    **dict.fromkeys(("zext", "sext", "ptrtoint"), int),
    "icmp ult": lambda x, y: 0 <= x < y or y < 0 <= x,
    "and": operator.and_,
    "or": operator.or_,
    "ashr": lambda x, y: x >> (y & 63),
    "shl": lambda x, y: x << (y & 63),
    "sdiv": lambda x, y: int(x / (y or 1)),
    "modulo": lambda x, y: x % (y or 1),
    "getelementptr": operator.add,
    "turns": operator.sub,
    "position": lambda at, length: at + length if at < 0 else at,
    "select": lambda test, x, y: x if test else y,
    "range stop": lambda last, _first: last,
    "overflows": lambda _x, _y: 0,
}
GUESSED_TURNS = 32  # of a loop that nothing counts


class Sample:
    """Each loop is half way through its turns."""

    def __init__(self, parameters: dict[Node, int]) -> None:
        self._values: dict[Node, int | None] = {
            node: word & 1 if node.dtype is BOOL else word
            for node, word in parameters.items()
            if node.dtype is BOOL or (node.dtype.size == 8 and not node.dtype.is_float)
        }

    def value_of(self, node: Node) -> int | None:
        if node not in self._values:
            self._values[node] = self._computed(node)
        return self._values[node]

    def _computed(self, node: Node) -> int | None:
        if node.op == "counter":
            return self.turns_of(node.loop) // 2
        if node.op == "index":
            return self.value_of(node.args[1])
        if node.op not in _OPS:
            return node.constant
        args = [self.value_of(each) for each in node.args]
        return None if None in args else int(_OPS[node.op](*args))

    def turns_of(self, loop: Loop) -> int:
        turns = self.value_of(loop.count) if loop.count else None
        if loop.index:
            _, start, stop = loop.index.args
            turns = (polynomial(stop) - start).at(self.value_of)
        return GUESSED_TURNS if turns is None else max(-(-turns // loop.step), 0)

    def allows(self, condition: Polynomial) -> bool:
        """Unless it is seen to be negative."""
        return (condition.at(self.value_of) or 0) >= 0

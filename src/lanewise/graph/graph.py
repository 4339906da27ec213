"""A computation as plain data. It holds no array and no size, so it serves any shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from lanewise.graph.op import Op

# Where a value comes from. A literal is a number or an array that a recorded function supplied.
LITERAL, ARGUMENT, RESULT = range(3)


class Ref(NamedTuple):
    """Names a value."""

    scope: int
    number: int
    item: int | None = None  # which one, where a node has several results


#: As `Ref`, but quicker.
ref = lru_cache(maxsize=4096)(Ref)


class Node(NamedTuple):
    op: Op
    args: tuple[object, ...]  # Refs, constants, and tuples of those


class Graph(NamedTuple):
    """It is given its literals and then its arguments, in one sequence."""

    nodes: tuple[Node, ...]
    outputs: tuple[Ref | None, ...]
    literals: int = 0

    def evaluate(
        self, given: Sequence[object], apply: Callable[[Op, list[Any]], object]
    ) -> list[Any]:
        """The outputs, where `apply` gives each node's result. Lowering, differentiating and
        running one op at a time are all this, with different kinds of value."""
        results: list[object] = []
        scopes = given[: self.literals], given[self.literals :], results

        def value_of(arg: Any) -> Any:
            if type(arg) is Ref:
                value: Any = scopes[arg.scope][arg.number]
                return value if arg.item is None else value[arg.item]
            return tuple(map(value_of, arg)) if type(arg) is tuple else arg

        for op, args in self.nodes:
            results.append(apply(op, list(map(value_of, args))))
        return [each for output in self.outputs for each in as_tuple(value_of(output))]

    def needed(self) -> set[int]:
        """The numbers of the nodes that some output depends on."""
        needed = {each.number for each in _refs(self.outputs) if each.scope == RESULT}
        for number in reversed(range(len(self.nodes))):
            if number in needed:
                refs = _refs(self.nodes[number].args)
                needed.update(each.number for each in refs if each.scope == RESULT)
        return needed

    def pruned(self) -> Graph:
        """Without the nodes that no output needs, and so without their index checks."""
        numbers = {old: new for new, old in enumerate(sorted(self.needed()))}

        def renumbered(arg: Any) -> Any:
            if type(arg) is Ref and arg.scope == RESULT:
                return arg._replace(number=numbers[arg.number])
            return tuple(map(renumbered, arg)) if type(arg) is tuple else arg

        nodes = (Node(op, renumbered(args)) for op, args in map(self.nodes.__getitem__, numbers))
        return Graph(tuple(nodes), renumbered(self.outputs), self.literals)

    def positions_read(self) -> set[int]:
        """The places in the given sequence that some node or output refers to."""
        refs = _refs((self.outputs, *(node.args for node in self.nodes)))
        first = {LITERAL: 0, ARGUMENT: self.literals}
        return {first[each.scope] + each.number for each in refs if each.scope in first}


def _refs(args: tuple[object, ...]) -> Iterator[Ref]:
    for arg in args:
        if type(arg) is Ref:
            yield arg
        elif type(arg) is tuple:
            yield from _refs(arg)


def as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def as_result(results: Sequence[Any]) -> Any:
    """The inverse of `as_tuple`."""
    return results[0] if len(results) == 1 else tuple(results)

"""What passes from turn to turn, other than counters.

A flag that stays true is no obstacle once it is. A *reduction* only gathers a term from each turn,
so the turns can work those out apart, and the terms are then folded in their order.
"""

from __future__ import annotations

from collections import defaultdict
from enum import Enum, auto
from typing import NamedTuple

from lanewise.acceleration.turns.graphs import Loop, Node, Refusal
from lanewise.acceleration.turns.nests import phis_of, ways_into
from lanewise.core.dtypes import BOOL, INT64
from lanewise.jit.values import POINTER

_MERGES = "phi", "after"
_LESS = "icmp slt", "icmp ult", "fcmp olt"


class Fold(Enum):
    LAST = auto()
    SUM = auto()
    MAXIMUM = auto()
    MINIMUM = auto()


class Reduction(NamedTuple):
    phi: Node
    fold: Fold
    #: Of a sum, the nodes that test it for overflow. Of an extreme, a comparison.
    tests: list[Node]
    subtracts: bool = False  # floats

    @property
    def may_overflow(self) -> bool:
        return self.fold is Fold.SUM and bool(self.tests)


class Carried(Refusal):
    def __init__(self, phi: Node) -> None:
        self.phi = phi


class Recurrences:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._users: dict[Node, list[Node | None]] = defaultdict(list)  # None is a branch
        for block in loop.blocks:
            for node in block.nodes:
                for each in node.args:
                    self._users[each].append(node)
            if block.test:
                self._users[block.test].append(None)
        #: The phis that keep these values once they have them. None is true.
        self.settled: dict[Node, Node | None] = {}
        self._flags: set[Node] = set()
        phis = phis_of(loop.header)
        for phi in phis:
            following = ways_into(phi)[1]
            if not loop.holds(following.loop) and not phi.dtype.is_float:
                self.settled[phi] = following
            elif phi.dtype is BOOL and self._stays_true(phi):
                self.settled[phi] = None
        self.reductions = [self._reduction(each) for each in phis if each not in self.settled]

    def _stays_true(self, phi: Node) -> bool:
        web, waiting = {phi}, [ways_into(phi)[1]]
        while waiting:
            node = waiting.pop()
            if node in web or node.constant == 1:
                continue
            is_other_loops = node.block is self._loop.header and node.op == "phi"
            if node.op not in (*_MERGES, "select", "or") or is_other_loops:
                return False
            web.add(node)
            # An `or` is true by its first operand, as `total += x` has it.
            waiting += {"select": node.args[1:], "or": node.args[:1]}.get(node.op, node.args)
        self._flags |= web
        return True

    def _web_of(self, phi: Node) -> tuple[set[Node], list[Node]]:
        """The nodes that hold it in the course of a turn, and the tests that they feed."""
        web, tests, waiting = {phi}, [], [phi]
        while waiting:
            for user in self._users[waiting.pop()]:
                if user is None:
                    raise Carried(phi)
                if user.op == "overflows" or user.op in _LESS:
                    tests.append(user)
                elif user not in web:
                    web.add(user)
                    waiting.append(user)
        return web, tests

    def _reduction(self, phi: Node) -> Reduction:
        if phi.dtype is POINTER or phi.lanes > 1:
            raise Carried(phi)
        if not self._users[phi]:
            return Reduction(phi, Fold.LAST, [])
        web, tests = self._web_of(phi)
        folds = {self._fold_of(node, web, phi) for node in web - {phi}} - {None}
        if ways_into(phi)[1] not in web or len(folds) != 1:
            raise Carried(phi)
        fold = folds.pop()
        assert fold is not None
        if not all(self._is_harmless(each, fold, web) for each in tests):
            raise Carried(phi)
        return Reduction(phi, fold, tests, any(each.op == "fsub" for each in web))

    def _fold_of(self, node: Node, web: set[Node], phi: Node) -> Fold | None:
        """None if it only passes the value on."""
        op, holds = node.op, [each in web for each in node.args]
        if op in _MERGES and all(holds) and not (op == "phi" and node.block is phi.block):
            return None
        if (
            op in ("add", "sub")
            and node.dtype is INT64
            and holds in ([True, False], [False, op == "add"])
        ):
            return Fold.SUM
        is_term = holds in ([True, False], [False, op == "fadd"])
        if op in ("fadd", "fsub") and is_term and self._is_the_turns_first(node, web, phi):
            return Fold.SUM
        if op == "select" and holds == [False, False, True] and node.args[0].op in _LESS:
            test, other, old = node.args
            if test.args in ([old, other], [other, old]):
                return Fold.MAXIMUM if test.args[0] is old else Fold.MINIMUM
        raise Carried(phi)

    def _is_the_turns_first(self, addition: Node, web: set[Node], phi: Node) -> bool:
        """A float sum keeps its order only if each turn adds one term."""
        waiting = [each for each in addition.args if each in web]
        while waiting:
            node = waiting.pop()
            if node is not phi:
                if node.op != "phi" or node.loop is not self._loop:
                    return False
                waiting += node.args
        return addition.loop is self._loop

    def _is_harmless(self, test: Node, fold: Fold, web: set[Node]) -> bool:
        users = self._users[test]
        if fold is Fold.SUM:
            return (
                test.op == "overflows" and test.source.detail != "mul" and self._only_checks(test)
            )
        chooses = (
            x and x.op == "select" and x.args[0] is test and (x in web or x in self._flags)
            for x in users
        )
        return test.op in _LESS and all(chooses)

    def _only_checks(self, node: Node) -> bool:
        return all(
            user and (user.op == "check" or (user.op in ("xor", "or") and self._only_checks(user)))
            for user in self._users[node]
        )

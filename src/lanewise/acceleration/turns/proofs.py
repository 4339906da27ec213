"""Hoists checks: finds conditions on a loop's entry under which they hold in every turn."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from lanewise.acceleration.loops.integers import FAR
from lanewise.acceleration.turns.evolution import Bounds, Evolution, Side, Unbounded
from lanewise.acceleration.turns.graphs import Node
from lanewise.acceleration.turns.polynomials import Polynomial, polynomial
from lanewise.core.dtypes import INT64


class Proof:
    """What is assumed of one loop. With `may_clip`, a condition may hold for only a stretch of its
    turns, and then has the loop's counter in it, times a constant."""

    def __init__(self, evolution: Evolution, proven: set[Node], may_clip: bool) -> None:
        self.evolution, self.proven, self._may_clip = evolution, proven, may_clip
        self._conditions: dict[object, Polynomial] = {}
        #: The tests of the branches that always go one way.
        self.decided: dict[Node, bool] = {}

    @property
    def hoisted(self) -> set[Node]:
        """The nodes that need no instruction."""
        return self.proven | {*self.evolution.copies, *self.decided}

    @property
    def conditions(self) -> list[Polynomial]:
        return [*self._conditions.values()]

    def assume(self, conditions: Iterable[Polynomial]) -> None:
        for each in conditions:
            known = self._conditions.get(each.shape)
            if each.constant is None and (known is None or each.offset < known.offset):
                self._conditions[each.shape] = each

    def attempt(self, prove: Callable[[Bounds], object], is_tight: bool = False) -> bool:
        """Its conditions are assumed if the sample meets them."""
        bounds = Bounds(self.evolution, is_tight)
        try:
            prove(bounds)
        except Unbounded:
            return False
        is_plausible = all(map(self._is_plausible, bounds.conditions))
        if is_plausible:
            self.assume(bounds.conditions)
        return is_plausible

    def _is_plausible(self, condition: Polynomial) -> bool:
        """One that clips must hold for most of the turns."""
        sample, loop = self.evolution.sample, self.evolution.loop
        (slope, rest), turns = condition.split(loop.counter), sample.turns_of(loop)
        values = [(rest + slope * at).at(sample.value_of) for at in (turns // 4, turns * 3 // 4)]
        # If an unknown one fails, an inner loop only goes without vectors for once.
        return all(self._may_clip if each is None else each >= 0 for each in values)

    def hoist(self, nodes: Iterable[Node]) -> None:
        evolution = self.evolution
        for node in (each for each in nodes if each not in evolution.copies):
            if node.op in ("position", "modulo"):
                if self.attempt(partial(self._is_within, node, 0)):
                    evolution.equate(node, node.args[0])
            elif node.op == "select" and node.dtype is INT64:
                if (truth := self.decide(node.args[0])) is not None:
                    evolution.equate(node, node.args[1] if truth else node.args[2])
            elif node.op.startswith("check") and node not in self.proven and self._proves(node):
                self.proven.add(node)

    def decide(self, test: Node) -> bool | None:
        """One that looks for the edge of an array, which at most the first and last turns meet."""
        counter, form = self.evolution.loop.counter, self.evolution.form
        if test in self.decided or test.op not in ("icmp slt", "icmp sle"):
            return self.decided.get(test)
        gap = form(test.args[0]) - form(test.args[1])
        is_known = gap.at(self.evolution.sample.value_of) is not None
        if is_known and (counter in gap.atoms or not self._may_clip):
            for truth in True, False:
                if self.evolution.varies(test) and self.attempt(partial(self._holds, test, truth)):
                    return self.decided.setdefault(test, truth)
        return None

    def _proves(self, check: Node) -> bool:
        if check.op == "check":
            return self.attempt(partial(self._holds, check.args[0], True))
        return any(self.attempt(partial(self._is_within, check, each)) for each in (0, 1))

    def _require(self, bounds: Bounds, condition: Polynomial) -> None:
        least = bounds.of(condition, Side.LOW, is_per_turn=True)
        slope, _ = least.split(self.evolution.loop.counter)
        bounds.require(least, is_per_turn=self._may_clip and slope.constant is not None)

    def _is_within(self, node: Node, laps: int, bounds: Bounds) -> None:
        """Its first argument is below its second, and not below that times `-laps`."""
        at, length = self.evolution.form(node.args[0]), bounds.exact(node.args[1])
        self._require(bounds, at + length * laps)
        self._require(bounds, length - at - 1)

    def _holds(self, node: Node, truth: bool, bounds: Bounds) -> None:
        op, args = node.op, node.args
        if node.constant is not None:
            bounds.require(polynomial(0 if bool(node.constant) == truth else -1))
        elif not self.evolution.varies(node):
            bounds.require(polynomial(node) - 1 if truth else polynomial(node) * -1)
        elif op == "xor" and args[1].constant is not None:
            self._holds(args[0], truth != bool(args[1].constant), bounds)
        elif op == ("and" if truth else "or"):
            for each in args:
                self._holds(each, truth, bounds)
        elif op in ("and", "or"):
            if not any(self.attempt(partial(self._holds, each, truth)) for each in args[::-1]):
                raise Unbounded
        elif op == "overflows" and not truth:
            a, b = map(bounds.exact, args)
            result = {"add": a + b, "sub": a - b, "mul": a * b}[node.source.detail]
            bounds.require(result + FAR)
            bounds.require(result * -1 + FAR)
        elif op.startswith("icmp") and args[0].dtype.size == 8:
            self._compares(node, truth, bounds)
        else:
            raise Unbounded

    def _compares(self, node: Node, truth: bool, bounds: Bounds) -> None:
        test = node.op.removeprefix("icmp ")
        if test == "ult" and truth:
            self._is_within(node, 0, bounds)
            return
        if test.startswith("u"):
            raise Unbounded
        if test == ("eq" if truth else "ne"):
            gap = self.evolution.form(node.args[1]) - self.evolution.form(node.args[0])
            bounds.require(gap)
            bounds.require(gap * -1)
            return
        gap = bounds.exact(node.args[1]) - bounds.exact(node.args[0])
        if test in ("eq", "ne"):
            gap = gap * (1 if self.evolution.sample.allows(gap) else -1) - 1
        else:
            gap = gap - (1 if test == "slt" else 0)
            gap = gap if truth else gap * -1 - 1
        self._require(bounds, gap)

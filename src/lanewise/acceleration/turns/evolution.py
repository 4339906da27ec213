"""How ints and addresses change as a loop turns.

An int's *form* is a polynomial in counters and other nodes, which equals it modulo 2^64. So a form
whose bounds fit an int64 is the int itself. A bound may rest on *conditions*, each a polynomial
that must not be negative.
"""

from __future__ import annotations

from enum import Enum

from lanewise.acceleration.loops.integers import FAR
from lanewise.acceleration.turns.graphs import Loop, Node
from lanewise.acceleration.turns.polynomials import Polynomial, polynomial
from lanewise.acceleration.turns.samples import Sample
from lanewise.core.dtypes import BOOL

_MOST_TERMS, _LARGEST_FACTOR = 16, 1 << 40
_MOST_TURNS = 1 << 40  # of a loop that nothing counts, as no chunk has time for more
SUMS = {"add", "sub", "turns", "getelementptr"}


class Side(Enum):
    LOW, HIGH = -1, 1

    @property
    def other(self) -> Side:
        return Side(-self.value)


class Unbounded(Exception):
    """An int may have any value."""


class Evolution:
    """`copies` has the nodes that are known to equal an argument, such as an index in range."""

    def __init__(self, loop: Loop, sample: Sample, copies: dict[Node, Node]) -> None:
        self.loop, self.sample, self.copies = loop, sample, copies
        self._forms: dict[Node, Polynomial] = {}

    def varies(self, node: Node) -> bool:
        return self.loop.holds(node.loop)

    def form(self, node: Node) -> Polynomial:
        if node not in self._forms:
            found = self._expanded(node) if node.dtype.size == 8 and node.lanes == 1 else None
            is_small = (
                found is not None
                and len(found.terms) <= _MOST_TERMS
                and all(
                    abs(factor) <= _LARGEST_FACTOR or not each
                    for each, factor in found.terms.items()
                )
            )
            self._forms[node] = found if found is not None and is_small else polynomial(node)
        return self._forms[node]

    def _expanded(self, node: Node) -> Polynomial | None:
        if node.constant is not None:
            return polynomial(node.constant)
        if node in self.copies:
            return self.form(self.copies[node])
        if node.op not in (*SUMS, "mul", "shl"):
            return None
        a, b = map(self.form, node.args)
        if node.op == "shl":
            return a * (1 << b.offset) if b.constant in range(32) else None
        return a * b if node.op == "mul" else a - b if node.op in ("sub", "turns") else a + b

    def equate(self, node: Node, argument: Node) -> None:
        self.copies[node] = argument
        self._forms.pop(node, None)


class Bounds:
    """One attempt at a proof, with the conditions that it has needed."""

    def __init__(self, evolution: Evolution, is_tight: bool = False) -> None:
        """A tight bound of `min(i + 8, n)` follows the turns, where another is `n`."""
        self.evolution, self.conditions = evolution, list[Polynomial]()
        self._is_tight = is_tight

    def of(self, form: Polynomial, side: Side, is_per_turn: bool = False) -> Polynomial:
        """It has no node that varies, but for the loop's counter if it `is_per_turn`."""
        evolution = self.evolution
        kept = {evolution.loop.counter} if is_per_turn else set()
        while atoms := [each for each in form.atoms - kept if evolution.varies(each)]:
            atom = max(atoms, key=lambda each: each.number)
            factor, rest = form.split(atom)
            sign = self.sign_of(factor)
            form = rest + factor * self._of_atom(atom, side if sign > 0 else side.other)
        return form

    def sign_of(self, factor: Polynomial) -> int:
        if any(map(self.evolution.varies, factor.atoms)):
            # A product of two counters rises with either.
            is_natural = (
                all(x.op == "counter" for x in factor.atoms) and min(factor.terms.values()) > 0
            )
            if is_natural:
                return 1
        sign = 1 if self.evolution.sample.allows(factor) else -1
        self.require(factor * sign)
        return sign

    def require(self, condition: Polynomial, is_per_turn: bool = False) -> None:
        self.conditions.append(self.of(condition, Side.LOW, is_per_turn))

    def exact(self, node: Node) -> Polynomial:
        """Its form, which must then be the int itself."""
        form = self.evolution.form(node)
        is_bare = len(form.terms) == 1 and form.atoms and form.terms.get((*form.atoms,)) == 1
        if not is_bare and not (form.constant is not None and abs(form.offset) < 2 * FAR):
            self.require(form + FAR)
            self.require(form * -1 + FAR)
        return form

    def _of_atom(self, atom: Node, side: Side) -> Polynomial:
        """In nodes that come before it."""
        op, args = atom.op, atom.args
        if op == "select":
            return self._of_choice(atom, side)
        if op in ("zext", "sext"):
            bits = 1 if args[0].dtype is BOOL else args[0].dtype.bits
            low = 0 if op == "zext" else -1 << bits - 1
            return polynomial(low if side is Side.LOW else low + (1 << bits) - 1)
        if op == "index":
            _, start, stop = args
            is_aligned = start.constant == 0 and _mask_of(stop) == -atom.source.detail
            last = self.exact(stop) - (atom.source.detail if is_aligned else 1)
            return self.exact(start) if side is Side.LOW else last
        if (mask := _mask_of(atom)) is not None:
            if mask >= 0:
                return polynomial(0 if side is Side.LOW else mask)
            return self.exact(args[0]) - (~mask if side is Side.LOW else 0)
        if op not in ("counter", "position", "modulo"):
            raise Unbounded
        if side is Side.LOW:
            return polynomial(0)
        limit = atom.loop.count if op == "counter" else args[1]
        return polynomial(_MOST_TURNS) if limit is None else self.exact(limit) - 1

    def _of_choice(self, choice: Node, side: Side) -> Polynomial:
        test, *arms = choice.args
        is_extreme = test.op in ("icmp slt", "icmp sle") and set(test.args) == set(arms)
        # Each arm of a minimum bounds it from above.
        either_serves = is_extreme and (test.args[0] is arms[0]) == (side is Side.HIGH)
        if either_serves:
            arms.sort(key=lambda each: self.evolution.varies(each) != self._is_tight)
            if not self.evolution.varies(arms[0]) or self._is_tight:
                return self.exact(arms[0])
        forms = [self.exact(each) for each in arms]
        first, second = (self.of(each, side) for each in forms)
        if not self.evolution.sample.allows((first - second) * side.value):
            first, second = second, first
        if either_serves:
            return second
        self.require((first - second) * side.value)
        return first


def _mask_of(node: Node) -> int | None:
    return node.args[1].constant if node.op == "and" else None

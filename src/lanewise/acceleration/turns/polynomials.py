"""Polynomials with integer coefficients, in a nest's nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

from lanewise.acceleration.turns.graphs import Node

Monomial: TypeAlias = tuple[Node, ...]


class Polynomial:
    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        sums: dict[Monomial, int] = {}
        for monomial, factor in terms:
            sums[monomial] = sums.get(monomial, 0) + factor
        self.terms = {monomial: factor for monomial, factor in sums.items() if factor}

    def __add__(self, other: Term) -> Polynomial:
        return Polynomial([*self.terms.items(), *polynomial(other).terms.items()])

    def __sub__(self, other: Term) -> Polynomial:
        return self + polynomial(other) * -1

    def __mul__(self, other: Term) -> Polynomial:
        return Polynomial(
            (tuple(sorted((*a, *b), key=lambda atom: atom.number)), x * y)
            for a, x in self.terms.items()
            for b, y in polynomial(other).terms.items()
        )

    @property
    def atoms(self) -> set[Node]:
        return {atom for monomial in self.terms for atom in monomial}

    @property
    def offset(self) -> int:
        return self.terms.get((), 0)

    @property
    def constant(self) -> int | None:
        return None if any(self.terms) else self.offset

    @property
    def shape(self) -> frozenset[tuple[Monomial, int]]:
        """It is equal for those that differ by a constant."""
        return frozenset(term for term in self.terms.items() if term[0])

    def split(self, atom: Node) -> tuple[Polynomial, Polynomial]:
        """What the atom is multiplied by, and what is added to that."""
        terms = self.terms.items()
        factor = ((x[: x.index(atom)] + x[x.index(atom) + 1 :], n) for x, n in terms if atom in x)
        return Polynomial(factor), Polynomial(term for term in terms if atom not in term[0])

    def at(self, value_of: Callable[[Node], int | None]) -> int | None:
        values = {atom: value for atom in self.atoms if (value := value_of(atom)) is not None}
        if len(values) < len(self.atoms):
            return None
        return sum(n * math.prod(values[x] for x in each) for each, n in self.terms.items())


Term: TypeAlias = Polynomial | Node | int


def polynomial(term: Term) -> Polynomial:
    if isinstance(term, Polynomial):
        return term
    return Polynomial([((term,), 1) if isinstance(term, Node) else ((), term)])

"""Emits polynomials, and the tests of a plan's conditions."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.acceleration.turns.graphs import Node
from lanewise.acceleration.turns.polynomials import Polynomial
from lanewise.core.dtypes import BOOL, INT64
from lanewise.jit.builder import Procedure
from lanewise.jit.values import Register

Values = Callable[[Node], Register]


def wrapped(k: Procedure, form: Polynomial, value_of: Values) -> Register:
    """Modulo 2^64."""
    total = k.value(form.offset)
    for monomial, factor in form.terms.items():
        if monomial:
            term = k.value(factor)
            for atom in monomial:
                term *= value_of(atom).convert(INT64)
            total += term
    return total


class Exact:
    """`holds` until a condition is not met, or a value does not fit an int64."""

    def __init__(self, k: Procedure, value_of: Values) -> None:
        self._k, self._value_of, self.holds = k, value_of, k.value(1, BOOL)

    def _checked(self, op: str, a: Register, b: Register) -> Register:
        result, overflows = self._k.with_overflow(op, a, b)
        self.holds &= ~overflows
        return result

    def value(self, form: Polynomial) -> Register:
        k = self._k
        if any(abs(each) > INT64.max for each in form.terms.values()):
            self.holds = k.value(0, BOOL)
        total = k.value(form.offset)
        # In one order, so that the text finds its machine code in the disk cache.
        for monomial in sorted(filter(None, form.terms), key=lambda x: [each.number for each in x]):
            term, *others = (self._value_of(atom).convert(INT64) for atom in monomial)
            factor = form.terms[monomial]
            if abs(factor) != 1:
                others.append(k.value(abs(factor)))
            for other in others:
                term = self._checked("mul", term, other)
            total = self._checked("add" if factor > 0 else "sub", total, term)
        return total

    def require(self, condition: Polynomial) -> None:
        is_met = self.value(condition) >= 0
        self.holds &= is_met

    def stretch(
        self, conditions: list[Polynomial], counter: Node, stop: Register
    ) -> tuple[Register, Register]:
        """The first turn that meets them, and the end of those that do, which is at most `stop`."""
        k, first = self._k, self._k.value(0)
        for condition in conditions:
            slope, rest = condition.split(counter)
            if not slope.terms:
                self.require(condition)
            elif slope.offset > 0:
                first = first.max(self.value(rest * -1 + slope.offset - 1).max(0) // slope.offset)
            else:
                stop = stop.min(self.value(rest - slope.offset).max(0) // -slope.offset)
        return first, self.holds.select(stop.max(0), k.value(0))

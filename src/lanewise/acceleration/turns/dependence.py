"""Proves that no turn of a loop touches memory that another writes.

Two arrays that are given apart need only be found so. Within one, a store and another access must
keep to ranges that do not meet, or each turn to a slab of its own, as a row is. A column is such a
slab once whole rows are left out of the addresses.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

from lanewise.acceleration.turns.evolution import Bounds, Evolution, Side, Unbounded
from lanewise.acceleration.turns.graphs import Node, Refusal
from lanewise.acceleration.turns.polynomials import Polynomial, polynomial
from lanewise.acceleration.turns.proofs import Proof
from lanewise.jit.values import POINTER

_MOST_ACCESSES = 256


class Span(NamedTuple):
    """The bytes that can be reached from one address, and the variable that has them."""

    low: Node
    high: Node
    name: str


class Access(NamedTuple):
    base: Node
    address: Polynomial
    size: int
    is_store: bool


def _base_of(address: Polynomial) -> Node:
    bases = [each for each in address.atoms if each.dtype is POINTER]
    if len(bases) != 1:
        raise Refusal("it reads Python's objects")
    return bases[0]


def is_private(evolution: Evolution, address: Node) -> bool:
    """Whether it lies in memory that the turn has made."""
    seen, waiting = set(), [address]
    while waiting:
        base = _base_of(evolution.form(waiting.pop()))
        if base.op not in ("allocate", "phi", "select", "after") or not evolution.varies(base):
            return False
        if base.op != "allocate" and base not in seen:
            seen.add(base)
            waiting += base.args[1:] if base.op == "select" else base.args
    return True


def _shared_addresses(evolution: Evolution, address: Polynomial) -> Iterator[Polynomial]:
    base = _base_of(address)
    if not evolution.varies(base):
        yield address
    elif base.op == "select" or (base.op == "phi" and base.block is not base.loop.header):
        arms = base.args[1:] if base.op == "select" else base.args
        for arm in arms:
            yield from _shared_addresses(evolution, address - base + evolution.form(arm))
    elif not is_private(evolution, base):
        raise Refusal("which array it works on changes as it turns")


def accesses_of(evolution: Evolution, nodes: Iterable[Node]) -> list[Access]:
    """Those that differ by a constant and touch count as one. None matters without a store."""
    kinds: dict[object, list[Access]] = {}
    found = [each for each in nodes if each.op in ("load", "store")]
    if not any(each.op == "store" for each in found):
        return []
    for node in found:
        value, is_store = (node.args[1], True) if node.op == "store" else (node, False)
        for address in _shared_addresses(evolution, evolution.form(node.args[0])):
            access = Access(_base_of(address), address, value.dtype.size * value.lanes, is_store)
            kinds.setdefault((address.shape, is_store), []).append(access)
    merged: list[Access] = []
    for group in kinds.values():
        first, *others = sorted(group, key=lambda each: each.address.offset)
        merged.append(first)
        for each in others:
            gap = each.address.offset - merged[-1].address.offset
            if gap <= merged[-1].size:
                merged[-1] = merged[-1]._replace(size=max(merged[-1].size, gap + each.size))
            else:
                merged.append(each)
    if len(merged) > _MOST_ACCESSES:
        raise Refusal("it is long")
    return merged


class Dependence:
    def __init__(self, spans: dict[Node, Span], proof: Proof) -> None:
        self._spans, self._proof = spans, proof
        #: The pairs of bases whose spans must not meet.
        self.apart: dict[frozenset[Node], tuple[Span, Span]] = {}

    def rule_out(self, accesses: list[Access], proof: Proof) -> None:
        """`proof` is of the nest's loop, or of one within it."""
        for store, other in product((each for each in accesses if each.is_store), accesses):
            if not (self.are_apart(store.base, other.base) or _never_meet(proof, store, other)):
                verb = "write" if other.is_store else "read"
                raise Refusal(f"a turn may {verb} what another writes{self._in(store, other)}")

    def _in(self, *accesses: Access) -> str:
        spans = (self._spans.get(each.base) for each in accesses)
        names = [*dict.fromkeys(f"`{each.name}`" for each in spans if each and each.name)]
        sharing = ", which share memory" if names[1:] else ""
        return f" in {' and '.join(names)}{sharing}" if names else ""

    def are_apart(self, a: Node, b: Node) -> bool:
        if a is not b and "allocate" in (a.op, b.op) and {a.op, b.op} <= {"allocate", "parameter"}:
            return True
        if a is b or a not in self._spans or b not in self._spans:
            return False
        first, second = pair = self._spans[a], self._spans[b]
        gaps = polynomial(second.low) - first.high, polynomial(first.low) - second.high
        if any(map(self._proof.evolution.sample.allows, gaps)):
            self.apart[frozenset((a, b))] = pair
        return frozenset((a, b)) in self.apart


def _never_meet(proof: Proof, a: Access, b: Access) -> bool:
    return any(proof.attempt(each, is_tight=True) for each in _arguments(proof.evolution, a, b))


def _arguments(evolution: Evolution, a: Access, b: Access) -> Iterator[partial[None]]:
    """Each is enough."""
    slope, _ = a.address.split(evolution.loop.counter)
    for pace in slope - slope.offset, slope:
        if pace.terms and not any(map(evolution.varies, pace.atoms)):
            yield partial(_keep_to_slabs, a, b, pace)
    yield partial(_lies_below, a, b)
    yield partial(_lies_below, b, a)
    if (period := _longest_stride(evolution, a, b)) is not None:
        rests = [each._replace(address=_modulo(each.address, period)) for each in (a, b)]
        for argument in _arguments(evolution, *rests):
            yield partial(_within_a_period, rests[0], rests[1], period, argument)


def _gap(bounds: Bounds, lower: Access, upper: Access, pace: Polynomial) -> Polynomial:
    """The least between them in any two turns, with each moved back by its turn's paces."""
    moved = pace * bounds.evolution.loop.counter
    low = bounds.of(upper.address - moved, Side.LOW)
    return low - bounds.of(lower.address - moved, Side.HIGH) - lower.size


def _lies_below(a: Access, b: Access, bounds: Bounds) -> None:
    bounds.require(_gap(bounds, a, b, polynomial(0)))


def _keep_to_slabs(a: Access, b: Access, pace: Polynomial, bounds: Bounds) -> None:
    width = pace * bounds.sign_of(pace)
    bounds.require(_gap(bounds, a, b, pace) + width)
    bounds.require(_gap(bounds, b, a, pace) + width)


def _longest_stride(evolution: Evolution, *accesses: Access) -> Polynomial | None:
    """Of those by which something other than the loop's counter moves an address."""
    strides = [
        Polynomial([term])
        for each in accesses
        for atom in sorted(each.address.atoms, key=lambda atom: atom.number)
        if evolution.varies(atom) and atom is not evolution.loop.counter
        for term in each.address.split(atom)[0].terms.items()
        if not any(map(evolution.varies, term[0]))
    ]
    return max(strides, key=lambda each: abs(each.at(evolution.sample.value_of) or 0), default=None)


def _modulo(address: Polynomial, period: Polynomial) -> Polynomial:
    """Without the terms that are multiples of a single term."""
    ((atoms, factor),) = period.terms.items()
    return Polynomial(
        (monomial, n)
        for monomial, n in address.terms.items()
        if n % factor or any(monomial.count(each) < atoms.count(each) for each in atoms)
    )


def _within_a_period(
    a: Access, b: Access, period: Polynomial, argument: partial[None], bounds: Bounds
) -> None:
    width = period * bounds.sign_of(period)
    bounds.require(_gap(bounds, a, b, polynomial(0)) + width)
    bounds.require(_gap(bounds, b, a, polynomial(0)) + width)
    argument(bounds)


class Trail(NamedTuple):
    """What a footprint is worked out from. See Note [Tiles]."""

    low: Polynomial
    high: Polynomial
    slope: Polynomial
    is_store: bool


def trail_of(access: Access, spans: dict[Node, Span], proof: Proof) -> Trail | None:
    evolution, found = proof.evolution, []
    slope, _ = access.address.split(evolution.loop.counter)

    def bound(pace: Polynomial, bounds: Bounds) -> None:
        if any(map(evolution.varies, pace.atoms)):
            raise Unbounded
        bounds.require(pace)
        first = access.address - pace * evolution.loop.counter
        low, high = (bounds.of(first, side) for side in Side)
        found.append(Trail(low, high + access.size, pace, access.is_store))

    if any(proof.attempt(partial(bound, pace)) for pace in (slope, polynomial(0))):
        return found[-1]
    span = spans.get(access.base)
    return span and Trail(
        polynomial(span.low), polynomial(span.high), polynomial(0), access.is_store
    )

"""Chooses, from a sample, what a kernel assumes and which of its loops get vectors."""

from __future__ import annotations

import math
from functools import partial

from lanewise.acceleration.turns import costs
from lanewise.acceleration.turns.dependence import (
    Dependence,
    Span,
    Trail,
    accesses_of,
    is_private,
    trail_of,
)
from lanewise.acceleration.turns.divergence import Steps
from lanewise.acceleration.turns.evolution import Bounds, Evolution, Side
from lanewise.acceleration.turns.graphs import Loop, Node, Refusal
from lanewise.acceleration.turns.nests import Nest, phis_of
from lanewise.acceleration.turns.polynomials import Polynomial
from lanewise.acceleration.turns.proofs import Proof
from lanewise.acceleration.turns.recurrences import Fold, Recurrences
from lanewise.acceleration.turns.samples import Sample
from lanewise.acceleration.turns.vectors import Vectors
from lanewise.jit.host import Host
from lanewise.native.tiles import MOST_FOOTPRINTS
from lanewise.native.turns import LONGEST, PER_THREAD

_GAIN = 0.9  # a kernel must bring the work below this share
_ENTRY, _LAUNCH, _LAUNCH_WITH_MEMORY = 20, 200, 1500  # the work of starting
CALL = 400  # of a search, with the checked turn that follows it
_LOGGING = 12  # for each store
_BRANCH = 8  # that depends on the data, as the processor may guess it wrongly


class Plan:
    """It hoists the checks of turns that run in order."""

    def __init__(self, nest: Nest, sample: Sample, host: Host) -> None:
        self.nest, self.host, self._sample = nest, host, sample
        self.steps, self._nodes = Steps(nest.loop), [*nest.nodes(nest.loop)]
        self.proof = Proof(Evolution(nest.loop, sample, {}), set(), may_clip=False)
        self.proof.hoist(self._nodes)
        checks = (each for each in self._nodes if each.op.startswith("check"))
        self._checks = [each for each in checks if each not in self.proof.proven]
        self.vectors: dict[Loop, Vectors] = {}
        self.logged: set[Node] = set()
        #: The most bytes of each new array, where that is known.
        self.sizes: dict[Node, Polynomial | None] = {}
        #: Whether it must count its work as it runs, and whether a turn may fail.
        self.is_timed, self.is_speculative = False, bool(self._checks)
        self.fewest_turns = math.ceil(4 * _LAUNCH / self.own_work(nest.loop))

    @property
    def gains_in_order(self) -> bool:
        """With no log, a turn can be given back only until its first store."""
        loop, nodes = self.nest.loop, self._nodes
        if loop.children or any(each.op == "allocate" for each in nodes):
            return False
        stores = [each.number for each in nodes if each.op == "store"]
        if any(check.number > store for check in self._checks for store in stores):
            return False
        return self.own_work(loop) < _GAIN * costs.own_work(loop, set(), self.host)

    def own_work(self, loop: Loop, vectors: Vectors | None = None) -> float:
        """For each time that its instructions run."""
        proof = vectors.proof if vectors else self.proof
        lanes, width = (vectors.lanes, vectors.widths[-1]) if vectors else (None, 1)
        return costs.own_work(loop, proof.hoisted, self.host, lanes, width)

    def vectors_around(self, loop: Loop) -> Vectors | None:
        return next((x for outer, x in self.vectors.items() if outer.holds(loop)), None)

    def work_of(self, loop: Loop) -> float:
        """For each of its turns, as planned, without its inner loops."""
        vectors = self.vectors_around(loop)
        return self.own_work(loop, vectors) / (vectors.widths[-1] if vectors else 1)


class SearchPlan(Plan):
    """For turns that change nothing, unless they fail. Vectors look for the first that does."""

    def __init__(self, nest: Nest, sample: Sample, host: Host) -> None:
        super().__init__(nest, sample, host)
        loop, self.is_speculative = nest.loop, True
        vectors = Vectors(nest, loop, self.proof, Dependence({}, self.proof), self.steps, host)
        vectors.conditions, vectors.widths = vectors.proof.conditions, vectors.widths[-1:]
        self.vectors = {loop: vectors}
        branches = sum(map(vectors.lanes.parts_at, loop.blocks))
        alone, wide = self.own_work(loop), self.own_work(loop, vectors) / vectors.widths[0]
        #: For each turn that it passes over.
        self.saving = math.floor(alone + _BRANCH * branches - wide)
        if wide >= _GAIN * alone:
            raise Refusal("they would gain nothing")
        self.fewest_turns = max(math.ceil(CALL / max(self.saving, 1)), vectors.widths[0])

    @staticmethod
    def suits(nest: Nest) -> bool:
        acts = any(each.op in ("store", "allocate") for each in nest.nodes())
        return not (acts or nest.loop.children or phis_of(nest.loop.header))


class ParallelPlan(Plan):
    """It raises a Refusal unless the turns are independent, and something would gain."""

    def __init__(self, nest: Nest, spans: dict[Node, Span], sample: Sample, host: Host) -> None:
        self.recurrences = Recurrences(nest.loop)
        super().__init__(nest, sample, host)
        loop, nodes, evolution = nest.loop, self._nodes, self.proof.evolution
        self._spans, self._accesses = spans, accesses_of(evolution, nodes)
        self.dependence = Dependence(spans, self.proof)
        self.dependence.rule_out(self._accesses, self.proof)
        #: The most steps of each inner loop, where that is known.
        self.counts = {x: self._most_steps(x) for x in loop.descendants() if x is not loop}
        self.sizes = {x: self._most(x.args[1]) for x in nodes if x.op == "allocate"}
        self.is_timed = None in self.counts.values()
        self.is_speculative |= self.is_timed or None in self.sizes.values()
        stores = (x for x in nodes if x.op == "store" and self.is_speculative)
        self.logged = {x for x in stores if not is_private(evolution, x.args[0])}
        self.why_scalar: dict[Loop, Refusal] = {}
        work, self.vectors = self._best(loop)
        for each in self.vectors.values():
            each.conditions = [x for x in each.proof.conditions if not self._is_lifted(x, each)]
        #: The turns that are best kept together, and the threads with which it gains.
        self.granule = self.vectors[loop].widths[0] if loop in self.vectors else 1
        self.fewest_threads = 1
        self._set_thresholds(work / max(sample.turns_of(loop), 1))

    def _most(self, node: Node, less: Node | None = None) -> Polynomial | None:
        found = []

        def bound(bounds: Bounds) -> None:
            found.append(
                bounds.of(bounds.exact(node) - (bounds.exact(less) if less else 0), Side.HIGH)
            )

        return found[0] if self.proof.attempt(bound) else None

    def _most_steps(self, loop: Loop) -> Polynomial | None:
        if loop.index:
            _, start, stop = loop.index.args
            return self._most(stop, start)
        return self._most(loop.count) if loop.count else None

    def _is_lifted(self, condition: Polynomial, vectors: Vectors) -> bool:
        clips = vectors.loop.counter in condition.atoms
        return not clips and self.proof.attempt(partial(Bounds.require, condition=condition))

    # Work

    def _turn(self, loop: Loop, vectors: Vectors | None) -> float:
        inner = (self._turn(x, vectors) * self._sample.turns_of(x) for x in loop.children)
        work = self.own_work(loop, vectors) + sum(inner)
        # Lanes that have left a loop wait for the last.
        return work * 1.5 if vectors and loop in vectors.lanes.divergent else work

    def _best(self, loop: Loop) -> tuple[float, dict[Loop, Vectors]]:
        """The work of all its turns, with the loops that get vectors."""
        turns, inner = self._sample.turns_of(loop), [self._best(x) for x in loop.children]
        work = turns * (self.own_work(loop) + sum(work for work, _ in inner))
        chosen = {key: value for _, each in inner for key, value in each.items()}
        try:
            vectors = Vectors(self.nest, loop, self.proof, self.dependence, self.steps, self.host)
        except Refusal as refusal:
            self.why_scalar[loop] = refusal.with_traceback(None)
            return work, chosen
        whole, rest = divmod(turns, vectors.widths[-1])
        if whole and rest and vectors.may_overlap:
            whole, rest = whole + 1, 0
        wide = _ENTRY + whole * self._turn(loop, vectors) + rest * self._turn(loop, None)
        wide += turns * _folding(vectors.recurrences)
        if wide < _GAIN * work:
            return wide, {loop: vectors}
        self.why_scalar[loop] = Refusal("they would gain nothing")
        return work, chosen

    def _set_thresholds(self, work: float) -> None:
        """From the work of a turn, as planned."""
        loop, folding = self.nest.loop, _folding(self.recurrences)
        if work * self.granule >= LONGEST and not self.nest.head.is_formula:
            raise Refusal("each turn is so long that Ctrl-C would have to wait")
        plain = self._turn(loop, None)
        if not self.vectors and folding > plain / 2:
            raise Refusal("its sum must keep its order, and its terms take little work")
        logging = sum(self._logging(each) * self._times(each.loop) for each in self.logged)
        work += logging + (0 if loop in self.vectors else folding)
        self.fewest_threads = 1 if work <= plain else 2 if work < 1.5 * plain else 4
        start = _LAUNCH_WITH_MEMORY if self.is_speculative or self.sizes or folding else _LAUNCH
        if not self.vectors or self.fewest_threads > 1:
            start = PER_THREAD * max(self.fewest_threads, 2)
        narrowest = self.vectors[loop].widths[-1] if loop in self.vectors else 1
        self.fewest_turns = max(math.ceil(start / plain), narrowest)

    def _logging(self, store: Node) -> float:
        vectors = self.vectors_around(store.loop)
        is_whole = vectors and not costs.goes_lane_by_lane(store, vectors.lanes, self.host)
        return _LOGGING / vectors.widths[-1] if vectors and is_whole else _LOGGING

    def _times(self, loop: Loop) -> int:
        """That it turns, for each turn of the nest's."""
        if loop is self.nest.loop:
            return 1
        assert loop.parent is not None
        return self._sample.turns_of(loop) * self._times(loop.parent)

    def trails(self) -> list[Trail] | None:
        """None unless its turns can wait in a queue. See Note [Tiles]."""
        if self.is_speculative or self.sizes or self.recurrences.reductions:
            return None
        found = [trail_of(each, self._spans, self.proof) for each in self._accesses]
        known = [each for each in found if each]
        return known if len(known) == len(found) <= MOST_FOOTPRINTS else None


def _folding(recurrences: Recurrences) -> float:
    """For each turn."""
    is_ordered = (x.fold is Fold.SUM and x.phi.dtype.is_float for x in recurrences.reductions)
    return sum(costs.LATENCY if each else 1 for each in is_ordered)

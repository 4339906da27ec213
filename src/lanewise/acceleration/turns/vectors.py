"""What one loop needs to take several turns at once, one in each lane."""

from __future__ import annotations

from lanewise.acceleration.turns import costs
from lanewise.acceleration.turns.dependence import Dependence, accesses_of
from lanewise.acceleration.turns.divergence import Lanes, Steps
from lanewise.acceleration.turns.evolution import Evolution
from lanewise.acceleration.turns.graphs import Loop, Refusal
from lanewise.acceleration.turns.nests import Nest, phis_of
from lanewise.acceleration.turns.polynomials import Polynomial
from lanewise.acceleration.turns.proofs import Proof
from lanewise.acceleration.turns.recurrences import Recurrences
from lanewise.jit.host import Host

_MOST_LANES, _MOST_DENSE_LANES = 16, 64
_LIGHT = 40  # the most work of a turn whose loop is worth unrolling


class Vectors:
    """`outer` is the proof for the whole nest. It raises a Refusal if there can be none."""

    def __init__(
        self, nest: Nest, loop: Loop, outer: Proof, dependence: Dependence, steps: Steps, host: Host
    ) -> None:
        if loop.count is None:
            raise Refusal("the number of its turns is not known beforehand")
        if any(not loop.holds(to.loop) for block in loop.blocks[1:] for to in block.successors):
            raise Refusal("it may end early")
        self.loop, self.recurrences = loop, Recurrences(loop)
        sample = outer.evolution.sample
        evolution = Evolution(loop, sample, {**outer.evolution.copies})
        self.proof = Proof(evolution, {*outer.proven}, may_clip=True)
        self.proof.decided |= outer.decided
        self.proof.hoist(nest.nodes(loop))
        # A counter's bound is what its loop's test makes true, and so cannot decide that test.
        forks = (x for x in loop.blocks if not (x is x.loop.header and x.loop.count))
        for test in (each.test for each in forks if each.test):
            self.proof.decide(test)
        accesses = accesses_of(evolution, nest.nodes(loop))
        if loop is not nest.loop:
            dependence.rule_out(accesses, self.proof)
        self.lanes = Lanes(steps, evolution, self.proof.decided)
        #: What the loop tests as it is entered, where the kernel's own entry cannot.
        self.conditions: list[Polynomial] = []
        #: Whether a turn may be taken twice, so that the last two vectors can overlap.
        self.may_overlap = not phis_of(loop.header) and all(
            dependence.are_apart(store.base, load.base)
            for store in accesses
            for load in accesses
            if store.is_store and not load.is_store
        )
        strided = (x for x in self.lanes.nodes if x.op in ("load", "store") and x.loop is not loop)
        slopes = {
            evolution.form(x.args[0]).shape: self.lanes.slopes.get(x.args[0]) for x in strided
        }
        #: The distances between the lanes of each array that its inner loops read across rows.
        self.strides = [each for each in slopes.values() if each and each.constant is None]
        #: A store whose vectors should not straddle the cache's lines, and its elements' size.
        self.anchor: tuple[Polynomial, int] | None = None
        #: The lanes of its vectors, which it takes from the widest down.
        self.widths = self._widths(host, max(sample.turns_of(loop), 2))

    def _widths(self, host: Host, turns: int) -> list[int]:
        lanes = self.lanes
        values = (
            x.args[1] if x.op == "store" else x
            for x in lanes.varying
            if not x.op.startswith("check")
        )
        register = host.vector_bytes // max((each.dtype.size for each in values), default=8)
        is_dense = not any(costs.goes_lane_by_lane(each, lanes, host) for each in lanes.varying)
        is_light = (
            not self.loop.children and costs.own_work(self.loop, self.proof.hoisted, host) <= _LIGHT
        )
        if is_dense and is_light and not lanes.masked:
            self.anchor = self._anchor()
            return [*dict.fromkeys(min(register * each, _MOST_DENSE_LANES) for each in (4, 1))]
        # Two registers for each value hide the latency of a chain.
        return [min(2 * register, _MOST_LANES, 1 << turns.bit_length() - 1)]

    def _anchor(self) -> tuple[Polynomial, int] | None:
        evolution = self.proof.evolution
        for store in (each for each in self.lanes.nodes if each.op == "store"):
            _, start = evolution.form(store.args[0]).split(self.loop.counter)
            if not any(map(evolution.varies, start.atoms)):
                return start, store.args[1].dtype.size
        return None

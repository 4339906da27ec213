"""The functions of one kernel. Its parameters are a word each, and the first counts the turns."""

from __future__ import annotations

import math

from lanewise.acceleration.loops.emitter import is_below
from lanewise.acceleration.loops.integers import FAR
from lanewise.acceleration.loops.maps import MOST_ELEMENTS
from lanewise.acceleration.loops.values import constant
from lanewise.acceleration.turns import primitives
from lanewise.acceleration.turns.arithmetic import Exact
from lanewise.acceleration.turns.dependence import Footprint
from lanewise.acceleration.turns.graphs import Loop, Node
from lanewise.acceleration.turns.nests import ways_into
from lanewise.acceleration.turns.plans import Plan
from lanewise.acceleration.turns.replay import Replay, terms_of
from lanewise.acceleration.turns.samples import GUESSED_TURNS
from lanewise.core.dtypes import FLOAT64, INT64
from lanewise.jit.builder import Module, Procedure
from lanewise.jit.values import POINTER, Register
from lanewise.native import tiles
from lanewise.native.loops import HOLDERS
from lanewise.native.turns import LONGEST, ROUND, Job, Run, Worker, ticks_for

ENTRY = "entry"
_LARGEST_BLOCK = 1 << 22  # bytes, of an array that a turn makes
_FOLDED_LANES = 8


class Kernel:
    def __init__(self, plan: Plan, parameters: list[Node], cache_bytes: int | None) -> None:
        """With `cache_bytes`, it waits for the next sweeps if it can. See Note [Tiles]."""
        self._plan, self._parameters = plan, parameters
        self.module = Module(plan.host, is_optimised=True)
        if plan.why_serial:
            self._entry_in_order()
            return
        self._footprints = plan.footprints() if cache_bytes else None
        self._cache_bytes = cache_bytes or 0
        self._body()
        if plan.recurrences.reductions:
            self._fold()
        self._entry()

    def _place_of(self, words: Register, parameter: Node) -> Register:
        return words + 8 * self._parameters.index(parameter)

    def _capacity_in(self, words: Register) -> Register:
        """The place of the bytes that each holder has, which the entry adds to the parameters."""
        return words + 8 * len(self._parameters)

    def _invariants(self, k: Procedure, words: Register) -> dict[Node, Register]:
        values = {each: self._place_of(words, each).load(each.dtype) for each in self._parameters}
        for node in self._plan.nest.entry.nodes:
            if node.op != "parameter":
                values[node] = primitives.emitted(k, node, [values[each] for each in node.args])
        return values

    def _body(self) -> None:
        k = Procedure(self.module, "body", INT64, POINTER, INT64, INT64, POINTER)
        words, begin, end, worker = k.arguments
        capacity = self._capacity_in(words).load()
        Replay(k, self._plan, self._invariants(k, words), Worker(worker), capacity).run(begin, end)

    def _fold(self) -> None:
        k = Procedure(self.module, "fold", INT64, POINTER, INT64, POINTER)
        words, turns, terms = k.arguments
        whole = turns & -_FOLDED_LANES
        for number, each in enumerate(self._plan.recurrences.reductions):
            place, dtype = self._place_of(words, ways_into(each.phi)[0]), each.phi.dtype
            total = k.variable(place.load(dtype))
            for begin, end, lanes in (k.value(0), whole, _FOLDED_LANES), (whole, turns, 1):
                with k.range(begin, end, lanes) as turn:
                    part = terms_of(terms, number, each, turn).load(dtype, lanes)
                    total.value = primitives.folded(k, each, total.value, part)
            place.store(total.value)
        k.give(0)

    def _entry(self) -> None:
        plan, k = self._plan, Procedure(self.module, ENTRY, INT64, POINTER, POINTER, POINTER)
        slot, run, words = k.arguments
        values = self._invariants(k, words)
        for phi, value in plan.recurrences.settled.items():
            k.give_if(values[ways_into(phi)[0]].ne(values[value] if value else 1), 0)
        exact = Exact(k, values.__getitem__)
        job, footprints = self._job(k, words, exact), self._footprints_on_stack(k, exact)
        for a, b in plan.dependence.apart.values():
            exact.holds &= (values[a.high] <= values[b.low]) | (values[b.high] <= values[a.low])
        for each in (x for x in plan.recurrences.reductions if x.may_overflow):
            exact.holds &= is_below(values[ways_into(each.phi)[0]] + FAR // 2, k.value(FAR))
        self._ask_unless(k, exact)
        if self._footprints is None:
            _flush(k, Run(run))
            done = k.call("launch", INT64, slot, run, job.address)
        else:
            given = footprints, len(self._footprints), self._cache_bytes
            done = k.call("enqueue", INT64, slot, run, job.address, *given)
        self._give(k, values, done)

    def _entry_in_order(self) -> None:
        plan, k = self._plan, Procedure(self.module, ENTRY, INT64, POINTER, POINTER, POINTER)
        _, run, words = k.arguments
        values, work = self._invariants(k, words), math.ceil(plan.work_of(plan.nest.loop))
        self._ask_unless(k, Exact(k, values.__getitem__))
        _flush(k, Run(run))
        nothing = k.value(0, POINTER)
        replay = Replay(k, plan, values, Worker(nothing), nothing)
        done, carried = replay.run_in_order(words.load().min(ROUND // work + 1))
        for phi, value in carried.items():
            self._place_of(words, ways_into(phi)[0]).store(value)
        Run(run).spent = ticks_for(done * work)
        self._give(k, values, done)

    def _ask_unless(self, k: Procedure, exact: Exact) -> None:
        for condition in self._plan.proof.conditions:
            exact.require(condition)
        with k.when(~exact.holds, rarely=True):
            k.give(k.call("ask", INT64, *k.arguments))

    def _give(self, k: Procedure, values: dict[Node, Register], done: Register) -> None:
        for first, step in self._plan.nest.inductions.items():
            self._place_of(k.arguments[2], first).store(values[first] + values[step] * done)
        k.give(done)

    def _job(self, k: Procedure, words: Register, exact: Exact) -> Job:
        plan, job = self._plan, Job.on_stack(k)
        job.body, job.parameters, job.end = k.symbol("body"), words, words.load()
        job.granule, job.fewest_threads = plan.granule, plan.fewest_threads
        job.is_speculative, job.reductions = (
            int(plan.is_speculative),
            len(plan.recurrences.reductions),
        )
        if plan.recurrences.reductions:
            job.fold = k.symbol("fold")
        work, most = (
            self._work(k, plan.nest.loop, exact),
            constant(k, LONGEST / plan.granule, FLOAT64),
        )
        exact.holds &= work < most
        job.weight = work.min(most).convert(INT64) + 1
        capacity = k.value(0)
        for size in plan.sizes.values():
            capacity = capacity.max(
                k.value(MOST_ELEMENTS * 8) if size is None else exact.value(size)
            )
        exact.holds &= capacity <= _LARGEST_BLOCK
        self._capacity_in(words).store(capacity := (capacity | 63) + 1)
        numbers = [each.args[0].constant for each in plan.sizes]
        job.scratch = capacity * max((HOLDERS if x is None else x + 1 for x in numbers), default=0)
        return job

    def _work(self, k: Procedure, loop: Loop, exact: Exact) -> Register:
        """Of one turn, at most."""
        work = constant(k, self._plan.work_of(loop), FLOAT64)
        for inner in loop.children:
            count = self._plan.counts[inner]
            turns = (
                k.value(GUESSED_TURNS) if count is None else exact.value(count).max(0) // inner.step
            )
            work += self._work(k, inner, exact) * turns.convert(FLOAT64)
        return work

    def _footprints_on_stack(self, k: Procedure, exact: Exact) -> Register:
        found: list[Footprint] = self._footprints or []
        place = k.stack(len(found) * tiles.Footprint.nbytes)
        for number, each in enumerate(found):
            own = tiles.Footprint(place + number * tiles.Footprint.nbytes)
            own.low, own.high, own.slope = map(exact.value, each[:3])
            own.is_store = int(each.is_store)
        return place


def _flush(k: Procedure, run: Run) -> None:
    with k.when(run.queue.ne(0), rarely=True):
        k.call("flush", INT64, run.address)

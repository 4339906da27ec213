"""The functions of one kernel. Its parameters are a word each, and the first counts the turns."""

from __future__ import annotations

import math

from lanewise.acceleration.loops.emitter import is_below
from lanewise.acceleration.loops.integers import FAR
from lanewise.acceleration.loops.maps import MOST_ELEMENTS
from lanewise.acceleration.loops.values import constant
from lanewise.acceleration.turns import primitives
from lanewise.acceleration.turns.arithmetic import Exact
from lanewise.acceleration.turns.graphs import Loop, Node
from lanewise.acceleration.turns.nests import ways_into
from lanewise.acceleration.turns.plans import CALL, ParallelPlan, Plan, SearchPlan
from lanewise.acceleration.turns.replay import Replay, terms_of
from lanewise.acceleration.turns.samples import GUESSED_TURNS
from lanewise.core.dtypes import FLOAT64, INT64
from lanewise.jit.builder import Module, Procedure
from lanewise.jit.values import POINTER, Register
from lanewise.native import tiles
from lanewise.native.loops import HOLDERS
from lanewise.native.turns import LONGEST, NEVER, ROUND, Job, Run, Slot, Worker, ticks_for

ENTRY = "entry"
_LARGEST_BLOCK = 1 << 22  # bytes, of an array that a turn makes
_SEARCH_TRUST, _SEARCH_REST = 64 * CALL, 1 << 17
_FOLDED_LANES, _LONGEST_FORMULA = 8, 1 << 40


class _Kernel:
    """Its entry takes a slot, a run and the parameters, and gives the turns that it has taken."""

    def __init__(self, plan: Plan, parameters: list[Node]) -> None:
        self._nest, self._conditions, self._parameters = (
            plan.nest,
            plan.proof.conditions,
            parameters,
        )
        self.module = Module(plan.host, is_optimised=True)
        self._entry = Procedure(self.module, ENTRY, INT64, POINTER, POINTER, POINTER)

    def _place_of(self, words: Register, parameter: Node) -> Register:
        return words + 8 * self._parameters.index(parameter)

    def _invariants(self, k: Procedure, words: Register) -> dict[Node, Register]:
        values = {each: self._place_of(words, each).load(each.dtype) for each in self._parameters}
        for node in self._nest.entry.nodes:
            if node.op != "parameter":
                values[node] = primitives.emitted(k, node, [values[each] for each in node.args])
        return values

    def _ask_unless(self, exact: Exact) -> None:
        k = self._entry
        for condition in self._conditions:
            exact.require(condition)
        with k.when(~exact.holds, rarely=True):
            k.give(k.call("ask", INT64, *k.arguments))

    def _give(self, values: dict[Node, Register], done: Register) -> None:
        for first, step in self._nest.inductions.items():
            self._place_of(self._entry.arguments[2], first).store(
                values[first] + values[step] * done
            )
        self._entry.give(done)


class SerialKernel(_Kernel):
    def __init__(self, plan: Plan, parameters: list[Node]) -> None:
        super().__init__(plan, parameters)
        k, (_, run, words) = self._entry, self._entry.arguments
        values, work = self._invariants(k, words), math.ceil(plan.work_of(plan.nest.loop))
        self._ask_unless(Exact(k, values.__getitem__))
        Run(run).flush_if(k)
        nothing = k.value(0, POINTER)
        replay = Replay(k, plan, values, Worker(nothing), nothing)
        done, carried = replay.run_in_order(words.load().min(ROUND // work + 1))
        for phi, value in carried.items():
            self._place_of(words, ways_into(phi)[0]).store(value)
        Run(run).spent = ticks_for(done * work)
        self._give(values, done)


class SearchKernel(_Kernel):
    def __init__(self, plan: SearchPlan, parameters: list[Node]) -> None:
        super().__init__(plan, parameters)
        k, (own, given_run, words) = self._entry, self._entry.arguments
        slot, run, nothing = Slot(own), Run(given_run), k.value(0, POINTER)
        values, work = self._invariants(k, words), math.ceil(plan.own_work(plan.nest.loop))
        self._ask_unless(Exact(k, values.__getitem__))
        run.flush_if(k)
        end = words.load().min(ROUND // work + 1)
        done = Replay(k, plan, values, Worker(nothing), nothing).search(end)
        # Where most turns act, the checked loop is better left to itself for a while.
        trust = (slot.trust + done * plan.saving - CALL).min(_SEARCH_TRUST)
        slot.trust, slot.threads, run.spent = trust, 1, ticks_for(done * work)
        with k.when(trust < -_SEARCH_TRUST, rarely=True):
            slot.fewest = NEVER
        run.rest = (done < end).select((trust < 0).select(k.value(_SEARCH_REST), 1), 0)
        self._give(values, done)


class ParallelKernel(_Kernel):
    def __init__(self, plan: ParallelPlan, parameters: list[Node], cache_bytes: int) -> None:
        """Unless `cache_bytes` is 0, it waits for the next sweeps if it can. See Note [Tiles]."""
        self._plan, self._cache_bytes = plan, cache_bytes
        self._trails = plan.trails() if cache_bytes else None  # which may add conditions
        super().__init__(plan, parameters)
        self._body()
        if plan.recurrences.reductions:
            self._fold()
        self._launch()

    def _capacity_in(self, words: Register) -> Register:
        """The place of the bytes that each holder has, which the entry adds to the parameters."""
        return words + 8 * len(self._parameters)

    def _body(self) -> None:
        k = Procedure(self.module, "body", INT64, POINTER, INT64, INT64, POINTER)
        words, begin, end, worker = k.arguments
        values, capacity = self._invariants(k, words), self._capacity_in(words).load()
        Replay(k, self._plan, values, Worker(worker), capacity).run(
            self._plan.recurrences, begin, end
        )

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

    def _launch(self) -> None:
        plan, k = self._plan, self._entry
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
        self._ask_unless(exact)
        if self._trails is None:
            Run(run).flush_if(k)
            done = k.call("launch", INT64, slot, run, job.address)
        else:
            given = footprints, len(self._trails), self._cache_bytes
            done = k.call("enqueue", INT64, slot, run, job.address, *given)
        self._give(values, done)

    def _job(self, k: Procedure, words: Register, exact: Exact) -> Job:
        plan, job = self._plan, Job.on_stack(k)
        job.body, job.parameters, job.end = k.symbol("body"), words, words.load()
        job.granule, job.fewest_threads = plan.granule, plan.fewest_threads
        job.is_speculative = int(plan.is_speculative)
        job.reductions = len(plan.recurrences.reductions)
        if plan.recurrences.reductions:
            job.fold = k.symbol("fold")
        # A formula cannot poll, however it runs.
        longest = _LONGEST_FORMULA if plan.nest.head.is_formula else LONGEST / plan.granule
        work, most = self._work(k, plan.nest.loop, exact), constant(k, longest, FLOAT64)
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
        found = self._trails or []
        place = k.stack(len(found) * tiles.Footprint.nbytes)
        for number, each in enumerate(found):
            own = tiles.Footprint(place + number * tiles.Footprint.nbytes)
            own.low, own.high, own.slope = map(exact.value, each[:3])
            own.is_store = int(each.is_store)
        return place

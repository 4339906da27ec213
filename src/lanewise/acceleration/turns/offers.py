"""The calls at a function's heads, and the kernels that they come to call. See Note [Turns]."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from functools import reduce

from lanewise.acceleration.loops.emitter import TICKS, Emitter
from lanewise.acceleration.loops.heads import Head
from lanewise.acceleration.loops.values import View, found_in, null, taken_apart
from lanewise.acceleration.loops.views import span_of
from lanewise.acceleration.reading import script
from lanewise.acceleration.regions import unforeseen
from lanewise.acceleration.turns.dependence import Span
from lanewise.acceleration.turns.graphs import Loop, Node, Refusal
from lanewise.acceleration.turns.kernels import ENTRY, ParallelKernel, SearchKernel, SerialKernel
from lanewise.acceleration.turns.nests import IMPURE, Nest, phis_of, ways_into
from lanewise.acceleration.turns.plans import ParallelPlan, Plan, SearchPlan
from lanewise.acceleration.turns.recurrences import Carried, Recurrences
from lanewise.acceleration.turns.samples import Sample
from lanewise.core.dtypes import INT64
from lanewise.jit.builder import Module
from lanewise.jit.host import Host, last_cache_bytes
from lanewise.jit.loader import Library
from lanewise.jit.values import Register
from lanewise.native.loops import addresses
from lanewise.native.tiles import MOST_PARAMETERS
from lanewise.native.turns import NEVER, TRUST, Slot

#: The checked loop can do without whatever has tripped the compiler.
FAILURES = RecursionError, *script.FAILURES
_MOST_KERNELS, _PATIENCE = 4, 8
_FEWEST_TURNS = 8  # of an innermost loop, for it to ask
_REST = 1 << 15  # ticks, before a loop that was refused tries again
#: A loop with bits of its own has earned all its credit after so many ticks, and only then may a
#: kernel's count of them differ from its own. See Note [Credit].
_SATURATED = 1 << 17


class Offer:
    """One loop's. It raises a Refusal if no sample could give it a kernel."""

    def __init__(self, loop: Loop, head: Head, outer: Offer | None, may_wait: bool) -> None:
        self.head, self.outer, self._may_wait = head, outer, may_wait
        self.nest = Nest(loop, head)
        self.plan: Plan | None = None
        self.refusal: str | None = None
        if self.nest.is_idle and not SearchPlan.suits(self.nest):
            raise Refusal(IMPURE)
        try:
            Recurrences(self.nest.loop)
        except Carried as carried:
            self.refusal = reason_for(carried, head)
            if self.nest.loop.children or not any(
                x.op == "check position" for x in self.nest.nodes()
            ):
                raise Refusal(self.refusal) from None
        self._fewest = 2 if self.nest.loop.children else _FEWEST_TURNS
        self._rests_until, self._is_resting, self._has_refused = 0, False, False
        #: These are known once its call has been emitted. The words are its slot's.
        self._spans: dict[Node, Span] = {}
        self._parameters: list[Node] = []
        self._words = (ctypes.c_int64 * 0)()
        self._libraries: list[Library] = []  # another thread may still be in an old one

    # The call

    def emit(self, e: Emitter, name: str) -> None:
        head, slot = self.head, Slot(e.symbol(name))
        assert head.count is not None
        head.floor.value = 0
        with e.when(head.count >= slot.fewest, rarely=True):
            e.run.rest, may_start = 0, e.flag(True)
            if e.is_inexact:
                may_start = e.work.value + TICKS - e.ticks.value >= _SATURATED
            with e.when(may_start):
                self._call(e, slot)
            self._rest_for(e, e.run.rest.ne(0).select(e.run.rest, _REST))
        self._words = (ctypes.c_int64 * (Slot.nbytes // 8 + len(self._parameters) + 1))()
        e.imports[name] = ctypes.addressof(self._words)
        self._set(kernel=addresses()["ask"], fewest=self._fewest, words=len(self._parameters) + 1)

    def _rest_for(self, e: Emitter, ticks: Register) -> None:
        floor = (e.ticks.value - ticks).max(0)
        if self.nest.loop.children:  # whose polls could hide the last few ticks from it
            floor = (floor > _REST).select(floor, NEVER)
        self.head.floor.value = floor

    def _call(self, e: Emitter, slot: Slot) -> None:
        head, nest = self.head, self.nest
        self._spans = dict(self._spans_of(e))
        given = (each for each in nest.entry.nodes if each.op == "parameter")
        assert nest.loop.count is not None
        self._parameters = [*dict.fromkeys((nest.loop.count, *given))]
        words = e.stack(8 * len(self._parameters) + 8)
        places = {each: words + 8 * at for at, each in enumerate(self._parameters)}
        for parameter, place in places.items():
            place.store(parameter.source)
        done = e.call(slot.kernel, INT64, slot.address, e.run.address, words)
        with e.when(done > 0):
            e.spend(e.run.spent)
            e.last_store.value = null(e)
            moved = *nest.inductions, *(ways_into(each)[0] for each in phis_of(nest.loop.header))
            now = {x.source.name: places[x].load(x.source.dtype) for x in moved}
            leaves = [
                now.get(x.name, x) if isinstance(x, Register) else x for x in head.before.leaves
            ]
            with e.when(e.run.rest.ne(0)):
                self._rest_for(e, e.run.rest)
                head.header.enter(leaves)
                e.open(e.label())
            head.before.enter(leaves)
            e.open(e.label())
        with e.when(done < 0):
            e.poll_soon()
            if not head.is_formula:
                head.before.enter(head.before.leaves)
                e.open(e.label())

    def _spans_of(self, e: Emitter) -> Iterator[tuple[Node, Span]]:
        """Whatever a turn reaches from an address lies within some view that starts there."""
        named = [(name, view) for name, value in self.head.values for view in found_in(value, View)]
        named += (("", view) for view in e.given_views)
        for base in [each for each in self.nest.entry.nodes if each.op == "parameter"]:
            found = [(name, view) for name, view in named if view.data.name == base.source.name]
            if found:
                lows, highs = zip(*(span_of(view) for _, view in found), strict=True)
                low, high = reduce(Register.min, lows), reduce(Register.max, highs)
                first, end = (self.nest.parameter_for(each.convert(INT64)) for each in (low, high))
                yield base, Span(first, end, next((name for name, _ in found if name), ""))

    # The kernel

    def get(self, field: str) -> int:
        return int(self._words[Slot.offsets[field] // 8])

    def _set(self, **fields: int) -> None:
        for field, value in fields.items():
            self._words[Slot.offsets[field] // 8] = value

    def make_eager(self) -> None:
        self._set(is_eager=1, fewest=1)

    @property
    def takes_its_turns(self) -> bool:
        """With those of its inner loops, which then need no kernels."""
        is_able = self.plan is not None and not self._has_refused and self.get("fewest") != NEVER
        return is_able or (self.outer is not None and self.outer.takes_its_turns)

    def answer(self, work: int, host: Host, imports: dict[str, int]) -> None:
        """Compiles a kernel for the parameters that it has asked with. `work` is the function's."""
        if self.get("fewest") == NEVER:
            self._rest(work)
        if work < self._rests_until or not self.get("has_asked"):
            return
        is_eager = self.get("is_eager")
        self._set(has_asked=0, is_eager=0)
        self._has_refused = self.plan is not None
        if len(self._libraries) >= _MOST_KERNELS or (self.outer and self.outer.takes_its_turns):
            return
        try:
            plan, module = self._planned(host)
            self._libraries.append(library := Library(module, addresses() | imports))
        except (Refusal, *FAILURES) as error:
            self.refusal = reason_for(error, self.head)
            if self.plan is None:
                self._set(fewest=NEVER)
            else:
                self._rests_until = work * _PATIENCE
            return
        self.plan, self._has_refused = plan, False
        self._fewest = 1 if is_eager or self.head.is_formula else plan.fewest_turns
        self._set(trust=TRUST, measured=0, fewest=self._fewest, kernel=library.addresses[ENTRY])

    def _rest(self, work: int) -> None:
        """It has been refused, or has kept failing. Other arguments may do better, in time."""
        if not self._is_resting:
            self._is_resting, self._rests_until = True, work * _PATIENCE
        elif work >= self._rests_until:
            self._is_resting = False
            self._set(trust=TRUST, fewest=self._fewest)

    def _planned(self, host: Host) -> tuple[Plan, Module]:
        sample = Sample(dict(zip(self._parameters, self._words[Slot.nbytes // 8 :], strict=False)))
        if SearchPlan.suits(self.nest):
            search = SearchPlan(self.nest, sample, host)
            return search, SearchKernel(search, self._parameters).module
        try:
            parallel = ParallelPlan(self.nest, self._spans, sample, host)
        except Refusal as refusal:
            self.refusal = reason_for(refusal, self.head)
            if (
                self.nest.loop.children
                or not (plan := Plan(self.nest, sample, host)).gains_in_order
            ):
                raise
            return plan, SerialKernel(plan, self._parameters).module
        may_wait, self.refusal = self._may_wait and len(self._parameters) < MOST_PARAMETERS, None
        kernel = ParallelKernel(parallel, self._parameters, last_cache_bytes() if may_wait else 0)
        return parallel, kernel.module


def reason_for(refusal: Exception, head: Head) -> str:
    if not isinstance(refusal, Refusal):
        return unforeseen(refusal).reason
    if not isinstance(refusal, Carried):
        return str(refusal)
    leaves = zip(head.header.leaves, head.before.leaves, strict=True)
    own = refusal.phi.source.result if refusal.phi.source else None
    first = next((y for x, y in leaves if x is own), None)
    names = (name for name, value in head.values if any(x is first for x in taken_apart(value)[1]))
    name = next(filter(None, names), None)
    return f"each turn needs {f'`{name}`' if name else 'a value'} from the one before"

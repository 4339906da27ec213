"""Emits the turns of a nest again, as its plan has them.

Steps are emitted down the dominator tree, each inside the test of whether any lane has reached it.
So a value needs a variable only where ways join, and the same walk serves for one lane and for
many.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator

from lanewise.acceleration.turns import costs, primitives
from lanewise.acceleration.turns.arithmetic import Exact, wrapped
from lanewise.acceleration.turns.divergence import Step
from lanewise.acceleration.turns.graphs import Block, Loop, Node
from lanewise.acceleration.turns.nests import phis_of, ways_into
from lanewise.acceleration.turns.nodes import Mask, Nodes
from lanewise.acceleration.turns.recurrences import Recurrences, Reduction
from lanewise.acceleration.turns.vectors import Vectors
from lanewise.core.dtypes import BOOL, INT64
from lanewise.jit.builder import Variable
from lanewise.jit.values import Register
from lanewise.native.turns import MOST_TERMS

_ALIGNED_VECTORS = 24  # make up for the single turns that reach an aligned address
_CACHE_WAY = 4096  # bytes, after which addresses share a set of the nearest cache
_SLIGHT = 8  # nodes, which take less than asking whether any lane needs them


class Replay(Nodes):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._arrivals: dict[Step, Variable] = {}
        self._latches: dict[Block, Callable[[Mask], None]] = {}  # by the header

    def run(self, recurrences: Recurrences, begin: Register, end: Register) -> None:
        """Gives 1 if a turn fails, or else 0."""
        k, plan, loop = self._k, self._plan, self._plan.nest.loop
        self._term_tests = {x for each in recurrences.reductions for x in each.tests}
        counter = k.variable(begin)
        self._turn.value = begin
        self._charge(loop, end - begin)
        self._each_turn(counter, end, recurrences)
        self._give(0)
        if plan.is_speculative:
            k.start(self._failure)
            self._worker.failed = self._turn.value
            self._give(1)

    def run_in_order(self, end: Register) -> tuple[Register, dict[Node, Register]]:
        """Gives the number of turns before any that fails, and the loop's phis after those."""
        k, loop = self._k, self._plan.nest.loop
        phis = phis_of(loop.header)
        variables = {each: k.variable(self._values[ways_into(each)[0]]) for each in phis}

        def carry(_: Mask) -> None:
            for phi, variable in variables.items():
                variable.value = self._values[ways_into(phi)[1]]

        with k.loop() as go_on_if:
            self._values[loop.counter], self._latches[loop.header] = self._turn.value, carry
            self._values.update((each, variables[each].value) for each in phis)
            self._steps_from(loop.header, None)
            self._turn.value += 1
            go_on_if(self._turn.value < end)
        k.start(self._failure)
        return self._turn.value, {each: variables[each].value for each in phis}

    def search(self, end: Register) -> Register:
        """Gives a number of turns that pass. The next mostly fails, if there is one."""
        k, loop = self._k, self._plan.nest.loop
        vectors, counter = self._plan.vectors[loop], k.variable(0)
        checks = [x for x in self._in_order(loop.header) if x.op.startswith("check")]
        self._last_check = next((x for x in checks[::-1] if x not in vectors.proof.proven), None)
        self._each_turn(counter, end, vectors.recurrences)
        self._turn.value = end
        k.start(self._failure)
        return self._turn.value

    def _in_order(self, step: Step) -> Iterator[Node]:
        """The nodes that it dominates, as they are emitted."""
        assert isinstance(step, Block)
        yield from step.nodes
        for each in self._plan.steps.dominated[step]:
            yield from self._in_order(each)

    def _each_turn(self, counter: Variable, end: Register, recurrences: Recurrences) -> None:
        loop = self._plan.nest.loop
        in_lanes = self._vector_turns(loop, counter, end)
        with self._k.loop() as go_on_if:
            in_lanes()
            go_on_if(counter.value < end)
            self._one_turn(loop, counter.value, recurrences)
            counter.value += 1

    def _give(self, status: int) -> None:
        if self._log:
            self._log.close()
        if self._plan.is_timed:
            self._worker.spent += self._spent.value
            self._worker.saved += self._saved.value
        self._k.give(status)

    # Steps

    def _steps_from(self, step: Step | None, mask: Mask) -> None:
        """It, and all that it dominates."""
        k, steps = self._k, self._plan.steps
        while step:
            rejoins = steps.rejoins[step] if steps.rejoins[step] in steps.dominated[step] else None
            aside = [each for each in steps.dominated[step] if each is not rejoins]
            for each in aside:
                is_masked = self._vectors and each in self._vectors.lanes.masked
                self._arrivals[each] = self._variable(BOOL, self._width if is_masked else 1)
            for join in (each for each in steps.dominated[step] if isinstance(each, Block)):
                for phi in phis_of(join):
                    self._variables[phi] = self._variable(phi.dtype, self._lanes_of(phi))
            if isinstance(step, Loop):
                self._loop(step, mask)
            else:
                self._block(step, mask)
            for each in aside:
                arrived = self._arrivals.pop(each).value
                is_rare = isinstance(step, Block) and step.is_rare and each is step.successors[0]
                if arrived.lanes > 1 and self._is_slight(each):
                    self._steps_from(each, arrived)
                    continue
                with k.when(arrived.any(), rarely=is_rare):
                    self._steps_from(each, arrived if arrived.lanes > 1 else mask)
            step = rejoins

    def _is_slight(self, step: Step) -> bool:
        """Whether it and all that it dominates are cheap and harmless with no lane active."""
        assert self._vectors is not None
        steps, lanes = self._plan.steps, self._vectors.lanes
        if isinstance(step, Loop) or any(
            x is x.loop.header or x.loop is not step.loop for x in step.successors
        ):
            return False
        if step.test and not lanes.parts_at(step):
            return False
        nodes = [each for each in step.nodes if each not in self._proof.hoisted]
        is_cheap = len(nodes) <= _SLIGHT and all(
            costs.is_simple(x, lanes, self._plan.host) for x in nodes
        )
        is_blended = all(
            each in lanes.masked
            for each in steps.successors[step]
            if each not in steps.dominated[step]
        )
        return is_cheap and is_blended and all(map(self._is_slight, steps.dominated[step]))

    def _block(self, block: Block, mask: Mask) -> None:
        k, vectors = self._k, self._vectors
        for node in block.nodes:
            self._node(node, mask)
        if block.test is None or (vectors and vectors.lanes.ends_at(block)):
            stays = next(
                x for x in block.successors if block.test is None or block.loop.holds(x.loop)
            )
            self._edge(block, stays, mask)
            return
        holds, (taken, other) = self._value(block.test), block.successors
        if vectors and vectors.lanes.parts_at(block):
            self._edge(block, taken, holds if mask is None else mask & holds)
            self._edge(block, other, ~holds if mask is None else mask & ~holds)
            return
        with k.when(holds, rarely=block.is_rare) as otherwise:
            self._edge(block, taken, mask)
            otherwise()
            self._edge(block, other, mask)

    def _edge(self, source: Block, target: Block, mask: Mask) -> None:
        if target is target.loop.header:
            if target.loop.holds(source.loop):
                self._latches[target](mask)
            return
        way = target.predecessors.index(source)
        is_join = self._vectors and target in self._vectors.lanes.masked
        for phi in phis_of(target):
            self._assign(phi, self._value(phi.args[way]), mask if is_join else None)
        if (arrived := self._arrivals.get(target)) is not None:
            arrived.value = arrived.value | mask if arrived.lanes > 1 and mask is not None else 1

    # Loops

    def _loop(self, loop: Loop, mask: Mask) -> None:
        k, vectors, top = self._k, self._vectors, self._k.label()
        for node in self._plan.nest.nodes(loop):
            for after in self._afters.get(node, ()):
                if loop.parent and loop.parent.holds(after.loop) and not loop.holds(after.loop):
                    self._variables[after] = self._variable(after.dtype, self._lanes_of(after))
        phis, counter, active = phis_of(loop.header), k.variable(0), None
        for phi in phis:
            first = self._value(ways_into(phi)[0])
            self._variables[phi] = k.variable(first.spread(self._lanes_of(phi)))
        if vectors and loop in vectors.lanes.divergent:
            active = k.variable(k.value(1, BOOL).spread(self._width) if mask is None else mask)
        count = self._value(loop.count) if loop.count else None
        is_counted = count is not None and count.lanes == 1

        def turn_again(going: Mask) -> None:
            for phi, value in [(x, self._value(ways_into(x)[1])) for x in phis]:
                self._variables[phi].value = value
            if active:
                active.value = 1 if going is None else going
            counter.value += 1
            if not is_counted:
                self._charge(loop, k.value(1), going)
            k.jump(top)

        in_lanes: Callable[[], None] = lambda: None  # noqa: E731
        if count is not None and is_counted:
            self._charge(loop, count, mask)
            in_lanes = self._vector_turns(loop, counter, count)
        k.start(top)
        in_lanes()
        self._values[loop.counter], self._latches[loop.header] = counter.value, turn_again
        self._values.update((each, self._variables[each].value) for each in phis)
        self._steps_from(loop.header, active.value if active else mask)

    def _vector_turns(self, loop: Loop, counter: Variable, stop: Register) -> Callable[[], None]:
        """Gives what takes all the whole vectors of turns that it may, before any single turn."""
        k, vectors = self._k, self._plan.vectors.get(loop)
        if vectors is None:
            return lambda: None
        first, last = Exact(k, self._values.__getitem__).stretch(
            vectors.conditions, loop.counter, stop
        )
        settled = vectors.recurrences.settled if loop is not self._plan.nest.loop else {}
        last = self._is_better_alone(vectors).select(k.value(0), last)
        start = first.max(counter.value)
        if vectors.anchor:
            (address, size), width = vectors.anchor, vectors.widths[-1]
            place = wrapped(k, address, self._values.__getitem__) // size + start
            is_long = start <= last - _ALIGNED_VECTORS * width
            first = start = is_long.select(start + (-place & width - 1), start)

        def take() -> None:
            is_ready = counter.value >= first
            for phi, value in settled.items():
                is_ready &= self._variables[phi].value.eq(self._values[value] if value else 1)
            with k.when(is_ready):
                for width in vectors.widths:
                    overlaps = vectors.may_overlap and width == vectors.widths[-1]
                    with k.when(start <= last - width), k.loop() as go_on_if:
                        at = counter.value
                        go_on_if(at < last if overlaps else at <= last - width)
                        at = at.min(last - width) if overlaps else at
                        self._in_lanes(vectors, width)._one_turn(loop, at, vectors.recurrences)
                        counter.value = at + width

        slopes = (each.split(loop.counter)[0].offset for each in vectors.conditions)
        if settled or vectors.anchor or max(slopes, default=0) > 0:
            return take
        take()
        return lambda: None

    def _is_better_alone(self, vectors: Vectors) -> Register:
        """If few lanes have been active, or if their rows would evict each other from the cache."""
        k, clashes = self._k, self._k.value(0)
        has_several = len(vectors.strides) > 1
        for stride in vectors.strides:
            if has_several and not any(map(vectors.proof.evolution.varies, stride.atoms)):
                is_even = (wrapped(k, stride, self._values.__getitem__) & _CACHE_WAY // 2 - 1).eq(0)
                clashes += is_even.convert(INT64)
        is_sparse = self._plan.is_timed and vectors.lanes.divergent
        return (clashes > 1) | (self._worker.avoids_lanes.ne(0) if is_sparse else 0)

    def _in_lanes(self, vectors: Vectors, width: int) -> Replay:
        wide = copy.copy(self)
        wide._vectors, wide._width, wide._proof = vectors, width, vectors.proof
        wide._values, wide._variables = {**self._values}, {**self._variables}
        tests = (each.tests for each in vectors.recurrences.reductions)
        wide._term_tests = self._term_tests.union(*tests)
        return wide

    def _one_turn(self, loop: Loop, turn: Register, recurrences: Recurrences) -> None:
        """Or one in each lane. No turn depends on another."""
        k, width, is_outermost = self._k, self._width, loop is self._plan.nest.loop
        self._values[loop.counter] = turn
        if is_outermost:
            self._turn.value = turn

        def so_far(phi: Node) -> Register:
            return self._values[ways_into(phi)[0]] if is_outermost else self._variables[phi].value

        for phi, value in recurrences.settled.items():
            self._values[phi] = self._values[value] if value else k.value(1, BOOL)
        for each in recurrences.reductions:
            self._values[each.phi] = primitives.identity_of(k, each, so_far(each.phi))

        def gather(_: Mask) -> None:
            for number, each in enumerate(recurrences.reductions):
                terms = self._value(ways_into(each.phi)[1]).spread(width)
                if is_outermost:
                    terms_of(self._worker.terms, number, each, turn).store(terms)
                    continue
                total = primitives.folded(k, each, so_far(each.phi), terms)
                if each.may_overflow and self._plan.is_speculative:
                    self._go_on_if(primitives.is_small_term(total))
                self._variables[each.phi].value = total

        self._latches[loop.header] = gather
        self._steps_from(loop.header, None)


def terms_of(terms: Register, number: int, reduction: Reduction, turn: Register) -> Register:
    """The address of a turn's."""
    return terms + number * MOST_TERMS * 8 + turn * reduction.phi.dtype.size

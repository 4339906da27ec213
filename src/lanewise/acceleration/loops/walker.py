"""Follows every path through a loop, on symbolic values, and emits it.

Note [Loops]
Types come from the values that the loop is entered with, and there is no inference. Where paths
join, each set of types gets its own version of the block. So in

    total = 0
    for v in values:
        total += v

the first turn is emitted for an int, and the others for a float. A version assumes that a leaf
which has been constant stays so. When another path shows that it does not, the walk starts again.

Python's meaning is kept by *exits*. Whatever might raise, overflow or be unknown is checked before
anything is written. If the check fails, the variables are put back as they were at the last
*checkpoint*, and Python goes on from there, until a loop's head lets native code in again.
A checkpoint follows each write and each join, so nothing with an effect is ever done twice.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from lanewise.acceleration.flow import flow_of, members
from lanewise.acceleration.instructions import (
    ITERATOR_SLOTS,
    LOOP_POPS_ITSELF,
    Do,
    Operation,
    Place,
)
from lanewise.acceleration.loops import iterators, operators
from lanewise.acceleration.loops.calls import Inlined
from lanewise.acceleration.loops.emitter import TICKS, Emitter, Hooks, Unsettled
from lanewise.acceleration.loops.heads import Head, marked
from lanewise.acceleration.loops.instructions import Turn
from lanewise.acceleration.loops.joins import Agreement, Block
from lanewise.acceleration.loops.recursion import Recursion
from lanewise.acceleration.loops.values import (
    Formula,
    Frame,
    Iterating,
    Known,
    Leaf,
    Marker,
    Number,
    State,
    Value,
    contains,
    found_in,
    is_unsettled,
    null,
    rebuilt,
    taken_apart,
)
from lanewise.acceleration.modes import original_of
from lanewise.acceleration.observing import Line
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.core.dtypes import INT64
from lanewise.jit.builder import LIKELY
from lanewise.jit.values import Register

_MANY_PLACES = 1500  # beyond these, a join gets few versions, so that compiling stays quick
_MOST_WALKS, _MOST_VERSIONS, _MOST_PLACES, _MOST_FRAMES = 24, 24, 12_000, 12


@dataclass(eq=False)
class Checkpoint:
    state: State
    exits: dict[Hashable, Exit] = field(default_factory=dict)


@dataclass(eq=False)
class Exit:
    label: str
    state: State
    line: Line
    #: Why it is taken. None if the loop has ended.
    stop: Stop | None
    is_certain: bool = False  # it is no check that has failed
    follows_a_poll: bool = False  # so Python's iterators are up to date, and may have moved on


class _Path(NamedTuple):
    """A block that is yet to be emitted."""

    open: Callable[[], None]
    state: State
    checkpoint: Checkpoint
    #: The sides that its first instruction is to take of its first branches.
    decisions: tuple[bool, ...] = ()


class Walker:
    def __init__(
        self, e: Emitter, entry: Callable[[], Frame], scope: Callable[[str], Host]
    ) -> None:
        self.e, self._entry, self._scope = e, entry, scope
        self._agreements: dict[Hashable, Agreement] = {}
        self._recursive: set[Place] = set()  # where such helpers start
        self.recursion = Recursion(e)
        #: For the instruction at hand: the sides of its branches to take, and those taken so far.
        self._decisions: tuple[bool, ...] = ()
        self._taken: list[bool] = []

    def walk(self) -> None:
        e = self.e
        for _ in range(_MOST_WALKS):
            pinned = len(e.pinned)
            self._walk_once()
            if len(e.pinned) > pinned:
                self._agreements, self.recursion = {}, Recursion(e)
            elif not e.has_learnt:
                return
        raise Stop("its types do not settle", "a loop")

    def _walk_once(self) -> None:
        self.e.restart()
        self.exits: list[Exit] = []
        self.has_turned = False  # some path comes back to the loop's head
        self._paths: list[_Path] = []
        self._joins: dict[Hashable, Head | Block] = {}
        self._versions: Counter[Hashable] = Counter()
        self._places = 0
        frame = self._entry()
        self._loop = frame.flow.loops[frame.place]
        self._checkpoint = Checkpoint((frame,))
        self._state: State = (frame,)
        self._join((frame,), is_backward=False)
        while self._paths:
            open_block, state, self._checkpoint, decisions = self._paths.pop()
            open_block()
            self.e.positions.clear()
            following = self._step(state, decisions)
            while following:
                following = self._step(following, ())

    # Exits

    def _exit(self, stop: Stop | None, is_certain: bool = False) -> str:
        checkpoint, top = self._checkpoint, self._state[-1]
        key = stop and (stop.reason, stop.step, is_certain)
        if key not in checkpoint.exits:
            line = Line(top.flow.code, top.place.line)
            checkpoint.exits[key] = Exit(self.e.label(), checkpoint.state, line, stop, is_certain)
            self.exits.append(checkpoint.exits[key])
        return checkpoint.exits[key].label

    def _decide(self, condition: Register) -> bool:
        if len(self._taken) == len(self._decisions):
            e, taken, other = self.e, self.e.label(), self.e.label()
            e.branch(condition, taken, other)
            decisions = *self._taken, False
            self._paths.append(
                _Path(partial(e.open, other), self._state, self._checkpoint, decisions)
            )
            e.open(taken)
            self._decisions, self._start = (*self._taken, True), e.position
        self._taken.append(self._decisions[len(self._taken)])
        return self._taken[-1]

    def _kept(self) -> object:
        *callers, top = self._state
        after = pruned((top._replace(place=top.place.following or top.place),))
        return *callers, after[0].variables, self.e.beneath

    # Instructions

    def _step(self, state: State, decisions: tuple[bool, ...]) -> State | None:
        """Emits one place. Gives the state after it, unless its block has ended."""
        e = self.e
        self._state, self._start = state, e.position
        self._decisions, self._taken = decisions, []
        e.hooks = Hooks(lambda reason: self._exit(Stop(reason)), self._decide, self._kept)
        e.line = Line(state[-1].flow.code, state[-1].place.line)
        e.held, e.has_written = [state, self._checkpoint.state], False
        self._places += 1
        try:
            if self._places > _MOST_PLACES or e.script.is_full:
                raise Stop("it is long", "the rest of the loop")
            try:
                return self._emit(state)
            except Unsettled:
                e.rewind(self._start)
                return self._settled(state)
        except Stop as stop:
            e.rewind(self._start)
            stop.__context__ = None  # a traceback would keep the caller's objects alive
            e.go_to(self._exit(stop.with_traceback(None), is_certain=True))
            return None

    def _settled(self, state: State) -> State:
        def settled(frame: Frame) -> Frame:
            stack = (operators.settled(self.e, each, frame.place) for each in frame.stack)
            return frame._replace(stack=tuple(stack))

        return tuple(map(settled, state)) if is_unsettled(state) else state

    def _emit(self, state: State) -> State | None:
        e, beneath, frame = self.e, state[:-1], state[-1]
        place = frame.place
        turn = Turn(e, state, self._scope)
        for operation in place.operations:
            do, arg, count = operation
            if do is Do.NEXT:
                return self._next(beneath, turn)
            given = turn.popped(count)
            e.beneath = (*(each.stack for each in beneath), *turn.stack)
            if do is Do.RETURN:
                return self._return(state, given[0])
            if do in (Do.JUMP_IF, Do.JUMP_OR_POP):
                truth = operators.truth(e, given[0])
                if not e.decide(truth if arg else ~truth):
                    break
                turn.stack += given if do is Do.JUMP_OR_POP else []
            if do in (Do.JUMP, Do.JUMP_IF, Do.JUMP_OR_POP):
                return self._arrive(beneath, turn.frame, place.target)
            if inlined := turn.do(operation, given):
                return self._call(beneath, turn.frame, inlined, operation, given)
        return self._arrive(beneath, turn.frame, place.following)

    def _next(self, beneath: State, turn: Turn) -> State | None:
        e, place = self.e, turn.frame.place
        turn.need(ITERATOR_SLOTS)
        iterating = turn.stack[-ITERATOR_SLOTS]
        if not isinstance(iterating, Iterating):
            raise Stop("it needs what only the interpreter holds")
        has_next = iterators.has_next(e, iterating)
        has_next = has_next if isinstance(has_next, Known) else marked(e, has_next)
        if not beneath and place is self._loop.head:  # Python itself finds that it has ended
            e.leave_unless(has_next, self._exit(None))
            self._start = e.position
        elif not e.decide(has_next):
            iterators.check_ended(e, iterating)
            turn.stack[:] = turn.stack[:-1] if LOOP_POPS_ITSELF else [*turn.stack, Marker.NULL]
            return self._arrive(beneath, turn.frame, place.target)
        item, turn.stack[-ITERATOR_SLOTS] = iterators.advanced(e, iterating)
        turn.stack.append(item)
        return self._arrive(beneath, turn.frame, place.following)

    def _call(
        self, beneath: State, caller: Frame, call: Inlined, operation: Operation, given: list[Value]
    ) -> State | None:
        e, code = self.e, call.function.example.__code__
        flow = flow_of(original_of(code) or code)
        variables = tuple(operators.shared(e, each, caller.place) for each in call.variables)
        # The keywords' names stay, as Python makes the call again if it has to resume the helper.
        keeps_names = operation.do is Do.CALL and operation.arg is None
        state = (
            *beneath,
            caller._replace(stack=(*caller.stack, given[-1] if keeps_names else Marker.DEAD)),
        )
        frame = Frame(flow, call.function, flow.first, variables, (), caller.depth, e.value(0))
        level = next((at for at in range(1, len(state)) if state[at].flow is flow), None)
        if level is None:
            if len(state) >= _MOST_FRAMES:
                raise Stop("its calls go deep")
            e.spend(len(flow.places))
            is_join = flow.first in self._recursive or flow.first in flow.joins
            if not is_join:
                return *state, frame
            self._join((*state, frame), is_backward=False)
            return None
        function = state[level].function
        assert function is not None
        if not e.script.holds(operator.is_, function, call.function):
            raise Stop("it calls another closure of the same code")
        e.has_learnt |= flow.first not in self._recursive
        self._recursive.add(flow.first)
        state = pruned(self._settled(state))
        self.recursion.push(_context(state[: level + 1]), state[level:])
        holders = e.named_holders(state[level:])
        frame = frame._replace(function=function, depth=caller.depth + 1, holders=holders)
        self._join((*state[:level], frame), is_backward=True)
        return None

    def _return(self, state: State, result: Value) -> State | None:
        e, callers, frame = self.e, state[:-1], state[-1]
        if not callers:
            raise Stop("it returns")
        context = _context(pruned(state)) if frame.flow.first in self._recursive else None
        if self.recursion.may_wait_in(context) and e.decide(frame.depth > callers[-1].depth):
            callers = *callers, *self.recursion.popped(context, frame.depth)
        caller = callers[-1]._replace(stack=(*callers[-1].stack[:-1], result))
        is_join = context is not None or frame.flow.returns > 1
        return self._arrive(callers[:-1], caller, caller.place.following, is_join)

    # Blocks

    def _arrive(
        self, beneath: State, frame: Frame, place: Place | None, is_join: bool = False
    ) -> State | None:
        assert place is not None
        e, state = self.e, (*beneath, frame._replace(place=place))
        if e.has_written:
            self._checkpoint = Checkpoint(state)
            self._start = e.position
        if not beneath and place not in self._loop.places:
            if place in frame.flow.landings and not contains(state, Formula):
                self._checkpoint = Checkpoint(state)
            e.go_to(self._exit(None))
            return None
        # A join at a mere jump would lie between a loop's first turn and the head of its others.
        is_join |= place in frame.flow.joins and [x.do for x in place.operations] != [Do.JUMP]
        if not (is_join and place in frame.flow.landings):
            return state
        loop = frame.flow.loops.get(place)
        self._join(state, is_backward=loop is not None and frame.place in loop.places)
        return None

    def _join(self, state: State, is_backward: bool) -> None:
        """A loop's head has a second block before it, which polls. So the turns themselves make no
        call, and LLVM can carry a stored element to the next in a register."""
        e, top = self.e, state[-1]
        state = pruned(self._settled(state))
        signature, leaves = taken_apart(state)
        if signature not in self._joins:
            self._open_join(state, signature, leaves)
        self._agreements[signature].meet(e, leaves)
        head = self._joins[signature]
        if isinstance(head, Block):
            head.enter(leaves)
            return
        if is_backward:
            loop = top.flow.loops.get(top.place)
            self.has_turned |= len(state) == 1 and loop is self._loop
            e.spend(len(loop.places if loop else top.flow.places))
            quick, slow = e.label(), e.label()
            with e.passage() as fork:
                e.branch(e.ticks.value >= head.floor.value, quick, slow, LIKELY)
            fork.means("br", detail=(quick,))
            e.open(quick)
            head.header.enter(leaves)
            e.open(slow)
            head.forks.append((fork, slow))
        head.before.enter(leaves)

    def _open_join(self, state: State, signature: Hashable, leaves: list[Leaf]) -> None:
        e, top, places = self.e, state[-1], tuple(each.place for each in state)
        self._versions[places] += 1
        if self._versions[places] > (_MOST_VERSIONS if self._places < _MANY_PLACES else 2):
            raise Stop("its variables have many types", "the rest of the turn")
        if signature not in self._agreements:
            self._agreements[signature] = Agreement(leaves, _likely_to_change(top))
        agreement = self._agreements[signature]
        agreement.meet(e, leaves)
        self._joins[signature] = block = Block(e, agreement.general(e, leaves))
        opening: Callable[[], None] = block.open
        if top.place in top.flow.loops or top.place in self._recursive:
            line, polling = (
                Line(top.flow.code, top.place.line),
                Block(e, agreement.general(e, leaves)),
            )
            self._joins[signature] = head = Head(e, line, polling, block, top.place)
            opening = partial(self._open_head, head, state)
        general = rebuilt(state, block.leaves)
        self._paths.insert(0, _Path(opening, general, Checkpoint(general)))

    def _open_head(self, head: Head, state: State) -> None:
        e, own, polling = self.e, self._checkpoint, head.before
        polling.open()
        self._state = rebuilt(state, polling.leaves)
        self._checkpoint = Checkpoint(self._state)
        with e.passage(), e.when(e.ticks.value < 0, rarely=True):
            e.work.value += e.value(TICKS) - e.ticks.value
            e.ticks.value, e.last_store.value = TICKS, null(e)
            iterators.write_back(given := self._state[0].stack[: self._loop.slots])
            goes_on = e.call("poll", INT64, *e.arguments, len(e.script.arguments), e.run.address)
            e.leave_unless(goes_on.ne(0), way_out := self._exit(Stop("")))
            e.leave_unless(iterators.is_up_to_date(e, given), way_out)
            self.exits[-1].follows_a_poll = True
        top = self._state[-1]
        if top.place.starts_a_turn and len(top.stack) >= ITERATOR_SLOTS:
            iterating = top.stack[-ITERATOR_SLOTS]
            head.count = (
                iterators.turns_left(e, iterating) if isinstance(iterating, Iterating) else None
            )
        for frame in self._state[::-1]:
            head.values += [
                *zip((*frame.flow.variables, *frame.flow.names), frame.variables, strict=False),
                ("", frame.stack),
            ]
        e.add(head)
        head.header.enter(polling.leaves)
        head.header.open()
        self._checkpoint = own


def pruned(state: State) -> State:
    def of_frame(frame: Frame) -> Frame:
        live = frame.flow.live[frame.place] | -1 << len(frame.flow.variables)  # with its globals
        variables = (x if live >> at & 1 else Marker.DEAD for at, x in enumerate(frame.variables))
        return frame._replace(variables=tuple(variables))

    return tuple(map(of_frame, state))


def _context(state: State) -> Hashable:
    """Of the last frame."""
    return taken_apart(state[:-1])[0], state[-1].flow


def _likely_to_change(frame: Frame) -> list[Leaf]:
    """Doubting the numbers that a loop stores saves a walk."""
    loop = frame.flow.loops.get(frame.place)
    stored = [frame.variables[at] for at in members(loop.stored if loop else 0)]
    stored += frame.variables[len(frame.flow.variables) :]
    return [leaf for each in found_in(tuple(stored), Number) for leaf in (each.value, each.least)]

"""What holds at each place in some code, whichever way led there: its stack, and which variables
are bound and live."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from functools import cached_property, lru_cache
from types import CodeType
from typing import NamedTuple

from lanewise.acceleration.instructions import (
    ITERATOR_SLOTS,
    LOOP_POPS_ITSELF,
    Do,
    Operation,
    Place,
    first_place,
    parameter_count,
    places_of,
    variables_of,
)

#: Code that has one of these names may read its own frame, so all its variables are live.
_READERS_OF_FRAMES = {
    *("locals", "vars", "dir", "eval", "exec", "evaluate", "query", "_getframe", "currentframe"),
    *("breakpoint", "set_trace", "embed", "interact", "f_locals"),
}
_READS = Do.LOAD, Do.DELETE, Do.SAVE, Do.MAKE_CELL, Do.LOAD_CELL, Do.STORE_CELL
_LOADS = Do.CONSTANT, Do.NULL, Do.FILLER, Do.LOAD, Do.SWAP, Do.COPY
_GIVES_NOTHING = {
    *(Do.STORE, Do.DELETE, Do.MAKE_CELL, Do.STORE_CELL, Do.STORE_ATTRIBUTE, Do.STORE_ITEM, Do.POP),
    *(Do.APPEND, Do.EXTEND, Do.MERGE, Do.JUMP, Do.JUMP_IF, Do.JUMP_OR_POP, Do.RETURN),
    Do.STORE_GLOBAL,
}


class Holds(Enum):
    VALUE = auto()
    NULL = auto()
    #: The interpreter's own, such as a loop's iterator. It may be no object at all.
    HIDDEN = auto()


class Slot(NamedTuple):
    holds: Holds
    #: The names that gave it, as in `np.fft.rfft`. The first is a global, or else None.
    path: tuple[str | None, ...] = ()
    #: Of a variable that a comprehension has saved: whether it may be bound, and unbound.
    saved: tuple[bool, bool] | None = None


_VALUE, _HIDDEN = Slot(Holds.VALUE), Slot(Holds.HIDDEN)


class State(NamedTuple):
    """A set of variables is an int with a bit for each."""

    stack: tuple[Slot, ...]
    maybe_bound: int
    maybe_unbound: int

    def merged(self, other: State) -> State:
        stack = tuple(map(_merged, self.stack, other.stack))
        bound, unbound = self.maybe_bound | other.maybe_bound, self.maybe_unbound
        return State(stack, bound, unbound | other.maybe_unbound)


def _merged(a: Slot, b: Slot) -> Slot:
    if a.saved and b.saved:
        return a._replace(saved=(a.saved[0] or b.saved[0], a.saved[1] or b.saved[1]))
    if a == b:
        return a
    return Slot(a.holds) if a.holds is b.holds else _HIDDEN


def members(variables: int) -> list[int]:
    return [number for number in range(variables.bit_length()) if variables >> number & 1]


class Loop(NamedTuple):
    head: Place
    places: frozenset[Place]  # from which a turn may come back to the head
    used: int  # the variables that those read or store
    stored: int
    slots: int  # of the stack at its head that it uses: its iterator, and a comprehension's list
    names: frozenset[str]  # the globals that it stores


class Flow:
    def __init__(self, code: CodeType) -> None:
        self.code, self.places, self.variables = code, places_of(code), variables_of(code)
        self.first = first_place(self.places)

    @cached_property
    def bound_early(self) -> int:
        """The variables that rewritten code sets to None as it starts. No one can tell, as they are
        not read before they are stored, and a site then need not ask whether they are bound."""
        doubtful = comprehended = 0
        for place, state in self._states(0).items():
            doubtful |= state.maybe_bound & state.maybe_unbound & self.stored_later[place]
            comprehended |= sum({1 << x.arg for x in place.operations if x.do is Do.SAVE})
        return doubtful & ~(comprehended | self.live[self.first] | self._parameters)

    @cached_property
    def _parameters(self) -> int:
        return (1 << parameter_count(self.code)) - 1

    @cached_property
    def states(self) -> dict[Place, State]:
        """Before each place that can be reached."""
        return self._states(self.bound_early)

    def _states(self, bound_early: int) -> dict[Place, State]:
        everything, free = (1 << len(self.variables)) - 1, len(self.code.co_freevars)
        bound = bound_early | self._parameters | (everything ^ (everything >> free))
        states = {self.places[0]: State((), bound, everything ^ bound)}
        waiting = [self.places[0]]
        while waiting:
            place = waiting.pop()
            for other, state in _successors(place, states[place]):
                merged = state.merged(states[other]) if other in states else state
                if merged != states.get(other):
                    states[other] = merged
                    waiting.append(other)
        return states

    def base(self, place: Place) -> int:
        """The depth of the stack that a region which starts here must leave alone."""
        stack = self.states[place].stack
        hidden = [depth for depth, slot in enumerate(stack, 1) if slot.holds is Holds.HIDDEN]
        return max([place.kept_by_handler, *hidden])

    def starts_a_statement(self, place: Place) -> bool:
        stack = self.states[place].stack
        is_in_a_call = any(slot.holds is Holds.NULL for slot in stack)
        return self.base(place) == len(stack) and not (is_in_a_call or place.is_fixed)

    @cached_property
    def _predecessors(self) -> dict[Place, list[Place]]:
        found: dict[Place, list[Place]] = {place: [] for place in self.states}
        for place in self.states:
            for other in filter(None, (place.following, place.target, place.handler)):
                found[other].append(place)
        return found

    @cached_property
    def joins(self) -> frozenset[Place]:
        return frozenset(place for place, ways in self._predecessors.items() if len(ways) > 1)

    @cached_property
    def returns(self) -> int:
        return sum(each.do is Do.RETURN for place in self.states for each in place.operations)

    @cached_property
    def landings(self) -> frozenset[Place]:
        """Where compiled code may hand over to Python. Amid loads alone, there is no need."""
        body = [x for x in self.places[self.first.number :] if x in self.states]
        acting = {x for x in body if any(each.do not in _LOADS for each in x.operations)}
        later = {other for place in acting for other in (place, place.following, place.target)}
        wanted = (x for x in body if x in later or x in self.joins or self.starts_a_statement(x))
        return frozenset(place for place in wanted if not place.is_fixed)

    @cached_property
    def loops(self) -> dict[Place, Loop]:
        """By their heads. A handler may jump back too, to a place that need be no head."""
        found = {}
        for head, sources in self._predecessors.items():
            places = {head}
            for source in sources:
                if source.number >= head.number and source.target is head:
                    places |= self._leading_to(source, head)
            if len(places) > 1 and head in self.landings:
                stored = _variables_of(places, (Do.STORE, Do.DELETE, Do.SAVE))
                used = stored | _variables_of(places, _READS)
                names = (x.arg for at in places for x in at.operations if x.do is Do.STORE_GLOBAL)
                slots = self._slots(head, places)
                found[head] = Loop(head, frozenset(places), used, stored, slots, frozenset(names))
        return found

    @cached_property
    def names(self) -> dict[str, int]:
        """The globals that a compiled loop may keep as variables, which follow the real ones.
        Any other code could read them later, so they are always live."""
        stored = sorted({name for loop in self.loops.values() for name in loop.names})
        return {name: number for number, name in enumerate(stored, len(self.variables))}

    def _slots(self, head: Place, places: set[Place]) -> int:
        top = len(self.states[head].stack)
        depths = [ITERATOR_SLOTS if head.starts_a_turn else 0]
        for place in places:
            appends = (each for each in place.operations if each.do is Do.APPEND)
            depths += (top - len(self.states[place].stack) + x.pops + x.arg for x in appends)
        return max(depths)

    def _leading_to(self, source: Place, head: Place) -> set[Place]:
        """Nothing, if a path from the function's start avoids the head."""
        found, waiting = {head, source}, [source] if source is not head else []
        while waiting:
            earlier = set(self._predecessors[waiting.pop()]) - found
            found |= earlier
            waiting += earlier
        return set() if self.places[0] in found else found

    @cached_property
    def live(self) -> dict[Place, int]:
        """The variables whose values may be read from each place on."""
        read = self._backward(_live_before)
        return {place: variables | self._seen_by_name for place, variables in read.items()}

    @cached_property
    def stored_later(self) -> dict[Place, int]:
        return self._backward(_stored_from)

    def _backward(self, transfer: Callable[[Place, int], int]) -> dict[Place, int]:
        found, has_changed = dict.fromkeys(self.places, 0), True
        while has_changed:
            has_changed = False
            for place in reversed(self.places):
                after = 0
                for other in filter(None, (place.following, place.target)):
                    after |= found[other]
                before = transfer(place, after) | (found[place.handler] if place.handler else 0)
                has_changed |= before != found[place]
                found[place] = before
        return found

    @cached_property
    def _seen_by_name(self) -> int:
        """A library may look in its caller's frame for the names in a formula, as numexpr does."""
        if not _READERS_OF_FRAMES.isdisjoint(self.code.co_names):
            return (1 << len(self.variables)) - 1
        constants = (
            x.arg for place in self.places for x in place.operations if x.do is Do.CONSTANT
        )
        words = set(re.findall(r"\w+", " ".join(x for x in constants if type(x) is str)))
        if "super" in self.code.co_names:  # which finds its arguments there
            words.update(self.variables[:1], ["__class__"])
        return sum(1 << number for number, name in enumerate(self.variables) if name in words)


def flow_of(code: CodeType) -> Flow:
    return _flow_of(code, id(code))


@lru_cache(2048)
def _flow_of(code: CodeType, _identity: int) -> Flow:
    """Equal code may come from another file, or hold other constants that compare equal."""
    return Flow(code)


def _variables_of(places: Iterable[Place], kinds: tuple[Do, ...]) -> int:
    return sum({1 << x.arg for place in places for x in place.operations if x.do in kinds})


def _live_before(place: Place, live: int) -> int:
    for do, arg, _ in reversed(place.operations):
        if do is Do.STORE:
            live &= ~(1 << arg)
        elif do in _READS:
            live |= 1 << arg
        elif do is Do.UNKNOWN:
            live |= sum(1 << variable for variable in arg)
    return live


def _stored_from(place: Place, stored: int) -> int:
    return stored | sum(
        {1 << arg for do, arg, _ in place.operations if do in (Do.STORE, Do.DELETE)}
    )


def _successors(place: Place, state: State) -> Iterator[tuple[Place, State]]:
    after = state
    if place.following:
        yield place.following, (after := _after(place, state, jumps=False))
    if place.target:
        yield place.target, _after(place, state, jumps=True)
    if place.handler:
        stack = state.stack[: place.kept_by_handler] + (_HIDDEN,) * place.given_to_handler
        yield place.handler, state._replace(stack=stack).merged(after._replace(stack=stack))


def _after(place: Place, state: State, jumps: bool) -> State:
    stack, bound, unbound = [*state.stack], state.maybe_bound, state.maybe_unbound
    for operation in place.operations:
        do, arg, count = operation
        if do in (Do.STORE, Do.MAKE_CELL, Do.DELETE, Do.SAVE):
            bit, saved = 1 << arg, stack[-1].saved if do is Do.STORE else None
            if do is Do.SAVE:
                stack.append(Slot(Holds.HIDDEN, saved=(bool(bound & bit), bool(unbound & bit))))
            is_bound = do in (Do.STORE, Do.MAKE_CELL)
            may_be_bound, may_be_unbound = saved or (is_bound, not is_bound)
            bound = bound | bit if may_be_bound else bound & ~bit
            unbound = unbound | bit if may_be_unbound else unbound & ~bit
        if do is Do.SWAP:
            stack[-1], stack[-arg] = stack[-arg], stack[-1]
        elif do is Do.COPY:
            stack.append(stack[-arg])
        elif do is Do.NEXT:
            stack[-ITERATOR_SLOTS:] = [_HIDDEN] * ITERATOR_SLOTS
            stack = stack[:-1] if jumps and LOOP_POPS_ITSELF else [*stack, _VALUE]
        elif do is Do.UNKNOWN:
            depth = len(stack) + place.effect(jumps)
            stack = [*stack, *[_HIDDEN] * depth][:depth]
            stack[-1:] = [slot._replace(path=()) for slot in stack[-1:]]
        elif do is not Do.SAVE and not (do is Do.JUMP_OR_POP and jumps):
            stack[len(stack) - count :] = _given_by(operation, stack)
    return State(tuple(stack), bound, unbound)


def _given_by(operation: Operation, stack: list[Slot]) -> list[Slot]:
    do, arg, _ = operation
    if do in _GIVES_NOTHING:
        return []
    if do is Do.NULL:
        return [Slot(Holds.NULL)]
    if do in (Do.FILLER, Do.SPECIAL):
        return [_HIDDEN]
    if do is Do.UNPACK:
        before, after = arg
        return [_VALUE] * (before if after is None else before + 1 + after)
    if do is Do.ATTRIBUTE:
        return [Slot(Holds.VALUE, (*(stack[-1].path or [None]), arg))]
    return [Slot(Holds.VALUE, (arg,))] if do is Do.GLOBAL else [_VALUE]

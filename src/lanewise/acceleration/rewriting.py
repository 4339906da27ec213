"""A function's code, with a way into a region wherever one may start, and a way back from any.

Note [Sites and exits]
The function keeps its own frame, so tracebacks, warnings and recursion are as they were. At a
*site*, it calls native code with the top of its stack and its variables. That gives None, and
Python goes on, or it runs a *region* and gives an *exit*: a list of commands that bind variables,
push values, and then jump to a *landing* or return. For

    d = x - y
    print(np.exp(d).sum(), d[0])

the first statement's site runs both lines but for `print`. Its exit pushes `print` and the two
numbers, and lands at the call. `d` is dead there, so it is neither stored nor bound.

Sites stand at the start of each statement, at each call, and where arithmetic resumes after one.
So whatever Python has to do, a region can start again straight after it.

Every other operator has a *minor* site. No region ends there by choice, but one on large arrays may
start there. The site of a call or an operator may also give a function to call in its place.

The body is there twice, with sites and without. Each statement chooses its copy by a flag, so one
whose sites have all gone to sleep costs a few nanoseconds.

The head of each loop has a site too, which leaves the loop's iterator on the stack. An innermost
loop is there a third time, with no flags, for when all its sites sleep.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

from lanewise.acceleration.bytecode import Instruction, encoded
from lanewise.acceleration.flow import Flow, Holds, Loop, Slot, members
from lanewise.acceleration.instructions import (
    CONSTANTS,
    ITERATOR_SLOTS,
    Assembler,
    Do,
    Operation,
    Place,
    parameter_count,
)
from lanewise.graph.operators import COMPARISONS

#: The attributes that rewritten code reads: of a site, of a loop's site and of a statement.
RUN, NAPS, IS_AWAKE = "enter_site", "naps", "is_awake"

CALLS = Do.CALL, Do.CALL_SPREAD
#: With these, lanewise's bits may not be NumPy's.
INEXACT_OPERATORS = operator.pow, operator.ipow, operator.matmul

_ROOM = 8  # on the stack, beyond a site's arguments
_ARITHMETIC = Do.OPERATE, Do.STORE_ITEM
_MAY_USE_AN_ARRAY = *_ARITHMETIC, *CALLS, Do.ATTRIBUTE, Do.SUPER
_MAKE_MASKS = *(x.function for x in COMPARISONS), operator.and_, operator.or_, operator.invert
#: A library's calls of these lead to no work, and so have no sites.
_IDLE_FUNCTIONS = {
    *("isinstance", "issubclass", "hasattr", "getattr", "callable", "type", "super", "len", "any"),
    *("tuple", "list", "dict", "set", "frozenset", "range", "slice", "zip", "enumerate", "sorted"),
    *("int", "float", "bool", "str", "repr", "iter", "next", "all", "reversed", "cast", "setattr"),
    *("ValueError", "TypeError", "KeyError", "IndexError", "RuntimeError", "NotImplementedError"),
}
_IDLE_METHODS = {
    *("append", "extend", "get", "items", "keys", "values", "pop", "setdefault", "format"),
    *("startswith", "endswith", "lower", "upper", "index"),
}


class Command(Enum):
    """Of an exit. The others are a variable's number, which is bound, and a place to land at."""

    RETURN = auto()
    PUSH = auto()
    PUSH_NULL = auto()


@dataclass(frozen=True)
class Past:
    """A landing at a loop's head or at a call, which passes by its site."""

    place: Place


@dataclass(frozen=True)
class Raise:
    """It raises its value, as if at a place."""

    place: Place


_Leaf: TypeAlias = Command | int | Place | Past | Raise
#: The way to a command's code in a tree of branches: a bool, and the rest of the way.
Path: TypeAlias = "tuple[bool, Path] | None"
_Tree: TypeAlias = "_Leaf | tuple[_Tree, _Tree]"


class Inputs(NamedTuple):
    """What a site is called with: the values among these slots, and then these variables."""

    slots: tuple[Slot, ...]
    variables: list[int]

    @property
    def length(self) -> int:
        """There is always one, as a call needs it."""
        values = sum(slot.holds is Holds.VALUE for slot in self.slots)
        return max(values + len(self.variables), 1)


class Layout:
    """Where the sites and landings of some code are. See Note [Sites and exits]."""

    def __init__(self, flow: Flow, is_a_librarys: bool = False) -> None:
        self.flow = flow
        self.body = [x for x in flow.places[flow.first.number :] if x in flow.states]
        starts = {place for place in self.body if flow.starts_a_statement(place)}
        #: By the place that starts it, the sites of each statement that has any.
        self.statements: dict[Place, list[Place]] = {}
        #: Likewise, those that the code has, with the minor ones.
        self.switched: dict[Place, list[Place]] = {}
        inner = self._inner_sites(starts)
        self.minor = set(filter(self.operator_at, self.body)) - inner - starts
        for start in filter(starts.__contains__, self.body):
            places = _reached(start, starts)
            sites = [place for place in places if place in inner and place is not start]
            has_work = any(x.do in _MAY_USE_AN_ARRAY for place in places for x in place.operations)
            if has_work or sites or start in inner or start is flow.first:
                self.statements[start] = [start, *sites]
                own = [start, *sites, *filter(self.minor.__contains__, places)]
                if own := list(filter(self._may_lead_to_work, own)) if is_a_librarys else own:
                    self.switched[start] = own
        self.innermost = {
            head: loop
            for head, loop in flow.loops.items()
            if head in starts and loop.places.isdisjoint(flow.loops.keys() - {head})
            if all(_keeps_its_way(place, loop) for place in loop.places)
        }
        self.sites = {site for sites in self.statements.values() for site in sites}

    def _inner_sites(self, starts: set[Place]) -> set[Place]:
        """A selection by a mask may have to wait until the mask has been stored."""
        sites, may_be_in_python, is_after_a_mask = set(), False, False
        for place in self.body:
            may_be_in_python &= place not in starts
            for each in place.operations:
                is_inexact = each.do is Do.OPERATE and each.arg in INEXACT_OPERATORS
                is_index = each.do is Do.STORE_ITEM or each.arg is operator.getitem
                resumes = each.do in _ARITHMETIC and (
                    may_be_in_python or (is_index and is_after_a_mask)
                )
                if is_inexact or resumes or self.call_at(place):
                    sites.add(place)
                if each.do in _ARITHMETIC:
                    may_be_in_python = is_inexact or each.arg is operator.getitem
                is_after_a_mask = each.do is Do.OPERATE and each.arg in _MAKE_MASKS
                may_be_in_python |= each.do in (*CALLS, Do.UNKNOWN, Do.YIELD)
        return sites

    def _may_lead_to_work(self, place: Place) -> bool:
        """In a library's code, where a region starts only at a step."""
        if not self.call_at(place):
            return place is self.flow.first or self.operator_at(place) is not None
        root, *attributes = self.path_at(place)
        if attributes:
            return root is not None or attributes[-1] not in _IDLE_METHODS
        return root not in _IDLE_FUNCTIONS

    def operator_at(self, place: Place) -> Callable[..., object] | None:
        """Its function, if that is all that it does."""
        if len(place.operations) != 1 or (own := place.operations[0]).do not in _ARITHMETIC:
            return None
        if own.pops > len(self.flow.states[place].stack) - self.flow.base(place):
            return None
        function: Callable[..., object] = own.arg or operator.setitem
        return function

    def path_at(self, place: Place) -> tuple[str | None, ...]:
        """The names that have given a call's callee."""
        return self.flow.states[place].stack[-self.callee_at(place)].path or (None,)

    def call_at(self, place: Place) -> Operation | None:
        """The call that it makes, if a region could make it too."""
        if len(place.operations) != 1 or (call := place.operations[0]).do not in CALLS:
            return None
        room = len(self.flow.states[place].stack) - self.flow.base(place)
        return call if call.pops <= room else None

    def callee_at(self, place: Place) -> int:
        """The callee's depth on the stack, which counts from 1, for a place that makes a call."""
        count, stack = place.operations[0].pops, self.flow.states[place].stack
        return count - 1 if stack[-count].holds is Holds.NULL else count

    def inputs(self, place: Place) -> Inputs:
        """A variable that is dead still matters if dropping its value could run a finaliser."""
        flow, state = self.flow, self.flow.states[place]
        wanted = flow.live[place] | flow.stored_later[place]
        if place is flow.first:
            wanted |= (1 << parameter_count(flow.code)) - 1
        return Inputs(state.stack[flow.base(place) :], members(wanted & state.maybe_bound))

    def loop_inputs(self, head: Place) -> Inputs:
        loop, state = self.flow.loops[head], self.flow.states[head]
        slots = [*state.stack[len(state.stack) - loop.slots :]]
        if head.starts_a_turn:
            slots[-ITERATOR_SLOTS] = Slot(Holds.VALUE)
        return Inputs(tuple(slots), members(loop.used & state.maybe_bound))

    @cached_property
    def _raises(self) -> dict[Place | None, Raise]:
        """By the handler. A loop's head is where an interrupt most often comes."""
        return {x.handler: Raise(x) for x in (*self.body[::-1], *[*self.flow.loops][::-1])}

    def raising_at(self, place: Place) -> Raise:
        return self._raises[place.handler]

    @cached_property
    def tree(self) -> _Tree:
        """The commands that are used most have the shortest paths."""
        flow = self.flow
        others = _balanced([place for place in self.body if place in flow.landings])
        calls = [x for x in self.body if any(each.do in CALLS for each in x.operations)]
        rare: list[_Leaf] = [*map(Past, [*flow.loops, *calls]), *self._raises.values()]
        others = others, _balanced(rare)
        if variables := [*range(flow.code.co_nlocals), *flow.names.values()]:
            others = _balanced(variables), others
        return (Command.RETURN, (Command.PUSH, Command.PUSH_NULL)), others

    @cached_property
    def paths(self) -> dict[_Leaf, Path]:
        return _paths_in(self.tree)


def _keeps_its_way(place: Place, loop: Loop) -> bool:
    """Whether it could be copied with the loop. A jump out of that would then go forward."""
    target = place.target
    return target is None or target in loop.places or target.number > place.number


def _reached(start: Place, starts: set[Place]) -> list[Place]:
    found = [start]
    for place in found:
        for other in filter(None, (place.following, place.target)):
            if other not in starts and other not in found:
                found.append(other)
    return found


def _balanced(leaves: Sequence[_Leaf]) -> _Tree:
    half = len(leaves) // 2
    return (_balanced(leaves[:half]), _balanced(leaves[half:])) if half else leaves[0]


def _paths_in(tree: _Tree) -> dict[_Leaf, Path]:
    if not isinstance(tree, tuple):
        return {tree: None}
    sides = zip((False, True), tree, strict=True)
    return {leaf: (side, path) for side, each in sides for leaf, path in _paths_in(each).items()}


class Switch:
    """What rewritten code has among its constants. A site has the attribute RUN, which is None
    while it sleeps. A loop's has NAPS and IS_AWAKE too, and a statement has the latter."""

    SITE, LOOP, STATEMENT = "site", "loop", "statement"


#: The fields in which rewritten code differs from its original. `co_consts` has only the keys of
#: what it adds: a name in CONSTANTS, or a kind of Switch and the number of its place.
Draft = dict[str, Any]


def drafted(layout: Layout, resumes: bool = False) -> Draft:
    """Code that `resumes` starts from the exit in its first variable. See Note [Resumption]."""
    return _Rewriter(layout).draft(resumes)


def rewritten(
    code: CodeType, draft: Draft, switches: Mapping[Hashable, object], owner: object
) -> CodeType:
    """The last constant is `owner`."""
    added = (CONSTANTS[key] if type(key) is str else switches[key] for key in draft["co_consts"])
    fields: Draft = draft | {"co_consts": (*code.co_consts, *added, owner)}
    return code.replace(**fields)


class _Labels(dict[Place, Instruction]):
    def __missing__(self, place: Place) -> Instruction:
        return self.setdefault(place, Assembler.label())

    def of(self, place: Place | None) -> Instruction | None:
        return self[place] if place else None


class _Rewriter:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        sites = (site for each in layout.switched.values() for site in each)
        self._sites = {place: (Switch.SITE, place.number) for place in sites}
        self._loops = {place: (Switch.LOOP, place.number) for place in layout.flow.loops}
        self._statements = {place: (Switch.STATEMENT, place.number) for place in layout.switched}
        self._asm = Assembler(layout.flow.code)
        # In each copy: where a jump to a place goes, and where its own instructions start.
        self._plain, self._plain_body = _Labels(), _Labels()
        self._sited, self._sited_body = _Labels(), _Labels()
        self._awake, self._leaving = _Labels(), _Labels()
        self._looping, self._past, self._quiet = _Labels(), _Labels(), _Labels()
        self._exit = Assembler.label()
        self._most_inputs = 0

    def draft(self, resumes: bool) -> Draft:
        asm, flow = self._asm, self._layout.flow
        opening = flow.places[: flow.first.number]
        for place in opening:
            self._write_plain(place)
        if resumes:
            asm.load(0)
        for variable in members(flow.bound_early):
            asm.constant("none")
            asm.store(variable)
        if resumes:
            asm.jump(self._exit)
        for place in self._layout.body:
            self._write_plain(place)
        for place in self._layout.body:
            self._write_sited(place)
        for place in filter(self._sites.__contains__, self._layout.body):
            self._write_leaving(place)
        for head in self._loops:
            self._write_loop_site(head)
        for loop in self._layout.innermost.values():
            self._write_quiet(loop)
        asm.beside(opening[-1], None)
        asm.mark(self._exit)
        asm.unpack(3)
        self._write_commands(self._layout.tree)
        code = flow.code
        draft: Draft = {
            "co_consts": tuple(asm.constants),
            "co_names": tuple(asm.names),
            "co_stacksize": code.co_stacksize + self._most_inputs + _ROOM,
        }
        if resumes and not code.co_argcount:
            names = code.co_varnames or ("_",)
            draft.update(co_argcount=1, co_nlocals=len(names), co_varnames=names)
        return draft | encoded(asm.finished(), code.co_firstlineno)

    def _open(self, place: Place, labels: _Labels) -> None:
        """Amid a call's arguments the two copies' stacks differ, so neither jumps to the other."""
        self._asm.mark(labels[place])
        self._asm.beside(place, labels.__getitem__)
        is_sited = labels is self._sited
        if place in self._layout.innermost:
            self._asm.constant(self._loops[place])
            self._asm.attribute(IS_AWAKE)
            self._asm.jump_if("FALSE", self._quiet[place])
        if place in self._loops and (is_sited or self._layout.flow.starts_a_statement(place)):
            self._asm.constant(self._loops[place])
            self._asm.attribute(RUN)
            self._asm.jump_if("NOT_NONE", self._looping[place])
        if place in self._loops and is_sited:
            self._asm.mark(self._past[place])
        if place in self._statements:
            self._asm.constant(self._statements[place])
            self._asm.attribute(IS_AWAKE)
            self._asm.jump_if("TRUE", self._awake[place])

    def _write_plain(self, place: Place) -> None:
        self._open(place, self._plain)
        self._asm.mark(self._plain_body[place])
        self._asm.copy_of(place, self._plain.of(place.target), False)

    def _write_sited(self, place: Place) -> None:
        asm = self._asm
        self._open(place, self._sited)
        if place in self._statements:
            asm.jump(self._plain_body[place])
            asm.mark(self._awake[place])
        if place in self._sites:
            self._write_site(
                place, self._sites[place], self._layout.inputs(place), self._leaving[place]
            )
        asm.mark(self._sited_body[place])
        asm.copy_of(place, self._sited.of(place.target), True)

    def _write_quiet(self, loop: Loop) -> None:
        """Its ways out come last, as some jumps can only go forward."""
        asm, labels = self._asm, _Labels({loop.head: self._quiet[loop.head]})
        places = [place for place in self._layout.body if place in loop.places]
        for place, after in zip(places, [*places[1:], None], strict=True):
            asm.mark(labels[place])
            asm.beside(place, self._plain.__getitem__)
            asm.copy_of(place, labels.of(place.target), False)
            if place.following and place.following is not after:
                asm.jump(labels[place.following])
        for place in [each for each in labels if each not in loop.places]:
            asm.mark(labels[place])
            asm.beside(place, self._plain.__getitem__)
            if place.is_fixed and place.following:  # a loop that ends skips it
                asm.copy_of(place, None, False)
            asm.jump(self._plain[place.following if place.is_fixed and place.following else place])

    def _write_loop_site(self, head: Place) -> None:
        asm, site, inputs = self._asm, self._loops[head], self._layout.loop_inputs(head)
        asm.beside(head, self._sited.__getitem__)
        asm.mark(self._looping[head])
        asm.constant("next")
        asm.constant(site)
        asm.attribute(NAPS)
        asm.call(1)
        asm.jump_if("TRUE", napping := asm.label())
        self._write_site(head, site, inputs, leaving := asm.label())
        asm.mark(napping)
        asm.jump(self._past[head])
        asm.mark(leaving)
        asm.jump(self._exit)

    def _write_site(
        self, place: Place, site: Hashable, inputs: Inputs, leaving: Instruction
    ) -> None:
        asm, state, (slots, variables) = self._asm, self._layout.flow.states[place], inputs
        self._most_inputs = max(self._most_inputs, inputs.length)
        asm.constant(site)
        asm.attribute(RUN)
        asm.copy(1)
        asm.jump_if("NONE", declined := asm.label())
        values = [at for at, slot in enumerate(slots) if slot.holds is Holds.VALUE]
        for copied, at in enumerate(values):
            asm.copy(len(slots) - at + 1 + copied)
        for depth, variable in enumerate(variables, len(state.stack) + 1 + len(values)):
            if state.maybe_unbound >> variable & 1:
                asm.load_if_bound(variable, depth)
            else:
                asm.load(variable)
        if not (values or variables):
            asm.constant("none")
        asm.call(inputs.length)
        asm.copy(1)
        asm.jump_if("NOT_NONE", leaving)
        asm.mark(declined)
        asm.pop()

    def _write_leaving(self, place: Place) -> None:
        """A step's site gives a pair: False and an exit, or True and a callee to use instead."""
        asm = self._asm
        asm.beside(place, self._sited.__getitem__)
        asm.mark(self._leaving[place])
        if self._layout.call_at(place) or self._layout.operator_at(place):
            asm.unpack(2)
            asm.jump_if("FALSE", has_exit := asm.label())
            self._write_redirection(place)
            asm.mark(has_exit)
        for slot in reversed(self._layout.inputs(place).slots):
            asm.swap(2)
            if slot.holds is Holds.NULL:
                asm.pop_null()
            else:
                asm.pop()
        asm.jump(self._exit)

    def _write_redirection(self, place: Place) -> None:
        """The callee is on top of the stack."""
        asm, (do, _, count) = self._asm, place.operations[0]
        if do in CALLS:
            asm.swap(self._layout.callee_at(place) + 1)
            asm.pop()
            asm.jump(self._sited_body[place])
            return
        asm.swap(count + 1)
        if count == 2:
            asm.swap(2)
        asm.call(count)
        if do is Do.STORE_ITEM:
            asm.pop()
        assert place.following is not None
        asm.jump(self._sited[place.following])

    def _landing(self, leaf: Place | Past) -> Instruction:
        if isinstance(leaf, Place):
            return self._sited[leaf]
        return (self._past if leaf.place in self._loops else self._sited_body)[leaf.place]

    def _write_commands(self, tree: _Tree) -> None:
        """The stack has the rest of the exit, a command's value, and the rest of its path."""
        asm = self._asm
        if isinstance(tree, tuple):
            asm.unpack(2)
            asm.jump_if("TRUE", second := asm.label())
            self._write_commands(tree[0])
            asm.mark(second)
            self._write_commands(tree[1])
            return
        asm.pop()
        if isinstance(tree, Raise):
            asm.beside(tree.place, self._sited.__getitem__)
            asm.throw()
            asm.beside(self._layout.flow.places[self._layout.flow.first.number - 1], None)
            return
        if isinstance(tree, Place | Past):
            asm.pop()
            asm.pop()
            asm.jump(self._landing(tree))
            return
        if isinstance(tree, int) and tree in (names := self._layout.flow.names).values():
            asm.store_global(next(name for name, number in names.items() if number == tree))
        elif isinstance(tree, int):
            asm.store(tree)
        else:
            if tree is Command.PUSH_NULL:
                asm.pop()
                asm.null()
            asm.swap(2)
        if tree is Command.RETURN:
            asm.pop()
            asm.give()
        else:
            asm.jump(self._exit)

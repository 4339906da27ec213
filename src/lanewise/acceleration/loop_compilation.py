"""One version of a loop: its script of guards, its native function, and its ways out."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import cast

from lanewise.acceleration.adoption import shared_among
from lanewise.acceleration.flow import Holds, members
from lanewise.acceleration.instructions import ITERATOR_SLOTS, Place
from lanewise.acceleration.loops import iterators
from lanewise.acceleration.loops.emitter import NAME, TICKS, Emitter
from lanewise.acceleration.loops.hosts import taken
from lanewise.acceleration.loops.leaving import Exits, Resume
from lanewise.acceleration.loops.values import Frame, Marker, Value
from lanewise.acceleration.loops.views import LARGE
from lanewise.acceleration.loops.walker import Walker
from lanewise.acceleration.modes import Mode
from lanewise.acceleration.observing import Line
from lanewise.acceleration.reading import values as regions
from lanewise.acceleration.reading.arguments import Arguments
from lanewise.acceleration.reading.context import Reading, Store
from lanewise.acceleration.reading.finalisers import may_finalise
from lanewise.acceleration.reading.script import FAILURES, Host, Script, Stop
from lanewise.acceleration.regions import Scopes, unforeseen
from lanewise.acceleration.rewriting import Layout
from lanewise.acceleration.turns.survey import Survey
from lanewise.jit.loader import Library
from lanewise.native import builtins, cpython
from lanewise.native.loops import NativeLoop, addresses
from lanewise.native.records import Action, NativeSite, nothing
from lanewise.system.thread_count import threads_for_this_call

#: The ticks, about half a millisecond's, after which a loop is worth kernels, and the most for
#: which a later request waits.
_HOT, _LONGEST_WAIT = 1 << 23, 1 << 27
_FEWEST_STEPS = 3  # that are worth tiling


class _Lookups(Reading):
    """It reads attributes as a region does, but runs no code for them."""

    def call(
        self, callee: regions.Value, args: regions.Args, options: regions.Options
    ) -> regions.Value:
        raise Stop("only Python can run it", "a property")


@dataclass
class CompiledLoop:
    mode: Mode
    #: Why Python turns the loop, and where, if it does.
    stop: tuple[Stop, Line] | None = None
    #: Whether its bits may differ from those that Python and the regions would give.
    is_inexact: bool = False
    emitter: Emitter | None = None
    exits: Exits | None = None
    survey: Survey | None = None
    #: The ticks of all its calls, and those after which it next sees to its kernels.
    work: int = 0
    due: int = _HOT
    is_eager: bool = False

    def note(self, work: int) -> None:
        """Once it has run for a while, it gets the kernels that it asks for."""
        self.work += work
        if self.work >= self.due and self.survey and self.survey.offers:
            self.due = self.work + (0 if self.is_eager else min(self.work // 4, _LONGEST_WAIT))
            self.mode.compiled(self.survey.answer, self.work)

    def make_eager(self) -> None:
        """It gets its kernels before its first turn."""
        assert self.survey is not None
        self.due, self.is_eager = 0, True
        self.survey.make_eager()

    def pause(self) -> int:
        """Python handles signals and changes threads as a function starts."""
        self.note(TICKS)
        return threads_for_this_call()


def compiled(
    layout: Layout, head: Place, mode: Mode, script: Script, frame: FrameType, resume: Resume
) -> CompiledLoop:
    """Nothing is loaded yet."""
    flow, line = layout.flow, Line(layout.flow.code, head.line)

    def walked(is_vast: bool) -> Walker:
        e = Emitter(_Lookups(Arguments(script, pins_sizes=False), flow.code, mode), is_vast)
        scopes = Scopes(script, frame)
        walker = Walker(e, lambda: _entry(e, layout, head, scopes), scopes.__getitem__)
        walker.walk()
        return walker

    try:
        walker = walked(is_vast=False)
        if walker.e.has_met_vast and _only_sweeps(vast := walked(is_vast=True), layout, head):
            walker = vast
    except Stop as stop:
        stop.__context__ = None
        return CompiledLoop(mode, (stop.with_traceback(None), line))
    except FAILURES as error:
        return CompiledLoop(mode, (unforeseen(error), line))
    e = walker.e
    certain = [each for each in walker.exits if each.is_certain]
    is_large = any(each.stop and each.stop.reason == LARGE for each in certain)
    if not walker.has_turned and (is_large or not mode.is_strict):
        way = next(iter(certain), None)
        why = way.stop if way and way.stop else Stop("it never comes back to its head")
        return CompiledLoop(mode, (why, way.line if way else line), e.is_inexact or is_large)
    survey = Survey(e)
    if e.is_vast:  # a formula cannot poll to learn the number of threads
        with e.writing(e.opening):
            e.poll_soon()
    exits = Exits(layout, flow.loops[head], walker.recursion, resume)
    exits.emit(e, walker.exits, walker.recursion)
    e.finish()
    return CompiledLoop(mode, None, e.is_inexact, e, exits, survey)


def _only_sweeps(walker: Walker, layout: Layout, head: Place) -> bool:
    """Whether tiles may serve its large arrays better than regions. See Note [Tiles]."""
    e, script = walker.e, walker.e.script
    if e.suits_regions or not walker.has_turned or any(each.is_certain for each in walker.exits):
        return False
    if not head.starts_a_turn:
        return True
    iterator = _stack_of(script, layout, head)[-ITERATOR_SLOTS]
    e.guesses.add(is_long := script.asked(_has_many_steps, cast(Host, iterator)))
    return bool(script.guard_identity(is_long))


def _has_many_steps(iterator: object) -> bool:
    return operator.length_hint(iterator, _FEWEST_STEPS) >= _FEWEST_STEPS


def _stack_of(script: Script, layout: Layout, head: Place) -> list[Host | None]:
    given = iter(script.arguments)
    return [next(given) if x.holds is Holds.VALUE else None for x in layout.loop_inputs(head).slots]


def _entry(e: Emitter, layout: Layout, head: Place, scopes: Scopes) -> Frame:
    flow, hosts = layout.flow, _stack_of(e.script, layout, head)
    loop, inputs = flow.loops[head], layout.loop_inputs(head)
    given = e.script.arguments[sum(each is not None for each in hosts) :]
    stack: list[Value] = [taken(e, host) if host else Marker.NULL for host in hosts]
    if head.starts_a_turn:
        stack[-ITERATOR_SLOTS] = iterators.given(e, cast(Host, hosts[-ITERATOR_SLOTS]))
    state = flow.states[head]
    variables: list[Value] = [
        Marker.DEAD if state.maybe_bound >> at & 1 else Marker.UNBOUND
        for at in range(len(flow.variables))
    ]
    for at, host in zip(inputs.variables, given, strict=False):
        if at in members(loop.stored) and may_finalise(host):
            raise Stop("it drops an object that has a finaliser")
        if flow.live[head] >> at & 1:
            is_unbound = state.maybe_unbound >> at & 1 and host.kind is UnboundLocalError
            variables[at] = Marker.UNBOUND if is_unbound else taken(e, host)
    if loop.names:
        kept = _kept_globals(e, loop.names, scopes["__globals__"])
        variables += (kept.get(name, Marker.DEAD) for name in flow.names)
    return Frame(flow, None, head, tuple(variables), tuple(stack), e.value(0), e.value(0))


def _kept_globals(e: Emitter, stored: frozenset[str], names: Host) -> dict[str, Value]:
    """A module's loop keeps those that it stores in registers, and stores them as it leaves."""
    if names.kind is not dict:
        raise Stop("its globals are no plain dict")
    if shared := shared_among(stored, names.example):
        raise Stop(f"a thread or a callback may use the global `{min(shared)}`", "the loop")
    kept: dict[str, Value] = {}
    for name in sorted(stored):
        host = e.script.looked_up(names, name)
        if e.script.is_present(host) and may_finalise(host):
            raise Stop("it drops an object that has a finaliser")
        kept[name] = taken(e, host) if e.script.is_present(host) else Marker.UNBOUND
        # So that the loop leaves where it would read the name through its module.
        e.reading.stores[Store(None, name, names)] = regions.Marker.UNBOUND
    return kept


def launch(
    e: Emitter,
    start: Callable[[], None] | None,
    leave: Callable[..., object],
    pause: Callable[[], int],
) -> None:
    """Loads the loop, and ends its script with the call."""
    script, hosts = e.script, list(e.hosts)
    steps, count = script.steps, len(script.examples)
    script.steps = [x for x in steps if x.action is not Action.IS or x.operands[0] not in e.guesses]
    script.end(Action.GIVE, script.made(Action.TUPLE, hosts, None))
    recheck = builtins().site(NativeSite({None: (script.assembled({}),)}, nothing))
    script.steps, script.examples[count:] = steps, []
    library = Library(e.module, addresses() | e.imports)
    bind = cpython.builtin(NAME, library.addresses[NAME])
    function = script.constant(bind(NativeLoop(recheck, leave, pause, library)))
    if start:
        e.reading.later(start)
    script.end(Action.GIVE, script.made(Action.LAUNCH, (function, *hosts), None))

"""The site at a loop's head: when it compiles the loop, and when it gives up.

Note [Credit]
Leaving a loop and entering it again take about as long as 700 of Python's instructions. So a
site keeps an account of the work that its loop does between exits. One that runs out of credit,
because its loop is very short or keeps leaving, takes a *nap* of some thousand turns.

A loop that sums floats has bits of its own, which must not depend on earlier calls. Its account
starts afresh with each call of the function, and it sleeps until the next. In cold code it is
compiled at its first turn, if the names that it calls show that it may sum. If they do not, and it
turns out to when it is hot, then Python goes on turning it.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING

from lanewise.acceleration.homes import Home, refusal, run_once
from lanewise.acceleration.modes import Pace
from lanewise.acceleration.observing import Line, Note, Observer, Topic
from lanewise.acceleration.outlines import LoopFacts, Names
from lanewise.acceleration.reading.script import Script, Stop
from lanewise.acceleration.rewriting import Switch
from lanewise.acceleration.sites import Site
from lanewise.acceleration.sleep import IDLE_VISITS, Sleeper, sites_of
from lanewise.acceleration.warmth import Warmth
from lanewise.native import builtins
from lanewise.native.records import Action, NativeSite
from lanewise.runtime import compilers

if TYPE_CHECKING:
    from lanewise.acceleration.loop_compilation import CompiledLoop

_MOST_VERSIONS = 32  # that are kept
#: A loop with bits of its own drops its oldest versions, until it has compiled this many.
_MOST_COMPILATIONS = 256
_CREDIT, _CREDIT_AFTER_A_NAP = 30_000, 1000  # ticks
_NAP, _COLD_NAP = 4096, 512  # turns
_PLACES_OF_A_CALL = 300
_MOST_NAPS = 4  # in a row, for a loop that keeps leaving, before it sleeps
#: Of the calls to which a loop gives bits of its own.
_FOLDS = {"sum", "prod", "mean", "var", "std", "norm", "dot", "vdot", "inner", "matmul"}

NEEDS_PYTHON = "each turn does something that only Python can"
SUMS_LATE = "it sums floats under another name, so its bits would change as it got hot"


class LoopSite(Sleeper):
    """It has versions as a region's site does. See Note [Versions]."""

    def __init__(self, program: Home, facts: LoopFacts, warmth: Warmth, sites: list[Site]) -> None:
        pace = program.mode.pace
        entry = self._miss if pace is Pace.EAGER else self._glance
        super().__init__(program, (Switch.LOOP, facts.number), entry)
        self._program, self._facts, self._warmth, self._sites = program, facts, warmth, sites
        self._scripts: dict[None, tuple[tuple[object, ...], ...]] = {None: ()}
        self._call = self._compilations = self._turns = self._all_turns = 0
        self._is_warming = False  # it has run, and may yet be compiled
        self._may_sum = pace is Pace.EAGER
        self._is_retired = False
        self._refresh()
        if pace is Pace.LIBRARY:
            self._is_retired, self.enter_site = True, None

    def _refresh(self) -> None:
        #: Rewritten code takes one at each turn, and passes the site by if it is true.
        self.naps: Iterator[bool] = itertools.repeat(False)
        self._credit, self._naps_taken = _CREDIT, 0

    def _nap(self, turns: int) -> None:
        self.naps = itertools.chain(itertools.repeat(True, turns), itertools.repeat(False))

    def wake(self, entry: Callable[..., object] | None = None, visits: int = IDLE_VISITS) -> None:
        if not self._is_retired:
            super().wake(entry, visits)
            if not self._is_warming:
                self._refresh()

    def forget(self) -> None:
        self._scripts[None], self._compilations = (), 0

    @compilers.opaque
    def _glance(self, *args: object) -> object:
        """While it is cold. An inner loop waits longer, as the outer one may take it in."""
        frame, facts, warmth = sys._getframe(1), self._facts, self._warmth
        if not self.is_read:
            self.note_visit(frame.f_globals, None)
            self._is_warming = True
            self._may_sum = _may_sum(facts.callees)
        warmth.add_turns(self._turns, facts.places)
        self._all_turns += self._turns
        needs_python = facts.needs_python or any(map(_keeps_needing_python, self._sites))
        if self._may_sum and not facts.needs_python:
            return self._compile(frame, args)
        if not needs_python and warmth.has_turned(1 if facts.is_outermost else 2):
            return self._compile(frame, args)
        if needs_python:
            self._is_warming = False
            warmth.warm_sites()
            self._tell(Topic.PYTHON, f"loop in Python, as {NEEDS_PYTHON}", NEEDS_PYTHON)
            if warmth.is_hot or not any(each.enter_site for each in self._sites if each.is_read):
                self._retire_if_seen()
        self._turns = min(2 * self._turns + 1, _COLD_NAP)
        self._nap(self._turns - 1)
        return None

    def _retire_if_seen(self) -> None:
        if self._turns >= IDLE_VISITS:
            self._is_retired = True
            self.sleep()

    def _tell(self, topic: Topic, text: str, reason: str = "") -> None:
        if observer := self._program.mode.observer:
            observer.note(Note(topic, (self._head,), text, reason))

    @property
    def _head(self) -> Line:
        return Line(self._program.original, self._facts.line)

    @compilers.opaque
    def _miss(self, *args: object) -> object:
        return self._compile(sys._getframe(1), args)

    def _compile(self, frame: FrameType, args: tuple[object, ...]) -> object:
        self._is_warming = False
        if self._compilations >= (_MOST_VERSIONS if self.is_exact else _MOST_COMPILATIONS):
            self.sleep()
            return None
        script = Script(args)
        try:
            self._program.mode.compiled(self._add, script, frame)
        except RecursionError:
            self.sleep()
            return None
        finally:
            script.forget_examples()
        return run_once(self._scripts[None][-1], frame, args)

    def _add(self, script: Script, frame: FrameType) -> None:
        from lanewise.acceleration import loop_compilation as compilation  # which is long to load

        program, mode, layout = self._program, self._program.mode, self._program.layout
        head = layout.flow.places[self._facts.number]
        loop = compilation.compiled(layout, head, mode, script, frame, program.resumed)
        if loop.emitter and loop.is_inexact and not self._may_sum:
            loop = compilation.CompiledLoop(mode, (Stop(SUMS_LATE, "the loop"), self._head))
        self.note_visit(frame.f_globals, None)
        if loop.is_inexact:
            self._become_inexact()
        if loop.stop and mode.is_strict and loop.stop[0].is_numpys:
            raise refusal(*loop.stop)
        self.note_version(script, loop.emitter is not None)
        if mode.pace is Pace.LAZY and not loop.emitter:
            script.made(Action.CALL, [script.constant(self._warmth.warm_sites)], None)
        if loop.emitter:
            emitter, loop.emitter = loop.emitter, None
            start = mode.observer.start if mode.observer else None
            compilation.launch(emitter, start, partial(self._leave, loop), loop.pause)
            if emitter.is_vast or (mode.observer and mode.is_thorough):
                loop.make_eager()
        else:
            if mode.observer and loop.stop:
                stop, line = loop.stop
                text = f"loop in Python: at line {line.number}, {_left_for(stop)}"
                tell = partial(self._tell, Topic.PYTHON, text, stop.reason)
                script.made(Action.CALL, [script.constant(tell)], None)
            script.end(Action.GIVE, script.none)
        self._scripts[None] = *self._scripts[None][1 - _MOST_VERSIONS :], script.assembled({})
        self._compilations += 1
        self.wake(builtins().site(NativeSite(self._scripts, self._miss)))
        program.note_compiled()

    def may_work(self, is_wary: bool) -> bool:
        """A loop that is short in each call gains less than it costs to follow its function."""
        is_long = (
            self._all_turns * self._facts.places >= _PLACES_OF_A_CALL * self._program.cold_calls
        )
        return self.has_worked or (self._is_warming and is_long)

    def tire(self) -> None:
        """Python turns the loop, so its head is where its sites get hot."""
        if self._warmth.warmers and any(each.has_worked for each in self._sites):
            self._visits.left = IDLE_VISITS
        else:
            super().tire()

    def _leave(
        self, loop: CompiledLoop, number: int, work: int, words: bytes, error: BaseException | None
    ) -> object:
        assert loop.exits is not None
        way, home = loop.exits.ways[number], self._program
        if home.mode.observer:
            self._report(home.mode.observer, loop, way.line, way.stop)
        loop.note(work)
        if way.stop and self._warmth.warmers:
            self._warmth.warm_sites()
        if not self.is_exact and self._call != home.calls.left:
            self._call, self._credit = home.calls.left, _CREDIT
        self._credit = min(max(self._credit, 0) + work - way.cost, _CREDIT)
        if self._credit < 0 and home.may_sleep:
            self._give_up(has_ended=way.stop is None)
        return way.commands(words, error)

    def _report(self, observer: Observer, loop: CompiledLoop, at: Line, stop: Stop | None) -> None:
        observer.finish([self._head], None)
        self._tell(Topic.NATIVE, "native loop")
        if loop.survey:
            for line, text in loop.survey.notes().items():
                observer.note(Note(Topic.DETAIL, (line,), text))
        if stop and stop.reason:
            text = f"leaves the loop: {_left_for(stop)}"
            observer.note(Note(Topic.PYTHON, (at,), text, stop.reason), self)

    def _give_up(self, has_ended: bool) -> None:
        """See Note [Credit]."""
        self._naps_taken = 0 if has_ended else self._naps_taken + 1
        if self.is_exact and self._naps_taken <= _MOST_NAPS:
            self._nap(_NAP)
            self._credit = _CREDIT_AFTER_A_NAP
        elif not has_ended:
            self.sleep()


def _left_for(stop: Stop) -> str:
    return f"{stop.step or 'a step'} runs in Python, as {stop.reason}"


def _keeps_needing_python(site: Site) -> bool:
    reached = (site, *sites_of(site.followed))
    return any(isinstance(x, Site) and x.needs_python and x.is_frequent for x in reached)


def _may_sum(callees: list[Names]) -> bool:
    """By the names that it calls. An empty one is a product's."""
    return any(not each or each[-1] in _FOLDS for each in callees)

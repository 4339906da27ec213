"""The site at a loop's head, and when it gives up.

Note [Credit]
Leaving a loop and entering it again take about as long as 700 of Python's instructions. So a
site keeps an account of the work that its loop does between exits. One that runs out of credit,
because its loop is very short or keeps leaving, takes a *nap* of some thousand turns.

A loop that sums floats has bits of its own, which must not depend on earlier calls. Its account
starts afresh with each call of the function, and it sleeps until the next.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType, FrameType, FunctionType
from typing import TYPE_CHECKING, Protocol

from lanewise.acceleration.flow import Flow
from lanewise.acceleration.instructions import Place
from lanewise.acceleration.reading.context import Line
from lanewise.acceleration.reading.script import Script, Stop
from lanewise.acceleration.regions import Mode
from lanewise.acceleration.rewriting import Layout
from lanewise.acceleration.sleep import IDLE_VISITS, Sleeper, Sleepers
from lanewise.core.errors import TracingError
from lanewise.native import builtins
from lanewise.native.records import Action, NativeSite, nothing
from lanewise.runtime import compilers

if TYPE_CHECKING:
    from lanewise.acceleration.loop_compilation import CompiledLoop

_MOST_VERSIONS = 32  # that are kept
#: A loop with bits of its own drops its oldest versions, until it has compiled this many.
_MOST_COMPILATIONS = 256
_CREDIT, _CREDIT_AFTER_A_NAP = 30_000, 1000  # ticks
_NAP = 4096  # turns
_MOST_NAPS = 4  # in a row, for a loop that keeps leaving, before it sleeps

#: It is told of each exit: its line, its reason unless the loop has ended, and the loop, if any
#: of it ran.
Watch = Callable[[Line, Stop | None, "CompiledLoop | None"], None]


class Home(Protocol):
    mode: Mode

    def resumed(self, flow: Flow) -> tuple[Layout, CodeType]: ...

    def watch_for(self, site: LoopSite) -> Watch | None: ...

    def note_compiled(self) -> None: ...


class LoopSite(Sleeper):
    """It has versions as a region's site does. See Note [Versions]."""

    def __init__(self, program: Home, sleepers: Sleepers, head: Place) -> None:
        super().__init__(sleepers, head, self._miss)
        self._program, self.is_call, self.is_first = program, False, False
        self._scripts: dict[None, tuple[tuple[object, ...], ...]] = {None: ()}
        self.code, self._call = sleepers.layout.flow.code, 0
        self._compilations = 0
        self._refresh()

    def _refresh(self) -> None:
        #: Rewritten code takes one at each turn, and passes the site by if it is true.
        self.naps: Iterator[bool] = itertools.repeat(False)
        self._credit, self._naps_taken = _CREDIT, 0

    def wake(self, entry: Callable[..., object] | None = None, visits: int = IDLE_VISITS) -> None:
        super().wake(entry, visits)
        self._refresh()

    def forget(self) -> None:
        self._scripts[None], self._compilations = (), 0

    @compilers.opaque
    def _miss(self, *args: object) -> object:
        if self._compilations >= (_MOST_VERSIONS if self.is_exact else _MOST_COMPILATIONS):
            self.sleep()
            return None
        frame, script = sys._getframe(1), Script(args)
        try:
            compilers.run_uncompiled(
                partial(builtins().rounding_to_nearest, self._add, script, frame)
            )
        except RecursionError:
            self.sleep()
            return None
        finally:
            script.forget_examples()
        return run_once(self._scripts[None][-1], frame, args)

    def _add(self, script: Script, frame: FrameType) -> None:
        from lanewise.acceleration import loop_compilation as compilation  # which loads LLVM

        program, layout = self._program, self._home.layout
        loop = compilation.compiled(
            layout, self.place, program.mode, script, frame, program.resumed
        )
        watch = program.watch_for(self)
        self._home.resolve(frame.f_globals)
        if loop.is_inexact:
            self._become_inexact()
        if loop.stop and program.mode.is_strict and loop.stop[0].is_numpys:
            raise refusal(*loop.stop)
        self.note_version(script, loop.emitter is not None, frame.f_globals, None)
        if loop.emitter:
            emitter, loop.emitter = loop.emitter, None
            compilation.launch(emitter, partial(self._leave, loop, watch), loop.pause)
            if watch or emitter.is_vast:
                loop.make_eager()
        else:
            if watch and loop.stop:
                script.made(
                    Action.CALL,
                    [script.constant(partial(watch, loop.stop[1], loop.stop[0], None))],
                    None,
                )
            script.end(Action.GIVE, script.none)
        self._scripts[None] = *self._scripts[None][1 - _MOST_VERSIONS :], script.assembled({})
        self._compilations += 1
        self.wake(builtins().site(NativeSite(self._scripts, self._miss)))
        program.note_compiled()

    def _leave(
        self,
        loop: CompiledLoop,
        watch: Watch | None,
        number: int,
        work: int,
        words: bytes,
        error: BaseException | None,
    ) -> object:
        assert loop.exits is not None
        way, home = loop.exits.ways[number], self._home
        if watch:
            watch(way.line, way.stop, loop)
        loop.note(work)
        if not self.is_exact and self._call != home.calls.left:
            self._call, self._credit = home.calls.left, _CREDIT
        self._credit = min(max(self._credit, 0) + work - way.cost, _CREDIT)
        if self._credit < 0 and home.may_sleep:
            self._give_up(has_ended=way.stop is None)
        return way.commands(words, error)

    def _give_up(self, has_ended: bool) -> None:
        """See Note [Credit]."""
        self._naps_taken = 0 if has_ended else self._naps_taken + 1
        if self.is_exact and self._naps_taken <= _MOST_NAPS:
            self.naps = itertools.chain(itertools.repeat(True, _NAP), itertools.repeat(False))
            self._credit = _CREDIT_AFTER_A_NAP
        elif not has_ended:
            self.sleep()


def refusal(stop: Stop, line: Line) -> TracingError:
    return TracingError(
        f"accelerate: with strict=True, {stop.step or 'a step'} may not stay in Python, but it "
        f"does at line {line.number} of {line.code.co_filename}, as {stop.reason}"
    )


def run_once(script: tuple[object, ...], frame: FrameType, args: tuple[object, ...]) -> object:
    """What a version that has just been compiled gives, or None if it fails."""
    site = builtins().site(NativeSite({None: (script,)}, nothing))
    return FunctionType(_entered.__code__, frame.f_globals)(site, args)


def _entered(site: Callable[..., object], args: tuple[object, ...]) -> object:
    """This runs with the user's globals, as a script finds those in the running frame."""
    return site(*args)

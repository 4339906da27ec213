"""Rewritten code, and the versions that each of its sites has compiled.

Note [Versions]
A site tries the scripts of its *versions* in turn, and compiles one more when all of them fail.
Each has its own templates, so a new size or number makes none. An *idle* version says that there
is no region for such values, though it may give a helper's twin to call.

Code can vary without end, as when it makes a new class on each call. So a site that has many idle
versions stops at the first branch. One that is full reads nothing but a single call.
"""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, lru_cache, partial
from types import BuiltinMethodType, CodeType, FrameType
from typing import NamedTuple, Protocol, TypeVar, cast

import numpy as np

from lanewise.acceleration import transforms
from lanewise.acceleration.applying import applied_along_axis, vectorized
from lanewise.acceleration.bytecode import why_unknown
from lanewise.acceleration.flow import Flow, Holds, flow_of
from lanewise.acceleration.following import twin_of
from lanewise.acceleration.indices import ndindex
from lanewise.acceleration.instructions import Do, Place, delegates
from lanewise.acceleration.loop_sites import LoopSite, Watch, refusal, run_once
from lanewise.acceleration.reading.calls import Rewritten, original_of
from lanewise.acceleration.reading.context import MOST_ITEMS
from lanewise.acceleration.reading.script import Host, Script
from lanewise.acceleration.reading.values import Items
from lanewise.acceleration.reading.warning_filters import (
    current_settings,
    records_warnings,
    why_heeded,
)
from lanewise.acceleration.regions import KERNELS, Compilation, Mode, Reach, Region
from lanewise.acceleration.rewriting import Layout, Switches, rewritten
from lanewise.acceleration.sleep import Sleeper, Sleepers, Statement, Unpickled
from lanewise.native import builtins
from lanewise.native.cache import Cache
from lanewise.native.cpython import IS_FREE_THREADED
from lanewise.native.lists import ListConversion
from lanewise.native.records import Action, NativeSite, nothing
from lanewise.runtime import compilers

Given = TypeVar("Given")

_MOST_PLACES = 20_000
_MOST_PROGRAMS = 1024
_MOST_BRANCHES = 5  # in one region; each may double its versions
_MANY_IDLE_VERSIONS, _MOST_VERSIONS, _MOST_BRIEF_VERSIONS = 16, 96, 128


class Observer(Protocol):
    """`explain` has its own copies of all code, whose versions tell it when they run."""

    def rewritten_code(self, code: CodeType) -> CodeType | str: ...

    def counter_for(self, site: Site, region: Region) -> Callable[[], object]: ...

    def watch_for(self, site: LoopSite) -> Watch: ...


class Program(Sleepers, Unpickled, Rewritten):
    """One function's code, rewritten."""

    def __init__(self, original: CodeType, mode: Mode, observer: Observer | None = None) -> None:
        layout = Layout(flow_of(original))
        super().__init__(layout, may_sleep=not (mode.is_strict or observer))
        self.original, self.mode, self.observer = original, mode, observer
        self._sites = sites = {place: Site(self, place) for place in layout.sites}
        for start, places in layout.statements.items():
            self.statements[start] = Statement([sites[place] for place in places])
        self._loops = {head: LoopSite(self, self, head) for head in layout.flow.loops}
        for head, loop in layout.innermost.items():
            within = self.statements.keys() & loop.places
            self.loops[self._loops[head]] = [self.statements[place] for place in within]

    def code(self, resumes: bool = False) -> CodeType:
        switches = Switches(self._sites, self._loops, self.statements)
        return rewritten(self.layout, switches, self, resumes)

    @cached_property
    def _resuming_code(self) -> CodeType:
        return self.code(resumes=True)

    def twin_code(self, code: CodeType) -> CodeType | str:
        """Of a helper."""
        return (
            self.observer.rewritten_code(code) if self.observer else rewritten_code(code, self.mode)
        )

    def resumed(self, flow: Flow) -> tuple[Layout, CodeType]:
        helper = cast(Program, cast(CodeType, self.twin_code(flow.code)).co_consts[-1])
        return helper.layout, helper._resuming_code

    def watch_for(self, site: LoopSite) -> Watch | None:
        return self.observer.watch_for(site) if self.observer else None

    def note_compiled(self) -> None:
        """Versions hold the user's classes and functions, which may lead back to this code. The
        collector cannot see through code, so only the latest programs keep their versions."""
        _compiled[self] = None
        for oldest in list(_compiled)[:-_MOST_PROGRAMS]:
            _compiled.pop(oldest, None)
            for site in oldest._sites.values():
                site.forget()
            for loop in oldest._loops.values():
                loop.forget()


_compiled: dict[Program, None] = {}


def why_unread(code: CodeType) -> str | None:
    if reason := why_unknown():
        return reason
    places = flow_of(code).places
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR) or delegates(places):
        return "it is a coroutine, or has a `yield from`"
    return f"it has over {_MOST_PLACES:,} instructions" if len(places) > _MOST_PLACES else None


def rewritten_code(code: CodeType, mode: Mode) -> CodeType | str:
    """Or why it must run as it is."""
    return _rewritten_code(code, id(code), mode)


@lru_cache(_MOST_PROGRAMS)
def _rewritten_code(code: CodeType, _identity: int, mode: Mode) -> CodeType | str:
    return why_unread(code) or Program(code, mode).code()


class _Version(NamedTuple):
    script: tuple[object, ...]
    templates: Cache


class Site(Sleeper):
    """See Note [Versions]."""

    def __init__(self, program: Program, place: Place) -> None:
        super().__init__(program, place, self._miss)
        self._program = program
        self._versions: dict[Hashable, _Version] = {}
        self._scripts: dict[None, tuple[tuple[object, ...], ...]] = {None: ()}

    def forget(self) -> None:
        self._versions, self._scripts[None] = {}, ()

    @compilers.opaque
    def _miss(self, *args: object) -> object:
        if not self._may_read(args):
            self.tire()
            return None
        frame, script = sys._getframe(1), Script(args)
        try:
            compiling = partial(builtins().rounding_to_nearest, self._compiled, script, frame)
            version = compilers.run_uncompiled(compiling)
        except RecursionError:
            return None
        finally:
            script.forget_examples()
        return run_once(version.script, frame, args)

    def _may_read(self, args: tuple[object, ...]) -> bool:
        count = len(self._versions)
        if count < _MOST_VERSIONS:
            return True
        return self.is_call and (count < _MOST_BRIEF_VERSIONS or _is_numpys(self._callee(args)))

    def _reach(self) -> Reach:
        count = len(self._versions)
        is_crowded = count >= _MANY_IDLE_VERSIONS and not self.has_worked
        return Reach(0 if is_crowded else _MOST_BRANCHES, is_one_step=count >= _MOST_VERSIONS)

    def _compiled(self, script: Script, frame: FrameType) -> _Version:
        program, layout, observer = self._program, self._program.layout, self._program.observer
        if self.place is layout.flow.first:
            for each in script.arguments:
                _ = each.kind  # so that a call with new types comes here, and wakes the sites
        compilation = Compilation(layout, self.place, program.mode, script, frame, self._reach())
        region = compilation.region(is_explained=observer is not None)
        if program.mode.is_strict and region.stop and region.stop[0].is_numpys:
            raise refusal(*region.stop)
        answer = self._answer(region)
        key = script.key(), script.key_of(answer)
        callee = self._callee(script.examples) if self.is_call else None
        self.note_version(script, region.exit is not None, frame.f_globals, callee)
        if observer:
            region.reader.later(observer.counter_for(self, region))
        script.end(Action.GIVE, answer)
        return self._added(key, script, region)

    def _added(self, key: Hashable, script: Script, region: Region) -> _Version:
        version = self._versions.get(key)
        if version is None:
            cache = Cache()
            kernels = {script.constant(KERNELS): cache.enter(nothing)} if region.template else {}
            version = _Version(script.assembled(kernels), cache)
            kept = list(self._versions.items())[-_MOST_BRIEF_VERSIONS:]
            self._versions = versions = dict([*kept, (key, version)])
            self._scripts[None] = tuple(each.script for each in versions.values())
            self.wake(builtins().site(NativeSite(self._scripts, self._miss)))
            self._program.note_compiled()
        if region.template:
            version.templates.add(*region.template, version.templates.generation)
        return version

    def _answer(self, region: Region) -> Host:
        """As rewritten code expects it."""
        reader, script = region.reader, region.reader.script
        if not self.is_call:
            return region.exit or script.none
        if region.exit:
            return reader.host(Items(tuple, [script.constant(False), region.exit]))
        if records_warnings(script, reader.code):  # which a helper's regions could not know
            return script.none
        callee = self._callee(script.arguments)
        twin = self._indices_for(script, callee) or self._conversion_for(script, callee)
        twin = twin or self._loop_for(script, callee) or self._threads_for(script, callee)
        twin = twin or twin_of(region, callee, self._rewritten)
        return reader.host(Items(tuple, [script.constant(True), twin])) if twin else script.none

    def _indices_for(self, script: Script, callee: Host) -> Host | None:
        """A loop cannot read `np.ndindex`, so a `for` gets an iterator of ours in its place."""
        following, (call,) = self.place.following, self.place.operations
        is_iterated = following and any(each.do is Do.ITERATE for each in following.operations)
        if not (is_iterated and callee.example is np.ndindex and call.arg == ()):
            return None
        script.guard_identity(callee)
        self.has_worked = True
        return script.constant(ndindex)

    def _conversion_for(self, script: Script, callee: Host) -> Host | None:
        """NumPy takes longer over a list of numbers than a compiled loop does to fill it."""
        (call,), given = self.place.operations, script.arguments
        is_conversion = callee.example is np.array or callee.example is np.asarray
        if IS_FREE_THREADED or not (is_conversion and call.do is Do.CALL and call.arg == ()):
            return None
        if given[-2] is not callee or given[-1].kind is not list:
            return None
        if not script.holds(operator.gt, script.asked(len, given[-1]), script.constant(MOST_ITEMS)):
            return None
        general = script.guard_identity(callee)
        self.has_worked = True
        return script.constant(
            builtins().array_of_list(ListConversion(general)), key=(ListConversion, id(general))
        )

    def _loop_for(self, script: Script, callee: Host) -> Host | None:
        """NumPy calls a function for each element or row, where a loop of ours can inline it."""
        rewrite = self._program.twin_code
        if callee.example is np.apply_along_axis:
            script.guard_identity(callee)
            twin = script.constant(partial(applied_along_axis, rewrite), key=applied_along_axis)
        elif callee.kind is np.vectorize and not why_heeded(
            current_settings(script), [], False, False
        ):
            general = script.constant(partial(vectorized, rewrite), key=vectorized)
            twin = script.call(partial, general, callee)
        else:
            return None
        self.has_worked = True
        return twin

    def _threads_for(self, script: Script, callee: Host) -> Host | None:
        given = [*script.arguments[script.arguments.index(callee) + 1 :], script.none]
        if callee.kind is not type(np.sum) or script.guard_identity(callee) not in transforms.KINDS:
            return None
        if not (given[0].kind is np.ndarray and script.holds(transforms.is_large, given[0])):
            return None
        self.has_worked = True
        twin = partial(transforms.transformed, callee.example)
        return script.constant(twin, key=(transforms.transformed, id(callee.example)))

    def _callee(self, given: Sequence[Given]) -> Given:
        layout = self._program.layout
        beneath = layout.inputs(self.place).slots[: -layout.callee_at(self.place)]
        return given[sum(slot.holds is Holds.VALUE for slot in beneath)]

    def _rewritten(self, code: CodeType) -> CodeType | None:
        """A function that is accelerated already has sites, though not of another mode."""
        mode, observer, original = self._program.mode, self._program.observer, original_of(code)
        if original and not (observer or mode.is_strict):
            return None
        twin = self._program.twin_code(original or code)
        if isinstance(twin, str):
            return None
        self.followed.add(cast(Program, twin.co_consts[-1]))
        return twin


def _is_numpys(value: object) -> bool:
    owner = value.__self__ if type(value) is BuiltinMethodType else value
    return type(owner) in (np.ndarray, np.ufunc, type(np.sum))

"""The regions that start at one site.

Note [Versions]
A site tries the scripts of its *versions* in turn, and compiles one more when all of them fail.
Each has its own templates, so a new size or number makes none. An *idle* version says that there
is no region for such values, though it may give a helper's twin to call.

Code can vary without end, as when it makes a new class on each call. So a site that has many idle
versions stops at the first branch. One that is full reads nothing but a single call.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from types import BuiltinMethodType, FrameType
from typing import NamedTuple

import numpy as np

from lanewise.acceleration.homes import Home, refusal, run_once
from lanewise.acceleration.observing import Note, Observer, Topic
from lanewise.acceleration.outlines import SiteFacts
from lanewise.acceleration.reading.script import Host, Script
from lanewise.acceleration.reading.values import Items
from lanewise.acceleration.reading.warning_filters import records_warnings
from lanewise.acceleration.regions import KERNELS, Compilation, Reach, Region
from lanewise.acceleration.rewriting import Switch
from lanewise.acceleration.sleep import Sleeper
from lanewise.native import builtins
from lanewise.native.cache import Cache
from lanewise.native.records import Action, NativeSite, nothing
from lanewise.runtime import compilers

_MOST_BRANCHES = 5  # in one region; each may double its versions
_MANY_IDLE_VERSIONS, _MOST_VERSIONS, _MOST_BRIEF_VERSIONS = 16, 96, 128


class _Version(NamedTuple):
    script: tuple[object, ...]
    templates: Cache


class Versions(Sleeper):
    """See Note [Versions]."""

    def __init__(self, program: Home, facts: SiteFacts) -> None:
        key = Switch.SITE, facts.number
        super().__init__(program, key, self._miss, facts.callee, facts.is_exact)
        self._program, self.facts = program, facts
        self._versions: dict[Hashable, _Version] = {}
        self._scripts: dict[None, tuple[tuple[object, ...], ...]] = {None: ()}
        #: It tries the versions. Rewritten code calls it unless the site only glances.
        self.read: Callable[..., object] = self._miss
        self.is_glancing = False

    def forget(self) -> None:
        self._versions, self._scripts[None] = {}, ()

    @compilers.opaque
    def _miss(self, *args: object) -> object:
        if not self._may_read(args):
            self.tire()
            return None
        frame, script = sys._getframe(1), Script(args)
        try:
            version = self._program.mode.compiled(self._compiled, script, frame)
        except RecursionError:
            return None
        finally:
            script.forget_examples()
        return run_once(version.script, frame, args)

    def _may_read(self, args: tuple[object, ...]) -> bool:
        count, step = len(self._versions), self.facts.step
        if count < _MOST_VERSIONS:
            return True
        if step is None or step.operator:
            return False
        return count < _MOST_BRIEF_VERSIONS or _is_numpys(args[step.start])

    def _reach(self) -> Reach:
        count = len(self._versions)
        is_crowded = count >= _MANY_IDLE_VERSIONS and not self.has_worked
        return Reach(0 if is_crowded else _MOST_BRANCHES, is_one_step=count >= _MOST_VERSIONS)

    def _compiled(self, script: Script, frame: FrameType) -> _Version:
        layout, mode, step = self._program.layout, self._program.mode, self.facts.step
        if self.is_first:
            for each in script.arguments:
                _ = each.kind  # so that a call with new types comes here, and wakes the sites
        place = layout.flow.places[self.facts.number]
        region = Compilation(layout, place, mode, script, frame, self._reach()).region()
        if mode.is_strict and region.stop and region.stop[0].is_numpys:
            raise refusal(*region.stop)
        answer = self._answer(region)
        key = script.key(), script.key_of(answer)
        self.note_visit(frame.f_globals, script.examples[step.start] if step else None)
        if not self.is_glancing:
            self.note_version(script, region.exit is not None)
        if mode.observer:
            region.reader.later(_reporter(mode.observer, self, region))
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
            self.read = builtins().site(NativeSite(self._scripts, self._miss))
            if not self.is_glancing:
                self.wake(self.read)
            self._program.note_compiled()
        if region.template:
            version.templates.add(*region.template, version.templates.generation)
        return version

    def _answer(self, region: Region) -> Host:
        """As rewritten code expects it."""
        reader, script = region.reader, region.reader.script
        if self.facts.step is None:
            return region.exit or script.none
        if region.exit:
            return reader.host(Items(tuple, [script.constant(False), region.exit]))
        if records_warnings(script, reader.code):  # which a helper's regions could not know
            return script.none
        return self._redirection(region)

    def _redirection(self, region: Region) -> Host:
        """The answer of a step that no region takes."""
        return region.reader.script.none


def _reporter(observer: Observer, site: Versions, region: Region) -> Callable[[], None]:
    notes, part = list[Note](), region.explanation
    lines = [line for line, _ in region.steps]
    if part:
        names = tuple(name for _, name in region.steps)
        text = f"fused: {', '.join(names)} ({part.strategy})"
        notes.append(Note(Topic.NATIVE, tuple(lines), text, steps=names))
    if region.stop and (stop := region.stop[0]).step:
        text = f"not fused: {stop.step}, as {stop.reason}"
        notes.append(Note(Topic.PYTHON, (region.stop[1],), text, stop.reason))

    def report() -> None:
        if part:
            observer.finish(lines, part)
        for each in notes:
            observer.note(each, site)

    return report


def _is_numpys(value: object) -> bool:
    owner = value.__self__ if type(value) is BuiltinMethodType else value
    return type(owner) in (np.ndarray, np.ufunc, type(np.sum))

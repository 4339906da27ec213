"""One function's code, rewritten, with its sites."""

from __future__ import annotations

import marshal
import operator
import sys
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any, cast

import numpy as np

from lanewise.acceleration.flow import Flow
from lanewise.acceleration.homes import Home
from lanewise.acceleration.loop_sites import LoopSite
from lanewise.acceleration.modes import Mode, Owner, Pace, owner_of_function, program_of
from lanewise.acceleration.observing import Line, Note, Topic
from lanewise.acceleration.outlines import Outline, edition, outline_of
from lanewise.acceleration.rewriting import IS_AWAKE, RUN, Layout, Switch, drafted, rewritten
from lanewise.acceleration.sites import Site
from lanewise.acceleration.sleep import IDLE_VISITS, Constant, Statement
from lanewise.acceleration.warmth import Warmth
from lanewise.graph.trees import Args, Options

_MOST_PROGRAMS = 4096
_MOST_COMPILED = 1024


class Program(Home):
    def __init__(self, original: CodeType, mode: Mode, outline: Outline) -> None:
        super().__init__(original, mode)
        nests = {each.nest for each in outline.sites} | {each.nest for each in outline.loops}
        warmths = {nest: Warmth() for nest in nests}
        self.sites = sites = {
            x.number: Site(self, x, warmths[x.nest], x.number == outline.first)
            for x in outline.sites
        }
        for start, numbers in outline.statements.items():
            key = Switch.STATEMENT, start
            self.statements[start] = Statement(self, key, [sites[each] for each in numbers])
        self._loops = [
            LoopSite(self, each, warmths[each.nest], [sites[number] for number in each.sites])
            for each in outline.loops
        ]
        for loop, facts in zip(self._loops, outline.loops, strict=True):
            if facts.statements is not None:
                self.loops[loop] = [self.statements[number] for number in facts.statements]
        switches: list[Constant] = [*self.sleepers, *self.statements.values()]
        self.switches: dict[Hashable, Constant] = {each.key: each for each in switches}
        self.code = rewritten(original, outline.draft, self.switches, self)
        self.note_built()

    @cached_property
    def _resuming_code(self) -> CodeType:
        return rewritten(self.original, drafted(self.layout, resumes=True), self.switches, self)

    @cached_property
    def _modes(self) -> dict[Owner, Mode | None]:
        return {owner: self.mode.for_code_of(owner) for owner in Owner}

    def twin_code(self, function: FunctionType) -> CodeType | None:
        """One that has been decorated has sites already, though not those of another mode."""
        code, mode = function.__code__, self._modes[owner_of_function(function, self.mode.package)]
        if mode is None:
            return None
        if program := program_of(code):
            if program.mode.pace is Pace.EAGER:
                if not (mode.observer or mode.is_strict):
                    return None
                mode = replace(mode, pace=Pace.EAGER, adopts=False, package=program.mode.package)
            code = program.original
        twin = rewritten_code(code, mode)
        return None if isinstance(twin, str) or twin is function.__code__ else twin

    def own_code(self, code: CodeType) -> CodeType | str:
        return rewritten_code(code, self.mode)

    def adopted_code(self, function: FunctionType) -> CodeType | None:
        return adopted_code(self.mode, function)

    def resumed(self, flow: Flow) -> tuple[Layout, CodeType]:
        helper = cast(Program, program_of(cast(CodeType, self.own_code(flow.code))))
        return helper.layout, helper._resuming_code

    def attempted(self, function: Callable[..., object], args: Args, options: Options) -> object:
        kinds = [(x.dtype.num, x.ndim) if type(x) is np.ndarray else id(type(x)) for x in args]
        site = _site_for(replace(self.mode, pace=Pace.EAGER), function, *kinds, *options)
        answer: Any = site.read(function, args, options)
        return answer[1][1] if answer and not answer[0] else NotImplemented

    def note_compiled(self) -> None:
        """Versions hold the user's classes and functions, which may lead back to this code. The
        collector cannot see through code, so only the latest programs keep their versions."""
        _compiled[self] = None
        for oldest in list(_compiled)[:-_MOST_COMPILED]:
            _compiled.pop(oldest, None)
            for site in oldest.sites.values():
                site.forget()
            for loop in oldest._loops:
                loop.forget()

    def __reduce__(self) -> tuple[object, ...]:
        return self.pickled("program")

    def pickled(self, name: str) -> tuple[object, ...]:
        """A decorated function is rewritten afresh by `Entry`. An adopted one needs no lanewise:
        its sites sleep, unless the process that loads it runs under this very release."""
        if self.mode.pace is Pace.EAGER:
            return type(None), ()
        return getattr, (self._revival, name, SimpleNamespace(**{RUN: None, IS_AWAKE: False}))

    @cached_property
    def _revival(self) -> _Deferred:
        module = _Deferred(dict.get, _Deferred(getattr, sys, "modules"), __name__)
        revive = _Deferred(getattr, module, "revived", slice)
        return _Deferred(operator.call, revive, edition(), marshal.dumps(self.original))


class _Deferred:
    """A call that is made as it is unpickled."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[object, ...]:
        return self._call


_compiled: dict[Program, None] = {}
#: Of the script that this process runs or works for, if any.
running: list[Mode] = []


@lru_cache(256)
def revived(written_by: str, original: bytes) -> SimpleNamespace | None:
    """Pickles call this. It gives the constants of an adopted function by their names."""
    if not running or written_by != edition():
        return None
    program = cast(
        Program, program_of(cast(CodeType, _written(marshal.loads(original), running[-1])))
    )
    named = {"{}{}".format(*each.key): each for each in program.switches.values()}
    return SimpleNamespace(program=program, **named)


def adopted_code(mode: Mode, function: FunctionType) -> CodeType | None:
    """None if it is to keep the code that it has."""
    program = program_of(function.__code__)
    if program and (program.mode.pace is Pace.EAGER or program.mode == mode):
        return None
    code = rewritten_code(program.original if program else function.__code__, mode)
    if isinstance(code, str):
        return None
    adopted = cast(Program, program_of(code))
    is_idle = adopted.cold_calls >= 2 * IDLE_VISITS and adopted.is_idle
    return None if is_idle or len(adopted.sleepers) == 1 else code


def rewritten_code(code: CodeType, mode: Mode) -> CodeType | str:
    """Or why it must run as it is."""
    if mode.observer is None:
        return _rewritten_code(code, id(code), mode)
    codes, key = mode.observer.codes, (code, id(code), mode.pace, mode.package)
    if key not in codes:
        codes[key] = written = mode.observer.compiling(partial(_written, code, mode))
        if isinstance(written, str) and mode.pace is not Pace.LIBRARY:
            text = f"not fused: {code.co_name} runs as it is, as {written}"
            mode.observer.note(
                Note(Topic.PYTHON, (Line(code, code.co_firstlineno),), text, written)
            )
    return codes[key]


@lru_cache(_MOST_PROGRAMS)
def _rewritten_code(code: CodeType, _identity: int, mode: Mode) -> CodeType | str:
    return _written(code, mode)


def _written(code: CodeType, mode: Mode) -> CodeType | str:
    outline = outline_of(code, mode.pace)
    return outline if isinstance(outline, str) else Program(code, mode, outline).code


def _step(function: Callable[..., object], args: Args, options: Options) -> object:
    return function(*args, **options)


@lru_cache(_MOST_COMPILED)
def _site_for(mode: Mode, *_kinds: Hashable) -> Site:
    """The site at the call in `_step`, whose exit returns. Each kind of step has its own, as a site
    keeps only so many versions."""
    program = Program(_step.__code__, mode, _outline_of_a_step())
    site = next(each for each in program.sites.values() if each.facts.step)
    site.is_glancing = True
    return site


@lru_cache(1)
def _outline_of_a_step() -> Outline:
    return cast(Outline, outline_of(_step.__code__, Pace.EAGER))

"""Rewritten code and its sites: their versions, the helpers that they follow, and their sleep.

Note [Versions]
A site tries the scripts of its *versions* in turn, and compiles one more when all of them fail.
Each has its own templates, so a new size or number makes none. An *idle* version says that there
is no region for such values.

A statement whose sites have only ever been idle goes to sleep. One that may call a mathematical
function or a reduction never does, as those must give our bits whatever has run before. All wake
when the function is called with new types.
"""

from __future__ import annotations

import ctypes
import inspect
import sys
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache, partial
from types import CodeType, FrameType, FunctionType, MethodType
from typing import NamedTuple, Protocol

import numpy as np

from lanewise.acceleration.bytecode import why_unknown
from lanewise.acceleration.flow import Holds, flow_of
from lanewise.acceleration.instructions import Do, Place, delegates
from lanewise.acceleration.reading.calls import Rewritten, is_followed, is_in_python, original_of
from lanewise.acceleration.reading.frames import Reader
from lanewise.acceleration.reading.script import Host, Script
from lanewise.acceleration.reading.values import Items
from lanewise.acceleration.reading.warning_filters import records_warnings
from lanewise.acceleration.regions import KERNELS, Compilation, Mode, Region
from lanewise.acceleration.rewriting import INEXACT_OPERATORS, Layout, rewritten
from lanewise.core.errors import TracingError
from lanewise.native import builtins
from lanewise.native.cache import Cache
from lanewise.native.records import Action, NativeSite
from lanewise.runtime import compilers
from lanewise.translation.table import TABLE, Cost

_MOST_PLACES = 20_000
_MOST_VERSIONS = 64
_MOST_IDLE_READINGS = 32  # after which a site reads only calls that have an array at hand
_IDLE_VISITS = 64  # after which its statement may go to sleep

#: What code calls those of NumPy's calls whose bits may be our own.
_INEXACT_NAMES = frozenset(
    name
    for home in (np, np.linalg, np.ndarray, np.add)
    for name in dir(home)
    if not name.startswith("_")
    and callable(member := getattr(home, name, None))
    and member in TABLE
    if TABLE[member].is_transcendental or TABLE[member].cost in (Cost.PASS, Cost.IN_PYTHON)
) | {"outer"}


class Observer(Protocol):
    """`explain` has its own copies of all code, whose versions tell it when they run."""

    programs: dict[int, Program | str]

    def counter_for(self, site: Site, region: Region) -> Callable[[], object]: ...

    def note_unread(self, code: CodeType, reason: str) -> None: ...


class _Unpickled:
    """cloudpickle stores the constants of code. `decorator` rewrites it afresh when it is loaded."""

    __slots__ = ()

    def __reduce__(self) -> tuple[object, ...]:
        return type(None), ()


class Statement(_Unpickled):
    __slots__ = ("is_awake", "sites")

    def __init__(self, sites: list[Site]) -> None:
        self.is_awake, self.sites = True, sites


class Program(_Unpickled, Rewritten):
    """One function's code, rewritten."""

    def __init__(self, original: CodeType, mode: Mode, observer: Observer | None = None) -> None:
        self.original, self.mode, self.observer = original, mode, observer
        self.layout = layout = Layout(flow_of(original), marks_loops=mode.is_strict)
        self.sites = {place: Site(self, place) for place in layout.sites}
        self.statements = {
            start: Statement([self.sites[place] for place in places])
            for start, places in layout.statements.items()
        }
        self.code = rewritten(layout, self.sites, self.statements, self)

    def wake(self) -> None:
        for statement in self.statements.values():
            statement.is_awake = True

    def for_callee(self, code: CodeType) -> Program | str:
        if self.observer is None:
            return program_of(code, self.mode)
        programs = self.observer.programs
        if id(code) not in programs:
            programs[id(code)] = why_unread(code) or Program(code, self.mode, self.observer)
        return programs[id(code)]


def why_unread(code: CodeType) -> str | None:
    if reason := why_unknown():
        return reason
    places = flow_of(code).places
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR) or delegates(places):
        return "it is a coroutine, or has a `yield from`"
    return f"it has over {_MOST_PLACES:,} instructions" if len(places) > _MOST_PLACES else None


def program_of(code: CodeType, mode: Mode) -> Program | str:
    """Or why it must run as it is."""
    return _program_of(code, id(code), mode)


@lru_cache(1024)
def _program_of(code: CodeType, _identity: int, mode: Mode) -> Program | str:
    return why_unread(code) or Program(code, mode)


def with_code(function: FunctionType, code: CodeType) -> FunctionType:
    copy = FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy


class _Version(NamedTuple):
    script: tuple[object, ...]
    templates: Cache


class Site(_Unpickled):
    """See Note [Versions]."""

    def __init__(self, program: Program, place: Place) -> None:
        self.program, self.place = program, place
        self.enter_site: Callable[..., object] = self._miss  # native, from its first version on
        self.has_worked = False
        self._followed: set[Program] = set()
        self._versions: dict[Hashable, _Version] = {}
        self._scripts: dict[None, tuple[tuple[object, ...], ...]] = {None: ()}
        self._idle_readings = 0
        self._visits_left = ctypes.c_int64(_IDLE_VISITS)

    @compilers.opaque
    def _miss(self, *args: object) -> object:
        if self._idle_readings >= _MOST_IDLE_READINGS and not self._may_have_work(args):
            self._tire()
            return None
        frame, script = sys._getframe(1), Script(args)
        try:
            compiling = partial(builtins().rounding_to_nearest, self._compiled, script, frame)
            version = compilers.run_uncompiled(compiling)
        except RecursionError:
            return None
        finally:
            script.forget_examples()
        once = builtins().site(NativeSite({None: (version.script,)}, _nothing))
        return FunctionType(_entered.__code__, frame.f_globals)(once, args)

    def _may_have_work(self, args: tuple[object, ...]) -> bool:
        kinds = np.ndarray, np.ufunc, type(np.sum)
        return bool(self._followed) or self.has_worked or any(type(x) in kinds for x in args)

    def _compiled(self, script: Script, frame: FrameType) -> _Version:
        program, layout, observer = self.program, self.program.layout, self.program.observer
        is_first = self.place is layout.flow.first
        if is_first:
            for each in script.arguments:
                _ = each.kind  # so that a call with new types comes here, and wakes the statements
        region = Compilation(layout, self.place, program.mode, script, frame).region(bool(observer))
        if program.mode.is_strict and region.stop and region.stop[0].is_numpys:
            stop, line = region.stop
            raise TracingError(
                f"accelerate: with strict=True, {stop.step} may not stay in Python, but it does at "
                f"line {line.number} of {line.code.co_filename}, as {stop.reason}"
            )
        self.has_worked |= region.exit is not None
        self._idle_readings += 0 if region.exit else 1
        if is_first or region.exit:
            program.wake()
        answer = self._answer(region)
        key = script.key(), script.key_of(answer)
        if observer:
            region.reader.later(observer.counter_for(self, region))
        elif region.exit is None:
            tally = script.constant(self._tire), script.constant(self._visits_left)
            script.made(Action.TALLY, tally, None, ctypes.addressof(self._visits_left))
        script.end(Action.GIVE, answer)
        return self._added(key, script, region)

    def _added(self, key: Hashable, script: Script, region: Region) -> _Version:
        version = self._versions.get(key)
        if version is None:
            cache = Cache()
            kernels = {script.constant(KERNELS): cache.enter(_nothing)} if region.template else {}
            version = _Version(script.assembled(kernels), cache)
            kept = list(self._versions.items())[1 - _MOST_VERSIONS :]
            self._versions = versions = dict([*kept, (key, version)])
            self._scripts[None] = tuple(each.script for each in versions.values())
            self.enter_site = builtins().site(NativeSite(self._scripts, self._miss))
        if region.template:
            version.templates.add(*region.template, version.templates.generation)
        return version

    def _answer(self, region: Region) -> Host:
        """As rewritten code expects it."""
        reader, script = region.reader, region.reader.script
        if not self.program.layout.call_at(self.place):
            return region.exit or script.none
        if region.exit:
            return reader.host(Items(tuple, [script.constant(False), region.exit]))
        twin = None if records_warnings(script, self.program.original) else self._twin(region)
        return reader.host(Items(tuple, [script.constant(True), twin])) if twin else script.none

    def _twin(self, region: Region) -> Host | None:
        """The callee with sites of its own, if it is to be followed."""
        reader, script, layout = region.reader, region.reader.script, self.program.layout
        slots = layout.inputs(self.place).slots
        beneath = slots[: len(slots) - layout.callee_at(self.place)]
        callee = script.arguments[sum(slot.holds is Holds.VALUE for slot in beneath)]
        if callee.kind is MethodType:
            owner, function = (script.attribute(callee, name) for name in ("__self__", "__func__"))
        elif callee.kind is FunctionType:
            return self._function_twin(reader, callee)
        elif callee.kind is type(np.sum) and is_in_python(script.guard_identity(callee)):
            if region.stop and region.stop[1].code is self.program.original:
                return None  # its arguments are not plain
            return self._function_twin(
                reader, script.constant(inspect.unwrap(callee.example)), True
            )
        else:
            owner, function = callee, script.member(callee.kind, "__call__")
        twin = self._function_twin(reader, function) if function.kind is FunctionType else None
        return twin and reader.later(MethodType, twin, owner)

    def _function_twin(self, reader: Reader, host: Host, is_wanted: bool = False) -> Host | None:
        script, function, observer = reader.script, host.example, self.program.observer
        code = script.guard_identity(script.attribute(host, "__code__"))
        if original_of(code) and not (observer or self.program.mode.is_strict):
            return None
        if not (is_wanted or is_followed(function, self.program.mode.package)):
            return None
        program = self.program.for_callee(original_of(code) or code)
        if isinstance(program, str):
            if observer:
                observer.note_unread(code, program)
            return None
        self._followed.add(program)
        if function.__closure__ or "<" in function.__qualname__:  # which may be made on each call
            return reader.later(with_code, host, script.constant(program.code))
        for name in "__defaults__", "__kwdefaults__":
            script.guard_identity(script.attribute(host, name))
        twin = with_code(script.guard_identity(host), program.code)
        return script.constant(twin, key=(id(function), id(program)))

    def _tire(self) -> None:
        """Native code calls this when its idle versions have been used often enough."""
        self._visits_left.value = _IDLE_VISITS
        program = self.program
        for start, statement in program.statements.items():
            if self not in statement.sites:
                continue
            may_sleep = not (
                program.mode.is_strict or program.observer or start is program.layout.flow.first
            )
            if may_sleep and all(each.is_idle({program}) for each in statement.sites):
                statement.is_awake = False
            else:
                self._visits_left.value = _IDLE_VISITS**2

    def is_idle(self, seen: set[Program]) -> bool:
        """Whether Python would do just the same without it, as far as can be told."""
        if self.has_worked or self._may_be_inexact():
            return False
        return all(site._is_idle_in_a_helper(seen) for site in _sites_of(self._followed, seen))

    def _is_idle_in_a_helper(self, seen: set[Program]) -> bool:
        is_unknown_call = self.program.layout.call_at(self.place) and not self._versions
        return not is_unknown_call and self.is_idle(seen)

    def _may_be_inexact(self) -> bool:
        layout, place = self.program.layout, self.place
        stack = layout.flow.states[place].stack
        if layout.call_at(place):
            origin = stack[-layout.callee_at(place)].origin
            return origin is None or (origin.do is Do.ATTRIBUTE and origin.arg in _INEXACT_NAMES)
        if not any(x.do is Do.OPERATE and x.arg in INEXACT_OPERATORS for x in place.operations):
            return False
        exponent = layout.flow.places[place.number - 1].operations[-1:]
        return not any(x.do is Do.CONSTANT and x.arg == 2 for x in exponent)


def _sites_of(programs: set[Program], seen: set[Program]) -> Iterator[Site]:
    for program in programs - seen:
        seen.add(program)
        yield from program.sites.values()


def _nothing(*_args: object) -> None:
    return None


def _entered(site: Callable[..., object], args: tuple[object, ...]) -> object:
    """This runs with the user's globals, as a script finds those in the running frame."""
    return site(*args)

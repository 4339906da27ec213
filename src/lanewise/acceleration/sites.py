"""A site, which glances at its step while it is cold and reads regions once it is hot.

See Note [Cold code] and Note [Following].
"""

from __future__ import annotations

import inspect
import sys
from functools import partial
from types import (
    BuiltinMethodType,
    CodeType,
    FrameType,
    FunctionType,
    MethodType,
    MethodWrapperType,
)
from typing import Any, cast

import numpy as np

from lanewise.acceleration import adoption, modes
from lanewise.acceleration.following import Harvest, function_behind, twin_of, with_code
from lanewise.acceleration.glances import (
    Callee,
    Verdict,
    has_numpys_bits,
    is_a_step,
    is_plain,
    judged,
    unbound,
)
from lanewise.acceleration.holdings import elements_in
from lanewise.acceleration.homes import Home, entered
from lanewise.acceleration.instructions import is_of_a_module
from lanewise.acceleration.modes import Owner, Pace, owner_of_function, program_of
from lanewise.acceleration.observing import Line, Note, Topic
from lanewise.acceleration.outlines import SiteFacts, Step
from lanewise.acceleration.protocols import Dispatch
from lanewise.acceleration.reading.calls import is_in_python
from lanewise.acceleration.reading.numpy_calls import NO_KERNEL
from lanewise.acceleration.reading.script import Host, is_mutable
from lanewise.acceleration.reading.steps import title_of
from lanewise.acceleration.reading.values import Items
from lanewise.acceleration.reading.warning_filters import is_recorded_by
from lanewise.acceleration.regions import Region
from lanewise.acceleration.replacements import replacement_for
from lanewise.acceleration.sleep import IDLE_VISITS, Sleepers
from lanewise.acceleration.versions import Versions
from lanewise.acceleration.warmth import Warmth
from lanewise.graph.trees import Args, Options
from lanewise.ops.declaration import is_public
from lanewise.runtime import compilers
from lanewise.translation.table import TABLE

Answer = tuple[bool, object] | None

COLD = "it is small, and has not run often enough to be worth compiling"
TOO_SMALL = "its arrays are too small to be worth following"
COMPILED = "it is compiled code, which lanewise cannot read"
PYTORCHS = 'it is PyTorch\'s, which torch.compile(backend="lanewise") speeds up'

_BOUND = MethodType, BuiltinMethodType, MethodWrapperType
_MOST_SIGNATURES = 64
_LARGE_STEPS_DUE = 16
#: The way down to an array in a container takes about a millisecond, so it must be so much larger.
_COST_OF_A_CONTAINER = 3
#: No loop computes with these.
_OF_PYTHONS = str, bytes, dict, set


class Site(Versions):
    def __init__(self, program: Home, facts: SiteFacts, warmth: Warmth, is_first: bool) -> None:
        super().__init__(program, facts)
        self._warmth, self._pace, self.is_first = warmth, program.mode.pace, is_first
        self._harvest: Harvest | None = None
        self._signatures: set[tuple[int, ...]] = set()  # the types of the function's arguments
        self.needs_python = False  # its step is one that a compiled loop would leave for
        self._glances = 0
        self._elements: dict[Callee, int] = {}  # that each of its large steps has taken
        self._last_twin: tuple[CodeType | None, CodeType | None] = None, None
        if self._pace is not Pace.EAGER or facts.is_minor:
            self.is_glancing = True
            self.wake(self._enter if is_first else self._glance if facts.step else self._pass)
        if self._pace is Pace.LAZY:
            warmth.warmers.append(self._warm)

    def resolve(self, names: Any) -> None:
        super().resolve(names)
        if self._pace is Pace.LIBRARY:
            self._become_inexact()

    @property
    def is_frequent(self) -> bool:
        return self._glances >= IDLE_VISITS

    def _warm(self) -> None:
        if self.has_worked or not self.facts.is_minor:
            self.is_glancing, self._entry = False, self.read
            self.enter_site = self.enter_site and self.read

    @compilers.opaque
    def _enter(self, *given: object) -> None:
        """At the start of a function that is cold."""
        program = self._program
        if not self.is_read or is_of_a_module(program.original):
            self._start(sys._getframe(1))
        program.count_a_call()
        if self._pace is Pace.LIBRARY:
            return
        signature = tuple(map(id, map(type, given)))
        if signature not in self._signatures and len(self._signatures) < _MOST_SIGNATURES:
            self._signatures.add(signature)
            program.wake(all_sites=True)
        self._warmth.add_step(0)
        self._warmth.warm_sites()
        program.cold_calls += 1
        if program.cold_calls % (2 * IDLE_VISITS) == 0 and program.mode.adopts and program.is_idle:
            adoption.release(program)

    def _start(self, frame: FrameType) -> None:
        self.note_visit(frame.f_globals, None)
        if is_of_a_module(frame.f_code) and frame.f_locals is not frame.f_globals:
            for each in self._program.sleepers:  # as regions would take its names for globals
                each.wake(_idle)
            self._warmth.warmers.clear()

    @compilers.opaque
    def _pass(self, *_given: object) -> None:
        """At the start of a statement that is cold."""
        self.is_read = True
        self.count_a_visit()

    @compilers.opaque
    def _glance(self, *given: object) -> object:
        call = cast(Step, self.facts.step).parts(given)
        self._glances += 1
        try:
            if not self.is_read:
                self.note_visit(sys._getframe(1).f_globals, call[0])
            kind = type(call[0])
            if kind is MethodType or (kind is FunctionType and not is_public(call[0])):
                self._warmth.add_step(0)
                return self._followed(*call)
            step = unbound(*call)
            verdict, size = judged(*step)
            self._warmth.add_step(size)
            if verdict is Verdict.OTHER:
                return self._followed(*call)
            if verdict is Verdict.IDLE:
                self.needs_python |= any(type(each) in _OF_PYTHONS for each in step[1][:1])
                self.count_a_visit()
                return None
            if not self._program.is_wary:
                Sleepers.make_wary()
            self.has_worked |= self._pace is Pace.LAZY
            if verdict is Verdict.LARGE and self._can_wait(*step, size):
                return None
            if verdict is Verdict.LARGE or (verdict is Verdict.SPECIAL and self._pace is Pace.LAZY):
                return self._read_now(sys._getframe(1), given)
            return self._of_small(verdict, size, step)
        except RecursionError:
            return None

    def _can_wait(self, function: Callee, args: Args, options: Options, size: int) -> bool:
        """A script may take a library's step only once, and planning it takes as long as NumPy does
        over millions of elements. No bit shows the wait if a region could only be exact."""
        program = self._program
        if self._pace is not Pace.LIBRARY or not program.mode.adopts or program.mode.is_thorough:
            return False
        self._elements[function] = taken = self._elements.get(function, 0) + size
        if taken >= modes.LARGE * _LARGE_STEPS_DUE or not has_numpys_bits(function, args, options):
            return False
        others = (each for each in program.sleepers if each is not self)
        later = (x for x in others if program.loops or x.key[1] > self.facts.number)
        Harvest.steps += 1
        return all(each.is_exact_by_name for each in later)

    def _read_now(self, frame: FrameType, given: Args) -> object:
        answer = entered(self.read, frame, given)
        if answer is None:
            self.count_a_visit()
            return None
        self.has_worked = True
        if self._pace is Pace.LIBRARY:
            Harvest.steps += 1
        return answer

    def _of_small(self, verdict: Verdict, size: int, step: tuple[Callee, Args, Options]) -> Answer:
        """A step whose bits are ours has them in cold code too."""
        program, is_lazy = self._program, self._pace is Pace.LAZY
        self.count_a_visit()
        is_ours = verdict is Verdict.ROUNDED or (verdict is Verdict.ORDERED and is_lazy)
        if is_ours and self._pace is not Pace.EAGER and not is_recorded_by(program.original):
            result = program.attempted(*step)
            if result is not NotImplemented:
                return True, lambda *_args, **_options: result
        if is_lazy and program.mode.observer and size:
            self._note(Topic.PYTHON, step[0], COLD if step[0] in TABLE else NO_KERNEL)
        return None

    @compilers.opaque
    def _follow(self, *given: object) -> Answer:
        """For a hot site's script."""
        try:
            return self._followed(*cast(Step, self.facts.step).parts(given))
        except RecursionError:
            return None

    def _followed(self, callee: Callee, args: Args, options: Options) -> Answer:
        """See Note [Following]."""
        program, mode = self._program, self._program.mode
        function = function_behind(callee)
        owner = owner_of_function(function, mode.package) if function else None
        if self.is_glancing:
            self.count_a_visit()
        if owner is Owner.USER:
            return self._redirected(callee, args, options)
        if mode.observer and _is_pytorchs(callee):
            self._note(Topic.PYTHON, callee, PYTORCHS)
        if mode.adopts and self._pace is Pace.LAZY:
            adoption.offer(mode.package, program.adopted_code, callee, args, options)
        if owner is Owner.LIBRARY and self._pace is Pace.LIBRARY:
            return self._if_large(callee, args, options)
        step, given, _ = unbound(callee, args, options)
        if is_in_python(step) and all(is_plain(type(x)) for x in (*given, *options.values())):
            return self._of_numpys(callee, args)
        if owner is not Owner.LIBRARY and not _may_reach_python(step, given):
            self.needs_python |= owner is not None or _needs_python(callee)
            if mode.observer and _is_compiled_work(callee, args) and not owner:
                self._note(Topic.PYTHON, callee, COMPILED)
            return None
        self.needs_python = True
        if owner is Owner.LIBRARY and not program.is_wary:
            Sleepers.make_wary()
        return self._if_large(callee, args, options)

    def _if_large(self, callee: Callee, args: Args, options: Options) -> Answer:
        key = None
        if self._pace is not Pace.LIBRARY and self._program.may_sleep:
            self._harvest = self._harvest or Harvest()
            if (key := self._harvest.key_for(callee, args, options)) is None:
                return None
        owner = getattr(callee, "__self__", None) if type(callee) in _BOUND else None
        given, enough = (owner, callee, *args, *options.values()), modes.LARGE
        is_direct = any(issubclass(type(each), np.ndarray) for each in given)
        if not (is_direct or self._pace is Pace.LIBRARY):
            enough *= _COST_OF_A_CONTAINER
        elements = elements_in(given, enough)
        if elements and self.is_exact:
            self._become_inexact()
        if elements < enough:
            if elements and self._program.mode.observer and self._pace is not Pace.LIBRARY:
                self._note(Topic.PYTHON, callee, TOO_SMALL)
            return None
        if not self._program.is_wary:
            Sleepers.make_wary()
        answer = self._redirected(callee, args, options)
        if answer and self._harvest:
            self._harvest.note_followed(key)
        self.has_worked |= self._pace is not Pace.LIBRARY
        return answer

    def _of_numpys(self, callee: Any, args: Args) -> Answer:
        """One that NumPy writes in Python is as the caller's own."""
        if self._pace is Pace.LIBRARY and elements_in(args, modes.LARGE) < modes.LARGE:
            return None
        Sleepers.make_wary()
        self.has_worked |= self._pace is Pace.LAZY
        if type(callee) is partial or is_recorded_by(self._program.original):
            return None
        source = inspect.unwrap(callee)
        code = self._own_code(source)
        return code and (True, with_code(source, code))

    def _redirected(self, callee: Callee, args: Args, options: Options) -> Answer:
        program = self._program
        if is_recorded_by(program.original):  # which a helper's regions could not know
            return None
        substitute = Dispatch(self._twin, self._attempted).substitute(callee, args, options)
        if substitute and program.mode.observer:
            self._note(Topic.FOLLOWED, callee, "")
        return substitute and (True, substitute)

    def _attempted(self, function: Callee, args: Args, options: Options) -> object:
        verdict, _ = judged(function, args, options)
        if verdict is not Verdict.LARGE and verdict is not Verdict.ROUNDED:
            return NotImplemented
        Harvest.steps += 1
        return self._program.attempted(function, args, options)

    def _twin(self, function: FunctionType) -> FunctionType | None:
        code = self._twin_code(function)
        return code and with_code(function, code)

    def _twin_code(self, function: FunctionType) -> CodeType | None:
        own, code = self._last_twin
        if own is function.__code__:
            return code
        code = self._program.twin_code(function)
        self._last_twin = function.__code__, code
        helper = cast("Home | None", program_of(code or function.__code__))
        if helper and helper.mode.pace is not Pace.LIBRARY:
            self.followed.add(helper)
        return code

    def _own_code(self, function: FunctionType) -> CodeType | None:
        code = self._program.own_code(function.__code__)
        if isinstance(code, str):
            return None
        self.followed.add(cast(Home, program_of(code)))
        return code

    def _note(self, topic: Topic, callee: object, reason: str) -> None:
        observer, line = self._program.mode.observer, Line(self._program.original, self.facts.line)
        assert observer is not None
        title = title_of(function_behind(callee) or callee)
        text = f"not fused: {title}, as {reason}" if reason else title
        observer.note(Note(topic, (line,), text, reason), self)

    def _redirection(self, region: Region) -> Host:
        reader, script, step = region.reader, region.reader.script, cast(Step, self.facts.step)
        program, operands = self._program, script.arguments[step.start : step.end]
        if not step.operator:
            place = program.layout.flow.places[self.facts.number]
            twin = replacement_for(script, place, operands[0], program.own_code)
            self.has_worked |= twin is not None
            if twin := twin or twin_of(region, operands[0], self._twin_code, self._own_code):
                return reader.host(Items(tuple, [script.constant(True), twin]))
        if self.is_glancing or not self._may_follow(step, operands):
            return script.none
        return reader.later(script.constant(self._follow, key=Site), *script.arguments)

    def _may_follow(self, step: Step, operands: list[Host]) -> bool:
        """By the types alone, which the script then guards."""
        if step.operator:
            subject = {"getitem": operands[:1], "setitem": operands[1:2]}.get(
                step.operator, operands
            )
            return not all(is_plain(each.kind) for each in subject)
        callee, *given = operands
        if callee.kind is BuiltinMethodType:
            owner = callee.script.attribute(callee, "__self__").kind
            if not (is_plain(owner) or owner is np.ufunc or owner is type(sys)):
                return issubclass(owner, np.ndarray)
            if owner in (list, dict, set, str):
                return False
        elif callee.kind is type:
            return is_mutable(callee.script.guard_identity(callee)) or _has_others(step, given)
        elif callee.kind is not np.ufunc and callee.kind is not type(np.sum):
            return True
        return _has_others(step, given)


def _has_others(step: Step, given: list[Host]) -> bool:
    return step.is_spread or not all(is_plain(each.kind) for each in given)


def _idle(*_given: object) -> None:
    pass


def _may_reach_python(function: Any, args: Args) -> bool:
    """For a callee that has no Python code of its own."""
    if issubclass(type(function), type):
        return is_mutable(function)
    owner = getattr(function, "__self__", None) if type(function) is not MethodType else None
    is_of_an_array = any(issubclass(type(x), np.ndarray) for x in (owner, *args[:1]))
    return is_a_step(function) or type(owner) is np.ufunc or is_of_an_array


def _is_compiled_work(callee: Any, args: Args) -> bool:
    is_pythons = str(getattr(callee, "__module__", "builtins")) in sys.stdlib_module_names
    return not is_pythons and elements_in((callee, *args), modes.LARGE) >= modes.LARGE


def _is_pytorchs(callee: Any) -> bool:
    """One of its functions, a method of its tensors, or one of its modules."""
    kinds = type(callee.__self__ if type(callee) in _BOUND else callee).__mro__
    homes = [callee] if type(callee) in (FunctionType, BuiltinMethodType) else []
    return any(str(x.__module__).partition(".")[0] == "torch" for x in (*homes, *kinds))


def _needs_python(callee: Any) -> bool:
    owner = callee.__self__ if type(callee) is BuiltinMethodType else callee
    return any(each is owner or each is type(owner) for each in _OF_PYTHONS) or callee is print

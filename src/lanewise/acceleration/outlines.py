"""Rewritten code and its sites as plain data, so that a later run need not read the code again.

None of the code's own constants is stored, as they may be secrets.
"""

from __future__ import annotations

import hashlib
import marshal
import operator
import sys
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from lanewise.acceleration.bytecode import why_unknown
from lanewise.acceleration.flow import Holds, Loop, flow_of
from lanewise.acceleration.instructions import Do, Place, delegates, is_of_a_module
from lanewise.acceleration.modes import Pace
from lanewise.acceleration.rewriting import INEXACT_OPERATORS, RUN, Draft, Layout, drafted
from lanewise.graph.trees import Args, Options
from lanewise.system import disk_cache

#: The names that give a callee, as in `np.fft.rfft`. The first is a global, or else None.
Names = tuple[str | None, ...]

_MOST_PLACES = 20_000
_SOURCES = "bytecode", "instructions", "flow", "rewriting", "outlines"
_FIELDS = (
    *("name", "flags", "code", "linetable", "exceptiontable", "firstlineno", "stacksize"),
    *("argcount", "kwonlyargcount", "names", "varnames", "cellvars", "freevars"),
)
_NUMBERS = int, float, complex
_OF_PYTHONS = Do.UNKNOWN, Do.STORE_ATTRIBUTE, Do.STORE_CELL, Do.FUNCTION, Do.SPECIAL, Do.YIELD


class Step(NamedTuple):
    """Where a call or an operator has its operands among a site's arguments."""

    start: int
    end: int
    operator: str | None = None  # its function's name; a call has its callee at `start`
    keywords: tuple[str, ...] | None = ()  # None if the last value has them
    is_spread: bool = False

    def parts(self, given: tuple[Any, ...]) -> tuple[Callable[..., object], Args, Options]:
        """The callee and its arguments. Spread ones that only code could take apart are Unseen."""
        start, end, name, keywords, is_spread = self
        if name == "setitem":
            return operator.setitem, (*given[start + 1 : end], given[start]), {}
        if name:
            return getattr(operator, name), given[start:end], {}
        if is_spread:
            args, options = given[start + 1], given[start + 2] if start + 2 < end else {}
            if type(args) in (tuple, list) and type(options) is dict:
                return given[start], tuple(args), options
            return given[start], (Unseen,), {}
        if keywords is None:
            end, keywords = end - 1, given[end - 1]
        if not keywords:
            return given[start], given[start + 1 : end], {}
        middle = end - len(keywords)
        options = dict(zip(keywords, given[middle:end], strict=True))
        return given[start], given[start + 1 : middle], options


class Unseen:
    """It stands for arguments that cannot be looked at."""


class SiteFacts(NamedTuple):
    number: int  # of its place
    line: int | None
    step: Step | None
    is_minor: bool
    nest: int  # the head of the loop that it warms up with, or else -1
    callee: Names | None  # of a call
    is_exact: bool  # of an operator


class LoopFacts(NamedTuple):
    number: int
    line: int | None
    places: int
    nest: int
    is_outermost: bool
    needs_python: bool  # in every turn
    sites: list[int]
    statements: list[int] | None  # of an innermost one
    callees: list[Names]  # with an empty path for a product


class Outline(NamedTuple):
    first: int
    sites: list[SiteFacts]
    statements: dict[int, list[int]]
    loops: list[LoopFacts]
    draft: Draft


def outline_of(code: CodeType, pace: Pace) -> Outline | str:
    """Or why it must run as it is."""
    if reason := why_unknown():
        return reason
    if pace is Pace.EAGER or code.co_filename == "<string>":  # which a program may make without end
        return _read(code, pace)
    stored = marshal.loads(
        disk_cache.fetch(
            ascii((edition(), pace is Pace.LIBRARY, _essentials(code))),
            lambda: marshal.dumps(_plain(_read(code, pace))),
        )
    )
    if type(stored) is str:
        return stored
    first, sites, statements, loops, draft = stored
    sites = [SiteFacts(at, line, step and Step(*step), *rest) for at, line, step, *rest in sites]
    return Outline(first, sites, statements, [LoopFacts(*each) for each in loops], draft)


def _essentials(code: CodeType) -> list[object]:
    """All that its outline depends on."""

    def shown(constant: object) -> object:
        if type(constant) is tuple:
            return [*map(shown, constant)]
        return constant if type(constant) is str else type(constant) in _NUMBERS and constant == 2

    return [*(getattr(code, f"co_{name}") for name in _FIELDS), shown(code.co_consts)]


@cache
def edition() -> str:
    sources = (Path(__file__).with_stem(name).read_bytes() for name in _SOURCES)
    return sys.version + hashlib.sha256(b"".join(sources)).hexdigest()


def _plain(value: object) -> Any:
    """With tuples for named ones."""
    if isinstance(value, tuple | list):
        return (list if type(value) is list else tuple)(map(_plain, value))
    return value


def _read(code: CodeType, pace: Pace) -> Outline | str:
    flow = flow_of(code)
    if RUN in code.co_names:
        return "it was rewritten in another process"
    if delegates(code, flow.places):
        return "it is a coroutine, or has a `yield from`"
    if len(flow.places) > _MOST_PLACES:
        return f"it has over {_MOST_PLACES:,} instructions"
    layout = Layout(flow, pace is Pace.LIBRARY)
    by_size = sorted(flow.loops.values(), key=lambda loop: len(loop.places))
    outermost = {place: loop.head.number for loop in by_size for place in loop.places}
    nests = outermost if is_of_a_module(code) else {}
    places = [place for each in layout.switched.values() for place in each]
    sites = [_facts_of(layout, place, nests.get(place, -1)) for place in places]
    loops = [
        LoopFacts(
            head.number,
            head.line,
            len(loop.places),
            nests.get(head, -1),
            outermost[head] == head.number,
            _needs_python(loop),
            _numbers(loop.places.intersection(places)),
            _numbers(layout.switched.keys() & loop.places) if head in layout.innermost else None,
            list(dict.fromkeys(_callees(layout, loop.places))),
        )
        for head, loop in flow.loops.items()
    ]
    statements = {start.number: _numbers(each) for start, each in layout.switched.items()}
    return Outline(flow.first.number, sites, statements, loops, drafted(layout))


def _facts_of(layout: Layout, place: Place, nest: int) -> SiteFacts:
    step, callee = _step_at(layout, place), layout.path_at(place) if layout.call_at(place) else None
    exponent = layout.flow.places[place.number - 1].operations[-1:]
    is_square = any(each.do is Do.CONSTANT and each.arg == 2 for each in exponent)
    is_exact = is_square or layout.operator_at(place) not in INEXACT_OPERATORS
    return SiteFacts(place.number, place.line, step, place in layout.minor, nest, callee, is_exact)


def _needs_python(loop: Loop) -> bool:
    """Whether no way round it avoids the instructions that a compiled loop leaves for."""
    found = [loop.head]
    for place in found:
        if any(each.do in _OF_PYTHONS or each.arg is dict for each in place.operations):
            continue
        if loop.head in (place.following, place.target):
            return False
        found += loop.places.intersection([place.following, place.target]).difference(found)
    return True


def _numbers(places: Iterable[Place]) -> list[int]:
    return [each.number for each in places]


def _step_at(layout: Layout, place: Place) -> Step | None:
    call, function = layout.call_at(place), layout.operator_at(place)
    if not (call or function):
        return None
    slots = layout.inputs(place).slots
    start, end = (
        sum(slot.holds is Holds.VALUE for slot in each)
        for each in (slots[: -place.operations[0].pops], slots)
    )
    if call:
        return Step(start, end, None, call.arg, call.do is Do.CALL_SPREAD)
    return Step(start, end, getattr(function, "__name__", None))


def _callees(layout: Layout, places: frozenset[Place]) -> list[Names]:
    found = [layout.path_at(place) for place in places if layout.call_at(place)]
    products = operator.matmul, operator.imatmul
    return found + [() for place in places if layout.operator_at(place) in products]

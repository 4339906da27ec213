"""Kernels pair elements by position, so labels and units must agree where a call combines them."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from lanewise.arrays.adapters import NUMPY
from lanewise.core.extents import Meetings
from lanewise.graph.graph import Graph
from lanewise.lower.lowering import Lowering
from lanewise.marks import labels, units
from lanewise.marks.labelled import Marks, has_marks, marks_of
from lanewise.native import builtins
from lanewise.native.cache import Handler
from lanewise.native.function import Function
from lanewise.native.records import KEPT_ENTRIES
from lanewise.runtime.call import Call


def checker(function: Function, out: object, args: tuple[object, ...]) -> Handler | None:
    """A handler that takes over the calls in which there are marks to check."""
    named = {**dict(enumerate(args)), units.OUT: out}
    marked = [at for at, arg in named.items() if has_marks(arg)]
    if not marked or (len(marked) == 1 and not _needs_radians(function, args, marked)):
        return None
    for at in marked:
        NUMPY.spec(named[at], "out" if at == units.OUT else function.name_of(at))
    known: dict[Hashable, tuple[Meetings, Graph, units.Demands]] = {}

    def checked(out: Any, *given: Any) -> object:
        marks = {at: marks_of(out if at == units.OUT else given[at]) for at in marked}
        plain = tuple([np.asarray(x) if at in marks else x for at, x in enumerate(given)])
        signature = (builtins().keys(None, *plain) or (object(),))[0]
        key = signature, *[(bool(each.axes), each.unit is None) for each in marks.values()]
        if len(known) >= KEPT_ENTRIES:
            known.clear()
        needs = known.get(key) or known.setdefault(key, _needs(function, plain, marks))
        meetings, graph, demands = needs
        if demands.reads_exponents:
            demands = _demands(graph, plain, marks)
        units.check(function, demands, marks)
        labels.check(function, meetings, marks)
        if units.OUT not in marks:
            return function.call(out, *plain)
        function.call(np.asarray(out), *plain)
        return out

    return checked


def _needs_radians(function: Function, args: tuple[object, ...], marked: list[int]) -> bool:
    """That is all that can be asked of one array's marks. Other functions derive from these."""
    if function.private:
        return False
    return bool(units.demands_of(function.graph(args), args, marked).radians)


def _needs(
    function: Function, args: tuple[object, ...], marks: dict[int, Marks]
) -> tuple[Meetings, Graph, units.Demands]:
    call = Call(function, None, args)
    graph = function.graph(call.args)
    lowering = Lowering(call.device, is_lazy=call.library.lazy)
    labelled = [at for at, each in marks.items() if each.axes]
    meetings = labels.meetings_in(graph, call.args, labelled, lowering)
    return meetings, graph, _demands(graph, args, marks)


def _demands(graph: Graph, args: tuple[object, ...], marks: dict[int, Marks]) -> units.Demands:
    with_units = [at for at, each in marks.items() if each.unit is not None]
    return units.demands_of(graph, args, with_units)

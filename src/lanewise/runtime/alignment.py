"""Kernels pair elements by position, so labels and units must agree where a call combines them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import AxisOfArgument, Extent
from lanewise.graph.graph import Graph
from lanewise.graph.op import Op
from lanewise.runtime.adapters import NUMPY
from lanewise.runtime.cache import KEPT_ENTRIES, Handler
from lanewise.runtime.call import Call, Lowered
from lanewise.runtime.function import Function
from lanewise.runtime.labelled import AxisLabels, Marks, has_marks, marks_of
from lanewise.targets.cpu.native import builtins

# The operands of these must be in one unit. Other ops, such as multiply, may take any.
_COMPARE_UNITS = {
    *("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"),
    *("isclose", "allclose", "array_equal", "atan2", "floor_divide", "logaddexp"),
    "searchsorted",
}
# So must the operands of these, whose result is in that unit too.
_KEEP_UNITS = {
    *("add", "subtract", "minimum", "maximum", "clip", "where", "negative", "abs", "cast"),
    *("copy", "flip", "transpose", "slice", "permuted", "gather", "scatter", "index_add"),
    *("concat", "stack", "roll", "pad", "diff", "take_along_axis", "reshape"),
    *("average", "nan_to_num", "cumsum", "cummin", "cummax", "sort", "topk"),
    *("median", "nanmedian", "quantile", "nanquantile"),
    *("stop_gradient", "hypot", "remainder", "nextafter", "floor", "ceil", "trunc", "round"),
    *("sum", "mean", "std", "min", "max", "nansum", "nanmean", "nanstd", "nanmin", "nanmax"),
}


_WITHOUT_UNITS = "condition", "where", "weights", "q"


class _Meetings(NamedTuple):
    axes: set[tuple[AxisOfArgument, AxisOfArgument]]
    units: set[tuple[int, int]]  # the positions of two arguments


def checker(function: Function, args: tuple[Any, ...]) -> Handler | None:
    """A handler that takes over the calls in which several arrays have marks."""
    marked = [at for at, arg in enumerate(args) if has_marks(arg)]
    if len(marked) < 2:
        return None
    for at in marked:
        NUMPY.spec(args[at], function.name_of(at))
    known: dict[Hashable, _Meetings] = {}

    def checked(out: Any, *given: Any) -> Any:
        marks = {at: marks_of(given[at]) for at in marked}
        plain = tuple([np.asarray(x) if at in marks else x for at, x in enumerate(given)])
        key = (builtins().keys(None, *plain) or (object(),))[0]
        if len(known) >= KEPT_ENTRIES:
            known.clear()
        meetings = known.get(key) or known.setdefault(key, _meetings(function, plain, marked))
        _check(function, meetings, marks)
        return function.call(out, *plain)

    return checked


def _meetings(function: Function, args: tuple[Any, ...], marked: Sequence[int]) -> _Meetings:
    """The rules run on extents that note which others they are lined up with."""
    call, meetings = Call(function, None, args), _Meetings(set(), set())
    for at in marked:
        spec = call.inputs[at].spec
        shape = tuple(
            Extent(n, {AxisOfArgument(at, axis, (0, 1, n))}, meetings.axes)
            for axis, n in enumerate(spec.shape)
        )
        call.inputs[at] = call.inputs[at]._replace(spec=spec._replace(shape=shape))
    graph = function.graph(call.args)
    Lowered(call, graph)
    _follow_units(graph, [_InUnitOf([at] * (at in marked)) for at in range(len(args))], meetings)
    return meetings


class _InUnitOf(frozenset[int]):
    """A value, as the arguments whose unit it has."""

    def __getitem__(self, _item: int) -> _InUnitOf:
        return self


def _follow_units(graph: Graph, given: Sequence[_InUnitOf], meetings: _Meetings) -> None:
    def apply(op: Op, args: list[Any]) -> _InUnitOf:
        sources: set[int] = set()
        name = op.title or op.name
        if name in _COMPARE_UNITS or name in _KEEP_UNITS:
            for position, arg in enumerate(args):
                each = op.parameter(position)
                if type(arg) is _InUnitOf and not (each.is_index or each.name in _WITHOUT_UNITS):
                    sources |= arg
        meetings.units.update(combinations(sorted(sources), 2))
        return _InUnitOf(sources if name in _KEEP_UNITS else ())

    graph.evaluate(given, apply)


def _check(function: Function, meetings: _Meetings, marks: dict[int, Marks]) -> None:
    for first, second in sorted(meetings.units):
        a, b = marks[first].unit, marks[second].unit
        if a is not None and b is not None and not a == b:
            raise InvalidArgumentError(
                f"{function.name_of(first)} is in {a} but {function.name_of(second)} is in {b}; "
                "units are not converted, so bring both to one unit first"
            )
    for (first, i, part), (second, j, other_part) in sorted(meetings.axes):
        left, right = marks[first].axes, marks[second].axes
        if first != second and left and right and not _agree(left[i], right[j]):
            if len(left) == len(right) and all(map(_agree, left, right)):
                continue  # the function itself has moved an axis
            if _agree(_part_of(left[i], *part), _part_of(right[j], *other_part)):
                continue
            raise InvalidArgumentError(
                f"axis {i} of {function.name_of(first)} ({_shown(left[i])}) meets axis {j} of "
                f"{function.name_of(second)} ({_shown(right[j])}), and their labels disagree; "
                "align them first, or pass their to_numpy() to pair elements by position"
            )


def _agree(a: AxisLabels, b: AxisLabels) -> bool:
    same_name = a.name is None or b.name is None or a.name == b.name
    if not same_name or a.ticks is None or b.ticks is None:
        return same_name
    # pandas tells a nullable index from a plain one with the same labels.
    return bool(a.ticks.equals(b.ticks) or a.ticks.astype(object).equals(b.ticks.astype(object)))


def _part_of(labels: AxisLabels, first: int, step: int, length: int) -> AxisLabels:
    ticks = labels.ticks
    return labels if ticks is None else labels._replace(ticks=ticks[first::step][:length])


def _shown(labels: AxisLabels) -> str:
    parts = [] if labels.name is None else [f"dimension {labels.name!r}"]
    if labels.ticks is not None:
        listed = [*map(repr, labels.ticks[:5].tolist()), *["..."] * (len(labels.ticks) > 5)]
        parts.append(f"index [{', '.join(listed)}]")
    return ", ".join(parts)

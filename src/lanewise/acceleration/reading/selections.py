"""`x[mask]`, whose length depends on values.

An elementwise step on a selection is done on the whole arrays, a reduction skips by the mask, and
`x[mask] = f(y[mask])` is a `where`. Anything else needs its elements gathered, and so its count.
That is known if the mask is in memory. If not, the region ends where the mask is stored.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TypeGuard, cast

import numpy as np

from lanewise.acceleration.reading.context import Reading
from lanewise.acceleration.reading.memory import check_native
from lanewise.acceleration.reading.script import Stop
from lanewise.acceleration.reading.shortcuts import SPARSE
from lanewise.acceleration.reading.steps import (
    IN_PLACE,
    Call,
    array_of,
    heed_warnings,
    note,
    step,
    translating,
)
from lanewise.acceleration.reading.trials import memory_order
from lanewise.acceleration.reading.values import Args, Array, Options, Selection, Value
from lanewise.core.formula import MOST
from lanewise.core.sizes import Size, identity
from lanewise.graph.graph import RESULT, Node, Ref
from lanewise.graph.stand_ins import StandIn
from lanewise.ops.checks import within
from lanewise.ops.elementwise import where
from lanewise.ops.statistics import count_nonzero
from lanewise.translation.operands import written
from lanewise.translation.reductions import OF_SELECTIONS, of_selection
from lanewise.translation.table import TABLE, Cost

_MOST_BLIND_STEPS = 4  # on a selection that has not been counted
_LEAST_WASTED = 1 << 15  # elements; fewer take less time than the end of a region does
_ALSO_BLIND = "clip", "conj"
_DEEPEST = 6  # steps of two masks that are compared


def selected(reading: Reading, x: Array, mask: Array) -> Selection:
    check_native(x)
    memory, host, count = reading.memory, mask.base.host, None
    selection = Selection(memory.new(memory.read(x)), memory.read(mask), None)
    if host and not (mask.view or mask.base.is_changed):
        Call(reading, operator.getitem, (x, mask), {}).check_shortcut()
        count = reading.script.call(operator.index, reading.script.call(np.count_nonzero, host))
        selection.count = reading.arguments.size(count)
        if selection.count * round(1 / SPARSE) < math.prod(mask.shape):
            raise Stop("its mask is sparse")
    note(reading, operator.getitem, [x, mask], Cost.ELEMENTWISE)
    return selection


def rows_of(reading: Reading, x: Array, mask: Array) -> Selection | None:
    """For a mask over fewer axes. None if the rows are better gathered by their places."""
    is_in_c_order = memory_order(x.layout.strides) == tuple(range(x.ndim))
    if mask.base.host and not (mask.view or mask.base.is_changed):
        return None
    return selected(reading, x, mask) if is_in_c_order else None


def view_of(reading: Reading, selection: Selection, shown: StandIn) -> Selection:
    """What a view of its rows has, where `shown` is the same view of the whole."""
    selection.is_shared = True
    whole, steps = reading.memory.new(shown), selection.steps
    return Selection(whole, selection.mask, selection.count, None, steps, True, is_a_view=True)


def is_selected_by(value: Value, reading: Reading, x: Array, mask: Array) -> TypeGuard[Selection]:
    """Whether it was worked out from a selection by the same mask, and has rows as `x` has."""
    if not isinstance(value, Selection) or value.gathered or value.whole.ndim != x.ndim:
        return False
    return _are_equal(reading.memory.recording.nodes, reading.memory.read(mask).ref, value.mask.ref)


def assign_selected(reading: Reading, x: Array, mask: Array, values: Selection) -> None:
    memory = reading.memory
    heed_warnings(reading, operator.setitem, Cost.ELEMENTWISE)
    old = memory.read(x)
    memory.write(
        x, where(values.spread_mask, cast(StandIn, written(memory.read(values.whole), old)), old)
    )
    note(reading, operator.setitem, [mask, x], Cost.ELEMENTWISE)


def on_selections(
    reading: Reading, function: Callable[..., object], args: Args, options: Options
) -> Value | None:
    """The call's result, if it has selections among its arguments and need not gather them."""
    selections = [each for each in args if isinstance(each, Selection)]
    if not selections or options or any(each.gathered for each in selections):
        return None
    record, first, nodes = TABLE[function], selections[0], reading.memory.recording.nodes
    if record.name in OF_SELECTIONS and len(args) == 1:
        return _reduced(reading, function, first)
    is_ufunc = (
        record.op or record.is_transcendental or function in IN_PLACE or record.name in _ALSO_BLIND
    )
    steps = 1 + sum(each.steps for each in selections)
    is_costly = record.is_transcendental or steps > _MOST_BLIND_STEPS
    # It may select very little.
    is_wasteful = (
        is_costly and first.count is None and math.prod(first.whole.shape) >= _LEAST_WASTED
    )
    if record.cost is not Cost.ELEMENTWISE or not is_ufunc or is_wasteful:
        return None
    if not all(_are_equal(nodes, first.mask.ref, each.mask.ref) for each in selections):
        return None
    if any(each.ndim != first.ndim for each in selections) or (
        first.is_shared and function in IN_PLACE
    ):
        return None
    others = [each for each in args if not isinstance(each, Selection)]
    with translating(function):
        if not all(
            reading.is_number(x)
            or reading.kind(x) is type(None)
            or array_of(reading, x).ndim < first.ndim
            for x in others
        ):
            return None
    wholes = tuple(x.whole if isinstance(x, Selection) else x for x in args)
    if function not in IN_PLACE:
        return Selection(
            cast(Array, step(reading, function, wholes, {})), first.mask, first.count, None, steps
        )
    if args[0] is not first:
        return None
    step(reading, function, wholes, {}, target=first.whole)
    first.steps = steps
    return first


def _reduced(reading: Reading, function: Callable[..., object], selection: Selection) -> Array:
    name, memory = TABLE[function].name, reading.memory
    heed_warnings(reading, function, Cost.PASS)
    with translating(function):
        if name in ("min", "max") and selection.count is None:  # NumPy raises if there is none
            within.call(None, count_nonzero(selection.mask), ("the count", 1, MOST, "", False))
        result = cast(
            StandIn, of_selection(name, memory.read(selection.whole), selection.spread_mask)
        )
        scalar = memory.new(result, scalar=result.dtype.type)
    note(reading, function, [selection.whole, scalar], Cost.PASS)
    return scalar


def _are_equal(nodes: list[Node], a: object, b: object, depth: int = _DEEPEST) -> bool:
    """Whether two arguments of nodes are worked out in the same way."""
    if isinstance(a, Size) or isinstance(b, Size):
        return identity(cast(int, a)) == identity(cast(int, b))
    if type(a) is not type(b):
        return False
    if type(a) is Ref and type(b) is Ref and a != b:
        if not (depth and a.scope == b.scope == RESULT and a.item == b.item):
            return False
        first, second = nodes[a.number], nodes[b.number]
        return first.op is second.op and _are_equal(nodes, first.args, second.args, depth - 1)
    if type(a) is tuple and type(b) is tuple:
        return len(a) == len(b) and all(
            _are_equal(nodes, *x, depth) for x in zip(a, b, strict=True)
        )
    return a is b or (isinstance(a, Ref | int | float | complex) and repr(a) == repr(b))

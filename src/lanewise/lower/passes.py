"""Which loops can share one pass over memory, and the loop that they then make."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.core.shapes import common_order
from lanewise.ir.loops import Loop, MapLoop, ReduceLoop, SegmentLoop, Store
from lanewise.ir.reducer import product
from lanewise.lower.rewrites import bound


def can_share(first: Loop, second: Loop) -> bool:
    if isinstance(first, ReduceLoop) and isinstance(second, ReduceLoop):
        return (first.axes, first.shape) == (second.axes, second.shape)
    if isinstance(first, MapLoop) and isinstance(second, MapLoop):
        return first.shape == second.shape and _order_of(first) == _order_of(second)
    if isinstance(first, SegmentLoop) and isinstance(second, SegmentLoop):
        return (
            first.keys.key is second.keys.key
            and (first.row, first.groups) == (second.row, second.groups)
            and all(map(_is_exact, (first, second)))
        )
    return False


def _is_exact(loop: SegmentLoop) -> bool:
    """A larger state may get another strategy, which would change the bits of a float."""
    return not (loop.in_place or any(word.dtype.is_float for word in loop.reducer.state))


def _order_of(loop: MapLoop) -> tuple[int, ...]:
    return common_order(loop.shape, [loop.stores[0].target.strides])


def merged(loops: Sequence[Loop]) -> Loop:
    if len(loops) == 1:
        return loops[0]
    maps = [loop for loop in loops if isinstance(loop, MapLoop)]
    if maps:
        return replace(maps[0], stores=tuple(store for loop in maps for store in loop.stores))
    reductions = [loop for loop in loops if isinstance(loop, ReduceLoop | SegmentLoop)]
    reducer = product(*(loop.reducer for loop in reductions))
    words = iter(reducer.state)
    stores: list[Store] = []
    for loop in reductions:
        renamed = {word: next(words) for word in loop.reducer.state}
        stores += bound(loop.stores, renamed)
    inputs = tuple(value for loop in reductions for value in loop.inputs)
    return replace(reductions[0], reducer=reducer, inputs=inputs, stores=tuple(stores))

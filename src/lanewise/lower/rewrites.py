"""Changes to loops that every target wants. Which strategy to use stays each target's choice."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, zip_longest
from typing import Any, TypeVar

from lanewise.core.dtypes import BOOL, INT32, INT64, UNSIGNED
from lanewise.core.shapes import Shape, dense_strides
from lanewise.core.sizes import smaller
from lanewise.ir.expr import (
    Access,
    Buffer,
    Expr,
    const,
    load,
    loads,
    move,
    scalar,
    select,
    substitute,
    walk,
)
from lanewise.ir.loops import (
    GROUP_SIZE,
    GROUP_TOUCHED,
    CheckLoop,
    Loop,
    MapLoop,
    OrderLoop,
    ReduceLoop,
    ScatterLoop,
    SegmentLoop,
    SortLoop,
    Store,
    buffers_loaded,
    expressions_of,
    key_dtype,
)
from lanewise.ir.reducer import Reducer, Values, define, product

NO_FAULT = const(False, BOOL)


def without_repeated_checks(loops: Sequence[Loop]) -> list[Loop]:
    """Each index is checked once. A check is a pass over it, and on a device a wait too."""
    kept: list[Loop] = []
    checked: set[Expr] = set()
    for loop, following in zip_longest(loops, loops[1:]):
        if isinstance(loop, CheckLoop):
            # A segment loop checks all its keys before it stores anything.
            if isinstance(following, SegmentLoop) and following.keys.fault is loop.fault:
                continue
            is_new = loop.fault not in checked
            checked.add(loop.fault)
            if kept and isinstance(last := kept[-1], CheckLoop) and last.shape == loop.shape:
                kept[-1] = replace(last, fault=last.fault | loop.fault) if is_new else last
                continue
        elif isinstance(loop, ScatterLoop | SegmentLoop | SortLoop) and loop.keys.fault in checked:
            loop = replace(loop, keys=replace(loop.keys, fault=NO_FAULT))
        kept.append(loop)
    return kept


def partial_states(reducer: Reducer, kept: Shape, parts: int, parts_last: bool) -> list[Access]:
    """Scratch for each word of the states of a reduction that is cut in parts.

    The accesses are over `(*kept, parts)`. With `parts_last`, a result's parts lie side by side.
    """
    shape, axes = (*kept, parts), range(len(kept))
    order = [*axes, len(kept)] if parts_last else [len(kept), *axes]
    sizes = (word.dtype.size for word in reducer.state)
    return [Access(Buffer(math.prod(shape) * n), 0, dense_strides(shape, n, order)) for n in sizes]


def merging_parts(
    reducer: Reducer, states: Sequence[Access], shape: Shape, stores: Sequence[Store]
) -> ReduceLoop:
    """The loop that merges `partial_states` over `(*kept, parts)`, into stores over `kept`."""
    last = len(shape) - 1
    inputs = tuple(load(x, word.dtype) for x, word in zip(states, reducer.state, strict=True))
    _, stores = relocated((), stores, lambda access: with_axis(access, last))
    return ReduceLoop(shape, (last,), reducer.of_states, inputs, stores)


def with_group_sizes(stores: Sequence[Store], sizes: Expr) -> tuple[Store, ...]:
    """A segment loop's stores, given each group's number of rows."""
    return bound(stores, {GROUP_SIZE: sizes.convert(INT64), GROUP_TOUCHED: sizes > 0})


def with_group_counter(loop: SegmentLoop) -> SegmentLoop:
    """Read GROUP_SIZE and GROUP_TOUCHED from the state, adding a count to it if need be."""
    reducer, used = loop.reducer, set(walk(store.value for store in loop.stores))
    if GROUP_SIZE in used or (GROUP_TOUCHED in used and not reducer.leaves_mark):
        zero = const(0, INT32 if loop.keys.count <= INT32.max else INT64)
        counter = define([], (zero,), lambda a, b: (a[0] + b[0],), step=lambda n, _: (n[0] + 1,))
        reducer = product(reducer, counter)
        return replace(
            loop, reducer=reducer, stores=with_group_sizes(loop.stores, reducer.state[-1])
        )
    if GROUP_TOUCHED not in used:
        return loop
    bits = reducer.state[0].bitcast(UNSIGNED[reducer.state[0].dtype.size])
    return replace(
        loop, stores=bound(loop.stores, {GROUP_TOUCHED: bits.ne(reducer.identity[0].attr)})
    )


def filled_first(loop: SegmentLoop) -> tuple[MapLoop, SegmentLoop] | None:
    """For keys that have been checked: give every group an empty one's result, and then visit
    only the others. None if the stores need what their targets held."""
    read = buffers_loaded(store.value for store in loop.stores)
    if any(store.target.buffer in read for store in loop.stores):
        return None
    untouched = dict(zip(loop.reducer.state, loop.reducer.identity, strict=True))
    empty = bound(with_group_sizes(loop.stores, const(0, INT64)), untouched)
    rest = replace(loop, keys=replace(loop.keys, fault=NO_FAULT), in_place=True)
    return MapLoop((loop.keys.size, *loop.row), empty), rest


def operand_bytes(loop: SegmentLoop) -> int:
    """What the loop reads and writes, with which its scratch should keep in proportion."""
    keys, row = loop.keys, math.prod(loop.row)
    key, inputs = (sum(x.dtype.size for x in loads(roots)) for roots in ([keys.key], loop.inputs))
    values = [store.value for store in loop.stores]
    results = sum(x.dtype.size for x in (*values, *loads(values)))
    return keys.count * (key + row * inputs) + keys.size * row * results


def in_slabs(loop: SegmentLoop, count: int) -> list[SegmentLoop]:
    """Loops that each give a part of the results, cut along the row if it is long enough."""
    if count == 1:
        return [loop]
    shape = (loop.keys.size, *loop.row)
    axis = next((each for each in range(1, len(shape)) if shape[each] >= 4 * count), 0)
    count = int(smaller(count, shape[axis]))
    ends = [shape[axis] * number // count for number in range(count + 1)]
    first, *others = (_slab(loop, axis, start, stop - start) for start, stop in pairwise(ends))
    return [first, *(replace(x, keys=replace(x.keys, fault=NO_FAULT)) for x in others)]


def _slab(loop: SegmentLoop, axis: int, start: int, extent: int) -> SegmentLoop:
    def shifted(access: Access) -> Access:
        return access._replace(offset=access.offset + start * access.strides[axis])

    inputs, stores = relocated(loop.inputs, loop.stores, shifted)
    if axis:
        row = (*loop.row[: axis - 1], extent, *loop.row[axis:])
        return replace(loop, row=row, inputs=inputs, stores=stores)
    dtype = loop.keys.key.dtype
    key, skipped = loop.keys.key - scalar(start, dtype), scalar(extent, dtype)
    key = select((key >= 0) & (key < skipped), key, skipped).convert(
        key_dtype(loop.keys.count, extent)
    )
    return replace(loop, keys=replace(loop.keys, size=extent, key=key), stores=stores, groups=None)


def bound(stores: Sequence[Store], values: Mapping[Expr, Expr]) -> tuple[Store, ...]:
    """The stores, with these values for their variables."""
    return tuple(Store(target, *substitute([value], values)) for target, value in stores)


def relocated(
    values: Sequence[Expr], stores: Sequence[Store], change: Callable[[Access], Access]
) -> tuple[tuple[Expr, ...], tuple[Store, ...]]:
    """The values and stores with `change` made to every access."""
    moved = move([*values, *(store.value for store in stores)], change)
    results = zip(stores, moved[len(values) :], strict=True)
    return moved[: len(values)], tuple(
        Store(change(store.target), value) for store, value in results
    )


def permuted(access: Access, order: Sequence[int]) -> Access:
    return access._replace(strides=tuple(access.strides[axis] for axis in order))


def with_axis(access: Access, place: int, stride: int = 0) -> Access:
    return access._replace(strides=(*access.strides[:place], stride, *access.strides[place:]))


Dense = TypeVar("Dense", bound=MapLoop | ReduceLoop | OrderLoop)


def rewritten(loop: Dense, change: Callable[[Sequence[Expr]], Values]) -> Dense:
    """The loop with `change` made to its expressions."""
    values = change(expressions_of(loop))
    stores = tuple(Store(old.target, new) for old, new in zip(loop.stores, values, strict=False))
    inputs: dict[str, Any] = {} if isinstance(loop, MapLoop) else {"inputs": values[len(stores) :]}
    return replace(loop, stores=stores, **inputs)


def over(loop: Dense, shape: Shape, change: Callable[[Access], Access]) -> Dense:
    """The loop over another shape, with `change` made to every access."""
    loop = rewritten(loop, lambda values: move(values, change))
    stores = tuple(Store(change(target), value) for target, value in loop.stores)
    return replace(loop, shape=shape, stores=stores)


def restricted(loop: Dense, axis: int, start: int, extent: int) -> Dense:
    shape = (*loop.shape[:axis], extent, *loop.shape[axis + 1 :])
    return over(loop, shape, lambda a: a._replace(offset=a.offset + start * a.strides[axis]))

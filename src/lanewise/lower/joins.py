"""Folds a concatenation into the loop that reads it, by cutting that loop at the seams.

Note [Joins]
With `p = concat([a[:1], a])`, the loop for `p[1:] - p[:-1]` reads `p` twice. The first load lies
wholly in `a`, and the second crosses the seam after one step. So there are two loops, for
`a[:1] - a[:1]` and for `a[1:] - a[:-1]`, and `p` is never stored. Likewise a stencil on a padded
array is one loop over the interior and a few thin ones. A loop that cannot be cut reads the
concatenation from memory.

Cuts must not compound. A stencil of a stencil would cut each piece again for every load, so a join
whose parts read other joins in several places is stored, and its readers start afresh.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

from lanewise.core.sizes import larger, smaller
from lanewise.core.slicing import Window
from lanewise.core.spec import ArraySpec
from lanewise.ir.expr import Access, Buffer, Expr, loads, substitute
from lanewise.ir.loops import Loop, MapLoop, ReduceLoop, Store, expressions_of
from lanewise.ir.routines import is_costly
from lanewise.lower.nest import ceil_div
from lanewise.lower.rewrites import bound, merging_parts, partial_states, restricted, rewritten
from lanewise.lower.values import Value

_MOST_PIECES = 32  # each may need a kernel of its own
_MOST_STEPS = 128  # of the parts' own, counted again for each load that they replace


class Join(NamedTuple):
    """An array in C order that is `parts` end to end along `axis`."""

    spec: ArraySpec
    axis: int
    parts: Sequence[Value]
    #: The parts, counting each join within them by its own. None if it must be stored.
    pieces: int | None


Joins = Mapping[Buffer | None, Join]


def join_of(spec: ArraySpec, axis: int, parts: Sequence[Value], joins: Joins) -> Join:
    inner = [[join.pieces or 1 for _, join in _foldable([x.expr], joins)] for x in parts]
    pieces = sum(max(counts, default=1) for counts in inner)
    compounds = any(counts[1:] for counts in inner) or pieces > max(len(parts), _MOST_PIECES)
    return Join(spec, axis, parts, None if compounds else pieces)


def _foldable(roots: Sequence[Expr], joins: Joins) -> list[tuple[Expr, Join]]:
    """Each load of a join that need not be stored."""
    found = ((node, joins.get(node.attr.buffer)) for node in loads(roots))
    return [(node, join) for node, join in found if join and join.pieces]


def folded(loops: Sequence[Loop], joins: Joins) -> list[Loop]:
    return [piece for loop in loops for piece in _folded(loop, joins)]


def _folded(loop: Loop, joins: Joins) -> list[Loop]:
    if not isinstance(loop, MapLoop | ReduceLoop):
        return [loop]
    read = [join for _, join in _foldable(expressions_of(loop), joins)]
    is_repeated = len(set(map(id, read))) < len(read)
    if sum(max(len(part.steps) for part in join.parts) for join in read) > _MOST_STEPS or (
        is_repeated and is_costly(part.expr for join in read for part in join.parts)
    ):
        return [loop]
    pieces: list[Loop] = []
    for piece in _pieces(loop, joins):
        pieces.append(replace(piece, continues=loop.continues or bool(pieces)))
        if len(pieces) > _MOST_PIECES:
            return [loop]
    return pieces


def _pieces(loop: MapLoop | ReduceLoop, joins: Joins) -> Iterator[MapLoop | ReduceLoop]:
    within: dict[Expr, Expr] = {}  # what stands for each load that lies in one part
    for node, join in _foldable(expressions_of(loop), joins):
        if window := _window(node.attr, loop, join):
            axis, stretches = _stretches(loop, join, window)
            if axis is not None and stretches[1:]:
                for piece in _cut(loop, axis, stretches):
                    yield from _pieces(piece, joins)
                return
            within[node] = (
                stretches[0].part.through(window._replace(starts=stretches[0].starts)).expr
            )
    if within:
        yield from _pieces(rewritten(loop, partial(substitute, leaves=within)), joins)
        return
    if isinstance(loop, ReduceLoop) and math.prod(loop.shape[axis] for axis in loop.axes) == 1:
        state = loop.reducer.alone(loop.inputs)
        loop = MapLoop(
            loop.shape, bound(loop.stores, dict(zip(loop.reducer.state, state, strict=True)))
        )
    yield loop


def _window(access: Access, loop: MapLoop | ReduceLoop, join: Join) -> Window | None:
    """The access as a view of the join. None unless at most one axis crosses the seams."""
    shape, strides = join.spec.shape, join.spec.strides
    starts = [access.offset // step % extent for extent, step in zip(shape, strides, strict=True)]
    sources, steps = list[int | None](), []
    lows, highs = list(starts), list(starts)
    for extent, stride in zip(loop.shape, access.strides, strict=True):
        source = None
        if extent != 1 and stride:
            source = next(axis for axis, step in enumerate(strides) if step <= abs(stride))
            if stride % strides[source]:
                return None
            reach = stride // strides[source] * (extent - 1)
            (highs if stride > 0 else lows)[source] += reach
        sources.append(source)
        steps.append(0 if source is None else stride // strides[source])
    stays = all(low >= 0 for low in lows) and all(map(lambda h, n: h < n, highs, shape))
    # A small array that the loop repeats is better read from memory.
    is_repeated = math.prod(loop.shape) > join.spec.size
    if access.jumps or is_repeated or sources.count(join.axis) > 1 or not stays:
        return None
    return Window(loop.shape, sources, steps, starts)


class _Stretch(NamedTuple):
    """The steps of a loop along one axis at which a load reads one part, from `starts` in that."""

    first: int
    length: int
    part: Value
    starts: Sequence[int]


def _stretches(
    loop: MapLoop | ReduceLoop, join: Join, window: Window
) -> tuple[int | None, list[_Stretch]]:
    """The axis of the loop that crosses the seams, and a stretch for each part that it reaches."""
    axis = window.sources.index(join.axis) if join.axis in window.sources else None
    found, starts = [], list(window.starts)
    for part in join.parts:
        at, length = starts[join.axis], part.shape[join.axis]
        if axis is None:
            first, count = 0, int(0 <= at < length)
        else:
            step = (window.steps or ())[axis]
            ahead = -at if step > 0 else at - length + 1
            first = larger(ceil_div(ahead, abs(step)), 0)
            count = smaller(ceil_div(ahead + length, abs(step)), loop.shape[axis]) - first
        if count > 0:
            found.append(_Stretch(first, count, part, tuple(starts)))
        starts[join.axis] -= length
    return axis, found


def _cut(
    loop: MapLoop | ReduceLoop, axis: int, stretches: Sequence[_Stretch]
) -> Sequence[MapLoop | ReduceLoop]:
    pieces = [restricted(loop, axis, each.first, each.length) for each in stretches]
    if isinstance(loop, ReduceLoop) and axis in loop.axes:
        return _merged(loop, cast(list[ReduceLoop], pieces))
    return pieces


def _merged(loop: ReduceLoop, pieces: Sequence[ReduceLoop]) -> list[ReduceLoop]:
    """Each piece leaves its states, and one more loop merges them."""
    reducer, rank = loop.reducer, len(loop.shape)
    kept = tuple(1 if axis in loop.axes else extent for axis, extent in enumerate(loop.shape))
    states = partial_states(reducer, kept, len(pieces), parts_last=False)

    def stores_of_part(number: int) -> Iterator[Store]:
        for state, word in zip(states, reducer.state, strict=True):
            strides = tuple(0 if axis in loop.axes else state.strides[axis] for axis in range(rank))
            yield Store(Access(state.buffer, number * state.strides[-1], strides), word)

    merge = merging_parts(reducer, states, (*kept, len(pieces)), loop.stores)
    return [*(replace(x, stores=tuple(stores_of_part(n))) for n, x in enumerate(pieces)), merge]

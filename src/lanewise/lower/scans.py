"""From a ScanLoop to `Lines`, which are short enough for one lane or thread to walk.

A long line is cut in pieces, and each starts from the merged totals of those before it.

Note [Windows]
Windows go in blocks, after van Herk: each is a suffix of one block, the whole blocks between, and
a prefix of the block that it ends in. Nothing is subtracted, and any window costs the same.
With blocks of 4, the window of elements 2 to 10 merges the suffix 2 to 3, the total of 4 to 7, and
the prefix 8 to 10. The totals between are themselves a window over the blocks, and go the same way.

Here the axis that is scanned comes first. Every choice follows from lengths along it alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from lanewise.core.shapes import Shape, axis_first, common_order, dense_strides
from lanewise.core.sizes import smaller
from lanewise.ir.expr import Access, Buffer, load, loads, move
from lanewise.ir.loops import MapLoop, ReduceLoop, ScanLoop, Store
from lanewise.ir.reducer import Reducer, Values
from lanewise.lower.nest import ceil_div
from lanewise.lower.rewrites import bound, permuted, relocated, with_axis

_WRITTEN_OUT = 4  # a window up to this long is one expression

Stores = tuple[Store, ...]
Change = Callable[[Access], Access]


@dataclass(frozen=True)
class Lines:
    """Along axis 0, merge `carry` and the `inputs` so far, then store expressions of the state.

    With `earlier`, the state at step `i` takes in steps `i` to `reach` of those too.
    """

    shape: Shape
    reducer: Reducer  # all three are its states
    inputs: Values
    stores: Stores
    carry: Values
    earlier: Values = ()
    reach: int = 0


class Limits(NamedTuple):
    piece: int  # of a line that is over twice as long
    block: int  # of a window


Step = MapLoop | ReduceLoop | Lines


def _from(first: int, step: int = 1) -> Change:
    def change(access: Access) -> Access:
        stride, *others = access.strides
        offset = access.offset + first * stride
        return access._replace(offset=offset, strides=(stride * step, *others))

    return change


def _in_pieces(piece: int) -> Change:
    return lambda access: with_axis(access, 1, access.strides[0] * piece)


def _moved(stores: Stores, change: Change) -> Stores:
    return relocated((), stores, change)[1]


class _Elements(NamedTuple):
    reducer: Reducer
    inputs: Values
    are_states: bool = True

    def seen(self, change: Change) -> _Elements:
        return self._replace(inputs=move(self.inputs, change))

    @property
    def states(self) -> Values:
        return self.inputs if self.are_states else self.reducer.alone(self.inputs)


def in_lines(loop: ScanLoop, limits: Limits) -> list[Step]:
    order = axis_first(len(loop.shape), loop.axis)
    length, *kept = (loop.shape[axis] for axis in order)
    inputs, stores = relocated(loop.inputs, loop.stores, partial(permuted, order=order))
    before, after = smaller(loop.before, length - 1), smaller(loop.after, length - 1)
    source, plan = (
        _Elements(loop.reducer, inputs, False),
        _LineSteps(tuple(kept), loop.reducer, limits),
    )

    # Windows that reach the start, then the end, then neither, and then both.
    plan.growing(source, after, smaller(before + 1, length - after), stores)
    backward = _from(length - 1, -1)
    count = smaller(after, length - 1 - before)
    plan.growing(source.seen(backward), before, count, _moved(stores, backward))
    inner = length - 1 - before - after
    if inner > 0:
        width, rest = before + after + 1, _moved(stores, _from(before + 1))
        plan.sliding(source.seen(_from(1)), width, inner, rest)
    elif inner < 0:
        whole = move(plan.totals(source, 1, length).inputs, _from(0, 0))
        plan.map(-inner, whole, _moved(stores, _from(length - after)))
    return plan.steps


class _LineSteps:
    def __init__(self, kept: Shape, reducer: Reducer, limits: Limits) -> None:
        self._kept, self._merging, self._limits = kept, reducer.of_states, limits
        self.steps: list[Step] = []

    def map(self, count: int, states: Values, stores: Stores) -> None:
        named = dict(zip(self._merging.state, states, strict=True))
        self.steps.append(MapLoop((count, *self._kept), bound(stores, named)))

    def _scratch(self, count: int, like: _Elements) -> tuple[Stores, _Elements]:
        """A line of states, in the memory order of a source: how to write it, and to read it."""
        shape, words = (count, *self._kept), self._merging.state
        order = common_order(shape, [node.attr.strides for node in loads(like.inputs)])
        sizes = (word.dtype.size for word in words)
        places = [
            Access(Buffer(math.prod(shape) * n), 0, dense_strides(shape, n, order)) for n in sizes
        ]
        inputs = tuple(load(place, word.dtype) for place, word in zip(places, words, strict=True))
        return tuple(map(Store, places, words)), _Elements(self._merging, inputs)

    def totals(self, source: _Elements, count: int, piece: int) -> _Elements:
        """The state of each of the first `count` pieces."""
        if piece == 1:
            return _Elements(self._merging, source.states)
        stores, totals = self._scratch(count, source)
        reducer, inputs, _ = source.seen(_in_pieces(piece))
        stores = _moved(stores, partial(with_axis, place=0))
        self.steps.append(ReduceLoop((piece, count, *self._kept), (0,), reducer, inputs, stores))
        return totals

    def growing(self, source: _Elements, skipped: int, count: int, stores: Stores) -> None:
        """Result `i` takes in the elements up to `skipped + i`."""
        if count > 0:
            carry = self.totals(source, 1, skipped).inputs if skipped else self._merging.identity
            self._running(source.seen(_from(skipped)), count, move(carry, _from(0, 0)), stores)

    def _running(self, source: _Elements, count: int, carry: Values, stores: Stores) -> None:
        piece = self._limits.piece
        if count <= 2 * piece:
            shape = (count, *self._kept)
            self.steps.append(Lines(shape, self._merging, source.states, stores, carry))
            return
        earlier = (count - 1) // piece
        totals = self.totals(source, earlier, piece)
        saving, carries = self._scratch(earlier + 1, source)
        self.map(1, carry, saving)
        self._running(totals, earlier, carry, _moved(saving, _from(1)))
        self._walk(source.states, count, piece, carries.inputs, stores)

    def sliding(self, source: _Elements, width: int, count: int, stores: Stores) -> None:
        """Result `i` takes in the `width` elements from `i` on."""
        if width <= _WRITTEN_OUT:
            each = (source.seen(_from(shift)).states for shift in range(width))
            self.map(count, reduce(self._merging.merged, each), stores)
            return
        span = width - 1
        block = span // ceil_div(span, self._limits.block)
        between, reach = span // block - 1, block + span % block
        carries = self._merging.identity
        if between:
            blocks = ceil_div(count, block)
            totals = self.totals(source.seen(_from(reach)), blocks + between - 1, block)
            saving, (_, carries, _) = self._scratch(blocks, source)
            self.sliding(totals, between, blocks, saving)
        latest = source.seen(_from(span)).states
        self._walk(latest, count, block, carries, stores, source.states, reach)

    def _walk(
        self,
        inputs: Values,
        count: int,
        piece: int,
        carries: Values,
        stores: Stores,
        earlier: Values = (),
        reach: int = 0,
    ) -> None:
        """The whole pieces side by side, and then what is left. Each has its own carry."""
        for first, pieces, length in (0, count // piece, piece), (count // piece, 1, count % piece):
            if not (pieces and length):
                continue
            start, split = _from(first * piece), _in_pieces(piece)
            own, written = relocated(*relocated(inputs + earlier, stores, start), split)
            carry = move(move(carries, _from(first)), partial(with_axis, place=0))
            shape, words = (length, pieces, *self._kept), len(inputs)
            self.steps.append(
                Lines(shape, self._merging, own[:words], written, carry, own[words:], reach)
            )

"""Each kind of loop, as Dask arrays."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.core.dtypes import BOOL, INT64, UNSIGNED, DType
from lanewise.core.errors import InvalidArgumentError, KernelNotFoundError
from lanewise.core.shapes import Shape, dense_strides
from lanewise.core.spec import ArraySpec
from lanewise.interop.dask.graphs import (
    Chunks,
    Sizes,
    Tiling,
    build,
    common_chunks,
    pieces,
    route,
    tile_by_tile,
)
from lanewise.interop.dask.kernels import describe
from lanewise.interop.dask.views import Source, is_lazy, without_empty_chunks
from lanewise.ir.expr import Buffer, Expr, const, loads, move, select, variables, walk
from lanewise.ir.loops import (
    GROUP_SIZE,
    GROUP_TOUCHED,
    CheckLoop,
    Keys,
    Loop,
    MapLoop,
    ReduceLoop,
    ScatterLoop,
    SegmentLoop,
    Store,
)
from lanewise.ir.reducer import Reducer, Values, define, dtypes_of
from lanewise.runtime.call import Lowered

Operands = dict[Expr, Any]  # the array, of the loop's rank, that each leaf stands for
SMALL_CHUNK = 1 << 16  # elements; a result is not cut finer along its groups
_KEY = variables("key", [INT64])  # stands for keys that are in memory


class Builder:
    """Holds an array for each buffer: Dask's, or NumPy's if it depends on nothing lazy."""

    def __init__(
        self, lowered: Lowered, args: Sequence[Any], results: Mapping[Buffer, ArraySpec]
    ) -> None:
        call, host = lowered.call, lowered.lowering.host
        self._name = call.function.name
        self._bits = dict(zip(host.scalars.values(), host.words(args), strict=True))
        self._dtypes: dict[Buffer | None, DType] = {b: spec.dtype for b, spec in results.items()}
        self._joins, self._parts = lowered.lowering.joins, defaultdict[object, list[Any]](list)
        self._mapped: dict[Buffer | None, Expr] = {}  # what a map stored in each buffer
        self._spare: dict[int, Sizes] = {}  # how some input cuts an axis of each extent
        self.sources: dict[Buffer | None, Source] = {}
        for place, (_, spec, buffer) in call.inputs.items():
            if is_lazy(args[place]):
                array = without_empty_chunks(args[place])
                self._spare.update(zip(array.shape, array.chunks, strict=True) if spec.size else ())
            else:
                array = np.asarray(args[place])
            self.sources[buffer] = Source(array, spec.strides)

    def add(self, loop: Loop) -> None:
        if isinstance(loop, MapLoop):
            self._store(loop.shape, loop.stores, {})
            self._mapped.update((target.buffer, value) for target, value in loop.stores)
        elif isinstance(loop, ReduceLoop):
            states = self.reduce(loop.shape, loop.axes, loop.reducer, loop.inputs)
            self._store(states[loop.reducer.state[0]].shape, loop.stores, states)
        elif isinstance(loop, SegmentLoop):
            self._segment(loop)
        elif isinstance(loop, ScatterLoop):
            self._overwrite(loop)
        elif not isinstance(loop, CheckLoop):  # `run_lazily` checks every index
            raise _unsupported("sorting an index")

    def reduce(self, shape: Shape, axes: Shape, reducer: Reducer, inputs: Values) -> Operands:
        operands = self._operands(shape, inputs)
        tiling = Tiling.of(self._tiles(shape, operands), dict.fromkeys(axes, 1))
        return self._fold(operands, tiling, reducer, inputs)

    def _operands(self, shape: Shape, roots: Values) -> Operands:
        leaves = loads(roots)
        if any(leaf.attr.jumps for leaf in leaves):
            raise _unsupported("gathering by index")
        return {leaf: self.sources[leaf.attr.buffer].view(leaf.attr, shape) for leaf in leaves}

    def unflattened(self, shape: Shape, roots: Values) -> tuple[Shape, Values]:
        """A loop that runs through whole arrays as one line, over their own shape instead.

        Dask would have to shuffle them to make the line.
        """
        sources = [self.sources[x.attr.buffer] for x in loads(roots) if any(x.attr.strides)]
        whole, *others = {source.shape_in_memory() for source in sources} or {shape}
        if others or shape != (math.prod(whole),) or not any(is_lazy(s.array) for s in sources):
            return shape, roots
        return whole, move(roots, lambda a: a._replace(strides=dense_strides(whole, a.strides[0])))

    def _in_any_order(self, shape: Shape, roots: Values) -> Operands:
        """Operands whose rows agree with each other, for a loop that does not need their places."""
        whole, moved = self.unflattened(shape, roots)
        operands = self._operands(whole, moved)
        if whole == shape:
            return operands
        tiles = self._tiles(whole, operands)
        lines = (tile_by_tile(each, tiles) for each in operands.values())
        return dict(zip(loads(roots), lines, strict=True))

    def _tiles(self, shape: Shape, *operands: Operands) -> Chunks:
        return common_chunks(shape, [x for each in operands for x in each.values()], self._spare)

    def _map(
        self, shape: Shape, values: Values, states: Operands, dtypes: Sequence[DType] = ()
    ) -> Sequence[Any]:
        operands = self._operands(shape, values) | states
        kernel = describe(list(operands), values, self._bits, dtypes=dtypes)
        tiling = Tiling.of(self._tiles(shape, operands), {})
        return build(self._name, kernel, list(operands.values()), tiling)

    def _store(self, shape: Shape, stores: Sequence[Store], states: Operands) -> None:
        targets, values = zip(*stores, strict=True)
        dtypes = [self._dtypes.get(target.buffer, value.dtype) for target, value in stores]
        for target, array in zip(targets, self._map(shape, values, states, dtypes), strict=True):
            if join := self._joins.get(target.buffer):
                (parts := self._parts[target.buffer]).append(array)
                if len(parts) < len(join.parts):
                    continue
                array = np.concatenate(parts, join.axis)  # which Dask takes over
            self.sources[target.buffer] = Source(array, target.strides)

    def _fold(
        self,
        operands: Operands,
        tiling: Tiling,
        reducer: Reducer,
        inputs: Values,
        key: Values = (),
        tallies: Values = (),
    ) -> Operands:
        """Each word of the merged state as an array. `tallies` are the loop's facts on a group."""
        words = reducer.state + tallies
        others = variables("other", dtypes_of(words))
        pairs = zip(tallies, others[len(reducer.state) :], strict=True)
        merged = reducer.merge + tuple(a | b if a.dtype is BOOL else a + b for a, b in pairs)
        merge = describe(words + others, merged, self._bits)
        kernel = describe(
            list(operands), words, self._bits, reducer=reducer, inputs=inputs, key=key
        )
        arrays = build(self._name, kernel, list(operands.values()), tiling, merge)
        return dict(zip(words, arrays, strict=True))

    def _keys_in_memory(self, keys: Keys) -> Any:
        (array,) = self._map((keys.count,), (keys.key,), {})
        if is_lazy(array):
            raise InvalidArgumentError(
                "index is a Dask array, but it decides which chunks meet, so it must be in "
                "memory; call its compute() first"
            )
        return array

    def _segment(self, loop: SegmentLoop, keys: Any = None) -> None:
        """A tile's state spans one chunk of the result. With several, rows are sent to theirs."""
        shape, kept = (loop.keys.count, *loop.row), (loop.keys.size, *loop.row)
        values = tuple(store.value for store in loop.stores)
        key = move([loop.keys.key], lambda a: a._replace(strides=a.strides + (0,) * len(loop.row)))
        old = self._operands(kept, values)
        operands = (self._operands if old else self._in_any_order)(shape, key + loop.inputs)
        tiles, groups = self._tiles(shape, operands, old), kept[:1]
        if old or not any(is_lazy(operands[leaf]) for leaf in loads(key)):
            keys = self._keys_in_memory(loop.keys) if keys is None else keys
            most = max(*tiles[0], SMALL_CHUNK // math.prod(map(max, tiles[1:])))
            spanning = [each for each in old.values() if is_lazy(each) and len(each) == kept[0]]
            groups = common_chunks(groups, spanning, {kept[0]: pieces(kept[0], most)})[0]
        tiling = Tiling.of(tiles, {0: kept[0]})
        if keys is not None:
            rows = {leaf: operands[leaf] for leaf in loads(loop.inputs)}
            if len(groups) > 1 or kept[0] > max(tiles[0]):
                assert all(node.op != "position" for node in walk(loop.inputs)), "rows will move"
                order, keys, tiling = route(keys, groups, tiling)
                rows = {leaf: x[order] if len(x) > 1 else x for leaf, x in rows.items()}
            key, operands = _KEY, rows | {_KEY[0]: keys.reshape(-1, *(1,) * len(loop.row))}
        tallies = tuple(each for each in (GROUP_SIZE, GROUP_TOUCHED) if each in walk(values))
        states = self._fold(operands, tiling, loop.reducer, loop.inputs, key, tallies)
        self._store(kept, loop.stores, states)

    def _overwrite(self, loop: ScatterLoop) -> None:
        """With all but the last of equal keys skipped, a group is one row, and `or` yields it."""
        keys, (target, value) = self._keys_in_memory(loop.keys), loop.store
        distinct, from_end = np.unique(keys[::-1], return_index=True)
        winners = np.full_like(keys, loop.keys.size)
        winners[len(keys) - 1 - from_end] = distinct
        bits = value if value.dtype is BOOL else value.bitcast(UNSIGNED[value.dtype.size])
        union = define([bits.dtype], (const(0, bits.dtype),), lambda a, b: (a[0] | b[0],))
        new = union.state[0].bitcast(value.dtype)
        store = Store(target, select(GROUP_TOUCHED, new, self._mapped[target.buffer]))
        self._segment(SegmentLoop(loop.keys, loop.row, union, (bits,), (store,)), winners)


def _unsupported(what: str) -> KernelNotFoundError:
    return KernelNotFoundError(
        f"{what} is not supported on Dask arrays; use Dask's own indexing, or compute() them first"
    )

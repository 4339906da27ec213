"""Each kind of loop, as Dask arrays."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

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
from lanewise.interop.dask.kernels import describe, table_of
from lanewise.interop.dask.lines import Halos, spread_over_next, with_sizes
from lanewise.interop.dask.views import EitherArray, Source, is_lazy, sliced, without_empty_chunks
from lanewise.ir.expr import (
    Buffer,
    Expr,
    const,
    from_parts,
    loads,
    move,
    select,
    substitute,
    variables,
    walk,
)
from lanewise.ir.loops import (
    GROUP_SIZE,
    GROUP_TOUCHED,
    CheckLoop,
    Keys,
    Loop,
    MapLoop,
    OrderLoop,
    ReduceLoop,
    ScanLoop,
    ScatterLoop,
    SegmentLoop,
    Store,
)
from lanewise.ir.reducer import Reducer, Values, define, dtypes_of, product
from lanewise.runtime.call import Lowered
from lanewise.system.host_memory import Array

Operands = dict[Expr, EitherArray]  # the array, of the loop's rank, that each leaf stands for
SMALL_CHUNK = 1 << 16  # elements; a result is not cut finer along its groups
_LARGEST_TILE = 1 << 24  # elements, where we choose
_LARGEST_STATE = 1 << 34  # elements of one task's groups
_USUAL_CHUNKS, _MOST_CHUNKS = 1 << 10, 1 << 15  # of a result that is far larger than its inputs
_MOST_REPEATS = 256  # of the inputs' chunks, in a join of more chunks than that
(_RANK,) = variables("rank", [INT64])
_KEY = variables("key", [INT64])  # stands for keys that are in memory


class TaskBuilder:
    """Holds an array for each buffer: Dask's, or NumPy's if it depends on nothing lazy."""

    def __init__(
        self, lowered: Lowered, args: Sequence[object], results: Mapping[Buffer, ArraySpec]
    ) -> None:
        call, host = lowered.call, lowered.lowering.host
        self._name = call.function.name
        bits = dict(zip(host.scalars.values(), host.words(args), strict=True))
        self._describe = partial(describe, bits)
        self._dtypes: dict[Buffer | None, DType] = {b: spec.dtype for b, spec in results.items()}
        self._joins, self._parts = (
            lowered.lowering.joins,
            defaultdict[object, list[EitherArray]](list),
        )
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
        given = sum(_count_chunks(source.array) for source in self.sources.values())
        self._most_chunks = max(_MOST_CHUNKS, _MOST_REPEATS * given)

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
        elif isinstance(loop, ScanLoop):
            self._scan(loop)
        elif isinstance(loop, OrderLoop):
            self._order(loop)
        elif not isinstance(loop, CheckLoop):  # `run_lazily` checks every index
            raise _unsupported("sorting an index")

    def reduce(self, shape: Shape, axes: Shape, reducer: Reducer, inputs: Values) -> Operands:
        operands = self._operands(shape, inputs)
        tiling = Tiling.of(self._tiles(shape, operands), dict.fromkeys(axes, 1))
        return self._fold(operands, tiling, reducer, inputs)

    def _operands(self, shape: Shape, roots: Values) -> Operands:
        """One that is read by index has a further axis for each, along which it will be whole."""
        operands = {}
        for leaf in map(table_of, loads(roots)):
            access, source = leaf.attr, self.sources[leaf.attr.buffer]
            view = source.view(
                access._replace(strides=access.strides + access.jumps), shape + access.reaches
            )
            operands[leaf] = _joinable(view, len(shape))
        return operands

    def _stored(self, shape: Shape, values: Values) -> Operands:
        """Arrays in place of expressions, for a loop that moves their elements."""
        arrays = self._map(shape, values, {})
        return dict(zip(variables("stored", dtypes_of(values)), arrays, strict=True))

    def unflattened(self, shape: Shape, roots: Values) -> tuple[Shape, Values]:
        """A loop that runs through whole arrays as one line, over their own shape instead.

        Dask would have to shuffle them to make the line.
        """
        sources = [self.sources[x.attr.buffer] for x in loads(roots) if any(x.attr.strides)]
        whole, *others = {source.shape_in_memory() for source in sources} or {shape}
        if others or shape != (math.prod(whole),) or not any(is_lazy(s.array) for s in sources):
            return shape, roots
        if any(x.attr.jumps and any(x.attr.strides) for x in loads(roots)):
            return shape, roots
        return whole, move(roots, lambda a: a._replace(strides=dense_strides(whole, a.strides[0])))

    def _in_any_order(self, shape: Shape, roots: Values) -> Operands:
        """Operands whose rows agree with each other, for a loop that does not need their places."""
        whole, moved = self.unflattened(shape, roots)
        operands = self._operands(whole, moved)
        if whole == shape:
            return operands
        tiles = self._tiles(whole, operands)
        pairs = zip(map(table_of, loads(roots)), map(table_of, loads(moved)), strict=True)
        return {leaf: tile_by_tile(operands[spread], tiles) for leaf, spread in pairs}

    def _tiles(self, shape: Shape, *operands: Operands) -> Chunks:
        arrays = [x for each in operands for x in each.values()]
        tiles = list(common_chunks(shape, arrays, self._spare))
        # A gathered axis follows no chunks, and may be far longer than any input.
        if any(is_lazy(x) and x.ndim > len(shape) for x in arrays):
            for axis, extent in enumerate(shape):
                most = max(_LARGEST_TILE * max(tiles[axis]) // math.prod(map(max, tiles)), 1)
                is_free = not any(is_lazy(x) and x.shape[axis] == extent for x in arrays)
                if is_free and most < max(tiles[axis]):
                    tiles[axis] = pieces(extent, most)
        return tuple(tiles)

    def _map(
        self, shape: Shape, values: Values, states: Operands, dtypes: Sequence[DType] = ()
    ) -> Sequence[EitherArray]:
        operands = self._operands(shape, values) | states
        kernel = self._describe(operands, values, dtypes)
        tiling = Tiling.of(self._tiles(shape, operands), {})
        return build(self._name, kernel, list(operands.values()), tiling)

    def _store(self, shape: Shape, stores: Sequence[Store], states: Operands) -> None:
        values = tuple(store.value for store in stores)
        self._keep(stores, self._map(shape, values, states, self._dtypes_of(stores)))

    def _dtypes_of(self, stores: Sequence[Store]) -> list[DType]:
        return [self._dtypes.get(target.buffer, value.dtype) for target, value in stores]

    def _keep(self, stores: Sequence[Store], arrays: Sequence[EitherArray]) -> None:
        for (target, _), array in zip(stores, arrays, strict=True):
            if join := self._joins.get(target.buffer):
                (parts := self._parts[target.buffer]).append(array)
                if len(parts) < len(join.parts):
                    continue
                if sum(_count_chunks(part) for part in parts) > self._most_chunks:
                    raise InvalidArgumentError(
                        f"the result repeats its input in over {self._most_chunks} chunks; "
                        "ask for a smaller one, or rechunk the input into fewer"
                    )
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
        carried: int | None = None,
    ) -> Operands:
        """Each word of the merged state as an array. `tallies` are the loop's facts on a group."""
        words = reducer.state + tallies
        others = variables("other", dtypes_of(words))
        pairs = zip(tallies, others[len(reducer.state) :], strict=True)
        merged = reducer.merge + tuple(a | b if a.dtype is BOOL else a + b for a, b in pairs)
        merge = self._describe(words + others, merged)
        kernel = self._describe(operands, words, reducer=reducer, inputs=inputs, key=key)
        arrays = build(self._name, kernel, list(operands.values()), tiling, merge, carried)
        return dict(zip(words, arrays, strict=True))

    def _scan(self, loop: ScanLoop) -> None:
        """A prefix merges with the totals of earlier chunks. A window reads into its neighbours."""
        shape, axis, reducer = loop.shape, loop.axis, loop.reducer
        operands, inputs = self._operands(shape, loop.inputs), loop.inputs
        tiles = self._tiles(shape, operands)
        sizes, along = tiles[axis], {"axis": axis, "before": loop.before, "after": loop.after}

        def scanned(
            results: Values, tiles: Chunks, dtypes: Sequence[DType] = ()
        ) -> Sequence[EitherArray]:
            kernel = self._describe(operands, results, dtypes, reducer, inputs, along=along)
            return build(self._name, kernel, list(operands.values()), Tiling.of(tiles, {}))

        values, dtypes = tuple(store.value for store in loop.stores), self._dtypes_of(loop.stores)
        if len(sizes) == 1:
            self._keep(loop.stores, scanned(values, tiles, dtypes))
        elif loop.before >= shape[axis] - 1 and not loop.after:
            single = with_sizes(tiles, axis, (1,) * len(sizes))
            tiling = Tiling.of(single, {})._replace(tiles=tiles)
            totals = self._fold(operands, tiling, reducer, inputs, carried=axis)
            own = dict(zip(reducer.state, scanned(reducer.state, tiles), strict=True))
            carries = (spread_over_next(each, sizes, axis) for each in totals.values())
            later = {word: sliced(x, axis, sizes[0], None) for word, x in own.items()}
            later |= dict(zip(reducer.other, carries, strict=True))
            totalled = reducer.merged(reducer.other, reducer.state)
            merged = dict(zip(reducer.state, totalled, strict=True))
            first = {word: sliced(x, axis, 0, sizes[0]) for word, x in own.items()}
            parts = (
                self._map(states[reducer.state[0]].shape, results, states, dtypes)
                for results, states in ((values, first), (substitute(values, merged), later))
            )
            joined = [np.concatenate(pair, axis) for pair in zip(*parts, strict=True)]
            self._keep(loop.stores, joined)
        else:
            halos = Halos(sizes, axis, loop.before, loop.after)
            stored = self._stored(shape, inputs)
            operands, inputs = {word: halos.added(x) for word, x in stored.items()}, tuple(stored)
            wider = scanned(values, with_sizes(tiles, axis, halos.wider_sizes), dtypes)
            self._keep(loop.stores, list(map(halos.removed, wider)))

    def _order(self, loop: OrderLoop) -> None:
        keys = self._stored(loop.shape, loop.inputs[:1])
        (array,) = keys.values()
        if is_lazy(array) and any(array.numblocks[axis] > 1 for axis in loop.axes):
            raise KernelNotFoundError(
                "order statistics need each line in one chunk; rechunk with -1 along that axis"
            )
        operands = dict(keys)
        if loop.inputs[1:]:
            (operands[_RANK],) = self._map(loop.result_shape, loop.inputs[1:], {})
        tiles = self._tiles(loop.shape, keys)
        tiling = Tiling.of(tiles, {axis: loop.result_shape[axis] for axis in loop.axes})
        values, dtypes = tuple(store.value for store in loop.stores), self._dtypes_of(loop.stores)
        along = {"axes": loop.axes, "count": loop.count}
        kernel = self._describe(operands, values, dtypes, inputs=tuple(operands), along=along)
        self._keep(loop.stores, build(self._name, kernel, list(operands.values()), tiling))

    def _keys_in_memory(self, keys: Keys) -> Array:
        (array,) = self._map((keys.count,), (keys.key,), {})
        if is_lazy(array):
            raise InvalidArgumentError(
                "index is a Dask array, but it decides which chunks meet, so it must be in "
                "memory; call its compute() first"
            )
        return array

    def _segment(self, loop: SegmentLoop, keys: Array | None = None) -> None:
        """A tile's state spans one chunk of the result. With several, rows are sent to theirs."""
        shape, kept = (loop.keys.count, *loop.row), (loop.keys.size, *loop.row)
        values = tuple(store.value for store in loop.stores)
        key = move([loop.keys.key], lambda a: a._replace(strides=a.strides + (0,) * len(loop.row)))
        old, inputs = self._operands(kept, values), loop.inputs
        needs_places = old or any(node.op == "position" for node in walk(key + inputs))
        operands = (self._operands if needs_places else self._in_any_order)(shape, key + inputs)
        tiles, groups = self._tiles(shape, operands, old), kept[:1]
        if old or not any(is_lazy(operands[table_of(leaf)]) for leaf in loads(key)):
            keys = self._keys_in_memory(loop.keys) if keys is None else keys
            most = max(*tiles[0], SMALL_CHUNK // math.prod(map(max, tiles[1:])))
            spanning = [each for each in old.values() if is_lazy(each) and len(each) == kept[0]]
            spare = {} if spanning else {kept[0]: _chunks_of_groups(kept[0], most, tiles)}
            groups = common_chunks(groups, spanning, spare)[0]
        elif kept[0] * math.prod(map(max, tiles[1:])) > _LARGEST_STATE:
            raise InvalidArgumentError(
                f"size is {kept[0]}; with labels in a Dask array every task holds all the groups, "
                "and so many do not fit in memory"
            )
        tiling = Tiling.of(tiles, {0: kept[0]})
        if keys is not None:
            rows = {leaf: operands[leaf] for leaf in map(table_of, loads(inputs))}
            if len(groups) > 1 or kept[0] > max(tiles[0]):
                if any(node.op == "position" for node in walk(inputs)):  # as rows will move
                    inputs = tuple(rows := self._stored(shape, inputs))
                order, keys, tiling = route(keys, groups, tiling)
                rows = {leaf: x[order] if len(x) > 1 else x for leaf, x in rows.items()}
            key, operands = _KEY, rows | {_KEY[0]: keys.reshape(-1, *(1,) * len(loop.row))}
        tallies = tuple(each for each in (GROUP_SIZE, GROUP_TOUCHED) if each in walk(values))
        states = self._fold(operands, tiling, loop.reducer, inputs, key, tallies)
        self._store(kept, loop.stores, states)

    def _overwrite(self, loop: ScatterLoop) -> None:
        """With all but the last of equal keys skipped, a group is one row, and `or` yields it."""
        keys, (target, value) = self._keys_in_memory(loop.keys), loop.store
        distinct, from_end = np.unique(keys[::-1], return_index=True)
        winners = np.full_like(keys, loop.keys.size)
        winners[len(keys) - 1 - from_end] = distinct
        part = value.dtype.part
        word = BOOL if part is BOOL else UNSIGNED[part.size]
        bits = tuple(x.bitcast(word) for x in (value.parts if value.dtype.is_complex else [value]))
        union = product(
            *[define([word], (const(0, word),), lambda a, b: (a[0] | b[0],))] * len(bits)
        )
        found = [each.bitcast(part) for each in union.state]
        new = from_parts(*found) if value.dtype.is_complex else found[0]
        store = Store(target, select(GROUP_TOUCHED, new, self._mapped[target.buffer]))
        self._segment(SegmentLoop(loop.keys, loop.row, union, bits, (store,)), winners)


def _count_chunks(array: EitherArray) -> int:
    return math.prod(array.numblocks) if is_lazy(array) else 1


def _chunks_of_groups(size: int, wanted: int, tiles: Chunks) -> Sizes:
    """Chunks of `wanted` groups, or larger ones if the graph would otherwise be too long."""
    largest = max(wanted, _LARGEST_TILE // math.prod(map(max, tiles[1:])))
    most = min(max(wanted, -(-size // _USUAL_CHUNKS)), largest)
    if size > most * _MOST_CHUNKS:
        raise InvalidArgumentError(
            f"size is {size}; the result would have over {_MOST_CHUNKS} chunks along its groups"
        )
    return pieces(size, most)


def _joinable(table: EitherArray, rank: int) -> EitherArray:
    """Refuses a table whose chunks would have to be joined into one that is too large."""
    if not is_lazy(table) or math.prod(table.numblocks[rank:]) <= 1:
        return table
    if math.prod((*table.chunksize[:rank], *table.shape[rank:])) > _LARGEST_TILE:
        raise _unsupported("gathering along a long axis that is cut in chunks")
    return table


def _unsupported(what: str) -> KernelNotFoundError:
    return KernelNotFoundError(
        f"{what} is not supported on Dask arrays; use Dask's own indexing, or compute() them first"
    )

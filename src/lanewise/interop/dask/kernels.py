"""What a worker runs: one loop over one tile.

A kernel travels as JSON text, so it pickles, hashes and tokenizes alike in every process. It is
read only when no template serves its chunks.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Annotated, Any, NamedTuple

import numpy as np

from lanewise.core.device import CPU
from lanewise.core.dtypes import BOOL, INT64, DType, as_dtype
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.locks import run_with
from lanewise.core.shapes import Shape
from lanewise.core.slicing import Window
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import as_tuple
from lanewise.graph.op import Parameter, Role
from lanewise.ir.expr import Access, Expr, Scalar, const, load, position, rewrite, scalar, walk
from lanewise.ir.loops import (
    Keys,
    Loop,
    MapLoop,
    OrderLoop,
    ReduceLoop,
    ScanLoop,
    SegmentLoop,
    Store,
    key_dtype,
)
from lanewise.ir.reducer import Reducer, Values
from lanewise.lower.lowering import lowering, moving_strides
from lanewise.lower.rewrites import bound
from lanewise.lower.values import Value
from lanewise.ops.declaration import private
from lanewise.ops.movement import copy
from lanewise.ops.roles import Array, option
from lanewise.system import host_memory
from lanewise.system.thread_count import ALONE

Box = tuple[slice, ...]  # a tile's place in the whole
Blocks = tuple[host_memory.Array, ...]  # one for each result


class TileKernel(NamedTuple):
    text: str
    dtypes: tuple[DType, ...]  # of the results
    order_matters: bool  # it rounds as it accumulates


def table_of(leaf: Expr) -> Expr:
    """Loads that differ only in their indices share an operand."""
    return Expr("load", leaf.dtype, (), leaf.attr)


def describe(
    bits: Mapping[Scalar, int],
    leaves: Iterable[Expr],
    results: Values,
    dtypes: Sequence[DType] = (),
    reducer: Reducer | None = None,
    inputs: Values = (),
    key: Values = (),
    along: Mapping[str, object] | None = None,
) -> TileKernel:
    """A map; with `reducer`, a reduction of `inputs`; with a `key` too, a reduction by group.
    With `along`, a scan or else an order, which has those fields.

    The `leaves` stand for the chunks that the kernel is given.
    """
    operands, fields = list(leaves), dataclasses.fields(reducer) if reducer else ()
    parts = {"results": results, "inputs": inputs, "key": key, "along": along}
    parts |= {f"reducer.{field.name}": getattr(reducer, field.name) for field in fields}
    lists = {name: part for name, part in parts.items() if isinstance(part, tuple)}
    roots = [root for part in lists.values() for root in part]
    numbers = {node: number for number, node in enumerate(walk(roots))}

    def entry(node: Expr) -> list[object]:
        op, attr = node.op, node.attr
        if node in operands:
            op, attr = "operand", operands.index(node)
        elif op == "load":
            op, attr = "operand", operands.index(table_of(node))
        elif op == "scalar":
            attr = bits.get(attr, attr.bits)
        elif op == "position":
            attr = attr.strides, attr.offset
        return [op, node.dtype.name, [numbers[arg] for arg in node.args], attr]

    numbered = {name: [numbers[root] for root in part] for name, part in lists.items()}
    stored = tuple(dtypes or (result.dtype for result in results))
    whole = [list(map(entry, numbers)), parts | numbered, [dtype.name for dtype in stored]]
    rounds = reducer is not None and any(word.dtype.is_float for word in reducer.state)
    return TileKernel(json.dumps(whole, separators=(",", ":")), stored, rounds)


def _read(chunk: Value, shape: Shape) -> Expr:
    return chunk.broadcast_to(shape + chunk.shape[len(shape) :]).expr


def _indexed(spread: Expr, rank: int, indices: Values) -> Expr:
    """Beyond the tile's axes, a chunk has one for each index."""

    def change(node: Expr) -> Expr:
        if node.op != "load":
            return node
        buffer, offset, strides, *_ = node.attr
        return load(Access(buffer, offset, strides[:rank], strides[rank:]), node.dtype, indices)

    return rewrite([spread], change)[0]


def _rebuild(entries: list[Any], shape: Shape, origin: Value, chunks: Sequence[Expr]) -> Values:
    nodes: list[Expr] = []
    for op, dtype, args, attr in entries:
        if op == "operand":
            node = _indexed(chunks[attr], len(shape), tuple(nodes[arg] for arg in args))
        elif op == "position":  # counted in the whole array, not in the tile
            strides, offset = attr
            node = position(moving_strides(shape, strides), offset)
            for axis in np.flatnonzero(strides).tolist():
                node += origin[axis].broadcast_to(shape).expr * scalar(strides[axis], INT64)
        else:
            attr = Scalar(attr) if op == "scalar" else tuple(attr) if op == "var" else attr
            node = Expr(op, as_dtype(dtype), tuple(nodes[arg] for arg in args), attr)
        nodes.append(node)
    return tuple(nodes)


_Shape = Annotated[Shape, Parameter(Role.SIZE)]


@private("tile", part_of="a Dask task", takes_complex=True)
def _tile(
    text: Annotated[str, option()], shape: _Shape, kept: _Shape, origin: Array, *chunks: Array
) -> tuple[Value, ...]:
    """The results, of shape `kept`, for the tile of `shape` whose first point is `origin`."""
    entries, parts, dtypes = json.loads(text)
    is_order = parts["along"] and "axes" in parts["along"]
    spread = [_read(x, kept if is_order and at else shape) for at, x in enumerate(chunks)]
    nodes = _rebuild(entries, shape, origin, spread)
    for name, part in parts.items():
        parts[name] = tuple(nodes[root] for root in part) if isinstance(part, list) else part
    results, inputs, key, along = map(parts.pop, ("results", "inputs", "key", "along"))
    fields = {name.removeprefix("reducer."): part for name, part in parts.items()}
    reducer = Reducer(**fields) if fields else None

    def emit(*targets: Access) -> list[Loop]:
        stores = tuple(map(Store, targets, results))
        if reducer is None and along:
            return [OrderLoop(shape, tuple(along["axes"]), along["count"], inputs, stores)]
        if reducer is None:
            return [MapLoop(shape, stores)]
        if along and shape[along["axis"]] > 1:
            return [ScanLoop(shape, reducer=reducer, inputs=inputs, stores=stores, **along)]
        if key:
            column = Value(shape, key[0].dtype, key[0]).through(Window(shape[:1], [0]))
            narrow = column.expr.convert(key_dtype(shape[0], kept[0]))
            keys = Keys(shape[0], kept[0], narrow, const(False, BOOL))
            return [SegmentLoop(keys, shape[1:], reducer, inputs, stores)]
        if axes := tuple(axis for axis, extent in enumerate(shape) if extent != kept[axis]):
            return [ReduceLoop(shape, axes, reducer, inputs, stores)]
        alone = zip(reducer.state, reducer.alone(inputs), strict=True)
        return [MapLoop(shape, bound(stores, dict(alone)))]

    specs = [ArraySpec.dense(kept, as_dtype(dtype), CPU) for dtype in dtypes]
    return tuple(lowering().produce(specs, emit))


def run(text: str, shape: Shape, kept: Shape, chunks: Sequence[object], at: Shape = ()) -> Blocks:
    return as_tuple(_tile.call(None, text, shape, kept, np.array(at, np.int64), *chunks))


def run_tile(
    text: str,
    order_matters: bool,
    declared: Sequence[tuple[str, Sequence[int | None]]],
    box: Box,
    kept: Box,
    *chunks: object,
) -> Blocks:
    """`declared` has each chunk's dtype, and its extents, with None where it spans the tile."""
    shape = _shape_of(box)
    arrays = [_checked(chunk, shape, *each) for chunk, each in zip(chunks, declared, strict=True)]
    if order_matters:  # it follows the layout, which changes if a chunk goes to another worker
        arrays = [x if x.flags.c_contiguous else run_with(ALONE, True, copy, x) for x in arrays]
    origin = tuple(side.start for side in box)
    return run_with(ALONE, True, run, text, shape, _shape_of(kept), arrays, origin)


def merge_states(text: str, *states: Blocks) -> Blocks:
    shape = states[0][0].shape
    return reduce(lambda a, b: run_with(ALONE, True, run, text, shape, shape, a + b), states)


def _shape_of(box: Box) -> Shape:
    return tuple(int(side.stop - side.start) for side in box)


def _checked(
    chunk: object, tile: Shape, dtype: str, extents: Sequence[int | None]
) -> host_memory.Array:
    """Dask takes an array's word for its chunks. Trusting a wrong one would give a wrong answer."""
    shape = tuple(extent or tile[axis] for axis, extent in enumerate(extents))
    plain = isinstance(chunk, np.ndarray | np.generic | int | float | complex)
    array = np.asarray(chunk) if plain and not hasattr(chunk, "_mask") else None
    if array is None or (array.shape, array.dtype.name) != (shape, dtype):
        got = type(chunk).__name__ if array is None else f"{array.dtype} of shape {array.shape}"
        raise InvalidArgumentError(
            f"a Dask array declares a NumPy chunk of {dtype} and shape {shape}, but gave {got}; "
            "correct its dtype, chunks or meta"
        )
    return array

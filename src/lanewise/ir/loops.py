"""The loops that a built-in back end implements, and the program that strings them together.

No loop is empty: lowering leaves out those that would visit nothing. Every buffer that a loop
writes is distinct from those it reads, except where a loop says otherwise.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.core.dtypes import BOOL, INT32, INT64, DType
from lanewise.core.shapes import Shape
from lanewise.core.sizes import larger
from lanewise.ir.expr import Access, Buffer, Expr, Scalar, loads, variables
from lanewise.ir.reducer import Reducer, Values

# What the stores of a SegmentLoop may ask about their group, besides its state.
(GROUP_SIZE,) = variables("group size", [INT64])
(GROUP_TOUCHED,) = variables("group touched", [BOOL])


class Store(NamedTuple):
    target: Access
    value: Expr


@dataclass(frozen=True)
class Keys:
    """Where each of `count` rows goes, as expressions over the shape `(count,)`.

    `key` is in [0, size] whatever the data, and `size` means that the row is skipped. Where
    `fault` is true the loop must report it, and its stores no longer matter.
    """

    count: int
    size: int
    key: Expr  # of key_dtype(count, size)
    fault: Expr


class Groups(NamedTuple):
    """Rows in stable order of key: group `g` is `order[starts[g]:starts[g + 1]]`.

    Both are dense and of the keys' type. `order` has `count` entries, the skipped rows last, and
    `starts` has `size + 1`.
    """

    order: Buffer
    starts: Buffer


def new_groups(count: int, size: int, dtype: DType) -> Groups:
    return Groups(Buffer(count * dtype.size), Buffer((size + 1) * dtype.size))


def key_dtype(count: int, size: int) -> DType:
    return INT32 if larger(count, size + 2) <= INT32.max else INT64


@dataclass(frozen=True)
class MapLoop:
    """Store values at every point of `shape`. A value may load its own target, in place."""

    shape: Shape
    stores: tuple[Store, ...]
    continues: bool = False  # it does more of the pass that the loop before it began


@dataclass(frozen=True)
class CheckLoop:
    """Report a fault if `fault` is true anywhere. No later loop may then write to `out`."""

    shape: Shape
    fault: Expr


@dataclass(frozen=True)
class ReduceLoop:
    """Fold `inputs` over `axes`, then store expressions of `reducer.state`.

    The stores' accesses have the loop's rank, with stride 0 along `axes`.
    """

    shape: Shape
    axes: tuple[int, ...]
    reducer: Reducer
    inputs: Values
    stores: tuple[Store, ...]
    continues: bool = False


@dataclass(frozen=True)
class ScatterLoop:
    """Write row `i` of the value to row `key[i]` of the target. The last of equal keys wins.

    The value is over `(keys.count, *row)` and the target over `(keys.size, *row)`.
    """

    keys: Keys
    row: Shape
    store: Store


@dataclass(frozen=True)
class SegmentLoop:
    """Fold the rows that share a key, then store each group's result.

    `inputs` are over `(keys.count, *row)`. The stores are over `(keys.size, *row)`: expressions of
    `reducer.state`, GROUP_SIZE, GROUP_TOUCHED and loads, which may load their own target. A
    fault is reported before any result is stored.
    """

    keys: Keys
    row: Shape
    reducer: Reducer
    inputs: Values
    stores: tuple[Store, ...]
    in_place: bool = False  # the stores leave empty groups as they are, and may skip them
    groups: Groups | None = None  # the keys, already sorted


@dataclass(frozen=True)
class SortLoop:
    keys: Keys
    groups: Groups


@dataclass(frozen=True)
class ScanLoop:
    """At each point, fold `inputs` from `before` places earlier along `axis` to `after` places
    later, as far as the line goes. Then store expressions of `reducer.state` alone."""

    shape: Shape
    axis: int
    before: int
    after: int
    reducer: Reducer
    inputs: Values
    stores: tuple[Store, ...]


@dataclass(frozen=True)
class OrderLoop:
    """Sort the signed integers along `axes`, and store expressions of some of them.

    `inputs` are that key, and perhaps the ranks to take, which must lie within a line. Without
    those it takes the least, in order. The ranks and the stores are over `result_shape`.
    """

    shape: Shape
    axes: tuple[int, ...]
    count: int  # taken from each line
    inputs: Values
    stores: tuple[Store, ...]

    @property
    def result_shape(self) -> Shape:
        return tuple(
            self.count if axis == self.axes[0] else 1 if axis in self.axes else extent
            for axis, extent in enumerate(self.shape)
        )


def ranked(key: Expr) -> Expr:
    """What the stores of an OrderLoop call the key that they are given."""
    return variables("ranked", [key.dtype])[0]


@dataclass(frozen=True)
class CompactLoop:
    """Store the values where `mask` is true side by side, from place `first` of a 1-d target on.

    The mask and the value are over `(count,)`. Nothing is stored from place `room` on.
    """

    count: int
    mask: Expr
    first: Expr  # an int64 that does not move, and is not negative
    room: int
    store: Store


Loop = (
    MapLoop
    | CheckLoop
    | ReduceLoop
    | ScatterLoop
    | SegmentLoop
    | SortLoop
    | ScanLoop
    | OrderLoop
    | CompactLoop
)


@dataclass(frozen=True)
class Program:
    """Loops to run in order. Any buffer that is not an argument is scratch of `nbytes`."""

    arguments: tuple[Buffer, ...]  # a buffer that is passed twice appears twice
    scalars: tuple[Scalar, ...]  # those without bits, which each call supplies
    loops: tuple[Loop, ...]
    # The caller's memory, which a fault must leave as it was.
    outs: frozenset[Buffer] = frozenset()
    # Buffers that are written, and share some of their memory with another argument.
    aliased: frozenset[Buffer] = frozenset()
    # On the CPU, no signal stops the loops half way.
    is_atomic: bool = False


def starts_a_pass(loop: object) -> bool:
    return not (isinstance(loop, CheckLoop) or getattr(loop, "continues", False))


def stores_of(loop: Loop) -> tuple[Store, ...]:
    if isinstance(loop, ScatterLoop | CompactLoop):
        return (loop.store,)
    return () if isinstance(loop, CheckLoop | SortLoop) else loop.stores


def expressions_of(loop: Loop) -> Values:
    found = [store.value for store in stores_of(loop)]
    if isinstance(loop, CheckLoop):
        found.append(loop.fault)
    if isinstance(loop, ScatterLoop | SegmentLoop | SortLoop):
        found += [loop.keys.key, loop.keys.fault]
    if isinstance(loop, ReduceLoop | SegmentLoop | ScanLoop | OrderLoop):
        found += loop.inputs
    if isinstance(loop, CompactLoop):
        found += [loop.mask, loop.first]
    return tuple(found)


def buffers_loaded(roots: Iterable[Expr]) -> set[Buffer]:
    return {node.attr.buffer for node in loads(roots)}


def buffers_read(loop: Loop) -> set[Buffer]:
    sorted_keys = loop.groups if isinstance(loop, SegmentLoop) else None
    return buffers_loaded(expressions_of(loop)) | set(sorted_keys or ())


def can_write_in_place(loop: Loop, buffer: Buffer) -> bool:
    """Whether each element that the loop reads from `buffer` is the one it is about to write."""
    stores = loop.stores if isinstance(loop, MapLoop | SegmentLoop) else ()
    own = [(store.target, store.value.dtype.size) for store in stores]
    aligned = loads(store.value for store in stores)
    elsewhere = expressions_of(loop)[len(stores) :]
    return buffer not in buffers_loaded(elsewhere) and all(
        (node.attr, node.dtype.size) in own for node in aligned if node.attr.buffer is buffer
    )

"""What every planner starts from: a loop's operands, numbered, and the sizes that matter."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from lanewise.core.dtypes import BOOL, UNSIGNED
from lanewise.core.shapes import Shape
from lanewise.core.sizes import larger, smaller
from lanewise.ir.expr import Access, Buffer, Expr, has_access, load, loads, walk
from lanewise.ir.loops import Store
from lanewise.ir.routines import is_costly
from lanewise.jit.host import LINE, Host, last_cache_bytes
from lanewise.lower.nest import Axis, ceil_div, floor_power_of_two, pace
from lanewise.lower.operands import Operands
from lanewise.lower.rewrites import relocated
from lanewise.targets.cpu.codegen.frame import Write, independent_of
from lanewise.targets.cpu.codegen.kernel import Addressing, Known, Nest, Place, nest

SHORT = 16  # an axis up to this long is compiled into a tile
SMALL = 1 << 15  # loops with fewer points share a few general kernels
_SMALL_BLOCK = 1 << 10
CHUNK_BYTES = 128 << 10
LONGEST_CHUNK = 1 << 26  # points; Ctrl-C is noticed between chunks

_LEAD_BYTES = 1280
_STRAND_LEAD_BYTES = 384
_SHORTEST_STRAND, _SHORTEST_REVERSED_STRAND = 128, 1024  # bytes
_TURN_BYTES = 512
_PREFETCHED_BYTES = 4 << 20  # a smaller operand may well be in the cache


class Block(Buffer):
    """What a loop of `rows.py` sees of an array: one of `count` blocks, which it takes in turn."""

    __slots__ = ("ahead", "count", "is_far")

    def __init__(self, count: int, nbytes: int = 0, is_far: bool = False, ahead: int = 0) -> None:
        super().__init__(nbytes)
        self.count, self.ahead = count, ahead  # `ahead` leads to the next block
        self.is_far = is_far  # this loop is the one to move it between memory and the cache


class Space(Operands):
    """Expressions and stores over a shape. `values` and `writes` no longer depend on any size."""

    def __init__(self, shape: Shape, values: Sequence[Expr], stores: Sequence[Store]) -> None:
        self.shape, self.given, self.stores = shape, tuple(values), tuple(stores)
        super().__init__()
        stores = [_as_bytes(store) for store in stores]
        numbered = self.abstract([*values, *(store.value for store in stores)])
        self.values, results = numbered[: len(values)], numbered[len(values) :]
        self.writes = tuple(
            Write(self.add(store.target, value.dtype), value)
            for store, value in zip(stores, results, strict=True)
        )
        self.nodes = walk(numbered)
        self.count = len(self.accesses)
        # A position counts in ones, and is no memory.
        pairs = zip(self.accesses, self.dtypes, strict=True)
        self.sizes = [1 if access.buffer is None else dtype.size for access, dtype in pairs]
        self.sources = sorted({node.attr for node in loads(self.values)})
        self.targets = [write.operand for write in self.writes]
        self.points = math.prod(shape)
        self.blocks = [x.buffer if isinstance(x.buffer, Block) else None for x in self.accesses]

    @cached_property
    def is_small(self) -> bool:
        count = next((block.count for block in self.blocks if block), None)
        return self.points < SMALL and (
            count is None or self.points < _SMALL_BLOCK or self.points * count < SMALL
        )

    def simplified(
        self, groups: Iterable[Iterable[int]], leaders: Sequence[int], fixed: int = 0
    ) -> tuple[Space, list[int]]:
        """The same loop with each group of axes normalised, and the rank that each is left with.

        The first `fixed` axes are in no group, and stay as they are.
        """
        normal = [self.normal_axes(self.shape, group, leaders) for group in groups]
        axes = [*map(self.axis, range(fixed)), *(axis for group in normal for axis in group)]

        def moved(access: Access) -> Access:
            operand = self.accesses.index(access)
            return access._replace(strides=tuple(axis.strides[operand] for axis in axes))

        shape = tuple(axis.extent for axis in axes)
        values, stores = relocated(self.given, self.stores, moved)
        return Space(shape, values, stores), [len(group) for group in normal]

    def axis(self, number: int | None) -> Axis:
        """None stands for an axis of one step."""
        if number is None:
            return self.unit()
        return Axis(self.shape[number], tuple(access.strides[number] for access in self.accesses))

    def extent(self, numbers: Iterable[int]) -> int:
        return math.prod(self.shape[number] for number in numbers)

    def compiled_in(self, numbers: Iterable[int]) -> Shape:
        """The extents of short axes, which become part of a kernel's code."""
        return tuple(int(self.shape[number]) for number in numbers)

    def pace(self, number: int, leaders: Sequence[int]) -> float:
        return pace(self.axis(number), leaders)

    def known(self, number: int | None, reach: int = 1) -> Known:
        """The strides along an axis that are whole elements, and at most `reach` of them."""
        return tuple(
            int(stride) if abs(stride) <= reach * size and stride % size == 0 else None
            for stride, size in zip(self.axis(number).strides, self.sizes, strict=True)
        )

    def nest(self, numbers: Iterable[int]) -> Nest:
        return nest([self.axis(number) for number in numbers], self.count)

    def tile_strides(self, main: int | None, short: Sequence[int]) -> tuple[Known, ...]:
        if not short:
            return (self.known(main, 1 if self.is_small else 4),)
        reach = 4 * self.extent(short)
        return tuple(self.known(number, reach) for number in (main, *short))

    def addressing(
        self, *tile_axes: int | None, leads: Mapping[int, int] | None = None
    ) -> Addressing:
        return Addressing(
            origins=[Place(access.buffer, access.offset) for access in self.accesses],
            scalars=self.scalars,
            jumps=[access.jumps for access in self.accesses],
            strides=[self.axis(number).strides for number in tile_axes],
            leads=leads or {},
        )

    def bytes_of(self, operands: Iterable[int]) -> int:
        return max(1, sum(self.sizes[operand] for operand in operands))

    def footprint(self, operands: Iterable[int]) -> int:
        """The bytes of memory that these operands touch, over all blocks."""
        total = 0
        for operand in operands:
            axes = (n for n, step in enumerate(self.accesses[operand].strides) if step)
            nbytes, block = self.sizes[operand] * self.extent(axes), self.blocks[operand]
            if block is None:
                total += nbytes
            elif block.is_far:
                total += nbytes * block.count
        return total

    def streams(self, known: Known) -> dict[int, int]:
        """The operands that come from memory along an axis with these strides, and their steps."""
        direct = sorted({node.attr for node in loads(self.nodes) if not node.args})
        steps = {operand: step for operand in direct if (step := known[operand])}
        return {n: step for n, step in steps.items() if self.footprint([n]) >= _PREFETCHED_BYTES}

    def strands(self, host: Host, main: int | None, known: Known) -> int:
        """How many rows, or pieces of one, to walk together along `main`."""
        streams = self.streams(known)
        if not streams or any(self.blocks) or self.footprint(streams) <= last_cache_bytes():
            return 1
        row_bytes = self.axis(main).extent * max(map(abs, streams.values()))
        shortest = _SHORTEST_STRAND if min(streams.values()) > 0 else _SHORTEST_REVERSED_STRAND
        waits_for_memory = row_bytes >= shortest and not is_costly(self.nodes)
        return max(1, host.streams // len(streams)) if waits_for_memory else 1

    def leads(
        self, main: int | None, known: Known, following: int | None, strands: int = 1
    ) -> dict[int, int]:
        """For each of the streams along `main`, how far ahead to prefetch.

        The processor's own prefetcher is slow to pick up a new row or a new direction.
        """
        leads, lead = {}, _LEAD_BYTES if strands == 1 else _STRAND_LEAD_BYTES
        for operand, step in self.streams(known).items():
            if block := self.blocks[operand]:
                leads[operand] = block.ahead
                continue
            span, pitch = step * self.axis(main).extent, self.axis(following).strides[operand]
            if pitch and abs(span) <= 8 * lead and pitch != span:
                leads[operand] = ceil_div(lead, abs(span)) * pitch
            else:
                leads[operand] = lead if step > 0 else -lead
        return leads

    def turn(self, known: Known, step: int) -> int:
        """Points, in whole steps, that a strand takes at once: they fill a line of each target."""
        widest = max(map(abs, self.streams(known).values()))
        written = (LINE // abs(stride) for n in self.targets if (stride := known[n]))
        return step * floor_power_of_two(
            2 * ceil_div(max([_TURN_BYTES // widest, 1, *written]), step) - 1
        )

    def gathers_rows(self, main: int | None) -> bool:
        """Whether there are indirect loads, and their indices stay the same along `main`."""
        indices = loads(index for node in loads(self.nodes) for index in node.args)
        return bool(indices) and not any(self.axis(main).strides[node.attr] for node in indices)

    @property
    def in_place(self) -> bool:
        read = {self.accesses[node.attr].buffer for node in self.nodes if node.op == "load"}
        return any(self.accesses[target].buffer in read for target in self.targets)

    @property
    def wants_streaming(self) -> bool:
        """Whether the results would be gone from the caches before anything could read them."""
        room = last_cache_bytes()
        large = self.footprint(self.targets) > room // 4
        return large and self.footprint(range(self.count)) > room and not self.in_place

    def fills_lines(self, number: int | None) -> bool:
        """Whether every target is dense along an axis, for a whole number of cache lines."""
        extent, strides = self.axis(number)
        return all(
            strides[n] == self.sizes[n] and extent * strides[n] % LINE == 0 for n in self.targets
        )

    def map_lanes(self, host: Host, main: Known) -> int:
        """Enough to fill a register with the narrowest type, and few enough for the widest."""
        still = set(independent_of(self.nodes, lambda operand: main[operand] != 0))
        varying = (node for node in self.nodes if node not in still)
        sizes = [x.dtype.part.size for x in varying if x.dtype is not BOOL or has_access(x)]
        sizes += [self.dtypes[operand].part.size for operand in self.targets]
        indirect = any(
            main[each.attr] != 0 for node in loads(self.nodes) for each in loads(node.args)
        )
        if None in main or indirect:
            return 8
        register, narrowest, widest = host.vector_bytes, min(sizes or [1]), max(sizes or [1])
        registers = 8 if len(self.nodes) < 24 else 4 if len(self.nodes) < 64 else 2
        if is_costly(self.nodes):  # a long chain of steps, which only other vectors can overlap
            return min(64, 4 * register // widest)
        return min(
            64, max(register // narrowest, 2 * register // widest), registers * register // widest
        )


def fitted(lanes: int, extent: int) -> int:
    return int(smaller(lanes, floor_power_of_two(extent)))


def rows_ahead(row_bytes: int) -> int:
    """How far ahead to prefetch rows that lie anywhere."""
    return larger(4, smaller(32, 4096 // larger(row_bytes, 1)))


def _as_bytes(store: Store) -> Store:
    """Copies of all dtypes of one size share their kernels."""
    target, value = store
    if value.op != "load" or value.dtype is BOOL or value.dtype.size not in UNSIGNED:
        return store
    return Store(target, load(value.attr, UNSIGNED[value.dtype.size], value.args))

"""Runs the loops of some Rows block by block, so that each finds its operands in the cache.

The loops are planned as any others, on the shape of a block. One more kernel aims their launches
at each block in turn. A block's size follows from shapes and dtypes alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lanewise.core.dtypes import INT32, INT64
from lanewise.core.shapes import Shape, Strides, dense_strides
from lanewise.core.sizes import larger, smaller
from lanewise.ir.expr import Access, Buffer, Scalar, loads
from lanewise.ir.loops import MapLoop, Program, ReduceLoop, Store, buffers_read, expressions_of
from lanewise.ir.routines import is_costly
from lanewise.jit.values import POINTER
from lanewise.lower.lowering import moving_strides
from lanewise.lower.nest import Axis
from lanewise.lower.rewrites import merging_parts, over, partial_states
from lanewise.lower.rows import Member, Rows
from lanewise.native.records import FIRST_ARGUMENT_SLOT
from lanewise.native.runner import SCRIPT_FIELDS, STEP_FIELDS
from lanewise.targets.cpu.codegen.kernel import (
    Addressing,
    Cut,
    Inner,
    Kernel,
    Launch,
    Nest,
    Place,
    advanced,
    cut,
    nest,
)
from lanewise.targets.cpu.executable import scratch_layout, threads_for
from lanewise.targets.cpu.loops.space import Block

BLOCK_BYTES = 192 << 10
_MOST_BYTES = 1 << 20  # in a block that can be no smaller
_LEAST_COLUMNS = 256  # where rows lie side by side
_LEAST_ACROSS = 16  # rows for each state that a reduction across them leaves in scratch
_ENOUGH_THREADS = 16  # beyond these, their scratch must stay a small part of the work


class RowsParameters(NamedTuple):
    operands: Addressing  # each thread's scratch, and then the blocks' arguments
    scratch_bytes: int
    pieces: Cut  # of the axis that is cut
    others: Cut  # of the points of `outer`
    outer: Nest
    usual: Inner
    last: Inner


@dataclass(frozen=True)
class RowsKernel:
    operands: int
    scalars: int

    def emit(self, k: Kernel) -> None:
        p = k.parameters(RowsParameters)
        part = k.piece(p.pieces)[0]
        script = (part + 1).eq(k.number(p.pieces.parts)).select(k.table(p.last), k.table(p.usual))
        strides = k.strides(p.operands.strides[0], (None,) * self.operands)
        origin = advanced(k.origin(self.operands), strides, part)
        slots = k.stack(8 * (FIRST_ARGUMENT_SLOT + self.operands + self.scalars))
        with k.points(p.outer, origin, *k.piece(p.others)[1:]) as (scratch, *arguments):
            scalars = (k.passed(p.operands.scalars[n], INT64) for n in range(self.scalars))
            own = scratch + k.thread * k.number(p.scratch_bytes)
            for number, word in enumerate((k.value(0), own, *arguments, *scalars)):
                (slots + 8 * number).store(word)
            with k.steps(0, (script + 8 * SCRIPT_FIELDS.index("launches")).load()) as launch:
                step = script + 8 * len(SCRIPT_FIELDS) + launch * (8 * len(STEP_FIELDS))
                kernel, parameters, chunks = step.words(3)
                with k.steps(0, chunks) as chunk:
                    given = script + parameters * 8, slots, chunk, k.thread
                    k.call(kernel.convert(POINTER), INT32, *given)


def _row_bytes(rows: Rows) -> int:
    found: dict[Buffer | None, int] = {}
    for loop in rows.loops:
        read = ((node.attr, node) for node in loads(expressions_of(loop)))
        for access, value in (*read, *loop.stores):
            points = math.prod(loop.shape[axis] for axis in rows.along if access.strides[axis])
            found[access.buffer] = larger(found.get(access.buffer, 0), points * value.dtype.size)
    return sum(found.values())


def _least_rows(rows: Rows) -> int:
    """Enough to read memory in long runs."""
    if rows.fastest in rows.axes:
        return smaller(_LEAST_COLUMNS, rows.shape[rows.fastest])
    return _LEAST_ACROSS if any(map(rows.is_across, rows.loops)) else 1


def fits_the_cache(rows: Rows) -> bool:
    """For contiguous rows it does not ask how many they are, so that their bits cannot tell."""
    least = _least_rows(rows)
    nbytes, count = least * _row_bytes(rows), math.prod(rows.shape[axis] for axis in rows.axes)
    if nbytes > _MOST_BYTES:
        return False
    return rows.fastest in rows.along or nbytes <= BLOCK_BYTES or count >= 4 * least


def plan_rows(
    rows: Rows,
    scalars: Sequence[Scalar],
    plan: Callable[[Member], list[Launch]],
    least: int | None = None,
) -> list[Launch]:
    """A block has at least `least` rows."""
    row_bytes, multiple = larger(_row_bytes(rows), 1), 64 if least is None else least
    least = _least_rows(rows) if least is None else least
    wanted = larger(BLOCK_BYTES // row_bytes, least)
    outer = [x for x in rows.order if x in rows.axes]
    while outer[1:] and rows.shape[outer[-1]] <= wanted:
        wanted //= rows.shape[outer.pop()]
    main = outer.pop() if outer else None
    extent = 1 if main is None else rows.shape[main]
    pieces = cut(extent, wanted, multiple if main == rows.fastest else 1)
    others = math.prod(rows.shape[axis] for axis in outer)
    blocks = _Blocks(rows, main, outer, pieces)

    def inner(length: int) -> Inner:
        loops = blocks.loops(length)
        program = Program(tuple(blocks.arguments), tuple(scalars), tuple(loops))
        return Inner(program, [launch for loop in loops for launch in plan(loop)])

    last = inner(extent - (pieces.parts - 1) * pieces.piece)
    usual = last if pieces.parts == 1 else inner(pieces.piece)
    scratch = larger(*(scratch_layout(*each)[1] for each in (usual, last))) + 255 & -256
    work = row_bytes * math.prod(rows.shape[axis] for axis in rows.axes)
    most_threads = larger(_ENOUGH_THREADS, work // 64 // larger(scratch, 1))
    places, count = list(blocks.arguments.values()), 1 + len(blocks.arguments)

    def along(axis: int | None) -> Strides:
        return 0, *(0 if axis is None else strides[axis] for _, strides in places)

    slabs = Buffer()  # each thread's scratch, whose size waits for the number of threads
    origins = [Place(slabs), *(Place(x) for x, _ in places)]
    names = (launch.strategy for launch in usual.launches)
    launch = Launch(
        f"fused rows ({', '.join(names)})",
        RowsKernel(count, len(scalars)),
        RowsParameters(
            Addressing(origins, scalars, jumps=[], strides=[along(main)], leads={}),
            scratch,
            pieces,
            cut(others, 1),
            nest([Axis(rows.shape[axis], along(axis)) for axis in outer], count),
            usual,
            last,
        ),
        blocks.count,
        work,
        most_threads,
    )
    slabs.nbytes = scratch * threads_for(launch)
    return [launch, *(each for merge in blocks.merges for each in plan(merge))]


class _Blocks:
    """Gives the loops over one block. Its operands are arguments that move from block to block."""

    def __init__(self, rows: Rows, main: int | None, outer: Sequence[int], pieces: Cut) -> None:
        self._rows, self._main, self._outer, self._piece = rows, main, outer, pieces.piece
        #: How many blocks lie along each axis.
        self._counts = tuple(
            pieces.parts if axis == main else extent if axis in outer else 1
            for axis, extent in enumerate(rows.shape)
        )
        self.count = math.prod(self._counts)
        #: Each argument's array, and its strides from block to block.
        self.arguments: dict[Buffer, tuple[Buffer | None, Strides]] = {}
        self.merges: list[ReduceLoop] = []
        self._pitches: dict[Buffer | None, Strides] = {}
        self._rows = replace(rows, loops=tuple(map(self._leaving_states, rows.loops)))
        self._aliases = list(map(self._aliases_for, self._rows.loops))

    def _leaving_states(self, loop: Member) -> Member:
        """A reduction across the rows leaves each block's state in scratch, to be merged later."""
        if not (isinstance(loop, ReduceLoop) and self._rows.is_across(loop)):
            return loop
        kept, words = self._rows.result_shape(loop), loop.reducer.state
        states = partial_states(loop.reducer, kept, self.count, parts_last=False)
        self.merges.append(merging_parts(loop.reducer, states, (*kept, self.count), loop.stores))
        for state in states:
            self._pitches[state.buffer] = dense_strides(self._counts, state.strides[-1])
        own = (x._replace(strides=moving_strides(kept, x.strides[:-1])) for x in states)
        return replace(loop, stores=tuple(map(Store, own, words)))

    def _aliases_for(self, loop: Member) -> list[tuple[Access, Block]]:
        aliases: list[tuple[Access, Block]] = []
        read = [node.attr for node in loads(expressions_of(loop))]
        for access in (*read, *(store.target for store in loop.stores)):
            if access.buffer not in self._rows.private and not self._alias(aliases, access):
                readers = [each for each in self._rows.loops if access.buffer in buffers_read(each)]
                pitch = 0 if self._main is None else access.strides[self._main] * self._piece
                # The loop with the most time to spare fetches the next block.
                fetcher = max(readers[::-1], key=_spare_time, default=None)
                is_far = bool(pitch) and (fetcher is None or fetcher is loop)
                block = Block(self.count, is_far=is_far, ahead=pitch)
                aliases.append((access, block))
                steps = (pitch if n == self._main else x for n, x in enumerate(access.strides))
                pitches = self._pitches.get(access.buffer, tuple(steps))
                self.arguments[block] = access.buffer, pitches
        return aliases

    def _alias(self, aliases: Sequence[tuple[Access, Block]], access: Access) -> Block | None:
        for known, block in aliases:
            is_alike = (known.strides[axis] == access.strides[axis] for axis in self._rows.axes)
            if known.buffer is access.buffer and all(is_alike):
                return block
        return None

    def _shape(self, whole: Shape, length: int) -> Shape:
        return tuple(
            length if axis == self._main else 1 if axis in self._outer else extent
            for axis, extent in enumerate(whole)
        )

    def loops(self, length: int) -> list[Member]:
        private: dict[Buffer | None, Access] = {}
        for loop in self._rows.loops:
            shape = self._shape(self._rows.result_shape(loop), length)
            for target, value in loop.stores:
                if target.buffer in self._rows.private:
                    block = Block(self.count, nbytes=math.prod(shape) * value.dtype.size)
                    strides = dense_strides(shape, value.dtype.size, self._rows.order)
                    private[target.buffer] = Access(block, 0, strides)

        def moved(loop: Member, aliases: Sequence[tuple[Access, Block]]) -> Member:
            def change(access: Access) -> Access:
                if access.buffer not in private:
                    return access._replace(buffer=self._alias(aliases, access))
                own = private[access.buffer]
                pairs = zip(own.strides, access.strides, strict=True)
                return own._replace(strides=tuple(new if old else 0 for new, old in pairs))

            return over(loop, self._shape(loop.shape, length), change)

        return list(map(moved, self._rows.loops, self._aliases))


def _spare_time(loop: Member) -> tuple[bool, bool]:
    return is_costly(expressions_of(loop)), isinstance(loop, MapLoop)

"""A reducer's formulas on vectors, and the loop that folds batches of rows column by column."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lanewise.core.dtypes import SIGNED
from lanewise.ir.expr import Expr
from lanewise.ir.reducer import Reducer
from lanewise.jit.builder import Variable
from lanewise.jit.expressions import apply
from lanewise.jit.values import Number, Register
from lanewise.lower.nest import floor_power_of_two
from lanewise.targets.cpu.codegen.frame import Frame
from lanewise.targets.cpu.codegen.kernel import Addressing, Cut, Kernel, Nest, Place
from lanewise.targets.cpu.loops.strands import Weave

Words = list[Register]

STATE_BYTES = 32 << 10  # of a kernel's stack, for the states of one chunk's columns


class ReductionParameters(NamedTuple):
    operands: Addressing
    columns: Cut  # of the tile's main axis
    rows: Cut  # of the points of `reduced`
    results: Cut  # of the points of `kept`
    kept: Nest
    reduced: Nest
    part_pitches: Sequence[int]  # for each operand, from one part's states to the next one's
    weave: Weave | None
    batch: int = 0  # rows that a column reduction takes at once
    span: int = 0  # rows that a spread batch picks its own from
    states: Place | None = None  # of a widened one's columns, for each thread

    @property
    def chunks(self) -> int:
        across = self.weave.bundles if self.weave else self.columns
        return across.parts * self.rows.parts * self.results.parts


def bytes_of(words: Sequence[Expr]) -> int:
    return max(1, sum(word.dtype.size for word in words))


def block_lanes(reducer: Reducer, budget: int) -> int:
    """As many lanes as keep a block within `budget` bytes of registers."""
    return max(4, min(64, floor_power_of_two(budget // bytes_of(reducer.start))))


class Accumulator:
    """A block or a state, in variables."""

    def __init__(self, k: Kernel, initial: Sequence[Expr], lanes: int) -> None:
        self._initial = [word.spread(lanes) for word in apply(k, initial)]
        self.variables: list[Variable] = [k.variable(word) for word in self._initial]

    @property
    def words(self) -> Words:
        return [word.value for word in self.variables]

    @words.setter
    def words(self, values: Sequence[Register]) -> None:
        for word, value in zip(self.variables, values, strict=True):
            word.value = value

    def reset(self) -> None:
        self.words = self._initial


class Folder:
    def __init__(self, k: Kernel, reducer: Reducer, inputs: Sequence[Expr], lanes: int) -> None:
        self._k, self.reducer, self._inputs, self.lanes = k, reducer, inputs, lanes

    def block(self) -> Accumulator:
        return Accumulator(self._k, self.reducer.start, self.lanes)

    def state(self) -> Accumulator:
        return Accumulator(self._k, self.reducer.identity, self.lanes)

    def step(
        self, block: Accumulator, frame: Frame, number: int = 0, only: Register | None = None
    ) -> None:
        """Take in a piece of the frame, or just its lanes where `only` is true."""
        self.take(block, frame.values(self._inputs, number), only)

    def take(self, block: Accumulator, inputs: Words, only: Register | None) -> None:
        reducer, old = self.reducer, block.words
        new = apply(self._k, reducer.step, (reducer.block, old), (reducer.inputs, inputs))
        block.words = new if only is None else list(map(only.select, new, old))

    def widened(self, block: Accumulator) -> Words:
        words = apply(self._k, self.reducer.widen, (self.reducer.block, block.words))
        return [word.spread(self.lanes) for word in words]

    def merged(self, state: Words, other: Words) -> Words:
        reducer = self.reducer
        return apply(self._k, reducer.merge, (reducer.state, state), (reducer.other, other))

    def across_lanes(self, state: Words) -> Words:
        """Merge the lanes in a fixed tree."""
        while state and state[0].lanes > 1:
            half = state[0].lanes // 2
            low, high = ([word.shuffle(range(at, at + half)) for word in state] for at in (0, half))
            state = self.merged(low, high)
        return state

    def save(self, address: Register, state: Words) -> None:
        for word in state:
            address.store(word)
            address += word.lanes * word.dtype.size

    def restore(self, address: Register) -> Words:
        state = []
        for word in self.reducer.state:
            state.append(address.load(word.dtype, self.lanes))
            address += self.lanes * word.dtype.size
        return state


class Columns:
    """The states of a range of columns, which wait between batches of rows.

    They wait on the stack, which has room for `most_columns`, unless other `states` are given.
    """

    def __init__(
        self,
        k: Kernel,
        folder: Folder,
        begin: Register,
        end: Register,
        states: Register | None = None,
    ) -> None:
        self._k, self._folder, self._begin, self._end = k, folder, begin, end
        self._bytes = bytes_of(folder.reducer.state)
        self._states = k.stack(states_bytes(folder.reducer)) if states is None else states

    @contextmanager
    def batch(
        self, first: Register, last: Register, finish: Callable[[Register, Register, Words], None]
    ) -> Iterator[tuple[Register, Accumulator]]:
        """Yields each vector's column and a block to step. `finish` gets its column, where it
        would have been had it not backed up, and its final state."""
        k, folder = self._k, self._folder
        with k.overlapping(self._begin, self._end, folder.lanes) as (column, due):
            block, state = folder.block(), folder.state()
            yield column, block
            saved = self._states + (due - self._begin) * self._bytes
            state.words = folder.widened(block)
            with k.when(~first):
                state.words = folder.merged(folder.restore(saved), state.words)
            with k.when(last) as otherwise:
                finish(column, due, state.words)
                otherwise()
                folder.save(saved, state.words)


def most_columns(reducer: Reducer) -> int:
    return max(64, floor_power_of_two(STATE_BYTES // bytes_of(reducer.state)))


def states_bytes(reducer: Reducer, times: int = 1) -> int:
    """For so many times `most_columns`. The last piece and its last vector may run over."""
    return bytes_of(reducer.state) * (times * most_columns(reducer) + 128)


def from_lane(k: Kernel, first: Number, steps: Sequence[int], size: int = 4) -> Register:
    """True in the lanes whose step is at least `first`, as a mask for lanes of `size` bytes."""
    return k.vector(steps, SIGNED[size]) >= k.value(first).convert(SIGNED[size])

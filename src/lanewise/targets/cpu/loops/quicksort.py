"""A vector quicksort of dense keys, in place, which leaves alone the parts that no rank is in.

Sorted keys are the same whatever the pivots, so nothing here can change a result.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from lanewise.core.dtypes import BOOL, FLOAT32, INT32, INT64, DType
from lanewise.jit.builder import Procedure
from lanewise.jit.values import POINTER, Number, Register
from lanewise.targets.cpu.codegen.kernel import Cut, Kernel, Place
from lanewise.targets.cpu.codegen.permutations import count_of, in_order, parted

_READ_AT_ONCE = 4  # vectors
_DEEPEST = 192  # two levels for each bit of a length, and then one for each bit of a key
_HASH = 0x9E37_79B9_7F4A_7C15


class _Partition(NamedTuple):
    """Of a line. Its keys lie in [low, high]."""

    begin: Register
    end: Register
    low: Register
    high: Register
    tries: Register  # once they run out, the pivots halve that range


PART_BYTES = 8 * len(_Partition._fields)


class QuicksortParameters(NamedTuple):
    keys: Place
    lines: Cut
    length: int
    ranks: Place = Place(None)
    wanted: int = 0  # the number of each line's ranks, or else of its least keys
    parts: Cut = Cut(1, 1, 1)  # of each line, which earlier launches have left in `given`
    given: Place = Place(None)
    halves: Place = Place(None)  # if there is one, each part is split once, into this


@dataclass(frozen=True)
class KeyStorage:
    """How keys are stored. Narrow ones are widened in registers."""

    dtype: DType
    lanes: int
    vectors: int  # in the largest network

    @property
    def held(self) -> DType:
        return INT64 if self.dtype is INT64 else INT32

    @property
    def short(self) -> int:
        return self.lanes * self.vectors

    def at(self, line: Register, place: Number) -> Register:
        return line + place * self.dtype.size

    def load(self, line: Register, place: Number) -> Register:
        return self.at(line, place).load(self.dtype, self.lanes).convert(self.held)

    def store(self, line: Register, place: Number, vector: Register) -> None:
        self.at(line, place).store(vector.convert(self.dtype))

    def below(self, f: Procedure, count: Register, first: int = 0) -> Register:
        return f.vector(range(first, first + self.lanes), self.held) < count.convert(self.held)

    def network(self, f: Procedure, line: Register, length: Register, vectors: int) -> None:
        """Sorts a line that fills over half of the vectors."""
        starts = range(0, vectors * self.lanes, self.lanes)
        padding = f.value(self.dtype.max, self.dtype).spread(self.lanes)
        masks = {start: self.below(f, length, start) for start in starts[vectors // 2 :]}
        loaded = [
            self.at(line, start).load_where(masks[start], padding).convert(self.held)
            if start in masks
            else self.load(line, start)
            for start in starts
        ]
        for start, vector in zip(starts, in_order(f, loaded), strict=True):
            if start in masks:
                self.at(line, start).store_where(masks[start], vector.convert(self.dtype))
            else:
                self.store(line, start, vector)


@dataclass(frozen=True)
class NetworkKernel:
    keys: KeyStorage

    def emit(self, k: Kernel) -> None:
        p = k.parameters(QuicksortParameters)
        length = k.number(p.length)
        with k.steps(*k.piece(p.lines)[1:]) as number:
            line = self.keys.at(k.passed(p.keys), number * length)
            self.keys.network(k, line, length, self.keys.vectors)


@dataclass(frozen=True)
class QuicksortKernel:
    keys: KeyStorage

    def emit(self, k: Kernel) -> None:
        self._emit_sort_short(Procedure(k.module, "sort_short", INT64, POINTER, INT64))
        self._emit_partition(Procedure(k.module, "partition", INT64, POINTER, INT64, INT64))
        p, keys = k.parameters(QuicksortParameters), self.keys
        own, parts, length = k.piece(p.parts)[0], k.number(p.parts.parts), k.number(p.length)
        given, halves, stack = k.passed(p.given), k.passed(p.halves), k.stack(_DEEPEST * PART_BYTES)
        with k.steps(*k.piece(p.lines)[1:]) as number:
            line, entry = keys.at(k.passed(p.keys), number * length), number * parts + own
            tries = (-k.call("llvm.ctlz.i64", INT64, length, k.value(0, BOOL)) + 64) * 2
            with k.when(given.eq(0)) as otherwise:
                _put(stack, 0, 0, length, keys.dtype.min, keys.dtype.max, tries)
                otherwise()
                k.copy_words(stack, given + entry * PART_BYTES, k.value(len(_Partition._fields)))
            depth = k.variable(1)
            with k.loop() as go_on_if:
                depth.value = top = depth.value - 1
                begin, end, low, high, _ = part = _Partition(*(stack + top * PART_BYTES).words(5))
                first, last = self._wanted(k, number, part)
                # Unless it is split, it leaves two empty halves.
                middle, pivot, stop = k.variable(begin), k.variable(low), k.variable(begin)
                with (
                    k.when((first <= last) & (low < high)),
                    k.when(end - begin <= keys.short) as otherwise,
                ):
                    k.call("sort_short", INT64, keys.at(line, begin), end - begin)
                    otherwise()
                    pivot.value = self._pivot(k, line, part, first, last)
                    whole = keys.at(line, begin), end - begin
                    middle.value = begin + k.call("partition", INT64, *whole, pivot.value)
                    stop.value, depth.value = end, top + 2
                pair = halves.eq(0).select(
                    stack + top * PART_BYTES, halves + entry * 2 * PART_BYTES
                )
                _put(pair, 0, middle.value, stop.value, pivot.value + 1, high, part.tries - 1)
                _put(pair, 1, begin, middle.value, low, pivot.value, part.tries - 1)
                go_on_if((depth.value > 0) & halves.eq(0))

    def _wanted(self, k: Kernel, line: Register, part: _Partition) -> tuple[Register, Register]:
        """The first and the last rank that lie in the part, or two that are out of order."""
        p = k.parameters(QuicksortParameters)
        ranks, count = k.passed(p.ranks), k.number(p.wanted)
        first, last = k.variable(part.begin), k.variable(part.end.min(count) - 1)
        with k.when(ranks.ne(0)):
            first.value, last.value = part.end, -1
            with k.steps(line * count, (line + 1) * count) as number:
                rank = (ranks + number * 8).load()
                inside = (rank >= part.begin) & (rank < part.end)
                first.value = inside.select(rank.min(first.value), first.value)
                last.value = inside.select(rank.max(last.value), last.value)
        return first.value, last.value

    def _pivot(
        self, k: Kernel, line: Register, part: _Partition, first: Register, last: Register
    ) -> Register:
        """The median of a sample, or a key just past the ranks if they lie to one side of that.

        It is less than `high`, so that equal keys end in a part of their own.
        """
        keys, (begin, end, low, high, tries) = self.keys, part
        length, sample = end - begin, k.stack(keys.short * keys.dtype.size)
        count = (length >> 7).max(keys.lanes).min(keys.short) & -keys.lanes
        step = length // count
        with k.steps(0, count) as number:
            noise = ((begin + number + tries) * _HASH >> 40) & 0xFFFF
            place = begin + number * step + (noise * step >> 16)
            keys.at(sample, number).store(keys.at(line, place).load(keys.dtype))
        k.call("sort_short", INT64, sample, count)

        def past(distance: Register) -> Register:
            """Where in the sample to expect a key so far from its end, with a margin."""
            expected = (distance + 1).convert(FLOAT32) / step.convert(FLOAT32)
            return (expected + (expected + expected).sqrt()).convert(INT64).min(count >> 1)

        from_start, from_end = past(last - begin), past(end - 1 - first)
        chosen = (from_start <= from_end).select(from_start, count - 1 - from_end)
        sampled = keys.at(sample, chosen).load(keys.dtype).convert(INT64)
        return (tries > 0).select(sampled.min(high - 1), (low & high) + ((low ^ high) >> 1))

    def _emit_sort_short(self, f: Procedure) -> None:
        line, length = f.arguments
        for bits in range(self.keys.vectors.bit_length()):
            with f.when(length <= self.keys.lanes << bits):
                self.keys.network(f, line, length, 1 << bits)
                f.give(0)

    def _emit_partition(self, f: Procedure) -> None:
        """Puts the keys up to the pivot first, and counts them.

        The two ends wait in registers. That leaves room on both sides to store whole vectors, so
        long as it reads next from the side that has less.
        """
        keys, (line, length, pivot) = self.keys, f.arguments
        lanes, pivot = keys.lanes, pivot.convert(keys.held)
        block = _READ_AT_ONCE * lanes
        left, right = f.variable(0), f.variable(length)

        def read(first: Number) -> list[Register]:
            return [keys.load(line, first + at) for at in range(0, block, lanes)]

        def place(front: Register, back: Register, lesser: Register, both: Number) -> None:
            keys.store(line, left.value, front)
            keys.store(line, right.value - lanes, back)
            left.value, right.value = left.value + lesser, right.value + lesser - both

        def divide(vector: Register) -> None:
            mask = vector <= pivot
            place(*parted(f, vector, mask), count_of(mask), lanes)

        *ends, final = *read(0), *read(length - block)
        odd, vector = length & (lanes - 1), keys.load(line, block)
        mask, present = vector <= pivot, keys.below(f, odd)
        front, back = parted(f, vector, mask & present)[0], parted(f, vector, mask | ~present)[1]
        place(front, back, count_of(mask & present), odd)
        start = (length & (block - 1)) + block
        with f.range(odd + block, start, lanes) as at:
            divide(keys.load(line, at))
        unread, stop = f.variable(start), f.variable(length - block)
        with f.range(start, length - block, block):
            from_left = unread.value - left.value <= right.value - stop.value
            vectors = read(from_left.select(unread.value, stop.value - block))
            unread.value += from_left.select(f.value(block), 0)
            stop.value -= from_left.select(f.value(0), block)
            for vector in vectors:
                divide(vector)
        for vector in ends:
            divide(vector)
        lesser = count_of(mask := final <= pivot)
        keys.store(line, left.value, keys.below(f, lesser).select(*parted(f, final, mask)))
        f.give(left.value + lesser)


def _put(parts: Register, number: int, *words: Number) -> None:
    for at, word in enumerate(words):
        (parts + (number * PART_BYTES + 8 * at)).store(word)

"""A stable counting sort of rows by key, and a hash table that makes sparse keys dense."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from lanewise.core.dtypes import INT64, UINT64, UNSIGNED, DType
from lanewise.core.sizes import larger, smaller
from lanewise.ir.expr import Access, Buffer
from lanewise.ir.loops import Groups, Keys, Store
from lanewise.jit.host import Host
from lanewise.jit.values import Number, Register
from lanewise.lower.nest import ceil_div, floor_power_of_two
from lanewise.system.thread_count import get_num_threads
from lanewise.targets.cpu.codegen.kernel import Cut, Kernel, Launch, Place, cut
from lanewise.targets.cpu.loops.mapping import plan_map
from lanewise.targets.cpu.loops.space import LONGEST_CHUNK

_GOLDEN_RATIO = 0x9E37_79B9_7F4A_7C15
_FEWEST_ROWS = 1 << 14  # for each part of a sort


@dataclass(frozen=True)
class Integers:
    """A dense array of numbers that are not negative, read and written as int64."""

    address: Register
    dtype: DType

    def at(self, index: Number) -> Register:
        return self.address + index * self.dtype.size

    def __getitem__(self, index: Number) -> Register:
        return self.at(index).load(UNSIGNED[self.dtype.size]).convert(INT64)

    def __setitem__(self, index: Number, value: Number) -> None:
        self.at(index).store(self.address.code.value(value).convert(self.dtype))


class SortParameters(NamedTuple):
    keys: Place
    tallies: Place  # a table for each part of the rows
    order: Place
    starts: Place
    rows: Cut
    size: int
    pitch: int  # of the tables, in keys


class RenumberParameters(NamedTuple):
    labels: Place
    keys: Place
    table: Place
    rows: int
    size: int
    bits: int  # that number the table's slots


def _tallies(k: Kernel, dtype: DType, part: Register) -> Integers:
    p = k.parameters(SortParameters)
    return Integers(k.passed(p.tallies) + part * k.number(p.pitch) * dtype.size, dtype)


@dataclass(frozen=True)
class CountKernel:
    dtype: DType

    def emit(self, k: Kernel) -> None:
        p = k.parameters(SortParameters)
        part, begin, end = k.piece(p.rows)
        keys, tallies = Integers(k.passed(p.keys), self.dtype), _tallies(k, self.dtype, part)
        with k.steps(0, k.number(p.pitch), 16) as key:
            tallies.at(key).store(k.value(0, self.dtype).spread(16))
        with k.steps(begin, end) as row:
            tallies[keys[row]] += 1


@dataclass(frozen=True)
class OffsetKernel:
    """Turns each part's count of a key into the place of its first such row."""

    dtype: DType

    def emit(self, k: Kernel) -> None:
        p = k.parameters(SortParameters)
        starts, placed = Integers(k.passed(p.starts), self.dtype), k.variable(0)
        with k.steps(0, k.number(p.size) + 1) as key:
            starts[key] = placed.value
            with k.steps(0, k.number(p.rows.parts)) as part:
                tallies = _tallies(k, self.dtype, part)
                count = tallies[key]
                tallies[key] = placed.value
                placed.value += count


@dataclass(frozen=True)
class PlaceKernel:
    dtype: DType

    def emit(self, k: Kernel) -> None:
        p = k.parameters(SortParameters)
        part, begin, end = k.piece(p.rows)
        keys, order = (Integers(k.passed(each), self.dtype) for each in (p.keys, p.order))
        places = _tallies(k, self.dtype, part)
        with k.steps(begin, end) as row:
            key = keys[row]
            place = places[key]
            places[key] = place + 1
            order[place] = row


@dataclass(frozen=True)
class RenumberKernel:
    """Replaces each key by the first row that has it, and skipped keys by the number of rows."""

    dtype: DType

    def emit(self, k: Kernel) -> None:
        p = k.parameters(RenumberParameters)
        keys, firsts, table = (
            Integers(k.passed(each), self.dtype) for each in (p.labels, p.keys, p.table)
        )
        count, bits = k.number(p.rows), k.number(p.bits)
        slots = k.value(1) << bits
        with k.steps(0, slots) as empty:
            table[empty] = count
        with k.steps(0, count) as row:
            key = keys[row]
            slot = k.variable(
                ((key * _GOLDEN_RATIO).convert(UINT64) >> (-bits + 64)).convert(INT64)
            )
            with k.loop() as go_on_if:
                holder = table[slot.value]
                go_on_if(holder.ne(count))
                go_on_if(keys[holder].ne(key))
                slot.value = (slot.value + 1) & (slots - 1)
            table[slot.value] = first = holder.min(row)
            firsts[row] = key.eq(k.number(p.size)).select(count, first)


def stored_keys(host: Host, keys: Keys) -> tuple[Buffer, Launch]:
    """The passes of a sort must see the same keys, even if another thread changes the index."""
    size = keys.key.dtype.size
    buffer = Buffer(keys.count * size)
    store = Store(Access(buffer, 0, (size,)), keys.key)
    return buffer, plan_map(host, (keys.count,), [store], [keys.fault])._replace(strategy="keys")


def renumbered(labels: Buffer, keys: Keys) -> tuple[Buffer, Launch]:
    """Keys in [0, count] that group the rows as `labels` do."""
    dtype, slots = keys.key.dtype, floor_power_of_two(4 * keys.count)
    dense = Buffer(labels.nbytes)
    parameters = RenumberParameters(
        labels=Place(labels),
        keys=Place(dense),
        table=Place(Buffer(slots * dtype.size)),
        rows=keys.count,
        size=keys.size,
        bits=slots.bit_length() - 1,
    )
    return dense, Launch("hashing", RenumberKernel(dtype), parameters, 1, 64 * keys.count)


def counting_sort(keys: Buffer, size: int, dtype: DType, groups: Groups) -> list[Launch]:
    count, pitch = keys.nbytes // dtype.size, 16 * ceil_div(size + 1, 16)
    parts = smaller(get_num_threads(), count // larger(2 * size, _FEWEST_ROWS))
    rows = cut(count, smaller(ceil_div(count, larger(parts, 1)), larger(LONGEST_CHUNK, size)))
    parameters = SortParameters(
        keys=Place(keys),
        tallies=Place(Buffer(rows.parts * pitch * dtype.size)),
        order=Place(groups.order),
        starts=Place(groups.starts),
        rows=rows,
        size=size,
        pitch=pitch,
    )
    return [
        Launch("counting", CountKernel(dtype), parameters, rows.parts, 16 * count),
        Launch("offsets", OffsetKernel(dtype), parameters, 1, 8 * rows.parts * size),
        Launch("placing", PlaceKernel(dtype), parameters, rows.parts, 32 * count),
    ]


def plan_sort(host: Host, keys: Keys, groups: Groups) -> list[Launch]:
    stored, storing = stored_keys(host, keys)
    return [storing, *counting_sort(stored, keys.size, keys.key.dtype, groups)]

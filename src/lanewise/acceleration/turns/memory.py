"""A kernel's loads and stores, of one lane or of many, and its log. See Note [Speculation]."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lanewise.core.dtypes import DType
from lanewise.jit.builder import Procedure, Variable
from lanewise.jit.values import Register, joined
from lanewise.native.turns import Entry, Worker


class Places(NamedTuple):
    """Where the lanes of an access lie."""

    first: Register  # or a vector with all of them
    lanes: int
    slope: Register | None = None
    is_dense: bool = False

    def of_each(self, k: Procedure, mask: Register | None) -> list[Register]:
        """A lane that is not active gets a place that does not matter."""
        first, slope, lanes = self.first, self.slope, range(self.lanes)
        each = [first.lane(at) if slope is None else first + slope * at for at in lanes]
        if mask is None:
            return each
        (nowhere := k.stack(8)).store(0)
        return [mask.lane(at).select(place, nowhere) for at, place in zip(lanes, each, strict=True)]


def loaded(k: Procedure, places: Places, dtype: DType, mask: Register | None) -> Register:
    if not places.is_dense:
        return joined([each.load(dtype) for each in places.of_each(k, mask)])
    if mask is None:
        return places.first.load(dtype, places.lanes)
    return places.first.load_where(mask, k.value(0, dtype).spread(places.lanes))


class Log:
    def __init__(
        self, k: Procedure, worker: Worker, turn: Variable, check: Callable[[Register], None]
    ) -> None:
        self._turn, self._check, self._worker = turn, check, worker
        self._top, self._limit = k.variable(worker.top), worker.limit

    def note(self, place: Register, value: Register) -> None:
        """What a store of that value is about to overwrite."""
        size, top = value.dtype.size * value.lanes, self._top.value
        entry = Entry(top + (size + 7 & -8))
        self._check(entry.tail <= self._limit)
        top.store(place.load(value.dtype, value.lanes))
        entry.target, entry.size, entry.turn = place, size, self._turn.value
        self._top.value = entry.tail

    def close(self) -> None:
        self._worker.top = self._top.value


def store(
    k: Procedure, places: Places, value: Register, mask: Register | None, log: Log | None
) -> None:
    def put(place: Register, part: Register) -> None:
        if log:
            log.note(place, part)
        place.store(part)

    value = value.spread(places.lanes)
    if places.is_dense and mask is None:
        put(places.first, value)
    elif places.is_dense and log is None and mask is not None:
        places.first.store_where(mask, value)
    else:
        for at, place in enumerate(places.of_each(k, mask)):
            put(place, value.lane(at))

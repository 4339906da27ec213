"""A capped cache of freed blocks, for host and device allocators alike."""

from __future__ import annotations

import contextlib
import gc
import itertools
from collections.abc import Callable
from functools import lru_cache
from typing import Generic, TypeVar

from lanewise.core.errors import OutOfMemoryError
from lanewise.lower.nest import floor_power_of_two, round_up

Block = TypeVar("Block")

_MAX_IDLE_BLOCKS = 256


@lru_cache(maxsize=1024)
def size_class(nbytes: int) -> int:
    """At most an eighth more than `nbytes`, so that similar requests share blocks."""
    return round_up(max(nbytes, 1), max(floor_power_of_two(nbytes) // 8, 512))


class BlockPool(Generic[Block]):
    """Blocks come from `create` and are freed by being dropped.

    It takes no lock, since finalisers call `give_back` at any moment: a block belongs to whoever
    pops its ticket from `_sizes`, which is atomic.
    """

    def __init__(self, create: Callable[[int], Block], capacity: int) -> None:
        self.capacity = capacity
        self._create = create
        self._tickets = itertools.count()
        # Apart from the blocks, so that looking through the sizes keeps no block alive.
        self._sizes: dict[int, int] = {}
        self._blocks: dict[int, Block] = {}

    def take(self, size: int) -> Block:
        """A block of `size` bytes, which is a `size_class`."""
        for ticket, idle_size in reversed(self._sizes.copy().items()):
            if idle_size == size and (block := self._claim(ticket)) is not None:
                return block
        with contextlib.suppress(OutOfMemoryError):
            return self._create(size)
        gc.collect()  # arrays that only a cycle holds
        self.clear()
        return self._create(size)

    def give_back(self, size: int, block: Block) -> None:
        if size > self.capacity:
            return
        ticket = next(self._tickets)
        self._blocks[ticket] = block
        self._sizes[ticket] = size
        idle = self._sizes.copy()
        excess = sum(idle.values()) - self.capacity
        for oldest, oldest_size in idle.items():
            if excess <= 0 and len(self._sizes) <= _MAX_IDLE_BLOCKS:
                break
            self._claim(oldest)
            excess -= oldest_size

    @property
    def idle_bytes(self) -> int:
        return sum(self._sizes.copy().values())

    def clear(self) -> None:
        for ticket in self._sizes.copy():
            self._claim(ticket)

    def _claim(self, ticket: int) -> Block | None:
        return None if self._sizes.pop(ticket, None) is None else self._blocks.pop(ticket)

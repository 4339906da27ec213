"""A capped cache of freed blocks, for host and device allocators alike."""

from __future__ import annotations

import contextlib
import gc
import itertools
from collections import defaultdict, deque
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
    pops it, which is atomic. The two totals only say when to count, so a lost update is harmless.
    """

    def __init__(self, create: Callable[[int], Block], capacity: int) -> None:
        self.capacity = capacity
        self._create = create
        self._tickets = itertools.count()
        #: By size. Each block has a ticket that gives its age, and the oldest comes first.
        self._idle: defaultdict[int, deque[tuple[int, Block]]] = defaultdict(deque)
        self._bytes = self._count = 0

    def take(self, size: int) -> Block:
        """A block of `size` bytes, which is a `size_class`."""
        try:
            _, block = self._idle[size].pop()
        except IndexError:
            pass
        else:
            self._bytes -= size
            self._count -= 1
            return block
        with contextlib.suppress(OutOfMemoryError):
            return self._create(size)
        gc.collect()  # arrays that only a cycle holds
        self.clear()
        return self._create(size)

    def give_back(self, size: int, block: Block) -> None:
        if size <= self.capacity:
            self._idle[size].append((next(self._tickets), block))
            self._bytes += size
            self._count += 1
            if self._bytes > self.capacity or self._count > _MAX_IDLE_BLOCKS:
                self._trim()

    @property
    def idle_bytes(self) -> int:
        return sum(size * len(blocks) for size, blocks in self._idle.copy().items())

    def clear(self) -> None:
        for blocks in self._idle.copy().values():
            blocks.clear()
        self._bytes = self._count = 0

    def _trim(self) -> None:
        while True:
            stocked = [blocks for blocks in self._idle.copy().values() if blocks]
            self._bytes, self._count = self.idle_bytes, sum(map(len, stocked))
            if self._bytes <= self.capacity and self._count <= _MAX_IDLE_BLOCKS:
                return
            with contextlib.suppress(IndexError, ValueError):  # another thread was quicker
                min(stocked, key=lambda blocks: blocks[0][0]).popleft()

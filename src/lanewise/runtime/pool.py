"""A capped cache of freed blocks, for host and device allocators alike."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Generic, TypeVar

from lanewise.core.errors import OutOfMemoryError
from lanewise.plan.nest import floor_power_of_two, round_up

Block = TypeVar("Block")

_MAX_IDLE_BLOCKS = 256


def size_class(nbytes: int) -> int:
    """At most an eighth more than `nbytes`, so that similar requests share blocks."""
    return round_up(max(nbytes, 1), max(floor_power_of_two(nbytes) // 8, 512))


class BlockPool(Generic[Block]):
    """Blocks come from `create` and are freed by being dropped.

    It takes no lock, since finalisers call `give_back` at any moment: a block belongs to whoever
    pops it from the dictionary, which is atomic.
    """

    def __init__(self, create: Callable[[int], Block], capacity: int) -> None:
        self.capacity = capacity
        self._create = create
        self._idle: dict[int, tuple[int, Block]] = {}

    def take(self, size: int) -> Block:
        """A block of `size` bytes, which is a `size_class`."""
        for key, (idle_size, _) in reversed(self._idle.copy().items()):
            if idle_size == size and (entry := self._idle.pop(key, None)):
                return entry[1]
        with contextlib.suppress(OutOfMemoryError):
            return self._create(size)
        self.clear()
        return self._create(size)

    def give_back(self, size: int, block: Block) -> None:
        if size > self.capacity:
            return
        self._idle[id(block)] = size, block
        idle = self._idle.copy()
        excess = sum(size for size, _ in idle.values()) - self.capacity
        for key, (oldest_size, _) in idle.items():
            if excess <= 0 and len(self._idle) <= _MAX_IDLE_BLOCKS:
                break
            self._idle.pop(key, None)
            excess -= oldest_size

    @property
    def idle_bytes(self) -> int:
        return sum(size for size, _ in self._idle.copy().values())

    def clear(self) -> None:
        self._idle.clear()

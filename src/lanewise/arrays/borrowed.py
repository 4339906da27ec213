"""Memory that another library owns, and could free while a Tensor still holds its address."""

from __future__ import annotations

import contextlib
import weakref

import numpy as np

from lanewise.core.device import Memory
from lanewise.core.errors import InvalidArgumentError
from lanewise.system.host_memory import Array, address_of


class Pinned(Memory):
    """A NumPy array's. While this lives, its owner refuses to resize or unmap it."""

    __slots__ = ("_pins",)

    def __init__(self, array: Array) -> None:
        super().__init__(array, address_of(array))
        while isinstance(array.base, np.ndarray):
            array = array.base
        # A weak reference stops even `resize(refcheck=False)`.
        self._pins: list[object] = [weakref.ref(array)]
        if array.base is not None:
            # `np.ndarray(buffer=...)` lets go of the buffer, so an mmap could be closed under it.
            with contextlib.suppress(TypeError, ValueError, BufferError):
                self._pins.append(memoryview(array.base))


class Revocable(Memory):
    """Its owner may free it at any time, so each use of a Tensor on it checks first."""

    __slots__ = ()

    def is_freed(self) -> bool:
        raise NotImplementedError

    def pin(self) -> bool:
        """Stop its owner from resizing it, for a consumer that will not check. Says if it could."""
        raise NotImplementedError


def refuse_if_freed(memory: Memory, argument: str) -> None:
    if isinstance(memory, Revocable) and memory.is_freed():
        raise InvalidArgumentError(
            f"{argument} is a Tensor on another library's memory, which has since been resized, "
            "moved or freed; call lanewise.asarray again, or copy the Tensor beforehand"
        )

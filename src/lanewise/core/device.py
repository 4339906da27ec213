"""The name of a device, and a block of its memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.core.finaliser import on_drop

_MOST_DIGITS = 20  # of a device's number


class Device:
    """A back end's name and a device number. It equals its spellings, such as `"xpu:0"`."""

    __slots__ = ("_name", "backend", "index")

    def __init__(self, backend: str, index: int = 0) -> None:
        self.backend = backend
        self.index = index
        self._name = "cpu" if (backend, index) == ("cpu", 0) else f"{backend}:{index}"

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"Device({self.backend!r}, {self.index})"

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Device):
            return self._name == other._name
        return isinstance(other, str) and other == self._name

    def __hash__(self) -> int:
        return hash(self._name)

    def __reduce__(self) -> tuple[object, ...]:
        return Device, (self.backend, self.index)


CPU = Device("cpu")


def as_device(spelling: object) -> Device:
    if isinstance(spelling, Device):
        return spelling
    if not isinstance(spelling, str):
        raise InvalidTypeError(
            f"device must be a string such as 'cpu' or 'cuda:1', got {type(spelling).__name__}"
        )
    backend, colon, index = spelling.partition(":")
    if not backend or (colon and not index.isdecimal()) or len(index) > _MOST_DIGITS:
        raise InvalidArgumentError(f"device is {spelling!r}; write it like 'cpu' or 'cuda:1'")
    return Device(backend, int(index or 0))


#: Bytes. A device's kernels depend on each address modulo this, and its results are aligned to it.
DEVICE_ALIGNMENT = 16


class Memory:
    """A block of device memory, which stays valid for as long as this object lives.

    `handle` is whatever the back end needs to reach and keep the block. `address` is its first
    byte where the device has flat addresses, and None where blocks are opaque.
    """

    __slots__ = ("__weakref__", "_finalisers", "address", "handle")

    def __init__(self, handle: Any, address: int | None = None) -> None:
        self.handle = handle
        self.address = address
        self._finalisers: tuple[object, ...] = ()

    def _when_dropped(self, action: Callable[..., object], *args: object) -> None:
        self._finalisers += (on_drop(action, *args),)


class Region(NamedTuple):
    """A place in an opaque block."""

    memory: Memory
    offset: int


# Where an array's first element lies. The caller keeps the memory alive.
Location = int | Region


def misalignment(device: Device, location: Location) -> int:
    """As `ir.expr.Buffer` has it. No CPU kernel depends on it."""
    start = location if isinstance(location, int) else location.offset
    return 0 if device == CPU else start % DEVICE_ALIGNMENT


def locate(memory: Memory, offset: int = 0) -> Location:
    return Region(memory, offset) if memory.address is None else memory.address + offset

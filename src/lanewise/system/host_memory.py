"""Host arrays for results and scratch. Large ones are recycled and backed by huge pages.

Touching fresh pages costs about as much as the kernel that fills them.
"""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.core.dtypes import NumpyDtype
from lanewise.core.errors import OutOfMemoryError
from lanewise.core.finaliser import on_drop
from lanewise.core.operating_system import map_memory
from lanewise.core.shapes import Shape
from lanewise.core.spec import ArraySpec
from lanewise.system.pool import BlockPool, size_class

Array = np.ndarray[Any, Any]

POOLED_BYTES = 2 << 20  # below this, malloc recycles well enough
POOL_CAPACITY = 1 << 30
HUGE_PAGE = 2 << 20


class _Mapped(NamedTuple):
    mapping: mmap.mmap
    interface: dict[str, object]


def _map(size: int) -> _Mapped:
    try:
        mapping = map_memory(size + HUGE_PAGE)
    except (OSError, OverflowError, MemoryError) as error:
        raise OutOfMemoryError(f"cannot allocate {size:,} bytes of host memory") from error
    address = address_of(np.frombuffer(mapping, np.uint8))
    start = address + -address % HUGE_PAGE
    return _Mapped(
        mapping, {"version": 3, "shape": (size,), "typestr": "|u1", "data": (start, False)}
    )


POOL = BlockPool(_map, POOL_CAPACITY)


class Lease:
    """The base of a pooled array. Views and exports keep it alive, and its end frees the block."""

    __slots__ = ("__array_interface__", "_finaliser")

    def __init__(self, size: int, block: _Mapped) -> None:
        self.__array_interface__ = block.interface
        self._finaliser = on_drop(POOL.give_back, size, block)


def allocate(dtype: NumpyDtype, shape: Shape, steps: Sequence[int], nbytes: int) -> Array:
    """An uninitialised, dense array. `steps` are its strides in elements."""
    if not nbytes:
        return np.empty(shape, dtype)
    block = None
    if nbytes >= POOLED_BYTES:
        size = size_class(nbytes)
        block = np.asarray(Lease(size, POOL.take(size)))
    return np.ndarray(shape, dtype, block, 0, [step * dtype.itemsize for step in steps])


def empty(spec: ArraySpec) -> Array:
    """An uninitialised array like the dense `spec`."""
    return allocate(spec.dtype.numpy, spec.shape, spec.steps, spec.nbytes)


_ALL_MEMORY = (ctypes.c_char * (1 << 62)).from_address(object.__basicsize__)
_FIRST_FIELDS = memoryview(_ALL_MEMORY).cast("B").cast("Q")


def address_of(array: Array) -> int:
    """Its first field, which NumPy's ABI fixes. `array.ctypes.data` is far slower."""
    return _FIRST_FIELDS[id(array) >> 3]


class _Borrowed:
    def __init__(self, interface: dict[str, object], owner: object) -> None:
        self.__array_interface__ = interface
        self._owner = owner


def array_at(address: int, spec: ArraySpec, owner: object, writable: bool = True) -> Array:
    """A NumPy view of host memory that `owner` keeps alive."""
    if not spec.size:  # whose address may be null
        return np.empty(spec.shape, spec.dtype.numpy)
    interface = {
        "version": 3,
        "shape": spec.shape,
        "strides": spec.strides,
        "typestr": f"|V{spec.dtype.size}",
        "data": (address, not writable),
    }
    dtype = spec.dtype.numpy.newbyteorder() if spec.swapped else spec.dtype.numpy
    return np.asarray(_Borrowed(interface, owner)).view(dtype)


def is_in_c_order(x: Array) -> bool:
    """Whether NumPy would lay out a copy of it in C's order."""
    steps = [abs(step) for step, extent in zip(x.strides, x.shape, strict=True) if extent > 1]
    return steps == sorted(steps, reverse=True)

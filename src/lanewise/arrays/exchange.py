"""Other libraries' arrays as Tensors on the same memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.arrays import tensor
from lanewise.arrays.adapters import adapter_of
from lanewise.arrays.host_data import host_array
from lanewise.arrays.tensor import Tensor
from lanewise.core.device import CPU, Device, Memory
from lanewise.core.errors import Error, InvalidArgumentError, InvalidTypeError, blamed_on
from lanewise.marks.columns import is_arrows
from lanewise.marks.labelled import unit_of, with_marks_of
from lanewise.system import dlpack
from lanewise.system.host_memory import Array
from lanewise.targets.contexts import streams_of


def from_dlpack(x: object) -> Tensor:
    """A Tensor on the memory of any array that has `__dlpack__`."""
    with blamed_on("from_dlpack"):
        if not is_producer(x):
            raise InvalidTypeError(f"x must have a __dlpack__ method, got {type(x).__name__}")
        found = shared(x, "x")
        return imported(x, "x") if found is None else found  # which says why it cannot be shared


def is_producer(value: object) -> bool:
    """A NumPy scalar has the method too, from NumPy 2.6, but stays one of NumPy's."""
    return hasattr(value, "__dlpack__") and not isinstance(value, type | np.generic)


def shared(x: object, argument: str) -> Tensor | None:
    """A Tensor that the caller may keep, or None if `x` has no memory to share."""
    adapter = adapter_of(x)
    if adapter is None:
        return _imported_unless_packed(x, argument) if is_producer(x) else None
    adapter.refuse_gradient(x, argument)
    borrowed = adapter.lend(x, argument)
    if adapter.stream(borrowed.device) is not None:
        adapter.wait(borrowed.device)
        tensor.give_back_when_idle(borrowed.memory, borrowed.device)
    return borrowed


def as_operand(producer: object, argument: str) -> Tensor | Array:
    """For a call that will only read it, so that a copy will do."""
    found = _imported_unless_packed(producer, argument)
    if found is None:
        return tensor.from_numpy(host_array(producer, argument))
    return _with_unit_of(producer, found, argument)


def as_target(producer: object, argument: str) -> Tensor | Array:
    return _with_unit_of(producer, imported(producer, argument), argument)


def _with_unit_of(producer: object, found: Tensor, argument: str) -> Tensor | Array:
    """A pint Quantity offers the `__dlpack__` of its numbers as its own."""
    if (unit := unit_of(producer)) is None:
        return found
    if found.device != CPU:
        raise InvalidTypeError(
            f"{argument} is in {unit}, and units are checked only on the CPU; pass its magnitude"
        )
    return with_marks_of(producer, found.numpy())


def _imported_unless_packed(producer: object, argument: str) -> Tensor | None:
    """DLPack cannot describe an Arrow array with gaps, with bools as bits, or with an encoding."""
    try:
        return imported(producer, argument)
    except _NotShared:
        if is_arrows(producer):
            return None
        raise


class _NotShared(InvalidArgumentError):
    """The producer declined."""


def imported(producer: object, argument: str) -> Tensor:
    """A Tensor by the DLPack protocol, whose work is ordered after the producer's."""
    try:
        device = _device_of(producer, argument)
        capsule = _capsule_of(producer, device)
    except Error:
        raise
    except (BufferError, TypeError) as error:  # Arrow says it with the latter
        raise _NotShared(f"{argument} refused to be shared: {error}") from error
    spec, address, writable = dlpack.read(capsule, argument)
    if spec.device != device:
        raise InvalidArgumentError(
            f"{argument} says that it is on {device}, but is on {spec.device}"
        )
    memory = Memory(capsule, address)
    tensor.give_back_when_idle(memory, device)
    return tensor.view(spec, memory, 0, writable)


def _device_of(producer: object, argument: str) -> Device:
    if not hasattr(producer, "__dlpack_device__"):
        return CPU
    kind, index = producer.__dlpack_device__()
    return dlpack.device_from_code(int(kind), index, argument)


def _capsule_of(producer: Any, device: Device) -> object:
    options = {} if device == CPU else {"stream": streams_of(device).stream_handle}
    try:
        return producer.__dlpack__(**options, max_version=dlpack.VERSION)
    except TypeError:  # a producer from before DLPack 1.0
        return producer.__dlpack__(**options)

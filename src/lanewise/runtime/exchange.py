"""Other libraries' arrays as Tensors on the same memory."""

from __future__ import annotations

from typing import Any

from lanewise.core.device import CPU, Memory
from lanewise.core.errors import Error, InvalidArgumentError, InvalidTypeError, blame
from lanewise.runtime import tensor
from lanewise.runtime.adapters import adapter_of
from lanewise.runtime.contexts import context_of
from lanewise.runtime.tensor import Tensor
from lanewise.system import dlpack


def from_dlpack(x: Any) -> Tensor:
    """A Tensor on the memory of any array that has `__dlpack__`."""
    try:
        found = shared(x, "x") if is_producer(x) else None
        if found is None:
            raise InvalidTypeError(f"x must have a __dlpack__ method, got {type(x).__name__}")
        return found
    except Error as error:
        blame(error, "from_dlpack")
        raise


def is_producer(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, type)


def shared(x: Any, argument: str) -> Tensor | None:
    """A Tensor that the caller may keep, or None if `x` is no library's array."""
    adapter = adapter_of(x, argument)
    if adapter is None:
        return imported(x, argument) if is_producer(x) else None
    adapter.refuse_gradient(x, argument)
    borrowed = adapter.as_tensor(x, argument)
    if adapter.stream(borrowed.device) is not None:
        adapter.wait(borrowed.device)
        tensor.give_back_when_idle(borrowed.memory, borrowed.device)
    return borrowed


def imported(producer: Any, argument: str) -> Tensor:
    """A Tensor by the DLPack protocol, whose work is ordered after the producer's."""
    device = CPU
    if hasattr(producer, "__dlpack_device__"):
        kind, index = producer.__dlpack_device__()
        device = dlpack.device_from_code(int(kind), index, argument)
    context: Any = context_of(device)
    options = {} if device == CPU else {"stream": context.stream_handle}
    try:
        try:
            capsule = producer.__dlpack__(**options, max_version=dlpack.VERSION)
        except TypeError:  # a producer from before DLPack 1.0
            capsule = producer.__dlpack__(**options)
    except BufferError as error:
        raise InvalidArgumentError(f"{argument} refused to be shared: {error}") from error
    spec, address, writable = dlpack.read(capsule, argument)
    if spec.device != device:
        raise InvalidArgumentError(
            f"{argument} says that it is on {device}, but is on {spec.device}"
        )
    memory = Memory(capsule, address)
    tensor.give_back_when_idle(memory, device)
    return tensor.view(spec, memory, 0, writable)

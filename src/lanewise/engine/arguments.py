"""A call's arguments: the key that finds its launch, and the conversions that some need first."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from lanewise.core.device import CPU, Device
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.engine.adapters import ADAPTERS, NUMPY, adapter_of
from lanewise.engine.exchange import imported, is_producer
from lanewise.engine.op import Op
from lanewise.engine.traced import HostValue, Traced
from lanewise.runtime.host_memory import Array

_NUMBERS = (bool, int, float)
_IS_OUT = object()


class _Unready(Exception):
    """An argument must be converted before it can be part of a key."""


def signature(op: Op, out: Any, args: tuple[Any, ...]) -> Hashable:
    """All that a launch depends on but partial overlap. None if the arguments need `converted`.

    It runs on every call that the door does not take, and is written for speed.
    """
    key: list[object] = []
    arrays, position = op.array_count, -1
    for arg in args:
        position += 1
        kind = type(arg)
        if arg is None:
            key.append(None)
        elif position < arrays and kind in ADAPTERS:
            key.append(kind)
            key.append(_IS_OUT if arg is out else ADAPTERS[kind].signature(arg))
        elif position < op.run_time_count and kind in op.run_time_types:
            key.append(kind)
        elif position < arrays and not op.fused:
            return None
        elif kind is bool or kind is int or kind is str:
            key.append((kind, arg))
        else:
            try:
                key.append(_static(arg))
            except _Unready:
                return None
    if out is not None:
        if type(out) not in ADAPTERS:
            return None
        key.append((type(out), ADAPTERS[type(out)].signature(out)))
    return tuple(key)


def _static(value: Any) -> object:
    """A key in which 1, 1.0 and True differ, as do 0.0 and -0.0."""
    kind = type(value)
    if isinstance(value, tuple | list):
        return kind, *map(_static, value)
    if kind is float:
        return kind, value.hex()
    if isinstance(value, np.generic | Traced | HostValue) or _is_array(value):
        raise _Unready
    try:
        hash(value)
    except TypeError:
        raise _Unready from None
    return kind, value


def _is_array(value: Any) -> bool:
    return not isinstance(value, type) and (
        hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    )


def converted(op: Op, args: tuple[Any, ...]) -> tuple[list[Any], list[int]]:
    """Operands as arrays or Python numbers, and attributes as plain Python values.

    Also returns the positions of the arrays made here from data that has no device.
    """
    ready, homeless = [], []
    for position, arg in enumerate(args):
        name = op.name_of(position)
        if position >= op.array_count:
            arg = _plain(arg, name)
        elif not (arg is None or type(arg) in (*_NUMBERS, Traced, HostValue)):
            if adapter_of(arg, name):
                pass
            elif is_producer(arg):
                arg = imported(arg, name)
            elif isinstance(arg, np.generic | list) or not op.fused or _is_array(arg):
                arg = host_array(arg, name)
                homeless.append(position)
            else:
                arg = _plain(arg, name)
        ready.append(arg)
    return ready, homeless


def host_array(data: Any, argument: str) -> Array:
    """Lists, NumPy scalars and other array-likes as a NumPy array."""
    _refuse_losses(data, argument)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InvalidArgumentError(f"{argument} cannot be read as an array: {error}") from error
    if array.dtype == object and not array.shape:
        raise InvalidTypeError(f"{argument} must be an array or number, got {type(data).__name__}")
    if argument == "index" and not array.size and isinstance(data, list | tuple):
        return array.astype(np.int64)  # NumPy reads [] as floats
    NUMPY.spec(array, argument)
    return array


def _refuse_losses(data: Any, argument: str) -> None:
    """NumPy's reading would silently drop a mask or a gradient, and compute a lazy array."""
    if isinstance(data, list | tuple):
        for item in () if set(map(type, data)).issubset(_NUMBERS) else data:
            _refuse_losses(item, f"an item of {argument}")
    elif not isinstance(data, type) and getattr(data, "__dask_graph__", lambda: None)() is not None:
        raise InvalidTypeError(
            f"{argument} is a {type(data).__name__} that holds Dask data, which reading would "
            "compute; pass one Dask array"
        )
    elif adapter := adapter_of(data, argument):
        adapter.refuse_gradient(data, argument)


def _plain(value: Any, argument: str) -> Any:
    if type(value) in (list, tuple):
        return tuple(_plain(item, argument) for item in value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Traced | HostValue):
        return value
    adapter = adapter_of(value, argument)
    if adapter is not None:
        adapter.refuse_gradient(value, argument)
        values = adapter.to_python(value)
        while argument in ("value", "fill") and isinstance(values, list) and len(values) == 1:
            values = values[0]
        return _plain(values, argument)
    try:
        _static(value)
    except _Unready:
        raise InvalidTypeError(
            f"{argument} must be an array or a hashable value, got {type(value).__name__}"
        ) from None
    return value


def device_of(arrays: dict[str, Device]) -> Device:
    """The one device that all the named arrays are on."""
    distinct = set(arrays.values())
    if len(distinct) > 1:
        listed = ", ".join(f"{name} is on {device}" for name, device in arrays.items())
        raise InvalidArgumentError(f"{listed}; all must be on one device, so move one with .to()")
    return distinct.pop() if distinct else CPU

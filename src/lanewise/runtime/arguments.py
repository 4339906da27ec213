"""The conversions that some arguments need before a call can be planned."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass
from operator import is_
from typing import Any, TypeGuard

import numpy as np

from lanewise.arrays.adapters import ADAPTERS, NUMPY, adapter_of
from lanewise.arrays.exchange import as_operand, as_target, is_producer
from lanewise.arrays.host_data import NUMBERS, host_array, is_array_like
from lanewise.arrays.tensor import Tensor
from lanewise.core.device import CPU, Device
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError, TracingError
from lanewise.core.shapes import MOST_INTS
from lanewise.core.sizes import SYMBOLS
from lanewise.graph.op import Op, Role
from lanewise.graph.stand_ins import FloatsNeeded, NumberStandIn, StandIn, Unknown
from lanewise.marks import units
from lanewise.native.function import Function, OpFunction
from lanewise.native.records import SCALAR_DTYPES
from lanewise.system.host_memory import Array


def converted(function: Function, args: tuple[object, ...]) -> tuple[list[object], list[int]]:
    """Operands as arrays or Python numbers, and the others as plain Python values.

    Also returns the positions of the arrays made here, from data that has no device.
    """
    ready, made = list(args), []
    for position, arg in enumerate(args):
        if arg is None or type(arg) in NUMBERS or isinstance(arg, Unknown):
            continue
        parameter = function.parameter(position)
        if type(arg) in ADAPTERS and (parameter is None or parameter.takes_arrays):
            continue
        name = function.name_of(position)
        if parameter is not None and not parameter.takes_arrays:
            role = parameter.role
            _refuse_large_array(arg, name)
            if isinstance(function, OpFunction) and parameter.shares_the_unit:
                _meet_operands(function.op, ready, arg, name)
                arg = units.without_units(arg)
            ready[position] = plain(arg, name, role is Role.NUMBER, role is not Role.OPTION)
        elif adapter_of(arg):
            pass
        elif type(arg) in SYMBOLS:
            ready[position] = plain(arg, name, keeps_sizes=True)
        elif is_producer(arg):
            ready[position] = as_operand(arg, name)
        elif parameter is not None or isinstance(arg, np.generic | list) or is_array_like(arg):
            ready[position] = array = host_array(arg, name, parameter)
            made.append(position)
            if isinstance(arg, np.generic):
                read_in_place_from_now_on(arg, array)
        else:
            ready[position] = plain(arg, name)
    return _with_scalars_moved(ready), made


def _meet_operands(op: Op, args: list[object], number: object, argument: str) -> None:
    """A number such as `initial` must be in their unit. Those that are traced are replaced."""
    for position, operand in enumerate(args):
        parameter = op.parameter(position)
        if parameter.is_operand and parameter.shares_the_unit:
            args[position] = units.in_unit_of(operand, number, argument, parameter.name)


def _refuse_large_array(arg: Any, argument: str) -> None:
    """In the place of an option, before it is read."""
    if adapter_of(arg) and math.prod(arg.shape) > MOST_INTS:
        raise InvalidTypeError(
            f"{argument} is an array of shape {tuple(arg.shape)}, but is no operand; "
            "check the order of the arguments"
        )


def _with_scalars_moved(args: list[object]) -> list[object]:
    """A scalar on the CPU goes with any device, as code in the array API often assumes."""
    device = next((x.device for x in args if type(x) is Tensor and x.device != CPU), None)
    if device is None:
        return args
    return [x.to(device) if _is_a_scalar_on_the_cpu(x) else x for x in args]


def _is_a_scalar_on_the_cpu(x: object) -> TypeGuard[Tensor]:
    """It may have been broadcast."""
    return type(x) is Tensor and x.device == CPU and not any(x._spec.strides)


def placed(out: object, args: list[Any], made: list[int]) -> list[object]:
    """The arguments, with the arrays that were `made` moved to the device of the others."""
    others = [out, *(arg for position, arg in enumerate(args) if position not in made)]
    foreign = next((x for x in others if ADAPTERS.get(type(x), NUMPY) is not NUMPY), None)
    if foreign is None or ADAPTERS[type(foreign)].spec(foreign, "an operand").device == CPU:
        return args
    beside = ADAPTERS[type(foreign)].beside
    return [beside(foreign, arg) if at in made else arg for at, arg in enumerate(args)]


def stand_in_for_out(
    function: Function, out: object, args: tuple[object, ...], ready: list[object]
) -> object:
    """`out`, or an array on its memory if it is known only through DLPack."""
    if adapter_of(out):
        return out
    in_place = bool(args) and out is args[0]
    name = function.name_of(0) if in_place else "out"
    if not is_producer(out):
        raise InvalidTypeError(f"{name} must be a writable array, got {type(out).__name__}")
    target = as_target(out, name)  # which refuses what `as_operand` has had to copy
    return ready[0] if in_place else target


@dataclass(frozen=True, eq=False)
class Deviceless:
    """A NumPy array that goes to the device of a call's other arrays, as a list does."""

    data: Array

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        return self.data


def as_array(value: object, argument: str) -> Any:
    """For a function that looks at its operand, or passes it to several ops."""
    if isinstance(value, StandIn) or adapter_of(value):
        return value
    if is_producer(value):
        return as_operand(value, argument)
    return host_array(value, argument)


def require_values(
    value: object, argument: str, advice: str, reader: str = "finding the result's shape"
) -> None:
    """For an array whose values decide a shape, and so must be read now."""
    if isinstance(value, NumberStandIn):
        raise FloatsNeeded
    if isinstance(value, Unknown):
        raise TracingError(
            f"in a fused function a shape cannot depend on {argument}'s values; {advice}"
        )
    if (adapter := adapter_of(value)) and adapter.lazy:
        raise InvalidArgumentError(
            f"{argument} is a {adapter.name} array, which {reader} would compute; {advice}"
        )


def count_in(result: object) -> int:
    """The value of an op's 0-d result, which decides a shape."""
    return (adapter_of(result) or NUMPY).count_in(result)


def read_in_place_from_now_on(scalar: np.generic, array: Array) -> None:
    """The native path takes such a scalar for this array, and so finds the array's template."""
    array.flags.writeable = False
    if type(scalar) is array.dtype.type:
        held = ctypes.string_at(id(scalar) + object.__basicsize__, array.itemsize)
        if held == array.tobytes():
            SCALAR_DTYPES.setdefault(type(scalar), array.dtype)


def plain(value: Any, argument: str, is_number: bool = False, keeps_sizes: bool = False) -> Any:
    """An argument that is no array, with any array in it read. A number may come as one element.
    A framework's symbol is fixed at its value, unless it is a size to keep."""
    if type(value) in (list, tuple):
        items = [plain(item, argument, False, keeps_sizes) for item in value]
        return value if all(map(is_, items, value)) else tuple(items)
    if isinstance(value, Unknown):
        return value
    if isinstance(value, np.generic):
        return value.item()
    adapter = adapter_of(value)
    if adapter is not None:
        units.refuse_units(value, argument)
        adapter.refuse_gradient(value, argument)
        values = adapter.to_python(value)
        while is_number and isinstance(values, list) and len(values) == 1:
            values = values[0]
        return values
    if kind := SYMBOLS.get(type(value)):
        return value if keeps_sizes and kind is int else kind(value)
    if is_array_like(value) or not _is_hashable(value):
        raise InvalidTypeError(
            f"{argument} must be an array or a hashable value, got {type(value).__name__}"
        )
    return value


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def device_of(arrays: list[tuple[str, Device]]) -> Device:
    """The one device that all the named arrays are on."""
    distinct = {device for _, device in arrays}
    if len(distinct) > 1:
        listed = ", ".join(f"{name} is on {device}" for name, device in dict.fromkeys(arrays))
        raise InvalidArgumentError(f"{listed}; all must be on one device, so move one with .to()")
    return distinct.pop() if distinct else CPU

"""`np.memmap`, and the subclasses of ndarray that override none of its behaviour.

A step on one is the same step on a plain view of it. NumPy itself says which class the result has,
when it takes the step on tiny arrays.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from types import MethodDescriptorType

import numpy as np

from lanewise.acceleration.reading.context import Reading
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.acceleration.reading.steps import Call, Callee, array_of, translating
from lanewise.acceleration.reading.values import Args, Array, Making, Options, Subclassed, Value
from lanewise.translation.table import TABLE, Effect, NoTranslation

#: Takes the step on plain arrays.
Plainly = Callable[[Args, Options], Value]

_NEVER_CALLED = {
    *("__new__", "__init__", "__repr__", "__str__", "__format__", "__doc__", "__module__"),
    *("__dict__", "__reduce__", "__reduce_ex__", "__setstate__", "__hash__"),
}
_HOOKS = {*dir(np.ndarray), "__getattr__", "__del__"} - _NEVER_CALLED
_KEEP_THE_CLASS = np.transpose, np.reshape, np.ravel, np.squeeze, np.swapaxes, np.moveaxis
_GIVE_IT_BACK = np.asanyarray, np.ndarray.astype


def is_plain_subclass(kind: type) -> bool:
    if kind is np.memmap:
        return True
    if kind is np.ndarray or not issubclass(kind, np.ndarray):
        return False
    bases = (each for each in kind.__mro__ if each is not np.ndarray and each is not object)
    return all(_HOOKS.isdisjoint(vars(each)) for each in bases)


def is_subclassed(reading: Reading, value: Value) -> bool:
    if not isinstance(value, Host):
        return isinstance(value, Subclassed)
    kind, script = value.kind, reading.script
    if kind is np.ndarray or kind is np.memmap or not issubclass(kind, np.ndarray):
        return kind is np.memmap
    return script.guard_identity(script.asked(is_plain_subclass, script.constant(kind))) is True


def any_subclassed(reading: Reading, values: Iterable[Value]) -> bool:
    return any(is_subclassed(reading, each) for each in values)


def plain_view(reading: Reading, value: Value) -> Value:
    if isinstance(value, Subclassed):
        return value.plain
    if isinstance(value, Host) and is_subclassed(reading, value):
        return reading.script.call(np.asarray, value)
    return value


def on_subclasses(
    reading: Reading, function: Callee, args: Args, options: Options, plainly: Plainly
) -> Value:
    given = {plain_view(reading, x): x for x in (*args, *options.values())}
    bare = tuple(plain_view(reading, each) for each in args)
    named = {name: plain_view(reading, each) for name, each in options.items()}
    result, making = plainly(bare, named), Making(function, args, options)
    if not reading.is_array(result):
        if isinstance(result, Host):
            return result
        raise Stop("it gives several arrays of a subclass")
    with translating(function):
        if result in given:
            return _given_back(reading, function, given[result], bool(named.get("out")))
        if function is operator.getitem:
            return _item(reading, result, making)
        if isinstance(result, Array) and result.making and result.view:
            if not (type(function) is MethodDescriptorType or function in _KEEP_THE_CLASS):
                raise NoTranslation("it views a subclass")
            return Subclassed(reading.kind(args[0]), result, making, _is_mapped(reading, args[0]))
        call = Call(reading, function, bare, named)
        call.classes = {
            array_of(reading, plain): reading.kind(each)
            for plain, each in given.items()
            if plain is not each
        }
        kind = call.tried((), writes=False).scalar or np.ndarray
        if kind is reading.kind(result):
            return result
        if kind not in call.classes.values():
            raise NoTranslation(f"NumPy gives a {kind.__name__}")
        return _as_subclass(reading, kind, result)


def _given_back(reading: Reading, function: Callee, operand: Value, is_out: bool) -> Value:
    if is_out or function in _GIVE_IT_BACK or TABLE[function].effect is Effect.WRITE:
        return operand
    if function is np.asarray and isinstance(operand, Host):
        return reading.script.call(np.asarray, operand, is_new=True)
    raise NoTranslation("it views a subclass")


def _item(reading: Reading, result: Value, making: Making) -> Value:
    """What a memmap gives is plain, unless it lies in the file."""
    whole = making.args[0]
    kind, is_a_view = reading.kind(whole), isinstance(result, Array) and result.view is not None
    if kind is np.ndarray or reading.kind(result) is not np.ndarray:
        return result
    if kind is np.memmap and not (is_a_view and _is_mapped(reading, whole)):
        return result
    if isinstance(result, Array) and is_a_view:
        if 0 in result.shape:
            raise NoTranslation("it is empty")
        return Subclassed(kind, result, making, is_mapped=kind is np.memmap)
    return _as_subclass(reading, kind, result)


def _is_mapped(reading: Reading, value: Value) -> bool:
    if isinstance(value, Subclassed):
        return value.is_mapped
    script = reading.script
    if not isinstance(value, Host) or value.kind is not np.memmap:
        return False
    return script.asked(getattr, value, script.constant("_mmap"), script.none).kind is not type(
        None
    )


def _as_subclass(reading: Reading, kind: type, result: Value) -> Subclassed:
    """Of a new array. A scalar becomes one with no axes."""
    array = array_of(reading, result)
    if array.base.scalar:
        array = reading.memory.new(reading.memory.read(array))
    return Subclassed(
        kind, array, Making(np.ndarray.view, (array, reading.script.constant(kind)), {})
    )

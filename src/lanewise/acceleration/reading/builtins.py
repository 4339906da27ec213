"""Python's own functions and methods, as far as a region can know their results."""

from __future__ import annotations

import abc
import math
import operator
from collections.abc import Callable
from functools import partial
from itertools import count, islice
from typing import TypeVar, cast

import numpy as np

from lanewise.acceleration.reading.attributes import attribute, store_attribute
from lanewise.acceleration.reading.context import DICT_VIEWS, Reading
from lanewise.acceleration.reading.numpy_calls import extents_of, numpy_call
from lanewise.acceleration.reading.operators import (
    BY_FUNCTION,
    all_of,
    call_special,
    entry,
    iteration_of,
    operate,
)
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.acceleration.reading.steps import IN_PLACE, array_of, heed_warnings, translating
from lanewise.acceleration.reading.values import (
    SCALARS,
    Array,
    Entries,
    ErrorState,
    Instance,
    Items,
    Iteration,
    Value,
)
from lanewise.acceleration.reading.warning_filters import ERRORS
from lanewise.graph.operators import UNARY
from lanewise.translation.table import Cost

#: It takes the reading, and then the call's arguments. Any that it does not take stop the region.
Model = Callable[..., Value]
Declared = TypeVar("Declared", bound=Model)

MODELS: dict[object, Model] = {}

_MODES = "ignore", "warn", "raise", "call", "print", "log"


def _models(*functions: object) -> Callable[[Declared], Declared]:
    def declare(model: Declared) -> Declared:
        MODELS.update(dict.fromkeys(functions, model))
        return model

    return declare


def _on_numbers(function: Callable[..., object], reading: Reading, *args: Value) -> Value:
    """It has no effect but its result, and is called on the real numbers."""
    if function in (min, max) and len(args) == 1:
        args = tuple(all_of(reading, args[0]))
        if len(args) == 1:
            return args[0]
    if len(args) == 1 and isinstance(args[0], Array) and not args[0].ndim:
        return _converted(reading, function, args[0])
    if not all(isinstance(x, Host) and (reading.is_number(x) or x.kind in SCALARS) for x in args):
        raise Stop("it needs the value of an array or an object")
    if function in SCALARS or any(reading.kind(each) in SCALARS for each in args):
        heed_warnings(reading, function, Cost.ELEMENTWISE)
    return reading.script.call(function, *cast("tuple[Host, ...]", args))


#: By each of Python's types, the kinds of scalar that it takes with no error or warning.
_KINDS_HELD: dict[object, str] = {bool: "biufc", int: "biu", float: "biuf", complex: "biufc"}


def _converted(reading: Reading, function: object, scalar: Array) -> Value:
    """A kernel's scalar, as a Python number that only an exit can make, or in another dtype."""
    if function in SCALARS and scalar.base.scalar:
        return numpy_call(
            reading, np.ndarray.astype, (scalar, reading.script.constant(function)), {}
        )
    if scalar.dtype.kind in _KINDS_HELD.get(function, ""):
        with translating(function):
            contents = reading.memory.read(array_of(reading, scalar))
            return reading.memory.new(contents, scalar=cast(type, function))
    raise Stop("it needs the value of an array")


def _operated(function: Callable[..., object], reading: Reading, *args: Value) -> Value:
    is_unary = any(function is each.function for each in UNARY)
    if len(args) != (1 if is_unary else 2):
        raise Stop("it has such arguments")
    return operate(reading, function, args)


_OF_MATH: list[Callable[..., object]] = [
    each for each in vars(math).values() if callable(each) and not isinstance(each, type)
]
_OF_NUMBERS: list[Callable[..., object]] = [
    int,
    float,
    complex,
    bool,
    min,
    max,
    round,
    divmod,
    range,
    *SCALARS,
]
MODELS.update({each: partial(_on_numbers, each) for each in (*_OF_NUMBERS, *_OF_MATH)})
MODELS.update({each: partial(_operated, each) for each in (*BY_FUNCTION, *filter(None, IN_PLACE))})
MODELS[operator.getitem] = partial(_operated, operator.getitem)


def _on_options(function: Callable[..., object], reading: Reading, *args: Value) -> Value:
    given = (reading.script.constant(reading.known(each)) for each in args)
    return reading.script.call(function, *given)


_OF_DTYPES: list[Callable[..., object]]
_OF_DTYPES = [np.dtype, np.finfo, np.iinfo, np.issubdtype, np.can_cast, np.promote_types]
MODELS.update({each: partial(_on_options, each) for each in _OF_DTYPES})
MODELS[abs], MODELS[pow] = MODELS[operator.abs], MODELS[operator.pow]


def _collected(kind: type, reading: Reading, values: Value | None = None, /) -> Value:
    if values and kind is reading.kind(values) is tuple:
        return values
    return Items(kind, all_of(reading, values) if values else [])


MODELS[tuple], MODELS[list] = partial(_collected, tuple), partial(_collected, list)


@_models(type)
def _type(reading: Reading, x: Value, /) -> Value:
    return reading.script.constant(_class_of(reading, x))


def _class_of(reading: Reading, value: Value) -> type:
    kind = reading.kind(value)
    if kind.__module__.startswith("lanewise.acceleration"):
        raise Stop("it asks for the class of a function or an iterator")
    return kind


@_models(len)
def _length(reading: Reading, x: Value, /) -> Value:
    script, kind = reading.script, reading.kind(x)
    if kind is np.ndarray and (extents := extents_of(reading, x)):
        return extents[0]
    if isinstance(x, Items | Entries) and kind is not slice:
        return script.constant(len(x.items if isinstance(x, Items) else x.entries))
    if isinstance(x, Host) and kind in (tuple, list, dict, str, range):
        return script.call(len, x)
    result = call_special(reading, "__len__", x)
    if not (isinstance(result, Host) and result.kind is int):
        raise Stop("a length is no int")
    if not script.holds(operator.ge, result, script.constant(0)):
        raise Stop("a length is negative")
    return result


@_models(isinstance)
def _is_instance(reading: Reading, x: Value, classes: Value, /) -> Value:
    script, kind = reading.script, _class_of(reading, x)
    candidates = reading.items(classes) if reading.kind(classes) is tuple else [classes]
    for each in candidates:
        if not (isinstance(each, Host) and each.kind in (type, abc.ABCMeta)):
            raise Stop("a class may test its instances in a way of its own")
        if script.guard_identity(script.member(kind, "__class__")) is not vars(object)["__class__"]:
            raise Stop("an object may pass for another class")
        if script.guard_identity(script.asked(issubclass, script.constant(kind), each)):
            return script.constant(True)
    return script.constant(False)


@_models(getattr)
def _get_attribute(reading: Reading, owner: Value, name: Value, /) -> Value:
    if reading.kind(name) is not str:
        raise Stop("a name is no string")
    return attribute(reading, owner, cast(str, reading.known(name)))


@_models(object.__setattr__)
def _set_attribute(reading: Reading, owner: Value, name: Value, value: Value, /) -> Value:
    """As a frozen dataclass does."""
    if not isinstance(owner, Instance) or reading.kind(name) is not str:
        raise Stop("it stores an attribute")
    store_attribute(reading, owner, cast(str, reading.known(name)), value, is_plain=True)
    return reading.script.none


_models(object.__init__)(lambda reading, _self, /: reading.script.none)


@_models(tuple.__new__)
def _new_tuple(reading: Reading, kind: Value, items: Value, /) -> Value:
    named = reading.known(kind)
    if not (isinstance(named, type) and reading.acts_as_a_tuple(named)) or named.__dictoffset__:
        raise Stop("it makes an object that is no plain tuple")
    return Items(named, all_of(reading, items))


@_models(slice)
def _slice(
    reading: Reading, first: Value, second: Value | None = None, step: Value | None = None, /
) -> Value:
    none = reading.script.none
    return Items(slice, [none, first, none] if second is None else [first, second, step or none])


@_models(dict)
def _dict(reading: Reading, other: Value | None = None, /, **entries: Value) -> Value:
    return Entries(dict([*(reading.entries(other) if other else {}).items(), *entries.items()]))


@_models(sum)
def _sum(reading: Reading, values: Value, /, start: Value | None = None) -> Value:
    """From 3.12 on, Python adds its own floats more exactly than `+` does."""
    total = start or reading.script.constant(0)
    for each in reading.turned(iteration_of(reading, values)):
        if reading.kind(each) is float or reading.kind(each) is complex:
            raise Stop("it sums Python's floats")
        total = operate(reading, operator.add, (total, each))
    return total


def _verdict(deciding: bool, reading: Reading, values: Value, /) -> Value:
    truths = map(reading.truth, reading.turned(iteration_of(reading, values)))
    return reading.script.constant(deciding if deciding in truths else not deciding)


MODELS[any], MODELS[all] = partial(_verdict, True), partial(_verdict, False)


@_models(enumerate)
def _enumerate(reading: Reading, values: Value, start: Value | None = None) -> Value:
    first = reading.fixed(start) if start else 0
    if type(first) is not int:
        raise Stop("it does not start at an int")
    pairs = zip(
        map(reading.script.constant, count(first)),
        iteration_of(reading, values).values,
        strict=False,
    )
    return Iteration(Items(tuple, [*pair]) for pair in pairs)


@_models(zip)
def _zip(reading: Reading, *given: Value, strict: Value | None = None) -> Value:
    columns = [iteration_of(reading, each).values for each in given]
    if strict and reading.truth(strict):
        whole = [list(islice(each, 1000)) for each in columns]
        if len(set(map(len, whole))) > 1 or not all(
            reading.kind(x) in (tuple, list, range) for x in given
        ):
            raise Stop("its arguments may differ in length")
        columns = list(map(iter, whole))
    return Iteration(Items(tuple, [*row]) for row in zip(*columns, strict=False))


@_models(map)
def _map(reading: Reading, function: Value, first: Value, /, *others: Value) -> Value:
    if not reading.is_free and reading.kind(function) is np.ufunc:  # See Note [Cold code].
        raise Stop("no site sees the calls that `map` makes")
    rows = zip(*(iteration_of(reading, each).values for each in (first, *others)), strict=False)
    return Iteration(reading.call(function, row, {}) for row in rows)


@_models(reversed)
def _reversed(reading: Reading, values: Value, /) -> Value:
    if isinstance(values, Items) and values.kind is list:
        return Iteration(reversed(values.items))
    if reading.kind(values) not in (tuple, list, range):
        raise Stop("it reverses something that is no sequence")
    return Iteration(reversed(all_of(reading, values)))


def _new_list(owner: Value) -> list[Value]:
    if not (isinstance(owner, Items) and owner.kind is list):
        raise Stop("it changes a list that Python has")
    return owner.items


@_models(list.append)
def _append(reading: Reading, owner: Value, item: Value, /) -> Value:
    _new_list(owner).append(item)
    return reading.script.none


@_models(list.extend)
def _extend(reading: Reading, owner: Value, items: Value, /) -> Value:
    _new_list(owner).extend(all_of(reading, items))
    return reading.script.none


@_models(dict.get)
def _get(reading: Reading, owner: Value, key: Value, default: Value | None = None, /) -> Value:
    if reading.kind(owner) is not dict:
        raise Stop("it is no plain dict")
    return entry(reading, owner, key) or default or reading.script.none


def _view_of(name: str, reading: Reading, owner: Value, /) -> Value:
    pairs = [(reading.script.constant(k), value) for k, value in reading.viewed(owner).items()]
    shown: dict[str, list[Value]] = {
        "keys": [key for key, _ in pairs],
        "values": [value for _, value in pairs],
        "items": [Items(tuple, [*pair]) for pair in pairs],
    }
    return Items(DICT_VIEWS[name], shown[name])


MODELS.update({getattr(dict, name): partial(_view_of, name) for name in DICT_VIEWS})


@_models(np.errstate)
def _error_state(reading: Reading, **given: Value) -> Value:
    modes = {name: reading.known(mode) for name, mode in given.items()}
    if not (modes.keys() <= {"all", *ERRORS} and all(mode in _MODES for mode in modes.values())):
        raise Stop("it has such arguments")
    return ErrorState(
        {**(dict.fromkeys(ERRORS, modes.pop("all")) if "all" in modes else {}), **modes}
    )


@_models(np.errstate.__enter__)
def _enter(reading: Reading, state: Value, /) -> Value:
    if not isinstance(state, ErrorState) or state.is_used:
        raise Stop("it enters an errstate that Python has")
    state.is_used = True
    reading.error_states.append(state)
    return reading.script.none


@_models(np.errstate.__exit__)
def _exit(reading: Reading, state: Value, /, *_exception: Value) -> Value:
    if not reading.error_states or reading.error_states.pop() is not state:
        raise Stop("it leaves an errstate that Python has")
    return reading.script.none

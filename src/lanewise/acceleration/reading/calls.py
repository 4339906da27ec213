"""What is called: something that we model, a step of NumPy's, or Python code to inline."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from functools import cache, partial
from types import (
    BuiltinMethodType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import NamedTuple

import numpy as np

from lanewise.acceleration.modes import is_own, original_of
from lanewise.acceleration.reading.builtins import MODELS
from lanewise.acceleration.reading.context import Reading
from lanewise.acceleration.reading.numpy_calls import no_kernel, numpy_call, own_op
from lanewise.acceleration.reading.operators import special_method
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.acceleration.reading.steps import title_of
from lanewise.acceleration.reading.subclasses import is_subclassed, plain_view
from lanewise.acceleration.reading.values import (
    Args,
    Entries,
    Function,
    Instance,
    Items,
    Method,
    Options,
    Value,
)
from lanewise.ops.declaration import is_public
from lanewise.translation.special import is_in_the_table
from lanewise.translation.table import TABLE, Cost

_DISPATCHER = type(np.sum)
_KNOWN_BY_IDENTITY = np.ufunc, _DISPATCHER, MethodDescriptorType, WrapperDescriptorType
_HAVE_MODELS = np.ndarray, np.ufunc, tuple, list, dict
_HAS_A_LOOP = "a loop of its own applies the function"
signature_of = cache(inspect.signature)


class Inlined(NamedTuple):
    """A call of Python code, which the caller is to read in a frame of its own."""

    function: Function
    args: Args
    options: Options


def is_in_python(function: object) -> bool:
    """Whether NumPy writes it in Python, in steps that are in the table."""
    return (
        type(function) is _DISPATCHER
        and function in TABLE
        and TABLE[function].cost is Cost.IN_PYTHON
    )


def is_a_ufuncs_call(wrapper: MethodWrapperType) -> bool:
    """As from `getattr(ufunc, method)`, in an `__array_ufunc__`."""
    return type(wrapper.__self__) is np.ufunc and wrapper.__name__ == "__call__"


def resolved(reading: Reading, callee: Value, args: Args, options: Options) -> Value | Inlined:
    """The call's result, or the Python function that gives it."""
    script = reading.script
    if isinstance(callee, Method):
        return resolved(reading, callee.function, (callee.owner, *args), options)
    if isinstance(callee, Function):
        return Inlined(callee, args, options)
    kind = reading.kind(callee)
    if isinstance(callee, Host):
        if kind is FunctionType:
            return _of_function(reading, callee, args, options)
        if kind is MethodType:
            method = Method(
                script.attribute(callee, "__func__"), script.attribute(callee, "__self__")
            )
            return resolved(reading, method, args, options)
        if kind is BuiltinMethodType:
            return _of_builtin(reading, callee, args, options)
        if kind is MethodWrapperType and script.holds(is_a_ufuncs_call, callee):
            return resolved(reading, script.attribute(callee, "__self__"), args, options)
        if kind in _KNOWN_BY_IDENTITY or issubclass(kind, type):
            return _of_known(reading, script.guard_identity(callee), args, options)
        if kind is np.vectorize:
            raise Stop(_HAS_A_LOOP)
        if kind is partial:
            given = reading.items(script.attribute(callee, "args"))
            named = keywords(reading, script.attribute(callee, "keywords"))
            return resolved(
                reading, script.attribute(callee, "func"), (*given, *args), named | options
            )
    if special := special_method(reading, callee, "__call__"):
        return resolved(reading, special, (callee, *args), options)
    raise Stop(f"it calls a {kind.__name__}")


def keywords(reading: Reading, mapping: Value) -> Options:
    entries = reading.entries(mapping)
    if not all(type(key) is str for key in entries):
        raise Stop("a keyword is no string")
    return {str(key): value for key, value in entries.items()}


def _of_function(reading: Reading, host: Host, args: Args, options: Options) -> Value | Inlined:
    """A closure is made anew again and again, so a function is known by its code."""
    script, function = reading.script, host.example
    if function in TABLE or function in MODELS or is_public(function):
        return _of_known(reading, script.guard_identity(host), args, options)
    script.guard_identity(script.attribute(host, "__code__"))
    if not is_own(function, reading.package):
        raise _unknown(reading, function, args, options)
    return Inlined(function_of(reading, host), args, options)


def function_of(reading: Reading, host: Host) -> Function:
    script = reading.script
    code = script.guard_identity(script.attribute(host, "__code__"))
    return Function(original_of(code) or code, partial(script.attribute, host), {}, host)


def _of_builtin(reading: Reading, host: Host, args: Args, options: Options) -> Value | Inlined:
    """A method is a new object each time that it is bound."""
    script = reading.script
    owner = (
        script.attribute(host, "__self__")
        if not host.is_constant
        else script.constant(host.example.__self__)
    )
    if owner.example is None or isinstance(owner.example, ModuleType | type):
        return _of_known(reading, script.guard_identity(host), args, options)
    is_array = reading.is_array(owner) or is_subclassed(reading, owner)
    if not (owner.kind in _HAVE_MODELS or is_array):
        raise _unknown(reading, host.example, args, options)
    name = host.example.__name__
    if not host.is_constant:
        script.guard_value(script.attribute(host, "__name__"))
    if owner.kind is np.ufunc:
        return _of_known(reading, getattr(script.guard_identity(owner), name), args, options)
    method = getattr(np.ndarray if is_array else owner.kind, name, None)
    if method is None:
        raise _unknown(reading, host.example, args, options)
    return _of_known(reading, method, (owner, *args), options)


def _of_known(
    reading: Reading, function: Callable[..., object], args: Args, options: Options
) -> Value | Inlined:
    script, kind = reading.script, type(function)
    if issubclass(kind, type) and kind.__hash__ is not type.__hash__:
        raise Stop("it calls a class that cannot be looked up")
    if function is np.apply_along_axis or function is np.vectorize:
        raise Stop(_HAS_A_LOOP)
    if model := MODELS.get(function):
        try:
            signature_of(model).bind(reading, *args, **options)
        except TypeError:
            raise Stop("it has such arguments") from None
        return model(reading, *args, **options)
    if is_in_python(function):
        _check_plain(reading, function, (*args, *options.values()))
        return Inlined(
            function_of(reading, script.constant(inspect.unwrap(function))), args, options
        )
    if is_in_the_table(function):
        owners = args[:1] if kind is MethodDescriptorType else ()
        _check_plain(reading, function, tuple(plain_view(reading, each) for each in owners))
        return numpy_call(reading, function, args, options)
    if is_public(function):
        return own_op(reading, function, args, options)
    if isinstance(function, type) and (made := _instance(reading, function, args, options)):
        return made
    raise _unknown(reading, function, args, options)


def _check_plain(reading: Reading, function: object, given: Args) -> None:
    """Another type of array would take the call over."""
    for each in given:
        if not (reading.is_array(each) or reading.is_number(each)):
            try:
                reading.known(each)
            except Stop as stop:
                raise Stop(stop.reason, title_of(function), is_numpys=True) from None


def _unknown(reading: Reading, function: object, args: Args, options: Options) -> Stop:
    """A call of Python's own that meets no array is no step for `explain` to name."""
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    module = str(getattr(function, "__module__", None) or getattr(owner, "__module__", None))
    is_numpys = (
        module.partition(".")[0] == "numpy"
        or isinstance(owner, np.ufunc)
        or type(function) is np.ufunc
    )
    if is_numpys and function not in (np.seterr, np.geterr):
        return no_kernel(function)
    has_an_array = any(reading.kind(each) is np.ndarray for each in (*args, *options.values()))
    return Stop("it is not the program's own code", title_of(function) if has_an_array else "")


def _instance(reading: Reading, kind: type, args: Args, options: Options) -> Value | None:
    """Of a class that is written in Python, and has no finaliser."""
    script = reading.script
    call = script.guard_identity(script.member(type(kind), "__call__"))
    if call is not vars(type)["__call__"] or script.is_present(script.member(kind, "__del__")):
        return None
    new, init = (script.member(kind, name) for name in ("__new__", "__init__"))
    if script.guard_identity(new) is object.__new__:
        flags = script.attribute(script.constant(kind), "__flags__")
        abstract = script.call(operator.and_, flags, script.constant(inspect.TPFLAGS_IS_ABSTRACT))
        if init.kind is not FunctionType or script.holds(operator.truth, abstract):
            return None
        made = Instance(kind, {})
        if reading.kind(reading.call(init, (made, *args), options)) is not type(None):
            raise Stop("its __init__ gives a value")
        return made
    is_named = issubclass(kind, tuple) and script.guard_identity(init) is object.__init__
    if not (is_named and new.kind is staticmethod):
        return None
    return reading.call(script.attribute(new, "__func__"), (script.constant(kind), *args), options)


def bound_arguments(reading: Reading, call: Inlined) -> list[Value]:
    """The values of the function's parameters."""
    (function, args, options), code = call, call.function.code
    count, names = code.co_argcount, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    given, extra = dict(zip(names[:count], args, strict=False)), Entries({})
    for name, value in options.items():
        if name not in names[code.co_posonlyargcount :]:
            extra.entries[name] = value
        elif given.setdefault(name, value) is not value or name in names[: min(len(args), count)]:
            raise Stop("an argument is given twice")
    if not given.keys() >= set(names[:count]):
        defaults = part_of(reading, function, "defaults")
        pairs = zip(
            names[:count][::-1], reading.items(defaults)[::-1] if defaults else [], strict=False
        )
        given = dict(pairs) | given
    if not given.keys() >= set(names[count:]) and (
        defaults := part_of(reading, function, "kwdefaults")
    ):
        given = {k: v for k, v in keywords(reading, defaults).items() if k in names[count:]} | given
    has_rest, has_extra = (
        code.co_flags & flag for flag in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS)
    )
    if (
        len(given) < len(names)
        or (args[count:] and not has_rest)
        or (extra.entries and not has_extra)
    ):
        raise Stop("its arguments do not fit")
    rest = [Items(tuple, [*args[count:]])] if has_rest else []
    return [*(given[name] for name in names), *rest, *([extra] if has_extra else [])]


def part_of(reading: Reading, function: Function, name: str) -> Value | None:
    """Its "defaults", "kwdefaults" or "closure", if it has any."""
    if function.host is None:
        return function.parts.get(name)
    part = reading.script.attribute(function.host, f"__{name}__")
    return None if part.kind is type(None) else part

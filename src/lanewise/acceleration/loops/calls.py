"""Names, attributes and calls. What the heap holds is read as the loop is entered, and guarded."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from lanewise.acceleration.loops import complex_models, numpy_models, operators, randomness
from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.hosts import fixed, taken
from lanewise.acceleration.loops.models import MODELS
from lanewise.acceleration.loops.values import (
    Complex,
    Formula,
    Items,
    Marker,
    Method,
    Scalar,
    Sequence,
    Value,
    View,
    described,
    expected,
)
from lanewise.acceleration.modes import is_own
from lanewise.acceleration.reading import attributes, calls
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.acceleration.reading.steps import title_of

Args = tuple[Value, ...]
Options = dict[str, Value]

_NEEDS_A_FRAME = (
    inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    | inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
)  # fmt: skip
_KNOWN_BY_IDENTITY = np.ufunc, type(np.sum), type, MethodDescriptorType, type(np.ndindex)
_CONTENTS = vars(CellType)["cell_contents"].__get__
_LIMITS = np.finfo, np.iinfo


class Inlined(NamedTuple):
    function: Host
    variables: tuple[Value, ...]


def contents_of(e: Emitter, cell: Value) -> Value:
    script, host = e.script, expected(cell, Host)
    return taken(e, script.call(_CONTENTS, host))


def attribute(e: Emitter, owner: Value, name: str, origin: object) -> Value:
    if isinstance(owner, Host):
        if randomness.is_generator(owner):
            is_method = callable(getattr(owner.kind, name, None))
            return Method(e.script.none, owner, name) if is_method else _no_attribute(owner, name)
        return taken(e, attributes.attribute(e.reading, owner, name))
    if isinstance(owner, Scalar | View) and name in ("real", "imag"):
        return complex_models.part_of(name, e, owner)
    if isinstance(owner, Complex) and (
        name == "conjugate" or (name == "conj" and e.decide(owner.is_numpy))
    ):
        return Method(e.script.constant(complex.conjugate), owner, name)
    if isinstance(owner, Scalar | View | Formula):
        if (found := numpy_models.attribute(e, owner, name)) is not None:
            return found
        if isinstance(owner, Scalar) and not (name == "item" and e.decide(owner.is_numpy)):
            return _no_attribute(owner, name)
    kind = owner.kind if isinstance(owner, Items | Sequence) else np.ndarray
    method = getattr(kind, name, None)
    if not isinstance(owner, Scalar | View | Formula | Items | Sequence) or not callable(method):
        return _no_attribute(owner, name)
    owner = operators.settled(e, owner, origin) if kind is list else owner
    return Method(e.script.constant(method), owner, name)


def _no_attribute(owner: Value, name: str) -> Value:
    raise Stop(f"it reads the attribute {name} of {described(owner)}")


def resolved(e: Emitter, callee: Value, args: Args, options: Options) -> Value | Inlined:
    """The call's result, or the Python function that gives it."""
    script = e.script
    if isinstance(callee, Method):
        if callee.function is script.none:
            return _drawn(e, expected(callee.owner, Host), str(callee.name), args, options)
        return resolved(e, callee.function, (callee.owner, *args), options)
    host = expected(callee, Host)
    kind, function = host.kind, host.example
    if kind is FunctionType and function not in MODELS:
        return _inlined(e, host, args, options)
    if kind is partial and not script.holds(bool, script.attribute(host, "keywords")):
        given = expected(taken(e, script.attribute(host, "args")), Items).items
        return resolved(e, script.attribute(host, "func"), (*given, *args), options)
    is_bound = kind in (MethodType, BuiltinMethodType)
    if is_bound and not isinstance(function.__self__, ModuleType | type | None):
        return _of_bound(e, host, args, options)
    if not (is_bound or kind is FunctionType or issubclass(kind, _KNOWN_BY_IDENTITY)):
        raise Stop("it is not the program's own code", title_of(function))
    return _of_known(e, script.guard_identity(host), args, options)


def _of_bound(e: Emitter, host: Host, args: Args, options: Options) -> Value | Inlined:
    script = e.script
    owner = script.attribute(host, "__self__")
    if host.kind is MethodType and not randomness.is_generator(owner):
        return resolved(e, script.attribute(host, "__func__"), (taken(e, owner), *args), options)
    name = script.guard_value(script.attribute(host, "__name__"))
    if randomness.is_generator(owner):
        return _drawn(e, owner, name, args, options)
    if owner.kind not in (list, np.ndarray):
        raise Stop("it is not the program's own code", title_of(host.example))
    return _of_known(e, getattr(owner.kind, name), (taken(e, owner), *args), options)


def _drawn(e: Emitter, generator: Host, name: str, args: Args, options: Options) -> Value:
    model = randomness.model_of(e, generator, name)
    return _modelled(model, f"{generator.kind.__name__}.{name}", args, options)


def _of_known(e: Emitter, function: Any, args: Args, options: Options) -> Value:
    module = str(getattr(function, "__module__", None))
    if module.startswith("numba.") and function.__name__ == "prange":
        function = range  # as it is in Python
    if type(function) is np.ufunc:
        return _modelled(numpy_models.ufunc_call, title_of(function), (e, function, *args), options)
    if function in _LIMITS and len(args) == 1 and not options:
        return e.script.call(function, e.script.constant(fixed(args[0])))
    model = MODELS.get(function) if type(function).__hash__ is not None else None
    if model is None:
        owner = getattr(function, "__objclass__", None)
        if module.startswith("numpy") or owner is np.ndarray:
            is_numpys = function not in (np.apply_along_axis, np.vectorize)
            raise Stop("no loop has a model of it", title_of(function), is_numpys=is_numpys)
        raise Stop("it is not the program's own code", title_of(function))
    return _modelled(model, title_of(function), (e, *args), options)


def _modelled(
    model: Callable[..., Value], title: str, args: tuple[object, ...], options: Options
) -> Value:
    try:
        calls.signature_of(model).bind(*args, **options)
    except TypeError:
        raise Stop("it has such arguments", title) from None
    try:
        return model(*args, **options)
    except Stop as stop:
        stop.step = stop.step or title
        raise


def _inlined(e: Emitter, host: Host, args: Args, options: Options) -> Inlined:
    reading, example = e.reading, host.example
    function = calls.function_of(reading, host)
    code = function.code
    if not is_own(example, reading.package):
        raise Stop("it is not the program's own code", title_of(example))
    # Its first variable brings the state from which Python resumes it.
    can_resume = code.co_argcount or not (
        code.co_kwonlyargcount or (code.co_freevars and not code.co_nlocals)
    )
    if code.co_flags & _NEEDS_A_FRAME or code.co_cellvars or not can_resume:
        raise Stop("it needs a frame of its own", title_of(example))
    call: Any = function, args, options
    given: list[Any] = calls.bound_arguments(reading, calls.Inlined(*call))
    variables = [taken(e, each) if isinstance(each, Host) else each for each in given]
    variables += [Marker.UNBOUND] * (code.co_nlocals - len(variables))
    if code.co_freevars:
        variables += reading.items(e.script.attribute(host, "__closure__"))
    return Inlined(host, tuple(variables))

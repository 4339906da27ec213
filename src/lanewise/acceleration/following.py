"""A function that cannot be inlined is *followed*: Python calls a twin of it, which has sites.

Note [Following]
The user's own functions are always followed. Anything else is followed if it is given a large
array, however deep inside another object that lies. A library's twin runs the library's own Python,
so labels, units and masks stay its business, and only the steps on large arrays are ours.

A twin is slower than its function where it has no such steps. So a site stops following a call that
has been fruitless many times with arguments of the same kinds, and tries it again now and then.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from functools import partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from lanewise.acceleration.modes import is_own
from lanewise.acceleration.protocols import member_of
from lanewise.acceleration.reading.calls import is_in_python
from lanewise.acceleration.reading.script import Host
from lanewise.acceleration.regions import Region
from lanewise.graph.trees import Args, Options

#: Gives the code of a function's twin, or None if it is to run as it is.
Rewrite = Callable[[FunctionType], CodeType | None]

_FRUITLESS_CALLS, _CALLS_PASSED_BY, _MOST_KINDS = 16, 1024, 64


def with_code(function: FunctionType, code: CodeType) -> FunctionType:
    given = function.__globals__, None, function.__defaults__, function.__closure__
    copy = FunctionType(code, *given)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy


def function_behind(callee: Any) -> FunctionType | None:
    """The Python function that it calls straight away."""
    kind = type(callee)
    if kind is MethodType or kind is partial:
        return function_behind(callee.__func__ if kind is MethodType else callee.func)
    if kind is BuiltinMethodType:
        return None
    function = callee if kind is FunctionType else member_of(kind, "__call__")
    return function if type(function) is FunctionType else None


class Harvest:
    """Whether one site's calls of libraries have had steps for us. See Note [Following]."""

    steps = 0  # on large arrays, in any library

    def __init__(self) -> None:
        self._fruitless: dict[Hashable, int] = {}
        self._last: tuple[Hashable, int] | None = None

    def key_for(self, callee: object, args: Args, options: Options) -> Hashable:
        """Or None if the call is to be passed by."""
        last, self._last = self._last, None
        if last:
            key, steps = last
            self._fruitless[key] = self._fruitless.get(key, 0) + 1 if steps == Harvest.steps else 0
        key = tuple(map(_kind_of, (callee, *args, *options, *options.values())))
        count = self._fruitless.get(key, 0)
        if count < _FRUITLESS_CALLS:
            return key
        self._fruitless[key] = count + 1 if count < _CALLS_PASSED_BY else _FRUITLESS_CALLS - 1
        return None

    def note_followed(self, key: Hashable) -> None:
        if len(self._fruitless) > _MOST_KINDS:
            self._fruitless = {}
        self._last = key, Harvest.steps


def _kind_of(value: Any) -> Hashable:
    """It holds nothing of the user's alive."""
    kind = type(value)
    if kind is str:
        return hash(value)
    if kind is bool or kind is int or kind is float:
        return id(kind), bool(value)
    if kind is np.ndarray:
        return value.dtype.num, value.shape
    if kind is MethodType:
        return _kind_of(value.__func__), id(type(value.__self__))
    if kind is FunctionType:
        return id(value.__code__), value.__qualname__
    if kind is BuiltinMethodType or kind is np.ufunc or kind is type(np.sum):
        return str(value.__name__)
    return id(kind)


def twin_of(region: Region, callee: Host, rewrite: Rewrite, as_own: Rewrite) -> Host | None:
    """What a script gives in the place of one of the user's callees, or one of NumPy's that is
    rewritten `as_own`."""
    reader, script = region.reader, region.reader.script
    if callee.kind is FunctionType:
        return _of_function(region, callee, rewrite)
    if callee.kind is type(np.sum) and is_in_python(script.guard_identity(callee)):
        has_plain_arguments = region.stop is None or region.stop[1].code is not reader.code
        source = script.constant(inspect.unwrap(callee.example))
        return _twin(region, source, as_own) if has_plain_arguments else None
    if callee.kind is partial:
        inner = twin_of(region, script.attribute(callee, "func"), rewrite, as_own)
        return inner and reader.later(_with_function, callee, inner)
    if callee.kind is MethodType:
        owner, function = (script.attribute(callee, name) for name in ("__self__", "__func__"))
    else:
        owner, function = callee, script.member(callee.kind, "__call__")
    twin = _of_function(region, function, rewrite) if function.kind is FunctionType else None
    return twin and reader.later(MethodType, twin, owner)


def _with_function(whole: partial[object], function: Callable[..., object]) -> partial[object]:
    return partial(function, *whole.args, **whole.keywords)


def _of_function(region: Region, function: Host, rewrite: Rewrite) -> Host | None:
    script = region.reader.script
    script.guard_identity(script.attribute(function, "__code__"))
    is_wanted = is_own(function.example, region.reader.package)
    return _twin(region, function, rewrite) if is_wanted else None


def _twin(region: Region, host: Host, rewrite: Rewrite) -> Host | None:
    script, function = region.reader.script, host.example
    code = rewrite(function)
    if code is None:
        return None
    if function.__closure__ or "<" in function.__code__.co_qualname:  # it may be new on each call
        return region.reader.later(with_code, host, script.constant(code))
    for name in "__defaults__", "__kwdefaults__":
        script.guard_identity(script.attribute(host, name))
    twin = with_code(script.guard_identity(host), code)
    return script.constant(twin, key=(id(function), id(code)))

"""A helper that cannot be inlined is *followed*: Python calls a twin of it, which has sites."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from types import CodeType, FunctionType, MethodType

import numpy as np

from lanewise.acceleration.reading.calls import is_followed, is_in_python
from lanewise.acceleration.reading.script import Host
from lanewise.acceleration.regions import Region

#: From a function's code, the code of its twin, or None if it is to run as it is.
Rewrite = Callable[[CodeType], CodeType | None]


def with_code(function: FunctionType, code: CodeType) -> FunctionType:
    given = function.__globals__, None, function.__defaults__, function.__closure__
    copy = FunctionType(code, *given)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy


def twin_of(region: Region, callee: Host, rewrite: Rewrite) -> Host | None:
    """What to call in the callee's place, if anything."""
    reader, script = region.reader, region.reader.script
    if callee.kind is FunctionType:
        return _of_function(region, callee, rewrite)
    if callee.kind is type(np.sum) and is_in_python(script.guard_identity(callee)):
        has_plain_arguments = region.stop is None or region.stop[1].code is not reader.code
        source = script.constant(inspect.unwrap(callee.example))
        return _twin(region, source, rewrite) if has_plain_arguments else None
    if callee.kind is partial:
        inner = twin_of(region, script.attribute(callee, "func"), rewrite)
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
    is_wanted = is_followed(function.example, region.reader.package)
    return _twin(region, function, rewrite) if is_wanted else None


def _twin(region: Region, host: Host, rewrite: Rewrite) -> Host | None:
    script, function = region.reader.script, host.example
    code = rewrite(function.__code__)
    if code is None:
        return None
    if function.__closure__ or "<" in function.__code__.co_qualname:  # it may be new on each call
        return region.reader.later(with_code, host, script.constant(code))
    for name in "__defaults__", "__kwdefaults__":
        script.guard_identity(script.attribute(host, name))
    twin = with_code(script.guard_identity(host), code)
    return script.constant(twin, key=(id(function), id(code)))

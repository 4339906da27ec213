"""`accelerate`. What it gives is the function itself, with rewritten code and no wrapper."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import ParamSpec, TypeVar, cast, overload

from lanewise.acceleration.bytecode import why_unknown
from lanewise.acceleration.following import with_code
from lanewise.acceleration.modes import Mode, original_of, package_of
from lanewise.acceleration.programs import rewritten_code
from lanewise.core.errors import FallbackWarning, InvalidTypeError, TracingError, check_format
from lanewise.graph.trees import Args, Options
from lanewise.runtime import compilers

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Callee = Callable[..., object]

PICKLE_VERSION = 2

_has_warned: list[str] = []  # once for the process, whatever its filters


@overload
def accelerate(
    function: Callable[Parameters, Result], *, strict: bool = False
) -> Callable[Parameters, Result]: ...
@overload
def accelerate(
    *, strict: bool = False
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]: ...
def accelerate(function: Callee | None = None, *, strict: bool = False) -> object:
    """Run NumPy code as it is written, compiled into a few passes over memory at any size.

    It gives the same results, writes and exceptions. Whatever has no kernel runs in Python, between
    the compiled parts, and `explain` says which is which. With `strict`, a NumPy step or a loop
    that would stay in Python raises TracingError.
    """
    if type(strict) is not bool:
        raise InvalidTypeError(f"accelerate: strict must be a bool, got {type(strict).__name__}")
    if function is None:
        return functools.partial(accelerate, strict=strict)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(accelerate(function.__func__, strict=strict))
    if not callable(function):
        raise InvalidTypeError(
            f"accelerate: function must be callable, got {type(function).__name__}"
        )
    if inspect.isclass(function):
        raise InvalidTypeError(f"accelerate: {function.__name__} is a class; decorate its methods")
    if (reason := why_unknown()) and not _has_warned:
        _has_warned.append(reason)
        message = f"accelerate: functions will run as they are, with no gain, as {reason}"
        warnings.warn(message, FallbackWarning, stacklevel=2)
    return Accelerated(function, strict).result


def entry_of(function: object) -> Accelerated | None:
    """`functools.wraps` copies it to a wrapper, which then gets one of its own."""
    own: object = function.__func__ if isinstance(function, MethodType) else function
    entry = getattr(own, "_accelerated", None)
    if not (isinstance(entry, Accelerated) and callable(own)):
        return None
    return entry if own is cast(object, entry.result) else Accelerated(own, strict=False)


def Entry(
    function: Callee, version: int, strict: bool = False, loaded: FunctionType | None = None
) -> Accelerated:
    """Pickles call this. A function that was `loaded` by value gets this release's code."""
    check_format("accelerated function", version, PICKLE_VERSION)
    entry = Accelerated(function, strict)
    if loaded is not None:
        loaded.__code__, entry.result = entry.result.__code__, loaded
    return entry


Entry.__module__ = "lanewise.acceleration"  # so that pickles do not name this file


def _calling(function: Callee) -> FunctionType:
    """For a callable that has no code of its own."""

    def accelerated(*args: object, **options: object) -> object:
        return function(*args, **options)

    return cast(FunctionType, accelerated)


class Accelerated:
    """What an accelerated function was made of. It pickles as that."""

    def __init__(self, function: Callee, strict: bool) -> None:
        self.function = function
        self.mode = Mode(package_of(inspect.unwrap(function)), strict)
        plain = function if type(function) is FunctionType else _calling(function)
        self.code = original_of(plain.__code__) or plain.__code__
        program = rewritten_code(self.code, self.mode)
        if strict and isinstance(program, str):
            raise TracingError(f"accelerate: with strict=True it must be compiled, but {program}")
        self.result = with_code(plain, self.code if isinstance(program, str) else program)
        functools.update_wrapper(self.result, function)
        vars(compilers.opaque_at_once(self.result))["_accelerated"] = self

    def __reduce__(self) -> tuple[object, ...]:
        return Entry, (self.function, PICKLE_VERSION, self.mode.is_strict, self.result)

    def call(self, args: Args, options: Options) -> object:
        """A function that was pickled in format 1 holds code that calls this."""
        return self.result(*args, **options)

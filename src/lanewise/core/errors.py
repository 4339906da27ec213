"""The exceptions that lanewise raises, each also the built-in class that callers already catch."""

import builtins
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType

import numpy as np

_LONGEST_MESSAGE, _KEPT_AT_EACH_END = 450, 180  # characters


class Error(Exception):
    """Base class of every lanewise error."""

    _op: str | None = None

    def __init__(self, *args: object) -> None:
        # These quote what the caller passed, which may be as large as the data.
        quotes = isinstance(self, ValueError | TypeError | IndexError)
        super().__init__(*(shortened(x) if quotes and isinstance(x, str) else x for x in args))


def shortened(message: str) -> str:
    """The start says what came, and the end what was wanted."""
    if len(message) <= _LONGEST_MESSAGE:
        return message
    return f"{message[:_KEPT_AT_EACH_END]} ... {message[-_KEPT_AT_EACH_END:]}"


class InvalidArgumentError(Error, ValueError):
    """A bad shape, axis, pairing of dtypes, index dtype or `out=`."""


class InvalidTypeError(Error, TypeError):
    """An argument of the wrong Python type, or an unsupported dtype."""


class OutOfRangeError(Error, IndexError):
    """An index value outside its axis."""


class KernelNotFoundError(Error, NotImplementedError):
    """No kernel is registered for the key."""


class OutOfMemoryError(Error, MemoryError):
    """Host or device memory ran out."""


class DeviceError(Error, RuntimeError):
    """A device is absent, or a driver call failed."""


class FallbackWarning(RuntimeWarning):
    """An op ran on the CPU, for want of a kernel, or `accelerate` cannot read this Python."""


def blame(error: Error, op: str) -> None:
    """Open the message with the op's name. The innermost op to see an error names it."""
    if op and error._op is None:
        error._op = op
        error.args = (f"{op}: {error}",)


def absolve(error: Error) -> None:
    """Undo `blame`."""
    if error._op:
        error._op, error.args = None, (str(error).removeprefix(f"{error._op}: "),)


class TracingError(InvalidArgumentError, InvalidTypeError):
    """Something that a fused function cannot do as the plain function would."""


class MixedArraysError(InvalidArgumentError, InvalidTypeError):
    """Arrays of two libraries, so that the result's kind would be a guess."""


def check_format(what: str, version: object, known: int) -> None:
    if version not in range(1, known + 1):
        raise InvalidArgumentError(
            f"this {what} was pickled in format {version}, and this release reads up to format "
            f"{known}; upgrade lanewise"
        )


def warn(message: str, category: type[Warning]) -> None:
    """At the user's line, however deep in lanewise this is."""
    depth, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("lanewise."):
        depth, frame = depth + 1, frame.f_back
    warnings.warn(message, category, stacklevel=depth)


def _call(function: Callable[[], object]) -> object:
    return function()


def quietly(function: "partial[object]") -> tuple[object, bool]:
    """The result of a library's call, and whether it gave a warning, which nobody sees.

    The filters belong to all threads, so they are left alone. Python drops a warning to a caller
    whose module is named None, but first makes that module's registry of warnings.
    """
    module: dict[str, object] = {"__name__": None, "__builtins__": builtins}
    with np.errstate(all="ignore"):
        result = FunctionType(_call.__code__, module)(function)
    return result, "__warningregistry__" in module


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        blame(error, name)
        raise

"""`accelerate`, and the choice of whether a call is worth watching."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Hashable
from itertools import islice
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from lanewise.acceleration.bytecode import why_unknown
from lanewise.acceleration.hooks import LEAST_BYTES, followed, package_of
from lanewise.acceleration.inertness import own_attributes
from lanewise.acceleration.recipes import Callee
from lanewise.acceleration.report import LineReport, reported
from lanewise.acceleration.run import CURRENT, Run
from lanewise.core.errors import FallbackWarning, InvalidTypeError, check_format
from lanewise.graph.stand_ins import open_recording
from lanewise.graph.trees import Args, Options

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

PICKLE_VERSION = 1

_PLAIN_CALLS = 255  # that follow one in which nothing was large enough
_MOST_SIGNATURES = 256
_MOST_SCALED = 16  # items of one argument

_has_warned: list[str] = []  # once for the process, whatever its filters


def accelerate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Run NumPy code as it is written, with its large steps fused into a few passes over memory.

    The body runs on every call, with the same results, writes and exceptions. Whatever has no
    kernel runs in NumPy, between the fused parts. `explain` says which is which.
    """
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
    entry = Accelerated(function)

    # cloudpickle stores this code, so the names that it reads of `entry` are part of the format.
    @functools.wraps(function)
    def accelerated(*args: object, **options: object) -> object:
        return entry.call(args, options)

    vars(accelerated)["_accelerated"] = entry
    return cast(Callable[Parameters, Result], accelerated)


def entry_of(function: object) -> Accelerated | None:
    entry = getattr(function, "_accelerated", None)
    return entry if isinstance(entry, Accelerated) else None


def Entry(function: Callee, version: int) -> Accelerated:
    """Pickles call this."""
    check_format("accelerated function", version, PICKLE_VERSION)
    return Accelerated(function)


Entry.__module__ = "lanewise.acceleration"  # so that pickles do not name this file


class Accelerated:
    """All that an accelerated function holds. It pickles as the user's function."""

    def __init__(self, function: Callee) -> None:
        self.function = function
        self._plain_calls: dict[Hashable, int] = {}  # that are still to come

    def __reduce__(self) -> tuple[object, ...]:
        return Entry, (self.function, PICKLE_VERSION)

    def call(self, args: Args, options: Options) -> object:
        sizes = tuple(map(_scale_of, (*args, *options.values()) if options else args))
        if (left := self._plain_calls.get(sizes, 0)) > 0:
            self._plain_calls[sizes] = left - 1
            return self.function(*args, **options)
        if open_recording():
            return self.function(*args, **options)
        run = Run(package_of(inspect.unwrap(self.function)))
        result = self._watched(run, args, options)
        if len(self._plain_calls) >= _MOST_SIGNATURES:
            self._plain_calls.clear()
        if run.gains or _LARGE in sizes:
            self._plain_calls[sizes] = -1  # so that its bits never depend on earlier calls
        elif not left:
            self._plain_calls[sizes] = _PLAIN_CALLS
        return result

    def _watched(self, run: Run, args: Args, options: Options) -> object:
        function = self.function
        while type(function) is functools.partial:
            args, options = function.args + args, function.keywords | options
            function = function.func
        outer = CURRENT.set(run)  # in this context, which holds NumPy's errstate too
        try:
            return followed(function, run, is_wanted=True)(*args, **options)
        finally:
            CURRENT.reset(outer)
            try:
                run.barrier()
            finally:
                run.barrier()  # an interrupt must not leave the caller's arrays half updated
                run.dropped.watched.clear()

    def explained(self, args: Args, options: Options) -> LineReport:
        run = Run(package_of(inspect.unwrap(self.function)))
        name = getattr(self.function, "__name__", "accelerated function")
        return reported(name, run, functools.partial(self._watched, run), args, options)


_LARGE = "large"


def _scale_of(value: Any, looks_inside: bool = True) -> object:
    """Calls that agree in this for each argument are taken to do work of like size."""
    kind = type(value)
    if kind is np.ndarray:
        return _LARGE if value.nbytes >= LEAST_BYTES["alone"] else value.nbytes.bit_length()
    if kind is int or kind is bool:
        return -value.bit_length()
    if kind is float or kind is str or value is None or not looks_inside:
        return value if kind is str else kind
    items = value if kind is tuple or kind is list else None
    if items is None:
        items = (value if kind is dict else own_attributes(value)).values()
    first = tuple(islice(items, _MOST_SCALED))  # in one step, as another thread may be adding more
    scales = [_scale_of(item, False) for item in first if type(item) in _SIZED]
    return _LARGE if _LARGE in scales else (kind, *scales)


_SIZED = np.ndarray, int

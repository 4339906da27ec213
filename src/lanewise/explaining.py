"""`explain`, for each kind of function."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import MethodType

from lanewise.acceleration.decorator import entry_of
from lanewise.acceleration.report import reported
from lanewise.core.errors import InvalidArgumentError, TracingError
from lanewise.fusion import fuse
from lanewise.fusion.numpy_dialect import PlainCallNeeded
from lanewise.native.function import Function
from lanewise.ops.declaration import is_public
from lanewise.runtime.call import lowered_as_it_is
from lanewise.runtime.explain import Explanation, explanation, intercepted


class _Reached(BaseException):
    """Carries the call out of the function that makes it."""


def explain(function: Callable[..., object], /, *args: object, **options: object) -> Explanation:
    """The kernel, strategy, threads, scratch and source of an op or fused function's call.

    Of an accelerated function: what is fused, what is not and why, line by line.
    """
    if entry := entry_of(function):
        bound = (function.__self__,) if isinstance(function, MethodType) else ()
        return reported(entry, (*bound, *args), options)
    if not hasattr(function, "__wrapped__") and not is_public(function):
        function = fuse(function)  # shows what fusing a plain function would give

    try:
        return explanation(lowered_as_it_is(*_call_made_by(partial(function, *args, **options))))
    except PlainCallNeeded:
        raise TracingError(
            "explain: the function runs as it is, as a trace could not do the same; see "
            '"When a function runs unfused" in the manual'
        ) from None


def _call_made_by(action: Callable[[], object]) -> tuple[Function, object, tuple[object, ...]]:
    def stop(*call: object) -> None:
        raise _Reached(*call)

    try:
        intercepted(stop, action)
    except _Reached as reached:
        function, out, args = reached.args
        return function, out, args
    raise InvalidArgumentError("explain: function must be an op or a fused function")

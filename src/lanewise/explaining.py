"""`explain`, for each kind of function."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType

from lanewise.acceleration.decorator import entry_of
from lanewise.core.errors import InvalidArgumentError
from lanewise.fusion import fuse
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
        return entry.explained((*bound, *args), options)
    if not hasattr(function, "__wrapped__") and not is_public(function):
        function = fuse(function)  # shows what fusing a plain function would give

    def stop(*call: object) -> None:
        raise _Reached(*call)

    try:
        intercepted(stop, lambda: function(*args, **options))
    except _Reached as reached:
        call = reached.args
    else:
        raise InvalidArgumentError("explain: function must be an op or a fused function")
    return explanation(lowered_as_it_is(*call))

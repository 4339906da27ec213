"""`explain`, for each kind of function."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import MethodType

from lanewise.acceleration.decorator import entry_of
from lanewise.acceleration.report import reported
from lanewise.core.errors import Error, InvalidArgumentError, TracingError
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

    Of an accelerated function: what is fused, what is not and why, line by line. Of what
    `torch.compile` gave: each fused region. Those two are run.
    """
    if hasattr(function, "_torchdynamo_orig_callable") or hasattr(function, "_orig_mod"):
        return _of_each_call(partial(function, *args, **options))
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


def _of_each_call(action: Callable[[], object]) -> Explanation:
    parts: list[Explanation] = []

    def note(function: Function, out: object, args: tuple[object, ...]) -> object:
        with suppress(Error):  # The call then says what is wrong, or PyTorch makes it.
            parts.append(explanation(lowered_as_it_is(function, out, args)))
        return function.call(out, *args)

    intercepted(note, action)
    if not parts:
        raise InvalidArgumentError("explain: PyTorch ran all of this call itself")
    return Explanation(
        "torch.compile",
        parts[0].key,
        strategy="\n".join(f"{part.op}: {part.strategy}" for part in parts),
        passes=sum(part.passes for part in parts),
        threads=max(part.threads for part in parts),
        scratch=max(part.scratch for part in parts),
        source="\n".join(dict.fromkeys(part.source for part in parts)),
    )


def _call_made_by(action: Callable[[], object]) -> tuple[Function, object, tuple[object, ...]]:
    def stop(*call: object) -> None:
        raise _Reached(*call)

    try:
        intercepted(stop, action)
    except _Reached as reached:
        function, out, args = reached.args
        return function, out, args
    raise InvalidArgumentError("explain: function must be an op or a fused function")

"""`explain`: what a call would do, without doing it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any

from lanewise.core.errors import InvalidArgumentError
from lanewise.core.locks import run_with
from lanewise.fusion.captures import PURE
from lanewise.fusion.entry import fuse
from lanewise.native.function import Function, OpFunction
from lanewise.native.records import INTERCEPTOR
from lanewise.runtime import registry
from lanewise.runtime.call import Lowered, lowered_as_it_is
from lanewise.runtime.registry import Key
from lanewise.targets.interface import LoopContext


@dataclass(frozen=True, repr=False)
class Explanation:
    op: str
    key: Key
    strategy: str  # of each launch in turn
    passes: int  # loops over the data; an index check, or a merge of partial results, is not one
    threads: int
    scratch: int  # bytes
    source: str

    def __str__(self) -> str:
        return f"{self!r}\nsource:\n{self.source}"

    def __repr__(self) -> str:
        return (
            f"op:       {self.op}\nkey:      {self.key}\nstrategy: {self.strategy}\n"
            f"passes:   {self.passes}\nthreads:  {self.threads}\nscratch:  {self.scratch} bytes"
        )


class _Reached(BaseException):
    """Carries the call out of the function that makes it."""


def intercepted(
    handler: Callable[[Function, Any, tuple[Any, ...]], Any], action: Callable[[], object]
) -> Any:
    """Each call that `action` makes goes to `handler(function, out, args)` and does not run."""
    return run_with(INTERCEPTOR, handler, action)


def explain(function: Callable[..., Any], /, *args: Any, **options: Any) -> Explanation:
    """The kernel, strategy, threads, scratch and source of an op or fused function's call.

    Of an accelerated function: what is fused, what is not and why, line by line.
    """
    if entry := getattr(function, "_accelerated", None):
        bound = (function.__self__,) if isinstance(function, MethodType) else ()
        report: Explanation = entry.explained((*bound, *args), options)
        return report
    if not hasattr(function, "__wrapped__") and not any(function is each for each in PURE):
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


def explanation(lowered: Lowered) -> Explanation:
    call, name = lowered.call, lowered.call.function.name
    key, program, kernel = registry.choose(lowered)
    if program is None:
        steps = sum(not step.op.private for step in lowered.lowering.applied)
        served = f"registered kernel {getattr(kernel, '__name__', '')}" if kernel else "fall-back"
        is_one_op = isinstance(call.function, OpFunction)
        strategy = served if is_one_op else f"unfused, one op at a time ({served})"
        return Explanation(name, key, strategy, steps, 1, 0, "")
    assert isinstance(call.context, LoopContext)
    launches, scratch, passes = call.context.report(program)
    return Explanation(
        name,
        key,
        strategy=", then ".join(launch.strategy for launch in launches) or "nothing to do",
        passes=passes,
        threads=max((launch.threads for launch in launches), default=1),
        scratch=scratch,
        source="\n".join(launch.source for launch in launches),
    )

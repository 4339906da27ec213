"""`explain`: what a call would do, without doing it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lanewise.core.errors import InvalidArgumentError
from lanewise.engine import dispatch
from lanewise.engine.fuse import fuse
from lanewise.engine.op import Op
from lanewise.engine.registry import Key
from lanewise.engine.tracing import TracedCall
from lanewise.ir.loops import CheckLoop
from lanewise.runtime.executable import LoopContext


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


@contextmanager
def intercepting(handler: Callable[[Op, Any, tuple[Any, ...]], Any]) -> Iterator[None]:
    """Inside the block, each call goes to `handler(op, out, args)` and does not run."""
    token = dispatch.interceptor.set(handler)
    dispatch.close_doors()
    try:
        yield
    finally:
        dispatch.interceptor.reset(token)


def explain(function: Callable[..., Any], /, *args: Any, **options: Any) -> Explanation:
    """The kernel, strategy, threads, scratch and source of an op or fused function's call."""
    if not hasattr(function, "__wrapped__") and not _is_ours(function):
        function = fuse(function)  # shows what fusing a plain function would give

    def stop(op: Op, out: Any, arguments: tuple[Any, ...]) -> None:
        raise _Reached(op, out, arguments)

    try:
        with intercepting(stop):
            function(*args, **options)
    except _Reached as reached:
        op, out, arguments = reached.args
    else:
        raise InvalidArgumentError("explain: function must be an op or a fused function")
    call = TracedCall(op, out, arguments)
    if op.fused and not call.inputs:
        raise InvalidArgumentError("explain: a fused function needs an array among its arguments")
    return _explanation(call)


def _is_ours(function: Callable[..., Any]) -> bool:
    return str(getattr(function, "__module__", "")).startswith("lanewise.ops")


def _explanation(call: TracedCall) -> Explanation:
    name, steps = call.op.name, len(call.trace.calls)
    key, lowered, kernel = dispatch.choose(call)
    if lowered is None:
        served = f"registered kernel {getattr(kernel, '__name__', '')}" if kernel else "fall-back"
        strategy = f"unfused, one op at a time ({served})" if call.op.fused else served
        return Explanation(name, key, strategy, steps, 1, 0, "")
    assert isinstance(call.context, LoopContext)
    launches, scratch = call.context.report(lowered.program)
    return Explanation(
        name,
        key,
        strategy=", then ".join(launch.strategy for launch in launches) or "nothing to do",
        passes=sum(not isinstance(loop, CheckLoop) for loop in lowered.program.loops),
        threads=max((launch.threads for launch in launches), default=1),
        scratch=scratch,
        source="\n".join(launch.source for launch in launches),
    )

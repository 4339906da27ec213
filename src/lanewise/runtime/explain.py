"""What a call would do, without doing it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lanewise.core.locks import run_with
from lanewise.native.function import Function, OpFunction
from lanewise.native.records import INTERCEPTOR
from lanewise.runtime import registry
from lanewise.runtime.call import Lowered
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


def intercepted(
    handler: Callable[[Function, object, tuple[object, ...]], object], action: Callable[[], object]
) -> Any:
    """Each call that `action` makes goes to `handler(function, out, args)` and does not run."""
    return run_with(INTERCEPTOR, handler, action)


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

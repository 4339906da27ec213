"""What `explain` says of an accelerated function."""

from __future__ import annotations

import copy
import sys
from collections import Counter
from dataclasses import dataclass
from types import FunctionType

from lanewise.acceleration.recipes import OWN_STEPS, Callee, Deferred
from lanewise.acceleration.run import Run
from lanewise.core.errors import InvalidArgumentError
from lanewise.graph.trees import Args, Options
from lanewise.native.function import Function
from lanewise.runtime.call import lowered_as_it_is
from lanewise.runtime.explain import Explanation, explanation
from lanewise.runtime.registry import Key
from lanewise.translation.table import name_of


@dataclass(frozen=True, repr=False)
class LineReport(Explanation):
    """Its strategy has a line for each fused part, and for each step that NumPy took."""

    def __repr__(self) -> str:
        return f"{self.op} (fused passes: {self.passes}, threads: {self.threads})\n{self.strategy}"

    __str__ = __repr__


def reported(name: str, run: Run, call: Callee, args: Args, options: Options) -> LineReport:
    """The function runs, as its branches need values, but on copies of its arguments."""
    try:
        args, options = copy.deepcopy((args, options))
    except TypeError as error:
        raise InvalidArgumentError(
            f"explain: it runs {name} on copies of the arguments, but {error}"
        ) from error
    events: Counter[str] = Counter()
    origins: dict[Deferred, tuple[str, str]] = {}
    parts: list[Explanation] = []

    def note(function: object, outcome: Deferred | str) -> None:
        step = "" if function is None else name_of(function).removeprefix("operator.")
        if type(function) is FunctionType and function in OWN_STEPS:
            step = OWN_STEPS[function].title
        if isinstance(outcome, str):
            reason = f"{step}, as {outcome}" if step else outcome
            events[f"{_place(name)}: not fused: {reason}"] += 1
        else:
            origins[outcome] = _place(name), step

    def observe(terms: list[Deferred], function: Function, given: list[object]) -> None:
        parts.append(part := explanation(lowered_as_it_is(function, None, tuple(given))))
        steps = [origins[term] for term in terms if term in origins]
        places = ", ".join(sorted({place for place, _ in steps}, key=lambda x: (len(x), x)))
        names = ", ".join(step for _, step in steps)
        events[f"{places}: fused: {names} ({part.strategy})"] += 1

    run.note, run.observer = note, observe
    call(args, options)
    lines = (f"{event} ({n} times)" if n > 1 else event for event, n in events.items())
    return LineReport(
        name,
        parts[0].key if parts else Key("cpu", "any", "float64"),
        strategy="\n".join(lines),
        passes=sum(part.passes for part in parts),
        threads=max((part.threads for part in parts), default=1),
        scratch=max((part.scratch for part in parts), default=0),
        source="\n".join(dict.fromkeys(part.source for part in parts)),
    )


def _place(name: str) -> str:
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("lanewise."):
        frame = frame.f_back
    within = "" if frame.f_code.co_name == name else f" of {frame.f_code.co_name}"
    return f"line {frame.f_lineno}{within}"

"""What `explain` says of an accelerated function."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import CodeType
from typing import TYPE_CHECKING

from lanewise.acceleration.decorator import Accelerated
from lanewise.acceleration.following import with_code
from lanewise.acceleration.loop_sites import LoopSite, Watch
from lanewise.acceleration.reading.context import Line
from lanewise.acceleration.reading.script import Stop
from lanewise.acceleration.regions import Mode, Region
from lanewise.acceleration.sites import Program, Site, why_unread
from lanewise.core.errors import InvalidArgumentError
from lanewise.graph.trees import Args, Options
from lanewise.runtime.explain import Explanation
from lanewise.runtime.registry import Key

if TYPE_CHECKING:
    from lanewise.acceleration.loop_compilation import CompiledLoop


@dataclass(frozen=True, repr=False)
class LineReport(Explanation):
    """Its strategy has a line for each fused part, and for each step that Python took."""

    def __repr__(self) -> str:
        return f"{self.op} (fused passes: {self.passes}, threads: {self.threads})\n{self.strategy}"

    __str__ = __repr__


class _Log:
    """The observer of the function's sites."""

    def __init__(self, code: CodeType, mode: Mode) -> None:
        self.parts: list[Explanation] = []
        #: Several sites may stop at one step, so each counts its own visits.
        self.events: dict[str, Counter[object]] = {}
        #: By its place, whether a loop has vectors and threads.
        self.turns: dict[str, str] = {}
        self._code, self._mode = code, replace(mode, is_strict=False)
        self._programs: dict[int, CodeType] = {}

    def rewritten_code(self, code: CodeType) -> CodeType | str:
        if reason := why_unread(code):
            self.events[f"{code.co_name}: not fused: it runs as it is, as {reason}"] = Counter([0])
            return reason
        if id(code) not in self._programs:
            self._programs[id(code)] = Program(code, self._mode, self).code()
        return self._programs[id(code)]

    def counter_for(self, site: Site, region: Region) -> Callable[[], object]:
        events, part = [], region.explanation
        if part:
            places = dict.fromkeys(self._place(line) for line, _ in region.steps)
            names = ", ".join(name for _, name in region.steps)
            events.append(f"{', '.join(places)}: fused: {names} ({part.strategy})")
        if region.stop and (stop := region.stop[0]).step:
            events.append(
                f"{self._place(region.stop[1])}: not fused: {stop.step}, as {stop.reason}"
            )

        def count() -> None:
            self.parts += [part] if part else []
            for event in events:
                self.events.setdefault(event, Counter())[site] += 1

        return count

    def watch_for(self, site: LoopSite) -> Watch:
        head = self._place(Line(site.code, site.place.line))

        def watch(line: Line, stop: Stop | None, loop: CompiledLoop | None) -> None:
            if loop and loop.survey:
                self.events[f"{head}: native loop"] = Counter([0])
                self.turns.update(
                    (self._place(at), text) for at, text in loop.survey.notes().items()
                )
            if stop and stop.reason:
                what = f"{stop.step or 'a step'} runs in Python, as {stop.reason}"
                event = f"{self._place(line)}: leaves the loop: {what}"
                if not loop:
                    self.events[f"{head}: loop in Python: at {self._place(line)}, {what}"] = (
                        Counter([0])
                    )
                else:
                    self.events.setdefault(event, Counter())[site] += 1

        return watch

    def _place(self, line: Line) -> str:
        return f"line {line.number}{'' if line.code is self._code else f' of {line.code.co_name}'}"


def reported(entry: Accelerated, args: Args, options: Options) -> LineReport:
    """The function runs, as its branches need values, but on copies of its arguments."""
    name = getattr(entry.function, "__name__", "accelerated function")
    try:
        args, options = copy.deepcopy((args, options))
    except TypeError as error:
        raise InvalidArgumentError(
            f"explain: it runs {name} on copies of the arguments, but {error}"
        ) from error
    log = _Log(entry.code, entry.mode)
    code = log.rewritten_code(entry.code)
    with_code(entry.result, entry.code if isinstance(code, str) else code)(*args, **options)
    counts = {event: max(visits.values()) for event, visits in log.events.items()}
    counts |= {f"{place}: {text}": 1 for place, text in log.turns.items()}
    parts = log.parts
    return LineReport(
        name,
        parts[0].key if parts else Key("cpu", "any", "float64"),
        strategy="\n".join(
            f"{event} ({n} times)" if n > 1 else event for event, n in counts.items()
        ),
        passes=sum(part.passes for part in parts),
        threads=max((part.threads for part in parts), default=1),
        scratch=max((part.scratch for part in parts), default=0),
        source="\n".join(dict.fromkeys(part.source for part in parts)),
    )

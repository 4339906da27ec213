"""What a run of the kit found."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Status = Literal["pass", "fall-back", "fail"]
_BEST_TO_WORST: tuple[Status, ...] = ("pass", "fall-back", "fail")
_FAILURES_SHOWN = 20


class Failure(NamedTuple):
    op: str
    dtype: str
    case: str  # the call, with its shapes, strides and options
    reason: str

    def __str__(self) -> str:
        return f"{self.case}: {self.reason}"


@dataclass(repr=False)
class Report:
    """`cells` maps (op, dtype) to the worst status of its cases. A pair with no case is absent."""

    device: str
    cells: dict[tuple[str, str], Status] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    cases: int = 0

    @property
    def ok(self) -> bool:
        return not self.failures

    def _add(self, op: str, dtype: str, outcome: Status | Failure) -> None:
        self.cases += 1
        if isinstance(outcome, Failure):
            self.failures.append(outcome)
            outcome = "fail"
        before = self.cells.get((op, dtype), "pass")
        self.cells[op, dtype] = max(before, outcome, key=_BEST_TO_WORST.index)

    def __repr__(self) -> str:
        counts = Counter(self.cells.values())
        cells = ", ".join(f"{counts[status]} {status}" for status in _BEST_TO_WORST)
        lines = [f"{self.device}: {self.cases} cases; pairs of op and dtype: {cells}"]
        lines += map(str, self.failures[:_FAILURES_SHOWN])
        if len(self.failures) > _FAILURES_SHOWN:
            lines.append(f"and {len(self.failures) - _FAILURES_SHOWN} more failures")
        return "\n".join(lines)

"""What a run measured, what follows from it, and its form as JSON."""

from __future__ import annotations

import json
import statistics
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from lanewise.cli.bench.ceiling import Ceiling
from lanewise.core.errors import InvalidArgumentError

FORMAT = 1
OURS = "lanewise"


@dataclass
class Row:
    """One case. Its dictionaries are keyed by library."""

    tier: str
    name: str
    baseline: str | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    error_ulps: dict[str, float] = field(default_factory=dict)
    #: Why a library has no time: it lacks the kernel, as a rule.
    skipped: dict[str, str] = field(default_factory=dict)
    #: What went wrong in lanewise.
    failure: str | None = None
    #: The bytes that must be read and written, where they come from memory.
    traffic: tuple[int, int] | None = None
    #: What a call of lanewise's adds to the resident memory, its result included.
    peak_bytes: int | None = None
    #: The time in the slowest round; `seconds` has the fastest.
    slowest: dict[str, float] = field(default_factory=dict)

    def add_time(self, library: str, seconds: float) -> None:
        self.seconds[library] = min(seconds, self.seconds.get(library, seconds))
        self.slowest[library] = max(seconds, self.slowest.get(library, seconds))

    @property
    def spread(self) -> float | None:
        """How much longer the slowest round took, for lanewise or, if more, the best peer."""
        timed = self.slowest.keys() & {OURS, self.best_peer}
        ratios = (_ratio(self.slowest[each], self.seconds[each]) or 1 for each in timed)
        return max(ratios, default=1) - 1 or None

    @property
    def best_peer(self) -> str | None:
        return min(self.seconds.keys() - {OURS}, key=self.seconds.__getitem__, default=None)

    @property
    def speedup(self) -> float | None:
        return _ratio(self.seconds.get(self.best_peer or ""), self.seconds.get(OURS))

    @property
    def gb_per_second(self) -> float | None:
        return _ratio(sum(self.traffic) / 1e9, self.seconds.get(OURS)) if self.traffic else None


@dataclass
class BenchRun:
    device: str
    hardware: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    ceiling: Ceiling | None = None
    notes: list[str] = field(default_factory=list)
    cases: list[Row] = field(default_factory=list)

    def setting(self) -> str:
        """The hardware, and then the libraries' versions."""
        hardware = "; ".join(f"{key} {value}" for key, value in self.hardware.items())
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        return f"{self.device}: {hardware}\n{versions}"

    def by_tier(self) -> dict[str, list[Row]]:
        tiers: dict[str, list[Row]] = {}
        for row in self.cases:
            tiers.setdefault(row.tier, []).append(row)
        return tiers

    def libraries(self) -> list[str]:
        timed = (library for row in self.cases for library in row.seconds)
        return list(dict.fromkeys([OURS, *timed]))

    def ceiling_share(self, row: Row) -> float | None:
        if not (self.ceiling and row.traffic):
            return None
        return _ratio(self.ceiling.seconds(*row.traffic), row.seconds.get(OURS))

    def times_baseline(self, row: Row) -> float | None:
        if not row.baseline:
            return None
        for other in self.cases:
            if (other.tier, other.name) == (row.tier, row.baseline):
                return _ratio(row.seconds.get(OURS), other.seconds.get(OURS))
        return None

    def as_dict(self) -> dict[str, object]:
        cases = [
            {
                **asdict(row),
                "speedup": row.speedup,
                "spread": row.spread,
                "gb_per_second": row.gb_per_second,
                "ceiling_share": self.ceiling_share(row),
                "times_baseline": self.times_baseline(row),
            }
            for row in self.cases
        ]
        return {
            "format": FORMAT,
            **vars(self),
            "ceiling": self.ceiling and self.ceiling._asdict(),
            "cases": cases,
            "speedups": {tier: speedups(rows) for tier, rows in self.by_tier().items()},
        }


def speedups(rows: list[Row]) -> dict[str, float] | None:
    ratios = [row.speedup for row in rows if row.speedup]
    return {"geomean": statistics.geometric_mean(ratios), "worst": min(ratios)} if ratios else None


def load(path: Path) -> BenchRun:
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] != FORMAT:
            raise ValueError(f"its format is {saved['format']}, and this release reads {FORMAT}")
        run = BenchRun(**_stored_fields(BenchRun, saved))
        run.ceiling = saved["ceiling"] and Ceiling(**saved["ceiling"])
        run.cases = [Row(**_stored_fields(Row, row)) for row in saved["cases"]]
        run.as_dict()  # fails here, and not half-way down a table, if a figure is not a number
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InvalidArgumentError(
            f"{path} is not a run saved by `lanewise bench --json`: {error!r}"
        ) from error
    return run


def _stored_fields(kind: type, saved: dict[str, Any]) -> dict[str, Any]:
    return {each.name: saved[each.name] for each in fields(kind) if each.name in saved}


def _ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None

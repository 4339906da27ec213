"""Runs the chosen cases: round by round, and one library at a time, each in its own process."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import lanewise as lw
from lanewise.cli.bench import ceiling, libraries, startup, worker
from lanewise.cli.bench.case import Case
from lanewise.cli.bench.results import OURS, Row, Run
from lanewise.cli.bench.tiers import TIERS
from lanewise.core.device import Device

_QUICK_BUDGET = 0.03


@dataclass(frozen=True)
class Request:
    device: Device
    cases: dict[str, list[Case]]  # by tier
    peers: list[str]
    rounds: int | None  # or each tier's own
    quick: bool


class _Turn(NamedTuple):
    """One library's part of one round."""

    round: int
    library: str
    cases: list[tuple[str, Case]]


def _turns(request: Request) -> Iterator[_Turn]:
    rounds = {
        tier: request.rounds or (1 if request.quick else TIERS[tier].rounds)
        for tier in request.cases
    }
    for number in range(max(rounds.values())):
        for library in (OURS, *request.peers):
            cases = [
                (tier, case)
                for tier, chosen in request.cases.items()
                for case in chosen
                if number < rounds[tier] and _takes_part(library, tier, case)
            ]
            if cases:
                yield _Turn(number, library, cases)


def _takes_part(library: str, tier: str, case: Case) -> bool:
    peers = TIERS[tier].peers
    invited = library == OURS or peers is None or library in peers
    return invited and (not case.steps or libraries.step_of(library) in case.steps)


class Runner:
    def __init__(
        self,
        request: Request,
        report: Callable[[int, int, str], None],
        save: Callable[[Run], None],
    ) -> None:
        """`save` gets the figures so far after each case, so that a run cut short leaves some."""
        self._request, self._report, self._save = request, report, save
        self._turns = list(_turns(request))
        self._done, self._total = 0, sum(len(turn.cases) for turn in self._turns)
        self._run = Run(str(request.device))
        self._rows: dict[tuple[str, str], Row] = {}

    def run(self) -> Run:
        for turn in self._turns:
            self._show(f"starting {turn.library}")
            with worker.Worker() as process:
                if not self._open(process, turn):
                    self._done += len(turn.cases)
                    continue
                for tier, case in turn.cases:
                    if tier != "startup":
                        self._show(f"{turn.library}: {case.name}")
                        self._measure(process, turn, tier, case)
                        self._done += 1
                        self._save(self._run)
            self._measure_startup(turn)
        return self._run

    def _show(self, label: str) -> None:
        self._report(self._done, self._total, label)

    def _row(self, tier: str, name: str, baseline: str | None) -> Row:
        if (tier, name) not in self._rows:
            self._rows[tier, name] = row = Row(tier, name, baseline)
            self._run.cases.append(row)
        return self._rows[tier, name]

    def _open(self, process: worker.Worker, turn: _Turn) -> bool:
        """Load the library. A peer that cannot load is left out, with a note."""
        run, device = self._run, self._request.device
        try:
            run.versions[turn.library] = process.call(worker.version, turn.library, device)
        except Exception as error:
            if turn.library == OURS:
                raise
            if not turn.round:
                run.notes.append(f"{turn.library} is left out: {_reason(error)}")
            return False
        if turn.library == OURS:
            run.hardware = process.call(worker.hardware, device)
            streams = any(case.streams for _, case in turn.cases)
            if streams and (measured := process.call(ceiling.measure, device)):
                run.ceiling = ceiling.Ceiling(*map(max, measured, run.ceiling or measured))
        return True

    def _measure(self, process: worker.Worker, turn: _Turn, tier: str, case: Case) -> None:
        row, library, request = (
            self._row(tier, case.name, case.baseline),
            turn.library,
            self._request,
        )
        if library in row.skipped or (library == OURS and row.failure):
            return
        budget = min(TIERS[tier].budget, _QUICK_BUDGET) if request.quick else TIERS[tier].budget
        try:
            found = process.call(
                worker.measure, library, request.device, tier, case.name, budget, not turn.round
            )
        except Exception as error:
            if library == OURS and not isinstance(error, lw.KernelNotFoundError):
                row.failure = _reason(error)
            else:
                row.skipped[library] = _reason(error)
            return
        row.add_time(library, found.seconds)
        if found.error_ulps is not None:
            row.error_ulps[library] = found.error_ulps
        if library == OURS:
            row.traffic, row.peak_bytes = found.traffic, found.peak_bytes

    def _measure_startup(self, turn: _Turn) -> None:
        cases = [case for tier, case in turn.cases if tier == "startup"]
        self._show(f"{turn.library}: startup")
        try:
            for name, baseline, seconds in startup.measure(cases, turn.library):
                self._row("startup", name, baseline).add_time(turn.library, seconds)
        except worker.WrongResult as error:
            self._row("startup", "first calls", None).failure = _reason(error)
        self._done += len(cases)


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]

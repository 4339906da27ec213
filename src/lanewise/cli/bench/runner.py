"""Runs the chosen cases, round by round. Each library has a process, and they take turns on a case,
so that a slow spell of the machine falls on all of them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby, product
from typing import NamedTuple

import lanewise as lw
from lanewise.cli.bench import ceiling, libraries, startup, worker
from lanewise.cli.bench.case import Benchmark
from lanewise.cli.bench.results import OURS, BenchRun, Row
from lanewise.cli.bench.tiers import TIERS
from lanewise.core.device import Device

_QUICK_BUDGET = 0.03
_CEILING_SECONDS = 15  # between measurements; a shared host's memory has fast and slow spells
_SPIN_SECONDS = 0.05  # a library's threads spin for a while after their last call


@dataclass(frozen=True)
class Request:
    device: Device
    cases: dict[str, list[Benchmark]]  # by tier
    peers: list[str]
    rounds: int | None  # or each tier's own
    quick: bool


class _Turn(NamedTuple):
    round: int
    tier: str
    library: str
    cases: list[Benchmark]  # one, but for start-up, whose cases share their processes


def _turns(request: Request) -> Iterator[_Turn]:
    rounds = {
        tier: request.rounds or (1 if request.quick else TIERS[tier].rounds)
        for tier in request.cases
    }
    for number in range(max(rounds.values())):
        for tier, chosen in request.cases.items():
            if number >= rounds[tier]:
                continue
            batches = [chosen] if tier == "startup" else [[case] for case in chosen]
            for batch, library in product(batches, (OURS, *request.peers)):
                if cases := [case for case in batch if _takes_part(library, tier, case)]:
                    yield _Turn(number, tier, library, cases)


def _takes_part(library: str, tier: str, case: Benchmark) -> bool:
    peers = TIERS[tier].peers
    invited = library == OURS or peers is None or library in peers
    return invited and (not case.steps or libraries.step_of(library) in case.steps)


class Runner:
    def __init__(
        self,
        request: Request,
        report: Callable[[int, int, str], None],
        save: Callable[[BenchRun], None],
    ) -> None:
        """`save` gets the figures so far after each turn, so that a run cut short leaves some."""
        self._request, self._report, self._save = request, report, save
        self._turns = list(_turns(request))
        self._done = 0
        self._run = BenchRun(str(request.device))
        self._rows: dict[tuple[str, str], Row] = {}
        self._workers: dict[str, worker.Worker] = {}

    def run(self) -> BenchRun:
        with ExitStack() as stack:
            for library in dict.fromkeys(turn.library for turn in self._turns):
                self._show(f"starting {library}")
                self._open(library, stack.enter_context(worker.Worker()))
            for _, turns in groupby(self._turns, lambda turn: turn.round):
                self._round(list(turns))
        return self._run

    def _round(self, turns: list[_Turn]) -> None:
        run, last, ceiling_due = self._run, OURS, 0.0
        for turn in turns:
            if turn.library == OURS and turn.cases[0].streams and time.monotonic() >= ceiling_due:
                self._measure_ceiling()
                ceiling_due = time.monotonic() + _CEILING_SECONDS
            if turn.library in self._workers:
                self._show(f"{turn.library}: {turn.cases[0].name}")
                if turn.library != last:
                    time.sleep(_SPIN_SECONDS)
                last = turn.library
                measure = self._measure_startup if turn.tier == "startup" else self._measure
                measure(turn)
                self._save(run)
            self._done += 1

    def _measure_ceiling(self) -> None:
        self._show("the speed of memory")
        if measured := self._workers[OURS].call(ceiling.measure, self._request.device):
            self._run.ceiling = ceiling.Ceiling(*map(max, measured, self._run.ceiling or measured))

    def _show(self, label: str) -> None:
        self._report(self._done, len(self._turns), label)

    def _row(self, tier: str, name: str, baseline: str | None) -> Row:
        if (tier, name) not in self._rows:
            self._rows[tier, name] = row = Row(tier, name, baseline)
            self._run.cases.append(row)
        return self._rows[tier, name]

    def _open(self, library: str, process: worker.Worker) -> None:
        """A peer that cannot load is left out, with a note."""
        run, device = self._run, self._request.device
        try:
            run.versions[library] = process.call(worker.version, library, device)
        except Exception as error:
            if library == OURS:
                raise
            run.notes.append(f"{library} is left out: {_reason(error)}")
            return
        self._workers[library] = process
        if library == OURS:
            run.hardware = process.call(worker.hardware, device)

    def _measure(self, turn: _Turn) -> None:
        number, tier, library, (case,) = turn
        row, request = self._row(tier, case.name, case.baseline), self._request
        if library in row.skipped or (library == OURS and row.failure):
            return
        budget = min(TIERS[tier].budget, _QUICK_BUDGET) if request.quick else TIERS[tier].budget
        try:
            found = self._workers[library].call(
                worker.measure, library, request.device, tier, case.name, budget, not number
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
        try:
            for name, baseline, seconds in startup.measure(turn.cases, turn.library):
                self._row("startup", name, baseline).add_time(turn.library, seconds)
        except worker.WrongResult as error:
            self._row("startup", "first calls", None).failure = _reason(error)


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]

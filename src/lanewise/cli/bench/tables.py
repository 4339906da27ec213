"""A run as tables for the terminal."""

from __future__ import annotations

import statistics

from rich.table import Table
from rich.text import Text

from lanewise.cli.bench.results import BenchRun, Row, speedups
from lanewise.cli.bench.tiers import TIERS
from lanewise.cli.terminal import Cell, show, table

_PER_SECOND = {"ms": 1e3, "us": 1e6}
_CLIFF = 0.5  # of the ceiling
_SUSPECT = 1.05  # of the ceiling; beyond it, the ceiling was measured too low
_LONGEST_SWEEP_SHOWN = 100  # rows; beyond it only the cliffs are listed


def show_run(run: BenchRun) -> None:
    show(run.setting())
    if run.ceiling:
        rates = (f"{kind} {rate / 1e9:.1f}" for kind, rate in run.ceiling._asdict().items())
        show(f"memory ceiling in GB/s: {', '.join(rates)}")
    for tier, rows in run.by_tier().items():
        show("", Text(f"{tier}: {TIERS[tier].about}", style="bold"))
        if tier == "sweep":
            _show_sweep(run, rows)
        else:
            show(_table(run, rows))
        if overall := speedups(rows):
            geomean, worst = overall["geomean"], overall["worst"]
            show(f"speed-up over the best peer: geomean {geomean:.2f}, worst {worst:.2f}")
    if any((run.ceiling_share(row) or 0) > _SUSPECT for row in run.cases):
        show("A case is over the ceiling, so other work probably slowed the ceiling's own loops.")
    show(*run.notes)
    for row in run.cases:
        if row.failure:
            show(Text(f"FAILED {row.name}: {row.failure}", style="red"))


def _show_sweep(run: BenchRun, rows: list[Row]) -> None:
    shares = {row.name: share for row in rows if (share := run.ceiling_share(row))}
    cliffs = [row for row in rows if shares.get(row.name, 1) < _CLIFF]
    if shares and len(rows) > _LONGEST_SWEEP_SHOWN:
        rows = sorted(cliffs, key=lambda row: shares[row.name])
    if rows:
        show(_table(run, rows))
    if shares:
        median, worst = statistics.median(shares.values()), min(shares.values())
        count = f"{len(cliffs)} of {len(shares)} cases are under half the ceiling"
        show(f"{count}; the median is {median:.0%} and the worst {worst:.0%}")


def _table(run: BenchRun, rows: list[Row]) -> Table:
    unit, libraries = TIERS[rows[0].tier].unit, run.libraries()

    def time(row: Row, library: str) -> str:
        if library not in row.seconds:
            return "-" if library in row.skipped else ""
        value = row.seconds[library] * _PER_SECOND[unit]
        return f"{value:#.3g}" if value < 99.9 else f"{value:.0f}"

    def cells(row: Row) -> list[Cell]:
        share, speedup = run.ceiling_share(row), row.speedup
        return [
            row.name,
            *(time(row, library) for library in libraries),
            Text(_number(speedup, "{:.2f}x"), "green" if (speedup or 0) >= 1 else "red"),
            _number(row.spread, "{:.0%}"),
            _number(row.gb_per_second, "{:.1f}"),
            Text(_number(share, "{:.0%}"), "" if _CLIFF <= (share or 0) <= _SUSPECT else "yellow"),
            _number(run.times_baseline(row), "{:.3g}x"),
            _number(row.peak_bytes and row.peak_bytes / 2**20, "{:.1f}"),
            Text("FAILED" if row.failure else "", "red"),
        ]

    derived = ["speed-up", "spread", "GB/s", "ceiling", "vs base", "peak MiB", ""]
    return table([f"time in {unit}", *libraries, *derived], map(cells, rows), numbers=True)


def _number(value: float | None, pattern: str) -> str:
    return "" if value is None else pattern.format(value)

"""A run as a chart: the speed-up over the best peer, and each library's error."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from lanewise.cli.bench.results import OURS, BenchRun, Row, speedups
from lanewise.core.errors import InvalidArgumentError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each library's marker and colour, from a palette that colour-blind readers can tell apart.
_STYLES = {
    OURS: ("o", "#0072b2"),
    "numpy": ("s", "#e69f00"),
    "torch": ("^", "#d55e00"),
    "torch-det": ("v", "#cc79a7"),
    "inductor": ("<", "#000000"),
    "opencv": ("X", "#56b4e9"),
    "jax": ("D", "#009e73"),
    "paddle": ("P", "#cc79a7"),
    "numba": (">", "#999999"),
    "bottleneck": ("*", "#999999"),
    "numbagg": ("h", "#999999"),
    "cupy": ("s", "#009e73"),
}
_GREY = "#666666"
_ERROR_RANGE = (0.1, 1e8)  # ulps; errors beyond it are drawn at its ends
_INCHES_PER_ROW = 0.2


def check_can_draw(path: Path) -> None:
    try:
        from matplotlib.backend_bases import FigureCanvasBase
    except ImportError as error:
        raise InvalidArgumentError("--plot needs matplotlib: pip install matplotlib") from error
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InvalidArgumentError(f"--plot is {path}; it must end like .png, .svg or .pdf")


def draw(run: BenchRun, path: Path) -> None:
    from matplotlib.figure import Figure

    lines: list[Row | str] = []  # a heading for each tier, and then its rows
    for tier, rows in run.by_tier().items():
        if overall := speedups(rows):
            lines.append("{}: geomean {geomean:.1f}x, worst {worst:.2f}x".format(tier, **overall))
            lines += [row for row in rows if row.speedup]
    if not lines:
        raise InvalidArgumentError("--plot needs a case that was timed beside a peer")
    placed = {y: line for y, line in enumerate(lines) if isinstance(line, Row)}

    figure = Figure(figsize=(11.5, 1.6 + _INCHES_PER_ROW * len(lines)), layout="constrained")
    speed, error = figure.subplots(1, 2, sharey=True, width_ratios=(5, 4))
    _draw_speedups(speed, placed)
    _draw_errors(error, placed, run.libraries())
    names = [line.name if isinstance(line, Row) else line for line in lines]
    speed.set_yticks(range(len(lines)), names)
    speed.set_ylim(len(lines) - 0.4, -0.6)
    for y, label in enumerate(speed.get_yticklabels()):
        label.set_fontweight("normal" if y in placed else "bold")
    for axes in (speed, error):
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(which="both", length=0, labelsize=8.5)
        axes.grid(axis="x", color="#dddddd")
        axes.set_axisbelow(True)
        for y in list(placed)[::2]:
            axes.axhspan(y - 0.5, y + 0.5, color="#f5f5f5", zorder=0, linewidth=0)
    figure.supxlabel(run.setting(), fontsize=8, color=_GREY)
    figure.savefig(path, dpi=110)


def _draw_speedups(axes: Axes, rows: dict[int, Row]) -> None:
    ratios = {y: row.speedup for y, row in rows.items() if row.speedup}
    for y, ratio in ratios.items():
        axes.barh(y, ratio - 1, 0.7, left=1, color=_STYLES[OURS][1] if ratio >= 1 else _GREY)
        label = f" {ratio:.{1 if ratio >= 2 else 2}f}x {rows[y].best_peer}"
        axes.text(max(ratio, 1), y, label, va="center", fontsize=8)
    ticks = [digit * 10.0**power for power in range(-3, 5) for digit in (1, 2, 5)]
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    low, high = min(1, *ratios.values()) / 1.2, max(2, *ratios.values())
    axes.set_xlim(low, high * (high / low) ** 0.3)  # with room for the labels
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_title("Speed-up over the fastest peer", loc="left", fontweight="bold", fontsize=11)


def _draw_errors(axes: Axes, rows: dict[int, Row], libraries: list[str]) -> None:
    low, high = _ERROR_RANGE
    for y, row in rows.items():
        if row.error_ulps and not any(row.error_ulps.values()):
            axes.text(1, y, " all exact", va="center", fontsize=7.5, color=_GREY)
    rows = {y: row for y, row in rows.items() if any(row.error_ulps.values())}
    for library in libraries:
        errors = {
            y: row.error_ulps[library] for y, row in rows.items() if library in row.error_ulps
        }
        marker, colour = _STYLES[library]
        filled = {"color": colour, "s": 20, "zorder": 4}
        hollow = {"facecolors": "none", "edgecolors": colour, "s": 44, "zorder": 3}
        axes.scatter(
            [min(max(each, low), high) for each in errors.values()],
            list(errors),
            marker=marker,
            label=library,
            **(filled if library == OURS else hollow),
        )
    axes.set_xscale("log")
    ticks = {low: f"≤{low}", **{10.0**n: f"{10**n:,}" for n in (0, 2, 4, 6)}, high: "wrong"}
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xlim(low / 2, high * 2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_title("Largest error, in ulps", loc="left", fontweight="bold", fontsize=11)
    axes.legend(loc="best", fontsize=8.5)

"""Draws docs/benchmark.png from the table that opens docs/performance.md. It needs matplotlib."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
ROW = re.compile(r"^\| \[([^]]+)\]\(#[\w-]+\) \| ([\d.]+) \| ([\d.]+) \|", re.M)
TICKS = (0.5, 1, 2, 4, 8)


def main():
    summary = (DOCS / "performance.md").read_text(encoding="utf-8").partition("\n## ")[0]
    names, *columns = zip(*ROW.findall(summary), strict=True)
    means, worst = ([float(cell) for cell in column] for column in columns)

    figure = Figure(figsize=(7.5, 0.9 + 0.21 * len(names)), layout="constrained")
    axes = figure.subplots()
    widths = [mean - 1 for mean in means]
    bars = axes.barh(names, widths, 0.65, left=1, color="#56b4e9", label="geometric mean")
    axes.bar_label(bars, columns[0], padding=3, fontsize=8)
    axes.scatter(worst, names, s=16, c="black", marker="D", zorder=3, label="worst case")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(TICKS[0], TICKS[-1] * 1.4), ylim=(len(names) - 0.4, -0.6))
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    axes.minorticks_off()
    axes.tick_params(length=0, labelsize=9)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_xlabel("Speed over the fastest other library, on two cores", fontsize=9)
    axes.legend(loc="lower right", fontsize=8, frameon=False)
    figure.savefig(DOCS / "benchmark.png", dpi=110)


if __name__ == "__main__":
    main()

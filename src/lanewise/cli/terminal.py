"""What the commands share: lists in arguments, tables, JSON and the progress bar."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box, progress
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

Cell = str | Text


def comma_list(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def show(*parts: Cell | Table) -> None:
    # A file or a pipe has no width, so nothing is wrapped there.
    width = None if sys.stdout.isatty() else 1000
    console = Console(width=width, markup=False, highlight=False, emoji=False)
    with console.capture() as rendered:
        for part in parts:
            console.print(part)
    for line in rendered.get().splitlines():
        print(line.rstrip())


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], numbers: bool = False) -> Table:
    """A table without its empty columns. With `numbers`, all but the first are aligned right."""
    cells = list(rows)
    used = [i for i in range(len(headers)) if any(row[i] for row in cells)]
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for i in used:
        is_number = numbers and i > 0
        result.add_column(
            headers[i], justify="right" if is_number else "left", overflow="fold", no_wrap=is_number
        )
    for row in cells:
        result.add_row(*(row[i] for i in used))
    return result


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False)


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int, str], None]]:
    """Yields `report(done, total, label)`. It starts no thread, which would disturb a timing."""
    console = Console(stderr=True)
    label = Column(no_wrap=True, overflow="ellipsis", ratio=1)
    with progress.Progress(
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False, table_column=label),
        console=console,
        auto_refresh=False,
        transient=True,
        expand=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total, text: bar.update(
            task, completed=done, total=total, description=text, refresh=True
        )

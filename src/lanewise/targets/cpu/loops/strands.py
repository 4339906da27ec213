"""Strands: a few rows, or pieces of one, that a thread walks together, a short turn of each.

One stream of addresses cannot keep enough lines in flight to use what memory offers a core. Each
strand is worked in its own order and has its own sums, so no result depends on how many there are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lanewise.core.sizes import smaller
from lanewise.jit.builder import Variable
from lanewise.jit.host import MOST_STREAMS
from lanewise.jit.values import Number, Register
from lanewise.targets.cpu.codegen.kernel import (
    Cursor,
    Cut,
    Kernel,
    Nest,
    Steps,
    Walk,
    advanced,
    cut,
)


class Weave(NamedTuple):
    """What the strands of a launch are: pieces of a row's columns, or else whole rows."""

    bundles: Cut  # of the pieces
    rows: int  # that go together


class _Woven(NamedTuple):
    weave: Weave  # as a field of any kernel's parameters


def weave(strands: int, columns: Cut, rows: Cut) -> tuple[Weave, Cut]:
    """Also gives the chunks of rows, which must each hold enough of them."""
    together = 1 if columns.parts >= smaller(rows.extent, strands) else strands
    bundles = cut(columns.parts, strands // together)
    return Weave(bundles, together), cut(rows.extent, rows.piece * together)


def stretches(run: Walk, gap: Register) -> Callable[[Register], Walk]:
    """Cuts a run in stretches of `gap` rows. Gives the row of a number in each, as a run."""
    whole, left_over = run.length // gap, run.length % gap
    steps = tuple(gap * step for step in run.steps)

    def across(number: Register) -> Walk:
        length = (number < left_over).select(whole + 1, whole)
        return Walk(advanced(run.cursor, run.steps, number), steps, run.first + number, length)

    return across


class Strands:
    """Emits the loops. Without a `turn`, in points, there is one strand and they emit nothing."""

    def __init__(self, k: Kernel, turn: int | None = None) -> None:
        self._k, self._turn, self._p = k, turn, k.parameters(_Woven).weave
        self._count = k.value(1)
        self._apart: Steps = ()
        self._homes: dict[Variable, Register] = {}

    @contextmanager
    def pieces(
        self, columns: Cut, along: Steps, pitches: Steps = ()
    ) -> Iterator[tuple[Register, Register, Register]]:
        """As `Kernel.piece`, for the first of each set of pieces that go together.

        `along` leads from point to point, and `pitches` from one piece's results to the next's.
        """
        k = self._k
        if not self._turn:
            yield k.piece(columns)
            return
        _, first, stop = k.piece(self._p.bundles)
        extent, length, parts = map(k.number, (columns.extent, columns.piece, columns.parts))
        alike = (parts * length).eq(extent).select(parts, parts - 1)  # the last may go alone
        self._apart = advanced(tuple(map(k.value, pitches or [0] * len(along))), along, length)
        reached = k.variable(first)
        with k.loop() as go_on_if:
            part = reached.value
            self._count = count = (stop.min(alike) - part).max(1)
            yield part, part * length, (part < alike).select((part + 1) * length, extent)
            reached.value = part + count
            go_on_if(reached.value < stop)

    @contextmanager
    def rows(self, axes: Nest, origin: Cursor, begin: Register, end: Register) -> Iterator[Cursor]:
        """As `Kernel.points`, for the first of each set of rows that go together."""
        k = self._k
        if not self._turn:
            with k.points(axes, origin, begin, end) as row:
                yield row
            return
        most, pieces = k.number(self._p.rows), self._count
        with k.runs(axes, origin, begin, end) as run:
            gap = (run.length + most - 1) // most
            across = stretches(run, gap)
            with k.steps(0, gap) as number:
                rows = across(number)
                pairs = zip(rows.steps, self._apart, strict=True)
                self._apart = tuple((most > 1).select(k.value(a), b) for a, b in pairs)
                self._count = pieces * rows.length
                yield rows.cursor

    @contextmanager
    def turns(self, begin: Number, end: Register) -> Iterator[tuple[Number, Register]]:
        if not self._turn:
            yield begin, end
            return
        with self._k.range(begin, end, self._turn) as start:
            yield start, end.min(start + self._turn)

    @contextmanager
    def each(self, first: Cursor, own: Sequence[Variable] = ()) -> Iterator[Cursor]:
        """Yields each strand's cursor. The variables hold what that strand last left in them."""
        k = self._k
        if not self._turn:
            yield first
            return
        cursor = [k.variable(address) for address in first]
        with k.steps(0, self._count) as strand:
            homes = {variable: self._home(variable, strand) for variable in own}
            for variable, home in homes.items():
                variable.value = home.load(variable.value.dtype, variable.value.lanes)
            yield tuple(address.value for address in cursor)
            for variable, home in homes.items():
                home.store(variable.value)
            for address, step in zip(cursor, self._apart, strict=True):
                address.value += step

    def _home(self, variable: Variable, strand: Register) -> Register:
        nbytes = variable.value.lanes * variable.value.dtype.size
        if variable not in self._homes:
            self._homes[variable] = self._k.stack(MOST_STREAMS * nbytes)
        return self._homes[variable] + strand * nbytes

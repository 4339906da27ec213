"""Chooses how to reduce over axes: by rows, by columns, or with a short axis compiled in.

Every choice for rows follows from the row's length alone, so a row's bits do not depend on how
many rows share the call. No choice follows from the device or from alignment.
"""

from __future__ import annotations

from lanewise.core.sizes import larger, smaller
from lanewise.ir.expr import Expr, loads
from lanewise.ir.loops import ReduceLoop
from lanewise.lower.nest import Axis, floor_power_of_two, normalise, pace, points
from lanewise.targets.simt import tuning
from lanewise.targets.simt.fold import (
    Job,
    PatchShape,
    Share,
    Teams,
    fold_launch,
    kept_lanes,
    merging,
    with_partials,
)
from lanewise.targets.simt.kernel import WARP, GridLaunch, KernelSource
from lanewise.targets.simt.space import SHORT_EXTENT, GridSpace, moves, numbers_in, writes_of

_STRIDING = """\
const uidx first = segment * args.segment_hop + member * args.member_hop, end = args.steps;
const uidx group = segment;"""


def plan_reduce(loop: ReduceLoop) -> list[GridLaunch]:
    space = GridSpace()
    inputs, writes = space.abstract(loop.inputs), space.abstract_writes(writes_of(loop.stores))
    kept = space.axes(loop.shape, (a for a in range(len(loop.shape)) if a not in loop.axes))
    reduced = space.axes(loop.shape, loop.axes)
    leaders = leaders_of(inputs, [*kept, *reduced])
    kept, reduced = (space.padded(normalise(axes, leaders)) for axes in (kept, reduced))
    return _plan(Job(space, loop.reducer, inputs, writes, kept, reduced), leaders)


def leaders_of(inputs: tuple[Expr, ...], axes: list[Axis]) -> list[int]:
    """The operands that are read the most, whose order in memory the threads should follow."""
    sizes = {node: points(axis for axis in axes if moves([node], axis)) for node in loads(inputs)}
    return [node.attr for node, size in sizes.items() if size == larger(*sizes.values())]


def _plan(job: Job, leaders: list[int]) -> list[GridLaunch]:
    strategy, tiling = _tiling(job, leaders)
    teams = _column_teams(job, tiling) if tiling.lanes_are_kept else _row_teams(job, tiling)
    parts = teams.segments
    if parts == 1:
        return [_launch(strategy, job, tiling, teams, job.space.unit())]
    # Each result's parts lie side by side, so that merging them is again a reduction of rows.
    first, across = with_partials(job, parts, segment_is_minor=True)
    second = merging(job, first, across)
    split = _launch(f"{strategy} in parts", first, tiling, teams, across)
    return [split, *_plan(second, numbers_in(second.inputs))]


def _tiling(job: Job, leaders: list[int]) -> tuple[str, PatchShape]:
    space, column, row = job.space, job.kept[-1], job.reduced[-1]
    numbers = numbers_in(job.inputs)

    def along_kept(elements: int) -> int:
        wanted = 1 if job.is_small else space.lanes(numbers, column, elements)
        step_bytes = int(elements) * max(sum(space.dtypes[each].size for each in numbers), 1)
        most = floor_power_of_two(tuning.SHORT_ROWS_BYTES // step_bytes)
        return kept_lanes(job.reducer, min(wanted, most), column)

    def along_reduced(elements: int) -> int:
        wanted = space.lanes(numbers, row, elements)
        # A short line takes narrower steps, which leave fewer of its points over.
        is_whole = row.extent >= 2 * wanted or row.extent % wanted == 0
        return wanted if is_whole else int(smaller(wanted, floor_power_of_two(row.extent // 2)))

    dense_rows = any(space.is_run(number, row) for number in leaders)
    if dense_rows or pace(row, leaders) <= pace(column, leaders):
        longest = SHORT_EXTENT
        if dense_rows:  # A row of less than two vectors would keep too little in flight.
            longest = max(longest, 2 * space.lanes(numbers, row) - 1)
        if points(job.reduced) == row.extent <= longest:
            return "short rows", PatchShape(along_kept(row.extent), lanes_are_kept=True, short=True)
        return "rows", PatchShape(along_reduced(1))
    if space.interleaves(leaders, row, column) and not job.is_small:
        return "narrow columns", PatchShape(along_reduced(column.extent), short=True)
    return "columns", PatchShape(along_kept(1), lanes_are_kept=True)


def _row_teams(job: Job, tiling: PatchShape) -> Teams:
    steps, threads = tiling.steps(job), tiling.threads(job)
    row_bytes = points(job.reduced) * job.space.widest(numbers_in(job.inputs), job.reduced[-1])
    # Even a short row gets a few threads, so that a warp reads few cache lines at a time.
    wanted = larger(smaller(steps // 4, 8), row_bytes // tuning.ROW_BYTES_PER_THREAD)
    size = smaller(floor_power_of_two(wanted), threads)
    parts = 1
    if steps > size * tuning.UNSPLIT_STEPS and size == threads:
        parts = smaller(
            floor_power_of_two(steps // (size * tuning.STEPS_PER_THREAD)), tuning.MOST_ROW_PARTS
        )
    return Teams(size, 1, parts, segment_is_minor=True, hop=size * parts)


def _column_teams(job: Job, tiling: PatchShape) -> Teams:
    steps, threads, columns = tiling.steps(job), tiling.threads(job), tiling.columns(job)
    wanted = floor_power_of_two(
        smaller(steps // tuning.STEPS_PER_THREAD, tuning.FULL_DEVICE // columns)
    )
    side = side_for(columns)
    size = smaller(wanted, threads // side)
    if wanted == size or steps <= size * tuning.UNSPLIT_STEPS:
        return Teams(size, side, 1, segment_is_minor=False, hop=size)
    # Neighbouring parts take neighbouring rows, so a warp's reads are dense however few columns.
    size = threads // WARP
    return Teams(size, WARP, wanted // size, segment_is_minor=False, hop=wanted)


def side_for(columns: int) -> int:
    return smaller(floor_power_of_two(2 * columns - 1), WARP)


def _launch(strategy: str, job: Job, tiling: PatchShape, teams: Teams, parts: Axis) -> GridLaunch:
    kernel = KernelSource("lanewise_reduce", tiling.threads(job))
    hops = (teams.size, 1) if teams.segment_is_minor else (1, teams.segments)
    kernel.counts(segment_hop=hops[0], member_hop=hops[1], steps=tiling.steps(job))
    span = Share(_STRIDING, parts)
    return fold_launch(kernel, f"reduce: {strategy}", job, tiling, teams, span)

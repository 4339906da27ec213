"""The kernel behind every reduction: teams of threads fold their shares, then merge in a tree.

The work is a list of *items*, each one segment of the reduced points at one patch of the kept
points. Strategies differ in how the patch lies, where a team's members sit, and what a segment is.
The order of a fold follows from those choices alone, so no run differs from another.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from lanewise.core.sizes import larger, smaller
from lanewise.ir.expr import Expr, loads
from lanewise.ir.reducer import Reducer, Values
from lanewise.lower.nest import Axis, ceil_div, floor_power_of_two, points
from lanewise.lower.rewrites import partial_states
from lanewise.targets.simt import tuning
from lanewise.targets.simt.expressions import reducer_functions, shuffled_down, words_of
from lanewise.targets.simt.kernel import VECTOR_BYTES, WARP, GridLaunch, KernelSource, fill
from lanewise.targets.simt.patch import Flight, Patch
from lanewise.targets.simt.space import SMALL_RANK, GridSpace, Nest, PatchStore

_SHARED_STATE_BYTES = 16 << 10
_LONGEST_ROUND = 1 << 30

_SEATING = """\
enum { STATES = $states };
// The members of a team sit `side` threads apart, with other teams' members between them.
const u32 side = 1u << args.side_bits, width = side << args.team_bits;
const u32 seat = thread & (width - 1), member = seat >> args.side_bits;
const u32 team = ((thread - seat) >> args.team_bits) + (seat & (side - 1));
const uidx claimed = block * (THREADS >> args.team_bits) + team;
bool live = claimed < args.items;
const uidx item = live ? claimed : 0;
const uidx major = divide(item, args.minors), minor = item - major * args.minors.value;
const uidx segment = args.segment_is_minor ? minor : major;
const uidx column = args.segment_is_minor ? major : minor;"""

# A member takes its steps in rounds, each no longer than a block can take.
_ROUNDS = """\
State state[STATES];
UNROLL for (int s = 0; s < STATES; s++) state[s] = identity();
uidx reached = first, left = live && first < end ? $steps : 0;
while (left) {
    const u32 steps = min(left, args.longest_round);
    Block partial[STATES];
    UNROLL for (int s = 0; s < STATES; s++) partial[s] = start();
    ROLLED for (u32 done = 0; done < steps; done += $copies) {
        $step
    }
    UNROLL for (int s = 0; s < STATES; s++) state[s] = merge(state[s], widen(partial[s]));
    left -= steps;
    reached += steps * args.hop.value;
}"""
# A step that does not exist stands at the first, since finding its row may read memory.
_STEP = "const uidx at = reached + (done + u < steps ? done + u : 0) * args.hop.value;"
_OWN_STEPS = "divide(end - first - 1, args.hop) + 1"
_TAKE = "partial[$own] = take(partial[$own]$inputs);"

_EACH_POINT = """\
ROLLED for (uidx lane = 0; lane < args.per_step; lane++) {
    $visit
}"""

_TAIL = """\
ROLLED for (uidx rest = first; live && rest < args.rests; rest += args.hop.value) {
    const uidx point = rest + (divide(rest, args.left_over) + 1) * args.covered;
    $visit
}"""
# The first point of a step, where each line along the last reduced axis has some left over.
_RAGGED_ROW = "(at * $per_step + divide(at, args.steps_in_line) * args.skipped)"
_ABSORB = "state[$own] = merge(state[$own], widen(take(start()$inputs)));"

_FINISH = """\
if (live && member == 0) {
    const uidx group0 = group;
    $writes
}"""

# The last patch of a row backs up, and writes only the columns that the one before it has not.
_BACK_UP = """\
const uidx line = divide(column, args.patches), due = (column - line * args.patches.value) * STATES;
const uidx seen = due - min(due, args.width - STATES), leftmost = line * args.width + due - seen;"""
_UNSEEN = """\
if (seen == 0) {
    $whole
} else {
    UNROLL for (int v = 0; v < STATES; v++) {
        if (v >= seen) {
            $single
        }
    }
}"""

# Each thread writes its slot at most once, so one barrier a level is enough.
_TREE = """\
SHARED State passed[STATES][THREADS];
u32 gap = width / 2;
for (; gap >= side && gap >= SHUFFLE_WIDTH; gap /= 2) {
    if (seat >= gap && seat < 2 * gap) {
        UNROLL for (int s = 0; s < STATES; s++) passed[s][thread] = state[s];
    }
    BARRIER;
    if (seat < gap) {
        UNROLL for (int s = 0; s < STATES; s++) state[s] = merge(state[s], passed[s][thread + gap]);
    }
}
for (; SHUFFLE_WIDTH > 1 && gap >= side; gap /= 2) {
    UNROLL for (int s = 0; s < STATES; s++) {
        State other;
        $shuffles
        state[s] = merge(state[s], other);
    }
}"""


@dataclass(frozen=True)
class Job:
    """What to fold. Expressions are abstract, and the axes have a stride for each operand."""

    space: GridSpace
    reducer: Reducer
    inputs: Values
    writes: Sequence[PatchStore]
    kept: Sequence[Axis]
    reduced: Sequence[Axis]
    follows_a_launch: bool = False  # and so adds all of its latency to a large loop's time

    @property
    def is_small(self) -> bool:
        size = points(self.kept) * points(self.reduced)
        return size <= tuning.SMALL_POINTS and not self.follows_a_launch


@dataclass(frozen=True)
class PatchShape:
    """The patch: lanes along the last kept or reduced axis, and perhaps all of the other one."""

    lanes: int = 1
    lanes_are_kept: bool = False
    short: bool = False

    def states(self, job: Job) -> int:
        if self.lanes_are_kept:
            return self.lanes
        return int(job.kept[-1].extent) if self.short else 1

    def columns(self, job: Job) -> int:
        return points(job.kept[:-1]) * ceil_div(job.kept[-1].extent, self.states(job))

    def backs_up(self, job: Job) -> bool:
        """Whether the last patch along the kept axis overlaps the one before it."""
        return job.kept[-1].extent % self.states(job) != 0

    def points_per_step(self, job: Job) -> int:
        if self.lanes_are_kept:
            return int(job.reduced[-1].extent) if self.short else 1
        return self.lanes

    def steps(self, job: Job) -> int:
        return points(job.reduced[:-1]) * (job.reduced[-1].extent // self.points_per_step(job))

    def is_ragged(self, job: Job) -> bool:
        """Whether some points are left over after the last whole step of each line."""
        return job.reduced[-1].extent % self.points_per_step(job) != 0

    def threads(self, job: Job) -> int:
        states = self.states(job) * state_bytes(job.reducer)
        return max(WARP, min(tuning.THREADS, floor_power_of_two(_SHARED_STATE_BYTES // states)))


@dataclass(frozen=True)
class Teams:
    size: int
    side: int  # teams that interleave, so that neighbouring threads read neighbouring columns
    segments: int
    segment_is_minor: bool  # whether neighbouring items differ in segment, or in column
    hop: int  # between one member's steps


@dataclass(frozen=True)
class Share:
    """Which steps a team's member takes, and where the team's result goes.

    `code` declares `first`, `end` and `group` from `segment` and `member`, and may clear `live`.
    """

    code: str
    groups: Axis  # the axis of the writes that `group` counts along
    row: str = "at"  # what step `at` reads
    bound: Mapping[Expr, str] = field(default_factory=dict)  # what else the writes may ask for


def kept_lanes(reducer: Reducer, wanted: int, axis: Axis) -> int:
    """As many of the wanted lanes as the axis has, and as can each keep a state in registers."""
    most = smaller(axis.extent, tuning.STATE_BYTES // state_bytes(reducer))
    return int(smaller(wanted, floor_power_of_two(most)))


def taking_vectors(reducer: Reducer) -> Reducer:
    """One with no blocks, if a block could not take a step."""
    is_short = reducer.limit is not None and reducer.limit < 2 * VECTOR_BYTES
    return reducer.unblocked if is_short else reducer


def state_bytes(reducer: Reducer) -> int:
    sizes = [word.dtype.size for word in reducer.state]
    return len(sizes) * max(sizes)  # at least the struct's size, whatever its padding


def with_partials(job: Job, segments: int, segment_is_minor: bool) -> tuple[Job, Axis]:
    """The job with each segment's state written to dense scratch, and the axis of the segments."""
    space, extents = job.space, tuple(axis.extent for axis in job.kept)
    axes, writes = [*job.kept, Axis(segments, space.unit().strides)], []
    states = partial_states(job.reducer, extents, segments, parts_last=segment_is_minor)
    for state, word in zip(states, job.reducer.state, strict=True):
        number = space.add(state._replace(strides=()), word.dtype)
        writes.append(PatchStore(Expr("load", word.dtype, (), number), word))
        steps = zip(axes, state.strides, strict=True)
        axes = [Axis(axis.extent, (*axis.strides, step)) for axis, step in steps]
    return replace(job, writes=writes, kept=axes[:-1]), axes[-1]


def merging(job: Job, partial: Job, segments: Axis) -> Job:
    """What finishes `job`, given the results of `with_partials`."""
    states = tuple(place for place, _ in partial.writes)
    return Job(job.space, job.reducer.of_states, states, job.writes, partial.kept, [segments], True)


def fold_launch(
    kernel: KernelSource, strategy: str, job: Job, tiling: PatchShape, teams: Teams, span: Share
) -> GridLaunch:
    reducer = taking_vectors(job.reducer)
    fold = _fold_for(job, tiling)(kernel, job, tiling, span)
    folding = fold.code()
    states, columns = tiling.states(job), tiling.columns(job)
    items, longest_round = columns * teams.segments, reducer.limit or _LONGEST_ROUND
    kernel.counts(
        side_bits=teams.side.bit_length() - 1,
        team_bits=teams.size.bit_length() - 1,
        items=items,
        segment_is_minor=teams.segment_is_minor,
        longest_round=floor_power_of_two(longest_round // tiling.points_per_step(job)),
    )
    kernel.constant("minors", "Divisor", teams.segments if teams.segment_is_minor else columns)
    kernel.constant("hop", "Divisor", teams.hop)
    body = [
        fill(_SEATING, states=states),
        *fold.locate(),
        span.code,
        *folding,
        fold.finish(),
    ]
    kernel.helpers += reducer_functions(reducer)
    return kernel.launch(strategy, ceil_div(items * teams.size, kernel.threads), "\n".join(body))


def _fold_for(job: Job, tiling: PatchShape) -> type[_ByPatches]:
    if job.is_small and tiling.states(job) == 1:
        return _ByPoints
    return _InOneStep if tiling.short and tiling.lanes_are_kept else _ByPatches


class _ByPatches:
    """Each step of a member reads a patch. The team's states then merge in a tree."""

    def __init__(self, kernel: KernelSource, job: Job, tiling: PatchShape, span: Share) -> None:
        self.kernel, self.job, self.tiling, self.span = kernel, job, tiling, span
        kept, reduced = list(job.kept), list(job.reduced)
        self.lanes, self.short = self.take_patch(kept, reduced)
        self.kept = Nest(kernel, "kept", job.space.padded(kept))
        self.reduced = Nest(kernel, "reduced", job.space.padded(reduced))
        # Which of a thread's states a point of the patch goes to.
        self.own = "0" if tiling.states(job) == 1 else "v" if tiling.lanes_are_kept else "k"

    def take_patch(self, kept: list[Axis], reduced: list[Axis]) -> tuple[Axis | None, Axis | None]:
        """The patch's lanes, and its short axis, which leaves its list."""
        along, other = (kept, reduced) if self.tiling.lanes_are_kept else (reduced, kept)
        short = other.pop() if self.tiling.short else None
        return Axis(self.tiling.lanes, along[-1].strides), short

    def locate(self) -> list[str]:
        job, tiling = self.job, self.tiling
        if not tiling.backs_up(job):
            return self.kept.locate(f"column * {tiling.lanes if tiling.lanes_are_kept else 1}")
        self.kernel.counts(width=job.kept[-1].extent)
        self.kernel.constant("patches", "Divisor", ceil_div(job.kept[-1].extent, tiling.lanes))
        return [_BACK_UP, *self.kept.locate("leftmost")]

    def code(self) -> list[str]:
        per_step = self.tiling.points_per_step(self.job)
        row, tail = self.span.row if self.tiling.lanes_are_kept else f"at * {per_step}", []
        if self.tiling.is_ragged(self.job):
            row, tail = fill(_RAGGED_ROW, per_step=per_step), [self.tail()]
        patch = self.patch(self.lanes)
        copies = self.steps_in_flight(patch)
        step = self.visit(patch, self.steps(row, copies), _TAKE)
        rounds = fill(_ROUNDS, steps=_OWN_STEPS, copies=copies, step=step)
        return [rounds, *tail, self.tree()]

    def patch(self, lanes: Axis | None) -> Patch:
        nests, backs_up = [self.kept, self.reduced], self.tiling.backs_up(self.job)
        given = self.kernel, self.job.space, nests, lanes, self.short
        return Patch(*given, is_ragged=backs_up, may_shift=lanes is not None)

    def steps_in_flight(self, patch: Patch) -> int:
        """More would hide no more latency, and would cost registers."""
        inputs = self.job.inputs
        least = min(patch.copies_for(inputs), tuning.FOLD_MOST_STEPS)
        if patch.shifts(inputs):
            return least
        count = int(points(axis for axis in (self.lanes, self.short) if axis))
        step_bytes = max(count * sum(node.dtype.size for node in loads(inputs)), 1)
        wanted = floor_power_of_two(tuning.FOLD_BYTES_IN_FLIGHT // step_bytes)
        return max(least, min(wanted, tuning.FOLD_FEW_STEPS))

    def steps(self, row: str, copies: int) -> Flight:
        """The next few of a round. `row` gives the first reduced point of step `at`."""
        return Flight(self.reduced, row, copies, _STEP, "done + u < steps")

    def tail(self) -> str:
        """Takes the points that are left over, and declares what `_RAGGED_ROW` needs."""
        (*outer, (extent, _)), per_step = self.job.reduced, self.tiling.points_per_step(self.job)
        left_over = extent % per_step
        rests = points(outer) * left_over
        self.kernel.counts(rests=rests, skipped=left_over, covered=extent - left_over)
        self.kernel.constant("left_over", "Divisor", larger(left_over, 1))
        self.kernel.constant("steps_in_line", "Divisor", extent // per_step)
        return fill(
            _TAIL, visit=self.visit(self.patch(None), Flight(self.reduced, "point"), _ABSORB)
        )

    def visit(self, patch: Patch, flight: Flight, update: str) -> list[str]:
        """Apply `update` at each point of the flight's patches, in order."""
        before, within, names = patch.compute(self.job.inputs, flight=flight)
        inputs = "".join(f", {names[value]}" for value in self.job.inputs)
        within.append(fill(update, own=self.own, inputs=inputs))
        return [*flight.fetching(), *flight.each([*before, *patch.at_each_point(within)])]

    def tree(self) -> str:
        return fill(_TREE, shuffles=shuffled_down("state[s]", self.job.reducer))

    def finish(self) -> str:
        job, nests = self.job, [self.kept, Nest(self.kernel, "group", [self.span.groups])]
        kept = (self.lanes, None) if self.tiling.lanes_are_kept else (None, self.short)
        bound = {**words_of(f"state[{self.own}]", job.reducer.state), **self.span.bound}
        writes = Patch(self.kernel, job.space, nests, *kept).write(job.writes, bound)
        if self.tiling.backs_up(job):
            one = Flight(self.kept, "(leftmost + v)")
            single = Patch(self.kernel, job.space, nests).write(job.writes, bound, flight=one)
            writes = [fill(_UNSEEN, whole=writes, single=single)]
        return fill(_FINISH, writes=writes)


class _InOneStep(_ByPatches):
    """The patch holds all of a short reduced axis, so a team is one thread, with one step."""

    def code(self) -> list[str]:
        step = self.visit(self.patch(self.lanes), self.steps(self.span.row, 1), _TAKE)
        return [fill(_ROUNDS, steps=1, copies=1, step=step)]


class _ByPoints(_ByPatches):
    """One general kernel for small work. It takes the same steps in the same order, a point at a
    time, and so gives the same bits."""

    def take_patch(self, kept: list[Axis], reduced: list[Axis]) -> tuple[None, None]:
        for axes in kept, reduced:
            axes[:] = self.job.space.padded(axes, SMALL_RANK - 1)
        return None, None

    def code(self) -> list[str]:
        self.kernel.counts(per_step=self.tiling.points_per_step(self.job))
        row, tail = f"{self.span.row} * args.per_step", []
        if not self.tiling.lanes_are_kept:
            row, tail = fill(_RAGGED_ROW, per_step="args.per_step"), [self.tail()]
        point = self.steps(f"({row} + lane)", 1)
        step = fill(_EACH_POINT, visit=self.visit(self.patch(None), point, _TAKE))
        rounds = fill(_ROUNDS, steps=_OWN_STEPS, copies=1, step=step)
        return [rounds, *tail, self.tree()]

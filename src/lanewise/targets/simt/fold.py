"""The kernel behind every reduction: teams of threads fold their shares, then merge in a tree.

The work is a list of *items*, each one segment of the reduced points at one patch of the kept
points. Strategies differ in how the patch lies, where a team's members sit, and what a segment is.
The order of a fold follows from those choices alone, so no run differs from another.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from lanewise.core.sizes import smaller
from lanewise.ir.expr import Access, Buffer, Expr
from lanewise.ir.reducer import Reducer, Values, define, dtypes_of
from lanewise.lower.nest import Axis, ceil_div, floor_power_of_two, points
from lanewise.targets.simt import space as spaces
from lanewise.targets.simt.expressions import reducer_functions, words_of
from lanewise.targets.simt.kernel import THREADS, VECTOR_BYTES, WARP, Kernel, Launch, fill
from lanewise.targets.simt.patch import Patch
from lanewise.targets.simt.space import Nest, Space, Write

_STATE_BYTES = 64  # for each thread, in registers and again in shared memory
_LONGEST_ROUND = 1 << 30

_FOLD = """\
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
const uidx column = args.segment_is_minor ? major : minor;
$kept
$span

State state[STATES];
UNROLL for (int s = 0; s < STATES; s++) state[s] = identity();
uidx at = first, left = live && first < end ? $steps : 0;
while (left) {
    const u32 steps = min(left, args.longest_round);
    Block partial[STATES];
    UNROLL for (int s = 0; s < STATES; s++) partial[s] = start();
    $unrolling for (u32 done = 0; done < steps; done++, at += args.hop.value) {
        $visit
    }
    UNROLL for (int s = 0; s < STATES; s++) state[s] = merge(state[s], widen(partial[s]));
    left -= steps;
}
$tail
$tree
if (live && member == 0) {
    const uidx group0 = group;
    $finish
}"""

_TAIL = """\
ROLLED for (uidx rest = end * $lanes + first; live && rest < args.extent; rest += args.hop.value) {
    $visit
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

    space: Space
    reducer: Reducer
    inputs: Values
    writes: Sequence[Write]
    kept: Sequence[Axis]
    reduced: Sequence[Axis]
    follows_a_launch: bool = False  # and so adds all of its latency to a large loop's time

    @property
    def is_small(self) -> bool:
        size = points(self.kept) * points(self.reduced)
        return size <= spaces.SMALL_POINTS and not self.follows_a_launch


@dataclass(frozen=True)
class Tiling:
    """The patch: lanes along the last kept or reduced axis, and perhaps all of the other one."""

    lanes: int = 1
    lanes_are_kept: bool = False
    short: bool = False

    def states(self, job: Job) -> int:
        if self.lanes_are_kept:
            return self.lanes
        return int(job.kept[-1].extent) if self.short else 1

    def columns(self, job: Job) -> int:
        return points(job.kept) // self.states(job)

    def points_per_step(self, job: Job) -> int:
        if self.lanes_are_kept:
            return int(job.reduced[-1].extent) if self.short else 1
        return self.lanes

    def steps(self, job: Job) -> int:
        return points(job.reduced) // self.points_per_step(job)

    def threads(self, job: Job) -> int:
        states = self.states(job) * _state_bytes(job.reducer)
        return max(WARP, min(THREADS, floor_power_of_two(THREADS * _STATE_BYTES // states)))


@dataclass(frozen=True)
class Teams:
    size: int
    side: int  # teams that interleave, so that neighbouring threads read neighbouring columns
    segments: int
    segment_is_minor: bool  # whether neighbouring items differ in segment, or in column
    hop: int  # between one member's steps


@dataclass(frozen=True)
class Span:
    """Which steps a team's member takes, and where the team's result goes.

    `code` declares `first`, `end` and `group` from `segment` and `member`, and may clear `live`.
    """

    code: str
    groups: Axis  # the axis of the writes that `group` counts along
    row: str = "at"  # what step `at` reads
    bound: Mapping[Expr, str] = field(default_factory=dict)  # what else the writes may ask for


def kept_lanes(reducer: Reducer, wanted: int) -> int:
    """As many of the wanted lanes as can each keep a state in registers."""
    return int(smaller(wanted, floor_power_of_two(_STATE_BYTES // _state_bytes(reducer))))


def _state_bytes(reducer: Reducer) -> int:
    sizes = [word.dtype.size for word in reducer.state]
    return len(sizes) * max(sizes)  # at least the struct's size, whatever its padding


def with_partials(job: Job, segments: int, segment_is_minor: bool) -> tuple[Job, Axis]:
    """The job with each segment's state written to dense scratch, and the axis of the segments."""
    space, across = job.space, Axis(segments, job.space.unit().strides)
    layout = [*job.kept, across] if segment_is_minor else [across, *job.kept]
    writes = []
    for word in job.reducer.state:
        stride = word.dtype.size
        number = space.add(Access(Buffer(points(layout) * stride), 0, ()), word.dtype)
        writes.append(Write(Expr("load", word.dtype, (), number), word))
        for level, (extent, strides) in reversed(list(enumerate(layout))):
            layout[level] = Axis(extent, (*strides, stride))
            stride *= extent
    across = layout.pop(-1 if segment_is_minor else 0)
    return replace(job, writes=writes, kept=layout), across


def merging(job: Job, partial: Job, segments: Axis) -> Job:
    """What finishes `job`, given the results of `with_partials`."""
    states = tuple(place for place, _ in partial.writes)
    return Job(job.space, job.reducer.of_states, states, job.writes, partial.kept, [segments], True)


def fold_launch(
    kernel: Kernel, strategy: str, job: Job, tiling: Tiling, teams: Teams, span: Span
) -> Launch:
    space, reducer = job.space, _with_roomy_blocks(job.reducer)
    states, per_step, columns = tiling.states(job), tiling.points_per_step(job), tiling.columns(job)
    items = columns * teams.segments
    kept_axes, reduced_axes = list(job.kept), list(job.reduced)
    ragged = points(reduced_axes) % per_step != 0
    # The general kernel takes the same steps in the same order, a point at a time.
    general = job.is_small and states == 1 and not ragged
    single_step = tiling.short and tiling.lanes_are_kept and not general
    lanes = short = None
    if general:
        kept_axes = space.padded(kept_axes, spaces.SMALL_RANK - 1)
        reduced_axes = space.padded(reduced_axes, spaces.SMALL_RANK - 1)
    else:
        along, other = (
            (kept_axes, reduced_axes) if tiling.lanes_are_kept else (reduced_axes, kept_axes)
        )
        lanes = Axis(tiling.lanes, along[-1].strides)
        short = other.pop() if tiling.short else None
    kept = Nest(kernel, "kept", space.padded(kept_axes))
    reduced = Nest(kernel, "reduced", space.padded(reduced_axes))
    own = "0" if states == 1 else "v" if tiling.lanes_are_kept else "k"

    def visit(index: str, along: Axis | None, update: str) -> list[str]:
        patch = Patch(kernel, space, [kept, reduced], along, short)
        before, within, names = patch.compute(job.inputs)
        inputs = "".join(f", {names[value]}" for value in job.inputs)
        within.append(fill(update, own=own, inputs=inputs))
        return [*reduced.locate(index), *before, *patch.at_each_point(within)]

    taking, tail = "partial[$own] = take(partial[$own]$inputs);", ""
    if general:
        kernel.counts(per_step=per_step)
        point = visit(f"{span.row} * args.per_step + lane", None, taking)
        step = ["ROLLED for (uidx lane = 0; lane < args.per_step; lane++) {", *point, "}"]
    else:
        step = visit(span.row if tiling.lanes_are_kept else f"at * {per_step}", lanes, taking)
    if ragged:
        kernel.counts(extent=points(reduced_axes))
        absorbing = "state[$own] = merge(state[$own], widen(take(start()$inputs)));"
        tail = fill(_TAIL, lanes=per_step, visit=visit("rest", None, absorbing))

    results = [kept, Nest(kernel, "group", [span.groups])]
    shape = (lanes, None) if tiling.lanes_are_kept else (None, short)
    bound = {**words_of(f"state[{own}]", reducer.state), **span.bound}
    shuffles = [
        f"other.w{n} = SHUFFLE_DOWN(state[s].w{n}, gap);" for n in range(len(reducer.state))
    ]
    kernel.counts(
        side_bits=teams.side.bit_length() - 1,
        team_bits=teams.size.bit_length() - 1,
        items=items,
        segment_is_minor=teams.segment_is_minor,
        longest_round=floor_power_of_two((reducer.limit or _LONGEST_ROUND) // per_step),
    )
    kernel.constant("minors", "Divisor", teams.segments if teams.segment_is_minor else columns)
    kernel.constant("hop", "Divisor", teams.hop)
    body = fill(
        _FOLD,
        states=states,
        kept=kept.locate(f"column * {states if tiling.lanes_are_kept else 1}"),
        span=span.code,
        steps=1 if single_step else "divide(end - first - 1, args.hop) + 1",
        unrolling="ROLLED" if general or single_step else "UNROLL_4",
        visit=step,
        tail=tail,
        tree="" if single_step else fill(_TREE, shuffles=shuffles),
        finish=Patch(kernel, space, results, *shape).write(job.writes, bound),
    )
    blocks = ceil_div(items * teams.size, kernel.threads)
    kernel.helpers += reducer_functions(reducer)
    return kernel.launch(strategy, blocks, body)


def _with_roomy_blocks(reducer: Reducer) -> Reducer:
    """The reducer, absorbing each value at once if a block could not take a whole vector."""
    if reducer.limit is None or reducer.limit >= VECTOR_BYTES:
        return reducer

    def absorb(state: Values, inputs: Values) -> Values:
        return reducer.merged(state, reducer.widened(reducer.stepped(reducer.start, inputs)))

    return define(dtypes_of(reducer.inputs), reducer.identity, reducer.merged, step=absorb)

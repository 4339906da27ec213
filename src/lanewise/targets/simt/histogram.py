"""Counts the rows of a few groups without sorting them. Integer atomics give one answer."""

from __future__ import annotations

from lanewise.core.dtypes import INT32
from lanewise.core.sizes import smaller
from lanewise.ir.expr import Buffer
from lanewise.ir.loops import Keys
from lanewise.lower.nest import Axis, alignment_of, ceil_div
from lanewise.targets.simt import tuning
from lanewise.targets.simt.kernel import THREADS, GridLaunch, KernelSource, fill, reporting
from lanewise.targets.simt.patch import Patch
from lanewise.targets.simt.space import GridSpace, Nest, numbers_in

_BINS = 4096  # in each block's shared memory; the one after the last group takes skipped rows

_HISTOGRAM = """\
SHARED u32 tally[$bins];
for (u32 bin = thread; bin <= args.size; bin += THREADS) tally[bin] = 0;
BARRIER;
u8 bad = 0;
UNROLL_BY(4) for (uidx at = block * THREADS + thread; at < args.steps; at += args.hop) {
    $visit
}
$report
BARRIER;
for (u32 bin = thread; bin < args.size; bin += THREADS) {
    if (tally[bin]) ADD_TO(&counts[bin], tally[bin]);
}"""


def fits_histogram(keys: Keys) -> bool:
    return keys.size <= _BINS and keys.key.dtype is INT32


def plan_histogram(keys: Keys, counts: Buffer) -> GridLaunch:
    """Add each group's number of rows to `counts`, and report a fault."""
    space, kernel = GridSpace(), KernelSource("lanewise_histogram")
    key, fault = space.abstract([keys.key, keys.fault])
    (rows,) = space.padded(space.axes((keys.count,), [0]))
    lanes = space.lanes(numbers_in([key]), rows) if keys.count > tuning.SMALL_POINTS else 1
    lanes = int(alignment_of(lanes, keys.count))
    nest = Nest(kernel, "i", [rows])
    patch = Patch(kernel, space, [nest], Axis(lanes, rows.strides))
    before, within, names = patch.compute([key, fault])
    within += [f"INCREMENT(&tally[{names[key]}]);", f"bad |= {names[fault]};"]
    steps = keys.count // lanes
    blocks = smaller(
        ceil_div(steps, THREADS * tuning.HISTOGRAM_STEPS), tuning.HISTOGRAM_MOST_BLOCKS
    )
    kernel.counts(size=keys.size, steps=steps, hop=blocks * THREADS)
    kernel.pointer("counts", counts, "u32")
    visit = [*nest.locate(f"at * {lanes}"), *before, *patch.at_each_point(within)]
    body = fill(_HISTOGRAM, bins=_BINS + 1, visit=visit, report=reporting(kernel))
    return kernel.launch("histogram", blocks, body)

"""Walks `Lines`, with a thread for each."""

from __future__ import annotations

from lanewise.core.sizes import larger
from lanewise.ir.expr import substitute
from lanewise.ir.reducer import Reducer, Values
from lanewise.lower.nest import Axis, ceil_div, floor_power_of_two, points
from lanewise.lower.scans import Limits, Lines
from lanewise.targets.simt import tuning
from lanewise.targets.simt.expressions import ctype, reducer_functions, words_of
from lanewise.targets.simt.kernel import SHARED_BYTES, THREADS, WARP, GridLaunch, KernelSource, fill
from lanewise.targets.simt.patch import Patch
from lanewise.targets.simt.space import GridSpace, Nest, PatchStore, numbers_in, writes_of

_LINES = """\
$shared
const uidx line = block * THREADS + thread;
if (line < args.lines) {
    $locate
    State state = identity();
    $suffixes
    {
        const uidx step0 = 0;
        $carry
        state = own;
    }
    uidx step0 = 0;
    $walks
}"""

_WALK = """\
ROLLED for (; step0 + $steps <= args.length; step0 += $steps) {
    $write
}"""

_SUFFIXES = """\
ROLLED for (uidx step0 = args.reach; step0--;) {
    $read
    state = merge(own, state);
    if (step0 < args.length) {
        $keep
    }
}"""


def scan_limits(reducer: Reducer) -> Limits:
    """The suffixes of one warp's windows must fit in shared memory."""
    most = SHARED_BYTES // (WARP * _state_bytes(reducer))
    return Limits(tuning.SCAN_PIECE, min(tuning.WINDOW_BLOCK, most))


def _state_bytes(reducer: Reducer) -> int:
    return sum(word.dtype.size for word in reducer.state)


def _threads_for(loop: Lines) -> int:
    if not loop.earlier:
        return THREADS
    each = scan_limits(loop.reducer).block * _state_bytes(loop.reducer)
    return min(THREADS, floor_power_of_two(max(WARP, tuning.WINDOW_BYTES // each)))


def plan_lines(loop: Lines) -> GridLaunch:
    space, kernel = GridSpace(), KernelSource("lanewise_scan", _threads_for(loop))
    writes = space.abstract_writes(writes_of(loop.stores))
    inputs, carry, earlier = map(space.abstract, (loop.inputs, loop.carry, loop.earlier))
    leaders = numbers_in(inputs) or [place.attr for place, _ in writes]
    axes = space.padded(space.normal_axes(loop.shape, range(1, len(loop.shape)), leaders))
    along = space.along(0, larger(loop.shape[0], loop.reach))
    kept = Nest(kernel, "kept", axes)
    nests = [kept, Nest(kernel, "step", [along])]
    patch = Patch(kernel, space, nests)
    kernel.helpers += reducer_functions(loop.reducer)
    kernel.counts(lines=points(axes), length=loop.shape[0], reach=loop.reach)

    def own(words: Values) -> list[str]:
        lines, _, names = patch.compute(words)
        return [*lines, f"const State own = {{{', '.join(names[word] for word in words)}}};"]

    reducer, shared, suffixes = loop.reducer, [], ""
    whole = latest = reducer.merged(reducer.state, inputs)
    state = words_of("state", reducer.state)
    if earlier:
        # A loop cannot index registers, so each thread keeps its suffixes in shared memory.
        # Each word has its own array, where neighbouring threads use different banks.
        block, keep = scan_limits(reducer).block, []
        for number, word in enumerate(reducer.state):
            shared.append(f"SHARED {ctype(word.dtype)} suffixes{number}[{block}][THREADS];")
            keep.append(f"suffixes{number}[step0][thread] = state.w{number};")
        suffixes = fill(_SUFFIXES, read=own(earlier), keep=keep)
        whole = reducer.merged(reducer.other, latest)
    results = dict(zip(reducer.state, whole, strict=True))
    writes = [PatchStore(place, *substitute([value], results)) for place, value in writes]

    def walk(steps: int) -> str:
        """A patch's loads are in flight together, and are vectors if the line is dense."""
        at = "step0 + v" if steps > 1 else "step0"
        bound = state | {x: f"suffixes{n}[{at}][thread]" for n, x in enumerate(reducer.other)}
        carried = dict(zip(state.values(), latest, strict=True))
        stretch = Patch(kernel, space, nests, Axis(steps, along.strides))
        return fill(_WALK, steps=steps, write=stretch.write(writes, bound, carried=carried))

    stretch = tuning.SCAN_BYTES_IN_FLIGHT // space.widest(range(len(space.accesses)), along)
    is_long = loop.shape[0] >= stretch > 1 and points(axes) * loop.shape[0] > tuning.SMALL_POINTS
    body = fill(
        _LINES,
        shared=shared,
        locate=kept.locate("line"),
        suffixes=suffixes,
        carry=own(carry),
        walks=[walk(stretch), walk(1)] if is_long else walk(1),
    )
    strategy = "scan of windows" if earlier else "scan"
    return kernel.launch(strategy, ceil_div(points(axes), kernel.threads), body)

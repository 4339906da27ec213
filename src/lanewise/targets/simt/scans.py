"""Walks `Lines`, with a thread for each."""

from __future__ import annotations

from lanewise.core.sizes import larger
from lanewise.ir.reducer import Values
from lanewise.lower.nest import Axis, ceil_div, points
from lanewise.lower.scans import Lines
from lanewise.targets.simt import tuning
from lanewise.targets.simt.expressions import reducer_functions, words_of
from lanewise.targets.simt.kernel import THREADS, GridLaunch, KernelSource, fill
from lanewise.targets.simt.patch import Patch
from lanewise.targets.simt.space import GridSpace, Nest, numbers_in, writes_of

_LINES = """\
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
    ROLLED for (uidx step0 = 0; step0 < args.length; step0++) {
        {
            $read
            state = merge(state, own);
        }
        const State whole = $whole;
        $write
    }
}"""

_SUFFIXES = """\
State suffixes[$block + 1];
ROLLED for (uidx step0 = args.reach; step0--;) {
    $read
    suffixes[min(step0, args.length)] = state = merge(own, state);
}"""


def plan_lines(loop: Lines) -> GridLaunch:
    space, kernel = GridSpace(), KernelSource("lanewise_scan")
    writes = space.abstract_writes(writes_of(loop.stores))
    inputs, carry, earlier = map(space.abstract, (loop.inputs, loop.carry, loop.earlier))
    leaders = numbers_in(inputs) or [place.attr for place, _ in writes]
    axes = space.padded(space.normal_axes(loop.shape, range(1, len(loop.shape)), leaders))
    along = Axis(larger(loop.shape[0], loop.reach), tuple(x.strides[0] for x in space.accesses))
    kept = Nest(kernel, "kept", axes)
    patch = Patch(kernel, space, [kept, Nest(kernel, "step", [along])])
    kernel.helpers += reducer_functions(loop.reducer)
    kernel.counts(lines=points(axes), length=loop.shape[0], reach=loop.reach)

    def own(words: Values) -> list[str]:
        lines, _, names = patch.compute(words)
        return [*lines, f"const State own = {{{', '.join(names[word] for word in words)}}};"]

    body = fill(
        _LINES,
        locate=kept.locate("line"),
        suffixes=fill(_SUFFIXES, block=tuning.WINDOW_BLOCK, read=own(earlier)) if earlier else "",
        carry=own(carry),
        read=own(inputs),
        whole="merge(suffixes[step0], state)" if earlier else "state",
        write=patch.write(writes, words_of("whole", loop.reducer.state)),
    )
    strategy = "scan" + " of windows" * bool(earlier)
    return kernel.launch(strategy, ceil_div(points(axes), THREADS), body)

"""Maps that read along one axis and write along another, through a tile in shared memory."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.core.sizes import smaller
from lanewise.ir.expr import Expr, loads
from lanewise.lower.nest import Axis, ceil_div, points
from lanewise.targets.simt.expressions import ctype
from lanewise.targets.simt.kernel import GridLaunch, KernelSource, fill
from lanewise.targets.simt.patch import Patch
from lanewise.targets.simt.space import GridSpace, Nest, PatchStore

_LEAST_EXTENT = 16  # below this, a tile is mostly empty and the cache does as well
_MOST_STAGED = 3  # tiles that fit the 32 KiB of shared memory that every device has
_BANK_BYTES = 4

_TRANSPOSE = """\
enum { SIDE = $side, ROWS = THREADS / SIDE };
$tiles
$locate
const uidx top = $tile_y * SIDE, left = $tile_x * SIDE;
const u32 fast = thread % SIDE;
// Reads are clamped to the edge, not skipped, so that they can all be in flight together.
UNROLL for (int row = 0; row < SIDE / ROWS; row++) {
    const u32 slow = row * ROWS + thread / SIDE;
    const uidx i0 = min(top + fast, args.height - 1), i1 = min(left + slow, args.width - 1);
    $stage
}
BARRIER;
UNROLL for (int row = 0; row < SIDE / ROWS; row++) {
    const u32 slow = row * ROWS + thread / SIDE;
    const uidx i0 = top + slow, i1 = left + fast;
    if (i0 < args.height && i1 < args.width) {
        $write
    }
}"""


def plan_transpose(
    space: GridSpace, axes: Sequence[Axis], writes: Sequence[PatchStore]
) -> GridLaunch | None:
    """None unless an input is dense along an outer axis and scattered along the innermost."""
    *outer, inner = axes
    scattered = [
        node
        for node in loads(value for _, value in writes)
        if not node.args and abs(inner.strides[node.attr]) >= _LEAST_EXTENT * node.dtype.size
    ]
    for level, across in enumerate(outer):
        staged = [node for node in scattered if space.is_run(node.attr, across)]
        if staged and smaller(across.extent, inner.extent) >= _LEAST_EXTENT:
            rest = [*outer[:level], *outer[level + 1 :]]
            return _launch(space, rest, across, inner, staged[:_MOST_STAGED], writes)
    return None


def _launch(
    space: GridSpace,
    rest: list[Axis],
    across: Axis,
    inner: Axis,
    staged: list[Expr],
    writes: Sequence[PatchStore],
) -> GridLaunch:
    roomy = (
        sum(node.dtype.size for node in staged) <= 4 and smaller(across.extent, inner.extent) >= 64
    )
    side = 64 if roomy else 32
    kernel = KernelSource("lanewise_transpose")
    kernel.counts(height=across.extent, width=inner.extent)
    grid = [Axis(ceil_div(axis.extent, side), space.unit().strides) for axis in (across, inner)]
    tiles = Nest(kernel, "tile", [*rest, *grid])
    patch = Patch(kernel, space, [tiles, Nest(kernel, "i", [across, inner])])
    code = patch.compute(staged)
    # Each row is padded by a bank, so that reading a column meets every bank once.
    declarations = [
        f"SHARED {ctype(node.dtype)} staged{order}[SIDE]"
        f"[SIDE + {ceil_div(_BANK_BYTES, node.dtype.size)}];"
        for order, node in enumerate(staged)
    ]
    stage = [f"staged{n}[slow][fast] = {code.names[node]};" for n, node in enumerate(staged)]
    body = fill(
        _TRANSPOSE,
        side=side,
        tiles=declarations,
        locate=tiles.locate("block"),
        tile_y=f"tile{len(rest)}",
        tile_x=f"tile{len(rest) + 1}",
        stage=[*code.before, *stage],
        write=patch.write(
            writes, {node: f"staged{n}[fast][slow]" for n, node in enumerate(staged)}
        ),
    )
    return kernel.launch("map: tiled transpose", points(tiles.axes), body)

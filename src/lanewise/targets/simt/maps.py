"""Kernels that visit each point once: maps, index checks, and the writing step of a scatter."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.core.shapes import Shape
from lanewise.ir.expr import Expr, loads, walk
from lanewise.lower.nest import Axis, alignment_of, ceil_div, floor_power_of_two, points
from lanewise.targets.simt import tuning
from lanewise.targets.simt.kernel import GridLaunch, KernelSource, fill, reporting
from lanewise.targets.simt.patch import Patch
from lanewise.targets.simt.space import SMALL_RANK, GridSpace, Nest, PatchStore, moves, numbers_in
from lanewise.targets.simt.transpose import plan_transpose

_WIDE_LANES = 4  # pixels whose 64-bit steps still fit the registers

# A tile has no bounds checks, so nothing keeps its loads from being issued together.
_TILES = """\
if (block < args.tiles) {
    $tile
} else {
    const uidx point = args.tiled + (block - args.tiles) * THREADS + thread;
    if (point < args.points) {
        $point
    }
}"""

_POINTS = """\
const uidx point = block * THREADS + thread;
if (point < args.points) {
    $point
}"""


def plan_map(
    shape: Shape,
    given: Sequence[PatchStore],
    *,
    fault: Expr | None = None,
    guard: Expr | None = None,
    purpose: str = "map",
) -> GridLaunch:
    """Do the writes wherever `guard` holds, and report whether `fault` holds anywhere."""
    space = GridSpace()
    writes = space.abstract_writes(given)
    fault, guard = (None if root is None else space.abstract([root])[0] for root in (fault, guard))
    steering = [root for place, _ in writes for root in place.args]
    steering += [] if guard is None else [guard]
    values = [*(value for _, value in writes), *([] if fault is None else [fault])]
    read, written = numbers_in(values), [place.attr for place, _ in writes]
    axes = space.padded(space.normal_axes(shape, range(len(shape)), written or read))

    lanes, copies, short = 1, 0, None
    if points(axes) <= tuning.SMALL_POINTS:
        strategy, axes = "small", space.padded(axes, SMALL_RANK)
    else:
        short = None if steering else _short_axis(space, [*written, *read], axes)
        plain = short is None and fault is None and not steering
        if plain and (tiled := plan_transpose(space, axes, writes)):
            return tiled
        axes = [axis for axis in axes if axis is not short]
        width = int(short.extent) if short else 1
        if not moves(steering, axes[-1]):
            lanes = space.lanes([*written, *read], axes[-1], width)
        if short and any(node.dtype.size == 8 for node in walk(values)):
            lanes = min(lanes, _WIDE_LANES)
        if len(axes) > 1:
            lanes = int(alignment_of(lanes, axes[-1].extent))
        strategy = "short axis" if short else "vector" if lanes > 1 else "strided"
        streams = [node.attr for node in loads(values) if all(moves([node], a) for a in axes)]
        in_flight = lanes * width * sum(space.dtypes[each].size for each in streams or written)
        copies = min(
            floor_power_of_two(tuning.MAP_BYTES_IN_FLIGHT // max(in_flight, 1)),
            tuning.MAP_MOST_COPIES,
        )

    kernel = KernelSource("lanewise_map", threads := tuning.THREADS)
    nest = Nest(kernel, "i", axes)

    def code(count: int, first: str, repeats: int) -> list[str]:
        patch = Patch(kernel, space, [nest], Axis(count, axes[-1].strides), short)
        locate = nest.locate(first)
        return patch.write(writes, fault=fault, guard=guard, locate=locate, copies=repeats)

    tiles = tiled_points = 0
    if copies:
        tiles = points(axes) // (threads * lanes * copies)
        tiled_points = tiles * threads * lanes * copies
        kernel.counts(tiles=tiles, tiled=tiled_points)
        first = f"((block * {copies} + u) * THREADS + thread) * {lanes}"
        body = fill(_TILES, tile=code(lanes, first, copies), point=code(1, "point", 1))
    else:
        body = fill(_POINTS, point=code(1, "point", 1))
    kernel.counts(points=points(axes))
    if fault is not None:
        body = "\n".join(["u8 bad = 0;", body, reporting(kernel)])
    blocks = tiles + ceil_div(points(axes) - tiled_points, threads)
    return kernel.launch(f"{purpose}: {strategy}", blocks, body)


def _short_axis(space: GridSpace, numbers: list[int], axes: list[Axis]) -> Axis | None:
    """An axis such as an image's channels, which a thread should handle whole."""
    if len(axes) == 1:
        return None
    *outer, inner = axes
    lanes = space.lanes(numbers, inner)
    if space.interleaves(numbers, outer[-1], inner) and inner.extent % lanes:
        return inner
    return next((axis for axis in outer if space.interleaves(numbers, inner, axis)), None)

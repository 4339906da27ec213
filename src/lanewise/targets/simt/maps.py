"""Kernels that visit each point once: maps, index checks, and the writing step of a scatter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.core.shapes import Shape
from lanewise.ir.expr import Expr, loads, walk
from lanewise.lower.nest import Axis, alignment_of, ceil_div, floor_power_of_two, points
from lanewise.targets.simt import tuning
from lanewise.targets.simt.kernel import GridLaunch, KernelSource, fill, reporting
from lanewise.targets.simt.patch import Flight, Patch
from lanewise.targets.simt.space import SMALL_RANK, GridSpace, Nest, PatchStore, moves, numbers_in
from lanewise.targets.simt.transpose import plan_transpose

_WIDE_LANES = 4  # pixels whose 64-bit steps still fit the registers

_TILES = """\
if (block < args.tiles) {
    $tile
} else {
    uidx point = args.tiled + (block - args.tiles) * THREADS + thread;
    bool live = point < args.points;
    $seams
    if (live) {
        $point
    }
}"""

# Vectors follow the results' memory, so at an odd width some straddle two rows. The tiles skip
# those, and the threads after the last point take them, a point each.
_SEAMS = """\
if (!live) {
    const uidx seat = point - args.points, seam = (seat / $lanes + 1) * args.width;
    point = seam - seam % $lanes + seat % $lanes;
    live = seam % $lanes && point < args.tiled;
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

    kernel = KernelSource("lanewise_map", tuning.THREADS)
    if points(axes) <= tuning.SMALL_POINTS:
        nest = Nest(kernel, "i", space.padded(axes, SMALL_RANK))
        work = _Work(kernel, space, nest, None, writes, fault, guard)
        strategy, (blocks, body) = "small", work.by_points()
    else:
        short = None if steering else _short_axis(space, [*written, *read], axes)
        plain = short is None and fault is None and not steering
        if plain and (tiled := plan_transpose(space, axes, writes)):
            return tiled
        axes = [axis for axis in axes if axis is not short]
        width = int(short.extent) if short else 1
        nest, lanes = Nest(kernel, "i", axes, space.in_order(axes, width)), 1
        if not moves(steering, axes[-1]):
            lanes = space.lanes([*written, *read], axes[-1], width)
        if short and any(node.dtype.size == 8 for node in walk(values)):
            lanes = min(lanes, _WIDE_LANES)
        is_long = axes[-1].extent >= tuning.RAGGED_VECTORS * lanes
        if len(axes) > 1 and not (is_long and nest.in_order.keys() >= set(written)):
            lanes = int(alignment_of(lanes, axes[-1].extent))
        strategy = "short axis" if short else "vector" if lanes > 1 else "strided"
        blocks, body = _Work(kernel, space, nest, short, writes, fault, guard).by_tiles(lanes)
    kernel.counts(points=points(axes))
    if fault is not None:
        body = "\n".join(["u8 bad = 0;", body, reporting(kernel)])
    return kernel.launch(f"{purpose}: {strategy}", blocks, body)


class _Work(NamedTuple):
    """Its methods give the blocks and the body of the kernel."""

    kernel: KernelSource
    space: GridSpace
    nest: Nest
    short: Axis | None
    writes: Sequence[PatchStore]
    fault: Expr | None
    guard: Expr | None

    def by_points(self) -> tuple[int, str]:
        blocks = ceil_div(points(self.nest.axes), self.kernel.threads)
        return blocks, fill(_POINTS, point=self._point())

    def by_tiles(self, lanes: int) -> tuple[int, str]:
        kernel, space, nest, short, writes, fault, _ = self
        (*outer, (width, strides)), total = nest.axes, points(nest.axes)
        is_ragged = bool(outer) and width % lanes != 0
        patch = Patch(
            kernel, space, [nest], Axis(lanes, strides), short, is_ragged=is_ragged, may_shift=True
        )
        values = [*(value for _, value in writes), *([] if fault is None else [fault])]
        moved = values if loads(values) else [place for place, _ in writes]
        stored = lanes * int(short.extent if short else 1) * sum(x.dtype.size for x, _ in writes)
        room = floor_power_of_two(tuning.MAP_RESULT_BYTES // max(stored, 1))
        copies = min(patch.copies_for(moved), room)
        tiles = total // (kernel.threads * lanes * copies)
        tiled = tiles * kernel.threads * lanes * copies
        kernel.counts(tiles=tiles, tiled=tiled)
        singles, seams, condition = total - tiled, "", ""
        if is_ragged:
            singles += points(outer) * lanes
            seams, condition = fill(_SEAMS, lanes=lanes), f"i{len(outer)} + {lanes} <= args.width"
            kernel.counts(width=width)
            kernel.reaches(total + (kernel.threads + 1) * width)
        first = f"((block * {copies} + u) * THREADS + thread) * {lanes}"
        tile = self._write(patch, Flight(nest, first, copies, condition=condition))
        body = fill(_TILES, tile=tile, seams=seams, point=self._point())
        return tiles + ceil_div(singles, kernel.threads), body

    def _point(self) -> list[str]:
        patch = Patch(self.kernel, self.space, [self.nest], None, self.short)
        return self._write(patch, Flight(self.nest, "point"))

    def _write(self, patch: Patch, flight: Flight) -> list[str]:
        return patch.write(self.writes, fault=self.fault, guard=self.guard, flight=flight)


def _short_axis(space: GridSpace, numbers: list[int], axes: list[Axis]) -> Axis | None:
    """An axis such as an image's channels, which a thread should handle whole."""
    if len(axes) == 1:
        return None
    *outer, inner = axes
    lanes = space.lanes(numbers, inner)
    if space.interleaves(numbers, outer[-1], inner) and inner.extent % lanes:
        return inner
    return next((axis for axis in outer if space.interleaves(numbers, inner, axis)), None)

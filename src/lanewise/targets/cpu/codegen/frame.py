"""Evaluates expressions over one tile."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from lanewise.core.dtypes import BOOL, INT64, UINT8, DType
from lanewise.ir.expr import Expr, has_access, loads, walk
from lanewise.jit.expressions import Bound, evaluate
from lanewise.jit.host import LINE
from lanewise.jit.values import Register, joined
from lanewise.targets.cpu.codegen.kernel import Cursor, Kernel, Steps
from lanewise.targets.cpu.codegen.tiles import Placed, Tile, of_parts


class Write(NamedTuple):
    """A Store whose target is an operand's number."""

    operand: int
    value: Expr


def independent_of(roots: Iterable[Expr], moves: Callable[[int], bool]) -> list[Expr]:
    """The nodes that use no variable, and no operand that `moves`."""
    still: dict[Expr, None] = {}
    for node in walk(roots):
        varies = node.op == "var" or (has_access(node) and moves(node.attr))
        if not varies and all(arg in still for arg in node.args):
            still[node] = None
    return list(still)


class Frame:
    """A tile at a cursor. `strides` has the main axis's, then each short axis's."""

    def __init__(
        self,
        k: Kernel,
        tile: Tile,
        cursor: Cursor,
        strides: Sequence[Steps],
        known: Sequence[Bound] | None = None,
    ) -> None:
        self._k, self.tile, self.cursor, self._strides = k, tile, cursor, strides
        self.numbers = range(len(tile.pieces))
        self.known = [dict(known[number]) if known else {} for number in self.numbers]
        self._placed: dict[tuple[int, str], Placed] = {}

    def hoisted(self, roots: Iterable[Expr]) -> list[Bound]:
        """Evaluate now what does not change along the main axis, for the frames that follow."""
        main = self._strides[0]
        still = independent_of(roots, lambda operand: not _is_zero(main[operand]))
        return [dict(zip(still, self.values(still, n), strict=True)) for n in self.numbers]

    def with_indices(self, roots: Iterable[Expr]) -> Frame:
        """This frame, having read the indices that are the same along the main axis."""
        self.hoisted(index for node in loads(roots) for index in node.args)
        return self

    def values(
        self, roots: Iterable[Expr], number: int = 0, bound: Bound | None = None
    ) -> list[Register]:
        known = self.known[number]
        known.update(bound or {})
        return evaluate(self._k, roots, known, lambda node, args: self._access(node, args, number))

    def _place(self, operand: int, dtype: DType, origin: Register | None = None) -> Placed:
        origin = self.cursor[operand] if origin is None else origin
        if (operand, origin.name) not in self._placed:
            strides = [axis[operand] for axis in self._strides]
            tile, stored = self.tile, UINT8 if dtype is BOOL else dtype.part
            if dtype.is_complex:
                tile, strides = of_parts(tile), [*strides, stored.size]
            self._placed[operand, origin.name] = Placed(tile, origin, strides, stored)
        return self._placed[operand, origin.name]

    def _jump(self, node: Expr, indices: list[Register]) -> Register:
        k, jumps = self._k, self._k.operands.jumps[node.attr]
        return sum((x * k.number(jumps[i]) for i, x in enumerate(indices)), k.value(0))

    def _access(self, node: Expr, indices: list[Register], number: int) -> Register:
        operand, k, points = node.attr, self._k, self.tile.pieces[number]
        if node.op == "position":
            position: Register = self.cursor[operand].convert(INT64)
            for axis, steps in enumerate(self._strides):
                if not _is_zero(steps[operand]):
                    position += k.vector([point[axis] for point in points]) * steps[operand]
            return position
        jump = self._jump(node, indices)
        if jump.lanes > 1:
            placed = self._place(operand, node.dtype)
            points = [(*point, 0) for point in points] if node.dtype.is_complex else points
            addresses = (placed.address(point) + jump.lane(i) for i, point in enumerate(points))
            parts = node.dtype.size // placed.dtype.size
            value = joined([address.load(placed.dtype, parts) for address in addresses])
        else:
            origin = self.cursor[operand] + jump if indices else None
            value = self._place(operand, node.dtype, origin).read(number)
        return value.ne(0) if node.dtype is BOOL else value

    def prefetch(self, roots: Iterable[Expr], ends_too: bool = False) -> None:
        """Ask for the lines of the loads that are dense along the main axis.

        It reads nothing, so the tile need not exist, and leaves out loads with unknown indices.
        A tile that does not start on a line ends in one more, which `ends_too` asks for.
        """
        known = self.known[0]
        for node in loads(roots):
            if all(index in known for index in node.args):
                jump = self._jump(node, [known[index] for index in node.args])
                self._prefetch(node.attr, jump, ends_too)

    def _prefetch(self, operand: int, shift: Register, ends_too: bool = False) -> None:
        step = self._strides[0][operand]
        if isinstance(step, int) and shift.lanes == 1:
            length = abs(step) * self.tile.steps
            offsets = list(range(0, length, LINE))
            if ends_too and length != 1:  # A value for the whole tile has no length.
                offsets.append(max(length - 1, 0))
            for offset in offsets:
                (self.cursor[operand] + shift + (offset if step > 0 else -offset)).prefetch()

    def read_ahead(self, operands: Iterable[int]) -> None:
        """Prefetch a tile's worth of each operand, at the distance that the launch gives it."""
        for operand in operands:
            self._prefetch(operand, self._k.number(self._k.operands.leads[operand]))

    def store(
        self,
        writes: Sequence[Write],
        bound: Bound | None = None,
        streaming: bool = False,
        only: Register | None = None,
    ) -> None:
        """Write every piece. Lanes where `only` is false keep what memory holds."""
        stores = []
        for number in self.numbers:
            values = self.values([write.value for write in writes], number, bound)
            for (operand, node), value in zip(writes, values, strict=True):
                placed, mask = self._place(operand, node.dtype), only
                stored = value.convert(UINT8) if value.dtype is BOOL else value
                if node.dtype.is_complex:
                    lanes = range(2 * self.tile.lanes)
                    stored = stored.shuffle([lane % stored.lanes for lane in lanes])
                    mask = None if only is None else only.shuffle([lane // 2 for lane in lanes])
                kept = stored if mask is None else mask.select(stored, placed.read(number))
                stores += placed.stores(number, kept)
        alignment = min([self._k.host.vector_bytes, *(v.lanes * v.dtype.size for _, v in stores)])
        if not (stores and streaming and alignment >= 16):
            for address, value in stores:
                address.store(value)
            return
        bits = reduce(operator.or_, (address.convert(INT64) for address, _ in stores))
        with self._k.when((bits & (alignment - 1)).eq(0)) as otherwise:
            for address, value in stores:
                address.stream(value, alignment)
            otherwise()
            for address, value in stores:
                address.store(value)


def _is_zero(stride: Register | int) -> bool:
    return isinstance(stride, int) and stride == 0

"""A loop's index space: its operands, how they move along each axis, and the C that finds them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from lanewise.core.dtypes import DType
from lanewise.core.shapes import dense_strides
from lanewise.ir.expr import Access, Buffer, Expr, load, loads
from lanewise.ir.loops import Store
from lanewise.lower.nest import Axis, points
from lanewise.lower.operands import Operands
from lanewise.targets.simt.kernel import VECTOR_BYTES, KernelSource

SMALL_RANK = 4  # of the general kernels for small work
SHORT_EXTENT = 4  # axes up to this long are compiled in


class PatchStore(NamedTuple):
    """A store whose place is spelt as the load that would read it back, so it too can jump."""

    place: Expr
    value: Expr


def writes_of(stores: Iterable[Store]) -> list[PatchStore]:
    return [PatchStore(load(target, value.dtype), value) for target, value in stores]


def dense(buffer: Buffer, dtype: DType, rank: int = 1, first: int = 0) -> Expr:
    """Element `first + i` of a buffer, at each point whose first coordinate is `i`."""
    return load(Access(buffer, first * dtype.size, (dtype.size, *[0] * (rank - 1))), dtype)


class GridSpace(Operands):
    def __init__(self) -> None:
        super().__init__()
        self.written: set[Buffer | None] = set()

    def abstract_writes(self, writes: Iterable[PatchStore]) -> list[PatchStore]:
        numbered = [PatchStore(*self.abstract(write)) for write in writes]
        self.written.update(self.accesses[place.attr].buffer for place, _ in numbered)
        return numbered

    def along(self, number: int, extent: int) -> Axis:
        """An axis of the loop, which unlike those of `axes` may have a single step."""
        return Axis(extent, tuple(access.strides[number] for access in self.accesses))

    def padded(self, axes: Sequence[Axis], rank: int = 1) -> list[Axis]:
        return [*[self.unit()] * (rank - len(axes)), *axes]

    def is_run(self, number: int, axis: Axis, elements: int = 1) -> bool:
        """Whether a step along `axis` moves the operand by just so many elements, either way."""
        return abs(axis.strides[number]) == elements * self.dtypes[number].size

    def interleaves(self, numbers: Iterable[int], outer: Axis, short: Axis) -> bool:
        """Whether some operand is dense over the two axes, as pixels are over their channels."""
        return short.extent <= SHORT_EXTENT and any(
            self.is_run(number, short) and self.is_run(number, outer, short.extent)
            for number in numbers
        )

    def in_order(self, axes: Sequence[Axis], elements: int = 1) -> dict[int, int]:
        """The operands in which the points of `axes` lie end to end, and the bytes of a point."""
        found, shape = {}, tuple(axis.extent for axis in axes)
        for number, dtype in enumerate(self.dtypes):
            step = elements * dtype.size
            if tuple(axis.strides[number] for axis in axes) == dense_strides(shape, step):
                found[number] = step
        return found

    def widest(self, numbers: Iterable[int], axis: Axis) -> int:
        return max((self.dtypes[each].size for each in numbers if axis.strides[each]), default=1)

    def lanes(self, numbers: Sequence[int], axis: Axis, elements: int = 1) -> int:
        """The steps along `axis` that fill the widest operand's vector, if any operand is dense."""
        vectors = any(self.is_run(number, axis, elements) for number in numbers)
        return VECTOR_BYTES // self.widest(numbers, axis) if vectors else 1


def numbers_in(roots: Iterable[Expr]) -> list[int]:
    """The operands that abstract expressions load."""
    return list(dict.fromkeys(node.attr for node in loads(roots)))


def moves(roots: Iterable[Expr], axis: Axis) -> bool:
    return any(axis.strides[number] for number in numbers_in(roots))


class Nest:
    """Axes whose coordinates are the C variables `name0`, `name1` and so on.

    The operands that are `in_order` go by a point's number, and need no coordinates.
    """

    def __init__(
        self,
        kernel: KernelSource,
        name: str,
        axes: Sequence[Axis],
        in_order: Mapping[int, int] | None = None,
    ) -> None:
        self.kernel, self.name, self.axes, self.in_order = kernel, name, axes, in_order or {}
        kernel.reaches(points(axes))

    def locate(self, index: str) -> list[str]:
        """Declare the coordinates of the point with this row-major number."""
        lines = [f"const uidx {self.name}_point = {index};"] if self.in_order else []
        for level in range(len(self.axes) - 1, 0, -1):
            coordinate = f"{self.name}{level}"
            extent = self.kernel.constant(f"{coordinate}_size", "Divisor", self.axes[level].extent)
            lines += [
                f"const uidx {coordinate}_over = divide({index}, {extent});",
                f"const uidx {coordinate} = {index} - {coordinate}_over * {extent}.value;",
            ]
            index = f"{coordinate}_over"
        return [*lines, f"const uidx {self.name}0 = {index};"]

    def offset(self, number: int) -> str:
        self.kernel.reaches(sum(abs(axis.strides[number]) * axis.extent for axis in self.axes))
        if number in self.in_order:
            return f"(sidx){self.name}_point * {self.in_order[number]}"
        terms = [
            f"(sidx){self.name}{level} * "
            + self.kernel.constant(f"{self.name}{level}_by{number}", "sidx", axis.strides[number])
            for level, axis in enumerate(self.axes)
        ]
        return f"({' + '.join(terms)})"

"""Parts a loop's expressions into structure, which decides the code, and run-time operands."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lanewise.core.dtypes import DType
from lanewise.core.shapes import Shape
from lanewise.ir.expr import Access, Expr, Scalar, has_access, rewrite
from lanewise.lower.nest import Axis, normalise, unit_axis


class Operands:
    """What every target's planner starts from: the accesses and scalars of one index space,
    numbered in order of appearance."""

    def __init__(self) -> None:
        self.accesses: list[Access] = []
        self.dtypes: list[DType] = []
        self.scalars: list[Scalar] = []
        self._numbers: dict[Scalar, int] = {}

    def add(self, access: Access, dtype: DType) -> int:
        # A search, since hashing would pin the access's Sizes.
        for number, known in enumerate(zip(self.dtypes, self.accesses, strict=True)):
            if known == (dtype, access):
                return number
        self.accesses.append(access)
        self.dtypes.append(dtype)
        return len(self.accesses) - 1

    def axes(self, shape: Shape, chosen: Iterable[int]) -> list[Axis]:
        """The chosen axes that have more than one step."""
        moving = (axis for axis in chosen if shape[axis] != 1)
        return [Axis(shape[n], tuple(each.strides[n] for each in self.accesses)) for n in moving]

    def normal_axes(
        self, shape: Shape, chosen: Iterable[int], leaders: Sequence[int]
    ) -> list[Axis]:
        return normalise(self.axes(shape, chosen), leaders)

    def unit(self) -> Axis:
        return unit_axis(len(self.accesses))

    def abstract(self, roots: Sequence[Expr]) -> tuple[Expr, ...]:
        """The expressions with each Access and Scalar replaced by its number."""
        return rewrite(roots, self._numbered)

    def _numbered(self, node: Expr) -> Expr:
        if has_access(node):
            return Expr(node.op, node.dtype, node.args, self.add(node.attr, node.dtype))
        if node.op == "scalar":
            number = self._numbers.setdefault(node.attr, len(self.scalars))
            if number == len(self.scalars):
                self.scalars.append(node.attr)
            return Expr(node.op, node.dtype, attr=number)
        return node

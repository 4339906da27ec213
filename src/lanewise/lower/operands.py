"""Parts a loop's expressions into structure, which decides the code, and run-time operands."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.core.dtypes import DType
from lanewise.ir.expr import Access, Expr, Scalar, has_access, rewrite


class Operands:
    """Numbers the accesses and scalars of one index space in order of appearance."""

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

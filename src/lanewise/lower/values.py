"""An array as an op's rule sees it: an expression over the points of its shape."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import cast

from lanewise.core.dtypes import FLOAT64, DType
from lanewise.core.errors import InvalidTypeError
from lanewise.core.scalars import Number
from lanewise.core.shapes import Shape, Strides, dense_strides, within_limits
from lanewise.core.sizes import Size, identity
from lanewise.core.slicing import Window, basic_index
from lanewise.ir.expr import Access, Expr, move
from lanewise.lower.scalars import HostValue

STEP_TOKENS = itertools.count()


class Value:
    __slots__ = ("element", "expr", "layout", "shape", "steps")

    def __init__(
        self,
        shape: Shape,
        element: DType,
        expr: Expr,
        layout: Strides | None = None,
        steps: frozenset[int] | None = None,
    ) -> None:
        self.shape = within_limits(shape)
        self.element = element
        self.expr = expr
        # Strides, in any unit, that give the order in which the array would lie in memory.
        self.layout = dense_strides(shape, 1) if layout is None else layout
        # One token for each operand and op folded into `expr`, to bound a kernel's size. Those
        # of an expression that is seen through a view, and so may be repeated, are negative.
        self.steps = frozenset([next(STEP_TOKENS)]) if steps is None else steps

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, key: object) -> Value:
        return self.through(basic_index(self.shape, key))

    def through(self, window: Window) -> Value:
        def seen(access: Access) -> Access:
            offset = access.offset + window.offset(access.strides)
            return access._replace(offset=offset, strides=window.strides(access.strides))

        (expr,) = move([self.expr], seen)
        # Two different views of one expression share no work, so each counts in full.
        parts = window.sources, window.steps or (), window.starts
        name = repr([[None if x is None else identity(x) for x in part] for part in parts])
        sign = -1 if len(self.steps) > 1 else 1
        steps = frozenset(sign * abs(hash((step, name))) for step in self.steps)
        return Value(window.shape, self.element, expr, window.strides(self.layout), steps)

    def permuted(self, axes: Sequence[int]) -> Value:
        return self.through(Window.permuting(self.shape, axes))

    def broadcast_to(self, shape: Shape) -> Value:
        return self if shape == self.shape else self.through(Window.stretching(self.shape, shape))

    def in_c_order(self) -> Value:
        return Value(self.shape, self.element, self.expr, None, self.steps)


Weak = Number | HostValue  # an int may be a Size, and a complex number passes for a float
Operand = Value | Weak


def kind_of(value: Weak) -> type:
    if isinstance(value, HostValue):
        return value.kind
    return int if isinstance(value, Size) else type(value)


def as_number(value: object, argument: str, dtype: DType = FLOAT64) -> Weak:
    """It may be complex only if it is meant for a complex `dtype`."""
    if type(value) not in (bool, int, float, complex, Size, HostValue):
        given = "a traced array" if isinstance(value, Value) else type(value).__name__
        raise InvalidTypeError(f"{argument} must be a number, got {given}")
    if kind_of(cast(Weak, value)) is complex and not dtype.is_complex:
        raise InvalidTypeError(f"{argument} is complex; it must be real")
    return cast(Weak, value)

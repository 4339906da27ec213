"""Python's operators, and the ufunc that NumPy gives each."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Operator(NamedTuple):
    symbol: str
    name: str  # of its special method, without the underscores
    ufunc: np.ufunc
    mirror: str = ""  # of a comparison: the one that its right operand answers with

    @property
    def function(self) -> Callable[..., object]:
        function: Callable[..., object] = getattr(operator, self.method)
        return function

    @property
    def in_place(self) -> Callable[..., object] | None:
        return getattr(operator, f"__i{self.name}__", None)

    @property
    def method(self) -> str:
        return f"__{self.name}__"

    @property
    def reflected(self) -> str:
        return f"__{self.mirror}__" if self.mirror else f"__r{self.name}__"


ARITHMETIC = (
    Operator("+", "add", np.add),
    Operator("-", "sub", np.subtract),
    Operator("*", "mul", np.multiply),
    Operator("/", "truediv", np.divide),
    Operator("//", "floordiv", np.floor_divide),
    Operator("%", "mod", np.remainder),
    Operator("**", "pow", np.power),
    Operator("&", "and", np.bitwise_and),
    Operator("|", "or", np.bitwise_or),
    Operator("^", "xor", np.bitwise_xor),
    Operator("<<", "lshift", np.left_shift),
    Operator(">>", "rshift", np.right_shift),
    Operator("@", "matmul", np.matmul),
)
COMPARISONS = (
    Operator("==", "eq", np.equal, "eq"),
    Operator("!=", "ne", np.not_equal, "ne"),
    Operator("<", "lt", np.less, "gt"),
    Operator("<=", "le", np.less_equal, "ge"),
    Operator(">", "gt", np.greater, "lt"),
    Operator(">=", "ge", np.greater_equal, "le"),
)
UNARY = (
    Operator("-x", "neg", np.negative),
    Operator("+x", "pos", np.positive),
    Operator("~x", "invert", np.invert),
    Operator("abs", "abs", np.absolute),
)
OPERATORS = (*ARITHMETIC, *COMPARISONS, *UNARY)

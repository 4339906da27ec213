"""Python's operators, for Tensor and for traced values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.graph.op import OPS


def _forward(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: OPS[name].call(None, self, other)


def _reflected(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: OPS[name].call(None, other, self)


def _equality(name: str) -> Callable[[Any, Any], Any]:
    # Lets `x == None` and `x in ["a", None]` mean what they do for any other object.
    return lambda self, other: (
        NotImplemented
        if other is None or isinstance(other, str)
        else OPS[name].call(None, self, other)
    )


def _logical(name: str, symbol: str) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        for operand in operands:
            dtype = getattr(operand, "dtype", type(operand).__name__)
            if not str(dtype).endswith("bool"):
                raise InvalidTypeError(
                    f"{symbol} takes bool operands, got {dtype}; lw.{name} tests for non-zero"
                )
        return OPS[name].call(None, *operands)

    return method


class Operators:
    __slots__ = ()
    __array_priority__ = 100.0  # so that `ndarray + self` comes here

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __lt__, __le__ = _forward("less_than"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater_than"), _forward("greater_equal")
    __eq__, __ne__ = _equality("equal"), _equality("not_equal")
    __and__ = __rand__ = _logical("logical_and", "&")
    __or__ = __ror__ = _logical("logical_or", "|")
    __xor__ = __rxor__ = _logical("logical_xor", "^")
    __invert__ = _logical("logical_not", "~")

    def __neg__(self) -> Any:
        return OPS["negative"].call(None, self)

    def __pos__(self) -> Any:
        return OPS["copy"].call(None, self)

    def __abs__(self) -> Any:
        return OPS["abs"].call(None, self)

    def __pow__(self, exponent: Any) -> Any:
        """Only the powers that round once, and so have the same bits everywhere."""
        if type(exponent) not in (int, float) or exponent not in (2, 0.5):
            raise InvalidArgumentError(f"** takes the constant 2 or 0.5, got {exponent!r}")
        base: Any = OPS["multiply"].call(None, self, type(exponent)(1))  # promotes as NumPy does
        return base * base if exponent == 2 else OPS["sqrt"].call(None, base)

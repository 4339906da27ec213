"""Python's operators, for Tensor and for traced values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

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


def _bitwise(name: str, logical: str) -> Callable[..., Any]:
    """Bools go to the logical op, which may have a registered kernel."""

    def method(*operands: Any) -> Any:
        dtypes = (getattr(each, "dtype", type(each).__name__) for each in operands)
        are_bools = all(str(dtype).endswith("bool") for dtype in dtypes)
        return OPS[logical if are_bools else name].call(None, *operands)

    return method


class Operators:
    __slots__ = ()
    __array_priority__ = 100.0  # so that `ndarray + self` comes here

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _reflected("remainder")
    __lshift__, __rlshift__ = _forward("bitwise_left_shift"), _reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _forward("bitwise_right_shift"), _reflected("bitwise_right_shift")
    __rpow__ = _reflected("pow")
    __lt__, __le__ = _forward("less_than"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater_than"), _forward("greater_equal")
    __eq__, __ne__ = _equality("equal"), _equality("not_equal")
    __and__ = __rand__ = _bitwise("bitwise_and", "logical_and")
    __or__ = __ror__ = _bitwise("bitwise_or", "logical_or")
    __xor__ = __rxor__ = _bitwise("bitwise_xor", "logical_xor")
    __invert__ = _bitwise("bitwise_invert", "logical_not")

    def __neg__(self) -> Any:
        return OPS["negative"].call(None, self)

    def __pos__(self) -> Any:
        return OPS["copy"].call(None, self)

    def __abs__(self) -> Any:
        return OPS["abs"].call(None, self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __pow__(self, exponent: Any) -> Any:
        """As in NumPy, the constants 2 and 0.5 give a square and a square root."""
        if type(exponent) not in (int, float) or exponent not in (2, 0.5):
            return OPS["pow"].call(None, self, exponent)
        # This promotes as NumPy does, and keeps both the unit and the sign of a zero.
        base: Any = OPS["subtract"].call(None, self, type(exponent)(0))
        return base * base if exponent == 2 else OPS["sqrt"].call(None, base)

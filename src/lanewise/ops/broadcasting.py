"""What all elementwise rules share: promotion, Python scalars and broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce

from lanewise.core.device import CPU
from lanewise.core.dtypes import (
    DEFAULT_FOR_SCALAR,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    DType,
    promote,
    promote_with_scalar,
)
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.scalars import Number, decode, encode, largest, overflows, vanishes
from lanewise.core.shapes import Shape, broadcast
from lanewise.core.sizes import larger
from lanewise.ir import numerics
from lanewise.ir.expr import Expr
from lanewise.ir.numerics import unpack, working
from lanewise.ir.routines import cost_of, is_costly
from lanewise.lower.lowering import computed, lowering, passed, passed_bits
from lanewise.lower.scalars import NATIVE_FORMS, HostValue, NeedsOwnPlan, encoding, rounding
from lanewise.lower.values import Value, Weak, kind_of
from lanewise.ops.roles import Operand

_LEAST_REPEATS = 16


def common_dtype(operands: Iterable[Operand]) -> DType:
    """NumPy 2 promotion, in which Python scalars are weak."""
    listed = list(operands)
    arrays = [each.element for each in listed if isinstance(each, Value)]
    scalars = [kind_of(each) for each in listed if not isinstance(each, Value)]
    arrays.sort(key=lambda dtype: not dtype.is_inexact)  # float16 holds int8 and uint8, not int16
    start = reduce(promote, arrays) if arrays else DEFAULT_FOR_SCALAR[scalars[0]]
    return reduce(promote_with_scalar, scalars, start)


def floating_dtype(operands: Sequence[Operand]) -> DType:
    """As `common_dtype`, but integers go to the smallest float that holds each."""
    common = common_dtype(operands)
    dtypes = (each.element if isinstance(each, Value) else common for each in operands)
    return common if common.is_inexact else reduce(promote, (promote(x, FLOAT16) for x in dtypes))


def stored_as(operand: Operand, dtype: DType, argument: str = "the scalar") -> Expr:
    if not isinstance(operand, Value):
        return passed(operand, dtype, argument)
    source = operand.element
    stored = numerics.cast(operand.expr, source, dtype)
    converts_half = source.is_float and dtype.is_float and (source is FLOAT16) != (dtype is FLOAT16)
    if converts_half and lowering().device != CPU:  # NVIDIA's conversion drops a NaN's sign
        return numerics.with_sign_bit(stored, operand.expr)
    return stored


def as_floats(operands: Iterable[tuple[Operand, DType]], scaling: bool = False) -> list[Expr]:
    """Operands to compute with, each rounded to its dtype, and all in one working type.

    A finite scalar that would become infinite stays wider, as does a `scaling` one that would
    become zero.
    """
    values = [
        unpack(stored_as(x, dtype), dtype) if isinstance(x, Value) else _scalar(x, dtype, scaling)
        for x, dtype in operands
    ]
    common = reduce(promote, (value.dtype for value in values))
    return [value.convert(common) for value in values]


def _scalar(value: Weak, dtype: DType, scaling: bool) -> Expr:
    if isinstance(value, HostValue):
        return passed_bits(computed(_working_bits, value, dtype, scaling), working(dtype))
    if _is_lost(value, dtype, scaling):
        return passed(*_wider(value, dtype))
    return unpack(passed(value, dtype), dtype)


def _is_lost(value: Number, dtype: DType, scaling: bool) -> bool:
    return overflows(value, dtype) or (scaling and vanishes(value, dtype))


def _wider(value: Number, dtype: DType) -> tuple[Number, DType]:
    """Beyond the wider type's range, its own limits give the same results."""
    if dtype is FLOAT64:
        raise InvalidArgumentError("a scalar is too large for float64")
    wide, sign = FLOAT32 if dtype is FLOAT16 else FLOAT64, -1 if value < 0 else 1
    if overflows(value, wide):
        return sign * largest(wide), wide
    return sign / largest(wide) if vanishes(value, wide) else value, wide


def _working_bits(value: Number, dtype: DType, scaling: bool) -> int:
    if not _is_lost(value, dtype, scaling):
        return encode(decode(encode(value, dtype), dtype), working(dtype))
    kept, wide = _wider(value, dtype)
    if wide is not working(dtype):
        raise NeedsOwnPlan
    return encode(kept, wide)


NATIVE_FORMS[_working_bits] = lambda x, dtype, _: encoding(rounding(x, dtype), working(dtype))


def combine(
    operands: Mapping[str, Operand], dtype: DType | None, compute: Callable[..., Expr]
) -> Value:
    """`compute` of the operands, once the arrays among them have been broadcast together.

    With no `dtype`, the result has its expression's.
    """
    shape = broadcast({name: x.shape for name, x in operands.items() if isinstance(x, Value)})
    spread = [_spread(x, shape) if isinstance(x, Value) else x for x in operands.values()]
    arrays = [x for x in spread if isinstance(x, Value)]
    expr = compute(*spread)
    return lowering().result(shape, dtype or expr.dtype, expr, *arrays)


def _is_much_repeated(x: Value, shape: Shape) -> bool:
    """Whether a few steps, or loads of scattered elements, are worth saving."""
    if not lowering().stores_freely or math.prod(shape) < larger(_LEAST_REPEATS * x.size, 1 << 12):
        return False
    is_scattered = x.expr.op == "load" and abs(x.expr.attr.strides[-1]) > x.element.size
    return x.shape[-1] >= _LEAST_REPEATS and (is_scattered or cost_of([x.expr]) > 3)


def _spread(x: Value, shape: Shape) -> Value:
    """A costly row is worked out once, and not again for each row that it meets."""
    if x.shape == shape:
        return x
    x = lowering().shortened(x)
    is_a_row = x.ndim and x.shape[-1] != 1 and x.size < math.prod(shape)
    if is_a_row and (is_costly([x.expr]) or _is_much_repeated(x, shape)):
        x = lowering().stored(x)
    return x.broadcast_to(shape)

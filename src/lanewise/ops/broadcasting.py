"""What all elementwise rules share: promotion, Python scalars and broadcasting."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import reduce

from lanewise.core.dtypes import DEFAULT_FOR_SCALAR, DType, promote, promote_with_scalar
from lanewise.core.shapes import broadcast
from lanewise.ir import numerics
from lanewise.ir.expr import Expr
from lanewise.lower.lowering import lowering, passed
from lanewise.lower.values import Value, kind_of
from lanewise.ops.declaration import (
    Operand,
)


def common_dtype(operands: Iterable[Operand]) -> DType:
    """NumPy 2 promotion, in which Python scalars are weak."""
    listed = list(operands)
    arrays = [each.element for each in listed if isinstance(each, Value)]
    scalars = [kind_of(each) for each in listed if not isinstance(each, Value)]
    arrays.sort(key=lambda dtype: not dtype.is_float)  # float16 holds int8 and uint8, not int16
    start = reduce(promote, arrays) if arrays else DEFAULT_FOR_SCALAR[scalars[0]]
    return reduce(promote_with_scalar, scalars, start)


def stored_as(operand: Operand, dtype: DType, argument: str = "the scalar") -> Expr:
    if isinstance(operand, Value):
        return numerics.cast(operand.expr, operand.element, dtype)
    return passed(operand, dtype, argument)


def combine(operands: Mapping[str, Operand], dtype: DType, compute: Callable[..., Expr]) -> Value:
    """`compute` of the operands, once the arrays among them have been broadcast together."""
    shape = broadcast({name: x.shape for name, x in operands.items() if isinstance(x, Value)})
    spread = [x.broadcast_to(shape) if isinstance(x, Value) else x for x in operands.values()]
    arrays = [x for x in spread if isinstance(x, Value)]
    return lowering().result(shape, dtype, compute(*spread), *arrays)

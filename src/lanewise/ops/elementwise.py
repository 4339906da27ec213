"""Arithmetic, logic, selection and casts, with broadcasting and NumPy 2 promotion.

Each record carries its gradient rule (see `ops.gradients`). At kinks and ties they are PyTorch's.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from lanewise.core.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, DType, as_dtype, promote
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.engine.dispatch import define
from lanewise.engine.op import Op
from lanewise.engine.traced import Operand, Traced, Weak, as_number, computed, passed
from lanewise.ir import numerics
from lanewise.ir.expr import Expr, select
from lanewise.ir.numerics import pack, unpack
from lanewise.ops.broadcasting import combine, common_dtype, stored_as

Gradients = tuple[Any, ...]


def _elementwise(
    name: str,
    compute: Callable[..., Expr],
    operands: tuple[str, ...] = ("x", "y"),
    *,
    computes_in: Callable[[DType], DType] = lambda dtype: dtype,
    predicate: bool = False,
    on_half_bits: Callable[[Expr], Expr] | None = None,
    gradient: Callable[..., Gradients] | None = None,
) -> Op:
    """An op that brings its operands to one dtype and applies `compute` to their values."""

    def rule(*given: Operand) -> Traced:
        dtype = computes_in(common_dtype(given))

        def element(*spread: Operand) -> Expr:
            stored = [stored_as(x, dtype, name) for x, name in zip(spread, operands, strict=True)]
            if on_half_bits and dtype.is_half:
                return on_half_bits(*stored)
            value = compute(*(unpack(each, dtype) for each in stored))
            return value if predicate else pack(value, dtype)

        named = dict(zip(operands, given, strict=True))
        return combine(named, BOOL if predicate else dtype, element)

    return define(Op(name, rule, operands, weak_scalars=True, gradient=gradient))


def _not_bool(dtype: DType) -> DType:
    if dtype is BOOL:
        raise InvalidTypeError("the dtype is bool; cast to a number, or use the logical ops")
    return dtype


def _as_float64(dtype: DType) -> DType:
    return dtype if dtype.is_float else FLOAT64


def _as_smallest_float(dtype: DType) -> DType:
    return dtype if dtype.is_float else promote(dtype, FLOAT16)


def _plus(x: Expr, y: Expr) -> Expr:
    return x | y if x.dtype is BOOL else x + y


def _magnitude(x: Expr) -> Expr:
    if x.dtype.is_float:
        return abs(x)
    return select(x < 0, -x, x) if x.dtype.kind == "i" else x


def widened(g: Any) -> Any:
    """Half floats in float32, so that a gradient rule of several steps rounds once."""
    return cast(g, FLOAT32) if isinstance(g, Traced) and g.element.is_half else g


def _quotient_gradient(g: Traced, result: Traced, x: Any, y: Any) -> Gradients:
    over_y = widened(g) / y
    if result.element.is_half:  # which may have overflowed where the gradient does not
        result = widened(x) / widened(y)
    return over_y, -over_y * result


def _to_the_greater(g: Traced, result: Traced, x: Any, y: Any) -> Gradients:
    share = where(x == y, g * 0.5, g)
    return where(x < y, 0, share), where(y < x, 0, share)


_X = ("x",)
ADD = _elementwise("add", _plus, gradient=lambda g, *_: (g, g))
SUBTRACT = _elementwise(
    "subtract", operator.sub, computes_in=_not_bool, gradient=lambda g, *_: (g, -g)
)
MULTIPLY = _elementwise(
    "multiply",
    lambda x, y: x & y if x.dtype is BOOL else x * y,
    gradient=lambda g, _, x, y: (widened(g) * y, widened(g) * x),
)
DIVIDE = _elementwise(
    "divide", operator.truediv, computes_in=_as_float64, gradient=_quotient_gradient
)
NEGATIVE = _elementwise(
    "negative",
    operator.neg,
    _X,
    computes_in=_not_bool,
    on_half_bits=lambda bits: bits ^ 0x8000,
    gradient=lambda g, *_: (-g,),
)
ABS = _elementwise(
    "abs",
    _magnitude,
    _X,
    on_half_bits=lambda bits: bits & 0x7FFF,
    gradient=lambda g, _, x: (where(x > 0, g, where(x < 0, -g, 0)),),
)
SQRT = _elementwise(
    "sqrt",
    Expr.sqrt,
    _X,
    computes_in=_as_smallest_float,
    gradient=lambda g, root, _: (g / (widened(root) * 2),),
)
MINIMUM = _elementwise(
    "minimum", numerics.minimum, gradient=lambda *args: _to_the_greater(*args)[::-1]
)
MAXIMUM = _elementwise("maximum", numerics.maximum, gradient=_to_the_greater)
LOGICAL_AND = _elementwise("logical_and", operator.and_, computes_in=lambda _: BOOL)
LOGICAL_OR = _elementwise("logical_or", operator.or_, computes_in=lambda _: BOOL)
LOGICAL_XOR = _elementwise("logical_xor", operator.xor, computes_in=lambda _: BOOL)
LOGICAL_NOT = _elementwise("logical_not", operator.invert, _X, computes_in=lambda _: BOOL)
ISNAN = _elementwise("isnan", numerics.is_nan, _X, predicate=True)
ISINF = _elementwise("isinf", numerics.is_inf, _X, predicate=True)
ISFINITE = _elementwise("isfinite", numerics.is_finite, _X, predicate=True)


def add(x: Any, y: Any, *, out: Any = None) -> Any:
    """`x + y`. Integers wrap, and bools give `x or y`."""
    return ADD.call(out, x, y)


def subtract(x: Any, y: Any, *, out: Any = None) -> Any:
    """`x - y`. Integers wrap."""
    return SUBTRACT.call(out, x, y)


def multiply(x: Any, y: Any, *, out: Any = None) -> Any:
    """`x * y`. Integers wrap, and bools give `x and y`."""
    return MULTIPLY.call(out, x, y)


def divide(x: Any, y: Any, *, out: Any = None) -> Any:
    """`x / y`, in float64 for integers. Division by zero gives an infinity or NaN."""
    return DIVIDE.call(out, x, y)


def negative(x: Any, *, out: Any = None) -> Any:
    """`-x`. Integers wrap."""
    return NEGATIVE.call(out, x)


def absolute(x: Any, *, out: Any = None) -> Any:
    """The magnitude of `x`. The least signed integer stays as it is."""
    return ABS.call(out, x)


def sqrt(x: Any, *, out: Any = None) -> Any:
    """The correctly rounded square root, and NaN below zero."""
    return SQRT.call(out, x)


def minimum(x: Any, y: Any, *, out: Any = None) -> Any:
    """The lesser of each pair. NaN wins, and -0.0 is below 0.0."""
    return MINIMUM.call(out, x, y)


def maximum(x: Any, y: Any, *, out: Any = None) -> Any:
    """The greater of each pair. NaN wins, and 0.0 is above -0.0."""
    return MAXIMUM.call(out, x, y)


def logical_and(x: Any, y: Any, *, out: Any = None) -> Any:
    """Whether both are non-zero."""
    return LOGICAL_AND.call(out, x, y)


def logical_or(x: Any, y: Any, *, out: Any = None) -> Any:
    """Whether either is non-zero."""
    return LOGICAL_OR.call(out, x, y)


def logical_xor(x: Any, y: Any, *, out: Any = None) -> Any:
    """Whether exactly one is non-zero."""
    return LOGICAL_XOR.call(out, x, y)


def logical_not(x: Any, *, out: Any = None) -> Any:
    """Whether `x` is zero."""
    return LOGICAL_NOT.call(out, x)


def isnan(x: Any, *, out: Any = None) -> Any:
    """Whether `x` is NaN."""
    return ISNAN.call(out, x)


def isinf(x: Any, *, out: Any = None) -> Any:
    """Whether `x` is an infinity of either sign."""
    return ISINF.call(out, x)


def isfinite(x: Any, *, out: Any = None) -> Any:
    """Whether `x` is neither NaN nor infinite."""
    return ISFINITE.call(out, x)


def _where(condition: Operand, x: Operand, y: Operand) -> Traced:
    dtype = common_dtype([x, y])
    return combine(
        {"condition": condition, "x": x, "y": y},
        dtype,
        lambda c, a, b: select(
            stored_as(c, BOOL), stored_as(a, dtype, "x"), stored_as(b, dtype, "y")
        ),
    )


def _where_gradient(g: Traced, result: Traced, condition: Any, *_: Any) -> Gradients:
    return None, where(condition, g, 0), where(condition, 0, g)


WHERE = define(
    Op("where", _where, ("condition", "x", "y"), weak_scalars=True, gradient=_where_gradient)
)


def where(condition: Any, x: Any, y: Any, *, out: Any = None) -> Any:
    """`x` where `condition` is non-zero, and `y` elsewhere."""
    return WHERE.call(out, condition, x, y)


def _clip(x: Operand, low: Operand | None, high: Operand | None) -> Traced:
    bounds = {name: b for name, b in (("min", low), ("max", high)) if b is not None}
    dtype = common_dtype([x, *bounds.values()])

    def element(value: Operand, *limits: Operand) -> Expr:
        result = unpack(stored_as(value, dtype, "x"), dtype)
        for name, limit in zip(bounds, limits, strict=True):
            if dtype.is_integer and not isinstance(limit, Traced):
                # A bound beyond the dtype's range on its own side clips nothing.
                limit = computed(
                    *((max, limit, dtype.min) if name == "min" else (min, limit, dtype.max))
                )
            pick = numerics.maximum if name == "min" else numerics.minimum
            result = pick(result, unpack(stored_as(limit, dtype, name), dtype))
        return pack(result, dtype)

    return combine({"x": x, **bounds}, dtype, element)


def _clip_gradient(g: Traced, result: Traced, x: Any, low: Any, high: Any) -> Gradients:
    # The first of the three that equals the result takes the gradient. NaN equals none.
    takes_x = result == x if low is None else (result == x) & (result >= low)  # bounds may cross
    gradients, left = [where(takes_x, g, 0)], where(takes_x, 0, g)
    for bound in (low, high):
        gradients.append(None if bound is None else where(result == bound, left, 0))
        left = left if bound is None else where(result == bound, 0, left)
    return tuple(gradients)


CLIP = define(
    Op(
        "clip",
        _clip,
        ("x", "min", "max"),
        optional=("min", "max"),
        weak_scalars=True,
        gradient=_clip_gradient,
    )
)


def clip(x: Any, min: Any = None, max: Any = None, *, out: Any = None) -> Any:
    """`minimum(maximum(x, min), max)`, where a bound of None is left out."""
    return CLIP.call(out, x, min, max)


def converted(x: Traced, dtype: Any) -> Traced:
    target = as_dtype(dtype)
    return x.trace.result(x.shape, target, numerics.cast(x.expr, x.element, target), x)


CAST = define(Op("cast", converted, attributes={"dtype": FLOAT32}, gradient=lambda g, *_: (g,)))


def cast(x: Any, dtype: Any, *, out: Any = None) -> Any:
    """A copy in `dtype`, rounded once to nearest even.

    From float to integer it cuts toward zero, saturates, and turns NaN into 0. Integers wrap.
    """
    return CAST.call(out, x, dtype)


def _increment(x: Traced, value: Weak) -> Traced:
    dtype = x.element
    if x.size > 1:
        raise InvalidArgumentError(f"x has shape {x.shape}; it must hold at most one element")
    step = unpack(passed(as_number(value, "value"), dtype, "value"), dtype)
    return x.trace.result(x.shape, dtype, pack(_plus(unpack(x.expr, dtype), step), dtype), x)


INCREMENT = define(
    Op(
        "increment",
        _increment,
        attributes={"value": 1.0},
        run_time_attributes=1,
        gradient=lambda g, *_: (g,),
    )
)


def increment(x: Any, value: Any = 1.0, *, out: Any = None) -> Any:
    """Add `value` to the one element of `x`, in place unless `out` is given.

    `value` is converted straight to the dtype of `x`, integers cutting toward zero.
    """
    return INCREMENT.call(x if out is None else out, x, value)

"""Arithmetic, logic, selection and casts, with broadcasting and NumPy 2 promotion.

At kinks and ties the gradients are PyTorch's.
"""

from __future__ import annotations

import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar, overload

from lanewise.core.device import CPU
from lanewise.core.dtypes import BOOL, FLOAT32, FLOAT64, UNSIGNED, DType, as_dtype
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.core.sizes import larger, smaller
from lanewise.graph.op import OPS, Op
from lanewise.graph.stand_ins import StandIn
from lanewise.ir import complex_functions, complexes, numerics
from lanewise.ir.expr import Expr, by_parts, select
from lanewise.ir.numerics import pack, unpack
from lanewise.lower.lowering import computed, lowering, passed
from lanewise.lower.values import Value, as_number
from lanewise.marks import units
from lanewise.ops.broadcasting import as_floats, combine, common_dtype, floating_dtype, stored_as
from lanewise.ops.declaration import Gradient, Gradients, binary, declare, unary
from lanewise.ops.roles import X_AND_Y, Array, Dtype, Number, Operand, OptionalOperand, OwnUnit
from lanewise.ops.types import A, Binary, Data, DTypeLike, NumberLike, Unary

Compute = Callable[..., Expr]
#: An operand, as a gradient rule is given it.
TracedOperand = StandIn | float
_Given = TypeVar("_Given")


@dataclass(frozen=True)
class elementwise:
    """Declares an op that brings its operands to one dtype, and applies the decorated function
    to their values. That function's name and docstring become the op's."""

    promote: Callable[[DType], DType] = lambda dtype: dtype
    gradient: Gradient | None = None
    predicate: bool = False  # the result is a bool
    #: For floats, from their bits and the sign's mask. A GPU's instructions drop a NaN's sign.
    on_bits: Callable[[Expr, int], Expr] | None = None
    scaling: bool = False  # a scalar operand must not round to zero
    floating: bool = False  # integers go to the smallest float that holds each
    unit: units.UnitRule | None = None
    name: str | None = None
    #: In the place of the decorated function, for complex operands. Without it, they are refused.
    on_complex: Compute | None = None

    @overload
    def __call__(self, compute: Callable[[Expr], Expr]) -> Unary: ...
    @overload
    def __call__(self, compute: Callable[[Expr, Expr], Expr]) -> Binary: ...
    def __call__(self, compute: Compute) -> Unary | Binary:
        operands, rule = X_AND_Y[: compute.__code__.co_argcount], partial(self._rule, compute)
        op = Op(self.name or compute.__name__, rule, operands, self.gradient, unit=self.unit)
        op.takes_complex = self.on_complex is not None or self.promote is _as_bool
        return unary(op, compute) if len(operands) == 1 else binary(op, compute)

    def _rule(self, compute: Compute, *given: Operand) -> Value:
        dtype = floating_dtype(given) if self.floating else self.promote(common_dtype(given))
        named = dict(zip("xy", given, strict=False))
        if dtype.is_complex:
            return _of_complex(typing.cast(Compute, self.on_complex), named, dtype)

        def element(*spread: Operand) -> Expr:
            if self.on_bits and dtype.is_float:
                stored = stored_as(spread[0], dtype)
                bits = stored.bitcast(UNSIGNED[dtype.size])
                return self.on_bits(bits, 1 << (dtype.bits - 1)).bitcast(stored.dtype)
            if dtype.is_float:
                operands = as_floats([(x, dtype) for x in spread], self.scaling)
            else:
                operands = list(map(stored_as, spread, [dtype] * len(spread), named))
            value = compute(*operands)
            return value if self.predicate else pack(value, dtype, _keeps_nans(value, operands))

        return combine(named, BOOL if self.predicate else dtype, element)


def _of_complex(compute: Compute, operands: dict[str, Operand], dtype: DType) -> Value:
    return combine(operands, None, lambda *spread: compute(*(stored_as(x, dtype) for x in spread)))


def in_each_part(compute: Compute) -> Compute:
    return partial(by_parts, compute)


def _keeps_nans(value: Expr, operands: list[Expr]) -> bool:
    """Whether a NaN can only be an operand's or the default one. A GPU's has every bit set."""
    is_one_step = value.op in ("add", "sub", "mul", "div") and set(value.args) <= set(operands)
    return is_one_step and lowering().device == CPU


def not_bool(dtype: DType) -> DType:
    if dtype is BOOL:
        raise InvalidTypeError("the dtype is bool; cast to a number, or use the logical ops")
    return dtype


def _as_float64(dtype: DType) -> DType:
    return dtype if dtype.is_inexact else FLOAT64


def _plus(x: Expr, y: Expr) -> Expr:
    return x | y if x.dtype is BOOL else x + y


def _as_bool(_dtype: DType) -> DType:
    return BOOL


def widened(g: _Given) -> _Given | StandIn:
    """Half floats in float32, so that a gradient rule of several steps rounds once."""
    return cast(g, FLOAT32) if isinstance(g, StandIn) and g.element.is_half else g


@elementwise(gradient=lambda g, *_: (g, g), on_complex=in_each_part(Expr.__add__))
def add(x: Expr, y: Expr) -> Expr:
    """`x + y`. Integers wrap, and bools give `x or y`."""
    return _plus(x, y)


@elementwise(not_bool, gradient=lambda g, *_: (g, -g), on_complex=in_each_part(Expr.__sub__))
def subtract(x: Expr, y: Expr) -> Expr:
    """`x - y`. Integers wrap."""
    return x - y


def _product_gradient(g: StandIn, _: StandIn, x: TracedOperand, y: TracedOperand) -> Gradients:
    return widened(g) * y, widened(g) * x


@elementwise(
    gradient=_product_gradient,
    scaling=True,
    unit=units.product_of(1, 1),
    on_complex=complexes.multiply,
)
def multiply(x: Expr, y: Expr) -> Expr:
    """`x * y`. Integers wrap, and bools give `x and y`."""
    return x & y if x.dtype is BOOL else x * y


def _quotient_gradient(
    g: StandIn, result: StandIn, x: TracedOperand, y: TracedOperand
) -> Gradients:
    over_y = widened(g) / y
    if result.element.is_half:  # which may have overflowed where the gradient does not
        return over_y, -over_y * (widened(x) / widened(y))
    return over_y, -over_y * result


@elementwise(
    _as_float64,
    gradient=_quotient_gradient,
    scaling=True,
    unit=units.product_of(1, -1),
    on_complex=complexes.divide,
)
def divide(x: Expr, y: Expr) -> Expr:
    """`x / y`, in float64 for integers. Division by zero gives an infinity or NaN."""
    return x / y


@elementwise(
    not_bool,
    gradient=lambda g, *_: (-g,),
    on_bits=lambda bits, sign: bits ^ sign,
    on_complex=in_each_part(Expr.__neg__),
)
def negative(x: Expr) -> Expr:
    """`-x`. Integers wrap."""
    return -x


def _magnitude_gradient(g: StandIn, result: StandIn, x: StandIn) -> Gradients:
    if x.element.is_complex:
        return (x.conj() / where(result == 0, 1, result) * g,)
    return (where(x > 0, g, where(x < 0, -g, 0)),)


@elementwise(
    gradient=_magnitude_gradient,
    on_bits=lambda bits, sign: bits & (sign - 1),
    name="abs",
    on_complex=complexes.magnitude,
)
def absolute(x: Expr) -> Expr:
    """The magnitude of `x`, which is real. The least signed integer stays as it is."""
    return select(x < 0, -x, x) if x.dtype.kind == "i" else x


@elementwise(
    floating=True,
    gradient=lambda g, root, _: (g / (widened(root) * 2),),
    unit=units.to_the(0.5),
    on_complex=complex_functions.sqrt,
)
def sqrt(x: Expr) -> Expr:
    """The square root. That of a real number is correctly rounded, and NaN below zero."""
    return x.sqrt()


def _to_the_greater(g: StandIn, result: StandIn, x: TracedOperand, y: TracedOperand) -> Gradients:
    share = where(x == y, g * 0.5, g)
    return where(x < y, 0, share), where(y < x, 0, share)


@elementwise(gradient=lambda *args: _to_the_greater(*args)[::-1])
def minimum(x: Expr, y: Expr) -> Expr:
    """The lesser of each pair. NaN wins, and -0.0 is below 0.0."""
    return numerics.minimum(x, y)


@elementwise(gradient=_to_the_greater)
def maximum(x: Expr, y: Expr) -> Expr:
    """The greater of each pair. NaN wins, and 0.0 is above -0.0."""
    return numerics.maximum(x, y)


@elementwise(_as_bool, unit=units.of_truths)
def logical_and(x: Expr, y: Expr) -> Expr:
    """Whether both are non-zero."""
    return x & y


@elementwise(_as_bool, unit=units.of_truths)
def logical_or(x: Expr, y: Expr) -> Expr:
    """Whether either is non-zero."""
    return x | y


@elementwise(_as_bool, unit=units.of_truths)
def logical_xor(x: Expr, y: Expr) -> Expr:
    """Whether exactly one is non-zero."""
    return x ^ y


@elementwise(_as_bool, unit=units.of_truths)
def logical_not(x: Expr) -> Expr:
    """Whether `x` is zero."""
    return ~x


@elementwise(predicate=True, unit=units.of_truths, on_complex=numerics.is_nan)
def isnan(x: Expr) -> Expr:
    """Whether `x` is NaN."""
    return numerics.is_nan(x)


@elementwise(predicate=True, unit=units.of_truths, on_complex=numerics.is_inf)
def isinf(x: Expr) -> Expr:
    """Whether `x` is an infinity of either sign."""
    return numerics.is_inf(x)


@elementwise(predicate=True, unit=units.of_truths, on_complex=numerics.is_finite)
def isfinite(x: Expr) -> Expr:
    """Whether `x` is neither NaN nor infinite."""
    return numerics.is_finite(x)


def _where(condition: OwnUnit[Operand], x: Operand, y: Operand) -> Value:
    dtype = common_dtype([x, y])

    def element(truth: Operand, a: Operand, b: Operand) -> Expr:
        return select(stored_as(truth, BOOL), stored_as(a, dtype, "x"), stored_as(b, dtype, "y"))

    return combine({"condition": condition, "x": x, "y": y}, dtype, element)


def _where_gradient(g: StandIn, result: StandIn, condition: TracedOperand, *_: object) -> Gradients:
    return None, where(condition, g, 0), where(condition, 0, g)


@declare(_where, gradient=_where_gradient, is_elementwise=True, takes_complex=True)
def where(
    condition: A | Data,
    x: A | Data,
    y: A | Data,
    *,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """`x` where `condition` is non-zero, and `y` elsewhere."""
    return OPS["where"].call(out, condition, x, y)


def _clip(x: Operand, min: OptionalOperand, max: OptionalOperand) -> Value:
    bounds = {name: bound for name, bound in (("min", min), ("max", max)) if bound is not None}
    dtype = common_dtype([x, *bounds.values()])
    # An integer bound beyond the dtype's range on its own side clips nothing.
    sides = {
        "min": (numerics.maximum, larger, dtype.min),
        "max": (numerics.minimum, smaller, dtype.max),
    }

    def element(value: Operand, *limits: Operand) -> Expr:
        result = unpack(stored_as(value, dtype, "x"), dtype)
        for name, limit in zip(bounds, limits, strict=True):
            pick, nearer, end = sides[name]
            if dtype.is_integer and not isinstance(limit, Value):
                limit = computed(nearer, limit, end)
            result = pick(result, unpack(stored_as(limit, dtype, name), dtype))
        return pack(result, dtype)

    return combine({"x": x, **bounds}, dtype, element)


def _clip_gradient(
    g: StandIn,
    result: StandIn,
    x: TracedOperand,
    low: TracedOperand | None,
    high: TracedOperand | None,
) -> Gradients:
    # The first of the three that equals the result takes the gradient. NaN equals none.
    takes_x = result == x if low is None else (result == x) & (result >= low)  # bounds may cross
    gradients: list[StandIn | None] = [where(takes_x, g, 0)]
    left = where(takes_x, 0, g)
    for bound in (low, high):
        gradients.append(None if bound is None else where(result == bound, left, 0))
        left = left if bound is None else where(result == bound, 0, left)
    return tuple(gradients)


@declare(_clip, gradient=_clip_gradient, is_elementwise=True)
def clip(
    x: A | Data,
    min: A | Data | None = None,
    max: A | Data | None = None,
    *,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """`minimum(maximum(x, min), max)`, where a bound of None is left out."""
    return OPS["clip"].call(out, x, min, max)


def _cast(x: Array, dtype: Dtype = FLOAT32) -> Value:
    target = as_dtype(dtype)
    return lowering().result(x.shape, target, stored_as(x, target), x)


def _unit_of_cast(step: units.UnitStep) -> units.InUnit:
    return units.of_truths(step) if as_dtype(step.args["dtype"]) is BOOL else units.common(step)


@declare(
    _cast, gradient=lambda g, *_: (g,), unit=_unit_of_cast, is_elementwise=True, takes_complex=True
)
def cast(
    x: A | Data, dtype: DTypeLike, *, out: A | Data | None = None, name: str | None = None
) -> A:
    """A copy in `dtype`, rounded once to nearest even.

    From float to integer it cuts toward zero, saturates, and turns NaN into 0. Integers wrap.
    A complex number goes only to a complex dtype or to bool.
    """
    return OPS["cast"].call(out, x, dtype)


def _increment(x: Array, value: Number = 1.0) -> Value:
    dtype = x.element
    if x.size > 1:
        raise InvalidArgumentError(f"x has shape {x.shape}; it must hold at most one element")
    step = as_number(value, "value", dtype)
    if dtype.is_complex:
        total = by_parts(_plus, x.expr, passed(step, dtype))
    elif dtype.is_float:
        total = _plus(*as_floats([(x, dtype), (step, dtype)]))
    else:
        total = _plus(x.expr, passed(step, dtype, "value"))
    return lowering().result(x.shape, dtype, pack(total, dtype), x)


@declare(_increment, gradient=lambda g, *_: (g,), takes_complex=True)
def increment(
    x: A | Data, value: NumberLike = 1.0, *, out: A | Data | None = None, name: str | None = None
) -> A:
    """Add `value` to the one element of `x`, in place unless `out` is given.

    `value` is converted straight to the dtype of `x`, integers cutting toward zero.
    """
    return OPS["increment"].call(x if out is None else out, x, value)

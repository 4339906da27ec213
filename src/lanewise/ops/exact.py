"""Elementwise ops with exact results: rounding, signs, floored division and bits."""

from __future__ import annotations

import math

from lanewise.core.dtypes import BOOL, FLOAT16, INT8, SIGNED, DType
from lanewise.core.errors import InvalidTypeError
from lanewise.core.scalars import largest
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.ir import complexes, numerics
from lanewise.ir.exact import floor_divmod, shifted
from lanewise.ir.expr import Expr, const, from_parts, select, storage
from lanewise.ir.numerics import is_nan, unpack
from lanewise.lower.lowering import lowering, passed
from lanewise.lower.values import Value, as_number
from lanewise.marks import units
from lanewise.ops.broadcasting import combine, floating_dtype, stored_as
from lanewise.ops.complex_parts import joined
from lanewise.ops.declaration import Gradients, declare
from lanewise.ops.elementwise import (
    TracedOperand,
    elementwise,
    in_each_part,
    isfinite,
    not_bool,
    where,
    widened,
)
from lanewise.ops.roles import Array, Number, Operand, OwnUnit
from lanewise.ops.transcendental import by_slopes
from lanewise.ops.types import A, Data, NumberLike


def _as_number(dtype: DType) -> DType:
    return INT8 if dtype is BOOL else dtype


def _no_float(dtype: DType) -> DType:
    if dtype.is_float:
        raise InvalidTypeError(f"the dtype is {dtype}; bitwise ops take integers and bools")
    return dtype


def _flat(g: StandIn, *_args: object) -> Gradients:
    return (zeros := where(False, g, 0)), zeros


@elementwise(
    _as_number,
    gradient=lambda g, _, x: (widened(g) * x * 2,),
    unit=units.to_the(2),
    on_complex=lambda z: complexes.multiply(z, z),
)
def square(x: Expr) -> Expr:
    """`x * x`. Integers wrap."""
    return x * x


@elementwise(
    _as_number,
    gradient=by_slopes(lambda x: -1 / x / x),
    unit=units.to_the(-1),
    on_complex=complexes.reciprocal,
)
def reciprocal(x: Expr) -> Expr:
    """`1 / x`. For integers it is cut toward zero, and 0 gives 0."""
    if x.dtype.is_float:
        return x.like(1) / x
    return select(x.eq(1) | x.eq(-1) if x.dtype.kind == "i" else x.eq(1), x, 0)


@elementwise(gradient=_flat)
def floor(x: Expr) -> Expr:
    """The greatest whole number that is not above `x`, in the dtype of `x`."""
    return numerics.floor(x) if x.dtype.is_float else x


@elementwise(gradient=_flat)
def ceil(x: Expr) -> Expr:
    """The least whole number that is not below `x`, in the dtype of `x`."""
    return -numerics.floor(-x) if x.dtype.is_float else x


@elementwise(gradient=_flat)
def trunc(x: Expr) -> Expr:
    """`x` cut toward zero, in its own dtype."""
    return numerics.trunc(x) if x.dtype.is_float else x


@elementwise(
    lambda dtype: FLOAT16 if dtype is BOOL else dtype,
    gradient=_flat,
    on_complex=in_each_part(numerics.nearest_whole),
)
def round(x: Expr) -> Expr:
    """The nearest whole number, with ties to even."""
    return numerics.nearest_whole(x) if x.dtype.is_float else x


def _sign_gradient(g: StandIn, result: StandIn, x: StandIn) -> Gradients:
    if not x.element.is_complex:
        return _flat(g)
    return ((g * result).imag * 1j / where(x == 0, 1, x),)


@elementwise(not_bool, gradient=_sign_gradient, unit=units.unitless, on_complex=complexes.direction)
def sign(x: Expr) -> Expr:
    """-1, 0 or 1, and for a complex number `x / abs(x)`. NaN stays."""
    zero = select(x.eq(0), x.like(0), x)
    return select(
        x > 0, x.like(1), zero if x.dtype.kind == "u" else select(x < 0, x.like(-1), zero)
    )


def _signbit(x: Array) -> Value:
    is_signed = x.element.kind in "if"
    truth = numerics.signbit(x.expr) if is_signed else const(False, BOOL)
    return lowering().result(x.shape, BOOL, truth, x)


@declare(_signbit, unit=units.unitless)
def signbit(x: A | Data, *, out: A | Data | None = None, name: str | None = None) -> A:
    """Whether the sign is negative, as that of -0.0 is."""
    return OPS["signbit"].call(out, x)


def _copysign_gradient(g: StandIn, result: StandIn, x: TracedOperand, _y: object) -> Gradients:
    return where(x == 0, 0, where((x < 0) == (result < 0), g, -g)), _flat(g)[0]


def _copysign(x: Operand, y: OwnUnit[Operand]) -> Value:
    dtype = floating_dtype([x, y])

    def element(size: Operand, sign: Operand) -> Expr:
        own = sign.element if isinstance(sign, Value) and sign.element.is_float else dtype
        return numerics.with_sign_bit(stored_as(size, dtype), stored_as(sign, own))

    return combine({"x": x, "y": y}, dtype, element)


@declare(_copysign, gradient=_copysign_gradient, is_elementwise=True)
def copysign(
    x: A | Data, y: A | Data, *, out: A | Data | None = None, name: str | None = None
) -> A:
    """The magnitude of `x` with the sign of `y`."""
    return OPS["copysign"].call(out, x, y)


def _nextafter(x: Operand, y: Operand) -> Value:
    dtype = floating_dtype([x, y])

    def element(start: Operand, goal: Operand) -> Expr:
        here, there = stored_as(start, dtype), stored_as(goal, dtype)
        a, b = unpack(here, dtype), unpack(there, dtype)
        bits = here.bitcast(SIGNED[dtype.size])
        moved = select((a < b) ^ (a < 0), bits + 1, bits - 1)
        moved = select(a.eq(0), select(b < 0, bits.like(bits.dtype.min + 1), 1), moved)
        result = select(a.eq(b), there, moved.bitcast(storage(dtype)))
        return select(is_nan(a) | is_nan(b), const(math.nan, dtype), result)

    return combine({"x": x, "y": y}, dtype, element)


@declare(_nextafter, gradient=lambda g, *_: (g, _flat(g)[0]))
def nextafter(
    x: A | Data, y: A | Data, *, out: A | Data | None = None, name: str | None = None
) -> A:
    """The neighbour of `x` on the side of `y`."""
    return OPS["nextafter"].call(out, x, y)


def _nan_to_num(x: Array, nan: Number = 0.0, posinf: Number = None, neginf: Number = None) -> Value:
    dtype = x.element
    if dtype.is_complex:
        parts = (Value(x.shape, dtype.part, part, x.layout, x.steps) for part in x.expr.parts)
        real, imag = (_nan_to_num(part, nan, posinf, neginf) for part in parts)
        return lowering().result(x.shape, dtype, from_parts(real.expr, imag.expr), real, imag)
    if not dtype.is_float:
        return x
    value, result = unpack(x.expr, dtype), x.expr
    for name, given, default, is_there in (
        ("nan", nan, 0.0, is_nan(value)),
        ("posinf", posinf, largest(dtype), value.eq(math.inf)),
        ("neginf", neginf, -largest(dtype), value.eq(-math.inf)),
    ):
        number = default if given is None else as_number(given, name)
        result = select(is_there, passed(number, dtype, name), result)
    return lowering().result(x.shape, dtype, result, x)


def _finite_only(g: StandIn, result: StandIn, x: StandIn, *_numbers: object) -> Gradients:
    if x.element.is_complex:
        return (joined(where(isfinite(x.real), g.real, 0), where(isfinite(x.imag), g.imag, 0)),)
    return (where(isfinite(x), g, 0),)


@declare(_nan_to_num, gradient=_finite_only, takes_complex=True)
def nan_to_num(
    x: A | Data,
    *,
    nan: NumberLike = 0.0,
    posinf: NumberLike | None = None,
    neginf: NumberLike | None = None,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """`x` with numbers for NaN and the infinities, which by default become the dtype's limits."""
    return OPS["nan_to_num"].call(out, x, nan, posinf, neginf)


@elementwise(_as_number, gradient=_flat, unit=units.unitless)
def floor_divide(x: Expr, y: Expr) -> Expr:
    """`x // y`, rounded down. An integer over 0 gives 0, and the least one over -1 wraps."""
    return floor_divmod(x, y)[0]


@elementwise(_as_number, gradient=by_slopes(lambda x, y: (1, -floor_divide(x, y))))
def remainder(x: Expr, y: Expr) -> Expr:
    """`x % y`, which has the sign of `y`. An integer modulo 0 gives 0."""
    return floor_divmod(x, y)[1]


@elementwise(_no_float)
def bitwise_and(x: Expr, y: Expr) -> Expr:
    """`x & y`, of integers or bools."""
    return x & y


@elementwise(_no_float)
def bitwise_or(x: Expr, y: Expr) -> Expr:
    """`x | y`, of integers or bools."""
    return x | y


@elementwise(_no_float)
def bitwise_xor(x: Expr, y: Expr) -> Expr:
    """`x ^ y`, of integers or bools."""
    return x ^ y


@elementwise(_no_float)
def bitwise_invert(x: Expr) -> Expr:
    """`~x`, of integers or bools."""
    return ~x


@elementwise(lambda dtype: _as_number(_no_float(dtype)))
def bitwise_left_shift(x: Expr, y: Expr) -> Expr:
    """`x << y`. A negative count, or one of the width or more, gives 0."""
    return shifted(x, y, leftward=True)


@elementwise(lambda dtype: _as_number(_no_float(dtype)))
def bitwise_right_shift(x: Expr, y: Expr) -> Expr:
    """`x >> y`. A negative count, or one of the width or more, gives 0, or -1 for a negative x."""
    return shifted(x, y, leftward=False)

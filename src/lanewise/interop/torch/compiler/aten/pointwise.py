"""Arithmetic, mathematical functions, comparisons and choices."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

import torch

from lanewise.core.device import CPU
from lanewise.core.dtypes import BOOL, DType, as_dtype
from lanewise.core.scalars import largest
from lanewise.core.sizes import Size
from lanewise.graph.stand_ins import NumberStandIn, StandIn
from lanewise.interop.torch.compiler.aten.table import (
    Operand,
    builds,
    computes,
    held,
    only_if,
    widened,
    working,
)
from lanewise.ops import elementwise, exact, transcendental
from lanewise.ops.checks import require
from lanewise.ops.elementwise import isnan, where

for _module, _names in {
    transcendental: "exp exp2 expm1 log log2 log10 log1p erf erfc sigmoid rsqrt sin cos tan asin "
    "acos atan sinh cosh tanh asinh acosh atanh atan2 hypot logaddexp",
    elementwise: "sqrt maximum minimum",
    exact: "reciprocal floor ceil trunc copysign bitwise_and bitwise_or bitwise_xor",
}.items():
    for _name in _names.split():
        computes(_name)(getattr(_module, _name))

computes("round.default")(exact.round)
computes("abs")(elementwise.absolute)
computes("neg")(elementwise.negative)
computes("bitwise_not")(exact.bitwise_invert)
computes("bitwise_left_shift __lshift__")(exact.bitwise_left_shift)
computes("bitwise_right_shift __rshift__")(exact.bitwise_right_shift)
computes("sign sgn")(lambda x: where(isnan(x), False, exact.sign(x)))
computes("frac")(lambda x: x - exact.trunc(x))
computes("fmax")(lambda x, y: where((x >= y) | isnan(y), x, y))
computes("fmin")(lambda x, y: where((x <= y) | isnan(y), x, y))
computes("addcmul")(lambda x, y, z, *, value: x + y * held(value, y.element) * z)
computes("addcdiv")(lambda x, y, z, *, value: x + y * held(value, y.element) / z)


def _operands(dtype: DType, *operands: Operand) -> list[StandIn]:
    return [held(widened(x, dtype), working(dtype)) for x in operands]


def _is_on_the_cpu(*operands: Operand) -> bool:
    return any(isinstance(x, StandIn) and x.device == CPU for x in operands)


def _terms(dtype: DType, x: Operand, y: Operand, alpha: Operand) -> list[StandIn]:
    """The CPU rounds a number to a half float before it adds it."""
    is_plain = type(alpha) in (bool, int, float) and alpha == 1
    if _is_on_the_cpu(x, y):
        x, y, alpha = held(x, dtype), held(y, dtype), exactly(alpha, dtype)
    x, y, scale = _operands(dtype, x, y, alpha)
    return [x, y if is_plain else y * scale]


def _factors(dtype: DType, x: Operand, y: Operand) -> list[StandIn]:
    """The CPU rounds the first, but not a second that is a number or a 0-d tensor."""
    if not (_is_on_the_cpu(x, y) and getattr(y, "ndim", 0) == 0):
        return _operands(dtype, x, y)
    return [*_operands(dtype, held(x, dtype)), held(y, working(dtype))]


builds("add")(lambda dtype, x, y, alpha: operator.add(*_terms(dtype, x, y, alpha)))
builds("sub")(lambda dtype, x, y, alpha: operator.sub(*_terms(dtype, x, y, alpha)))
builds("rsub")(lambda dtype, x, y, alpha: operator.sub(*_terms(dtype, y, x, alpha)))
builds("mul")(lambda dtype, x, y: operator.mul(*_factors(dtype, x, y)))


def _quotient_operands(dtype: DType, x: Operand, y: Operand) -> list[StandIn]:
    """PyTorch raises on a division of integers by zero. It rounds half floats on the way."""
    only_if(not dtype.is_half)
    operands = _operands(dtype, x, y)
    if not dtype.is_float:
        require(operands[1] != 0, "divisor != 0", "it is a division by zero")
    return operands


@builds("div")
def _divide(dtype: DType, x: Operand, y: Operand, rounding_mode: str | None = None) -> StandIn:
    if rounding_mode is None:
        x, y = _factors(dtype, x, y)
        return x / y
    x, y = _quotient_operands(dtype, x, y)
    if rounding_mode == "floor":
        return exact.floor_divide(x, y)
    return exact.trunc(x / y) if dtype.is_float else exact.floor_divide(x - _fmod(x, y), y)


builds("floor_divide")(partial(_divide, rounding_mode="floor"))
builds("remainder")(lambda dtype, x, y: exact.remainder(*_quotient_operands(dtype, x, y)))
builds("fmod")(lambda dtype, x, y: _fmod(*_quotient_operands(dtype, x, y)))


def _fmod(x: StandIn, y: StandIn) -> StandIn:
    """The remainder that has the sign of `x`."""
    if x.element.is_float:
        return exact.copysign(exact.remainder(abs(x), abs(y)), x)
    rest = exact.remainder(x, y)
    return where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


#: PyTorch works these powers out by simpler ops, which differ at -0.0 and -inf.
_POWERS: dict[float, Callable[[StandIn], StandIn]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: elementwise.sqrt,
    -0.5: transcendental.rsqrt,
    -1: exact.reciprocal,
    -2: lambda x: exact.reciprocal(x * x),
}


@builds("pow")
def _power(dtype: DType, x: Operand, y: Operand) -> StandIn:
    only_if(dtype is not BOOL)
    if dtype.is_float and isinstance(y, int | float) and y in _POWERS:
        return _POWERS[y](widened(x, dtype))
    only_if(not isinstance(y, NumberStandIn))  # which may be one of those
    return transcendental.pow(*_operands(dtype, held(x, dtype), held(y, dtype)))


@computes("lerp")
def _lerp(start: StandIn, end: StandIn, weight: Operand) -> StandIn:
    """From the nearer end, so that a weight of 1 gives `end` exactly."""
    weight, span = held(weight, start.element), end - start
    return where(abs(weight) < 0.5, start + weight * span, end - span * (1 - weight))


@builds("xlogy")
def _xlogy(dtype: DType, x: Operand, y: Operand) -> StandIn:
    x, y = _operands(dtype, x, y)
    return where((x == 0) & ~isnan(y), 0, x * transcendental.log(y))


@builds("clamp clamp_min hardtanh")
def _clamp(dtype: DType, x: StandIn, low: Operand | None, high: Operand | None = None) -> StandIn:
    x = held(x, dtype)
    for bound, beats in (low, operator.gt), (high, operator.lt):
        if bound is not None:
            limit = held(bound, dtype) if isinstance(bound, StandIn) else exactly(bound, dtype)
            x = where(beats(limit, x) | isnan(limit), limit, x)
    return x


builds("clamp_max")(lambda dtype, x, high: _clamp(dtype, x, None, high))


@builds("nan_to_num")
def _nan_to_num(
    dtype: DType, x: StandIn, nan: float | None, high: float | None, low: float | None
) -> StandIn:
    if not dtype.is_float:
        return x
    high = largest(dtype) if high is None else high
    low = -largest(dtype) if low is None else low
    finite = where(x == math.inf, held(high, dtype), where(x == -math.inf, held(low, dtype), x))
    return where(isnan(x), held(0 if nan is None else nan, dtype), finite)


def _promoted(*operands: Operand) -> DType:
    """As PyTorch has it, in which a 0-d tensor counts for less than others."""

    def example(x: object) -> object:
        if isinstance(x, StandIn):
            dtype = getattr(torch, x.element.name)
            return torch.empty((1,) if x.ndim else (), dtype=dtype, device="meta")
        return x.kind(1) if isinstance(x, NumberStandIn) else 1 if isinstance(x, Size) else x

    return as_dtype(torch.result_type(*map(example, operands)))


def _comparison(compare: Callable[..., StandIn], _: DType, x: Operand, y: Operand) -> StandIn:
    dtype = _promoted(x, y)
    return compare(held(x, dtype), held(y, dtype))


def _of_any_dtype(function: Callable[..., StandIn], _: DType, *operands: StandIn) -> StandIn:
    return function(*operands)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    builds(_name)(partial(_comparison, getattr(operator, _name)))
for _name in ("logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isinf"):
    builds(_name)(partial(_of_any_dtype, getattr(elementwise, _name)))
builds("signbit")(partial(_of_any_dtype, exact.signbit))


@builds("where.self")
def _where(dtype: DType, condition: StandIn, x: Operand, y: Operand) -> StandIn:
    return where(condition, held(x, dtype), held(y, dtype))


@builds("masked_fill")
def _masked_fill(dtype: DType, x: StandIn, mask: StandIn, value: Operand) -> StandIn:
    return where(mask, exactly(value, dtype), x)


def exactly(value: Operand, dtype: DType) -> StandIn:
    """PyTorch raises if a value to fill with is beyond the dtype's range."""
    if isinstance(value, StandIn) and value.element is not dtype:
        kept = held(value, dtype)
        fits = elementwise.isinf(kept) == elementwise.isinf(value)
        require(fits if dtype.is_float else kept == value, "the fit of value", "it overflows")
    elif isinstance(value, int | float) and dtype.is_float:
        only_if(not largest(dtype) < abs(value) < math.inf)
    return held(value, dtype)

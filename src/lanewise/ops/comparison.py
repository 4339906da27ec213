"""Comparisons by exact value, and closeness."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, cast

from lanewise.arrays.adapters import adapter_of
from lanewise.core.dtypes import BOOL, FLOAT64, UINT8, DType
from lanewise.core.formula import Opcode, Term, signed
from lanewise.core.scalars import encode, largest, overflows
from lanewise.core.shapes import as_flag
from lanewise.core.sizes import larger, smaller
from lanewise.graph.op import OPS, Op
from lanewise.graph.stand_ins import StandIn
from lanewise.ir import complexes, numerics
from lanewise.ir.expr import Expr, by_parts, const
from lanewise.ir.moments import difference
from lanewise.ir.numerics import less_and_equal, unpack, working
from lanewise.lower.lowering import computed, host_parts, passed, passed_bits
from lanewise.lower.scalars import NATIVE_FORMS, HostValue, encoding, real, rounding
from lanewise.lower.values import Value, as_number, kind_of
from lanewise.marks import units
from lanewise.ops import folds
from lanewise.ops.broadcasting import as_floats, combine, common_dtype, stored_as
from lanewise.ops.declaration import binary, declare
from lanewise.ops.float_parts import lost_digits
from lanewise.ops.reduction import reduced
from lanewise.ops.roles import X_AND_Y, Array, Number, Operand, Option, OwnUnit
from lanewise.ops.types import A, Binary, Data, NumberLike

_RELATIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "==": lambda x, y: less_and_equal(x, y)[1],
    "<": lambda x, y: less_and_equal(x, y)[0],
    ">": lambda x, y: less_and_equal(y, x)[0],
    "<=": numerics.less_equal,
    ">=": lambda x, y: numerics.less_equal(y, x),
}
_Ratio = OwnUnit[Number]
_MIRRORED = {"==": "==", "<": ">", ">": "<", "<=": ">=", ">=": "<="}


def _equal(x: Operand, y: Operand) -> Expr:
    dtype = common_dtype([x, y])
    if not dtype.is_complex:
        return _related("==", x, y)
    (a, b), (c, d) = _parts(x), _parts(y)
    return _related("==", a, c) & _related("==", b, d)


def _parts(x: Operand) -> tuple[Operand, Operand]:
    if not common_dtype([x]).is_complex:
        return x, 0
    if not isinstance(x, Value):
        return host_parts(x)
    real, imag = (Value(x.shape, part.dtype, part) for part in x.expr.parts)
    return real, imag


def _related(relation: str, x: Operand, y: Operand) -> Expr:
    if not isinstance(x, Value):
        if isinstance(y, Value):
            return _related(_MIRRORED[relation], y, x)
        return passed(computed(_holds, relation, x, y), BOOL)
    value = unpack(x.expr, x.element)
    if isinstance(y, Value):
        return _RELATIONS[relation](value, unpack(y.expr, y.element))
    if x.element.is_float:
        bound = passed(computed(_float_bound, y, relation, x.element), x.element)
        return _RELATIONS[relation](value, unpack(bound, x.element))
    value = value.convert(UINT8) if x.element is BOOL else value
    bits = (computed(_integer_bound, y, relation, value.dtype, end) for end in (0, 1))
    low, high = (passed_bits(each, value.dtype) for each in bits)
    return (low <= value) & (value <= high)


def _holds(relation: str, x: float, y: float) -> bool:
    return {"==": x == y, "<": x < y, ">": x > y, "<=": x <= y, ">=": x >= y}[relation]


def _float_bound(scalar: float, relation: str, dtype: DType) -> float:
    """What stands for a scalar that lies between the dtype's largest number and infinity."""
    if not overflows(scalar, dtype):
        return scalar
    if relation == "==":
        return math.nan
    below, above = (largest(dtype), math.inf) if scalar > 0 else (-math.inf, -largest(dtype))
    return above if relation in ("<", ">=") else below


def _integer_bound(scalar: Any, relation: str, dtype: DType, end: int) -> int:
    """The bits of one end of the range of integers that stand in `relation` to the scalar."""
    nothing = (1, 0)
    if scalar != scalar:
        return nothing[end]
    floor = ceiling = smaller(larger(scalar, dtype.min - 1), dtype.max + 1)
    if isinstance(scalar, float):
        floor, ceiling = math.floor(floor), math.ceil(ceiling)
    low, high = dtype.min, dtype.max
    if relation in ("==", ">=", ">"):
        low = larger(low, floor + 1 if relation == ">" else ceiling)
    if relation in ("==", "<=", "<"):
        high = smaller(high, ceiling - 1 if relation == "<" else floor)
    return encode(((low, high) if low <= high else nothing)[end], dtype)


def _native_bound(scalar: Term, relation: str, dtype: DType, end: int) -> Term:
    """`_integer_bound` of a float. It has no answer where the float lies beyond the dtype."""
    if relation.startswith("<>"[end]):  # this end is the dtype's own
        return Term(Opcode.OR, signed(encode((dtype.min, dtype.max)[end], dtype)))
    if relation in ("<", ">"):
        outside = Term((Opcode.FLOOR, Opcode.CEIL)[end], scalar)
        return encoding(Term(Opcode.FLOAT_ADD, outside, real((1, -1)[end])), dtype)
    return encoding(Term((Opcode.CEIL, Opcode.FLOOR)[end], scalar), dtype)


NATIVE_FORMS[_integer_bound] = _native_bound
NATIVE_FORMS[_float_bound] = lambda scalar, _, dtype: rounding(scalar, dtype)


def _comparison(compute: Callable[[Operand, Operand], Expr]) -> Binary:
    """Declares an op with the decorated function's name and docstring."""

    def rule(x: Operand, y: Operand) -> Value:
        return combine({"x": x, "y": y}, BOOL, compute)

    op = Op(compute.__name__, rule, X_AND_Y, unit=units.unitless)
    op.takes_complex = op.name in ("equal", "not_equal")
    return binary(op, compute)


@_comparison
def equal(x: Operand, y: Operand) -> Expr:
    """`x == y` by exact value, with no tolerance. A Python scalar takes a float array's dtype."""
    return _equal(x, y)


@_comparison
def not_equal(x: Operand, y: Operand) -> Expr:
    """`x != y`, which is true wherever either is NaN."""
    return ~_equal(x, y)


@_comparison
def less_than(x: Operand, y: Operand) -> Expr:
    """`x < y` by exact value."""
    return _related("<", x, y)


@_comparison
def less_equal(x: Operand, y: Operand) -> Expr:
    """`x <= y` by exact value."""
    return _related("<=", x, y)


@_comparison
def greater_than(x: Operand, y: Operand) -> Expr:
    """`x > y` by exact value."""
    return _related(">", x, y)


@_comparison
def greater_equal(x: Operand, y: Operand) -> Expr:
    """`x >= y` by exact value."""
    return _related(">=", x, y)


def _fits(x: Operand, dtype: DType) -> bool:
    """Whether this integer dtype, which the operands promote to, is known to hold it."""
    return isinstance(x, Value) or (not isinstance(x, HostValue) and dtype.min <= x <= dtype.max)


def _may_be_rounded(x: Operand, weak: DType) -> bool:
    """Whether it is an integer that float64 may not hold."""
    if isinstance(x, Value):
        return folds.is_long_integer(x.element)
    if weak.is_float or kind_of(x) is not int:
        return False
    return isinstance(x, HostValue) or abs(x) > 1 << FLOAT64.precision


def _isclose(
    x: Operand, y: Operand, rtol: _Ratio = 1e-5, atol: Number = 1e-8, equal_nan: Option = False
) -> Value:
    weak = common_dtype([x, y])  # what a Python scalar takes
    dtype = weak.part if weak.is_inexact else FLOAT64
    # Halves are judged in float32, where the tolerances do not vanish.
    tolerances = [(as_number(*each), working(dtype)) for each in ((rtol, "rtol"), (atol, "atol"))]
    nans_match = as_flag(equal_nan, "equal_nan")

    def of_complex(left: Operand, right: Operand) -> Expr:
        a, b = stored_as(left, weak), stored_as(right, weak)
        relative, absolute = as_floats(tolerances)
        gap, size = (complexes.magnitude(z) for z in (by_parts(Expr.__sub__, a, b), b))
        near = numerics.less_equal(gap, absolute + relative * size.convert(relative.dtype))
        close = (near & numerics.is_finite(b)) | complexes.equal(a, b)
        return close | (numerics.is_nan(a) & numerics.is_nan(b)) if nans_match else close

    def element(left: Operand, right: Operand) -> Expr:
        a, b, relative, absolute = as_floats([(left, dtype), (right, dtype), *tolerances])
        gap, is_equal = a - b, a.eq(b)
        if folds.is_long_integer(weak) and _fits(left, weak) and _fits(right, weak):
            whole = stored_as(left, weak), stored_as(right, weak)
            gap, is_equal = difference(*whole, FLOAT64), whole[0].eq(whole[1])
        elif any(_may_be_rounded(each, weak) for each in (left, right)):
            of_left, of_right = (
                lost_digits(each) if _may_be_rounded(each, weak) else const(0, FLOAT64)
                for each in (left, right)
            )
            lost = of_left - of_right
            gap, is_equal = gap + lost, is_equal & lost.eq(0)
        near = (abs(gap) <= absolute + relative * abs(b)) & numerics.is_finite(b)
        close = near | is_equal
        return close | (numerics.is_nan(a) & numerics.is_nan(b)) if nans_match else close

    return combine({"x": x, "y": y}, BOOL, of_complex if weak.is_complex else element)


@declare(_isclose, unit=units.unitless, takes_complex=True)
def isclose(
    x: A | Data,
    y: A | Data,
    rtol: NumberLike = 1e-5,
    atol: NumberLike = 1e-8,
    equal_nan: bool = False,
    *,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """Whether `abs(x - y) <= atol + rtol * abs(y)`. An infinity is close only to itself."""
    return OPS["isclose"].call(out, x, y, rtol, atol, equal_nan)


def _allclose(
    x: Operand, y: Operand, rtol: _Ratio = 1e-5, atol: Number = 1e-8, equal_nan: Option = False
) -> Value:
    return _everywhere(_isclose(x, y, rtol, atol, equal_nan))


@declare(_allclose, unit=units.unitless, takes_complex=True)
def allclose(
    x: A | Data,
    y: A | Data,
    rtol: NumberLike = 1e-5,
    atol: NumberLike = 1e-8,
    equal_nan: bool = False,
    *,
    name: str | None = None,
) -> bool | A:
    """Whether `isclose` holds everywhere, as a bool. It builds no mask."""
    result: A = OPS["allclose"].call(None, x, y, rtol, atol, equal_nan)
    return _verdict(result)


def _array_equal(x: Array, y: Array) -> Value:
    if x.shape != y.shape:
        return Value((), BOOL, const(False, BOOL))
    return _everywhere(OPS["equal"].rule(x, y))


@declare(_array_equal, unit=units.unitless, takes_complex=True)
def array_equal(x: A | Data, y: A | Data) -> bool | A:
    """Whether the shapes and all values are equal, as a bool. It builds no mask."""
    result: A = OPS["array_equal"].call(None, x, y)
    return _verdict(result)


def _everywhere(truth: Value) -> Value:
    return reduced(truth, folds.all_of)


def _verdict(result: A) -> bool | A:
    """A Python bool, unless the result is still to be computed."""
    adapter = adapter_of(result)
    if isinstance(result, StandIn) or (adapter and adapter.lazy):
        return result
    return cast("bool | A", adapter.verdict_in(result)) if adapter else bool(result)

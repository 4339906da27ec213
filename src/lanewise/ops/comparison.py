"""Comparisons by exact value, and closeness."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from lanewise.core.dtypes import BOOL, FLOAT64, UINT8, DType, promote
from lanewise.core.scalars import Number
from lanewise.core.shapes import as_flag
from lanewise.engine.adapters import adapter_of
from lanewise.engine.dispatch import define
from lanewise.engine.op import Op
from lanewise.engine.traced import (
    Operand,
    Traced,
    Weak,
    as_number,
    computed,
    passed,
    trace_of,
)
from lanewise.ir import numerics
from lanewise.ir.expr import Expr, const
from lanewise.ir.numerics import less_and_equal, unpack, working
from lanewise.ops import folds
from lanewise.ops.broadcasting import combine, common_dtype, stored_as
from lanewise.ops.reduction import reduced

_RELATIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "==": lambda x, y: less_and_equal(x, y)[1],
    "<": lambda x, y: less_and_equal(x, y)[0],
    ">": lambda x, y: less_and_equal(y, x)[0],
    "<=": numerics.less_equal,
    ">=": lambda x, y: numerics.less_equal(y, x),
}
_MIRRORED = {"==": "==", "<": ">", ">": "<", "<=": ">=", ">=": "<="}


def _related(relation: str, x: Operand, y: Operand) -> Expr:
    if not isinstance(x, Traced):
        if isinstance(y, Traced):
            return _related(_MIRRORED[relation], y, x)
        trace = trace_of([x, y])
        assert trace is not None
        return passed(trace.on_host(_holds, (relation, x, y), bool), BOOL)
    value = unpack(x.expr, x.element)
    if isinstance(y, Traced):
        return _RELATIONS[relation](value, unpack(y.expr, y.element))
    if x.element.is_float:
        return _RELATIONS[relation](value, unpack(passed(y, x.element), x.element))
    value = value.convert(UINT8) if x.element is BOOL else value
    low, high = (
        passed(computed(_integer_bound, y, relation, value.dtype, end), value.dtype)
        for end in (0, 1)
    )
    return (low <= value) & (value <= high)


def _holds(relation: str, x: Number, y: Number) -> bool:
    return {"==": x == y, "<": x < y, ">": x > y, "<=": x <= y, ">=": x >= y}[relation]


def _integer_bound(scalar: Number, relation: str, dtype: DType, end: int) -> int:
    """One end of the range of integers that stand in `relation` to the scalar."""
    nothing = (1, 0)
    if scalar != scalar:
        return nothing[end]
    near = min(max(scalar, dtype.min - 1), dtype.max + 1)
    floor, ceiling = math.floor(near), math.ceil(near)
    low = max(dtype.min, {"==": ceiling, ">=": ceiling, ">": floor + 1}.get(relation, dtype.min))
    high = min(dtype.max, {"==": floor, "<=": floor, "<": ceiling - 1}.get(relation, dtype.max))
    return ((low, high) if low <= high else nothing)[end]


def _comparison(name: str, relation: str, negated: bool = False) -> Op:
    def element(x: Operand, y: Operand) -> Expr:
        holds = _related(relation, x, y)
        return ~holds if negated else holds

    def rule(x: Operand, y: Operand) -> Traced:
        return combine({"x": x, "y": y}, BOOL, element)

    return define(Op(name, rule, ("x", "y"), weak_scalars=True))


EQUAL = _comparison("equal", "==")
NOT_EQUAL = _comparison("not_equal", "==", negated=True)
LESS_THAN = _comparison("less_than", "<")
LESS_EQUAL = _comparison("less_equal", "<=")
GREATER_THAN = _comparison("greater_than", ">")
GREATER_EQUAL = _comparison("greater_equal", ">=")


def equal(x: Any, y: Any, *, out: Any = None) -> Any:
    """`x == y` by exact value, with no tolerance. A Python scalar takes a float array's dtype."""
    return EQUAL.call(out, x, y)


def not_equal(x: Any, y: Any, *, out: Any = None) -> Any:
    """`x != y`, which is true wherever either is NaN."""
    return NOT_EQUAL.call(out, x, y)


def less_than(x: Any, y: Any, *, out: Any = None) -> Any:
    """`x < y` by exact value."""
    return LESS_THAN.call(out, x, y)


def less_equal(x: Any, y: Any, *, out: Any = None) -> Any:
    """`x <= y` by exact value."""
    return LESS_EQUAL.call(out, x, y)


def greater_than(x: Any, y: Any, *, out: Any = None) -> Any:
    """`x > y` by exact value."""
    return GREATER_THAN.call(out, x, y)


def greater_equal(x: Any, y: Any, *, out: Any = None) -> Any:
    """`x >= y` by exact value."""
    return GREATER_EQUAL.call(out, x, y)


def _isclose(x: Operand, y: Operand, rtol: Weak, atol: Weak, equal_nan: bool) -> Traced:
    dtype = common_dtype([x, y])
    dtype = dtype if dtype.is_float else promote(dtype, FLOAT64)
    # Halves are judged in float32, where the tolerances do not vanish.
    relative = passed(as_number(rtol, "rtol"), working(dtype))
    absolute = passed(as_number(atol, "atol"), working(dtype))
    nans_match = as_flag(equal_nan, "equal_nan")

    def element(left: Operand, right: Operand, *_: Weak) -> Expr:
        a, b = (unpack(stored_as(each, dtype), dtype) for each in (left, right))
        near = (abs(a - b) <= absolute + relative * abs(b)) & numerics.is_finite(b)
        close = near | a.eq(b)
        return close | (numerics.is_nan(a) & numerics.is_nan(b)) if nans_match else close

    return combine({"x": x, "y": y, "rtol": rtol, "atol": atol}, BOOL, element)


def _everywhere(truth: Traced) -> Traced:
    return reduced(truth, folds.all_of, None, False)


def _array_equal(x: Traced, y: Traced) -> Traced:
    if x.shape != y.shape:
        return Traced(x.trace, (), BOOL, const(False, BOOL))
    return _everywhere(EQUAL.rule(x, y))


def _closeness(name: str, rule: Callable[..., Traced]) -> Op:
    tolerances = {"rtol": 1e-5, "atol": 1e-8, "equal_nan": False}
    return define(Op(name, rule, ("x", "y"), tolerances, weak_scalars=True, run_time_attributes=2))


ISCLOSE = _closeness("isclose", _isclose)
ALLCLOSE = _closeness("allclose", lambda *args: _everywhere(_isclose(*args)))
ARRAY_EQUAL = define(Op("array_equal", _array_equal, ("x", "y")))


def isclose(
    x: Any,
    y: Any,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
    *,
    out: Any = None,
) -> Any:
    """Whether `abs(x - y) <= atol + rtol * abs(y)`. An infinity is close only to itself."""
    return ISCLOSE.call(out, x, y, rtol, atol, equal_nan)


def allclose(
    x: Any, y: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    """Whether `isclose` holds everywhere, as a bool. It builds no mask."""
    return _verdict(ALLCLOSE.call(None, x, y, rtol, atol, equal_nan))


def array_equal(x: Any, y: Any) -> Any:
    """Whether the shapes and all values are equal, as a bool. It builds no mask."""
    return _verdict(ARRAY_EQUAL.call(None, x, y))


def _verdict(result: Any) -> Any:
    """A Python bool, unless the result is still to be computed."""
    adapter = adapter_of(result)
    return result if isinstance(result, Traced) or (adapter and adapter.lazy) else bool(result)

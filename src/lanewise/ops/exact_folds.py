"""`exact=True`: sums and means as folds that round the exact value once."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from operator import or_

from lanewise.core.dtypes import FLOAT64, DType, holds
from lanewise.ir import exact_sums
from lanewise.ir.expr import Expr
from lanewise.ir.pairs import halves_of
from lanewise.ir.reducer import Reducer, Values
from lanewise.lower.lowering import lowering
from lanewise.lower.values import Value
from lanewise.ops import folds
from lanewise.ops.folds import Fold


def _terms(x: Value, dtype: object, result: DType, skip_nan: bool) -> Values:
    """Floats whose sum is each element."""
    if dtype is None and not holds(result, x.element):  # a 64-bit integer
        return halves_of(x.expr)
    return (folds.values_of(x, result, skip_nan),)


def _summation(
    terms: Values, count: int, result: DType, in_blocks: bool
) -> tuple[Reducer, Callable[[Values, Expr | None], Expr]]:
    element = terms[0].dtype
    if lowering().is_careful:
        careful = partial(exact_sums.careful_result, dtype=result, element=element)
        return exact_sums.careful_sum(element, len(terms)), careful
    quick = partial(exact_sums.quick_result, dtype=result)
    if element is FLOAT64 or not in_blocks:
        return exact_sums.quick_sum(element, len(terms)), quick
    if count > exact_sums.SHORT:
        return exact_sums.quick_sum_in_blocks(), quick
    most = 16 if count <= 16 else exact_sums.SHORT
    return exact_sums.spanned_sum(), lambda s, n: quick(exact_sums.as_quick_sum(s, most), n)


def _fold(
    x: Value,
    count: int,
    dtype: object = None,
    skip_nan: bool = False,
    *,
    is_mean: bool,
    in_blocks: bool = True,
) -> Fold:
    """Without `in_blocks`, for loops that mostly take one element at a time."""
    result = (folds.float_dtype if is_mean else folds.total_dtype)(x, dtype)
    if not result.is_float:
        return folds.sum_of(x, count, dtype, skip_nan)
    inputs = _terms(x, dtype, result, skip_nan)
    reducer, rounded = _summation(inputs, count, result, in_blocks)

    def finish(state: Values, elements: Expr) -> Expr:
        return rounded(state, elements if is_mean else None)

    return folds.over_numbers(Fold(reducer, inputs, finish, result), x, is_mean and skip_nan)


sum_of, mean_of = (partial(folds.linear(_fold), is_mean=each) for each in (False, True))


def vouched(result: Value) -> Value:
    """Has the call made again, carefully, if any of these results is in doubt."""
    if result.element.is_inexact and not lowering().is_careful:
        parts = result.expr.parts if result.element.is_complex else [result.expr]
        lowering().doubt(result.shape, reduce(or_, map(exact_sums.is_in_doubt, parts)))
    return result

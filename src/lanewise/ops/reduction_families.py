"""The families of reductions along axes. Each declares the op of the function that it decorates."""

from __future__ import annotations

import math
from functools import partial

from lanewise.core.dtypes import INT64
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import as_flag, as_reduced_axes, dense_strides
from lanewise.ir.expr import const, position
from lanewise.lower.lowering import passed
from lanewise.lower.values import Value, as_number
from lanewise.marks import units
from lanewise.ops import exact_folds, folds
from lanewise.ops.declaration import Declarer, declare
from lanewise.ops.reduction import Axes, MakeFold, reduced, with_dtype
from lanewise.ops.reduction_gradients import (
    of_deviation,
    of_extreme,
    of_mean,
    of_product,
    of_sum,
    of_variance,
    over_axes,
)
from lanewise.ops.roles import Array, Dtype, Flag, Initial, Mask, Number, Option, OwnUnit


def total(is_mean: bool = False, skip_nan: bool = False) -> Declarer:
    def rule(
        x: Array,
        where: Mask,
        axis: Axes = None,
        keepdim: Option = False,
        dtype: Dtype = None,
        exact: Flag = False,
    ) -> Value:
        source = exact_folds if as_flag(exact, "exact") else folds
        make = source.mean_of if is_mean else source.sum_of
        result = reduced(x, make, axis, keepdim, where, dtype=dtype, skip_nan=skip_nan)
        return exact_folds.vouched(result) if exact else result

    return declare(rule, over_axes(of_mean if is_mean else of_sum, skip_nan), takes_complex=True)


def variance(root: bool = False, skip_nan: bool = False) -> Declarer:
    def rule(
        x: Array,
        where: Mask,
        axis: Axes = None,
        keepdim: Option = False,
        dtype: Dtype = None,
        ddof: OwnUnit[Number] = 0,
    ) -> Value:
        make = partial(folds.variance_of, dtype=dtype, ddof=ddof, skip_nan=skip_nan, root=root)
        return reduced(x, make, axis, keepdim, where)

    gradient = over_axes(of_deviation if root else of_variance, skip_nan, takes_ddof=True)
    return declare(rule, gradient, unit=None if root else units.to_the(2), takes_complex=True)


def product() -> Declarer:
    return declare(
        with_dtype(folds.product_of), over_axes(of_product), unit=units.obscure, takes_complex=True
    )


def extreme(largest: bool, skip_nan: bool = False) -> Declarer:
    def make(x: Value, count: int, is_masked: bool, initial: object) -> folds.Fold:
        fold = folds.extreme_of(x, count, largest, skip_nan)
        if initial is not None:
            first = passed(as_number(initial, "initial"), x.element, "initial")
            return folds.starting_from(fold, first, largest, skip_nan)
        if is_masked:
            raise InvalidArgumentError("where= may select nothing, so give initial= too")
        return fold

    def rule(
        x: Array, where: Mask, axis: Axes = None, keepdim: Option = False, initial: Initial = None
    ) -> Value:
        return reduced(x, make, axis, keepdim, where, is_masked=where is not None, initial=initial)

    return declare(rule, over_axes(of_extreme, skip_nan))


def place(largest: bool, skip_nan: bool = False) -> Declarer:
    def rule(x: Array, where: Mask, axis: Axes = None, keepdim: Option = False) -> Value:
        axes = as_reduced_axes(axis, x.ndim)
        steps = iter(dense_strides(tuple(x.shape[each] for each in axes), 1))
        strides = tuple(next(steps) if each in axes else 0 for each in range(x.ndim))
        single = math.prod(x.shape[each] for each in axes) == 1
        places = const(0, INT64) if single else position(strides)
        make = partial(folds.place_of, largest=largest, places=places, skip_nan=skip_nan)
        return reduced(x, make, axis, keepdim, where)

    return declare(rule, unit=units.unitless)


def of_truths(make: MakeFold) -> Declarer:
    def rule(x: Array, where: Mask, axis: Axes = None, keepdim: Option = False) -> Value:
        return reduced(x, make, axis, keepdim, where)

    return declare(rule, unit=units.unitless, takes_complex=True)

"""The rule that all axis reductions share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Annotated

from lanewise.core.dtypes import INT64
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import as_flag, as_ints, as_reduced_axes, dense_strides
from lanewise.core.slicing import Window
from lanewise.ir.expr import Access, Expr, const, position, scalar
from lanewise.ir.loops import Loop, ReduceLoop, Store
from lanewise.lower.lowering import lowering
from lanewise.lower.values import Value
from lanewise.ops import folds
from lanewise.ops.declaration import (
    Array,
    Dtype,
    Number,
    Option,
    option,
)
from lanewise.ops.folds import Fold

MakeFold = Callable[..., Fold]  # (x, count, **attributes)


def reduced(x: Value, make: MakeFold, axis: object, keepdim: object, **attributes: object) -> Value:
    axes = as_reduced_axes(axis, x.ndim)
    keep = keepdim == 1 or as_flag(keepdim, "keepdim")  # NumPy takes keepdims=1
    count = math.prod(x.shape[each] for each in axes)
    fold = make(x, count, **attributes)
    reducer = fold.reducer
    surviving = [each for each in range(x.ndim) if keep or each not in axes]
    shape = tuple(1 if each in axes else x.shape[each] for each in surviving)
    if count == 0:
        if fold.needs_elements:
            raise InvalidArgumentError(
                f"x has shape {x.shape}, so axes {axes} hold nothing; there must be an element"
            )
        return Value(shape, fold.dtype, _without_loop(fold, reducer.start, 0))
    if count == 1:
        alone = _without_loop(fold, reducer.stepped(reducer.start, fold.inputs), 1)
        value = lowering().result(x.shape, fold.dtype, alone, x)
        return value.through(Window(shape, surviving)).in_c_order()
    result = fold.finish(reducer.state, scalar(count, INT64))
    over_input = Window(
        x.shape, [None if each in axes else surviving.index(each) for each in range(x.ndim)]
    )

    def emit(target: Access) -> list[Loop]:
        store = Store(target._replace(strides=over_input.strides(target.strides)), result)
        return [ReduceLoop(x.shape, axes, reducer, fold.inputs, (store,))] if x.size else []

    return lowering().produce_dense(shape, fold.dtype, emit)


def _without_loop(fold: Fold, block: tuple[Expr, ...], count: int) -> Expr:
    return fold.finish(fold.reducer.widened(block), const(count, INT64))


Axes = Annotated[object, option(as_reduced_axes)]
Rule = Callable[..., Value]


def along_axes(make: MakeFold, **fixed: object) -> Rule:
    def rule(x: Array, axis: Axes = None, keepdim: Option = False) -> Value:
        return reduced(x, make, axis, keepdim, **fixed)

    return rule


def with_dtype(make: MakeFold, **fixed: object) -> Rule:
    def rule(x: Array, axis: Axes = None, keepdim: Option = False, dtype: Dtype = None) -> Value:
        return reduced(x, make, axis, keepdim, dtype=dtype, **fixed)

    return rule


def variance(**fixed: object) -> Rule:
    def rule(
        x: Array, axis: Axes = None, keepdim: Option = False, dtype: Dtype = None, ddof: Number = 0
    ) -> Value:
        return reduced(x, folds.variance_of, axis, keepdim, dtype=dtype, ddof=ddof, **fixed)

    return rule


def place_of_extreme(largest: bool) -> Rule:
    def rule(x: Array, axis: Axes = None, keepdim: Option = False) -> Value:
        axes = as_reduced_axes(axis, x.ndim)
        steps = iter(dense_strides(tuple(x.shape[each] for each in axes), 1))
        strides = tuple(next(steps) if each in axes else 0 for each in range(x.ndim))
        single = math.prod(x.shape[each] for each in axes) == 1
        places = const(0, INT64) if single else position(strides)
        return reduced(x, folds.place_of, axis, keepdim, largest=largest, places=places)

    return rule


def raw_axes(dims: object, reduce_all: object, rank: int) -> tuple[int, ...] | None:
    """The axes of Paddle's kernel form, where none at all means every one."""
    listed = () if dims is None else as_ints(dims, "dims")
    axes = as_reduced_axes(listed, rank, "dims")
    return None if as_flag(reduce_all, "reduce_all") or not listed else axes


def raw_sum(
    x: Array,
    dims: Option = (),
    keep_dim: Option = False,
    reduce_all: Option = False,
    out_dtype: Dtype = None,
) -> Value:
    axes = raw_axes(dims, reduce_all, x.ndim)
    return reduced(x, folds.sum_of, axes, as_flag(keep_dim, "keep_dim"), dtype=out_dtype)

"""The rule that all axis reductions share, and their records."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from lanewise.core.dtypes import INT64
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import as_flag, as_ints, as_reduced_axes, dense_strides
from lanewise.core.slicing import Window
from lanewise.engine.dispatch import define
from lanewise.engine.op import Op
from lanewise.engine.traced import Traced
from lanewise.ir.expr import Access, Expr, const, position, scalar
from lanewise.ir.loops import Loop, ReduceLoop, Store
from lanewise.ops import folds
from lanewise.ops.folds import Fold

MakeFold = Callable[..., Fold]  # (x, count, **attributes)


def reduced(x: Traced, make: MakeFold, axis: Any, keepdim: Any, **attributes: Any) -> Traced:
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
        return Traced(x.trace, shape, fold.dtype, _without_loop(fold, reducer.start, 0))
    if count == 1:
        alone = _without_loop(fold, reducer.stepped(reducer.start, fold.inputs), 1)
        value = x.trace.result(x.shape, fold.dtype, alone, x)
        return value.through(Window(shape, surviving)).in_c_order()
    result = fold.finish(reducer.state, scalar(count, INT64))
    over_input = Window(
        x.shape, [None if each in axes else surviving.index(each) for each in range(x.ndim)]
    )

    def emit(target: Access) -> list[Loop]:
        store = Store(target._replace(strides=over_input.strides(target.strides)), result)
        return [ReduceLoop(x.shape, axes, reducer, fold.inputs, (store,))] if x.size else []

    return x.trace.produce_dense(shape, fold.dtype, emit)


def _without_loop(fold: Fold, block: tuple[Expr, ...], count: int) -> Expr:
    return fold.finish(fold.reducer.widened(block), const(count, INT64))


#: The fold behind each reduction, by op name.
FOLDS: dict[str, MakeFold] = {}


def _reduction(name: str, make: MakeFold, **attributes: Any) -> Op:
    def rule(x: Traced, axis: Any, keepdim: Any, *values: Any) -> Traced:
        return reduced(x, make, axis, keepdim, **dict(zip(attributes, values, strict=True)))

    FOLDS[name] = make
    common = {"axis": None, "keepdim": False}
    return define(Op(name, rule, attributes=common | attributes, read_axis=as_reduced_axes))


def _arg_reduction(name: str, largest: bool) -> Op:
    def rule(x: Traced, axis: Any, keepdim: Any) -> Traced:
        axes = as_reduced_axes(axis, x.ndim)
        steps = iter(dense_strides(tuple(x.shape[each] for each in axes), 1))
        strides = tuple(next(steps) if each in axes else 0 for each in range(x.ndim))
        single = math.prod(x.shape[each] for each in axes) == 1
        places = const(0, INT64) if single else position(strides)
        return reduced(x, FOLDS[name], axis, keepdim, places=places)

    FOLDS[name] = partial(folds.place_of, largest=largest)
    attributes = {"axis": None, "keepdim": False}
    return define(Op(name, rule, attributes=attributes, read_axis=as_reduced_axes))


def _sum_raw(x: Traced, dims: Any, keep_dim: Any, reduce_all: Any, out_dtype: Any) -> Traced:
    listed = () if dims is None else as_ints(dims, "dims")
    axes = as_reduced_axes(listed, x.ndim, "dims")
    everything = as_flag(reduce_all, "reduce_all") or not listed
    keep = as_flag(keep_dim, "keep_dim")
    return reduced(x, folds.sum_of, None if everything else axes, keep, dtype=out_dtype)


_RAW = {"dims": (), "keep_dim": False, "reduce_all": False, "out_dtype": None}
_SPREAD = {"dtype": None, "ddof": 0}
SUM = _reduction("sum", folds.sum_of, dtype=None)
SUM_RAW = define(Op("sum_raw", _sum_raw, attributes=_RAW))
MEAN = _reduction("mean", folds.mean_of, dtype=None)
VAR = _reduction("var", folds.variance_of, **_SPREAD)
STD = _reduction("std", partial(folds.variance_of, root=True), **_SPREAD)
PROD = _reduction("prod", folds.product_of, dtype=None)
MIN = _reduction("min", partial(folds.extreme_of, largest=False))
MAX = _reduction("max", partial(folds.extreme_of, largest=True))
ARGMIN = _arg_reduction("argmin", largest=False)
ARGMAX = _arg_reduction("argmax", largest=True)
ANY = _reduction("any", folds.any_of)
ALL = _reduction("all", folds.all_of)
COUNT_NONZERO = _reduction("count_nonzero", folds.nonzeros_of)
NANSUM = _reduction("nansum", partial(folds.sum_of, skip_nan=True), dtype=None)
NANMEAN = _reduction("nanmean", partial(folds.mean_of, skip_nan=True), dtype=None)
NANVAR = _reduction("nanvar", partial(folds.variance_of, skip_nan=True), **_SPREAD)
NANSTD = _reduction("nanstd", partial(folds.variance_of, skip_nan=True, root=True), **_SPREAD)
NANMIN = _reduction("nanmin", partial(folds.extreme_of, largest=False, skip_nan=True))
NANMAX = _reduction("nanmax", partial(folds.extreme_of, largest=True, skip_nan=True))

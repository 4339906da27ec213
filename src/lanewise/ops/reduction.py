"""The rule that all axis reductions share."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import Annotated

from lanewise.core.dtypes import BOOL, INT64
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.core.shapes import Shape, as_flag, as_ints, as_reduced_axes, broadcast
from lanewise.core.slicing import Window
from lanewise.core.spec import ArraySpec
from lanewise.graph.stand_ins import StandIn
from lanewise.ir.expr import Access, Expr, const, scalar
from lanewise.ir.loops import Loop, ReduceLoop, Store
from lanewise.ir.reducer import Reducer, Values
from lanewise.lower.lowering import lowering
from lanewise.lower.stages import Emit
from lanewise.lower.values import Value
from lanewise.ops import folds
from lanewise.ops.folds import Fold
from lanewise.ops.roles import Array, Dtype, Mask, Option, option

_SMALL_BLOCK = 16
_MOST_WRITTEN_STEPS = 256
MakeFold = Callable[..., Fold]  # (x, count, **attributes)


def check_mask(mask: Value | StandIn, x: Value | StandIn) -> None:
    if mask.element is not BOOL:
        raise InvalidTypeError(f"where has dtype {mask.element}; it must be bool")
    if broadcast({"x": x.shape, "where": mask.shape}) != x.shape:
        raise InvalidArgumentError(f"where has shape {mask.shape}; it must broadcast to {x.shape}")


def keeps(keepdim: object) -> bool:
    return keepdim == 1 or as_flag(keepdim, "keepdim")  # NumPy takes keepdims=1


def reduced(
    x: Value,
    make: MakeFold,
    axis: object = None,
    keepdim: object = False,
    where: Value | None = None,
    most_written_out: int = 1,
    **attributes: object,
) -> Value:
    if where is not None:
        check_mask(where, x)
        where = where.broadcast_to(x.shape)
        x = Value(x.shape, x.element, x.expr, x.layout, x.steps | where.steps)
    axes, keep = as_reduced_axes(axis, x.ndim), keeps(keepdim)
    count = math.prod(x.shape[each] for each in axes)
    fold = make(x, count, **attributes)
    fold = fold if where is None else folds.only_where(fold, where.expr)
    reducer = fold.reducer
    surviving = [each for each in range(x.ndim) if keep or each not in axes]
    shape = tuple(1 if each in axes else x.shape[each] for each in surviving)
    if count == 0:
        if fold.needs_elements:
            raise InvalidArgumentError(
                f"x has shape {x.shape}, so axes {axes} hold nothing; there must be an element"
            )
        return Value(shape, fold.dtype, _without_loop(fold, reducer.start, 0))
    is_short = count <= most_written_out and count * len(x.steps) <= _MOST_WRITTEN_STEPS
    if count == 1 or is_short or _is_a_small_block(x, axes, reducer):
        return _written_out(x, fold, axes, Window(shape, surviving))
    result = fold.finish(reducer.state, scalar(count, INT64))
    emit = _reducing(x, axes, surviving, reducer, fold.inputs, (result,))
    return lowering().produce_dense(shape, fold.dtype, emit)


def _reducing(
    x: Value, axes: Shape, surviving: list[int], reducer: Reducer, inputs: Values, results: Values
) -> Emit:
    over_input = Window(
        x.shape, [None if each in axes else surviving.index(each) for each in range(x.ndim)]
    )

    def emit(*targets: Access) -> list[Loop]:
        places = (target._replace(strides=over_input.strides(target.strides)) for target in targets)
        stores = tuple(map(Store, places, results))
        return [ReduceLoop(x.shape, axes, reducer, inputs, stores)] if x.size else []

    return emit


def reduced_state(x: Value, axes: Shape, reducer: Reducer, inputs: Values) -> tuple[Value, ...]:
    """Each word of the final state, as an array."""
    surviving = [each for each in range(x.ndim) if each not in axes]
    shape, count = tuple(x.shape[each] for each in surviving), math.prod(x.shape[a] for a in axes)
    if count == 0:
        return tuple(Value(shape, word.dtype, word) for word in reducer.widened(reducer.start))
    if count == 1:
        words = (Value(x.shape, word.dtype, word) for word in reducer.alone(inputs))
        return tuple(word.through(Window(shape, surviving)) for word in words)
    specs = [ArraySpec.dense(shape, word.dtype, lowering().device) for word in reducer.state]
    emit = _reducing(x, axes, surviving, reducer, inputs, reducer.state)
    return tuple(lowering().produce(specs, emit))


def _is_a_small_block(x: Value, axes: Shape, reducer: Reducer) -> bool:
    """Such as an image's 2 by 2 pixels, whose rows no loop could merge."""
    if len(axes) < 2 or len(reducer.start) > 2 or axes[-1] - axes[0] < len(axes):
        return False
    count = math.prod(x.shape[each] for each in axes)
    return count <= min(
        _SMALL_BLOCK, reducer.limit or _SMALL_BLOCK, 4 * _SMALL_BLOCK // len(x.steps)
    )


def _written_out(x: Value, fold: Fold, axes: Shape, results: Window) -> Value:
    """A step for each element, in one expression, which so fuses with what follows."""
    block, slices = fold.reducer.start, []
    for starts in product(*(range(x.shape[each] if each in axes else 1) for each in range(x.ndim))):
        sources = [None if source in axes else source for source in results.sources]
        window = results._replace(sources=sources, starts=starts)
        inputs = (Value(x.shape, each.dtype, each).through(window).expr for each in fold.inputs)
        block = fold.reducer.stepped(block, tuple(inputs))
        slices.append(x.through(window))
    result = _without_loop(fold, block, len(slices))
    return lowering().result(results.shape, fold.dtype, result, *slices).in_c_order()


def _without_loop(fold: Fold, block: tuple[Expr, ...], count: int) -> Expr:
    return fold.finish(fold.reducer.widened(block), const(count, INT64))


Axes = Annotated[object, option(as_reduced_axes)]
Rule = Callable[..., Value]


def with_dtype(make: MakeFold, **fixed: object) -> Rule:
    def rule(
        x: Array, where: Mask, axis: Axes = None, keepdim: Option = False, dtype: Dtype = None
    ) -> Value:
        return reduced(x, make, axis, keepdim, where, 1, dtype=dtype, **fixed)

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

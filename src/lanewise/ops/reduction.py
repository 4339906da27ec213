"""The rule that all axis reductions share."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import Annotated, Any

from lanewise.core.dtypes import INT64
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import Shape, as_flag, as_ints, as_reduced_axes, dense_strides
from lanewise.core.slicing import Window
from lanewise.core.spec import ArraySpec
from lanewise.ir.expr import Access, Expr, const, position, scalar
from lanewise.ir.loops import Loop, ReduceLoop, Store
from lanewise.ir.reducer import Reducer, Values
from lanewise.lower.lowering import Emit, lowering
from lanewise.lower.values import Value
from lanewise.ops import folds
from lanewise.ops.declaration import Array, Dtype, Number, Option, option
from lanewise.ops.exact_folds import vouched
from lanewise.ops.folds import Fold

_SMALL_BLOCK = 16
MakeFold = Callable[..., Fold]  # (x, count, **attributes)


class Selection(Value):
    """An array with the `where` and `initial` of a reduction, for a rule to pass to `reduced`."""

    __slots__ = ("initial", "mask")

    def __init__(self, x: Value, mask: Value | None, initial: Expr | None) -> None:
        steps = x.steps | mask.steps if mask else x.steps
        super().__init__(x.shape, x.element, x.expr, x.layout, steps)
        self.mask, self.initial = mask, initial

    def applied_to(self, fold: Fold, attributes: dict[str, Any]) -> Fold:
        if self.initial is not None:
            fold = folds.starting_from(fold, self.initial, **attributes)
        return folds.only_where(fold, self.mask.expr) if self.mask else fold


def keeps(keepdim: object) -> bool:
    return keepdim == 1 or as_flag(keepdim, "keepdim")  # NumPy takes keepdims=1


def reduced(x: Value, make: MakeFold, axis: object, keepdim: object, **attributes: object) -> Value:
    axes = as_reduced_axes(axis, x.ndim)
    keep = keeps(keepdim)
    count = math.prod(x.shape[each] for each in axes)
    fold = make(x, count, **attributes)
    fold = x.applied_to(fold, attributes) if isinstance(x, Selection) else fold
    reducer = fold.reducer
    surviving = [each for each in range(x.ndim) if keep or each not in axes]
    shape = tuple(1 if each in axes else x.shape[each] for each in surviving)
    if count == 0:
        if fold.needs_elements:
            raise InvalidArgumentError(
                f"x has shape {x.shape}, so axes {axes} hold nothing; there must be an element"
            )
        return Value(shape, fold.dtype, _without_loop(fold, reducer.start, 0))
    if count == 1 or _is_a_small_block(x, axes, reducer):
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


def along_axes(make: MakeFold, **fixed: object) -> Rule:
    def rule(x: Array, axis: Axes = None, keepdim: Option = False) -> Value:
        return reduced(x, make, axis, keepdim, **fixed)

    return rule


def with_dtype(make: MakeFold, **fixed: object) -> Rule:
    def rule(x: Array, axis: Axes = None, keepdim: Option = False, dtype: Dtype = None) -> Value:
        return reduced(x, make, axis, keepdim, dtype=dtype, **fixed)

    return rule


def exactly(make: MakeFold, **fixed: object) -> Rule:
    def rule(x: Array, axis: Axes = None, keepdim: Option = False, dtype: Dtype = None) -> Value:
        return vouched(reduced(x, make, axis, keepdim, dtype=dtype, **fixed))

    return rule


def variance(**fixed: object) -> Rule:
    def rule(
        x: Array, axis: Axes = None, keepdim: Option = False, dtype: Dtype = None, ddof: Number = 0
    ) -> Value:
        return reduced(x, folds.variance_of, axis, keepdim, dtype=dtype, ddof=ddof, **fixed)

    return rule


def place_of_extreme(**fixed: object) -> Rule:
    def rule(x: Array, axis: Axes = None, keepdim: Option = False) -> Value:
        axes = as_reduced_axes(axis, x.ndim)
        steps = iter(dense_strides(tuple(x.shape[each] for each in axes), 1))
        strides = tuple(next(steps) if each in axes else 0 for each in range(x.ndim))
        single = math.prod(x.shape[each] for each in axes) == 1
        places = const(0, INT64) if single else position(strides)
        return reduced(x, folds.place_of, axis, keepdim, places=places, **fixed)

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

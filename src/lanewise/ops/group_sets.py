"""The groups that labels make, as compositions and gradient rules see them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from lanewise.core.dtypes import DType
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import Shape, as_axis, as_flag, line_up
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.ir.expr import Expr, const, select
from lanewise.ir.numerics import no_answer
from lanewise.lower.lowering import computed, lowering, passed
from lanewise.lower.scalars import NATIVE_FORMS
from lanewise.lower.values import Value, as_number
from lanewise.ops.declaration import private
from lanewise.ops.elementwise import where
from lanewise.ops.gathering import gather
from lanewise.ops.labels import as_size
from lanewise.ops.reduction_gradients import PRODUCT_PARTS, Sets
from lanewise.ops.roles import Array, Number
from lanewise.ops.views import along_axis, broadcast_to, reshaped, stored, zeros

_FOR_GRADIENTS = (*PRODUCT_PARTS, "ties of min", "ties of max")  # no caller may name these


def check_labels(values: Value | StandIn, index: Value | StandIn, axis: int) -> None:
    wanted = values.shape[axis:][: index.ndim or 1]
    if index.shape != wanted:
        raise InvalidArgumentError(
            f"index has shape {index.shape}; it must be {wanted}, "
            f"one label for each slice along axis {axis}"
        )
    line_up(index.shape, wanted)


def in_slices(values: Value | StandIn, index: Value | StandIn, axis: int) -> Shape:
    """The shape in which all the axes that the labels span are one."""
    return (*values.shape[:axis], index.size, *values.shape[axis + index.ndim :])


@dataclass
class LabelledSets(Sets):
    index: StandIn
    plan: tuple[object, object]  # its order and its starts
    size: int
    axis: int = 0
    skips_nan: bool = False
    ignore: object = None
    ddof: float = 0

    @classmethod
    def of(
        cls,
        values: StandIn,
        index: StandIn,
        plan: tuple[object, object],
        size: object,
        axis: object,
        ignore: object,
        skipna: object = False,
    ) -> tuple[LabelledSets, StandIn]:
        """Also the values, with one axis of slices."""
        check_labels(values, index, along := as_axis(axis, values.ndim))
        skips, flat = as_flag(skipna, "skipna"), reshaped(index, (index.size,))
        groups = cls(flat, plan, as_size(size), along, skips, ignore)
        return groups, reshaped(values, in_slices(values, index, along))

    def reduce(self, name: str, x: StandIn) -> StandIn:
        options = name, self.axis, None, self.skips_nan, self.ignore, self.ddof
        flags = False, name in _FOR_GRADIENTS
        return OPS["segment_reduce"].call(
            None, x, self.index, *self.plan, self.size, *options, *flags
        )

    def count(self, x: StandIn) -> StandIn:
        if self.skips_nan:
            return self.reduce("count", x)
        shape = (*x.shape[: self.axis], self.size, *x.shape[self.axis + 1 :])
        sizes = replace(self, axis=0).reduce("count", self.index)
        return broadcast_to(along_axis(sizes, self.axis, x.ndim), shape)

    def spread(self, each: StandIn) -> StandIn:
        valid = self.index if self.ignore is None else where(self._ignored, 0, self.index)
        return gather(stored.call(None, each), valid, self.axis)

    def heeded(self, x: StandIn, gradient: StandIn) -> StandIn:
        if self.ignore is not None:
            gradient = where(along_axis(self._ignored, self.axis, x.ndim), 0, gradient)
        return super().heeded(x, gradient)

    @cached_property
    def _ignored(self) -> StandIn:
        return self.index == self.ignore

    def gradient(self, rule: GroupRule, g: StandIn, result: StandIn, x: StandIn) -> StandIn:
        if not self.size:  # every label is ignored
            return zeros(x.shape, g.element)
        return self.heeded(x, rule(self, g, result, x))


#: As a `SetRule`, for groups alone.
GroupRule = Callable[[LabelledSets, StandIn, StandIn, StandIn], StandIn]


def _exactly(fill: float, dtype: DType) -> float:
    is_whole = not isinstance(fill, float) or fill.is_integer()
    if not dtype.is_inexact and not (is_whole and dtype.min <= fill <= dtype.max):
        raise InvalidArgumentError(f"fill is {fill}, which the result's dtype {dtype} cannot hold")
    return fill


NATIVE_FORMS[_exactly] = lambda fill, dtype: fill if dtype.is_float else None


def filling(default: int | None, dtype: DType, fill: object) -> Expr:
    """What an empty group gets."""
    if fill is None:
        return (
            no_answer(dtype) if dtype.is_inexact and default is None else const(default or 0, dtype)
        )
    if dtype.is_complex:
        return passed(as_number(fill, "fill", dtype), dtype)
    return passed(computed(_exactly, as_number(fill, "fill"), dtype), dtype, "fill")


@private("or filled", gradient=lambda g, _, x, occupied, fill: (where(occupied, g, 0),))
def or_filled(x: Array, occupied: Array, fill: Number) -> Value:
    occupied = occupied.broadcast_to(x.shape)
    chosen = select(occupied.expr, x.expr, filling(None, x.element, fill))
    return lowering().result(x.shape, x.element, chosen, x, occupied).in_c_order()

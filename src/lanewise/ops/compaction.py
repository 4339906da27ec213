"""Results whose shapes depend on values. Each is counted first, and then made."""

from __future__ import annotations

from typing import Any

from lanewise.core.dtypes import BOOL, INT64, as_dtype
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError, blamed_on
from lanewise.core.shapes import as_flag, broadcast, dense_strides
from lanewise.graph.graph import as_result, as_tuple
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.ir.expr import Access, const, scalar
from lanewise.ir.loops import CompactLoop, Loop, Store
from lanewise.ir.numerics import cast
from lanewise.lower.lowering import lowering, not_real
from lanewise.lower.values import Value
from lanewise.marks import units
from lanewise.ops import folds
from lanewise.ops.binning import searchsorted
from lanewise.ops.declaration import Gradients, declare, private
from lanewise.ops.elementwise import where
from lanewise.ops.gathering import gather
from lanewise.ops.keys import keyed, like
from lanewise.ops.labels import as_size, flattened
from lanewise.ops.ordering import sort
from lanewise.ops.reduction import reduced
from lanewise.ops.roles import Array, Ints, OwnUnit
from lanewise.ops.scans import cumsum
from lanewise.ops.statistics import count_nonzero
from lanewise.ops.types import A, Data, NumPyArray
from lanewise.ops.views import broadcast_to, places_along, zeros
from lanewise.runtime.arguments import as_array, count_in, plain, require_values

_ADVICE = "use lw.where or a reduction's where=, or call this on an array that is in memory"


def _in_memory(op: str, **operands: object) -> list[Any]:
    with blamed_on(op):
        for name, operand in operands.items():
            require_values(operand, name, _ADVICE)
        return [as_array(operand, name) for name, operand in operands.items()]


def _compacted(x: Value, mask: Value, size: object) -> Value:
    count, x, mask = as_size(size), flattened(x), flattened(mask)

    def emit(target: Access) -> list[Loop]:
        loop = CompactLoop(x.size, mask.expr, const(0, INT64), count, Store(target, x.expr))
        return [loop] if count and x.size else []

    return lowering().produce_dense((count,), x.element, emit)


def _spread(x: Value, mask: Value) -> tuple[Value, Value]:
    shape = broadcast({"x": x.shape, "mask": mask.shape})
    return x.broadcast_to(shape), mask.broadcast_to(shape)


@private("count selected", part_of="masked_select", takes_complex=True)
def _count_selected(x: Array, mask: OwnUnit[Array]) -> Value:
    if mask.element is not BOOL:
        raise InvalidTypeError(f"mask has dtype {mask.element}; it must be bool")
    return reduced(_spread(x, mask)[1], folds.nonzeros_of)


def _masked_select(x: Array, mask: OwnUnit[Array], size: Ints = 1) -> Value:
    return _compacted(*_spread(x, like(mask, cast(mask.expr, mask.element, BOOL))), size)


def _selected_gradient(g: StandIn, result: StandIn, x: StandIn, mask: StandIn, _: int) -> Gradients:
    if not g.size:
        return (zeros(x.shape, g.element),)
    mask = broadcast_to(mask, broadcast({"x": x.shape, "mask": mask.shape}))
    return (where(mask, gather(g, (cumsum(mask) - 1).reshape(mask.shape)), 0),)


@declare(_masked_select, gradient=_selected_gradient, takes_complex=True)
def masked_select(x: A | Data, mask: A | Data, *, name: str | None = None) -> A:
    """The elements where `mask` is true, in C order, as a 1-d array. The two broadcast."""
    x, mask = _in_memory("masked_select", x=x, mask=mask)
    return OPS["masked_select"].call(None, x, mask, count_in(_count_selected.call(None, x, mask)))


def _nonzero(x: Array, size: Ints = 1) -> Value | tuple[Value, ...]:
    if not x.ndim:
        raise InvalidArgumentError("x is 0-d; it must have an axis")
    mask = like(x, cast(x.expr, x.element, BOOL))
    rest = _compacted(Value((x.size,), INT64, places_along((x.size,), 0)), mask, size)
    places = []
    for stride in dense_strides(x.shape, 1)[:-1]:
        places.append(like(rest, rest.expr / scalar(stride, INT64)))
        rest = like(rest, rest.expr - places[-1].expr * scalar(stride, INT64))
    return (*places, rest) if places else rest


@declare(_nonzero, unit=units.unitless, takes_complex=True)
def nonzero(x: A | Data, *, name: str | None = None) -> tuple[A, ...]:
    """For each axis, the int64 places of the elements that are not zero, in C order."""
    (x,) = _in_memory("nonzero", x=x)
    return as_tuple(OPS["nonzero"].call(None, x, count_in(count_nonzero(x))))


@private("run starts", part_of="unique")
def run_starts(x: Array) -> Value:
    keys = keyed(x).keys
    first = Value((1,), BOOL, const(True, BOOL))[: x.size]
    if x.size < 2:
        return first
    return lowering().joined([first, like(keys[1:], keys[1:].expr.ne(keys[:-1].expr))], 0)


@private("run lengths", part_of="unique")
def run_lengths(starts: Array, total: Ints) -> Value:
    starts = like(starts, starts.expr.convert(INT64))  # JAX may have narrowed them
    if not starts.size:
        return starts
    end = Value((1,), INT64, scalar(as_size(total), INT64))
    ends = lowering().joined([starts[1:], end], 0) if starts.size > 1 else end
    return like(starts, ends.expr - starts.expr)


def _unique(x: Array, size: Ints = 1) -> Value:
    """Of elements that are in order."""
    return _compacted(x := flattened(x), run_starts.rule(x), size)


def _unique_gradient(g: StandIn, result: StandIn, x: StandIn, size: int) -> Gradients:
    return _selected_gradient(g, result, x, run_starts.call(None, x), size)


@declare(_unique, gradient=_unique_gradient)
def unique(
    x: A | Data,
    *,
    return_inverse: bool = False,
    return_counts: bool = False,
    name: str | None = None,
) -> Any:
    """The distinct elements in order, with one NaN at most.

    On request, also where each element of `x` lies among them, and how often each occurs.
    """
    with blamed_on("unique"):
        wanted = (
            as_flag(plain(return_inverse, "return_inverse"), "return_inverse"),
            as_flag(plain(return_counts, "return_counts"), "return_counts"),
        )
    (array,) = _in_memory("unique", x=x)
    with blamed_on("unique"):
        if as_dtype(array.dtype).is_complex:
            raise not_real("x")
    ordered = sort(array, None)
    starts: NumPyArray = run_starts.call(None, ordered)
    results: list[NumPyArray] = [OPS["unique"].call(None, ordered, count_in(count_nonzero(starts)))]
    if wanted[0]:
        results.append(searchsorted(results[0], array))
    if wanted[1]:
        results.append(run_lengths.call(None, *nonzero(starts), ordered.shape[0]))
    return as_result(results)

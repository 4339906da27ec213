"""Sums of products. They are as accurate and as repeatable as any sum, but they are not BLAS."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Annotated

from lanewise.core.dtypes import promote
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import Shape, broadcast
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.ir.expr import loads
from lanewise.lower.lowering import lowering
from lanewise.lower.values import Value
from lanewise.marks import units
from lanewise.ops import folds
from lanewise.ops.declaration import Gradients, compose, composed, private
from lanewise.ops.elementwise import cast, widened
from lanewise.ops.reduction import reduced
from lanewise.ops.roles import Array, Option, Traced, option
from lanewise.ops.subscripts import Labelled, Subscripts
from lanewise.ops.types import A, Data
from lanewise.ops.views import broadcast_to

_FEW_TERMS = 4  # so few are added in one expression, which fuses with what follows
_Count = Annotated[int, option()]


def _spread_back(g: StandIn, result: StandIn, x: StandIn, rank: int, _most: int) -> Gradients:
    return (broadcast_to(g[(..., *[None] * rank)], x.shape),)


@private("sum of terms", _spread_back, takes_complex=True)
def _sum_of_terms(x: Array, rank: _Count, most: _Count) -> Value:
    """Over the last axes, of which there are `rank`. Up to `most` terms need no loop."""
    return reduced(x, folds.sum_of, tuple(range(x.ndim - rank, x.ndim)), most_written_out=most)


@private("in rows", gradient=lambda g, *_: (g,), takes_complex=True)
def _in_rows(x: Array) -> Value:
    """Dense along its last axis. Only then is the order of a row's sum the same in any batch."""
    if x.shape[-1] <= _FEW_TERMS or lowering().is_lazy:
        return x
    moving = [node for node in loads([x.expr]) if node.attr.strides[-1]]
    is_dense = moving and all(node.attr.strides[-1] == node.dtype.size for node in moving)
    return x if is_dense else lowering().stored(x.in_c_order())


def summed_products(x: Traced, y: Traced, rank: _Count = 1, most: _Count = _FEW_TERMS) -> StandIn:
    """Of arrays that broadcast, over their last axes, of which there are `rank`."""
    dtype = promote(x.element, y.element)
    terms = widened(cast(x, dtype)) * widened(cast(y, dtype))
    total: StandIn = _sum_of_terms.call(None, terms, rank, most)
    return cast(total, dtype)


def _product_of_all(step: units.UnitStep) -> object:
    return units.product_of(*[1] * len(step.shared))(step)


sum_of_products = composed(
    "sum of products", summed_products, None, "matmul", unit=_product_of_all, takes_complex=True
)


def as_rows(x: StandIn, y: StandIn) -> tuple[StandIn, StandIn]:
    """Views that broadcast, and whose last axis is the one that a matrix product sums."""
    if not (x.ndim and y.ndim and x.shape[-1] == y.shape[-min(y.ndim, 2)]):
        raise InvalidArgumentError(
            f"x has shape {x.shape} and y {y.shape}; a row of x must be as long as a column of y"
        )
    return x, y if y.ndim < 2 else y.mT


def paired(x: StandIn, y: StandIn) -> tuple[StandIn, StandIn]:
    """Each row of one beside each row of the other."""
    return (x[..., None, :], y[..., None, :, :]) if x.ndim > 1 and y.ndim > 1 else (x, y)


def _matmul(x: Traced, y: Traced) -> StandIn:
    x, y = as_rows(x, y)
    return summed_products(*paired(_in_rows.call(None, x), _in_rows.call(None, y))).copy()


@compose(_matmul, unit=_product_of_all, takes_complex=True)
def matmul(x: A | Data, y: A | Data, *, out: A | Data | None = None, name: str | None = None) -> A:
    """The matrix product, as `numpy.matmul`. A row's bits do not depend on the other rows.

    It suits thin, small and batched products. On large square ones BLAS is many times as fast.
    """
    return OPS["matmul"].call(out, x, y)


def contracted(subscripts: Subscripts, operands: Sequence[StandIn], in_rows: bool) -> StandIn:
    """Two operands at a time, from the left, summing each label as soon as no other has it."""
    dtype = reduce(promote, (each.element for each in operands))
    first, *others = subscripts.labelled([widened(cast(each, dtype)) for each in operands])
    if not others:
        summed = [label for label in first.labels if label not in subscripts.output]
        terms = first.aligned([*subscripts.output, *summed])
        total: StandIn = _sum_of_terms.call(None, terms, len(summed), _FEW_TERMS)
        return cast(total, dtype)
    for number, second in enumerate(others, 1):
        wanted = {*subscripts.output, *(x for each in others[number:] for x in each.labels)}
        both = list(dict.fromkeys([*subscripts.output, *first.labels, *second.labels]))
        present = [label for label in both if label in first.labels or label in second.labels]
        kept, summed = [x for x in present if x in wanted], [x for x in present if x not in wanted]
        x, y = (each.aligned([*kept, *summed]) for each in (first, second))
        if in_rows and summed:
            shape = broadcast({"x": x.shape, "y": y.shape})[len(kept) :]
            product = summed_products(_as_one_row(x, shape), _as_one_row(y, shape))
        else:
            product = summed_products(x, y, len(summed)) if summed else x * y
        first = Labelled(product, kept)
    return cast(first.aligned(subscripts.output), dtype)


def _as_one_row(x: StandIn, summed: Shape) -> StandIn:
    kept = x.shape[: -len(summed)]
    return _in_rows.call(None, broadcast_to(x, (*kept, *summed)).reshape(*kept, math.prod(summed)))


def _einsum(subscripts: Option = "i", *operands: Traced) -> StandIn:
    parsed = Subscripts.parse(subscripts, [each.ndim for each in operands])
    return contracted(parsed, operands, in_rows=True).copy()


@compose(_einsum, unit=_product_of_all, takes_complex=True)
def einsum(
    subscripts: str, *operands: A | Data, out: A | Data | None = None, name: str | None = None
) -> A:
    """Sums of products in Einstein's notation, as `numpy.einsum`. The result is a new array.

    The operands are taken two at a time from the left, so put first those that shrink the most.
    """
    return OPS["einsum"].call(out, subscripts, *operands)

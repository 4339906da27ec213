"""Matrix products, as sums of products. They are accurate and repeatable, but they are not BLAS."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import as_axis, as_ints
from lanewise.graph.methods import OwnArray
from lanewise.graph.stand_ins import StandIn
from lanewise.marks import units
from lanewise.ops import statistics
from lanewise.ops.declaration import composed
from lanewise.ops.elementwise import cast, widened
from lanewise.ops.roles import Traced
from lanewise.translation.movement import moveaxis
from lanewise.translation.operands import Ints, result_type, strong
from lanewise.translation.table import Cost, Effect, declare, translates
from lanewise.translation.ufuncs import apply


def _summed(x: Traced, y: Traced) -> StandIn:
    dtype = result_type(x, y)
    total: StandIn = statistics.sum(widened(cast(x, dtype)) * widened(cast(y, dtype)), -1)
    return cast(total, dtype)


_sum_of_products = composed("sum of products", _summed, None, "matmul", unit=units.product_of(1, 1))


@translates(np.vecdot)
def vecdot(x1: OwnArray, x2: OwnArray, /, *, axis: int = -1) -> OwnArray:
    x1, x2 = (x if axis == -1 else moveaxis(x, axis, -1) for x in map(strong, (x1, x2)))
    if not (x1.ndim and x2.ndim and x1.shape[-1] == x2.shape[-1]):
        raise InvalidArgumentError(
            f"the summed axes, which end the shapes {x1.shape} and {x2.shape}, must be equal"
        )
    return _sum_of_products.call(None, x1, x2)


@translates(np.matmul, operator.matmul)
def matmul(x1: OwnArray, x2: OwnArray, /) -> OwnArray:
    x1, x2 = strong(x1), strong(x2)
    if x2.ndim < 2:
        return vecdot(x1, x2)
    return vecdot(x1, x2.mT) if x1.ndim < 2 else vecdot(x1[..., None, :], x2.mT[..., None, :, :])


@translates(np.tensordot)
def tensordot(a: OwnArray, b: OwnArray, axes: int | Sequence[Ints] = 2) -> OwnArray:
    a, b = strong(a), strong(b)
    given = (tuple(range(-axes, 0)), tuple(range(axes))) if isinstance(axes, int) else axes
    rows, summed = [], []
    for x, own in zip((a, b), given, strict=True):
        along = [as_axis(each, x.ndim) for each in as_ints(own, "axes")]
        kept = [each for each in range(x.ndim) if each not in along]
        summed.append([x.shape[each] for each in along])
        shape = (*(x.shape[each] for each in kept), int(np.prod(summed[-1])))
        rows.append(x.transpose(*kept, *along).reshape(shape))
    if summed[0] != summed[1]:
        raise InvalidArgumentError(f"the summed axes have the lengths {summed[0]} and {summed[1]}")
    return vecdot(rows[0][(..., *[None] * (rows[1].ndim - 1), slice(None))], rows[1])


declare(operator.imatmul, effect=Effect.WRITE)


@translates(np.dot)
def dot(a: OwnArray, b: OwnArray) -> OwnArray:
    a, b = strong(a), strong(b)
    return (
        tensordot(a, b, (-1, max(b.ndim - 2, 0))) if a.ndim and b.ndim else apply(np.multiply, a, b)
    )


translates(np.ndarray.dot)(lambda a, other: dot(a, other))


@translates(np.outer, cost=Cost.MOVEMENT)
def outer(a: OwnArray, b: OwnArray) -> OwnArray:
    return apply(np.multiply, strong(a).ravel()[:, None], strong(b).ravel())

"""NumPy's products and convolutions, as sums of products."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import numpy as np

from lanewise.core.dtypes import NumpyDtype
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import as_axis, as_ints, broadcast
from lanewise.core.sizes import smaller
from lanewise.graph.methods import OwnArray
from lanewise.graph.stand_ins import StandIn, open_recording
from lanewise.ops import joining, products
from lanewise.ops.checks import require
from lanewise.ops.elementwise import isfinite
from lanewise.ops.subscripts import Subscripts
from lanewise.translation.movement import moveaxis, sliding_window_view
from lanewise.translation.operands import Ints, converted, result_type, strong, traced
from lanewise.translation.table import Cost, Effect, NoTranslation, declare, translates
from lanewise.translation.ufuncs import apply

_product = partial(translates, cost=Cost.PASS)
_MOST_USES = 2  # of each element that is read or written
_MOST_USES_IN_A_BATCH = 3  # for each of whose matrices NumPy calls BLAS
_SHORT = 16  # terms in a sum, or sums in a product
_UNCACHED_BYTES = 48 << 20  # from which a matrix is read no faster than we can add accurately
_FEW_TERMS = 1 << 12  # which take less time than a call to BLAS and the end of a region
_SHORT_KERNEL = 32  # of a convolution, whose terms are each a dense load


def _can_use_blas(dtype: NumpyDtype) -> bool:
    recording = open_recording()
    return recording is not None and recording.can_decline and dtype.char in "fdFD"


def _leave_to_blas(terms: int, dtype: NumpyDtype, is_quicker: Callable[[], bool]) -> None:
    """Shapes alone decide, so no bit ever varies."""
    if (
        _can_use_blas(dtype)
        and terms * (4 if dtype.kind == "c" else 1) > _FEW_TERMS
        and is_quicker()
    ):
        raise NoTranslation("BLAS is quicker on such a product")


def _suits_blas(x: OwnArray, y: OwnArray, terms: int, dtype: NumpyDtype) -> bool:
    """It gains by using each element many times, and on long rows by rounding each step."""
    length = x.shape[-1]
    sums, is_a_batch = terms // length, min(x.ndim, y.ndim) > 3
    if terms > (_MOST_USES_IN_A_BATCH if is_a_batch else _MOST_USES) * (x.size + y.size + sums):
        return True
    is_by_a_vector = sums > _SHORT and smaller(x.size, y.size) < terms
    is_cached = terms * dtype.itemsize < _UNCACHED_BYTES
    return length > _SHORT and (dtype.kind == "c" or (is_by_a_vector and is_cached))


def _along_the_last(x: OwnArray, y: OwnArray) -> OwnArray:
    if not (x.ndim and y.ndim and x.shape[-1] == y.shape[-1]):
        raise InvalidArgumentError(
            f"the summed axes, which end the shapes {x.shape} and {y.shape}, must be equal"
        )
    terms, dtype = math.prod(broadcast({"x": x.shape, "y": y.shape})), result_type(x, y)
    _leave_to_blas(terms, dtype, lambda: _suits_blas(x, y, terms, dtype))
    return products.sum_of_products.call(None, x, y)


@_product(np.vecdot)
def vecdot(x1: OwnArray, x2: OwnArray, /, *, axis: int = -1) -> OwnArray:
    x1, x2 = (x if axis == -1 else moveaxis(x, axis, -1) for x in map(strong, (x1, x2)))
    return _along_the_last(x1.conj(), x2)


_product(np.vdot)(lambda a, b, /: vecdot(strong(a).ravel(), strong(b).ravel()))


@_product(np.matmul, operator.matmul)
def matmul(x1: OwnArray, x2: OwnArray, /) -> OwnArray:
    """Unlike our own op, it reads both where they lie."""
    operands = cast("tuple[StandIn, StandIn]", (strong(x1), strong(x2)))
    return _along_the_last(*products.paired(*products.as_rows(*operands)))


@_product(np.tensordot)
def tensordot(a: OwnArray, b: OwnArray, axes: int | Sequence[Ints] = 2) -> OwnArray:
    a, b = strong(a), strong(b)
    given = axes if isinstance(axes, Sequence) else (tuple(range(-axes, 0)), tuple(range(axes)))
    rows, summed = [], []
    for x, own in zip((a, b), given, strict=True):
        along = [as_axis(each, x.ndim) for each in as_ints(own, "axes")]
        kept = [each for each in range(x.ndim) if each not in along]
        summed.append([x.shape[each] for each in along])
        shape = (*(x.shape[each] for each in kept), math.prod(summed[-1]))
        rows.append(x.transpose(*kept, *along).reshape(shape))
    if summed[0] != summed[1]:
        raise InvalidArgumentError(f"the summed axes have the lengths {summed[0]} and {summed[1]}")
    return _along_the_last(rows[0][(..., *[None] * (rows[1].ndim - 1), slice(None))], rows[1])


declare(operator.imatmul, effect=Effect.WRITE)


def _over(axis: int, a: OwnArray, b: OwnArray, /) -> OwnArray:
    """The last axis of one with that axis of the other."""
    a, b = strong(a), strong(b)
    if not (a.ndim and b.ndim):
        if _can_use_blas(result_type(a, b)):
            raise NoTranslation("BLAS scales by zero without reading an infinity or a NaN")
        return apply(np.multiply, a, b)
    return tensordot(a, b, (-1, max(axis, -b.ndim)))


_product(np.dot)(lambda a, b: _over(-2, a, b))
_product(np.ndarray.dot)(lambda a, other: _over(-2, a, other))
_product(np.inner)(partial(_over, -1))


@translates(np.outer, cost=Cost.MOVEMENT)
def outer(a: OwnArray, b: OwnArray) -> OwnArray:
    return apply(np.multiply, strong(a).ravel()[:, None], strong(b).ravel())


@translates(np.cross, cost=Cost.MOVEMENT)
def cross(a: OwnArray, b: OwnArray, *, axis: int = -1) -> OwnArray:
    a, b = (moveaxis(traced(strong(each)), axis, -1) for each in (a, b))
    if (a.shape[-1], b.shape[-1]) != (3, 3):
        raise NoTranslation("its vectors are not 3 long")
    turns = (1, 2), (2, 0), (0, 1)
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in turns]
    return moveaxis(joining.stack(parts, -1), -1, axis)


def _only_views(subscripts: str, *operands: OwnArray, **_options: object) -> bool:
    return Subscripts.parse(subscripts, [strong(each).ndim for each in operands]).is_a_view


@translates(np.einsum, effect=Effect.VIEW_OR_COPY, cost=Cost.PASS, is_view=_only_views)
def einsum(subscripts: str, /, *operands: OwnArray, optimize: object = False) -> OwnArray:
    arrays = list(map(strong, operands))
    parsed = Subscripts.parse(subscripts, [each.ndim for each in arrays])
    if parsed.is_a_view and parsed.output:
        return parsed.labelled(arrays)[0].aligned(parsed.output)
    if parsed.is_a_view:
        raise NoTranslation("it gives a scalar as it is")
    if optimize is not False:  # with which NumPy calls BLAS
        pairs = zip(parsed.inputs, arrays, strict=True)
        extents = {x: n for own, array in pairs for x, n in zip(own, array.shape, strict=True)}
        elements = sum(x.size for x in arrays) + math.prod(extents[x] for x in parsed.output)
        terms = math.prod(extents.values())
        _leave_to_blas(terms, result_type(*arrays), lambda: terms > _MOST_USES * elements)
    return products.contracted(parsed, list(map(traced, arrays)), in_rows=False)


def _slid(a: OwnArray, v: OwnArray, mode: str, spare_first: bool) -> OwnArray:
    """`v`, which is no longer, against each window of `a`. An even one cannot be centred."""
    spare = len(v) - 1
    if mode not in ("valid", "same", "full"):
        raise NoTranslation(f"mode is {mode!r}")
    before = {"valid": 0, "same": (spare + spare_first) // 2, "full": spare}[mode]
    after = spare - before if mode == "same" else before
    if mode != "valid":  # A padded zero would make NaN of an infinite weight.
        require(isfinite(v), "a weight's size", "every weight must be finite")
        a = joining.pad(a, (before, after))
    return products.sum_of_products.call(None, sliding_window_view(a, len(v)), v, 1, _SHORT_KERNEL)


def _lines(a: object, v: object) -> list[OwnArray]:
    lines = [traced(strong(each)) for each in (a, v)]
    if any(each.ndim != 1 or not each.size for each in lines):
        raise NoTranslation("its operands must have one axis, and some elements")
    return [converted(each, result_type(*lines)) for each in lines]


@translates(np.convolve, cost=Cost.PASS)
def convolve(a: OwnArray, v: OwnArray, mode: str = "full") -> OwnArray:
    a, v = _lines(a, v)
    return _slid(v, a[::-1], mode, True) if len(v) > len(a) else _slid(a, v[::-1], mode, True)


@translates(np.correlate, cost=Cost.PASS)
def correlate(a: OwnArray, v: OwnArray, mode: str = "valid") -> OwnArray:
    a, v = _lines(a, v)
    if len(v) > len(a):
        return _slid(v.conj()[::-1], a[::-1], mode, False)
    return _slid(a, v.conj(), mode, True)

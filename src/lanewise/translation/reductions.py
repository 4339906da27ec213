"""NumPy's reductions, scans and order statistics."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from lanewise.core.dtypes import NumpyDtype, as_dtype
from lanewise.core.shapes import as_reduced_axes
from lanewise.graph.methods import OwnArray
from lanewise.graph.stand_ins import StandIn
from lanewise.ops import averages, elementwise, ordering, quantiles, scans, statistics
from lanewise.ops.elementwise import isnan, sqrt
from lanewise.translation.elementwise import isclose
from lanewise.translation.operands import (
    Ints,
    broadcast_to,
    converted,
    is_number,
    known,
    result_type,
    strong,
)
from lanewise.translation.table import TABLE, Build, Cost, NoTranslation, named, translates
from lanewise.translation.ufuncs import apply

Axes = Ints | None
_WIDEST = {"b": np.int64, "i": np.int64, "u": np.uint64}


def _mask(where: object) -> OwnArray | None:
    if where is None:
        raise NoTranslation("where is None")
    return None if where is True else strong(where)


def _terms(a: OwnArray, dtype: DTypeLike | None) -> tuple[OwnArray, NumpyDtype]:
    """What a sum or a product takes in, and the dtype that it gives."""
    a = strong(a)
    if dtype is not None:
        return converted(a, dtype), np.dtype(dtype)
    return a, np.dtype(_WIDEST.get(a.dtype.kind, a.dtype))


def _reduction(*names: str) -> Callable[[Build], Build]:
    return translates(*named(*names), cost=Cost.PASS)


def _total(ours: Build, ufunc: np.ufunc) -> Build:
    def total(
        a: OwnArray,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        *,
        keepdims: bool = False,
        initial: float | None = None,
        where: object = True,
    ) -> OwnArray:
        a, dtype = _terms(a, dtype)
        result = ours(a, axis, dtype=dtype, keepdim=keepdims, where=_mask(where))
        if initial is None:
            return result
        return apply(ufunc, result, converted(strong(initial), dtype))

    return total


def _nanprod(a: OwnArray, axis: Axes, **options: object) -> OwnArray:
    product: Build = statistics.prod
    return product(elementwise.where(isnan(a), True, a), axis, **options)


def _moment(ours: Build) -> Build:
    def moment(
        a: OwnArray,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        *,
        keepdims: bool = False,
        where: object = True,
        ddof: float | None = None,
        correction: float | None = None,
    ) -> OwnArray:
        removed = correction if ddof is None else ddof
        reduce = partial(ours, a, axis, dtype=dtype, keepdim=keepdims, where=_mask(where))
        if removed is None:
            return reduce()
        result = reduce(ddof=removed)
        if ours in (statistics.var, statistics.std) and known(removed) > 1:
            count = math.prod(a.shape[each] for each in as_reduced_axes(axis, a.ndim))
            if where is not True or count <= removed:
                # With no degree of freedom left ours is NaN, but NumPy divides by zero.
                return elementwise.where(isnan(result), reduce() * math.inf, result)
        return result

    return moment


def _extreme(ours: Build) -> Build:
    return lambda a, axis=None, *, keepdims=False, initial=None, where=True: ours(
        a, axis, keepdim=keepdims, initial=initial, where=_mask(where)
    )


def _verdict(ours: Build) -> Build:
    return lambda a, axis=None, *, keepdims=False, where=True: ours(
        a, axis, keepdim=keepdims, where=_mask(where)
    )


def _along_axes(ours: Build) -> Build:
    return lambda a, axis=None, *, keepdims=False: ours(a, axis, keepdim=keepdims)


def _running(ours: Build, skipna: bool = False) -> Build:
    def running(a: OwnArray, axis: int | None = None, dtype: DTypeLike | None = None) -> OwnArray:
        a, dtype = _terms(a, dtype)
        return ours(a, axis, dtype, skipna=skipna)

    return running


def _running_extreme(ours: Build, skipna: bool = False) -> Build:
    return lambda a, axis, dtype: ours(
        converted(a, a.dtype if dtype is None else dtype), axis, skipna=skipna
    )


def _median(ours: Build) -> Build:
    """With `overwrite_input`, NumPy promises nothing of what its operand then holds."""
    return lambda a, axis=None, *, overwrite_input=False, keepdims=False: ours(
        a, axis, keepdim=keepdims
    )


def _quantile(ours: Build, whole: int) -> Build:
    def quantile(
        a: OwnArray,
        q: float,
        axis: Axes = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> OwnArray:
        if method != "linear" or isinstance(q, StandIn):
            raise NoTranslation("its method is not linear, or q is an array")
        is_weak, shares = is_number(q), np.divide(known(q), whole).tolist()
        return ours(a if is_weak else converted(a, np.float64), shares, axis, keepdim=keepdims)

    return quantile


def _of_ufunc(ufunc: np.ufunc, reduction: object, scan: Build | None = None) -> None:
    @translates(ufunc.reduce, cost=Cost.PASS)
    def reduce(array: OwnArray, axis: Axes = 0, **options: object) -> OwnArray:
        if options.get("dtype", 0) is None:
            del options["dtype"]
        return TABLE[reduction].built((array, axis), options)

    if scan:
        translates(ufunc.accumulate, cost=Cost.PASS)(
            lambda array, axis=0, dtype=None: scan(array, axis, dtype)
        )


sum = _reduction("sum")(_total(statistics.sum, np.add))
prod = _reduction("prod")(_total(statistics.prod, np.multiply))
_reduction("nansum")(_total(statistics.nansum, np.add))
_reduction("nanprod")(_total(_nanprod, np.multiply))
_reduction("mean")(_moment(statistics.mean))
_reduction("min", "amin")(_extreme(statistics.min))
_reduction("max", "amax")(_extreme(statistics.max))
_reduction("any")(_verdict(statistics.any))
_reduction("all")(_verdict(statistics.all))
for _name in "argmin", "argmax", "count_nonzero":
    _reduction(_name)(_along_axes(getattr(statistics, _name)))
for _name in "var", "std", "nanmean", "nanvar", "nanstd":
    _reduction(_name)(_moment(getattr(statistics, _name)))
for _name in "nanmin", "nanmax":
    _reduction(_name)(_extreme(getattr(statistics, _name)))
for _name in "median", "nanmedian":
    _reduction(_name)(_median(getattr(quantiles, _name)))
for _name, _whole in ("quantile", 1), ("percentile", 100):
    _reduction(_name)(_quantile(quantiles.quantile, _whole))
    _reduction(f"nan{_name}")(_quantile(quantiles.nanquantile, _whole))
cumsum = _reduction("cumsum")(_running(scans.cumsum))
cumprod = _reduction("cumprod")(_running(scans.cumprod))
_reduction("nancumsum")(_running(scans.cumsum, skipna=True))
_reduction("nancumprod")(_running(scans.cumprod, skipna=True))
_of_ufunc(np.add, np.sum, cumsum)
_of_ufunc(np.multiply, np.prod, cumprod)
_of_ufunc(np.minimum, np.min, _running_extreme(scans.cummin))
_of_ufunc(np.maximum, np.max, _running_extreme(scans.cummax))
_of_ufunc(np.fmin, np.nanmin, _running_extreme(scans.cummin, skipna=True))
_of_ufunc(np.fmax, np.nanmax, _running_extreme(scans.cummax, skipna=True))
_of_ufunc(np.logical_and, np.all)
_of_ufunc(np.logical_or, np.any)


@translates(np.ptp, cost=Cost.PASS)
def ptp(a: OwnArray, axis: Axes = None, *, keepdims: bool = False) -> OwnArray:
    return statistics.max(a, axis, keepdim=keepdims) - statistics.min(a, axis, keepdim=keepdims)


@translates(np.average, cost=Cost.IN_PYTHON)
def average(
    a: OwnArray, axis: Axes = None, weights: OwnArray | None = None, *, keepdims: bool = False
) -> OwnArray:
    return averages.average(a, axis, weights, keepdim=keepdims)


@translates(np.linalg.norm, cost=Cost.PASS)
def norm(x: OwnArray, ord: object = None, axis: Axes = None, keepdims: bool = False) -> OwnArray:
    x = converted(x, result_type(x, 1.0))
    rank, ord = len(as_reduced_axes(axis, x.ndim)), known(ord)
    if ord is None or (rank, ord) in ((1, 2), (2, "fro")):
        # Over all axes NumPy takes a dot product, whose terms are not rounded to float16.
        terms = elementwise.widened(x) if axis is None else x
        squares = terms * terms if x.dtype.kind != "c" else terms.real**2 + terms.imag**2
        return sqrt(converted(sum(squares, axis, keepdims=keepdims), x.real.dtype))
    if rank != 1 or ord not in (1, math.inf):
        raise NoTranslation(f"ord is {ord}")
    return (statistics.sum if ord == 1 else statistics.max)(abs(x), axis, keepdim=keepdims)


@translates(np.allclose, cost=Cost.PASS)
def allclose(
    a: OwnArray, b: OwnArray, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> OwnArray:
    return statistics.all(isclose(a, b, rtol, atol, equal_nan))


@translates(np.sort, cost=Cost.PASS)
def sort(
    a: OwnArray, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> OwnArray:
    return ordering.sort(a, axis)


@translates(*named("argsort"), cost=Cost.PASS)
def argsort(
    a: OwnArray, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> OwnArray:
    if not (stable or kind in ("stable", "mergesort")):
        raise NoTranslation("NumPy orders ties in a way of its own unless stable=True")
    return ordering.argsort(a, axis)


#: Those that can skip by a mask, so that `x[mask]` need not be gathered for them.
OF_SELECTIONS = "sum", "prod", "mean", "var", "std", "any", "all", "min", "max"


def of_selection(name: str, x: OwnArray, mask: OwnArray, **options: object) -> OwnArray:
    """A reduction of `x[mask]`. For `min` and `max`, the mask must select something."""
    if name in ("min", "max"):
        dtype = as_dtype(x.dtype)
        least, most = (-math.inf, math.inf) if dtype.is_float else (dtype.min, dtype.max)
        options["initial"] = least if name == "max" else most
    return TABLE[getattr(np, name)].built((x,), {"where": broadcast_to(mask, x.shape), **options})

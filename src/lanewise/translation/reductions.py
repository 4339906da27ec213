"""NumPy's reductions, scans and order statistics."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise.core.dtypes import as_dtype
from lanewise.core.errors import TracingError
from lanewise.core.shapes import as_reduced_axes
from lanewise.graph.numpy_calls import ADVICE, NoTranslation, fused
from lanewise.graph.op import FROM_NUMPY, FUNCTIONS
from lanewise.ops import binning, elementwise, ordering, quantiles, statistics
from lanewise.ops.elementwise import isnan, sqrt
from lanewise.ops.marks import FLAT
from lanewise.translation.elementwise import isclose
from lanewise.translation.table import (
    Array,
    Dtype,
    Kind,
    broadcast_to,
    converted,
    dtype_of,
    is_number,
    known,
    named,
    result_type,
    strong,
    translates,
)
from lanewise.translation.ufuncs import apply

Axes = Any  # an int, a tuple of them or None


def _mask(where: Array) -> Array:
    if where is None:
        raise NoTranslation("where is None")
    return None if where is True else strong(where)


def _terms(a: Array, dtype: Any) -> tuple[Array, Dtype]:
    """What a sum or a product takes in, and the dtype that it gives."""
    a = strong(a)
    if dtype is not None:
        return converted(a, dtype), np.dtype(dtype)
    widest = {"b": np.int64, "i": np.int64, "u": np.uint64}
    return a, np.dtype(widest.get(dtype_of(a).kind, dtype_of(a)))


def _total(name: str, ufunc: np.ufunc) -> Callable[..., Array]:
    def total(
        a: Array,
        axis: Axes = None,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: float | None = None,
        where: Array = True,
    ) -> Array:
        a, dtype = _terms(a, dtype)
        if name == "nanprod":
            a = elementwise.where(isnan(a), True, a)
        reduce = FUNCTIONS[name.replace("nanprod", "prod")]
        result = reduce(a, axis, dtype=dtype, keepdim=keepdims, where=_mask(where))
        return (
            result if initial is None else apply(ufunc, result, converted(strong(initial), dtype))
        )

    return translates(Kind.PASS, *named(name))(total)


def _moment(name: str) -> None:
    @translates(Kind.PASS, *named(name))
    def moment(
        a: Array,
        axis: Axes = None,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        where: Array = True,
        ddof: float | None = None,
        correction: float | None = None,
    ) -> Array:
        removed = correction if ddof is None else ddof
        more = {} if removed is None else {"ddof": removed}
        reduce = partial(
            FUNCTIONS[name], a, axis, dtype=dtype, keepdim=keepdims, where=_mask(where)
        )
        result = reduce(**more)
        if name in ("var", "std") and removed is not None and known(removed) > 1:
            count = math.prod(a.shape[each] for each in as_reduced_axes(axis, a.ndim))
            if where is not True or count <= removed:
                # With no degree of freedom left ours is NaN, but NumPy divides by zero.
                return elementwise.where(isnan(result), reduce() * math.inf, result)
        return result


def _extreme(name: str, *aliases: str) -> None:
    @translates(Kind.PASS, *named(name, *aliases))
    def extreme(
        a: Array,
        axis: Axes = None,
        *,
        keepdims: bool = False,
        initial: float | None = None,
        where: Array = True,
    ) -> Array:
        return FUNCTIONS[name](a, axis, keepdim=keepdims, initial=initial, where=_mask(where))


def _verdict(name: str) -> None:
    @translates(Kind.PASS, *named(name))
    def verdict(
        a: Array, axis: Axes = None, *, keepdims: bool = False, where: Array = True
    ) -> Array:
        more = {} if where is True else {"where": _mask(where)}
        return FUNCTIONS[name](a, axis, keepdim=keepdims, **more)


def _running(name: str) -> None:
    @translates(Kind.PASS, *named(name))
    def running(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
        a, dtype = _terms(a, dtype)
        skipna = name.startswith("nan")
        if axis is None and not skipna:
            axis = FLAT  # NumPy leaves these to a table's own method, which does not flatten
        return FUNCTIONS[name.removeprefix("nan")](a, axis, dtype, skipna=skipna)


def _quantile(name: str, ours: Callable[..., Array], whole: int) -> None:
    @translates(Kind.PASS, *named(name))
    def quantile(
        a: Array, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False
    ) -> Array:
        if method != "linear" or hasattr(q, "element"):
            raise NoTranslation("its method is not linear, or q is an array")
        is_weak, shares = is_number(q), np.divide(known(q), whole).tolist()
        return ours(a if is_weak else converted(a, np.float64), shares, axis, keepdim=keepdims)


def _of_ufunc(ufunc: np.ufunc, reduction: object, scan: Callable[..., Array] | None = None) -> None:
    @translates(Kind.PASS, ufunc.reduce)
    def reduce(array: Array, axis: Axes = 0, **options: object) -> Array:
        if options.get("dtype", 0) is None:
            del options["dtype"]
        return fused(reduction, (array, axis), options)

    if scan:
        translates(Kind.PASS, ufunc.accumulate)(
            lambda array, axis=0, dtype=None: scan(array, axis, *[dtype] * (dtype is not None))
        )


sum, prod = _total("sum", np.add), _total("prod", np.multiply)
_total("nansum", np.add)
_total("nanprod", np.multiply)
for _name in "mean", "var", "std", "nanmean", "nanvar", "nanstd":
    _moment(_name)
for _names in ("min", "amin"), ("max", "amax"), ("nanmin",), ("nanmax",):
    _extreme(*_names)
for _name in "any", "all", "argmin", "argmax", "count_nonzero", "median", "nanmedian":
    _verdict(_name)
for _name in "cumsum", "cumprod", "nancumsum", "nancumprod":
    _running(_name)
for _name, _whole in ("quantile", 1), ("percentile", 100):
    _quantile(_name, quantiles.quantile, _whole)
    _quantile(f"nan{_name}", quantiles.nanquantile, _whole)
_of_ufunc(np.add, np.sum, FROM_NUMPY[np.cumsum])
_of_ufunc(np.multiply, np.prod, FROM_NUMPY[np.cumprod])
_of_ufunc(np.minimum, np.min, lambda x, axis: FUNCTIONS["cummin"](x, axis))
_of_ufunc(np.maximum, np.max, lambda x, axis: FUNCTIONS["cummax"](x, axis))
_of_ufunc(np.fmin, np.nanmin, lambda x, axis: FUNCTIONS["cummin"](x, axis, skipna=True))
_of_ufunc(np.fmax, np.nanmax, lambda x, axis: FUNCTIONS["cummax"](x, axis, skipna=True))
_of_ufunc(np.logical_and, np.all)
_of_ufunc(np.logical_or, np.any)


@translates(Kind.PASS, np.ptp)
def ptp(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return statistics.max(a, axis, keepdim=keepdims) - statistics.min(a, axis, keepdim=keepdims)


@translates(Kind.SUBSTITUTE, np.average)
def average(a: Array, axis: Axes = None, weights: Array = None, *, keepdims: bool = False) -> Array:
    return FUNCTIONS["average"](a, axis, weights, keepdim=keepdims)


@translates(Kind.PASS, np.linalg.norm)
def norm(x: Array, ord: object = None, axis: Axes = None, keepdims: bool = False) -> Array:
    x = converted(x, result_type(x, 1.0))
    rank, ord = len(as_reduced_axes(axis, x.ndim)), known(ord)
    if ord is None or (rank, ord) in ((1, 2), (2, "fro")):
        # Over all axes NumPy takes a dot product, whose terms are not rounded to float16.
        terms = elementwise.widened(x) if axis is None else x
        return sqrt(converted(sum(terms * terms, axis, keepdims=keepdims), dtype_of(x)))
    if rank != 1 or ord not in (1, math.inf):
        raise NoTranslation(f"ord is {ord}")
    return (statistics.sum if ord == 1 else statistics.max)(abs(x), axis, keepdim=keepdims)


@translates(Kind.PASS, np.allclose)
def allclose(
    a: Array, b: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    return statistics.all(isclose(a, b, rtol, atol, equal_nan))


@translates(Kind.PASS, np.sort)
def sort(a: Array, axis: int | None = -1, kind: str | None = None, *, stable: Any = None) -> Array:
    return ordering.sort(a, axis)


@translates(Kind.PASS, *named("argsort"))
def argsort(
    a: Array, axis: int | None = -1, kind: str | None = None, *, stable: Any = None
) -> Array:
    if not (stable or kind in ("stable", "mergesort")):
        raise NoTranslation("NumPy orders ties in a way of its own unless stable=True")
    return ordering.argsort(a, axis)


@translates(Kind.MOVEMENT, *named("searchsorted"))
def searchsorted(a: Array, v: Array, side: str = "left") -> Array:
    dtype = result_type(a := strong(a), v := strong(v))
    return binning.searchsorted(converted(a, dtype), converted(v, dtype), side)


@translates(Kind.SUBSTITUTE, np.bincount)
def bincount(x: Array, weights: Array = None, minlength: int = 0) -> Array:
    if hasattr(x, "element") or x.ndim != 1:
        raise NoTranslation("its result's shape depends on values")
    weights = None if weights is None else converted(strong(weights), np.float64)
    return FUNCTIONS["bincount"](x, weights, minlength=minlength)


class Selected:
    """`x[mask]` for a mask of the same shape. Its length is not known, but it can be reduced."""

    REDUCTIONS = "sum", "prod", "mean", "var", "std", "any", "all", "min", "max"

    def __init__(self, values: Array, mask: Array) -> None:
        self._values, self._mask = values, mask

    def reduced(self, name: str, **options: Any) -> Array:
        """For `min` and `max`, the mask must select something."""
        if name in ("min", "max"):
            dtype, is_max = as_dtype(dtype_of(self._values)), name == "max"
            ends = (-math.inf, math.inf) if dtype.is_float else (dtype.min, dtype.max)
            options["initial"] = ends[not is_max]
        mask = broadcast_to(self._mask, self._values.shape)
        return fused(getattr(np, name), (self._values,), {"where": mask, **options})

    def __getattr__(self, name: str) -> Callable[..., Array]:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self.REDUCTIONS[:-2]:
            raise TracingError(f"x[mask].{name} cannot be fused; {ADVICE}")
        return partial(self.reduced, name)

    def __array_function__(self, function: Any, _types: object, args: Any, options: Any) -> Array:
        return getattr(self, function.__name__ if len(args) == 1 else "values")(**options)

    def _refuse(self, *_args: object, **_options: object) -> None:
        raise TracingError(
            "in a fused function, x[mask] can only be reduced, as its length depends on values; "
            f"use lw.where. {ADVICE}"
        )

    __array__ = __array_ufunc__ = __len__ = __getitem__ = __bool__ = __eq__ = _refuse  # type: ignore[assignment]
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __lt__ = __gt__ = __neg__ = _refuse

"""NumPy's elementwise functions that are no ufuncs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.graph.numpy_calls import NoTranslation
from lanewise.ops import elementwise, exact
from lanewise.ops.elementwise import isfinite, isnan
from lanewise.translation.table import (
    Array,
    Kind,
    as_operand,
    broadcast_to,
    converted,
    dtype_of,
    is_number,
    known,
    named,
    result_type,
    strong,
    translates,
    written,
)
from lanewise.translation.ufuncs import apply


@translates(Kind.ELEMENTWISE, np.where)
def where(condition: Array, x: Array, y: Array, /) -> Array:
    return elementwise.where(condition, x, y)


@translates(Kind.ELEMENTWISE, np.select)
def select(condlist: Sequence[Array], choicelist: Sequence[Array], default: Array = 0) -> Array:
    if result_type(*map(strong, condlist)).kind != "b":
        raise NoTranslation("a condition is not bool")
    dtype = result_type(*map(as_operand, (*choicelist, default)))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(
            condition, choice if is_number(choice) else converted(choice, dtype), default
        )
    return converted(default, dtype)


@translates(Kind.ELEMENTWISE, *named("clip"))
def clip(
    a: Array, a_min: Array = None, a_max: Array = None, *, min: Array = None, max: Array = None
) -> Array:
    bounds = min if a_min is None else a_min, max if a_max is None else a_max
    a, (low, high) = strong(a), (None if x is None else as_operand(x) for x in bounds)
    dtype = result_type(a, *(x for x in (low, high) if x is not None))
    if dtype.kind != "f" or (low is None and high is None):
        return elementwise.clip(a, low, high)
    a = converted(a, dtype)
    if low is None or high is None or any(getattr(x, "ndim", 0) for x in (low, high)):
        a = a if low is None else apply(np.maximum, a, low)
        return a if high is None else apply(np.minimum, a, high)
    a = where((a >= low) | isnan(a), a, low)  # between two numbers, a zero keeps its sign
    return where((a <= high) | isnan(a), a, high)


@translates(Kind.ELEMENTWISE, *named("round", "around"))
def round(a: Array, decimals: int = 0) -> Array:
    a = strong(a)
    if dtype_of(a).kind != "f" or abs(known(decimals)) > (4 if dtype_of(a).itemsize == 2 else 22):
        raise NoTranslation("it rounds integers, or to too many decimals")
    if not decimals:
        return exact.round(a)
    scale = 10.0 ** abs(decimals)
    return exact.round(a * scale) / scale if decimals > 0 else exact.round(a / scale) * scale


@translates(Kind.ELEMENTWISE, np.nan_to_num)
def nan_to_num(
    x: Array, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Array:
    return exact.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)


@translates(Kind.ELEMENTWISE, np.isclose)
def isclose(
    a: Array, b: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    if is_number(b):
        b = float(known(b))
        is_near = abs(apply(np.subtract, a, b)) <= atol + rtol * abs(b) if np.isfinite(b) else False
    else:
        b = converted(b := strong(b), result_type(b, 1.0))
        is_near = (abs(apply(np.subtract, a, b)) <= atol + rtol * abs(b)) & isfinite(b)
    is_close = apply(np.equal, a, b) | is_near
    return is_close | (isnan(a) & isnan(b)) if equal_nan else is_close


@translates(Kind.ELEMENTWISE, np.isposinf)
def isposinf(x: Array) -> Array:
    return x == np.inf


@translates(Kind.ELEMENTWISE, np.isneginf)
def isneginf(x: Array) -> Array:
    return x == -np.inf


@translates(Kind.ELEMENTWISE, np.polyval)
def polyval(p: Array, x: Array) -> Array:
    p, y = strong(p), elementwise.where(False, x, False)
    for degree in range(len(p)):
        y = y * x + p[degree, ...]
    return y


@translates(Kind.ELEMENTWISE, *named("astype", "asarray", "asanyarray", "array"))
def astype(x: Array, dtype: Any = None, *, order: str = "K", copy: bool | None = True) -> Array:
    """The layout, and whether a copy is needed, are the caller's affair."""
    if not hasattr(x, "shape"):
        raise NoTranslation("its operand is no array")
    return x if dtype is None else converted(x, dtype)


@translates(Kind.ELEMENTWISE, *named("copy", "ascontiguousarray"))
def copy(a: Array, order: str = "K", *, dtype: Any = None) -> Array:
    if order not in ("C", "F", "A", "K") or not getattr(a, "ndim", 0):
        raise NoTranslation("it has such arguments")
    return astype(a, dtype)


@translates(Kind.ELEMENTWISE, np.copyto)
def copyto(dst: Array, src: Array, casting: str = "same_kind", where: Array = True) -> Array:
    if is_number(src):
        src = elementwise.where(True, src, dst)
    return written(src, dst, where, casting)


@translates(Kind.SUBSTITUTE, np.full_like)
def full_like(a: Array, fill_value: Array, dtype: Any = None) -> Array:
    value = converted(strong(fill_value), dtype_of(a) if dtype is None else dtype)
    return where(broadcast_to(elementwise.logical_or(a, True), a.shape), value, value)


translates(Kind.SUBSTITUTE, np.zeros_like, np.empty_like)(
    lambda a, dtype=None: full_like(a, 0, dtype)
)
translates(Kind.SUBSTITUTE, np.ones_like)(lambda a, dtype=None: full_like(a, 1, dtype))
translates(Kind.SUBSTITUTE, np.result_type)(
    lambda *given: np.result_type(*(dtype_of(x) if hasattr(x, "element") else x for x in given))
)
translates(Kind.SUBSTITUTE, np.real)(strong)

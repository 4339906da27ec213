"""NumPy's elementwise functions that are no ufuncs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from lanewise.core.dtypes import NumpyDtype
from lanewise.graph.methods import OwnArray
from lanewise.ops import complex_parts, elementwise, exact, movement
from lanewise.ops.declaration import composed
from lanewise.ops.elementwise import isfinite, isnan
from lanewise.ops.roles import Operand as OperandParameter
from lanewise.ops.roles import Traced
from lanewise.translation.indexing import nonzero
from lanewise.translation.operands import (
    Operand,
    as_operand,
    broadcast_to,
    converted,
    is_float,
    is_number,
    known,
    result_type,
    strong,
    written,
)
from lanewise.translation.table import (
    Build,
    Cost,
    Effect,
    NoTranslation,
    declare,
    named,
    translates,
)
from lanewise.translation.ufuncs import apply

_elementwise = partial(translates, cost=Cost.ELEMENTWISE)
where: Build = elementwise.where


@_elementwise(np.where)
def _where(condition: Operand, /, *choices: Operand) -> object:
    if len(choices) not in (0, 2):
        raise NoTranslation("it has one array to choose from")
    return where(condition, *choices) if choices else nonzero(strong(condition))


@_elementwise(np.select)
def select(
    condlist: Sequence[OwnArray], choicelist: Sequence[Operand], default: Operand = 0
) -> OwnArray:
    if result_type(*map(strong, condlist)).kind != "b":
        raise NoTranslation("a condition is not bool")
    dtype = result_type(*map(as_operand, (*choicelist, default)))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        chosen = choice if is_number(choice) else converted(strong(choice), dtype)
        default = where(condition, chosen, default)
    return converted(strong(default), dtype)


def _between(a: Traced, low: OperandParameter, high: OperandParameter) -> OwnArray:
    """Between two numbers, a zero keeps its sign."""
    pick: Build = elementwise.where
    raised = pick((a >= low) | isnan(a), a, low)
    return pick((raised <= high) | isnan(raised), raised, high)


_clipped = composed("clip between numbers", _between, None, "clip")  # one pass for a Tensor too


@_elementwise(np.clip)
def clip(
    a: Operand,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
) -> OwnArray:
    bounds = min if a_min is None else a_min, max if a_max is None else a_max
    x, (low, high) = strong(a), (None if each is None else as_operand(each) for each in bounds)
    dtype = result_type(x, *(each for each in (low, high) if each is not None))
    if not is_float(dtype) or (low is None and high is None):
        return elementwise.clip(x, low, high)
    x = converted(x, dtype)
    if low is None or high is None or any(getattr(each, "ndim", 0) for each in (low, high)):
        x = x if low is None else apply(np.maximum, x, low)
        return x if high is None else apply(np.minimum, x, high)
    return _clipped.call(None, x, low, high)


_elementwise(np.ndarray.clip)(lambda a, min=None, max=None: clip(a, min, max))


@_elementwise(*named("round", "around"))
def round(a: Operand, decimals: int = 0) -> OwnArray:
    x = strong(a)
    if not known(decimals) and x.dtype != bool:
        return exact.round(x)
    if not is_float(x.dtype) or abs(decimals) > (4 if x.dtype.itemsize == 2 else 22):
        raise NoTranslation("it rounds integers, or to too many decimals")
    scale = 10.0 ** abs(decimals)
    return exact.round(x * scale) / scale if decimals > 0 else exact.round(x / scale) * scale


@_elementwise(np.nan_to_num)
def nan_to_num(
    x: OwnArray, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> OwnArray:
    return exact.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)


@_elementwise(np.isclose)
def isclose(
    a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> OwnArray:
    is_near: Operand
    if is_number(b):
        b = known(b) * 1.0
        is_near = abs(apply(np.subtract, a, b)) <= atol + rtol * abs(b) if np.isfinite(b) else False
    else:
        b = converted(strong(b), result_type(strong(b), 1.0))
        is_near = (abs(apply(np.subtract, a, b)) <= atol + rtol * abs(b)) & isfinite(b)
    is_close = apply(np.equal, a, b) | is_near
    return is_close | (isnan(a) & isnan(b)) if equal_nan else is_close


_elementwise(np.isposinf)(lambda x: x == np.inf)
_elementwise(np.isneginf)(lambda x: x == -np.inf)


@_elementwise(np.polyval)
def polyval(p: object, x: Operand) -> OwnArray:
    coefficients, y = strong(p), where(False, x, False)
    for degree in range(len(coefficients)):
        y = y * x + coefficients[degree, ...]
    return y


@_elementwise(*named("astype", "asarray", "asanyarray", "array"), effect=Effect.SAME_OR_COPY)
def astype(
    x: object, dtype: DTypeLike | None = None, *, order: str = "K", copy: bool | None = True
) -> OwnArray:
    """The layout is the caller's affair."""
    if not isinstance(x, OwnArray):
        raise NoTranslation("its operand is no array")
    result = x if dtype is None else converted(x, dtype)
    return elementwise.cast(x, x.dtype) if copy and result is x else result


@_elementwise(np.copy)
def copy(a: OwnArray, order: str = "K") -> OwnArray:
    if order not in ("C", "F", "A", "K"):
        raise NoTranslation(f"order is {order!r}")
    return movement.copy(a) if order == "C" else astype(a)


_elementwise(np.ndarray.copy)(lambda a, order="C": copy(a, order))
_elementwise(np.ascontiguousarray, effect=Effect.SAME_OR_COPY)(
    lambda a, dtype=None: astype(a, dtype)
)


@_elementwise(np.copyto, effect=Effect.WRITE)
def copyto(
    dst: OwnArray, src: Operand, casting: str = "same_kind", where: object = True
) -> OwnArray:
    if is_number(src):
        src = elementwise.where(True, src, dst)
    return written(src, dst, where, casting)


@translates(np.full_like, effect=Effect.FILL_LIKE)
def full_like(a: OwnArray, fill_value: Operand, dtype: DTypeLike | None = None) -> OwnArray:
    value = converted(strong(fill_value), a.dtype if dtype is None else dtype)
    return where(broadcast_to(elementwise.logical_or(a, True), a.shape), value, value)


for _function, _value in (np.zeros_like, 0), (np.empty_like, 0), (np.ones_like, 1):
    translates(_function, effect=Effect.FILL_LIKE)(
        lambda a, dtype=None, *, _value=_value: full_like(a, _value, dtype)
    )


@translates(np.result_type, effect=Effect.DESCRIBE)
def common_dtype(*given: Operand | DTypeLike) -> NumpyDtype:
    return np.result_type(*(x.dtype if isinstance(x, OwnArray) else known(x) for x in given))


@translates(*named("real"), effect=Effect.VIEW)
def real(val: OwnArray) -> OwnArray:
    x = strong(val)
    return x._part(False) if x.dtype.kind == "c" else x


@translates(*named("imag"), effect=Effect.VIEW)
def imag(val: OwnArray) -> OwnArray:
    x = strong(val)
    return x._part(True) if x.dtype.kind == "c" else complex_parts.imag(x)


_elementwise(np.ndarray.conj, np.ndarray.conjugate, effect=Effect.SAME_OR_COPY)(
    lambda a: complex_parts.conj(a) if a.dtype.kind == "c" else a
)


def angle(z: Operand, deg: bool = False) -> OwnArray:
    x = strong(z)
    radians = complex_parts.angle(x) if x.dtype.kind == "c" else apply(np.arctan2, 0, x)
    return radians * (180 / math.pi) if deg else radians


declare(np.angle, build=angle, cost=Cost.ELEMENTWISE, is_transcendental=True)

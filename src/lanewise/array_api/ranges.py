"""Evenly spaced values. Integers are worked out exactly, and never wrap."""

from __future__ import annotations

import math
import sys
import typing
from functools import partial

import numpy as np

from lanewise.array_api.creation import asarray, counting, empty, full
from lanewise.array_api.dtypes import Dtype, Place
from lanewise.arrays.tensor import Tensor
from lanewise.core.dtypes import FLOAT64, INT64, UINT64, DType, as_dtype
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.scalars import overflows
from lanewise.core.shapes import as_shape
from lanewise.ops.complex_parts import joined
from lanewise.ops.elementwise import add, cast, multiply, where
from lanewise.ops.exact import floor


def _as_number(x: complex | Tensor, dtype: DType | None) -> float:
    """A whole float is an int to an integer dtype, so that no digit is lost."""
    number = typing.cast(float, x.item() if isinstance(x, Tensor | np.generic) else x)
    if dtype is not None and dtype.is_integer and isinstance(number, float) and number.is_integer():
        return int(number)
    return number


def _check_held(op: str, dtype: DType, *ends: float) -> None:
    for end in ends:
        if dtype.is_integer and not dtype.min - 1 < end < dtype.max + 1:
            raise InvalidArgumentError(
                f"{op}: it reaches {end}, but {dtype} holds only {dtype.min} to {dtype.max}"
            )


def _wrapping_steps(first: int, step: int, count: int, device: Place) -> Tensor:
    """`first + i * step` in uint64, which a cast turns into any integer dtype that holds it."""
    return cast(counting(count, device), np.uint64) * (step % 2**64) + first % 2**64


def _float_steps(first: float, last: float, step: float, count: int, device: Place) -> Tensor:
    """`first + i * step`, on the way to `last`. A span that overflows is taken in halves."""
    places = counting(count, device)
    if math.isfinite(last - first):
        return add(multiply(places, step), first)
    return multiply(add(multiply(places, step / 2), first / 2), 2)


def _integer_range(first: int, stop: int, step: int, dtype: DType, device: Place) -> Tensor:
    (count,) = as_shape(max(-((first - stop) // step), 0))
    ends = (first, first + (count - 1) * step) if count else ()
    _check_held("arange", dtype, *ends)
    for whole in INT64, UINT64:
        if all(whole.min <= end <= whole.max for end in ends):
            return cast(cast(_wrapping_steps(first, step, count, device), whole), dtype)
    if any(overflows(end, FLOAT64) for end in ends):
        raise InvalidArgumentError("arange: its values are too large for float64")
    # No kernel holds such integers, so Python rounds each.
    rounded = empty(count)
    np.asarray(rounded)[:] = np.fromiter(map(float, range(first, stop, step)), np.float64, count)
    return asarray(rounded, dtype=dtype.numpy, device=device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: Dtype | None = None,
    device: Place = None,
) -> Tensor:
    element = None if dtype is None else as_dtype(dtype)
    given = (0, start, step) if stop is None else (start, stop, step)
    first, last, step = (_as_number(x, element) for x in given)
    if not step:
        raise InvalidArgumentError("arange: step must not be zero")
    if isinstance(first, int) and isinstance(step, int) and _is_whole_range(last, element):
        last = math.ceil(last) if step > 0 else math.floor(last)
        return _integer_range(first, last, step, element or INT64, device)
    first, last, step = float(first), float(last), float(step)
    span = (last - first) / step if math.isfinite(last - first) else last / step - first / step
    if not math.isfinite(span):
        raise InvalidArgumentError(f"arange: steps of {step} from {first} to {last} never end")
    (count,) = as_shape(max(math.ceil(span), int(last > first if step > 0 else last < first)))
    if count:
        _check_held("arange", element or FLOAT64, first, first + (count - 1) * step)
    steps = _float_steps(first, last, step if count > 1 else 0.0, count, device)
    return asarray(steps, dtype=dtype)


def _is_whole_range(stop: float, dtype: DType | None) -> bool:
    return isinstance(stop, int) or (dtype is not None and dtype.is_integer and math.isfinite(stop))


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: Dtype | None = None,
    device: Place = None,
    endpoint: bool = True,
) -> Tensor:
    """As NumPy's, an integer dtype rounds down."""
    element, (count,) = as_dtype(FLOAT64 if dtype is None else dtype), as_shape(num, "num")
    first, last = _as_number(start, element), _as_number(stop, element)
    if np.iscomplexobj(first) or np.iscomplexobj(last):
        line = partial(linspace, num=count, device=device, endpoint=endpoint)
        both = joined(line(first.real, last.real), line(first.imag, last.imag))
        return asarray(both, dtype=dtype)
    gaps = max(count - 1 if endpoint else count, 1)
    if element.is_integer and isinstance(first, int) and isinstance(last, int) and count < 2**31:
        step, rest = divmod(last - first, gaps)
        if count:
            _check_held("linspace", element, first, first + (last - first) * (count - 1) // gaps)
        carries = cast(counting(count, device) * rest // gaps, np.uint64)
        return cast(add(_wrapping_steps(first, step, count, device), carries), element)
    points = _float_points(float(first), float(last), count, gaps, device)
    if element.is_integer and count:
        points = floor(points)
        _check_held("linspace", element, points[0].item(), points[-1].item())
    return asarray(points, dtype=element.numpy)


def _float_points(first: float, last: float, count: int, gaps: int, device: Place) -> Tensor:
    places, span = counting(count, device), last - first
    if gaps == 1:
        points = full(count, first, device=device)
    elif abs(span / gaps) < sys.float_info.min:  # such a step has too few digits
        points = places / gaps * span + first
    else:
        step = span / gaps if math.isfinite(span) else last / gaps - first / gaps
        points = _float_steps(first, last, step, count, device)
    return where(places == gaps, last, points)

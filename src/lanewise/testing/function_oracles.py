"""What the mathematical functions and the normalisations must give."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from lanewise.core.dtypes import NumpyDtype as Dtype
from lanewise.core.shapes import Shape
from lanewise.system.host_memory import Array
from lanewise.testing.exact import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    UNJUDGED,
    Expected,
    Refusal,
    cast,
    finfo,
    float_dtype,
    from_parts,
    is_complex,
    is_float,
    part_of,
    promoted,
    ulp,
    wide,
)
from lanewise.testing.oracles import (
    Axes,
    Formula,
    Grouping,
    Oracle,
    checked,
    of_complex,
    present_in,
    taken,
)

INT8 = np.dtype("int8")


def _floating(*operands: ArrayLike) -> Dtype:
    dtype = promoted(*operands)
    if is_float(dtype):
        return dtype
    return promoted(*(promoted(getattr(each, "dtype", dtype), FLOAT16) for each in operands))


def _quiet(x: Array) -> Array:
    """With no signalling NaN, for which C libraries disagree on `pow(x, 0)` and the like."""
    return np.where(x == x, x, np.array(np.nan, x.dtype)) if is_float(x.dtype) else x


def rounded(function: Formula, growth: Formula | None = None) -> Oracle:
    """Within 1 ulp. In float64 NumPy's own error is allowed for too."""

    def oracle(*operands: ArrayLike) -> Expected:
        dtype = _floating(*operands)
        if is_complex(dtype):
            return of_complex(function, *(cast(each, dtype) for each in operands), growth=growth)
        values = [_quiet(wide(taken(each, dtype))) for each in operands]
        exact = np.asarray(function(*values), FLOAT64)
        slack = ulp(exact, dtype) * (5 if dtype == FLOAT64 else 1)
        if function is np.logaddexp:  # NumPy's cancels
            slack = slack + 4 * ulp(np.minimum(abs(np.maximum(*values)), 1), FLOAT64)
        return Expected.near(exact, slack, dtype)

    return oracle


def erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf, otypes=[float])(x))


def erfc(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erfc, otypes=[float])(x))


def log1p(x: Array) -> Array:
    """NumPy's loses a small complex number in the 1. Kahan's quotient brings it back."""
    if not is_complex(x.dtype):
        return np.asarray(np.log1p(x))
    whole = from_parts(x.real + 1, x.imag)
    return np.where(whole == 1, x, np.log(whole) * np.where(abs(x) < 1, x / (whole - 1), 1))


def sigmoid(x: Array) -> Array:
    if is_complex(x.dtype):
        return np.asarray(np.where(x.real < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x))))
    return np.asarray(np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))))


def as_numpy(function: Formula, floats: bool = True, floating: bool = False) -> Oracle:
    """NumPy's own result, with half floats worked in float32."""

    def oracle(*operands: ArrayLike) -> Expected:
        dtype = _floating(*operands) if floating else promoted(*operands)
        if not is_float(dtype):
            return Expected(np.asarray(function(*(cast(each, dtype) for each in operands))))
        if not floats:
            raise Refusal(TypeError)
        values = [taken(each, dtype) for each in operands]
        if is_complex(dtype) and function is not np.round:
            return of_complex(function, *values)
        inner = promoted(*values, FLOAT32)
        return Expected(cast(function(*(each.astype(inner) for each in values)), dtype))

    return oracle


def reciprocal(x: Array) -> Array:
    if is_float(x.dtype):
        return 1 / x
    return np.where(abs(wide(x)) == 1, x, 0).astype(INT8 if x.dtype == BOOL else x.dtype)


def power(x: ArrayLike, y: ArrayLike) -> Expected:
    if is_complex(dtype := promoted(x, y)):
        return rounded(np.power, growth=lambda a, b: np.where(a == 0, 0, b * np.log(a)))(x, y)
    if is_float(dtype):
        # NumPy takes a lone exponent of 0.5 for a square root, which differs at -inf.
        return rounded(lambda a, b: np.where((a == -np.inf) & (b == 0.5), np.inf, a**b))(x, y)
    base, exponent = (cast(each, INT8 if dtype == BOOL else dtype) for each in (x, y))
    if (exponent < 0).any():
        raise Refusal(ValueError, "negative power")
    return Expected(np.asarray(np.power(base, exponent)))


def nextafter(x: ArrayLike, y: ArrayLike) -> Expected:
    a, b = (cast(each, _floating(x, y)) for each in (x, y))
    return Expected(np.where(a == b, b, np.nextafter(a, b)))


def nan_to_num(x: Array) -> Expected:
    if not is_float(x.dtype):
        return Expected(x)
    if is_complex(x.dtype):
        return Expected.of_parts(nan_to_num(x.real), nan_to_num(x.imag))
    most = float(finfo(x.dtype).max)
    return Expected(cast(np.nan_to_num(wide(x), posinf=most, neginf=-most), x.dtype))


def _close(exact: Array, magnitude: Array, dtype: Dtype) -> Expected:
    ulps = {2: 1, 4: 4, 8: 128}[part_of(dtype).itemsize]
    return Expected.near(np.asarray(exact), ulps * ulp(np.asarray(magnitude), dtype), dtype)


def _gaps_and_log_total(over: Axes, x: Array) -> tuple[Array, Array, Array]:
    """The peak, each element less the peak, and the logarithm of the sum of their exponentials."""
    values = wide(x)
    peak = over.fold(np.maximum, values, -np.inf)
    gaps, is_peak = np.asarray(values - over.spread(peak)), values == over.spread(peak)
    if x.dtype in (INT64, UINT64):  # whose differences float64 would lose
        below = np.asarray(over.spread(over.fold(np.maximum, x, np.iinfo(x.dtype).min)) - x)
        gaps, is_peak = -wide(below.astype(UINT64)), below == 0
    others = over.total(np.where(is_peak, 0, np.exp(gaps)))
    return peak, gaps, np.log1p(others + (over.count(is_peak) - 1))


def logsumexp(over: Axes, x: Array) -> Expected:
    peak, _, rest = _gaps_and_log_total(over, x)
    return _close(peak + rest, abs(peak) + rest, float_dtype(x))


def group_logsumexp(over: Grouping, x: Array, skipna: bool) -> Expected:
    return logsumexp(over, np.where(present_in(x, skipna), x, cast(-np.inf, x.dtype)))


def _shares(over: Axes, x: Array, logarithm: bool = False) -> Expected:
    peak, gaps, rest = _gaps_and_log_total(over, x)
    if logarithm:
        exact = gaps - over.spread(rest)
    else:
        shares = np.exp(gaps) / over.spread(np.exp(rest))
        exact = np.where(over.spread(np.isinf(peak)), np.nan, shares)
    return _close(exact, exact, float_dtype(x))


def softmax(x: Array, axis: Shape | None, logarithm: bool = False) -> Expected:
    return _shares(Axes.of(axis, x.ndim), x, logarithm)


def segment_softmax(x: Array, index: Array, size: int, axis: int, ignore: int | None) -> Expected:
    heeded = checked(index, 0, size, ignore)
    expected = _shares(Grouping(axis, np.where(heeded, index, size), size + 1), x)
    is_ignored = ~heeded.reshape(-1, *[1] * (x.ndim - axis - 1))
    return expected.unless(is_ignored, np.zeros((), expected.values.dtype))


def average(over: Axes, x: Array, weights: Array, skipna: bool) -> Expected:
    dtype = promoted(float_dtype(x), weights)
    present = (x == x) & (weights == weights) if skipna else np.ones(x.shape, bool)
    terms = np.where(present, wide(x) * wide(weights), 0)
    total = over.total(np.where(present, wide(weights), 0))
    exact, magnitude = over.total(terms) / total, over.total(abs(terms)) / abs(total)
    expected = _close(exact, magnitude, dtype)
    if is_complex(dtype):  # an infinite product may or may not spoil the other part
        slack = np.where(np.isfinite(magnitude), np.asarray(expected.slack), UNJUDGED)
        return expected._replace(slack=slack)
    return expected


def einsum(subscripts: str, *operands: Array) -> Expected:
    """Every product is written out, and then they are added."""
    inputs, output = subscripts.split("->")
    summed = "".join(sorted(set(inputs) - {",", *output}))
    dtype = reduce(promoted, (x.dtype for x in operands))
    factors = [wide(cast(x, dtype)) if is_float(dtype) else x.astype(INT64) for x in operands]
    terms = np.asarray(np.einsum(f"{inputs}->{output}{summed}", *factors))
    over, shape = Axes(tuple(range(len(output), terms.ndim))), terms.shape[: len(output)]
    if not is_float(dtype):
        return Expected(cast(over.total(terms), dtype)).reshaped(shape)
    return _close(over.total(terms), over.total(abs(terms)), dtype).reshaped(shape)


def matmul(x: Array, y: Array) -> Expected:
    if not x.ndim:
        raise Refusal(ValueError)
    rows, column = "abcdefgh"[: x.ndim - 1], "j" if y.ndim > 1 else ""
    return einsum(f"{rows}i,{rows[:-1] if y.ndim > 2 else ''}i{column}->{rows}{column}", x, y)


def interp(x: Array, xp: Array, fp: Array, left: float | None, right: float | None) -> Expected:
    dtype = promoted(x, fp) if is_float(promoted(x, fp)) else FLOAT64
    exact = np.interp(wide(x), wide(xp), wide(fp), left, right)
    return _close(exact, np.maximum(abs(wide(fp)).max(), abs(exact)), dtype)

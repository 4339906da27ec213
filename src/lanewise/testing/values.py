"""Random arrays. Each flavour is what it takes to catch one kind of fault."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps

import numpy as np

from lanewise.core.dtypes import NumpyDtype as Dtype
from lanewise.system.host_memory import Array
from lanewise.testing.exact import BOOL, cast, finfo, from_parts, is_complex, is_float, part_of

Random = np.random.Generator
Flavour = Callable[[Random, Dtype, int], Array]


def _in_each_part(flavour: Flavour) -> Flavour:
    @wraps(flavour)
    def drawn(rng: Random, dtype: Dtype, count: int) -> Array:
        real = flavour(rng, part_of(dtype), count)
        return from_parts(real, flavour(rng, real.dtype, count)) if is_complex(dtype) else real

    return drawn


def _random_bits(rng: Random, dtype: Dtype, count: int) -> Array:
    if dtype == BOOL:
        return rng.random(count) < 0.5
    return np.frombuffer(bytearray(rng.bytes(count * dtype.itemsize)), dtype)


def _small(numbers: Array, dtype: Dtype) -> Array:
    return numbers.astype(np.float32 if dtype.kind == "V" else numbers.dtype).astype(dtype)


@cache
def _edges(dtype: Dtype) -> Array:
    """The values at which casts, comparisons and arithmetic change their behaviour."""
    powers = [0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64]
    whole = [(1 << power) + step for power in powers for step in (-1, 0, 1)]
    # Just past the ties of the half floats, where rounding twice goes wrong.
    whole += [(1 << power) + (1 << (power - 8)) + 1 for power in (30, 62)] + [65504, 65519, 65520]
    if not is_float(dtype):
        patterns = np.array([sign * number % 2**64 for number in whole for sign in (1, -1)], "u8")
        return patterns.astype(dtype)
    info = finfo(dtype)
    limits = [float(each) for each in (info.max, info.tiny, info.smallest_subnormal)]
    ties = [1 + 2.0**-bits + nudge for bits in (8, 11, 24) for nudge in (0, 2.0**-40)]
    listed = np.array([*map(float, whole), *limits, *ties, 0.1, 0.5, 2.5, 2.0**-25, np.inf, np.nan])
    return cast(np.concatenate([listed, -listed]), dtype)


@_in_each_part
def mixed(rng: Random, dtype: Dtype, count: int) -> Array:
    """Both signs. Floats are moderate, and integers fill their range."""
    if is_float(dtype):
        return _small(rng.standard_normal(count) * 4, dtype)
    return _random_bits(rng, dtype, count)


@_in_each_part
def few(rng: Random, dtype: Dtype, count: int) -> Array:
    """Many ties, and both zeros."""
    if is_float(dtype):
        return _small(rng.choice([-2, -1, -0.0, 0.0, 1, 2], count), dtype)
    return rng.integers(-2 if dtype.kind == "i" else 0, 3, count).astype(dtype)


@_in_each_part
def wild(rng: Random, dtype: Dtype, count: int) -> Array:
    """Any bit pattern, with plenty of edge values."""
    values, kind = _random_bits(rng, dtype, count), rng.integers(0, 4, count)
    edges = _edges(dtype)
    values = np.where(kind == 0, mixed(rng, dtype, count), values)
    return np.where(kind >= 2, edges[rng.integers(0, len(edges), count)], values)


@_in_each_part
def large(rng: Random, dtype: Dtype, count: int) -> Array:
    """One sign and a large mean: these stall or overflow a narrow accumulator."""
    if is_float(dtype):
        centre = {2: 1 / 8, 4: 1e4, 8: 1e9}[dtype.itemsize]
        return _small(centre + rng.random(count) * min(centre, 1), dtype)
    if dtype == BOOL:
        return np.ones(count, bool)
    info, steps = np.iinfo(dtype), rng.integers(0, 2, count).astype(dtype)
    return np.asarray(info.min + steps if info.min and rng.random() < 0.5 else info.max - steps)


def _with_some(rng: Random, values: Array, others: Array) -> Array:
    """Replace any share of the values, from none to most."""
    share = (4.0 * len(values) + 1) ** -rng.random()
    return np.where(rng.random(len(values)) < share, others, values)


@_in_each_part
def gappy(rng: Random, dtype: Dtype, count: int) -> Array:
    """NaN, and sometimes infinities, among moderate values."""
    values = mixed(rng, dtype, count)
    if not is_float(dtype):
        return values
    gaps = [np.nan, -np.nan] if rng.random() < 0.6 else [np.inf, np.inf, -np.inf, np.nan]
    return _with_some(rng, values, _small(rng.choice(gaps, count), dtype))


def mostly_zero(rng: Random, dtype: Dtype, count: int) -> Array:
    return _with_some(rng, np.zeros(count, dtype), few(rng, dtype, count))


def mostly_one(rng: Random, dtype: Dtype, count: int) -> Array:
    return _with_some(rng, np.ones(count, dtype), few(rng, dtype, count))


def factors(rng: Random, dtype: Dtype, count: int) -> Array:
    """Values whose product is not zero, and overflows in no order."""
    if not is_float(dtype):
        return np.asarray(_random_bits(rng, dtype, count) | dtype.type(1))
    values = rng.choice([1, -1, 1j, -1j] if is_complex(dtype) else [1.0, -1.0], count)
    others = rng.uniform(0.5, 2, min(count, 12))
    others = others * np.exp(9j * others) if is_complex(dtype) else others
    values[rng.integers(0, max(count, 1), len(others))] *= others
    return _small(values, dtype)


def labels(rng: Random, pattern: str, count: int, size: int) -> Array:
    """`count` labels in [0, size)."""
    drawn = rng.integers(0, max(size, 1), count)
    if pattern == "sorted":
        return np.sort(drawn)
    if pattern == "hot":
        return np.where(rng.random(count) < 0.9, size // 2, drawn)
    return drawn

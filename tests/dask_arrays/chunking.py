"""Dask arrays with awkward chunks, and oracles that are wider than what they judge."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

da = pytest.importorskip("dask.array")

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def chunked(array, seed=0, cuts=3):
    """`array` cut at random along each axis, always with an empty chunk."""
    rng = np.random.default_rng(seed)
    chunks = []
    for extent in array.shape:
        ends = rng.integers(0, extent + 1, cuts).tolist()
        chunks.append(tuple(np.diff(sorted([0, extent, *ends, *ends[:1]])).tolist()))
    return da.from_array(array, chunks=tuple(chunks))


def sample(shape, dtype, seed=0):
    rng = np.random.default_rng(seed)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return np.asarray(rng.random(shape) + 0.5).astype(dtype)


def computed(lazy):
    """The values, once every block has been found to be what the array declares."""
    assert isinstance(lazy, da.Array)
    places = list(np.ndindex(lazy.numblocks))
    whole, *blocks = da.compute(lazy, *lazy.to_delayed().flat, scheduler="sync")
    for place, block in zip(places, blocks, strict=True):
        assert block.shape == tuple(sizes[i] for sizes, i in zip(lazy.chunks, place, strict=True))
        assert block.dtype == lazy.dtype
    return np.asarray(whole)


def assert_same(lazy, expected):
    got, expected = computed(lazy), np.asarray(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if got.dtype == BFLOAT16:
        got, expected = got.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(got, expected)


def exact(array):
    """As fractions, on which NumPy's sums and means make no error."""
    return np.frompyfunc(Fraction, 1, 1)(array.astype(np.float64))


def assert_accurate(lazy, oracle, dtype):
    """Promise 1, for terms of one sign."""
    got, oracle = computed(lazy), np.asarray(oracle).astype(np.float64)
    assert (got.shape, got.dtype) == (oracle.shape, np.dtype(dtype))
    if got.dtype == np.float64:
        allowed = 1e-14 * np.abs(oracle)
    else:
        allowed = np.ldexp(float(ml_dtypes.finfo(got.dtype).eps), np.frexp(oracle)[1] - 1)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(oracle))
    assert not np.any(np.abs(got.astype(np.float64) - oracle) > allowed)

"""Scans, windows, order statistics and groups on Dask arrays, against the same call in memory."""

import numpy as np
import pytest
from chunking import chunked, computed, da

import lanewise as lw

pytestmark = pytest.mark.frameworks
RNG = np.random.default_rng(0)
X = np.where(RNG.random((23, 9, 4)) < 0.1, np.nan, RNG.uniform(0.5, 2, (23, 9, 4)))
MONTH, REGION = np.arange(23) % 6, RNG.integers(0, 5, (9, 4))
ACROSS_CHUNKS = [
    *(f"lw.{name}(x, 0, skipna=True)" for name in ["cumsum", "cumprod", "cummax"]),
    *("lw.cumsum(x > 1)", "lw.cummin(x, 1)", "lw.rolling(x, 2, 'count', skipna=True)"),
    "lw.rolling(x, 7, axis=0, min_count=3, skipna=True)",
    "lw.rolling(x, 4, 'std', axis=0, center=True)",
    "lw.rolling(x, 50, 'max', axis=1, min_count=1, center=True, skipna=True)",
    *("lw.histogram(x, 7, (0, 2))[0]", "lw.histogram(x, [0, 0.7, 1.9], weights=x)[0]"),
    *("lw.searchsorted([0.6, 1, 1.5], x)", "lw.segment_softmax(x, MONTH, 6)"),
    *(
        f"lw.segment_reduce(x, {labels}, 30, '{name}', skipna=True, axis={axis})"
        for name in ["std", "prod", "first", "last", "argmax"]
        for labels, axis in [("MONTH", 0), ("REGION", 1)]
    ),
    "lw.subtract(x, lw.gather(lw.segment_reduce(x, MONTH, 6, 'mean', skipna=True), MONTH))",
]
WITHIN_CHUNKS = [
    *("lw.sort(x, 0)", "lw.argsort(x, 0, descending=True)", "lw.topk(x, 3, 0)[0]"),
    *("lw.nanmedian(x, 0)", "lw.quantile(x, [0.1, 0.9], 0)", "lw.nanquantile(x, 0.3, 0)"),
    "lw.segment_reduce(x, MONTH, 6, 'median', skipna=True)",
]


def check(source, lazy):
    function = eval(f"lambda x: {source}")
    for each in (function, lw.fuse(function)):
        np.testing.assert_allclose(computed(each(lazy)), function(X), 1e-12, 1e-14, strict=True)


@pytest.mark.parametrize("source", ACROSS_CHUNKS)
def test_across_chunks(source):
    check(source, chunked(X, len(source)))


@pytest.mark.parametrize("source", WITHIN_CHUNKS)
def test_order_needs_each_line_in_one_chunk(source):
    check(source, da.from_array(X, (-1, 4, 3)))
    with pytest.raises(lw.KernelNotFoundError, match="rechunk"):
        check(source, da.from_array(X, 5))


def test_a_running_sum_does_not_stall_between_chunks():
    x = np.float32([2**24] + [1] * 10)
    assert computed(lw.cumsum(da.from_array(x, 1)))[-1] == 16777226


def test_a_climatology_is_not_spread_into_one_huge_chunk():
    spread = lw.gather(da.zeros((12, 500, 500), chunks=-1), np.arange(6000) % 12)
    assert spread.shape == (6000, 500, 500) and np.prod(spread.chunksize) <= 1 << 24


@pytest.mark.parametrize(
    "function", [lw.nonzero, lw.unique, lw.histogram, lw.RunningStats().update]
)
def test_nothing_is_computed_to_find_a_shape(function):
    with pytest.raises(lw.InvalidArgumentError, match="Dask array"):
        function(da.ones(4))

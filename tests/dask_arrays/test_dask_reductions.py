import math
import warnings

import numpy as np
import pytest
from chunking import BFLOAT16, assert_accurate, assert_same, chunked, computed, da, exact, sample

import lanewise as lw

pytestmark = pytest.mark.frameworks

FLOATS = ["float16", BFLOAT16, "float32", "float64"]
EXACT = "min max argmin argmax any all count_nonzero nanmin nanmax"
ROUNDED = "sum mean var std prod nansum nanmean nanvar nanstd"


@pytest.mark.parametrize("name", EXACT.split() + ROUNDED.split())
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_each_reduction_matches_numpy_in_float64(name, axis):
    x = np.round(sample((9, 11), "float32") * 4) / 4  # with ties
    if name.startswith("nan"):
        x.flat[::7] = x[2] = x[:, 3] = np.nan
    elif name in ("any", "all", "count_nonzero"):
        x[x < 0.75] = x[4] = 0
    lazy = getattr(lw, name)(chunked(x, cuts=2), axis)
    with warnings.catch_warnings(action="ignore"):  # of all-NaN slices
        if name in EXACT.split():
            assert_same(lazy, getattr(np, name)(x, axis))
        else:
            assert_accurate(lazy, getattr(np, name)(x.astype(np.float64), axis), "float32")


@pytest.mark.parametrize("axis", [None, (), 1, (0, 2), (2, 1)])
@pytest.mark.parametrize("keepdim", [False, True])
def test_axes(axis, keepdim):
    x = sample((5, 6, 7), "int8")
    assert_same(lw.sum(chunked(x), axis, keepdim=keepdim), x.sum(axis, np.int64, keepdims=keepdim))


@pytest.mark.parametrize("dtype", FLOATS)
def test_sums_and_means_round_once_however_many_chunks(dtype):
    x = sample((1200, 2), dtype)
    lazy = da.from_array(x, chunks=(17, 2))  # a tree of three levels
    assert_accurate(lw.sum(lazy, 0), exact(x).sum(0), dtype)
    assert_accurate(lw.mean(lazy), exact(x).sum() / x.size, dtype)


@pytest.mark.parametrize(
    ("dtype", "large"), [("float16", 2**11), ("float32", 2**24), ("f8", 2**53)]
)
def test_partial_sums_are_not_rounded_between_chunks(dtype, large):
    x = np.array([large, 1, -large, 1] * 10, dtype)  # each 1 is lost if its chunk's sum is rounded
    assert_same(lw.sum(da.from_array(x, chunks=1 if dtype == "f8" else 2)), np.array(20, dtype))


def test_a_chunks_sum_may_overflow_the_result_dtype():
    x = da.full(4000, 60000, dtype="float16", chunks=300)
    assert_same(lw.mean(x), np.float16(60000))
    assert_same(lw.sum(da.ones(1000, dtype=bool, chunks=100)), np.int64(1000))


def test_variance_under_a_large_mean():
    x = sample(500, "float64") + 1e12
    variance = ((exact(x) - exact(x).sum() / 500) ** 2).sum() / 499
    got = computed(lw.var(chunked(x, cuts=12), ddof=1))
    assert math.isclose(got, variance, rel_tol=1e-13)
    assert_same(lw.std(chunked(np.full(99, 0.1), cuts=9)), 0.0)


@pytest.mark.parametrize("chunks", [1, (2, 3), (6, 1)])
def test_arg_reductions_count_in_the_whole_array_and_take_the_first(chunks):
    x = np.zeros((6, 6), np.float32)
    x[1, 4] = x[2, 0] = x[5, 5] = 3
    assert_same(lw.argmax(da.from_array(x, chunks=chunks)), np.int64(10))
    x[3, 3] = x[4, 0] = np.nan
    assert_same(lw.argmin(da.from_array(x, chunks=chunks)), np.int64(21))
    flipped = lw.fuse(lambda a: lw.flip(lw.argmax(lw.flip(a), axis=1)))
    assert_same(flipped(da.from_array(x, chunks=chunks)), np.flip(x).argmax(1)[::-1])


def test_nothing_or_one_element_to_reduce():
    empty, single = chunked(np.ones((0, 3), np.float32)), chunked(np.full((1, 3), 2.0))
    assert_same(lw.sum(empty, 0), np.zeros(3, np.float32))
    assert_same(lw.sum(empty, 1), np.zeros(0, np.float32))
    assert_same(lw.mean(empty), np.float32("nan"))
    assert_same(lw.var(single, 0), np.zeros(3))
    assert_same(lw.sum(chunked(np.array(5, np.uint8))), np.int64(5))


def test_sum_raw_and_dtype():
    x = sample((5, 6), "float32") * 10
    assert_same(lw.sum_raw(chunked(x), [1], out_dtype="int32"), x.astype("int32").sum(1, "int32"))


def test_array_equal_and_allclose_are_lazy_too():
    x = sample((5, 6), "float64")
    y = x.copy()
    y[4, 5] += 1e-9
    assert_same(lw.array_equal(chunked(x), chunked(x, 1)), True)
    assert_same(lw.array_equal(chunked(x), chunked(y, 1)), False)
    assert_same(lw.array_equal(chunked(x), x[1:]), False)
    assert_same(lw.allclose(chunked(x), y), True)
    assert_same(lw.allclose(chunked(x), y, rtol=0.0, atol=1e-12), False)


def test_bits_do_not_depend_on_the_scheduler_its_settings_or_the_chunks_layout():
    import dask

    x = np.random.default_rng(0).standard_normal((300, 400)) * 1e6
    lazy = da.from_array(x, chunks=(70, 90))

    def bits(array, **scheduler):
        results = da.compute(lw.sum(array), lw.var(array, 0), lw.sum(array, 1), **scheduler)
        return [result.tobytes() for result in results]

    expected = bits(lazy, scheduler="sync")
    assert bits(lazy, scheduler="threads", num_workers=3) == expected
    assert bits(lazy.map_blocks(np.asfortranarray)) == expected
    with dask.config.set({"split_every": 2, "array.chunk-size": "1kiB"}):
        assert bits(lazy) == expected

"""The rules of the reductions that the kit's oracles take for granted, spelt out."""

import math
import statistics
from fractions import Fraction

import numpy as np
import pytest

import lanewise as lw

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
REDUCTIONS = [
    *("sum", "mean", "var", "std", "prod", "min", "max", "argmin", "argmax", "any", "all"),
    *("count_nonzero", "nansum", "nanmean", "nanvar", "nanstd", "nanmin", "nanmax"),
]


@pytest.mark.parametrize("axis", [1, -2, [1], (1,), range(1, 2), np.int8(1), np.array([-2])])
def test_an_axis_may_be_spelt_in_many_ways(axis):
    np.testing.assert_array_equal(lw.sum(X, axis), X.sum(1), strict=True)


def test_an_empty_sequence_reduces_nothing_except_in_the_kernel_form():
    np.testing.assert_array_equal(lw.sum(X, []), X, strict=True)
    assert lw.sum(np.array([100], np.int8), ()).dtype == np.int64
    assert lw.sum_raw(X, []) == lw.sum_raw(X, [1], reduce_all=True) == 276
    assert lw.sum_raw(X, [1], True).shape == (2, 1, 4)


def test_the_kernel_form_sums_to_the_dtype_of_out():
    out = np.zeros((), np.int32)
    assert lw.sum_raw(np.array([1.6, 1.6]), out=out) is out and out == 2


@pytest.mark.parametrize("axis", [None, 0, -1, []])
def test_a_0_d_input_takes_0_and_minus_1(axis):
    result = lw.sum(np.array(2.5), axis, keepdim=True)
    assert result == 2.5 and type(result) is np.float64


@pytest.mark.parametrize("name", REDUCTIONS)
def test_keepdims_is_a_spelling_of_keepdim(name):
    op = getattr(lw, name)
    assert op(X, 1, keepdims=True).shape == op(X, 1, keepdim=1).shape == (2, 1, 4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("x", [np.empty((2, 0)), np.full((2, 3), np.nan)], ids=["empty", "nan"])
def test_empty_and_all_nan_input_give_numpys_results(name, x):
    try:
        wanted = getattr(np, name)(x, axis=1)
    except ValueError:
        with pytest.raises(lw.InvalidArgumentError):
            getattr(lw, name)(x, 1)
    else:
        np.testing.assert_array_equal(getattr(lw, name)(x, 1), wanted, strict=True)


def test_integers_widen_and_only_64_bits_wrap():
    assert repr(lw.sum(np.full(3, 100, np.int8))) == "np.int64(300)"
    assert repr(lw.sum(np.full(3, 200, np.uint8))) == "np.int64(600)"
    assert repr(lw.sum(np.array([2**63, 2**63 + 5], np.uint64))) == "np.uint64(5)"
    assert lw.sum(np.array([2**62, 2**62])) == -(2**63)
    assert lw.mean(np.array([2**62] * 4)) == 2.0**62


def test_dtype_casts_first_and_then_sums_accurately():
    assert lw.sum(np.full(3, 0.6, np.float16), dtype="int32") == 0
    assert lw.sum(np.ones(5000), dtype="bfloat16") == 4992
    assert lw.sum(np.array([1, -1]), dtype=bool) and not lw.sum(np.zeros(3), dtype=bool)


def test_infinities_nan_and_zeros_follow_ieee():
    long = np.ones(1000)
    assert lw.sum(np.append(long, np.inf)) == np.inf
    assert np.isnan(lw.sum(np.append(long, [np.inf, -np.inf])))
    assert not np.signbit(lw.sum(np.array([-0.0]))) and not np.signbit(lw.sum(-0.0 * long))


@pytest.mark.parametrize("shape_and_axis", [((-1,), 0), ((-1, 2), 0), ((2, -1), 1), ((-1, 64), 0)])
def test_float64_sums_stay_within_1e_14(shape_and_axis):
    shape, axis = shape_and_axis
    x = np.full(2**22, 0.1).reshape(shape)
    exact = Fraction(0.1) * x.shape[axis]
    for got in np.ravel(lw.sum(x, axis))[[0, -1]]:
        assert abs(Fraction(got) - exact) <= exact / 10**14


@pytest.mark.parametrize(
    ("dtype", "centre", "tolerance"),
    [("float32", 2**23, 2**-23), ("float64", 2**52, 1e-14), ("int64", -(2**62), 1e-14)],
)
def test_variance_keeps_its_accuracy_under_a_large_mean(dtype, centre, tolerance):
    steps = np.random.default_rng(0).integers(0, 10, 20_011)
    exact = statistics.pvariance(map(Fraction, steps.tolist()))
    x = (centre + steps).astype(dtype)
    assert math.isclose(lw.var(x), exact, rel_tol=tolerance)
    grouped = lw.segment_reduce(x, np.zeros_like(steps), 1, "var")
    assert math.isclose(grouped[0], exact, rel_tol=10 * tolerance)


@pytest.mark.parametrize("value", [np.float32(0.1), np.float32(3e38), 0.1, 1e308, 2**63 - 1])
def test_the_variance_of_a_constant_is_zero(value):
    assert lw.var(np.full(10_007, value)) == 0


def test_the_variance_of_integers_spans_their_whole_range():
    assert lw.std(np.array([-(2**63), 2**63 - 1])) == 2.0**63
    assert lw.std(np.array([2**64 - 1, 0], np.uint64)) == 2.0**63


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["var", "nanstd"])
@pytest.mark.parametrize("ddof", [1, 1.5, 3, 4])
def test_ddof_follows_numpy_while_a_degree_of_freedom_is_left(name, ddof):
    x = np.array([1.0, 2.0, 4.0])
    expected = getattr(np, name)(x, ddof=ddof) if ddof < 3 else np.nan
    np.testing.assert_allclose(getattr(lw, name)(x, ddof=ddof), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_no_partial_product_overflows_or_vanishes(dtype):
    assert lw.prod(np.arange(100_000, dtype=dtype)) == 0
    assert lw.prod(np.tile(np.array([2, 0.5], dtype), 50_000)) == 1
    columns = np.repeat(np.array([[2.0**100] * 9, [2.0**-100] * 9], dtype), 1000, axis=0)
    np.testing.assert_array_equal(lw.prod(columns, 0), np.ones(9, dtype), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_product_of_two_rounds_as_multiplication_does(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny / 4, info.tiny, 0.75, 1, 3, info.max, np.inf]
    x, y = np.meshgrid(*[np.array([*sizes, *np.negative(sizes), np.nan], dtype)] * 2)
    with np.errstate(all="ignore"):
        wanted = x * y
    got = lw.prod(np.stack([x, y]), 0)
    np.testing.assert_array_equal(got, wanted, strict=True)
    assert (np.signbit(got) == np.signbit(wanted))[~np.isnan(wanted)].all()


def test_ties_and_nan_go_to_the_first_position_in_c_order():
    x = np.zeros((300, 400), order="F")
    x[200, 1] = x[100, 399] = 1
    assert lw.argmax(x) == 100 * 400 + 399
    x[250, 0] = x[299, 0] = np.nan
    assert lw.argmax(x) == lw.argmin(x) == 250 * 400
    assert lw.argmin(np.array([0.0, -0.0])) == lw.argmax(np.array([-0.0, 0.0])) == 0


def test_array_equal_and_allclose_give_python_bools():
    assert lw.array_equal(X, X.astype(np.int8)) is True
    assert lw.array_equal(X, X[:1]) is False
    assert lw.array_equal([np.nan], [np.nan]) is False
    assert lw.allclose([np.nan, 1], [np.nan, 1 + 1e-6], equal_nan=True) is True
    assert lw.allclose([], []) is True

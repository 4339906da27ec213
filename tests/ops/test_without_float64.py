"""The float32 accumulators of devices that lack float64, run on the CPU."""

from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16
from test_weighted_averages import assert_averages

import lanewise as lw
from lanewise.core.device import CPU
from lanewise.native import function
from lanewise.targets import contexts
from lanewise.testing import check


@pytest.fixture(autouse=True)
def no_float64(monkeypatch):
    monkeypatch.setattr(contexts.context_of(CPU), "has_float64", False)
    function.forget_plans()
    with lw.fallback(False):
        yield
    function.forget_plans()


def test_the_kit_passes(soak):
    ops = None if soak else ["sum", "mean", "nanstd", "prod", "index_add", "isclose", "equal"]
    report = check(ops=ops, quick=True, fallback=False)
    assert report.ok, str(report)
    assert "float64" not in {dtype for _, dtype in report.cells}


@pytest.mark.parametrize("shape", [(2**24 + 1001,), (2**22 + 7, 3)])
def test_long_float32_sums_and_means_stay_within_one_ulp(shape):
    x = np.broadcast_to(np.float32(0.1), shape)
    for got, count in ((lw.sum(x, 0), len(x)), (lw.mean(x, 0), 1)):
        value = np.ravel(got)[0]
        error = Fraction(float(value)) - Fraction(float(x.flat[0])) * count
        assert abs(error) <= float(np.spacing(value))


def test_a_rolling_mean_divides_by_its_narrow_count():
    assert lw.rolling(np.float32([1, 2, 4]), 2, min_count=1).tolist() == [1, 1.5, 3]


def test_float64_has_no_kernel():
    with pytest.raises(lw.KernelNotFoundError):
        lw.sum(np.ones(3))


def test_an_exact_sum_is_refused_or_falls_back_and_is_never_rough():
    with pytest.raises(lw.KernelNotFoundError):
        lw.sum(np.ones(3, np.float32), exact=True)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_a_mean_does_not_overflow_with_its_sum(dtype):
    top = dtype(3e38)
    x = np.full((1000, 3), top)
    means = lw.mean(x, 0), lw.nanmean(x, 1), lw.rolling(x, 500, axis=0)[499:]
    for mean in *means, lw.segment_reduce(x, np.arange(1000) % 2, 2, "mean"):
        assert (mean == top).all()


@pytest.mark.parametrize("repeats", [1, 700])
def test_no_product_of_an_average_overflows_or_vanishes(repeats):
    assert_averages(np.float32, "cpu", repeats)

"""Nothing overflows or vanishes on the way to a result that its dtype can hold."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

import lanewise as lw

A = np.array
NARROW = [np.float16, bfloat16, np.float32]
ARITHMETIC = {
    lw.add: operator.add,
    lw.subtract: operator.sub,
    lw.multiply: operator.mul,
    lw.divide: operator.truediv,
}
COMPARISONS = {
    lw.equal: operator.eq,
    lw.not_equal: operator.ne,
    lw.less: operator.lt,
    lw.less_equal: operator.le,
    lw.greater: operator.gt,
    lw.greater_equal: operator.ge,
}


def floats(result):
    return np.asarray(result).astype(np.float64)


def edge_values(dtype):
    top, tiny = float(finfo(dtype).max), float(finfo(dtype).tiny)
    return A([0, tiny, 0.25, -1, top / 2, top, -top, np.inf, -np.inf, np.nan]).astype(dtype)


def beyond(dtype):
    """Powers of two, so that float64 arithmetic with them is all but exact."""
    next_power = 2 ** int(finfo(dtype).maxexp)
    return [float(next_power), next_power, -2.0 * next_power, 2.0**700, -(2**700)]


def test_the_reported_cases(device):
    quarters = lw.full(2**17, 0.25, "float16", device)
    x = lw.asarray(A([0.25, 0], np.float16), device=device)
    assert lw.multiply(x, 131072.0).numpy().tolist() == [32768, 0]
    assert lw.fuse(lambda x: lw.sum(x) / x.size)(quarters).item() == 0.25
    assert not lw.isclose(lw.full(1, math.inf, "float16", device), 1e5).item()
    assert lw.increment(lw.full(1, -60000, "float16", device), 1e5).item() == 40000


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("op", ARITHMETIC, ids=lambda op: op.__name__)
def test_a_finite_scalar_stays_finite_in_arithmetic(op, dtype, device):
    x = edge_values(dtype)
    on_device, fused = lw.asarray(x, device=device), lw.fuse(lambda x, s: op(s, x))
    vanishing = [float(finfo(dtype).smallest_subnormal) / 4, -(2.0**-700)]
    for scalar in (*beyond(dtype), 2.0, *vanishing * (op in (lw.multiply, lw.divide)), 4):
        with np.errstate(all="ignore"):
            left = ARITHMETIC[op](floats(x), float(scalar)).astype(dtype)
            right = ARITHMETIC[op](float(scalar), floats(x)).astype(dtype)
        np.testing.assert_array_equal(floats(op(on_device, scalar)), floats(left), str(scalar))
        np.testing.assert_array_equal(floats(fused(on_device, scalar)), floats(right), str(scalar))


@pytest.mark.parametrize("dtype", [*NARROW, np.float64])
def test_a_finite_scalar_stays_finite_in_comparisons(dtype):
    x = edge_values(dtype)
    scalars = [10**400, -(10**400), math.inf, *(beyond(dtype) if dtype in NARROW else ())]
    for op, python in COMPARISONS.items():
        for scalar in scalars:
            assert op(x, scalar).tolist() == [python(v, scalar) for v in floats(x).tolist()]


def test_huge_tolerances_and_huge_ints():
    x = A([np.inf, 3e38, 0], np.float32)
    assert lw.isclose(x, 0.0, atol=1e300).tolist() == [False, True, True]
    assert lw.isclose(x, 0.0, rtol=1e300).tolist() == [False, False, True]
    with pytest.raises(lw.InvalidArgumentError, match="too large for float64"):
        lw.multiply(np.zeros(2), 10**400)


def test_a_scalar_that_fits_is_rounded_to_the_dtype_first_as_in_numpy():
    x = np.random.default_rng(0).normal(size=999).astype(np.float16)
    for scalar in (0.1, 1e-7, 65519.0, 2049):
        with np.errstate(over="ignore"):
            assert np.array_equal(lw.multiply(x, scalar), x * scalar)


def test_a_registered_kernel_gets_a_large_scalar_whole():
    seen = []
    kernel = lw.register_kernel("multiply", replace=True)(
        lambda _, x, y, out: seen.append(y.item())
    )
    try:
        lw.multiply(np.ones(2, np.float16), 1e5), lw.multiply(np.ones(2, np.float32), 1e40)
    finally:
        kernel.remove()
    assert seen == [1e5, 1e40]


@pytest.mark.parametrize("shape", [(1000, 64), (64, 1000), (200, 3), (70_000, 2)])
@pytest.mark.parametrize("value", [1e37, 3e38, 2.0**-133])
def test_a_bfloat16_mean_has_the_range_of_its_elements(shape, value, device):
    x = lw.asarray(np.full(shape, value, bfloat16), device=device)
    labels = np.arange(shape[0]) % 2
    means = lw.mean(x, 0), lw.nanmean(x, 1), lw.segment_reduce(x, labels.tolist(), 2, "mean")
    for mean in means:
        assert (mean.numpy() == bfloat16(value)).all()


def test_bfloat16_terms_that_cancel_do_not_overflow():
    x = A([3e38] * 100 + [-3e38] * 100, bfloat16)
    assert abs(float(lw.sum(x))) < 3e38 / 64
    assert np.isfinite(floats(lw.index_add(x[:1], [0] * 199, x[1:]))).all()


def exact_variance(values):
    mean = sum(map(Fraction, values)) / len(values)
    return float(sum((Fraction(v) - mean) ** 2 for v in values) / len(values))


@pytest.mark.parametrize(
    "values",
    [[0.0] + [3e153] * 999, [1e153, -1e153] * 500, [1e155] + [0.0] * 999, [3e-150, -1e-150] * 9],
)
def test_a_variance_that_fits_is_found(values, device):
    x, expected = lw.asarray(values, device=device), exact_variance(values)
    columns = lw.asarray(np.stack([values] * 9, 1), device=device)
    grouped = lw.segment_reduce(x, [0] * len(values), 1, "var")
    for found in lw.var(x), lw.nanvar(x), lw.var(columns, 0), grouped:
        np.testing.assert_allclose(found.numpy(), expected, 1e-12)
    np.testing.assert_allclose(lw.std(x).numpy(), math.sqrt(expected), 1e-12)


@pytest.mark.parametrize("repeats", [1, 50, 5000])
def test_a_variance_that_overflows_is_infinite_and_only_infinite_data_give_nan(repeats, device):
    def variance(values):
        return lw.var(lw.asarray(values * repeats, device=device)).item()

    assert variance([1e308, -1e308]) == variance([0.0, 1e200]) == math.inf
    assert variance([1e308, 1e308]) == 0
    assert math.isnan(variance([1.0, math.inf]))

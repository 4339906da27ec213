"""An average is right whenever it fits its dtype, however large or small its operands."""

from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

import lanewise as lw


def exact_average(x, weights):
    x, weights = ([Fraction(v) for v in each.astype(float).tolist()] for each in (x, weights))
    return float(sum(a * b for a, b in zip(x, weights, strict=True)) / sum(weights))


def extreme_pairs(dtype):
    top, least = float(finfo(dtype).max), float(finfo(dtype).smallest_subnormal)
    return [
        ([top / 4, top], [top, top]),
        ([top, top / 2], [least, 3 * least]),
        ([8 * least, 24 * least], [least, least]),
        ([8 * least, 24 * least], [top, top]),
        ([top, least**0.75], [0, least**0.75]),
        ([top, 1], [1 / top, 1]),
        ([top, 0], [least, 4]),
    ]


def assert_averages(dtype, device, repeats):
    x, weights = np.tile(np.array(extreme_pairs(dtype)).astype(dtype).swapaxes(0, 1), repeats)
    expected = [exact_average(a[:2], b[:2]) for a, b in zip(x, weights, strict=True)]
    for axis, given in (1, (x, weights)), (0, (x.T.copy(), weights.T.copy())):
        a, b = (lw.asarray(each, device=device) for each in given)
        found = lw.average(a, axis, b).numpy()
        assert found.dtype == dtype
        np.testing.assert_allclose(
            found.astype(float), expected, max(2 * float(finfo(dtype).eps), 1e-14)
        )


@pytest.mark.parametrize("repeats", [1, 700])
@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
def test_no_product_overflows_or_vanishes(dtype, repeats, device):
    assert_averages(dtype, device, repeats)


def test_tiny_weights_among_many_zeros():
    x, weights = np.arange(10**6, dtype="f4") + 10, np.zeros(10**6, "f4")
    weights[:2] = np.exp([-86, -87])
    assert lw.average(x, weights=weights) == np.float32(exact_average(x[:2], weights[:2]))


def test_infinities_and_weights_that_add_up_to_zero():
    x = [[np.inf, 1e300], [np.inf, 1], [1, 2], [1, 2], [np.nan, 1e-300]]
    weights = [[1e-300, 1e300], [0, 1], [1, -1], [0, 0], [1, 1e-300]]
    np.testing.assert_equal(lw.average(x, 1, weights), [np.inf, np.nan, -np.inf, np.nan, np.nan])
    assert lw.average(x, 1, weights, skipna=True)[-1] == pytest.approx(1e-300, abs=0)


@pytest.mark.parametrize(
    ("x", "weights"),
    [
        ([-(2**62) - 1025, 2**62 + 2048], [3, 3]),
        ([3 * (2**60 + 256), -(2**60) - 255], [1, 3]),
        ([2**62, 1, -(2**62)], [3, 5, 3]),
        ([-1e16, 1e16 + 2], [0.1, 0.1]),
        ([-1e16, 1e16 + 2], [1e300, 1e300]),
        ([-1e-200, 1.0000000000000002e-200], [1e-200, 1e-200]),
    ],
)
@pytest.mark.parametrize("repeats", [1, 700])
def test_products_that_cancel(x, weights, repeats, device):
    products = (Fraction(a) * Fraction(b) for a, b in zip(x, weights, strict=True))
    expected = float(sum(products) / sum(map(Fraction, weights)))
    x, weights = (lw.asarray(np.tile(each, repeats), device=device) for each in (x, weights))
    assert lw.average(x, weights=weights).item() == pytest.approx(expected, rel=1e-12, abs=0)

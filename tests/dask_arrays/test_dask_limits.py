"""On Dask arrays, bad values and absurd sizes are refused, and long integers keep their digits."""

import numpy as np
import pytest
from chunking import da

import lanewise as lw

pytestmark = pytest.mark.frameworks


def test_an_absurd_number_of_groups_is_refused_at_the_call():
    values, labels = da.ones(6, chunks=2), np.array([0, 1, 0, 1, 2, 2])
    for index in labels, da.from_array(labels, 2):
        with pytest.raises(lw.InvalidArgumentError, match="segment_reduce: size is 1000000000000"):
            lw.segment_reduce(values, index, size=10**12)
        with pytest.raises(lw.InvalidArgumentError, match="bincount: size is 1000000000000"):
            lw.bincount(index, values, size=10**12)
    assert lw.segment_reduce(values, labels, size=10**9)[:4].compute().tolist() == [2, 2, 2, 0]
    assert lw.diff(da.zeros(10**6), 10**9).compute().shape == (0,)


def test_an_absurd_padding_is_refused_at_the_call():
    with pytest.raises(lw.InvalidArgumentError, match="pad: the result repeats its input"):
        lw.pad(da.ones(6, chunks=2), 10**12, "wrap")


def test_a_negative_exponent_is_named_when_it_is_read():
    exponents = np.array([1, 2, 3, -4, 5, -6])
    powers = lw.pow(2, da.from_array(exponents, 2))
    for call in powers.compute, lambda: lw.pow(da.ones(6, dtype=int, chunks=2), exponents):
        with pytest.raises(lw.InvalidArgumentError, match="pow: y is -4 at position 3"):
            call()


def test_no_digit_or_product_is_lost_between_chunks():
    x = da.from_array(np.array([-(2**62) - 1, 2**62 + 4] * 3), 1)
    huge = da.from_array(np.array([1e300, 3e300]), 1)
    assert lw.mean(x).compute() == 1.5
    assert lw.rolling(x, 2, "sum")[1:].compute().tolist() == [3] * 5
    assert lw.average(huge, weights=huge).compute() == pytest.approx(2.5e300)
    assert lw.histogram(x, 2, (2**61, 2**62 + 3))[0].compute().tolist() == [0, 0]

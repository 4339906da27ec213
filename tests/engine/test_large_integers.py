"""A 64-bit integer never loses digits on its way in: it is read exactly, or refused."""

from collections import deque

import numpy as np
import pytest

import lanewise as lw

ODD = 2**53 + 1  # the least that float64 rounds
TOP = 2**63 + 5


@pytest.mark.parametrize("read", [lw.copy, lw.asarray, lambda x: lw.concat([x])])
@pytest.mark.parametrize(
    ("data", "dtype", "values"),
    [
        ([TOP, 7], "uint64", [TOP, 7]),
        (([TOP], (True,)), "uint64", [[TOP], [1]]),
        (deque([np.uint64(TOP), 7]), "uint64", [TOP, 7]),
        ([np.uint64(ODD), -1], "int64", [ODD, -1]),
        ([np.uint64([TOP]), np.int8([3])], "uint64", [[TOP], [3]]),
        (range(2**63 - 1, 2**63 + 1), "uint64", [2**63 - 1, 2**63]),
        ([2**60, 0.5], "float64", [2**60, 0.5]),
        ([1e300, 3], "float64", [1e300, 3]),
    ],
)
def test_a_list_keeps_every_digit(read, data, dtype, values):
    result = read(data)
    assert (result.dtype, result.tolist()) == (dtype, values)


@pytest.mark.parametrize("read", [lw.copy, lw.asarray, lw.unique, lw.RunningStats().update])
@pytest.mark.parametrize(
    "data",
    [
        [TOP, -7],
        [ODD, 0.5],
        [[-ODD], [np.nan]],
        [np.array([ODD]), np.ones(1)],
        [np.int64(ODD), 1.0],
    ],
)
def test_a_list_that_no_dtype_holds_is_refused(read, data):
    with pytest.raises(lw.InvalidArgumentError, match=r"would round its integer -?9\d+"):
        read(data)


def test_a_dtype_that_is_asked_for_decides():
    assert lw.asarray([ODD, 0.5], "float64").tolist() == [2**53, 0.5]
    assert lw.asarray([ODD, 0.5], "int64").tolist() == [ODD, 0]


def test_accelerated_code_reads_a_list_as_numpy_does():
    x = np.zeros((1 << 20, 2))
    for function in lambda x: x + [ODD, 0.5], lambda x: x.astype("u8") + [TOP, 7]:  # noqa: RUF005
        np.testing.assert_array_equal(lw.accelerate(function)(x), function(x), strict=True)

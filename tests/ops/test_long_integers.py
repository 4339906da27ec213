"""A 64-bit integer loses no digit inside an op. The oracles are Python's ints and fractions."""

import math
from bisect import bisect_right
from fractions import Fraction

import numpy as np
import pytest

import lanewise as lw

A = np.array
CANCELLING = [-(2**62) - 1, 2**62 + 4]
EPOCH = 17 * 10**17


def on(device, data, dtype=np.int64):
    return lw.asarray(A(data, dtype), device=device)


@pytest.mark.parametrize("window", [2, 6, 600])
def test_a_window_adds_before_it_rounds(window, device):
    values = [each + step for step in range(700) for each in CANCELLING]
    sums = [sum(values[end - window : end]) for end in range(window, len(values) + 1)]
    x = on(device, values)
    assert lw.rolling(x, window, "sum").tolist()[window - 1 :] == sums
    assert lw.rolling(x, window, "mean").tolist()[window - 1 :] == [s / window for s in sums]


def test_a_window_of_unsigned_integers_does_not_wrap():
    values = [2**64 - 1025, 2**64 - 1025, 2**63 + 1023]
    assert lw.rolling(A(values, np.uint64), 3, "sum")[-1] == float(sum(values))


@pytest.mark.parametrize("repeats", [1, 600_000])
def test_means_and_medians_keep_what_is_left_when_the_rest_cancels(repeats):
    x, labels = np.tile(CANCELLING, repeats), np.zeros(2 * repeats, int)
    columns = np.stack([x] * 5, 1)
    results = {
        "mean": lw.mean(x),
        "columns": lw.nanmean(columns, 0)[4],
        "group": lw.segment_reduce(x, labels, 1, "mean"),
        "stream": lw.RunningStats().update(x[::2]).update(x[1::2]).mean(),
        "average": lw.average(x, weights=labels + 3),
        "median": lw.median(x),
        "quantile": lw.quantile(x, 0.5),
        "group median": lw.segment_reduce(x, labels, 1, "median"),
    }
    assert {name: each.item() for name, each in results.items()} == dict.fromkeys(results, 1.5)


def test_a_softmax_sees_differences_of_one():
    small = np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum()
    for x in A([0, 1, 2]) + 2**62, A([0, 1, 2], np.uint64) + (2**64 - 3):
        np.testing.assert_allclose(lw.softmax(x), small, 1e-14)
        np.testing.assert_allclose(lw.log_softmax(x), np.log(small), 1e-14)
        np.testing.assert_allclose(lw.segment_softmax(x, [1, 1, 1]), small, 1e-14)
    assert lw.softmax(A([-(2**63), 2**63 - 1])).tolist() == [0, 1]


def test_closeness_takes_the_exact_difference(device):
    base, steps = 18 * 10**17, [-100, -6, -5, 0, 1, 5, 6, 100]
    x, expected = on(device, [base + step for step in steps]), [abs(s) <= 5 for s in steps]
    for y in base, on(device, [base]), on(device, [base], np.uint64), on(device, [base], float):
        assert lw.isclose(x, y, rtol=0, atol=5).tolist() == expected
        assert lw.isclose(y, x, rtol=0, atol=5).tolist() == expected
        assert not lw.allclose(x, y, rtol=0, atol=99)
    assert lw.isclose(x, base + 1, rtol=0, atol=0).tolist() == [step == 1 for step in steps]
    assert not lw.isclose(on(device, [2**63 - 1]), on(device, [2**63], np.uint64), 0, 0.5).item()
    assert not lw.isclose(on(device, [2**63 - 1]), on(device, [-(2**63)]), 0, 5).item()


@pytest.mark.parametrize(("base", "dtype"), [(EPOCH, "i8"), (-EPOCH, "i8"), (2**63, "u8")])
def test_a_histogram_compares_each_integer_exactly(base, dtype, device):
    values = [base + step for step in range(-300, 20_000, 7)]
    for low, high in (base, base + 16384), (base + 100, base + 16500), (values[0], values[-1]):
        given = None if low == values[0] else (low, high)
        counts, edges = lw.histogram(on(device, values, dtype), 4, given)
        inner = [Fraction(edge) for edge in edges.tolist()[1:-1]]
        bins = [bisect_right(inner, value) for value in values if low <= value <= high]
        assert counts.tolist() == [bins.count(number) for number in range(4)]


def test_the_reported_histogram():
    x = EPOCH + A([100, 1000, 1023, 2047, 2100])
    assert lw.histogram(x, 2, (EPOCH, EPOCH + 2048))[0].tolist() == [3, 1]
    assert lw.histogram(x, 2, (1.7e18, math.nextafter(1.7e18 + 2048, 0)))[0].sum() == 3
    fused = lw.fuse(lambda x: lw.histogram(x, 2, (EPOCH + 101, EPOCH + 2100), weights=x - EPOCH))
    assert fused(x)[0].tolist() == [2023, 4147]

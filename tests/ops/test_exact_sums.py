"""`exact=True` against fractions, and statistics near the ends of the dtypes' ranges."""

import math
import pickle
from fractions import Fraction
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime import dispatch

DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
dtypes = pytest.mark.parametrize("dtype", DTYPES)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
FORMAT_1 = Path(__file__).parents[1] / "data" / "running_stats_extremes_format_1.pickle"


def rounded(value, dtype):
    """To nearest even, by fractions alone."""
    info, size = ml_dtypes.finfo(dtype), abs(value)
    power = size.numerator.bit_length() - size.denominator.bit_length()
    power -= size < Fraction(2) ** power
    ulp = Fraction(2) ** (max(power, info.minexp) - info.nmant)
    size = round(size / ulp) * ulp
    size = math.inf if size >= Fraction(2) ** info.maxexp else float(size)
    return -size if value < 0 else size


def exactly(values, dtype, mean=False):
    values = [x if type(x) is int else float(x) for x in values.tolist()]
    if special := [x for x in values if not math.isfinite(x)]:
        return sum(special)
    if mean and not values:
        return math.nan
    return rounded(sum(map(Fraction, values), Fraction()) / (len(values) if mean else 1), dtype)


def assert_same(found, wanted):
    found, wanted = lw.asarray(found).numpy().astype(float), np.array(wanted, float)
    np.testing.assert_array_equal(found, wanted, strict=True)
    assert (np.signbit(found) == np.signbit(np.where(np.isnan(wanted), 0, wanted))).all()


def rows_of(kind, dtype, count, length, seed=0):
    rng, info, shape = np.random.default_rng(seed), ml_dtypes.finfo(dtype), (count, length)
    least, signs = info.minexp - info.nmant, rng.choice([-1.0, 1.0], shape)
    x = signs * rng.uniform(1, 1.99, shape)
    if kind == "subnormal":
        x = np.ldexp(
            x, rng.integers(least, least + rng.integers(1, info.nmant + 9, (count, 1)), shape)
        )
    elif kind == "overflowing":
        x = np.ldexp(x, info.maxexp - 1)
    elif kind != "ordinary":
        x = np.ldexp(x, rng.integers(least, info.maxexp, shape))
    x = x.astype(dtype).astype(float)
    if kind in ("cancelling", "tied"):
        half = max(length - 3, 0) // 2
        x[:, :half], x[:, 2 * half : -3] = -x[:, half : 2 * half], 0
    if kind == "tied" and length > 2:  # for the sum, or for the mean; and perhaps a hair off it
        power = rng.integers(info.minexp + info.nmant + 2, info.maxexp - 12, count)
        whole = rng.integers(1 << info.nmant, 2 << info.nmant, count)
        x[:, -3], x[:, -2] = (
            np.ldexp(whole, power - info.nmant),
            np.ldexp(signs[:, 0], power - info.nmant - 1),
        )
        x[:, -1] = np.ldexp(rng.integers(-1, 2, count), least)
    if kind == "special":
        x = np.where(
            rng.random(shape) < 1 / length, rng.choice([np.inf, -np.inf, np.nan], shape), x
        )
    return rng.permuted(x, axis=1).astype(dtype)


KINDS = ["ordinary", "wide", "cancelling", "tied", "subnormal", "overflowing", "special"]


@dtypes
@pytest.mark.parametrize("mean", [False, True])
def test_every_result_is_correctly_rounded_along_either_axis(dtype, mean):
    op = lw.mean if mean else lw.sum
    for kind in KINDS:
        for length in 3, 4, 17, 128, 129:
            x = rows_of(kind, dtype, 24, length, seed=length)
            wanted = [exactly(row, dtype, mean) for row in x]
            assert_same(op(x, 1, exact=True), wanted)
            assert_same(op(x.T.copy(), 0, exact=True), wanted)
            # Alone, a row is not made again for another's sake.
            assert_same([op(row, exact=True) for row in x], wanted)


@pytest.mark.parametrize("dtype", DTYPES[2:])
def test_devices_groups_and_long_lines_give_the_same_bits(device, dtype):
    for kind in "ordinary", "cancelling", "tied":
        x = rows_of(kind, dtype, 3, 20_000)
        sums, means = ([exactly(row, dtype, mean) for row in x] for mean in (False, True))
        order = np.random.default_rng(1).permutation(x.size)
        flat, labels = (
            lw.asarray(each.ravel()[order], device=device) for each in (x, np.indices(x.shape)[0])
        )
        assert_same(lw.sum(lw.asarray(x, device=device), 1, exact=True), sums)
        assert_same(lw.segment_reduce(flat, labels, 4, "mean", exact=True), [*means, np.nan])


def test_careful_groups_of_every_length_around_a_vector_a_block_and_a_piece():
    lengths = [*range(4, 19), 255, 256, 257, 2047, 2048, 2049]
    rows = [rows_of("cancelling", np.float64, 1, length)[0] for length in lengths]
    order = np.random.default_rng(0).permutation(sum(lengths))
    x, labels = np.concatenate(rows)[order], np.repeat(range(len(rows)), lengths)[order]
    sums = [exactly(row, np.float64) for row in rows]
    assert_same(lw.segment_reduce(x, labels, len(rows) + 1, exact=True), [*sums, 0])
    for size in len(rows), 100_000:
        table = np.zeros(size)
        assert_same(lw.index_add(table, labels, x, exact=True, out=table)[: len(rows)], sums)


@pytest.mark.parametrize("kind", ["ordinary", "cancelling"])
@pytest.mark.parametrize("width", [1, 16])
def test_scatters_take_in_the_old_value_and_write_in_place(kind, width):
    x = rows_of(kind, np.float32, 200 * width, 9).reshape(200, width, 9)
    table, updates = (
        np.float32([*x[..., 0], [-0.0] * width]),
        np.concatenate(x[..., 1:].transpose(2, 0, 1)),
    )
    index, old = np.tile(np.arange(200), 8), table.copy()

    def wanted(first):
        return [*([exactly(each[first:], np.float32) for each in row] for row in x), old[-1]]

    assert_same(lw.scatter(table, lw.plan_index(index, 201), updates, False, exact=True), wanted(1))
    for _ in range(2):
        table[:] = old
        assert lw.index_add(table, index, updates, exact=True, out=table) is table
        assert_same(table, wanted(0))
        with pytest.raises(lw.OutOfRangeError, match="index_add: index 201"):
            lw.index_add(table, index + 2, updates, exact=True, out=table)
        assert_same(table, wanted(0))


def test_gaps_masks_casts_integers_and_nothing():
    x = np.array([1e30, np.nan, 1, -1e30, 2**-60, 2**-24], np.float32)
    assert lw.nansum(x, exact=True) == lw.sum(x, where=x == x, exact=True) == 1 + 2**-23
    assert lw.nanmean(x, exact=True) == exactly(x[x == x], np.float32, True)
    assert_same(
        lw.segment_reduce(x, [0, 1, 0, 0, 0, 0], 3, skipna=True, fill=7, exact=True),
        [1 + 2**-23, 7, 7],
    )
    assert lw.sum(x[2:3].repeat(2049), dtype="float16", exact=True) == 2048
    for whole in (
        np.array([2**63 - 1, 2**62 + 513, -5]),
        np.array([2**64 - 1] * 3, np.uint64),
        np.int8([1, 0, 0]),
    ):
        assert lw.mean(whole, exact=True) == exactly(whole, np.float64, True)
    assert lw.sum(np.int8([127, 127]), exact=True) == 254
    assert_same(
        [lw.sum(x[:0], exact=True), lw.mean(x[:0], exact=True), lw.sum(-0.0, exact=True)],
        [0, np.nan, 0],
    )


def test_a_fused_function_is_exact_and_ordinary_data_is_summed_once():
    centred = lw.fuse(lambda x: x - lw.mean(x * 2, 1, keepdim=True, exact=True))
    for kind in "ordinary", "cancelling":
        x = rows_of(kind, np.float32, 3000, 50) / 4
        with mock.patch.object(dispatch, "plan_call", wraps=dispatch.plan_call) as plan_call:
            found = centred(x)
        assert_same(
            found[:40],
            x[:40] - np.float32([[exactly(row * 2, np.float32, True)] for row in x[:40]]),
        )
        assert [call.args[0].is_careful for call in plan_call.call_args_list] == [
            kind != "ordinary"
        ]


def test_an_accelerated_write_happens_once_when_a_sum_is_in_doubt():
    @lw.accelerate
    def centre(u):
        u -= lw.sum(u, 1, keepdim=True, exact=True)

    u = np.tile([1.0, 2, 3, 4, 5], (400_000, 1))
    u[-1, 0] = np.nan
    centre(u)
    assert (u[:-1] == [-14, -13, -12, -11, -10]).all() and np.isnan(u[-1]).all()


def test_bad_arguments():
    for call, words in [
        (lambda: lw.sum([1.0], exact="yes"), "exact must be a bool"),
        (lambda: lw.segment_reduce([1.0], [0], 1, "var", exact=True), "only sum and mean"),
        (lambda: lw.scatter([1.0], [0], [1.0], exact=True), "overwrite=False"),
    ]:
        with pytest.raises(lw.Error, match=words):
            call()


@pytest.mark.frameworks
@pytest.mark.parametrize("dtype", DTYPES[2:])
def test_no_chunking_changes_a_bit(dtype):
    array = pytest.importorskip("dask.array")
    x = np.concatenate([rows_of(kind, dtype, 2, 60) for kind in KINDS])
    for chunks in (14, 60), (5, 7):
        lazy = array.from_array(x, chunks)
        assert_same(
            lw.mean(lazy, 1, exact=True).compute(), [exactly(row, dtype, True) for row in x]
        )
        sums = lw.segment_reduce(lazy, np.zeros(60, int), 1, axis=1, exact=True)
        assert_same(sums.compute(), [[exactly(row, dtype)] for row in x])


@pytest.mark.frameworks
def test_gradients_and_compilers():
    torch, jax = map(pytest.importorskip, ("torch", "jax"))
    x, labels = np.float32([1e30, 1, 1e-30, -1e30, -1]), np.zeros(5, np.int32)

    def total(x, labels):
        return lw.sum(x, exact=True) + lw.index_add(x[:1] * 0, labels, x, exact=True)[0]

    result = total(leaf := torch.tensor(x, requires_grad=True), torch.tensor(labels))
    assert result == jax.jit(total)(x, labels).item() == 2 * x[2]
    assert torch.autograd.grad(result, leaf)[0].tolist() == [2] * 5


def deviation(values):
    values = list(map(Fraction, values.tolist()))
    mean = sum(values) / len(values)
    variance = sum((x - mean) ** 2 for x in values) / len(values)
    root = Fraction(math.isqrt(int(variance * 4**1200)), 2**1200)
    return [rounded(each, np.float64) for each in (mean, variance, root)]


def extremes():
    rng, most = np.random.default_rng(0), np.finfo(float).max
    yield from ([3e160, -3e160], [3e-170, -3e-170], [1e308, 1.2e308, 1.4e308], [most] * 70)
    yield from ([most, most, -most / 2], [0, 5e-324 * 4], [0.0] + [3e153] * 99, [1e-300, 1e300, 1])
    for power in -1060, -1015, -900, -767, -520, -255, 0, 513, 769, 1020:
        yield np.ldexp(rng.uniform(0.2, 4, 70), power)
        yield np.ldexp(rng.uniform(0, 1, 70) + 2**30, power - 30)


def test_statistics_are_right_whenever_they_fit(device):
    for values in map(np.array, extremes()):
        x, gappy = (lw.asarray(each, device=device) for each in (values, np.append(np.nan, values)))
        labels = lw.asarray(np.zeros(len(values), int), device=device)
        stream = lw.RunningStats().update(x[:1]).update(x[1:])
        for name, wanted in zip(("mean", "var", "std"), deviation(values), strict=True):
            found = [
                getattr(lw, name)(x),
                getattr(lw, f"nan{name}")(gappy),
                lw.segment_reduce(x, labels, 1, name)[0],
                lw.rolling(x, len(values), name)[-1],
                getattr(stream, name)(),
            ]
            np.testing.assert_allclose([each.item() for each in found], wanted, 1e-13, 1e-323)


def test_streams_in_format_1_keep_their_large_values():
    for values, stats in pickle.loads(FORMAT_1.read_bytes()):
        for each in stats, pickle.loads(pickle.dumps(stats)):
            each.update(values[:1])
            wanted = deviation(np.append(values, values[0]))
            np.testing.assert_allclose([each.mean(), each.var(), each.std()], wanted, 1e-13)
            assert (each.min(), each.count()) == (values.min(), len(values) + 1)


@pytest.mark.frameworks
@pytest.mark.parametrize("chunks", [9, 3, 1])
def test_eight_ones_beside_two_to_the_53(chunks):
    lazy = pytest.importorskip("dask.array").from_array(np.array([2.0**53] + [1] * 8), chunks)
    assert lw.sum(lazy, exact=True).compute() == 2**53 + 8

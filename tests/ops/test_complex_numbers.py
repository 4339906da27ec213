"""Complex numbers in sums, in data movement and beside other dtypes, and where they are refused."""

import math
import pickle

import numpy as np
import pytest

import lanewise as lw

dtypes = pytest.mark.parametrize("dtype", ["complex64", "complex128"])
Z = np.array([[1 + 2j, -3j, 0.5], [2 - 1j, 4 + 4j, -1 + 0.25j]], np.complex64)
LABELS = np.array([1, 0])


def normal(shape, dtype, seed=0):
    return (np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]).astype(dtype)


@dtypes
def test_a_large_part_costs_the_small_one_no_accuracy(dtype):
    real, imag = np.random.default_rng(0).random((2, 200_003))
    z = ((real + 1000) * 1e20 + 1e-20j * imag).astype(dtype)
    for total in lw.sum(z).item(), lw.cumsum(z)[-1].item():
        for got, terms in (total.real, z.real), (total.imag, z.imag):
            assert got == pytest.approx(
                math.fsum(terms), rel=max(float(np.finfo(dtype).eps), 1e-14), abs=0
            )


def test_an_exact_sum_is_exact_in_each_part():
    z = np.array([1e300 + 1j, 1 + 1e300j, -1e300 - 1e300j])
    assert lw.sum(z, exact=True) == 1 + 1j


@dtypes
def test_no_step_of_a_reduction_overflows_or_vanishes(dtype):
    info = np.finfo(dtype)
    large, small = 2.0 ** (info.maxexp - 1), 2.0 ** (1 - info.maxexp)
    z = np.array([large + large * 1j, large * 1j, small, small * 1j], dtype)
    assert lw.prod(z) == lw.prod(z[::-1]) == lw.cumprod(z)[-1] == -1 - 1j
    assert lw.mean(np.full(8, z[0])) == z[0]
    assert lw.std(np.array([1, -1], dtype) * z[1]) == large


@dtypes
def test_lengths_around_vectors_and_chunks(dtype):
    z = np.round(normal((70_000,), dtype) * 8)  # whole parts, so every sum is exact
    for length in [*range(35), 63, 64, 65, 255, 256, 257, 32_767, 32_768, 32_769, 65_537]:
        cut = z[1 : 1 + length]
        assert lw.sum(cut) == cut.sum(), length
        for name in "cumsum", "flip", "conj", "imag":
            np.testing.assert_array_equal(
                getattr(lw, name)(cut), getattr(np, name)(cut), strict=True
            )


@dtypes
def test_an_array_that_is_aligned_only_as_its_parts_are(dtype, device):
    z = normal((1004,), dtype)
    z = z.view(z.real.dtype)[1:-1].view(dtype)
    given = lw.asarray(z, device=device)
    np.testing.assert_array_equal(lw.add(given, lw.flip(given, 0)).numpy(), z + z[::-1])


def test_out_may_be_a_part_of_the_operand():
    z = normal((1003,), "complex64")
    before = z.copy()
    lw.real(z, out=z.imag)
    lw.negative(z[::-1].real, out=z.real)
    np.testing.assert_array_equal(z, -before.real[::-1] + 1j * before.real)


@pytest.mark.parametrize(
    "call",
    [
        lambda xp: xp.pad(Z, 1, constant_values=2 - 1j),
        lambda xp: xp.nan_to_num(Z * np.nan, nan=2.0),
        lambda xp: xp.sum(Z, 1, where=Z.real > 0),
        lambda xp: xp.mean(Z, 1, where=Z.real > 0),
        lambda xp: xp.prod(Z, 1, where=Z.real > 0),
        lambda xp: xp.var(Z, 1, where=Z.real > 0),
        lambda xp: xp.average(Z.real, 0, Z[:, 0]),
        lambda xp: xp.logical_and(Z, 1j) & xp.logical_not(xp.logical_or(Z.imag, 0j)),
        lambda xp: xp.bitwise_invert(xp.isclose(Z, 1 + 2.00001j)),
        lambda xp: xp.interp(np.arange(4.0), np.array([1.0, 2]), Z[:, 0], 1j, -1j),
        lambda xp: xp.histogram(Z.real, 2, (-1, 2), weights=Z)[0],
    ],
)
def test_options_mean_what_they_do_in_numpy(call):
    np.testing.assert_allclose(call(lw), call(np), rtol=1e-6, strict=True)


def test_an_empty_group_takes_a_complex_fill():
    assert lw.segment_reduce(Z[0, :2], LABELS, 3, "mean", fill=1j).tolist() == [-3j, 1 + 2j, 1j]


def test_a_missing_result_is_nan_in_both_parts():
    for count, reduce in (0, "mean"), (2, "mean"), (2, "first"):
        empty = lw.segment_reduce(Z[0, :count], LABELS[:count], 3, reduce)[2]
        assert np.isnan([empty.real, empty.imag]).all(), (count, reduce)
    assert np.isnan(lw.rolling(Z[0], 2, "sum")[0].imag)


def test_a_tensor_keeps_its_values(device):
    tensor = pickle.loads(pickle.dumps(lw.asarray(Z, device=device)))
    np.testing.assert_array_equal(tensor.numpy(), Z, strict=True)
    assert complex(lw.sum(tensor)) == Z.sum()


@pytest.mark.parametrize(
    ("op", "args"),
    [
        *((op, (Z,)) for op in ["sort", "max", "argmin", "cummax", "median", "unique", "floor"]),
        *((op, (Z.real, y)) for op in ["less_than", "maximum", "remainder"] for y in (Z, 1j)),
        ("clip", (Z.real, 0, 1j)),
        ("cast", (Z, "float32")),
        ("cast", (Z, "int32")),
        ("full", (3, 1j, "float32")),
        ("increment", (np.zeros(1), 1j)),
        ("histogram", (Z,)),
        ("histogram", (Z, 2, (0, 1))),
        ("histogram", (Z.real, [0, 1j])),
        ("rolling", (Z, 2, "max")),
        ("segment_reduce", (Z, LABELS, 2, "min")),
        ("segment_reduce", (Z, LABELS, 2, "argmax")),
        ("segment_reduce", (Z, LABELS, 2, "median")),
        ("segment_reduce", (Z, LABELS, 2, "logsumexp")),
    ],
)
def test_what_needs_an_order_or_would_drop_a_part_is_refused(op, args):
    with pytest.raises(lw.InvalidTypeError, match=f"{op}: .*complex"):
        getattr(lw, op)(*args)

"""matmul, einsum, interp and the logsumexp of groups. The kit has their dtypes and layouts."""

import math

import numpy as np
import pytest

import lanewise as lw

ARGUMENT, TYPE = lw.InvalidArgumentError, lw.InvalidTypeError
X, LINE = np.ones((2, 3)), np.arange(3.0)


def whole_numbers(*shapes):
    rng = np.random.default_rng(0)
    return [rng.integers(-9, 10, shape).astype(np.float64) for shape in shapes]


@pytest.mark.parametrize(
    "shapes",
    [
        [(5,), (5,)],
        [(5,), (2, 5, 3)],
        [(2, 1, 3, 6), (4, 6, 2)],
        [(3, 0), (0, 2)],
        [(0, 7), (7, 2)],
        [(3, 1), (1, 2)],
    ],
    ids=str,
)
def test_matmul_has_numpys_shapes(shapes):
    x, y = whole_numbers(*shapes)
    np.testing.assert_array_equal(lw.matmul(x, y), x @ y, strict=True)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ii", [(5, 5)]),
        ("iji->ij", [(3, 2, 3)]),
        ("ba", [(2, 3)]),
        ("aB,Bc", [(2, 6), (6, 3)]),
        ("bA", [(2, 3)]),
        ("i,j", [(2,), (3,)]),
        ("...ij, ...jk -> ...ik", [(2, 1, 3, 5), (4, 5, 2)]),
        ("i...,i", [(5, 2, 3), (5,)]),
        ("ij,ij->i", [(3, 1), (3, 6)]),
        ("ij,jk,kl->li", [(2, 5), (5, 6), (6, 3)]),
        (",i->", [(), (7,)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
    ids=str,
)
def test_einsum_reads_numpys_notation(subscripts, shapes):
    operands = whole_numbers(*shapes)
    got = lw.einsum(subscripts, *operands)
    np.testing.assert_array_equal(got, np.einsum(subscripts, *operands), strict=True)
    assert not np.shares_memory(got, operands[0])


def test_a_long_product_is_accurate(device):
    x, y = np.random.default_rng(0).random((2, 300_007), np.float32) + np.float32(100)
    got = lw.matmul(lw.asarray(x, device=device), lw.asarray(y, device=device)).item()
    assert got == pytest.approx(math.fsum(x.astype(np.float64) * y), rel=2.0**-23)


@pytest.mark.parametrize(
    ("length", "width", "dtype"),
    [
        (3, 3, "float32"),
        (7, 1, "float64"),
        (17, 9, "complex128"),
        (131, 5, "float64"),
        (1031, 2, "float32"),
        (40_003, 1, "float64"),
    ],
)
def test_a_rows_bits_do_not_depend_on_the_batch(length, width, dtype, set_threads):
    rng = np.random.default_rng(0)
    x, y = (
        (rng.normal(size=(*shape, 2)) @ [1, 1j if dtype == "complex128" else 1]).astype(dtype)
        for shape in [(400_000 // length, length), (length, width)]
    )
    whole = lw.matmul(x, y)
    for rows in 5, slice(1), slice(2, 5), slice(3, 70), slice(None, None, -2):
        assert lw.matmul(x[rows], y).tobytes() == whole[rows].tobytes(), rows
    assert lw.matmul(np.asfortranarray(x), y).tobytes() == whole.tobytes()
    by_einsum = lw.einsum("ij,jk", x, y)
    assert lw.einsum("ij,jk", x[4:5], y).tobytes() == by_einsum[4].tobytes()
    set_threads(1)
    assert lw.matmul(x, y).tobytes() == whole.tobytes()


@pytest.mark.xpu
@pytest.mark.parametrize("length", [37, 3001, 70_001])
def test_nor_do_they_on_xpu(length):
    x = np.random.default_rng(0).normal(size=(1_000_000 // length, length))
    y = lw.asarray(x[:2].T, device="xpu")
    with lw.fallback(False):
        whole, one = (lw.matmul(lw.asarray(z, device="xpu"), y).numpy() for z in (x, x[4:5]))
    assert one.tobytes() == whole[4].tobytes()


def test_out_may_be_an_operand():
    x, y = whole_numbers((37, 37), (37, 37))
    wanted = x @ y
    np.testing.assert_array_equal(lw.matmul(x, y, out=x), wanted)


@pytest.mark.parametrize(
    ("xp", "fp"),
    [
        ([0, 1, 1, 2], [1, 3, -3, 0]),
        ([0, 1, 2, 3], [np.inf, np.inf, 1, np.nan]),
        ([-np.inf, 0, 1, np.inf], [1, 1, 2, 2]),
        ([1], [5]),
    ],
    ids=["a step", "infinite heights", "infinite ends", "one point"],
)
def test_interp_goes_as_numpy_on_awkward_points(xp, fp):
    x = np.array([-np.inf, *np.arange(-1, 4, 0.25), np.inf, np.nan])
    xp, fp = np.array(xp, float), np.array(fp, float)
    for ends in (), (-7, 9):
        np.testing.assert_array_equal(lw.interp(x, xp, fp, *ends), np.interp(x, xp, fp, *ends))


def test_a_groups_logsumexp_neither_overflows_nor_loses_small_terms(device):
    x = np.array([1e4, 1e4, -1e4, 0, -80, np.inf, 1, -np.inf, np.nan, 1], np.float32)
    labels = np.array([0, 0, 1, 2, 2, 3, 3, 4, 5, 5])
    got = lw.segment_reduce(*(lw.asarray(a, device=device) for a in (x, labels)), 7, "logsumexp")
    wanted = [1e4 + math.log(2), -1e4, math.exp(-80), np.inf, -np.inf, np.nan, -np.inf]
    np.testing.assert_allclose(got.numpy(), wanted, rtol=2.0**-22)


@pytest.mark.parametrize(
    ("kind", "words", "op", "args"),
    [
        (ARGUMENT, r"\(2, 3\).*as long as", "matmul", (X, X)),
        (ARGUMENT, "as long as", "matmul", (X, np.ones((1, 2)))),
        (ARGUMENT, "as long as", "matmul", (X, 2.0)),
        (ARGUMENT, "broadcast", "matmul", (np.ones((2, 2, 3)), np.ones((3, 3, 2)))),
        (TYPE, "None", "matmul", (X, None)),
        (TYPE, "string", "einsum", (3, X)),
        (ARGUMENT, "needs 2 operands", "einsum", ("ij,jk", X)),
        (ARGUMENT, "operand", "einsum", ("ij",)),
        (ARGUMENT, "2 axes", "einsum", ("i", X)),
        (ARGUMENT, "letters", "einsum", ("i1", X)),
        (ARGUMENT, "one ellipsis", "einsum", ("...i...", X)),
        (ARGUMENT, "come once", "einsum", ("ij->ii", X)),
        (ARGUMENT, "an operand's", "einsum", ("ij->k", X)),
        (ARGUMENT, "2 axes", "einsum", ("...i->i", X)),
        (ARGUMENT, "must be equal", "einsum", ("ii", X)),
        (ARGUMENT, "3 long, and also 2", "einsum", ("ij,jk", X, X)),
        (ARGUMENT, "must be equal", "interp", (X, LINE, LINE[:2])),
        (ARGUMENT, "1-d", "interp", (X, X, X)),
        (ARGUMENT, "not empty", "interp", (X, LINE[:0], LINE[:0])),
        (ARGUMENT, "must not fall", "interp", (X, LINE[::-1], LINE)),
        (ARGUMENT, "NaN", "interp", (X, LINE * np.nan, LINE)),
        (ARGUMENT, "must be numbers", "interp", (X, LINE, LINE, LINE)),
        (TYPE, "only fp", "interp", (X * 1j, LINE, LINE)),
        (TYPE, "complex", "interp", (X, LINE, LINE, 1j)),
        (TYPE, "complex", "erfc", (X * 1j,)),
        (lw.OutOfRangeError, "position 1", "segment_reduce", (X, [0, 2], 2, "logsumexp")),
    ],
)
def test_a_bad_call_says_what_is_wrong(kind, words, op, args):
    with pytest.raises(kind, match=f"{op}: .*{words}"):
        getattr(lw, op)(*args)

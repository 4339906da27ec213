"""Stages that share their rows run as one pass, and give what they would apart."""

import numpy as np
import pytest
import scipy.special

import lanewise as lw


def normal(*shape, dtype="f8"):
    return (np.random.default_rng(sum(shape)).standard_normal(shape) * 3).astype(dtype)


def layer_norm(x, gain, bias):
    return (x - lw.mean(x, -1, keepdim=True)) * lw.rsqrt(
        lw.var(x, -1, keepdim=True) + 1e-5
    ) * gain + bias


@pytest.mark.parametrize(
    "shape, axis",
    [
        *(((rows, 100), 1) for rows in (1, 2, 80, 81, 82, 163, 1000)),
        *(((30_000, 3), 1), ((5, 20_000), 1), ((7, 300, 40), 2), ((300, 7, 40), (1, 2))),
        *(((3, 21, 50, 37), 1), ((9, 5003), 0), ((20, 7, 500), (0, 2)), ((40, 900, 3), 1)),
        ((999,), 0),
    ],
)
def test_softmax_and_its_kin(shape, axis):
    for x in normal(*shape), np.asfortranarray(normal(*shape))[::-1]:
        for name in "softmax", "log_softmax", "logsumexp":
            want = getattr(scipy.special, name)(x, axis)
            atol = 1e-14 if "log" in name else 0
            np.testing.assert_allclose(getattr(lw, name)(x, axis), want, 2e-14, atol)
    assert lw.explain(lw.softmax, normal(*shape), axis).passes == 1


def test_explain_shows_one_pass_with_little_scratch_and_one_exp():
    x, gain = np.empty((8192, 1024), "f4"), np.empty(1024, "f4")
    for plan in (
        *(lw.explain(op, x, 1) for op in (lw.softmax, lw.log_softmax, lw.logsumexp)),
        lw.explain(layer_norm, x, gain, gain),
    ):
        assert plan.strategy.startswith("fused rows (") and plan.passes == 1
        assert plan.scratch < x.nbytes / 10
    assert lw.explain(lw.softmax, x).strategy.count("map") == 3  # exp, the reciprocal, the product
    assert lw.explain(lw.softmax, np.empty((2, 1 << 22), "f4")).passes == 3


@pytest.mark.parametrize("dtype, length", [("f8", 10), ("f8", 20_001), ("f4", 333), ("f2", 21)])
def test_a_row_has_the_same_bits_in_any_batch_and_on_any_threads(dtype, length, set_threads):
    x = normal(400_000 // length, length, dtype=dtype)
    set_threads(1)
    whole = lw.softmax(x)
    for threads, rows in (3, slice(None)), (8, slice(3, None)), (2, slice(5, 8)), (2, 7):
        set_threads(threads)
        assert lw.softmax(x[rows]).tobytes() == whole[rows].tobytes()


def test_other_loops_run_before_and_after():
    @lw.fuse
    def mixed(x, index):
        columns, peak = lw.sum(x, 0), lw.max(x, 1, keepdim=True)
        below = peak - x + columns
        total = lw.sum(below, 1)
        return below * total[:, None], total, lw.sum(below, 0), below[::-1] + peak, peak[index] + x

    x, index = np.arange(90_000).reshape(900, 100) * 7 % 23, np.arange(900) * 5 % 900
    for got, want in zip(mixed(x, index), mixed.__wrapped__(x, index), strict=True):
        np.testing.assert_array_equal(got, want)
    assert "fused rows" in lw.explain(mixed, x, index).strategy
    with pytest.raises(lw.OutOfRangeError):
        mixed(x, index + 9)


@pytest.mark.parametrize(
    "shape", [(2, 9), (15, 2000), (17, 2000), (1000, 300), (7, 90, 400), (40, 3, 700), (30_000, 3)]
)
def test_reductions_across_the_rows_share_the_pass(shape, set_threads):
    def program(x):
        centred, across = x - x.mean(-1, keepdims=True), tuple(range(x.ndim - 1))
        return centred, (centred * x).sum(across), x.var(across), centred.max(across) + 1

    fused = lw.fuse(program)
    for x in normal(*shape), np.asfortranarray(normal(*shape)), normal(*shape)[::-1]:
        set_threads(3)
        for got, want in zip(results := fused(x), program(x), strict=True):
            np.testing.assert_allclose(got, want, 1e-12, 1e-12)
        set_threads(1)
        assert all(map(np.array_equal, fused(x), results))
    assert lw.explain(lambda x: program(x)[:3], normal(*shape)).passes == 1


def test_rows_that_wait_for_a_reduction_across_them_still_fuse():
    def program(x):
        return lw.softmax(x - x.mean(0)).sum(0)

    x = normal(3000, 100)
    want = scipy.special.softmax(x - x.mean(0), 1).sum(0)
    np.testing.assert_allclose(lw.fuse(program)(x), want, 1e-13)
    assert lw.explain(program, x).passes == 2


def test_out_may_overlap_the_operand():
    for view in lambda x: x[:-1], lambda x: x[1:], lambda x: x[:0:-1], lambda x: x[:-1].T:
        x = normal(401, 400)
        want = lw.softmax(x[:-1])
        np.testing.assert_array_equal(lw.softmax(x[:-1], out=view(x)), want)


def test_masks_and_extremes(device):
    inf, nan = np.inf, np.nan
    x = lw.asarray(
        [[0, -inf, 0], [3e38, -3e38, 0], [-inf] * 3, [inf, 0, 0], [nan, 0, 0]], "f4", device
    )
    np.testing.assert_array_equal(lw.softmax(x)[:3], [[0.5, 0, 0.5], [1, 0, 0], [nan] * 3])
    np.testing.assert_allclose(lw.logsumexp(x, 1), [np.log(2), 3e38, -inf, inf, nan], 1e-7)
    np.testing.assert_allclose(lw.log_softmax(x[:1, :2]), [[0, -inf]])
    assert lw.logsumexp(x[:, :0], 1).tolist() == [-inf] * 5 and lw.softmax(x[:, :0]).shape == (5, 0)
    small = lw.log_softmax(lw.asarray([0, -25], "f4", device))
    np.testing.assert_allclose(small, [-1.3887944e-11, -25], 2e-7)

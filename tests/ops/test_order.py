"""Sorting, selection, quantiles and bins, against NumPy and where it fails."""

import numpy as np
import pytest

import lanewise as lw

RNG = np.random.default_rng(0)
PATTERNS = {
    "sorted": np.sort,
    "reversed": lambda x: np.sort(x)[::-1],
    "constant": np.ones_like,
    "few": lambda x: x % 3,
    "organ pipe": lambda x: np.minimum(np.sort(x), np.sort(x)[::-1]),
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("dtype", ["i2", "f4", "i8"])
def test_any_pattern_at_any_length(pattern, dtype):
    for length in [*(2**n + d for n in range(1, 11) for d in (-1, 0, 1)), 70_001]:
        x = np.array(PATTERNS[pattern](RNG.integers(-9999, 9999, length).astype(dtype)))
        order = np.argsort(x, stable=True)
        assert np.array_equal(lw.sort(x), x[order]) and np.array_equal(lw.argsort(x), order)
        assert np.array_equal(lw.topk(x, length // 5, largest=False)[1], order[: length // 5])
        assert lw.median(x) == np.median(x)


@pytest.mark.parametrize(("dtype", "length"), [("f2", 1022), ("f2", 1023), ("f4", 2**23 + 9)])
@pytest.mark.parametrize("descending", [False, True])
def test_zeros_of_both_signs_keep_their_order(dtype, length, descending):
    x = RNG.choice(np.array([-1, -0.0, 0.0, 1, np.inf, np.nan], dtype), length)
    got = lw.sort(x, descending=descending)
    assert got[got == 0].tobytes() == x[x == 0].tobytes()
    assert np.array_equal(got[::-1] if descending else got, np.sort(x), equal_nan=True)


def test_ties_go_to_the_first_place(device):
    values, places = lw.topk(lw.asarray([7, 7, 1, 7, 7, 7, 7, 7], device=device), 3)
    assert (values.numpy().tolist(), places.numpy().tolist()) == ([7] * 3, [0, 1, 3])


def test_quantiles_neither_overflow_nor_spoil_an_infinity(device):
    x = lw.asarray([4, 6, np.inf], device=device)
    assert lw.quantile(x, [0.5, 0.75, 1]).numpy().tolist() == [6, np.inf, np.inf]
    assert lw.median(lw.asarray(np.int8([-100, 100]), device=device)).item() == 0
    assert lw.quantile(np.int8([-100, 100]), 0.5) == 0
    assert lw.median([1e308, 1.5e308]) == 1.25e308
    assert lw.quantile([-1.5e308, 1.5e308], 0.75) == pytest.approx(0.75e308, 1e-15)


def test_many_quantiles_agree_with_numpy():
    x, q = RNG.normal(size=(3, 5001, 2)), np.linspace(0, 1, 101)
    np.testing.assert_allclose(lw.quantile(x, q, (0, 1)), np.quantile(x, q, (0, 1)), 1e-13)


def test_counts_do_not_stall_and_edges_do_not_slip():
    assert lw.histogram(np.broadcast_to(np.float32(0), 2**24 + 64))[0].sum() == 2**24 + 64
    for count in (49, 1000, 100_003):
        assert (lw.histogram(np.arange(count, dtype="f4"), count, (0, count))[0] == 1).all()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i8"])
def test_values_on_and_beside_every_edge_are_binned_as_in_numpy(dtype):
    for bins in (1, 7, 100):
        x = RNG.uniform(1, 200, 999).astype(dtype)
        edges = np.histogram_bin_edges(x, bins)
        near = np.concatenate([edges, np.nextafter(edges[1:], 0), np.nextafter(edges[:-1], 999)])
        x = np.concatenate([x, near.astype(dtype)])
        counts, ours = lw.histogram(x, bins)
        np.testing.assert_array_equal(ours, edges, strict=True)
        np.testing.assert_array_equal(counts, np.histogram(x, edges)[0], strict=True)


def test_a_histogram_finds_its_range_past_nan(device):
    counts, edges = lw.histogram(lw.asarray([np.nan, 1, 3, 3], device=device), 2)
    assert (counts.numpy().tolist(), edges.numpy().tolist()) == ([1, 2], [1, 2, 3])
    assert lw.histogram([np.nan], 1)[1].tolist() == lw.histogram([], 1)[1].tolist() == [0, 1]


def test_a_search_compares_by_exact_value():
    assert lw.searchsorted(np.int64([2**53, 2**53 + 1]), 2.0**53, "right") == 1
    assert lw.searchsorted(np.uint64([0, 2**63]), np.int8([-1, 1])).tolist() == [0, 1]


def test_order_statistics_fuse():
    def function(x, q):
        return lw.topk(-x, 2)[0] - lw.quantile(x * 2, q), lw.histogram(x, 4, (0, q))[0]

    x = RNG.random((5, 9))
    for q in (0.3, 0.9):
        assert all(map(np.array_equal, lw.fuse(function)(x, q), function(x, q)))


@pytest.mark.parametrize(
    "function", [lw.nonzero, lw.unique, lw.histogram, lambda x: lw.masked_select(x, x > 0)]
)
def test_a_shape_that_depends_on_values_does_not_fuse(function):
    with pytest.raises(lw.InvalidArgumentError, match="shape cannot depend"):
        lw.fuse(lambda x: function(x))(np.ones(3))


@pytest.mark.parametrize(
    "source",
    [
        *("topk(x, 4)", "topk(x, -1)", "sort(x, 1)", "quantile(x, 50)", "quantile(x, np.nan)"),
        *("quantile(x, 'a')", "searchsorted(x[None], 1)", "searchsorted(x, 1, 'up')"),
        *("histogram(x, 0)", "histogram(x, [2, 1])", "histogram(x, 2, (1, 0))"),
        *("histogram(x * np.inf)", "histogram(x, 'auto')", "histogram(x, weights=x[:2])"),
        *("masked_select(x, x)", "masked_select(x, [True] * 2)", "nonzero(x[0])"),
    ],
)
def test_bad_input_is_refused_by_name(source):
    with pytest.raises(lw.Error, match=f"^{source.partition('(')[0]}: "):
        eval(f"lw.{source}", {"lw": lw, "np": np, "x": np.ones(3)})


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(1_000_003,), (300, 3001), (100_000, 7)])
@pytest.mark.parametrize(
    "call",
    [(lw.sort,), (lw.argsort,), (lw.median, -1), (lw.cumsum, 0), (lw.rolling, 1000, "var")],
    ids=lambda call: call[0].__name__,
)
def test_scratch_is_at_most_twice_the_input_plus_the_result(call, shape, dtype):
    function, *options = call
    x = np.zeros(shape, dtype)
    result = function(x, *options)
    assert lw.explain(function, x, *options).scratch <= 1.01 * (2 * x.nbytes + result.nbytes)


def test_a_histogram_of_timestamps_keeps_its_extremes():
    for times in RNG.integers(17 * 10**17, 18 * 10**17, (20, 50)):
        np.testing.assert_equal(lw.histogram(times, 4), np.histogram(times, 4))


def test_shares_may_be_worked_out_from_a_float_argument():
    tails = lw.fuse(lambda x, q: lw.quantile(x, [q, 1 - q]))
    assert [tails(np.arange(5), q).tolist() for q in (0.25, 0.5)] == [[1, 3], [2, 2]]

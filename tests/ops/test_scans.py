"""Running statistics and windows, against pandas and where the peers fail."""

import numpy as np
import pandas as pd
import pytest

import lanewise as lw


def on(device, function, x, *args, **options):
    return function(lw.asarray(x, device=device), *args, **options).numpy()


def test_running_sums_do_not_stall(device):
    assert on(device, lw.cumsum, np.full(6000, 0.5, "f2"))[-1] == 3000
    assert on(device, lw.cumsum, np.float32([2**24] + [1] * 10))[-1] == 16777226
    last = on(device, lw.cumsum, np.float64([2**53] + [1] * 99_998))[-1]
    assert last == pytest.approx(2**53 + 99_998, rel=1e-14)


def test_a_running_product_comes_back_from_overflow(device):
    products = on(device, lw.cumprod, 2.0 ** np.array([900, 900, -900, -900]))
    assert products.tolist() == [2.0**900, np.inf, 2.0**900, 1]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("spike", [1e17, np.inf, np.nan])
@pytest.mark.parametrize("window", [2, 9, 300])
def test_a_spike_leaves_no_trace(dtype, spike, window):
    calm = np.arange(1000, dtype=dtype) % 7
    spiked = np.where(np.arange(1000) == 400, np.array(spike, dtype), calm)
    is_reached = (np.arange(1000) >= 400) & (np.arange(1000) < 400 + window)
    for reduce in ("mean", "std", "max"):
        got, wanted = (lw.rolling(x, window, reduce) for x in (spiked, calm))
        assert got[~is_reached].tobytes() == wanted[~is_reached].tobytes()
        assert (got != wanted)[is_reached].all()


@pytest.mark.parametrize("reduce", ["sum", "mean", "var", "std", "min", "max", "count"])
def test_windows_agree_with_pandas_at_any_length(reduce, soak):
    rng = np.random.default_rng(0)
    for _ in range(3000 if soak else 60):
        length, window = (int(2 ** rng.uniform(0, 10.5)) for _ in range(2))
        least = 0 if reduce == "count" else int(rng.integers(window + 1))
        x = np.where(rng.random(length) < 0.2, np.nan, rng.integers(0, 99, length))
        center = bool(rng.integers(2))
        wanted = pd.Series(x).rolling(window, least, center).agg(reduce)
        got = lw.rolling(x, window, reduce, min_count=least, skipna=True, center=center, ddof=1)
        np.testing.assert_allclose(got, wanted, 1e-10, 1e-5)  # pandas' own sums drift


def test_a_window_of_float32_keeps_its_variance_under_a_large_mean():
    x = (np.random.default_rng(0).random(500) + 1e6).astype("f4")
    x[100] = 0
    wanted = np.lib.stride_tricks.sliding_window_view(x.astype(float), 40).var(-1)
    np.testing.assert_allclose(lw.rolling(x, 40, "var")[39:], wanted, 2e-7)
    assert not lw.rolling(np.full(99, 0.1, "f4"), 9, "std")[8:].any()


def test_scans_fuse_and_are_methods():
    x = np.arange(12).reshape(3, 4)
    assert lw.fuse(lambda x: (x * 2).cumsum(1) - x)(x).tolist() == ((x * 2).cumsum(1) - x).tolist()
    assert lw.asarray(x + 1).cumprod().numpy().tolist() == (x + 1).cumprod().tolist()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"window": 0}, "at least 1"),
        ({"window": 2.5}, "must be an int"),
        ({"window": 2, "min_count": 3}, "min_count"),
        ({"window": 2, "reduce": "median"}, "use one of"),
        ({"window": 2, "axis": 1}, "out of range"),
    ],
)
def test_a_bad_window_is_refused(options, words):
    with pytest.raises(lw.Error, match=f"rolling: .*{words}"):
        lw.rolling(np.ones(3), **options)

"""The forms of a group reduction against pandas, and RunningStats against one call on all."""

import pickle
from pathlib import Path

import ml_dtypes  # noqa: F401 (it teaches NumPy the name bfloat16)
import numpy as np
import pandas as pd
import pytest

import lanewise as lw

RNG = np.random.default_rng(0)
DATA = Path(__file__).parents[1] / "data"


def gappy(*shape):
    return np.where(RNG.random(shape) < 0.1, np.nan, RNG.uniform(0.5, 1.5, shape))


@pytest.mark.parametrize("reduce", ["std", "prod", "first", "last", "argmin", "argmax", "median"])
def test_a_map_of_regions_agrees_with_pandas(device, reduce):
    x, regions = gappy(3, 20, 30), RNG.integers(0, 7, (20, 30))
    given = (lw.asarray(each, device=device) for each in (x, regions))
    got = lw.segment_reduce(*given, reduce=reduce, axis=1, skipna=True, ddof=1)
    groups = pd.DataFrame(x.reshape(3, -1).T).groupby(regions.ravel())
    np.testing.assert_allclose(got.numpy().T, groups.agg(reduce.replace("arg", "idx")), 1e-13)


def test_what_an_empty_group_gives():
    for reduce, wanted in {"prod": 1, "argmin": -1, "first": np.nan, "median": np.nan}.items():
        np.testing.assert_equal(lw.segment_reduce([2.0], [1], reduce=reduce)[0], wanted)


def test_minlength():
    assert lw.bincount([1], minlength=3).tolist() == [0, 1, 0]
    assert lw.bincount([2], minlength=1).tolist() == [0, 0, 1]
    with pytest.raises(lw.InvalidArgumentError, match=r"bincount: .*minlength"):
        lw.bincount([0], size=1, minlength=2)


def results(stats):
    names = "sum", "mean", "min", "max", "std"
    return [np.asarray(each) for each in (*(getattr(stats, x)() for x in names), stats.var(1))]


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", "f4", "f8"])
def test_batches_give_what_one_call_gives(device, dtype):
    x = (
        (gappy(40, 5, 3) * 99).astype(dtype)
        if "f" in dtype
        else RNG.integers(0, 99, (40, 5, 3), dtype)
    )
    parts = [lw.RunningStats((0, 1), skipna=True) for _ in range(2)]
    for number, batch in enumerate(np.split(x, [0, 1, 9, 10, 30])):
        parts[number % 2].update(lw.asarray(batch, device=device))
    stats = parts[0].merge(pickle.loads(pickle.dumps(parts[1])))
    functions = lw.nansum, lw.nanmean, lw.nanmin, lw.nanmax, lw.nanstd
    wanted = [*(f(x, (0, 1)) for f in functions), lw.nanvar(x, (0, 1), ddof=1)]
    for got, each in zip(results(stats), wanted, strict=True):
        np.testing.assert_allclose(got, each, 1e-14, strict=True)
    assert stats.count().device == lw.asarray(0, device=device).device
    assert stats.count().numpy().tolist() == (x == x).sum((0, 1)).tolist()


def test_many_batches_lose_nothing():
    stats, x = lw.RunningStats(), 1e9 + np.arange(3000) % 2
    for value in x:
        stats.update(np.array([value]))
    assert (stats.mean(), stats.count()) == (1e9 + 0.5, 3000)
    assert stats.var() == pytest.approx(0.25, rel=1e-15) and len(pickle.dumps(stats)) < 20_000


def test_a_bad_batch_changes_nothing():
    stats = lw.RunningStats(0).update(np.ones((2, 3)))
    for batch in (np.ones((2, 4)), np.ones((2, 3), "f4"), 1.0, "text"):
        with pytest.raises(lw.Error, match="RunningStats"):
            stats.update(batch)
    with pytest.raises(lw.InvalidArgumentError, match="must be like this"):
        stats.merge(lw.RunningStats(1))
    assert stats.sum().tolist() == [2, 2, 2]


def test_before_any_batch():
    assert lw.RunningStats().count() == 0 and np.isnan(lw.RunningStats().mean())
    with pytest.raises(lw.InvalidArgumentError, match="needs an element"):
        lw.RunningStats().max()


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_opens_and_goes_on(version):
    stored = pickle.loads((DATA / f"running_stats_format_{version}.pickle").read_bytes())
    assert len(stored) == 26
    for (dtype, skipna), stats in stored.items():
        x = np.arange(12).reshape(6, 2).astype(dtype)
        whole = lw.RunningStats(0, skipna).update(x)
        for got, wanted in zip(results(stats.update(x[5:])), results(whole), strict=True):
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), 1e-15)
    with pytest.raises(lw.InvalidArgumentError, match=r"format 3.*upgrade"):
        stats.__setstate__({"version": 3})


def test_batches_must_agree_in_the_labels_that_are_kept():
    frame = pytest.importorskip("pandas").DataFrame({"a": [1.0], "b": [100.0]})
    stats = lw.RunningStats(0).update(frame).update(frame.set_axis([7]))
    swapped = frame[["b", "a"]]
    with pytest.raises(lw.InvalidArgumentError, match="labels"):
        pickle.loads(pickle.dumps(stats)).update(swapped)
    with pytest.raises(lw.InvalidArgumentError, match="labels"):
        stats.merge(lw.RunningStats(0).update(swapped))
    assert stats.mean().tolist() == [1, 100]

"""A RunningStats loses nothing: between threads, to an empty batch, or through an old pickle."""

import pickle
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw

LOSSES = Path(__file__).parents[1] / "data" / "running_stats_losses_format_1.pickle"


@pytest.fixture
def eager_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def test_threads_share_one(eager_switching):
    stats, batch = lw.RunningStats(), np.arange(4.0)
    other = lw.RunningStats().update(batch)
    stats.update(batch)

    def work(_):
        for _ in range(40):
            stats.update(batch).merge(other)
            for seen in stats, pickle.loads(pickle.dumps(stats)):
                assert seen.mean() == 1.5

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert (stats.count(), stats.sum()) == (4 * 321, 6 * 321)


@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.parametrize("empty", [[], np.empty((0, 5), "f4")])
def test_an_empty_batch_fixes_neither_dtype_nor_shape(axis, empty):
    def begun(batch):
        return lw.RunningStats(axis).update(batch)

    x = np.array([[1, 2], [2**60 + 1, 4]])
    for stats in (
        begun(empty).update(x),
        begun(x).update(empty),
        begun(empty).merge(begun(x)),
        begun(x).merge(begun(empty)),
        pickle.loads(pickle.dumps(begun(empty))).update(x),
    ):
        np.testing.assert_array_equal(stats.sum(), x.sum(axis), strict=True)
        np.testing.assert_array_equal(stats.max(), x.max(axis), strict=True)
    assert begun([]).update([1, 2]).mean() == 1.5


def test_a_mean_that_overflowed_in_format_1_is_recovered():
    values, stats = pickle.loads(LOSSES.read_bytes())["overflowed"]
    assert stats.mean() == pytest.approx(statistics.mean(values), rel=1e-15)
    assert stats.update([1.0]).mean() == pytest.approx(statistics.mean([*values, 1]), rel=1e-15)


@pytest.mark.parametrize("case", ["tiny", "close"])
def test_a_deviation_that_format_1_lost_is_refused_while_it_matters(case):
    values, stored = pickle.loads(LOSSES.read_bytes())[case]
    for stats in stored, pickle.loads(pickle.dumps(stored)), lw.RunningStats().merge(stored):
        assert stats.mean() == pytest.approx(statistics.mean(values), rel=1e-15, abs=0)
        with pytest.raises(lw.InvalidArgumentError, match=r"std is lost.*format 1"):
            stats.std()
    assert stored.update([1.0]).std() == pytest.approx(statistics.pstdev([*values, 1]), rel=1e-15)


@pytest.mark.parametrize(("axis", "shape"), [(0, (0, 3)), (1, (3, 0)), ((0, -1), (0, 3, 2))])
def test_an_empty_list_suits_any_axis_and_keeps_the_shape(axis, shape):
    stats, nothing = lw.RunningStats(axis), lw.RunningStats(axis).update([])
    assert nothing.count() == 0
    stats.update([]).update(np.ones(shape)).update([]).merge(nothing)
    assert stats.count().tolist() == [0, 0, 0]
    x = np.ones([n or 2 for n in shape])
    assert stats.update(x).update([]).sum().tolist() == x.sum(axis).tolist()

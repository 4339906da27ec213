"""Index shapes, fills, ignored labels and plans."""

import numpy as np
import pytest

import lanewise as lw

X = np.arange(12.0).reshape(4, 3)
NAN = np.nan


def same(got, wanted):
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("index", [[3, 0], [[3], [0]], [-1, -4], np.array([3, 0], np.int32)])
def test_scatter_takes_a_column_and_ignores_extra_updates(index):
    same(lw.scatter(X, index, -X[:3]), [-X[1], X[1], X[2], -X[0]])


@pytest.mark.parametrize("index", [2, np.int32(-2), np.array(2)])
def test_a_0_d_index_names_one_slice(index):
    same(lw.scatter(X, index, -X[0]), [X[0], X[1], -X[0], X[3]])
    same(lw.gather(X, index), X[2])
    same(lw.index_add(X.T, index, X[0], axis=1).T, [X[0], X[1], X[2] + X[0], X[3]])


@pytest.mark.parametrize("overwrite", [True, False])
def test_an_empty_index_gives_a_copy(overwrite):
    result = lw.scatter(X, [], X[:0], overwrite)
    same(result, X)
    assert not np.shares_memory(result, X)


def test_accumulating_scatter_forgets_an_old_nan_and_leaves_other_rows_alone():
    result = lw.scatter(np.array([NAN, -0.0, NAN]), [0, 0], np.array([1.0, 2.0]), overwrite=False)
    assert list(map(str, result)) == ["3.0", "-0.0", "nan"]


def test_index_add_rounds_the_old_value_and_the_updates_together():
    ones = np.ones(2, np.float32)
    assert lw.index_add(np.array([2**24], np.float32), [0, 0], ones) == 2**24 + 2


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_is_numpys_take(axis):
    x, index = np.arange(60).reshape(3, 4, 5), np.array([[2, -1], [0, 0], [-3, 1]], np.int8)
    np.testing.assert_array_equal(lw.gather(x, index, axis), x.take(index, axis), strict=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda index: lw.gather(np.empty((3, 0)), index),
        lambda index: lw.gather(np.empty(0), index[1:]),
        lambda index: lw.scatter(np.empty((3, 0)), index, np.empty((2, 0))),
        lambda index: lw.segment_reduce(np.empty((2, 0)), index, 3),
        lambda index: lw.bincount(index[1:], size=0),
    ],
)
def test_indices_are_checked_even_where_nothing_is_moved(call):
    with pytest.raises(lw.OutOfRangeError, match="index 5"):
        call(np.array([0, 5]))


@pytest.mark.parametrize("value", [2**32, 2**32 + 1, 2**63, 2**64 - 1])
def test_a_huge_index_does_not_wrap_into_range(value):
    index = np.array([[0, 1], [value, 0]], np.uint64)
    with pytest.raises(lw.OutOfRangeError, match=rf"index {value} at position \(1, 0\)"):
        lw.gather(X, index)
    with pytest.raises(lw.OutOfRangeError, match=rf"index {value} at position 2"):
        lw.bincount(index, size=4)


def test_a_narrow_index_reaches_the_end_of_a_long_axis():
    assert lw.gather(np.arange(1000), np.array([-1, 127], np.int8)).tolist() == [999, 127]


@pytest.mark.parametrize(
    ("reduce", "of_floats", "of_integers"),
    [
        ("sum", [4.0, 0, 5], [4, 0, 5]),
        ("mean", [2, NAN, 5], [2, NAN, 5]),
        ("var", [1, NAN, 0], [1, NAN, 0]),
        ("min", [1, NAN, 5], [1, 0, 5]),
        ("max", [3, NAN, 5], [3, 0, 5]),
        ("count", [2, 0, 1], [2, 0, 1]),
    ],
)
def test_empty_groups_get_the_default_fill(reduce, of_floats, of_integers):
    values, index = np.array([1, 5, 3, 9]), [0, 2, 0, 255]
    for dtype, wanted in (("float64", of_floats), ("int16", of_integers)):
        got = lw.segment_reduce(values.astype(dtype), index, 3, reduce, ignore=255)
        np.testing.assert_array_equal(got.astype(np.array(wanted).dtype), wanted, strict=True)
        matching = np.int64 if reduce == "count" else getattr(lw, reduce)(empty_of(dtype), 1).dtype
        assert got.dtype == matching


def empty_of(dtype):
    return np.empty((0, 1), dtype)


def test_skipna_counts_a_group_of_nan_as_empty():
    arguments = np.array([1, NAN, NAN]), [0, 0, 1], 2
    same(lw.segment_reduce(*arguments, "mean"), [NAN, NAN])
    same(lw.segment_reduce(*arguments, "mean", skipna=True, fill=-1), [1, -1])
    same(lw.segment_reduce(*arguments, "count", skipna=True), [1, 0])


def test_labels_do_not_count_from_the_end():
    with pytest.raises(lw.OutOfRangeError, match="index -1 at position 1"):
        lw.bincount([0, -1])
    assert lw.bincount([0, -1], ignore=-1).tolist() == [1]


def test_bincount_finds_its_size():
    assert lw.bincount([3, 1, 3]).tolist() == [0, 1, 0, 2]
    assert lw.bincount(np.array([[1, 255], [1, 0]], np.uint8).T, ignore=255).tolist() == [1, 2]
    assert lw.bincount([]).shape == (0,)
    assert lw.bincount([1, 1], [0.5, 0.25]).tolist() == [0, 0.75]


def test_a_plan_is_a_snapshot_and_each_op_has_its_own_rule_for_negatives():
    index = np.array([-1, 0, 3])
    plan = lw.plan_index(index, 4)
    index[:] = 99
    same(lw.gather(X, plan), X[[3, 0, 3]])
    same(lw.scatter(X, plan, X[:3]), [X[1], X[1], X[2], X[2]])
    same(lw.index_add(X, plan, X[:3]), [X[0] + X[1], X[1], X[2], X[3] + X[0] + X[2]])
    with pytest.raises(lw.OutOfRangeError, match="index -1 at position 0"):
        lw.segment_reduce(X[:3], plan, 4)
    with pytest.raises(lw.OutOfRangeError, match="plan_index: index 99"):
        lw.plan_index(index, 4)


def test_a_plan_must_agree_on_size_and_ignore():
    plan = lw.plan_index([1, 9, 1], 4, ignore=9)
    assert (
        lw.bincount(plan).tolist() == lw.bincount(plan, size=4, ignore=9).tolist() == [0, 2, 0, 0]
    )
    for call in (
        lambda: lw.bincount(plan, size=5),
        lambda: lw.segment_reduce(X[:3], plan, 4, ignore=1),
        lambda: lw.gather(X, plan),
        lambda: lw.gather(X, lw.plan_index([0], 3)),
    ):
        with pytest.raises(lw.InvalidArgumentError, match="plan"):
            call()

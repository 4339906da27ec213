"""The native path of a call must tell apart all that the Python path does."""

import gc
import sys
import weakref

import numpy as np
import pytest

import lanewise as lw


def python_calls_in(function, *args, **options):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        function(*args, **options)
    finally:
        sys.setprofile(None)
    return names


X = np.arange(4000, dtype=np.float32).reshape(100, 40)
LABELS = np.arange(100) % 7


@pytest.mark.parametrize(
    "call",
    [
        lambda n: (lw.sum, X[:n], [1]),
        lambda n: (lw.mean, X[:n, : n // 2]),
        lambda n: (lw.multiply, X[:n], n / 7),
        lambda n: (lw.multiply, X[:n], n),
        lambda n: (lw.multiply, X[:n], np.float32(n)),
        lambda n: (lw.less, LABELS[:n], n / 20),
        lambda n: (lw.greater_equal, LABELS[:n], n),
        lambda n: (lw.clip, LABELS[:n], -n, n),
        lambda n: (lw.where, X[:n] > 9, X[:n], np.nan),
        lambda n: (lw.segment_reduce, X[:n], LABELS[:n], n + 1, "mean"),
    ],
)
def test_a_new_shape_or_scalar_runs_no_python_but_the_op_itself(call):
    function, *args = call(70)
    function(*args)
    function, *args = call(74)
    assert len(python_calls_in(function, *args)) == 1


def test_explain_leaves_other_calls_on_the_native_path():
    x = np.arange(12.0).reshape(3, 4)
    lw.add(x, 0.5, out=x), lw.explain(lw.add, x, 0.5, out=x)
    assert len(python_calls_in(lw.add, x, 0.5, out=x)) == 1 and x[0, 0] == 1


def test_scalars_that_are_equal_as_keys_are_not_confused():
    x = np.array([True, False])
    for _ in range(2):
        assert [lw.multiply(x, one).dtype for one in (1, 1.0, True)] == [int, float, bool]
        assert [np.signbit(lw.multiply(x, zero))[0] for zero in (0.0, -0.0)] == [False, True]
        assert [lw.less(x, big).all() for big in (1 << 70, -(1 << 70), -1)] == [True, False, False]


def test_a_list_or_array_that_changes_is_read_again():
    x, axes = np.ones((2, 3), np.float32), [0]
    assert lw.sum(x, axes).shape == lw.sum(x, axes).shape == (3,)
    axes[0] = 1
    assert lw.sum(x, axes).shape == (2,)
    assert lw.sum(x.reshape(3, 2), axes).shape == (3,)
    assert lw.sum(x.view(np.int32), axes).dtype == np.int64


def test_a_bad_index_in_a_repeated_call_is_still_named():
    x, updates = np.zeros(3), np.ones(2)
    for _ in range(2):
        lw.scatter(x, np.array([0, 1]), updates, out=x)
    with pytest.raises(lw.OutOfRangeError, match="index 7 at position 1"):
        lw.scatter(x, np.array([2, 7]), updates, out=x)
    assert x.tolist() == [1, 1, 0]


def test_overlap_is_judged_on_every_call():
    for start in (50, 50, 0, 0, 1, 1, 19, 20, 50):
        block = np.arange(99)
        lw.flip(block[:20], out=block[start : start + 20])
        assert block[start : start + 20].tolist() == list(range(19, -1, -1))


def test_a_crowded_cache_serves_each_call_with_its_own_sizes():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 99, 80_000)
    kinds = x, x.astype(np.int32), x.view(np.float64), x.reshape(-1, 1)
    for length in rng.integers(0, 2000, 12_000):
        # Mostly one family and one template, so that the last entry is the one that is tried.
        whole = kinds[rng.choice(4, p=[0.85, 0.05, 0.05, 0.05])]
        part = whole[: length * rng.choice([1, 1, 1, 40]) : rng.choice([1, 1, 1, 2])]
        for _ in range(2):
            assert lw.flip(part, 0).tobytes() == part[::-1].tobytes()


def test_no_operand_or_result_is_kept_or_leaked():
    x = np.ones((3, 4))
    pair = lw.fuse(lambda x: (lw.sum(x), x + 1))
    calls = (lw.flip, lambda x: pair(x)[1], lambda x: lw.abs(x, out=x.copy()))
    references = [weakref.ref(call(x)) for call in calls for _ in range(3)]
    gc.collect()
    counts = sys.getrefcount(x), sys.getrefcount(x.dtype)
    for call in calls * 50:
        call(x)
    assert (sys.getrefcount(x), sys.getrefcount(x.dtype)) == counts
    references.append(weakref.ref(x))
    del x
    gc.collect()
    assert [reference() for reference in references] == [None] * 10


@pytest.mark.parametrize("shape", [(), (0, 3), (1, 5), (4, 1, 3)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_repeated_call_gives_the_same_kind_of_result(shape, order):
    x = np.ones(shape, np.int16, order)
    first, again = lw.negative(x), lw.negative(x)
    assert (type(again), again.strides, again.flags) == (type(first), first.strides, first.flags)
    assert np.array_equal(again, -x)

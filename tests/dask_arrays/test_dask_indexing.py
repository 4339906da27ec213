import numpy as np
import pytest
from chunking import BFLOAT16, assert_accurate, assert_same, chunked, computed, da, exact, sample

import lanewise as lw

pytestmark = pytest.mark.frameworks

EITHER = pytest.mark.parametrize("wrap", [np.asarray, chunked], ids=["in memory", "lazy"])


def labels(count, low, high, seed=0):
    return np.random.default_rng(seed).integers(low, high, count)


@EITHER
@pytest.mark.parametrize("reduce", ["sum", "mean", "var", "min", "max", "count"])
@pytest.mark.parametrize("skipna", [False, True])
def test_segment_reduce(wrap, reduce, skipna):
    x, index = sample((4, 60), "float32"), labels(60, -1, 5)
    x[1, ::9] = x[2, index == 3] = np.nan
    expected = np.full((4, 6), 77.0)
    for row, group in np.ndindex(4, 6):
        members = x[row, index == group].astype(np.float64)
        members = members[~np.isnan(members)] if skipna else members
        if members.size:
            expected[row, group] = getattr(np, reduce.replace("count", "size"))(members)
    options = {"axis": 1, "skipna": skipna, "ignore": -1, "fill": 77}
    lazy = lw.segment_reduce(chunked(x, 1), wrap(index), 6, reduce, **options)
    if reduce == "count":
        assert_same(lazy, expected.astype(np.int64))
    else:
        assert_accurate(lazy, expected, "float32")


@EITHER
@pytest.mark.parametrize(
    ("reduce", "dtype", "empty"),
    [("sum", "f4", 0), ("mean", "f4", np.nan), ("max", "f4", np.nan), ("min", "i2", 0)],
)
def test_an_empty_group_gets_the_default_fill(wrap, reduce, dtype, empty):
    x, index = np.array([3, 5, 7], dtype), np.array([3, 0, 2])
    lazy = lw.segment_reduce(da.from_array(x, chunks=1), wrap(index), 4, reduce)
    assert_same(lazy, np.array([5, empty, 7, 3], dtype))
    nothing = lw.segment_reduce(chunked(x[:0]), wrap(index[:0]), 2, reduce)
    assert_same(nothing, np.full(2, empty, dtype))


@EITHER
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_group_sums_round_once(wrap, dtype):
    x, index = sample(3000, dtype), labels(3000, 0, 3).astype(np.uint8)
    lazy = lw.segment_reduce(da.from_array(x, chunks=41), wrap(index), 3)
    assert_accurate(lazy, [exact(x[index == group]).sum() for group in range(3)], dtype)


def test_many_groups_are_cut_into_chunks():
    size = 200_000
    x, index = sample(500, "int32"), labels(500, 0, 140_000)
    expected = np.zeros(size, np.int64)
    np.add.at(expected, index, x)
    lazy = lw.segment_reduce(chunked(x), index, size)
    assert lazy.npartitions > 1
    assert_same(lazy, expected)


@pytest.mark.parametrize("shape", [(), (0,), (50,), (6, 7), (3, 1, 8)])
def test_bincount(shape):
    index, weights = np.asarray(labels(shape, 0, 6)), sample(shape, "int16")
    counts = np.bincount(index.ravel(), minlength=7)
    totals = np.bincount(index.ravel(), weights.ravel(), 7).astype(np.int64)
    assert_same(lw.bincount(chunked(index), size=7), counts)
    assert_same(lw.bincount(chunked(index), chunked(weights, 1), size=7), totals)
    assert_same(lw.bincount(chunked(index), weights, size=7), totals)
    assert_same(lw.bincount(index, chunked(weights)), totals[: index.max(initial=-1) + 1])


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1, ::-1], np.s_[1:, :3], np.s_[:, ::2]])
def test_a_fused_confusion_matrix(view):
    a, b = labels((9, 8), 0, 4), labels((9, 8), 0, 4, 1)
    confusion = lw.fuse(lambda a, b: lw.bincount((a * 4 + b)[view], size=16, ignore=15))
    expected = np.bincount((a * 4 + b)[view].ravel(), minlength=16) * (np.arange(16) != 15)
    assert_same(confusion(chunked(a), chunked(b, 1)), expected)


def test_counting_a_tiled_image_moves_no_pixels_between_chunks():
    image = da.ones((1000, 1000), dtype="uint8", chunks=100)
    assert len(lw.bincount(image, size=2).dask) < 5 * image.npartitions


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("overwrite", [True, False])
def test_scatter(seed, overwrite):
    rng = np.random.default_rng(seed)
    row, count = [(), (3,), (2, 3)][seed % 3], [0, 1, 5, 40][seed % 4]
    x, updates = sample((12, *row), "int32"), sample((count + 2, *row), "int32", 1)
    index = rng.integers(-12, 12, count)
    expected = x.copy()
    expected[index] = 0
    for i, place in enumerate(index):
        expected[place] = updates[i] if overwrite else np.add(expected[place], updates[i])
    for old, new in [(chunked(x, seed), chunked(updates, 9)), (chunked(x), updates)]:
        assert_same(lw.scatter(old, index, new, overwrite), expected)
    assert_same(lw.scatter(x, index[:, None], chunked(updates), overwrite), expected)


@pytest.mark.parametrize("dtype", ["bool", "float16", BFLOAT16, "float64"])
def test_scatter_moves_bits_unchanged(dtype):
    x, updates = sample(6, dtype), np.array([1, -0.0, np.nan, 0]).astype(dtype)
    expected = x.copy()
    expected[[1, 5, 2]] = updates[1:]
    got = computed(lw.scatter(chunked(x), [1, 1, 5, 2], chunked(updates)))
    assert got.tobytes() == expected.tobytes()
    expected[1:] = x[1:]
    expected[3] = updates[0]
    assert_same(lw.scatter(chunked(x), 3, updates[0]), expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_index_add_rounds_once_with_a_hot_row(dtype, axis):
    x, updates = sample((10, 3), dtype), sample((400, 3), dtype, 1)
    index = np.where(np.arange(400) % 4, -3, labels(400, 0, 4))
    expected = exact(x)
    np.add.at(expected, index, exact(updates))
    x, updates, expected = (np.swapaxes(each, 0, axis) for each in (x, updates, expected))
    lazy = lw.index_add(chunked(x), index, chunked(updates, 1, cuts=12), axis)
    assert_accurate(lazy, expected, dtype)


@pytest.mark.parametrize("wrap", [np.asarray, lambda u: da.from_array(u, chunks=(10, 2))])
def test_index_add_keeps_the_chunks_of_x_and_no_state_outgrows_them(wrap):
    from dask.callbacks import Callback

    x = da.zeros((40, 6), chunks=(10, 2))
    lazy = lw.index_add(x, np.full(300, 17), wrap(np.ones((300, 6))))
    results = []
    with Callback(posttask=lambda _key, result, *_: results.append(result)):
        assert lazy.compute(optimize_graph=False)[17, 5] == 300
    assert lazy.chunks == x.chunks
    assert {word.shape for each in results if type(each) is tuple for word in each} == {(10, 2)}


def test_a_plan_stands_in_for_an_index():
    x, index = sample((30, 2), "int16"), labels(30, 0, 5)
    expected = np.stack([x[index == group].sum(0, np.int64) for group in range(5)])
    plan = lw.plan_index(index, 5)
    assert_same(lw.segment_reduce(chunked(x), plan, 5), expected)
    old = chunked(np.zeros((5, 2), np.int16))
    assert_same(lw.index_add(old, plan, chunked(x)), expected.astype(np.int16))


def message_of(call):
    with pytest.raises(lw.OutOfRangeError) as caught:
        call()
    return str(caught.value)


@pytest.mark.parametrize("dtype", ["int8", "uint64"])
@pytest.mark.parametrize(
    "call",
    [
        lambda index: lw.bincount(index, size=4),
        lambda index: lw.segment_reduce(np.ones((40, 2)), index.reshape(-1), 4, ignore=9),
        lambda index: lw.segment_reduce(np.ones((40, 0)), index.reshape(-1), 4),
        lw.fuse(lambda index: (lw.bincount(index, size=4), lw.max(index))[1]),
    ],
    ids=["bincount", "segment_reduce", "empty result", "unused result"],
)
def test_a_bad_lazy_label_is_named_by_its_place_in_the_whole(call, dtype):
    index = np.zeros((5, 8), np.int8)
    index[3, 5], index[4, 0] = -2, 4
    index = index.astype(dtype)
    lazy = call(da.from_array(index, chunks=(2, 3)))
    assert message_of(lazy.compute) == message_of(lambda: call(index))
    assert f"index {index[3, 5]} at position" in message_of(lazy.compute)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, index: lw.scatter(x, index, x),
        lambda x, index: lw.scatter(x, index, x, overwrite=False),
        lambda x, index: lw.index_add(x, index, x),
        lambda x, index: lw.segment_reduce(x, index, 6),
        lambda x, index: lw.segment_reduce(x, index, 0),
    ],
)
def test_a_bad_index_in_memory_raises_at_the_call(call):
    x, index = np.ones((6, 2)), np.array([0, 1, 2, 3, 6, -7])
    assert message_of(lambda: call(chunked(x), index)) == message_of(lambda: call(x, index))

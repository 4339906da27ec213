"""What goes in, what comes out, and `out=`."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def same(got, wanted):
    np.testing.assert_array_equal(got, wanted, strict=True)


def test_lists_scalars_and_subclasses_are_converted(tmp_path):
    same(lw.flip([[1, 2], [3, 4]], 0), np.array([[3, 4], [1, 2]]))
    assert repr(lw.sum(np.float32(2))) == "np.float32(2.0)"
    assert repr(lw.sum((True, True))) == "np.int64(2)"
    X.tofile(tmp_path / "x")
    mapped = np.memmap(tmp_path / "x", X.dtype, "r", shape=X.shape)
    assert type(lw.sum(mapped, 0)) is np.ndarray
    same(lw.sum(mapped, 0), X.sum(0))


def test_a_field_of_packed_records_is_read_in_place():
    records = np.zeros(1001, [("tag", "u1"), ("value", "<f8"), ("swapped", ">i4")])
    records["value"] = records["swapped"] = np.arange(1001)
    assert lw.sum(records["value"]) == lw.sum(records["swapped"]) == 500_500
    same(lw.gather(records["value"], records["swapped"]), np.arange(1001.0))


def test_equal_shapes_with_another_byte_order_do_not_share_a_cached_call():
    for dtype in ("<i4", ">i4") * 2:
        same(lw.flip(np.array([1, 2], dtype)), np.array([2, 1], np.int32))


@pytest.mark.parametrize(
    "spelling", ["float32", "f4", "single", np.float32, np.dtype("float32"), np.dtype(">f4")]
)
def test_a_dtype_may_be_spelt_in_many_ways(spelling):
    assert lw.cast([1], spelling).dtype == np.float32


def test_python_types_and_bfloat16_name_dtypes():
    names = [lw.cast(X[:0], each).dtype.name for each in (bool, int, float, ml_dtypes.bfloat16)]
    assert names == ["bool", "int64", "float64", "bfloat16"]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: lw.flip(x, []),
        lambda x: lw.cast(x, x.dtype),
        lambda x: lw.sum(x, []),
        lambda x: lw.transpose(x, (0, 1, 2)),
        lambda x: lw.fuse(lambda y: y)(x),
    ],
)
def test_a_result_is_fresh_even_where_nothing_changes(call):
    frozen = X.copy()
    frozen.flags.writeable = False
    result = call(frozen)
    same(result, X)
    assert result.flags.writeable and not np.shares_memory(result, frozen)


def test_memory_order_is_kept_only_by_elementwise_ops_and_flips():
    fortran = np.asfortranarray(X)
    for kept in (lw.add(fortran, 1), lw.add(fortran, X[0, 0]), lw.flip(fortran[::-1], 1)):
        assert kept.strides == fortran.strides
    channels_last = X.transpose(0, 2, 1)
    assert lw.abs(channels_last).strides == channels_last.strides
    for plain in (
        lw.add(fortran, X),
        lw.copy(fortran),
        lw.sum(fortran, []),
        lw.sum(fortran[:1], 0),
        lw.gather(fortran, [0, 1]),
        lw.scatter(fortran, [0], fortran),
        lw.abs(np.broadcast_to(np.float32(1), X.shape)),
    ):
        assert plain.flags.c_contiguous


def test_rank_32_works():
    x = np.arange(64).reshape((2, 1, 1, 1, 1) * 6 + (1, 1))
    same(lw.flip(x), np.flip(x))
    same(lw.sum(x, range(0, 32, 10)), x.sum((0, 10, 20, 30)))


@pytest.mark.parametrize(
    ("kind", "out", "reason"),
    [
        (ValueError, np.ones((3, 4), np.float64), "dtype float64.*float32"),
        (ValueError, np.ones((1, 3, 4), np.float32), r"shape \(1, 3, 4\).*\(3, 4\)"),
        (ValueError, np.broadcast_to(np.ones((3, 4), np.float32), (3, 4)), "read-only"),
        (ValueError, np.ndarray((3, 4), np.float32, np.ones(6, np.float32), 0, (4, 4)), "overlap"),
        (ValueError, np.ndarray((3, 4), np.float32, np.ones(4, np.float32), 0, (0, 4)), "overlap"),
        (TypeError, [[1.0] * 4] * 3, "list"),
        (TypeError, np.ma.array(np.ones((3, 4), np.float32), mask=np.eye(3, 4)), "masked"),
    ],
)
def test_a_bad_out_is_refused_and_left_alone(kind, out, reason):
    lw.sum(X, 0, out=np.ones((3, 4), np.float32))  # so that a like call is cached
    with pytest.raises(kind, match=f"sum: out .*{reason}"):
        lw.sum(X, 0, out=out)
    assert (np.asarray(out) == 1).all()


def test_an_out_that_has_become_read_only_is_refused():
    out = np.zeros_like(X)
    for _ in range(2):
        lw.negative(X, out=out)
    out.flags.writeable = False
    with pytest.raises(lw.InvalidArgumentError, match="read-only"):
        lw.negative(X + 1, out=out)
    same(out, -X)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, index, out: lw.gather(x, index, out=out),
        lambda x, index, out: lw.scatter(x, index, x, out=out),
        lambda x, index, out: lw.index_add(x, index, x, out=out),
        lambda x, index, out: lw.segment_reduce(x, index, len(x), out=out),
    ],
    ids=["gather", "scatter", "index_add", "segment_reduce"],
)
def test_a_late_bad_index_leaves_out_as_it_was(call):
    x, index, out = np.ones(300_000, np.float32), np.arange(300_000), np.zeros(300_000, np.float32)
    call(x, index, out)
    index[-1], out[:] = 300_000, 7
    with pytest.raises(lw.OutOfRangeError, match="index 300000 at position 299999"):
        call(x, index, out)
    assert (out == 7).all()


N = 1000
WINDOWS = [slice(0, N), slice(1, N + 1), slice(N, 0, -1), slice(0, 2 * N, 2), slice(N, 2 * N)]


@pytest.mark.parametrize(
    "op",
    [
        lw.subtract,
        lambda a, b, out=None: lw.gather(a, b, out=out),
        lambda a, b, out=None: lw.scatter(a, b, a, out=out),
        lambda a, b, out=None: lw.index_add(a, b, b, out=out),
    ],
    ids=["subtract", "gather", "scatter", "index_add"],
)
def test_every_overlap_acts_as_from_copies(op):
    start = np.random.default_rng(0).integers(0, N, 2 * N)
    for a, b, out in itertools.product(WINDOWS[:3], WINDOWS[:2], WINDOWS):
        memory, wanted = start.copy(), start.copy()
        wanted[out] = op(start[a].copy(), start[b].copy())
        op(memory[a], memory[b], out=memory[out])
        same(memory, wanted)


def test_out_may_be_part_of_the_input_or_the_same_bytes_in_another_dtype():
    x = X.copy()
    same(lw.sum(x, 0, out=x[1]), X.sum(0))
    same(lw.add(x, x[0, 0], out=x)[0], X[0] + X[0, 0])
    wide = np.arange(N, dtype=np.int64)
    wide.view(np.int16)[:N] = np.arange(N)
    same(lw.cast(wide.view(np.int16)[:N], "int64", out=wide), np.arange(N))


def test_in_place_calls_need_no_copy():
    x, index = np.zeros((100_000, 8), np.float32), np.array([5, 7])
    assert lw.explain(lw.add, x, 1.0, out=x).scratch == 0
    for op in (lw.scatter, lw.index_add):
        explanation = lw.explain(op, x, index, x[:2].copy(), out=x)
        assert explanation.passes == 1 and explanation.scratch < x.nbytes / 4

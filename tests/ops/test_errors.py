"""Each bad call raises the stated class, and names the op, the argument and what came."""

import pickle
import re

import numpy as np
import pytest

import lanewise as lw

X = np.zeros((3, 4), np.float32)
INDEX = np.array([0, 1, 2])
ARGUMENT, TYPE = lw.InvalidArgumentError, lw.InvalidTypeError
HUGE = np.broadcast_to(np.float32(0), (1 << 27, 1 << 27))


def bad(kind, pattern, op, *args, **options):
    return pytest.param(kind, pattern, op, args, options, id=f"{op}: {pattern}")


@pytest.mark.parametrize(
    ("kind", "pattern", "op", "args", "options"),
    [
        bad(ARGUMENT, r"axis 2 .*\[-2, 2\)", "sum", X, 2),
        bad(ARGUMENT, r"axis -3 ", "mean", X[:0], -3),
        bad(ARGUMENT, r"axis .*1, -1.* repeats", "sum", X, [1, -1]),
        bad(ARGUMENT, r"axis .*repeats", "flip", X, [1, -1]),
        bad(ARGUMENT, r"axis 0 .*rank 0", "flip", np.array(1), 0),
        bad(ARGUMENT, r"axis 1 ", "sum", np.array(1), 1),
        bad(ARGUMENT, r"dims 5 ", "sum_raw", X, [5]),
        bad(ARGUMENT, r"axes .*all 2", "transpose", X, [0]),
        bad(TYPE, r"axis must be an int, got float", "sum", X, 1.0),
        bad(TYPE, r"axis must be an int, got bool", "sum", X, True),
        bad(TYPE, r"axis .*set", "sum", X, {0}),
        bad(TYPE, r"keepdim must be a bool, got str", "max", X, keepdim="yes"),
        bad(TYPE, r"dtype is 'float33'.*float32", "sum", X, dtype="float33"),
        bad(TYPE, r"dtype is None", "cast", X, None),
        bad(ARGUMENT, r"dtype is int32.*float", "mean", X, dtype="int32"),
        bad(TYPE, r"ddof must be a number", "var", X, ddof="1"),
        bad(TYPE, r"x is complex", "max", X.astype(np.complex64)),
        bad(TYPE, r"y is complex", "less_than", X, 1j),
        bad(TYPE, r"x is object", "flip", X.astype(object)),
        bad(TYPE, r"x is string", "flip", np.array(["a"])),
        bad(TYPE, r"x is datetime64", "min", np.zeros(2, "datetime64[s]")),
        bad(TYPE, r"x is a masked array", "sum", np.ma.masked_array([1, 2], [0, 1])),
        bad(TYPE, r"x .*masked", "sum", [np.ma.masked_array([1, 2], [0, 1])]),
        bad(TYPE, r"x must be an array.*None", "sum", None),
        bad(TYPE, r"y must be an array.*dict", "add", X, {}),
        bad(ARGUMENT, r"x cannot be read as an array", "sum", [[1], [1, 2]]),
        bad(ARGUMENT, r"x \(3, 4\) and y \(3,\) do not broadcast", "less_than", X, INDEX),
        bad(ARGUMENT, r"y is 300.*uint8 .*0 to 255", "add", X.astype(np.uint8), 300),
        bad(TYPE, r"bool", "subtract", X > 0, X > 0),
        bad(TYPE, r"rtol must be a number", "isclose", X, X, "tight"),
        bad(ARGUMENT, r"x has shape \(3, 4\).*one element", "increment", X),
        bad(TYPE, r"value must be a number, got str", "increment", np.zeros(1), "1"),
        bad(TYPE, r"x must be a writable array, got float", "increment", 1.0),
        bad(ARGUMENT, r"x is read-only", "increment", np.broadcast_to(0.0, 1)),
        bad(ARGUMENT, r"x is 0-d", "scatter", np.array(1), 0, np.array(1)),
        bad(ARGUMENT, r"index has dtype int16.*int32", "scatter", X, INDEX.astype(np.int16), X),
        bad(ARGUMENT, r"index has shape \(1, 3\)", "scatter", X, INDEX[None], X),
        bad(ARGUMENT, r"updates has dtype float64.*float32", "scatter", X, INDEX, X.astype(float)),
        bad(ARGUMENT, r"updates has shape \(2, 4\).*3 rows", "scatter", X, INDEX, X[:2]),
        bad(ARGUMENT, r"updates has shape \(3, 1\)", "scatter", X, INDEX, X[:, :1]),
        bad(ARGUMENT, r"updates has shape \(1, 4\)", "scatter", X, 0, X[:1]),
        bad(TYPE, r"overwrite must be a bool", "scatter", X, INDEX, X, 0),
        bad(ARGUMENT, r"index has dtype float32", "gather", X, X),
        bad(ARGUMENT, r"index has dtype bool", "gather", X, INDEX > 0),
        bad(lw.OutOfRangeError, r"index -4 at position 1.*\[-3, 3\)", "gather", X, [0, -4]),
        bad(ARGUMENT, r"updates has shape \(3, 4\).*\(3, 3\)", "index_add", X, INDEX, X, 1),
        bad(ARGUMENT, r"reduce is 'mode'.*mean", "segment_reduce", X, INDEX, 3, "mode"),
        bad(ARGUMENT, r"reduce is 'ties of max'", "segment_reduce", X, INDEX, 3, "ties of max"),
        bad(ARGUMENT, r"index has shape \(2,\).*\(3,\)", "segment_reduce", X, INDEX[:2], 3),
        bad(ARGUMENT, r"size .*-1", "segment_reduce", X, INDEX, -1),
        bad(ARGUMENT, r"fill is nan.*int64", "segment_reduce", INDEX, INDEX, 4, fill=np.nan),
        bad(ARGUMENT, r"weights has shape \(3, 4\)", "bincount", INDEX, X),
        bad(TYPE, r"size must be an int", "plan_index", INDEX, 3.0),
        bad(ARGUMENT, r"shape .*-1", "full", (2, -1), 0),
        bad(ARGUMENT, r"value is 256.*uint8", "full", 2, 256, "uint8"),
        bad(ARGUMENT, r"rank 33 .*32", "sum", np.zeros((1,) * 33)),
        bad(ARGUMENT, r"over the limit", "add", HUGE[:, :, None], HUGE[0]),
        bad(lw.OutOfMemoryError, r"allocate", "copy", HUGE),
        bad(lw.DeviceError, r"no back end called 'tpu'.*cpu", "asarray", X, device="tpu"),
        bad(ARGUMENT, r"device is 'cpu:x'", "asarray", X, device="cpu:x"),
        bad(ARGUMENT, r"data does not fit uint8", "asarray", [256], "uint8"),
    ],
)
def test_a_bad_call_says_what_is_wrong(kind, pattern, op, args, options):
    for _ in range(2):  # nothing about a refused call may be cached
        with pytest.raises(kind) as caught:
            getattr(lw, op)(*args, **options)
        assert re.match(f"{op}: .*{pattern}", str(caught.value)), caught.value


@pytest.mark.parametrize(
    ("ours", "built_in"),
    [
        (lw.InvalidArgumentError, ValueError),
        (lw.InvalidTypeError, TypeError),
        (lw.OutOfRangeError, IndexError),
        (lw.KernelNotFoundError, NotImplementedError),
        (lw.OutOfMemoryError, MemoryError),
        (lw.DeviceError, RuntimeError),
    ],
)
def test_each_error_is_also_the_built_in_class(ours, built_in):
    assert issubclass(ours, lw.Error) and issubclass(ours, built_in)


def test_an_error_survives_the_trip_from_a_worker_process():
    with pytest.raises(lw.OutOfRangeError) as caught:
        lw.gather(X, [9])
    copied = pickle.loads(pickle.dumps(caught.value))
    assert (type(copied), str(copied)) == (lw.OutOfRangeError, str(caught.value))


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda x: lw.index_add(x, 0, np.arange(2), x), r"index_add\(x, index, updates, axis\)"),
        (lambda x: lw.sum(x, 0, None, np.zeros(2)), "out="),
        (lambda x: lw.sum(x, None, None, np.zeros(())), "out="),
        (lambda x: lw.segment_reduce(x, np.array(["a", "b"]), 2), "return_inverse"),
        (lambda x: lw.bincount(np.array(["a", "b"], object)), "return_inverse"),
        (lambda x: lw.sum(x, range(10**12)), "axis has over"),
        (lambda x: lw.transpose(x, range(10**30)), "has over"),
        (lambda x: lw.fuse(lambda x: lw.flip(x, range(10**12)))(x), "axis has over"),
        (lambda x: lw.full(range(10**12), 0), "shape has over"),
    ],
)
def test_a_likely_mistake_is_told_what_to_do(call, remedy):
    with pytest.raises(lw.Error, match=remedy):
        call(np.ones((2, 2)))


SQUARE, MANY = np.zeros((500, 500)), [0.5] * 100_000


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: lw.scatter(SQUARE, 0, SQUARE.astype(int), SQUARE), "PyTorch's order"),
        (lambda: lw.gather(SQUARE, 0, SQUARE.astype(int)), r"axis is an array of shape \(500, 500"),
        (lambda: lw.max(SQUARE, keepdim=MANY), "keepdim must be a bool"),
        (lambda: lw.sum(SQUARE, dtype=MANY), "use one of bool"),
        (lambda: lw.pad(SQUARE, MANY), "it must be a number, a pair"),
        (lambda: lw.quantile(SQUARE, [*MANY, 2]), r"it must lie in \[0, 1\]"),
        (lambda: lw.histogram(SQUARE, 2, MANY), r"it must be \(low, high\)"),
        (lambda: lw.rolling(SQUARE, 2, "x" * 100_000), "use one of sum"),
        (lambda: lw.asarray(SQUARE, device="x" * 100_000), "the installed ones are"),
        (lambda: lw.asarray(SQUARE).to("cpu:" + "9" * 4000), "write it like"),
        (lambda: lw.asarray(SQUARE).to("cpu:" + "9" * 5000), "write it like"),
        (lambda: lw.asarray(SQUARE).swapaxes(MANY, 0), "must be an int"),
    ],
)
def test_no_message_grows_with_the_data(call, remedy):
    with pytest.raises(lw.Error, match=remedy) as caught:
        call()
    assert len(str(caught.value)) < 500


@pytest.mark.parametrize(
    ("device", "remedy"), [("gpu", "use 'cuda'"), ("GPU:1", "use 'cuda'"), ("CPU", "write 'cpu'")]
)
def test_another_name_for_a_device_is_told_ours(device, remedy):
    with pytest.raises(lw.DeviceError, match=remedy):
        lw.asarray([1], device=device)

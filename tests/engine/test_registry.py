"""Registered kernels, the table, and `explain`."""

import numpy as np
import pytest

import lanewise as lw

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def register():
    """Registers a kernel that fills its result with `mark`, and keeps its arguments."""
    registered = []

    def marking(op, mark, **key):
        def kernel(ctx, *operands, out, **attributes):
            handle.seen = ctx, operands, attributes, out
            out.numpy()[...] = mark

        handle = lw.register_kernel(op, **key)(kernel)
        registered.append(handle)
        return handle

    yield marking
    for handle in registered:
        handle.remove()


def test_the_table_is_generated_from_the_records():
    sums = {entry.dtype: entry.output_dtype for entry in lw.kernels("sum", "cpu")}
    assert len(sums) == 15
    assert [sums[each] for each in ("bool", "uint8", "uint64", "bfloat16")] == [
        *("int64", "int64", "uint64", "bfloat16")
    ]
    assert {entry.output_dtype for entry in lw.kernels("less", "cuda")} == {"bool"}
    assert "bool" not in {entry.dtype for entry in lw.kernels("subtract", "cpu")}
    assert len(lw.kernels("bincount", "cpu")) == 8


def test_a_registration_reaches_cached_calls_and_can_be_undone(register):
    for _ in range(3):
        assert lw.flip(X)[0, 0] == 5
    first = register("flip", 7, dtypes=["float32"], replace=True)
    second = register("flip", 8, dtypes=["float32"], replace=True)
    assert (lw.flip(X)[0, 0], lw.flip(X.astype(float))[0, 0]) == (8, 5)
    assert [entry.dtype for entry in lw.kernels("flip", "cpu") if not entry.built_in] == ["float32"]
    second.remove()
    assert lw.flip(X)[0, 0] == 7
    first.remove()
    first.remove()
    assert lw.flip(X)[0, 0] == 5


def test_a_taken_key_needs_replace_and_a_refusal_registers_nothing(register):
    with pytest.raises(lw.InvalidArgumentError, match=r"\(cpu, any, float32\).*replace=True"):
        register("flip", 7, dtypes=["float32"])
    register("flip", 7, layout="contiguous", dtypes=["float32"])
    with pytest.raises(lw.InvalidArgumentError, match="replace=True"):
        register("flip", 8, layout="contiguous", dtypes=["float64", "float32"])
    assert lw.flip(X.astype(float))[0, 0] == 5


def test_the_exact_layout_comes_before_any(register):
    register("add", 7, layout="contiguous")
    register("add", 8, replace=True)
    assert (lw.add(X, X)[0, 0], lw.add(X, X[::-1])[0, 0], lw.add(X.T, 1)[0, 0]) == (7, 8, 8)
    assert lw.explain(lw.add, X, X).key == ("cpu", "contiguous", "float32")


def test_a_kernel_gets_checked_tensors_and_plain_attributes(register):
    kernel = register("sum", 7, replace=True)
    result = lw.sum(X, [-1, 0], "f8")
    context, (x,), attributes, out = kernel.seen
    assert repr(result) == "np.float64(7.0)"
    assert str(context.device) == "cpu" and np.shares_memory(x.numpy(), X)
    assert attributes == {"axis": (0, 1), "keepdim": False, "dtype": np.float64}
    assert isinstance(out, lw.Tensor)


def test_no_kernel_is_asked_for_a_mask_or_an_initial_value(register):
    register("max", 7, replace=True), register("sum", 7, replace=True)
    x = np.array([-1.0, -2.0, -3.0])
    assert [lw.max(x), lw.max(x, initial=0), lw.sum(x, where=x < -1)] == [7, 0, -5]


def test_a_kernel_serves_every_statistic_of_groups(register):
    kernel = register("segment_reduce", 7, replace=True)
    for reduce in "sum", "std", "argmax", "median":
        assert lw.segment_reduce(X, [[0, 1, 0], [1, 0, 0]], 2, reduce, ddof=1).tolist() == [7, 7]
        options = {"size": 2, "axis": 0, "fill": None, "skipna": False, "ignore": None}
        assert kernel.seen[2] == {**options, "reduce": reduce, "ddof": 1}


def test_no_kernel_is_asked_for_an_exact_sum(register):
    for op in "sum", "segment_reduce", "scatter", "index_add":
        register(op, 7, replace=True)
    x, index = np.array([1e30, 1, -1e30]), [0, 0, 0]
    assert lw.sum(x, exact=True) == 1
    assert lw.segment_reduce(x, index, 1, exact=True).tolist() == [1]
    assert lw.scatter(np.ones(1), index, x, overwrite=False, exact=True).tolist() == [1]
    assert lw.index_add(np.ones(1), index, x, exact=True).tolist() == [2]


def test_scalar_operands_arrive_as_0_d_tensors(register):
    weak, index = register("less_than", 1, replace=True), register("gather", 1, replace=True)
    lw.less_than(X, 0.1)
    assert weak.seen[1][1].dtype == np.float32
    lw.less_than(X.astype(np.uint8), -19)
    assert weak.seen[1][1].item() == -19
    lw.gather(X, 1)
    assert index.seen[1][1].dtype == np.int64


def test_a_kernel_never_sees_a_bad_call(register):
    kernel = register("scatter", 7, replace=True)
    with pytest.raises(lw.OutOfRangeError, match="index 2 at position 1"):
        lw.scatter(X, [0, 2], X)
    with pytest.raises(lw.InvalidArgumentError):
        lw.scatter(X, [0, 1], X.T)
    assert not hasattr(kernel, "seen")


def test_a_kernel_never_sees_an_overlapping_or_strided_out(register):
    kernel, x = register("flip", 7, replace=True), np.zeros((2, 6), np.float32)
    for out in (x[:, :3], x[:, ::-2]):
        assert lw.flip(x[:, :3], out=out) is out and (out == 7).all()
        written = kernel.seen[3].numpy()
        assert written.flags.c_contiguous and not np.shares_memory(written, x)


def test_a_registered_kernel_runs_inside_a_fused_function(register):
    fused = lw.fuse(lambda x: lw.sum(x * 2))
    assert fused(X) == 30
    kernel = register("multiply", 1, replace=True)
    assert fused(X) == 6 and "unfused" in lw.explain(fused, X).strategy
    kernel.remove()
    assert fused(X) == 30


@pytest.mark.parametrize(
    ("key", "reason"),
    [
        ({"op": "flop"}, "no op 'flop'.*flip"),
        ({"op": "flip", "layout": "NCHW"}, "layout is 'NCHW'"),
        ({"op": "flip", "backend": "cuda:0"}, "backend is 'cuda:0'"),
        ({"op": "flip", "dtypes": ["datetime64"]}, "datetime64"),
    ],
)
def test_a_bad_key_is_refused(key, reason):
    with pytest.raises(lw.Error, match=reason):
        lw.register_kernel(**key)


def test_explain_describes_a_call_and_runs_nothing(set_threads):
    set_threads(2)
    explanation = lw.explain(lw.sum, np.broadcast_to(X[0], (1 << 40, 3)), axis=0)
    assert explanation.key == ("cpu", "any", "float32")
    assert (explanation.passes, explanation.threads) == (1, 2)
    assert "define" in explanation.source and explanation.strategy in str(explanation)
    counter = np.zeros(1)
    for _ in range(3):
        lw.increment(counter)
    lw.explain(lw.increment, counter)
    assert counter == 3


def test_explain_refuses_what_the_call_would():
    with pytest.raises(lw.InvalidArgumentError, match="sum: axis 5"):
        lw.explain(lw.sum, X, 5)
    with pytest.raises(lw.InvalidTypeError, match="callable"):
        lw.explain("sum", X)

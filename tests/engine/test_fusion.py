"""Fused functions: the same answers in fewer passes, and clear refusals."""

import collections
import itertools
import random
import tracemalloc
import types

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lanewise as lw
from lanewise.core.device import CPU
from lanewise.targets.cpu import executable
from lanewise.testing import graphs, kit, values
from lanewise.testing.exact import Expected
from lanewise.testing.scenes import Scene
from lanewise.testing.trial import Case, Trial

X = np.arange(12, dtype=np.float32).reshape(3, 4)
M = 1 << 20


def same(got, wanted):
    np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_each_step_of_a_random_graph_has_the_same_bits_fused_and_unfused(seed, soak):
    dtypes, draw = kit.dtypes_of(CPU), random.Random(seed)
    for _ in range(50 if soak else 1):
        scene = Scene((19, 37), draw.choice([None, (0,), (1,)]), draw.choice(["dense", "fortran"]))
        case = Case(graphs.FUSION, draw.choice(dtypes), scene, str(draw.random()))
        trial = Trial(case, values.wild, seed, CPU, dtypes)
        operands, steps = trial.prepare()[0].arguments, trial.options["graph"].steps
        rounding = ("sum", "mean", "segment_reduce", "index_add")
        exact = [i for i, step in enumerate(steps, len(operands)) if step.op not in rounding]
        function = graphs.RandomGraph(steps, tuple(exact)).run
        for fused, unfused in zip(lw.fuse(function)(*operands), function(*operands), strict=True):
            assert (fused.dtype, fused.shape) == (unfused.dtype, unfused.shape), str(trial)
            with np.errstate(all="ignore"):
                assert Expected(np.asarray(unfused)).accepts(np.asarray(fused)).all(), str(trial)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32])
def test_each_step_rounds_and_none_is_contracted(dtype):
    a, b, c = np.random.default_rng(0).standard_normal((3, 5000)).astype(dtype)
    same(
        lw.fuse(lambda a, b, c: -(a * b + c) / 3 - abs(a) ** 2)(a, b, c),
        -(a * b + c) / dtype(3) - a * a,
    )


def untouched(dtype, *shape):
    return np.empty(shape, dtype)


PIPELINES = {
    "mismatches": (lambda a, b: lw.sum(a != b), [untouched("u1", 64 * M)] * 2),
    "thresholds": (lambda x: lw.sum(lw.where(x > 0.5, x, 0), 1), [untouched("f4", 8192, 4096)]),
    "error": (lambda a, b: lw.mean(lw.abs(a - b)), [untouched(bfloat16, 32 * M)] * 2),
    "planar": (
        lambda x: lw.cast(lw.transpose(lw.flip(x, 3), (0, 3, 1, 2)), "float32") / 255,
        [untouched("u1", 32, 640, 640, 3)],
    ),
    "deviation": (lambda x: lw.std(x, (0, 1, 2)), [untouched("f4", 128, 256, 256, 3)]),
    "gaps": (lambda x: lw.nanmean(x, 0), [untouched("f4", 24, 721, 1440)]),
    "confusion": (lambda a, b: lw.bincount(a * 21 + b, size=441), [untouched("i4", 16 * M)] * 2),
    "statistics": (
        lambda x: (lw.mean(x, 0), lw.var(x, 0), lw.max(x, 0), lw.sum(x > 0, 0)),
        [untouched("f4", M, 3)],
    ),
    "two maps": (lambda x: (x + 1, x * 2), [untouched("f4", M)]),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_takes_one_pass_and_under_a_mebibyte_of_scratch(name, set_threads):
    function, operands = PIPELINES[name]
    set_threads(2)
    explanation = lw.explain(lw.fuse(function), *operands)
    assert explanation.passes == 1 and explanation.scratch < M, explanation


def test_a_chain_allocates_no_intermediate_array():
    a, b = np.zeros(M, np.uint8), np.ones(M, np.uint8)
    fused = lw.fuse(lambda a, b: lw.sum(lw.flip(a) * 2 != b))
    fused(a, b)
    tracemalloc.start()
    try:
        assert fused(a, b) == M
        assert tracemalloc.get_traced_memory()[1] < M / 8
    finally:
        tracemalloc.stop()


def test_message_passing_folds_the_gather_into_the_group_sum():
    rng, nodes, edges = np.random.default_rng(0), 100, 20_000
    h, w = rng.integers(0, 9, (nodes, 64)).astype("f4"), rng.integers(0, 9, (edges, 1)).astype("f4")
    source, target = rng.integers(0, nodes, (2, edges))
    step = lw.fuse(lambda h, w, src, dst: lw.segment_reduce(lw.gather(h, src) * w, dst, nodes))
    wanted = np.zeros_like(h)
    np.add.at(wanted, target, h[source] * w)
    for index in (target, lw.plan_index(target, nodes)):
        same(step(h, w, source, index), wanted)
        explanation = lw.explain(step, h, w, source, index)
        assert explanation.passes == 1 and explanation.scratch < h[source].nbytes / 4


@pytest.mark.parametrize(("heads", "width"), [(4, 16), (3, 8), (2, 15), (9, 17), (17, 7)])
def test_the_sums_of_attention_over_several_heads(heads, width):
    rng, nodes, edges = np.random.default_rng(0), 1203, 9000
    h = rng.integers(0, 9, (nodes, heads, width)).astype("f4")
    w = rng.integers(0, 9, (edges, heads, 1)).astype("f4")
    source, target = rng.integers(0, nodes, (2, edges))
    target[::2] = 5  # a group that is summed in pieces

    @lw.fuse
    def step(h, w, source, target):
        rows = lw.gather(h, source)
        return lw.segment_reduce(rows * w, target, nodes), lw.sum(rows * lw.gather(h, target), -1)

    sums, scores = step(h, w, source, target)
    np.add.at(wanted := np.zeros_like(h), target, h[source] * w)
    same(sums, wanted)
    same(scores, (h[source] * h[target]).sum(-1))


def test_computed_indices_are_checked_even_if_the_result_is_unused():
    index = np.array([0, 1, 2])
    with pytest.raises(lw.OutOfRangeError, match="bincount: index 4 at position 2"):
        lw.fuse(lambda i: lw.bincount(i * 2, size=4))(index)
    with pytest.raises(lw.OutOfRangeError, match="gather: index 3 at position 2"):
        lw.fuse(lambda x, i: (lw.gather(x, i + 1), x)[1])(X, index)
    with pytest.raises(lw.OutOfRangeError, match="gather: index 2000000 at position 1"):
        lw.fuse(lambda x, i: lw.gather(x, lw.gather(i, i * 2_000_000)))(X, index)


def test_a_reduction_may_feed_later_steps():
    centred = lw.fuse(lambda x: x - lw.mean(x, 1, keepdim=True))
    same(centred(X), X - X.mean(1, keepdims=True))
    assert lw.explain(centred, X).passes == 1


def test_floats_are_read_on_each_call_and_other_scalars_are_traced_again():
    traces = []

    @lw.fuse
    def scaled(x, factor, axis=0):
        traces.append(axis)
        return lw.sum(x * (1 / factor), axis)

    for factor in (0.5, 0.25, -2.0):
        same(scaled(X, factor), (X / np.float32(factor)).sum(0))
    assert traces == [0]
    for axis in (1, (0, 1), 1):
        same(scaled(X, 1.0, axis=axis), X.sum(axis))
    assert traces == [0, 1, (0, 1)]


@pytest.mark.parametrize(
    "number",
    [lambda k: +k, lambda k: -(k > 1), lambda k: (k > 1) + 2, lambda k: 7 // k % 3, lambda k: 2**k],
)
def test_arithmetic_on_a_float_argument_is_pythons_own(number):
    fused = lw.fuse(lambda x, k: x * number(k))
    for x, k in itertools.product((X, X.astype(np.int8)), (0.5, 1.5)):
        same(fused(x, k), lw.multiply(x, number(k)))


def test_a_numpy_integer_may_be_a_size_or_an_axis():
    fused = lw.fuse(lambda x, i, size, axis: lw.segment_reduce(x, i, size, axis=axis) * size)
    for index in (np.array([0, 1, 1]), np.array([0, 2, 2])):
        size = index.max() + 1
        same(fused(X, index, size, np.int8(0)), lw.segment_reduce(X, index, size) * size)


def test_containers_go_in_and_out_and_each_result_is_its_own_array():
    Pair = collections.namedtuple("Pair", "low high")

    @lw.fuse
    def summary(batch, *, label):
        total = batch["x"] + batch["y"]
        return {"range": Pair(lw.min(total), lw.max(total)), "both": [total, total], "label": label}

    result = summary({"x": X, "y": X}, label="train")
    assert result["range"] == Pair(0, 22) and result["label"] == "train"
    same(result["both"][1], X * 2)
    assert not np.shares_memory(*result["both"])


def test_fused_functions_nest():
    inner = lw.fuse(lambda x, k: x * k)
    outer = lw.fuse(lambda x, k: lw.sum(inner(x, k) + inner(x, k=2.0)))
    assert outer(X, 1.0) == 198 and lw.explain(outer, X, 1.0).passes == 1


def test_full_is_a_step_like_any_other(device):
    fused = lw.fuse(lambda x: lw.sum(lw.full((1 << 40, 4), 2, "float32")[:3] * x))
    assert fused(lw.asarray(X, device=device)).item() == 132


def test_ten_thousand_steps_are_split_into_a_few_kernels():
    def iterate(x, rate):
        for _ in range(5000):
            x = x * rate + 0.25
        return x

    x = np.linspace(0, 1, 1000, dtype=np.float32)
    compiled = executable._compiled.cache_info().misses
    same(lw.fuse(iterate)(x, 0.999), iterate(x, 0.999))
    assert executable._compiled.cache_info().misses - compiled <= 8


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x[::2] + x[1::2],
        lambda x: lw.gather(x, np.arange(0, len(x), 2)) + lw.gather(x, np.arange(1, len(x), 2)),
    ],
    ids=["slices", "gathers"],
)
def test_reading_a_value_twice_at_each_step_does_not_double_the_kernel(step):
    def tree_sum(x):
        while len(x) > 1:
            x = step(x)
        return x

    assert lw.fuse(tree_sum)(np.ones(1 << 18, np.int32)) == 1 << 18


def test_no_text_of_the_caller_reaches_the_generated_source(device):
    def zzsecret(zzargument, zzoption):
        return {"zzkey": lw.sum(zzargument)}

    zzsecret.__name__ = 'zzname"); }'
    source = lw.explain(lw.fuse(zzsecret), lw.asarray(X, device=device), zzoption="zztext").source
    assert source and "zz" not in source


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, k: x if lw.sum(x) > 0 else -x, "branch"),
        (lambda x, k: lw.add(x, x, out=np.empty_like(X)), "out="),
        (lambda x, k: lw.increment(x[0, 0]), "in-place increment"),
        (lambda x, k: lw.bincount(lw.cast(x, "int32")), "size="),
        (lambda x, k: x.tolist(), "no contents"),
        (lambda x, k: types.SimpleNamespace(total=x + k), "tuples, lists or dicts"),
    ],
)
def test_what_cannot_be_traced_says_so(function, reason):
    with pytest.raises(lw.InvalidArgumentError, match=reason):
        lw.fuse(function)(X.copy(), 1.0)


def test_a_traced_value_cannot_outlive_its_function():
    leaked = collections.deque()
    with pytest.raises(lw.TracingError, match="has stored a traced value"):
        lw.fuse(lambda x: leaked.append(x) or x)(X)
    with pytest.raises(lw.InvalidArgumentError, match="outside the fused function"):
        lw.sum(leaked[0])

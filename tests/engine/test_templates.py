"""One template serves many calls, and gives each the bits that planning it afresh would."""

import itertools
import operator
import pickle
import random
import threading
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise.core.sizes import Sizes
from lanewise.native.function import forget_plans
from lanewise.runtime import dispatch
from lanewise.runtime.explain import intercepted

RNG = np.random.default_rng(0)
# Terms of many magnitudes, so that another order of adding gives other bits.
POOL = RNG.standard_normal(1 << 21) * 10.0 ** RNG.integers(-4, 5, 1 << 21)
LABELS = RNG.integers(0, 1 << 30, 1 << 21)


def rows(n, k, dtype="f8", skip=0):
    return POOL[skip : skip + n * k].astype(dtype, copy=False).reshape(n, k)


def labels(n, size):
    return LABELS[:n] % size


standardised = lw.fuse(lambda x: (x - lw.mean(x, 1, keepdim=True)) / lw.std(x, 1, keepdim=True))
passed = lw.fuse(lambda h, src, dst: lw.segment_reduce(lw.gather(h, src) * 0.3, dst, len(h)))
lagged = lw.fuse(lambda x, i: lw.sum(x[i:] * x[: len(x) - i], 0))


def in_place(x, index, updates):
    out = lw.copy(x)
    return lw.index_add(out, index, updates, out=out)


#: From a length and a width, a function and its arguments.
CALLS = {
    "whole sum": lambda n, k: (lw.sum, rows(n, k)),
    "column sums": lambda n, k: (lw.sum, rows(n, k), 0),
    "row variances": lambda n, k: (lw.var, rows(k, n), 1),
    "sums of a view": lambda n, k: (lw.sum, rows(n, k + 1)[::-1, 1:], 0),
    "half floats": lambda n, k: (lw.mean, lw.clip(rows(k, n, "f4"), -9, 9).astype("f2"), 1),
    "argmax": lambda n, k: (lw.argmax, rows(n, k).T, 1),
    "broadcast": lambda n, k: (lw.subtract, rows(n, k, "f4"), rows(1, k, "f4", 5)),
    "transpose": lambda n, k: (lw.transpose, rows(n, k, "f4")),
    "int scalar": lambda n, k: (lw.less, labels(n * k, 200).astype("i1"), n - 140),
    "group means": lambda n, k: (lw.segment_reduce, rows(n, k), labels(n, 50), 50, "mean"),
    "many groups": lambda n, k: (lw.segment_reduce, rows(3000, k), labels(3000, n), n),
    "scatter": lambda n, k: (lw.scatter, rows(n, k), labels(900, n), rows(900, k, skip=1)),
    "in place": lambda n, k: (in_place, rows(n, k), labels(40, n), rows(40, k, skip=1)),
    "standardised": lambda n, k: (standardised, rows(n, k + 1)),
    "message pass": lambda n, k: (passed, rows(500, k), labels(n, 500), labels(n, 499)),
    "lagged": lambda n, k: (lagged, rows(n, k), n // 3),
}


@pytest.fixture
def planned():
    """Counts the templates that are made."""
    forget_plans()
    with mock.patch.object(dispatch, "plan_call", wraps=dispatch.plan_call) as plan_call:
        yield plan_call


def on(device, args):
    def moved(arg):
        return lw.asarray(arg, device=device) if isinstance(arg, np.ndarray) else arg

    return args if device == "cpu" else list(map(moved, args))


def template_of(function, *args):
    """The guards of the call, as a formula."""
    made = []

    def plan_call(*call, real=dispatch.plan_call):
        plan = real(*call)
        made.append(call[-1].formula(()))
        return plan

    forget_plans()
    with mock.patch.object(dispatch, "plan_call", plan_call):
        function(*args)
    return made[-1]


def afresh(function, *args):
    """The call, planned on real ints, with no Size."""
    forget_plans()
    with mock.patch.object(dispatch, "Sizes", lambda values: Sizes(values, pinned=True)):
        try:
            return np.asarray(function(*args))
        finally:
            forget_plans()


def boundaries(differs, low, high):
    """Each `n` in (low, high] whose guards are not those of `n - 1`, found by bisection."""
    if not differs(low, high):
        return []
    middle = (low + high) // 2
    if middle == low:
        return [high]
    return boundaries(differs, low, middle) + boundaries(differs, middle, high)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("xpu", marks=[pytest.mark.xpu, pytest.mark.emulated])],
    indirect=True,
)
def test_a_template_gives_the_bits_of_a_fresh_plan_on_both_sides_of_each_guard(name, device, soak):
    draw, most = random.Random(name), 1 << (20 if device == "cpu" else 15)

    def call(n, k):
        function, *args = CALLS[name](n, k)
        return function, *on(device, args)

    widths = [1, 3, 16, 17, 70] if soak else [draw.choice([3, 17] if device == "cpu" else [4])]
    lines = [(lambda n, k=k: (n, k), most // max(k, 8)) for k in widths]
    if device == "cpu" or soak:
        lines.append((lambda k: (1500, k), 300 if soak else 40))
    points = []
    for point, end in lines:
        guards = {}

        def differs(a, b, point=point, guards=guards):
            for n in {a, b} - guards.keys():
                guards[n] = template_of(*call(*point(n)))
            return guards[a] != guards[b] and len(guards) < (2000 if soak else 120)

        found = boundaries(differs, 1, end)
        assert found
        points += [point(n + side) for n in found for side in (-1, 0)]
        points += [point(draw.randint(1, end)) for _ in range(8)]

    wanted = [afresh(*call(*each)).tobytes() for each in points]
    # In both directions, so that each side of a guard meets the other side's template.
    for order in (1, -1):
        forget_plans()
        for each, bits in sorted(zip(points, wanted, strict=True))[::order]:
            function, *args = call(*each)
            assert np.asarray(function(*args)).tobytes() == bits, each


@pytest.mark.parametrize(
    "call",
    [
        lambda n, k: lw.sum(rows(n, k), 0),
        lambda n, k: lw.mean(rows(n, k), 1),
        lambda n, k: lw.greater(rows(n, k), rows(1, k)),
        lambda n, k: lw.flip(rows(n, k)[:, ::2], 0),
        lambda n, k: lw.segment_reduce(rows(n, 32), labels(n, k), k),
        lambda n, k: lw.gather(rows(k, 16), labels(n, k)),
        lambda n, k: passed(rows(k, 32), labels(n, k), labels(n, k)),
    ],
)
def test_ten_thousand_shapes_make_a_few_dozen_templates(call, planned):
    for n, k in np.random.default_rng(1).integers(1, 400, (10_000, 2)).tolist():
        call(n, k)
    assert planned.call_count <= 36


@pytest.mark.xpu
def test_a_device_has_templates_too(planned):
    x = lw.asarray(np.ones((300, 300), np.float32), device="xpu")
    for n, k in np.random.default_rng(1).integers(1, 300, (500, 2)).tolist():
        assert lw.sum(x[:n, :k] * (n / 4)).item() == np.float32(n * k * (n / 4))
    assert planned.call_count <= 48


def test_scalars_of_every_kind_share_a_template(planned):
    x = np.arange(300, dtype=np.float32)
    for kind, value in itertools.product((int, float, np.float32, np.int8), range(-50, 50)):
        np.testing.assert_array_equal(lw.multiply(x, kind(value)), x * kind(value), strict=True)
    assert planned.call_count <= 4


@pytest.mark.parametrize("kind", [int, np.int64, np.uint8])
def test_int_arguments_that_move_a_slice_share_a_template(kind, planned):
    x, window = np.arange(300), lw.fuse(lambda x, at: lw.sum(x[at : at + 20]))
    assert all(window(x, kind(at)) == x[at : at + 20].sum() for at in range(200))
    assert planned.call_count <= 4


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int64", "uint64"])
def test_integers_meet_a_changing_scalar_by_exact_value(dtype):
    top = 1 if dtype == "bool" else np.iinfo(dtype).max
    least = 0 if dtype == "bool" else np.iinfo(dtype).min
    values = sorted({least, least + 1, 0, 1, top - 1, top})
    ints = [value + step for value in values for step in (0, -1, 1)]
    scalars = [*ints, *(value + half for value in ints for half in (0.0, 0.5)), np.inf, np.nan]
    relations = {lw.less: "lt", lw.less_equal: "le", lw.equal: "eq", lw.greater: "gt"}
    for (op, name), scalar in itertools.product(relations.items(), scalars):
        wanted = [getattr(operator, name)(value, scalar) for value in values]
        assert op(np.array(values, dtype), scalar).tolist() == wanted, (name, scalar)


def test_a_bad_call_is_refused_after_a_good_one_like_it():
    x = np.ones((6, 5), np.uint8)
    lw.add(x, x[0]), lw.add(x, 3), lw.sum(x, 0, keepdim=1.0), lw.increment(x[0, :1], 2.5)
    huge = np.broadcast_to(x[0, :1, None], (1 << 32, 1))
    outer = lw.fuse(lambda a: lw.sum(a * a[:, 0]))
    outer(huge[:1000])
    for bad in (
        lambda: lw.add(x, x[0, :4]),
        lambda: lw.add(x, 256),
        lambda: lw.sum(x, 0, keepdim=0.5),
        lambda: lw.increment(x[0, :1], 256.0),
        lambda: outer(huge),  # whose 2^64 points would wrap to none
    ):
        with pytest.raises(lw.Error):
            bad()


def test_a_numpy_scalar_is_never_written_to():
    lw.add(np.array(1.0), 1, out=np.array(0.0)), lw.add(np.float64(1), 1)
    with pytest.raises(lw.InvalidTypeError, match="writable"):
        lw.add(np.array(1.0), 1, out=np.float64(0))


def test_a_call_may_have_hundreds_of_arguments():
    total = lw.fuse(lambda arrays: sum(arrays[1:], arrays[0]))
    for n in (3, 4, 4):
        assert total([np.full((n, 2), k) for k in range(300)]).tolist() == [[44_850] * 2] * n


def test_hundreds_of_lengths_in_one_call_need_little_stack():
    arrays, answers = [np.ones(200 + k) for k in range(450)], []
    doubled = lw.fuse(lambda arrays: [each * 2 for each in arrays])
    prefixes = lw.fuse(lambda x: [lw.sum(x[:k]) for k in range(200, 450)])

    def work():
        for _ in range(2):
            answers.append([each.sum() / 2 for each in doubled(arrays)])
            answers.append(prefixes(arrays[-1]))

    before = threading.stack_size(256 << 10)
    try:
        (thread := threading.Thread(target=work)).start()
    finally:
        threading.stack_size(before)
    thread.join()
    assert answers == [list(range(200, 650)), list(range(200, 450))] * 2


def test_a_changing_ignored_label_shares_a_template(planned):
    for size in range(10, 60):
        assert lw.bincount([0, size, 0], size=size, ignore=size).sum() == 2
    assert planned.call_count <= 4


def test_a_float_in_place_of_a_size_is_named():
    for call in lw.segment_reduce, lw.fuse(lambda x, i, _: lw.segment_reduce(x, i, 2.0)):
        with pytest.raises(lw.InvalidTypeError, match=r"size must be an int, got float 2\.0"):
            call(np.ones(2), np.arange(2), 2.0)


def test_a_graph_is_plain_data():
    graphs = intercepted(
        lambda function, out, args: function.resolved(out, args),
        lambda: [passed(rows(n, 2), labels(7, n), labels(7, n)) for n in (5, 9)],
    )
    first, second = (function.graph(()) for function, _ in graphs)
    assert first == second == pickle.loads(pickle.dumps(first))
    assert [node.op.name for node in first.nodes] == ["gather", "multiply", "segment_reduce"]

"""Joins, reshapes, methods and indexing against NumPy, alone and folded into other steps."""

import operator
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise.graph.op import OPS
from lanewise.native.function import forget_plans
from lanewise.ops.views import stored
from lanewise.runtime import dispatch

MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]
X = np.arange(120).reshape(4, 5, 6) * 7 % 31
ROWS, COLUMNS = np.array([[3], [0], [-1]]), np.array([1, -2])


def assert_same(got, want):
    np.testing.assert_array_equal(np.asarray(got), want, strict=True)


@pytest.mark.parametrize("mode", MODES)
def test_padding_of_any_width(mode):
    for extent in 1, 2, 3, 7:
        for widths in (0, 0), (1, 0), (2, 5), (7, 6), (40, 19):
            x = np.arange(extent) + 1
            assert_same(lw.pad(x, widths, mode), np.pad(x, widths, mode))


def test_each_form_of_pads_arguments():
    for widths in 1, (2,), (1, 2), [(1, 2)], [(0, 1), (2, 0), (1, 1)], np.array([[1], [0], [2]]):
        for values in 9, (7, 8), np.array([7, 8]), [(1, 2), (3, 4), (5, 6)]:
            want = np.pad(X, widths, constant_values=values)
            assert_same(lw.pad(X, widths, constant_values=values), want)
    assert_same(
        lw.pad(X[:0] / 2, 1, constant_values=0.5), np.pad(X[:0] / 2, 1, constant_values=0.5)
    )


def test_padding_with_a_traced_value():
    padded = lw.fuse(lambda x: lw.pad(x, 1, constant_values=x.max()))(X)
    assert_same(padded, np.pad(X, 1, constant_values=X.max()))


def test_registered_kernels_get_every_argument():
    seen = []

    def kernel(_context, *operands, out, **attributes):
        seen.append(([each.tolist() for each in operands], attributes))

    kernels = [lw.register_kernel(op, replace=True)(kernel) for op in ("pad", "segment_softmax")]
    try:
        lw.pad([5], 1, constant_values=(1, 2))
        lw.segment_softmax([1.0, 2.0], [0, 7], 1, ignore=7)
        with pytest.raises(lw.OutOfRangeError):
            lw.segment_softmax([1.0, 2.0], [0, 7], 1)
    finally:
        for each in kernels:
            each.remove()
    assert seen == [
        ([[5], 1, 2], {"pad_width": 1, "mode": "constant"}),
        ([[1, 2], [0, 7]], {"size": 1, "axis": 0, "ignore": 7}),
    ]


def random_step(rng, rank):
    """A function of an array and a library, which keeps the rank."""
    axis, other = rng.integers(rank, size=2).tolist()
    widths, mode = rng.integers(0, 3, (rank, 2)).tolist(), str(rng.choice(MODES))
    shift, step = int(rng.integers(-9, 9)), int(rng.choice([-2, -1, 2, 3]))
    steps = [
        lambda x, xp: xp.pad(x, widths, mode),
        lambda x, xp: xp.roll(x, shift, axis),
        lambda x, xp: xp.roll(x, shift),
        lambda x, xp: xp.concat([x, x + 1, xp.flip(x, other)], axis),
        lambda x, xp: xp.diff(xp.concat([x, x * 2], axis), axis=axis),
        lambda x, xp: xp.stack([x, -x * 3], other).sum(axis),
        lambda x, xp: x[(slice(None),) * axis + (slice(None, None, step),)],
        lambda x, xp: x.swapaxes(axis, other),
        lambda x, xp: x.reshape(x.shape[::-1]),
        lambda x, xp: x - x.max(axis, keepdims=True),
        lambda x, xp: x + xp.roll(x, 1, axis) * xp.roll(x, -2, other),
        lambda x, xp: x.argmin(axis, keepdims=True) + x.take([-1, 0], axis).sum(),
    ]
    return steps[rng.integers(len(steps))]


@pytest.mark.parametrize("seed", range(24))
def test_random_chains_of_movements(seed, soak):
    for rng in map(np.random.default_rng, range(seed, 1200 if soak else 24, 24)):
        rank = int(rng.integers(1, 4))
        steps = [random_step(rng, rank) for _ in range(3)]

        def chain(x, xp=lw, steps=steps):
            for step in steps:
                x = step(x, xp)
            return x

        fused = lw.fuse(chain)
        for shape in rng.choice([1, 2, 3, 9, 18], (3, rank)):
            x = rng.integers(-99, 99, shape)
            assert_same(fused(x), chain(x, np))


def laplacian(x, mode, xp=lw):
    p = xp.pad(x, 1, mode)
    return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * x


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_a_stencil_reads_no_padded_copy(mode, device):
    x = np.random.default_rng(0).integers(0, 99, (260, 131)).astype("f4")
    fused, there = lw.fuse(laplacian), lw.asarray(x, device=device)
    assert_same(fused(there, mode), laplacian(x, mode, np))
    plan = lw.explain(fused, there, mode)
    assert (plan.passes, plan.scratch) == (1, 0)


def test_maps_that_are_merged_at_a_seam_still_come_before_their_readers():
    def steps(xp, keep, x):
        late, early = (xp.concat([v[1:], v[:1]]) for v in (xp.cumsum(xp.cumsum(x)), x))
        first, second = keep(late + 1), keep(late * 2)
        return first, second + early, second - early

    x = np.arange(5.0)
    fused = lw.fuse(lambda x: steps(lw, lambda v: stored.call(None, v), x))
    np.testing.assert_array_equal(fused(x), steps(np, np.copy, x))


def test_joins_and_blocks_fold_into_their_readers(device):
    x = np.random.default_rng(0).integers(0, 256, (120, 160, 3), "u1")
    for function in (
        lambda x, xp=lw: xp.concat([x, x[::-1]]).sum(0, "int64"),
        lambda x, xp=lw: xp.stack([x[..., 2], x[..., 0]], -1) // 2,
        lambda x, xp=lw: x.reshape(60, 2, 80, 2, 3).mean((1, 3)).astype("uint8"),
        lambda x, xp=lw: x.reshape(40, 3, 40, 4, 3).max((1, 3)),
        lambda x, xp=lw: x[..., [2, 0, -2, 0]] + 1,
    ):
        there = lw.asarray(x, device=device)
        assert_same(lw.fuse(function)(there), function(x, np))
        plan = lw.explain(function, there)
        assert plan.passes == 1 and plan.scratch < x.nbytes


def test_out_may_be_an_operand():
    for move in (
        lambda x, xp, **out: xp.roll(x, (1, 2), (0, 2), **out),
        lambda x, xp, **out: xp.concat([x[2:], x[:2]], **out),
        lambda x, xp, **out: xp.pad(x[1:-1], [(1, 1), (0, 0), (0, 0)], "wrap", **out),
    ):
        x = X.copy()
        assert_same(move(x, lw, out=x), move(X, np))


VIEWS = [
    *("x.T", "x.mT", "x.transpose(1, 2, 0)", "x.swapaxes(0, -1)", "x[:1].squeeze()", "x.ravel()"),
    *("x.reshape(-1, 3)", "x.reshape((2, 2, 30))", "x[:, :, ::2].reshape(20, 1, 3)"),
    *("x.T.reshape(2, 3, 5, 4)", "x[::-1, ::-1].reshape(-1, 2, 3)", "x[1, 1, :1].reshape(())"),
]
COPIES = [
    *("x.T.ravel()", "x[:, 1:].reshape(-1, 6)", "x.flatten()", "x.copy()", "x[:0].reshape(3, 0)"),
    *("x.astype('int8')", "x.clip(3, 9)", "(x / 4).round()", "x.take([5, 1], 2)", "x.take([99])"),
    *("x.sum(1, 'int32')", "x.mean((0, 2), keepdims=True)", "x.prod(0)", "x.min()", "x.argmax(1)"),
    *("x.any(0)", "x.all()", "x[[2, 0]]", "x[..., COLUMNS]", "x[ROWS, COLUMNS]"),
    *("x[ROWS, :, COLUMNS]", "x[:, ROWS, COLUMNS]", "x[1, :, COLUMNS]", "x[None, ..., 2, [1]]"),
    *("x[1:, None, ROWS, ::2]", "x[x[0, 0] % 4]", "x[[]]", "x[ROWS, ..., COLUMNS, 1]"),
    *("x ** 3", "2 ** x", "x // -4", "50 // (x + 1)", "x % -4", "7.5 % (x + 1)", "divmod(x, 3)[1]"),
    *("x & 6", "5 | x", "x ^ x[0]", "~x", "(x > 3) & (x % 2)", "x << 3", "1 << x", "-x >> 1"),
]


@pytest.mark.parametrize("source", VIEWS + COPIES)
def test_methods_indices_and_operators(source):
    function = eval(f"lambda x: {source}")
    result = function(lw.asarray(X))
    assert type(result) is lw.Tensor
    assert np.shares_memory(result.numpy(), X) == (source in VIEWS)
    assert_same(result, function(X))
    assert_same(lw.fuse(function)(X), function(X))


@pytest.mark.parametrize("name", ["ifloordiv", "imod", "ilshift", "irshift", "ipow", "iand"])
def test_operators_in_place(name):
    x = X.copy()
    getattr(operator, name)(lw.asarray(x), 3)
    assert_same(x, getattr(operator, name)(X.copy(), 3))


def test_numpys_functions_still_give_its_own_arrays(device):
    x = lw.asarray(X, device=device)
    for function in np.sum, np.mean, np.std, np.max, np.argmin, np.any, np.round, np.transpose:
        assert type(function(x)) is type(function(X))
    assert (
        type(np.moveaxis(x, 0, 1))
        is type(np.clip(x, 1, 2))
        is type(np.reshape(x, -1))
        is np.ndarray
    )


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: lw.concat([]), "concat: arrays is empty"),
        (lambda: lw.concat(X), "concat: arrays must be a list"),
        (lambda: lw.concat([X, X.T]), r"concat: array 1 has shape \(6, 5, 4\)"),
        (lambda: lw.concat([1, 2]), "concat: axis 0 is out of range for rank 0"),
        (lambda: lw.stack([X, X[1:]]), "stack: array 1 has shape"),
        (lambda: lw.roll(X, (1, 2), (0, 1, 2)), "roll: .* lengths must match"),
        (lambda: lw.diff(X, -1), "diff: n is -1"),
        (lambda: lw.pad(X, -1), "pad: .* must not be negative"),
        (lambda: lw.pad(X, [(1, 1)] * 2), "pad: .* for each of 3 axes"),
        (lambda: lw.pad(X, 1, "mean"), "pad: mode is 'mean'"),
        (lambda: lw.pad(X[:0], 1, "edge"), "pad: axis 0 of x is empty"),
        (lambda: lw.pad(X.astype("u1"), 1, constant_values=-1), "pad: .* uint8 holds only"),
        (lambda: lw.take_along_axis(X, ROWS), "take_along_axis: .* must have rank 3"),
        (lambda: lw.take_along_axis(X, X, 1), "take_along_axis: index 7 at position"),
        (lambda: lw.asarray(X)[ROWS, [0, 5]], r"index 5 at position 1 .* \[-5, 5\)"),
        (lambda: lw.asarray(X).reshape(7, -1), "cannot reshape 120 elements"),
        (lambda: lw.asarray(X).squeeze(0), "must be 1 long"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(lw.Error, match=message):
        call()


@pytest.mark.parametrize("axis", [0, 1, -1, None])
@pytest.mark.parametrize("wrap", [np.asarray, lw.asarray])
def test_many_arrays_are_joined_with_no_plan_for_their_number(wrap, axis, monkeypatch):
    rng = np.random.default_rng(0)
    rows = [rng.integers(0, 99, (3, 5)).astype(rng.choice(["i1", "u1", "f2"])) for _ in range(300)]
    ragged = [x[::-1, : n % 6] if axis else x[: n % 4] for n, x in enumerate(rows)]
    planned, plan = [], dispatch.plan_call

    def counting(function, out, args, sizes):
        planned.append(len(args))
        return plan(function, out, args, sizes)

    monkeypatch.setattr(dispatch, "plan_call", counting)
    forget_plans()
    for count in 17, 300:
        want = np.concatenate(ragged[:count], axis)
        got = lw.concat(list(map(wrap, ragged[:count])), axis)
        assert type(got) is type(wrap(want))
        np.testing.assert_array_equal(np.asarray(got), want.astype(got.dtype), strict=True)
        got = lw.stack(list(map(wrap, rows[:count])), axis or 0)
        np.testing.assert_array_equal(np.asarray(got), np.stack(rows[:count], axis or 0))
    assert 0 < max(planned) <= 2


def test_a_long_join_checks_everything_before_it_writes_out():
    table = np.arange(120.0).reshape(40, 3)
    want = table[::-1].copy()
    assert lw.stack(list(table[::-1]), out=table) is table
    np.testing.assert_array_equal(table, want)
    with pytest.raises(lw.InvalidArgumentError, match=r"stack: array 39 has shape \(2,\)"):
        lw.stack([*np.ones((39, 3)), np.ones(2)], out=table)
    with pytest.raises(lw.InvalidArgumentError, match="concat: out has shape"):
        lw.concat(list(np.ones((39, 1, 3))), out=table)
    np.testing.assert_array_equal(table, want)


def test_a_fused_function_may_join_many_constants():
    function = lw.fuse(lambda x: lw.stack([np.full(2, n) for n in range(17)]) + x)
    assert function(np.ones(2)).tolist() == [[n + 1] * 2 for n in range(17)]


@pytest.mark.xpu
@pytest.mark.parametrize("pairs", [1, 9])
def test_the_arrays_of_a_list_must_share_a_device(pairs):
    here, there = np.ones(3, np.float32), lw.asarray(np.ones(3, np.float32), device="xpu")
    for arrays in [here, there] * pairs, [there, here] * pairs:
        with pytest.raises(lw.InvalidArgumentError, match="stack: arrays is on"):
            lw.stack(arrays)


def test_a_long_join_that_keeps_coming_is_planned():
    rows, copies = list(np.arange(63).reshape(21, 3)), OPS["part of stack"]
    for _ in range(70):
        lw.stack(rows)
    with mock.patch.object(copies, "call", side_effect=AssertionError):
        np.testing.assert_array_equal(lw.stack(rows), np.stack(rows))

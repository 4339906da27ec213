"""Every differentiable op against finite differences, and against PyTorch where it has a kink."""

import math
from functools import partial

import numpy as np
import pytest
from framework_libraries import jax, torch

import lanewise as lw
from lanewise.graph.op import OPS, stopped

pytestmark = pytest.mark.frameworks
INDEX = torch.tensor([2, 0, 2, -1])
LABELS = torch.tensor([3, 0, 3, 9, 0, 3])  # 9 is ignored, and groups 1 and 2 are empty
GAPS = torch.tensor([[0, math.nan, 0, 0], [0] * 4, [math.nan, 0, 0, 0]], dtype=torch.float64)
MASK = torch.tensor([True, False, True])


def on_rows(op, index, **options):
    return lambda x, updates: op(x, index, updates, **options)


def by_label(reduce, index=LABELS, **options):
    return lambda x: lw.segment_reduce(x, index, 4, reduce, fill=0, ignore=9, **options)


def with_gaps(function, **options):
    return lambda x: function(x + GAPS, **options)


# By op: a function, then the shape of each of its arguments.
CASES = [
    *(
        (name, getattr(lw, name), (2, 1, 3), (4, 1))
        for name in ["add", "subtract", "multiply", "divide", "minimum", "maximum"]
    ),
    ("divide", lambda y: lw.divide(3, y), (3,)),
    ("multiply", lambda x: lw.multiply(x, x), ()),
    ("multiply", lambda x: lw.multiply(INDEX, x), (4,)),
    ("negative", lw.negative, (3,)),
    ("abs", lambda x: lw.abs(x - 1), (5,)),
    ("sqrt", lw.sqrt, (3,)),
    ("where", partial(lw.where, MASK), (2, 3), ()),
    ("clip", lw.clip, (4, 3), (3,), (4, 1)),
    ("clip", lambda x: lw.clip(x, max=1.0), (5,)),
    ("cast", partial(lw.cast, dtype="float64"), (3,)),
    ("increment", lambda x: lw.increment(x.clone(), 2), (1,)),
    ("copy", lambda x: lw.copy(x.T), (2, 3)),
    ("flip", partial(lw.flip, axis=[0, -1]), (2, 3, 2)),
    ("transpose", partial(lw.transpose, axes=[1, 2, 0]), (2, 3, 4)),
    ("sum_raw", lw.sum_raw, (2, 3)),
    ("sum_raw", partial(lw.sum_raw, dims=[1], keep_dim=True), (2, 3)),
    *(
        (name, partial(getattr(lw, name), **options), (2, 3, 2))
        for name in ["sum", "mean", "var", "std", "prod", "min", "max"]
        for options in [{"axis": (0, -1)}, {"axis": 1, "keepdim": True}]
    ),
    ("sum", partial(lw.sum, axis=-1), ()),
    ("sum", partial(lw.sum, axis=0), (0, 2)),
    ("mean", partial(lw.mean, axis=()), (2,)),
    ("std", partial(lw.std, ddof=1), (5,)),
    ("prod", lambda x: lw.prod(x - x.detach().new_tensor(ZEROS), axis=1), (3, 3)),
    *(
        (name, with_gaps(getattr(lw, name), axis=1), (3, 4))
        for name in ["nansum", "nanmean", "nanvar", "nanstd", "nanmin", "nanmax"]
    ),
    ("gather", lambda x: lw.gather(x, INDEX.reshape(2, 2).T, axis=1), (2, 3, 2)),
    ("gather", lambda x: lw.gather(x, 1), (3, 2)),
    ("gather", lambda x: lw.gather(x, INDEX[:0]), (3,)),
    ("gather", lambda x: lw.gather(x, lw.plan_index(INDEX, 3)), (3, 2)),
    ("index_add", on_rows(lw.index_add, INDEX, axis=-1), (2, 3), (2, 4)),
    ("index_add", on_rows(lw.index_add, 1), (3, 2), (2,)),
    ("scatter", on_rows(lw.scatter, INDEX), (3, 2), (6, 2)),
    ("scatter", on_rows(lw.scatter, INDEX[:, None], overwrite=False), (5,), (4,)),
    ("scatter", on_rows(lw.scatter, INDEX[0]), (3, 2), (2,)),
    ("scatter", on_rows(lw.scatter, INDEX[:0]), (3,), (2,)),
    *(("segment_reduce", by_label(name), (6, 2)) for name in ["sum", "mean", "var", "min", "max"]),
    *(
        ("segment_reduce", with_gaps(by_label(name, LABELS[:4], axis=1, skipna=True)), (3, 4))
        for name in ["sum", "mean", "var", "max"]
    ),
    ("segment_reduce", lambda x: by_label("mean", lw.plan_index(LABELS, 4, ignore=9))(x), (6,)),
    ("bincount", lambda w: lw.bincount(LABELS.reshape(2, 3), w, ignore=9), (2, 3)),
    *((f.__name__, lambda x, f=f: f(x - 1), (5,)) for f in [lw.asin, lw.acos, lw.atanh]),
    ("acosh", lambda x: lw.acosh(x + 1), (5,)),
    ("sigmoid", lambda x: lw.sigmoid((x - 1) * 9), (5,)),
    ("copysign", lambda x, y: lw.copysign(x - 1, y - 1), (5,), (5,)),
    ("pow", lambda x: lw.pow(x - 1, 3) + lw.pow(x, 1.5) + lw.pow(2, x), (5,)),
    ("pow", lw.pow, (2, 3), (3,)),
    ("concat", lambda x, y: lw.concat([x, y, x], 1), (2, 3), (2, 1)),
    ("concat", lambda x, y: lw.concat([x, y], None), (2, 3), (2,)),
    ("stack", lambda x, y: lw.stack([x, y], -1), (2, 3), (2, 3)),
    ("roll", lambda x: lw.roll(lw.roll(x, (1, -1), (0, 1)), 4), (3, 5)),
    ("diff", partial(lw.diff, n=2, axis=0), (4, 2)),
    *(
        ("pad", partial(lw.pad, pad_width=[(1, 3), (0, 2)], mode=mode), (2, 3))
        for mode in ["constant", "edge", "reflect"]
    ),
    ("take_along_axis", lambda x: lw.take_along_axis(x, INDEX.reshape(2, 2)), (2, 3)),
    ("take_along_axis", lambda x: lw.take_along_axis(x, INDEX.reshape(2, 2), 0), (5, 1)),
    ("softmax", partial(lw.softmax, axis=0), (3, 2)),
    ("log_softmax", lw.log_softmax, (2, 3)),
    ("logsumexp", partial(lw.logsumexp, axis=1, where=MASK), (2, 3)),
    ("segment_softmax", lambda x: lw.segment_softmax(x, LABELS, ignore=9), (6, 2)),
    ("average", lambda x, w: lw.average(x + GAPS, 1, w, skipna=True), (3, 4), (4,)),
    *(
        (name, partial(getattr(lw, name), axis=1, where=MASK), (2, 3))
        for name in ["sum", "mean", "std", "prod"]
    ),
    ("prod", with_gaps(lw.prod, axis=1, where=GAPS == 0), (3, 4)),
    ("pad", lambda x, value: lw.pad(x, 1, constant_values=value), (2, 3), ()),
    ("max", partial(lw.max, axis=1, where=MASK, initial=1.0), (4, 3)),
    ("nanvar", with_gaps(lw.nanvar, axis=0, where=MASK[:, None]), (3, 4)),
    *(
        (f.__name__, each, (3, 4))
        for f in [lw.cumsum, lw.cumprod, lw.cummin, lw.cummax]
        for each in [f, lambda x, f=f: f(x + GAPS, 1, skipna=True)[:, 1:]]
    ),
    ("cumprod", lambda x: lw.cumprod(x - x.detach().new_tensor(ZEROS), 1), (3, 3)),
    *(
        ("rolling", each, (3, 4))
        for name in ["sum", "mean", "var", "std", "min", "max"]
        for each in [
            lambda x, name=name: lw.rolling(x, 2, name, axis=0)[1:],
            with_gaps(lw.rolling, window=4, reduce=name, min_count=1, skipna=True, center=True),
        ]
    ),
    ("rolling", lambda x: lw.rolling(x, 3, "std", ddof=1, min_count=0)[1:], (6,)),
    ("sort", partial(lw.sort, axis=0, descending=True), (4, 2)),
    ("sort", partial(lw.sort, axis=None), (2, 3)),
    ("topk", lambda x: lw.topk(x, 2, 0)[0], (4, 3)),
    ("median", partial(lw.median, axis=(0, 2)), (2, 3, 2)),
    ("nanmedian", with_gaps(lw.nanmedian, axis=1, keepdim=True), (3, 4)),
    ("quantile", partial(lw.quantile, q=[0, 0.3, 0.5], axis=0), (4, 2)),
    ("nanquantile", with_gaps(lw.nanquantile, q=0.7), (3, 4)),
    ("histogram", lambda w: lw.histogram(LABELS, 3, (0, 5), weights=w)[0], (6,)),
    ("unique", lw.unique, (2, 3)),
    ("masked_select", lambda x: lw.masked_select(x, GAPS == 0), (4,)),
    *(
        ("segment_reduce", each, (3, 4))
        for name in ["std", "prod", "first", "last", "median"]
        for each in [
            with_gaps(by_label(name, LABELS[[0, 2, 5, 3]], axis=1, skipna=True)),
            by_label(name, LABELS.repeat(2).reshape(3, 4), ddof=1),
        ]
    ),
    ("segment_reduce", by_label("logsumexp"), (6, 2)),
    ("matmul", lw.matmul, (2, 1, 3, 5), (2, 5, 2)),
    ("matmul", lw.matmul, (3,), (3, 2)),
    ("einsum", partial(lw.einsum, "iij,jk,k->i"), (2, 2, 5), (5, 3), (3,)),
    ("interp", lambda x, xp, fp: lw.interp(x * 4 - 2, xp.cumsum(0), fp), (7,), (3,), (3,)),
    ("fused", lw.fuse(lambda x: x.T.reshape(2, 2, 3).sum((0, 2)) * x[[0, 2], [1, 1]]), (3, 4)),
    ("fused", lw.fuse(lambda x: lw.sum(x[::-1, None, 1:] * x[0, :2], axis=0) + x[1, 2]), (2, 3)),
    ("fused", lw.fuse(lambda x: (x - lw.mean(x, 0)) / lw.sqrt(lw.var(x, 0) + 0.1)), (4, 2)),
    ("fused", lw.fuse(lambda x, y: (x, lw.max(x * y), x * x, x * x, lw.argmax(y))), (3,), (3,)),
    ("fused", lambda x: scaled(x, 1.5, shift=np.arange(3.0)), (3,)),
    ("fused", lambda h, w: passed(h, w, INDEX, INDEX.flip(0) % 3), (3, 2), (4, 1)),
]
# A newer rule needs no case of its own if its op takes any float operands.
CASES += [
    (name, getattr(lw, name), *[(2, 3)] * len(op.operands))
    for name, op in OPS.items()
    if op.gradient not in (None, stopped) and not op.private and name not in {x[0] for x in CASES}
]


@lw.fuse
def scaled(x, scale, shift):
    return lw.where(scale > 1, (x + shift) ** 2 * (scale / 3), x)


@lw.fuse
def passed(h, w, source, target):
    return lw.segment_reduce(lw.gather(h, source) * w, target, 3)


def sample(shape, seed):
    values = np.random.default_rng(seed).uniform(0.5, 1.5, shape)
    return torch.empty(shape, dtype=torch.float64).copy_(torch.tensor(values)).requires_grad_()


# Subtracting it leaves rows with none, one and two zeros.
ZEROS = np.tril(sample((3, 3), 0).detach().numpy(), -1)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_first_and_second_derivatives(case):
    _, function, *shapes = case
    inputs = [sample(shape, seed) for seed, shape in enumerate(shapes)]
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


COMPLEX_OPS = {entry.op for entry in lw.kernels(backend="cpu") if entry.dtype == "complex128"}
#: Those of the cases that need no order, nor a real result.
COMPLEX_CASES = [
    *(case for case in CASES if case[0] in COMPLEX_OPS - {"cast", "rolling", "segment_reduce"}),
    *(case for case in CASES if case[0] in ("bincount", "histogram")),
    *(
        case
        for name in ["sum", "mean", "var", "std"]
        for case in [
            (
                "rolling",
                with_gaps(lw.rolling, window=4, reduce=name, min_count=1, skipna=True, center=True),
                (3, 4),
            ),
            ("segment_reduce", by_label(name, LABELS[[0, 2, 0, 2]]), (4, 2)),
        ]
    ),
    *(("segment_reduce", by_label(name), (6, 2)) for name in ["prod", "first", "last"]),
    ("cast", lambda z: lw.cast(z.real, "complex128"), (3,)),
    ("interp", lambda z, fp: lw.interp(z.real * 2, torch.arange(4.0), fp), (5,), (4,)),
]


@pytest.mark.parametrize("case", COMPLEX_CASES, ids=lambda case: case[0])
def test_derivatives_of_complex_numbers(case):
    _, function, *shapes = case
    inputs = [
        torch.complex(sample(shape, seed), sample(shape, seed + 9) - 1).detach().requires_grad_()
        for seed, shape in enumerate(shapes)
    ]
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


# Each step keeps the shape: ours, then PyTorch's, of two values and an index over the rows.
STEPS = [
    (lambda a, b, i: a * b - a, lambda a, b, i: a * b - a),
    (lambda a, b, i: a / (abs(b) + 1), lambda a, b, i: a / (abs(b) + 1)),
    (lambda a, b, i: a[::-1] + b[:, -1:], lambda a, b, i: a.flip(0) + b[:, -1:]),
    (lambda a, b, i: lw.where(a > 1, a, b[0]), lambda a, b, i: torch.where(a > 1, a, b[0])),
    (lambda a, b, i: a - lw.mean(b, 0), lambda a, b, i: a - b.mean(0)),
    (lambda a, b, i: a + lw.max(b, 1)[:, None], lambda a, b, i: a + b.amax(1)[:, None]),
    (lambda a, b, i: a * lw.var(b), lambda a, b, i: a * b.var(correction=0)),
    (lambda a, b, i: lw.gather(a, i) + b, lambda a, b, i: a[i] + b),
    (lambda a, b, i: lw.index_add(a, i, b), lambda a, b, i: a.index_add(0, i, b)),
    (
        lambda a, b, i: lw.scatter(a, i, b, overwrite=False),
        lambda a, b, i: a.index_fill(0, i, 0).index_add(0, i, b),
    ),
]


@pytest.mark.parametrize("seed", range(12))
def test_random_fused_graphs_have_pytorchs_gradients(seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.choice([2, 7, 33, 130]), rng.choice([1, 3, 16, 67])
    graph = [(rng.integers(len(STEPS)), rng.integers(done + 2)) for done in range(7)]
    index = torch.tensor(rng.integers(rows, size=rows))
    x, y = sample((rows, columns), seed), sample((columns, rows), seed + 1)

    def evaluate(side, *values):
        for step, other in graph:
            values += (STEPS[step][side](values[-1], values[other], index),)
        return values[-1]

    weights = sample((rows, columns), seed + 2).detach()
    ours, theirs = (
        torch.autograd.grad(result, (x, y), weights, materialize_grads=True)
        for result in (lw.fuse(evaluate)(0, x, y.T), evaluate(1, x, y.T))
    )
    torch.testing.assert_close(ours, theirs)


def test_no_op_with_a_float_result_drops_a_gradient():
    entries = lw.kernels(backend="cpu")
    floats = {each.op for each in entries if each.dtype == each.output_dtype == "float64"}
    for name in floats - {"full", "stop_gradient"} - {case[0] for case in CASES}:
        with pytest.raises(NotImplementedError, match=f"{name}: this op has no gradient"):
            getattr(lw, name)(*[sample(3, 0)] * len(OPS[name].operands))


def test_stop_gradient_makes_a_constant():
    x = sample((3,), 0)
    assert not lw.stop_gradient(x).requires_grad
    (gradient,) = torch.autograd.grad(lw.fuse(lambda x: x * lw.stop_gradient(x))(x).sum(), x)
    assert torch.equal(gradient, x)


def test_layer_norm_has_pytorchs_gradients_over_many_blocks():
    @lw.fuse
    def ours(x, gain, bias):
        deviation = lw.sqrt(lw.var(x, -1, keepdim=True) + 1e-5)
        return (x - lw.mean(x, -1, keepdim=True)) / deviation * gain + bias

    inputs = sample((7, 130, 96), 0), sample((96,), 1), sample((96,), 2)
    results = ours(*inputs), torch.nn.functional.layer_norm(inputs[0], (96,), *inputs[1:])
    weights = sample((7, 130, 96), 3).detach()
    torch.testing.assert_close(*(torch.autograd.grad(each, inputs, weights) for each in results))


def test_an_op_without_a_rule_is_an_error(monkeypatch):
    lw.sqrt(sample(1, 0))
    monkeypatch.setattr(OPS["sqrt"], "gradient", None)
    with pytest.raises(NotImplementedError, match="sqrt: this op has no gradient"):
        lw.sqrt(sample((1, 1, 7), 0))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lw.abs, torch.abs),
        (lambda x: lw.maximum(x, x[0]), lambda x: torch.maximum(x, x[0])),
        (lambda x: lw.minimum(x[0], x), lambda x: torch.minimum(x[0], x)),
        (lambda x: lw.clip(x, 0, 2), lambda x: torch.clamp(x, 0, 2)),
        (lambda x: lw.clip(x, 2, 1), lambda x: torch.clamp(x, 2, 1)),
        (partial(lw.max, axis=1), partial(torch.amax, dim=1)),
        (partial(lw.prod, axis=1), partial(torch.prod, dim=1)),
        (partial(lw.std, axis=1), partial(torch.std, dim=1, correction=0)),
        (partial(lw.mean, dtype="float64"), partial(torch.mean, dtype=torch.float64)),
    ],
)
def test_ties_zeros_and_narrow_dtypes_go_as_in_pytorch(ours, theirs, dtype):
    data = torch.tensor([[2, 2, 0, -1], [0, 0, 3, -1], [1, 1, 1, 1]], dtype=dtype)
    x, exact = data.clone().requires_grad_(), data.double().requires_grad_()
    ours(x).sum().backward()
    theirs(exact).sum().backward()
    torch.testing.assert_close(x.grad, exact.grad.to(dtype))


def test_gradients_keep_the_accuracy_promise():
    table = torch.zeros(2, dtype=torch.bfloat16, requires_grad=True)
    lw.gather(table, torch.zeros(4096, dtype=torch.int64)).sum().backward()
    assert table.grad.tolist() == [4096, 0]
    x = torch.tensor([2.0**23, 2.0**23 + 1], requires_grad=True)
    lw.var(x).backward()
    assert x.grad.tolist() == [-0.5, 0.5]


def test_a_half_float_quotient_that_overflows_still_has_its_gradient():
    x = torch.tensor([60_000.0], dtype=torch.float16, requires_grad=True)
    y = torch.tensor([0.5], dtype=torch.float16, requires_grad=True)
    lw.divide(x, y).backward(torch.tensor([2.0**-6], dtype=torch.float16))
    assert y.grad.item() == -3750


def test_a_windows_gradient_survives_a_large_mean():
    offsets = np.array([0, 3, 9, 0, 6, 3]) / 2**17
    x, exact = (torch.tensor(offsets + mean, requires_grad=True) for mean in (1e9, 0))
    lw.rolling(x, 3, "std")[2:].sum().backward()
    exact.unfold(0, 3, 1).std(1, correction=0).sum().backward()
    torch.testing.assert_close(x.grad, exact.grad, rtol=1e-12, atol=1e-12)


def test_an_unused_group_of_one_has_no_gradient():
    x = sample((3,), 0)
    lw.segment_reduce(x, [0, 1, 1], reduce="std", ddof=1)[1].backward()
    assert x.grad[0] == 0


def test_unique_counts_narrow_places():
    assert lw.unique(jax.numpy.array([1.0, 1, 2]), return_counts=True)[1].tolist() == [2, 1]

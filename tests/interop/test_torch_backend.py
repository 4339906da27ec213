"""Whole programs under `torch.compile(backend="lanewise")`, beside eager PyTorch."""

import copy
import os
import random
import subprocess
import sys

import pytest
from compiling import compiled, our_ops, tensors_in, torch, with_gradients

import lanewise as lw

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
nn, F, close = torch.nn, torch.nn.functional, torch.testing.assert_close


def assert_same(model, *batches, ops=(), tolerance=1e-5, **options):
    """In results, gradients, buffers and the random numbers drawn."""
    twin = copy.deepcopy(model)
    fast, outcomes = compiled(twin, **options), []
    with our_ops() as ran:
        for call, own in (model, model), (fast, twin):
            state = [*own.parameters(), *own.buffers()] if isinstance(own, nn.Module) else []
            torch.manual_seed(0)
            for batch in copy.deepcopy(batches):
                found = with_gradients(lambda: call(*batch), [*state, *tensors_in(batch)])  # noqa: B023
                outcomes.append((found, [x.clone() for x in tensors_in((state, batch))]))
            outcomes.append(torch.rand(1))
    half = len(outcomes) // 2
    close(outcomes[half:], outcomes[:half], rtol=tolerance, atol=tolerance, equal_nan=True)
    assert ran and set(ops) <= ran


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def graph(nodes):
    return leaf(nodes, 8), torch.randint(nodes, (2, 5 * nodes + 3))


@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "GAT", "GIN"])
def test_pytorch_geometrics_networks_on_changing_graphs(name):
    options = {"GAT": {"heads": 2}, "GraphSAGE": {"aggr": "max"}}.get(name, {})
    model = getattr(pytest.importorskip("torch_geometric").nn, name)(8, 16, 1, **options)
    ops = {"index_select", "index_add"}
    assert_same(model, graph(30), graph(41), graph(900), ops=ops, tolerance=1e-3, dynamic=True)


def test_a_transformer_trains_with_dropout_and_infers():
    transformers = pytest.importorskip("transformers")
    sizes = {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 99}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    words = torch.randint(99, (3, 10))

    class Loss(nn.ModuleList):
        def forward(self, words):
            return self[0](words, labels=words).loss

    assert_same(Loss([model]), [words], ops={"native_layer_norm_backward", "nll_loss_forward"})
    with torch.inference_mode(), our_ops() as ran:
        close(compiled(model.eval())(words).logits, model(words).logits)
    assert "native_layer_norm" in ran


@pytest.mark.parametrize("width", [1, 6])
def test_channels_last_and_running_statistics(width):
    layers = nn.Conv2d(3, width, 1), nn.BatchNorm2d(width), nn.SiLU(), nn.Conv2d(width, 4, 3)
    model = nn.Sequential(*layers, nn.GroupNorm(2, 4)).to(memory_format=torch.channels_last)
    batch = [torch.randn(2, 3, 5, 5).contiguous(memory_format=torch.channels_last)]
    assert_same(model, batch, batch, ops={"native_batch_norm_backward"}, tolerance=1e-3)


def test_an_axis_of_one_element_keeps_pytorchs_stride():
    x = torch.randn(2, 5, 5, 1).permute(0, 3, 1, 2)
    assert compiled(lambda x: x.clone())(x).stride() == x.clone().stride() == (25, 1, 5, 1)


def test_autocast():
    class Model(nn.Sequential):
        def forward(self, x, classes):
            with torch.autocast("cpu", torch.bfloat16):
                logits = super().forward(x)
                return logits, F.cross_entropy(logits, classes)

    model = Model(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 4))
    assert_same(model, [leaf(9, 8), torch.randint(4, (9,))], ops={"_to_copy"}, tolerance=0.03)


def test_writes_to_inputs_come_after_their_reads():
    def step(weight, state, cache, place):
        old = state * 2
        state.mul_(0.5).add_(1)
        cache[1:3] += state[:2]
        cache[place] = state[0]
        return old * weight * state, cache[0], state

    batch = leaf(4), torch.randn(4), torch.zeros(5), torch.tensor([4])
    assert_same(step, batch, ops={"slice_scatter", "index_put"})


def test_an_input_that_needs_a_gradient_is_written():
    def square(x, weight):
        doubled = x + 1
        return x.mul_(3) * weight * doubled

    x, weight, fast = leaf(9), leaf(9), compiled(square)
    found = [with_gradients(lambda: f(x + 0, weight), [x, weight]) for f in (fast, square)]  # noqa: B023
    close(*found)


@pytest.mark.parametrize("move", [lambda h, i: h.index_select(0, i), lambda h, _: h[:, :].flip(0)])
def test_a_table_may_be_overwritten_before_the_backward_pass(move):
    table, index = torch.randn(4, 30), torch.randint(4, (500,))
    rows = move(table, index)
    weight = leaf(*rows.shape)
    result = compiled(lambda: (move(table, index) * weight).sum())()
    table.add_(1)
    result.backward()
    close(weight.grad, rows)


@pytest.mark.parametrize("step", [torch.exp, lambda x: x.log_softmax(1)])
def test_an_input_that_eager_does_not_keep_may_be_overwritten(step):
    def function(x):
        return (step(x) * 3).sum()

    x = leaf(40, 300)
    (wanted,) = torch.autograd.grad(function(x), x)
    with our_ops() as ran:
        result = compiled(function)(x)
        x.data.mul_(2)
        close(torch.autograd.grad(result, x)[0], wanted, rtol=1e-4, atol=1e-4)
    assert "exp" in ran


def test_dropout_draws_the_same_masks_in_any_layout():
    assert_same(lambda x: (F.dropout(x, 0.3), F.dropout(x.T, 0.3)), [leaf(6, 8)], ops={"mul"})


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_numbers_are_rounded_where_pytorch_rounds_them(dtype):
    def function(x, *numbers):
        pairs = [(x, n) for n in (0.1, 257.0, 7e4, *numbers)] + [(n, x) for n in numbers]
        return [(a + b, a - b, b - a, a * b, a / b) for a, b in pairs]

    args = torch.tensor([0.1, 0, 0.5, -6e4, 1e-3], dtype=dtype), *torch.tensor([0.1, 1e5])
    assert_same(function, args, ops={"add", "sub", "mul", "div"}, tolerance=0)


def test_a_bound_that_overflows_is_pytorchs_error():
    for function in lambda x: x.clamp(min=-1e9), lambda x: x.add(x, alpha=1e6):
        with pytest.raises(RuntimeError, match="overflow"):
            compiled(function)(torch.ones(3).half())


def test_a_first_call_in_a_level_of_the_forward_mode():
    with torch.autograd.forward_ad.dual_level():
        assert_same(lambda x: (x * 2).sin(), [torch.rand(3)])


def test_an_optimiser():
    found = []
    for wrap in compiled, lambda step: step:
        weight = nn.Parameter(torch.arange(40.0))
        optimiser = torch.optim.AdamW([weight], 0.1)
        step = wrap(optimiser.step)
        with our_ops() as ran:
            for _ in range(3):
                weight.grad = weight.detach().cos()
                step()
        found.append(weight)
        assert bool(ran) == (wrap is compiled)
    close(*found)


def test_sizes_and_numbers_vary_without_compiling_again():
    def function(x, index, scale):
        rows = torch.cat([x[index], x])
        return rows.new_zeros(len(rows) + 1, 1), rows.softmax(0) * scale / len(rows)

    fast = compiled(function, dynamic=True)
    fast(leaf(5, 3), torch.randint(5, (7,)), 0.5)
    with torch.compiler.set_stance("fail_on_recompile"), our_ops() as ran:
        for rows in 2, 15, 16, 17, 255, 257, 5000:
            args = leaf(rows, 3), torch.randint(-rows, rows, (2 * rows + 1,)), rows / 7
            close(*(with_gradients(lambda: f(*args), args[:1]) for f in (fast, function)))  # noqa: B023
    assert {"index", "index_put", "_softmax"} <= ran


def test_sizes_that_depend_on_values():
    def function(x):
        kept = x[x[:, 0] > 0]
        return torch.cat([kept.exp(), x]).sum(0), kept.mean(0), kept.log_softmax(0)

    batches = [[torch.full((6, 2), -1.0).index_fill(0, torch.arange(n), 1)] for n in (3, 0, 1)]
    assert_same(function, *batches, ops={"exp", "mean"}, fullgraph=True)


def test_checkpoints_and_our_own_ops():
    def inner(x):
        return F.dropout(x.sin(), 0.5).exp()

    def function(x):
        return lw.sum(torch.utils.checkpoint.checkpoint(inner, x, use_reentrant=False) * x, 0) + 1

    assert_same(function, [leaf(5, 4)], ops={"sin"})


def test_beside_a_checkpoint_an_input_may_be_overwritten_as_in_eager_pytorch():
    def function(x, weight):
        scaled = (x.t() * 2).sin() * weight
        return torch.utils.checkpoint.checkpoint(torch.cos, scaled, use_reentrant=False).sum()

    gradients = []
    for each in function, compiled(function):
        x, weight = torch.arange(20.0).reshape(5, 4), torch.ones(4, 5, requires_grad=True)
        loss = each(x, weight)
        x.data.zero_()
        gradients += torch.autograd.grad(loss, weight)
    torch.testing.assert_close(*gradients)


BAD = {
    "index_select": lambda x, i: x.index_select(0, i),
    "embedding": lambda x, i: F.embedding(i, x),
    "gather": lambda x, i: x.gather(1, i.expand(3, 2)),
    "index_add": lambda x, i: x.index_add(0, i, x[:2]),
    "scatter": lambda x, i: x.scatter(1, i.expand(3, 2), 1.0),
    "scatter_reduce": lambda x, i: x.scatter_reduce(0, i[:, None].expand(2, 3), x, "amax"),
    "nll_loss": lambda x, i: F.cross_entropy(x[:2], i),
    "index": lambda x, i: x[i * 4],
    "div": lambda x, i: 5 // ((i + 1) % 4),
    "binary_cross_entropy": lambda x, i: F.binary_cross_entropy(i.float(), x[0, :2]),
}


@pytest.mark.parametrize("function", BAD.values(), ids=BAD)
def test_a_bad_value_raises_pytorchs_own_error(function):
    x, fast = torch.rand(3, 3), compiled(function)
    for index in torch.tensor([0, 3]), torch.tensor([0, -1]):
        with pytest.raises((IndexError, RuntimeError)) as wanted:
            function(x, index)
        with pytest.raises(wanted.type) as given:
            fast(x, index)
        assert str(given.value) == str(wanted.value)
    with our_ops() as ran:
        close(fast(x, torch.tensor([0, 0])), function(x, torch.tensor([0, 0])))
    assert ran


def test_pytorch_decides_where_it_promises_nothing():
    def function(x):
        return x.topk(20).indices, x.to(torch.uint8)

    x = torch.tensor([1.0, -1, 300, torch.nan]).repeat(20)
    close(compiled(function)(x), function(x))


def test_gathered_rows_are_never_stored_or_kept():
    def passing(h, weight, source, target):
        messages = h.index_select(0, source) * weight
        return h.new_zeros(h.shape).scatter_add(0, target[:, None].expand_as(messages), messages)

    args, kept = (leaf(500, 64), leaf(20_000, 1), *torch.randint(500, (2, 20_000))), []
    fast = compiled(passing)
    fast(*args)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        fast(*args)
    assert kept and max(x.untyped_storage().nbytes() for x in kept) <= 2 * 8 * 20_000
    explained = lw.explain(fast, *args)
    assert "scatter_add: " in explained.strategy and explained.scratch < 64 * 20_000


def test_scatters_keep_their_bits_on_any_threads():
    def function(x, index):
        return x.new_zeros(50, 3).index_put((index,), x, accumulate=True)[index].square().sum()

    x, index, found = leaf(200_000, 3), torch.randint(50, (200_000,)), []
    fast, threads = compiled(function), torch.get_num_threads()
    try:
        for count in 1, 2, 3, 2:
            torch.set_num_threads(count)
            found.append(with_gradients(lambda: fast(x, index), [x]))
    finally:
        torch.set_num_threads(threads)
    close(found[1:], found[:-1], rtol=0, atol=0)


STEPS = [
    *("{a} + {b}", "{a} * {b}", "({a}).tanh()", "{a} @ {b} / 6", "({a}).T", "({a}).flip(1)"),
    *("{a} - {b}.mean(0)", "{a}[i]", "{a}.softmax(0)", "{a}.log_softmax(1)", "{a}.cumsum(1) / 6"),
    *("{a}.index_add(1, i, {b})", "{a}.T.reshape(-1).view_as({b})", "{a}[:1].expand_as({b})"),
    *("torch.cat([{a}[2:], {b}[:2]])", "torch.where({a} > 0.1, {a}, {b})", "{a}.clone().add_({b})"),
    *("torch.layer_norm({a}, [len(i)], eps=0.1)", "torch.erfinv({a}.sin() / 2)", "{a}.detach()"),
    *("{a}.gather(0, i[:, None].expand_as({b}))", "{a}.sort(0).values"),
]


def test_random_programs(soak):
    """They mix views, maps and passes with PyTorch's ops, so that values cross many regions."""
    for seed in range(400 if soak else 5):
        chance, lines = random.Random(seed), ["def program(v0, v1, i):"]
        count = 150 if seed == 1 else 25
        for n in range(2, count):
            a, b = (f"v{max(0, n - 1 - int(chance.expovariate(0.3)))}" for _ in "ab")
            lines.append(f"    v{n} = {chance.choice(STEPS).format(a=a, b=b)}")
        results = {count - 1, *chance.sample(range(2, count), 3)}
        lines.append(f"    return {', '.join(f'v{n}' for n in results)}")
        exec("\n".join(lines), names := {"torch": torch})
        torch.manual_seed(seed)
        batches = [
            [*(torch.randn(n, n).double().requires_grad_() for _ in "ab"), torch.randint(n, (n,))]
            for n in ((6, 35) if seed % 2 == 0 else (6,))
        ]
        assert_same(names["program"], *batches, tolerance=1e-6, dynamic=len(batches) > 1)


def test_it_is_found_with_no_import_and_needs_no_compiler(tmp_path):
    code = """
import torch
norm = torch.compile(torch.nn.LayerNorm(8), backend="lanewise")
with torch.profiler.profile() as profile:
    norm(torch.rand(3, 8)).sum().backward()
print(*(each.name for each in profile.events()))
"""
    bare = {**os.environ, "PATH": "", "CXX": "missing", "LANEWISE_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=bare, cwd=tmp_path, capture_output=True, text=True)
    assert "lanewise::native_layer_norm_backward" in done.stdout, done.stderr


def test_the_decorators_point_here():
    def function(x):
        return F.gelu(x)

    with pytest.raises(lw.TracingError, match='backend="lanewise"'):
        lw.fuse(function)(torch.ones(3))
    assert 'backend="lanewise"' in lw.explain(lw.accelerate(function), torch.ones(3)).strategy

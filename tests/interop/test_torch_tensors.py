"""PyTorch: lazy tensors, transforms, the compiler, data loaders and training."""

import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from framework_libraries import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import lanewise as lw
from lanewise.runtime import dispatch

pytestmark = pytest.mark.frameworks


def test_lazy_negation_and_zeros_are_resolved():
    z = torch.tensor([1 + 2j, 3 + 4j])
    negated = z.conj().imag
    assert [lw.sum(x).item() for x in (z.imag, negated, z.imag)] == [6, -6, 6]
    assert lw.asarray(negated).numpy().tolist() == [-2, -4]
    with pytest.raises(lw.InvalidArgumentError, match="negated"):
        lw.copy(torch.ones(2), out=negated)
    assert [lw.sum(x).item() for x in (torch.ones(3), torch._efficientzerotensor(3))] == [3, 0]


def test_results_are_ordinary_tensors():
    x = torch.nn.Parameter(torch.ones(2), requires_grad=False)
    with torch.device("meta"):
        result = lw.flip(x)
    assert type(result) is torch.Tensor and result.is_cpu and result._base is None
    assert result.resize_(100).shape == x.resize_(100).shape
    with torch.inference_mode():
        assert lw.increment(lw.sum(torch.ones(2))).item() == 3


def test_a_view_of_a_leaf_is_not_written():
    x = torch.ones(2, requires_grad=True)
    lw.increment((x * 1)[:1])
    with pytest.raises(lw.InvalidArgumentError, match="leaf"):
        lw.increment(x[:1])


def freed(offset=0):
    x = torch.ones(offset + 4)[offset:].view(2, 2)
    x.untyped_storage().resize_(0)
    return x


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda x: lw.sum(x.to("meta")), "meta"),
        (lambda x: lw.sum(x.to_sparse()), "sparse"),
        (lambda x: lw.sum(x.to_mkldnn()), "mkldnn"),
        (lambda x: lw.sum(torch.nested.nested_tensor([x, x])), "nested"),
        (lambda x: lw.sum(torch.masked.masked_tensor(x, x > 0)), "MaskedTensor"),
        (lambda x: lw.sum(x.to(torch.float8_e5m2)), "float8"),
        (lambda x: lw.sum(freed()), "without storage"),
        (lambda x: lw.sum(freed(1)), "without storage"),
        (lambda x: lw.copy(x, out=freed(1 << 20)), "without storage"),
        (lambda x: torch.autograd.functional.jacobian(lw.flip, x, vectorize=True), "vmap"),
        (torch.func.grad(lw.asarray), "cannot be shared|would be lost"),
        (lambda x: torch.jit.trace(lambda x: lw.sum(x), x), "traced"),
    ],
)
def test_what_our_kernels_cannot_serve_is_refused_even_when_cached(use, words):
    x = torch.ones(2, 2)
    assert lw.sum(x) == lw.copy(x, out=x.clone()).sum() == 4
    with pytest.raises(lw.Error, match=words):
        use(x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_cached_call_does_not_hide_from_a_tangent_or_a_tracer():
    x = torch.ones(2, 2)
    assert lw.sum(x) == 4
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(lw.sum(forward_ad.make_dual(x, x * 2))).tangent == 8
    assert make_fx(lambda x: lw.sum(x))(x)(x * 3) == 12


def test_activation_checkpoints():
    from torch.utils.checkpoint import checkpoint

    x = torch.tensor([1.0, 2.0], requires_grad=True)
    checkpoint(lambda x: lw.prod(x * 2), x, use_reentrant=False).backward()
    assert x.grad.tolist() == [8, 4]


@pytest.mark.parametrize("first", ["tensor", "array"])
def test_torch_compile_gives_right_results_from_the_first_call(first):
    script = f"""
import numpy as np, torch, lanewise as lw
squares = lw.fuse(lambda x: lw.sum(x * x, axis=0))
def step(x):
    counter = torch.zeros(1)
    lw.increment(counter, 2)
    return (lw.flip(x * 2, 0) + squares(x)).sum(0) * counter
def twin(x): return ((x * 2).flip(0) + (x * x).sum(0)).sum(0) * 2
def on_numpy():
    total = torch.compile(lambda x: lw.sum(lw.flip(x + 1)) * 2, backend="aot_eager")
    assert [total(np.arange(n)) for n in (3, 4, 4)] == [12, 20, 20]
if "{first}" == "array": on_numpy()
compiled = torch.compile(step, backend="aot_eager")
for rows in 3, 3, 5, 6:
    x = torch.rand(rows, 2, requires_grad=True)
    torch.testing.assert_close(compiled(x), twin(x))
    torch.testing.assert_close(*(torch.autograd.grad(f(x).sum(), x) for f in (compiled, twin)))
on_numpy()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr


@pytest.mark.filterwarnings("ignore:os.fork")  # from JAX, which these workers do not use
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers_after_threaded_work(method, set_threads):
    set_threads(2)
    batches = [torch.full((1 << 20,), float(number)) for number in range(4)]
    assert lw.sum(batches[1]) == 1 << 20
    loader = torch.utils.data.DataLoader(
        batches, None, num_workers=2, collate_fn=lw.sum, multiprocessing_context=method, timeout=120
    )
    assert [total.item() for total in loader] == [number << 20 for number in range(4)]


def threads_here(_batch):
    before = lw.get_num_threads()
    lw.set_num_threads(3)
    return before, lw.get_num_threads()


@pytest.mark.filterwarnings("ignore:os.fork")
def test_a_data_loader_worker_has_one_thread_until_it_asks_for_more(set_threads, monkeypatch):
    monkeypatch.delenv("LANEWISE_NUM_THREADS", raising=False)
    set_threads(2)
    loader = torch.utils.data.DataLoader([0], None, num_workers=1, collate_fn=threads_here)
    assert (list(loader), lw.get_num_threads()) == ([(1, 3)], 2)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[-1], lambda x: x[:, 1]])
def test_a_shrunk_storage_is_refused(view):
    whole = torch.ones(50, 4)
    x = view(whole)
    assert lw.sum(x) == x.numel()
    whole.untyped_storage().resize_(4 * 197)
    for call in lw.sum, lw.asarray, lambda x: lw.negative(torch.ones(x.shape), out=x):
        with pytest.raises(lw.InvalidTypeError, match="shrunk"):
            call(x)


def train(pool):
    """A bag-of-words classifier with one hot word. Gives its losses and its embedding table."""
    rng = np.random.default_rng(0)
    words = torch.tensor(np.minimum(rng.zipf(1.3, 40_000), 500) - 1)
    bags = torch.tensor(rng.permutation(40_000) % 2_000)
    table = torch.tensor(rng.normal(size=(500, 32)), dtype=torch.float32, requires_grad=True)
    targets = torch.zeros(2_000, 32).index_add(0, bags, table.detach().flip(0)[words]) / 20
    losses = []
    for _ in range(20):
        loss = pool(table, words, bags, targets)
        (gradient,) = torch.autograd.grad(loss, table)
        table.data -= 100 * gradient
        losses.append(loss.item())
    return losses, table.detach()


def plain_loss(table, words, bags, targets):
    pooled = torch.zeros_like(targets).index_add(0, bags, table[words]) / 20
    return ((pooled - targets) ** 2).mean()


def our_loss(table, words, bags, targets):
    pooled = lw.segment_reduce(lw.gather(table, words), bags, len(targets), "mean")
    return lw.mean((pooled - targets) ** 2)


@pytest.mark.parametrize("loss", [our_loss, lw.fuse(our_loss)], ids=["eager", "fused"])
def test_an_embedding_model_trains_like_its_twin_and_repeats_its_bits(loss, set_threads):
    runs = []
    for threads in 1, 2:
        set_threads(threads)
        runs.append(train(loss))
    (losses, table), (other_losses, other_table) = runs
    assert losses == other_losses and torch.equal(table, other_table)
    assert losses[-1] < losses[0] / 3
    assert losses == pytest.approx(train(plain_loss)[0], rel=1e-4)


def test_a_backward_pass_on_new_sizes_is_right_and_seldom_planned():
    step = lw.fuse(lambda h, src, dst: lw.segment_reduce(lw.gather(h, src), dst, len(h), "mean"))
    rng = np.random.default_rng(0)
    with mock.patch.object(dispatch, "plan_call", wraps=dispatch.plan_call) as plan_call:
        for nodes, more in rng.integers(300, 700, (200, 2)).tolist():
            h, weights = torch.tensor(rng.random((2, nodes, 16)))
            dst = torch.tensor(rng.permutation(nodes + more) % nodes)
            src = torch.tensor(rng.integers(nodes, size=nodes + more))
            h.requires_grad_()
            twin = torch.zeros_like(h).index_add(0, dst, h[src]) / torch.bincount(dst)[:, None]
            ours, theirs = (torch.autograd.grad(y, h, weights) for y in (step(h, src, dst), twin))
            torch.testing.assert_close(ours, theirs)
    assert 2 <= plan_call.call_count <= 24

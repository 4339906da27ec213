"""Our calls as PyTorch operators: compiled, exported, transformed and profiled."""

import collections
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from framework_libraries import torch
from functorch.compile import make_boxed_func
from op_families import FAMILIES, arguments, families, message_pass
from test_gradient_rules import CASES, sample
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

import lanewise as lw

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
FORMAT_1 = Path(__file__).parents[1] / "data" / "exported_format_1.pt2"


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def tensors(rows=6, seed=0):
    x, y, index = map(torch.tensor, arguments(rows, seed))
    return x.requires_grad_(), y.requires_grad_(), index


def with_gradients(function, x, y, index):
    result = function(x, y, index)
    return result, torch.autograd.grad(result.square().sum(), (x, y), materialize_grads=True)


def run(script):
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y, index):
        return self.function(x, y, index)


def exported(function):
    rows = {0: torch.export.Dim("rows", min=4)}
    return torch.export.export(Model(function), tensors(), dynamic_shapes=[rows] * 3)


@families
def test_one_whole_graph_serves_every_size(function):
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
    for rows in 6, 9, 70, 5000:
        args = tensors(rows)
        ours, eager = with_gradients(compiled, *args), with_gradients(function, *args)
        torch.testing.assert_close(ours, eager, rtol=1e-12, atol=1e-12)
    assert backend.frame_count == 1


@families
def test_an_exported_program_serves_every_size(function):
    program = exported(function).module()
    for args in tensors(4), tensors(300):
        torch.testing.assert_close(with_gradients(program, *args), with_gradients(function, *args))


@families
def test_opcheck(function):
    checked = []

    class Checker(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            if getattr(target, "namespace", None) == "lanewise" and not checked:
                arrays = [x.detach().requires_grad_(x.is_floating_point()) for x in args[0]]
                checked.append(
                    torch.library.opcheck(target, (arrays, *map(list, args[1:4]), args[4]))
                )
            return super().call_function(target, args, kwargs)

    Checker(make_fx(function)(*tensors())).run(*tensors())
    assert set(checked[0].values()) == {"SUCCESS"}


@families
def test_vmap_gives_each_example_its_own_bits_and_gradient(function):
    examples = [tensors(seed=seed) for seed in range(3)]
    x, _, index = (torch.stack(each).detach() for each in zip(*examples, strict=True))
    y = examples[0][1].detach()

    def loss(*args):
        return (result := function(*args)).square().sum(), result

    each = torch.func.grad(loss, has_aux=True)
    gradients, results = torch.vmap(each, (2, None, 0))(x.permute(1, 2, 0), y, index)
    for at, (own, _, labels) in enumerate(examples):
        result, (gradient, _) = with_gradients(function, own, examples[0][1], labels)
        assert torch.equal(results[at], result)
        torch.testing.assert_close(gradients[at], gradient)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_both_modes_of_torch_func_agree_with_autograd(case):
    _, own, *shapes = case

    def function(*args):
        results = found if isinstance(found := own(*args), tuple) else [found]
        return torch.cat([each.flatten() for each in results if each.is_floating_point()])

    inputs = tuple(sample(shape, seed) for seed, shape in enumerate(shapes))
    result, pull = torch.func.vjp(function, *inputs)
    seed = sample(result.shape, 9).detach()
    wanted = torch.autograd.grad(function(*inputs), inputs, seed, materialize_grads=True)
    torch.testing.assert_close(pull(seed), wanted)
    tangent = torch.func.jvp(function, inputs, inputs)[1]
    along = sum((g * x).sum() for g, x in zip(wanted, inputs, strict=True))
    torch.testing.assert_close((tangent * seed).sum(), along)


def test_a_hessian_and_an_empty_batch():
    x = torch.rand(4, dtype=torch.float64)
    wanted = torch.func.hessian(lambda x: x.logsumexp(0))(x)
    torch.testing.assert_close(torch.func.hessian(lw.logsumexp)(x), wanted)
    assert torch.vmap(lambda x: lw.sum(x, 0))(torch.ones(0, 2, 3)).shape == (0, 3)


def test_inductor_compiles_a_fused_function_itself():
    compiled = torch.compile(message_pass, fullgraph=True)
    for rows in 6, 11:
        x, y, index = (each.detach() for each in tensors(rows))
        assert torch.equal(compiled(x, y, index, 2.0), message_pass(x, y, index, 2.0))
    with pytest.raises(lw.OutOfRangeError, match="index 11 at"):
        compiled(x, y, index * 0 + 11, 2.0)


def test_a_size_that_changes_a_shape_or_a_branch_is_guarded():
    @lw.fuse
    def head(x):
        return x[:10] * (2 if len(x) > 20 else 3) + 1 / len(x) + np.sqrt(x.shape[0])

    first = lw.fuse(lambda x: x[:10] * len(x[5:]))
    for function in head, first:
        compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
        for n in 30, 15, 7, 3, 40:
            assert torch.equal(compiled(x := torch.rand(n)), function(x))


def test_shapes_that_depend_on_values_stay_in_the_graph():
    def function(x, y, index):
        return (
            lw.segment_reduce(x, index) * 2,
            lw.masked_select(x, x > y),
            *lw.nonzero(index),
            lw.segment_softmax(x, index),
            lw.bincount(index, minlength=9),
            lw.allclose(x, y),
        )

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    for args in tensors(), tensors(seed=1):
        torch.testing.assert_close(compiled(*args), function(*args))


def test_results_keep_their_containers():
    Pair = collections.namedtuple("Pair", "low high")
    ends = lw.fuse(lambda x, n: {"ends": Pair(lw.min(x), [lw.max(x), None]), "n": (n, len(x))})
    compiled = torch.compile(lambda x: [ends(x, 1), ends(-x, 2.5)], fullgraph=True, backend="eager")
    for x in torch.rand(3), torch.rand(4), torch.rand(5):
        assert compiled(x) == [ends(x, 1), ends(-x, 2.5)] and type(compiled(x)[0]["ends"]) is Pair


def compiled(function, **options):
    return torch.compile(function, backend="aot_eager", **options)


def test_a_function_that_can_tell_a_symbol_from_an_int_gets_ints():
    scaled = lw.fuse(lambda x, k: (x * k if isinstance(k, int) else x * 0, f"n={len(x)}"))
    function = compiled(lambda x, k: scaled(x, k))
    for k in 2, 3, 4:
        result, text = function(torch.ones(k), k)
        assert (result.tolist(), text) == ([k] * k, f"n={k}")


def test_a_captured_tensor_that_comes_to_need_a_gradient_gets_it():
    w, x = torch.nn.Parameter(torch.ones(3), requires_grad=False), torch.ones(3, requires_grad=True)
    weighted = lw.fuse(lambda x: x * w)
    function = compiled(lambda x: weighted(x).sum())
    function(x).backward()
    w.requires_grad_()
    function(x).backward()
    assert w.grad.tolist() == [1, 1, 1]


def test_layouts_and_what_is_kept_for_gradients_are_an_eager_calls():
    held = lw.fuse(lambda x, w: x * lw.stop_gradient(w))

    def function(x, w, index):
        h = x * 2
        h += lw.gather(h, index)
        return held(h, w), lw.stop_gradient(x), lw.exp(x.t())

    x, w, index = tensors()
    ours, eager = compiled(function, fullgraph=True)(x, w, index), function(x, w, index)
    assert [(y.stride(), y.requires_grad) for y in ours] == [
        (y.stride(), y.requires_grad) for y in eager
    ]
    ours[0].sum().backward()
    assert w.grad is None and torch.allclose(x.grad, *torch.autograd.grad(eager[0].sum(), x))


def test_an_exported_program_refuses_the_forward_mode():
    x, y, index = tensors()
    program = exported(FAMILIES["function"]).module()
    with pytest.raises(NotImplementedError, match="tangent"):
        torch.func.jvp(lambda x: program(x, y, index), (x,), (x,))
    assert torch.equal(torch.func.functionalize(lw.sin)(x.detach()), lw.sin(x))


def test_writes_and_captured_tensors_stay_in_the_graph():
    offset = torch.arange(3.0)
    shifted = lw.fuse(lambda x: x - offset)

    def function(x, total, count):
        lw.increment(count)
        return lw.add(total, shifted(x), out=total) * 2

    total, count = torch.ones(3), torch.zeros(1)
    result = torch.compile(function, fullgraph=True, backend="aot_eager")(offset * 2, total, count)
    assert (result.tolist(), total.tolist(), count.item()) == ([2, 4, 6], [1, 2, 3], 1)


def test_what_no_graph_can_hold_runs_as_usual():
    weight = torch.ones(3, requires_grad=True)
    weighted = lw.fuse(lambda x: x * weight)

    def function(x):
        counts = lw.histogram(x.detach() * 2, 2)[0] + lw.sum(np.ones(2, int))
        return weighted(x).sum() * counts.sum() + lw.asarray(x.detach()).size

    result = torch.compile(function, backend="aot_eager")(torch.arange(3.0))
    assert result == 24 and torch.autograd.grad(result, weight)[0].tolist() == [0, 7, 14]
    with pytest.raises(lw.InvalidArgumentError, match="axis 4"):
        torch.compile(lambda x: lw.sum(x * 2, 4), backend="aot_eager")(weight)


def test_the_profiler_has_our_names():
    x, y, index = tensors()
    program = exported(FAMILIES["group"]).module()
    for _ in range(2):
        lw.flip(x.detach())
        with torch.profiler.profile() as profile:
            lw.flip(x.detach())
            message_pass(x, y, index, 1.0).sum().backward()
            program(x, y, index)
        names = [each.name[10:] for each in profile.events() if each.name.startswith("lanewise::")]
        assert names == ["flip", "message_pass", "message_pass backward", "segment_reduce"]


def waiting_in(function, *args):
    """For each of our operators in the compiled graphs, whether it is kept out of CUDA graphs."""
    found = []

    def look(graph, _inputs):
        ours = [node.target for node in graph.graph.nodes if "lanewise" in str(node.target)]
        found.extend(torch.Tag.cudagraph_unsafe in each.tags for each in ours)
        return make_boxed_func(graph)

    compiled = torch.compile(function, fullgraph=True, backend=aot_autograd(fw_compiler=look))
    compiled(*args).sum().backward()
    return found


@pytest.mark.parametrize(
    ("function", "forward", "backward"),
    [
        (lambda x, index: lw.sum(x, 0), False, False),
        (lw.fuse(lambda x, index: lw.sum(x * x * 0.5, 0)), False, False),
        (lambda x, index: lw.gather(x, index), True, True),
        (lambda x, index: lw.segment_reduce(x, index, 9), True, True),
        (lw.fuse(lambda x, index: lw.gather(x, index) * 2), True, True),
        (lambda x, index: lw.sum(x, 0, exact=True), True, False),
        (lambda x, index: lw.multiply(x, [2.0]), True, True),
        (lambda x, index: lw.sort(x, axis=0), False, True),
    ],
    ids=["sum", "fused", "gather", "groups", "fused gather", "exact", "list", "sort"],
)
def test_just_the_calls_that_wait_are_kept_out_of_cuda_graphs(function, forward, backward):
    x, _, index = tensors()
    assert waiting_in(function, x, index) == [forward, backward]


def everything(x, y, index):
    return [function(x, y, index) for function in FAMILIES.values()]


@pytest.mark.parametrize("saved", ["now", "in format 1"])
def test_a_saved_program_loads_in_a_new_process(saved, tmp_path):
    path = FORMAT_1
    if saved == "now":
        torch.export.save(exported(everything), path := tmp_path / "model.pt2")
    args = [each.detach() for each in tensors(9)]
    torch.save((args, everything(*args)), tmp_path / "io.pt")
    run(f"""
import torch, lanewise.torch
args, wanted = torch.load({str(tmp_path / "io.pt")!r})
torch.testing.assert_close(torch.export.load({str(path)!r}).module()(*args), wanted)
""")


@pytest.mark.parametrize("imports", ["lanewise as lw, torch", "torch._dynamo, lanewise as lw"])
def test_the_first_call_may_be_a_compiled_one(imports):
    run(f"""
import {imports}
f = torch.compile(lambda x: lw.sum(x * 2), fullgraph=True, backend="eager")
assert f(torch.ones(3)) == 6
""")


def test_without_private_hooks_the_results_are_the_same():
    run("""
import torch, lanewise as lw
from unittest import mock
with mock.patch.dict(vars(torch._C)), mock.patch.dict(vars(torch._C._dynamo.guards)):
    del torch._C._is_tracing, torch._C._len_torch_dispatch_stack
    del torch.Tensor.__dlpack_c_exchange_api__
    del torch._C._dynamo.guards._empty_strided_cpu
    import lanewise.interop.torch
x = torch.ones(3, requires_grad=True)
total = lw.sum(lw.fuse(lambda x: x * x)(x))
total.backward()
assert total == 3 and x.grad.tolist() == [2] * 3 and lw.increment(torch.ones(1)) == 2
""")


@pytest.mark.parametrize("early", [True, False])
def test_pytorchs_threads_give_our_bits_and_are_left_alone_after_a_fork(early):
    run(f"""
import os, torch
torch.set_num_threads(3)
x = torch.rand(1 << 22)
(x * 2).sum()
def check():
    import lanewise as lw
    totals = set()
    for threads in 1, 2, 5, 5:
        lw.set_num_threads(threads)
        totals |= {{lw.sum(x).item(), float(lw.sum(x.numpy()))}}
    assert len(totals) == 1
if {early}:
    check()
if not os.fork():
    check()
    os._exit(0)
assert os.wait()[1] == 0
""")

"""The back end's way to CUDA, as far as it goes with no GPU."""

from unittest import mock

import pytest
from compiling import Region, compiled, torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import lanewise as lw
from lanewise.interop.torch.compiler.partition import with_regions
from lanewise.runtime.call import lowered_as_it_is
from lanewise.targets.cuda.compile_only import compile_program

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
aten, F = torch.ops.aten, torch.nn.functional


@pytest.fixture(scope="module")
def calls():
    """Each region of a training step, with its arguments and results."""

    def loss(table, gain, source, target, classes):
        rows = F.gelu(F.layer_norm(F.embedding(source, table), [24], gain))
        peaks = table.scatter_reduce(0, target[:, None].expand_as(rows), rows, "amax")
        return F.cross_entropy(peaks.index_add(0, target, rows) @ table.T[:, :10], classes)

    def noting(region, *args, run=Region.run):
        found.append((region, [x.detach() for x in args], results := run(region, *args)))
        return results

    found, weights = [], [torch.randn(each, requires_grad=True) for each in ((300, 24), 24)]
    with mock.patch.object(Region, "run", noting):
        compiled(loss)(*weights, *torch.randint(300, (2, 2000)), torch.arange(300) % 10).backward()
    assert len(found) >= 4
    return found


@pytest.mark.xpu
def test_the_regions_run_as_a_gpus_kernels(calls):
    for region, args, results in calls:
        with lw.fallback(False):
            given = region.run(*(lw.asarray(x).to("xpu") for x in args))
        given = [torch.tensor(x.numpy()) for x in given]
        torch.testing.assert_close(given, list(results), rtol=1e-4, atol=1e-5)


@pytest.mark.nvrtc
def test_the_regions_compile_for_cuda(calls):
    for region, args, _ in calls:
        program = lowered_as_it_is(region, None, tuple(args)).scheduled()
        assert compile_program(program, "sm_90").kernels


def test_each_device_has_its_own_regions_and_pytorch_moves_data():
    def function(x, y, scale):
        moved = aten._to_copy(aten.exp(y), device=x.device)
        return aten.mul(aten.add(aten.sin(aten.neg(x)), moved), scale)

    with FakeTensorMode():
        args = torch.empty(4, device="cuda:0"), torch.empty(4), torch.empty(())
        graph = with_regions(make_fx(function)(*args))
    left = [x.target for x in graph.nodes if isinstance(x.target, torch._ops.OpOverload)]
    assert left == [aten._to_copy.default, aten.mul.Tensor]

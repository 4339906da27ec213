"""Compiles with our back end, and says which of ATen's ops our kernels have run."""

import contextlib
import warnings
from unittest import mock

from framework_libraries import torch

from lanewise.interop.torch.compiler.aten.table import TABLE
from lanewise.interop.torch.compiler.regions import Region
from lanewise.interop.torch.compiler.steps import Step


def entry_of(target):
    """Its name in the table."""
    name = str(target).removeprefix("aten.")
    return name if name in TABLE else name.rpartition(".")[0]


@contextlib.contextmanager
def our_ops():
    """Gives a set, which gains the ops of each region that PyTorch has not had to run."""
    ran, refused, run, in_pytorch = set(), [], Region.run, Step.run

    def noting_refusal(step, values):
        refused.append(step)
        return in_pytorch(step, values)

    def noting(region, *args):
        refused.clear()
        results = run(region, *args)
        if not refused:
            ran.update({entry_of(step.target) for step in region._recipe.steps} & TABLE.keys())
        return results

    with mock.patch.object(Region, "run", noting), mock.patch.object(Step, "run", noting_refusal):
        yield ran


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="lanewise", **options)


def tensors_in(value):
    return [x for x in torch.utils._pytree.tree_leaves(value) if isinstance(x, torch.Tensor)]


def with_gradients(function, inputs):
    """Its results, and the gradients of `inputs` under weights that are always the same."""
    with warnings.catch_warnings(action="ignore"):
        results = tensors_in(function())
        tracked, leaves = ([x for x in each if x.requires_grad] for each in (results, inputs))
        if not (tracked and leaves):
            return results, []
        seeded = torch.Generator().manual_seed(0)
        weights = [(torch.rand(x.shape, generator=seeded) + 0.5).to(x.dtype) for x in tracked]
        return results, torch.autograd.grad(tracked, leaves, weights, allow_unused=True)

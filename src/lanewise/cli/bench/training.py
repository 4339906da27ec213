"""Forward and backward passes on PyTorch tensors."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

import lanewise as lw
from lanewise.cli.bench.case import Benchmark, Input, Step, index
from lanewise.system.host_memory import Array

if TYPE_CHECKING:
    from torch import Tensor


@lw.fuse
def _layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    deviation = lw.sqrt(lw.var(x, -1, keepdim=True) + 1e-5)
    return (x - lw.mean(x, -1, keepdim=True)) / deviation * gain + bias


def _with_backward(forward: Callable[..., Tensor]) -> Step:
    """It works out every gradient, and gives that of the gain."""

    def step(library: ModuleType, g: Tensor, *operands: Tensor) -> Tensor:
        x, gain, bias = (each.detach().requires_grad_() for each in operands)
        forward(library, x, gain, bias).backward(g)
        return gain.grad

    return step


def _gain_gradient(np: ModuleType, g: Array, x: Array, *_: object) -> object:
    return (g * (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)).sum(0)


def _normalising(rows: int, width: int) -> Benchmark:
    def with_trend(x: Array) -> Array:  # so that no column's gradient cancels
        x = x.copy()
        x[:, ::2] += 2
        return x

    g, x, gain = Input((rows, width)), Input((rows, width), edit=with_trend), Input((width,))
    steps = {
        "lanewise": _with_backward(lambda _, *operands: _layer_norm(*operands)),
        "torch": _with_backward(lambda torch, x, *rest: torch.layer_norm(x, x.shape[1:], *rest)),
        "numpy": _gain_gradient,
    }
    name = f"layer norm and its backward, float32 {rows}x{width}"
    return Benchmark(
        name, (g, x, gain, gain), steps, "float32", 8, arrays_of="torch", streams=False
    )


def _gradient(step: Callable[..., Tensor], h: Tensor, *edges: Tensor) -> Tensor:
    """Of the step's result, weighted by `h`."""
    leaf = h.detach().requires_grad_()
    step(leaf, *edges).backward(h)
    return leaf.grad


def message_pass(
    nodes: int, edges: int, reduce: str = "sum", linked: int = 0, baseline: str | None = None
) -> Benchmark:
    """Each node takes in its neighbours' features. Edges join the first `linked` nodes, or all."""

    @lw.fuse
    def ours(h: Tensor, source: Tensor, target: Tensor) -> Tensor:
        return lw.segment_reduce(lw.gather(h, source), target, len(h), reduce)

    def theirs(h: Tensor, source: Tensor, target: Tensor) -> Tensor:
        rows, none = h.index_select(0, source), h.new_zeros(h.shape)
        if reduce == "max":
            return none.scatter_reduce(0, target[:, None].expand_as(rows), rows, "amax")
        sums = none.index_add_(0, target, rows)
        return sums if reduce == "sum" else sums / target.bincount(None, len(h)).clip(1)[:, None]

    def plain(_: ModuleType, h: Array, source: Array, target: Array) -> object:
        shares, (peaks, totals, gradient) = np.ones_like(h[source]), np.zeros((3, *h.shape))
        if reduce == "max":
            np.maximum.at(peaks, target, h[source])
            shares *= h[source] == peaks[target]
        if reduce != "sum":
            np.add.at(totals, target, shares)
            shares /= totals[target]
        np.add.at(gradient, source, h[target] * shares)
        return gradient

    steps: dict[str, Step] = {
        "lanewise": lambda _, *operands: _gradient(ours, *operands),
        "torch": lambda _, *operands: _gradient(theirs, *operands),
        "numpy": plain,
    }
    labels = index(edges, linked or nodes)
    name = f"fused message {reduce} and its gradient, tensors {nodes}x64, {edges} edges"
    operands = Input((nodes, 64)), labels, labels
    return Benchmark(
        name, operands, steps, "float32", 2, arrays_of="torch", streams=False, baseline=baseline
    )


_SUMS = message_pass(20_000, 300_000)
AUTOGRAD_CASES = [
    *(_normalising(16384, 1024), _normalising(4096, 768), _normalising(65536, 128), _SUMS),
    *(message_pass(20_000, 300_000, reduce, baseline=_SUMS.name) for reduce in ("mean", "max")),
]

"""Whole training steps of graph networks, on mini-batches whose sizes change.

All libraries train PyTorch Geometric's layers, from the same weights. For lanewise, the functions
here take the place of those layers' own `forward`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import cycle
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

import lanewise as lw
from lanewise.cli.bench.case import Benchmark
from lanewise.cli.bench.timers import Call, warmed_up
from lanewise.system.host_memory import Array

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

_FEATURES, _HIDDEN, _HEADS, _CLASSES, _DEGREE, _BATCHES = 64, 64, 4, 16, 10, 8


@lw.fuse
def _normalised_sum(h: Tensor, source: Tensor, target: Tensor) -> Tensor:
    scale = lw.rsqrt(lw.cast(lw.bincount(target, size=len(h)), h.dtype))[:, None]
    return lw.segment_reduce(lw.gather(h * scale, source), target, len(h)) * scale


@lw.fuse
def _neighbours_mean(h: Tensor, source: Tensor, target: Tensor) -> Tensor:
    return lw.segment_reduce(lw.gather(h, source), target, len(h), "mean", fill=0)


@lw.fuse
def _attention(of_source: Tensor, of_target: Tensor, source: Tensor, target: Tensor) -> Tensor:
    score = lw.gather(of_source, source) + lw.gather(of_target, target)
    return lw.segment_softmax(lw.where(score > 0, score, 0.2 * score), target, len(of_source))


@lw.fuse
def _weighted_sum(h: Tensor, weights: Tensor, source: Tensor, target: Tensor) -> Tensor:
    return lw.segment_reduce(lw.gather(h, source) * weights[..., None], target, len(h))


def _gcn(layer: Module, x: Tensor, edges: Tensor) -> Tensor:
    return _normalised_sum(layer.lin(x), *edges) + layer.bias


def _sage(layer: Module, x: Tensor, edges: Tensor) -> Tensor:
    return layer.lin_l(_neighbours_mean(x, *edges)) + layer.lin_r(x)


def _gat(layer: Module, x: Tensor, edges: Tensor) -> Tensor:
    h = layer.lin(x).view(len(x), _HEADS, -1)
    weights = _attention((h * layer.att_src).sum(-1), (h * layer.att_dst).sum(-1), *edges)
    return _weighted_sum(h, weights, *edges).flatten(1) + layer.bias


# The batches have their self-loops already.
_MODELS: dict[str, tuple[Callable[..., Tensor], Callable[[ModuleType, int, int], Module]]] = {
    "GCN": (_gcn, lambda nn, a, b: nn.GCNConv(a, b, add_self_loops=False)),
    "GraphSAGE": (_sage, lambda nn, a, b: nn.SAGEConv(a, b)),
    "GAT": (_gat, lambda nn, a, b: nn.GATConv(a, b // _HEADS, _HEADS, add_self_loops=False)),
}


def _batch(rng: np.random.Generator, about: int, dtype: str) -> list[Array]:
    nodes = int(about * rng.uniform(0.9, 1.1))
    links = rng.integers(nodes, size=(2, int(nodes * _DEGREE * rng.uniform(0.9, 1.1))))
    edges = np.concatenate([links, np.tile(np.arange(nodes), (2, 1))], 1)
    x = rng.standard_normal((nodes, _FEATURES), np.float32).astype(dtype)
    return [x, edges, x[:, :_CLASSES].argmax(1)]


def _trainer(model: str, nodes: int, library: str) -> Call:
    """Each call is a step of Adam, and gives the gradient of the first layer's last weights."""
    import torch
    from torch_geometric import nn

    torch.manual_seed(0)
    (ours, make), rng = _MODELS[model], np.random.default_rng(0)
    dtype = "float64" if library == "numpy" else "float32"  # the oracle is the peer in 64 bits
    layers = torch.nn.ModuleList([make(nn, _FEATURES, _HIDDEN), make(nn, _HIDDEN, _CLASSES)])
    optimiser = torch.optim.Adam(layers.to(getattr(torch, dtype)).parameters(), 1e-3)
    batches = cycle([[*map(torch.from_numpy, _batch(rng, nodes, dtype))] for _ in range(_BATCHES)])
    first, second = (partial(ours, layer) if library == "lanewise" else layer for layer in layers)

    def loss(x: Tensor, edges: Tensor, classes: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(second(first(x, edges).tanh(), edges), classes)

    loss_of = torch.compile(loss, dynamic=True) if library == "inductor" else loss

    def step() -> Tensor:
        optimiser.zero_grad()
        loss_of(*next(batches)).backward()
        optimiser.step()
        return [*layers[0].parameters()][-1].grad

    return step


GRAPH_CASES = [
    Benchmark(
        f"{model} on about {nodes} nodes",
        (),
        {
            library: partial(_trainer, model, nodes, library)
            for library in ("lanewise", "numpy", "torch", "inductor")
        },
        "float32",
        allowed_ulps=64,
        floor=0.01,
        prepares=True,
        streams=False,
        timer=partial(warmed_up, calls=_BATCHES),
    )
    for model in _MODELS
    for nodes in (600, 3000, 20_000)
]

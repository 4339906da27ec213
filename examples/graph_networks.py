"""Train a GCN, a GraphSAGE and a GAT on mini-batches whose sizes change at every step.

Each layer's gather, weighting and group sum is one fused function, so no message is ever stored.
It needs PyTorch.
"""

import torch
from torch import nn

import lanewise as lw

FEATURES, HIDDEN, HEADS, CLASSES = 32, 64, 4, 8


@lw.fuse
def normalised_sum(h, source, target):
    scale = lw.rsqrt(lw.cast(lw.bincount(target, size=len(h)), h.dtype))[:, None]
    return lw.segment_reduce(lw.gather(h * scale, source), target, len(h)) * scale


@lw.fuse
def neighbours_mean(h, source, target):
    return lw.segment_reduce(lw.gather(h, source), target, len(h), "mean")


@lw.fuse
def attended_sum(h, scores, source, target):
    score = lw.gather(scores[..., 0], source) + lw.gather(scores[..., 1], target)
    weights = lw.segment_softmax(lw.maximum(score, 0.2 * score), target, len(h))
    return lw.segment_reduce(lw.gather(h, source) * weights[..., None], target, len(h))


class GCN(nn.Linear):
    def forward(self, x, edges):
        return normalised_sum(super().forward(x), *edges)


class GraphSAGE(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(2 * inputs, outputs)

    def forward(self, x, edges):
        return super().forward(torch.cat([x, neighbours_mean(x, *edges)], 1))


class GAT(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.score = nn.Linear(outputs // HEADS, 2, bias=False)

    def forward(self, x, edges):
        h = super().forward(x).unflatten(1, (HEADS, -1))
        return attended_sum(h, self.score(h), *edges).flatten(1)


def mini_batch():
    """Nodes mostly link within their class, and their own features say little about it."""
    nodes = int(torch.randint(400, 800, ()))
    classes = torch.arange(nodes) % CLASSES
    x = torch.randn(nodes, FEATURES) + nn.functional.one_hot(classes, FEATURES)
    source, other = torch.randint(nodes - CLASSES, (2, 10 * nodes))
    alike = other - other % CLASSES + classes[source]
    target = torch.where(torch.rand(len(source)) < 0.8, alike, other)
    loops = torch.arange(nodes)
    return x, (torch.cat([source, loops]), torch.cat([target, loops])), classes


def train(kind):
    layers = nn.ModuleList([kind(FEATURES, HIDDEN), kind(HIDDEN, CLASSES)])
    optimiser = torch.optim.Adam(layers.parameters(), 0.01)
    for _ in range(60):
        x, edges, classes = mini_batch()
        logits = layers[1](layers[0](x, edges).relu(), edges)
        optimiser.zero_grad()
        nn.functional.cross_entropy(logits, classes).backward()
        optimiser.step()
    return (logits.argmax(1) == classes).float().mean().item()


if __name__ == "__main__":
    torch.manual_seed(0)
    for kind in GCN, GraphSAGE, GAT:
        accuracy = train(kind)
        print(f"{kind.__name__}: {accuracy:.0%} right on a batch that it had not seen")
        assert accuracy > 0.8

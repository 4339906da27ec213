"""Steps of message passing on a fixed graph, whose edges are sorted once into an index plan."""

import numpy as np

import lanewise as lw

NODES, EDGES, FEATURES = 5_000, 60_000, 32


@lw.fuse
def propagate(features, sources, weights, targets):
    """Each node sums its neighbours' weighted features. No message is ever stored."""
    return lw.segment_reduce(lw.gather(features, sources) * weights, targets, NODES)


rng = np.random.default_rng(0)
sources = rng.integers(0, NODES, EDGES)
targets = (NODES * rng.random(EDGES) ** 3).astype(np.int64)  # a few hubs receive most edges
features = rng.random((NODES, FEATURES), np.float32)

plan = lw.plan_index(targets, NODES)
degree = lw.bincount(plan, size=NODES)
weights = (1 / degree[targets]).astype(np.float32)[:, None]
print(f"{NODES:,} nodes and {EDGES:,} edges, {degree.max():,} of them into one hub")

for step in range(1, 4):
    expected = np.zeros((NODES, FEATURES))
    np.add.at(expected, targets, (features[sources] * weights).astype(np.float64))

    features = propagate(features, sources, weights, plan)
    print(f"step {step}: the features' deviation falls to {lw.std(features):.4f}")
    np.testing.assert_allclose(features, expected, rtol=2**-23)

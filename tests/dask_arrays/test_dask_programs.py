"""Random fused programs on random chunks. They use integers, so the eager answer is exact."""

import numpy as np
import pytest
from chunking import assert_same, chunked

import lanewise as lw

pytestmark = pytest.mark.frameworks


def sliced(rng, x):
    def bound(extent):
        return None if rng.random() < 0.6 else int(rng.integers(-extent - 1, extent + 1))

    return x[tuple(slice(bound(n), bound(n), int(rng.choice([1, -1, 2, -3]))) for n in x.shape)]


def step(rng, x):
    if not (x.ndim and x.size):
        return lw.sum(x)[None] + np.arange(3)
    axis = int(rng.integers(x.ndim))
    along, rows = (rng.integers(0, n, n) for n in (x.shape[axis], len(x)))
    choices = [
        lambda: sliced(rng, x),
        lambda: lw.transpose(x, rng.permutation(x.ndim).tolist()),
        lambda: x - lw.flip(x, axis) * 2,
        lambda: x + lw.max(x, axis, keepdim=True),
        lambda: lw.sum(x, axis),
        lambda: lw.argmax(x, axis),
        lambda: lw.bincount(lw.clip(x, 0, 4), x, size=5),
        lambda: lw.segment_reduce(x, along, 9, "min", axis=axis, ignore=1),
        lambda: lw.index_add(x, along, lw.flip(x), axis),
        lambda: lw.scatter(x, rows, x + 1, bool(rng.integers(2))),
    ]
    return choices[rng.integers(len(choices))]()


@pytest.mark.parametrize("batch", range(4))
def test_chunks_never_change_an_exact_answer(batch, soak):
    for seed in range(batch, 2000 if soak else 40, 4):

        @lw.fuse
        def program(a, b, seed=seed):
            rng, values = np.random.default_rng(seed), [a - b]
            for _ in range(3):
                values.append(step(rng, values[-1]))
            return values[-2:]

        rng = np.random.default_rng(seed)
        a, b = rng.integers(-2, 7, (2, *rng.choice([1, 2, 5, 7], rng.integers(1, 4))))
        lazy = program(chunked(a, seed, 2), chunked(b, seed + 1, 1) if seed % 3 else b)
        for got, expected in zip(lazy, program(a, b), strict=True):
            assert_same(got, expected)

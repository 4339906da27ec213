"""Plain NumPy functions, which each library gets unchanged under its decorator."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lanewise.cli.bench.case import Benchmark, Input, M, Step, index
from lanewise.system.host_memory import Array

if TYPE_CHECKING:
    import jax


def _program(
    function: Step, *operands: Input, rounded: str = "float32", jax: Step | None = None
) -> Benchmark:
    """`jax` is the same work without writes or masks, which `jax.jit` refuses."""
    steps = dict.fromkeys(("lanewise", "numpy", "inductor", "numba"), function)
    return Benchmark(
        function.__name__.replace("_", " ").strip(),
        operands,
        steps | {"jax": jax or function},
        rounded,
        allowed_ulps=64,  # each step rounds as in NumPy, and the oracle's steps do not
        floor=1,
        is_program=True,
        streams=False,
    )


def _standardise_columns(x: Array) -> object:
    return (x - x.mean(axis=0)) / x.std(axis=0)


def _row_entropy(counts: Array) -> object:
    p = (counts + 1) / (counts + 1).sum(axis=1, keepdims=True)
    return -(p * np.log(p)).sum(axis=1)


def _wind_chill(celsius: Array, east: Array, north: Array) -> object:
    wind = (3.6 * np.hypot(east, north)) ** 0.16
    return 13.12 + 0.6215 * celsius + (0.3965 * celsius - 11.37) * wind


def _burn_ratio(near: Array, short: Array, flags: Array) -> object:
    near, short = near.astype(np.float32), short.astype(np.float32)
    return np.where(flags & 4, np.nan, (near - short) / (near + short + 1))


def _distance_to_nearest(points: Array, sites: Array) -> object:
    return np.abs(points[:, None] - sites).sum(axis=2).min(axis=1)


def _hinge_loss(scores: Array, labels: Array) -> object:
    right = scores[np.arange(len(labels)), labels]
    return np.maximum(scores - right[:, None] + 1, 0).mean()


def _relax_in_place(u: Array) -> object:
    for _ in range(4):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def _relax(u: jax.Array) -> jax.Array:
    for _ in range(4):
        u = u.at[1:-1, 1:-1].set(0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]))
    return u


def _trimmed_mean(x: Array) -> object:
    middle, spread = x.mean(), x.std()
    return x[np.abs(x - middle) < spread].mean()


def _trimmed_mean_by_where(x: jax.Array) -> jax.Array:
    return x.mean(where=np.abs(x - x.mean()) < x.std())


_BAND = Input((4096, 4096), "uint16", 10_000)
PROGRAMS = [
    _program(_standardise_columns, Input((16384, 1024))),
    _program(_row_entropy, Input((16384, 1024))),
    _program(_wind_chill, *[Input((4 * M,), "float64", 10)] * 3, rounded="float64"),
    _program(_burn_ratio, _BAND, _BAND, _BAND),
    _program(_distance_to_nearest, Input((500_000, 3)), Input((16, 3))),
    _program(_hinge_loss, Input((16384, 1000)), index(16384, 1000)),
    _program(_relax_in_place, Input((4096, 4096)), jax=_relax),
    _program(_trimmed_mean, Input((16 * M,)), jax=_trimmed_mean_by_where),
]


def _small(count: int) -> list[Benchmark]:
    """Where the cost of a call decides."""
    band, side = Input((count,), "uint16", 10_000), round(count**0.5)
    cases = [
        _program(_standardise_columns, Input((count // 20, 20))),
        _program(_wind_chill, *[Input((count,), "float64", 10)] * 3, rounded="float64"),
        _program(_burn_ratio, band, band, band),
        _program(_relax_in_place, Input((side, side)), jax=_relax),
        _program(_trimmed_mean, Input((count,)), jax=_trimmed_mean_by_where),
    ]
    return [replace(case, name=f"{case.name}, {count:,}") for case in cases]


SMALL_PROGRAMS = [case for count in (400, 40_000) for case in _small(count)]

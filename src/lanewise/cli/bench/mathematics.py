"""Transcendental functions, fused rows, stencils and blocks."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any

from lanewise.cli.bench.case import Benchmark, Input, M, Step, index
from lanewise.system.host_memory import Array

if TYPE_CHECKING:
    import jax

_IMAGE = Input((4320, 7680, 3), "uint8", 256)
_GROUPS = 100_000


def _function(name: str, x: Input, **options: Any) -> Benchmark:
    steps: dict[str, Step] = dict.fromkeys(
        ("lanewise", "numpy", "torch", "jax"), lambda library, x: getattr(library, name)(x)
    )
    allowed = 3 if x.dtype == "float64" else 1  # the oracle is no wider
    return Benchmark(f"{name} {x.dtype} {x.shape[0]}", (x,), steps, x.dtype, allowed, **options)


def _power(x: Input, y: float) -> Benchmark:
    steps: dict[str, Step] = dict.fromkeys(("numpy", "torch", "jax"), lambda _, x: x**y)
    steps["lanewise"] = lambda lw, x: lw.pow(x, y)
    return Benchmark(f"pow {x.dtype} {x.shape[0]} ** {y}", (x,), steps, x.dtype, 3)


def _softmax(x: Input) -> Benchmark:
    def plain(xp: ModuleType, x: Array) -> object:
        terms = xp.exp(x - x.max(1, keepdims=True))
        return terms / terms.sum(1, keepdims=True)

    steps: dict[str, Step] = dict.fromkeys(("lanewise", "torch"), lambda xp, x: xp.softmax(x, 1))
    name = f"softmax {x.dtype} {x.extents} axis=1"
    return Benchmark(name, (x,), steps | {"numpy": plain, "jax": plain}, x.dtype, 4)


def _group_softmax(np: ModuleType, x: Array, groups: Array) -> object:
    peaks, totals = (np.full((_GROUPS, x.shape[1]), each, x.dtype) for each in (-np.inf, 0))
    np.maximum.at(peaks, groups, x)
    np.add.at(totals, groups, terms := np.exp(x - peaks[groups]))
    return terms / totals[groups]


def _jax_group_softmax(jnp: ModuleType, x: jax.Array, groups: jax.Array) -> jax.Array:
    peaks, totals = (jnp.full((_GROUPS, x.shape[1]), each, x.dtype) for each in (-jnp.inf, 0))
    terms = jnp.exp(x - peaks.at[groups].max(x)[groups])
    return terms / totals.at[groups].add(terms)[groups]


def _neighbours(xp: ModuleType, x: Array) -> object:
    padded = xp.pad(x, 1, "edge")
    return padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]


def _block_means(x: Array) -> Array:
    rows, columns = x.shape[0] // 2, x.shape[1] // 2
    means: Array = x[: 2 * rows, : 2 * columns].reshape(rows, 2, columns, 2, 3).mean((1, 3))
    return means


def _halved(_: ModuleType, x: Array) -> object:
    return (_block_means(x) + 0.5).astype("uint8")


def _jax_halved(jnp: ModuleType, x: jax.Array) -> jax.Array:
    """Once compiled, its cast alone may round up."""
    return jnp.floor(_block_means(x) + 0.5).astype("uint8")


def _opencv_halved(cv2: ModuleType, x: Array) -> object:
    even = x[: x.shape[0] & -2, : x.shape[1] & -2]
    return cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


MATH_CASES = [
    _function("exp", Input((16 * M,), high=20)),
    _function("log", Input((8 * M,), "float64", 1000)),
    _function("tanh", Input((16 * M,), high=4)),
    _function("sin", Input((8 * M,), "float64", 100)),
    *(_power(Input((8 * M,), "float64", 100), y) for y in (3, 1.5)),
    _function("exp", Input((M // 4,), high=20), streams=False),
    _softmax(Input((4096, 4096), high=8)),
    _softmax(Input((512, 50257), "bfloat16", 8)),
    _softmax(Input((4, 21, 512, 512), high=8)),
    Benchmark(
        f"group softmax float32 1000000x8 in {_GROUPS}",
        (Input((1_000_000, 8), high=8), index(1_000_000, _GROUPS)),
        {
            "lanewise": lambda lw, x, groups: lw.segment_softmax(x, groups, _GROUPS),
            "numpy": _group_softmax,
            "jax": _jax_group_softmax,
        },
        "float32",
        4,
    ),
    Benchmark(
        "four neighbours, edge-padded, float32 4096x4096",
        (Input((4096, 4096)),),
        dict.fromkeys(("lanewise", "numpy", "jax"), _neighbours),
        "float32",
        2,
        fused=True,
    ),
    Benchmark(
        "2x2 mean, uint8 4320x7680x3",
        (_IMAGE,),
        {"lanewise": _halved, "numpy": _halved, "jax": _jax_halved, "opencv": _opencv_halved},
        fused=True,
    ),
    Benchmark(
        "gather of 3 channels, uint8 4320x7680x3",
        (_IMAGE,),
        {
            "lanewise": lambda lw, x: lw.gather(x, [2, 1, 0], 2),
            "numpy": lambda np, x: np.take(x, [2, 1, 0], 2),
            "opencv": lambda cv2, x: cv2.cvtColor(x, cv2.COLOR_BGR2RGB),
        },
    ),
]

"""Scans, windows and order statistics, beside the specialists in each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import ModuleType

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lanewise.cli.bench.case import Benchmark, Input, M, Step
from lanewise.core.shapes import Shape
from lanewise.system.host_memory import Array


def _shuffled(x: Array) -> Array:
    """Without the period that drawn values have."""
    return np.asarray(np.random.default_rng(0).standard_normal(x.shape, np.float32))


def _random(*shape: int) -> Input:
    return Input(shape, edit=_shuffled)


def _named(name: str, x: Input) -> str:
    return f"{name}, {x.dtype} {x.extents}"


def _cumsum(shape: Shape, axis: int) -> Benchmark:
    x, libraries = Input(shape), ("lanewise", "numpy", "torch", "jax")
    steps: dict[str, Step] = dict.fromkeys(libraries, lambda xp, x: xp.cumsum(x, axis))
    return Benchmark(f"{_named('cumsum', x)} axis={axis}", (x,), steps, "float32")


def _rolling(reduce: str, shape: Shape, window: int, axis: int) -> Benchmark:
    def plain(np: ModuleType, x: Array) -> object:
        padded = np.pad(np.moveaxis(x, axis, 1), [(0, 0), (window - 1, 0)], constant_values=np.nan)
        lines = [getattr(line, reduce)(-1) for line in sliding_window_view(padded, window, 1)]
        return np.moveaxis(np.array(lines), 1, axis)

    def moving(library: ModuleType, x: Array) -> object:
        return getattr(library, f"move_{reduce}")(x, window=window, axis=axis)

    steps: dict[str, Step] = {
        "lanewise": lambda lw, x: lw.rolling(x, window, reduce, axis=axis),
        "numpy": plain,
        **dict.fromkeys(["bottleneck"] if reduce == "max" else ["bottleneck", "numbagg"], moving),
    }
    name = f"{_named(f'rolling {reduce} of {window}', x := Input(shape))} axis={axis}"
    return Benchmark(name, (x,), steps, "float32", 2, spot_axis=1 - axis)


def _order(
    name: str,
    step: Step,
    *operands: Input,
    also: Sequence[str] = (),
    rounded: str | None = None,
    **others: Step,
) -> Benchmark:
    """`step` serves lanewise, NumPy and those in `also`, unless `others` has their own."""
    steps = dict.fromkeys(("lanewise", "numpy", *also), step) | others
    return Benchmark(_named(name, operands[-1]), operands, steps, rounded, streams=False)


def _sort(x: Input) -> Benchmark:
    return _order("sort", lambda xp, x: xp.sort(x), x, torch=lambda _, x: x.sort()[0])


def _argsort(x: Input) -> Benchmark:
    def method(_: ModuleType, x: Array) -> object:
        return x.argsort(stable=True)

    return _order("stable argsort", lambda lw, x: lw.argsort(x), x, numpy=method, torch=method)


def _topk(k: int, x: Input) -> Benchmark:
    def by_sorting(np: ModuleType, x: Array) -> object:
        return np.sort(x)[:, : -k - 1 : -1]

    return _order(f"top {k}", lambda xp, x: xp.topk(x, k)[0], x, also=["torch"], numpy=by_sorting)


def _tails(x: Input) -> Benchmark:
    name = "quantiles 0.02 and 0.98"
    return _order(name, lambda xp, x: xp.quantile(x, [0.02, 0.98]), x, rounded="float32")


def _histogram(x: Input) -> Benchmark:
    return _order(
        "histogram of 256 bins",
        lambda xp, x: xp.histogram(x, 256, (0, 1))[0],
        x,
        torch=lambda torch, x: torch.histc(x, 256, 0, 1),
        opencv=lambda cv2, x: cv2.calcHist([x], [0], None, [256], [0, 1]).ravel(),
    )


SCAN_CASES = [
    _cumsum((32 * M,), 0),
    _cumsum((4096, 4096), 0),
    _cumsum((4096, 4096), 1),
    _rolling("mean", (365, 16384), 30, 0),
    _rolling("std", (64, 100_000), 50, 1),
    _rolling("max", (64, 100_000), 50, 1),
]
ORDER_CASES = [
    _sort(_random(16 * M)),
    _sort(_random(262_144, 32)),
    _argsort(Input((4 * M,), "int32", M)),
    _topk(8, _random(131_072, 64)),
    _topk(50, _random(256, 50257)),
    _order(
        "nanmedian along axis 0",
        lambda xp, x: xp.nanmedian(x, 0),
        Input((15, 1024, 1024), edit=lambda x: np.where(x < 0.1, np.nan, x)),
        also=["bottleneck"],
        rounded="float32",
    ),
    _tails(_random(16 * M)),
    _histogram(Input((4096, 4096))),
    _order(
        "searchsorted in 1000",
        lambda xp, edges, x: xp.searchsorted(edges, x),
        *(Input((1000,), edit=np.sort), Input((4 * M,))),
        also=["torch", "jax"],
    ),
    _order(
        "select half by a mask",
        lambda lw, mask, x: lw.masked_select(x, mask),
        *(Input((16 * M,), "bool"), Input((16 * M,))),
        numpy=lambda np, mask, x: np.compress(mask, x),
        torch=lambda _, mask, x: x.masked_select(mask),
    ),
]

_PATTERNS: dict[str, Callable[[Array], Array]] = {
    "sorted": np.sort,
    "reversed": lambda x: np.sort(x)[..., ::-1].copy(),
    "constant": lambda x: np.full_like(x, 0.5),
    "few-valued": lambda x: np.floor(x * 4) / 4,
}


def _patterns() -> Iterator[Benchmark]:
    x = Input((4, M))
    for case in _sort(x), _argsort(x), _topk(50, x), _tails(x), _histogram(x):
        yield case
        for name, edit in _PATTERNS.items():
            operands = (replace(x, edit=edit),)
            yield replace(case, name=f"{case.name}, {name}", operands=operands, baseline=case.name)
        larger = (_random(4, 10 * M),)
        yield replace(case, name=f"{case.name}, times ten", operands=larger, baseline=case.name)
    for reduce in "mean", "std", "max":
        yield (short := _rolling(reduce, (97, 40_000), 10, 1))
        yield replace(_rolling(reduce, (97, 40_000), 10_000, 1), baseline=short.name)


PATTERN_CASES = list(_patterns())

"""Whole steps of users' work: fused in lanewise, compiled by JAX and PyTorch, and eager."""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.cli.bench.case import Benchmark, Input, M, Step, index
from lanewise.cli.bench.labels import numpy_sums
from lanewise.system.host_memory import Array

if TYPE_CHECKING:
    import jax
    from torch import Tensor

_PLANAR = (0, 3, 1, 2)
_CLASSES = 21
_GROUPS = 50_000
prange = range  # Numba's, when it compiles the loops below


def _pipeline(
    name: str,
    *operands: Input,
    lanewise: Step,
    numpy: Step,
    torch: Step,
    jax: Step | None = None,
    specialists: Mapping[str, Step] | None = None,
    **options: Any,
) -> Benchmark:
    steps = {"lanewise": lanewise, "numpy": numpy, "torch": torch, "jax": jax or numpy}
    steps |= {"inductor": torch, **(specialists or {})}
    return Benchmark(name, operands, steps, fused=True, **options)


def _numpy_group_means(np: ModuleType, values: Array, groups: Array) -> object:
    totals = numpy_sums(np, values, groups, _GROUPS)
    return totals / np.bincount(groups, minlength=_GROUPS).astype(values.dtype)[:, None]


def _torch_group_means(torch: ModuleType, values: Tensor, groups: Tensor) -> Tensor:
    totals = values.new_zeros(_GROUPS, values.shape[1]).index_add_(0, groups, values)
    return totals / torch.bincount(groups, minlength=_GROUPS)[:, None]


def _jax_group_means(jnp: ModuleType, values: jax.Array, groups: jax.Array) -> jax.Array:
    totals = jnp.zeros((_GROUPS, values.shape[1]), values.dtype).at[groups].add(values)
    return totals / jnp.bincount(groups, length=_GROUPS).astype(values.dtype)[:, None]


def _numba_differing(a: Array, b: Array) -> object:
    count = 0
    for i in prange(len(a)):
        count += a[i] != b[i]
    return count


def _numba_row_sums(x: Array) -> object:
    sums = np.empty(len(x), x.dtype)
    for row in prange(len(x)):
        total = 0.0
        for value in x[row]:
            total += value if value > 0.5 else 0
        sums[row] = total
    return sums


def _numba_confusion(a: Array, b: Array) -> object:
    counts, parts = np.zeros((16, _CLASSES**2), np.int64), 16
    for part in prange(parts):
        for i in range(part * len(a) // parts, (part + 1) * len(a) // parts):
            counts[part, a[i] * _CLASSES + b[i]] += 1
    return counts.sum(0)


def _numba_group_means(values: Array, groups: Array) -> object:
    totals = np.zeros((_GROUPS, values.shape[1]), values.dtype)
    counts = np.zeros((_GROUPS, 1), values.dtype)
    for row, group in enumerate(groups):
        counts[group, 0] += 1
        for column in range(values.shape[1]):
            totals[group, column] += values[row, column]
    return totals / counts


def _opencv_differing(cv2: ModuleType, a: Array, b: Array) -> object:
    return cv2.countNonZero(cv2.compare(a.reshape(1, -1), b.reshape(1, -1), cv2.CMP_NE))


def _opencv_deviation(cv2: ModuleType, x: Array) -> object:
    return cv2.meanStdDev(x.reshape(-1, *x.shape[2:]))[1].ravel().astype(x.dtype)


PIPELINES = [
    _pipeline(
        "count differing pixels, uint8 64M",
        *[Input((64 * M,), "uint8", 4)] * 2,
        lanewise=lambda lw, a, b: lw.sum(a != b),
        numpy=lambda np, a, b: np.count_nonzero(a != b),
        torch=lambda torch, a, b: torch.count_nonzero(a != b),
        specialists={"numba": _numba_differing, "opencv": _opencv_differing},
        quick=True,
    ),
    _pipeline(
        "thresholded row sums, float32 8192x4096",
        Input((8192, 4096)),
        lanewise=lambda lw, x: lw.sum(lw.where(x > 0.5, x, 0), 1),
        numpy=lambda np, x: np.where(x > 0.5, x, 0).sum(1),
        torch=lambda torch, x: torch.where(x > 0.5, x, 0).sum(1),
        specialists={"numba": _numba_row_sums},
        rounded="float32",
    ),
    _pipeline(
        "mean absolute error, bfloat16 32M",
        *[Input((32 * M,), "bfloat16")] * 2,
        lanewise=lambda lw, a, b: lw.mean(lw.abs(a - b)),
        numpy=lambda np, a, b: np.abs(a - b).mean(dtype=np.float32),
        torch=lambda _, a, b: (a - b).abs().mean(),
        rounded="bfloat16",
    ),
    _pipeline(
        "BGR to scaled planar RGB, uint8 32x640x640x3",
        Input((32, 640, 640, 3), "uint8", 256),
        lanewise=lambda lw, x: lw.cast(lw.transpose(lw.flip(x, 3), _PLANAR), "float32") / 255,
        numpy=lambda _, x: x[..., ::-1].transpose(_PLANAR).astype("float32", order="C") / 255,
        torch=lambda _, x: x.permute(_PLANAR).contiguous().flip(1).float().div_(255),
        jax=lambda _, x: x[..., ::-1].transpose(_PLANAR).astype("float32") / 255,
        specialists={"opencv": lambda cv2, x: cv2.dnn.blobFromImages(x, 1 / 255, swapRB=True)},
        rounded="float32",
        allowed_ulps=0,  # the oracle is the one division, correctly rounded
    ),
    _pipeline(
        "per-channel deviation, float32 128x256x256x3",
        Input((128, 256, 256, 3)),
        lanewise=lambda lw, x: lw.std(x, (0, 1, 2)),
        numpy=lambda _, x: x.std((0, 1, 2)),
        torch=lambda _, x: x.std((0, 1, 2), correction=0),
        specialists={"opencv": _opencv_deviation},
        rounded="float32",
        allowed_ulps=2,
    ),
    _pipeline(
        "time mean with gaps, float32 24x721x1440",
        Input((24, 721, 1440), edit=lambda x: np.where(x < 0.1, np.float32("nan"), x)),
        lanewise=lambda lw, x: lw.nanmean(x, 0),
        numpy=lambda np, x: np.nanmean(x, 0),
        torch=lambda _, x: x.nanmean(0),
        specialists=dict.fromkeys(
            ["bottleneck", "numbagg"], lambda peer, x: peer.nanmean(x, axis=0)
        ),
        rounded="float32",
    ),
    _pipeline(
        "confusion matrix, 21 classes, int32 16M",
        *[Input((16 * M,), "int32", _CLASSES)] * 2,
        lanewise=lambda lw, a, b: lw.bincount(a * _CLASSES + b, size=_CLASSES**2),
        numpy=lambda np, a, b: np.bincount(a * _CLASSES + b, minlength=_CLASSES**2),
        torch=lambda torch, a, b: torch.bincount(a * _CLASSES + b, minlength=_CLASSES**2),
        jax=lambda jnp, a, b: jnp.bincount(a * _CLASSES + b, length=_CLASSES**2),
        specialists={"numba": _numba_confusion},
    ),
    _pipeline(
        "group means, float32 500000x64 into 50000",
        Input((500_000, 64)),
        index(500_000, _GROUPS, "balanced"),
        lanewise=lambda lw, values, groups: lw.segment_reduce(values, groups, _GROUPS, "mean"),
        numpy=_numpy_group_means,
        torch=_torch_group_means,
        jax=_jax_group_means,
        specialists={
            "numba": _numba_group_means,
            "numbagg": lambda numbagg, values, groups: (
                numbagg.group_nanmean(values.T, groups, axis=-1, num_labels=_GROUPS).T
            ),
        },
        rounded="float32",
    ),
]

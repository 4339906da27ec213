"""Cases for a GPU. Each moves 512 MiB or more, ten times a 50 MB cache, and so also takes far
longer on the device than on the host."""

from __future__ import annotations

from lanewise.cli.bench.calls import accumulate, compare, flip, overwrite, total
from lanewise.cli.bench.case import Benchmark, Input, M, index
from lanewise.cli.bench.labels import group_sums, patterns

_SQUARE, _HALVES = Input((32768, 4096)), Input((65536, 4096), "float16")
_POINTS, _FRAMES = Input((48 * M, 3)), Input((48, 1080, 1920, 3), "uint8")
_ODD_HALVES = Input((65536, 4095), "float16")

HUGE_CASES: list[Benchmark] = [
    total(Input((128 * M,))),
    total(_SQUARE, 0, spot_axis=1),
    total(_SQUARE, 1, spot_axis=0),
    total(_POINTS, 0),
    total(_POINTS, 1, spot_axis=0),
    total(Input((768, 64, 56, 56)), (0, 2, 3)),
    total(_HALVES, 1, spot_axis=0),
    total(Input((65536, 4096), "bfloat16"), 0, spot_axis=1),
    total(Input((131072, 4096), "int8"), 1, spot_axis=0),
    compare("less_than", Input((16384, 4096)), Input((16384, 4096)), spot_axis=0),
    compare("greater_equal", _HALVES, Input((4096,), "float16"), spot_axis=0),
    compare("greater_than", _POINTS, Input((3,)), spot_axis=0),
    flip(_SQUARE, 1, spot_axis=0),
    flip(_FRAMES, 3),
    # At an odd width, most rows start in the middle of a vector.
    total(_ODD_HALVES, 0, spot_axis=1),
    total(_ODD_HALVES, 1, spot_axis=0),
    total(Input((8192, 50257), "bfloat16"), 0, spot_axis=1),
    total(Input((131072, 4095), "int8"), 1, spot_axis=0),
    flip(Input((131072, 4095), "uint8"), 1, spot_axis=0),
    compare("greater_equal", _ODD_HALVES, Input((4095,), "float16"), spot_axis=0),
    total(Input((1536, 64, 55, 55), "bfloat16"), (0, 2, 3)),
    total(Input((24 * M + 1, 11), "float16"), 1, spot_axis=0),
]

HUGE_LABEL_CASES: list[Benchmark] = [
    group_sums(Input((48 * M,)), 100),
    group_sums(Input((48 * M,)), 2000),
    group_sums(Input((2 * M, 64)), 10, spot_axis=1),
    group_sums(Input((2 * M, 64)), 200, spot_axis=1),
    Benchmark(
        "counts of 67108864 labels in 256",
        (index(64 * M, 256),),
        {
            "lanewise": lambda lw, labels: lw.bincount(labels, size=256),
            "numpy": lambda np, labels: np.bincount(labels, minlength=256),
            "torch": lambda torch, labels: torch.bincount(labels, minlength=256),
        },
    ),
    accumulate(Input((100_000,)), 48 * M),
    accumulate(Input((32_000, 512), "bfloat16"), M // 2, spot_axis=1),
    overwrite(Input((M, 128)), M // 4, spot_axis=1),
    *patterns(group_sums(Input((2 * M, 64)), 50_000, spot_axis=1)),
]

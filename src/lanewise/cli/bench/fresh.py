"""Calls whose shapes are new every time, as mini-batches of graphs and filtered tables are."""

from __future__ import annotations

from collections.abc import Sized
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING

from lanewise.cli.bench import timers
from lanewise.cli.bench.calls import compare, flip, total
from lanewise.cli.bench.case import Benchmark, Input, index
from lanewise.cli.bench.labels import numpy_sums
from lanewise.cli.bench.training import message_pass

if TYPE_CHECKING:
    from torch import Tensor

_ROWS = 8192
_LINE = Input((_ROWS,))


def _size(labels: Sized) -> int:
    return len(labels) // 8 + 512


def _torch_sums(_: ModuleType, values: Tensor, labels: Tensor) -> Tensor:
    return values.new_zeros(_size(labels), values.shape[1]).index_add_(0, labels, values)


_CASES = [
    total(_LINE),
    compare("less_than", _LINE, _LINE),
    flip(Input((_ROWS, 3)), 0),
    Benchmark(
        "mean float32 8192x40 axis=0",
        (Input((_ROWS, 40)),),
        {
            "lanewise": lambda lw, x: lw.mean(x, 0),
            "numpy": lambda _, x: x.mean(0),
            "torch": lambda _, x: x.mean(0),
        },
        rounded="float32",
    ),
    Benchmark(
        "fused mean absolute error, float32 8192",
        (_LINE, _LINE),
        {
            "lanewise": lambda lw, x, y: lw.mean(abs(x - y)),
            "numpy": lambda _, x, y: abs(x - y).mean(),
            "torch": lambda _, x, y: (x - y).abs().mean(),
        },
        rounded="float32",
        fused=True,
    ),
    Benchmark(
        "group sums of tensors, float32 8192x32, size varies",
        (Input((_ROWS, 32)), index(_ROWS, 1024)),
        {
            "lanewise": lambda lw, values, labels: lw.segment_reduce(values, labels, _size(labels)),
            "numpy": lambda np, values, labels: numpy_sums(np, values, labels, _size(labels)),
            "torch": _torch_sums,
        },
        rounded="float32",
        arrays_of="torch",
    ),
    message_pass(802, 2400, linked=400),
]
FRESH_CASES = [replace(case, fresh=True, streams=False, timer=timers.warmed_up) for case in _CASES]

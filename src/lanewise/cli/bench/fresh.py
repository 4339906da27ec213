"""Calls whose shapes are new every time, as mini-batches of graphs and filtered tables are."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any

from lanewise.cli.bench import timers
from lanewise.cli.bench.calls import compare, flip, total
from lanewise.cli.bench.case import Case, Operand, index

_ROWS = 8192
_LINE = Operand((_ROWS,))


def _size(labels: Any) -> int:
    return len(labels) // 8 + 512


def _numpy_group_sums(np: Any, values: Any, labels: Any) -> Any:
    totals = np.zeros((_size(labels), values.shape[1]), values.dtype)
    np.add.at(totals, labels, values)
    return totals


def _torch_group_sums(_: Any, values: Any, labels: Any) -> Any:
    return values.new_zeros(_size(labels), values.shape[1]).index_add_(0, labels, values)


@cache
def _message_pass(lw: Any) -> Any:
    return lw.fuse(
        lambda h, source, target: lw.segment_reduce(lw.gather(h, source), target, len(h))
    )


def _gradient(step: Any, h: Any, *edges: Any) -> Any:
    """Of the step's result, weighted by `h`."""
    leaf = h.detach().requires_grad_()
    step(leaf, *edges).backward(h)
    return leaf.grad


def _numpy_gradient(np: Any, h: Any, source: Any, target: Any) -> Any:
    gradient = np.zeros_like(h)
    np.add.at(gradient, source, h[target])
    return gradient


def _torch_message_pass(h: Any, source: Any, target: Any) -> Any:
    return h.new_zeros(h.shape).index_add_(0, target, h.index_select(0, source))


_CASES = [
    total(_LINE),
    compare("less_than", _LINE, _LINE),
    flip(Operand((_ROWS, 3)), 0),
    Case(
        "mean float32 8192x40 axis=0",
        (Operand((_ROWS, 40)),),
        {
            "lanewise": lambda lw, x: lw.mean(x, 0),
            "numpy": lambda _, x: x.mean(0),
            "torch": lambda _, x: x.mean(0),
        },
        rounded="float32",
    ),
    Case(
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
    Case(
        "group sums of tensors, float32 8192x32, size varies",
        (Operand((_ROWS, 32)), index(_ROWS, 1024)),
        {
            "lanewise": lambda lw, values, labels: lw.segment_reduce(values, labels, _size(labels)),
            "numpy": _numpy_group_sums,
            "torch": _torch_group_sums,
        },
        rounded="float32",
        arrays_of="torch",
    ),
    Case(
        "fused message pass and its gradient, tensors 802x64, 2400 edges",
        (Operand((802, 64)), index(2400, 400), index(2400, 400)),
        {
            "lanewise": lambda lw, *operands: _gradient(_message_pass(lw), *operands),
            "numpy": _numpy_gradient,
            "torch": lambda _, *operands: _gradient(_torch_message_pass, *operands),
        },
        rounded="float32",
        arrays_of="torch",
    ),
]
FRESH_CASES = [replace(case, fresh=True, streams=False, timer=timers.warmed_up) for case in _CASES]

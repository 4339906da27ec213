"""Gradients of the elementwise ops. At kinks and ties they are PyTorch's."""

from __future__ import annotations

from typing import Any

from lanewise.engine.traced import Traced
from lanewise.ops import elementwise as ops
from lanewise.ops.elementwise import where
from lanewise.ops.gradients.support import Gradients, gradient_of, widened


@gradient_of(ops.CAST, ops.INCREMENT)
def _unchanged(g: Traced, *_: Any) -> Gradients:
    return (g,)


@gradient_of(ops.ADD)
def _add(g: Traced, *_: Any) -> Gradients:
    return g, g


@gradient_of(ops.SUBTRACT)
def _subtract(g: Traced, *_: Any) -> Gradients:
    return g, -g


@gradient_of(ops.NEGATIVE)
def _negative(g: Traced, *_: Any) -> Gradients:
    return (-g,)


@gradient_of(ops.MULTIPLY)
def _multiply(g: Traced, result: Traced, x: Any, y: Any) -> Gradients:
    wide = widened(g)
    return wide * y, wide * x


@gradient_of(ops.DIVIDE)
def _divide(g: Traced, result: Traced, x: Any, y: Any) -> Gradients:
    over_y = widened(g) / y
    return over_y, -over_y * widened(result)


@gradient_of(ops.ABS)
def _abs(g: Traced, result: Traced, x: Traced) -> Gradients:
    return (where(x > 0, g, where(x < 0, -g, 0)),)


@gradient_of(ops.SQRT)
def _sqrt(g: Traced, result: Traced, x: Traced) -> Gradients:
    return (g / (widened(result) * 2),)


@gradient_of(ops.MAXIMUM)
def _maximum(g: Traced, result: Traced, x: Any, y: Any) -> Gradients:
    share = where(x == y, g * 0.5, g)
    return where(x < y, 0, share), where(y < x, 0, share)


@gradient_of(ops.MINIMUM)
def _minimum(g: Traced, result: Traced, x: Any, y: Any) -> Gradients:
    return _maximum(g, result, x, y)[::-1]


@gradient_of(ops.WHERE)
def _where(g: Traced, result: Traced, condition: Any, *_: Any) -> Gradients:
    return None, where(condition, g, 0), where(condition, 0, g)


@gradient_of(ops.CLIP)
def _clip(g: Traced, result: Traced, x: Any, low: Any, high: Any) -> Gradients:
    # The first of the three that equals the result takes the gradient. NaN equals none.
    gradients, left = [], g
    for each in (x, low, high):
        gradients.append(None if each is None else where(result == each, left, 0))
        left = left if each is None else where(result == each, 0, left)
    return tuple(gradients)

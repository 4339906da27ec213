"""Gradients of the ops that move data: the same move, backwards."""

from __future__ import annotations

from typing import Any

from lanewise.core.shapes import Shape
from lanewise.core.slicing import Window
from lanewise.engine.tape import VIEW
from lanewise.engine.traced import Traced
from lanewise.ops import movement as ops
from lanewise.ops import statistics
from lanewise.ops.elementwise import Gradients
from lanewise.ops.gradients import support
from lanewise.ops.gradients.support import embedded, gradient_of, reshaped


@gradient_of(ops.COPY)
def _copy(g: Traced, *_: Any) -> Gradients:
    return (g,)


@gradient_of(ops.FLIP)
def _flip(g: Traced, result: Traced, x: Traced, axis: Any) -> Gradients:
    return (ops.flip(g, axis),)


@gradient_of(ops.TRANSPOSE)
def _transpose(g: Traced, result: Traced, x: Traced, axes: Any) -> Gradients:
    order = ops.permutation(axes, x.ndim)
    return (g.permuted([order.index(axis) for axis in range(x.ndim)]),)


@gradient_of(VIEW)
def _view(g: Traced, result: Traced, x: Traced, window: Window) -> Gradients:
    repeated = [axis for axis, source in enumerate(window.sources) if source is None]
    total = statistics.sum(g, repeated, keepdim=True)
    return (embedded(total, x.shape, window._replace(shape=total.shape)),)


@gradient_of(support.EMBEDDED)
def _embedded(g: Traced, result: Traced, x: Traced, shape: Shape, window: Window) -> Gradients:
    return (g.through(window),)


@gradient_of(support.RESHAPED)
def _reshaped(g: Traced, result: Traced, x: Traced, shape: Shape) -> Gradients:
    return (reshaped(g, x.shape),)


@gradient_of(support.FILLED)
def _filled(*_: Any) -> Gradients:
    return (None,)

"""What gradient rules are written with, beside the public ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

from lanewise.core.dtypes import INT64, DType
from lanewise.core.shapes import Shape, dense_strides
from lanewise.core.slicing import Window
from lanewise.engine.dispatch import connect
from lanewise.engine.op import Op
from lanewise.engine.traced import Traced, Weak, passed
from lanewise.ir.expr import Access, const, position
from lanewise.ir.loops import Loop, MapLoop, Store
from lanewise.ops.elementwise import Gradients
from lanewise.ops.labels import flattened

Rule = TypeVar("Rule", bound=Callable[..., Gradients])


def gradient_of(*ops: Op) -> Callable[[Rule], Rule]:
    def attach(rule: Rule) -> Rule:
        for op in ops:
            op.gradient = rule
        return rule

    return attach


def _private(name: str, rule: Callable[..., Traced], *attributes: str) -> Op:
    return connect(Op(name, rule, attributes=dict.fromkeys(attributes), private=True))


def _filled(x: Traced, shape: Shape, value: Weak | None, dtype: DType) -> Traced:
    return Traced(x.trace, shape, dtype, const(0, dtype) if value is None else passed(value, dtype))


def _counting(x: Traced) -> Traced:
    places = position((1,)) if x.size > 1 else const(0, INT64)
    return Traced(x.trace, (x.size,), INT64, places)


def _reshaped(x: Traced, shape: Shape) -> Traced:
    sources = [None if extent == 1 else 0 for extent in shape]
    return flattened(x).through(Window(shape, sources, dense_strides(shape, 1)))


def _embedded(x: Traced, shape: Shape, window: Window) -> Traced:
    def emit(whole: Access) -> list[Loop]:
        loops: list[Loop] = []
        if x.size < math.prod(shape):
            loops.append(MapLoop(shape, (Store(whole, const(0, x.element)),)))
        if x.size:
            offset = whole.offset + window.offset(whole.strides)
            part = whole._replace(offset=offset, strides=window.strides(whole.strides))
            loops.append(MapLoop(x.shape, (Store(part, x.expr),)))
        return loops

    return x.trace.produce_dense(shape, x.element, emit)


FILLED = _private("filled", _filled, "shape", "value", "dtype")
COUNTING = _private("counting", _counting)
RESHAPED = _private("reshaped", _reshaped, "shape")
EMBEDDED = _private("embedded", _embedded, "shape", "window")


def filled(beside: Traced, shape: Shape, value: Weak, dtype: DType) -> Any:
    """A constant in the trace of `beside`."""
    return FILLED.call(None, beside, shape, value, dtype)


def zeros(beside: Traced, shape: Shape, dtype: DType | None = None) -> Any:
    return FILLED.call(None, beside, shape, None, dtype or beside.element)


def counting(x: Traced) -> Any:
    """0, 1, 2 and so on, one for each element of `x`."""
    return COUNTING.call(None, x)


def reshaped(x: Traced, shape: Shape) -> Any:
    return x if x.shape == shape else RESHAPED.call(None, x, shape)


def embedded(x: Traced, shape: Shape, window: Window) -> Any:
    """Zeros of `shape` with `x` in a window, which must show no element twice."""
    return EMBEDDED.call(None, x, shape, window)

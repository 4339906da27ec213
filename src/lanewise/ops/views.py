"""The private ops that slices become, and that gradient rules are written with."""

from __future__ import annotations

import math
from typing import Annotated, Any

from lanewise.core.dtypes import INT64, DType
from lanewise.core.shapes import Shape
from lanewise.core.slicing import Window, as_key, basic_index, resolved_shape
from lanewise.graph.op import OPS, Parameter, Role
from lanewise.graph.stand_ins import StandIn
from lanewise.ir.expr import Access, Expr, const, position
from lanewise.ir.loops import Loop, MapLoop, Store
from lanewise.lower.lowering import lowering, passed
from lanewise.lower.values import Value, Weak
from lanewise.ops.declaration import Array, Gradients, option, private
from lanewise.ops.labels import in_shape
from lanewise.runtime.recorder import record

# Only our own code calls these, so their arguments need no checks.
_Key = Annotated[tuple[object, ...], Parameter(Role.SIZE)]
_Shape = Annotated[Shape, Parameter(Role.SIZE)]
_Window = Annotated[Window, Parameter(Role.SIZE)]
_Number = Annotated[Weak | None, Parameter(Role.NUMBER)]
_Dtype = Annotated[DType, option()]


def _view_gradient(g: StandIn, _result: StandIn, x: StandIn, window: Window) -> Gradients:
    window = Window(*window)
    repeated = tuple(axis for axis, source in enumerate(window.sources) if source is None)
    total: StandIn = OPS["sum"].call(None, g, repeated, True, None)
    return (embedded(total, x.shape, window._replace(shape=total.shape)),)


def _slice_gradient(g: StandIn, result: StandIn, x: StandIn, key: _Key) -> Gradients:
    return _view_gradient(g, result, x, basic_index(x.shape, as_key(key)))


@private("slice", gradient=_slice_gradient)
def _slice(x: Array, key: _Key) -> Value:
    return x[as_key(key)]


@private("view", gradient=_view_gradient)
def _view(x: Array, window: _Window) -> Value:
    return x.through(Window(*window))  # a user's function records it as plain tuples


@private("embedded", gradient=lambda g, _, x, shape, window: (viewed(g, window),))
def _embedded(x: Array, shape: _Shape, window: _Window) -> Value:
    def emit(whole: Access) -> list[Loop]:
        loops: list[Loop] = []
        if x.size < math.prod(shape):
            loops.append(MapLoop(shape, (Store(whole, const(0, x.element)),)))
        if x.size:
            offset = whole.offset + window.offset(whole.strides)
            part = whole._replace(offset=offset, strides=window.strides(whole.strides))
            loops.append(MapLoop(x.shape, (Store(part, x.expr),)))
        return loops

    return lowering().produce_dense(shape, x.element, emit)


@private("reshaped", gradient=lambda g, _, x, shape: (reshaped(g, x.shape),), part_of="reshape")
def _reshaped(x: Array, shape: _Shape) -> Value:
    return in_shape(x, resolved_shape(shape, x.size))


@private("stored", gradient=lambda g, *_: (g,))
def stored(x: Array) -> Value:
    """For a value that would otherwise be worked out many times."""
    return x if x.expr.op == "load" else lowering().stored(x)


@private("filled")
def _filled(shape: _Shape, value: _Number, dtype: _Dtype) -> Value:
    return Value(shape, dtype, const(0, dtype) if value is None else passed(value, dtype))


@private("counting")
def _counting(shape: _Shape) -> Value:
    return Value(shape, INT64, places_along(shape, 0))


def places_along(shape: Shape, axis: int) -> Expr:
    if shape[axis] < 2:
        return const(0, INT64)
    return position(tuple(int(each == axis) for each in range(len(shape))))


def viewed(x: StandIn, window: Window) -> StandIn:
    return _view.call(None, x, window)


def broadcast_to(x: StandIn, shape: Shape) -> StandIn:
    return x if x.shape == shape else viewed(x, Window.stretching(x.shape, shape))


def along_axis(x: StandIn, axis: int, rank: int) -> StandIn:
    """A 1-d value, made to broadcast along one axis of `rank`."""
    return x[(slice(None), *(None,) * (rank - axis - 1))]


def embedded(x: StandIn, shape: Shape, window: Window) -> StandIn:
    """Zeros of `shape` with `x` in a window, which must show no element twice."""
    return _embedded.call(None, x, shape, window)


def reshaped(x: StandIn, shape: Shape) -> StandIn:
    return x if x.shape == shape else _reshaped.call(None, x, shape)


def filled(shape: Shape, value: object, dtype: DType) -> Any:
    return record(_filled, (shape, value, dtype))


def zeros(shape: Shape, dtype: DType) -> Any:
    return record(_filled, (shape, None, dtype))


def counting(count: int) -> Any:
    """0, 1, 2 and so on."""
    return record(_counting, ((count,),))

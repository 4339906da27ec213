"""The private ops that slices become, and that gradient rules are written with."""

from __future__ import annotations

import math
from typing import Annotated

from lanewise.arrays.tensor import Tensor
from lanewise.core.dtypes import INT64, DType, as_dtype
from lanewise.core.shapes import Shape, Strides, as_permutation
from lanewise.core.slicing import Window, as_key, basic_index, resolved_shape, spelt_out
from lanewise.core.spec import ArraySpec, Layout
from lanewise.graph.methods import method_of
from lanewise.graph.op import OPS, Parameter, Role
from lanewise.graph.stand_ins import StandIn
from lanewise.ir.expr import Access, Expr, const, move, position
from lanewise.ir.loops import Loop, MapLoop, Store
from lanewise.ir.routines import cost_of
from lanewise.lower.lowering import lowering, moving_strides, passed
from lanewise.lower.values import Value, Weak
from lanewise.ops.declaration import Gradients, private
from lanewise.ops.labels import in_shape
from lanewise.ops.roles import Array, Option, OptionalArray, option
from lanewise.runtime.recorder import record_one

# Only our own code calls these, so their arguments need no checks.
_Key = Annotated[tuple[object, ...], Parameter(Role.SIZE)]
_Shape = Annotated[Shape, Parameter(Role.SIZE)]
_Window = Annotated[Window, Parameter(Role.SIZE)]
_Layout = Annotated[Layout, Parameter(Role.SIZE)]
_Layouts = Annotated[tuple[Layout, ...], Parameter(Role.SIZE)]
_Number = Annotated[Weak | None, Parameter(Role.NUMBER)]
_Dtype = Annotated[DType, option()]


def _view_gradient(g: StandIn, _result: StandIn, x: StandIn, window: Window) -> Gradients:
    window = Window(*window)
    repeated = tuple(axis for axis, source in enumerate(window.sources) if source is None)
    total: StandIn = OPS["sum"].call(None, g, None, repeated, True, None, False)
    return (embedded(total, x.shape, window._replace(shape=total.shape)),)


def _slice_gradient(g: StandIn, result: StandIn, x: StandIn, key: _Key) -> Gradients:
    return _view_gradient(g, result, x, basic_index(x.shape, as_key(key)))


@private("slice", _slice_gradient, as_view=lambda x, key: x[as_key(key)], takes_complex=True)
def sliced(x: Array, key: _Key) -> Value:
    return x[as_key(key)]


@private(
    "view",
    _view_gradient,
    as_view=lambda x, window: x._through(Window(*window)),
    takes_complex=True,
)
def _view(x: Array, window: _Window) -> Value:
    window = Window(*window)  # a user's function records it as plain tuples
    is_stretched = None in window.sources
    return (lowering().for_repeating(x, window.shape) if is_stretched else x).through(window)


@private(
    "embedded", gradient=lambda g, _, x, shape, window: (viewed(g, window),), takes_complex=True
)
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


@private("patched", takes_complex=True)
def patched(whole: _Layout, x: OptionalArray, parts: _Layouts, *values: Array) -> Value:
    """`x`, laid out as `whole`, with each value written in turn to its part. With no `x`, the
    other elements are left unset."""
    spec = ArraySpec(whole[0], whole[1], values[0].element, lowering().device)

    def emit(target: Access) -> list[Loop]:
        loops: list[Loop] = [] if x is None else [MapLoop(x.shape, (Store(target, x.expr),))]
        for (shape, strides, offset), value in zip(parts, values, strict=True):
            part = Access(target.buffer, target.offset + offset, moving_strides(shape, strides))
            loops.append(MapLoop(shape, (Store(part, value.expr),), continues=bool(loops)))
        return loops

    return lowering().produce([spec], emit, can_move=False)[0]


@private(
    "reshaped",
    lambda g, _, x, shape: (reshaped(g, x.shape),),
    "reshape",
    Tensor._reshaped,
    takes_complex=True,
)
def _reshaped(x: Array, shape: _Shape) -> Value:
    return in_shape(x, resolved_shape(shape, x.size))


def transpose_gradient(g: StandIn, result: StandIn, x: StandIn, axes: object) -> Gradients:
    order = as_permutation(axes, x.ndim)
    return (viewed(g, Window.permuting(g.shape, [order.index(axis) for axis in range(x.ndim)])),)


@private("permuted", transpose_gradient, as_view=Tensor._permuted, takes_complex=True)
def _permuted(x: Array, axes: Option) -> Value:
    """Unlike `transpose`, it leaves the order in memory alone."""
    return x.permuted(as_permutation(axes, x.ndim))


def _diagonal_gradient(g: StandIn, result: StandIn, x: StandIn) -> Gradients:
    places = counting(x.shape[-1])
    return (OPS["where"].call(None, places[:, None] == places, g[..., None], 0),)


@private("diagonal", _diagonal_gradient, as_view=Tensor._diagonal, takes_complex=True)
def _diagonal(x: Array) -> Value:
    if lowering().is_lazy and x.size:  # a chunk is read by index, as no slice of it is a diagonal
        shape = (*x.shape[:-1], 1)
        places = Value(shape, INT64, places_along(shape, x.ndim - 2))
        column: Value = OPS["taken"].rule(x, places, -1)
        return column[..., 0]

    def joined(strides: Strides) -> Strides:
        return *strides[:-2], strides[-2] + strides[-1]

    (expr,) = move([x.expr], lambda access: access._replace(strides=joined(access.strides)))
    return Value(x.shape[:-1], x.element, expr, joined(x.layout), x[..., 0:1].steps)


def _through(x: StandIn, window: Window) -> StandIn:
    return _view.call(None, x, tuple(None if part is None else tuple(part) for part in window))


method_of(StandIn, "_sliced")(lambda x, key: sliced.call(None, x, spelt_out(key)))
method_of(StandIn, "_reshaped")(lambda x, shape: _reshaped.call(None, x, shape))
method_of(StandIn, "_permuted")(lambda x, axes: _permuted.call(None, x, axes))
method_of(StandIn, "_diagonal")(lambda x: _diagonal.call(None, x))
method_of(StandIn, "_through")(_through)


@private("stored", gradient=lambda g, *_: (g,), takes_complex=True)
def stored(x: Array) -> Value:
    """For a value that would otherwise be worked out many times."""
    return x if x.expr.op == "load" else lowering().stored(x)


@private("stored if slow", gradient=lambda g, *_: (g,), takes_complex=True)
def stored_if_slow(x: Array, most: Option) -> Value:
    """As `stored`, if it costs more than `most` additions."""
    assert isinstance(most, int)
    return lowering().stored(x) if x.expr.op != "load" and cost_of([x.expr]) > most else x


@private("filled")
def _filled(shape: _Shape, value: _Number, dtype: _Dtype) -> Value:
    dtype = as_dtype(dtype)  # a stored program has its name
    return Value(shape, dtype, const(0, dtype) if value is None else passed(value, dtype))


@private("counting")
def count_up(shape: _Shape) -> Value:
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


def filled(shape: Shape, value: object, dtype: DType) -> StandIn:
    return record_one(_filled, (shape, value, dtype))


def zeros(shape: Shape, dtype: DType) -> StandIn:
    return record_one(_filled, (shape, None, dtype))


def counting(count: int) -> StandIn:
    """0, 1, 2 and so on."""
    return record_one(count_up, ((count,),))

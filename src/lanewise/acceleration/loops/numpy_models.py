"""NumPy's functions and methods, as a loop runs them on short arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise.acceleration.loops import (
    complexes,
    elements,
    folds,
    iterators,
    maps,
    numbers,
    operators,
    selections,
    sequences,
    views,
)
from lanewise.acceleration.loops.elements import Elementwise, builder_of, dtype_of
from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.folds import Fold
from lanewise.acceleration.loops.hosts import fixed, pinned, taken
from lanewise.acceleration.loops.integers import as_index, divided
from lanewise.acceleration.loops.models import MODELS, models, range_of
from lanewise.acceleration.loops.objects import SCALARS
from lanewise.acceleration.loops.operators import as_array, as_operand
from lanewise.acceleration.loops.values import (
    NO_HINT,
    PYTHONS,
    Complex,
    Counting,
    Formula,
    Items,
    Number,
    Point,
    Scalar,
    Sequence,
    Stated,
    Value,
    View,
    expected,
    known,
)
from lanewise.acceleration.loops.views import Shape, is_none
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.core.dtypes import FLOAT64, INT64, DType
from lanewise.jit.values import Register
from lanewise.translation.table import named

Given = Value | None


def _dtype(given: Given, otherwise: DType) -> DType:
    return otherwise if is_none(given) else dtype_of(fixed(given))


def _shape(e: Emitter, given: Value) -> Shape:
    extents = given.items if isinstance(given, Items) and given.kind is not slice else (given,)
    return tuple(pinned(e, as_index(e, each).value) for each in extents)


def attribute(e: Emitter, x: Scalar | View | Formula, name: str) -> Value | None:
    """None unless it is one that holds data."""
    if isinstance(x, Scalar):
        return (
            e.script.constant(x.dtype.numpy) if name == "dtype" and e.decide(x.is_numpy) else None
        )
    match name:
        case "shape":
            return Items(tuple, tuple(map(e.count, x.shape)))
        case "size":
            return e.count(views.size_of(e, x.shape))
        case "ndim":
            return e.number(len(x.shape))
        case "dtype":
            return e.script.constant(x.dtype.numpy)
        case "T":
            return _transpose(e, x)
    return None


# Elementwise


def ufunc_call(e: Emitter, ufunc: np.ufunc, /, *args: Value, out: Given = None) -> Value:
    if len(args) == ufunc.nin + 1 and out is None:
        args, out = args[:-1], args[-1]
    if ufunc is np.matmul and len(args) == 2 and is_none(out):
        return folds.matrix_product(e, *map(as_array, args))
    if is_none(out) and Complex in map(type, args) and all(isinstance(x, Scalar) for x in args):
        return complexes.of_ufunc(e, ufunc, [*map(operators.as_scalar, args)])
    result = maps.of_ufunc(e, ufunc, [as_operand(e, each) for each in args])
    if is_none(out):
        return result
    operators.update(e, target := expected(out, View), result)
    return target


@models(np.where)
def _where(e: Emitter, condition: Value, x: Given = None, y: Given = None, /) -> Value:
    if x is None and y is None:
        return _nonzero(e, condition)
    if x is None or y is None:
        raise Stop("NumPy raises there")
    dtype, choices = elements.promoted(e, [as_operand(e, x), as_operand(e, y)])

    def choose(test: Register, a: Register, b: Register) -> Register:
        return numbers.truth(e.numpys(test)).select(a.convert(dtype), b.convert(dtype))

    return as_array(
        maps.mapped(e, Elementwise(dtype, choose), [as_operand(e, condition), *choices])
    )


@models(*named("clip"))
def _clip(e: Emitter, a: Value, low: Value, high: Value, /) -> Value:
    first = as_operand(e, a)
    first = e.numpys(first.value) if isinstance(first, Number) else first
    _, given = elements.promoted(e, [first, as_operand(e, low), as_operand(e, high)])
    return maps.mapped(e, elements.traced(e, builder_of(np.clip), given), given)


@models(*named("round", "around"))
def _round(e: Emitter, a: Value, decimals: Given = None) -> Value:
    x = as_operand(e, a)
    places = 0 if decimals is None else fixed(decimals)
    if not x.dtype.is_float or type(places) is not int:
        raise Stop("it rounds integers, or to such decimals")
    e.refuse_if_heeded()
    return maps.mapped(e, elements.traced(e, builder_of(np.round), [x], places), [x])


def _scalar(dtype: DType, e: Emitter, x: Value, /) -> Value:
    if isinstance(x, Host) and x.kind is int:  # it has over 63 bits
        return taken(e, e.script.call(dtype.numpy.type, x))
    if not isinstance(x, Number):
        return _array(e, x, e.script.constant(dtype.numpy), copies=False)
    if dtype.is_integer and x.dtype.is_integer and e.decide(x.is_numpy):
        return e.numpys(x.value.convert(dtype))
    return e.numpys(numbers.as_element(e, x, dtype))


MODELS.update({kind: partial(_scalar, dtype) for kind, dtype in SCALARS.items()})


@models(np.ndarray.item, np.generic.item)
def _item(e: Emitter, x: Value, /) -> Value:
    if isinstance(x, Complex):
        return complexes.made(e, complexes.parts_of(e, x))
    number = expected(x, Number)
    if number.dtype in PYTHONS or number.dtype.is_float:
        return e.pythons(number.value.convert(FLOAT64 if number.dtype.is_float else number.dtype))
    return as_index(e, number)


# New arrays


def _made(e: Emitter, shape: Shape, dtype: DType, value: Given, is_fortran: bool = False) -> View:
    made = views.new(e, dtype, shape, is_fortran)
    if value is not None:
        element = e.numpys(numbers.as_element(e, expected(value, Number), dtype))
        maps.fill(e, made, maps.stretched(e, element, shape))
        e.spend(views.size_of(e, shape))
    return made


def _filled(value: int | None, e: Emitter, /, shape: Value, dtype: Given = None) -> Value:
    element = None if value is None else e.number(value)
    return _made(e, _shape(e, shape), _dtype(dtype, FLOAT64), element)


def _filled_like(value: int | None, e: Emitter, a: Value, /, dtype: Given = None) -> Value:
    return _full_like(e, a, None if value is None else e.number(value), dtype)


@models(np.full)
def _full(e: Emitter, shape: Value, fill_value: Value, dtype: Given = None) -> Value:
    return _made(e, _shape(e, shape), _dtype(dtype, expected(fill_value, Number).dtype), fill_value)


@models(np.full_like)
def _full_like(e: Emitter, a: Value, fill_value: Given, dtype: Given = None) -> Value:
    like = maps.as_formula(e, as_array(a))
    return _made(e, like.shape, _dtype(dtype, like.dtype), fill_value, maps.is_fortran(e, like))


for _name, _value in {"empty": None, "zeros": 0, "ones": 1}.items():
    MODELS[getattr(np, _name)] = partial(_filled, _value)
    MODELS[getattr(np, f"{_name}_like")] = partial(_filled_like, _value)


def _positions(e: Emitter, point: Point, axis: int) -> Register:
    index = point.indices[axis]
    is_along = point.lanes > 1 and point.axis % len(point.indices) == axis
    return index + e.vector(range(point.lanes)) if is_along else index


@models(np.eye, np.identity)
def _eye(e: Emitter, n: Value, /, *, dtype: Given = None) -> Value:
    (extent,), wanted = _shape(e, n), _dtype(dtype, FLOAT64)
    e.check(extent >= 0)

    def read(point: Point) -> Register:
        return _positions(e, point, 0).eq(_positions(e, point, 1)).convert(wanted)

    return Formula(wanted, (extent, extent), read, ())


@models(np.arange)
def _arange(e: Emitter, /, *ends: Value, dtype: Given = None) -> Value:
    if not 0 < len(ends) <= 3 or any(expected(x, Number).dtype is not INT64 for x in ends):
        raise Stop("it counts in other than ints")
    span, wanted = expected(range_of(e, *ends), Stated).span, _dtype(dtype, INT64)
    if wanted not in (INT64, FLOAT64):
        raise Stop("it counts in a narrow dtype")
    for end in span.start.value, span.stop:
        e.check_below(end + (1 << 40), 1 << 41, "an int is huge")

    def read(point: Point) -> Register:
        return (_positions(e, point, 0) * span.step + span.start.value).convert(wanted)

    return Formula(wanted, (iterators.length_of_range(span),), read, ())


def _array(e: Emitter, given: Value, /, dtype: Given = None, *, copies: bool = True) -> Value:
    wanted = None if is_none(dtype) else dtype_of(fixed(dtype))
    if isinstance(given, Items):
        return operators.from_items(e, given, wanted)
    if isinstance(given, Sequence):
        read, length = sequences.reader_of_numbers(e, given), sequences.length_of(given)
        made = views.new(e, wanted or read(e.value(0)).dtype, (length,))
        with e.range(0, length) as at:
            views.store(made, Point((at,)), numbers.as_element(e, read(at), made.dtype))
        e.spend(length)
        return made
    array = as_array(given)
    if not copies and wanted in (None, array.dtype):
        return array
    return maps.converted(e, array, wanted or array.dtype)


@models(np.copy)
def _copied_in_its_order(e: Emitter, a: Value, /) -> Value:
    return _array(e, a)


@models(np.array, np.ndarray.astype)
def _copied(e: Emitter, given: Value, /, dtype: Given = None) -> Value:
    return _array(e, given, dtype)


@models(np.asarray)
def _asarray(e: Emitter, given: Value, /, dtype: Given = None) -> Value:
    return _array(e, given, dtype, copies=False)


@models(np.ndarray.copy)
def _copy(e: Emitter, a: Value, /) -> Value:
    return maps.stored(e, as_array(a), in_c_order=True)


@models(np.ndarray.fill)
def _fill(e: Emitter, a: Value, value: Value, /) -> Value:
    maps.assign(e, expected(a, View), expected(value, Number))
    return e.script.none


# Views and positions


@models(*named("transpose"))
def _transpose(e: Emitter, a: Value, /) -> Value:
    view = maps.in_memory(e, as_array(a))
    return views.permuted(e, view, reversed(range(len(view.shape))))


@models(np.reshape)
def _reshaped(e: Emitter, a: Value, shape: Value, /) -> Value:
    return _reshape(e, a, shape)


@models(np.ndarray.reshape)
def _reshape(e: Emitter, a: Value, first: Value, /, *others: Value) -> Value:
    view = maps.in_memory(e, as_array(a))
    shape, size = (
        _shape(e, Items(tuple, (first, *others)) if others else first),
        views.size_of(e, view.shape),
    )
    stated = [extent for extent in shape if known(extent) != -1]
    if not shape or len(stated) < len(shape) - 1:
        raise Stop("NumPy raises there, or gives no axes")
    for extent in stated:
        e.check_below(extent - 1, 1 << 62 // len(stated), "an axis is empty or very long")
    rest, remainder = divided(e, size, views.size_of(e, stated))
    e.check(remainder.eq(0) & (rest.eq(1) if len(stated) == len(shape) else rest > 0))
    e.check(views.is_dense(e, view), "it may have to copy")
    shape = tuple(rest if known(extent) == -1 else extent for extent in shape)
    strides, bounds = views.dense_strides(e, view.dtype, shape), (NO_HINT,) * len(shape)
    return view._replace(shape=shape, strides=strides, bounds=bounds, is_whole=e.flag(False))


@models(*named("ravel"))
def _ravel(e: Emitter, a: Value, /) -> Value:
    return _reshape(e, a, e.number(-1))


@models(np.ndarray.flatten)
def _flatten(e: Emitter, a: Value, /) -> Value:
    return _copy(e, _ravel(e, _copy(e, a)))


@models(np.flatnonzero)
def _flatnonzero(e: Emitter, a: Value, /) -> Value:
    mask = maps.as_formula(e, as_array(a))
    if len(mask.shape) != 1:
        raise Stop("it has several axes")
    return selections.positions_of(e, mask)._replace(is_whole=e.flag(False))


@models(*named("nonzero"))
def _nonzero(e: Emitter, a: Value, /) -> Value:
    return Items(tuple, (_flatnonzero(e, a),))


@models(*named("searchsorted"))
def _searchsorted(e: Emitter, a: Value, v: Value, side: Given = None) -> Value:
    """For one key. A NaN sorts last."""
    view, key, wanted = maps.in_memory(e, as_array(a)), expected(v, Number), fixed(side)
    if len(view.shape) != 1 or wanted not in (None, "left", "right"):
        raise Stop("NumPy raises there")
    dtype = dtype_of(np.result_type(view.dtype.numpy, key.dtype.numpy))
    x, low, high = key.value.convert(dtype), e.variable(0), e.variable(view.shape[0])
    with e.loop() as go_on_if:
        go_on_if(low.value < high.value)
        middle = (low.value + high.value) >> 1
        y = views.load(view, Point((middle,))).convert(dtype)
        is_later = ~_sorts_before(x, y) if wanted == "right" else _sorts_before(y, x)
        low.value, high.value = (
            is_later.select(middle + 1, low.value),
            is_later.select(high.value, middle),
        )
    e.is_inexact |= e.reading.is_free  # in values that are not sorted
    return e.numpys(low.value)


def _sorts_before(x: Register, y: Register) -> Register:
    return (x < y) | (y.ne(y) & x.eq(x))


@models(np.ndindex)
def _ndindex(e: Emitter, first: Value, /, *others: Value) -> Value:
    if isinstance(first, Items) and first.kind is not tuple:
        raise Stop("NumPy raises there")
    shape = _shape(e, Items(tuple, (first, *others)) if others else first)
    for extent in shape:
        e.check_below(extent, 1 << 60 // max(len(shape), 2))
    flat = iterators.iterator_of(e, range_of(e, e.count(views.size_of(e, shape))))
    return iterators.unravelling(expected(flat, Counting), shape)


# Reductions and products


def _reduced(fold: Fold, e: Emitter, a: Value, /, axis: Given = None) -> Value:
    if fold in (folds.total, folds.product, folds.mean) and as_array(a).dtype.is_float:
        e.refuse_if_heeded()
    along: Any = fixed(axis)
    if along is not None and type(along) is not int:
        raise Stop("it has such axes")
    return folds.reduced(e, as_array(a), fold, along)


def _moment(
    fold: Callable[..., Register],
    e: Emitter,
    a: Value,
    /,
    axis: Given = None,
    *,
    ddof: Given = None,
) -> Value:
    e.refuse_if_heeded()
    if (removed := fixed(ddof) or 0) not in (0, 1):
        raise Stop("it has such a ddof")
    return _reduced(partial(fold, removed=int(removed == 1)), e, a, axis)


_FOLDS: dict[str, Fold] = {
    "sum": folds.total,
    "prod": folds.product,
    "mean": folds.mean,
    "any": folds.any_true,
    "all": folds.all_true,
    "min amin": partial(folds.extreme, wins=operator.lt),
    "max amax": partial(folds.extreme, wins=operator.gt),
    "argmin": partial(folds.place_of_extreme, wins=operator.lt),
    "argmax": partial(folds.place_of_extreme, wins=operator.gt),
}
for _names, _fold in _FOLDS.items():
    models(*named(*_names.split()))(partial(_reduced, _fold))
models(*named("var"))(partial(_moment, folds.variance))
models(*named("std"))(partial(_moment, folds.deviation))


@models(np.ptp)
def _ptp(e: Emitter, a: Value, /, axis: Given = None) -> Value:
    ends = (_reduced(_FOLDS[name], e, a, axis) for name in ("max amax", "min amin"))
    return ufunc_call(e, np.subtract, *ends)


@models(np.linalg.norm)
def _norm(e: Emitter, x: Value, /, *, axis: Given = None) -> Value:
    e.refuse_if_heeded()
    return _reduced(folds.norm, e, x, axis)


#: NumPy 2.3 changed it from Python's int.
_COUNTS_IN_NUMPY = isinstance(np.count_nonzero(np.ones(1)), np.generic)


@models(np.count_nonzero)
def _count_nonzero(e: Emitter, a: Value, /) -> Value:
    count = expected(_reduced(folds.count_nonzero, e, a), Number)
    return count._replace(is_numpy=e.flag(_COUNTS_IN_NUMPY))


@models(*named("dot"))
def _dot(e: Emitter, a: Value, b: Value, /) -> Value:
    return folds.matrix_product(e, as_array(a), as_array(b))


@models(np.inner, np.vdot)
def _inner(e: Emitter, a: Value, b: Value, /) -> Value:
    if len(as_array(a).shape) + len(as_array(b).shape) > 2:
        raise Stop("it has several axes")
    return _dot(e, a, b)


@models(np.outer)
def _outer(e: Emitter, a: Value, b: Value, /) -> Value:
    left, right = (maps.in_memory(e, as_array(each)) for each in (a, b))
    if len(left.shape) + len(right.shape) > 2:
        raise Stop("it has several axes")
    left = left._replace(shape=(pinned(e, left.shape[0]),))
    column = views.sliced(e, left, (Items(slice, (e.script.none,) * 2), e.script.none))
    return maps.of_ufunc(e, np.multiply, [column, right])


@models(np.diff)
def _diff(e: Emitter, a: Value, /) -> Value:
    view, none, dots = maps.in_memory(e, as_array(a)), e.script.none, e.script.constant(...)
    ends = Items(slice, (e.number(1), none)), Items(slice, (none, e.number(-1)))
    ufunc = np.not_equal if view.dtype.kind == "b" else np.subtract
    return maps.of_ufunc(e, ufunc, [views.sliced(e, view, (dots, each)) for each in ends])


@models(np.cross)
def _cross(e: Emitter, a: Value, b: Value, /) -> Value:
    dtype, given = elements.promoted(e, [as_array(a), as_array(b)])
    if any(len(as_array(each).shape) != 1 for each in given) or dtype.kind == "b":
        raise Stop("it has such operands")
    x, y = (
        [
            expected(item, Number)
            for item in operators.unpacked(e, maps.converted(e, as_array(v), dtype), 3)
        ]
        for v in given
    )
    times = partial(numbers.binary, e, operator.mul)
    parts = (
        numbers.binary(e, operator.sub, times(x[i], y[j]), times(x[j], y[i]))
        for i, j in ((1, 2), (2, 0), (0, 1))
    )
    return operators.from_items(e, Items(tuple, tuple(parts)))

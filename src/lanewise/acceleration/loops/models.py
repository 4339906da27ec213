"""Python's built-in functions and `math`, as a loop runs them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from lanewise.acceleration.loops import iterators, maps, numbers, operators, sequences
from lanewise.acceleration.loops.elements import is_finite
from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.hosts import fixed
from lanewise.acceleration.loops.integers import FAR, as_index
from lanewise.acceleration.loops.numbers import Function, c_function
from lanewise.acceleration.loops.objects import called
from lanewise.acceleration.loops.values import (
    PYTHONS,
    Enumerating,
    Formula,
    Hint,
    Items,
    Number,
    Point,
    Scalar,
    Sequence,
    Stated,
    Value,
    View,
    Zipping,
    constant,
    expected,
)
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.core.dtypes import BOOL, FLOAT64, INT64
from lanewise.jit.values import Register

Model = Callable[..., Value]
Modelled = TypeVar("Modelled", bound=Model)

#: By the function that it stands for. A model takes the emitter, and then the call's arguments.
MODELS: dict[object, Model] = {}


def models(*functions: object) -> Callable[[Modelled], Modelled]:
    def declare(model: Modelled) -> Modelled:
        MODELS.update(dict.fromkeys(functions, model))
        return model

    return declare


# Iteration


@models(range)
def range_of(
    e: Emitter, first: Value, last: Value | None = None, by: Value | None = None, /
) -> Value:
    start, stop = (e.number(0), first) if last is None else (first, last)
    step = e.value(1) if by is None else as_index(e, by).value
    first, last = as_index(e, start), as_index(e, stop)
    return Stated(iterators.new_range(e, first, last, step), last.value)


@models(enumerate)
def _enumerate(e: Emitter, iterable: Value, start: Value | None = None) -> Value:
    first = as_index(e, e.number(0) if start is None else start)
    e.check_below(first.value + FAR // 2, FAR, "an int is huge")
    counter = first._replace(value=e.varying(first.value))
    return Enumerating(iterators.iterator_of(e, iterable), counter)


@models(zip)
def _zip(e: Emitter, *iterables: Value, strict: Value | None = None) -> Value:
    return Zipping(tuple(iterators.iterator_of(e, each) for each in iterables), bool(fixed(strict)))


@models(reversed)
def _reversed(e: Emitter, sequence: Value, /) -> Value:
    return iterators.reversed_of(e, sequence)


@models(len)
def _len(e: Emitter, value: Value, /) -> Value:
    return e.count(operators.length_of(e, value))


@models(slice)
def _slice(
    e: Emitter, first: Value, last: Value | None = None, by: Value | None = None, /
) -> Value:
    none = e.script.none
    ends = (none, first) if last is None else (first, last)
    return Items(slice, (*ends, none if by is None else by))


@models(isinstance)
def _isinstance(e: Emitter, value: Value, classes: Value, /) -> Value:
    wanted = fixed(classes)
    kinds = wanted if isinstance(wanted, tuple) else (wanted,)
    if not all(type(each) is type for each in kinds) or isinstance(value, Host):
        raise Stop("a class may answer it")
    if isinstance(value, Scalar):
        kind = value.dtype.numpy.type if e.decide(value.is_numpy) else PYTHONS[value.dtype]
    elif isinstance(value, Items):
        kind = value.kind
    else:
        kind = np.ndarray if isinstance(value, View | Formula) else expected(value, Sequence).kind
    return e.number(issubclass(kind, kinds))


# Lists


@models(list.append)
def _append(e: Emitter, target: Value, item: Value, /) -> Value:
    sequences.append(e, expected(target, Sequence), operators.shared(e, item, None))
    return e.script.none


@models(list.pop)
def _pop(e: Emitter, target: Value, index: Value | None = None, /) -> Value:
    return sequences.pop(e, expected(target, Sequence), e.number(-1) if index is None else index)


# Numbers


@models(abs)
def _abs(e: Emitter, x: Value, /) -> Value:
    return operators.operate(e, operator.abs, [x], None)


@models(pow)
def _pow(e: Emitter, base: Value, exp: Value) -> Value:
    return operators.operate(e, operator.pow, [base, exp], None)


@models(divmod)
def _divmod(e: Emitter, x: Value, y: Value, /) -> Value:
    pair = expected(x, Number), expected(y, Number)
    return Items(
        tuple, tuple(numbers.binary(e, op, *pair) for op in (operator.floordiv, operator.mod))
    )


@models(int)
def _int(e: Emitter, x: Value, /) -> Value:
    return numbers.as_int(e, expected(x, Number))


@models(float)
def _float(e: Emitter, x: Value, /) -> Value:
    if isinstance(x, Host) and x.kind is str and x.is_constant:
        return e.number(e.script.call(float, x).example)
    if isinstance(x, Number) and x.marker and x.marker.kind is float:
        return x
    return e.pythons(_real(x))


@models(bool)
def _bool(e: Emitter, x: Value, /) -> Value:
    return e.pythons(operators.truth(e, x))


def _real(x: Value) -> Register:
    return expected(x, Number).value.convert(FLOAT64)


def _rounded(name: str, e: Emitter, x: Value, /) -> Value:
    """To an int."""
    number = expected(x, Number)
    if number.dtype is BOOL or (number.dtype is not FLOAT64 and name == "trunc"):
        raise Stop("Python may raise there")
    if number.dtype.is_integer:
        if name != "rint":  # NumPy's ints go through a float
            e.check_below(as_index(e, x).value + (1 << 53), 1 << 54, "an int is huge")
        return as_index(e, x)
    cut = numbers.truncated(e, real := _real(x))
    rest = real - cut.convert(FLOAT64)
    if name == "rint":
        half, is_odd = constant(e, 0.5, FLOAT64), (cut & 1).ne(0)
        goes_on = (abs(rest) > half) | (abs(rest).eq(half) & is_odd)
        return e.pythons(cut + goes_on.select((rest < 0).select(e.value(-1), 1), 0))
    if name == "floor":
        return e.pythons(cut - (rest < 0).convert(INT64))
    return e.pythons(cut + (rest > 0).convert(INT64) if name == "ceil" else cut)


MODELS.update({getattr(math, name): partial(_rounded, name) for name in ("floor", "ceil", "trunc")})


@models(round)
def _round(e: Emitter, number: Value, ndigits: Value | None = None) -> Value:
    if ndigits is None:
        return _rounded("rint", e, number)
    x = expected(number, Number)
    if x.dtype is not FLOAT64 or e.decide(x.is_numpy):
        raise Stop("it rounds such a number")
    return called(round, FLOAT64, e, x, ndigits)


def _extreme(beats: Function, e: Emitter, first: Value, /, *others: Value) -> Value:
    """The first of equals wins, and a NaN beats nothing."""
    if not others and isinstance(first, View | Formula | Sequence):
        return _extreme_of_many(e, beats, first)
    given = (first, *others) if others else expected(first, Items).items
    if not given:
        raise Stop("Python raises there")

    def pick(best: Number, other: Number) -> Number:
        chosen = numbers.chosen(e, numbers.binary(e, beats, other, best).value, other, best)
        bounds = [x.least.fact for x in (best, other) if x.least.fact is not None]
        is_bounded = len(bounds) == 2 and chosen.dtype is INT64
        return (
            chosen._replace(least=Hint((max if beats is operator.gt else min)(bounds)))
            if is_bounded
            else chosen
        )

    return reduce(pick, (expected(each, Number) for each in given))


def _numbers_in(e: Emitter, whole: Value) -> tuple[Register, Callable[[Register], Number]]:
    """The length of a vector or of a list, and what reads an item."""
    if isinstance(whole, Sequence):
        return sequences.length_of(whole), sequences.reader_of_numbers(e, whole)
    formula = maps.as_formula(e, operators.as_array(whole))
    if len(formula.shape) != 1:
        raise Stop("it runs over rows")
    return formula.shape[0], lambda at: e.numpys(formula.read(Point((at,))))


def _extreme_of_many(e: Emitter, beats: Function, whole: Value) -> Value:
    length, read = _numbers_in(e, whole)
    maps.check_size(e, (length,))
    e.check(length > 0)
    best, is_numpy = map(e.variable, read(e.value(0))[:2])
    with e.range(1, length) as at:
        item = read(at)
        wins = beats(item.value, best.value)
        best.value = wins.select(item.value, best.value)
        is_numpy.value = wins.select(item.is_numpy, is_numpy.value)
    return Number(best.value, is_numpy.value)


MODELS.update({min: partial(_extreme, operator.lt), max: partial(_extreme, operator.gt)})


@models(sum)
def _sum(e: Emitter, iterable: Value, /) -> Value:
    """Of Python's own floats, each version of Python has its way, so Python is called."""
    length, read = _numbers_in(e, iterable)
    maps.check_size(e, (length,))
    if not e.decide(length > 0):
        return e.number(0)
    first = read(e.value(0))
    if isinstance(iterable, Sequence):
        with e.range(0, length) as at:
            e.check(~read(at).is_numpy, "an item has another type")
        return called(sum, FLOAT64 if first.dtype.is_float else INT64, e, iterable)
    total = e.variable(numbers.binary(e, operator.add, e.number(0), first).value)
    with e.range(1, length) as at:
        total.value = numbers.binary(e, operator.add, e.numpys(total.value), read(at)).value
    return e.numpys(total.value)


def _of_c(name: str, count: int, e: Emitter, /, *args: Value) -> Value:
    """Python raises, or has its own answer, where finite numbers give one that is not."""
    if len(args) != count:
        return called(getattr(math, name), FLOAT64, e, *args)
    given = list(map(_real, args))
    result = given[0].sqrt() if name == "sqrt" else c_function(e, name, *given)
    is_gap = e.flag(False)
    for each in given:
        is_gap |= each.ne(each)
    with e.when(~is_finite(result), rarely=True):
        e.check(is_gap)
    return e.pythons(result)


for _count, _names in {
    1: "sqrt exp expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh erf erfc",
    2: "pow atan2 fmod",
}.items():
    MODELS.update({getattr(math, name): partial(_of_c, name, _count) for name in _names.split()})
for _dtype, _names in {
    FLOAT64: "asinh acosh atanh cbrt exp2 gamma lgamma hypot ldexp remainder nextafter",
    INT64: "gcd lcm isqrt",
}.items():
    MODELS.update(
        {getattr(math, x): partial(called, getattr(math, x), _dtype) for x in _names.split()}
    )


def _exact(compute: Callable[..., Register], e: Emitter, /, *args: Value) -> Value:
    return e.pythons(compute(*map(_real, args)))


def _scaled(factor: float) -> Callable[[Register], Register]:
    return lambda x: x * constant(x.code, factor, FLOAT64)


_EXACT: dict[object, Callable[..., Register]] = {
    math.fabs: lambda x: abs(x),
    math.isnan: lambda x: x.ne(x),
    math.isfinite: lambda x: is_finite(x),
    math.isinf: lambda x: abs(x).eq(constant(x.code, math.inf, FLOAT64)),
    math.copysign: lambda x, y: x.code.call("llvm.copysign.f64", FLOAT64, x, y),
    math.radians: _scaled(math.pi / 180),
    math.degrees: _scaled(180 / math.pi),
}
MODELS.update({function: partial(_exact, compute) for function, compute in _EXACT.items()})

"""Operators on Python's numbers and NumPy's scalars, each by its own rules."""

from __future__ import annotations

import operator
import platform
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from lanewise.acceleration.loops import elements, integers
from lanewise.acceleration.loops.elements import is_finite
from lanewise.acceleration.loops.emitter import Emitter, is_below
from lanewise.acceleration.loops.integers import TOO_LONG, exact_float
from lanewise.acceleration.loops.values import PYTHONS, Number, constant, known
from lanewise.acceleration.reading.script import Stop
from lanewise.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from lanewise.core.operating_system import math_function
from lanewise.graph.operators import COMPARISONS, OPERATORS
from lanewise.jit.values import PURE, Register

Function = Callable[..., Any]

UFUNCS = {each.function: each.ufunc for each in OPERATORS}
_COMPARISONS = {each.function for each in COMPARISONS}
_SLOW_TICKS = 20  # for a function that may take a microsecond
_BITWISE = operator.and_, operator.or_, operator.xor
ON_FLOATS = operator.add, operator.sub, operator.mul, operator.truediv


def truth(number: Number) -> Register:
    return number.value if number.dtype is BOOL else number.value.ne(0)


def c_function(e: Emitter, name: str, *args: Register) -> Register:
    """Under another name, so that LLVM does not put arithmetic of its own in its place."""
    e.spend(_SLOW_TICKS)
    e.imports[f"{PURE}{name}"] = math_function(name)
    return e.call(f"{PURE}{name}", args[0].dtype, *args)


def _widened(number: Number) -> Number:
    """Beside an int or a float, a bool counts as 0 or 1 to Python and NumPy alike."""
    return number._replace(value=number.value.convert(INT64)) if number.dtype is BOOL else number


def binary(e: Emitter, function: Function, a: Number, b: Number) -> Number:
    is_numpy = a.is_numpy | b.is_numpy
    if function is operator.matmul:
        raise Stop("Python raises there")
    if a.dtype is b.dtype is BOOL and function in _BITWISE:
        return Number(function(a.value, b.value), is_numpy)
    are_bools = a.dtype is b.dtype is BOOL and function not in _COMPARISONS
    if a.dtype not in PYTHONS or b.dtype not in PYTHONS or (are_bools and e.decide(is_numpy)):
        return _of_numpy(e, function, [a, b])
    a, b = _widened(a), _widened(b)
    are_ints = a.dtype is b.dtype is INT64
    if function in _COMPARISONS:
        x, y = (a.value, b.value) if are_ints else (exact_float(e, a), exact_float(e, b))
        if x.name in e.lengths:
            return Number(_length_compared(e, function, e.lengths[x.name], y), is_numpy)
        return Number(compared(function, x, y), is_numpy)
    if are_ints and function is not operator.truediv:
        return integers.operate(e, function, a, b)
    x, y = (exact_float(e, each) if are_ints else each.value.convert(FLOAT64) for each in (a, b))
    if function in (operator.truediv, operator.floordiv, operator.mod):
        e.check(is_numpy | (e.flag(known(y) != 0) if known(y) is not None else y.ne(0)))
    result = _of_floats(e, function, x, y)
    if function is operator.pow:  # where Python raises, or gives a complex number
        e.check(is_numpy | is_finite(result) | x.ne(x) | y.ne(y))
    if known(is_numpy) != 0 and e.why_heeded:
        is_quiet = e.flag(False) if e.heeds_underflow else is_finite(result)
        e.check(~is_numpy | is_quiet, e.why_heeded)
    return e.anew(Number(result, is_numpy))


def compared(function: Function, x: Register, y: Register) -> Register:
    if function in (operator.eq, operator.ne):
        return x.eq(y) if function is operator.eq else x.ne(y)
    result: Register = function(x, y)
    return result


def _length_compared(
    e: Emitter, function: Function, parts: tuple[Register, Register], limit: Register
) -> Register:
    """As in `abs(z) > 2`, where the squares tell unless they are close."""
    square, bound = parts[0] * parts[0] + parts[1] * parts[1], limit * abs(limit)
    margin = abs(bound) * constant(e, 2.0**-40, FLOAT64) + constant(e, 1e-300, FLOAT64)
    result = e.variable(compared(function, square, bound))
    with e.when(~(abs(square - bound) > margin), rarely=True):
        result.value = compared(function, c_function(e, "hypot", *parts), limit)
    return result.value


def _of_floats(e: Emitter, function: Function, x: Register, y: Register) -> Register:
    if function in ON_FLOATS:
        result: Register = function(x, y)
        return result
    if function is operator.pow:
        return power(e, x, y)
    if function not in (operator.floordiv, operator.mod):
        raise Stop("Python raises there")
    e.spend(_SLOW_TICKS)
    return elements.traced(e, elements.builder_of(function), [e.numpys(x), e.numpys(y)]).emit(x, y)


@cache
def _has_a_close_pow() -> bool:
    """From 2.28 on, glibc's errs by under 0.514 ulp on results within 2^100 of 1."""
    name, version = platform.libc_ver()
    return name == "glibc" and tuple(map(int, version.split(".")[:2])) >= (2, 28)


def power(e: Emitter, x: Register, y: Register) -> Register:
    """The C library's. A square that is far from a tie is what that would give."""
    if x.dtype is FLOAT32:
        return c_function(e, "powf", x, y)
    if not (known(y) == 2 and e.host.has_fma and _has_a_close_pow()):
        return c_function(e, "pow", x, y)
    result = e.variable(square := x * x)
    # Just below a power of two, the floats lie closer together.
    binade = (square.bitcast(INT64) - 1) & 0x7FF << 52
    is_moderate = is_below(binade - (923 << 52), e.value(200 << 52))
    margin = binade.bitcast(FLOAT64) * constant(e, 0.486 * 2.0**-52, FLOAT64)
    with e.when(~(is_moderate & (abs(x.fma(x, -square)) < margin)), rarely=True):
        result.value = c_function(e, "pow", x, y)
    return result.value


def _of_numpy(e: Emitter, function: Function, operands: list[Number]) -> Number:
    if function is operator.pow:
        dtype, (a, b) = elements.promoted(e, [*operands])
        if dtype.is_float:
            assert isinstance(a, Number) and isinstance(b, Number)
            e.refuse_if_heeded()
            return e.numpys(power(e, a.value.convert(dtype), b.value.convert(dtype)))
    return of_ufunc(e, UFUNCS[function], operands)


def of_ufunc(e: Emitter, ufunc: np.ufunc, operands: list[Number]) -> Number:
    function, given = elements.of_ufunc(e, ufunc, [*operands])
    return e.numpys(function.emit(*(each.value for each in given if isinstance(each, Number))))


def unary(e: Emitter, function: Function, number: Number) -> Number:
    x = number.value
    if number.dtype is BOOL and not e.decide(number.is_numpy):
        if function is operator.invert:
            raise Stop("Python may warn there")
        return unary(e, function, _widened(number))
    if number.dtype is FLOAT64 and function is not operator.invert:
        if known(x) is not None:
            return Number(constant(e, function(known(x)), FLOAT64), number.is_numpy)
        return Number(x if function is operator.pos else function(x), number.is_numpy)
    if number.dtype is not INT64:
        if number.dtype is FLOAT64:
            raise Stop("Python raises there")
        return of_ufunc(e, UFUNCS[function], [number])
    if function in (operator.pos, operator.invert):
        return Number(x if function is operator.pos else ~x, number.is_numpy)
    e.check(x.ne(INT64.min), TOO_LONG)
    return Number(-x if function is operator.neg else x.max(-x), number.is_numpy)


def truncated(e: Emitter, x: Register) -> Register:
    """A float, as `int` gives it."""
    e.check(abs(x) < constant(e, 2.0**63, x.dtype))
    return x.convert(INT64)


def as_int(e: Emitter, number: Number) -> Number:
    if number.dtype.is_float:
        return e.pythons(truncated(e, number.value))
    return integers.as_index(e, _widened(number))


def as_element(e: Emitter, number: Number, dtype: DType) -> Register:
    """What a store of it leaves in an array. NumPy may refuse a number that does not fit."""
    value = number.value
    if dtype is number.dtype or dtype is BOOL:
        return truth(number) if dtype is BOOL else value
    if dtype.is_integer:
        return elements.fitted(e, as_int(e, number), dtype).value
    if dtype is FLOAT32 and number.dtype.size == 8:
        wide = exact_float(e, as_int(e, number)) if number.dtype.is_integer else value
        return elements.fitted(e, e.pythons(wide), dtype).value
    return value.convert(dtype)


def chosen(e: Emitter, condition: Register, a: Number, b: Number) -> Number:
    """`a if condition else b`, with no branch if they have one dtype."""
    if a.dtype is not b.dtype or a.marker or b.marker:
        return a if e.decide(condition) else b
    is_same_kind = a.is_numpy.name == b.is_numpy.name
    is_numpy = a.is_numpy if is_same_kind else condition.select(a.is_numpy, b.is_numpy)
    return Number(condition.select(a.value, b.value), is_numpy)

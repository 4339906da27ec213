"""Complex numbers, as two floats. Python's and NumPy's each keep their own steps, and so bits."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np

from lanewise.acceleration.loops import elements, numbers
from lanewise.acceleration.loops.elements import is_finite
from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.integers import exact_float
from lanewise.acceleration.loops.numbers import UFUNCS, Function, c_function
from lanewise.acceleration.loops.values import Complex, Number, Scalar, constant, known
from lanewise.acceleration.reading.script import Stop
from lanewise.core.dtypes import FLOAT64, DType, as_dtype, complex_for
from lanewise.graph.stand_ins import StandIn
from lanewise.jit.values import Register
from lanewise.ops.complex_parts import joined

Parts = tuple[Register, Register]

#: From then on, Python gives a real operand no imaginary zero, and looks again at a pair of NaNs.
_FOLLOWS_C99 = sys.version_info >= (3, 14)
_MOST_MULTIPLIED = 100  # of the whole powers that Python takes by squaring


def made(e: Emitter, parts: Parts, is_numpy: bool = False) -> Complex:
    return Complex(*(Number(part, e.flag(is_numpy)) for part in parts))


def parts_of(e: Emitter, x: Scalar, part: DType = FLOAT64) -> Parts:
    """As a store into an array converts them."""
    if isinstance(x, Number):
        return numbers.as_element(e, x, part), constant(e, 0, part)
    return numbers.as_element(e, x.real, part), numbers.as_element(e, x.imag, part)


def are_finite(parts: Parts) -> Register:
    return is_finite(parts[0]) & is_finite(parts[1])


def truth(z: Complex) -> Register:
    return numbers.truth(z.real) | numbers.truth(z.imag)


def conjugate(z: Complex) -> Complex:
    return z._replace(imag=Number(-z.imag.value, z.is_numpy))


@cache
def _rounds_each_product(dtype: DType, is_numpy: bool) -> bool:
    """Where it can, a C compiler may have fused one into the sum, as only its own code tells."""
    z = (1 + 2.0 ** (1 - dtype.part.precision)) * (1 + 1j)
    z = dtype.numpy.type(z) if is_numpy else z
    return bool((z * z).real == 0)


def _product(z: Parts, w: Parts) -> Parts:
    (a, b), (c, d) = z, w
    return a * c - b * d, a * d + b * c


def _quotient(e: Emitter, z: Parts, w: Parts, is_numpy: bool) -> Parts:
    """By Smith's method. Python takes the step if a part is not finite, as when `w` is zero."""
    (a, b), (c, d) = z, w
    is_wide = abs(c) >= abs(d)
    long, short = is_wide.select(c, d), is_wide.select(d, c)
    ratio = short / long
    real = is_wide.select(a + b * ratio, a * ratio + b)
    imag = is_wide.select(b - a * ratio, b * ratio - a)
    divisor = long + short * ratio
    if is_numpy:
        scale = constant(e, 1, divisor.dtype) / divisor
        result = real * scale, imag * scale
    else:
        result = real / divisor, imag / divisor
    e.check(are_finite(result))
    return result


def _arithmetic(e: Emitter, function: Function, z: Parts, w: Parts, is_numpy: bool) -> Parts:
    if function in (operator.add, operator.sub):
        return function(z[0], w[0]), function(z[1], w[1])
    if function not in (operator.mul, operator.truediv):
        raise Stop("complex numbers have no order, and no remainder")
    if not _rounds_each_product(complex_for(z[0].dtype), is_numpy):
        raise Stop("this build multiplies complex numbers in a way of its own")
    if function is operator.truediv:
        return _quotient(e, z, w, is_numpy)
    real, imag = _product(z, w)
    if _FOLLOWS_C99 and not is_numpy:
        e.check(real.eq(real) | imag.eq(imag), "a product is NaN")
    return real, imag


def _beside_a_real(e: Emitter, function: Function, a: Scalar, b: Scalar) -> Parts:
    (x, y), (u, v) = parts_of(e, a), parts_of(e, b)
    if function in (operator.add, operator.sub):
        other = v if function is operator.add else -v
        return function(x, u), y if isinstance(b, Number) else other
    if function is operator.mul:
        return x * u, y * u if isinstance(b, Number) else x * v
    if isinstance(b, Number):
        e.check(u.ne(0))
        return x / u, y / u
    real, imag = _arithmetic(e, function, (x, y), (u, v), is_numpy=False)
    e.check(real.ne(0) & imag.ne(0), "a zero may have either sign")
    return real, imag


def _whole_power(e: Emitter, z: Parts, exponent: int) -> Parts:
    one = result = constant(e, 1, FLOAT64), constant(e, 0, FLOAT64)
    for digit in bin(abs(exponent))[:1:-1]:
        if digit == "1":
            result = _arithmetic(e, operator.mul, result, z, is_numpy=False)
        z = _product(z, z)
    result = result if exponent > 0 else _quotient(e, one, result, is_numpy=False)
    e.check(are_finite(result))
    return result


def whole_exponent(x: Scalar) -> int | None:
    exponent = known(x.value) if isinstance(x, Number) else None
    is_whole = exponent is not None and abs(exponent) <= _MOST_MULTIPLIED and exponent % 1 == 0
    return int(exponent or 0) if is_whole else None


def is_pythons(e: Emitter, a: Scalar, b: Scalar) -> bool:
    """Whose operator it is. NumPy's float64 is a float, so Python's complex takes it."""
    is_a_float = isinstance(a, Complex) and b.dtype is FLOAT64
    return not e.decide(a.is_numpy if is_a_float else a.is_numpy | b.is_numpy)


def binary(e: Emitter, function: Function, a: Scalar, b: Scalar) -> Scalar:
    if not is_pythons(e, a, b):
        return _of_numpy(e, function, a, b)
    if function in (operator.eq, operator.ne):
        for each in a, b:
            if isinstance(each, Number):
                exact_float(e, each)
        return e.pythons(_equality(function, parts_of(e, a), parts_of(e, b)))
    if function is operator.pow:
        exponent = whole_exponent(b)
        assert exponent is not None
        return made(e, _whole_power(e, parts_of(e, a), exponent))
    is_mixed = isinstance(a, Number) or isinstance(b, Number)
    if _FOLLOWS_C99 and is_mixed and function in numbers.ON_FLOATS:
        return made(e, _beside_a_real(e, function, a, b))
    return made(e, _arithmetic(e, function, parts_of(e, a), parts_of(e, b), is_numpy=False))


def _equality(function: Function, z: Parts, w: Parts) -> Register:
    is_equal = z[0].eq(w[0]) & z[1].eq(w[1])
    return is_equal if function is operator.eq else ~is_equal


def _of_numpy(e: Emitter, function: Function, a: Scalar, b: Scalar) -> Scalar:
    if function in (operator.pow, operator.matmul):
        return of_ufunc(e, UFUNCS[function], [a, b])
    kinds = [elements.weak_type(e, each) for each in (a, b)]
    part = as_dtype(elements.common_type(kinds)).part
    z, w = parts_of(e, a, part), parts_of(e, b, part)
    if function in (operator.eq, operator.ne):
        return e.numpys(_equality(function, z, w))
    result = _arithmetic(e, function, z, w, is_numpy=True)
    if e.why_heeded:
        e.check(are_finite(result) & e.flag(not e.heeds_underflow), e.why_heeded)
    return made(e, result, is_numpy=True)


def length(e: Emitter, z: Parts) -> Register:
    """Python's, which is the C library's. It raises where that overflows."""
    for part in z:
        e.check((abs(part) < constant(e, 1e308, FLOAT64)) | ~is_finite(part))
    return c_function(e, "hypot", *z)


def unary(e: Emitter, function: Function, z: Complex) -> Scalar:
    if function is operator.invert:
        raise Stop("Python raises there")
    if function is not operator.abs:
        return Complex(*(numbers.unary(e, function, part) for part in z))
    if e.decide(z.is_numpy):
        return of_ufunc(e, np.absolute, [z])
    parts = parts_of(e, z)
    result = length(e, parts)
    e.lengths[result.name] = parts
    return e.pythons(result)


def of_ufunc(e: Emitter, ufunc: np.ufunc, operands: list[Scalar]) -> Scalar:
    *wanted, result = map(as_dtype, elements.dtypes_of_ufunc(e, ufunc, [*operands]))
    build, last = elements.builder_of(ufunc), operands[-1]
    given = list(zip(operands, wanted, strict=True))
    if ufunc is np.power and isinstance(last, Number) and known(last.is_numpy) == 0:
        if known(last.value) is not None:
            return applied(e, build, given[:1], result, known(last.value))
        if last.dtype.is_float:
            e.check(last.value.ne(constant(e, 0.5, FLOAT64)), "a power is a square root")
    return applied(e, build, given, result)


def applied(
    e: Emitter,
    build: Callable[..., object],
    operands: list[tuple[Scalar, DType]],
    result: DType,
    *options: Hashable,
) -> Scalar:
    """One of the table's builders, on operands that are converted to these dtypes."""
    reals = [part for x, dtype in operands for part in parts_of(e, x, dtype.part)]

    def part(name: str) -> Number:
        function = elements.traced(e, _part, [*map(e.numpys, reals)], build, options, name)
        return e.numpys(function.emit(*reals))

    return Complex(part("real"), part("imag")) if result.is_complex else part("real")


def _part(*given: Any) -> object:
    *reals, build, options, name = given
    operands: list[StandIn] = [*map(joined, reals[::2], reals[1::2])]
    return getattr(build(*operands, *options), name)

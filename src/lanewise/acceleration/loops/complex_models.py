"""`complex`, `cmath` and NumPy's functions of parts, as a loop runs them."""

from __future__ import annotations

import cmath
from functools import partial

import numpy as np

from lanewise.acceleration.loops import complexes, views
from lanewise.acceleration.loops.complexes import Parts, are_finite, made, parts_of
from lanewise.acceleration.loops.elements import builder_of
from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.models import MODELS, models
from lanewise.acceleration.loops.numbers import c_function
from lanewise.acceleration.loops.objects import called
from lanewise.acceleration.loops.operators import as_scalar
from lanewise.acceleration.loops.values import (
    Complex,
    Items,
    Number,
    Value,
    View,
    constant,
    expected,
)
from lanewise.acceleration.reading.script import Stop
from lanewise.core.dtypes import BOOL, COMPLEX64, COMPLEX128, FLOAT64, DType

_MOST_PLAIN_EXPONENT = 700  # beyond it, `cmath.exp` takes steps against overflow


@models(complex)
def _complex(e: Emitter, real: Value, imag: Value | None = None) -> Value:
    first = parts_of(e, as_scalar(real))
    if imag is None:
        return made(e, first)
    expected(real, Number)
    return made(e, (first[0], parts_of(e, expected(imag, Number))[0]))


def _numpys(dtype: DType, e: Emitter, x: Value, /) -> Value:
    return made(e, parts_of(e, as_scalar(x), dtype.part), is_numpy=True)


MODELS.update({x.numpy.type: partial(_numpys, x) for x in (COMPLEX64, COMPLEX128)})


def part_of(name: str, e: Emitter, x: Value, /) -> Value:
    """Its "real" or its "imag"."""
    if isinstance(x, Complex):
        return x.real if name == "real" else x.imag
    if isinstance(x, View) and x.dtype.is_complex:
        return views.part_of(e, x, name)
    number = expected(x, Number)
    if number.dtype is BOOL or number.marker:
        raise Stop("it takes a part of a bool or of a NaN")
    return number if name == "real" else Number(constant(e, 0, number.dtype), number.is_numpy)


MODELS.update({getattr(np, name): partial(part_of, name) for name in ("real", "imag")})


@models(complex.conjugate)
def _conjugate(e: Emitter, z: Value, /) -> Value:
    return complexes.conjugate(expected(z, Complex))


@models(np.angle)
def _angle(e: Emitter, z: Value, /) -> Value:
    number = expected(z, Complex)
    return complexes.applied(e, builder_of(np.angle), [(number, number.dtype)], number.dtype.part)


def _finite(e: Emitter, z: Value) -> Parts:
    """`cmath` has tables for the others."""
    parts = parts_of(e, as_scalar(z))
    e.check(are_finite(parts), "a part is not finite")
    return parts


def _turned(e: Emitter, parts: Parts) -> Complex:
    length, angle = parts
    return made(e, (length * c_function(e, "cos", angle), length * c_function(e, "sin", angle)))


@models(cmath.exp)
def _exp(e: Emitter, z: Value, /) -> Value:
    real, imag = _finite(e, z)
    e.check(real < constant(e, _MOST_PLAIN_EXPONENT, FLOAT64))
    return _turned(e, (c_function(e, "exp", real), imag))


@models(cmath.rect)
def _rect(e: Emitter, r: Value, phi: Value, /) -> Value:
    return _turned(e, _finite(e, _complex(e, r, phi)))


@models(cmath.polar)
def _polar(e: Emitter, z: Value, /) -> Value:
    return Items(tuple, (e.pythons(complexes.length(e, _finite(e, z))), _phase(e, z)))


@models(cmath.phase)
def _phase(e: Emitter, z: Value, /) -> Value:
    """Python raises if a quotient vanishes in the C library."""
    real, imag = _finite(e, z)
    angle = c_function(e, "atan2", imag, real)
    e.check((abs(angle) > constant(e, 1e-300, FLOAT64)) | imag.eq(0))
    return e.pythons(angle)


for _dtype, _names in {
    COMPLEX128: "sqrt log log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh",
    BOOL: "isnan isinf isfinite",
}.items():
    MODELS.update(
        {getattr(cmath, x): partial(called, getattr(cmath, x), _dtype) for x in _names.split()}
    )

"""Single draws from NumPy's generators, by the C functions that their methods call."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from lanewise.acceleration.loops.elements import is_finite
from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.integers import as_index
from lanewise.acceleration.loops.values import Number, Value, constant, expected
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.core.dtypes import FLOAT64, INT64
from lanewise.jit.values import POINTER, Register
from lanewise.native.cpython import IS_FREE_THREADED

Given = Value | None

_NEXT_DOUBLE = 24  # in NumPy's `bitgen_t`, which starts with its state
_LARGEST_RATE = 1e15


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(vars(np.random)["_generator"].__file__)


def _is_free(lock: Any) -> bool:
    """No thread can take it while the loop holds the GIL, and each poll asks again."""
    is_free: bool = lock.acquire(blocking=False)
    if is_free:
        lock.release()
    return is_free


class _Source:
    """Its public methods are the models of a generator's."""

    def __init__(self, e: Emitter, generator: Host) -> None:
        script, self._e = e.script, e
        bits = script.attribute(generator, "_bit_generator")
        if IS_FREE_THREADED or not script.holds(_is_free, script.attribute(bits, "lock")):
            raise Stop("another thread may be drawing from it")
        capsule = script.attribute(bits, "capsule")
        given = e.argument(capsule), e.constant("bits", b"BitGenerator\0")
        self._bits = e.once(capsule, lambda: e.call("PyCapsule_GetPointer", POINTER, *given))

    def _function(self, name: str) -> str:
        if not hasattr(_library(), name):
            raise Stop("this NumPy does not export its distributions")
        self._e.imports[name] = ctypes.cast(_library()[name], ctypes.c_void_p).value or 0
        self._e.will_write()
        return name

    def _drawn(self, name: str, *parameters: Register) -> Number:
        return self._e.pythons(self._e.call(self._function(name), FLOAT64, self._bits, *parameters))

    def _real(self, given: Given, default: float, is_positive: bool = False) -> Register:
        if given is None:
            return constant(self._e, default, FLOAT64)
        real = expected(given, Number).value.convert(FLOAT64)
        self._e.check(is_finite(real) & (real > 0) if is_positive else is_finite(real))
        return real

    def random(self) -> Number:
        self._e.will_write()
        state, draw = self._bits.load(POINTER), (self._bits + _NEXT_DOUBLE).load(POINTER)
        return self._e.pythons(self._e.call(draw, FLOAT64, state))

    def uniform(self, low: Given = None, high: Given = None) -> Number:
        start = self._real(low, 0)
        width = self._real(high, 1) - start
        self._e.check((width > 0) & (width < constant(self._e, math.inf, FLOAT64)))
        return self._drawn("random_uniform", start, width)

    def standard_normal(self) -> Number:
        return self._drawn("random_standard_normal")

    def normal(self, loc: Given = None, scale: Given = None) -> Number:
        return self._drawn("random_normal", self._real(loc, 0), self._real(scale, 1, True))

    def standard_exponential(self) -> Number:
        return self._drawn("random_standard_exponential")

    def exponential(self, scale: Given = None) -> Number:
        return self._drawn("random_exponential", self._real(scale, 1, True))

    def gamma(self, shape: Value, scale: Given = None) -> Number:
        return self._drawn("random_gamma", self._real(shape, 1, True), self._real(scale, 1, True))

    def beta(self, a: Value, b: Value) -> Number:
        return self._drawn("random_beta", self._real(a, 1, True), self._real(b, 1, True))

    def poisson(self, lam: Given = None) -> Number:
        e, rate = self._e, self._real(lam, 1, True)
        e.check(rate < constant(e, _LARGEST_RATE, FLOAT64))
        return e.pythons(e.call(self._function("random_poisson"), INT64, self._bits, rate))

    def integers(self, low: Value, high: Given = None) -> Number:
        e = self._e
        start, stop = (
            as_index(e, x).value for x in ((e.number(0), low) if high is None else (low, high))
        )
        e.check(start < stop)
        place, fill = e.stack(8), self._function("random_bounded_uint64_fill")
        e.call_void(fill, self._bits, start, stop - start - 1, 1, e.int32(0), place)
        return e.numpys(place.load())


_OF_THE_OLD_KIND = {
    "random": "random",
    "rand": "random",
    "random_sample": "random",
    "uniform": "uniform",
}


def is_generator(host: Host) -> bool:
    return host.kind is Generator or host.kind is RandomState


def model_of(e: Emitter, generator: Host, name: str) -> Callable[..., Value]:
    own = name if generator.kind is Generator else _OF_THE_OLD_KIND.get(name, "_")
    if own.startswith("_") or own not in vars(_Source):
        raise Stop("no loop draws from that distribution", f"{generator.kind.__name__}.{name}")
    model: Callable[..., Value] = getattr(_Source(e, generator), own)
    return model

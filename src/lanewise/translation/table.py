"""How a translation is declared, and what they all share."""

from __future__ import annotations

import platform
from collections.abc import Callable
from enum import Enum, auto
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import Shape, as_shape, broadcast
from lanewise.core.slicing import Window
from lanewise.graph.methods import Methods
from lanewise.graph.numpy_calls import NoTranslation
from lanewise.graph.op import FROM_NUMPY
from lanewise.graph.stand_ins import FloatsNeeded, NumberStandIn, StandIn
from lanewise.ops import elementwise
from lanewise.runtime.arguments import as_array

#: A stand-in, a Tensor or a captured array, or where NumPy takes one, a number or a list.
Array = Any
Dtype = np.dtype[Any]
Translation = TypeVar("Translation", bound=Callable[..., Any])

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


class Kind(Enum):
    ELEMENTWISE = auto()
    MOVEMENT = auto()  # it reads no more than it gives
    PASS = auto()  # it makes a pass of its own, and stores its result
    #: NumPy's own is a view, is quicker, or raises for some values. So `accelerate` uses that.
    SUBSTITUTE = auto()


KINDS: dict[object, Kind] = {}


def translates(kind: Kind, *originals: object) -> Callable[[Translation], Translation]:
    """The function also gains `out=`, which must be like its result, unless it has its own."""

    def declare(function: Translation) -> Translation:
        @wraps(function)
        def with_out(*args: object, out: Array = None, **options: object) -> Array:
            result = function(*args, **options)
            if out is not None and (out.shape, dtype_of(out)) != (result.shape, dtype_of(result)):
                raise NoTranslation("out has another shape or dtype than the result")
            return result

        has_out = "out" in (function.__kwdefaults__ or ())
        FROM_NUMPY.update(dict.fromkeys(originals, function if has_out else with_out))
        KINDS.update(dict.fromkeys(originals, kind))
        return function

    return declare


def named(*names: str) -> list[object]:
    """NumPy's functions and methods of these names."""
    return [
        getattr(home, name) for name in names for home in (np, np.ndarray) if hasattr(home, name)
    ]


def is_number(x: object) -> bool:
    return type(x) in (bool, int, float, NumberStandIn)


def known(number: Any) -> Any:
    """A Python number whose value decides which ops to use."""
    if type(number) is NumberStandIn:
        raise FloatsNeeded
    return number


def as_operand(x: Array) -> Array:
    return x if is_number(x) or isinstance(x, Methods) else as_array(x, "an operand")


def strong(x: Array) -> Array:
    """A number as a 0-d array too."""
    if type(x) is NumberStandIn:
        return elementwise.cast(x, x.dtype)
    return x if isinstance(x, Methods) else as_array(x, "an operand")


def dtype_of(x: Array) -> Dtype:
    return x.element.numpy if type(x) is StandIn else np.dtype(x.dtype)


def weak_dtype_of(x: Array) -> Dtype | type:
    """For a Python int or float, which takes the dtype of the arrays beside it, its type."""
    if not is_number(x):
        return dtype_of(x)
    kind: type = x.kind if type(x) is NumberStandIn else type(x)
    return np.dtype(bool) if kind is bool else kind


def result_type(*operands: Array) -> Dtype:
    dtypes = map(weak_dtype_of, operands)
    return np.result_type(*(each() if isinstance(each, type) else each for each in dtypes))


def converted(x: Array, dtype: Any) -> Array:
    """As NumPy casts. C leaves a float beyond an integer's range to the processor."""
    source, dtype = dtype_of(x), np.dtype(dtype)
    if source == dtype:
        return x
    if source.kind == "f" and dtype.kind in "iu":
        if dtype.kind == "u" and dtype.itemsize >= 4:
            raise NoTranslation(f"NumPy's cast of floats to {dtype} differs between its own loops")
        wide = np.iinfo(np.int64 if dtype.itemsize == 8 else np.int32)
        exact, whole = elementwise.widened(x), elementwise.cast(x, wide.dtype)
        x = elementwise.where(exact < -float(wide.min), whole, wide.min) if _IS_X86 else whole
    return elementwise.cast(x, dtype)


def broadcast_to(x: Array, shape: Shape) -> Array:
    x, shape = strong(x), as_shape(shape)
    if x.shape == shape:
        return x
    if broadcast({"the array": x.shape, "the shape": shape}) != shape:
        raise InvalidArgumentError(f"an array of shape {x.shape} does not broadcast to {shape}")
    if not isinstance(x, Methods):
        return np.broadcast_to(x, shape)
    return x._through(Window.stretching(x.shape, shape))


def written(value: Array, out: Array, where: Array = True, casting: Any = "unsafe") -> Array:
    """What `out` holds once `value` has been stored where `where` is true."""
    value = strong(value)
    if not np.can_cast(dtype_of(value), dtype_of(out), casting):
        raise NoTranslation(f"casting={casting!r} keeps {dtype_of(value)} from {dtype_of(out)}")
    value = broadcast_to(converted(value, dtype_of(out)), out.shape)
    if where is True:
        return value
    return elementwise.where(broadcast_to(where, out.shape), value, out)

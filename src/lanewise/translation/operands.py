"""What the builders share: NumPy's promotion, casts and broadcasting."""

from __future__ import annotations

import platform
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeGuard, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from lanewise.core.dtypes import NumpyDtype, as_dtype
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import Shape, as_shape, broadcast
from lanewise.core.sizes import SYMBOLS, Size
from lanewise.core.slicing import Window
from lanewise.graph.graph import RESULT
from lanewise.graph.methods import OwnArray
from lanewise.graph.stand_ins import FloatsNeeded, NumberStandIn, StandIn, Unknown, open_recording
from lanewise.ops import elementwise
from lanewise.ops.checks import truncated
from lanewise.ops.statistics import count_nonzero
from lanewise.ops.views import sliced
from lanewise.runtime.arguments import as_array, count_in
from lanewise.runtime.recorder import record_one
from lanewise.translation.table import NoTranslation

#: An array or a Python number. A number that is unknown until the call runs passes for a float.
Operand: TypeAlias = OwnArray | float
Ints: TypeAlias = int | Sequence[int]
Known = TypeVar("Known")

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


def is_number(x: object) -> TypeGuard[float]:
    return type(x) in (bool, int, float, complex, Size, NumberStandIn) or type(x) in SYMBOLS


def is_float(dtype: NumpyDtype) -> bool:
    """NumPy does not count bfloat16 as one."""
    return as_dtype(dtype).is_float


def known(number: Known) -> Known:
    """A Python number whose value decides which ops to use."""
    if isinstance(number, NumberStandIn):
        raise FloatsNeeded
    return number


def as_operand(x: object) -> Operand:
    return x if is_number(x) else strong(x)


def strong(x: object) -> OwnArray:
    """A number as a 0-d array too. A list becomes NumPy's array, which has the same methods."""
    if isinstance(x, NumberStandIn):
        return elementwise.cast(cast(OwnArray, x), x.dtype)
    return x if isinstance(x, OwnArray) else cast(OwnArray, as_array(x, "an operand"))


def traced(x: OwnArray) -> StandIn:
    """For a builder that only stand-ins call. An array that was made of a list becomes one too."""
    return x if isinstance(x, StandIn) else record_one(sliced, (x, ()))


def is_in_memory(x: OwnArray) -> bool:
    return not isinstance(x, StandIn) or x.ref.scope != RESULT


def beforehand(function: Callable[..., Known], *operands: object) -> Known:
    """What decides a shape, and depends on values: an int, or an array on the way to one."""
    recording = open_recording()
    if recording is None or not any(isinstance(x, Unknown | Size) for x in operands):
        return function(*operands)
    if (found := recording.beforehand(function, operands)) is None:
        raise NoTranslation(
            "its result's shape depends on values; use lw.where, a reduction's where=, or "
            "lw.accelerate"
        )
    return cast(Known, found)


def nonzeros_in(x: OwnArray) -> int:
    return count_in(count_nonzero(x))


def weak_dtype_of(x: Operand) -> NumpyDtype | type:
    """For a Python number but a bool, which takes the dtype of the arrays beside it, its type."""
    if not is_number(x):
        return np.dtype(cast(OwnArray, x).dtype)
    if isinstance(cast(object, x), Size):
        return int
    kind = x.kind if isinstance(x, NumberStandIn) else SYMBOLS.get(type(x), type(x))
    return np.dtype(bool) if kind is bool else kind


def result_type(*operands: Operand) -> NumpyDtype:
    dtypes = list(map(weak_dtype_of, operands))
    if any(getattr(each, "kind", "") == "V" for each in dtypes):  # no number widens bfloat16
        dtypes = [each for each in dtypes if not isinstance(each, type)]
    return np.result_type(*(each() if isinstance(each, type) else each for each in dtypes))


def converted(x: OwnArray, dtype: DTypeLike) -> OwnArray:
    """As NumPy casts. C leaves a float beyond an integer's range to the processor."""
    wanted = as_dtype(dtype)
    if x.dtype == wanted.numpy:
        return x
    if is_float(x.dtype) and wanted.is_integer:
        if wanted.kind == "u" and wanted.size >= 4:  # where NumPy's own loops disagree
            return truncated(x, wanted)
        wide = np.iinfo(np.int64 if wanted.size == 8 else np.int32)
        exact, whole = elementwise.widened(x), elementwise.cast(x, wide.dtype)
        x = elementwise.where(exact < -float(wide.min), whole, wide.min) if _IS_X86 else whole
    return elementwise.cast(x, wanted)


def broadcast_to(array: object, shape: Shape) -> OwnArray:
    x, shape = strong(array), as_shape(shape)
    if x.shape == shape:
        return x
    if broadcast({"the array": x.shape, "the shape": shape}) != shape:
        raise InvalidArgumentError(f"an array of shape {x.shape} does not broadcast to {shape}")
    if not isinstance(x, OwnArray):
        return np.broadcast_to(x, shape)
    return x._through(Window.stretching(x.shape, shape))


def written(
    value: object, out: OwnArray, where: object = True, casting: str = "unsafe"
) -> OwnArray:
    """What `out` holds once `value` has been stored where `where` is true."""
    value = strong(value)
    if not np.can_cast(value.dtype, out.dtype, casting):  # type: ignore[arg-type]
        raise NoTranslation(f"casting={casting!r} keeps {value.dtype} from {out.dtype}")
    stored = broadcast_to(converted(value, out.dtype), out.shape)
    if where is True:
        return stored
    return elementwise.where(broadcast_to(where, out.shape), stored, out)

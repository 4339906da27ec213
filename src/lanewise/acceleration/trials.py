"""NumPy itself says which dtype, layout and errors a call has, when it makes it on tiny arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from lanewise.acceleration.regions import Form, is_dense, memory_order
from lanewise.core.dtypes import NumpyDtype
from lanewise.core.errors import quietly
from lanewise.core.shapes import Shape, Strides, dense_strides
from lanewise.system.host_memory import Array
from lanewise.translation.table import NoTranslation


class TrialResult(NamedTuple):
    dtype: NumpyDtype
    shape: Shape
    strides: Strides
    scalar: type | None  # the result's type, unless it is an array


class Tiny(NamedTuple):
    """An array of ones that has another's dtype and layout, and short axes."""

    dtype: NumpyDtype
    shape: Shape
    order: tuple[int, ...]
    unbroadcast: Shape
    spacing: int  # 2 if it has gaps

    @staticmethod
    def like(form: Form, longest: int) -> Tiny:
        dtype, shape, strides = form
        small = tuple(min(extent, longest) for extent in shape)
        moving = tuple(n if stride else 1 for n, stride in zip(small, strides, strict=True))
        return Tiny(dtype, small, memory_order(strides), moving, 1 if is_dense(form) else 2)

    def array(self) -> Array:
        strides = dense_strides(self.unbroadcast, self.dtype.itemsize * self.spacing, self.order)
        memory = np.ones(2 * math.prod(self.shape), self.dtype)
        ones: Array = np.ndarray(self.unbroadcast, self.dtype, memory, 0, strides)
        return ones if self.unbroadcast == self.shape else np.broadcast_to(ones, self.shape)


def tried(
    function: Callable[..., object],
    args: Sequence[object],
    options: Mapping[str, object],
    target: int | None,
) -> TrialResult:
    """`target` is the argument that the function writes to, if there is one."""
    options = {name: _for_few_elements(name, value) for name, value in options.items()}
    result, has_warned = quietly(partial(function, *args, **options))
    if has_warned:  # the call must be NumPy's own, so that the user gets the warning each time
        raise NoTranslation("NumPy gives a warning for such arguments")
    if target is not None:
        result = [*args, *options.values()][target]
    elif type(result) not in (bool, int) and not isinstance(result, np.ndarray | np.generic):
        raise NoTranslation(f"NumPy gives a {type(result).__name__}")
    array = np.asarray(result)
    arrays = [x for x in args if type(x) is np.ndarray]
    if target is None and any(np.may_share_memory(array, x) for x in arrays):
        raise NoTranslation("NumPy gives a view")
    scalar = None if array is result else type(result)
    return TrialResult(array.dtype, array.shape, array.strides, scalar)


def _for_few_elements(name: str, value: object) -> object:
    """A large `ddof` would leave them no degree of freedom, and NumPy would warn of that."""
    if name in ("ddof", "correction") and isinstance(value, int | float | np.integer | np.floating):
        return min(value, 1)
    return value

"""NumPy itself says which dtype, layout and errors a call has, when it makes it on tiny arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from lanewise.acceleration.reading.values import Array
from lanewise.core.dtypes import INT64, NumpyDtype
from lanewise.core.errors import quietly
from lanewise.core.shapes import Shape, Strides, dense_strides
from lanewise.core.sizes import smaller
from lanewise.graph import trees
from lanewise.graph.trees import Args, Options
from lanewise.lower.inference import Memo
from lanewise.runtime.call import lowered_as_it_is
from lanewise.runtime.explain import intercepted
from lanewise.system import host_memory
from lanewise.translation.table import TABLE, NoTranslation

#: The longest axes of the tiny arrays, in the order in which they are tried.
TRIAL_EXTENTS = 3, 8


class TrialResult(NamedTuple):
    dtype: NumpyDtype
    shape: Shape
    order: tuple[int, ...]
    scalar: type | None  # the result's type, unless it is an array
    is_an_argument: bool = False


def memory_order(strides: Strides) -> tuple[int, ...]:
    """The axes, from the slowest."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def tiny_like(array: Array, longest: int, memo: Memo) -> object:
    """Ones with its dtype and layout, and short axes. What they show of its Sizes is guarded."""
    shape, strides, _ = array.layout
    if array.base.scalar:
        return array.dtype.type(1)
    if len(shape) < 2:
        return np.ones([int(smaller(extent, longest)) for extent in shape], array.dtype)
    small, moving, spaced = memo(_tiny_layout, shape, strides, array.dtype.itemsize, longest)
    memory = np.ones(2 * math.prod(small), array.dtype)
    ones: host_memory.Array = np.ndarray(moving, array.dtype, memory, 0, spaced)
    return ones if moving == small else np.broadcast_to(ones, small)


def _tiny_layout(
    shape: Shape, strides: Strides, itemsize: int, longest: int
) -> tuple[Shape, Shape, Strides]:
    """Its shape, that without the axes which only repeat, and its strides."""
    small = tuple([int(smaller(extent, longest)) for extent in shape])
    order = memory_order(strides)
    moving = tuple(n if stride else 1 for n, stride in zip(small, strides, strict=True))
    dense = dense_strides(shape, itemsize, order)
    is_dense = all(n == 1 or a == b for n, a, b in zip(small, strides, dense, strict=True))
    return small, moving, dense_strides(moving, itemsize * (1 if is_dense else 2), order)


def tried(
    function: Callable[..., object], args: Args, options: Options, writes: bool, item: int | None
) -> TrialResult:
    """Of a call that gives a tuple, for one `item` of that."""
    if function not in TABLE:
        spec = intercepted(
            lambda *call: lowered_as_it_is(*call).specs[0], partial(function, *args, **options)
        )
        scalar = None if spec.shape else spec.dtype.numpy.type
        return TrialResult(spec.dtype.numpy, spec.shape, memory_order(spec.strides), scalar)
    options = {name: _for_few_elements(name, value) for name, value in options.items()}
    result, has_warned = quietly(partial(function, *args, **options))
    if has_warned:  # the call must be NumPy's own, so that the user gets the warning each time
        raise NoTranslation("NumPy gives a warning for such arguments")
    if item is not None and type(result) is tuple:
        result = result[item]
        if any(result is each for each in trees.flatten_call(args, options)[1]):
            return TrialResult(result.dtype, result.shape, (), None, is_an_argument=True)
    if writes:
        result = options.get("out", args[0])
    elif type(result) not in (bool, int) and not isinstance(result, np.ndarray | np.generic):
        raise NoTranslation(f"NumPy gives a {type(result).__name__}")
    array = np.asarray(result)
    if not writes and any(type(x) is np.ndarray and np.may_share_memory(array, x) for x in args):
        raise NoTranslation("NumPy gives a view")
    scalar = None if array is result else type(result)
    return TrialResult(array.dtype, array.shape, memory_order(array.strides), scalar)


def _for_few_elements(name: str, value: object) -> object:
    """A large `ddof` would leave them no degree of freedom, and NumPy would warn of that. One
    beyond int64 stays, as NumPy refuses it."""
    if name in ("ddof", "correction") and isinstance(value, int | float | np.integer | np.floating):
        return value if type(value) is int and value > INT64.max else min(value, 1)
    return value

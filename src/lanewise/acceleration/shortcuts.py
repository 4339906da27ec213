"""The steps on which NumPy does far less than a pass over the operands, and so is the quicker.

Each test looks at sizes, or at a fixed sample of the values, so the choice is repeatable.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from lanewise.system.host_memory import Array
from lanewise.translation.table import named

#: A mask is sparse if it picks less than this share. NumPy skips the rest at little cost.
SPARSE = 1 / 12

_LONG_RUN = 1024  # elements, within which an early exit saves little
_SAMPLE = 256
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples fall in step with no pattern in the data
_SHARES = np.arange(_SAMPLE) * _GOLDEN % 1
_FIRST = np.arange(16)


class Memory(Protocol):
    def is_stored(self, array: Array) -> bool: ...
    def before_reading(self, array: Array) -> None: ...


#: Given the memory and a call's arguments, it says why NumPy should make the call, or gives None.
Shortcut = Callable[..., str | None]

_SHORTCUTS: dict[object, Shortcut] = {}


def shortcut_for(
    memory: Memory, function: object, args: tuple[Any, ...], options: dict[str, Any]
) -> str | None:
    """For a call whose arguments its translation takes."""
    if _is_sparse(memory, options.get("where")):
        return "its mask is sparse"
    shortcut = _SHORTCUTS.get(function)
    return shortcut(memory, *args, **options) if shortcut else None


def may_have_shortcut(function: object, names: tuple[str, ...]) -> bool:
    return function in _SHORTCUTS or "where" in names


def _shortcut_of(*functions: object) -> Callable[[Shortcut], Shortcut]:
    def declare(shortcut: Shortcut) -> Shortcut:
        _SHORTCUTS.update(dict.fromkeys(functions, shortcut))
        return shortcut

    return declare


def _places(size: int) -> Array:
    return (_SHARES * size).astype(np.intp)


def _is_sparse(memory: Memory, mask: object) -> bool:
    if type(mask) is not np.ndarray or mask.dtype != bool or not memory.is_stored(mask):
        return False
    return bool(np.count_nonzero(mask.flat[_places(mask.size)]) < SPARSE * _SAMPLE)


@_shortcut_of(operator.getitem, operator.setitem)
def _masking(memory: Memory, x: Array, key: object, value: object = None) -> str | None:
    return "its mask is sparse" if memory.is_stored(x) and _is_sparse(memory, key) else None


@_shortcut_of(np.add.at, np.subtract.at, np.minimum.at, np.maximum.at)
def _scattering(memory: Memory, a: Array, indices: ArrayLike, b: object) -> str | None:
    return "it updates few of the elements" if np.size(indices) < len(a) else None


def _has_long_runs(a: Array, axis: object) -> bool:
    """Whether each result comes from a long run of neighbours in memory."""
    if not isinstance(axis, int | np.integer):
        return a.flags.forc and (not isinstance(axis, tuple) or len(axis) == a.ndim)
    return a.ndim > 0 and a.shape[axis] >= _LONG_RUN and a.strides[axis] == a.itemsize


@_shortcut_of(*named("any", "all", "argmin", "argmax"))
def _searching(memory: Memory, a: object, axis: object = None, **options: object) -> str | None:
    if type(a) is not np.ndarray or not (memory.is_stored(a) and _has_long_runs(a, axis)):
        return None
    if a.dtype.kind == "f":
        places = np.concatenate([_FIRST[: a.size], _places(a.size)])
        stops = np.isnan(a.flat[places]).any()
    else:
        stops = a.dtype == bool
    return "NumPy stops at the element that decides it" if stops else None


@_shortcut_of(np.logical_and.reduce, np.logical_or.reduce)
def _searching_first_axis(
    memory: Memory, array: object, axis: object = 0, **options: object
) -> str | None:
    return _searching(memory, array, axis)


@_shortcut_of(np.sort, *named("argsort"))
def _sorting(
    memory: Memory,
    a: object,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: object = None,
    out: None = None,
) -> str | None:
    if type(a) is not np.ndarray or a.size < 2:
        return None
    memory.before_reading(a)  # which costs little beside a sort
    lines = (a if axis is None else np.moveaxis(a, axis, -1)).flat
    places = _places(a.size - 1)
    descents = np.count_nonzero(lines[places] > lines[places + 1]) / _SAMPLE
    return None if 0.1 < descents < 0.9 else "NumPy gains from the order that is already there"

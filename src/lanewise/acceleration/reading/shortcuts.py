"""The steps on which NumPy does far less than a pass over the operands, and so is the quicker.

Each test looks at sizes, or at a fixed sample of the values, so the choice is repeatable. An array
that is not in memory yet is given as None.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import TypeGuard

import numpy as np

from lanewise.graph.trees import Args, Options
from lanewise.system.host_memory import Array
from lanewise.translation.table import named

#: A selection is sparse if it picks less than this share, and is then gathered at once.
SPARSE = 1 / 12

#: Storing their operand to look at it costs little beside them.
SORTS = np.sort, *named("argsort")
LOCATING = named("argmin", "argmax")

_COST_OF_A_RUN = 8  # of a mask, to NumPy, in elements
_LONG_RUN = 1024  # elements, within which an early exit saves little
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples fall in step with no pattern in the data
_SHARES = np.arange(256) * _GOLDEN % 1

_STOPS_EARLY = "NumPy stops at the element that decides it"
_IN_ORDER = "NumPy gains from the order that is already there"


#: Given a call's arguments, it says why NumPy should make the call, or gives None.
Shortcut = Callable[..., str | None]

_SHORTCUTS: dict[object, Shortcut] = {}


def shortcut_for(function: object, args: Args, options: Options) -> str | None:
    """For a call whose arguments its translation takes."""
    if _is_sparse(options.get("where")):
        return "its mask is sparse"
    shortcut = _SHORTCUTS.get(function)
    return shortcut(*args, **options) if shortcut else None


def may_have_shortcut(function: object, names: Iterable[str]) -> bool:
    return function in _SHORTCUTS or "where" in names


def _shortcut_of(*functions: object) -> Callable[[Shortcut], Shortcut]:
    def declare(shortcut: Shortcut) -> Shortcut:
        _SHORTCUTS.update(dict.fromkeys(functions, shortcut))
        return shortcut

    return declare


def _neighbours(array: Array) -> tuple[Array, Array]:
    """A sample of the elements, and the one after each in C order."""
    places = (_SHARES * (array.size - 1)).astype(np.intp)
    return array.flat[places], array.flat[np.minimum(places + 1, array.size - 1)]


def _is_sparse(mask: object) -> bool:
    """NumPy pays only for the elements that a mask picks, and for each run of them."""
    if type(mask) is not np.ndarray or mask.dtype != bool or not mask.size:
        return False
    picked, following = _neighbours(mask)
    cost = np.count_nonzero(picked) + _COST_OF_A_RUN * np.count_nonzero(picked != following)
    return bool(cost < 0.7 * picked.size)


def _is_ordered(array: Array) -> bool:
    """Whether it mostly rises, or mostly falls."""
    earlier, later = _neighbours(array)
    return not 0.1 < np.count_nonzero(earlier > later) / earlier.size < 0.9


@_shortcut_of(operator.setitem)
def _masking(x: object, key: object, value: object = None) -> str | None:
    return "its mask is sparse" if x is not None and _is_sparse(key) else None


@_shortcut_of(operator.getitem)
def _selecting(x: object, key: object) -> str | None:
    """By a mask over fewer axes we gather rows, as NumPy does."""
    return _masking(x, key) if getattr(x, "ndim", None) == getattr(key, "ndim", -1) else None


def _is_scanned(a: object, axis: object) -> TypeGuard[Array]:
    """Whether each result comes from a long run of neighbours that are in memory already."""
    if type(a) is not np.ndarray or not a.ndim:
        return False
    if isinstance(axis, int | np.integer):
        return a.shape[axis] >= _LONG_RUN and a.strides[axis] == a.itemsize
    return a.flags.forc and (not isinstance(axis, tuple) or len(axis) == a.ndim)


@_shortcut_of(*LOCATING)
def _locating(a: object, axis: object = None, **options: object) -> str | None:
    """NumPy's search runs at the speed of memory, and stops at a NaN or a deciding bool."""
    if _is_scanned(a, axis) and a.dtype != np.float16 and a.flags.c_contiguous:
        return _STOPS_EARLY
    return None


@_shortcut_of(*named("any", "all", "min", "max", "amin", "amax", "nanmin", "nanmax"))
def _searching(a: object, axis: object = None, **options: object) -> str | None:
    return _STOPS_EARLY if _is_scanned(a, axis) and a.dtype == bool else None


@_shortcut_of(*(x.reduce for x in (np.logical_and, np.logical_or, np.minimum, np.maximum)))
def _reducing(array: object, axis: object = 0, **options: object) -> str | None:
    return _searching(array, axis)


@_shortcut_of(*SORTS)
def _sorting(a: object, axis: int | None = -1, *kind: object, **options: object) -> str | None:
    if type(a) is not np.ndarray or not a.ndim:
        return None
    return _IN_ORDER if _is_ordered(a if axis is None else np.moveaxis(a, axis, -1)) else None


@_shortcut_of(*named("searchsorted"))
def _bisecting(a: object, v: object, *side: object, **options: object) -> str | None:
    is_stored = type(v) is np.ndarray and v.ndim > 0
    return _IN_ORDER if is_stored and _is_ordered(np.asarray(v)) else None

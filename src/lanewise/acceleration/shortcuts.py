"""The steps on which NumPy does far less than a pass over the operands, and so is the quicker.

Each test looks at sizes, or at a fixed sample of the values, so the choice is repeatable.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from lanewise.acceleration.pending import Pending
from lanewise.graph.trees import Args, Options
from lanewise.system.host_memory import Array
from lanewise.translation.table import named

#: A selection is sparse if it picks less than this share, and is then gathered at once.
SPARSE = 1 / 12

_COST_OF_A_RUN = 8  # of a mask, to NumPy, in elements
_UPDATES_OF_AN_ELEMENT = 16  # with fewer, the tables of a scatter cost more than NumPy's loop
_LONG_RUN = 1024  # elements, within which an early exit saves little
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples fall in step with no pattern in the data
_SHARES = np.arange(256) * _GOLDEN % 1

_STOPS_EARLY = "NumPy stops at the element that decides it"
_IN_ORDER = "NumPy gains from the order that is already there"


#: Given the memory and a call's arguments, it says why NumPy should make the call, or gives None.
Shortcut = Callable[..., str | None]

_SHORTCUTS: dict[object, Shortcut] = {}


def shortcut_for(memory: Pending, function: object, args: Args, options: Options) -> str | None:
    """For a call whose arguments its translation takes."""
    if _is_sparse(memory, options.get("where")):
        return "its mask is sparse"
    shortcut = _SHORTCUTS.get(function)
    return shortcut(memory, *args, **options) if shortcut else None


def _shortcut_of(*functions: object) -> Callable[[Shortcut], Shortcut]:
    def declare(shortcut: Shortcut) -> Shortcut:
        _SHORTCUTS.update(dict.fromkeys(functions, shortcut))
        return shortcut

    return declare


def _neighbours(array: Array) -> tuple[Array, Array]:
    """A sample of the elements, and the one after each in C order."""
    places = (_SHARES * (array.size - 1)).astype(np.intp)
    return array.flat[places], array.flat[np.minimum(places + 1, array.size - 1)]


def _is_sparse(memory: Pending, mask: object) -> bool:
    """NumPy pays only for the elements that a mask picks, and for each run of them."""
    if type(mask) is not np.ndarray or mask.dtype != bool or not mask.size:
        return False
    if not memory.is_stored(mask):
        return False
    picked, following = _neighbours(mask)
    cost = np.count_nonzero(picked) + _COST_OF_A_RUN * np.count_nonzero(picked != following)
    return bool(cost < 0.7 * picked.size)


def _is_ordered(array: Array) -> bool:
    """Whether it mostly rises, or mostly falls."""
    earlier, later = _neighbours(array)
    return not 0.1 < np.count_nonzero(earlier > later) / earlier.size < 0.9


@_shortcut_of(operator.getitem, operator.setitem)
def _masking(memory: Pending, x: Array, key: object, value: object = None) -> str | None:
    return "its mask is sparse" if memory.is_stored(x) and _is_sparse(memory, key) else None


@_shortcut_of(np.add.at, np.subtract.at, np.minimum.at, np.maximum.at)
def _scattering(memory: Pending, a: Array, indices: ArrayLike, b: object) -> str | None:
    """NumPy's loop is quick if the array and the index have one axis each, and otherwise slow."""
    is_quick = a.ndim == np.ndim(indices) == 1
    least = len(a) * _UPDATES_OF_AN_ELEMENT if is_quick else len(a)
    return "it makes few updates for the array's size" if np.size(indices) < least else None


def _is_scanned(a: object, axis: object, memory: Pending) -> TypeGuard[Array]:
    """Whether each result comes from a long run of neighbours that are in memory already."""
    if type(a) is not np.ndarray or not a.ndim or not memory.is_stored(a):
        return False
    if isinstance(axis, int | np.integer):
        return a.shape[axis] >= _LONG_RUN and a.strides[axis] == a.itemsize
    return a.flags.forc and (not isinstance(axis, tuple) or len(axis) == a.ndim)


@_shortcut_of(*named("argmin", "argmax"))
def _locating(memory: Pending, a: object, axis: object = None, **options: object) -> str | None:
    """NumPy's search runs at the speed of memory, and stops at a NaN or a deciding bool."""
    if _is_scanned(a, axis, memory) and a.dtype != np.float16 and a.flags.c_contiguous:
        return _STOPS_EARLY
    return None


@_shortcut_of(*named("any", "all", "min", "max", "amin", "amax", "nanmin", "nanmax"))
def _searching(memory: Pending, a: object, axis: object = None, **options: object) -> str | None:
    return _STOPS_EARLY if _is_scanned(a, axis, memory) and a.dtype == bool else None


@_shortcut_of(*(x.reduce for x in (np.logical_and, np.logical_or, np.minimum, np.maximum)))
def _reducing(memory: Pending, array: object, axis: object = 0, **options: object) -> str | None:
    return _searching(memory, array, axis)


@_shortcut_of(np.sort, *named("argsort"))
def _sorting(
    memory: Pending, a: object, axis: int | None = -1, *kind: object, **options: object
) -> str | None:
    if type(a) is not np.ndarray or not a.ndim:
        return None
    memory.before_reading(a)  # which costs little beside a sort
    return _IN_ORDER if _is_ordered(a if axis is None else np.moveaxis(a, axis, -1)) else None


@_shortcut_of(*named("searchsorted"))
def _bisecting(
    memory: Pending, a: object, v: object, *side: object, **options: object
) -> str | None:
    is_stored = type(v) is np.ndarray and v.ndim > 0 and memory.is_stored(v)
    return _IN_ORDER if is_stored and _is_ordered(np.asarray(v)) else None

"""Finds the arrays that objects hold, with none of their own code run."""

from __future__ import annotations

import gc
import math
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from lanewise.core.errors import Error

#: These hold nothing.
ATOMS: frozenset[type] = frozenset(
    [bool, int, float, complex, str, bytes, range, slice, NoneType, type(...), type]
)

_CLOSED = type, ModuleType, CodeType, FrameType, BuiltinFunctionType, Error
_LEAVES: tuple[type, ...] = *ATOMS, np.generic, np.dtype, np.ufunc, set, frozenset, *_CLOSED
_MOST_OBJECTS, _MOST_ITEMS, _DEEPEST, _MOST_AXES, _MOST_KINDS = 96, 32, 10, 6, 4096
_SIZE: Any = vars(np.ndarray)["size"].__get__
_DTYPE = vars(np.ndarray)["dtype"].__get__

Opener = Callable[[Any], Iterable[object]]

#: By the identity of a type, as its class may not hash it: the type, and how to open an object.
_openers: dict[int, tuple[type, Opener | None]] = {}


def elements_in(values: Iterable[object], enough: int) -> int:
    """How many numbers their arrays have, counted until that is enough. A shape stands for an array
    that is still on disk."""
    level, seen, total = list(values), set[int](), 0
    for depth in range(_DEEPEST):
        following: list[object] = []
        for each in level:
            kind = type(each)
            _, opener = _openers.get(id(kind)) or _opener_for(kind)
            if opener is None or id(each) in seen:
                continue
            seen.add(id(each))
            if opener is _SIZE:
                total += _numbers_in(each)
            elif kind is tuple and depth and _is_a_shape_of(each, enough):
                return enough
            else:
                following += opener(each)
            if total >= enough:
                return total
        if not following or len(seen) > _MOST_OBJECTS:
            break
        level = following[:_MOST_OBJECTS]
    return total


def _numbers_in(array: object) -> int:
    return int(_SIZE(array)) if _DTYPE(array).kind in "biufc" else 0


def _is_a_shape_of(items: Any, least: int) -> bool:
    are_extents = 1 < len(items) <= _MOST_AXES and all(type(each) is int for each in items)
    return are_extents and math.prod(items) >= least


def _opener_for(kind: type) -> tuple[type, Opener | None]:
    if len(_openers) >= _MOST_KINDS:
        _openers.clear()
    opener: Opener | None = gc.get_referents
    if issubclass(kind, np.ndarray):
        opener = _SIZE
    elif issubclass(kind, _LEAVES):
        opener = None
    elif kind is FunctionType:
        opener = _cells
    elif issubclass(kind, dict):
        opener = _values
    elif base := next((x for x in (tuple, list, deque) if issubclass(kind, x)), None):
        opener = _items_of(base)
    _openers[id(kind)] = kind, opener
    return kind, opener


def _cells(function: FunctionType) -> Iterable[object]:
    return function.__closure__ or ()


def _values(mapping: dict[object, object]) -> Iterable[object]:
    return islice(dict.values(mapping), _MOST_ITEMS)


def _items_of(base: type) -> Opener:
    iterate = vars(base)["__iter__"]
    return lambda items: islice(iterate(items), _MOST_ITEMS)

"""The values that never change, and the functions whose results follow from their arguments."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from types import CodeType, EllipsisType, ModuleType, NoneType, NotImplementedType

import numpy as np

from lanewise.core.device import Device
from lanewise.ops.declaration import is_public
from lanewise.translation.table import TABLE

#: A library's dialect adds its own to both.
CONSTANT_TYPES: set[type] = {
    *(NoneType, EllipsisType, NotImplementedType, bool, int, float, complex, str, bytes, range),
    *(object, CodeType, Device, np.finfo, np.iinfo),
}
_PURE: dict[int, object] = {}
_DISPATCHED = type(np.sum)


def declare_pure(*functions: object) -> None:
    _PURE.update((id(each), each) for each in functions)


def _functions_in(module: ModuleType) -> list[object]:
    return [value for name, value in vars(module).items() if not name.startswith("_")]


declare_pure(
    *(abs, all, any, bool, callable, complex, dict, divmod, enumerate, filter, float, frozenset),
    *(
        hasattr,
        hash,
        int,
        isinstance,
        issubclass,
        iter,
        len,
        list,
        map,
        max,
        min,
        next,
        pow,
        range,
        repr,
    ),
    *(reversed, round, set, slice, sorted, str, sum, tuple, type, zip, NoneType),
    *(functools.partial, functools.reduce, np.ndarray, np.dtype, np.finfo, np.iinfo, np.errstate),
    *(np.issubdtype, np.promote_types, np.broadcast_shapes),
    *_functions_in(math),
    *_functions_in(itertools),
    *(getattr(operator, name) for name in operator.__all__ if not name.endswith(("er", "call"))),
    *TABLE,
)


def is_constant(value: object) -> bool:
    if type(value) in CONSTANT_TYPES or id(value) in _PURE or is_public(value):
        return True
    if isinstance(value, type):
        return issubclass(value, np.generic | Exception)
    if type(value) is np.ufunc:  # unless it only calls a Python function
        return any("O" not in loop for loop in value.types)
    if type(value) is _DISPATCHED:
        return not value.__name__.startswith("save")
    return isinstance(value, np.dtype | np.number | np.bool_)

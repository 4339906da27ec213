"""Which of Python's own operations can run none of the user's code, and so reach no array."""

from __future__ import annotations

import types
from functools import lru_cache
from typing import Any

import numpy as np

ATOMS = frozenset(
    [
        *(bool, int, float, complex, str, bytes, range, type, type(None), type(...)),
        *(np.dtype(code).type for code in "?bhilqBHILQefdgFDG"),
        *(type(np.dtype(code)) for code in "?bhilqBHILQefdgFDG"),
    ]
)
#: Their truth and their items can be had without a look inside those items.
SHALLOW = ATOMS | {tuple, list, dict, type(iter(())), type(iter([])), type(iter(range(0)))}

_MOST_ITEMS = 32
_PLAIN_DESCRIPTORS = (
    *(types.FunctionType, types.MethodDescriptorType, types.MemberDescriptorType, staticmethod),
    *(classmethod, types.WrapperDescriptorType),
)
_OWN_ATTRIBUTES = ATOMS - {type} | {
    np.ndarray,
    np.ufunc,
    tuple,
    list,
    dict,
    type(np.empty(0).flags),
}


def is_inert(value: Any) -> bool:
    """Whether all of it is numbers, strings and the like."""
    kind = type(value)
    if kind is tuple or kind is list:
        return len(value) <= _MOST_ITEMS and all(type(x) in ATOMS or _is_slice(x) for x in value)
    return kind in ATOMS or _is_slice(value)


def _is_slice(x: Any) -> bool:
    return type(x) is slice and ATOMS.issuperset(map(type, (x.start, x.stop, x.step)))


def has_plain_attribute(owner: object, name: str, is_stored: bool) -> bool:
    kind: Any = type(owner)
    if kind is types.ModuleType:
        return name in vars(owner)
    if kind in _OWN_ATTRIBUTES:
        return not is_stored
    return _is_plain(kind, name, is_stored)


@lru_cache(1024)
def _is_plain(kind: type, name: str, is_stored: bool) -> bool:
    def found(name: str) -> Any:
        return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)

    access = found("__setattr__" if is_stored else "__getattribute__")
    usual = object, tuple, types.SimpleNamespace
    if getattr(access, "__objclass__", None) not in usual or found("__getattr__"):
        return False
    own = type(found(name))
    is_descriptor = hasattr(own, "__get__") or hasattr(own, "__set__")
    return own in _PLAIN_DESCRIPTORS or own.__name__ == "_tuplegetter" or not is_descriptor

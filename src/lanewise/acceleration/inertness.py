"""Which of Python's own operations can run none of the user's code, and so reach no array."""

from __future__ import annotations

import contextlib
import types
from collections import namedtuple
from typing import cast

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

#: A longer sequence is not looked into, as that would slow each step.
MOST_ITEMS = 32
_PLAIN_DESCRIPTORS = (
    *(types.FunctionType, types.MethodDescriptorType, types.MemberDescriptorType, staticmethod),
    *(classmethod, types.WrapperDescriptorType, type(vars(namedtuple("Named", "field"))["field"])),
)
_OWN_ATTRIBUTES = ATOMS - {type} | {
    np.ndarray,
    np.ufunc,
    tuple,
    list,
    dict,
    type(np.empty(0).flags),
}


def is_inert(value: object) -> bool:
    """Whether all of it is numbers, strings and the like."""
    if type(value) is tuple or type(value) is list:
        return len(value) <= MOST_ITEMS and all(type(x) in ATOMS or _is_slice(x) for x in value)
    return type(value) in ATOMS or _is_slice(value)


def _is_slice(x: object) -> bool:
    return type(x) is slice and ATOMS.issuperset(map(type, (x.start, x.stop, x.step)))


def has_plain_attribute(owner: object, name: str, is_stored: bool) -> bool:
    kind = type(owner)
    if kind is types.ModuleType:
        return name in vars(owner)
    if kind in _OWN_ATTRIBUTES:
        return not is_stored
    return _is_plain(kind, name, is_stored)


def _is_plain(kind: type, name: str, is_stored: bool) -> bool:
    """A class may change at any time, so the answer is not kept."""
    access = class_attribute(kind, "__setattr__" if is_stored else "__getattribute__")
    usual = object, tuple, types.SimpleNamespace
    if getattr(access, "__objclass__", None) not in usual or class_attribute(kind, "__getattr__"):
        return False
    own = type(class_attribute(kind, name))
    is_descriptor = hasattr(own, "__get__") or hasattr(own, "__set__")
    return own in _PLAIN_DESCRIPTORS or not is_descriptor


def is_bound_to(owner: object, name: str, value: object) -> bool:
    """Whether storing the plain attribute would change nothing."""
    descriptor = class_attribute(type(owner), name)
    if type(descriptor) is types.MemberDescriptorType:
        with contextlib.suppress(AttributeError):
            return descriptor.__get__(owner) is value
    attributes = own_attributes(owner)
    return name in attributes and attributes[name] is value


def class_attribute(kind: type, name: str) -> object:
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def own_attributes(owner: object) -> dict[str, object]:
    """Its `__dict__`, if it has one that can be read without running any code."""
    access = class_attribute(type(owner), "__dict__")
    if type(access) not in (types.GetSetDescriptorType, types.MemberDescriptorType):
        return {}
    found = cast(types.GetSetDescriptorType, access).__get__(owner)
    return found if type(found) is dict else {}

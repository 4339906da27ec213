"""What tells apart values that are equal but compute differently, such as 2 and 2.0."""

from __future__ import annotations

import copyreg
import math
from enum import Enum
from typing import Any

import numpy as np

_DEEPEST = 8
_NO_MORE_THAN_THEIR_VALUE = (str, bytes, int, type(None), np.dtype, Enum, type)


def has_fingerprint(kind: type) -> bool:
    """Whether two equal instances may differ."""
    hashing: object = kind.__hash__
    is_by_value = hashing not in (None, object.__hash__)
    return is_by_value and not issubclass(kind, _NO_MORE_THAN_THEIR_VALUE)


def fingerprint(value: Any, depth: int = _DEEPEST) -> object:
    """The types of a hashable value and of its parts, and the signs of their zeros."""
    kind: Any = type(value)
    if isinstance(value, float | np.floating):
        return kind, math.copysign(1, value)
    if depth and kind in (list, dict):  # in a field that is compared but not hashed
        return kind, fingerprint(tuple(value.items() if kind is dict else value), depth - 1)
    if not (depth and has_fingerprint(kind)):
        return kind
    if isinstance(value, frozenset):
        return kind, frozenset([(item, fingerprint(item, depth - 1)) for item in value])
    parts = value if isinstance(value, tuple) else attributes_of(value)
    return kind, *[fingerprint(part, depth - 1) for part in parts]


def attributes_of(value: object) -> list[Any]:
    slots: list[str] = copyreg._slotnames(type(value))  # type: ignore[attr-defined]
    in_slots = [getattr(value, name, None) for name in slots]
    return [*getattr(value, "__dict__", {}).values(), *in_slots]

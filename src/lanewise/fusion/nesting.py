"""A call's arguments as the flat list that a signature is made of, and all that this leaves out."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType, NoneType
from typing import NamedTuple

import numpy as np

from lanewise.arrays.adapters import adapter_of
from lanewise.core.device import Device
from lanewise.core.errors import TracingError
from lanewise.core.sizes import SYMBOLS
from lanewise.fusion.constants import is_constant
from lanewise.fusion.traced import is_foreign
from lanewise.graph import trees

#: The types of the arguments that go into a signature as they are. It grows as they are met.
FLAT_TYPES: set[type] = {NoneType, EllipsisType, bool, int, float, str, bytes, Device}
_MOST_FLAT_TYPES = _MOST_VALUES = 1024
_values: dict[object, object] = {}


class Nesting(NamedTuple):
    structure: trees.Structure | None
    #: The place and type of each NumPy integer or bool, which goes as a Python int so that it does
    #: not pass for a 0-d array.
    scalars: tuple[tuple[int, type], ...]
    foreign: tuple[tuple[int, type], ...]  # see `is_foreign`
    #: The place and id of any other object, such as `self`. It is one of the function's captures.
    objects: tuple[tuple[int, int], ...]

    def call(
        self, function: Callable[..., object], leaves: Sequence[object], objects: Sequence[object]
    ) -> object:
        given = list(leaves)
        for place, kind in self.scalars:
            given[place] = kind(given[place])
        for (place, _), value in zip(self.objects, objects, strict=True):
            given[place] = value
        args, options = trees.rebuild_call(self.structure, given)
        result = function(*args, **options)
        structure, after = trees.flatten_call(args, options)
        if not (structure == self.structure and all(map(operator.is_, given, after))):
            raise TracingError(
                "the function changes a list or a dict that it was given, which its caller would "
                "not see; return the new values"
            )
        return result

    def fixed(self) -> Iterator[object]:
        """The keys of its dicts and the classes of its tuples, which the function can reach too."""
        waiting = [self.structure]
        for structure in waiting:
            if structure is not None:
                waiting += structure.children
                yield from (key for key, _ in structure.keys or ())
                if issubclass(structure.kind, tuple):
                    yield structure.kind


def is_flat(value: object) -> bool:
    if type(value) in FLAT_TYPES:
        return True
    is_array = adapter_of(value) is not None and not is_foreign(value)
    if not (is_array or isinstance(value, np.floating) or type(value) in SYMBOLS):
        return False
    if len(FLAT_TYPES) < _MOST_FLAT_TYPES:
        FLAT_TYPES.add(type(value))
    return True


def taken_apart(
    structure: trees.Structure | None, leaves: list[object]
) -> tuple[Nesting, list[object]]:
    """Also the objects, whose places among the leaves are cleared."""
    scalars, foreign, places, objects = [], [], [], []
    for place, leaf in enumerate(leaves):
        if is_flat(leaf):
            continue
        if isinstance(leaf, np.integer | np.bool_):
            leaves[place] = int(leaf)
            scalars.append((place, type(leaf)))
        elif type(leaf) is list or is_foreign(leaf):
            foreign.append((place, type(leaf)))
        else:
            leaves[place], leaf = None, _first_equal_to(leaf)
            places.append((place, id(leaf)))
            objects.append(leaf)
    return Nesting(structure, tuple(scalars), tuple(foreign), tuple(places)), objects


def _first_equal_to(value: object) -> object:
    """A slice or a frozen dataclass is often made for each call, and need not bring a new trace."""
    if (key := _spelling_of(value)) is None or is_constant(value):
        return value
    if len(_values) >= _MOST_VALUES:
        _values.clear()
    first = _values.setdefault(key, value)
    return first if _spelling_of(first) == key else value


def _spelling_of(value: object) -> object:
    """None if it may change. Unlike equality, it tells 2 from 2.0, and 0.0 from -0.0."""
    parts: Sequence[object]
    if type(value) in FLAT_TYPES and is_constant(value):
        return type(value), repr(value)
    if type(value) is tuple:
        parts = value
    elif type(value) is slice:
        parts = value.start, value.stop, value.step
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [each.name for each in dataclasses.fields(value)]
        parts = [getattr(value, name, object()) for name in names]
        parts += getattr(value, "__dict__", {}).values()
        if not getattr(value, "__dataclass_params__").frozen:  # noqa: B009 - mypy lacks it
            return None
    else:
        return None
    spellings = tuple(map(_spelling_of, parts))
    return None if None in spellings else (type(value), spellings)

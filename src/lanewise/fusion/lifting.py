"""Copies of a function, and of what it reaches, in which some objects are replaced by others."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Hashable, Iterable, Mapping
from enum import Enum, auto
from functools import partial
from graphlib import CycleError, TopologicalSorter
from types import (
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import NamedTuple, cast

from lanewise.graph import trees


class Holding(Enum):
    GLOBAL = auto()
    CELL = auto()
    ATTRIBUTE = auto()
    PART = auto()  # see `parts_of`
    WRAPPED = auto()  # by a fused function, for which it can stand
    FIXED = auto()  # no copy of the owner could hold another, as with a class's method


class Slot(NamedTuple):
    place: Holding
    key: Hashable


#: By the id of each object, those that it leads to.
Links = dict[int, dict[Slot, object]]


def parts_of(value: object) -> list[object] | None:
    """Of a container, a bound method or a partial function."""
    if type(value) is MethodType:
        return [value.__func__, value.__self__]
    if type(value) is partial:
        return [value.func, value.args, value.keywords]
    if type(value) is slice:
        return [value.start, value.stop, value.step]
    if type(value) is list or type(value) is set or type(value) is frozenset:
        return list(value)
    children = trees.children_of(value)
    if children is None or (isinstance(value, tuple) and hasattr(value, "__dict__")):
        return None
    return [*value, *children] if isinstance(value, dict) else list(children)


def _with_parts(value: object, parts: list[object]) -> object:
    if type(value) is partial:
        args, options = cast(tuple[tuple[object, ...], dict[str, object]], parts[1:])
        return partial(cast(FunctionType, parts[0]), *args, **options)
    if type(value) is MethodType:
        return MethodType(cast(FunctionType, parts[0]), parts[1])
    if type(value) is slice:
        return slice(*parts)
    if isinstance(value, dict):
        return trees.with_children(type(value), parts[: len(value)], parts[len(value) :])
    return trees.with_children(type(value), None, parts)


class Contents:
    """What a list, a dict or a set holds now."""

    def __init__(self, container: object) -> None:
        self._container, self._parts = container, parts_of(container) or []

    def hold(self) -> bool:
        now = parts_of(self._container) or []
        return len(now) == len(self._parts) and all(map(operator.is_, now, self._parts))


def can_replace(targets: Iterable[object], links: Links) -> bool:
    """Whether copies can be made of all that leads to the targets, each after its parts."""
    leading, count = set(map(id, targets)), 0
    while len(leading) > count:
        count = len(leading)
        leading |= {key for key, own in links.items() if leading & set(map(id, own.values()))}
    order = TopologicalSorter[int]()
    for key in leading:
        for slot, part in links.get(key, {}).items():
            if id(part) in leading and slot.place is Holding.FIXED:
                return False
            if id(part) in leading:
                order.add(key, id(part))
    try:
        order.prepare()
    except CycleError:
        return False
    return True


class Substitution:
    """`replacements` are by id. Containers are copied too, so a trace leaves the user's alone."""

    def __init__(self, links: Links, replacements: Mapping[int, object]) -> None:
        self._links, self._copies = links, dict(replacements)
        #: The copied containers. A change to one would not reach its original.
        self.containers: list[Contents] = []

    def of(self, value: object) -> object:
        if id(value) in self._links and id(value) not in self._copies:
            self._copies[id(value)] = value  # for a cycle
            changed = {}
            for slot, part in self._links.get(id(value), {}).items():
                if slot.place is not Holding.FIXED and self.of(part) is not part:
                    changed[slot] = self.of(part)
            if changed or isinstance(value, list | dict | set):
                self._copies[id(value)] = self._copy(value, changed)
        return self._copies.get(id(value), value)

    def _copy(self, value: object, changed: dict[Slot, object]) -> object:
        if Slot(Holding.WRAPPED, None) in changed:
            return changed[Slot(Holding.WRAPPED, None)]
        if (parts := parts_of(value)) is not None:
            parts = [changed.get(Slot(Holding.PART, at), part) for at, part in enumerate(parts)]
            self.containers.append(Contents(made := _with_parts(value, parts)))
            return made
        made = _blank_copy(value, changed)
        for (place, name), part in changed.items():
            if place is Holding.ATTRIBUTE:
                object.__setattr__(made, str(name), part)
        return made


def _blank_copy(value: object, changed: dict[Slot, object]) -> object:
    """With its old attributes."""
    made: object
    if type(value) is FunctionType:
        names = {str(key): new for (place, key), new in changed.items() if place is Holding.GLOBAL}
        cells = tuple(
            CellType(changed[slot]) if (slot := Slot(Holding.CELL, at)) in changed else cell
            for at, cell in enumerate(value.__closure__ or ())
        )
        made = FunctionType(value.__code__, value.__globals__ | names, closure=cells)
        made.__defaults__, made.__kwdefaults__ = value.__defaults__, value.__kwdefaults__
    elif type(value) is ModuleType:
        made = ModuleType(value.__name__)
    else:
        base = SimpleNamespace if isinstance(value, SimpleNamespace) else object
        made = base.__new__(type(value))  # `copy` would run the hooks of a pickle
        for kind in type(value).__mro__:
            for slot in vars(kind).values():
                if type(slot) is MemberDescriptorType and not slot.__name__.startswith("__"):
                    with contextlib.suppress(AttributeError):
                        slot.__set__(made, slot.__get__(value))
    if hasattr(value, "__dict__"):
        vars(made).update(vars(value))
    return made

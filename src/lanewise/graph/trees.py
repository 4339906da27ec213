"""Nested tuples, lists, dicts and index plans, as a hashable structure and its leaves."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from lanewise.graph.fingerprints import fingerprint


class Branch:
    """Base of our own containers. `children()` are the arguments that rebuild one."""

    def children(self) -> tuple[Any, ...]:
        raise NotImplementedError


class Structure(NamedTuple):
    kind: Any
    keys: tuple[tuple[object, Any], ...] | None  # with their fingerprints, so that 1 is not True
    children: tuple[Structure | None, ...]  # None stands for a leaf


def is_container(value: Any) -> bool:
    if isinstance(value, list):  # a list of numbers is one array
        return not all(type(item) in (bool, int, float) or _is_data(item) for item in value)
    return isinstance(value, tuple | dict | Branch)


def _is_data(item: Any) -> bool:
    return isinstance(item, list) and not is_container(item)


def flatten(value: Any, leaves: list[Any]) -> Structure | None:
    if not is_container(value):
        leaves.append(value)
        return None
    keys = tuple([(fingerprint(key), key) for key in value]) if isinstance(value, dict) else None
    items = value.children() if isinstance(value, Branch) else value
    items = items if keys is None else value.values()
    return Structure(type(value), keys, tuple(flatten(item, leaves) for item in items))


def rebuild(structure: Structure | None, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    items = [rebuild(child, leaves) for child in structure.children]
    if structure.keys is not None:
        return {key: item for (_, key), item in zip(structure.keys, items, strict=True)}
    if issubclass(structure.kind, Branch) or hasattr(structure.kind, "_fields"):
        return structure.kind(*items)
    return structure.kind(items)

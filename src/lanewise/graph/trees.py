"""Nested tuples, lists, dicts and index plans, as a hashable structure and its leaves."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, cast

Args = tuple[object, ...]
Options = dict[str, object]

_LONGEST_LIST_OF_NUMBERS = 64  # a longer one is data, and so a leaf


class Branch:
    """Base of our own containers. `children()` are the arguments that rebuild one."""

    def children(self) -> tuple[object, ...]:
        raise NotImplementedError


class Structure(NamedTuple):
    kind: type
    keys: tuple[tuple[object, str], ...] | None  # with their spellings, so that 1 is not True
    children: tuple[Structure | None, ...]  # None stands for a leaf


def children_of(value: object) -> Iterable[object] | None:
    """None for a leaf."""
    if issubclass(type(value), tuple):  # `isinstance` would ask a stand-in for its class
        return cast(Args, value)
    if type(value) is list:
        return None if _count_of_numbers(value) > _LONGEST_LIST_OF_NUMBERS else value
    if type(value) is dict or type(value) is OrderedDict:
        return value.values()
    return cast(Branch, value).children() if issubclass(type(value), Branch) else None


def _count_of_numbers(items: list[object]) -> int:
    """Going by the first item at each depth."""
    first = items[0] if items else None
    if type(first) is list:
        return len(items) * _count_of_numbers(first)
    return len(items) if type(first) in (bool, int, float, complex) else 0


def with_children(kind: type, keys: Iterable[object] | None, children: Iterable[object]) -> object:
    make = cast(Callable[..., object], kind)
    if keys is not None:
        return make(zip(keys, children, strict=True))
    if issubclass(kind, Branch):
        return make(*children)
    return getattr(kind, "_make", make)(list(children))


def flatten(value: object, leaves: list[object]) -> Structure | None:
    children = children_of(value)
    if children is None:
        leaves.append(value)
        return None
    keys = tuple([(key, repr(key)) for key in value]) if isinstance(value, dict) else None
    return Structure(type(value), keys, tuple([flatten(child, leaves) for child in children]))


def rebuild(structure: Structure | None, leaves: Iterator[object]) -> object:
    if structure is None:
        return next(leaves)
    keys = None if structure.keys is None else [key for key, _ in structure.keys]
    return with_children(structure.kind, keys, [rebuild(x, leaves) for x in structure.children])


def flatten_call(args: Args, options: Options) -> tuple[Structure | None, list[object]]:
    """A call's leaves. The usual one, with no keywords and no containers, needs no structure."""
    if not options and all(children_of(each) is None for each in args):
        return None, list(args)
    leaves: list[object] = []
    return flatten((args, options), leaves), leaves


def rebuild_call(structure: Structure | None, leaves: Iterable[object]) -> tuple[Args, Options]:
    if structure is None:
        return tuple(leaves), {}
    return cast(tuple[Args, Options], rebuild(structure, iter(leaves)))

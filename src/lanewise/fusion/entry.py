"""`fuse`, which turns a call's arguments into the flat list that a signature is made of."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.fusion.captures import FUSED
from lanewise.fusion.tracing import UserFunction
from lanewise.graph import trees
from lanewise.graph.fingerprints import fingerprint, has_fingerprint
from lanewise.runtime.compilers import hidden_from_paddle, opaque
from lanewise.runtime.dispatch import connect

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

PICKLE_VERSION = 1

_STATIC_SCALARS = (np.integer, np.bool_)
_MOST_FLAT_TYPES = 1024
#: The types of the arguments that go into a signature as they are. It grows as they are met.
_flat_types: set[type] = {float}

#: By the key under which a framework's graph knows each.
ENTRIES: weakref.WeakValueDictionary[str, Entry] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class _Nesting(NamedTuple):
    """How a call's leaves go back together, and all else that their signature leaves out."""

    structure: trees.Structure | None
    #: The place and type of each NumPy integer or bool, which goes as a Python int so that it does
    #: not pass for a 0-d array.
    scalars: tuple[tuple[int, type], ...]
    fingerprints: tuple[object, ...]


def fuse(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Run a function of lanewise ops in as few passes as it allows, with no intermediate arrays.

    It is traced at most once for each signature: the shapes, strides and dtypes of its arrays, and
    the values of its other arguments. Floats are read on each call. Captured values are fixed.
    """
    if not callable(function):
        raise InvalidTypeError(f"fuse: function must be callable, got {type(function).__name__}")
    entry = Entry(function)

    # cloudpickle stores this code, so the names that it reads are part of the format.
    def fused(*args: Any, **options: Any) -> Any:
        return call_fused(entry, args, options)

    # `torch.compile` counts its compilations by code object.
    fused.__code__ = fused.__code__.replace(co_name=str(entry.flat.name))
    FUSED.add(hidden_from_paddle(functools.update_wrapper(fused, function)))
    return cast(Callable[Parameters, Result], fused)


@opaque
def call_fused(entry: Entry, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if options or not entry.are_flat(map(type, args)):
        return entry.call_nested(args, options)
    return entry.flat.call(None, *args)


class Entry:
    """All that a fused function holds. It pickles as the user's function, without its caches."""

    def __init__(self, function: Callable[..., Any], version: int = PICKLE_VERSION) -> None:
        if version != PICKLE_VERSION:
            raise InvalidArgumentError(
                f"this fused function was pickled in format {version}, and this release reads "
                f"format {PICKLE_VERSION}; upgrade lanewise"
            )
        self._function, self.are_flat = function, _flat_types.issuperset
        self.flat = connect(UserFunction(function, function), UserFunction.serve)
        self.key = f"{self.flat.name} {next(_numbers)}"
        ENTRIES[self.key] = self
        on_leaves = functools.partial(_on_leaves, function)
        self._nested = connect(UserFunction(function, on_leaves), UserFunction.serve)

    def __reduce__(self) -> tuple[Any, ...]:
        return Entry, (self._function, PICKLE_VERSION)

    def call_nested(self, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if not options and all(map(_is_flat, map(type, args))):
            return self.flat.call(None, *args)
        leaves: list[Any] = []
        structure, scalars, prints = trees.flatten((args, options), leaves), [], []
        for place, leaf in enumerate(leaves):
            if isinstance(leaf, _STATIC_SCALARS):
                leaves[place] = int(leaf)
                scalars.append((place, type(leaf)))
            elif not _is_flat(type(leaf)):
                prints.append(fingerprint(leaf))
        return self._nested.call(None, *leaves, _Nesting(structure, tuple(scalars), tuple(prints)))


def _is_flat(kind: type) -> bool:
    if kind in _flat_types:
        return True
    if issubclass(kind, (tuple, list, dict, trees.Branch, *_STATIC_SCALARS)):
        return False
    if has_fingerprint(kind) and not hasattr(kind, "__array__"):
        return False
    if len(_flat_types) < _MOST_FLAT_TYPES:
        _flat_types.add(kind)
    return True


def _on_leaves(function: Callable[..., Any], *leaves: Any) -> Any:
    *given, nesting = leaves
    for place, kind in nesting.scalars:
        given[place] = kind(given[place])
    args, options = trees.rebuild(nesting.structure, iter(given))
    return function(*args, **options)

"""What a fused function returns: arrays from its graph, among whatever else it gave at tracing."""

from __future__ import annotations

import copy
import dataclasses
import gc
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from types import FrameType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from lanewise.arrays.adapters import adapter_of
from lanewise.core.errors import TracingError
from lanewise.graph import trees
from lanewise.graph.graph import as_tuple
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import Recording, StandIn, Unknown, recording_of
from lanewise.native.cache import Handler
from lanewise.runtime.recorder import capture

_MUTABLE = list, set, bytearray, deque, SimpleNamespace
_MOST_SEARCHED = 2000  # objects, for those that a function can reach


def as_output(recording: Recording, leaf: Any) -> Any:
    """A stand-in for an array, or else the leaf as it is."""
    if isinstance(leaf, Unknown):
        if recording_of([leaf]) is not recording:
            raise TracingError("a traced value was used outside the fused function that made it")
        return leaf if type(leaf) is StandIn else OPS["slice"].call(None, leaf, ())
    if adapter_of(leaf):
        return capture(recording, leaf, "result")
    if _holds_stand_in(leaf, recording):
        raise TracingError(
            f"the result holds a {type(leaf).__name__}; return arrays in tuples, lists or dicts"
        )
    return leaf


def _holds_stand_in(root: object, recording: Recording) -> bool:
    found = _reachable([root], _parts_of)
    return any(isinstance(value, Unknown) and value.recording is recording for value in found)


def _reachable(roots: Iterable[Any], parts_of: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
    """The nearest first."""
    waiting, seen = deque(roots), dict[int, Any]()
    while waiting:
        value = waiting.popleft()
        if id(value) not in seen:
            yield seen.setdefault(id(value), value)
            waiting += parts_of(value)


def _parts_of(value: object) -> Iterable[Any]:
    if isinstance(value, Unknown | type | ModuleType | FrameType):
        return ()
    if isinstance(value, FunctionType):  # whose globals reach everything
        named = map(value.__globals__.get, value.__code__.co_names)
        return value.__closure__, value.__defaults__, value.__kwdefaults__, *named
    return gc.get_referents(value)


def rebuilding(
    handler: Handler, structure: trees.Structure | None, leaves: Sequence[Any], given: Sequence[Any]
) -> Handler:
    """`handler`, with its arrays put in the places of the stand-ins among the result's leaves.

    `given` is the function and its arguments that are no arrays.
    """
    places = [place for place, leaf in enumerate(leaves) if type(leaf) is StandIn]
    others = [None if type(leaf) is StandIn else leaf for leaf in leaves]
    # The caller may change what the function made, so each call gets its own.
    shared = _not_to_copy(others, given) if any(map(_is_mutable, others)) else None
    if shared is not None:
        others = copy.deepcopy(others, shared.copy())

    def rebuilt(*call: Any) -> Any:
        filled = others.copy() if shared is None else copy.deepcopy(others, shared.copy())
        for place, array in zip(places, as_tuple(handler(*call)), strict=True):
            filled[place] = array
        return trees.rebuild(structure, iter(filled))

    return rebuilt


def _not_to_copy(results: Sequence[Any], given: Sequence[Any]) -> dict[int, Any]:
    """By `id`: all that is no container, and the containers that the function did not make."""
    older = {id(x): x for x in islice(_reachable(given, _parts_of), _MOST_SEARCHED)}

    def is_made(value: object) -> bool:
        return id(value) not in older and (_is_mutable(value) or type(value) in (dict, tuple))

    found = _reachable(results, lambda value: gc.get_referents(value) if is_made(value) else ())
    return {id(value): value for value in found if not is_made(value)}


def _is_mutable(value: object) -> bool:
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return is_record or isinstance(value, _MUTABLE)

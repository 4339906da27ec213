"""What a fused function returns: arrays from its graph, among whatever else it gave at tracing."""

from __future__ import annotations

import copy
import dataclasses
import gc
from collections import deque
from collections.abc import Sequence
from types import FrameType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from lanewise.core.errors import TracingError
from lanewise.graph import trees
from lanewise.graph.graph import as_tuple
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import Recording, StandIn, Unknown, recording_of
from lanewise.runtime.adapters import adapter_of
from lanewise.runtime.cache import Handler
from lanewise.runtime.recorder import capture

_MUTABLE = list, set, bytearray, deque, SimpleNamespace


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
    waiting, seen = [root], set()
    while waiting:
        value = waiting.pop()
        if isinstance(value, Unknown):
            if value.recording is recording:
                return True
        elif id(value) not in seen and not isinstance(value, type | ModuleType | FrameType):
            seen.add(id(value))
            if isinstance(value, FunctionType):  # whose globals reach everything
                waiting += value.__closure__, value.__defaults__, value.__kwdefaults__
            else:
                waiting += gc.get_referents(value)
    return False


def rebuilding(
    handler: Handler, structure: trees.Structure | None, leaves: Sequence[Any], given: Sequence[Any]
) -> Handler:
    """`handler`, with its arrays put in the places of the stand-ins among the result's leaves."""
    places = [place for place, leaf in enumerate(leaves) if type(leaf) is StandIn]
    others = [None if type(leaf) is StandIn else leaf for leaf in leaves]
    # The caller may change what the function made, so each call gets its own.
    made = [at for at, x in enumerate(others) if _is_mutable(x) and all(x is not y for y in given)]
    for place in made:
        others[place] = copy.deepcopy(others[place])

    def rebuilt(*call: Any) -> Any:
        filled = others.copy()
        for place in made:
            filled[place] = copy.deepcopy(others[place])
        for place, array in zip(places, as_tuple(handler(*call)), strict=True):
            filled[place] = array
        return trees.rebuild(structure, iter(filled))

    return rebuilt


def _is_mutable(value: object) -> bool:
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return is_record or isinstance(value, _MUTABLE)

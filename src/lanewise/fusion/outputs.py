"""What a fused function returns: arrays from its graph, among whatever else it gave at tracing."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from types import FrameType, FunctionType, ModuleType
from typing import cast

from lanewise.arrays.adapters import Adapter, adapter_of
from lanewise.core.errors import TracingError
from lanewise.fusion.traced import Traced, TracedSelection, UserRecording, is_foreign
from lanewise.graph import trees
from lanewise.graph.graph import as_tuple
from lanewise.graph.stand_ins import NumberStandIn, Unknown, recording_of
from lanewise.native.cache import Handler
from lanewise.runtime.recorder import capture


def as_output(recording: UserRecording, leaf: object) -> object:
    """A stand-in for an array, or else the leaf as it is."""
    recording_of([leaf, NumberStandIn(recording, None, int)])  # which refuses another's
    if isinstance(leaf, NumberStandIn):
        leaf._needs_contents()
    if isinstance(leaf, TracedSelection):
        bool(leaf)  # which says why not
    if isinstance(leaf, Traced):
        return leaf.operand().detached()
    if adapter_of(leaf) and not is_foreign(leaf):
        return cast(Traced, capture(recording, leaf, "result")).detached()
    if _holds_a_stand_in(leaf, recording):
        raise TracingError(
            f"the result holds a {type(leaf).__name__}; return arrays in tuples, lists or dicts"
        )
    return leaf


def _holds_a_stand_in(root: object, recording: UserRecording) -> bool:
    found, seen = [root], {id(root)}
    for value in found:
        if isinstance(value, Unknown) and value.recording is recording:
            return True
        if isinstance(value, FunctionType):  # whose globals reach everything
            parts = [value.__closure__, value.__defaults__, value.__kwdefaults__]
        else:
            is_end = isinstance(value, Unknown | type | ModuleType | FrameType)
            parts = [] if is_end else gc.get_referents(value)
        found += [part for part in parts if id(part) not in seen]
        seen.update(map(id, parts))
    return False


def rebuilding(
    handler: Handler, structure: trees.Structure | None, leaves: Sequence[object], library: Adapter
) -> Handler:
    """`handler`, with its arrays put in the places of the stand-ins among the result's leaves."""
    finishers: dict[int, Callable[[object], object] | None] = {
        place: leaf.finisher(library)
        for place, leaf in enumerate(leaves)
        if isinstance(leaf, Traced)
    }
    if structure is None and finishers == {0: None}:
        return handler
    others = [None if place in finishers else leaf for place, leaf in enumerate(leaves)]

    def rebuilt(*call: object) -> object:
        filled = others.copy()
        for (place, finish), array in zip(finishers.items(), as_tuple(handler(*call)), strict=True):
            filled[place] = finish(array) if finish else array
        return trees.rebuild(structure, iter(filled))

    return rebuilt

"""What a fused function may do, but likely not with the effect that its author has in mind."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lanewise.arrays.adapters import ADAPTERS, NUMPY, TENSOR
from lanewise.core.errors import TracingError
from lanewise.graph.fingerprints import attributes_of
from lanewise.graph.graph import RESULT, Graph, Ref
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import Recording


def pitfalls_of(
    function: Callable[..., Any], statics: Sequence[object], recording: Recording, graph: Graph
) -> Iterator[str]:
    for given in (function, *statics):
        owner = given.__self__ if inspect.ismethod(given) else given
        if _may_change_unseen(owner):
            yield (
                f"a {type(owner).__name__} is hashed by identity, so its attributes are fixed at "
                "tracing and later changes may go unseen; pass those that change as arguments"
            )
    for array in recording.captured.values():
        adapter = ADAPTERS[type(array)]
        if adapter not in (NUMPY, TENSOR) and not (
            adapter.is_live(array) or adapter.why_read_only(array)
        ):
            yield (
                f"a captured {adapter.name} tensor is copied at tracing, so later changes may go "
                "unseen; pass it as an argument"
            )
    if recording.updates and _loses_an_update(recording.updates, graph):
        yield (
            "an augmented assignment such as += makes a new array here, and leaves the one that "
            "it names or views unchanged; use its result, or lw.where or lw.scatter"
        )


def _may_change_unseen(value: object) -> bool:
    if hasattr(value, "__name__"):  # a function, a class or a module
        return False
    if type(value).__hash__ is not object.__hash__:
        return False
    return bool(attributes_of(value)) or (hasattr(value, "__dict__") and _has_defaults(type(value)))


def _has_defaults(kind: type) -> bool:
    """Whether the class holds data, which an instance may come to override."""
    return any(
        not name.startswith("_") and not callable(member) and not hasattr(member, "__get__")
        for base in kind.__mro__
        for name, member in vars(base).items()
    )


def _loses_an_update(updates: Sequence[tuple[Ref, Ref]], graph: Graph) -> bool:
    """Whether a result is never used, or the old array is used in its place."""
    needed, slicing = graph.needed(), OPS["slice"]
    views = slicing, OPS["reshaped"], OPS["permuted"]
    last_use = dict.fromkeys(graph.outputs, len(graph.nodes))
    for number, (op, args) in reversed(list(enumerate(graph.nodes))):
        for arg in args if op is not slicing else ():  # which may pick other elements
            if type(arg) is Ref:
                last_use.setdefault(arg, number)
    for target, result in updates:
        stale: list[Any] = [target]
        while stale[-1].scope == RESULT and graph.nodes[stale[-1].number].op in views:
            stale.append(graph.nodes[stale[-1].number].args[0])
        if result.number not in needed or any(last_use.get(x, 0) > result.number for x in stale):
            return True
    return False


def explain_size_call(error: TypeError) -> None:
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    if str(error) == "'int' object is not callable" and "size" in frame.f_code.co_names:
        raise TracingError(
            "in a fused function x.size is the number of elements, as in NumPy; "
            "write x.shape[0] for x.size(0)"
        ) from error

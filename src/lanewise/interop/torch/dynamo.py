"""Puts each of our functions in the graphs of `torch.compile` as one call.

That is run on fake tensors, and so finds our operators. Whatever they cannot serve breaks the
graph, and runs as usual.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch

from lanewise.core.locks import run_with
from lanewise.fusion import entry as fuse
from lanewise.graph import trees
from lanewise.interop.torch import operators
from lanewise.interop.torch.state import NOTED, is_abstract
from lanewise.ops.declaration import FUNCTIONS
from lanewise.ops.index_plan import IndexPlan
from lanewise.runtime.compilers import tell_torch

Args = tuple[Any, ...]
Options = dict[str, Any]
#: The number of a result, the name of a constant, or the name of a container's class and its items.
Outline = int | str | tuple["Outline", ...]

_last = threading.local()
_KEPT = ModuleType("kept")  # where the compiler can guard on an outline's constants and classes
_PLAIN = torch.Tensor, torch.nn.Parameter
_PLAN = "an IndexPlan"
_GIVE_TENSORS = "asarray", "full"  # of lanewise's


def _packed(value: Any, kinds: list[bool]) -> Any:
    """As a graph can hold it. For each array, `kinds` gains whether it is a plain tensor."""
    if isinstance(value, IndexPlan):
        return {_PLAN: _packed(value.children(), kinds)}
    if type(value) is dict:
        return {key: _packed(item, kinds) for key, item in value.items()}
    if type(value) is tuple or type(value) is list:
        return type(value)([_packed(item, kinds) for item in value])
    if isinstance(value, torch.Tensor | np.ndarray):
        kinds.append(type(value) in _PLAIN or type(value).__name__ in ("Index", "EdgeIndex"))
    return value


def _unpacked(value: Any) -> Any:
    if isinstance(value, dict):
        items = {key: _unpacked(item) for key, item in value.items()}
        return IndexPlan(*items[_PLAN]) if _PLAN in items else items
    if isinstance(value, list):  # of which a graph has a kind of its own
        return [_unpacked(item) for item in value]
    return tuple([_unpacked(item) for item in value]) if type(value) is tuple else value


def _outlined(value: Any, results: list[Any]) -> Outline:
    """A graph's call gives only tensors and sizes. They go to `results`, and all else is here."""
    if isinstance(value, torch.Tensor) or type(value) in (torch.SymInt, torch.SymBool, int, bool):
        results.append(value)  # a real number too, as the graph may run this again on real tensors
        if type(value) not in (int, bool):
            return len(results) - 1
    if type(value) in (bool, int, float, complex, str, type(None)):
        return _kept(value, repr(value).encode().hex())
    if not isinstance(value, tuple | list | dict | IndexPlan):
        raise TypeError(f"the result holds a {type(value).__name__}")
    items = value.children() if isinstance(value, IndexPlan) else value
    parts = items.items() if isinstance(items, dict) else items
    return _kept(type(value), id(type(value))), *(_outlined(item, results) for item in parts)


def _kept(value: object, key: object) -> str:
    setattr(_KEPT, name := f"{type(value).__name__}_{key}", value)
    return name


def _filled(outline: Outline, results: list[Any]) -> Any:
    if not isinstance(outline, tuple):
        return results[outline] if isinstance(outline, int) else getattr(_KEPT, outline)
    kind, *items = [_filled(item, results) for item in outline]
    return kind(items) if kind in (tuple, list, dict) else kind(*items)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _last_outline() -> Any:
    """This runs as the graph is built, straight after the call has run on fake tensors."""
    return _last.outline


def _called(key: str, args: Args, options: Options, lifted: Args | None = None) -> object:
    if key in FUNCTIONS:
        return FUNCTIONS[key](*args, **options)
    return fuse.ENTRIES[key].call(args, options, lifted)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def lanewise_call(key: str, args: Args, options: Options, lifted: Args) -> list[object]:
    args, options = _unpacked((args, options))
    _, leaves = trees.flatten_call(args, options)
    is_fake = any(isinstance(x, torch.Tensor) and is_abstract(x) for x in leaves)
    try:
        results: list[object] = []
        answer = run_with(NOTED, results, _called, key, args, options, tuple(lifted))
        _last.outline = _outlined(answer, results)
        return [None if is_fake and type(x) in (int, bool) else x for x in results]
    except Exception as error:
        if not is_fake:
            raise
        # These are the words that make it a graph break. The real call raises, if it has to.
        raise TypeError(f"lanewise cannot compile for these arguments: {error}") from error


_outside = torch.compiler.disable(_called, reason="lanewise compiles for PyTorch's tensors alone")


def _traced(key: str, args: Args, options: Options, lifted: Args = ()) -> object:
    kinds: list[bool] = []
    given = _packed((args, options, lifted), kinds)
    if not (kinds and all(kinds)):
        return _outside(key, args, options)
    results = lanewise_call(key, *given)
    return _filled(_last_outline(), results)


def _twin(key: str) -> Callable[..., object]:
    def twin(*args: object, **options: object) -> object:
        return _traced(key, args, options)

    return twin


def _state_of(key: str) -> Args:
    """A word that changes with a fused function's captures, and then its lifted arrays."""
    if key not in fuse.ENTRIES:
        raise AttributeError(key)
    captures = fuse.ENTRIES[key].captures()
    return "" if captures.is_opaque else str(captures.number), *captures.arrays


# The compiler's guards read such an attribute before each call, and so check the captures.
_CAPTURES = ModuleType("captures")
vars(_CAPTURES)["__getattr__"] = _state_of


def _fused_twin(entry: fuse.Fused, args: Args, options: Options) -> object:
    state = getattr(_CAPTURES, entry.key)
    if state[0] == "":
        return _outside(entry.key, args, options)
    return _traced(entry.key, args, options, state[1:])


def introduce() -> None:
    tell_torch()
    operators.register_all()
    twins = {each: _twin(name) for name, each in FUNCTIONS.items() if name not in _GIVE_TENSORS}
    for function, twin in (*twins.items(), (fuse.call_fused, _fused_twin)):
        torch.compiler.substitute_in_graph(function)(twin)
        del vars(function)["_torchdynamo_disable"]

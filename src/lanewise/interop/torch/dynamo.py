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
from lanewise.graph.op import FUNCTIONS
from lanewise.interop.torch import operators
from lanewise.interop.torch.state import NOTED, is_abstract
from lanewise.ops.index_plan import IndexPlan

Args = tuple[Any, ...]
Options = dict[str, Any]
#: The number of a result, the name of a constant, or the name of a container's class and its items.
Outline = int | str | tuple["Outline", ...]

_last = threading.local()
_KEPT = ModuleType("kept")  # where the compiler can guard on an outline's constants and classes
_PLAIN = torch.Tensor, torch.nn.Parameter
_PLAN = "an IndexPlan"
_GIVE_TENSORS = "asarray", "assign", "full"  # of lanewise's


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
    if type(value) in (bool, int, float, str, type(None)):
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


def _called(key: str, args: Args, options: Options) -> Any:
    if key in FUNCTIONS:
        return FUNCTIONS[key](*args, **options)
    return fuse.call_fused(fuse.ENTRIES[key], args, options)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def lanewise_call(key: str, args: Args, options: Options) -> Any:
    args, options = _unpacked((args, options))
    leaves: list[Any] = []
    trees.flatten((args, options), leaves)
    is_fake = any(isinstance(x, torch.Tensor) and is_abstract(x) for x in leaves)
    try:
        noted: list[Any] = []
        answer = run_with(NOTED, noted, _called, key, args, options)
        results = [each for each in noted if not isinstance(each, torch.Tensor)]
        captured = tuple(_kept(x, id(x)) for x in noted if isinstance(x, torch.Tensor))
        _last.outline = _outlined(answer, results), captured
        return [None if is_fake and type(x) in (int, bool) else x for x in results]
    except Exception as error:
        if not is_fake:
            raise
        # These are the words that make it a graph break. The real call raises, if it has to.
        raise TypeError(f"lanewise cannot compile for these arguments: {error}") from error


_outside = torch.compiler.disable(_called, reason="lanewise compiles for PyTorch's tensors alone")


def _traced(key: str, args: Args, options: Options) -> Any:
    kinds: list[bool] = []
    given = _packed((args, options), kinds)
    if not (kinds and all(kinds)):
        return _outside(key, args, options)
    results = lanewise_call(key, *given)
    outline, captured = _last_outline()
    for name in captured:  # looking is what makes a guard, for when one comes to need a gradient
        assert not getattr(_KEPT, name).requires_grad
    return _filled(outline, results)


def _twin(key: str) -> Callable[..., Any]:
    def twin(*args: Any, **options: Any) -> Any:
        return _traced(key, args, options)

    return twin


def _fused_twin(entry: fuse.Entry, args: Args, options: Options) -> Any:
    return _traced(entry.key, args, options)


def introduce() -> None:
    operators.register_all()
    twins = {each: _twin(name) for name, each in FUNCTIONS.items() if name not in _GIVE_TENSORS}
    for function, twin in (*twins.items(), (fuse.call_fused, _fused_twin)):
        torch.compiler.substitute_in_graph(function)(twin)
        del vars(function)["_torchdynamo_disable"]

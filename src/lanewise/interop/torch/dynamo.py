"""Puts each of our functions in the graphs of `torch.compile` as one call.

That is run on fake tensors, and so finds our operators. Whatever they cannot serve breaks the
graph, and runs as usual.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from lanewise.graph import trees
from lanewise.graph.op import FUNCTIONS
from lanewise.interop.torch import operators
from lanewise.interop.torch.state import is_abstract
from lanewise.ops.index_plan import IndexPlan
from lanewise.runtime import fuse

Args = tuple[Any, ...]
Options = dict[str, Any]

_PLAN = "an IndexPlan"
_GIVE_TENSORS = "asarray", "assign", "full"  # of lanewise's


def _packed(value: Any, kinds: list[bool]) -> Any:
    """As a graph can hold it. For each array, `kinds` gains whether it is PyTorch's."""
    if isinstance(value, IndexPlan):
        return {_PLAN: _packed(value.children(), kinds)}
    if type(value) is dict:
        return {key: _packed(item, kinds) for key, item in value.items()}
    if type(value) is tuple or type(value) is list:
        return type(value)([_packed(item, kinds) for item in value])
    if isinstance(value, torch.Tensor | np.ndarray):
        kinds.append(isinstance(value, torch.Tensor))
    return value


def _unpacked(value: Any) -> Any:
    if isinstance(value, dict):
        items = {key: _unpacked(item) for key, item in value.items()}
        return IndexPlan(*items[_PLAN]) if _PLAN in items else items
    if isinstance(value, list):  # of which a graph has a kind of its own
        return [_unpacked(item) for item in value]
    return tuple([_unpacked(item) for item in value]) if type(value) is tuple else value


def _called(key: str, args: Args, options: Options) -> Any:
    if key in FUNCTIONS:
        return FUNCTIONS[key](*args, **options)
    return fuse.call_fused(fuse.ENTRIES[key], args, options)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def lanewise_call(key: str, args: Args, options: Options) -> Any:
    args, options = _unpacked((args, options))
    try:
        return _packed(_called(key, args, options), [])
    except Exception as error:
        leaves: list[Any] = []
        trees.flatten((args, options), leaves)
        if not any(isinstance(x, torch.Tensor) and is_abstract(x) for x in leaves):
            raise
        # These are the words that make it a graph break. The real call raises, if it has to.
        raise TypeError(f"lanewise cannot compile for these arguments: {error}") from error


_outside = torch.compiler.disable(_called, reason="lanewise compiles for PyTorch's tensors alone")


def _traced(key: str, args: Args, options: Options) -> Any:
    kinds: list[bool] = []
    given = _packed((args, options), kinds)
    if not (kinds and all(kinds)):
        return _outside(key, args, options)
    return _unpacked(lanewise_call(key, *given))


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

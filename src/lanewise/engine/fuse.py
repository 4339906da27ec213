"""`fuse`: a user's function as one op, whose rule is the function itself."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from lanewise.core.errors import InvalidTypeError
from lanewise.engine import trees
from lanewise.engine.compilers import opaque
from lanewise.engine.dispatch import connect
from lanewise.engine.op import Op

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_STATIC_SCALARS = (np.integer, np.bool_)
_NEED_FLATTENING = (tuple, list, dict, trees.Branch, *_STATIC_SCALARS)


@dataclass(frozen=True)
class _Fixed:
    """A NumPy integer or bool as part of the signature, where it would pass for a 0-d array."""

    kind: type
    value: int


def fuse(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Run a function of lanewise ops in as few passes as it allows, with no intermediate arrays.

    It is traced once for each signature: the shapes, strides and dtypes of its arrays, and the
    values of its other arguments. Floats are read on each call. Captured values are fixed.
    """
    if not callable(function):
        raise InvalidTypeError(f"fuse: function must be callable, got {type(function).__name__}")
    name = getattr(function, "__name__", "fused function")

    def on_leaves(*leaves: Any) -> Any:
        given = (each.kind(each.value) if type(each) is _Fixed else each for each in leaves)
        args, options = trees.rebuild(leaves[-1], given)
        return function(*args, **options)

    flat = connect(Op(name, function, operands=(), fused=True))
    nested = connect(Op(name, on_leaves, operands=(), fused=True))

    @opaque
    @functools.wraps(function)
    def fused(*args: Any, **options: Any) -> Any:
        if not options:
            for arg in args:
                if isinstance(arg, _NEED_FLATTENING):
                    break
            else:
                return flat.call(None, *args)
        leaves: list[Any] = []
        structure = trees.flatten((args, options), leaves)
        for place, leaf in enumerate(leaves):
            if isinstance(leaf, _STATIC_SCALARS):
                leaves[place] = _Fixed(type(leaf), int(leaf))
        return nested.call(None, *leaves, structure)

    return cast(Callable[Parameters, Result], fused)

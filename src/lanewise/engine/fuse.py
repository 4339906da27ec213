"""`fuse`: a user's function as one op, whose rule is the function itself."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from lanewise.core.errors import InvalidTypeError
from lanewise.engine import trees
from lanewise.engine.dispatch import connect
from lanewise.engine.op import Op

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_CONTAINERS = (tuple, list, dict, trees.Branch)


def fuse(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Run a function of lanewise ops in as few passes as it allows, with no intermediate arrays.

    It is traced once for each signature: the shapes, strides and dtypes of its arrays, and the
    values of its other arguments. Floats are read on each call. Captured values are fixed.
    """
    if not callable(function):
        raise InvalidTypeError(f"fuse: function must be callable, got {type(function).__name__}")
    name = getattr(function, "__name__", "fused function")

    def on_leaves(*leaves: Any) -> Any:
        args, options = trees.rebuild(leaves[-1], iter(leaves))
        return function(*args, **options)

    flat = connect(Op(name, function, operands=(), fused=True))
    nested = connect(Op(name, on_leaves, operands=(), fused=True))

    @functools.wraps(function)
    def fused(*args: Any, **options: Any) -> Any:
        if not options:
            for arg in args:
                if isinstance(arg, _CONTAINERS):
                    break
            else:
                return flat.call(None, *args)
        leaves: list[Any] = []
        structure = trees.flatten((args, options), leaves)
        return nested.call(None, *leaves, structure)

    return cast(Callable[Parameters, Result], fused)

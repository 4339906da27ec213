"""Serves a new shape of a fused function with a graph that was recorded for another.

All that a pure function sees of a call is the family key, the int arguments and the shapes that it
reads. Calls that agree in those would record the same graph and literals.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import Any

from lanewise.arrays.adapters import ADAPTERS
from lanewise.core.sizes import Size, Sizes
from lanewise.fusion.captures import Captures
from lanewise.graph import trees
from lanewise.native import builtins
from lanewise.native.cache import KEPT_ENTRIES, Handler
from lanewise.runtime.call import symbolic


class Reuse:
    """The traces of one family's calls that read no shapes but those of the `measured` arguments.
    They serve while the captures hold."""

    def __init__(
        self, captures: Captures, measured: Set[int], args: Sequence[Any], sizes: bytes
    ) -> None:
        self.captures, self.measured = captures, measured
        #: From a call's sizes, gives those that the function can see.
        self.formula = _visible_sizes(measured, args, sizes)
        self._handlers: dict[bytes, Handler] = {}

    def find(self, visible: bytes) -> Handler | None:
        handler = self._handlers.get(visible)
        return handler if handler and self.captures.hold() else None

    def add(self, sizes: bytes, handler: Handler) -> None:
        if len(self._handlers) >= KEPT_ENTRIES:
            self._handlers.clear()
        if (visible := builtins().filled(self.formula, sizes)) is not None:
            self._handlers[visible] = handler


def _visible_sizes(measured: Set[int], args: Sequence[Any], words: bytes) -> bytes:
    sizes, leaves = Sizes(memoryview(words).cast("q").tolist()), list[Any]()
    for position, arg in enumerate(args):
        if type(arg) in ADAPTERS:
            description = ADAPTERS[type(arg)].describe(arg)
            assert description is not None, "the call has a key"
            _, shape, strides, unit, *_ = description
            extents = symbolic(tuple(shape), sizes)
            symbolic(tuple(stride * unit for stride in strides), sizes)
            leaves += extents if position in measured else ()
        else:
            trees.flatten(symbolic(arg, sizes), leaves)
    visible: list[Any] = [leaf for leaf in leaves if type(leaf) is Size]
    return sizes.formula(visible)

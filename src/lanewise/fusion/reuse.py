"""Serves a new shape of a fused function with a graph that was recorded for another.

All that a watched function sees of a call is the family key, the int arguments and the shapes that
it reads. Calls that agree in those would record the same graph and literals.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import cast

from lanewise.arrays.adapters import ADAPTERS
from lanewise.core.sizes import Size, Sizes
from lanewise.native import builtins
from lanewise.native.cache import Handler
from lanewise.native.records import KEPT_ENTRIES
from lanewise.runtime.call import symbolic


class Reuse:
    """The traces of a family's calls that read no shapes but those of the `measured` arguments."""

    def __init__(self, measured: Set[int], args: Sequence[object], sizes: bytes) -> None:
        self.measured = measured
        #: From a call's sizes, gives those that the function can see.
        self.formula = _visible_sizes(measured, args, sizes)
        self._handlers: dict[bytes, Handler] = {}
        self.find = self._handlers.get

    def add(self, sizes: bytes, handler: Handler) -> None:
        if len(self._handlers) >= KEPT_ENTRIES:
            self._handlers.clear()
        if (visible := builtins().filled(self.formula, sizes)) is not None:
            self._handlers[visible] = handler


def _visible_sizes(measured: Set[int], args: Sequence[object], words: bytes) -> bytes:
    sizes, seen = Sizes(memoryview(words).cast("q").tolist()), list[int]()
    for position, arg in enumerate(args):
        if type(arg) in ADAPTERS:
            description = ADAPTERS[type(arg)].describe(arg)
            assert description is not None, "the call has a key"
            _, shape, strides, unit, *_ = description
            extents = symbolic(tuple(shape), sizes)
            symbolic(tuple(stride * unit for stride in strides), sizes)
            if position in measured:
                seen += extents
        elif type(size := symbolic(arg, sizes)) is Size:
            seen.append(cast(int, size))
    return sizes.formula(seen)

"""Rewrites that every back end uses to cut a reduction into two launches."""

from __future__ import annotations

import math

from lanewise.core.shapes import Shape, dense_strides
from lanewise.ir.expr import Access, Buffer, load
from lanewise.ir.loops import ReduceLoop, Store
from lanewise.ir.reducer import Reducer


def partial_states(reducer: Reducer, parts: int, kept: Shape) -> tuple[Store, ...]:
    """Stores that put each word of the state in a new dense buffer of shape `(parts, *kept)`."""
    shape = (parts, *kept)
    return tuple(
        Store(
            Access(
                Buffer(math.prod(shape) * word.dtype.size), 0, dense_strides(shape, word.dtype.size)
            ),
            word,
        )
        for word in reducer.state
    )


def second_stage(
    reducer: Reducer, shape: Shape, partials: tuple[Store, ...], stores: tuple[Store, ...]
) -> ReduceLoop:
    """Merge `partials` along axis 0 of `shape`, then do `stores`, which are over that shape too."""
    inputs = tuple(load(partial.target, partial.value.dtype) for partial in partials)
    return ReduceLoop(shape, (0,), reducer.of_states, inputs, stores)

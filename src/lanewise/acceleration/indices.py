"""`np.ndindex`, as an iterator that a compiled loop can read and move on."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

_MOST_POINTS = 1 << 60


class Indices:
    __slots__ = ("positions", "shape")

    def __init__(self, shape: tuple[int, ...], first: int = 0) -> None:
        self.shape, self.positions = shape, iter(range(first, math.prod(shape)))

    def __iter__(self) -> Indices:
        return self

    def __next__(self) -> tuple[int, ...]:
        rest, indices = next(self.positions), []
        for extent in reversed(self.shape):
            rest, index = divmod(rest, extent)
            indices.append(index)
        return tuple(indices[::-1])


def ndindex(*given: Any) -> object:
    shape = given[0] if len(given) == 1 and type(given[0]) is tuple else given
    is_plain = all(type(extent) is int and extent > 0 for extent in shape)
    return Indices(shape) if is_plain and math.prod(shape) < _MOST_POINTS else np.ndindex(*given)

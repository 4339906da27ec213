"""Data movement. Each op only changes how its input is addressed, so all of them fuse."""

from __future__ import annotations

from typing import Any

from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import as_axes
from lanewise.engine.dispatch import define
from lanewise.engine.op import Op
from lanewise.engine.traced import Traced


def _flip(x: Traced, axis: Any) -> Traced:
    axes = as_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if each in axes else 1) for each in range(x.ndim))]


FLIP = define(Op("flip", _flip, attributes={"axis": None}, read_axis=as_axes))


def flip(x: Any, axis: Any = None, *, out: Any = None) -> Any:
    """A copy with the order of elements reversed along `axis`: every axis if None."""
    return FLIP.call(out, x, axis)


COPY = define(Op("copy", Traced.in_c_order))


def copy(x: Any, *, out: Any = None) -> Any:
    """A copy in C order."""
    return COPY.call(out, x)


def permutation(axes: Any, rank: int) -> tuple[int, ...]:
    order = tuple(reversed(range(rank))) if axes is None else as_axes(axes, rank, "axes")
    if len(order) != rank:
        raise InvalidArgumentError(f"axes is {axes}; it must list all {rank} axes of x")
    return order


def _transpose(x: Traced, axes: Any) -> Traced:
    return x.permuted(permutation(axes, x.ndim)).in_c_order()


TRANSPOSE = define(Op("transpose", _transpose, attributes={"axes": None}, read_axis=permutation))


def transpose(x: Any, axes: Any = None, *, out: Any = None) -> Any:
    """A copy in C order whose axis `i` is axis `axes[i]` of `x`. None reverses the axes."""
    return TRANSPOSE.call(out, x, axes)

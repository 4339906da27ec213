"""Data movement. Each op only changes how its input is addressed, so all of them fuse."""

from __future__ import annotations

from typing import Annotated

from lanewise.core.shapes import as_axes, as_permutation
from lanewise.graph.op import OPS, stopped
from lanewise.graph.stand_ins import StandIn
from lanewise.lower.values import Value
from lanewise.ops.declaration import Gradients, declare
from lanewise.ops.roles import Array, option
from lanewise.ops.types import A, AxesLike, Data
from lanewise.ops.views import transpose_gradient


def _flip(x: Array, axis: Annotated[object, option(as_axes)] = None) -> Value:
    axes = as_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if each in axes else 1) for each in range(x.ndim))]


def _flip_gradient(g: StandIn, result: StandIn, x: StandIn, axis: AxesLike) -> Gradients:
    return (flip(g, axis),)


@declare(_flip, gradient=_flip_gradient, takes_complex=True)
def flip(
    x: A | Data, axis: AxesLike = None, *, out: A | Data | None = None, name: str | None = None
) -> A:
    """A copy with the order of elements reversed along `axis`: every axis if None."""
    return OPS["flip"].call(out, x, axis)


def _copy(x: Array) -> Value:
    return x.in_c_order()


@declare(_copy, gradient=lambda g, *_: (g,), takes_complex=True)
def copy(x: A | Data, *, out: A | Data | None = None) -> A:
    """A copy in C order."""
    return OPS["copy"].call(out, x)


def _transpose(x: Array, axes: Annotated[object, option(as_permutation)] = None) -> Value:
    return x.permuted(as_permutation(axes, x.ndim)).in_c_order()


@declare(_transpose, gradient=transpose_gradient, takes_complex=True)
def transpose(
    x: A | Data, axes: AxesLike = None, *, out: A | Data | None = None, name: str | None = None
) -> A:
    """A copy in C order whose axis `i` is axis `axes[i]` of `x`. None reverses the axes."""
    return OPS["transpose"].call(out, x, axes)


def _stop_gradient(x: Array) -> Value:
    return x


@declare(_stop_gradient, gradient=stopped, takes_complex=True)
def stop_gradient(x: A | Data, *, out: A | Data | None = None) -> A:
    """A copy that gradients treat as a constant."""
    return OPS["stop_gradient"].call(out, x)

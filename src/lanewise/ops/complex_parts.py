"""The parts of complex numbers. A real number is its own real part and conjugate."""

from __future__ import annotations

from typing import TypeVar

from lanewise.graph.methods import OwnArray, method_of
from lanewise.graph.stand_ins import StandIn
from lanewise.ir import complexes
from lanewise.ir.elementary.geometry import atan2
from lanewise.ir.expr import Expr, const, from_parts
from lanewise.lower.values import Value
from lanewise.marks import units
from lanewise.ops.broadcasting import combine
from lanewise.ops.declaration import Gradients, private
from lanewise.ops.elementwise import elementwise, where
from lanewise.ops.roles import Array
from lanewise.ops.views import zeros

Own = TypeVar("Own", bound=OwnArray)


@elementwise(gradient=lambda g, *_: (g,), on_complex=lambda z: z.parts[0])
def real(x: Expr) -> Expr:
    """The real part."""
    return x


def _imaginary_gradient(g: StandIn, result: StandIn, x: StandIn) -> Gradients:
    return (
        joined(zeros((), g.element), -g) if x.element.is_complex else zeros(g.shape, g.element),
    )


@elementwise(gradient=_imaginary_gradient, on_complex=lambda z: z.parts[1])
def imag(x: Expr) -> Expr:
    """The imaginary part, which for a real `x` is 0."""
    return const(0, x.dtype)


@elementwise(gradient=lambda g, *_: (g.conj(),), on_complex=complexes.conjugate)
def conj(x: Expr) -> Expr:
    """The complex conjugate."""
    return x


def _angle_gradient(g: StandIn, result: StandIn, x: StandIn) -> Gradients:
    (turned,) = _imaginary_gradient(where(x == 0, 0, g), result, x)
    return (turned / where(x == 0, 1, x) if x.element.is_complex else turned,)


def _angle(z: Expr) -> Expr:
    return atan2(*z.parts[::-1])


@elementwise(gradient=_angle_gradient, floating=True, unit=units.unitless, on_complex=_angle)
def angle(x: Expr) -> Expr:
    """The angle in [-pi, pi] from the positive real axis."""
    return _angle(x)


@private("from parts", gradient=lambda g, *_: (g.real, -g.imag), is_elementwise=True)
def _from_parts(x: Array, y: Array) -> Value:
    return combine({"x": x, "y": y}, None, lambda a, b: from_parts(a.expr, b.expr))


def joined(real_part: Own, imaginary_part: Own) -> Own:
    """Both are float32, or both float64."""
    return _from_parts.call(None, real_part, imaginary_part)


def parts_or_nan(x: StandIn) -> tuple[StandIn, StandIn]:
    """Both are NaN where either is, for a step that skips such elements."""
    return where(x != x, float("nan"), x.real), where(x != x, float("nan"), x.imag)


method_of(StandIn, "_part")(lambda x, is_imaginary: imag(x) if is_imaginary else real(x))

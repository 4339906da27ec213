"""Straight lines between points."""

from __future__ import annotations

from lanewise.core.dtypes import FLOAT64, promote
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.core.shapes import line_up
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.marks import units
from lanewise.ops.binning import searchsorted
from lanewise.ops.checks import require
from lanewise.ops.complex_parts import joined
from lanewise.ops.declaration import compose
from lanewise.ops.elementwise import cast, isnan, maximum, where, widened
from lanewise.ops.gathering import entries
from lanewise.ops.joining import concat
from lanewise.ops.roles import OptionalOperand, OwnUnit, Traced
from lanewise.ops.types import A, Data
from lanewise.ops.views import stored


def _on_the_lines(x: StandIn, xp: StandIn, fp: StandIn, place: StandIn) -> StandIn:
    """NumPy's steps. Where a point is infinite, the line is drawn from its other end."""
    if fp.element.is_complex:
        return joined(*(_on_the_lines(x, xp, part, place) for part in (fp.real, fp.imag)))
    later_xp, later_fp = (concat([each[1:], each[-1:]]) for each in (xp, fp))
    gaps = later_xp - xp
    slopes: StandIn = stored.call(None, (later_fp - fp) / where(gaps == 0, 1, gaps))
    tables = slopes, xp, fp, later_xp, later_fp
    slope, start, first, end, last = list[StandIn](entries.call(None, t, place) for t in tables)
    onward, backward = slope * (x - start) + first, slope * (x - end) + last
    backward = where(isnan(backward) & (first == last), first, backward)
    # Where the line gives a point's very bits, it stays, as it has the slope for a gradient.
    is_on_a_point = (x == start) & ((onward != first) | (first == 0))
    return where(is_on_a_point, first, where(isnan(onward), backward, onward))


def _interp(
    x: Traced,
    xp: Traced,
    fp: OwnUnit[Traced],
    left: OwnUnit[OptionalOperand] = None,
    right: OwnUnit[OptionalOperand] = None,
) -> StandIn:
    if xp.ndim != 1 or fp.shape != xp.shape or not xp.size:
        raise InvalidArgumentError(
            f"xp has shape {xp.shape} and fp {fp.shape}; they must be equal, 1-d and not empty"
        )
    if x.element.is_complex or xp.element.is_complex:
        raise InvalidTypeError("x or xp is complex; only fp may be")
    line_up(xp.shape, fp.shape)
    dtype = promote(promote(x.element, xp.element), fp.element)
    dtype = dtype if dtype.is_inexact else FLOAT64
    require(xp >= concat([xp[:1], xp[:-1]]), "xp's order", "xp must not fall, or hold a NaN")
    x, xp = (widened(cast(each, dtype.part)) for each in (x, xp))
    xp, fp = stored.call(None, xp), widened(cast(fp, dtype))
    result = _on_the_lines(x, xp, fp, maximum(searchsorted(xp, x, "right") - 1, 0))
    for is_beyond, given, end in (x < xp[0], left, fp[0]), (x > xp[-1], right, fp[-1]):
        if getattr(given, "ndim", 0):
            raise InvalidArgumentError("left and right must be numbers")
        result = OPS["where"].call(None, is_beyond, end if given is None else given, result)
    return cast(where(isnan(x), x, result) if xp.size > 1 else result, dtype).copy()


def _unit(step: units.UnitStep) -> units.InUnit:
    units.common(step)
    return step.demands.meet([units.as_unit(step.args[name]) for name in ("fp", "left", "right")])


@compose(_interp, unit=_unit, takes_complex=True)
def interp(
    x: A | Data,
    xp: A | Data,
    fp: A | Data,
    left: A | Data | None = None,
    right: A | Data | None = None,
    *,
    out: A | Data | None = None,
) -> A:
    """At each of `x`, the height of the straight lines through the points (`xp`, `fp`).

    `xp` must not fall. Beyond its ends the result is `left` or `right`, by default the nearest
    point's height. The dtype is the operands' common one, and float64 for integers.
    """
    return OPS["interp"].call(out, x, xp, fp, left, right)

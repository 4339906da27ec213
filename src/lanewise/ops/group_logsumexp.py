"""`segment_reduce`'s logsumexp, from each group's peak."""

from __future__ import annotations

import math

from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn
from lanewise.ir.numerics import working
from lanewise.ops.elementwise import cast, isfinite, where
from lanewise.ops.folds import mean_dtype
from lanewise.ops.group_sets import LabelledSets, or_filled
from lanewise.ops.movement import stop_gradient
from lanewise.ops.transcendental import log1p


def _terms(groups: LabelledSets, x: StandIn) -> tuple[StandIn, StandIn, StandIn]:
    """The peaks, which elements reach theirs, and the exponential of each below its own."""
    x = cast(x, working(mean_dtype(x.element)))
    peak = stop_gradient(groups.reduce("max", x))
    if not groups.size:  # every label is ignored
        return peak, x == x, x
    spread = groups.spread(peak)
    return peak, x == spread, OPS["exp below"].call(None, x, spread)


def logsumexp_by_label(values: StandIn, index: StandIn, *rest: object) -> StandIn:
    """The terms that equal the peak are counted apart, since 1 would swallow the small ones."""
    order, starts, size, axis, ignore, skipna, fill = rest
    groups, x = LabelledSets.of(values, index, (order, starts), size, axis, ignore, skipna)
    peak, is_peak, terms = _terms(groups, x)
    ties = cast(groups.reduce("sum", is_peak) - 1, peak.element)
    logs = where(
        isfinite(peak), peak + log1p(groups.reduce("sum", where(is_peak, 0, terms)) + ties), peak
    )
    empty = -math.inf if fill is None else fill
    return or_filled.call(None, cast(logs, mean_dtype(x.element)), groups.count(x) > 0, empty)


def of_logsumexp(groups: LabelledSets, g: StandIn, result: StandIn, x: StandIn) -> StandIn:
    terms = _terms(groups, x)[2]
    totals = groups.reduce("sum", terms)
    # An empty group's 0 would make a second derivative NaN.
    return where(x == -math.inf, 0, terms * groups.spread(g / where(totals == 0, 1, totals)))

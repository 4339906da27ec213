"""The median of each group, from one sort by label and then by value."""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.core.dtypes import INT32, INT64, SIGNED
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import as_axis
from lanewise.core.slicing import Window
from lanewise.graph.op import stopped
from lanewise.graph.stand_ins import StandIn
from lanewise.ir.expr import scalar, select
from lanewise.lower.values import Value
from lanewise.ops.declaration import private
from lanewise.ops.elementwise import cast, clip, isnan, where
from lanewise.ops.folds import mean_dtype
from lanewise.ops.gathering import taken
from lanewise.ops.group_sets import LabelledSets, or_filled
from lanewise.ops.joining import concat
from lanewise.ops.keys import Keyed, keyed, like, places_of_least
from lanewise.ops.labels import as_size, read_labels
from lanewise.ops.quantiles import halves, middle_of
from lanewise.ops.reduction_gradients import of_extreme
from lanewise.ops.roles import Array, Index, Ints, Option
from lanewise.ops.scans import cumsum
from lanewise.ops.views import along_axis, broadcast_to, places_along, zeros


@private("ranked by label", gradient=stopped, part_of="segment_reduce", starts_afresh=True)
def _ranked_by_label(
    x: Array, index: Index, ranks: Index, axis: Option, size: Ints, ignore: Ints
) -> Value:
    """A label and a key share a word. A key that is too wide gives way to its rank."""
    along, groups = as_axis(axis, x.ndim), as_size(size)
    if groups >= INT32.max:
        raise InvalidArgumentError(f"size is {size}; for a median it must be under 2^31")
    labels = read_labels(index, groups, from_end=False, ignore=ignore)
    label = select(labels.used, labels.wrapped.convert(INT64), scalar(groups, INT64)) << 32
    over_x = Window(x.shape, [0 if each == along else None for each in range(x.ndim)])
    high, values = like(index, label).through(over_x), keyed(x, zeros_tie=False)
    wanted = (along,), ranks.shape[along], ranks.expr
    if x.element.size < 8:
        signed = SIGNED[x.element.size]
        words = like(x, high.expr + (values.keys.expr.convert(INT64) - signed.min))
        both = Keyed(words, lambda key: values.read((key + signed.min).convert(signed)), x.element)
        return both.take(*wanted)
    order = places_of_least(values.keys, along, index.size)
    words = like(x, taken(high, order, along).expr + places_along(x.shape, along))
    places = Keyed(words, lambda key: key & 0xFFFF_FFFF, INT64).take(*wanted)
    return taken(x, taken(order, places, along), along)


def _middles(groups: LabelledSets, x: StandIn) -> tuple[StandIn, StandIn | bool, StandIn]:
    """The groups' lower middle values and then their upper ones, along the axis of groups; whether
    each is free of NaN that count; and whether it has any values."""
    counts = replace(groups, axis=0).reduce("count", groups.index)
    sizes = along_axis(counts, groups.axis, x.ndim)
    shape = (*x.shape[: groups.axis], groups.size, *x.shape[groups.axis + 1 :])
    if not (x.size and groups.size):
        return concat([zeros(shape, x.element)] * 2, groups.axis), True, sizes > 0
    numbers = broadcast_to(groups.reduce("sum", ~isnan(x)) if x.element.is_float else sizes, shape)
    first = along_axis(cumsum(counts), groups.axis, x.ndim) - sizes
    ranks = concat([first + (numbers - 1 >> 1), first + (numbers >> 1)], groups.axis)
    given = x, groups.index, clip(ranks, 0, groups.index.size - 1)
    ends: StandIn = _ranked_by_label.call(None, *given, groups.axis, groups.size, groups.ignore)
    if groups.skips_nan:
        return ends, True, numbers > 0
    return ends, numbers == sizes, sizes > 0


def median_by_label(
    values: StandIn,
    index: StandIn,
    order: object,
    starts: object,
    size: object,
    axis: object,
    ignore: object,
    skipna: object,
    fill: object,
) -> StandIn:
    groups, x = LabelledSets.of(values, index, (order, starts), size, axis, ignore, skipna)
    ends, is_number, occupied = _middles(groups, x)
    middle = where(is_number, middle_of(ends, groups.axis), math.nan)
    return or_filled.call(None, cast(middle, mean_dtype(x.element)), occupied, fill)


def of_median(groups: LabelledSets, g: StandIn, result: StandIn, x: StandIn) -> StandIn:
    ends, is_number, _ = _middles(groups, x)
    lower, upper = halves(ends, groups.axis)
    low = of_extreme(groups, g / 2, where(is_number, lower, math.nan), x)
    return low + of_extreme(groups, g / 2, upper, x)

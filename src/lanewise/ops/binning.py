"""Where values fall among sorted ones: searchsorted and histogram."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, SupportsIndex, cast

import numpy as np

from lanewise.core.dtypes import BFLOAT16, BOOL, INT32, INT64, DType, as_dtype, promote
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError, blamed_on
from lanewise.core.shapes import as_int
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import StandIn, Unknown
from lanewise.ir import numerics
from lanewise.ir.expr import Expr, const, scalar, select
from lanewise.ir.numerics import is_nan, less_equal, unpack, working
from lanewise.lower.lowering import lowering, not_real
from lanewise.lower.values import Value
from lanewise.marks import units
from lanewise.marks.units import in_unit_of, without_units
from lanewise.ops import statistics
from lanewise.ops.broadcasting import stored_as
from lanewise.ops.checks import require
from lanewise.ops.declaration import Facts, compose, composed, declare, private
from lanewise.ops.folds import is_long_integer
from lanewise.ops.gathering import looked_up
from lanewise.ops.grouping import bincount
from lanewise.ops.roles import (
    Array,
    Number,
    Option,
    OptionalArray,
    OptionalOperand,
    OptionalTraced,
    OwnUnit,
    Traced,
)
from lanewise.ops.types import A, Data, NumPyArray
from lanewise.ops.views import counting, stored
from lanewise.runtime.arguments import Deviceless, as_array, plain, require_values

_Weights = OwnUnit[OptionalTraced]

_FEW_EDGES = 8  # which are quicker to compare with one by one than to search
_MOST_EVEN_EDGES = 1 << 22  # among which float32 can find the nearest
_MOST_BINS = 1 << 28  # whose edges and counts take 4 GiB


def _place_in(table: Value, x: Value, after_equals: bool) -> Expr:
    """A bisection with no branch. Once its first step is taken, what remains is a power of two."""
    value, count = unpack(x.expr, x.element), table.size
    place = const(0, INT32 if count <= INT32.max else INT64)
    if not count:
        return place

    def past(probe: Expr) -> Expr:
        entry = unpack(looked_up(table, probe, x.shape), table.element)
        if after_equals:
            return less_equal(entry, value) | is_nan(value)
        return ~(less_equal(value, entry) | is_nan(entry))

    table, steps = stored.rule(table), int(count.bit_length()) - 1
    if count <= _FEW_EDGES:
        return sum((past(place.like(at)).convert(place.dtype) for at in range(count)), place)
    first = scalar(count - (1 << steps), place.dtype)
    place = select(past(first), first + 1, 0)
    for step in (1 << bit for bit in reversed(range(steps))):
        place = select(past(place + (step - 1)), place + step, place)
    return place


def _searchsorted(sorted_values: Array, x: Array, side: Option = "left") -> Value:
    if side not in ("left", "right"):
        raise InvalidArgumentError(f"side is {side!r}; use left or right")
    if sorted_values.ndim != 1:
        raise InvalidArgumentError(f"sorted_values has shape {sorted_values.shape}; it must be 1-d")
    place = _place_in(sorted_values, x, side == "right").convert(INT64)
    return lowering().result(x.shape, INT64, place, x)


@declare(_searchsorted, unit=units.unitless)
def searchsorted(
    sorted_values: A | Data,
    x: A | Data,
    side: str = "left",
    *,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """For each of `x`, how many of `sorted_values` are less, or on the right side not greater.

    Values are compared exactly, whatever their dtypes, and NaN is above everything.
    """
    return OPS["searchsorted"].call(out, sorted_values, x, side)


@private("bin", part_of="histogram")
def bin_of(x: Array, edges: Array, scale: OptionalOperand, counted: OptionalArray) -> Value:
    """-1 for none. With a `scale`, arithmetic finds the nearest edge, and one look the side.

    A mask of what is `counted` overrules the outer edges.
    """
    edges, dtype = stored.rule(edges), working(promote(x.element, edges.element))
    low, high = (edges[at].broadcast_to(x.shape).expr for at in (0, -1))
    value, low, high = unpack(x.expr, x.element), *(unpack(e, edges.element) for e in (low, high))
    inside, bins = less_equal(low, value) & less_equal(value, high), scalar(edges.size - 1, INT32)
    inside = inside if counted is None else counted.expr
    if scale is None:
        after = _place_in(edges, x, after_equals=True).convert(INT32)
    else:
        factor = scale.broadcast_to(x.shape) if isinstance(scale, Value) else scale
        steps = (value.convert(dtype) - low.convert(dtype)) * stored_as(factor, dtype)
        nearest = numerics.minimum((select(inside, steps, 0) + 0.5).convert(INT32), bins)
        edge = unpack(looked_up(edges, nearest, x.shape), edges.element)
        after = nearest + less_equal(edge, value).convert(INT32)
    label = select(inside, numerics.maximum(numerics.minimum(after, bins), bins.like(1)) - 1, -1)
    return lowering().result(x.shape, INT32, label, x)


def even_bins(x: StandIn, edges: StandIn) -> StandIn:
    """For even edges of the dtype of `x`. The call fails if rounding has left them uneven."""
    offsets, count = edges - edges[0], edges.size - 1
    scale = count / offsets[-1]
    is_even = abs(offsets * scale - counting(edges.size)) <= 0.25
    require(is_even & (count < _MOST_EVEN_EDGES), "the edges' evenness", "the range is too narrow")
    return bin_of.call(None, x, edges, scale, None)


def _histogram(
    x: Traced, bins: Traced, weights: _Weights, scale: Number = None, is_even: Option = False
) -> tuple[StandIn, StandIn]:
    if is_even and is_long_integer(x.element):
        x = x.astype(bins.element)  # which rounds only what is far outside these edges
    return _counts(x, bins, weights, scale, None)


def _histogram_within(
    x: Traced, bins: Traced, weights: _Weights, scale: Number, ends: Traced
) -> tuple[StandIn, StandIn]:
    """For a range of integers so large that its outer edges may have rounded its `ends`."""
    return _counts(x, bins, weights, scale, (x >= ends[0]) & (x <= ends[1]))


def _units(step: units.UnitStep) -> tuple[units.InUnit, units.InUnit]:
    return units.as_unit(step.args["weights"]), units.common(step)


_FACTS = Facts(unit=_units, starts_afresh=True, takes_complex=True)
_within = composed("histogram within", _histogram_within, None, "histogram", **_FACTS)


def _counts(
    x: StandIn, bins: StandIn, weights: StandIn | None, scale: object, counted: StandIn | None
) -> tuple[StandIn, StandIn]:
    if x.element.is_complex:
        raise not_real("x")
    if weights is not None and weights.shape != x.shape:
        raise InvalidArgumentError(
            f"weights has shape {weights.shape}; it must have the shape of x, {x.shape}"
        )
    labels: StandIn = bin_of.call(None, x, bins, scale, counted)
    return bincount(labels, weights, size=bins.size - 1, ignore=-1), bins.copy()


def _scale_of(edges: NumPyArray, element: DType) -> float | None:
    """Bins per unit, if the edges are so even that arithmetic can tell which is nearest."""
    dtype = working(promote(element, as_dtype(edges.dtype)))
    if not dtype.is_float or len(edges) >= _MOST_EVEN_EDGES:
        return None
    with np.errstate(all="ignore"):
        offsets = edges.astype(dtype.numpy) - edges[0].astype(dtype.numpy)
        scale = dtype.numpy.type(len(edges) - 1) / offsets[-1]
        is_even = (abs(offsets * scale - np.arange(len(edges))) <= 0.25).all()
    return float(scale) if is_even else None


@lru_cache(64, typed=True)
def _even_edges(
    element: DType, bins: int, low: float, high: float
) -> tuple[NumPyArray, float | None]:
    if not 0 < bins <= _MOST_BINS:
        raise InvalidArgumentError(f"bins is {bins}; it must be at least 1, and at most 2^28")
    like = {BOOL: np.uint8, BFLOAT16: np.float32}.get(element, element.numpy)
    try:
        with np.errstate(all="ignore"):
            edges = np.histogram_bin_edges(np.empty(0, like), bins, (low, high))
    except (ValueError, TypeError) as error:
        raise InvalidArgumentError(
            f"({low}, {high}) cannot be cut in {bins} bins: {error}"
        ) from error
    return _given_edges(edges), _scale_of(edges, element)


def _given_edges(bins: object) -> NumPyArray:
    require_values(bins, "bins", "give a number of bins, or edges that are in memory")
    array = as_array(bins, "bins")
    edges = np.asarray(array if isinstance(array, np.ndarray) else plain(array, "bins"))
    if edges.dtype.kind == "c":
        raise not_real("bins")
    if edges.ndim != 1 or len(edges) < 2 or not (edges[:-1] <= edges[1:]).all():
        raise InvalidArgumentError(f"bins is {edges}; edges must be two or more, and not fall")
    return edges


def _range_of(x: Any, element: DType) -> tuple[Any, ...]:
    """As NumPy's scalars, whose type decides how the edges round."""
    require_values(x, "x", "give range=, or the edges as bins")
    if 0 in x.shape:
        return 0, 1
    kind = int if element is BOOL else np.float32 if element is BFLOAT16 else element.numpy.type
    ends = (kind(end(x).item()) for end in (statistics.nanmin, statistics.nanmax))
    low, high = ends
    return (low, high) if low <= high else (0, 1)


@compose(_histogram, **_FACTS)
def histogram(
    x: A | Data,
    bins: SupportsIndex | A | Data = 10,
    range: tuple[float, float] | None = None,
    *,
    weights: A | Data | None = None,
    name: str | None = None,
) -> tuple[A, A]:
    """The int64 count in each bin, or the sum of its `weights`, and the edges, as NumPy's.

    `bins` is a number of even bins over `range`, or their edges. The last bin includes its upper
    edge, and NaN is in none.
    """
    with blamed_on("histogram"):
        x = in_unit_of(in_unit_of(as_array(x, "x"), bins, "bins"), range, "range")
        element = x.element if isinstance(x, StandIn) else as_dtype(x.dtype)
        if element.is_complex:
            raise not_real("x")
        if isinstance(bins, str):
            raise InvalidTypeError(f"bins is {bins!r}; it must be a number of bins, or their edges")
        is_even = not (isinstance(bins, Unknown | list | tuple) or np.ndim(cast(Any, bins)))
        if not is_even:
            scale = _scale_of(edges := _given_edges(bins), element)
        else:
            ends = _range_of(x, element) if range is None else _given_range(without_units(range))
            edges, scale = _even_edges(element, as_int(plain(bins, "bins"), "bins"), *ends)
    given = edges if type(x) is np.ndarray else Deviceless(edges)
    if is_even and is_long_integer(element) and not _holds_its_integers(edges):
        limits = Deviceless(np.array(_integers_within(ends, element), element.numpy))
        return _within.call(None, x, given, weights, scale, limits)
    return OPS["histogram"].call(None, x, given, weights, scale, is_even)


def _holds_its_integers(edges: NumPyArray) -> bool:
    """Whether their dtype holds every integer from just below the first to just above the last."""
    reach = max(-edges[0].item(), edges[-1].item())
    return bool(reach < 1 << as_dtype(edges.dtype).precision)


def _integers_within(ends: tuple[float, ...], element: DType) -> tuple[int, int]:
    """The least and the greatest."""
    low, high = (end.item() if isinstance(end, np.generic) else end for end in ends)
    least, most = max(math.ceil(low), element.min), min(math.floor(high), element.max)
    return (least, most) if least <= most else (1, 0)


def _given_range(ends: object) -> tuple[Any, ...]:
    listed = ends if isinstance(ends, tuple | list | np.ndarray) else plain(ends, "range")
    if not hasattr(listed, "__len__") or len(listed) != 2 or list in map(type, listed):
        raise InvalidArgumentError(f"range is {ends}; it must be (low, high)")
    for end in listed:
        require_values(end, "range", "give it as numbers")
    return tuple(end if isinstance(end, np.number) else plain(end, "range") for end in listed)

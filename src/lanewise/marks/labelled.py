"""Arrays that carry more than numbers: pandas' and xarray's labels, and units."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lanewise.core.errors import InvalidArgumentError
from lanewise.marks.columns import is_table
from lanewise.system.host_memory import Array

CONVERT = "units are not converted, so bring both to one unit first"
ALIGN = (
    "and their labels disagree; "
    "align them first, or pass their to_numpy() to pair elements by position"
)


class AxisLabels(NamedTuple):
    name: object  # xarray's, or None
    ticks: Any  # a pandas Index, or None

    def agrees_with(self, other: AxisLabels) -> bool:
        same_name = self.name is None or other.name is None or self.name == other.name
        a, b = self.ticks, other.ticks
        if not same_name or a is None or b is None:
            return same_name
        # pandas tells a nullable index from a plain one with the same labels.
        return bool(a.equals(b) or a.astype(object).equals(b.astype(object)))

    def __str__(self) -> str:
        parts = [] if self.name is None else [f"dimension {self.name!r}"]
        if self.ticks is not None:
            more = ", ..." if len(self.ticks) > 5 else ""
            parts.append(f"index [{', '.join(map(repr, self.ticks[:5].tolist()))}{more}]")
        return ", ".join(parts)


class Marks(NamedTuple):
    axes: tuple[AxisLabels, ...]  # empty if there are none
    unit: object


class Labelled(Array):
    """The values of an object that has marks, on their way through a call."""

    source: Any = None

    @cached_property
    def marks(self) -> Marks:
        source, axes = self.source, list[AxisLabels]()
        if _declares(source, "dims"):
            indexes = getattr(source, "indexes", {})
            axes = [AxisLabels(name, indexes.get(name)) for name in source.dims]
        elif _declares(source, "axes", "index"):
            axes = [AxisLabels(None, ticks) for ticks in source.axes]
        return Marks(tuple(axes) if len(axes) == self.ndim else (), unit_of(source))


def _declares(value: object, *names: str) -> bool:
    """The class is asked, since pandas and xarray offer their data and notes as attributes too."""
    return all(hasattr(type(value), name) for name in names)


def unit_of(value: object) -> object:
    if type(value) is Labelled:
        return value.marks.unit
    if _declares(value, "dims", "data"):  # xarray's, which may wrap a quantity
        return unit_of(value.data)  # type: ignore[attr-defined]
    for name in ("unit", "units"):
        if isinstance(value, np.ndarray) or _declares(value, name):
            unit = getattr(value, name, None)
            if unit is not None and not callable(unit):
                return unit
    return None


def is_same_unit(a: Any, b: Any) -> bool:
    """pint's `==` compares spellings, by which a newton is no kg m/s^2."""
    if a == b:
        return True
    try:
        return type(a) is type(b) and hasattr(a, "m_from") and math.isclose(a.m_from(b), 1)
    except TypeError:  # they cannot be converted
        return False


def with_marks_of(source: object, values: Array) -> Array:
    """`values`, which were read from `source`."""
    has_axes = _declares(source, "dims") or _declares(source, "axes", "index")
    if not (has_axes or is_table(source)) and unit_of(source) is None:
        return values
    labelled = values.view(Labelled)
    labelled.source = source
    return labelled


def with_marks(marks: Marks, values: Array) -> Array:
    labelled = values.view(Labelled)
    labelled.marks = marks
    return labelled


def has_marks(x: object) -> bool:
    if type(x) is np.ndarray or not isinstance(x, np.ndarray):
        return False
    return type(x) is Labelled or unit_of(x) is not None


def kind_of_marks(x: object) -> tuple[bool, bool]:
    """All that a plan or a trace may depend on."""
    return has_marks(x), type(x) is Labelled and is_table(x.source)


def marks_of(x: Array) -> Marks:
    return x.marks if type(x) is Labelled else Marks((), unit_of(x))


def holds_a_table(x: object) -> bool:
    return is_table(x.source if type(x) is Labelled else x)


def stacked(items: Sequence[Marks], argument: str) -> Marks:
    """Those of a list, from those of its items, which must agree."""
    units = [marks.unit for marks in items if marks.unit is not None]
    for unit in units[1:]:
        if not is_same_unit(unit, units[0]):
            raise InvalidArgumentError(
                f"an item of {argument} is in {units[0]} but another is in {unit}; {CONVERT}"
            )
    labelled = [marks.axes for marks in items if marks.axes]
    for axes in labelled[1:]:
        for a, b in zip(labelled[0], axes, strict=False):
            if not a.agrees_with(b):
                raise InvalidArgumentError(
                    f"an item of {argument} ({a}) lies beside another ({b}), {ALIGN}"
                )
    axes = (AxisLabels(None, None), *labelled[0]) if labelled else ()
    return Marks(axes, units[0] if units else None)

"""Arrays that carry more than numbers: pandas' and xarray's labels, and units."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lanewise.system.host_memory import Array


class AxisLabels(NamedTuple):
    name: object  # xarray's, or None
    ticks: Any  # a pandas Index, or None


class Marks(NamedTuple):
    axes: tuple[AxisLabels, ...]  # empty if there are none
    unit: object


class Labelled(Array):
    """The values of an object that has marks, on their way through a call."""

    source: Any
    values: Array  # which `snapshots` can share only while it lives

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
    for name in ("unit", "units"):
        if isinstance(value, np.ndarray) or _declares(value, name):
            unit = getattr(value, name, None)
            if unit is not None and not callable(unit):
                return unit
    return None


def with_marks_of(source: object, values: Array) -> Array:
    """`values`, which were read from `source`."""
    has_axes = _declares(source, "dims") or _declares(source, "axes", "index")
    if not has_axes and unit_of(source) is None:
        return values
    labelled = values.view(Labelled)
    labelled.source = source
    return labelled


def with_marks(marks: Marks, values: Array) -> Array:
    labelled = values.view(Labelled)
    labelled.marks, labelled.values = marks, values
    return labelled


def has_marks(x: object) -> bool:
    if type(x) is np.ndarray or not isinstance(x, np.ndarray):
        return False
    return type(x) is Labelled or unit_of(x) is not None


def marks_of(x: Array) -> Marks:
    return x.marks if type(x) is Labelled else Marks((), unit_of(x))

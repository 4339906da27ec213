"""Extents that know which axes of a call's arguments they measure.

Rules run on these to find out which labelled axes a call pairs, and which parts of them.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Set
from itertools import combinations, product
from operator import neg
from typing import NamedTuple


class Stretch(NamedTuple):
    """Some places along an extent, and the part of an argument's axis that lies there."""

    position: int  # of the argument
    axis: int
    places: range  # its step is 1
    source: range | None  # None if an op has rearranged the axis in a way that is not followed

    def sliced(self, picked: range) -> Stretch:
        """What is left of it, along the extent of the `picked` places."""
        start, stop = self.places.start, self.places.stop
        if picked.step > 0:
            kept = range(bisect_left(picked, start), bisect_left(picked, stop))
        else:
            kept = range(*(bisect_left(picked, 1 - end, key=neg) for end in (stop, start)))
        if self.source is None or not kept:
            return self._replace(places=kept)
        source = self.source[picked[kept.start] - start :: picked.step][: len(kept)]
        return self._replace(places=kept, source=source)

    def shifted(self, by: int) -> Stretch:
        return self._replace(places=range(self.places.start + by, self.places.stop + by))

    def spread_over(self, length: int) -> Stretch:
        return self._replace(places=range(length), source=None)


Meetings = set[tuple[Stretch, Stretch]]


class Extent(int):
    """It notes in `met` the stretches that a rule lines up with its own."""

    stretches: Set[Stretch]
    met: Meetings

    def __new__(cls, value: int, stretches: Set[Stretch], met: Meetings) -> Extent:
        extent = super().__new__(cls, value)
        extent.stretches, extent.met = {each for each in stretches if each.places}, met
        return extent

    def sliced(self, picked: range) -> Extent:
        return Extent(len(picked), {each.sliced(picked) for each in self.stretches}, self.met)

    def __add__(self, other: int) -> int:
        """A rule adds extents to lay them end to end."""
        return _end_to_end(self, other, self.met) if isinstance(other, int) else NotImplemented

    def __radd__(self, other: int) -> int:
        return _end_to_end(other, self, self.met) if isinstance(other, int) else NotImplemented


def stretches_of(extent: int) -> Set[Stretch]:
    return extent.stretches if type(extent) is Extent else frozenset()


def _end_to_end(first: int, second: int, met: Meetings) -> Extent:
    later = {each.shifted(int(first)) for each in stretches_of(second)}
    return Extent(int(first) + int(second), stretches_of(first) | later, met)


def lined_up(common: int, *extents: int) -> int:
    """A rule calls this where it pairs the elements along several axes. It gives `common`."""
    noting = [extent for extent in (common, *extents) if type(extent) is Extent]
    if not noting:
        return common
    met, each_ones = noting[0].met, list[Set[Stretch]]()
    for extent in noting:
        spread = {each.spread_over(common) for each in extent.stretches}
        each_ones.append(extent.stretches if extent == common else spread)
    for a, b in combinations(each_ones, 2):
        met.update(product(a - b, b - a))  # what they share has met the rest already
    return Extent(common, set[Stretch]().union(*each_ones), met)

"""A stand-in that the function has stored, as in `self.last = x * 2`, gives way to its array.

That takes a search of the heap, so it is done once, and the function then runs as it is.
"""

from __future__ import annotations

import gc
from collections.abc import Iterable, Sequence
from types import CellType
from weakref import ref

from lanewise.core.errors import TracingError
from lanewise.fusion.traced import Traced
from lanewise.graph import trees


def escaped_among(made: Sequence[ref[Traced]]) -> list[Traced]:
    """Those that are still alive, though the function has returned."""
    if any(each() is not None for each in made):
        gc.collect()  # a cycle may hold one
    return [x for each in made if (x := each()) is not None]


def put_in_place(escaped: list[Traced], arrays: Sequence[object]) -> None:
    """It empties `escaped`."""
    left = [ref(each) for each in escaped]
    for array in reversed(arrays):
        old = escaped.pop()
        _replace(old, array, gc.get_referrers(old))
        del old
    if escaped_among(left):
        raise TracingError(
            "the function has stored a traced value where its array cannot be put; return the "
            "value, and store it outside the fused function"
        )


def _replace(old: object, new: object, holders: Iterable[object]) -> None:
    """The holders were found beforehand, as the cells of this function would be among them."""
    for holder in holders:
        if type(holder) is CellType:
            holder.cell_contents = new
        elif isinstance(holder, list):
            holder[:] = [new if item is old else item for item in holder]
        elif isinstance(holder, tuple):
            items = [new if item is old else item for item in holder]
            outer = [x for x in gc.get_referrers(holder) if x is not holders]
            _replace(holder, trees.with_children(type(holder), None, items), outer)
        else:
            names = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
            for name in [name for name, item in names.items() if item is old]:
                names[name] = new

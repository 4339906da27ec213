"""NumPy's functions that take an array as a set of values."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from lanewise.graph.methods import OwnArray
from lanewise.graph.op import OPS
from lanewise.ops import binning, compaction, grouping, ordering
from lanewise.ops.elementwise import minimum
from lanewise.ops.gathering import entries
from lanewise.translation.operands import (
    beforehand,
    converted,
    nonzeros_in,
    result_type,
    strong,
    traced,
)
from lanewise.translation.table import Cost, NoTranslation, translates

_FEW_CANDIDATES = 16  # of `isin`, which are quicker to try than to search


@translates(np.isin, cost=Cost.MOVEMENT)
def isin(
    element: OwnArray, test_elements: OwnArray, assume_unique: bool = False, invert: bool = False
) -> OwnArray:
    x, known = traced(strong(element)), traced(strong(test_elements)).ravel()
    dtype = result_type(x, known)
    if (
        assume_unique
        or not known.size
        or (dtype.kind == "f" and "f" not in (x.dtype.kind, known.dtype.kind))
    ):
        raise NoTranslation("it trusts its operands, has nothing to look in, or mixes signs")
    x, known = traced(converted(x, dtype)), traced(converted(known, dtype))
    if known.size <= _FEW_CANDIDATES:
        found = reduce(lambda a, b: a | b, (x == each for each in known))
    elif dtype.kind != "f":
        raise NoTranslation("NumPy looks integers up in a table")
    else:
        known = ordering.sort(known)
        found = (
            entries.call(None, known, minimum(binning.searchsorted(known, x), known.size - 1)) == x
        )
    return ~found if invert else found


@translates(np.unique, cost=Cost.PASS)
def unique(
    ar: OwnArray,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> OwnArray | tuple[OwnArray, ...]:
    """Its length depends on the sorted values, so those are made before any other step."""
    ordered = beforehand(partial(ordering.sort, axis=None), ar)
    count = beforehand(_count_runs, ordered)
    values: OwnArray = OPS["unique"].call(None, ordered, count)
    found = [values]
    if return_index or return_inverse:
        inverse = binning.searchsorted(values, ar)
        if return_index:
            found.append(grouping.segment_reduce(inverse.ravel(), inverse.ravel(), count, "argmin"))
        found += [inverse] if return_inverse else []
    if return_counts:
        starts: OwnArray = OPS["nonzero"].call(
            None, compaction.run_starts.call(None, ordered), count
        )
        found.append(compaction.run_lengths.call(None, starts, ordered.size))
    return tuple(found) if found[1:] else values


def _count_runs(ordered: OwnArray) -> int:
    return nonzeros_in(compaction.run_starts.call(None, ordered))

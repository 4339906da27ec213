"""Where a region may start and must end in code that is not compiled at once.

Note [Cold code]
Under `lanewise run`, code stays in the interpreter until it is *hot*, and a library's always does.
A call's bits must not show whether it is. The order of a sum follows from the arrays that its
kernel reads, so there are two kinds of region.

A *large* one starts at a step on a large array, is compiled at once, and goes as far as it can. A
*small* one is only for hot code, and gives the bits that its steps would give one at a time. So it
ends before a large step, and a sum is a region by itself. Cold code calls the same kernels for its
sums and mathematical functions, and leaves the rest to NumPy.
"""

from __future__ import annotations

import math

from lanewise.acceleration import modes
from lanewise.acceleration.reading.context import Reading
from lanewise.acceleration.reading.memory import SizeStop
from lanewise.acceleration.reading.values import Array
from lanewise.translation.table import TABLE, Cost, NumpyCall

#: Passes whose values do not depend on the order of the work.
_IN_ANY_ORDER = {
    *("all", "allclose", "any", "count_nonzero", "argsort", "sort", "unique"),
    *("amax", "amin", "argmax", "argmin", "max", "min", "nanmax", "nanmin", "ptp"),
}


def is_ordered(record: NumpyCall) -> bool:
    """Whether its bits may depend on the order in which it adds floats."""
    return record.cost is Cost.PASS and record.name not in _IN_ANY_ORDER


def check_pace(reading: Reading, function: object, arrays: list[Array], cost: Cost) -> None:
    """For each step. `arrays` are its operands and then its result."""
    if reading.is_free:
        return
    *given, made = [math.prod(each.shape) >= modes.LARGE for each in arrays]
    is_large = any(given) or (made and bool(given) and cost is Cost.ELEMENTWISE)
    if is_large and (reading.steps or reading.line.code is not reading.code):
        raise SizeStop("a large step starts a region of its own", is_brief=True)
    if is_large:
        reading.is_free = True
    elif made or (cost is Cost.PASS and _adds_floats(TABLE.get(function), arrays)):
        keep_alone(reading)


def _adds_floats(record: NumpyCall | None, arrays: list[Array]) -> bool:
    """lanewise's own ops have no record."""
    return (record is None or is_ordered(record)) and any(x.dtype.kind in "fc" for x in arrays)


def keep_alone(reading: Reading) -> None:
    """The step must be all that a small region does."""
    if reading.is_free:
        return
    if reading.places > 1:
        raise SizeStop("the step is a region of its own", is_brief=True)
    reading.may_inline = False

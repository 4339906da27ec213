"""What ops need for inputs that are more than numbers: tables, and arrays with a unit."""

from __future__ import annotations

from typing import TypeVar, cast

from lanewise.core.errors import InvalidArgumentError
from lanewise.graph.stand_ins import StandIn
from lanewise.lower.values import Value
from lanewise.marks import columns
from lanewise.ops.declaration import Array, private


class _Last(int):
    pass


class _Flat:
    def __repr__(self) -> str:
        return "None"


#: The defaults -1 and None of an `axis`, which an op can tell from those that a caller names.
LAST = _Last(-1)
FLAT = cast(None, _Flat())

Default = TypeVar("Default")


def default_axis(op: str, x: object, default: Default) -> Default:
    """A table has none. Callers skip this for an adapter's arrays, to save the call."""
    if x.recording.is_table(x) if type(x) is StandIn else columns.is_table(x):
        raise InvalidArgumentError(
            f"{op}: x is a table such as a DataFrame, so give axis=0 to work down each column, "
            "as pandas does, or axis=1 to work along each row; or pass its to_numpy()"
        )
    return default


@private("in unit of", gradient=lambda g, *_: (g,))
def _in_unit_of(x: Array, quantity: Array) -> Value:
    """It computes nothing, and is in a graph so that the two units are compared."""
    return x

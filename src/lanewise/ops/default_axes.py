"""The default axis of an op, which a table such as a DataFrame does not get."""

from __future__ import annotations

from typing import TypeVar, cast

from lanewise.core.errors import InvalidArgumentError
from lanewise.graph.stand_ins import StandIn
from lanewise.marks import columns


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
    if x.recording.is_table(x) if isinstance(x, StandIn) else columns.is_table(x):
        raise InvalidArgumentError(
            f"{op}: x is a table such as a DataFrame, so give axis=0 to work down each column, "
            "as pandas does, or axis=1 to work along each row; or pass its to_numpy()"
        )
    return default

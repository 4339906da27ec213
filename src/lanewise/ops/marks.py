"""What ops need for inputs that are more than numbers: tables, and arrays with a unit."""

from __future__ import annotations

from lanewise.core.errors import InvalidArgumentError
from lanewise.graph.stand_ins import StandIn
from lanewise.lower.values import Value
from lanewise.ops.declaration import Array, private
from lanewise.runtime import columns


class _Unnamed(int):
    """An axis that the caller did not name."""


LAST = _Unnamed(-1)


def refuse_table(op: str, x: object) -> None:
    """For a call that names no axis. Callers skip it for an adapter's arrays, to save the call."""
    is_traced_table = type(x) is StandIn and x.recording.has_tables and x.ndim == 2
    if is_traced_table or columns.is_table(x):
        raise InvalidArgumentError(
            f"{op}: x is a table such as a DataFrame, so give axis=0 to work down each column, "
            "as pandas does, or axis=1 to work along each row; or pass its to_numpy()"
        )


def last_axis(op: str, x: object) -> int:
    refuse_table(op, x)
    return -1


@private("in unit of", gradient=lambda g, *_: (g,))
def _in_unit_of(x: Array, quantity: Array) -> Value:
    """It computes nothing, and is in a graph so that the two units are compared."""
    return x

"""Steps that refuse the values on which libraries disagree."""

from __future__ import annotations

from typing import cast

from lanewise.core.dtypes import DType
from lanewise.graph.methods import OwnArray
from lanewise.graph.op import stopped
from lanewise.lower.lowering import Range, lowering
from lanewise.lower.values import Value
from lanewise.ops import elementwise
from lanewise.ops.declaration import private
from lanewise.ops.roles import Array, Option


@private("within", stopped)
def within(x: Array, allowed: Option) -> Value:
    """It makes the call fail if an element is outside the Range. Nothing need use its result."""
    lowering().require_within(x, Range(*cast(Range, allowed)))
    return x


def require(truth: OwnArray, subject: str, advice: str) -> None:
    """Makes the call fail unless every element is true."""
    within.call(None, truth, (subject, 1, 1, advice, False))


def truncated(x: OwnArray, dtype: DType) -> OwnArray:
    """Floats as integers, for a library that leaves the result open if one does not fit."""
    advice = f"it does not fit {dtype}, so clip it first, or use lw.cast, which saturates"
    within.call(None, x, ("an element", dtype.min, dtype.max, advice, True))
    return elementwise.cast(x, dtype)

"""The standard's `clip`, which keeps the dtype of `x` where ours promotes."""

from __future__ import annotations

import numpy as np

from lanewise.array_api.creation import asarray
from lanewise.arrays.tensor import Tensor
from lanewise.core.dtypes import BOOL, DType, as_dtype, holds
from lanewise.core.errors import InvalidArgumentError
from lanewise.ops import elementwise
from lanewise.ops.comparison import equal
from lanewise.ops.elementwise import cast, where
from lanewise.runtime.arguments import as_array

Bound = Tensor | float | None


def clip(
    x: Tensor, /, min: Bound = None, max: Bound = None, *, out: Tensor | None = None
) -> Tensor:
    x = as_array(x, "x")
    dtype = as_dtype(x.dtype)
    return elementwise.clip(x, _held(min, dtype, "min"), _held(max, dtype, "max"), out=out)


def _held(bound: Bound, dtype: DType, name: str) -> Bound:
    """The bound in `dtype`. A float may round, since rounding keeps order."""
    if bound is None or type(bound) is bool:
        return bound
    if (type(bound) is int and dtype is not BOOL) or (type(bound) is float and dtype.is_float):
        return bound
    given: Tensor = asarray(bound) if type(bound) in (int, float) else as_array(bound, name)
    if holds(dtype, as_dtype(given.dtype)):
        return bound
    held = cast(given, dtype)
    if not dtype.is_float:
        end = dtype.min if name == "min" else dtype.max
        clips_nothing = given < end if name == "min" else given > end
        if not (clips_nothing | equal(held, given)).all():
            raise InvalidArgumentError(
                f"clip: {name} has a value that the dtype of x, {dtype}, cannot hold; cast x first"
            )
        held = where(clips_nothing, bool(end) if dtype is BOOL else end, held)
    return held if held.ndim or not isinstance(bound, int | float | np.generic) else held.item()

"""The standard's `sign`, in which NaN wins over an infinite part. Ours follows NumPy's."""

from __future__ import annotations

from math import nan

from lanewise.arrays.tensor import Tensor
from lanewise.ops import exact
from lanewise.ops.elementwise import isnan, where
from lanewise.runtime.arguments import as_array


def sign(x: Tensor, /, *, out: Tensor | None = None) -> Tensor:
    x = as_array(x, "x")
    return exact.sign(where(isnan(x), complex(nan, nan), x) if x.dtype.kind == "c" else x, out=out)

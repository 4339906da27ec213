"""Unless it is told otherwise, JAX has no 64-bit dtypes."""

from __future__ import annotations

import jax

from lanewise.arrays.tensor import Tensor
from lanewise.core.dtypes import (
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT32,
    UINT64,
    DType,
)
from lanewise.core.errors import InvalidArgumentError
from lanewise.ops import statistics
from lanewise.ops.elementwise import cast

_WITHOUT_X64 = {COMPLEX128: COMPLEX64, FLOAT64: FLOAT32, INT64: INT32, UINT64: UINT32}


def dtype_in_jax(dtype: DType) -> DType:
    return dtype if jax.config.jax_enable_x64 else _WITHOUT_X64.get(dtype, dtype)


def narrowed(result: Tensor, dtype: DType, out: Tensor | None = None) -> Tensor:
    """JAX would narrow the result itself, but would wrap an integer that does not fit."""
    if dtype is result._spec.dtype and out is None:
        return result
    if dtype.is_integer and dtype is not result._spec.dtype and result.size:
        for value in statistics.min(result).item(), statistics.max(result).item():
            if not dtype.min <= value <= dtype.max:
                raise InvalidArgumentError(
                    f"the result holds {value}, which does not fit JAX's {dtype}; "
                    "call jax.config.update('jax_enable_x64', True), or ask for a float dtype"
                )
    return cast(result, dtype, out=out)

"""Dask arrays in, lazy Dask arrays out.

Dask stands where a back end does. A call is lowered on its whole shapes, and each loop of the
program is cut into tiles that run as CPU kernels, so nothing here knows an op by name.
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, NoReturn, cast

import numpy as np

from lanewise.arrays.adapters import Adapter, Description
from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import DType, as_dtype
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.core.shapes import within_limits
from lanewise.core.spec import ArraySpec
from lanewise.fusion.numpy_dialect import LikeNumpyTraced
from lanewise.native.cache import Handler
from lanewise.native.function import Function

if TYPE_CHECKING:
    import dask.array as da


class _DaskAdapter(Adapter["da.Array"]):
    name = "Dask"
    lazy = True

    def describe(self, x: da.Array) -> Description:
        shape = tuple([-1 if math.isnan(extent) else int(extent) for extent in x.shape])
        return (x.dtype, x._meta.__class__, -1 in shape), shape, (), 0, 0, 0, None

    def spec(self, x: da.Array, argument: str) -> ArraySpec:
        if type(x._meta) not in (np.ndarray, np.memmap):
            raise InvalidTypeError(
                f"{argument} is a Dask array of {type(x._meta).__name__} chunks; "
                "they must be plain NumPy arrays"
            )
        if any(map(math.isnan, x.shape)):
            raise InvalidArgumentError(
                f"{argument} has unknown chunk sizes; call its compute_chunk_sizes() first"
            )
        dtype = as_dtype(x.dtype, f"the dtype of {argument}")
        return ArraySpec.dense(within_limits(tuple(map(int, x.shape))), dtype, CPU)

    def divert(self, function: Function, out: object, args: tuple[object, ...]) -> Handler:
        from lanewise.interop.dask.launch import run_lazily

        if out is not None:
            raise InvalidArgumentError(
                "with Dask arrays the result is lazy, so it cannot be written to out= or in "
                "place; use the array that is returned"
            )
        return partial(run_lazily, function)

    def why_read_only(self, x: da.Array) -> str:
        return "a Dask array"

    def class_for(self, dtype: DType, rank: int) -> type:
        import dask.array

        return cast(type, dask.array.Array)

    def as_tensor(self, x: da.Array, argument: str = "the array") -> NoReturn:
        raise InvalidTypeError(
            f"{argument} is a Dask array, but its values are needed now; call its compute(), or "
            "if a fused function captures it, pass it as an argument"
        )

    def locate(self, x: da.Array) -> NoReturn:
        self.as_tensor(x)

    def allocator(self, dtype: DType, device: Device) -> NoReturn:
        raise AssertionError("every call on Dask arrays is diverted")


_ADAPTER = _DaskAdapter()


class DaskTraced(LikeNumpyTraced):
    adapter = _ADAPTER

    def __dask_graph__(self) -> NoReturn:
        self.refuse("Dask's own function", "it needs the array's graph")


def adapter_for(value: object) -> Adapter | None:
    import dask.array

    if isinstance(value, dask.array.Array):
        if hasattr(value, "expr"):
            raise InvalidTypeError("Dask's setting array.query-planning is not supported")
        return _ADAPTER
    if dask.is_dask_collection(value):  # reading it as an array would compute it
        raise InvalidTypeError(
            f"a Dask {type(value).__name__} is not an array; make a dask.array.Array of it"
        )
    return None

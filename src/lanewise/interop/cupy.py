"""CuPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import cupy

from lanewise.arrays.adapters import Adapter, Allocate, Description
from lanewise.core.device import DEVICE_ALIGNMENT, Device, Location
from lanewise.core.dtypes import DType, as_dtype
from lanewise.core.shapes import Shape, within_limits
from lanewise.core.spec import ArraySpec
from lanewise.fusion.numpy_dialect import LikeNumpyTraced
from lanewise.interop.framework import FrameworkAdapter
from lanewise.system.dlpack import unserved_device


class _CupyAdapter(FrameworkAdapter[cupy.ndarray]):
    name = "CuPy"

    def describe(self, x: cupy.ndarray) -> Description:
        dtype, data = x.dtype, x.data
        kind = dtype, data.device_id, data.ptr % DEVICE_ALIGNMENT
        return kind, x.shape, x.strides, 1, dtype.itemsize, data.ptr, None

    def spec(self, x: cupy.ndarray, argument: str) -> ArraySpec:
        if cupy.cuda.runtime.is_hip:
            raise unserved_device("ROCm", argument)
        dtype = as_dtype(x.dtype, f"the dtype of {argument}")
        return ArraySpec(within_limits(x.shape), x.strides, dtype, Device("cuda", x.data.device_id))

    def locate(self, x: cupy.ndarray) -> Location:
        return int(x.data.ptr)

    def allocator(self, dtype: DType, device: Device) -> Allocate[cupy.ndarray]:
        def allocate(shape: Shape, steps: Sequence[int], nbytes: int) -> cupy.ndarray:
            strides = tuple([step * dtype.size for step in steps])
            with cupy.cuda.Device(device.index):
                return cupy.ndarray(shape, dtype.numpy, cupy.cuda.alloc(nbytes), strides)

        return allocate

    def why_read_only(self, x: cupy.ndarray) -> str | None:
        return None

    def class_for(self, dtype: DType, rank: int) -> type:
        return cast(type, cupy.ndarray)

    def cuda_stream(self, index: int) -> int:
        return int(cupy.cuda.get_current_stream(index).ptr)


CUPY = _CupyAdapter()


class CupyTraced(LikeNumpyTraced):
    adapter = CUPY


def adapter_for(value: object) -> Adapter | None:
    return CUPY if isinstance(value, cupy.ndarray) else None

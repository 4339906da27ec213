"""CuPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import cupy

from lanewise.core.device import Device, Location
from lanewise.core.dtypes import as_dtype
from lanewise.core.shapes import within_limits
from lanewise.core.spec import ArraySpec
from lanewise.engine.adapters import Adapter
from lanewise.interop.framework import FrameworkAdapter
from lanewise.runtime.dlpack import unserved_device


class _CupyAdapter(FrameworkAdapter):
    name = "CuPy"

    def signature(self, x: Any) -> Hashable:
        return x.dtype, x.shape, x.strides, x.data.device_id

    def spec(self, x: Any, argument: str) -> ArraySpec:
        if cupy.cuda.runtime.is_hip:
            raise unserved_device("ROCm", argument)
        dtype = as_dtype(x.dtype, f"the dtype of {argument}")
        return ArraySpec(within_limits(x.shape), x.strides, dtype, Device("cuda", x.data.device_id))

    def locate(self, x: Any) -> Location:
        return int(x.data.ptr)

    def maker(self, spec: ArraySpec) -> Callable[[], Any]:
        def make() -> Any:
            with cupy.cuda.Device(spec.device.index):
                memory = cupy.cuda.alloc(spec.nbytes)
                return cupy.ndarray(spec.shape, spec.dtype.numpy, memory, spec.strides)

        return make

    def why_read_only(self, x: Any) -> str | None:
        return None

    def cuda_stream(self, index: int) -> int:
        with cupy.cuda.Device(index):
            return int(cupy.cuda.get_current_stream().ptr)


CUPY = _CupyAdapter()


def adapter_for(value: Any) -> Adapter | None:
    return CUPY if isinstance(value, cupy.ndarray) else None

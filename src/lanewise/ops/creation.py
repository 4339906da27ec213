"""Making Tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.core.device import CPU, Device, as_device
from lanewise.core.dtypes import DEFAULT_FOR_SCALAR, FLOAT64, as_dtype
from lanewise.core.errors import Error, InvalidArgumentError, blame
from lanewise.core.shapes import as_shape
from lanewise.core.spec import ArraySpec
from lanewise.engine import tensor
from lanewise.engine.arguments import converted, host_array
from lanewise.engine.dispatch import define
from lanewise.engine.exchange import shared
from lanewise.engine.op import Op
from lanewise.engine.traced import HostValue, Traced, Weak, as_number, kind_of, passed
from lanewise.engine.tracing import current_trace, is_traced
from lanewise.ops.elementwise import cast


def asarray(data: Any, dtype: Any = None, device: str | Device | None = None) -> Any:
    """`data` as a Tensor, on the same memory unless `dtype` or `device` calls for a copy."""
    if is_traced(data):
        return data if dtype is None else cast(data, dtype)
    try:
        wanted = None if dtype is None else as_dtype(dtype)
        result = shared(data, "data")
        if result is None:
            result = tensor.from_numpy(_from_python(data, dtype))
        if wanted is not None and wanted is not result._spec.dtype:
            result = cast(result, wanted)
        return result if device is None else result.to(device)
    except Error as error:
        blame(error, "asarray")
        raise


def _from_python(data: Any, dtype: Any) -> Any:
    array = host_array(data, "data")
    if dtype is None or not isinstance(data, list | tuple | int) or as_dtype(dtype).is_float:
        return array
    try:  # Python ints must neither wrap nor pass through float64
        return np.array(data, as_dtype(dtype).numpy)
    except (OverflowError, ValueError) as error:
        raise InvalidArgumentError(f"data does not fit {as_dtype(dtype)}: {error}") from error


def _full(value: HostValue, shape: Any, dtype: Any) -> Traced:
    element = as_dtype(dtype)
    single = Traced(value.trace, (), element, passed(value, element, "value"))
    return single.broadcast_to(as_shape(shape)).in_c_order()


FULL = define(
    Op(
        "full",
        _full,
        operands=(),
        attributes={"value": 0, "shape": (1,), "dtype": FLOAT64},
        run_time_attributes=1,
    )
)


def full(shape: Any, value: Any, dtype: Any = None, device: str | Device | None = None) -> Any:
    """A Tensor filled with `value`, whose type gives the dtype unless `dtype` does."""
    try:
        if dtype is None and not is_traced(value):
            dtype = getattr(value, "dtype", None)
        (value, shape), _ = converted(FULL, (value, shape))
        number: Weak = as_number(value, "value")
        element = DEFAULT_FOR_SCALAR[kind_of(number)] if dtype is None else as_dtype(dtype)
        extents = as_shape(shape)
        place = CPU if device is None else as_device(device)
        trace = current_trace.get()
        if trace is not None and (device is None or place == trace.device):
            number = trace.on_host(kind_of(number), (number,), kind_of(number))  # so it fuses
        out = None if is_traced(number) else tensor.empty(ArraySpec.dense(extents, element, place))
    except Error as error:
        blame(error, "full")
        raise
    return FULL.call(out, number, extents, element)

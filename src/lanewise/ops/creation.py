"""Making Tensors."""

from __future__ import annotations

import typing
from collections import deque

import numpy as np

from lanewise.arrays import tensor
from lanewise.arrays.exchange import shared
from lanewise.arrays.host_data import host_array, whole_numbers
from lanewise.arrays.tensor import Tensor
from lanewise.core.device import CPU, Device, as_device
from lanewise.core.dtypes import COMPLEX128, DEFAULT_FOR_SCALAR, FLOAT64, as_dtype
from lanewise.core.errors import Error, InvalidArgumentError, TracingError, blame
from lanewise.core.locks import run_with
from lanewise.core.shapes import as_shape
from lanewise.core.spec import ArraySpec
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import NumberStandIn, StandIn, current_recording, open_recording
from lanewise.lower.lowering import passed
from lanewise.lower.values import Value, as_number, kind_of
from lanewise.marks.columns import not_of_floats
from lanewise.marks.units import without_units
from lanewise.ops.declaration import declare, public
from lanewise.ops.elementwise import cast
from lanewise.ops.roles import Dtype, Ints, Number
from lanewise.ops.types import AxesLike, DTypeLike, NumberLike, NumPyArray
from lanewise.runtime.arguments import plain


@public
def asarray(data: object, dtype: DTypeLike = None, device: str | Device | None = None) -> Tensor:
    """`data` as a Tensor, on the same memory unless `dtype` or `device` calls for a copy."""
    if isinstance(data, NumberStandIn):
        data = cast(typing.cast(StandIn, data), data.dtype)
    if isinstance(data, StandIn):
        if device is not None and as_device(device) != data.recording.device:
            raise TracingError("asarray: a fused function runs on one device; move the array first")
        same = dtype is None or as_dtype(dtype) is data.element
        return typing.cast(Tensor, (data if same else cast(data, dtype))._as_tensor())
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


def _from_python(data: object, dtype: DTypeLike) -> NumPyArray:
    if dtype is None:
        return host_array(data, "data")
    wanted = as_dtype(dtype)
    if not wanted.is_inexact and isinstance(
        data, list | tuple | deque | range | int | float | np.generic
    ):
        return whole_numbers(data, wanted, "data")
    array = host_array(data, "data", may_round=wanted.is_inexact)
    has_floats = array.dtype.kind == "f"
    if not wanted.is_inexact and has_floats and not_of_floats(data) and np.isnan(array).any():
        raise InvalidArgumentError(
            f"data has gaps (missing values), which {wanted} cannot hold; fill them"
        )
    return array


def _full(value: Number = 0, shape: Ints = (1,), dtype: Dtype = FLOAT64) -> Value:
    element = as_dtype(dtype)
    single = Value((), element, passed(as_number(value, "value", element), element, "value"))
    return single.broadcast_to(as_shape(shape)).in_c_order()


@declare(_full)
def full(
    shape: AxesLike,
    value: NumberLike | complex,
    dtype: DTypeLike = None,
    device: str | Device | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """A Tensor filled with `value`, whose type gives the dtype unless `dtype` does."""
    try:
        if dtype is None:
            dtype = getattr(value, "dtype", None)
        number, out = plain(without_units(value), "value", is_number=True), None
        kind = (
            number.kind
            if isinstance(number, NumberStandIn)
            else kind_of(as_number(number, "value", COMPLEX128))
        )
        element = DEFAULT_FOR_SCALAR[kind] if dtype is None else as_dtype(dtype)
        extents = as_shape(plain(shape, "shape"))
        place = CPU if device is None else as_device(device)
        recording = open_recording()
        if isinstance(number, NumberStandIn):
            pass
        elif recording is not None and (device is None or place == recording.device):
            number = NumberStandIn(recording, recording.operand(number), kind)  # so that it fuses
        else:
            out = tensor.empty(ArraySpec.dense(extents, element, place))
    except Error as error:
        blame(error, "full")
        raise
    if recording and out is not None:  # a constant for another device
        return run_with(current_recording, None, OPS["full"].call, out, number, extents, element)
    return asarray(OPS["full"].call(out, number, extents, element))

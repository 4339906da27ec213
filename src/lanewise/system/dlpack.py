"""DLPack capsules, read and made without any deleter written in Python.

A Python deleter is unsafe while an exception is pending and once the interpreter is closing. So a
producer's capsule is never consumed: whoever uses the memory holds the capsule, whose own
destructor frees it. Our capsules are NumPy's, with the element type and device corrected.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import BFLOAT16, DTYPES, UNSIGNED, DType
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.core.shapes import as_shape, dense_strides
from lanewise.core.spec import ArraySpec
from lanewise.system.host_memory import array_at

VERSION = (1, 0)
LEGACY_STREAM = 1  # CUDA's default stream, whose other handle, 0, DLPack forbids

_READ_ONLY, _COPIED = 1, 2
_DEVICE_TYPES = {"cpu": 1, "cuda": 2, "xpu": 4}
_PLUG_IN_DEVICE = 12
_BACKENDS = {1: "cpu", 2: "cuda", 3: "cpu", 11: "cpu", 13: "cuda"}  # 3, 11: pinned; 13: managed
_UNSERVED = {4: "OpenCL", 7: "Vulkan", 8: "Metal", 10: "ROCm", 14: "oneAPI", 15: "WebGPU"}
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_BFLOAT = 4


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


def _capsule_function(name: str, result: type) -> Callable[[object, bytes | None], int]:
    # A prototype of our own, since other libraries set the types on `pythonapi`'s.
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


_is_named = _capsule_function("PyCapsule_IsValid", ctypes.c_int)
capsule_pointer = _capsule_function("PyCapsule_GetPointer", ctypes.c_void_p)


def _open(capsule: object, argument: str) -> tuple[_DLTensor, _Versioned | None]:
    if _is_named(capsule, b"dltensor"):
        return _DLTensor.from_address(capsule_pointer(capsule, b"dltensor")), None
    if not _is_named(capsule, b"dltensor_versioned"):
        raise InvalidTypeError(f"{argument} gave {capsule!r}; it must give a fresh DLPack capsule")
    header = _Versioned.from_address(capsule_pointer(capsule, b"dltensor_versioned"))
    if header.major != VERSION[0]:
        raise InvalidArgumentError(
            f"{argument} uses DLPack {header.major}.{header.minor}; it must use {VERSION[0]}.x"
        )
    return header.tensor, header


def _type_code(dtype: DType) -> int:
    return _BFLOAT if dtype is BFLOAT16 else _TYPE_CODES[dtype.kind]


_BY_CODE = {(_type_code(dtype), dtype.bits, 1): dtype for dtype in DTYPES}


def device_code(device: Device) -> tuple[int, int]:
    return _DEVICE_TYPES.get(device.backend, _PLUG_IN_DEVICE), device.index


def device_from_code(kind: int, index: int | None, argument: str) -> Device:
    if kind not in _BACKENDS:
        raise unserved_device(_UNSERVED.get(kind, f"DLPack device type {kind}"), argument)
    return CPU if _BACKENDS[kind] == "cpu" else Device(_BACKENDS[kind], index or 0)


def unserved_device(name: object, argument: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{argument} is on {name}, where lanewise cannot use another library's memory; "
        "move it to the CPU or a CUDA device"
    )


class CapsuleContents(NamedTuple):
    spec: ArraySpec
    address: int
    writable: bool


def read(capsule: object, argument: str) -> CapsuleContents:
    """The array in a capsule, which is valid while the capsule lives."""
    tensor, header = _open(capsule, argument)
    dtype = _BY_CODE.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        name = f"DLPack type {tensor.code} of {tensor.lanes} x {tensor.bits} bits"
        raise InvalidTypeError(f"the dtype of {argument} is {name}, which is not supported")
    shape = as_shape(tensor.shape[: tensor.ndim], f"the shape of {argument}")
    strides = dense_strides(shape, dtype.size)
    if tensor.strides:
        strides = tuple(step * dtype.size for step in tensor.strides[: tensor.ndim])
    device = device_from_code(tensor.device_type, tensor.device_id, argument)
    spec = ArraySpec(shape, strides, dtype, device)
    if spec.size and not tensor.data:
        raise InvalidArgumentError(f"{argument} has shape {shape} but no memory")
    # An unversioned capsule cannot say that it is read-only, and JAX's immutable arrays come so.
    writable = header is not None and not header.flags & _READ_ONLY
    return CapsuleContents(spec, (tensor.data or 0) + tensor.byte_offset, writable)


def make(
    contents: CapsuleContents, owner: object, *, versioned: bool, copied: bool = False
) -> object:
    """A capsule that keeps `owner` alive. Strides must be whole elements."""
    spec, address, writable = contents
    # NumPy never reads through this array, so the address may be a device's.
    carried = UNSIGNED.get(spec.dtype.size, spec.dtype)
    carrier = array_at(address, spec._replace(dtype=carried), owner, writable)
    options: dict[str, Any] = {"max_version": VERSION} if versioned else {}
    capsule = carrier.__dlpack__(**options)
    tensor, header = _open(capsule, "NumPy")
    tensor.code = _type_code(spec.dtype)
    tensor.device_type, tensor.device_id = device_code(spec.device)
    if not spec.size and spec.device != CPU:
        tensor.data = None  # NumPy put a host address here
    if header is not None and copied:
        header.flags |= _COPIED
    return capsule


def tensor_reader(kind: type) -> bytes | None:
    """The address of `dltensor_from_py_object_no_sync`, from an array class's exchange table."""
    try:
        table = capsule_pointer(kind.__dlpack_c_exchange_api__, b"dlpack_exchange_api")  # type: ignore[attr-defined]
    except (AttributeError, ValueError):
        return None
    major, reader = ctypes.c_uint32.from_address(table).value, ctypes.string_at(table + 40, 8)
    return reader if major == 1 and any(reader) else None

"""NVIDIA's driver: its functions through the bindings, and their addresses for native code."""

from __future__ import annotations

import ctypes
from typing import Any

from cuda.bindings import driver

from lanewise.core.errors import DeviceError, OutOfMemoryError
from lanewise.core.operating_system import CUDA_DRIVER
from lanewise.targets.simt.context import ForkGuard

_SIGNATURES_OF = 12000  # the version of CUDA whose forms of the functions native code calls


def call(name: str, *args: object) -> Any:
    """The result of a driver function, if it has one. Any status but success raises."""
    status, *results = getattr(driver, name)(*args)
    if status:
        raise failure(name, status)
    return results[0] if results else None


def failure(name: str, status: int) -> Exception:
    kind = OutOfMemoryError if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
    names = {int(each): each.name for each in driver.CUresult}
    return kind(f"{name} failed with {names.get(status, status)}")


def address_of(name: str) -> int:
    found = ctypes.c_void_p()
    status = ctypes.CDLL(CUDA_DRIVER).cuGetProcAddress_v2(
        name.encode(), ctypes.byref(found), _SIGNATURES_OF, ctypes.c_uint64(0), None
    )
    if status or not found.value:
        raise DeviceError(f"the CUDA driver has no {name}; install a newer one")
    return found.value


def attribute(gpu: driver.CUdevice, name: str) -> int:
    which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call("cuDeviceGetAttribute", which, gpu))


def capability(gpu: driver.CUdevice) -> int:
    """Such as 90, for 9.0."""
    major, minor = (attribute(gpu, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
    return 10 * major + minor


def new_event(timed: bool = False) -> driver.CUevent:
    flags = driver.CUevent_flags
    return call("cuEventCreate", flags.CU_EVENT_DEFAULT if timed else flags.CU_EVENT_DISABLE_TIMING)


class Current:
    """Pushes a context and pops it, as other libraries read their device from the current one."""

    def __init__(self, context: driver.CUcontext, guard: ForkGuard) -> None:
        self.context, self.guard = context, guard

    def __enter__(self) -> None:
        self.guard.check()
        call("cuCtxPushCurrent", self.context)

    def __exit__(self, *_error: object) -> None:
        call("cuCtxPopCurrent")

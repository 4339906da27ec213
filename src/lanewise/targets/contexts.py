"""Finds back ends, built in or plugged in, and keeps one context for each device."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable
from functools import partial
from typing import cast

from lanewise.backend import Backend, Context
from lanewise.core.device import Device, as_device
from lanewise.core.errors import DeviceError, shortened
from lanewise.core.locks import SETUP_LOCK, uninterrupted
from lanewise.system import host_memory
from lanewise.targets.interface import LoopBackend, Streams

BUILT_IN = "cpu", "xpu", "cuda"
ENTRY_POINT_GROUP = "lanewise.backends"
_NAMES_FOR_A_GPU = "gpu", "nvidia", "opencl", "ocl", "cl"

_backends: dict[str, Backend] = {}
_half_loaded: dict[str, str] = {}  # a second try would only trip over the kernels of the first
_contexts: dict[Device, Context] = {}


def _built_in(name: str) -> type[Backend]:
    """Each loads its compiler, and so is imported only if it is used."""
    if name == "cuda":
        from lanewise.targets.cuda.backend import CudaBackend

        return CudaBackend
    if name == "xpu":
        from lanewise.targets.xpu.backend import XpuBackend

        return XpuBackend
    from lanewise.targets.cpu.backend import CpuBackend

    return CpuBackend


def _plug_ins() -> dict[str, Callable[[], Callable[[], object]]]:
    from importlib.metadata import entry_points

    return {entry.name: entry.load for entry in entry_points(group=ENTRY_POINT_GROUP)}


def backend_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *sorted(_plug_ins())]))


@SETUP_LOCK.around
def backend_named(name: str) -> Backend:
    if name in _backends:
        return _backends[name]
    if name in _half_loaded:
        raise DeviceError(_half_loaded[name])
    load = partial(uninterrupted, _built_in, name) if name in BUILT_IN else _plug_ins().get(name)
    if load is None:
        raise DeviceError(shortened(f"there is no back end called {name!r}; {_instead_of(name)}"))
    try:
        factory = load()
        if name in _backends:  # its module registered a kernel, which loaded it
            return _backends[name]
        backend = factory()
        if not isinstance(backend, Backend):
            raise TypeError("its entry point must name a subclass of lanewise.backend.Backend")
        _backends[name] = backend
        backend.register_kernels()
    except BaseException as error:
        message = f"the back end {name!r} failed to load: {error!r}"
        if _backends.pop(name, None) and name not in BUILT_IN:
            _half_loaded[name] = message
        if not isinstance(error, Exception):
            raise
        raise DeviceError(message) from error
    return backend


def _instead_of(unknown: str) -> str:
    names, lower = backend_names(), unknown.lower()
    if lower in names:
        return f"write {lower!r}"
    if lower in _NAMES_FOR_A_GPU:
        return "use 'cuda' for an NVIDIA GPU, or 'xpu' for any OpenCL device"
    return f"the installed ones are {', '.join(names)}. Install the package that provides it"


def context_of(device: Device) -> Context:
    context = _contexts.get(device)
    return _new_context(device) if context is None else context


def streams_of(device: Device) -> Streams:
    """For a device, other than the CPU, on which another library has arrays."""
    return cast(Streams, context_of(device))


@SETUP_LOCK.around
def _new_context(device: Device) -> Context:
    if device not in _contexts:
        backend = backend_named(device.backend)
        count = backend.device_count()
        if device.index >= count:
            raise DeviceError(f"there is no device {device}; {device.backend} has {count}")
        if reason := _why_unusable(backend, device.index):
            raise DeviceError(f"{device} cannot be used: {reason}")
        _contexts[device] = backend.create_context(device)
    return _contexts[device]


def _why_unusable(backend: Backend, index: int) -> str | None:
    return backend.why_unusable(index) if isinstance(backend, LoopBackend) else None


def devices() -> list[Device]:
    """Every device that can be used, the CPU first. A broken plug-in gives a warning."""
    found = []
    for name in backend_names():
        try:
            backend = backend_named(name)
            with contextlib.suppress(DeviceError):  # no driver or no hardware
                numbers = range(backend.device_count())
                found += [Device(name, n) for n in numbers if not _why_unusable(backend, n)]
        except Exception as error:
            warnings.warn(f"skipping {name}: {error}", RuntimeWarning, stacklevel=2)
    return found


def synchronize(device: str | Device | None = None) -> None:
    """Wait for the work queued on `device`, or on every device in use."""
    contexts = [*_contexts.values()] if device is None else [context_of(as_device(device))]
    for context in contexts:
        context.synchronize()


def empty_cache() -> None:
    """Give the memory that is kept for reuse back to the system, on every device."""
    for context in [*_contexts.values()]:
        context.empty_cache()
    host_memory.POOL.clear()

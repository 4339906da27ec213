"""Finds the OpenCL devices that can keep lanewise's promises, accelerators first."""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
from types import ModuleType
from typing import TYPE_CHECKING

from lanewise.backend import Context
from lanewise.core.device import Device
from lanewise.core.errors import DeviceError
from lanewise.system import disk_cache
from lanewise.targets.interface import LoopBackend
from lanewise.targets.simt.context import ForkGuard
from lanewise.targets.simt.kernel import SHARED_BYTES, THREADS

if TYPE_CHECKING:
    import pyopencl

_POCL = "Portable Computing Language"
_NEWER_POCL = "the system's (apt install pocl-opencl-icd) or conda-forge's (pocl and pyopencl)"
_GET_A_DRIVER = (
    f"install your accelerator's OpenCL driver, or PoCL to run on the CPU: {_NEWER_POCL}, or for "
    "processors before Zen 5, pip install pocl-binary-distribution"
)
_PROBE_SECONDS = 120
_PROBE = """\
import os, sys
os.environ.update(POCL_KERNEL_CACHE="0", PYOPENCL_NO_CACHE="1")
sys.path[:] = sys.argv[2:]
import pyopencl as cl
context = cl.Context(cl.get_platforms()[int(sys.argv[1])].get_devices()[:1])
queue = cl.CommandQueue(context)
cl.Program(context, "__kernel void nothing() {}").build().nothing(queue, (1,), None).wait()
"""


class XpuBackend(LoopBackend):
    def __init__(self) -> None:
        self._guard = ForkGuard("xpu")
        self._devices: list[pyopencl.Device] = []

    def device_count(self) -> int:
        try:
            import pyopencl as cl
        except ImportError as error:
            raise DeviceError(
                f"xpu needs pyopencl: pip install 'lanewise[xpu]' ({error})"
            ) from error
        self._guard.check()
        self._devices = self._devices or _usable_devices(cl)
        return len(self._devices)

    def create_context(self, device: Device) -> Context:
        from lanewise.targets.xpu.context import XpuContext

        return XpuContext(device, self._devices[device.index], self._guard)


def _usable_devices(cl: ModuleType) -> list[pyopencl.Device]:
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise DeviceError(f"xpu found no OpenCL driver ({error}); {_GET_A_DRIVER}") from error
    usable, refusals = [], []
    for number, platform in enumerate(platforms):
        try:
            for device in platform.get_devices():
                lack = _what_it_lacks(cl, device)
                if lack is None and platform.name == _POCL:
                    lack = _why_pocl_fails(number, device)
                if lack is None:
                    usable.append(device)
                else:
                    refusals.append(f"{device.name} {lack}")
        except cl.Error as error:
            refusals.append(f"{platform.name}: {error}")
    if not usable:
        why = "; ".join(refusals) or _GET_A_DRIVER
        raise DeviceError(f"xpu found no OpenCL device that it can use: {why}")
    return sorted(usable, key=lambda device: bool(device.type & cl.device_type.CPU))


def _what_it_lacks(cl: ModuleType, device: pyopencl.Device) -> str | None:
    floats, flags = device.single_fp_config, cl.device_fp_config
    needs = {
        "a compiler": device.compiler_available,
        "little-endian memory": device.endian_little,
        f"work-groups of {THREADS}": device.max_work_group_size >= THREADS,
        f"{SHARED_BYTES} bytes of local memory": device.local_mem_size >= SHARED_BYTES,
        "subnormal floats": floats & flags.DENORM,
    }
    missing = [name for name, met in needs.items() if not met]
    return f"lacks {' and '.join(missing)}" if missing else None


def _why_pocl_fails(platform_number: int, device: pyopencl.Device) -> str | None:
    """PoCL aborts the process if it cannot link a kernel, so another process tries one first."""

    def probe() -> bytes:
        command = [sys.executable, "-I", "-c", _PROBE, str(platform_number), *sys.path]
        subprocess.run(command, capture_output=True, check=True, timeout=_PROBE_SECONDS)
        return b"works"

    # The device's version names the processor that PoCL compiles for.
    setup = device.platform.version, device.name, device.version, shutil.which("ld")
    try:
        disk_cache.fetch(repr((_PROBE, *setup)), probe)
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip()
        return f"cannot run a kernel under PoCL {device.driver_version}. {_diagnosis(said)}"
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"could not be tried in another process ({type(error).__name__}: {error})"
    return None


def _diagnosis(said: str) -> str:
    """The cause and the cure, from what a failed probe wrote."""
    if unknown := re.search("unknown target CPU.*", said):
        return (
            f"That PoCL's compiler is older than this processor ({unknown[0]}). "
            f"Install a newer PoCL, which lanewise will then use: {_NEWER_POCL}"
        )
    cure = f"Install another PoCL: {_NEWER_POCL}"
    if re.search(r"\bld\b|\blink", said, re.IGNORECASE):
        cure = (
            "PoCL needs the system's linker and C libraries: install binutils, libc6-dev and "
            "libgcc, which the gcc package brings"
        )
    return f"{cure}. It said: {said[-400:] or 'nothing'}"

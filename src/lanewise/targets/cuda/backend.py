"""Finds NVIDIA's driver and its GPUs."""

from __future__ import annotations

from lanewise.backend import Context
from lanewise.core.device import Device
from lanewise.core.errors import DeviceError
from lanewise.targets.cuda import nvrtc
from lanewise.targets.interface import LoopBackend
from lanewise.targets.simt.context import ForkGuard


class CudaBackend(LoopBackend):
    def __init__(self) -> None:
        self._guard = ForkGuard("cuda")

    def device_count(self) -> int:
        try:
            from lanewise.targets.cuda.driver import call
        except ImportError as error:
            raise DeviceError(f"cuda needs NVIDIA's bindings: {nvrtc.INSTALL} ({error})") from error
        try:
            newest = call("cuDriverGetVersion") // 1000  # loads the library, and starts nothing
        except (RuntimeError, OSError) as error:
            raise DeviceError(
                f"cuda found no driver; install NVIDIA's, version 580 or later ({error})"
            ) from error
        if newest < nvrtc.version()[0]:
            raise DeviceError(
                f"the driver runs code up to CUDA {newest}, but NVRTC is from CUDA "
                f"{nvrtc.version()[0]}; install a newer driver"
            )
        self._guard.check()
        call("cuInit", 0)
        return int(call("cuDeviceGetCount"))

    def why_unusable(self, index: int) -> str | None:
        from lanewise.targets.cuda.driver import call, capability

        found = capability(call("cuDeviceGet", index))
        if nvrtc.target_for(found):
            return None
        compiler = "NVRTC {}.{}".format(*nvrtc.version())
        return f"it has compute capability {found / 10}, which is too old for {compiler}"

    def create_context(self, device: Device) -> Context:
        from lanewise.targets.cuda.context import CudaContext

        return CudaContext(device, self._guard)

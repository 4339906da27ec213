"""What the adapters share whose library allocates the results, on the CPU or on CUDA."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from lanewise.core.device import CPU, Device
from lanewise.core.errors import OutOfMemoryError
from lanewise.core.spec import ArraySpec
from lanewise.engine import tensor
from lanewise.engine.adapters import NUMPY, Adapter, Allocate
from lanewise.engine.contexts import context_of
from lanewise.runtime.dlpack import LEGACY_STREAM
from lanewise.runtime.host_memory import Array

#: Results this large on the CPU come from our pool, as malloc would map fresh pages for each.
#: Smaller ones keep the library's own storage, which unlike ours it can resize.
POOLED_BYTES = 32 << 20
_TINY_BYTES = 1 << 16


class FrameworkAdapter(Adapter):
    @abstractmethod
    def maker(self, spec: ArraySpec) -> Callable[[], Any]:
        """A function that makes an uninitialised array like the dense `spec`."""

    @abstractmethod
    def cuda_stream(self, index: int) -> int:
        """The handle of the library's current stream on a CUDA device."""

    def allocator(self, spec: ArraySpec) -> Allocate:
        make = self.maker(spec)

        def allocate() -> Any:
            try:
                return make()
            except RuntimeError as error:  # PyTorch's way to say it
                message = f"{self.name} cannot allocate {spec.nbytes:,} bytes on {spec.device}"
                raise OutOfMemoryError(f"{message}: {error}") from error

        # The wrapper would be a noticeable part of a tiny call, which cannot exhaust the host.
        return make if spec.device == CPU and spec.nbytes <= _TINY_BYTES else allocate

    def stream(self, device: Device) -> int | None:
        return None if device.backend == "cpu" else self.cuda_stream(device.index) or LEGACY_STREAM

    def beside(self, x: Any, data: Any) -> Any:
        device = self.spec(x, "an operand").device
        return data if device == CPU else self.from_numpy(data, device)

    def from_numpy(self, data: Array, device: Device) -> Any:
        """A copy as one of the library's arrays."""
        spec = ArraySpec.dense(data.shape, NUMPY.spec(data, "an operand").dtype, device)
        array = self.allocator(spec)()
        self.wait(device)  # work on the library's stream may still use the block
        tensor.write(self.as_tensor(array), data)
        context_of(device).synchronize()
        return array

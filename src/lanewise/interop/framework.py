"""What the adapters share whose library allocates the results, on the CPU or on CUDA."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from operator import attrgetter
from types import ModuleType
from typing import Any

from lanewise.arrays import tensor
from lanewise.arrays.adapters import NUMPY, Adapter, Own
from lanewise.core.device import CPU, Device
from lanewise.core.errors import OutOfMemoryError
from lanewise.core.spec import ArraySpec
from lanewise.native.records import EXCHANGES, Exchange, Question
from lanewise.system.dlpack import LEGACY_STREAM, tensor_reader
from lanewise.system.host_memory import Array

#: Results this large on the CPU come from our pool, as malloc would map fresh pages for each.
#: Smaller ones keep the library's own storage, which unlike ours it can resize.
POOLED_BYTES = 32 << 20


def private_name(library: ModuleType, path: str, otherwise: object = None) -> Any:
    """What a dotted path names, if this release of the library has it."""
    try:
        return attrgetter(path)(library)
    except AttributeError:
        return otherwise


def read_natively(
    kind: type[Own],
    settings: tuple[Question, ...],
    flags: tuple[Question, ...],
    capacity: tuple[Callable[[Any], object], ...],
    offset: Callable[[Own], int],
    offset_is_in_bytes: bool,
) -> None:
    """As `Exchange` has it, if this release of the library has DLPack's table of C functions."""
    if reader := tensor_reader(kind):
        EXCHANGES[kind] = Exchange(reader, settings, flags, capacity, offset, offset_is_in_bytes)


class FrameworkAdapter(Adapter[Own]):
    @abstractmethod
    def cuda_stream(self, index: int) -> int:
        """The handle of the library's current stream on a CUDA device."""

    def out_of_memory(self, nbytes: int, device: Device, error: Exception) -> OutOfMemoryError:
        return OutOfMemoryError(
            f"{self.name} cannot allocate {nbytes:,} bytes on {device}: {error}"
        )

    def stream(self, device: Device) -> int | None:
        return None if device.backend == "cpu" else self.cuda_stream(device.index) or LEGACY_STREAM

    def beside(self, x: Own, data: Array) -> Own | Array:
        device = self.spec(x, "an operand").device
        return data if device == CPU else self.from_numpy(data, device)

    def from_numpy(self, data: Array, device: Device) -> Own:
        """A copy as one of the library's arrays."""
        spec = ArraySpec.dense(data.shape, NUMPY.spec(data, "an operand").dtype, device)
        array = self.allocator(spec.dtype, device)(spec.shape, spec.steps, spec.nbytes)
        self.wait(device)  # work on the library's stream may still use the block
        tensor.write(self.as_tensor(array), data)  # which waits
        return array

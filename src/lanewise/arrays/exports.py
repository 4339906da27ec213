"""Lending a Tensor's memory to another library, through DLPack."""

from __future__ import annotations

from lanewise.arrays.borrowed import Revocable
from lanewise.core.device import CPU, Device, Memory
from lanewise.core.spec import ArraySpec
from lanewise.system import dlpack
from lanewise.targets.contexts import streams_of


def why_not_shared(spec: ArraySpec, memory: Memory, writable: bool, versioned: bool) -> str | None:
    """Completes "this Tensor ...". With None, its owner can no longer resize the memory.

    PyTorch's `share_memory_` can still free it, as it can under PyTorch's own exports.
    """
    if any(stride < 0 for stride in spec.strides):
        return "has negative strides"  # on which PyTorch aborts the process
    if any(stride % spec.dtype.size for stride in spec.strides):
        return "has strides that are not whole elements"
    if not (writable or versioned):
        return "is read-only, which a capsule from before DLPack 1.0 cannot say"
    if isinstance(memory, Revocable) and not memory.pin():
        return "lies in memory that its owner can still resize"
    return None


def lend(memory: Memory, device: Device, stream: int | None) -> Memory:
    """Make a consumer's stream wait for the memory. The result keeps that alive."""
    loan = Memory(memory)
    if device == CPU:
        if stream not in (None, -1):
            raise BufferError(f"stream is {stream!r}; it must be None for a Tensor on the CPU")
        return loan
    streams = streams_of(device)
    if stream != -1:
        if stream is not None and not (isinstance(stream, int) and stream > 0):
            raise BufferError(f"stream is {stream!r}; it must be None, -1, 1, 2 or a CUDA stream")
        streams.order_streams(streams.stream_handle, stream or dlpack.LEGACY_STREAM)
    loan._when_dropped(streams.end_loan, memory)
    return loan

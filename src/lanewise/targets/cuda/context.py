"""One GPU: its primary context, which other libraries share, and a stream for our own Tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from functools import partial

from cuda.bindings.driver import CUevent, CUstream_flags

from lanewise.core.device import Device, Location, Memory, locate
from lanewise.system.host_memory import Array, address_of
from lanewise.targets.cuda import nvrtc
from lanewise.targets.cuda.driver import Current, attribute, call, capability, new_event
from lanewise.targets.cuda.executable import CudaExecutable, Flags
from lanewise.targets.cuda.leftovers import Leftovers
from lanewise.targets.interface import Executable
from lanewise.targets.simt.context import ForkGuard, SimtContext
from lanewise.targets.simt.script import Script


class CudaContext(SimtContext[int]):
    """A Tensor's `memory.address` is a device pointer, and `stream_handle` is the stream.

    Pooled memory changes hands in the order of that stream, so only work on it may use the pool.
    Whatever allocates, or uses that stream, first settles what finalisers have left.
    """

    def __init__(self, device: Device, guard: ForkGuard) -> None:
        self._gpu = call("cuDeviceGet", device.index)
        self._memory_bytes = call("cuDeviceTotalMem", self._gpu)
        super().__init__(device, self._memory_bytes, self._memory_bytes, guard)
        self.max_blocks = attribute(self._gpu, "MAX_GRID_DIM_X")
        self.arch = str(nvrtc.target_for(capability(self._gpu)))
        self._current = Current(call("cuDevicePrimaryCtxRetain", self._gpu), guard)
        with self._current:
            # It is a blocking stream, so that a Tensor on another library's memory stays in order
            # with that library's default stream.
            self.stream_handle = int(call("cuStreamCreate", CUstream_flags.CU_STREAM_DEFAULT))
        self._flags = Flags(self._current)
        self._spare_events: list[CUevent] = []
        self._leftovers = Leftovers(
            self._current, self.stream_handle, partial(self.order_streams, None, self.stream_handle)
        )

    def order_streams(self, earlier: int | None, later: int) -> None:
        """Make what is queued on `later` from now on wait for what `earlier` holds now, or with
        None, for what every stream holds. The host does not wait."""
        if earlier == self.stream_handle:
            self._leftovers.settle()
        with self._current:
            try:
                event = self._spare_events.pop()
            except IndexError:
                event = new_event()
            if earlier is None:
                call("cuCtxRecordEvent", self._current.context, event)
            else:
                call("cuEventRecord", event, earlier)
            call("cuStreamWaitEvent", later, event, 0)
            self._spare_events.append(event)  # the wait is for that record, whatever comes later

    # Finalisers call the next two.

    def end_loan(self, memory: Memory) -> None:
        """Another library lets go of our memory, which any of its streams may still be using."""
        self._leftovers.returned.append(memory)

    def end_borrowing(self, owner: object) -> None:
        """Another library's memory, which `owner` keeps alive, is about to go back."""
        self._leftovers.give_back(owner)

    def allocate(self, nbytes: int) -> Memory:
        self._leftovers.settle()
        return super().allocate(nbytes)

    def empty_cache(self) -> None:
        self._leftovers.settle()  # which fills the pool
        super().empty_cache()
        self._leftovers.settle()  # which frees what the pool dropped

    def create_block(self, nbytes: int) -> Memory:
        if self._leftovers.returned or self._leftovers.unwanted:
            self.empty_cache()  # memory has run out, and the pool has just dropped what it could
        with self._current:
            address = int(call("cuMemAlloc", nbytes))
        block = Memory(address, address)
        block._when_dropped(self._leftovers.unwanted.append, address)
        return block

    def load_kernel(self, name: str, source: str) -> int:
        code = nvrtc.cached_code(source, self.arch)
        with self._current:
            return int(call("cuModuleGetFunction", call("cuModuleLoadData", code), name.encode()))

    def executable(self, script: Script, kernels: list[int]) -> Executable:
        return CudaExecutable(
            script,
            kernels,
            self._current,
            self._flags,
            self._leftovers,
            self.stream_handle,
            self.max_blocks,
        )

    def copy_to_host(self, target: Array, memory: Memory, offset: int) -> None:
        source, stream = locate(memory, offset), self.stream_handle
        self._leftovers.settle()
        with self._current:
            call("cuMemcpyDtoHAsync", address_of(target), source, target.nbytes, stream)
            call("cuStreamSynchronize", stream)

    def copy_to_device(self, memory: Memory, offset: int, source: Array) -> None:
        target, stream = locate(memory, offset), self.stream_handle
        self._leftovers.settle()
        with self._current:
            call("cuMemcpyHtoDAsync", target, address_of(source), source.nbytes, stream)
            call("cuStreamSynchronize", stream)  # pinned memory is read after the call returns

    def copy_on_device(self, target: Location, source: Location, nbytes: int) -> None:
        with self._current:
            call("cuMemcpyDtoDAsync", target, source, nbytes, self.stream_handle)

    def synchronize(self) -> None:
        """Wait for every stream, since calls on other libraries' arrays run on theirs."""
        self._leftovers.settle()
        with self._current:
            call("cuCtxSynchronize")

    def elapsed(self, function: Callable[[], object]) -> float:
        with self._current, contextlib.ExitStack() as cleanup:
            before, after = new_event(timed=True), new_event(timed=True)
            for event in (before, after):
                cleanup.callback(call, "cuEventDestroy", event)
            call("cuEventRecord", before, self.stream_handle)
            function()
            call("cuEventRecord", after, self.stream_handle)
            call("cuEventSynchronize", after)
            return float(call("cuEventElapsedTime", before, after)) * 1e-3

    def describe(self) -> Mapping[str, str]:
        self.guard.check()
        version = call("cuDriverGetVersion")
        return {
            "name": call("cuDeviceGetName", 256, self._gpu).partition(b"\0")[0].decode(),
            "architecture": self.arch,
            "memory": f"{self._memory_bytes / 2**30:.1f} GiB",
            "driver": f"CUDA {version // 1000}.{version % 1000 // 10}",
            "compiler": "NVRTC {}.{}".format(*nvrtc.version()),
        }

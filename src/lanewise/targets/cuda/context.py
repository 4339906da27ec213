"""One GPU: its primary context, which other libraries share, and one stream of our own."""

from __future__ import annotations

import contextlib
import ctypes
import struct
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from cuda.bindings import driver

from lanewise.core.device import Device, Location, Memory, locate
from lanewise.core.errors import DeviceError, OutOfMemoryError
from lanewise.system import disk_cache
from lanewise.system.host_memory import Array, address_of
from lanewise.targets.cuda import nvrtc
from lanewise.targets.simt.context import ForkGuard, SimtContext

_Attribute, _EventFlags = driver.CUdevice_attribute, driver.CUevent_flags


def call(name: str, *args: Any) -> Any:
    """The result of a driver function, if it has one. Any status but success raises."""
    status, *results = getattr(driver, name)(*args)
    if status:
        exhausted = status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        raise (OutOfMemoryError if exhausted else DeviceError)(f"{name} failed with {status.name}")
    return results[0] if results else None


class _Current:
    """Pushes a context and pops it, as other libraries read their device from the current one."""

    def __init__(self, context: Any, guard: ForkGuard) -> None:
        self._context, self._guard = context, guard

    def __enter__(self) -> None:
        self._guard.check()
        call("cuCtxPushCurrent", self._context)

    def __exit__(self, *_error: object) -> None:
        call("cuCtxPopCurrent")


class CudaContext(SimtContext):
    """A Tensor's `memory.address` is a device pointer, and `stream_handle` is the stream."""

    def __init__(self, device: Device, guard: ForkGuard) -> None:
        self._gpu = call("cuDeviceGet", device.index)
        self._memory_bytes = call("cuDeviceTotalMem", self._gpu)
        super().__init__(device, self._memory_bytes, self._memory_bytes, guard)
        self.max_blocks = self._attribute("MAX_GRID_DIM_X")
        major, minor = (
            self._attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")
        )
        self._arch = f"sm_{major}{minor}"
        self._current = _Current(call("cuDevicePrimaryCtxRetain", self._gpu), guard)
        with self._current:
            # A blocking stream, so that it is ordered with the default stream without being asked.
            blocking = driver.CUstream_flags.CU_STREAM_DEFAULT
            self.stream_handle = int(call("cuStreamCreate", blocking))
        self._spare_events: list[Any] = []

    def _attribute(self, name: str) -> int:
        which = getattr(_Attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", which, self._gpu))

    def running_on(self, stream: int | None) -> contextlib.AbstractContextManager[None]:
        return self._current if stream is None else self._spliced(stream)

    @contextlib.contextmanager
    def _spliced(self, stream: int) -> Iterator[None]:
        """Pooled memory changes hands in the order of our stream, so other work must join it."""
        with self._current:
            self._order(self.stream_handle, stream)
            try:
                yield
            finally:
                self._order(stream, self.stream_handle)

    def _stream(self, stream: int | None) -> int:
        return self.stream_handle if stream is None else stream

    def order_streams(self, earlier: int, later: int) -> None:
        """Make what is queued on `later` from now on wait for what `earlier` holds now."""
        with self._current:
            self._order(earlier, later)

    def _order(self, earlier: int, later: int) -> None:
        if earlier == later:
            return
        try:
            event = self._spare_events.pop()
        except IndexError:
            event = call("cuEventCreate", _EventFlags.CU_EVENT_DISABLE_TIMING)
        call("cuEventRecord", event, earlier)
        call("cuStreamWaitEvent", later, event, 0)
        self._spare_events.append(event)  # the wait is for that record, whatever comes later

    def create_block(self, nbytes: int) -> Memory:
        with self._current:
            address = int(call("cuMemAlloc", nbytes))
        block = Memory(address, address)
        weakref.finalize(block, self._free, address).atexit = False
        return block

    def _free(self, address: int) -> None:
        # A finaliser has nobody to tell. A broken context fails the next call too.
        with contextlib.suppress(DeviceError), self._current:
            call("cuStreamSynchronize", self.stream_handle)
            call("cuMemFree", address)

    def load_kernel(self, name: str, source: str) -> Any:
        ingredients = repr((nvrtc.version(), self._arch, nvrtc.OPTIONS, nvrtc.PRELUDE, source))
        cubin = disk_cache.fetch(ingredients, lambda: nvrtc.compile_kernel(source, self._arch).code)
        with self._current:
            return call("cuModuleGetFunction", call("cuModuleLoadData", cubin), name.encode())

    def launch(
        self,
        kernel: Any,
        blocks: int,
        threads: int,
        buffers: list[Any],
        args: bytes,
        stream: int | None,
    ) -> None:
        # One block holds the address of each parameter, and then the parameters.
        count = len(buffers) + 1
        block = (ctypes.c_uint64 * (2 * count - 1 + len(args) // 8))()
        table = ctypes.addressof(block)
        addresses = range(table + 8 * count, table + 16 * count, 8)
        struct.pack_into(f"{2 * count - 1}Q{len(args)}s", block, 0, *addresses, *buffers, args)
        grid, shape = (blocks, 1, 1), (threads, 1, 1)
        call("cuLaunchKernel", kernel, *grid, *shape, 0, self._stream(stream), table, 0)

    def read(self, target: Array, source: Location, stream: int | None) -> None:
        call("cuMemcpyDtoHAsync", address_of(target), source, target.nbytes, self._stream(stream))
        call("cuStreamSynchronize", self._stream(stream))

    def copy_to_device(self, memory: Memory, offset: int, source: Array) -> None:
        target, stream = locate(memory, offset), self.stream_handle
        with self._current:
            call("cuMemcpyHtoDAsync", target, address_of(source), source.nbytes, stream)
            call("cuStreamSynchronize", stream)  # pinned memory is read after the call returns

    def copy_on_device(self, target: Location, source: Location, nbytes: int) -> None:
        with self._current:
            call("cuMemcpyDtoDAsync", target, source, nbytes, self.stream_handle)

    def synchronize(self) -> None:
        with self._current:
            call("cuStreamSynchronize", self.stream_handle)

    def synchronize_all_streams(self) -> None:
        """Wait for every library's work on this GPU. A forked child has none."""
        if not self._guard.forked:
            with self._current:
                call("cuCtxSynchronize")

    def elapsed(self, function: Callable[[], object]) -> float:
        with self._current, contextlib.ExitStack() as cleanup:
            before, after = (call("cuEventCreate", _EventFlags.CU_EVENT_DEFAULT) for _ in range(2))
            for event in (before, after):
                cleanup.callback(call, "cuEventDestroy", event)
            call("cuEventRecord", before, self.stream_handle)
            function()
            call("cuEventRecord", after, self.stream_handle)
            call("cuEventSynchronize", after)
            return float(call("cuEventElapsedTime", before, after)) * 1e-3

    def describe(self) -> Mapping[str, str]:
        self._guard.check()
        version = call("cuDriverGetVersion")
        return {
            "name": call("cuDeviceGetName", 256, self._gpu).partition(b"\0")[0].decode(),
            "architecture": self._arch,
            "memory": f"{self._memory_bytes / 2**30:.1f} GiB",
            "driver": f"CUDA {version // 1000}.{version % 1000 // 10}",
            "compiler": "NVRTC {}.{}".format(*nvrtc.version()),
        }

"""One OpenCL device, with one in-order queue."""

from __future__ import annotations

import atexit
import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.resources import files

import numpy as np
import pyopencl as cl
from pyopencl.characterize import has_src_build_cache

from lanewise.core.device import Device, Location, Memory, Region
from lanewise.core.errors import DeviceError, OutOfMemoryError
from lanewise.core.locks import Lock
from lanewise.system import disk_cache
from lanewise.system.host_memory import Array
from lanewise.targets.interface import Executable
from lanewise.targets.simt.context import ForkGuard, SimtContext
from lanewise.targets.simt.script import Script
from lanewise.targets.xpu.executable import XpuExecutable

PRELUDE = files(__package__).joinpath("prelude.cl").read_text()

_NO_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)
_LARGE_LAUNCH, _MUCH_USE = 512, 16384  # in blocks


@dataclass
class _OpenclKernel:
    """Optimising a GPU kernel for a CPU takes up to seconds, so there a draft serves small work."""

    source: str
    code: cl.Kernel
    is_draft: bool
    blocks_run: int = 0


class XpuContext(SimtContext[_OpenclKernel]):
    """A Tensor's `memory.handle` is a `pyopencl.Buffer`, and `queue` is the stream."""

    max_blocks = 1 << 23  # some drivers count a launch's threads in 32 bits

    def __init__(self, device: Device, hardware: cl.Device, guard: ForkGuard) -> None:
        super().__init__(device, hardware.max_mem_alloc_size, hardware.global_mem_size, guard)
        self._hardware = hardware
        self._is_cpu = bool(hardware.type & cl.device_type.CPU)
        self._launching = Lock()  # a kernel object holds its arguments
        self._clear_flags: list[Memory] = []
        rounding = hardware.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self.rounds_correctly = bool(rounding)
        with self.calling():
            self.has_float64 = "cl_khr_fp64" in hardware.extensions
            self._opencl = cl.Context([hardware])
            self.queue = cl.CommandQueue(self._opencl)
        atexit.register(self._drain)

    def _drain(self) -> None:
        """A driver may crash if the process ends while it is still compiling or running."""
        with contextlib.suppress(DeviceError):
            self.synchronize()

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """The scope of every call of the driver."""
        self.guard.check()
        try:
            yield
        except cl.Error as error:
            kind = OutOfMemoryError if error.code in _NO_MEMORY else DeviceError
            raise kind(f"{error} on {self.device}") from error

    def create_block(self, nbytes: int) -> Memory:
        with self.calling():
            buffer = cl.Buffer(self._opencl, cl.mem_flags.READ_WRITE, nbytes)
            # Drivers may put off finding the memory, and would then fail in the middle of an op.
            blank = cl.mem_migration_flags.CONTENT_UNDEFINED
            cl.enqueue_migrate_mem_objects(self.queue, [buffer], blank)
        return Memory(buffer)

    def load_kernel(self, name: str, source: str) -> _OpenclKernel:
        draft = self._is_cpu
        return _OpenclKernel(source, self._build(source, optimised=not draft), draft)

    def _build(self, source: str, optimised: bool) -> cl.Kernel:
        hardware, text = self._hardware, PRELUDE + source
        options = [
            "-cl-std=CL1.2",
            "-w",
            f"-DHAS_FLOAT64={self.has_float64:d}",
            f"-DIS_CPU={self._is_cpu:d}",
            f"-DROUNDS_CORRECTLY={self.rounds_correctly:d}",
            *(["-cl-fp32-correctly-rounded-divide-sqrt"] if self.rounds_correctly else []),
            *([] if optimised else ["-cl-opt-disable"]),
        ]

        from_source = partial(self._built, options, text)
        with self.calling():
            if has_src_build_cache(hardware):  # and asking PoCL for a binary would triple its work
                return from_source().all_kernels()[0]
            target = hardware.platform.version, hardware.name, hardware.driver_version
            ingredients = repr((target, options, text))
            binary = disk_cache.fetch(ingredients, lambda: bytes(from_source().binaries[0]))
            return self._built(options, [hardware], [binary]).all_kernels()[0]

    def _built(self, options: list[str], *contents: object) -> cl.Program:
        """A program from source or from binaries.

        pyopencl's public `build` warns of any text in the log, and Intel's always has some.
        """
        program = cl._cl._Program(self._opencl, *contents)
        try:
            program._build(options=" ".join(options).encode(), devices=[self._hardware])
        except cl.Error as error:
            if error.code in _NO_MEMORY:
                raise
            log = program.get_build_info(self._hardware, cl.program_build_info.LOG)
            raise DeviceError(f"{error} on {self.device}:\n{log}") from error
        return cl.Program(program)

    def executable(self, script: Script, kernels: list[_OpenclKernel]) -> Executable:
        return XpuExecutable(self, script, kernels)

    def launch(
        self, kernel: _OpenclKernel, blocks: int, threads: int, arguments: list[object]
    ) -> None:
        @self._launching.around
        def enqueue() -> None:
            kernel.blocks_run += blocks
            if kernel.is_draft and (blocks >= _LARGE_LAUNCH or kernel.blocks_run >= _MUCH_USE):
                kernel.code, kernel.is_draft = self._build(kernel.source, optimised=True), False
            for place, value in enumerate(arguments):
                kernel.code.set_arg(place, value)
            cl.enqueue_nd_range_kernel(self.queue, kernel.code, (blocks * threads,), (threads,))

        enqueue()
        self.queue.flush()

    def take_flag(self) -> Memory:
        """A word of zeros for kernels to report a fault in."""
        try:
            return self._clear_flags.pop()
        except IndexError:
            flag = self.allocate(4)
            self.copy_to_device(flag, 0, np.zeros(4, np.uint8))
            return flag

    def read_flag(self, flag: Memory) -> Callable[[], bool]:
        """Queues the read. The result waits for that alone, and says whether the flag is set."""
        word = np.empty(1, np.uint32)
        copying = cl.enqueue_copy(self.queue, word, flag.handle, is_blocking=False)

        def is_set() -> bool:
            copying.wait()
            if not word[0]:
                self._clear_flags.append(flag)
            return bool(word[0])

        return is_set

    def empty_cache(self) -> None:
        self._clear_flags.clear()
        super().empty_cache()

    def copy_to_host(self, target: Array, memory: Memory, offset: int) -> None:
        with self.calling():
            cl.enqueue_copy(self.queue, target, memory.handle, src_offset=offset)

    def copy_to_device(self, memory: Memory, offset: int, source: Array) -> None:
        with self.calling():
            cl.enqueue_copy(self.queue, memory.handle, source, dst_offset=offset)

    def copy_on_device(self, target: Location, source: Location, nbytes: int) -> None:
        assert isinstance(target, Region) and isinstance(source, Region)
        offsets = {"dst_offset": target.offset, "src_offset": source.offset}
        with self.calling():
            to, origin = target.memory.handle, source.memory.handle
            cl.enqueue_copy(self.queue, to, origin, byte_count=nbytes, **offsets)

    def synchronize(self) -> None:
        with self.calling():
            self.queue.finish()

    def elapsed(self, function: Callable[[], object]) -> float:
        # By the host's clock, since Intel's driver stamps a marker before earlier work has ended.
        self.synchronize()
        start = time.perf_counter()
        function()
        self.synchronize()
        return time.perf_counter() - start

    def describe(self) -> Mapping[str, str]:
        hardware = self._hardware
        return {
            "name": hardware.name,
            "driver": f"{hardware.platform.name} {hardware.driver_version}",
            "memory": f"{hardware.global_mem_size / 2**30:.1f} GiB",
            "float64": "yes" if self.has_float64 else "no",
        }

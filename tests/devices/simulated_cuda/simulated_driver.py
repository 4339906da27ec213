"""A CUDA driver in Python, behind NVIDIA's real bindings, with the C signatures of cuda.h.

Device memory is host memory. A kernel is its CUDA source built by the host's compiler, with traps
for misaligned accesses and other undefined behaviour. Queued work runs only when something waits
for it, so a missing wait or ordering gives a wrong answer.
"""

import ctypes
import hashlib
import itertools
import os
import subprocess
import threading
import traceback
from collections import defaultdict, deque
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import partial
from pathlib import Path

from lanewise.targets.cuda import nvrtc

HERE = Path(__file__).parent
MEMORY_BYTES = 64 << 20
PRIMARY, LEGACY_STREAM = 0xC0, 1
INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, LAUNCH_FAILED, UNKNOWN = 1, 2, 201, 719, 999
CAPTURE_UNSUPPORTED, RELAXED = 900, 2
WIDEST_GRID, MAJOR, MINOR = 5, 75, 76
HANDLE, NEW_HANDLE = c_uint64, POINTER(c_uint64)

_ENTRY = """
static void each_thread() {{
    {name}({parameters});
    simulator::finished[threadIdx.x] = true;
}}
extern "C" const int pointers = {pointers}, args_bytes = sizeof(Args);
extern "C" bool launch(unsigned blocks, unsigned threads, void **parameters) {{
    return simulator::launch(each_thread, blocks, threads, parameters);
}}
"""


def entry(*signature, needs_context=True):
    def mark(method):
        method.signature, method.needs_context = signature, needs_context
        return method

    return mark


class _ThreadState(threading.local):
    def __init__(self):
        self.contexts, self.capture_mode = [], 0


class Streams:
    """A mark is a stream and how much work it had been given."""

    def __init__(self):
        self.waiting, self.done, self.blocking = defaultdict(deque), defaultdict(int), set()

    def marks(self, streams):
        return [(stream, self.done[stream] + len(self.waiting[stream])) for stream in streams]

    def add(self, stream, work):
        implicit = self.blocking if stream == LEGACY_STREAM else []
        implicit = [LEGACY_STREAM] if stream in self.blocking else implicit
        self.waiting[stream].append((self.marks(implicit), work))

    def run_to(self, marks):
        for stream, count in marks:
            while self.done[stream] < count:
                earlier, work = self.waiting[stream][0]
                self.run_to(earlier)
                work()
                self.waiting[stream].popleft()
                self.done[stream] += 1


class Driver:
    def __init__(self, folder, idle=()):
        """`folder` keeps what it builds. The functions named in `idle` do nothing, in C."""
        self.calls, self.blocks, self.failures = deque(maxlen=1000), {}, {}
        self.attributes = {WIDEST_GRID: 2**31 - 1, MAJOR: 9, MINOR: 0}
        self.current, self.streams, self.loaded_for = _ThreadState(), Streams(), set()
        self._folder, self._idle, self._handles = folder, idle, itertools.count(0x1000)
        self._modules, self._functions, self._callbacks, self._events = {}, {}, {}, {}
        self._pinned, self._running = [], threading.RLock()
        self._captured, self._spoilers = set(), []

    @contextmanager
    def capture(self, *streams):
        """As while these streams are in a graph capture. It lists the calls that would spoil it."""
        self._captured, self._spoilers = set(streams), []
        try:
            yield self._spoilers
        finally:
            self._captured = set()

    def _spoils_the_capture(self, name, args):
        if name in ("cuCtxRecordEvent", "cuCtxSynchronize"):
            return True
        if name == "cuStreamSynchronize" and args[0] in self._captured:
            return True
        is_unsafe = name.endswith(("Synchronize", "Alloc", "Free"))
        return is_unsafe and self.current.capture_mode != RELAXED

    def install(self):
        """Call before the bindings first look for a driver."""
        self._library = self._build((HERE / "libcuda.cc").read_text(), "-Wl,-soname,libcuda.so.1")
        self._finder = ctypes.CFUNCTYPE(c_void_p, c_char_p)(self._find)
        finder = ctypes.cast(self._finder, c_void_p).value
        c_void_p.in_dll(self._library, "find_function").value = finder
        cached_code = nvrtc.cached_code

        def as_text(source, arch):
            assert cached_code(source, arch).startswith(b"\x7fELF" if "sm" in arch else b"//")
            return f"{arch}\n{source}\0".encode()

        nvrtc.cached_code = as_text
        return self

    def _build(self, source, *options):
        output = self._folder / hashlib.sha256(source.encode()).hexdigest()
        if not output.exists():
            draft = output.with_suffix(f".{os.getpid()}")
            command = ["g++", "-shared", "-fPIC", "-w", *options, "-x", "c++", "-", "-o", draft]
            subprocess.run(command, input=source, text=True, check=True)
            draft.replace(output)
        return ctypes.CDLL(output)

    def _find(self, raw_name):
        name = raw_name.decode()
        if name in self._idle:
            return ctypes.cast(self._library.do_nothing, c_void_p).value
        method = getattr(self, name, None)
        if method is None:
            return None

        def serve(*args):
            self.calls.append((name, *args))
            if method.needs_context and self.current.contexts[-1:] != [PRIMARY]:
                return INVALID_CONTEXT
            if self._captured and self._spoils_the_capture(name, args):
                self._spoilers.append(name)
                return CAPTURE_UNSUPPORTED
            try:
                with self._running:
                    return self.failures.pop(name, None) or method(*args) or 0
            except Exception:
                traceback.print_exc()
                return UNKNOWN

        callback = ctypes.CFUNCTYPE(c_int, *method.signature)(serve)
        return ctypes.cast(self._callbacks.setdefault(name, callback), c_void_p).value

    def _owns(self, address, nbytes):
        ends = {start: start + size for start, (size, _) in self.blocks.copy().items()}
        return any(start <= address and address + nbytes <= end for start, end in ends.items())

    @entry(c_uint, needs_context=False)
    def cuInit(self, flags):
        assert flags == 0

    @entry(POINTER(c_int), needs_context=False)
    def cuDriverGetVersion(self, version):
        version[0] = 13000

    @entry(POINTER(c_int), needs_context=False)
    def cuDeviceGetCount(self, count):
        count[0] = 1

    @entry(POINTER(c_int), c_int, needs_context=False)
    def cuDeviceGet(self, device, ordinal):
        device[0] = ordinal

    @entry(c_void_p, c_int, c_int, needs_context=False)
    def cuDeviceGetName(self, name, _length, _device):
        ctypes.memmove(name, b"Simulated\0", 10)

    @entry(POINTER(c_size_t), c_int, needs_context=False)
    def cuDeviceTotalMem(self, nbytes, _device):
        nbytes[0] = MEMORY_BYTES

    @entry(POINTER(c_int), c_int, c_int, needs_context=False)
    def cuDeviceGetAttribute(self, value, attribute, _device):
        value[0] = self.attributes[attribute]

    @entry(NEW_HANDLE, c_int, needs_context=False)
    def cuDevicePrimaryCtxRetain(self, context, _device):
        context[0] = PRIMARY

    @entry(NEW_HANDLE, needs_context=False)
    def cuCtxGetCurrent(self, context):
        context[0] = self.current.contexts[-1] if self.current.contexts else 0

    @entry(HANDLE, needs_context=False)
    def cuCtxPushCurrent(self, context):
        self.current.contexts.append(context)

    @entry(NEW_HANDLE)
    def cuCtxPopCurrent(self, context):
        context[0] = self.current.contexts.pop()

    @entry(NEW_HANDLE, c_uint)
    def cuStreamCreate(self, handle, is_non_blocking):
        handle[0] = next(self._handles)
        if not is_non_blocking:
            self.streams.blocking.add(handle[0])

    @entry(HANDLE, POINTER(c_int))
    def cuStreamIsCapturing(self, stream, status):
        status[0] = stream in self._captured

    @entry(POINTER(c_int), needs_context=False)
    def cuThreadExchangeStreamCaptureMode(self, mode):
        mode[0], self.current.capture_mode = self.current.capture_mode, mode[0]

    @entry(NEW_HANDLE, c_uint)
    def cuEventCreate(self, handle, _flags):
        handle[0] = next(self._handles)

    @entry(HANDLE)
    def cuEventDestroy(self, event):
        self._events.pop(event, None)

    @entry(HANDLE, HANDLE)
    def cuEventRecord(self, event, stream):
        self.streams.add(stream, lambda: None)
        self._events[event] = self.streams.marks([stream])

    @entry(HANDLE, HANDLE)
    def cuCtxRecordEvent(self, context, event):
        assert context == PRIMARY
        self._events[event] = self.streams.marks(list(self.streams.waiting))

    @entry(HANDLE, HANDLE, c_uint)
    def cuStreamWaitEvent(self, stream, event, _flags):
        self.streams.add(stream, partial(self.streams.run_to, self._events[event]))

    @entry(HANDLE)
    def cuEventSynchronize(self, event):
        self.streams.run_to(self._events[event])

    @entry(HANDLE)
    def cuStreamSynchronize(self, stream):
        self.streams.run_to(self.streams.marks([stream]))

    @entry()
    def cuCtxSynchronize(self):
        self.streams.run_to(self.streams.marks(list(self.streams.waiting)))

    @entry(POINTER(c_float), HANDLE, HANDLE)
    def cuEventElapsedTime(self, milliseconds, before, after):
        milliseconds[0] = 250 * (after - before)

    @entry(NEW_HANDLE, c_size_t)
    def cuMemAlloc(self, address, nbytes):
        if not nbytes:
            return INVALID_VALUE
        if nbytes + sum(size for size, _ in self.blocks.copy().values()) > MEMORY_BYTES:
            return OUT_OF_MEMORY
        block = ctypes.create_string_buffer(b"\xa5" * (nbytes + 256))
        address[0] = ctypes.addressof(block) + -ctypes.addressof(block) % 256
        self.blocks[address[0]] = nbytes, block

    @entry(HANDLE)
    def cuMemFree(self, address):
        self.cuCtxSynchronize()
        del self.blocks[address]

    @entry(NEW_HANDLE, c_size_t, c_uint)
    def cuMemHostAlloc(self, address, nbytes, _flags):
        self._pinned.append(ctypes.create_string_buffer(b"\xa5" * nbytes))
        address[0] = ctypes.addressof(self._pinned[-1])

    @entry(HANDLE, c_void_p, c_size_t, HANDLE)
    def cuMemcpyHtoDAsync(self, target, source, nbytes, stream):
        assert self._owns(target, nbytes)
        self.streams.add(stream, partial(ctypes.memmove, target, source, nbytes))

    @entry(c_void_p, HANDLE, c_size_t, HANDLE)
    def cuMemcpyDtoHAsync(self, target, source, nbytes, stream):
        assert self._owns(source, nbytes)
        self.streams.add(stream, partial(ctypes.memmove, target, source, nbytes))

    @entry(HANDLE, HANDLE, c_size_t, HANDLE)
    def cuMemcpyDtoDAsync(self, target, source, nbytes, stream):
        assert self._owns(target, nbytes) and self._owns(source, nbytes)
        self.streams.add(stream, partial(ctypes.memmove, target, source, nbytes))

    @entry(NEW_HANDLE, c_char_p)
    def cuModuleLoadData(self, module, image):
        module[0] = next(self._handles)
        arch, _, self._modules[module[0]] = image.decode().partition("\n")
        self.loaded_for.add(arch)

    @entry(NEW_HANDLE, HANDLE, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        function[0] = next(self._handles)
        if "cuLaunchKernel" in self._idle:
            return
        source = self._modules[module]
        pointers = source.count("_base,")
        parameters = ", ".join(f"simulator::Parameter{{{at}}}" for at in range(pointers + 1))
        entry = _ENTRY.format(name=name.decode(), parameters=parameters, pointers=pointers)
        text = (HERE / "intrinsics.h").read_text() + nvrtc.PRELUDE + source + entry
        checks = "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error", "-ffp-contract=off"
        self._functions[function[0]] = library = self._build(text, *checks)
        library.launch.argtypes, library.launch.restype = (c_uint, c_uint, c_void_p), ctypes.c_bool

    @entry(HANDLE, *[c_uint] * 7, HANDLE, POINTER(c_void_p), c_void_p)
    def cuLaunchKernel(self, function, *rest):
        blocks, grid_y, grid_z, threads, block_y, block_z, shared, stream, given, extra = rest
        assert blocks and (grid_y, grid_z, block_y, block_z, shared, extra) == (1, 1, 1, 1, 0, None)
        library = self._functions[function]
        pointers, args_bytes = (c_int.in_dll(library, x).value for x in ("pointers", "args_bytes"))
        sizes = enumerate([8] * pointers + [args_bytes])
        copies = [ctypes.create_string_buffer(ctypes.string_at(given[at], n)) for at, n in sizes]

        def run():
            table = (c_void_p * len(copies))(*map(ctypes.addressof, copies))
            assert library.launch(blocks, threads, table), "its threads wait for each other"

        self.streams.add(stream, run)

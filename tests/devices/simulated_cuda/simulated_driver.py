"""A CUDA driver in Python, behind NVIDIA's real bindings, with the C signatures of cuda.h.

Device memory is host memory. A kernel is its CUDA source built by the host's compiler, with traps
for misaligned accesses and other undefined behaviour. Work runs at once; `calls` keeps its order.
"""

import ctypes
import itertools
import subprocess
import threading
import traceback
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

from lanewise.targets.cuda import nvrtc

HERE = Path(__file__).parent
MEMORY_BYTES = 64 << 20
PRIMARY = 0xC0
INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, LAUNCH_FAILED, UNKNOWN = 1, 2, 201, 719, 999
ATTRIBUTES = {5: 2**31 - 1, 75: 9, 76: 0}  # the widest grid, and compute capability 9.0
HANDLE, NEW_HANDLE = c_uint64, POINTER(c_uint64)

_ENTRY = """
static void each_thread() {{
    {name}({parameters});
    simulator::finished[threadIdx.x] = true;
}}
extern "C" bool launch(unsigned blocks, unsigned threads, void **parameters) {{
    return simulator::launch(each_thread, blocks, threads, parameters);
}}
"""


def entry(*signature, needs_context=True):
    def mark(method):
        method.signature, method.needs_context = signature, needs_context
        return method

    return mark


class _ContextStack(threading.local):
    def __init__(self):
        self.contexts = []


class Driver:
    def __init__(self, folder):
        self.calls, self.blocks, self.failures = [], {}, {}
        self.current = _ContextStack()
        self._folder, self._handles = folder, itertools.count(0x1000)
        self._sources, self._modules, self._functions, self._callbacks = {}, {}, {}, {}
        self._running = threading.Lock()

    def install(self):
        """Call before the bindings first look for a driver."""
        library = self._build("libcuda.so.1", HERE / "libcuda.cc", "-Wl,-soname,libcuda.so.1")
        self._finder = ctypes.CFUNCTYPE(c_void_p, c_char_p)(self._find)
        c_void_p.in_dll(library, "find_function").value = ctypes.cast(self._finder, c_void_p).value
        compile_kernel = nvrtc.compile_kernel

        def remembering(source, arch):
            cubin = compile_kernel(source, arch)
            self._sources[cubin.code] = source
            return cubin

        nvrtc.compile_kernel = remembering

    def _build(self, name, source, *options):
        output = self._folder / name
        subprocess.run(
            ["g++", "-shared", "-fPIC", "-w", *options, source, "-o", output], check=True
        )
        return ctypes.CDLL(output)

    def _find(self, raw_name):
        name = raw_name.decode()
        method = getattr(self, name, None)
        if method is None:
            return None

        def serve(*args):
            self.calls.append((name, *args))
            if method.needs_context and self.current.contexts[-1:] != [PRIMARY]:
                return INVALID_CONTEXT
            try:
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
        value[0] = ATTRIBUTES[attribute]

    @entry(NEW_HANDLE, c_int, needs_context=False)
    def cuDevicePrimaryCtxRetain(self, context, _device):
        context[0] = PRIMARY

    @entry(HANDLE, needs_context=False)
    def cuCtxPushCurrent(self, context):
        self.current.contexts.append(context)

    @entry(NEW_HANDLE)
    def cuCtxPopCurrent(self, context):
        context[0] = self.current.contexts.pop()

    @entry(NEW_HANDLE, c_uint)
    def cuStreamCreate(self, handle, _flags):
        handle[0] = next(self._handles)

    cuEventCreate = cuStreamCreate
    cuCtxSynchronize = entry()(lambda _self: 0)
    cuStreamSynchronize = cuEventSynchronize = cuEventDestroy = entry(HANDLE)(lambda *_: 0)
    cuEventRecord = entry(HANDLE, HANDLE)(lambda *_: 0)
    cuStreamWaitEvent = entry(HANDLE, HANDLE, c_uint)(lambda *_: 0)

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
        del self.blocks[address]

    @entry(HANDLE, c_void_p, c_size_t, HANDLE)
    def cuMemcpyHtoDAsync(self, target, source, nbytes, _stream):
        assert self._owns(target, nbytes)
        ctypes.memmove(target, source, nbytes)

    @entry(c_void_p, HANDLE, c_size_t, HANDLE)
    def cuMemcpyDtoHAsync(self, target, source, nbytes, _stream):
        assert self._owns(source, nbytes)
        ctypes.memmove(target, source, nbytes)

    @entry(HANDLE, HANDLE, c_size_t, HANDLE)
    def cuMemcpyDtoDAsync(self, target, source, nbytes, _stream):
        assert self._owns(target, nbytes) and self._owns(source, nbytes)
        ctypes.memmove(target, source, nbytes)

    @entry(NEW_HANDLE, c_void_p)
    def cuModuleLoadData(self, module, image):
        module[0] = next(self._handles)
        for cubin, source in self._sources.copy().items():
            # Each prefix is compared before a longer one is read, as the image has no length.
            ends = range(64, len(cubin) + 64, 64)
            if all(ctypes.string_at(image, len(cubin[:end])) == cubin[:end] for end in ends):
                self._modules[module[0]] = cubin, source
                return 0
        return INVALID_VALUE

    @entry(NEW_HANDLE, HANDLE, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        cubin, source = self._modules[module]
        assert b"\0" + name + b"\0" in cubin
        count = source.count("_base,") + 1
        parameters = ", ".join(f"simulator::Parameter{{{place}}}" for place in range(count))
        path = self._folder / f"{module}.cc"
        path.write_text(
            nvrtc.PRELUDE + source + _ENTRY.format(name=name.decode(), parameters=parameters)
        )
        checked = [
            "-fsanitize=undefined",
            "-fsanitize-undefined-trap-on-error",
            "-ffp-contract=off",
        ]
        library = self._build(f"{module}.so", path, "-include", HERE / "intrinsics.h", *checked)
        library.launch.argtypes, library.launch.restype = (c_uint, c_uint, c_void_p), ctypes.c_bool
        function[0] = next(self._handles)
        self._functions[function[0]] = library.launch

    @entry(HANDLE, *[c_uint] * 7, HANDLE, c_void_p, c_void_p)
    def cuLaunchKernel(self, function, *rest):
        blocks, grid_y, grid_z, threads, block_y, block_z, shared, _stream, parameters, extra = rest
        assert blocks and (grid_y, grid_z, block_y, block_z, shared, extra) == (1, 1, 1, 1, 0, None)
        with self._running:
            return 0 if self._functions[function](blocks, threads, parameters) else LAUNCH_FAILED

"""A pretend accelerator. Its memory is bytearrays, and its one kernel is a sum in plain Python.

A real back end calls its driver at the same places. Every other op falls back to the CPU.
"""

import itertools
import math

import lanewise as lw
from lanewise.backend import Backend, Context, Memory

CAPACITY = 1 << 30  # bytes in one block


class ToyContext(Context):
    def allocate(self, nbytes):
        if nbytes > CAPACITY:
            raise lw.OutOfMemoryError(f"{self.device} cannot allocate {nbytes:,} bytes")
        # No address is given, so the block is opaque and tensors are offsets into it.
        return Memory(bytearray(nbytes + -nbytes % 8))

    def copy_to_device(self, memory, offset, source):
        memory.handle[offset : offset + source.nbytes] = source.tobytes()

    def copy_to_host(self, target, memory, offset):
        target.data[:] = memory.handle[offset : offset + target.nbytes]

    def describe(self):
        return {"name": "a pretend accelerator"}


class ToyBackend(Backend):
    def device_count(self):
        return 1

    def create_context(self, device):
        return ToyContext(device)

    def register_kernels(self):
        lw.register_kernel("sum", backend="toy", dtypes=["float32", "float64"])(toy_sum)


def toy_sum(ctx, x, *, axis, keepdim, dtype, out):
    """`axis` is a sorted tuple, and `out` is dense and has the result's shape and dtype."""
    if out.dtype != x.dtype:  # `dtype=` casts first, which other kernels can do
        lw.sum(lw.cast(x, dtype), axis, dtype, keepdim, out=out)
        return
    source, target = (memoryview(each.memory.handle).cast(x.dtype.char) for each in (x, out))
    size = x.dtype.itemsize
    kept = [each for each in range(x.ndim) if each not in axis]
    summed = offsets(x, axis)
    for place, start in enumerate(offsets(x, kept), out.offset // size):
        terms = [source[(x.offset + start + step) // size] for step in summed]
        try:
            target[place] = math.fsum(terms)  # exact, so it keeps the accuracy promise
        except (ValueError, OverflowError):  # IEEE wants NaN or an infinity
            target[place] = sum(terms)


def offsets(x, axes):
    """The byte offset of each point along `axes`, in C order."""
    steps = ([i * x.strides[axis] for i in range(x.shape[axis])] for axis in axes)
    return [sum(point) for point in itertools.product(*steps)]

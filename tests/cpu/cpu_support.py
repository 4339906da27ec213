"""Arrays beside inaccessible pages, other processors, and fresh interpreters."""

import ctypes
import mmap
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from unittest import mock

import numpy as np

from lanewise.native.function import forget_plans
from lanewise.targets.cpu import backend

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def fenced(array, side):
    """A copy with the same strides whose first or last byte touches a page that faults."""
    low, high = np.lib.array_utils.byte_bounds(array)
    pages = -(-(high - low) // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), np.uint8)
    for fence in (0, mmap.PAGESIZE + pages):
        assert _mprotect(block.ctypes.data + fence, mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (pages - (high - low) if side == "end" else 0)
    copy = np.ndarray(
        array.shape, array.dtype, block, start + array.ctypes.data - low, array.strides
    )
    copy[...] = array
    return copy


@contextmanager
def compiling_for(host):
    forget_plans()
    try:
        with mock.patch.object(backend, "this_host", lambda: host):
            yield
    finally:
        forget_plans()


@contextmanager
def planned_for(host):
    """Yields a list that gains each launch as it is planned."""
    seen = []

    def recording(*arguments, plan=backend.plan):
        seen.extend(launches := plan(*arguments))
        return launches

    with compiling_for(host), mock.patch.object(backend, "plan", recording):
        yield seen


def python(source, *, wait=True, **settings):
    """Run `source` after importing NumPy and lanewise. Returns what it prints."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c"]
    # A shell's background job inherits an order to ignore Ctrl-C.
    start = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command.append(start + "import numpy as np, lanewise as lw\n" + textwrap.dedent(source))
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    process = subprocess.Popen(command, env=environment, text=True, stdout=-1, stderr=-1)
    return output_of(process) if wait else process


def output_of(process):
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()

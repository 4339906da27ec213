"""PyTorch's OpenMP threads. They spin after each of its ops, so our own would have to fight them
for the cores. Our chunks run on them instead, with the same bits."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from functools import cache
from pathlib import Path

import torch

from lanewise.core.operating_system import at_fork

_FORKED_WITHOUT_EXEC = 0x40  # among the flags of a Linux process


@cache
def _functions() -> ctypes.Array[ctypes.c_void_p] | None:
    """A forked process has OpenMP's records but not its threads, and would wait for ever."""
    with contextlib.suppress(AttributeError, OSError):  # a build without OpenMP, or no /proc
        if sys.platform == "linux":
            flags = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[6])
            library = ctypes.CDLL(torch._C.__file__)  # whose dependencies are searched too
            found = library.GOMP_parallel, library.omp_get_thread_num
            if flags and not flags & _FORKED_WITHOUT_EXEC:  # some sandboxes give no flags
                return (ctypes.c_void_p * 2)(*(ctypes.cast(x, ctypes.c_void_p) for x in found))
    return None


at_fork(after_in_child=_functions.cache_clear)


def team() -> int:
    """As `NativePlan.team`."""
    functions = _functions()
    return ctypes.addressof(functions) if functions and torch.get_num_threads() > 1 else 0

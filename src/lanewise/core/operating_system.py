"""All that differs between Linux, macOS and Windows."""

from __future__ import annotations

import contextlib
import ctypes
import math
import mmap
import os
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

if sys.platform == "win32":
    #: llvmlite has no JITLink here, and the older linker may put code and constants far apart.
    HAS_JIT_LINK = False
    YIELD_THREAD = "SwitchToThread"
    CUDA_DRIVER = "nvcuda.dll"
    #: LLVM calls these of its own accord.
    COMPILER_SUPPORT: tuple[str, ...] = ("__chkstk",)

    _MATHEMATICS = ctypes.CDLL("ucrtbase")

    def library_with(name: str) -> ctypes.CDLL:
        return ctypes.pythonapi if name.startswith(("Py", "_Py")) else ctypes.windll.kernel32

    def at_fork(**_hooks: Callable[[], object]) -> None:
        """There is no fork."""

    def is_private(_status: os.stat_result) -> bool:
        """Access lists decide, and the default cache folder inherits the user's own."""
        return True

    def map_memory(nbytes: int) -> mmap.mmap:
        return mmap.mmap(-1, nbytes)

else:
    HAS_JIT_LINK = True
    YIELD_THREAD = "sched_yield"
    CUDA_DRIVER = "libcuda.so.1"
    COMPILER_SUPPORT: tuple[str, ...] = ()

    _MATHEMATICS = ctypes.CDLL(math.__file__ if hasattr(math, "__file__") else None)

    def library_with(name: str) -> ctypes.CDLL:
        """For a function of Python's or of the system's."""
        return ctypes.pythonapi

    def at_fork(**hooks: Callable[[], object]) -> None:
        os.register_at_fork(**hooks)

    def is_private(status: os.stat_result) -> bool:
        """Whether this user alone can write to a file or folder."""
        return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)

    def map_memory(nbytes: int) -> mmap.mmap:
        # Private, or a forked child would write into its parent's results.
        mapping = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):  # huge pages are Linux's
            mapping.madvise(mmap.MADV_HUGEPAGE)
        return mapping


#: What `madvise` takes to give huge pages, on the system that has them.
HUGE_PAGES: int | None = getattr(mmap, "MADV_HUGEPAGE", None)


def math_function(name: str) -> int:
    """Its address, in the C library that `math` calls."""
    return ctypes.cast(_MATHEMATICS[name], ctypes.c_void_p).value or 0


def cache_sizes() -> Iterator[int]:
    """The bytes in each of the processor's caches. Only Linux tells."""
    for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        with contextlib.suppress(OSError, ValueError):
            yield int(path.read_text().strip().removesuffix("K")) << 10


def available_cpus(root: Path = Path("/")) -> int:
    """The CPUs that affinity and the cgroup quotas allow."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min([allowed or 1, *map(math.ceil, _quotas(root))]))


def _quotas(root: Path) -> Iterator[float]:
    """The quota of this process's cgroup and of each one above it, in CPUs."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = Path(group.lstrip("/"))
        mounts = {controllers, "cpu"} if controllers else {""}
        for mount in mounts:
            for level in (own, *own.parents):
                folder = root / "sys/fs/cgroup" / mount / level
                with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                    text = " ".join((folder / name).read_text() for name in files)
                    quota, period = map(int, text.split())
                    if quota > 0 and period > 0:
                        yield quota / period

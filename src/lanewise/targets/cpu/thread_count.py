"""How many threads CPU kernels may use. It never changes a result."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import as_int

MAX_THREADS = 256

_count: int | None = None
on_change: list[Callable[[int], None]] = []


def get_num_threads() -> int:
    """The most threads that one CPU kernel uses, the caller's included."""
    global _count
    if _count is None:
        _count = min(_from_environment() or available_cpus(), MAX_THREADS)
    return _count


def set_num_threads(n: int) -> None:
    """Let CPU kernels use up to `n` threads. Results do not depend on it."""
    global _count
    count = as_int(n, "set_num_threads: n")
    if count < 1:
        raise InvalidArgumentError(f"set_num_threads: n is {count}; it must be at least 1")
    _count = min(count, MAX_THREADS)
    for listener in on_change:
        listener(_count)


def _from_environment() -> int | None:
    for name in ("LANEWISE_NUM_THREADS", "OMP_NUM_THREADS"):
        text = os.environ.get(name, "").strip()
        if text:
            first = text.partition(",")[0] if name.startswith("OMP") else text  # nested levels
            if not (first.isdecimal() and int(first) > 0):
                raise InvalidArgumentError(f"{name} is {text!r}; it must be a positive integer")
            return int(first)
    return None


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
        for mount in {controllers, "cpu"} if controllers else {""}:
            for level in (own, *own.parents):
                folder = root / "sys/fs/cgroup" / mount / level
                with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                    text = " ".join((folder / name).read_text() for name in files)
                    quota, period = map(int, text.split())
                    if quota > 0 and period > 0:
                        yield quota / period

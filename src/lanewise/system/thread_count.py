"""How many threads CPU kernels may use. It never changes a result."""

from __future__ import annotations

import os
import sys
from contextvars import ContextVar
from functools import cache

from lanewise.core.errors import InvalidArgumentError
from lanewise.core.operating_system import available_cpus
from lanewise.core.shapes import as_int

MAX_THREADS = 256

#: While it is true, kernels use no other thread. For callers that fill the cores themselves.
ALONE = ContextVar("lanewise_alone", default=False)

_chosen: dict[bool, int] = {}  # by whether the choice was made in a DataLoader's worker


def get_num_threads() -> int:
    """The most threads that one CPU kernel uses, the caller's included."""
    in_worker = _in_loader_worker()
    return _chosen.get(in_worker) or _default(in_worker)


def set_num_threads(n: int) -> None:
    """Let CPU kernels use up to `n` threads. Results do not depend on it."""
    count = as_int(n, "set_num_threads: n")
    if count < 1:
        raise InvalidArgumentError(f"set_num_threads: n is {count}; it must be at least 1")
    _chosen[_in_loader_worker()] = min(count, MAX_THREADS)


def threads_for_this_call() -> int:
    """Native code asks before each call that is long enough to share."""
    return 1 if ALONE.get() else get_num_threads()


def _in_loader_worker() -> bool:
    ask = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return ask is not None and ask() is not None


@cache
def _default(in_worker: bool) -> int:
    count = _from_environment("LANEWISE_NUM_THREADS")
    if in_worker:  # of which there is about one for each core
        return min(count or 1, MAX_THREADS)
    return min(count or _from_environment("OMP_NUM_THREADS") or available_cpus(), MAX_THREADS)


def _from_environment(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    first = text.partition(",")[0] if name.startswith("OMP") else text  # nested levels
    if not (first.isdecimal() and int(first) > 0):
        raise InvalidArgumentError(f"{name} is {text!r}; it must be a positive integer")
    return int(first)

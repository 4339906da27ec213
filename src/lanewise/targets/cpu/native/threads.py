"""The Python side of the thread pool: its memory, its settings, and what happens at a fork."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from lanewise.core.locks import SETUP_LOCK
from lanewise.targets.cpu import thread_count
from lanewise.targets.cpu.native.pool import ALONE_KEY, LIMIT, POOL_BYTES, STARTED


def _python_call(name: str, *args: int) -> int:
    """A function of Python's C interface that takes and gives addresses."""
    signature: Any = ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * len(args))
    return signature((name, ctypes.pythonapi))(*args) or 0


def _word(address: int) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(address)


@cache
def _create_pool() -> int:
    limit = thread_count.get_num_threads()
    block = _python_call("PyMem_RawCalloc", 1, POOL_BYTES + 128)  # never freed: workers outlive us
    pool = block + -block % 128
    key = _python_call("PyThread_tss_alloc")
    _python_call("PyThread_tss_create", key)
    _word(pool + ALONE_KEY).value = key

    def set_limit(count: int) -> None:
        _word(pool + LIMIT).value = count

    def forget_workers() -> None:
        ctypes.memset(pool + STARTED, 0, POOL_BYTES - STARTED)

    set_limit(limit)
    thread_count.on_change.append(set_limit)
    os.register_at_fork(after_in_child=forget_workers)
    return pool


def pool_address() -> int:
    with SETUP_LOCK:
        return _create_pool()


@contextmanager
def on_this_thread_only() -> Iterator[None]:
    """Kernels called inside use no other thread, for callers that fill the cores themselves."""
    key = _word(pool_address() + ALONE_KEY).value
    before = _python_call("PyThread_tss_get", key)
    _python_call("PyThread_tss_set", key, 1)
    try:
        yield
    finally:
        _python_call("PyThread_tss_set", key, before)

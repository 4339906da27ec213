"""Ways to time a call."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

import lanewise as lw
from lanewise.jit.host import last_cache_bytes
from lanewise.system.host_memory import Array

Call = Callable[[], object]
Clock = Callable[[Call], float]  # the seconds that one call takes, its device work included
Timer = Callable[[Call, Clock, float], float]  # the last argument is the seconds it may spend

_BATCH_SECONDS = 1e-3  # short calls are timed in batches, beside which reading a clock is free
_MOST_BALLAST = 512 << 20  # bytes
_SETTLE_SECONDS = 0.1
_IDLE_SECONDS = 1.0
_SPIN = "import os\nparent = os.getppid()\nprint(flush=True)\nwhile os.getppid() == parent: pass"


def host_clock(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def from_memory(clock: Clock) -> Clock:
    """The same clock, with the caches emptied before each reading."""

    def read(call: Call) -> float:
        parts = _ballast()
        with ThreadPoolExecutor(len(parts)) as pool:  # cores need not share their last cache
            list(pool.map(np.max, parts))
        return clock(call)

    return read


@cache
def _ballast() -> list[Array]:
    threads = lw.get_num_threads()
    nbytes = min(2 * threads * last_cache_bytes(), _MOST_BALLAST)
    return np.array_split(np.ones(nbytes // 8, np.int64), threads)


def median_seconds(call: Call, clock: Clock, budget: float) -> float:
    """The median time of a call that has run before. One that outlasts the budget is timed once."""
    once = clock(call)
    if once > max(budget, 0.1):
        return once
    repeats = range(max(1, int(_BATCH_SECONDS / max(once, 1e-7))))

    def batch() -> None:
        for _ in repeats:
            call()

    samples: list[float] = []
    deadline = time.perf_counter() + budget
    while len(samples) < 3 or time.perf_counter() < deadline:
        samples.append(clock(batch) / len(repeats))
    return statistics.median(samples)


def warmed_up(call: Call, clock: Clock, budget: float, calls: int = 200) -> float:
    """For calls that vary, and so need more than one kernel."""
    for _ in range(calls):
        call()
    return median_seconds(call, clock, budget)


def on_one_thread(call: Call, clock: Clock, budget: float) -> float:
    threads = lw.get_num_threads()
    lw.set_num_threads(1)
    try:
        return median_seconds(call, clock, budget)
    finally:
        lw.set_num_threads(threads)


def with_a_busy_core(call: Call, clock: Clock, budget: float) -> float:
    with subprocess.Popen([sys.executable, "-c", _SPIN], stdout=subprocess.PIPE) as spinner:
        try:
            assert spinner.stdout is not None
            spinner.stdout.readline()
            return median_seconds(call, clock, budget)
        finally:
            spinner.kill()


def idle_cpu_seconds(call: Call, clock: Clock, budget: float) -> float:
    """The CPU time that all threads use in a second of rest, shortly after a call."""
    clock(call)
    time.sleep(_SETTLE_SECONDS)
    start = time.process_time()
    time.sleep(_IDLE_SECONDS)
    return time.process_time() - start

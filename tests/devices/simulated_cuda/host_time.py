"""Prints what a repeated call costs on the host, on a driver that does nothing."""

import tempfile
import timeit
from itertools import cycle
from pathlib import Path

import numpy as np
from simulated_driver import PRIMARY, Driver

import lanewise as lw

IDLE = (
    *("cuCtxGetCurrent", "cuLaunchKernel", "cuEventRecord", "cuEventSynchronize"),
    *("cuCtxPushCurrent", "cuCtxPopCurrent"),
)
TURN = 400  # calls
CALLS = (
    "lw.increment(counter)",
    "lw.add(x, x, out=y)",
    "lw.multiply(x, 2.5)",
    "lw.add(x, x)",
    "lw.sum(x, 1)",
    "lw.sum(x)",
    "lw.sum(next(shapes), 1)",
    "lw.scatter(x, index, updates)",
    "lw.scatter(x, index, updates, False)",
    "lw.segment_reduce(updates, few, 10)",
)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        driver = Driver(Path(folder), IDLE).install()
        driver.current.contexts.append(PRIMARY)
        x, y, updates = (lw.asarray(np.ones((n, 16), "f4"), device="cuda") for n in (70_000,) * 3)
        index, few = (lw.asarray(np.arange(70_000) % n, device="cuda") for n in (70_000, 10))
        counter, shapes = lw.asarray([0], device="cuda"), cycle(x[:n] for n in range(9000, 13_000))
        timers = [timeit.Timer(call, globals=globals()) for call in CALLS]
        # Short turns, so that a busy spell of the machine spoils no call's best.
        rounds = [[timer.timeit(TURN) for timer in timers] for _ in range(200)]
        for call, seconds in zip(CALLS, np.min(rounds, 0), strict=True):
            print(f"{seconds / TURN * 1e6:5.1f} us  {call}")

"""A process that serves one library, and the measurements that are made inside it."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import lanewise as lw
from lanewise.cli.bench import libraries, tiers
from lanewise.cli.bench.case import NO_DIGIT_RIGHT, Benchmark
from lanewise.cli.bench.results import OURS
from lanewise.cli.bench.timers import Call, from_memory
from lanewise.core.device import CPU, Device
from lanewise.targets.contexts import context_of

Result = TypeVar("Result")


class WrongResult(Exception):
    """lanewise disagrees with the oracle."""


class Worker:
    """Runs functions in a fresh process, and starts another if that one dies."""

    def __init__(self, **environment: str) -> None:
        self._environment = environment
        self._pool = self._start()

    def _start(self) -> ProcessPoolExecutor:
        spawn = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(1, spawn, _prepare, (self._environment,))

    def call(self, function: Callable[..., Result], *args: object) -> Result:
        try:
            return self._pool.submit(function, *args).result()
        except BrokenProcessPool:
            self._pool = self._start()
            raise ChildProcessError("its process died") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)


def _prepare(environment: dict[str, str]) -> None:
    os.environ.update(environment)
    # Frameworks chatter as they load, which would spoil the JSON and the progress bar.
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A pool's process would otherwise wait for ever once its parent is killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class Measurement(NamedTuple):
    seconds: float
    error_ulps: float | None = None
    traffic: tuple[int, int] | None = None
    peak_bytes: int | None = None


def version(library: str, device: Device) -> str:
    return libraries.load(library, device).version()


def hardware(device: Device) -> dict[str, str]:
    return dict(context_of(device).describe())


def measure(
    name: str, device: Device, tier: str, case_name: str, budget: float, check: bool
) -> Measurement:
    """Check a case's result and then time it. A peer is timed however wrong it is."""
    library, case = libraries.load(name, device), tiers.find(tier, case_name)
    arrays = case.draw()
    expected = case.expected(arrays) if check else None
    with lw.fallback(False):
        call = libraries.call_of(name, device, case, arrays)
        result = library.to_numpy(call())
        error = None if expected is None else case.error_ulps(result, expected)
        if name == OURS and error is not None:
            require_right(case, error)
        traffic = sum(operand.nbytes for operand in case.operands), result.nbytes
        del result, expected
        clock = from_memory(library.clock) if case.streams and device == CPU else library.clock
        return Measurement(
            peak_bytes=_peak_bytes(call) if tier == "scaling" else None,
            seconds=case.timer(call, clock, budget),
            error_ulps=error,
            traffic=traffic if case.streams else None,
        )


def require_right(case: Benchmark, error: float) -> None:
    if error > case.allowed_ulps:
        is_close = error < NO_DIGIT_RIGHT
        raise WrongResult(f"off by {error:.3g} ulps" if is_close else "it differs from NumPy's")


def _peak_bytes(call: Call) -> int | None:
    """What a call adds to the resident memory at its height. Only Linux tells."""

    def high_water() -> int:
        status = Path("/proc/self/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])

    lw.empty_cache()
    with contextlib.suppress(OSError, IndexError):
        Path("/proc/self/clear_refs").write_text("5")  # lowers the mark to the present size
        before = high_water()
        call()
        return max(0, high_water() - before)
    return None

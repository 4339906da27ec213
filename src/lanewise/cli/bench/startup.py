"""The startup tier, whose every figure needs a process that has not done the work before."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from lanewise.cli.bench import libraries, tiers, worker
from lanewise.cli.bench.case import Benchmark, Input, M
from lanewise.cli.bench.results import OURS
from lanewise.core.device import CPU

_TIME_IMPORT = "from time import perf_counter as now; t = now(); import {}; print(now() - t)"
# Loads the compiler and starts the threads, with a kernel that no case uses.
_WARM_UP = Benchmark(
    "warm-up",
    (Input((4 * M,), "int16"),),
    dict.fromkeys([OURS, "jax"], lambda library, x: library.negative(x)),
)


def measure(cases: list[Benchmark], library: str) -> Iterator[tuple[str, str | None, float]]:
    """Each figure's name, its baseline's name, and its seconds."""
    if tiers.IMPORT in cases and library != "jax":
        yield "import", None, _import_seconds(library)
    names = [case.name for case in cases if case is not tiers.IMPORT]
    if library == "numpy" or not names:
        return
    with tempfile.TemporaryDirectory() as cache:
        for name, seconds in _in_new_process(library, names, cache):
            yield f"first {name}", None, seconds
        if library == OURS:
            for name, seconds in _in_new_process(library, names, cache):
                yield f"first {name}, from disk", f"first {name}", seconds


def _in_new_process(library: str, names: list[str], cache: str) -> Iterator[tuple[str, float]]:
    with worker.Worker(LANEWISE_CACHE_DIR=cache) as process:
        return zip(names, process.call(_first_calls, library, names), strict=True)


def _import_seconds(package: str) -> float:
    """From bytecode, as an installed package has it; the first of these runs writes that."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {**os.environ, "PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-c", _TIME_IMPORT.format(package)]
        return min(float(subprocess.check_output(command, env=settings)) for _ in range(3))


def _first_calls(name: str, case_names: list[str]) -> list[float]:
    library = libraries.load(name, CPU)
    library.bind(_WARM_UP, name, _WARM_UP.draw())()
    times = []
    for case in (tiers.find("startup", each) for each in case_names):
        arrays = case.draw()
        call = library.bind(case, name, arrays)
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        if name == OURS:
            worker.require_right(
                case, case.error_ulps(library.to_numpy(result), case.expected(arrays))
            )
    return times

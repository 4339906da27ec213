"""`exact=True` against the default, on ordinary data and on data that needs the careful pass."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

import numpy as np

from lanewise.cli.bench import calls
from lanewise.cli.bench.case import Benchmark, Input, M, Step
from lanewise.cli.bench.labels import group_sums
from lanewise.system.host_memory import Array


def _ordinary(x: Array) -> Array:
    """Of both signs, with every bit in use."""
    return (x - 0.4) / 3


def _twice(x: Array) -> Array:
    half = x[: len(x) // 2 - 1]
    return np.concatenate([half, half, x[2 * len(half) :]])


def _cancelling(x: Array) -> Array:
    """Huge values of many sizes, and then their negatives, hide the few that are left."""
    half = len(x) // 2 - 1
    huge = np.exp2(x[:half] * (np.finfo(x.dtype).maxexp - 32))
    return np.concatenate([huge, -huge, x[2 * half :]])


def _by_xsum(xsum: ModuleType, x: Array) -> float:
    accumulator = xsum.xsum_large_accumulator()
    xsum.xsum_add(accumulator, x.astype(np.float64, copy=False))
    return float(xsum.xsum_round(accumulator))


def _in_two_parts(add_up: Step) -> Step:
    """NumPy's own float64 sums err by too much. The leading bits of ours add up exactly."""

    def step(np: ModuleType, x: Array, *labels: Array) -> object:
        leading = np.round(x * M) / M
        return np.add(add_up(np, leading, *labels), add_up(np, x - leading, *labels))

    return step


def _pair(default: Benchmark, exact: Step, **peers: Step) -> Iterator[Benchmark]:
    oracle = _in_two_parts(default.steps["numpy"])
    yield replace(default, steps={"lanewise": default.steps["lanewise"], "numpy": oracle})
    steps = {"lanewise": exact, "numpy": oracle, **peers}
    yield replace(default, name=f"{default.name}, exact", steps=steps, baseline=default.name)


def _cancelled(exact: Benchmark) -> Benchmark:
    """Each value and its negative have the same label."""
    values, *labels = exact.operands
    oracle = exact.steps["numpy"]
    return replace(
        exact,
        name=f"{exact.name}, cancelling",
        operands=(replace(values, edit=_cancelling), *(replace(x, edit=_twice) for x in labels)),
        steps={
            **exact.steps,
            "numpy": lambda np, *xs: oracle(np, *(x[len(x) // 2 * 2 - 2 :] for x in xs)),
        },
    )


def _cases(dtype: str) -> Iterator[Benchmark]:
    rows = 8192 * 4 // np.dtype(dtype).itemsize
    line = Input((rows * 4096,), dtype, edit=_ordinary)
    peers = {"fsum": lambda math, x: math.fsum(memoryview(x)), "xsum": _by_xsum}
    default, exact = _pair(calls.total(line), lambda lw, x: lw.sum(x, exact=True), **peers)
    yield from (default, exact, _cancelled(exact))
    for shape in (rows, 4096), (rows * 64, 64), (rows * 1024, 4):
        for axis in 0, 1:
            total = calls.total(replace(line, shape=shape), axis, floor=shape[axis] ** 0.5)
            yield from _pair(total, lambda lw, x, axis=axis: lw.sum(x, axis, exact=True))
    for values, groups in ((8 * M,), 100), ((8 * M,), 100_000), ((250_000, 64), 25_000):
        sums = group_sums(replace(line, shape=values), groups, floor=(values[0] / groups) ** 0.5)
        default, exact = _pair(
            replace(sums, name=f"{dtype} {sums.name}", rounded=dtype, allowed_ulps=45),
            lambda lw, x, labels, size=groups: lw.segment_reduce(x, labels, size, exact=True),
        )
        yield from (default, exact, _cancelled(exact))


EXACT_CASES = [*_cases("float32"), *_cases("float64")]

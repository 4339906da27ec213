"""Time and peak memory of each call that `accelerate` translates, over NumPy's, on awkward data.

`python scripts/sweep.py [TEXT]` prints the cases that cost the most, and fails if one is over a
limit. TEXT picks the cases whose source holds it. It needs glibc, for the peak of resident memory.
"""

import ctypes
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import numpy as np

import lanewise as lw
from lanewise.translation.table import TABLE, Cost

N = 1 << 22
MOST_TIME, MOST_MEMORY = 1.3, 2.0
#: A look at the values costs this much however little NumPy does, and memory comes in huge pages.
SPARE_SECONDS, SPARE_BYTES = 150e-6, 8 << 20

RNG = np.random.default_rng(0)
SHARES = 0, 0.001, 0.03, 0.1, 0.5, 1
OPERANDS: dict[str, Callable[[], np.ndarray]] = {
    "x": lambda: RNG.random(N),
    "y": lambda: RNG.random(N) + 1,
    "x4": lambda: RNG.random(N, np.float32),
    "x2": lambda: RNG.random(N).astype(np.float16),
    "out": lambda: np.ones(N),
    "n": lambda: RNG.integers(1, 60, N),
    "n1": lambda: RNG.integers(1, 8, N, np.uint8),
    "n2": lambda: RNG.integers(1, 9999, N, np.int16),
    "ordered": lambda: np.sort(RNG.random(N)),
    "flat": lambda: np.ones(N),
    "gappy": lambda: np.where(RNG.random(N) < 0.9, np.nan, RNG.random(N)),
    "nan_first": lambda: np.append(np.nan, RNG.random(N - 1)),
    "table": lambda: RNG.random(1000),
    "few": lambda: RNG.integers(0, N, 50),
    "some": lambda: RNG.integers(0, N, N // 30),
    "many": lambda: RNG.integers(0, N, N),
    "ramp": lambda: np.arange(N),
    **{f"m{at}": lambda share=share: RNG.random(N) < share for at, share in enumerate(SHARES)},
    "block": lambda: np.arange(N) < N // 8,
}
MASKS = [*(f"m{at}" for at in range(len(SHARES))), "block"]
SQUARE = "{}.reshape(2048, -1)"
STATISTICS = """sum prod mean var std min max ptp median argmin argmax any all count_nonzero cumsum
cumprod nansum nanprod nanmean nanvar nanstd nanmin nanmax nanmedian nancumsum nancumprod sort"""
MASKED = """x[{m}]; x[{m}].sum(); np.cos(np.sin(x[{m}]) * 2); x[{m}] + y[{m}]; out[{m}] = 0
out[{m}] = np.exp(x[{m}]); out[{m}] += 1; np.copyto(out, x, where={m}); np.where({m}, x, y)
np.add(x, y, out=out, where={m}); np.sqrt(x, out=out, where={m}); x.sum(where={m})
x.max(where={m}, initial=0); np.select([{m}], [x]); n1[{m}]; n1[{m}] = 1"""
OTHERS = """np.percentile(x, 90); np.quantile(ordered, [0.1, 0.5]); np.nanpercentile(gappy, 5)
np.nanquantile(x, 0.3); np.linalg.norm(x); np.linalg.norm(x4); np.average(x, weights=y)
np.allclose(x, y); np.isclose(x, y); np.isposinf(x); np.isneginf(x); np.nan_to_num(x)
np.clip(x, 0.1, 0.9); np.round(x, 2); np.polyval(table[:8], x); x.astype('f4'); x.copy()
np.array(x); np.ascontiguousarray(x[::2]); np.copyto(out, x); out[:] = 1; out.fill(0)
np.zeros(N); np.ones(N); np.empty(N); np.full(N, 2.0); np.zeros_like(x); z = np.zeros(N)[5]
np.concatenate([x, y]); np.stack([x, y]); np.hstack([x, y]); np.vstack([x, y]); np.dstack([x, y])
np.column_stack([x, y]); np.append(x, 1.0); np.roll(x, 5); np.diff(x); np.pad(x, 3); x.repeat(2)
np.tile(x, 2); np.outer(table, table); x.reshape(2048, -1).T.ravel(); x.flatten()
np.concatenate([x, y])[:9].copy(); (x + y)[few]; np.cumsum(x)[-1]; x.reshape(2048, -1) @ y[:2048]
x[few]; x[some]; x[many]; x[ramp]; table[n]; x.take(some); np.take_along_axis(x, many, 0)
np.searchsorted(ordered, table); np.searchsorted(ordered, ordered); ordered[::4096].searchsorted(x)
np.searchsorted(ordered[::4096], ordered); out[x < 0.001] = 0; np.sin(x[x < 0.001])
x[x < 0.001].sum(); (x < 2).argmax(); (x < 2).any(); np.add.reduce(x); np.maximum.accumulate(x)
np.logical_or.reduce(m5); np.logical_and.reduce(m0); np.fmax.reduce(x); np.add.accumulate(n)"""


def sources() -> Iterator[str]:
    for ufunc in (each for each, call in TABLE.items() if call.cost is Cost.ELEMENTWISE):
        if type(ufunc) is np.ufunc:
            takes_floats = any(each.startswith("d") for each in ufunc.types)
            for pair in [("x", "y"), ("x4", "1.5")] if takes_floats else [("n", "n"), ("n1", "3")]:
                yield f"np.{ufunc.__name__}({', '.join(pair[: ufunc.nin])})"
    for name in STATISTICS.split():
        for operand in "x", "x4", "n1", "ordered", "flat", "gappy", "nan_first", "m0", "m5":
            if operand[0] != "m" or name not in ("ptp", "median", "nanmedian"):
                yield f"np.{name}({operand})"
        for operand in ("x", "m0", "m5") if name in ("any", "all", "argmax") else "x":
            yield from (f"np.{name}({SQUARE.format(operand)}, {axis})" for axis in (0, 1))
    for operand in "x", "n", "n1", "n2", "ordered", "ordered[::-1]", "flat", "m4":
        yield from (f"np.{name}({operand}, kind='stable')" for name in ("sort", "argsort"))
    for name in "add", "maximum":
        for target, index in ("out", "few"), ("out", "some"), ("out", "many"), ("out[:99]", "n"):
            yield f"np.{name}.at({target}, {index}, 1.0)"
        yield f"np.{name}.at(out, ramp, x)"
    for source in re.split("[;\n] ?", MASKED):
        yield from (source.format(m=mask) for mask in MASKS)
    yield from re.split("[;\n] ?", OTHERS)


@cache
def operand(name: str) -> np.ndarray:
    return OPERANDS[name]()


def resident(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) << 10


def peak_of(call: Callable[[], object]) -> int:
    lw.empty_cache()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    before = resident("VmRSS")
    call()
    return resident("VmHWM") - before


def measured(source: str) -> tuple[list[float], list[int]]:
    """The seconds and the bytes of NumPy, and then ours."""
    names = sorted(OPERANDS.keys() & set(re.findall(r"\w+", source)))
    body = source if re.search(r" \+?= ", source) else f"return {source}"
    exec(f"def function({', '.join(names)}): {body}", made := {"np": np, "N": N})
    functions = made["function"], lw.accelerate(made["function"])
    calls = [lambda each=each: each(*map(operand, names)) for each in functions]
    calls[1]()
    peaks, times = [peak_of(call) for call in calls], [np.inf, np.inf]
    for turn in range(15):
        for number, call in enumerate(calls):
            start = time.perf_counter()
            call()
            times[number] = min(times[number], time.perf_counter() - start)
        if turn >= 2 and times[1] < times[0]:
            break
    return times, peaks


def main(text: str = "") -> int:
    warnings.simplefilter("ignore")
    ratios, failures = [], 0
    for source in (each for each in sources() if text in each):
        (theirs, ours), (their_peak, our_peak) = measured(source)
        ratios.append(theirs / ours)
        is_over = (
            ours > MOST_TIME * theirs + SPARE_SECONDS
            or our_peak > MOST_MEMORY * their_peak + SPARE_BYTES
        )
        failures += is_over
        if text or ours > theirs + SPARE_SECONDS or is_over:
            print(
                f"{source:58} {ours * 1e3:8.2f} ms for {theirs * 1e3:8.2f}, "
                f"{our_peak >> 20:4} MiB for {their_peak >> 20:4}{'  OVER' if is_over else ''}",
                flush=True,
            )
    gain = np.exp(np.mean(np.log(ratios)))
    print(f"{len(ratios)} cases, {failures} over a limit; {gain:.2f} times NumPy's speed (geomean)")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

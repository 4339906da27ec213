"""What a benchmark case is: seeded operands, each library's way to do the work, and an oracle."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, cycle
from typing import Any

import numpy as np

from lanewise.cli.bench.timers import Call, Timer, median_seconds
from lanewise.core.dtypes import as_dtype
from lanewise.core.shapes import Shape
from lanewise.system.host_memory import Array

M = 1 << 20
NO_DIGIT_RIGHT = 1e9  # ulps; it stands for an infinite error, which JSON cannot hold
_PERIOD = 1_048_573  # values repeat after this prime, since drawing them all outlasts the timing
_SPOT_STEP = 97

Step = Callable[..., object]  # takes a library's module, then the operands


def _uniform(rng: np.random.Generator, count: int, groups: int) -> Array:
    return rng.integers(0, groups, count)


LABELS: dict[str, Callable[[np.random.Generator, int, int], Array]] = {
    "uniform": _uniform,
    "sorted": lambda rng, count, groups: np.sort(_uniform(rng, count, groups)),
    # Zipf's law: a label's share falls as the inverse of its rank.
    "skewed": lambda rng, count, groups: (groups ** rng.random(count)).astype(np.int64) - 1,
    "all-equal": lambda rng, count, groups: np.full(count, groups // 2),
    "unique": lambda rng, count, groups: rng.permutation(groups)[:count],
    "balanced": lambda rng, count, groups: rng.permutation(count) % groups,
}


@lru_cache(maxsize=2)  # neighbouring cases often take the same values in another shape
def _values(count: int, dtype: str, high: float | None, seed: int) -> Array:
    element = as_dtype(dtype)
    limit = high or (1 if element.is_float else min(100, element.max + 1))
    block = np.random.default_rng(seed).random(min(count, _PERIOD), np.float32) * limit
    return np.resize((block if element.is_float else block // 1).astype(element.numpy), count)


@dataclass(frozen=True)
class Input:
    """Random values in [0, `high`), or with `labels`, an index into `high` groups."""

    shape: Shape
    dtype: str = "float32"
    high: float | None = None
    labels: str | None = None
    #: Turns the dense array into the operand.
    edit: Callable[[Array], Array] = np.asarray
    #: lanewise gets this index as a plan, made before the timing.
    planned: bool = False

    @property
    def nbytes(self) -> int:
        """Before `edit`: a slice with a small step still touches every cache line."""
        return math.prod(self.shape) * as_dtype(self.dtype).size

    @property
    def extents(self) -> str:
        """Such as 8192x4096, for a case's name."""
        return "x".join(map(str, self.shape))

    def draw(self, seed: int) -> Array:
        count = math.prod(self.shape)
        if self.labels:
            rng = np.random.default_rng(seed)
            flat = LABELS[self.labels](rng, count, int(self.high or 1)).astype(self.dtype)
        else:
            drawn = count + -count % M if count > M else count
            flat = _values(drawn, self.dtype, self.high, seed)[:count]
        return self.edit(flat.reshape(self.shape))


def _lengths(most: int) -> Iterator[int]:
    """`most`, and then every length from half of that, in one random order over and over."""
    return chain(
        [most], cycle(np.random.default_rng(1).permutation(range(most // 2, most)).tolist())
    )


def index(count: int, groups: int, labels: str = "uniform") -> Input:
    return Input((count,), "int64", groups, labels)


@dataclass(frozen=True)
class Benchmark:
    name: str
    operands: tuple[Input, ...]
    #: By library. NumPy's step, run in 64 bits, is also the oracle.
    steps: Mapping[str, Step]
    #: The float type that the result is rounded to, or None if the result is exact.
    rounded: str | None = None
    allowed_ulps: float = 1
    #: A smaller result has the ulp of this, where terms of about this size cancel.
    floor: float = 0
    #: Check only every 97th row (0) or column (1) of a two-dimensional case, from the last.
    spot_axis: int | None = None
    fused: bool = False
    #: Its steps are NumPy functions of the operands alone, for each library's decorator.
    is_program: bool = False
    #: Its steps take nothing, and give the call to time.
    prepares: bool = False
    #: After the first call, each one cuts the operands' first axes to new lengths.
    fresh: bool = False
    #: The library whose arrays lanewise is given.
    arrays_of: str = "numpy"
    #: Whether every operand has to come from memory, so that the ceiling applies.
    streams: bool = True
    #: The case that this one's time is compared with.
    baseline: str | None = None
    timer: Timer = median_seconds
    quick: bool = False

    def draw(self) -> list[Array]:
        return [operand.draw(seed) for seed, operand in enumerate(self.operands)]

    def bound(self, function: Step, operands: Sequence[Any]) -> Call:
        """`function`, given a library's form of the operands."""
        if not self.fresh:
            return partial(function, *operands)
        series = [_lengths(len(operand)) for operand in operands]
        return lambda: function(*[x[: next(n)] for x, n in zip(operands, series, strict=True)])

    def prepared(self, library: str) -> Call:
        call = self.steps[library]()
        assert callable(call)
        return call

    def expected(self, arrays: list[Array]) -> Array:
        arrays = [self._spot(array) if array.ndim == 2 else array for array in arrays]
        widened = [
            array.astype(np.float64) if array.dtype.name == self.rounded else array.copy("K")
            for array in arrays
        ]
        step = self.steps["numpy"]
        if self.prepares:
            return np.asarray(self.prepared("numpy")())
        return np.asarray(step(*widened) if self.is_program else step(np, *widened))

    def error_ulps(self, result: Array, expected: Array) -> float:
        """The largest error, in units of the last place. An exact result has none, or is wrong."""
        result = self._spot(result)
        if np.array_equal(result, expected):
            return 0.0
        if self.rounded is None or result.shape != expected.shape:
            return NO_DIGIT_RIGHT
        ulp = np.ldexp(
            1.0,
            np.frexp(np.maximum(abs(expected), self.floor))[1] - as_dtype(self.rounded).precision,
        )
        errors = np.abs(result.astype(np.float64) - expected) / ulp
        worst = float(np.max(errors, initial=0, where=~(np.isnan(result) & np.isnan(expected))))
        return worst if worst < NO_DIGIT_RIGHT else NO_DIGIT_RIGHT

    def _spot(self, array: Array) -> Array:
        if self.spot_axis is None:
            return array
        return array[..., ::-_SPOT_STEP] if self.spot_axis else array[::-_SPOT_STEP]

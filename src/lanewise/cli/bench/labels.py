"""Cases whose time could depend on the data: label patterns, plans and early exits."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np

from lanewise.cli.bench import calls
from lanewise.cli.bench.case import Benchmark, Input, Step, index
from lanewise.system.host_memory import Array

_UPDATES = 10_000_000


def numpy_sums(np: ModuleType, values: Array, labels: Array, groups: int) -> Array:
    totals: Array = np.zeros((groups, *values.shape[1:]), values.dtype)
    np.add.at(totals, labels, values)
    return totals


def group_sums(values: Input, groups: int, **options: Any) -> Benchmark:
    shape = (groups, *values.shape[1:])
    steps: dict[str, Step] = {
        "lanewise": lambda lw, values, labels: lw.segment_reduce(values, labels, groups),
        "numpy": lambda np, values, labels: numpy_sums(np, values, labels, groups),
        "torch": lambda _, values, labels: values.new_zeros(shape).index_add_(0, labels, values),
        "jax": lambda jnp, values, labels: jnp.zeros(shape, "float32").at[labels].add(values),
    }
    steps["torch-det"] = steps["torch"]
    name = f"group sums {values.extents} into {groups}"
    return Benchmark(name, (values, index(values.shape[0], groups)), steps, "float32", **options)


def patterns(case: Benchmark) -> Iterator[Benchmark]:
    """The case with each pattern of labels, and then with a plan, against uniform labels."""
    first, labels, *rest = case.operands
    uniform = replace(case, name=f"{case.name}, uniform")
    yield uniform
    variants = {name: replace(labels, labels=name) for name in ("sorted", "skewed", "all-equal")}
    for name, variant in {**variants, "with a plan": replace(labels, planned=True)}.items():
        operands = (first, variant, *rest)
        yield replace(case, name=f"{case.name}, {name}", operands=operands, baseline=uniform.name)


def _short_rows(width: int) -> Benchmark:
    """A sum over a short last axis, against the peers' fastest way: adding the columns."""

    def add_columns(_: ModuleType, x: Array) -> object:
        return reduce(operator.add, (x[:, column] for column in range(width)))

    case = calls.total(Input((1 << 19, width)), 1, streams=False)
    steps = {**dict.fromkeys(case.steps, add_columns), "lanewise": case.steps["lanewise"]}
    return replace(case, name=f"{case.name}, against adding columns", steps=steps)


def _array_equal() -> Iterator[Benchmark]:
    steps = dict.fromkeys(["lanewise", "numpy", "jax"], lambda np, x, y: np.array_equal(x, y))
    ones = Input((_UPDATES,), edit=np.ones_like)
    equal = Benchmark(f"array_equal {_UPDATES}, equal", (ones, ones), steps)
    yield equal
    yield Benchmark(
        f"array_equal {_UPDATES}, first element differs",
        (ones, replace(ones, edit=lambda x: np.insert(np.ones_like(x[1:]), 0, 0))),
        steps,
        streams=False,
        baseline=equal.name,
    )


LABEL_CASES = [
    *patterns(group_sums(Input((_UPDATES,)), 100)),
    *patterns(group_sums(Input((_UPDATES,)), 1_000_000)),
    *patterns(group_sums(Input((500_000, 64)), 50_000)),
    *patterns(calls.accumulate(Input((100_000,)), _UPDATES)),
    *map(_short_rows, (2, 3, 4)),
    *_array_equal(),
]

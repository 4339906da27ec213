"""Random functions with sums and `exp`, each called on many shapes. `python random_formulas.py
FIRST COUNT`.

One decorated function serves all the calls, so a plan that is reused beyond its guards would show.
Each result must be close to NumPy's, and have the bits that a fresh copy of the function gives.
"""

import random
import sys
import warnings

import numpy as np
from fusing import FusedSteps, readings

import lanewise as lw

STEPS = [
    *("({x} + {y})", "({x} * t)", "({x} - k)", "np.exp(-abs({x}))", "np.tanh({x})", "({x} * {s})"),
    *("({x} - {y}.mean(0))", "({x} * {y}.sum(1, keepdims=True))", "np.cumsum({x}, 1)", "{x}[::-1]"),
    *(
        "np.where({x} > {y}, {x}, t)",
        "np.roll({x}, k, 1)",
        "((abs({x}) + 1) ** t)",
        "{x}.T.copy().T",
    ),
    *("({x} + {y}[k])", "({x} * {y}[:, -k, None])", "np.zeros_like({x})", "np.ones({x}.shape)"),
    *("{x}.reshape(-1).reshape(a.shape)", "np.concatenate([{x}[k:], {y}[:k]])"),
]
SCALARS = [
    "{x}.mean()",
    "np.exp({x}[0, k])",
    "{x}[{y} > 0].sum()",
    "len({x})",
    "{x}[k:].size",
    "len({x}.reshape(2, -1).T)",
]
PARTS = ["...", "k:", ":k", ":, 1:", ":, :-1", "1:-1, 1:-1", "k", ":, k", "::2", "k:-k", "0, 0"]
STATEMENTS = [
    *["{v} = {x}"] * 3,
    *(
        "{v} += {x}",
        "{v}[{p}] = {x}[{p}]",
        "{v}[{p}] += {x}[{p}]",
        "{v}[{p}] = t",
        "{v}[{v} > 1] = 0",
    ),
    *(
        "{v}[1:] -= {v}[:-1]",
        "{v} = np.zeros(a.shape); {v}[{p}] = {x}[{p}]",
        "log.append({s})",
        "{v}[k] += {v}[-k] * t",
        "{v}[:k] -= {v}[k : 2 * k] * 2",
    ),
    *("if k > 1: {v} = {x}", "if {x}.shape[1] > 2: {v} = {x}", "log.append({x}[{p}] * 2)"),
]
EXTENTS = 0, 1, 2, 3, 4, 5, 8, 17, 33, 200


class Writer(dict):
    """Each field of a template is drawn once."""

    def __init__(self, rng, depth):
        self.rng, self.depth = rng, depth

    def fill(self, templates):
        return self.rng.choice(templates).format_map(Writer(self.rng, self.depth + 1))

    def __missing__(self, field):
        arrays = self.rng.choice(["abc"] * self.depth**2 + [STEPS, STEPS])
        self[field] = self.fill({"v": "abc", "p": PARTS, "s": SCALARS}.get(field, arrays))
        return self[field]


def source_of(seed):
    writer = Writer(random.Random(seed), 0)
    lines = [writer.fill(STATEMENTS) for _ in range(writer.rng.randint(1, 4))]
    last = writer.fill(["return {x}", "return {s}", "return {x}[{p}]"])
    return "\n ".join(["def formula(a, b, k, t, log):", "c = a * 0.5", *lines, last])


def defined(source):
    exec(source, names := {"np": np})
    return names["formula"]


def outcome(function, *seeds):
    rng = np.random.default_rng(seeds)
    rows, columns = rng.choice(EXTENTS, 2)
    memory = rng.uniform(-1, 1, (2, 2 * rows + 1, columns))
    a = [memory[0, :rows], memory[0, : 2 * rows : 2], memory[0, :rows].T.copy().T][rng.integers(3)]
    b = [memory[1, :rows], memory[1, :rows], a, memory[0, 1 : rows + 1]][rng.integers(4)]
    try:
        result = function(a, b, int(rng.integers(-1, 4)), rng.uniform(0.1, 1.9), log := [])
    except (IndexError, ValueError) as error:
        result = np.array(str(error))
    return [np.asarray(each) for each in (result, *log, a, b)]


def is_close(got, wanted):
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape) or got.dtype.kind != "f":
        return np.array_equal(got, wanted) and got.dtype == wanted.dtype
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
    return np.allclose(got, wanted, 1e-7, 1e-7 * scale, equal_nan=True)


def difference(seed, calls=6):
    used = lw.accelerate(plain := defined(source := source_of(seed)))
    for call in range(calls):
        got, wanted = outcome(used, seed, call), outcome(plain, seed, call)
        if len(got) != len(wanted) or not all(map(is_close, got, wanted)):
            return f"seed {seed}, call {call} is not NumPy's\n{source}"
        with readings() as read:
            warm = outcome(used, seed, call)
        if read:
            return f"seed {seed}, call {call} is compiled again\n{source}"
        others = warm, outcome(lw.accelerate(defined(source)), seed, call)
        if any([x.tobytes() for x in each] != [x.tobytes() for x in got] for each in others):
            return f"seed {seed}, call {call} depends on earlier calls\n{source}"
    return None


def differences(seeds):
    with warnings.catch_warnings(), FusedSteps() as fused:
        warnings.simplefilter("ignore", RuntimeWarning)
        found = list(filter(None, map(difference, seeds)))
    assert fused.total > 20 * len(seeds), f"only {fused.total} steps were compiled"
    return found


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    print(*differences(range(first, first + count)), "done", sep="\n")

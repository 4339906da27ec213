"""Python loops, under `lw.accelerate` and under Numba, which is told where it may use threads."""

from __future__ import annotations

import math
import os
from dataclasses import replace

import numpy as np

from lanewise.cli.bench.case import Benchmark, Input, Step
from lanewise.system.host_memory import Array

prange = range  # to all but Numba

_STEPS = 20


def _loop(
    function: Step, *shapes: tuple[int, ...] | Input, by_hand: Step | None = None
) -> Benchmark:
    """Numba gets the same work `by_hand`, where the function is written with slices."""
    operands = tuple(x if isinstance(x, Input) else Input(x, "float64") for x in shapes)
    peers = dict.fromkeys(("numba", "numba-serial"), by_hand or function)
    return Benchmark(
        function.__name__.replace("_", " ").strip(),
        operands,
        {"lanewise": function, "numpy": function} | peers,
        "float64",
        allowed_ulps=64,  # for NumPy's functions, which are ours
        floor=1,
        is_program=True,
        streams=False,
    )


# Turns that are independent


def _julia_set(xs: Array, ys: Array) -> object:
    counts = np.zeros((len(ys), len(xs)))
    for i in prange(len(ys)):
        for j in range(len(xs)):
            x, y, n = 3 * xs[j] - 1.5, 2 * ys[i] - 1, 0
            while n < 200 and x * x + y * y < 4:
                x, y, n = x * x - y * y - 0.8, 2 * x * y + 0.156, n + 1
            counts[i, j] = n
    return counts


def _smoothed_curve(x: Array, y: Array, at: Array) -> object:
    curve = np.empty(len(at))
    for i in prange(len(at)):
        total = weights = 0.0
        for j in range(len(x)):
            weight = np.exp(-50 * (at[i] - x[j]) * (at[i] - x[j]))
            total += weight * y[j]
            weights += weight
        curve[i] = total / weights
    return curve


def _gravity(bodies: Array) -> object:
    pulls = np.empty((len(bodies), 3))
    for i in prange(len(bodies)):
        ax = ay = az = 0.0
        for j in range(len(bodies)):
            if i != j:
                dx, dy = bodies[j, 0] - bodies[i, 0], bodies[j, 1] - bodies[i, 1]
                dz = bodies[j, 2] - bodies[i, 2]
                square = dx * dx + dy * dy + dz * dz + 0.01
                pull = bodies[j, 3] / (square * math.sqrt(square))
                ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
        pulls[i, 0], pulls[i, 1], pulls[i, 2] = ax, ay, az
    return pulls


def _distance_matrix(points: Array) -> object:
    n, axes = points.shape
    distances = np.empty((n, n))
    for i in prange(n):
        for j in range(n):
            square = 0.0
            for k in range(axes):
                apart = points[i, k] - points[j, k]
                square += apart * apart
            distances[i, j] = math.sqrt(square)
    return distances


def _matrix_product(a: Array, b: Array) -> object:
    c = np.empty((a.shape[0], b.shape[1]))
    for i in prange(a.shape[0]):
        for j in range(b.shape[1]):
            total = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            c[i, j] = total
    return c


def _blur_with_edges(image: Array, weights: Array) -> object:
    (height, width), reach = image.shape, len(weights) // 2
    blurred = np.empty_like(image)
    for y in prange(height):
        for x in range(width):
            total = 0.0
            for dy in range(-reach, reach + 1):
                for dx in range(-reach, reach + 1):
                    if 0 <= y + dy < height and 0 <= x + dx < width:
                        total += image[y + dy, x + dx] * weights[dy + reach, dx + reach]
            blurred[y, x] = total
    return blurred


def _game_of_life(cells: Array) -> object:
    (n, m), following = cells.shape, np.empty_like(cells)
    for i in prange(n):
        below = (i + 1) % n
        for j in range(m):
            right = (j + 1) % m
            near = cells[i - 1, j - 1] + cells[i - 1, j] + cells[i - 1, right] + cells[i, j - 1]
            near += cells[i, right] + cells[below, j - 1] + cells[below, j] + cells[below, right]
            following[i, j] = 1 if near == 3 or (near == 2 and cells[i, j] == 1) else 0
    return following


def _sparse_product(columns: Array, values: Array, x: Array) -> object:
    y = np.empty(len(columns))
    for row in prange(len(columns)):
        total = 0.0
        for at in range(columns.shape[1]):
            total += values[row, at] * x[columns[row, at]]
        y[row] = total
    return y


def _close_pairs(x: Array, y: Array) -> object:
    count = 0
    for i in prange(len(x)):
        for j in range(i):
            if (x[i] - x[j]) * (x[i] - x[j]) + (y[i] - y[j]) * (y[i] - y[j]) < 0.1:
                count += 1
    return count


# Turns that depend on the last


def _common_subsequence(a: Array, b: Array) -> object:
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    for i in range(len(a)):
        for j in range(len(b)):
            if a[i] == b[j]:
                table[i + 1, j + 1] = table[i, j] + 1
            else:
                table[i + 1, j + 1] = max(table[i, j + 1], table[i + 1, j])
    return table[-1, -1]


def _resonator(x: Array) -> object:
    y = np.zeros_like(x)
    for i in range(2, len(x)):
        y[i] = x[i] + 1.2 * y[i - 1] - 0.7 * y[i - 2]
    return y


def _power_iteration(matrices: Array) -> object:
    v = np.ones(matrices.shape[1])
    for i in range(len(matrices)):
        v = (matrices[i] * v).sum(axis=1)
        v = v / v.max()
    return v


# Stencils


def _rod(u: Array, v: Array) -> object:
    for _ in range(_STEPS * 10):
        for i in prange(1, len(u) - 1):
            v[i] = u[i] + 0.25 * (u[i - 1] - 2 * u[i] + u[i + 1])
        u, v = v, u
    return u


def _rod_by_slices(u: Array, v: Array) -> object:
    for _ in range(_STEPS * 10):
        v[1:-1] = u[1:-1] + 0.25 * (u[:-2] - 2 * u[1:-1] + u[2:])
        u, v = v, u
    return u


def _plate(u: Array, v: Array) -> object:
    for _ in range(_STEPS):
        for i in prange(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = 0.2 * (u[i, j] + u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        u, v = v, u
    return u


def _plate_by_slices(u: Array, v: Array) -> object:
    for _ in range(_STEPS):
        sides = u[1:-1, :-2], u[1:-1, 2:]
        v[1:-1, 1:-1] = 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + sides[0] + sides[1])
        u, v = v, u
    return u


def _plate_untiled(u: Array, v: Array) -> object:
    for _ in range(_STEPS):
        sides = u[1:-1, :-2], u[1:-1, 2:]
        v[1:-1, 1:-1] = 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + sides[0] + sides[1])
        u, v = v, u
        os.getpid()  # one of Python's steps, before which each sweep must end
    return u


def _block(u: Array, v: Array) -> object:
    for _ in range(_STEPS):
        for i in prange(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                for k in range(1, u.shape[2] - 1):
                    around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
                    v[i, j, k] = 0.125 * (around + u[i, j, k - 1] + u[i, j, k + 1] + 2 * u[i, j, k])
        u, v = v, u
    return u


def _block_by_slices(u: Array, v: Array) -> object:
    inner = slice(1, -1)
    for _ in range(_STEPS):
        v[inner, inner, inner] = 0.125 * (
            (u[:-2, inner, inner] + u[2:, inner, inner] + u[inner, :-2, inner])
            + u[inner, 2:, inner]
            + u[inner, inner, :-2]
            + u[inner, inner, 2:]
            + 2 * u[inner, inner, inner]
        )
        u, v = v, u
    return u


def _stencil(function: Step, shape: tuple[int, ...], by_hand: Step | None = None) -> Benchmark:
    case = _loop(function, shape, shape, by_hand=by_hand)
    return replace(case, name=f"{case.name}, {case.operands[0].extents}")


def _beyond_the_cache(function: Step) -> Benchmark:
    """Plain Python would take many minutes over the loops."""
    case = _stencil(function, (4096, 4096), by_hand=_plate)
    return replace(case, steps={**case.steps, "numpy": _plate_by_slices})


_UNTILED = _beyond_the_cache(_plate_untiled)
_LETTERS = Input((700,), "uint8", 4)
LOOP_CASES = [
    _loop(_julia_set, (300,), (200,)),
    _loop(_smoothed_curve, (2000,), (2000,), (300,)),
    _loop(_gravity, (700, 4)),
    _loop(_distance_matrix, (500, 3)),
    _loop(_matrix_product, (120, 120), (120, 120)),
    _loop(_blur_with_edges, (200, 300), (5, 5)),
    _loop(_game_of_life, Input((500, 500), "int64", 2)),
    _loop(
        _sparse_product, Input((50_000, 12), "int64", 50_000, "uniform"), (50_000, 12), (50_000,)
    ),
    _loop(_close_pairs, (1500,), (1500,)),
    _loop(_common_subsequence, _LETTERS, _LETTERS),
    _loop(_resonator, (500_000,)),
    _loop(_power_iteration, (20_000, 4, 4)),
    *(
        _stencil(function, shape, by_hand)
        for by_hand, by_slices, shapes in (
            (_rod, _rod_by_slices, [(1000,), (10_000,)]),
            (_plate, _plate_by_slices, [(64, 64), (300, 300)]),
            (_block, _block_by_slices, [(24, 24, 24), (48, 48, 48)]),
        )
        for shape in shapes
        for function in (by_hand, by_slices)
    ),
    _UNTILED,
    *(replace(_beyond_the_cache(x), baseline=_UNTILED.name) for x in (_plate, _plate_by_slices)),
]

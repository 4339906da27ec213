"""Loops as people write them, each with its arguments. All of them run natively to their ends."""

import math
from collections import namedtuple
from functools import partial
from types import SimpleNamespace

import numpy as np

CASES = {}
GRAVITY = 9.81
Spring = namedtuple("Spring", "stiffness damping")


def given(draw, tolerance=0):
    def declare(function):
        CASES[function.__name__] = function, draw, tolerance
        return function

    return declare


@given(lambda r: [np.where(r.random(300) < 0.1, np.nan, r.random(300)), 0.1])
def smoothed(x, alpha):
    out, level = np.empty_like(x), 0
    for i, value in enumerate(x):
        if not np.isnan(value):
            level += alpha * (value - level)
        out[i] = level
    return out, level


@given(lambda r: [r.random(200), np.zeros(200)])
def filtered(x, y):
    for i in range(1, len(x)):
        y[i] = 0.9 * y[i - 1] + x[i]
        if x[i] > 0.8:
            y[i - 3 : i + 1] *= 0.5
    return y


@given(lambda r: [*r.integers(0, 4, (2, 30), "u1")])
def edit_distance(a, b):
    above, row = np.arange(len(b) + 1), np.zeros(len(b) + 1, np.int64)
    for i in range(len(a)):
        row[0] = i + 1
        for j in range(len(b)):
            row[j + 1] = min(row[j] + 1, above[j + 1] + 1, above[j] + (a[i] != b[j]))
        above, row = row, above
    return above, row


@given(lambda r: [27])
def collatz(n):
    steps = 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps


@given(lambda r: [200])
def primes(limit):
    found = []
    for n in range(2, limit):
        for p in found:
            if n % p == 0:
                break
        else:
            found.append(n)
    return found


@given(lambda r: [r.integers(1, 9, 12).tolist(), r.random(12).tolist(), 20])
def knapsack(weights, values, room):
    best = [[0] * (room + 1) for _ in range(len(weights) + 1)]
    for i, (weight, value) in enumerate(zip(weights, values, strict=True), 1):
        for left in range(room + 1):
            best[i][left] = best[i - 1][left]
            if weight <= left:
                best[i][left] = max(best[i][left], best[i - 1][left - weight] + value)
    return best


@given(lambda r: [r.random((9, 9)) < 0.7])
def flooded(is_open):
    waiting, count = [(4, 4)], 0
    while waiting:
        i, j = waiting.pop()
        for di, dj in (0, 1), (1, 0), (0, -1), (-1, 0):
            if 0 <= i + di < 9 and 0 <= j + dj < 9 and is_open[i + di, j + dj]:
                is_open[i + di, j + dj] = False
                waiting.append((i + di, j + dj))
                count += 1
    return count


def quicksort(x, low, high):
    if low >= high:
        return
    pivot, at = x[high], low
    for other in range(low, high):
        if x[other] < pivot:
            x[at], x[other] = x[other], x[at]
            at += 1
    x[at], x[high] = x[high], x[at]
    quicksort(x, low, at - 1)
    quicksort(x, at + 1, high)


@given(lambda r: [r.random((20, 40))])
def sorted_rows(rows):
    for row in rows:
        quicksort(row, 0, len(row) - 1)


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@given(lambda r: [18])
def recurring(count):
    return [fibonacci(n) * is_even(n) for n in range(count)]


@given(lambda r: [r.random((5, 6, 3))])
def by_indices(cube):
    for index in np.ndindex(cube.shape):
        cube[index] += index[0] - index[-1]
    for plane in cube:
        for i, j in np.ndindex(*plane.shape):
            plane[i, j] *= j
    return cube


@given(lambda r: [r.random(40)])
def mathematics(x):
    out = []
    for v in x.tolist():
        a = math.sin(v) + math.log1p(v) * math.atan2(v, 2) + math.hypot(v, 1) + math.gamma(v + 1)
        b = math.floor(-9 * v) + math.ceil(9 * v) + round(8 * v) + math.gcd(int(v * 99), 12)
        out.append((a, b, v**2, v**-1.5, round(v, 2), divmod(9 * v, -2)[1], math.log(v, 3)))
    return out


@given(lambda r: [np.uint64(88172645463325252), np.int32(7)])
def wrapping(state, small):
    for _ in range(100):
        state ^= state << np.uint64(13)
        state ^= state >> 7
        small = small * 1103515245 + 12345
    return state, small


@given(lambda r: [r, np.zeros((50, 8))])
def draws(rng, out):
    for row in out:
        row[:4] = rng.random(), rng.normal(1, 2), rng.integers(7), rng.uniform(-1, 3)
        row[4:] = rng.exponential(2), rng.poisson(3), rng.gamma(2, 3), rng.standard_normal()
    return out, rng.random()


class Pendulum:
    def __init__(self):
        self.length, self.path = 2.0, np.zeros((60, 2))

    def pull(self, angle, *, scale=1):
        return -GRAVITY / self.length * math.sin(angle) * scale


@given(lambda r: [Pendulum(), Spring(1, 0.1), {"dt": 0.01}, SimpleNamespace(kind="damped")])
def swung(pendulum, spring, settings, options):
    angle, speed = 1.0, 0
    pull = partial(Pendulum.pull, pendulum)
    for t in range(len(pendulum.path)):
        speed += (pendulum.pull(angle, scale=spring.stiffness) + pull(0.1)) * settings["dt"]
        if options.kind == "damped" and spring is not None:
            speed -= spring.damping * speed
        angle += speed * settings["dt"]
        pendulum.path[t] = angle, speed
    return pendulum.path


@given(lambda r: [r.random(50), r.random((20, 30))])
def stencils(u, plate):
    for _ in range(20):
        u[1:-1] += 0.1 * (u[2:] + u[:-2] - 2 * u[1:-1])
        plate[1:-1, 1:-1] = (plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, ::-1][:, 1:-1]) / 3
        u = u - u[0]
    return u, plate


@given(lambda r: [r.random((12, 12)) + 12 * np.eye(12)])
def eliminated(a):
    for k in range(len(a) - 1):
        for i in range(k + 1, len(a)):
            a[i, k:] -= a[i, k] / a[k, k] * a[k, k:]
    return a


@given(lambda r: [r.random((12, 3))], 1e-13)
def forces(positions):
    out = np.zeros_like(positions)
    for i in range(len(positions)):
        for j in range(i):
            apart = positions[i] - positions[j]
            out[i] += apart / np.linalg.norm(apart) ** 3 + np.cross(apart, positions[j])
    return out


@given(lambda r: [r.random(30), np.eye(4) * 0.9 + r.random((4, 4)) / 20, r.random((4, 7))], 1e-12)
def tracked(readings, motion, wide):
    state, spread = np.zeros(4), np.eye(4)
    for reading in readings:
        state, spread = motion @ state, motion @ spread @ motion.T + 0.01 * np.eye(4)
        gain = spread[:, 0] / (spread[0, 0] + np.dot(wide, wide.T)[1].dot(state) ** 2 + 1)
        state, spread = state + gain * (reading - state[0]), spread - np.outer(gain, spread[0])
    return state, spread


@given(lambda r: [r.random((9, 11)), np.zeros((7, 12))], 1e-13)
def windows(image, out):
    for y in range(len(out)):
        w = image[y : y + 3, max(y - 2, 0) : y + 3]
        out[y, :6] = w.mean(), w.std(), w.var(ddof=1), w.max(), w.argmin(), w.prod()
        out[y, 6:9] = w.sum(axis=1) + np.exp(w).min(1) + (w > 0.5).mean(axis=-1)
        out[y, 9:] = sum(w[0]), max(w[1]), np.count_nonzero(np.clip(w, 0.3, 0.6) - w)
    return out


@given(lambda r: [r.random((30, 2)), r.integers(0, 3, 30), np.zeros((3, 2))], 1e-14)
def selections(points, labels, centres):
    for k in range(len(centres)):
        centres[k] = points[labels == k].mean(axis=0)
        points[np.flatnonzero(labels == k)[:2], 0] = -k
    return centres


@given(lambda r: [np.append(np.sort(r.integers(0, 9, 30)), np.nan), np.r_[-1:11, np.nan]])
def searched(edges, keys):
    places = []
    for key in keys:
        mixed = np.uint64(0x9E3779B97F4A7C15) * np.uint64(len(places))
        places.append((edges.searchsorted(key), np.searchsorted(edges, key, side="right"), mixed))
        edges[0] -= np.ptp(edges[1:9])
    return places


@given(lambda r: [[r.random(n) for n in (3, 20, 7)], tuple(range(20))])
def ragged(arrays, numbers):
    peaks = []
    for array in reversed(arrays):
        array[::2] = -np.diff(array)[0]
        for number in numbers:
            peaks.append(array.argmax() + number)
    return peaks, arrays


@given(lambda r: [r.random((6, 5)).T, r.random((5, 6)).astype("f4")])
def made_in_the_loop(columns, rows):
    for k in range(20):
        kept, mixed, part = (
            columns * k,
            columns + rows,
            np.arange(9, dtype=float).reshape(3, -1)[1:, ::-2],
        )
        whole = np.full((2, k), k, np.int16)
        tail, empty = whole[1], rows[k:]
    tail[0] = 77
    return kept, mixed, part, whole, tail.base is whole, empty

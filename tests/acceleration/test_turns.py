"""Loops get vectors, threads and tiles where no bit can change, and only there."""

import ctypes
import math
import os
import platform
import signal
import subprocess
import sys
import threading
from collections import Counter
from unittest import mock

import numpy as np
import pytest
import random_nests
from fusing import Kernels, must_be_native
from test_loops import assert_same, outcome

import lanewise as lw
from lanewise.acceleration.loops import maps
from lanewise.acceleration.turns import dependence, offers
from lanewise.native import turns

LENGTHS = [*range(36), 63, 64, 65, 95, 96, 97, 99, 130, 1023, 1025]


@pytest.fixture(autouse=True)
def three_threads():
    before = lw.get_num_threads()
    lw.set_num_threads(3)
    yield
    lw.set_num_threads(before)


@pytest.fixture
def kernels():
    with Kernels() as found:
        yield found


def drawn(*shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def agree(function, draw, accelerated=None):
    """`draw` gives the arguments. The results, the exceptions and the writes are compared."""
    ours, plain = draw(), draw()
    got = outcome(accelerated or lw.accelerate(function), *ours)
    want = outcome(function, *plain)
    if isinstance(want, tuple) and isinstance(want[0], str):
        assert got[0] == want[0] and got[1][-1] == want[1][-1]
    else:
        assert_same(got, want)
    assert_same(ours, plain)
    return want


def test_random_nests_have_the_plain_bits_on_any_number_of_threads(soak):
    tally = Counter()
    assert not random_nests.differences(range(5000 if soak else 24), tally)
    assert all(
        tally[each]
        for each in ("vectors", "masks", "threads", "log", "tiles", "in order", "search")
    )


@pytest.mark.emulated
def test_random_nests_have_them_on_a_processor_with_no_extensions(soak):
    command = [sys.executable, random_nests.__file__, "10000", "5000" if soak else "24"]
    settings = os.environ | {"LANEWISE_CPU": "baseline"}
    printed = subprocess.run(
        command, env=settings, check=True, capture_output=True, text=True
    ).stdout
    assert "seed" not in printed and "'vectors'" in printed and "'threads'" in printed


@pytest.mark.parametrize(
    "fault",
    [
        mock.patch.object(dependence, "_keep_to_slabs", lambda *_: None),
        mock.patch.object(dependence.Dependence, "are_apart", lambda _, a, b: a is not b),
    ],
    ids=["slabs", "aliases"],
)
def test_the_random_nests_catch_a_planted_fault(fault):
    with fault:
        assert any(random_nests.compared(seed, Counter()) for seed in range(7, 60))


def scaled(x, y, out):
    for i in range(len(x)):
        out[i] = 2 * x[i] + y[i]


def accumulated(x, y, out):
    for i in range(len(x)):
        out[i] += x[i] * y[len(x) - 1 - i]


def periodic(x, y, out):
    n = len(x)
    for i in range(n):
        out[i] = x[i - 1] + x[(i + 1) % n] - y[max(i - 2, 0)]


def branching(x, y, out):
    for i in range(len(x)):
        if x[i] > 0.7:
            continue
        if 0 < i < len(x) - 1:
            out[i] = x[i + 1] if y[i] > 0.5 else -y[i - 1]


def halving(x, y, out):
    for i in range(len(x)):
        value, steps = x[i], 0
        while value > 0.01:
            value *= 0.5 + y[i] / 4
            steps += 1
            if steps == 9:
                break
        out[i] = value + steps


def triangular(x, y, out):
    for i in range(len(x)):
        total = x[i]
        for j in range(i + 1, min(i + 40, len(x))):
            total += y[j] / (1 + x[i])
        out[i] = total


def gathering(x, y, out):
    total, count, best = 0.0, 0, x[:1].sum()
    for i in range(len(x)):
        total += np.sqrt(x[i]) / (y[i] + 1) / (x[i] + 2)
        best = max(best, y[i] - x[i])
        if x[i] < y[i]:
            count += i
    return total, count, best


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(
    "function", [scaled, accumulated, periodic, branching, halving, triangular]
)
def test_vectors_keep_the_bits_at_every_length_and_alignment(function, dtype, kernels):
    accelerated = lw.accelerate(function)
    for n in LENGTHS[::-1]:

        def draw(n=n):
            return [drawn(n + 3, seed=at).astype(dtype)[(n + at) % 4 :][:n] for at in range(3)]

        agree(function, draw, accelerated)
        assert "vectors" in kernels.used or n < 64
        kernels.forgive()


def test_reductions_keep_their_order_on_threads(kernels):
    accelerated = lw.accelerate(gathering)
    for n in turns.MOST_TERMS * 2 + 5, turns.MOST_TERMS, 1000, 9, 1:
        agree(gathering, lambda n=n: [drawn(n), drawn(n, seed=1), None], accelerated)
    assert {"vectors", "threads", "reductions"} <= kernels.used


def test_a_sum_of_ints_goes_past_64_bits(kernels):
    def total(x, start):
        for i in range(len(x)):
            start += int(x[i]) + (i & 3)
        return start

    accelerated = lw.accelerate(total)
    for start, most in (0, 1 << 20), (2**63 - 2**30, 1 << 20), (0, 1 << 60), (-(2**62), 1 << 44):
        x = np.random.default_rng(0).integers(0, most, 5000)
        agree(total, lambda x=x, start=start: [x, start], accelerated)
        kernels.forgive()
    assert "reductions" in kernels.used


@pytest.mark.parametrize("distance", [*range(-18, 19), 1000, -1000])
def test_a_dependence_of_any_distance_is_kept(distance, kernels):
    def shifted(x, y, d, n):
        for i in range(1000, 1000 + n):
            y[i] = x[i + d] * 0.5 + 1

    def by_argument():
        return [x := drawn(3000), x, distance, 900]

    def by_view():
        x = drawn(5000)
        return [x[1000 + distance :], x[1000:], 0, 900]

    accelerated = lw.accelerate(shifted)
    agree(shifted, lambda: [drawn(3000), drawn(3000), distance, 900], accelerated)
    assert "vectors" in kernels.used
    for draw in by_argument, by_view:
        kernels.forgive()
        agree(shifted, draw, accelerated)


@pytest.mark.parametrize("first", [0, 1, 7, 8, 4999, 20_001, 39_999])
@pytest.mark.parametrize("bad", [0.0, -1.0, 5.0])
def test_an_error_is_the_first_with_only_the_writes_before_it(first, bad, kernels):
    def roots(x, table, before, after):
        for i in range(len(x)):
            before[i] += 1
            after[i] = math.sqrt(x[i]) + 1 / float(x[i]) + table[int(x[i])]

    def draw():
        x = drawn(40_000) + 0.5
        x[first], x[first + 3 :: 1777] = bad, -2
        return [x, drawn(3), drawn(40_000), drawn(40_000)]

    accelerated = lw.accelerate(roots)
    accelerated(drawn(40_000) + 0.5, *draw()[1:])
    assert {"threads", "log"} <= kernels.used
    assert "Error" in agree(roots, draw, accelerated)[0]


def test_a_turn_that_never_ends_does_not_hide_an_earlier_error(kernels):
    def steps(x, out):
        for i in range(len(x)):
            value = x[i]
            while value > 1:
                value = value * 0.5
            out[i] = 1 / float(value)

    def draw():
        x = drawn(20_000) * 1e9
        x[9000], x[9001:] = 0, np.inf
        return [x, np.zeros(len(x))]

    assert "ZeroDivisionError" in agree(steps, draw)[0]
    assert "threads" in kernels.used


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer")
@pytest.mark.parametrize("is_counted", [True, False])
def test_an_interrupt_leaves_whole_turns_in_their_order(is_counted, kernels):
    def counted(x, out):
        for i in range(len(out)):
            total = x[i % 8]
            for j in range(30_000):
                total = total * 0.5 + j
            out[i] = total

    def uncounted(x, out):
        for i in range(len(out)):
            total = x[i % 8]
            while total < 30_000:
                total += 1
            out[i] = total

    accelerated, out = lw.accelerate(counted if is_counted else uncounted), np.zeros(10_000_000)
    accelerated(drawn(8), np.zeros(200))
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            accelerated(drawn(8), out)
    finally:
        signal.signal(signal.SIGALRM, before)
    done = np.count_nonzero(out)
    assert "threads" in kernels.used and 0 < done < len(out) and out[:done].all()


def by_columns(a, out):
    for j in range(a.shape[1]):
        for i in range(1, a.shape[0]):
            out[i, j] = out[i - 1, j] * 0.5 + a[i, j]


def row_histograms(a, out):
    for i in range(len(a)):
        for value in a[i]:
            out[i, int(value * 50)] += 1


def by_rows(a, out):
    for i in range(1, len(a)):
        centred = a[i] - a[0]
        out[i, 1:] = centred[1:] * centred[:-1] + np.argmax(centred)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("function", [by_columns, row_histograms, by_rows])
def test_turns_that_own_a_row_or_a_column_get_threads(function, order, kernels):
    lw.set_num_threads(4)
    agree(function, lambda: [drawn(500, 301, seed=at).copy(order) for at in range(2)])
    assert "threads" in kernels.used


def once_seen(a, out):
    for i in range(len(a)):
        seen = False
        for j in range(a.shape[1]):
            if a[i, j] > 0.9:
                seen = True
            out[i, j] = 1.0 if seen else 0.0


def first_counts_half(a, out):
    for i in range(len(a)):
        weight = 1
        for j in range(a.shape[1]):
            out[i, j] = a[i, j] * weight
            weight = 2


@pytest.mark.parametrize("function", [once_seen, first_counts_half])
def test_no_turn_is_taken_again_with_a_value_that_has_settled_since(function, kernels):
    accelerated = lw.accelerate(function)
    for width in 100, 4, 8, 9, 17:
        agree(function, lambda n=width: [drawn(300, n), np.zeros((300, n))], accelerated)
    assert "vectors" in kernels.used


def test_a_nan_that_is_subtracted_keeps_its_sign(kernels):
    def difference(x):
        total = x[0]
        for i in range(len(x)):
            total -= math.sin(x[i])
        return total

    x = drawn(20_000)
    x[777] = np.nan
    assert np.signbit(lw.accelerate(difference)(x)) == np.signbit(difference(x))
    assert "reductions" in kernels.used


def test_lanes_that_are_mostly_idle_are_given_up(kernels):
    def counted_down(x, out):
        for i in range(len(x)):
            value = x[i]
            while value > 1:
                value -= 1
            out[i] = value

    accelerated = lw.accelerate(counted_down)
    for period, is_given_up in (1, False), (32, True):
        x = drawn(640)
        x[::period] += 500
        agree(counted_down, lambda x=x: [x, x * 0], accelerated)
        assert "masks" in kernels.used
        assert any(each.get("scalar_rounds") for each in kernels.offers) == is_given_up


def test_a_short_loop_compiles_no_kernel_until_it_has_run_for_a_while():
    def doubled(x):
        for i in range(len(x)):
            x[i] *= 2

    with Kernels(is_eager=False) as kernels, must_be_native():
        accelerated = lw.accelerate(doubled)
        accelerated(np.zeros(1000))
        assert not kernels.used
        for _ in range(500):
            accelerated(np.zeros(1000))
    assert "vectors" in kernels.used


@pytest.mark.parametrize("share", [0, 0.002, 0.1, 0.9])
def test_vectors_pass_over_turns_that_do_nothing(share, kernels):
    def events(x, level, gap):
        found = [-gap]
        for i in range(1, len(x)):
            if x[i] < level and x[i] <= x[i - 1] and i - found[-1] >= gap:
                found.append(i)
                x[i + 1] = 1  # which a vector has read already
        return found

    accelerated = lw.accelerate(events)
    for n in 20_000, *LENGTHS[::-1]:
        agree(events, lambda n=n: [drawn(n, seed=n), share, 3], accelerated)
        kernels.forgive()
    assert "search" in kernels.used or "free-threading" in sys.version


def test_a_search_that_ends_early_gives_its_kernel_up(kernels):
    def firsts(x, limits):
        found = 0
        for limit in limits:
            for j in range(len(x)):
                if x[j] > limit:
                    break
            found = (found * 3 + j) % 1001
        return found

    agree(firsts, lambda: [drawn(500), drawn(20_000)])
    assert any(each.plan and each.get("fewest") == turns.NEVER for each in kernels.offers)


def test_loops_in_several_threads_share_the_pool(kernels):
    accelerated, x = lw.accelerate(halving), drawn(30_000)
    halving(x, x, want := np.zeros(len(x)))
    outs = np.zeros((4, len(x)))
    workers = [threading.Thread(target=accelerated, args=(x, x, out)) for out in outs]
    for action in threading.Thread.start, threading.Thread.join:
        for each in workers:
            action(each)
    assert (outs == want).all() and "threads" in kernels.used


@pytest.mark.skipif(sys.platform != "linux", reason="it sets the rounding mode through glibc")
def test_threads_do_not_change_the_bits_in_another_rounding_mode(kernels):
    library, accelerated = ctypes.CDLL("libm.so.6"), lw.accelerate(accumulated)
    x, y = drawn(200_000), drawn(200_000, seed=1)
    accelerated(x, y, np.zeros(len(x)))
    assert "threads" in kernels.used
    library.fesetround(0xC00 if platform.machine() == "x86_64" else 0xC00000)  # towards zero
    try:
        agree(accumulated, lambda: [x, y, np.ones(len(x))], accelerated)
    finally:
        library.fesetround(0)


# Tiles


def swapped(u, v, steps):
    for _ in range(steps):
        v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u, v = v, u
    return u


def in_place(u, v, steps):
    for step in range(steps):
        u[2:-2] += 0.1 * (u[:-4] - u[4:]) + v[2:-2] * step
        u[0], u[:, -1] = u[2], u[:, 0]


def wrapped(u, v, steps):
    for _ in range(steps):
        v[1:-1] = u[2:] - u[:-2]
        v[0], v[-1] = v[-2], v[1]
        u[::-1] -= 0.1 * v


def nested(u, v, steps):
    for step in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1]):
                v[i, j] = 0.3 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1])
        for i in range(u.shape[0] - 2):
            for j in range(u.shape[1]):
                u[i, j] = v[i + 2, j] - v[i, j]
        if step == 70:
            for j in range(u.shape[1] + 1):
                u[3, j] = 1


@pytest.fixture
def a_small_cache():
    with (
        mock.patch.object(maps, "last_cache_bytes", lambda: 1 << 12),
        mock.patch.object(offers, "last_cache_bytes", lambda: 1 << 14),
        mock.patch.object(maps, "MOST_ELEMENTS", 256),
        mock.patch.object(maps, "_LONG_ROW", 8),
    ):
        yield


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("function", [swapped, in_place, wrapped, nested])
def test_sweeps_that_are_tiled_across_steps_keep_their_bits(
    function, order, kernels, a_small_cache
):
    accelerated = lw.accelerate(function)
    for shape, steps in ((90, 20), 7), ((61, 19), 110), ((200, 9), 3), ((33, 40), 2):

        def draw(shape=shape, steps=steps):
            return [*(drawn(*shape, seed=at).copy(order) for at in range(2)), steps]

        agree(function, draw, accelerated)
    assert "tiles" in kernels.used or (order == "F" and function in (wrapped, nested))


def with_temporaries(u, v, steps):
    for _ in range(steps):
        half = u * 0.5
        u = half * half + v


def transposing(u, v, steps):
    for _ in range(steps):
        v[:] = u.T + v


@pytest.mark.parametrize(
    ("function", "shape", "steps"),
    [
        (with_temporaries, (99, 99), 5),
        (transposing, (99, 99), 5),
        (swapped, (2000, 6), 5),
        (swapped, (99, 99), 1),
    ],
)
def test_a_time_loop_that_tiles_would_not_serve_is_left_to_regions(
    function, shape, steps, a_small_cache
):
    report = lw.explain(lw.accelerate(function), drawn(*shape), drawn(*shape), steps).strategy
    assert "loop in Python" in report and "fused: " in report


# What `explain` says


def notes_of(function, *args):
    """By the line, counted from the function's first."""
    lines = lw.explain(lw.accelerate(function), *args).strategy.splitlines()
    pairs = (each.removeprefix("line ").split(": ", 1) for each in lines)
    return {int(at) - function.__code__.co_firstlineno: text for at, text in pairs}


def test_explain_says_which_loops_have_vectors_and_threads():
    x = drawn(20_000)
    notes = notes_of(halving, x, x, x * 0)
    assert notes[1].startswith("vectors of") and notes[1].endswith("3 threads")
    assert any(each.startswith("in the vectors of line") for each in notes.values())
    assert notes_of(scaled, x[:99], x, x * 0)[1].endswith("threads if it is long")


def test_explain_names_the_dependence():
    def running(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1]

    def smoothing(x, level):
        for i in range(len(x)):
            level = 0.5 * (level + x[i])
            x[i] = level

    def lagging(x):
        scaled(x[:-1], x[:-1], x[1:])

    x, start = drawn(500), "no vectors or threads, as "
    assert notes_of(running, x)[1].startswith(f"{start}a turn may read what another writes in `x`")
    assert notes_of(smoothing, x, x[0])[1].startswith(f"{start}each turn needs `level` from the")
    assert "`out` and `x`, which share memory" in lw.explain(lw.accelerate(lagging), x).strategy


def test_explain_says_that_sweeps_are_tiled(a_small_cache):
    assert notes_of(swapped, drawn(90, 20), drawn(90, 20), 5)[2].endswith("tiled across steps")

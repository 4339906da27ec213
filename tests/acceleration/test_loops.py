"""Loops run natively, and mean what Python means by them."""

import ctypes
import gc
import math
import mmap
import signal
import sys
import threading
import time
import traceback
import tracemalloc
import warnings
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
import random_loops
from fusing import NativeLoops, must_be_native
from loop_cases import CASES, fibonacci, quicksort

import lanewise as lw
from lanewise.acceleration.loops import emitter, integers, maps, numbers, views

LENGTHS = [*range(1, 20), 31, 32, 33, 255, 256, 257, 263, 520, 32767, 32768]
needs_the_gil = pytest.mark.skipif(
    "free-threading" in sys.version, reason="lists and generators then stay in Python"
)


def assert_same(got, want, tolerance=0):
    assert type(got) is type(want)
    if isinstance(want, list | tuple):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(want, np.ndarray):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert got.flags.writeable == want.flags.writeable
        assert not want.size or got.strides == want.strides
        np.testing.assert_allclose(got, want, tolerance, tolerance)
    elif isinstance(want, float | int | np.generic):
        assert repr(got) == repr(want) or got == pytest.approx(want, rel=tolerance, abs=0)


def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        lines = [(x.name, x.lineno) for x in traceback.extract_tb(error.__traceback__)]
        return repr(error), lines


@needs_the_gil
@pytest.mark.parametrize("name", CASES)
def test_a_loop_runs_natively_with_the_plain_results_and_writes(name):
    function, draw, tolerance = CASES[name]
    accelerated = lw.accelerate(function)
    for seed in range(2):
        ours, plain = (draw(np.random.default_rng(seed)) for _ in range(2))
        with np.errstate(over="ignore"):
            with must_be_native():
                got = accelerated(*ours)
            assert_same((got, ours), (function(*plain), plain), tolerance)


def test_random_loop_nests(soak):
    assert not random_loops.differences(range(5000 if soak else 40))


def overflowing(x):
    for i in range(len(x) + 1):
        x[i - 1] = (2**62 + i) * 2 % 7


def overrunning(x):
    for i in range(len(x) + 1):
        x[i] = i


def overlapping(x):
    for _ in range(9):
        x[1:] += x[:-1]


def huge(x):
    for i in range(len(x)):
        x[i] = 2**53 + 1 + i * 0 > 2.0**53


def never(*_):
    pass


@pytest.mark.parametrize(
    ("function", "owner", "name", "fault"),
    [
        (
            overflowing,
            integers,
            "_checked",
            lambda e, name, x, y, _: e.with_overflow(name, x, y)[0],
        ),
        (overrunning, emitter.Emitter, "check_below", never),
        (overlapping, maps, "clashes", lambda e, *_: e.flag(False)),
        (huge, numbers, "exact_float", lambda e, x: x.value.convert(views.FLOAT64)),
    ],
)
def test_each_kind_of_check_is_needed(function, owner, name, fault):
    def result(decorate):
        memory = np.ones(30)
        copy = type(function)(function.__code__.replace(), {})
        return outcome(decorate(copy), memory[:20]), memory.tolist()

    assert result(lw.accelerate) == result(lambda f: f)
    with mock.patch.object(owner, name, fault):
        assert result(lw.accelerate) != result(lambda f: f)


def halved_after_a_write(x, at, *, by=2):
    x[0] += 1
    return 100 // (7 - at) // by


def through_two_helpers(x, at):
    for step in (1, 2):
        x[step] += halved_after_a_write(x, at, by=step)


def test_a_helper_that_fails_after_writing_has_its_own_frame():
    def function(x):
        for at in range(20):
            through_two_helpers(x, at)

    ours, plain = np.zeros(3, int), np.zeros(3, int)
    with NativeLoops() as loops:
        got = outcome(lw.accelerate(function), ours)
    assert got == outcome(function, plain) and len(got[1]) == 4
    assert ours.tolist() == plain.tolist() and loops.ticks and loops.reasons == [""]


def test_recursion_that_is_deep_or_fails_is_resumed_in_every_frame():
    def function(rows):
        for row in rows:
            quicksort(row, 0, 299 + int(row[0] > 0))

    ours, plain = (np.arange(600.0).reshape(2, 300) for _ in range(2))
    ours[1], plain[1] = ours[1, ::-1].copy(), plain[1, ::-1].copy()
    with NativeLoops() as loops:
        assert outcome(lw.accelerate(function), ours) == outcome(function, plain)
    assert "it recurses deeply" in loops.reasons and ours.tolist() == plain.tolist()


def test_ints_go_past_64_bits_and_come_back():
    def function(n):
        total = 0
        for i in range(1, n):
            total += fibonacci(i % 9) * 2**58 if i % 500 < 30 else -total // 2
        return total

    with must_be_native(exits=200):
        assert lw.accelerate(function)(2000) == function(2000)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u1"])
def test_formulas_and_sums_of_every_length(dtype):
    def function(x, out, sums, lengths):
        for at, n in enumerate(lengths):
            out[at, :n] = x[:n] * 2 + x[n:0:-1]
            sums[at] = x[:n].sum(), x[:n].max(), x[:n].argmin()

    x = (np.random.default_rng(0).random(32769) * 50).astype(dtype)
    out, sums = np.zeros((len(LENGTHS), 32770), dtype), np.zeros((len(LENGTHS), 3))
    with must_be_native():
        lw.accelerate(function)(x, out, sums, np.array(LENGTHS))
    for row, (total, most, place), n in zip(out, sums, LENGTHS, strict=True):
        assert np.array_equal(row[:n], x[:n] * 2 + x[n:0:-1]) and not row[n:].any()
        assert (most, place) == (x[:n].max(), x[:n].argmin())
        exact = math.fsum(x[:n].tolist())
        assert abs(total - exact) <= exact * {"f4": 2**-24, "f8": 1e-14}.get(dtype, 0)


def test_a_sum_does_not_stall_and_a_mean_does_not_overflow():
    def function(rows, out):
        for i in range(len(rows)):
            out[i] = rows[i].sum(), rows[i].mean(), rows[i].var()

    rows, out = np.full((40, 30000), 0.1), np.zeros((40, 3))
    rows[-1] = 1e308
    with must_be_native(exits=1), np.errstate(over="ignore"):
        lw.accelerate(function)(rows, out)
    assert out[0].tolist() == pytest.approx(
        [float(Fraction(0.1) * 30000), 0.1, 0], rel=1e-14, abs=0
    )
    assert out[-1, 1] == pytest.approx(1e308, rel=1e-14)


def test_a_square_is_the_c_librarys():
    def function(x, out):
        for i in range(len(x)):
            out[i] = x[i] ** 2

    rng = np.random.default_rng(0)
    x = np.ldexp(rng.random(400_000) + 1, rng.integers(-60, 60, 400_000))
    with must_be_native():
        lw.accelerate(function)(x, out := np.empty_like(x))
    assert out.tolist() == [v**2 for v in x.tolist()]


def test_exp_is_one_function_in_a_loop_and_outside():
    def function(x, out):
        for i in range(len(x)):
            out[i] = np.exp(x[i])

    x = np.random.default_rng(0).normal(0, 9, 5000)
    with must_be_native():
        lw.accelerate(function)(x, out := np.empty_like(x))
    assert np.array_equal(out, lw.exp(x))


def test_a_warning_that_would_be_an_error_is_raised():
    def function(x, out):
        for i in range(len(x)):
            out[i] = 1 / x[i]

    x, accelerated = np.arange(-50.0, 50), lw.accelerate(function)
    with must_be_native():
        accelerated(x, np.zeros(100))
    with warnings.catch_warnings(), NativeLoops() as loops:
        warnings.simplefilter("error")
        with pytest.raises(RuntimeWarning, match="divide by zero"):
            accelerated(x, out := np.zeros(100))
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
            accelerated(x, out)
    assert np.count_nonzero(out) == 50 and len(loops.reasons) == 2


def test_python_takes_a_step_and_the_loop_goes_on_natively(capsys):
    def function(x, seen):
        for i, row in enumerate(x):
            for j in range(len(row)):
                row[j] += SCALE
                if j == 70:
                    print(i)
                    seen[i] = row[:2]

    x, seen = np.zeros((3, 400)), {}
    with must_be_native(exits=6):
        lw.accelerate(function)(x, seen)
    assert capsys.readouterr().out == "0\n1\n2\n" and (x == SCALE).all() and seen[2].base is x
    text = lw.explain(lw.accelerate(function), x, seen).strategy
    first = function.__code__.co_firstlineno
    assert f"line {first + 1}: native loop" in text
    assert f"line {first + 5}: leaves the loop: print runs in Python" in text


SCALE = 2


def test_globals_and_helpers_stay_live(monkeypatch):
    def function(x):
        for i in range(len(x)):
            x[i] = SCALE + fibonacci(i % 3)
        return x.tolist()

    accelerated = lw.accelerate(function)
    for name, value in (
        ("SCALE", 2),
        ("SCALE", 2.5),
        ("fibonacci", abs),
        ("fibonacci", lambda n: -n),
    ):
        monkeypatch.setitem(globals(), name, value)
        with must_be_native():
            assert accelerated(np.zeros(50)) == function(np.zeros(50))


def test_an_iterator_that_others_hold_is_left_where_python_would_leave_it():
    def function(items, limit):
        total = 0
        for at, (a, b) in items:
            total += a * b + at
            if total > limit:
                break
        return total

    def rest(function, make):
        items = enumerate(make(), 5)
        return function(items, 9000), list(items)

    for make in (
        lambda: zip(range(3, 900, 4), reversed(np.arange(99)), strict=False),
        lambda: zip(tuple(range(99)), np.ones(200), strict=False),
    ):
        with must_be_native():
            assert rest(lw.accelerate(function), make) == rest(function, make)

    def pairs():
        return zip(*[iter(range(200))] * 2, strict=True)

    assert rest(lw.accelerate(function), pairs) == rest(function, pairs)


def test_a_loop_that_keeps_leaving_gives_up_and_a_short_one_wakes_for_long_work():
    def leaving(n, counts):
        for i in range(n):
            if i % 2:
                counts[i % 7] = i

    with NativeLoops() as loops:
        lw.accelerate(leaving)(100_000, {})
    assert 0 < len(loops.reasons) < 200

    def summed(n):
        total = 0
        for i in range(n):
            total += i
        return total

    accelerated = lw.accelerate(summed)
    with NativeLoops() as loops:
        assert [accelerated(2) for _ in range(200)] == [1] * 200
    assert 0 < loops.ends < 100
    with must_be_native() as loops:
        assert accelerated(100_000) == sum(range(100_000))
    assert loops.ticks > 100_000


def test_bits_do_not_depend_on_earlier_calls():
    def function(rows, log, every):
        total = 0.0
        for i in range(len(rows)):
            total = rows[i] @ rows[i] - total
            if i % every == 0:
                log[i] = total
        return total, log

    rows = np.random.default_rng(0).random((300, 50))
    accelerated = lw.accelerate(function)
    with must_be_native(exits=9):
        first = accelerated(rows, {}, 100)
    for other in rows, rows[:2], np.ones((3, 40000)):
        accelerated(other, {}, 1)
        assert accelerated(rows, {}, 100) == first


def test_large_arrays_are_left_to_regions(fuses):
    def function(u, steps):
        for _ in range(steps):
            u[1:-1] += 0.1 * (u[2:] - u[:-2])
        return u

    u, accelerated = np.random.default_rng(0).random(50_000), lw.accelerate(function, strict=True)
    with NativeLoops() as loops:
        assert np.array_equal(accelerated(u.copy(), 20), function(u.copy(), 20))
    assert not loops.ticks
    with must_be_native():
        assert np.array_equal(accelerated(u[:99].copy(), 20), function(u[:99].copy(), 20))


def spin(x, state, count):
    try:
        while not state["stop"]:
            count += 1
            x[count % len(x)] = count
    finally:
        state["count"] = count


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
def test_ctrl_c_stops_a_loop_with_its_variables_up_to_date():
    accelerated, x = lw.accelerate(spin), np.zeros(1)
    accelerated(x, {"stop": True}, 0)
    threading.Timer(0.3, (state := {"stop": False}).update, [{"stop": True}]).start()
    accelerated(x, state, 0)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(20):
            with NativeLoops() as loops, pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                accelerated(x, state := {"stop": False}, 0)
            assert loops.ticks and state["count"] == x[0] > 0
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_other_threads_run_and_may_resize_the_loops_array():
    x, state = np.zeros(1 << 20), {"stop": False}

    def meddle():
        while not x.any():
            time.sleep(0.01)
        state["seen"] = x.max()
        state["stop"] = True

    def shrink(*_):
        x.resize(3, refcheck=False)

    thread = threading.Thread(target=meddle)
    thread.start()
    with NativeLoops() as loops:
        lw.accelerate(spin)(x, state, 0)
    thread.join()
    assert loops.ticks and state["count"] >= state["seen"] > 0

    def function(x):
        for i in range(1 << 20):
            x[i] = i
            if i == 5000:
                shrink()

    assert "IndexError" in outcome(lw.accelerate(function), x)[0]


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.skipif(sys.platform != "linux", reason="needs mprotect")
def test_no_loop_touches_the_pages_beside_its_array():
    def function(x, first, last):
        for i in range(first, last):
            x[i:] += x[i:][::-1] * x[:i].sum()
            x[i] = x[i - 1] + x[::-3].max()

    memory = mmap.mmap(-1, 3 * mmap.PAGESIZE)
    whole = np.frombuffer(memory, np.int64).reshape(3, -1)
    for page in whole[::2]:
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), mmap.PAGESIZE, 0)
    accelerated = lw.accelerate(function)
    for x in whole[1], whole[1, -37:], whole[1, :37], whole[1, ::-1]:
        for ends in (0, len(x)), (1 - len(x), 0), (0, len(x) + 1), (-len(x), 0):
            x[:] = plain = np.arange(len(x))
            with NativeLoops() as loops:
                got = outcome(accelerated, x, *ends)
            assert got == outcome(function, plain, *ends) and x.tolist() == plain.tolist()
            assert loops.ends or loops.reasons


@needs_the_gil
def test_ten_times_the_turns_need_no_more_memory():
    def function(x, turns):
        for turn in range(turns):
            y, pair = np.zeros(100 + turn % 7) + x[0], [turn + 0.5, math.gamma(2.5)]
            x = x * 0.5 + y[:200].sum() * 0 + pair[0]
        return x

    accelerated, peaks = lw.accelerate(function), []
    accelerated(np.ones(50), 100)
    for turns in 10_000, 100_000:
        tracemalloc.start()
        with must_be_native():
            accelerated(np.ones(50), turns)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 20_000


def test_an_object_with_a_finaliser_is_dropped_when_python_would_drop_it():
    class Noted:
        def __del__(self):
            seen.append(x.sum())

    def function(x):
        item = Noted()
        for i in range(len(x)):
            x[i] = 1
            item = i
        return item

    seen, x = [], np.zeros(500)
    with must_be_native():
        lw.accelerate(function)(x)
    assert seen == [1]


def busy(x):
    try:
        while not x[0]:
            x[1] = 1
    finally:
        x[1] = 0


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
def test_an_interrupt_meets_the_handlers_inside_the_loop():
    def function(x):
        for epoch in range(len(x)):
            try:
                busy(x)
            except KeyboardInterrupt:
                return "stopped", epoch

    accelerated = lw.accelerate(function)
    accelerated(np.ones(20))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with NativeLoops() as loops:
            try:
                got = accelerated(x := np.zeros(20))
            except KeyboardInterrupt:
                got = None
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert got == ("stopped", 0) and not x.any() and loops.ticks


@needs_the_gil
@pytest.mark.parametrize("make", [range, lambda n: list(range(n))])
def test_threads_that_share_an_iterator_take_each_item_once(make):
    @lw.accelerate
    def work(items, x):
        for i in items:
            for _ in range(2000):
                x[i] += 1

    work(iter(make(50)), np.zeros(50))
    given = iter(make(20_000)), np.zeros(20_000)
    threads = [threading.Thread(target=work, args=given) for _ in range(2)]
    with NativeLoops() as loops:
        for each in threads:
            each.start()
        for each in threads:
            each.join()
    assert loops.ticks and (given[1] == 2000).all()


def test_a_loop_that_sums_floats_stays_native_after_many_versions():
    def function(a, b, c, x):
        for _ in range(len(x)):
            total = (a + 1).max() + (b + 1).max() + (c + 1).max() + x.sum()
        return total

    x, accelerated = np.random.default_rng(0).normal(size=777), lw.accelerate(function)
    for lengths in list(np.ndindex(4, 4, 4))[:34]:
        accelerated(*(np.ones(n + 1) for n in lengths), x)
    with must_be_native():
        accelerated(*[np.ones(9)] * 3, x)


AWKWARD = {
    "formulas in a tuple": "for x in (a + 1, a * 2):\n  kept = x[0]\n  if i == 10: str(x)",
    "a list that shrinks": (
        "l = [1, 2, 3, 4, i]\n for x in reversed(l):\n  l.pop(); l.pop()\n  if i == 9: str(x)\n"
        "  out.append(x)"
    ),
    "views of two bases": "kept = a[1:], frozen[1:]",
    "NaN as a marker": "x = max(np.nan, 1.0) if i % 2 else 2.0\n out.append(x)",
    "NaN from a list": "out.append(gaps[i % 7])",
    "a square of bools": "if i == 19: kept = (a > 1) ** 2",
    "a turned broadcast": "if i == 19: kept = wide + 1",
    "ranges that are kept": "kept = range(0, i, 3), range(i, 5)",
    "an order": "if i == 19: kept = np.copy(a, 'f')",
    "a shape in pieces": "if i == 19: np.reshape(a, 2, 3)",
    "decimals that are no int": "if i == 19: np.round(a, 0.0)",
    "a float beyond float32": "if i == 19: kept = small < 1e308",
}


@needs_the_gil
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_steps(name):
    a = np.arange(6.0)
    names = {"np": np, "a": a, "frozen": np.broadcast_to(a, 6), "small": a.astype("f4")}
    names |= {"wide": np.broadcast_to(a, (5, 6)).T, "gaps": [*[1.0] * 6, np.nan]}
    body = AWKWARD[name].replace("\n", "\n ")
    lines = "def f(out):", "kept = 0", f"for i in range(20):\n  {body}", "out += [kept]"
    exec("\n ".join(lines), names)
    with np.errstate(over="raise" if "float32" in name else "warn"):
        with NativeLoops() as loops:
            got = outcome(lw.accelerate(names["f"]), ours := [])
        want = outcome(names["f"], plain := [])
    assert loops.ticks and repr((got, ours)) == repr((want, plain))
    assert_same(ours, plain)
    assert [x is np.nan for x in ours] == [x is np.nan for x in plain]


def test_strict_refuses_a_loop_however_often_it_is_called():
    @lw.accelerate(strict=True)
    def function(items):
        for _ in items:
            pass

    for _ in range(40):
        with pytest.raises(lw.TracingError, match="a loop may not stay"):
            function({1, 2})


@needs_the_gil
@pytest.mark.parametrize(
    "first", [7, -(2**40), 0.5, np.int64(3), np.float64(2), True, np.float32(1)]
)
@pytest.mark.parametrize("last", [None, 0, 2**30, 2**63, 2**70, 1.5, True, np.int64(1), "x", [1]])
def test_the_array_of_a_long_list_is_numpys(first, last):
    def converted(items):
        return np.array(items), np.asarray(items)

    items = [first] * 99 + [first if last is None else last]
    got, want = (outcome(f, items) for f in (lw.accelerate(converted), converted))
    if isinstance(want[0], str):
        assert got[0] == want[0]
    else:
        assert [(x.dtype, x.tolist(), x.flags) for x in got] == [
            (x.dtype, x.tolist(), x.flags) for x in want
        ]


@needs_the_gil
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_nan_in_a_list_keeps_its_identity(dtype):
    def copied(items):
        out = []
        for each in items:
            out.append(each)
        return out == items

    def shared(x):
        first, second, pairs = [], [], []
        for i in range(len(x)):
            value = x[i]
            first.append(value)
            second.append(value)
            pairs.append((x[i],) + (value, value))  # noqa: RUF005
        return first == second, [pair[1:2] == pair[2:] for pair in pairs], pairs[77][0] in first

    def unshared(x):
        out = []
        for value in x:
            out.append(value)
        return out

    x = np.ones(500, dtype)
    x[77] = np.nan
    with must_be_native(exits=3):
        assert lw.accelerate(copied)(list(x))
    assert lw.accelerate(shared)(x) == shared(x)
    with must_be_native():
        assert np.array_equal(lw.accelerate(unshared)(x), x, equal_nan=True)


@needs_the_gil
def test_no_finaliser_runs_in_the_middle_of_a_store_to_a_list():
    def paired(items):
        for i in range(len(items)):
            items[i] = (i, i + 0.5)

    class Garbage:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            seen.append(type(items[-1]))

    accelerated, threshold = lw.accelerate(paired), gc.get_threshold()
    items, seen = [1.5] * 20_000, []
    accelerated([1.5] * 100)
    gc.collect()
    gc.set_threshold(5000)
    try:
        Garbage()
        with must_be_native():
            accelerated(items)
    finally:
        gc.set_threshold(*threshold)
    assert gc.isenabled()
    gc.collect()
    assert seen == [tuple]

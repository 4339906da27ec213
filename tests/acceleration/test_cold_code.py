"""Code that no one has decorated: it means the same, is cheap while cold, and keeps its bits."""

import random
import signal
import threading
import time

import numpy as np
import pytest
import unedited
from fusing import FusedSteps, NativeLoops, must_be_native, must_fuse, readings
from unedited import PACES, lazily, paced, run_module

from lanewise.acceleration import modes


@pytest.mark.parametrize("pace", PACES)
@pytest.mark.parametrize("way", [unedited.in_a_function, unedited.at_module_level])
def test_random_programs(way, pace, soak):
    found = unedited.differences(range(3000 if soak else 15), way, pace)
    assert not found, found[0]


def test_random_loops_at_module_level(soak):
    assert not unedited.differences_of_loops(range(2000 if soak else 5))


TERMS = [
    *("np.exp({} / 9)", "np.sin({})", "abs({}) ** 1.5", "abs({}) ** t", "({} * {})", "({} - t)"),
    *("({0} - {0}.mean())", "({} / np.sum({} ** 2))", "{}.cumsum(0)", "({} * np.tanh(t))"),
    *("({} * (1 + 2j) * {}).real", "({} + {}.std(0))", "helper({})", "np.gradient({}, axis=0)"),
    *("({} + np.linalg.norm({}, axis=1)[:, None])", "{}[::-1]", "({} + np.dot(a[0], b[1]))"),
]


def formula(rng, depth):
    term = rng.choice(TERMS) if depth else rng.choice("ab")
    return term.format(*(formula(rng, depth - 1) for _ in range(2))) if depth else term


def bits_of(seed, shape, due):
    rng = random.Random(seed)
    source = f"""
def helper(x):
    return np.log1p(x * x) - x.sum(0)
def program(a, b, t):
    a = {formula(rng, 2)}
    return {formula(rng, 2)}
"""
    exec(source, names := {"np": np})
    a, b = np.random.default_rng(seed).normal(size=(2, *shape)).astype(rng.choice(["f4", "f8"]))
    with paced(large=1000, due=due), FusedSteps() as fused:
        return lazily(names["program"])(a, b, 0.7).tobytes(), fused.total


@pytest.mark.parametrize("shape", [(9, 37), (50, 70)])
def test_bits_do_not_show_whether_code_is_hot(shape, soak):
    steps = np.zeros(2)
    for seed in range(400 if soak else 6):
        (cold, cold_steps), (hot, hot_steps) = (bits_of(seed, shape, due) for due in (1 << 40, 0))
        assert cold == hot, seed
        steps += cold_steps, hot_steps
    assert steps.all()


def test_small_exact_steps_compile_nothing_until_they_are_hot():
    source = (
        "def step(x):\n    return (x * 2 + 1) / 3\nfor _ in range(turns):\n    x = step(x); log(1)"
    )
    with paced(due=2000), readings() as read, FusedSteps() as fused:
        run_module(source, x=np.ones(9), turns=50, log=[].append)
        assert not read
        names = run_module(source, x=np.ones(9), turns=3000, log={}.get)
    assert fused.total > 3000 and (names["x"] == 1).all()


def test_a_large_step_is_compiled_at_once():
    x = np.arange(float(modes.LARGE))
    with must_fuse(4):
        names = run_module("y = x * 2 + 1\nz = (y - x).max()", x=x)
    assert np.array_equal(names["y"], x * 2 + 1) and names["z"] == x.size


def test_code_with_no_arrays_reads_nothing_and_gets_its_own_code_back():
    source = """
def key(word):
    return len(word), word[::-1]
counts = {}
for n in range(30_000):
    counts[str(n % 7)] = counts.get(str(n % 7), 0) + 1
words = sorted(map(str, range(5000)), key=key)
"""
    with paced(), readings() as read, NativeLoops() as loops:
        names = run_module(source)
    assert not read and not loops.ticks and names["counts"]["0"] == 4286
    assert not modes.program_of(names["key"].__code__)


def test_a_modules_loop_is_native_and_its_helpers_see_its_globals():
    source = """
def force():
    return -k * x
x, v, k = 1.0, 0.0, 2.0
for step in range(100_000):
    v += force() * 0.001
    x += v * 0.001
"""
    exec(source, plain := {})
    with paced(due=100), must_be_native():
        names = run_module(source)
    assert [names[each] for each in ("x", "v", "step")] == [plain[x] for x in ("x", "v", "step")]


def test_a_modules_loop_leaves_its_globals_as_they_were_when_it_raised():
    source = """
try:
    for i in range(100_000):
        before = i * 2
        after = 1 / (50_000 - i)
except ZeroDivisionError:
    seen = i, before, after
"""
    with paced(due=100), NativeLoops() as loops:
        assert run_module(source)["seen"] == (50_000, 100_000, 1.0)
    assert loops.ticks


def test_a_thread_sees_and_stops_a_modules_loop():
    source = """
def watch():
    global running
    while turns < 200_000:
        sleep(0.001)
    running = False
turns, running = 0, True
Thread(target=watch).start()
while running:
    turns += 1
    if turns > 10**9:
        running = False
"""
    with paced(due=100):
        assert (
            200_000
            <= run_module(source, Thread=threading.Thread, sleep=time.sleep)["turns"]
            < 10**9
        )


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer's signal")
def test_a_signals_handler_sees_a_modules_loop():
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets signals")
    source = """
class Job:
    def save(self):
        seen.append(turns)
def handle(*_):
    job.save()
job = Job()
turns = 0
old = signal.signal(signal.SIGALRM, handle)
signal.setitimer(signal.ITIMER_REAL, 0.3)
while not seen:
    turns += 1
signal.signal(signal.SIGALRM, old)
"""
    with paced(due=100):
        names = run_module(source, signal=signal, seen=[])
    assert names["turns"] - names["seen"][0] <= 1


def test_a_function_gives_the_same_bits_whether_or_not_a_loop_calls_it():
    source = """
def energy(x):
    return float(x @ x)
first, others = energy(x), 0
for _ in range(300):
    others += (energy(x) != first) + (x.sum() > 1e9)
"""
    for seed in range(4):
        with paced(due=50), must_fuse():
            assert run_module(source, x=np.random.default_rng(seed).normal(size=999))["others"] == 0


def test_code_that_is_run_with_two_namespaces_keeps_them_apart():
    code = compile("y = x * 2 + 1\nfor i in range(9000): t = i", "<script>", "exec")
    outer, inner = {"x": np.ones(3)}, {"x": np.zeros(3)}
    with paced(large=2, due=0):
        exec(unedited.launching.accelerated(code, unedited.MODE), outer, inner)
    assert (inner["y"] == 1).all() and inner["t"] == 8999 and not {"y", "t"} & outer.keys()


def test_a_callback_and_a_classs_own_methods_are_adopted():
    source = """
class Field:
    def __init__(self, x):
        self.x = x * 2 + 1
        log(self)
def twice(x):
    return x * 2 + 1
made = Field(x).x, *map(twice, [x])
"""
    x = np.ones(modes.LARGE)
    with must_fuse(4):
        assert all((each == 3).all() for each in run_module(source, x=x, log=id)["made"])


@pytest.mark.frameworks
def test_numba_gets_a_functions_own_code():
    source = """
import numba
def total(x):
    return x.sum() * 2 + 1
plain = [*map(total, [x])]
compiled = numba.njit(total)(x), *map(total, [x])
"""
    pytest.importorskip("numba")
    names = run_module(source, x=np.ones(9))
    assert [*names["plain"], *names["compiled"]] == [19] * 3
    assert not modes.program_of(names["total"].__code__)


@pytest.mark.frameworks
def test_torch_compile_gets_a_helpers_own_code():
    source = """
import torch
def helper(x):
    return x * 2 + 1
def outer(x):
    return helper(x) - 1
plain = [*map(helper, [x])]
result = torch.compile(outer, backend="eager", fullgraph=True)(torch.ones(3))
"""
    assert run_module(source, x=np.ones(9))["result"].tolist() == [2] * 3


def test_arrays_may_have_all_of_numpys_axes():
    a, b = np.ones((600, *[1] * 39)), np.arange(600.0)
    assert np.array_equal(lazily(lambda a, b: a + b)(a, b), a + b)

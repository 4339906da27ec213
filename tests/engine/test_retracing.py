"""When a fused function's body runs again, and what the body sees then."""

import enum
import functools
import gc
import math
import types
import weakref
from typing import NamedTuple

import numpy as np
import pytest

import lanewise as lw

X = np.arange(100, dtype=np.float64)
GAIN = 2.0


def test_a_function_that_reads_no_size_is_traced_once_for_all_shapes():
    traces = []

    @lw.fuse
    def energy(x, axis):
        traces.append(x.ndim)
        return lw.sum(x[1:] * x[:-1], axis) * math.sqrt(GAIN * np.float32(2))

    for n in range(2, 100):
        assert energy(X[:n], 0) == (X[1:n] * X[: n - 1]).sum() * 2
    assert len(traces) <= 2


@pytest.mark.parametrize(
    "read",
    [len, lambda x: x.size, lambda x: (x * 2)[1:].shape[0] + 1, lambda x: sum(1 for _ in x)],
)
def test_a_function_that_reads_a_size_sees_a_real_int(read):
    @lw.fuse
    def mean(x):
        count = read(x)
        assert type(count) is int
        return lw.sum(x) * (1 / count) if count % 2 else lw.sum(x) / count, count

    for n in range(1, 20):
        assert mean(X[:n]) == (pytest.approx(X[:n].mean()), n)


def test_a_function_is_traced_again_only_for_the_shapes_that_it_reads():
    traces = []

    @lw.fuse
    def weighted(x, y, start):
        traces.append((len(x), start))
        return lw.sum(y[start:]) * len(x)

    for m in range(10, 40):
        for n, start in (3, 0), (4, 0), (3, 1):
            assert weighted(X[:n], X[:m], start) == X[start:m].sum() * n
    assert traces == [(3, 0), (4, 0), (3, 1)]


@pytest.mark.parametrize("seed", range(4))
def test_the_shapes_that_a_function_reads_may_depend_on_one_another(seed):
    def branching(x, y, z, shift):
        if len(x) % 3 == 0:
            return x + shift
        if len(x) % 3 == 1:
            return x * y.shape[0] + shift
        return x * (len(z[shift:] + 1) if shift > 1 else shift)

    fused, rng = lw.fuse(branching), np.random.default_rng(seed)
    for *lengths, shift in rng.integers(0, 5, (400, 4)).tolist():
        args = *(X[1 : n + 2] for n in lengths), shift
        assert fused(*args).tolist() == branching(*args).tolist()


def test_int_arguments_move_a_slice():
    window = lw.fuse(lambda x, start, stop, step: x[start:stop:step] + 0)
    for start, stop, step in np.random.default_rng(0).integers(-110, 110, (500, 3)).tolist():
        step = step % 3 - 1 or 2
        assert window(X, start, stop, step).tolist() == X[start:stop:step].tolist()


def test_literals_that_are_equal_as_keys_are_not_confused():
    flags = np.array([True, False, True, True])
    fused = lw.fuse(lambda x: x * {2: 1, 3: 1.0, 4: True}[len(x)])
    assert [fused(flags[:n]).dtype for n in (2, 3, 4)] == [int, float, bool]
    signed = lw.fuse(lambda x: [lw.where(x, k, 1) for k in (0.0, -0.0, math.nan, -math.nan)])
    assert [np.signbit(each[0]) for each in signed(X[1:])] == [False, True] * 2


def scaled_by_a_global(x):
    return x * GAIN


def ways_to_capture():
    """Each is a function, and what changes the factor that it reads."""
    gain, table, listed, array = 2.0, {"gain": 2.0}, [[2.0]], np.array([2.0])
    holder, module = types.SimpleNamespace(gain=2.0), types.ModuleType("settings")
    module.gain = 2.0

    def set_closure(value):
        nonlocal gain
        gain = value

    class Settings:
        gain = 2.0

    class Pair(NamedTuple):
        def scale(self):
            return gain

    class Mode(enum.Enum):
        ONLY = 1

        def scale(self):
            return gain

    def decorated(wrapped):
        return functools.wraps(wrapped)(lambda x: wrapped(x) * gain)

    def with_default(x, factor=2.0):
        return x * factor

    def edited(x):
        return x * 2.0

    inner, pair, mode, threads = lw.fuse(lambda x: x * gain), Pair(), Mode.ONLY, lw.get_num_threads
    return [
        (decorated(lw.abs), set_closure),
        (decorated(lw.fuse(lambda x: x)), set_closure),
        (lambda x: x * pair.scale(), set_closure),
        (lambda x: x * mode.scale(), set_closure),
        (lambda x: x * threads(), lambda value: lw.set_num_threads(int(value))),
        (with_default, lambda value: setattr(with_default, "__defaults__", (value,))),
        (edited, lambda _: setattr(edited, "__code__", (lambda x: x * 3.0).__code__)),
        (scaled_by_a_global, lambda value: globals().update(GAIN=value)),
        (lambda x: scaled_by_a_global(x), lambda value: globals().update(GAIN=value)),
        (lambda x: x * gain, set_closure),
        (lambda x: inner(x), set_closure),
        (lambda x: x * table["gain"], lambda value: table.update(gain=value)),
        (lambda x: x * table.get("gain"), lambda value: table.update(gain=value)),
        (lambda x, at=listed: x * at[0][0], lambda value: listed[0].__setitem__(0, value)),
        (lambda x: x * array, array.fill),
        (lambda x: x * array[0].item(), array.fill),
        (lambda x: x * holder.gain, lambda value: setattr(holder, "gain", value)),
        (lambda x: x * module.gain, lambda value: setattr(module, "gain", value)),
        (lambda x: x * Settings.gain, lambda value: setattr(Settings, "gain", value)),
        (lambda x: x * getattr(module, "late", 2.0), lambda value: setattr(module, "late", value)),
    ]


@pytest.mark.parametrize("way", range(len(ways_to_capture())))
def test_a_captured_value_is_read_on_each_call(way, monkeypatch, set_threads):
    set_threads(2)
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    function, change = ways_to_capture()[way]
    fused = lw.fuse(function)
    assert [fused(X[1:n])[0] for n in (5, 6, 7)] == [2, 2, 2]
    change(3.0)
    assert [fused(X[1:n])[0] for n in (5, 6, 7, 8, 9, 7)] == [3] * 6


def test_a_function_that_changes_what_it_captures_runs_on_each_call():
    queue, count = [3, 2, 1], 0

    @lw.fuse
    def counted(x):
        nonlocal count
        count += 1
        return x * count

    for fused in counted, lw.fuse(lambda x: x * queue.pop()):
        assert [fused(X[1:n])[0] for n in (5, 5, 7)] == [1, 2, 3]


def test_an_argument_does_not_outlive_the_fused_function():
    class Model:
        def __init__(self):
            self.step = lw.fuse(lambda _self, x: x * 2)

    model = Model()
    for _ in range(3):
        model.step(model, X)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_a_function_may_catch_the_error_of_a_new_shape():
    @lw.fuse
    def added(x, y):
        try:
            return x + y
        except ValueError:
            return x

    assert [added(X[1:3], X[1:n]).tolist() for n in (3, 4, 3)] == [[2, 4], [1, 2], [2, 4]]
    assert added(X[1:4], X[1:4]).tolist() == [2, 4, 6]


def test_a_new_shape_that_does_not_fit_names_the_step():
    fused = lw.fuse(lambda x, y: lw.sum(x * y) + x[3])
    fused(X[:5], X[:5])
    with pytest.raises(lw.InvalidArgumentError, match=r"multiply: .*\(6,\).*\(5,\)"):
        fused(X[:6], X[:5])
    with pytest.raises(lw.OutOfRangeError, match="<lambda>: index 3 is out of range"):
        fused(X[:3], X[:3])


def test_a_captured_array_is_read_with_no_new_trace():
    traces, bias = [], np.zeros(100)

    @lw.fuse
    def shifted(x):
        traces.append(None)
        return x * GAIN + bias

    for value in range(5):
        bias[:] = value
        assert shifted(X)[1] == 2 + value
    assert len(traces) == 1

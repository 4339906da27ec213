"""A fused function sees the state around it, and leaves it, as the plain function would.

Each program makes a function, calls it, changes something and calls it again. It runs once plainly
and once fused, and all that it yields must agree.
"""

import dataclasses
import enum
import types

import numpy as np
import pytest

import lanewise as lw

X = np.array([1.0, 2.0])
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def around(change, function):
    yield function(X), function(X)
    change()
    yield function(X)


@program
def pickling_hooks_do_not_run(fuse):
    class Layer:
        __slots__ = "__dict__", "scale"

        def __getstate__(self):
            raise AssertionError

    layer = Layer()
    layer.weight, layer.scale = np.ones(2), 2.0
    yield fuse(lambda self, x: x * self.weight * self.scale)(layer, X)


@program
def a_counter_counts_each_call_once(fuse):
    state, weight = {"calls": 0}, np.ones(2)

    def function(x, k):
        state["calls"] += 1
        return x * float(weight[0]) * state["calls"] if k > 0 else x

    fused = fuse(function)
    yield [fused(x, 1.0) for x in (X, X, X.view(np.recarray), X.view(np.recarray))], state


@program
def a_cache_holds_a_real_array(fuse):
    cache, weight = {}, np.array([1.0, 3.0])

    def function(x):
        if "shares" not in cache:
            cache["shares"] = weight / weight.sum()
        return x * cache["shares"]

    yield from around(weight.sort, fuse(function))
    yield cache


@program
def stored_results_are_real_arrays(fuse):
    model, log, last = types.SimpleNamespace(mean=0.0), [], None

    def function(x):
        nonlocal last
        model.mean = last = model.mean / 2 + x
        log.append((len(log), x.sum()))
        return model.mean * 2

    yield from around(tuple, fuse(function))
    yield model.mean, log, last


@program
def a_log_of_results_gains_one_for_each_call(fuse):
    log = []
    yield from around(tuple, fuse(lambda x: log.append(x * 2) or x + 1))
    yield log


@program
def an_argument_is_read_before_its_memory_is_written(fuse):
    buffer = np.ones(3)

    def function(x):
        doubled = x * 2
        buffer[:] = 7
        return doubled

    yield fuse(function)(buffer[1:]), buffer


@program
def a_class_is_reached_through_its_instance(fuse):
    class Optimiser:
        rate = 1.0

    (own := Optimiser()).rate = 4.0
    for read in lambda x: x * own.rate / own.__class__.rate, lambda x: x * type(own).rate:
        yield from around(lambda: setattr(Optimiser, "rate", Optimiser.rate + 1), fuse(read))


@program
def a_class_or_a_special_method_is_replaced(fuse):
    class First:
        def __call__(self, x):
            return x

        apply = __call__

    class Second(First):
        def apply(self, x):
            return -x

    step = First()
    yield from around(lambda: setattr(step, "__class__", Second), fuse(lambda x: step.apply(x)))
    yield from around(lambda: setattr(Second, "__call__", Second.apply), fuse(lambda x: step(x)))


@dataclasses.dataclass
class Config:
    k: int


def matched(config):
    match config:
        case Config(k):
            return k


@program
def attributes_are_read_without_being_named(fuse):
    config, other = Config(1), types.SimpleNamespace(k=1)
    spaces = types.SimpleNamespace(k=1), other
    reads = [matched, lambda c: len(str(c)), lambda c: len(f"{c}"), "{0.k}".format]

    def grow():
        config.k *= 100

    for read in reads:
        yield from around(grow, fuse(lambda x, read=read: x * float(read(config))))
    yield from around(lambda: setattr(other, "k", 2), fuse(lambda x: x * (spaces[0] == other)))


@program
def state_hides_in_what_looks_constant(fuse):
    class Mode(enum.Enum):
        ONLY = [1.0]  # noqa: RUF012

    class Failure(Exception):
        k = 1.0

    table = [1.0]
    scaled = np.frompyfunc(lambda k: k * table[0], 1, 1)
    yield from around(
        lambda: Mode.ONLY.value.insert(0, 2.0), fuse(lambda x: x * Mode.ONLY.value[0])
    )
    yield from around(lambda: setattr(Failure, "k", 2.0), fuse(lambda x: x * Failure.k))
    yield from around(lambda: table.insert(0, 2.0), fuse(lambda x: x * scaled(3.0)))
    function = fuse(lambda x: x * function.k)
    function.k = 1.0
    yield from around(lambda: setattr(function, "k", 2.0), function)


@program
def identities_and_types_are_the_real_ones(fuse):
    rng, other = np.random.default_rng(0), X.copy()
    same = fuse(lambda a, b: a * 0 if a is b else a + b)
    yield same(X, other), same(X, X), fuse(lambda x: x * (x is other))(other)
    yield fuse(lambda x: x * (type(x) is np.ndarray) + rng.random())(X)
    yield fuse(lambda x, k: x * ((k > 1) is True) * (type(float) is type))(X, 2.0)
    yield fuse(lambda x: x.numpy() if hasattr(x, "numpy") else np.asarray(x) * x.itemsize)(X)


@program
def an_update_in_place_may_narrow(fuse):
    def function(x):
        y = x * 2
        y /= np.sqrt(2)
        return y

    yield fuse(function)(X.astype(np.float32))


def assert_same(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(got, tuple | list | dict):
        values = (x.values() if isinstance(x, dict) else x for x in (got, wanted))
        for pair in zip(*values, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("steps", PROGRAMS, ids=lambda each: each.__name__)
def test_it_is_the_same_fused(steps):
    assert_same(list(steps(lw.fuse)), list(steps(lambda function: function)))


@pytest.mark.parametrize("show", [str, repr, "{}".format])
def test_a_traced_value_has_no_text(show):
    with pytest.raises(lw.TracingError, match="no contents"):
        lw.fuse(lambda x: (x, show(x.sum())))(X)


def test_a_value_that_is_made_for_each_call_brings_no_new_trace():
    @dataclasses.dataclass(frozen=True)
    class Gain:
        k: float

    traces = []
    fused = lw.fuse(lambda x, gain, part: traces.append(None) or x[part] * gain.k)
    assert [fused(X, Gain(k), slice(1, 2))[0] for k in (2.0, 2.0, 3.0, 2.0)] == [4, 4, 6, 4]
    assert len(traces) == 2

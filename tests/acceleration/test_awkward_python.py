"""Python that a compiler could easily get wrong, or keep compiling for ever."""

import bdb
import collections
import functools
import gc
import math
import types
import typing
import weakref
from unittest import mock

import numpy as np
import pytest
from fusing import must_fuse, readings

import lanewise as lw
from lanewise.acceleration import programs, versions

SETTINGS = types.ModuleType("settings")


class Batch(typing.NamedTuple):
    x: np.ndarray
    y: np.ndarray

    def __len__(self):
        return len(self.x)


class Shared:
    def __init__(self, state):
        self.__dict__ = state


def scaled(x, k):
    return x * k


def stores_to_a_module(x):
    SETTINGS.rate = 1.0
    print(end="")
    y = x * 2 + 1
    SETTINGS.rate = 0.5
    return y * SETTINGS.rate


def stores_beneath_a_dict(x):
    options = types.SimpleNamespace(k=1.0)
    y = x * 2 + 1
    options.k = 2.0
    return scaled(y, **options.__dict__)


def stores_to_a_shared_dict(x):
    first = Shared(vars(types.SimpleNamespace(k=1.0)))
    second = Shared(vars(first))
    print(end="")
    y = x * 2 + 1
    first.k = 3.0
    return y * second.k


def has_its_own_length(x):
    batch = Batch(x * 2, x + 1)
    return (batch.x - batch.y) / len(batch)


def deletes_a_parameter(x):
    y = x * 2 + 1
    del x
    return np.cbrt(y)


def grows_a_dict(x):
    table = {"a": x * 2 + 1}
    try:
        for key in table:
            table[key * 2] = x
    except RuntimeError:
        return table["a"]


def tells_nans_apart(x, nan=np.nan):
    return x * 2 + 1, nan is math.nan or nan is np.nan


def holds_itself(x):
    items = [x * 2 + 1]
    items.append(items)
    print(end="")
    return items[0], items[1] is items


def takes_roots_of_scalars(x):
    x = x - np.inf
    return (x * 2).min() ** 0.5, (x[0] * 0 + 1) ** 2


def compares_with_a_long_int(x, k=2**60 + 2**36 + 1):
    x = (x * 0 + (2**60 + 2**37)).astype(np.float32)
    return x == k


def overflows_in_a_store(x):
    x = (x * 2 + 1).astype(np.float32)
    print(end="")
    try:
        with np.errstate(all="raise"):
            x[:] = 1e300
            x[1:] = 0
    except FloatingPointError:
        return x


def builds_an_array(x):
    return np.array([x[1] * 2, -x[0], 1]) + np.array([[1, 2.0, x[0]], x[:3]])


@pytest.mark.parametrize("whole", ["t[:]", "t[:9]", "t + ()", "() + t", "t * 1", "t[1:]", "t * 2"])
def test_all_of_a_tuple_is_that_tuple(whole, fuses):
    function, pair = eval(f"lambda x, t: (np.exp(x), {whole})"), (1, [])
    got, wanted = (each(np.ones(3), pair)[1] for each in (lw.accelerate(function), function))
    assert got == wanted and (got is pair) == (wanted is pair)


def sums_a_scalar_into_an_array(x):
    out = np.zeros(())
    return type(np.sum((x * 2).max(), out=out)), out


def has_a_huge_ddof(x):
    y = x * 2 + 1
    try:
        return y.std(ddof=2**63)
    except OverflowError:
        return y


def test_a_class_may_become_abstract(fuses):
    class Holder:
        def __init__(self, x):
            self.x = x

    function = lw.accelerate(lambda x: Holder(np.exp(x)).x)
    function(np.ones(3))
    Holder.__abstractmethods__ = frozenset(["method"])
    with pytest.raises(TypeError, match="abstract"):
        function(np.ones(3))


@pytest.mark.parametrize(
    "function",
    [
        *(sums_a_scalar_into_an_array, has_a_huge_ddof),
        *(stores_to_a_module, stores_beneath_a_dict, stores_to_a_shared_dict, has_its_own_length),
        *(deletes_a_parameter, grows_a_dict, tells_nans_apart, holds_itself, builds_an_array),
        *(takes_roots_of_scalars, compares_with_a_long_int, overflows_in_a_store),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_it_does_what_the_plain_function_does(function, fuses):
    accelerated = lw.accelerate(function)
    for _ in range(2):
        got = accelerated(np.arange(1.0, 7))
        np.testing.assert_equal(got, function(np.arange(1.0, 7)))
        assert got is not None


X = np.linspace(-3, 3, 999, dtype="f4")
FIRST = np.arange(99_000) < 999


def not_inlined(x):
    print(end="")
    return np.exp(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.array([np.exp(each) for each in x]),
        lambda x: np.exp(list(x)),
        lambda x: functools.partial(not_inlined, x)(),
        lambda x: np.exp(np.resize(x, 99_000), out=np.zeros(99_000, "f4"), where=FIRST)[:999],
    ],
)
def test_every_way_to_exp_is_ours(function):
    assert np.array_equal(lw.accelerate(function)(X), lw.exp(X))


def test_a_function_that_an_object_holds_may_come_to_be_exp():
    @lw.accelerate
    def activated(x, layer):
        print(end="")
        return layer.activation(x)

    for _ in range(200):
        activated(X, types.SimpleNamespace(activation=np.abs))
    assert np.array_equal(activated(X, types.SimpleNamespace(activation=np.exp)), lw.exp(X))


def test_an_attribute_that_comes_to_hold_an_array_gains_in_time():
    @lw.accelerate
    def advanced(state):
        print(end="")
        return state.u * 2 + 1

    for _ in range(300):
        advanced(types.SimpleNamespace(u=1.0))
    with must_fuse():
        for _ in range(300):
            advanced(types.SimpleNamespace(u=X))


@pytest.mark.parametrize(
    "source",
    [
        "x * 2 * complex(k, 1)",
        "{k: x * 2 + 1}",
        "(x * 2 + 1, [0] * k)",
        "(x * 2 + 1, [1, 2, 3][k:])",
        "np.quantile(x * 2, k / 300)",
        "np.linalg.norm(x, k / 7)",
        "(x * np.roll(x, np.int64(k))).sum()",
    ],
)
def test_a_value_that_always_changes_is_not_read_on_every_call(source):
    function = lw.accelerate(eval(f"lambda x, k: {source}"))
    with readings() as read:
        for k in range(1, 200):
            function(X, k)
    assert len(read) < 30


def test_a_site_that_cannot_settle_stops_compiling():
    @lw.accelerate
    def paired(x):
        pair = collections.namedtuple("Pair", "first second")
        return pair(x * 2, x + 1)

    with mock.patch.multiple(versions, _MOST_VERSIONS=4, _MOST_BRIEF_VERSIONS=6):
        for _ in range(30):
            paired(X)
        with readings() as read:
            assert np.array_equal(paired(X).first, X * 2)
    assert not read


def test_old_code_lets_go_of_its_globals(fuses):
    source = "class Pair:\n def half(self, x): return x / 2\ndef f(x): return Pair().half(x) + 1"
    exec(source, names := {"data": np.ones(3)})
    names["f"] = lw.accelerate(names["f"])
    names["f"](X)
    data = weakref.ref(names["data"])
    del names
    with mock.patch.object(programs, "_MOST_COMPILED", 1):
        lw.accelerate(eval("lambda x: x"))(X)
    gc.collect()
    assert data() is None


def test_a_debugger_can_step_through(fuses):
    class Stepper(bdb.Bdb):
        def user_line(self, frame):
            self.set_next(frame)

    assert Stepper().runcall(lw.accelerate(lambda x: x * 2 + 1), np.ones(2))[0] == 3


def test_explain_runs_a_wrapper_too():
    inner = lw.accelerate(lambda x, k: x * k + 1)
    outer = functools.wraps(inner)(lambda x: inner(x, 2) - 1)
    assert "mul, add, sub" in lw.explain(outer, X).strategy

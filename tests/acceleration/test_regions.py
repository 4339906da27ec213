"""The Python that people write is compiled whole, at any size, and never goes stale."""

import collections
import dataclasses
import functools
import inspect
import math
import pickle
import re
import sys
import traceback
import tracemalloc
import types
import warnings
import weakref

import numpy as np
import pytest
from fusing import FusedSteps, must_fuse, readings

import lanewise as lw

RATE = 0.25
WEIGHTS = np.array([1.0, 2.0, 3.0])
Point = collections.namedtuple("Point", "x y")


def draw(count, size=7):
    return list(np.random.default_rng(size).integers(1, 9, (count, size)).astype(float))


def scaled(x, y=2.0, *rest, by=1, **options):
    return x * y * by + sum(rest) + options.get("shift", 0)


@dataclasses.dataclass(frozen=True)
class Vector:
    x: np.ndarray
    y: np.ndarray

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return type(self)(factor * self.x, factor * self.y)

    def __getitem__(self, number):
        return (self.x, self.y)[number]

    def __call__(self, z):
        return self.x * z

    @property
    def square(self):
        return self.x * self.x + self.y * self.y

    @classmethod
    def twice(cls, x):
        return cls(x, x)

    @staticmethod
    def halved(x):
        return x / 2


class Shifted(Vector):
    def __call__(self, z):
        return super().__call__(z) + 1


class Slotted:
    __slots__ = ("state",)

    def __init__(self, state):
        self.state = state


def quietly_divided(x, y):
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = x / (y - 1)
    return np.where(y > 1, ratio, 0)


def with_closures(x, y):
    total = x * 0

    def add(z, by=2):
        nonlocal total
        total = total + z * by

    add(x), add(y, by=3)
    return total


def with_branches(x, y):
    assert x.shape == y.shape and x.ndim == 1
    if len(x) > 3 and isinstance(x, np.ndarray) and x.dtype == np.float64:
        x = x + math.sqrt(RATE)
    return x * y if y is not None else x


def with_short_loops(x, y):
    parts, *_ = [], None
    for number, each in enumerate((x, y), 1):
        parts.append(each * number)
    for _ in range(2):
        parts[0] += parts[1]
    return {"first": parts[0], "all": parts}["all"][0]


def with_new_arrays(x, y):
    out = np.empty((2, len(x)))
    out[0], out[1] = x + y, np.arange(len(y))
    return out.T[1:] * np.finfo(x.dtype).eps


COMPILED_WHOLE = [
    *(quietly_divided, with_closures, with_branches, with_short_loops, with_new_arrays),
    lambda x, y: scaled(x, by=3) + scaled(*(x, y, x), shift=y),
    lambda x, y: HALVED(x) - y,
    lambda x, y: x[:3] * WEIGHTS + RATE,
    lambda x, y: (Vector(x, y) + 2 * Vector.twice(y)).square + Vector.halved(x),
    lambda x, y: Shifted(x, y)(y) + Vector(x, y)[1] + Slotted(x).state,
    lambda x, y: Point(x, y=y * 2).y + Point(*[x + 1] * 2)[0],
    lambda x, y: sum([each * k for each, k in zip((x, y), (2, 3), strict=True)]),
    lambda x, y: sum(each * 2 for each in (x, y)) + max(len(x), 3),
    lambda x, y: {name: z + 1 for name, z in (("a", x), ("b", y))}["b"],
    lambda x, y: x[: len(x) // 2] * x[0] - y[-(len(y) // 2) :] * y[-1],
]
HALVED = functools.partial(scaled, y=0.5)


@pytest.mark.parametrize("function", COMPILED_WHOLE)
def test_one_region_takes_the_whole_function(function):
    accelerated = lw.accelerate(function, strict=True)
    for size in 7, 5, 300:
        with must_fuse():
            np.testing.assert_array_equal(
                accelerated(*draw(2, size)), function(*draw(2, size)), strict=True
            )
    assert len(lw.explain(accelerated, *draw(2)).strategy.splitlines()) == 1


def test_objects_that_a_region_makes_come_out_whole(fuses):
    def made(x, y):
        both = [x + y]
        return Vector(both[0], y), Point(both, both), {"row": both[0][1:]}, Slotted(x * 2)

    vector, point, table, slotted = lw.accelerate(made, strict=True)(*(given := draw(2)))
    assert type(vector) is Vector and vector.y is given[1] and point.x is point.y
    assert table["row"].base is vector.x is point.x[0]
    assert np.array_equal(vector.x, sum(given)) and np.array_equal(slotted.state, given[0] * 2)


def test_a_method_keeps_its_state_in_self(fuses):
    class Spring:
        def __init__(self):
            (self.x, self.v), self.time = draw(2), 0.0

        def advance(self, dt):
            self.v -= dt * self.x
            self.x = self.x + dt * self.v
            self.time += dt

    ours, theirs, advance = Spring(), Spring(), lw.accelerate(Spring.advance, strict=True)
    for dt in 0.1, 0.2, 0.3:
        advance(ours, dt), theirs.advance(dt)
    np.testing.assert_equal(vars(ours), vars(theirs))


def test_new_sizes_and_numbers_are_not_read_again(fuses):
    def formula(x, k, rate):
        return np.exp(x[k:] * rate) ** rate + x[:-k] * k / len(x)

    accelerated = lw.accelerate(formula, strict=True)
    accelerated(np.ones(100), 3, 0.1)
    with readings() as read:
        for size in range(50, 3000, 97):
            given = np.linspace(0, 1, size), 2 + size % 9, size / 7000
            np.testing.assert_allclose(accelerated(*given), formula(*given), 1e-15)
    assert not read


def test_whatever_a_region_assumed_may_change():
    source = """
    import numpy as np
    RATE, TABLE = 2.0, {"k": 1}
    def helper(x, by=1): return x * by + 1
    def other(x, by=1): return x * by - 1
    class Model:
        scale = 3
        def apply(self, x): return x * self.scale
    def make(shift):
        def program(x, model):
            return helper(x) * RATE + model.apply(x) + shift + TABLE["k"] + abs(x)
        return program
    """
    names = vars(module := types.ModuleType("edited"))
    exec(inspect.cleandoc(source), names)
    plain, model, x = module.make(5), module.Model(), np.arange(4.0)
    accelerated = lw.accelerate(plain)
    names.update(plain=plain, model=model)
    for edit in (
        *(
            "pass",
            "RATE = 7",
            "RATE = np.ones(4)",
            "TABLE['k'] = 0.5",
            "helper.__defaults__ = (4,)",
        ),
        *("helper.__code__ = other.__code__", "helper = lambda x: -x", "Model.scale = 9"),
        *("model.scale = 2", "Model.scale = property(lambda _: 6)", "abs = np.square"),
        *("Model.apply = lambda _, x: x + x", "model.apply = other", "del abs"),
        "plain.__closure__[0].cell_contents = 1.5",
    ):
        exec(edit, names)
        with must_fuse():
            assert np.array_equal(accelerated(x, model), plain(x, model)), edit


def test_a_formula_of_hundreds_of_steps_stores_only_its_result():
    lines = [f" t{n + 1} = t{n} * 0.5 + t{n // 2}" for n in range(200)]
    exec("\n".join(["def formula(t0):", *lines, " return t200"]), names := {})
    x, function = np.ones(100_000), lw.accelerate(names["formula"], strict=True)
    plan = lw.explain(function, x)
    assert (plan.passes, plan.scratch) == (1, 0)
    assert np.array_equal(function(x), names["formula"](x))


def test_only_live_variables_are_stored_at_an_exit(fuses):
    def logged(x, log):
        first = x + 1
        second = first * 2
        third = second - first
        log(third[0])
        return third

    x, function = np.ones(200_000), lw.accelerate(logged)
    function(x, id)
    tracemalloc.start()
    function(x, id)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * x.nbytes


def test_code_that_reads_its_callers_frame_finds_the_variables(fuses):
    def evaluated(text):
        return eval(text, {}, sys._getframe(1).f_locals)

    def by_name(x):
        doubled = x * 2 + 1  # noqa: F841
        return evaluated("doubled + 1")

    assert lw.accelerate(by_name)(np.ones(3)).tolist() == [4, 4, 4]


def test_regions_go_on_between_pythons_steps():
    def mixed(x, log):
        log.append(f"{(x * 2 + 1).sum():.1f}")
        return np.fft.fft(x - 1 + x).real * 2 + np.cbrt(x * x * x) / 3

    logs = [], []
    with must_fuse(10):
        got = lw.accelerate(mixed)(*draw(1), logs[0])
    assert np.array_equal(got, mixed(*draw(1), logs[1])) and logs[0] == logs[1]


def test_an_error_in_a_helper_comes_after_its_writes_and_at_its_line():
    def failing(x, index):
        x += 1
        return (x * 2)[index] + 1

    def outer(x, index):
        x *= 2
        return failing(x, index) * 3

    accelerated, seen = lw.accelerate(outer), []
    with must_fuse(6):
        accelerated(np.ones(4), np.array([0, 3]))
    for function in outer, accelerated:
        with pytest.raises(IndexError) as raised:
            function(x := np.ones(4), np.array([0, 4]))
        frames = [(each.name, each.lineno) for each in traceback.extract_tb(raised.tb)[1:]]
        seen.append((str(raised.value), frames, x.tolist()))
    assert seen[0] == seen[1]


@pytest.mark.parametrize("size", [3, 300_000])
def test_there_is_one_exp_for_scalars_and_arrays(size):
    count = lw.accelerate(lambda x: np.count_nonzero(np.exp(x) <= np.exp(x.max())))
    assert count(np.full(size, 0.375, "f4")) == size

    @lw.accelerate
    def one_by_one(x):
        return [np.exp(each) for each in x]

    x = np.linspace(-3, 3, 500, dtype="f4")
    assert np.array_equal(one_by_one(x), lw.exp(x)) and not np.array_equal(np.exp(x), lw.exp(x))


class Table:
    def __init__(self, values):
        self._values = values

    def to_numpy(self):
        print(end="")
        return self._values


class Summed(list):
    def sum(self, axis):
        return 0


@pytest.mark.parametrize("earlier", [np.ones((10, 2), "f4"), Summed()])
def test_a_sum_does_not_depend_on_earlier_calls(earlier):
    total = lw.accelerate(eval("lambda table: table.to_numpy().sum(0)"))
    for _ in range(300):
        total(Table(earlier))
    x = np.full((1 << 20, 2), 0.1, "f4")
    assert total(Table(x)).tobytes() == lw.sum(x, 0).tobytes() != x.sum(0).tobytes()


def test_a_power_does_not_depend_on_earlier_calls():
    def powers(values):
        found = []
        for each in values:
            found += [each**1.7]
        return found

    x, function = np.linspace(1, 9, 999, dtype="f4"), lw.accelerate(powers)
    function([1.5] * 999)
    with must_fuse():
        assert np.array_equal(function([x])[0], lw.pow(x, 1.7))


@lw.accelerate
def countdown(x, depth):
    return countdown(x * 1 + 1, depth - 1) if depth else x


def test_recursion_goes_as_deep_as_pythons(fuses):
    depth = sys.getrecursionlimit() - len(inspect.stack(0)) - 20
    for _ in range(2):
        assert countdown(np.zeros(2), depth).tolist() == [depth, depth]


def test_a_warning_can_name_the_caller(fuses):
    @lw.accelerate
    def deprecated(x):
        warnings.warn("old", DeprecationWarning, stacklevel=2)
        return x * 2 + 1

    with pytest.warns(DeprecationWarning) as caught:
        deprecated(np.ones(3))
    assert (caught[0].filename, caught[0].lineno) == (__file__, sys._getframe().f_lineno - 1)


def test_each_kind_of_function_stays_that_kind(fuses):
    class Tools:
        @lw.accelerate
        @staticmethod
        def static(x):
            return x * 2 + 1

        @lw.accelerate
        @classmethod
        def of_class(cls, x):
            return cls.static(x) + 1

        @lw.accelerate
        async def awaited(self, x):
            return x + 1

        @lw.accelerate
        def generated(self, x):
            x = yield x * 2 + 1
            yield x * 2 + 1

    x, tools = np.ones(2), Tools()
    assert tools.static(x)[0] == 3 and tools.of_class(x)[0] == 4
    assert inspect.iscoroutinefunction(tools.awaited)
    assert inspect.isgeneratorfunction(tools.generated)
    generator = tools.generated(x)
    assert generator.send(next(generator))[0] == 7


def heavy(x):
    return np.sqrt(x * x + 1)


def after_other_work(x):
    for number in range(300):
        re.escape(str(number))
    return heavy(x)


def every_tenth_turn(x):
    total = 0
    for turn in dict.fromkeys(range(1000)):
        total += turn
        if turn % 100 == 99:
            x = heavy(x)
    return x


@pytest.mark.parametrize(
    ("function", "steps"),
    [
        (lambda x: [heavy(each) for each in [x] * 40], 120),
        (lambda x: list(heavy(row) for row in np.stack([x, x])), 6),  # noqa: C400
        (after_other_work, 3),
        (every_tenth_turn, 30),
    ],
)
def test_work_is_found_wherever_it_is(function, steps):
    accelerated = lw.accelerate(function)
    for _ in range(2):
        with must_fuse(steps):
            np.testing.assert_array_equal(accelerated(*draw(1)), function(*draw(1)))


@pytest.mark.parametrize("n", [1, 2, 33])
def test_an_identity_matrix_is_fused(n):
    def shifted(x):
        return x - 2 * np.eye(len(x)), np.eye(len(x))

    x = np.arange(n * n, dtype="f4").reshape(n, n)
    with must_fuse(4):
        got = lw.accelerate(shifted)(x)
    for pair in zip(got, shifted(x), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def test_an_unpickled_dtype_is_no_new_version():
    @lw.accelerate
    def shifted(x, dtype):
        return np.zeros(x.shape, dtype) + x + dtype.itemsize

    x = np.ones(9, "f4")
    with must_fuse(6), readings() as read:
        for _ in range(3):
            read.clear()
            assert shifted(x, pickle.loads(pickle.dumps(x.dtype))).tolist() == [5] * 9
    assert not read


def test_sleeping_sites_wake_for_new_types():
    def repeated(x, turns):
        for _ in dict.fromkeys(range(turns)):
            x = x * 0.5 + 1
        return x

    function = lw.accelerate(repeated)
    with FusedSteps() as fused, readings() as read:
        assert function(1.0, 10_000) == 2
    assert not fused.total and len(read) < 9
    with must_fuse(200):
        assert function(np.ones(3), 100).tolist() == [2, 2, 2]


def test_python_that_branches_in_many_ways_is_not_read_for_ever():
    def bits(n):
        count = 0
        for place in range(10):
            count += 1 if n >> place & 1 else 0
        return count

    with readings() as read:
        assert lw.accelerate(lambda: sum([bits(n) for n in range(1024)]))() == 5120
    assert len(read) < 100


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("return np.fft.rfft(x * 2)", "numpy.fft.rfft may not stay.*line 3.*no kernel"),
        ("return x + np.longdouble(1)", "may not stay.*line 3"),
        ("for _ in {x.size}: x += 1", "a loop may not stay.*line 3.*set_iterator"),
        ("while x.max() < 9: x += np.cbrt(x)", "cbrt may not stay.*line 3"),
        ("return (lambda: (print(end=''), np.cbrt(x)))()", "cbrt may not stay.*line 3"),
    ],
)
def test_strict_names_what_stays_in_python(source, message):
    exec(f"def function(x):\n x = x + 1\n {source}", names := {"np": np})
    with pytest.raises(lw.TracingError, match=message):
        lw.accelerate(strict=True)(names["function"])(np.ones(3))


def test_strict_allows_pythons_own_steps_and_errors(fuses):
    @lw.accelerate(strict=True)
    def checked(x, y, log):
        if (x + y).max() > 3:
            log.append("large")
        return x[0] * 2

    log = []
    assert checked(np.ones(3), np.full(3, 5.0), log) == 2 and log == ["large"]
    with pytest.raises(ValueError, match="broadcast") as raised:
        checked(np.ones(3), np.ones(4), log)
    assert not isinstance(raised.value, lw.Error)
    with pytest.raises(lw.InvalidTypeError, match="strict"):
        lw.accelerate(strict="yes")


def test_compiling_keeps_no_argument_alive(fuses):
    function = lw.accelerate(lambda table: np.cbrt(table._values * 2 + 1)[9:] + 1)
    table = Table(np.ones(3))
    watched = weakref.ref(table), weakref.ref(table._values)
    function(table)
    del table
    assert [each() for each in watched] == [None, None]


@pytest.mark.parametrize("number", [1e-50, 1e300, 0.0, math.inf, 70_000, 2**70])
@pytest.mark.parametrize("dtype", ["f2", "f4", "i1"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_number_that_a_dtype_cannot_hold(dtype, number):
    def formula(x, k):
        try:
            return (x * k + x) - x
        except OverflowError as error:
            return str(error)

    accelerated, x = lw.accelerate(formula), np.array([0.001, 1, 100]).astype(dtype)
    with must_fuse():
        accelerated(x, type(number)(2))
    np.testing.assert_array_equal(accelerated(x, number), formula(x, number), strict=True)

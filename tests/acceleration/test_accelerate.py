"""`accelerate` as a user meets it, on arrays that are large enough to fuse."""

import copy
import functools
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from fusing import readings

import lanewise as lw
from lanewise.acceleration import Entry

DATA = Path(__file__).parents[1] / "data"
N = 750


def field(seed=0, dtype="f8"):
    return np.random.default_rng(seed).standard_normal((N, N)).astype(dtype)


def report(function, *args):
    return lw.explain(lw.accelerate(function), *args)


@lw.accelerate
def step(u, limit):
    u[1:-1] += 0.1 * (u[2:] + u[:-2] - 2 * u[1:-1])
    if np.abs(u).max() > limit:
        raise ValueError("unstable")
    return np.fft.rfft(u)[:10], u[u > 0].mean()


def test_writes_branches_and_foreign_calls(fuses):
    ours, theirs = field(), field()
    (spectrum, mean), (wanted, wanted_mean) = step(ours, 9.0), step.__wrapped__(theirs, 9.0)
    assert np.array_equal(ours, theirs) and np.array_equal(spectrum, wanted)
    assert type(mean) is np.float64 and mean == pytest.approx(wanted_mean, 1e-14)
    for function, u in (step, ours), (step.__wrapped__, theirs):
        with pytest.raises(ValueError, match="unstable"):
            function(u, 1.0)
    assert np.array_equal(ours, theirs)


def test_explain_names_lines_and_writes_nothing():
    u, first = field(), step.__wrapped__.__code__.co_firstlineno
    text = lw.explain(step, u, 9.0).strategy
    assert np.array_equal(u, field())
    assert f"line {first + 2}: fused: add, mul, sub, mul, iadd" in text
    assert f"line {first + 5}: not fused: numpy.fft.rfft, as lanewise has no kernel" in text


def adam(weights, gradient, first, second):
    first *= 0.9
    first += 0.1 * gradient
    second *= 0.999
    second += 0.001 * gradient**2
    weights -= 1e-3 * first / (np.sqrt(second) + 1e-8)


def cleaned(x):
    x = x.copy()
    x[x > 3] = 3
    x[x < 0] *= 0.5
    return x


@pytest.mark.parametrize(
    ("function", "count", "passes"),
    [
        (adam, 4, 1),
        (cleaned, 1, 1),
        (lambda x: (x - x.max(1, keepdims=True)) * (x > 0).sum(1)[:, None], 1, 1),
        (lambda x, y: np.where(x > y, x, 0).astype(np.uint8).T, 2, 1),
        (lambda x: x[x > 1].max(), 1, 1),
    ],
)
def test_passes_and_bits(function, count, passes):
    ours, theirs = ([abs(field(n)) * 2 - (count == 1) for n in range(count)] for _ in "ab")
    assert report(function, *ours).passes == passes
    got, wanted = lw.accelerate(function)(*ours), function(*theirs)
    np.testing.assert_equal([got, *ours], [wanted, *theirs])


def test_sums_are_ours():
    x = np.full((1 << 20, 2), 0.1, np.float32)
    total = lw.accelerate(lambda x: x.sum(0))
    assert total(x).tobytes() == lw.sum(x, 0).tobytes() != x.sum(0).tobytes()


def test_a_time_loop_reuses_its_plans_in_bounded_memory(fuses):
    @lw.accelerate
    def run(u, steps):
        for turn in range(steps):
            u = u * 0.5 + np.roll(u, 1, 0) * (0.5 - 1e-9 * turn)
        return u

    u = field()
    run(u, 40)
    tracemalloc.start()
    with readings() as read:
        run(u[:200], 1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(read) <= 2 and peak < 20 * u[:200].nbytes
    assert np.array_equal(run(u, 9), run.__wrapped__(u, 9))


def test_one_small_exact_step_is_left_to_numpy():
    def mixed(x):
        for row in dict.fromkeys(range(1, N)):
            x[row, :3] += x[row - 1, :3]
        return x * 2

    text = report(mixed, field()).strategy
    assert f"iadd, as it is too small to gain ({N - 1} times)" in text and "fused: mul" in text


def test_errstate_is_honoured_and_its_changes_last(fuses):
    x = np.zeros((N, N))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        lw.accelerate(lambda x: 1 / x)(x)
    with np.errstate():
        with pytest.raises(FloatingPointError):
            lw.accelerate(lambda x: (x + 1, np.seterr(all="raise"), 1 / x))(x)
        assert np.geterr()["under"] == "raise"


def test_a_bad_index_raises_at_its_line(fuses):
    def picked(x, index, log):
        x += 1
        log.append(x[0, 0])
        try:
            return (x * 2)[index]
        except IndexError as error:
            log.append(str(error))

    logs, x, index = ([], []), np.zeros((N, N)), np.arange(N) + 1
    for function, log in zip((picked, lw.accelerate(picked)), logs, strict=True):
        function(x, index, log)
    assert logs[0][1] == logs[1][1] and (x == 2).all()


class Model:
    def __init__(self):
        self.state = field()

    @lw.accelerate
    def advance(self, rate=0.5):
        self.before = self.state
        self.state = self.relaxed(self.state * rate)
        return isinstance(self.state, np.ndarray)

    def relaxed(self, x):
        return x + self.before


def test_methods_helpers_and_attributes():
    model = Model()
    assert lw.explain(model.advance).passes == 1 and not hasattr(model, "before")
    assert model.advance(rate=2.0) and np.array_equal(model.state, field() * 3)
    assert lw.accelerate(functools.partial(Model.relaxed, model))(1.0)[0, 0] == field()[0, 0] + 1


@pytest.mark.parametrize(
    "wrap",
    [np.ma.masked_invalid, np.matrix, lambda x: x.astype(">f8"), lambda x: x + 1j, lw.asarray],
)
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_other_kinds_of_array_run_as_they_would(wrap, fuses):
    def mixed(x, y):
        y += 1
        return x * (y - 1) + x

    got, wanted = (f(wrap(field()), field(1)) for f in (lw.accelerate(mixed), mixed))
    assert type(got) is type(wanted) and np.array_equal(got, wanted)


def test_our_own_ops_fuse_with_numpys():
    def gate(x):
        return lw.sum(lw.sigmoid(np.abs(x)) * x, 1)

    assert report(gate, field()).passes == 1
    assert np.array_equal(lw.accelerate(gate)(field()), gate(field()))
    assert np.array_equal(lw.fuse(lw.accelerate(gate))(field()), gate(field()))


def test_generators_and_threads_see_finished_arrays(fuses):
    @lw.accelerate
    def rows(x):
        yield from x * 2

    @lw.accelerate
    def shared(x):
        x += 1
        seen = []
        thread = threading.Thread(target=lambda: seen.append(x[0, 0]))
        x *= 3
        thread.start()
        thread.join()
        return seen[0] + next(rows(x + 1))[0]

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(shared, np.zeros((12, N, N)))) == {11}


def test_pickles():
    assert pickle.loads(pickle.dumps(step)) is step and copy.deepcopy(step) is step
    for version in 1, 2:
        entry = pickle.loads((DATA / f"accelerated_format_{version}.pickle").read_bytes())
        assert entry.call((np.array([1, 2]),), {}).tolist() == [1, 4]
        assert entry.mode.is_strict == (version == 2)
    with pytest.raises(lw.InvalidArgumentError, match=r"format 3.*upgrade"):
        Entry(np.square, 3)


@pytest.mark.parametrize("value", [3, Model])
def test_what_is_no_function_is_refused(value):
    with pytest.raises(lw.InvalidTypeError, match="accelerate"):
        lw.accelerate(value)


def one_line_try(x, n):
    try: return x + 1  # fmt: skip # noqa: E701
    except ValueError: return n  # fmt: skip # noqa: E701


def long_chain(x, n):
    total = n * 1.0
    for _ in range(700):
        total = total + 1.0
        x += 1.0
        x.max()
    return total


def bad_number(x, n):
    x += 1
    try:
        return np.pad(n, 1, constant_values=np.nan)
    except ValueError:
        return np.pad(n.astype(np.uint8), 1, constant_values=-1.0)


def positional_out(x, n):
    mask = np.array(n.tolist()) > 0
    chosen = np.where(mask, x, n)
    np.isposinf(x, mask)
    return chosen


def array_as_a_bound(x, n):
    x[: (n * 0 + 5)[0, 0, ...]] = 0


def class_as_a_key(x, n):
    class Key:
        def __init__(self, _):
            n[0, 0] = x[0, 0] * 100

    x += 1
    max([1], key=Key)


@pytest.mark.parametrize(
    "function",
    [
        *(one_line_try, long_chain, bad_number, positional_out, array_as_a_bound, class_as_a_key),
        lambda x, n: np.pad(x.T[1:], 1).flags.c_contiguous,
        lambda x, n: x ** np.int64(2),
        lambda x, n: (n.astype(np.longlong) + 1).dtype.char,
    ],
)
def test_awkward_programs(function, fuses):
    def after_a_write(x, n):
        x *= 2
        return function(x, n)

    ours, theirs = ([field(), field(1, "i8")] for _ in "ab")
    got, wanted = lw.accelerate(after_a_write)(*ours), after_a_write(*theirs)
    np.testing.assert_equal([got, *ours], [wanted, *theirs])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_wide_matrix_by_a_vector_is_our_product_only_beyond_the_caches(dtype):
    def products(a, u, v):
        return a @ u, v @ a, a.T.dot(v), np.matmul(a[::-1], u), a[:99] @ u, a @ a[:2].T

    a = np.random.default_rng(0).integers(-4, 5, (13_000, 1001)).astype(dtype)  # sums are exact
    u, v = a[0].copy(), a[:, 0].copy()
    for ours, theirs in zip(lw.accelerate(products)(a, u, v), products(a, u, v), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    text = report(products, a, u, v).strategy
    assert "fused: matmul, matmul" in text and "BLAS is quicker" in text
    with pytest.raises(ValueError, match="mismatch in its core dimension"):
        lw.accelerate(products)(a, v, u)


def test_a_wrapper_is_run_whatever_its_name():
    inner = lw.accelerate(lambda x: x + 1)

    @functools.wraps(inner)
    def accelerated(x):
        return inner(x) * 2

    assert lw.accelerate(lambda x: accelerated(x))(np.ones((N, N)))[0, 0] == 4

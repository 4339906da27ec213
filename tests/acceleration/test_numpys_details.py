"""Dtypes, layouts, overlap, warnings and zeros' signs are NumPy's, on arrays that are fused."""

import asyncio
import subprocess
import sys
import textwrap
import warnings

import numpy as np
import pytest
from fusing import must_fuse

import lanewise as lw

N = 1 << 20
TAGGED = np.dtype("f8", metadata={"unit": "m"})


def facts(x):
    x = np.asarray(x)
    return x.dtype.str, x.dtype.char, x.dtype.metadata, x.shape, x.flags.c_contiguous, x.tobytes()


def assert_like_numpy(source, make=lambda: np.arange(N, dtype=float)):
    """Beside a step that is fused, in case the source is left to NumPy."""
    function = eval(f"lambda x, other: (other + 1, {source})[1:] + (other * 2,)")
    ours, theirs, other = make(), make(), np.ones(N)
    with must_fuse():
        got, _ = lw.accelerate(function)(ours, other)
    wanted, _ = function(theirs, other)
    assert type(got) is type(wanted)
    is_same = facts(got) == facts(wanted) and facts(ours) == facts(theirs)
    assert is_same, (facts(got)[:-1], facts(wanted)[:-1])


@pytest.mark.parametrize(
    "source",
    [
        "np.full(N, 2**53 + 1, None)",
        "np.full(N, 2**64 - 1)",
        "np.full(N, 1.5, 'i2', 'F')",
        "np.full_like(x, 2**53 + 1, None)",
        "np.ones((1024, 1024), None, 'F')",
        "np.ones(N, '(2,)f4')",
        "np.zeros(N, np.longlong)",
        "np.ones_like(x, 'q')",
        "np.zeros(N, TAGGED)",
        "x.astype(TAGGED)",
        "x.astype(TAGGED) + 1",
        "x.view(TAGGED).copy()",
        "np.asarray(x + 1, TAGGED)",
        "x.astype('longlong')",
        "(x > 5).sum(dtype=np.longlong)",
        "x.astype('q')[x > 5]",
    ],
)
def test_each_spelling_of_a_dtype(source):
    assert_like_numpy(source)


@pytest.mark.parametrize("n", [1, 2, 3, 9])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_difference_keeps_fortran_order(n, axis):
    assert_like_numpy(f"np.diff(x, {n}, axis={axis})", lambda: np.ones((1024, 1024), order="F"))


@pytest.mark.parametrize(
    "source",
    [
        "np.stack([x[1], x[0]], out=x)",
        "np.concatenate([x[1:], x[:1]], out=x)",
        "np.clip(x, x[::-1], None, out=x)",
        "np.add(x, x[::-1], out=x)",
        "np.copyto(x.ravel()[::2], x.ravel()[:N]) or x",
    ],
)
def test_a_write_that_overlaps_its_operands(source):
    assert_like_numpy(source, lambda: np.arange(2.0 * N).reshape(2, N))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("source", ["x.cumsum()", "x.reshape(-1, 64).cumsum(0)", "np.nancumsum(x)"])
def test_a_running_sum_of_negative_zeros(source, dtype):
    def make():
        x = np.full(2 * N, -0.0, dtype)
        x[-99] = 0
        return x

    assert_like_numpy(source, make)
    assert lw.explain(lw.accelerate(eval(f"lambda x: {source}")), make()).passes


def test_the_next_half_float_after_a_zero():
    assert_like_numpy("np.nextafter(x, -x)", lambda: np.zeros(2 * N, "f2"))


@pytest.mark.parametrize("axis", [None, 0])
def test_the_norm_of_small_half_floats(axis, fuses):
    x = np.full(4 * N, 1e-4, "f2")
    got = lw.accelerate(lambda x: np.linalg.norm(x, axis=axis))(x)
    np.testing.assert_allclose(got, np.linalg.norm(x, axis=axis), rtol=0.03, strict=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("decorator", [lw.accelerate, lw.fuse])
def test_a_variance_with_no_degree_of_freedom(decorator):
    def spreads(x):
        return np.var(x, 1, ddof=4), np.std(x, 1, ddof=2, where=x > 2)

    x = np.random.default_rng(0).integers(0, 6, (N // 4, 4)).astype(float)
    np.testing.assert_allclose(decorator(spreads)(x), spreads(x), rtol=1e-14)
    assert lw.explain(decorator(spreads), x).passes


def test_a_property_that_is_added_after_the_first_call(fuses):
    class Field:
        scale = 2.0

    @lw.accelerate
    def scaled(field, x):
        x += 1
        return field.scale

    field, x = Field(), np.zeros(N)
    assert scaled(field, x) == 2
    Field.scale = property(lambda _: x[0])
    assert scaled(field, x) == 2


def test_any_object_can_be_an_argument(fuses):
    class Touchy:
        __dict__ = property(lambda _: 1 / 0)

    loop = asyncio.new_event_loop()
    for value in asyncio.Future(loop=loop), Touchy(), Touchy, np, KeyError():
        assert lw.accelerate(lambda x, _: x + 1)(np.ones(N), value)[0] == 2
    loop.close()


def column_means(x):
    x[:, 0] = np.nan
    return np.nanmean(x, 0)


@pytest.mark.parametrize(
    "function",
    [lambda x: np.log(-x), lambda x: 1 / (x - 1), lambda x: x * 1e300 * 1e9, column_means],
)
@pytest.mark.parametrize("category", [Warning, RuntimeWarning])
def test_a_warning_that_a_filter_makes_an_error_is_raised(function, category):
    accelerated = lw.accelerate(function)
    with must_fuse():
        accelerated(np.ones((1024, 1024)))
    with warnings.catch_warnings():
        warnings.simplefilter("error", category)
        with pytest.raises(RuntimeWarning) as wanted:
            function(np.ones((1024, 1024)))
        with pytest.raises(RuntimeWarning, match=str(wanted.value)):
            accelerated(np.ones((1024, 1024)))


@pytest.mark.parametrize(
    "filters",
    [
        [("error", DeprecationWarning)],
        [("error", Warning), ("ignore", RuntimeWarning)],
        [("always", Warning)],
    ],
)
def test_other_filters_cost_nothing(filters):
    with warnings.catch_warnings():
        for action, category in filters:
            warnings.simplefilter(action, category)
        assert lw.explain(lw.accelerate(lambda x: np.log(x) + 1), np.ones(N)).passes == 1


def logarithm(x):
    print(end="")
    return np.log(x)


@pytest.mark.parametrize("action", ["always", "default"])
def test_a_function_that_records_warnings_gets_them(action):
    @lw.accelerate
    def is_out_of_domain(x):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter(action)
            logarithm(x - 2)
        return bool(caught)

    assert is_out_of_domain(np.ones(N))


@pytest.mark.parametrize("source", ["np.append(x.astype('f4'), 1)", "np.var(x + 1, ddof=5)"])
def test_other_warnings_come_as_often_as_numpys(source, fuses):
    def categories(function):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                function(np.ones(N))
        return [each.category for each in caught]

    function = eval(f"lambda x: {source}")
    assert categories(lw.accelerate(function)) == categories(function)


def test_a_later_python_gets_one_warning_and_the_true_reason():
    program = """
        import numpy as np
        import lanewise as lw
        from lanewise.acceleration import bytecode

        bytecode.VERSION = 3, 99
        first, second = lw.accelerate(lambda x: x + 1), lw.accelerate(lambda x: x * 3)
        assert second(first(np.ones(1 << 20)))[0] == 6
        print(lw.explain(first, np.ones(1 << 20)))
    """
    command = [sys.executable, "-W", "always", "-c", textwrap.dedent(program)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr.count("3.99") == 1 and "no gain" in done.stderr
    assert "passes: 0" in done.stdout and "this is cpython 3.99" in done.stdout

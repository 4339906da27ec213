"""Complex numbers in compiled loops, against the same loops in Python."""

import cmath
import itertools
import math
import operator
import platform

import numpy as np
import pytest
from fusing import Kernels, NativeLoops, must_be_native

import lanewise as lw
from lanewise.native.cpython import IS_FREE_THREADED

pytestmark = pytest.mark.skipif(
    platform.machine().lower() not in ("x86_64", "amd64"),
    reason="Python's own products may be fused, and then stay with it",
)
PARTS = 0.0, -0.0, 1.0, -2.5, 0.1, 1e-200, 1e200, 1.7e308, math.inf, math.nan
EDGES = [complex(*pair) for pair in itertools.product(PARTS, PARTS)]


def drawn(count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=count) + 1j * rng.normal(size=count)


def looping(expression, left, right):
    """It keeps each result, or the kind of error that Python raised."""
    source = f"""
def loop(xs, ys, found):
    for i in range(len(xs)):
        z, w = xs[i], ys[i]
        try:
            a, b = {left}, {right}
            found.append({expression})
        except (ArithmeticError, ValueError, TypeError) as error:
            found.append(repr(error))
    return found
"""
    exec(source, names := {"np": np, "cmath": cmath, "operator": operator})
    return names["loop"]


KINDS = {
    "complex": "complex({})",
    "complex128": "{}",
    "complex64": "np.complex64({})",
    "float": "float({}.real)",
    "float64": "{}.imag",
    "float32": "np.float32({}.real)",
    "int": "i % 3 - 1",
    "int64": "np.int64(i % 3)",
}
PAIRS = [
    *itertools.product(["complex", "complex128"], ["complex", "float", "float64", "int"]),
    *itertools.product(["float", "float64", "int64"], ["complex"]),
    *(("complex64", "complex"), ("complex", "float32"), ("float64", "complex64")),
]


def assert_alike(function, exits=0):
    if IS_FREE_THREADED:
        pytest.skip("lists then stay in Python")
    accelerated = lw.accelerate(function)
    ordinary = drawn(60), drawn(60, 1)
    edges = [np.array(each) for each in zip(*itertools.product(EDGES, EDGES[::7]), strict=True)]
    with np.errstate(all="ignore"):
        with must_be_native(exits):
            got = accelerated(*ordinary, [])
        assert repr(got) == repr(function(*ordinary, []))
        for start in range(0, len(edges[0]), 30):  # so that a loop which often leaves stays native
            given = [each[start : start + 30] for each in edges]
            assert repr(accelerated(*given, [])) == repr(function(*given, []))


@pytest.mark.parametrize(("left", "right"), PAIRS)
def test_operators_give_each_types_own_results(left, right):
    operands = KINDS[left].format("z"), KINDS[right].format("w")
    assert_alike(looping("(a + b, a - b, a * b, a == b, a != b)", *operands))
    assert_alike(looping("a / b", *operands), exits=20)


@pytest.mark.parametrize(
    "expression",
    [
        "(-a, +a, a.conjugate(), a.real, a.imag, bool(a), complex(a.imag, i), b.item(), -b)",
        # After an overflow, Python's own `abs` of a NaN may find a stale error.
        "a == a and (abs(a), abs(a) > 1, abs(a) <= float(b.real), abs(a) == 2.5, abs(a) < -1.0)",
        "(a**2, a**0, a**1, a**7.0)",
        "a**-3",
        "(a**0.5, 2**a)",
        "cmath.exp(a)",
        "(cmath.polar(a), cmath.phase(b), cmath.rect(a.real, b.imag))",
        "(cmath.sqrt(a), cmath.isnan(b), isinstance(a, complex), isinstance(b, np.generic))",
    ],
)
def test_functions_give_pythons_own_results(expression):
    assert_alike(looping(expression, "complex(z)", "w"))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_numpys_functions_give_the_bits_that_whole_arrays_get(dtype):
    def formula(z):
        return np.exp(1j * z) + np.sqrt(z) * abs(z) - np.conj(z) ** 3 + np.angle(z) + np.tanh(z)

    @lw.accelerate
    def each(z):
        out = np.empty_like(z)
        for i in range(len(z)):
            out[i] = formula(z[i])
        return out

    z = drawn(100).astype(dtype)
    with must_be_native():
        got = each(z)
    np.testing.assert_array_equal(got, lw.accelerate(formula)(z), strict=True)
    np.testing.assert_allclose(got, formula(z), atol=200 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_whole_power_has_the_same_bits_whether_or_not_it_is_known(dtype, soak):
    @lw.accelerate
    def powers(z, first, count):
        out = np.empty((count, len(z)), z.dtype)
        for n in range(count):
            for i in range(len(z)):
                out[n, i] = z[i] ** (first + n)
        return out

    z = np.append(drawn(30), [2 - 1j, 1e-30j, 1e30]).astype(dtype)
    with must_be_native():
        got = powers(z, -9, 200)
    for n in range(-9, 191) if soak else (*range(-9, 9), 15, 16, 31, 32, 33, 99, 100, 190):
        np.testing.assert_array_equal(got[n + 9], lw.pow(z, n))
    assert got[9:29, 30].tolist() == [(2 - 1j) ** n for n in range(20)]


def escape_counts(grid):
    counts = np.zeros(grid.shape, np.int32)
    for i in range(grid.shape[0]):
        for j in range(grid.shape[1]):
            c, z, n = complex(grid[i, j]), 0j, 0
            while abs(z) <= 2 and n < 50:
                z = z**2 + c
                n += 1
            counts[i, j] = n
    return counts


def butterflies(x, twiddles):
    half = 1
    while half < len(x):
        for start in range(0, len(x), 2 * half):
            for k in range(half):
                turned = twiddles[k * (len(x) // (2 * half))] * x[start + half + k]
                x[start + half + k] = x[start + k] - turned
                x[start + k] += turned
        half *= 2
    return x


def filtered(x, poles):
    state, total = 0, 0.0
    for i, value in enumerate(x):
        state = state * poles[i % len(poles)] + value
        x.imag[i - 1] = x.real[i] + x[i - 1].imag
        x[i] = state if i % 4 else i
        total += state.real
    return state, total, x[1:].imag


def shifted(x, y):
    for i in range(1, len(x)):
        x[i] = y[i - 1] * 0.5j + 1


@pytest.mark.parametrize(
    ("function", "draw"),
    [
        (escape_counts, lambda: [np.linspace(-2, 1, 61) + 1j * np.linspace(-2, 2, 41)[:, None]]),
        (butterflies, lambda: [drawn(512), np.exp(-1j * np.pi * np.arange(256) / 256)]),
        (butterflies, lambda: [drawn(256).astype("F")[::-2], tuple(drawn(64).tolist())]),
        (filtered, lambda: [drawn(200), (0.5j, 0.1 - 0.2j)]),
        (shifted, lambda: [drawn(3000), drawn(3000, 1)]),
        (shifted, lambda: [drawn(3000)] * 2),
        (shifted, lambda: [x := drawn(3000), x.view(float)[1:-1].view(complex)]),
    ],
)
def test_a_program_gives_the_plain_results_and_writes(function, draw):
    ours, plain = draw(), draw()
    with Kernels(), must_be_native():
        got = lw.accelerate(function)(*ours)
    np.testing.assert_equal((got, ours), (function(*plain), plain))
    assert repr(got) == repr(function(*draw()))


def test_a_complex_number_is_not_stored_among_reals():
    def stored(x, z):
        for i in range(len(x)):
            x[i] = z if i > 50 else i

    x = np.zeros(100)
    with NativeLoops() as loops, pytest.raises(TypeError, match="complex"):
        lw.accelerate(stored)(x, 1j)
    assert loops.ticks and x.sum() == sum(range(51))


def test_a_warning_that_is_an_error_is_raised():
    def squared(z):
        for _ in range(100):
            z = z * z
        return z

    with NativeLoops() as loops, np.errstate(over="raise"), pytest.raises(FloatingPointError):
        lw.accelerate(squared)(np.complex128(1.0001 + 0.1j))
    assert loops.ticks

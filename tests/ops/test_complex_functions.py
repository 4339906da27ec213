"""Complex functions: within 4 ulp of the magnitude, the standard's special cases, the same bits."""

import itertools

import mpmath
import numpy as np
import pytest

import lanewise as lw
from lanewise.testing.exact import from_parts

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="the oracle needs a wider type"),
]
dtypes = pytest.mark.parametrize("dtype", ["complex64", "complex128"])
INF, NAN, PI = np.inf, np.nan, np.pi


def by_mpmath(function):
    """For those that NumPy works out carelessly. It is slow, so it gets fewer values."""

    def of_one(*values):
        found = mpmath.mpc(function(*(mpmath.mpc(complex(z)) for z in values)))
        parts = (
            max(min(x, HUGE), -HUGE) if abs(x) > 1 / HUGE else 0 for x in (found.real, found.imag)
        )
        return from_parts(*(np.longdouble(mpmath.nstr(x, 25)) for x in parts))

    def oracle(*operands):
        with mpmath.workprec(1200):
            return np.array(list(map(of_one, *operands)))

    return oracle


HUGE = mpmath.mpf(2) ** 2000
#: C's own, whose special cases are the standard's.
OF_C = ["sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
OF_C += ["asin", "acos", "atan", "asinh", "acosh", "atanh"]
QUICK = {
    **{name: getattr(np, name) for name in [*OF_C, "abs", "angle", "square", "multiply", "divide"]},
    "reciprocal": lambda z: 1 / z,
    "sign": lambda z: z / abs(z),
    "rsqrt": lambda z: 1 / np.sqrt(z),
    "log2": lambda z: np.log(z) / np.log(np.longdouble(2)),
    "log10": lambda z: np.log(z) / np.log(np.longdouble(10)),
    "expm1": np.expm1,
}
SLOW = {
    "log1p": by_mpmath(lambda z: mpmath.log(1 + z)),
    "exp2": by_mpmath(lambda z: 2**z),
    "sigmoid": by_mpmath(lambda z: 1 / (1 + mpmath.exp(-z))),
    "pow": by_mpmath(mpmath.power),
}
ORACLES = QUICK | SLOW


def hard_values(dtype, count, seed):
    """Parts of every size, and near where each function has a zero, a pole or a seam."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)

    def near(centres):
        return centres * (1 + rng.normal(size=count) * 2.0 ** rng.uniform(-info.nmant, 0, count))

    def part(kinds):
        sizes = [
            2.0 ** rng.uniform(info.minexp - info.nmant + 1, info.maxexp, count),
            2.0 ** rng.uniform(-30, 30, count),
            rng.uniform(0, 4, count),
            near(1),
            near(rng.integers(1, 9, count) * PI / 2),
            info.maxexp * np.log(2) + rng.uniform(-2, 2, count),
            info.max * rng.uniform(0.2, 1, count),
            info.tiny * rng.uniform(0.01, 4, count),
        ]
        return np.choose(kinds, sizes) * rng.choice([-1, 1], count)

    first, second = rng.integers(0, 8, (2, count))
    z = from_parts(part(first), part(np.where(rng.random(count) < 0.3, first, second)))
    circle = near(1) * np.exp(1j * rng.uniform(-PI, PI, count)) - rng.integers(0, 2, count)
    return np.where(rng.random(count) < 0.1, circle, z).astype(dtype)


def operands_of(name, dtype, count):
    z, w = (hard_values(dtype, count, seed) for seed in range(2))
    if name == "pow":  # a larger exponent leaves the angle no digits
        w = np.random.default_rng(2).normal(size=(count, 2)) @ [1, 1j]
        return z, (w * np.resize([0.1, 1, 300], count) / np.maximum(abs(np.log(z)), 1)).astype(
            dtype
        )
    if name == "exp2":
        z = z / np.resize([1, np.log(2)], count).astype(z.real.dtype)  # to where it overflows
        return (z[(abs(z.real) < 2000) & (abs(z.imag) < 2.0**30)],)
    if name == "sigmoid":
        return (z[abs(z.real) < 2000],)
    return (z, w) if name in ("multiply", "divide") else (z,)


def assert_within_4_ulp(got, exact, *operands):
    """A part that is too large must be the right infinity, and then nothing else is promised."""
    info = np.finfo(got.dtype)
    largest = np.maximum(abs(exact.real), abs(exact.imag))
    power = np.frexp(np.maximum(abs(exact), info.tiny))[1] - 1 - info.nmant
    errors = np.ldexp(abs(got - exact), -power)
    is_wrong = (largest < info.max * (1 - 8 * info.eps)) & ~(errors <= 4)
    for ours, wanted in (got.real, exact.real), (got.imag, exact.imag):
        is_huge = (abs(wanted) > np.longdouble(info.max) * 1.01) & (abs(wanted) > largest / 1000)
        is_wrong |= is_huge & (ours != np.copysign(INF, wanted))
    shown = [each[is_wrong][:3] for each in (errors, got, exact, *operands)]
    assert not is_wrong.any(), (is_wrong.sum(), *shown)


@dtypes
@pytest.mark.parametrize("name", ORACLES)
def test_accuracy(name, dtype, soak):
    operands = operands_of(name, dtype, (300 if name in SLOW else 10_000) * (50 if soak else 1))
    exact = ORACLES[name](*(z.astype(np.clongdouble) for z in operands))
    assert_within_4_ulp(getattr(lw, name)(*operands), exact, *operands)


@dtypes
@pytest.mark.parametrize("exponent", [-2, 3])
def test_a_whole_power_is_accurate_and_exact_where_it_can_be(exponent, dtype):
    z = hard_values(dtype, 10_000, 0)
    assert_within_4_ulp(lw.pow(z, exponent), z.astype(np.clongdouble) ** exponent, z)
    z = np.array([1j, 1 + 1j, -2], dtype)
    assert lw.pow(z, exponent).tolist() == {-2: [-1, -0.5j, 0.25], 3: [-1j, -2 + 2j, -8]}[exponent]


def special_values(dtype):
    parts = [sign * size for size in (0.0, 0.5, 1, 2, INF, NAN) for sign in (1, -1)]
    return np.array(list(itertools.starmap(complex, itertools.product(parts, parts))), dtype)


@dtypes
@pytest.mark.parametrize("name", [*OF_C, "abs", "angle"])
def test_special_cases_are_those_of_c(name, dtype):
    z = special_values(dtype)
    got, wanted = getattr(lw, name)(z), getattr(np, name)(z)
    # The standard leaves a sign open beside a NaN, and where a limit has no direction.
    is_open = np.isnan(z) | np.isnan(wanted)
    if name in ("exp", "tanh", "tan"):
        is_open |= np.isinf(z.real) & np.isinf(z.imag)
    if name in ("tanh", "tan"):  # the standard gives the zero b's sign, and C that of sin(2b)
        is_open |= np.isinf(z) & (np.minimum(abs(z.real), abs(z.imag)) == 2)
    for ours, theirs in (got.real, wanted.real), (got.imag, wanted.imag):
        is_right = np.isclose(abs(ours), abs(theirs), rtol=1e-6, atol=0, equal_nan=True)
        is_right &= is_open | (np.signbit(ours) == np.signbit(theirs))
        assert is_right.all(), list(
            zip(z[~is_right], got[~is_right], wanted[~is_right], strict=True)
        )


@pytest.mark.parametrize(
    ("name", "given", "wanted"),
    [
        ("expm1", (0.0, 0.0), (0.0, 0.0)),
        ("expm1", (1, INF), (NAN, NAN)),
        ("expm1", (INF, 0.0), (INF, 0.0)),
        ("expm1", (-INF, 1), (-1, 0.0)),
        ("expm1", (INF, 2), (-INF, INF)),
        ("expm1", (NAN, 0.0), (NAN, 0.0)),
        ("log1p", (-1, 0.0), (-INF, 0.0)),
        ("log1p", (1, INF), (INF, PI / 2)),
        ("log1p", (-INF, -1), (INF, -PI)),
        ("log1p", (NAN, INF), (INF, NAN)),
        ("log1p", (-2, -0.0), (0.0, -PI)),
        ("tanh", (INF, 2), (1, 0.0)),
        ("sign", (0.0, 0.0), (0.0, 0.0)),
        ("sign", (NAN, 1), (NAN, NAN)),
    ],
)
def test_the_standards_other_special_cases(name, given, wanted):
    (got,) = getattr(lw, name)(np.array([complex(*given)]))
    assert repr(complex(got)) == repr(complex(*wanted))


@dtypes
def test_a_power_of_zero_and_to_zero(dtype):
    z = special_values(dtype)
    assert (lw.pow(z, np.zeros_like(z)) == 1).all()
    assert lw.pow(np.zeros(2, dtype), np.array([2, 0.5 + 1j], dtype)).tolist() == [0, 0]


@dtypes
@pytest.mark.parametrize("name", ["multiply", "divide", "abs", "exp"])
def test_an_element_has_the_same_bits_at_any_length_and_place(name, dtype):
    function, operands = getattr(lw, name), operands_of(name, dtype, 70_000)
    whole = function(*operands)
    for length in [*range(1, 35), 63, 64, 65, 255, 256, 257, 32_767, 32_768, 32_769]:
        cut = slice(length % 7, length % 7 + length)
        assert function(*(z[cut] for z in operands)).tobytes() == whole[cut].tobytes(), length


@pytest.mark.xpu
@pytest.mark.emulated
@dtypes
@pytest.mark.parametrize("name", ORACLES)
def test_xpu_gives_the_same_bits(name, dtype):
    hard, special = operands_of(name, dtype, 10_000), special_values(dtype)
    specials = np.meshgrid(*[special] * len(hard))
    operands = [np.append(*pair) for pair in zip(hard, specials, strict=True)]
    with lw.fallback(False):
        theirs = getattr(lw, name)(*(lw.asarray(z, device="xpu") for z in operands)).numpy()
    ours = getattr(lw, name)(*operands)
    for a, b in (ours.real, theirs.real), (ours.imag, theirs.imag):
        bits = f"u{a.itemsize}"
        assert ((a.view(bits) == b.view(bits)) | (np.isnan(a) & np.isnan(b))).all()

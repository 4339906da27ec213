"""The transcendental functions: within 1 ulp, and the same bits everywhere."""

import hashlib
import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import accuracy
import ml_dtypes
import numpy as np
import pytest
from accuracy import BINARY, ORACLES, UNARY, error_on, inputs

import lanewise as lw

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ORACLES)
def test_float32(name, soak):
    error, where = error_on(name, *inputs(name, "f4", 10**6 if soak else 30_000))
    assert error < 1, where
    if name in UNARY:
        error, where = accuracy.error_on_float32s(name, 1 if soak else 8191)
        assert error < 1, where


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="the oracle needs a wider type")
@pytest.mark.parametrize("name", ORACLES)
def test_float64(name, soak):
    error, where = error_on(name, *inputs(name, "f8", 10**6 if soak else 30_000))
    assert error < 1, where


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", ORACLES)
def test_every_half_float(name, dtype):
    every = np.arange(1 << 16, dtype="u2").view(dtype)
    others = [np.random.default_rng(0).permutation(every)] if name in BINARY else []
    error, where = error_on(name, every, *others)
    assert error < 0.501, where


def digests(device):
    for name in ORACLES:
        for dtype in "f4", "f8":
            operands = (lw.asarray(x, device=device) for x in inputs(name, dtype, 30_000, seed=1))
            digest = hashlib.sha256(getattr(lw, name)(*operands).numpy().tobytes())
            yield f"{name} {dtype} {digest.hexdigest()}"


@pytest.mark.xpu
@pytest.mark.emulated
def test_xpu_gives_the_same_bits():
    with lw.fallback(False):
        assert list(digests("xpu")) == list(digests("cpu"))


@pytest.mark.emulated
def test_a_processor_without_fma_gives_the_same_bits():
    settings = os.environ | {"LANEWISE_CPU": "baseline"}
    printed = subprocess.check_output([sys.executable, __file__], env=settings, text=True)
    assert printed.splitlines() == list(digests("cpu"))


def test_the_coefficients_are_the_scripts(soak):
    if not soak:
        pytest.skip("deriving the coefficients is slow: make soak")
    printed = subprocess.check_output([sys.executable, ROOT / "scripts/coefficients.py"], text=True)
    assert printed == (ROOT / "src/lanewise/ir/elementary/coefficients.py").read_text()


def test_a_rare_argument_changes_nothing_beside_it():
    usual = np.linspace(-9, 9, 200)
    for length in range(1, 200, 7):
        x = usual[:length].copy()
        x[length // 3] = 1e300
        want = lw.sin(usual)[:length]
        want[length // 3] = -0.8178819121159085
        np.testing.assert_array_equal(lw.sin(x), want)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pow_is_exact_where_it_can_be(dtype):
    cases = [(Fraction(base, 8), n) for base in range(-99, 100) if base for n in range(-30, 60)]
    cases += [(Fraction(2), n) for n in range(-1074, 1024)]
    with np.errstate(over="ignore", under="ignore"):
        x, y, want = np.array([(b, n, b**n) for b, n in cases], float).astype(dtype).T
    pairs = zip(cases, want.tolist(), strict=True)
    fits = np.array([np.isfinite(w) and Fraction(w) == b**n for (b, n), w in pairs])
    np.testing.assert_array_equal(lw.pow(x, y)[fits], want[fits])
    roots = np.arange(1, 60, dtype=dtype)
    np.testing.assert_array_equal(lw.pow(roots**4, 0.75), roots**3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [2, 3, 4])
def test_a_small_power_has_the_same_bits_however_its_exponent_is_passed(n, dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(n)
    ends = [(info.minexp + rng.uniform(-1, 3, 3000) * info.nmant) / n, np.full(9, info.maxexp / n)]
    x = np.concatenate([*inputs("exp", dtype, 6000), *(-(2**each) for each in ends)], dtype=dtype)
    got = lw.pow(x, n)
    assert accuracy.largest_error("pow", got, x, np.full_like(x, n))[0] <= 0.76
    numbers = ~np.isnan(got)
    for other in lw.pow(x, float(n)), lw.pow(x, np.full_like(x, n)), lw.fuse(lambda x: x**n)(x):
        assert other[numbers].tobytes() == got[numbers].tobytes()


def test_logaddexp_where_the_smaller_term_cancels_the_larger():
    x, y = (np.float32([float.fromhex(text)]) for text in ("-0x1.bd9788p+3", "-0x1.e91646p-21"))
    assert error_on("logaddexp", x, y)[0] < 1


def test_logarithms_of_powers_are_whole():
    np.testing.assert_array_equal(lw.log2(2.0 ** np.arange(-1074, 1024)), np.arange(-1074, 1024))
    np.testing.assert_array_equal(lw.log10([float(10**n) for n in range(23)]), np.arange(23))


def test_where_other_libraries_fail(device):
    def of(op, *operands):
        return op(*(lw.asarray(x, device=device) for x in operands)).numpy()

    assert of(lw.exp, np.float32([1.09375])) == np.float32(2.9854486)
    assert of(lw.pow, np.float32([1 + 2**-12]), np.float32(20000)) == np.float32(131.92276)
    assert of(lw.remainder, np.float32([2.0**127] * 40), np.float32(0.375)).tolist() == [0.125] * 40
    x, counts = np.int32([5, -5]), np.int32([[32], [70]])
    assert of(lw.bitwise_left_shift, x, counts).tolist() == [[0, 0]] * 2
    assert of(lw.bitwise_right_shift, x, counts).tolist() == [[0, -1]] * 2
    np.testing.assert_allclose(of(lw.logsumexp, np.float32([0, -25])), 1.3887944e-11, 2e-7)
    shares = of(
        lambda *x: lw.segment_softmax(*x), np.float32([-200, -201, 300, -np.inf]), [0, 0, 1, 1]
    )
    np.testing.assert_allclose(shares, [0.7310586, 0.2689414, 1, 0], 3e-7)


def test_what_has_no_meaning_is_refused():
    with pytest.raises(lw.InvalidArgumentError, match="pow: y is -1"):
        lw.pow(np.arange(3), -1)
    with pytest.raises(lw.InvalidTypeError, match="bitwise_and: the dtype is float64"):
        lw.asarray([1.0]) & 1
    assert lw.floor_divide(np.int8([-128, 5]), np.int8([-1, 0])).tolist() == [-128, 0]


if __name__ == "__main__":
    print(*digests("cpu"), sep="\n")

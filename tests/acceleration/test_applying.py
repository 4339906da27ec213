"""`np.vectorize`, `np.apply_along_axis` and FFTs under `accelerate`, against NumPy."""

import math
import warnings
from unittest import mock

import numpy as np
import pytest
from fusing import must_be_native

import lanewise as lw
from lanewise.acceleration import transforms

RNG = np.random.default_rng(0)
X, N = RNG.normal(size=(30, 7)), RNG.integers(1, 99, 7, np.int32)


def outcome(function):
    try:
        result = function()
    except Exception as error:
        return repr(error)
    arrays = result if type(result) is tuple else [result]
    return [(type(x), x.dtype, x.shape, x.strides, repr(x.tolist())) for x in arrays]


def tax(income, rate=0.25):
    return 0.0 if income < 0 else math.sqrt(income) * rate


def steps(n):
    count = 0
    while n > 1:
        n, count = 3 * n + 1 if n % 2 else n // 2, count + 1
    return count


def spread(row, scale=1):
    return (row.max() - row.min()) * scale


taxed, counted = np.vectorize(tax), np.vectorize(steps, [np.uint8])
NATIVE = {
    "a global": lambda: taxed(X),
    "broadcast": lambda: taxed(X[::-1], N),
    "keywords": lambda: taxed(X.astype("f4"), rate=np.float32(0.1)),
    "stated type": lambda: counted(np.arange(1, 300)),
    "the first type": lambda: np.vectorize(lambda v: 0 if v < 1 else v * 2.5)(X),
    "complex": lambda: np.vectorize(lambda v, w: v * 1j + w)(X, X * 2j),
    "excluded": lambda: np.vectorize(lambda v, t: t[int(v > 0)], excluded=[1])(X, (3.0, 4.0)),
    "rows": lambda: np.apply_along_axis(spread, 1, X),
    "columns": lambda: np.apply_along_axis(spread, 0, X.reshape(5, 6, 7), scale=2),
    "arrays": lambda: np.apply_along_axis(lambda v, k: v[::-1] * k, -2, X.reshape(5, 6, 7), 3),
    "tuples": lambda: np.apply_along_axis(lambda v: (v[0], v.argmax()), 1, X),
}
AWKWARD = {
    "long ints": lambda: np.vectorize(lambda k: k**k)(N),
    "long ints later": lambda: np.vectorize(lambda k: k**k)(np.arange(40)),
    "a NaN for an int": lambda: np.vectorize(lambda v: 0 if v < 1 else math.nan)(X),
    "None": lambda: np.vectorize(lambda v: v if v < 1 else None)(X),
    "a list later": lambda: np.vectorize(lambda v: v if v < 1 else [v, v])(X),
    "strings": lambda: np.vectorize(lambda k: "a" * k)(N),
    "two results": lambda: np.vectorize(divmod)(X, N),
    "one element": lambda: np.vectorize(divmod)(N[:1], 3),
    "an error": lambda: np.vectorize(lambda v: 1 / int(v + 1))(X),
    "Fortran's order": lambda: taxed(X.T),
    "empty": lambda: taxed(X[:0]),
    "shapes": lambda: taxed(X, N[:3]),
    "masked": lambda: taxed(np.ma.masked_less(X, 0)),
    "types": lambda: np.vectorize(lambda a, b: type(a) is type(b))(X, np.float64(2)),
    "a cast": lambda: np.apply_along_axis(lambda v: 1 if v[0] < 1 else v[0] * 300, 1, X),
    "a wrap": lambda: np.apply_along_axis(lambda v: np.uint8(1) if v[0] < 1 else 300, 1, X),
    "ragged": lambda: np.apply_along_axis(lambda v: v[v > 0], 1, X),
    "objects": lambda: np.apply_along_axis(lambda v: {1: v[0]}, 1, X),
    "words": lambda: np.apply_along_axis(lambda v: str(v[0]), 1, X),
    "no such axis": lambda: np.apply_along_axis(spread, 2, X),
    "by name": lambda: np.apply_along_axis(func1d=np.sort, arr=X, axis=0),
}


@pytest.mark.parametrize("name", NATIVE)
def test_the_function_is_applied_by_a_native_loop(name):
    with must_be_native():
        got = outcome(lw.accelerate(NATIVE[name], strict=True))
    assert got == outcome(NATIVE[name])


@pytest.mark.parametrize("name", AWKWARD)
def test_results_and_errors_are_numpys(name):
    assert outcome(lw.accelerate(AWKWARD[name])) == outcome(AWKWARD[name])


@pytest.mark.parametrize("cache", [False, True])
def test_the_function_is_called_as_often_and_in_the_same_order(cache):
    def calls(x):
        seen = []
        np.vectorize(lambda v: seen.append(v) or v, cache=cache)(x)
        np.apply_along_axis(lambda row: seen.append(row[0]) or 1, 0, x)
        return seen

    assert repr(lw.accelerate(calls)(X)) == repr(calls(X))


@pytest.mark.parametrize("length", [3, 37, 500, 40_000])
def test_equal_rows_give_equal_results(length):
    sums = lw.accelerate(lambda x: np.apply_along_axis(lambda row: row.sum(), 1, x))
    for _ in range(20):
        assert len(set(sums(np.tile(RNG.normal(size=length), (9, 1))))) == 1


def test_a_row_is_a_view_that_the_function_may_write():
    def cleared(row):
        row[0] = 0
        return row.max()

    ours, plain = X.copy(), X.copy()
    with must_be_native():
        got = lw.accelerate(lambda x: np.apply_along_axis(cleared, 1, x))(ours)
    np.testing.assert_equal((got, ours), (np.apply_along_axis(cleared, 1, plain), plain))


@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize("shape", [(257, 259), (3, 150, 151), (5, 30_011)])
def test_a_transform_in_slabs_gives_numpys_bits(shape, dtype):
    def spectra(x):
        return (
            np.fft.fft(x),
            np.fft.ifft(x, axis=0, norm="ortho"),
            np.fft.fft2(x),
            np.fft.ifftn(x.real[::-1]),
            np.fft.fftn(x, axes=[1, 0], norm="forward"),
        )

    x = RNG.normal(size=shape).astype(dtype)
    with mock.patch.object(transforms, "_in_slabs", wraps=transforms._in_slabs) as in_slabs:
        got = lw.accelerate(spectra)(x)
    assert in_slabs.call_count == (5 if dtype in "dD" else 0)
    for ours, plain in zip(got, spectra(x), strict=True):
        assert (ours.strides, ours.tobytes()) == (plain.strides, plain.tobytes())


def test_a_transform_warns_and_raises_as_numpys_does():
    x = np.full((300, 300), 1e308)
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        lw.accelerate(lambda x: np.fft.fft2(x))(x)
    with pytest.raises(ValueError, match="norm"):
        lw.accelerate(lambda x: np.fft.fft2(x, norm="none"))(x)

"""Each of NumPy's calls that has a translation, against NumPy, on awkward values."""

import warnings

import numpy as np
import pytest
from fusing import FusedSteps, whatever_the_size

import lanewise as lw
from lanewise.translation.table import TABLE

FLOATS = [0.0, -0.0, 1.5, -2.5, np.nan, np.inf, -np.inf, 300.7, 3e9, -1e-3, 2, 7]
UFUNCS = sorted((each for each in TABLE if type(each) is np.ufunc), key=str)
ROUNDED = "exp log sin cos tan hypot pow"  # parts of the names of those that are not exact
EXACT = [
    *(
        "x ** 2",
        "x ** 0.5",
        "x ** -1",
        "n ** 3",
        "2 ** abs(n)",
        "n / 300",
        "n < 2**70",
        "x * 1e60",
        "n + 0.5",
    ),
    *(f"x.astype('{dtype}')" for dtype in ["?", "i1", "u1", "u2", "i4", "i8", "u4", "f2"]),
    *(
        "np.clip(x, 0, 1)",
        "x.clip(max=y)",
        "np.clip(x, y, 2)",
        "np.clip(n, -1, 2)",
        "np.clip(n, 0.5, None)",
    ),
    *(
        "np.round(x, 1)",
        "x.round(-1)",
        "np.nan_to_num(x, nan=1)",
        "np.isclose(x, y)",
        "np.isclose(n, 2.0)",
    ),
    *(
        "np.where(n, x, 2)",
        "np.select([x > 1, y > 0], [n, x], -1)",
        "np.isposinf(x)",
        "np.polyval([2, 1, 0.5], x)",
    ),
    *(
        "np.add(n, 1, dtype='f4')",
        "np.multiply.outer(x[0], n[1])",
        "np.outer(n, x[0])",
        "np.allclose(x, y)",
    ),
    *(
        "n.sum(0)",
        "n.astype('u1').sum()",
        "np.sum(n, where=x > 0, initial=2)",
        "n.prod(1, keepdims=True)",
    ),
    *(
        "np.add.reduce(n)",
        "np.maximum.reduce(n, 1)",
        "np.logical_or.reduce(x > 1)",
        "np.ptp(n, 0)",
        "x.argmax(1)",
    ),
    *(
        "np.count_nonzero(x, axis=0)",
        "n.cumsum()",
        "np.multiply.accumulate(n)",
        "np.nancumsum(n, 1)",
        "(x > 0).all(0)",
    ),
    *(
        "np.sort(n, 0)",
        "x.argsort(stable=True)",
        "np.searchsorted(n[0] * 0 + 1, x)",
        "np.median(n, 1)",
    ),
    *(
        "np.concatenate([x, n], 1)",
        "np.stack([x, y], -1)",
        "np.hstack([x[0], n[0]])",
        "np.vstack([x, y[0]])",
    ),
    *(
        "np.column_stack([x[0], y[0]])",
        "np.dstack([x, y])",
        "np.append(x, n[0])",
        "np.roll(x, -2)",
        "np.diff(n, 1, 0, 0)",
    ),
    *(
        "np.pad(x, 2, 'reflect')",
        "np.repeat(x, 2, 1)",
        "np.tile(n, (2, 1, 2))",
        "x.T.ravel()",
        "x.T.reshape(4, -1)",
    ),
    *(
        "x[[0, 2], [1, -1]]",
        "np.take(x, n % 5)",
        "np.take_along_axis(x, n % 3, 1)",
        "np.zeros_like(x, 'i1')",
    ),
    *(
        "np.full_like(n, 2.5)",
        "np.expand_dims(x, (0, 2))",
        "np.moveaxis(x[None], 0, -1)",
        "np.flip(x, 0)",
    ),
    *(
        "np.broadcast_to(x[0], (2, 12))",
        "np.atleast_2d(x[0])",
        "np.dot(n, n.T)",
        "n @ n[0]",
        "np.tensordot(n, n, (0, 1))",
    ),
]
CLOSE = [
    *(
        "z.mean(0)",
        "np.std(z, ddof=1)",
        "np.nanvar(x[:, :5], 1)",
        "n.mean()",
        "np.nanmax(x, 1)",
        "z[z > 1].mean()",
    ),
    *(
        "np.linalg.norm(z, axis=1)",
        "np.linalg.norm(n, 1, 0)",
        "np.percentile(z, [10, 50], 0)",
        "np.quantile(z, 0.3)",
        "np.quantile(z, [0.3, 1.0], 1, overwrite_input=False)",
        "np.nanmedian(z + 1, 1, overwrite_input=True)",
    ),
    *(
        "np.average(z, 0, z)",
        "np.nanprod(x[:, 2:5], 1)",
        "z ** 3",
        "z ** 1.7",
        "np.sum(z, dtype='f8')",
    ),
]
#: Under `accelerate` these are views, or NumPy's to compute.
NUMPYS = [
    *("np.expand_dims(x, (0, 2))", "np.moveaxis(x[None], 0, -1)", "np.flip(x, 0)"),
    *("np.broadcast_to(x[0], (2, 12))", "np.atleast_2d(x[0])", "x * 1e60", "x.astype('u4')"),
]


def operands(dtype):
    x = np.resize(FLOATS, (12, 12))
    with np.errstate(all="ignore"):
        y = np.nan_to_num(x.T, posinf=9, neginf=-9) % 128 if np.dtype(dtype).kind != "f" else x.T
        x, y = (y.T if np.dtype(dtype).kind != "f" else x).astype(dtype), y.astype(dtype)
    n = np.random.default_rng(0).integers(-3, 6, x.shape, "i2")
    return x, y, n, (n / 7 + 1).astype("f4")


def outcome(function, *arrays):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            return function(*arrays)
        except Exception as error:
            return type(error)


def assert_same(got, wanted, is_exact):
    assert type(got) is type(wanted)
    if isinstance(wanted, type | bool):
        assert got is wanted
    elif is_exact or wanted.dtype.kind != "f":
        assert (got.dtype, repr(got.tolist())) == (wanted.dtype, repr(wanted.tolist()))
    else:
        np.testing.assert_allclose(got, wanted, 8 * np.finfo(wanted.dtype).eps, strict=True)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufuncs(ufunc, soak):
    if ufunc.signature:
        pytest.skip("products are among the other calls")
    dtypes = ["f4", "i1", "f8", "?", "f2", "u8"]
    is_exact = not any(part in ufunc.__name__ for part in ROUNDED.split())
    with whatever_the_size():
        chosen = dtypes if soak else (dtypes[UFUNCS.index(ufunc) % 2 :: 2])[: 2 + is_exact]
        # What is refused, or left to NumPy, only compares NumPy with itself.
        fused = next((dtype for dtype in chosen + dtypes if is_fused(ufunc, dtype)), None)
        assert fused, "no dtype reaches a kernel"
        for dtype in dict.fromkeys([*chosen, fused]):
            arrays = operands(dtype)[: ufunc.nin]
            got, wanted = (outcome(f, *arrays) for f in (lw.accelerate(ufunc_call(ufunc)), ufunc))
            if ufunc in (np.fmax, np.fmin):  # whose zeros differ between NumPy's own loops
                got, wanted = got + (got == 0) * 0, wanted + (wanted == 0) * 0
            assert_same(got, wanted, is_exact)


def ufunc_call(ufunc):
    return lambda *arrays: ufunc(*arrays)


def is_fused(ufunc, dtype):
    plan = outcome(lw.explain, lw.accelerate(ufunc_call(ufunc)), *operands(dtype)[: ufunc.nin])
    return plan is not TypeError and plan.passes > 0


@pytest.mark.parametrize("source", EXACT + CLOSE)
def test_calls(source):
    function, arrays = eval(f"lambda x, y, n, z: {source}"), operands("f4")
    wanted = outcome(function, *arrays)
    with whatever_the_size(), FusedSteps() as fused:
        assert_same(got := outcome(lw.accelerate(function), *arrays), wanted, source in EXACT)
    assert bool(fused.total) == (source not in NUMPYS)
    assert np.asarray(got).flags.c_contiguous == np.asarray(wanted).flags.c_contiguous
    # NumPy's own loops disagree on the first, and `fuse` gives a NumPy bool for the second.
    if source not in ("x.astype('u4')", "np.allclose(x, y)"):
        assert_same(lw.fuse(function)(*arrays), wanted, source in EXACT)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (np.fft.rfft, "numpy.fft.rfft cannot be fused"),
        (np.cbrt, "cbrt cannot be fused"),
        (lambda x: np.sum(x, 0, None, None), "numpy.sum cannot be fused, as .* positional"),
        (lambda x: np.exp(x, out=x), "exp cannot be fused, as it writes"),
        (lambda x: x[x > 0] + 1, "can only be summed"),
        (float, "no contents"),
    ],
)
def test_fuse_names_what_it_cannot_take(function, message):
    with pytest.raises(lw.InvalidArgumentError, match=f"{message}.*accelerate"):
        lw.fuse(lambda x: function(x))(np.ones(3))


def test_a_float_argument_goes_through_numpys_functions():
    step = lw.fuse(lambda x, dt: x * np.sqrt(dt))
    assert [step(np.ones(1), dt).item() for dt in (4.0, 9.0)] == [2, 3]


def test_a_ufunc_writes_to_a_tensor():
    x = lw.asarray(np.zeros(3))
    assert np.add([1, 2, 3], 1, out=x, where=np.array([True, False, True])) is x
    np.add.at(x, lw.asarray([1, 1]), 0.5)
    assert x.tolist() == [2, 1, 4]

"""NumPy's products, grids, indices, bins and complex numbers under `accelerate`, against NumPy."""

# ruff: noqa: E501
import copy
import warnings

import numpy as np
import pytest
from fusing import FusedSteps, whatever_the_size
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw

CREATION = """
np.arange(7) + x[0, :7]; np.arange(9, -3, -2) * 1; np.arange(0.1, 2.0, 0.3) + 0; np.arange(t) + 0
np.arange(2, 9, t) + 0; np.arange(5, dtype='u1') + 1; np.arange(0.5, 9, 0.7, dtype='f4') + 0
np.arange(k, dtype=float) / 3; np.arange(-0.0, 3) * 1; np.arange(0, 1e-320, 1e10) * 1
np.linspace(0, t, k) + 0; np.linspace(-1, 1, 9, endpoint=False) * 1; np.linspace(t, t, 4) * 1
np.linspace(x.min(), x.max(), 11); np.linspace(f.min(), 3, 7); np.linspace(0, 5e-324, 5) * 1
np.linspace(-7, 9, 6, dtype=int) * 1; np.linspace(0, 1, 7, dtype='f4') * 1
np.meshgrid(v, n[0]); np.meshgrid(v, v[:3], n[0], indexing='ij'); np.meshgrid(v, x, sparse=True)
np.meshgrid(range(3), [1.5, 2]); np.mgrid[:3, 1:k] * 1; np.mgrid[0:1:5j, -1:t:0.4] * 1
np.mgrid[1:t:4j] * 1; np.mgrid[0.1:2:0.3] * 1; sum(np.ogrid[:4, 0:1:3j]); np.mgrid[:4,] * 1
np.indices((3, k)) * 1; sum(np.indices(x.shape, sparse=True)); np.indices((2, 2), 'f4') * 1
np.eye(k) * 1; np.eye(3, 5, -1, 'i2') * 1; np.identity(4, complex) * 1; np.tri(4, 5, 1) * 1
np.diag(v); np.diag(v, 2); np.diag(n[0], -1); np.diag(x, 1) * 1; x.diagonal(-2) * 1
np.triu(x); np.tril(z, -1); np.triu(v, 2); np.tril(c, 1); np.triu(x.T, 1); np.triu(m)
np.array([v, v * 2]); np.array([t, v[0]]) * 1; np.r_[v, 0, t, n[0]]; np.r_[1:4, v]; np.r_[0:1:4j, f[0]]
np.r_[f[0], t]; np.r_[x, x]; np.c_[v, v * 2]; np.c_[x, n[:, 0]]; np.c_[t, 2] * 1
"""
INDEXING = """
x[i] = 5; x[i] = x[:5] * 2; v[i] = np.arange(5); v[i] += 1; v[[1, 1, -1]] = [t, 2, 3]; n[i, j] = 7
x[i, j] += v[:5]; x[:, j] = n[:, :5]; c[:, i % 3, j % 4] = t
x[i[:, None], j] = v[:5]; x[np.ix_(i, j)] = x[:5, :5] + 1; x[np.ix_([0, 2], j)]; x[1:][i % 3] = v
z[i] = 1j; z[i, j] *= 2; n[i] = x[:5] * 9; x[i, 1:3] -= 1; x.T[j] = t
x[r]; x[r, :]; x[r, 2]; x[:, w]; x[r, None]; c[c[..., 0] > 0]; c[:, :, w[:4]]; x[x[:, 0] > 0] * v
x[r] = v; x[r, :] = 0; x[r] = x[r][:, ::-1]; x[r] += 1; x[:, w] = t; x[r, 1] = 3; x[m] = x[m] * 2
x[m] = np.arange(m.sum()); h = x[:, 0] > 0\\nx[h] = x[h] * x[h, 1:2] - v; x[x[:, 0] > 0].sum()
h = x[:, 0] > 0\\nx[h, 0] = np.clip(x[h][:, 1], 0, 1); h = x[x[:, 0] > 0]\\ng = h[:, 1]\\ng += 1\\nh
np.nonzero(m); x.nonzero(); np.flatnonzero(n); np.where(w); np.where(x > 0); x[np.where(m)]
np.extract(m, z); np.extract(n, x); np.place(x, m, [1.0, 2, 3]); np.place(n, m, 7)
np.putmask(x, m, x * 2); np.putmask(x, n, v[:5]); np.putmask(z, m, t)
np.fft.fftshift(x); np.fft.ifftshift(c, 1); sliding_window_view(v, 3).max(1)
sliding_window_view(x, (2, 3)) * 1; sliding_window_view(c, 2, 2) + 1
"""
BINS = """
np.bincount(abs(i)); np.bincount(j, minlength=20); np.bincount(j * 1, minlength=9)
np.bincount(j * 9, minlength=2); np.bincount(w); np.histogram(x); np.histogram(f, 7)
np.histogram(x, 5, (-1, t)); np.histogram(n, 4); np.histogram(x, [-1, 0, 0.5, 3]); np.histogram(x, e)
np.histogram(x * 0, 3); np.histogram(f, 9, (-1, 1)); np.histogram(n, 6, (-3, 3))
np.histogram2d(x[0], x[1]); np.histogram2d(x.ravel(), n.ravel(), (3, 4), [[-1, 1], [0, t]])
np.histogram2d(v, v, e); np.histogram2d(f[0], f[1], [e, 3]); np.digitize(x, e)
np.digitize(x, e[::-1], True); np.digitize(n, [0, 1, 1, 2.5]); np.digitize(x, np.linspace(-2, 2, 30))
np.interp(x, e, v[:4]); np.interp(n, e, v[:4], -9, t); np.interp(e, e, z[0, :4]); np.interp(x, [1], [2])
np.interp(s, [-np.inf, 0, 0, 2], [1, 2, np.inf, np.inf]); np.interp(f, np.arange(20) - 9, x.ravel()[:20])
np.unique(n); np.unique(n, True, True, True); np.unique(s, return_counts=True); np.unique(n * 2)
np.isin(n, [1, 3]); np.isin(n, np.arange(2.0, 40, 2), invert=True); np.isin(s, s); np.isin(x, x[0])
np.maximum.reduceat(v, [0, 2, 2, 5]); np.add.reduceat(n, [1, 4], 1); np.minimum.reduceat(x, [0, 3])
"""
EXACTLY_COMPLEX = """
z + x; z - 1j; -z; z.conj(); np.conj(z.T); z.real * 1; z.imag[1:] + 1; np.real(z); z[0, 1].imag * x
x + 0j; f * 1j; f + complex(t, 1); z == z[0]; np.isnan(z); np.where(m, z, t); z.astype('c8'); z / z[0]
z.real[m] = 0; z.imag[:] = z.real; h = z.imag\\nh *= 2\\nz + 1; z[1:] += z[:-1]; z[0] = 2j; z.round()
np.roll(z, 2, 1); np.concatenate([z, x]); np.zeros(3, complex) + 1; np.full(4, 1j * t) + v[:4]
np.sqrt(np.full(3, complex(1e308, np.nan)) + 0); (n + 19j) ** abs(n)
np.isclose(z, z + 1e-9); np.pad(z, 1); np.diff(z); x.conj() + 1; z[m]; np.nan_to_num(z / m)
"""
ROUNDED = """
x @ v; v @ x.T; x @ x.T; np.dot(c, x[:4, :2]); c @ c.mT; v.dot(v); np.vdot(z, z); np.inner(x, v)
np.tensordot(c, c, ([0, 1], [0, 1])); z @ z[0]; np.vecdot(z, z); n @ n.T; m @ m.T; f @ v
np.einsum('ij,j', x, v); np.einsum('ij,kj->ik', x, z); np.einsum('ii', x[:, :6]); np.einsum('ij->j', n)
np.einsum('...i,...i->...', c, c[0]); np.einsum('ij,kj,k->i', x, x, x[:, 0], optimize=True)
np.einsum('ii->i', x[:, :6]) * 1; np.einsum('ij->ji', x)[0] = 1; np.einsum('i, j -> ji', v, v)
np.einsum('aij,ajk', c, c.mT); np.cross(x[:, :3], x[:, 3:6]); np.cross(c[..., :3], v[:3])
np.convolve(v, [1, 2, 3]); np.convolve(v, v[:4], 'same'); np.convolve(v[:2], v, 'same')
np.convolve(x.ravel(), x.ravel()[:40], 'valid'); np.convolve(n[0], n[1]); np.correlate(z[0], z[1, :3])
np.correlate(v[:4], z[0], 'same'); np.correlate(z[0, :3], v, 'full'); np.correlate(v, v[:4], 'same')
np.bincount(j, v[:5]); np.histogram(x, 4, weights=x, density=True); np.add.reduceat(x, [0, 2])
np.histogram2d(v, v * v, 3, weights=f[0], density=True); np.multiply.reduceat(z, [0, 5], 1)
z * z; z * x; z ** 2; z ** 3; z ** -1; z ** 0.5; z ** t; z ** 1j; 2 ** z; z.astype('c8') ** t; abs(z)
np.exp(1j * t * x); np.angle(z, True); np.angle(n); np.sqrt(z); np.log(z); np.sign(z); z.sum(0)
z.mean(); z.var(1); z.std(); z.prod(1); z.cumsum(); np.linalg.norm(z); np.linalg.norm(z, 1, 0)
np.add.at(z, n, 1j); z[m].sum(); np.outer(z[0], v); np.polyval([1, 2j, 3], z); complex(z.sum())
special.erf(x); special.erfc(f); special.expit(n); special.logit(abs(x) / 9); special.xlogy(n, x * x)
"""


def cases(*texts):
    return [
        each.strip()
        for text in texts
        for line in text.splitlines()
        for each in line.split(";")
        if each
    ]


def operands():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(6, 7))
    return {
        "x": x,
        "f": rng.normal(size=(6, 7)).astype("f4"),
        "z": x[::-1] + 1j * rng.normal(size=(6, 7)),
        "n": rng.integers(-3, 6, (6, 7), "i2"),
        "c": rng.normal(size=(2, 3, 4)),
        "v": rng.normal(size=7),
        "m": x > 0,
        "r": np.array([1, 0, 1, 1, 0, 0], bool),
        "w": np.array([1, 0, 1, 1, 0, 0, 1], bool),
        "i": np.array([4, -1, 0, 4, 2]),
        "j": np.array([6, 1, 1, 6, 0], "u1"),
        "e": np.array([-1, 0, 0.25, 2]),
        "s": np.array([np.nan, -np.inf, -1, 0, 1, 2, np.nan, np.inf]),
        "t": 2.5,
        "k": 5,
    }


def function_of(source):
    *statements, last = source.split("\\n")
    try:
        compile(last, "", "eval")
        last = f"return {last}"
    except SyntaxError:
        pass
    special = pytest.importorskip("scipy.special") if "special" in source else None
    scope = {"np": np, "special": special, "sliding_window_view": sliding_window_view}
    exec("\n    ".join([f"def f({', '.join(operands())}):", *statements, last]), scope)
    return scope["f"]


def assert_same(got, wanted, tolerance):
    assert type(got) is type(wanted)
    if isinstance(wanted, tuple):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair, tolerance)
    elif wanted is not None:
        got, wanted = np.asarray(got), np.asarray(wanted)
        assert got.flags.writeable == wanted.flags.writeable
        if tolerance and wanted.dtype.kind in "fc":
            bound = tolerance * np.finfo(wanted.dtype).eps
            np.testing.assert_allclose(got, wanted, bound, bound, strict=True)
        else:
            assert (got.dtype, repr(got.tolist())) == (wanted.dtype, repr(wanted.tolist()))
        if wanted.flags.forc:
            assert got.flags.c_contiguous == wanted.flags.c_contiguous


def compare(source, tolerance=0, strict=True):
    function, theirs, ours = function_of(source), operands(), operands()
    with warnings.catch_warnings(), whatever_the_size(), FusedSteps() as fused:
        warnings.simplefilter("ignore", RuntimeWarning)
        warnings.simplefilter("ignore", PendingDeprecationWarning)  # of np.matrix
        assert_same(lw.accelerate(function, strict=strict)(**ours), function(**theirs), tolerance)
    assert_same(tuple(ours.values()), tuple(theirs.values()), tolerance)
    return fused.total


@pytest.mark.parametrize("source", cases(CREATION, INDEXING, BINS, EXACTLY_COMPLEX))
def test_exact_calls_give_numpys_bits(source):
    assert compare(source) or source == "np.real(z)"


@pytest.mark.parametrize("source", cases(ROUNDED))
def test_rounded_calls_are_close_to_numpys(source):
    assert compare(source, tolerance=32) or "ij->ji" in source


@pytest.mark.parametrize(
    "source",
    cases("""
np.interp(x, v, v); np.add.reduceat(n, [3, 1]); np.convolve(v, [np.inf, 1]); np.sort(z); z.max()
np.histogram(1 + x * 1e-15, 4); np.histogram(n, 3, weights=n); np.r_['r', v]; np.linspace(v, 2, 3)
np.dot(s * 1, 0.0); np.inner(0.0, s * 1); (s * 1).dot(0.0)
np.unique(z); c[i % 2, :, j % 4] = v[:3]
np.isin(n.astype('u8'), n.astype('i8')); np.maximum(z, 0); z > 0; special.erf(z)
"""),
)
def test_what_numpy_does_in_its_own_way_stays_with_it(source):
    compare(source, strict=False)


@pytest.mark.parametrize(
    "source",
    cases("""
x[i + 9] = 1; x[i] = v[:3]; x[r[:4]]; x[m] = v; v[v] = 1; np.bincount(i); np.bincount(i * 1, None, 9)
np.histogram(s); np.histogram(x, 3, (2, 1)); np.histogram(x, v); np.digitize(x, v); x @ x; z // 2
np.einsum('ij,ij', x, x.T); np.einsum('i->j', v); np.linspace(0, 1, t); np.arange(0, 1, 0); np.eye(t)
np.add.reduceat(v, [7]); sliding_window_view(v, 9); np.diag(c); np.diag(x)[0] = 1; v[0] = 1j; x += z
np.histogram(v * 1, 4, (0.7, 0)); np.histogram2d(v * 1, v, 4, [[0, 1], [t - 2, 0]])
np.interp(x, e, v); np.meshgrid(v, indexing='x'); np.arange(300, 400, dtype='u1'); np.place(x, w, 1)
"""),
)
def test_errors_are_numpys_and_write_nothing_else(source):
    function, theirs, ours = function_of(source), operands(), operands()
    with pytest.raises(Exception, match=r".") as wanted:
        function(**theirs)
    with whatever_the_size(), pytest.raises(wanted.type) as got:
        lw.accelerate(function)(**ours)
    assert str(got.value) == str(wanted.value)
    assert_same(tuple(ours.values()), tuple(theirs.values()), 0)


def test_a_cast_that_drops_the_imaginary_part_warns_as_numpys_does():
    with whatever_the_size(), pytest.warns(np.exceptions.ComplexWarning):
        assert lw.accelerate(lambda z: (z * 2).astype(float))(np.array([1 + 2j])) == [2]


def test_ranges_and_grids_take_no_memory_when_fused():
    def disc(n):
        y, x = np.mgrid[:n, :n]
        u, v = np.meshgrid(np.linspace(0, 1, n), np.arange(n))
        return (np.triu(x * u + y * v) + np.eye(n)).sum()

    plan = lw.explain(lw.accelerate(disc), 1000)
    assert (plan.passes, plan.scratch < 1 << 16) == (1, True)
    assert lw.accelerate(disc)(1000) == pytest.approx(disc(1000), 1e-12)


def test_a_large_product_stays_with_blas_and_its_neighbours_are_fused():
    def layer(x, w):
        return np.tanh((x * 2 - 1) @ w + 1) * 3

    x = np.random.default_rng(0).random((200, 200))
    report = lw.explain(lw.accelerate(layer), x, x).strategy
    assert "BLAS is quicker" in report
    assert "fused: mul, sub" in report
    assert "fused: add, tanh, mul" in report.replace("numpy.", "")


def test_a_few_writes_to_a_large_array_copy_nothing():
    def poke(x, i):
        x[i] += x[i - 1] * 2
        return x[3] + x[5]

    x, i = np.arange(1e6), np.array([3, 5, 3])
    assert lw.explain(lw.accelerate(poke), x, i).scratch < 1000
    with whatever_the_size(), FusedSteps() as fused:
        assert lw.accelerate(poke)(ours := copy.copy(x), i) == poke(x, i)
    assert fused.total >= 5
    assert np.array_equal(ours, x)

"""Complex numbers and the sums of products, on Dask arrays with awkward chunks."""

import numpy as np
import pytest
from chunking import chunked, computed

import lanewise as lw

pytestmark = pytest.mark.frameworks
Z = np.random.default_rng(0).normal(size=(23, 7, 2)) @ [1, 1j]
LABELS = np.arange(23) % 4


def by_label(reduce, z):
    return np.array([reduce(z[label == LABELS], axis=0) for label in range(4)])


#: Ours, then NumPy's where it is spelt in another way.
CASES = {
    "map": [lambda xp, z: xp.exp(xp.divide(xp.conj(z), xp.add(z, 2j)))],
    "parts": [lambda xp, z: xp.angle(z) + xp.abs(z) * xp.imag(z)],
    "sum": [lambda xp, z: xp.sum(z)],
    "mean": [lambda xp, z: xp.nanmean(z, 0)],
    "std": [lambda xp, z: xp.std(z, 0)],
    "prod": [lambda xp, z: xp.prod(z, 0)],
    "average": [lambda xp, z: xp.average(z, 0, xp.abs(z))],
    "cumsum": [lambda xp, z: xp.cumsum(z, 0)],
    "cumprod": [lambda xp, z: xp.cumprod(z, 1)],
    "movement": [lambda xp, z: xp.pad(xp.roll(xp.flip(z, 0), 2, 1), 1)],
    "matmul": [lambda xp, z: xp.matmul(z.T, xp.conj(z))],
    "einsum": [lambda xp, z: xp.einsum("ij,ij->j", z, z)],
    "interp": [lambda xp, z: xp.interp(z.real, np.arange(7.0) - 3, Z[0].astype(z.dtype))],
    "gather": [lambda _, z: lw.gather(z, LABELS), lambda _, z: z[LABELS]],
    "groups": [
        lambda _, z: lw.segment_reduce(z, LABELS, 4, "mean"),
        lambda _, z: by_label(np.mean, z),
    ],
    "logsumexp": [
        lambda _, z: lw.segment_reduce(z.real, LABELS, 4, "logsumexp"),
        lambda _, z: by_label(np.logaddexp.reduce, z.real),
    ],
}


@pytest.mark.parametrize(("dtype", "error"), [("complex64", 1e-5), ("complex128", 1e-13)])
@pytest.mark.parametrize("name", CASES)
def test_the_result_is_numpys(name, dtype, error):
    z = Z.astype(dtype)
    got, wanted = computed(CASES[name][0](lw, chunked(z))), CASES[name][-1](np, z)
    np.testing.assert_allclose(got, wanted, error, error, strict=True)

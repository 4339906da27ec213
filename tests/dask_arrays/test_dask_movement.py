"""Joins, reshapes, functions and normalisations on Dask arrays."""

import numpy as np
import pytest
from chunking import da

import lanewise as lw

pytestmark = pytest.mark.frameworks
X = np.random.default_rng(0).uniform(-2, 2, (9, 13, 3))
EXACT = [
    "lw.sin(x * 1e30) + lw.pow(abs(x), x) % 0.3",
    *(
        "lw.concat([x, x[:2] + 1, X])",
        "lw.stack([x, -x], 1)",
        "lw.stack([x[..., 0], x[..., 2]], -1)",
    ),
    *("lw.roll(x, (2, -3), (0, 1))", "lw.roll(x, 5)", "lw.diff(x, 2, 1)", "lw.pad(x, 2)"),
    *("lw.pad(x, 2, 'reflect')[1:, ::-2] * 2", "lw.pad(x, 1, 'edge')", "x[..., [2, 0]]"),
    *("x.reshape(3, 3, 39)", "x.T.ravel()", "x[1:, 1:].reshape(4, 2, 6, 2, 3).max((1, 3))"),
    *("x.reshape(3, 3, 13, 3)[:, ::-1, 2:]", "x.reshape(13, 27).T", "lw.nanargmin(x, 1)"),
    *("lw.take_along_axis(x, X.argsort(0), 0)", "x[[8, 0, 8], 1:]", "x[:, [[1], [-1]], [0, 2]]"),
]
CLOSE = [
    *("lw.softmax(x, 1)", "lw.log_softmax(x)", "lw.logsumexp(x, (0, 1))"),
    *("lw.average(x, 0, abs(x))", "lw.var(x, 1, where=x > -1)", "lw.max(x, 0, initial=1.5)"),
]


@pytest.mark.parametrize("source", EXACT + CLOSE)
def test_it_is_lazy_and_agrees_with_numpy_arrays(source):
    function = lw.fuse(eval(f"lambda x: {source}"))
    result = function(da.from_array(X, (4, 5, 2)))
    assert isinstance(result, da.Array)
    rtol = 1e-13 if source in CLOSE else 0
    np.testing.assert_allclose(result.compute(), function(X), rtol, strict=True)


def test_gathering_from_a_long_chunked_axis_is_refused_with_advice():
    with pytest.raises(lw.KernelNotFoundError, match="use Dask's own indexing"):
        lw.gather(da.zeros((10**6, 1000), chunks=1000), [5, 2])

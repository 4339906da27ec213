"""`lanewise.array_api` against NumPy's namespace. The standard's own suite runs from outside."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import array_api

X = np.array([[3.0, np.nan, 1], [0, 3, np.nan]], np.float32)
CALLS = [
    *(
        "xp.arange(5, 0, -2, device=x.device)",
        "xp.arange(0, 1, 0.25, device=x.device)",
        "xp.linspace(1, 2, 5, device=x.device)",
        "xp.eye(2, 3, k=1, device=x.device)",
    ),
    *("xp.tril(x)", "xp.triu(n, k=1)", "xp.full_like(n, 7)", "xp.meshgrid(n[0], n[:, 0])"),
    *("xp.sum(xp.astype(n, xp.uint8), axis=0)", "xp.std(x[:, :1], correction=1)", "n @ n.T"),
    *(
        "xp.cumulative_sum(n, axis=1, include_initial=True)",
        "xp.tensordot(n, n)",
        "xp.vecdot(n, n, axis=0)",
    ),
    *(
        "xp.repeat(x, n[0], axis=1)",
        "xp.tile(n, (2, 2))",
        "xp.unstack(x, axis=1)",
        "xp.isin(n, n[0, 1:])",
    ),
    *(
        "xp.unique_all(n)",
        "xp.unique_counts(x).counts",
        "xp.diff(n, prepend=n)",
        "xp.moveaxis(n, 0, 1)",
    ),
    *("x[x > 0]", "n[n[:, 0] > 0]", "n[:, n[0] > 0]", "n[n[0, 0] > 0]", "n[..., n[0] % 3]"),
]
WRITES = [
    "n[[1, 0]] = n[None]",
    *(
        "x[xp.isnan(x)] = 0",
        "x[x > 0] *= 2",
        "n[n[:, 0] > 1] = n[0] * 5",
        "n[:, [2, 0, 2]] = n * 10",
    ),
    *(
        "n.T[[0, 1], [1, 1]] = 9",
        "n[n[0, 0] > 0] = 4",
        "x[n > 9] = 1",
        "n[1:, n[0] > 0] += n[0, 0]",
    ),
]


def evaluated(source, device):
    n = np.array([[1, 0, 2], [2, 2, 5]])
    names = {"xp": np, "x": X.copy(), "n": n}
    if device:
        x, n = (lw.asarray(names[name], device=device) for name in "xn")
        names = {"xp": x.__array_namespace__(), "x": x, "n": n}
    exec(f"{source}; result = x, n" if source in WRITES else f"result = {source}", names)
    return names["result"] if isinstance(names["result"], tuple) else (names["result"],)


@pytest.mark.parametrize("source", CALLS + WRITES)
def test_calls(source, device):
    for got, wanted in zip(evaluated(source, device), evaluated(source, None), strict=True):
        assert type(got) is lw.Tensor and got.device.backend == device
        np.testing.assert_array_equal(got.numpy(), wanted, strict=True)


def test_a_bad_assignment_writes_nothing():
    x = lw.asarray(np.arange(3))
    for key, value in ([0, 3], 9), ([0, 1], 0.5), (x > 0, [7, 8, 9]), ([True, False], 9):
        with pytest.raises(lw.Error):
            x[key] = value
    assert x.tolist() == [0, 1, 2]


def test_copies_are_as_asked():
    x = lw.asarray(np.zeros((2, 3)))
    assert array_api.asarray(x, copy=False) is x
    assert not np.shares_memory(array_api.asarray(x, copy=True).numpy(), x.numpy())
    with pytest.raises(ValueError, match="needs a copy"):
        array_api.reshape(x.T, (6,), copy=False)
    with pytest.raises(ValueError, match="api_version"):
        x.__array_namespace__(api_version="2099.12")


def test_a_product_with_a_numpy_array_is_numpys():
    assert type(lw.asarray(X) @ X.T) is np.ndarray

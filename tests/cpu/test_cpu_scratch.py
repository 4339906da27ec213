"""Group reductions take no more scratch than their operands, however large their states."""

import numpy as np
import pytest

import lanewise as lw

CASES = [
    ((10,), 0, 4_000_000),
    ((30_000,), 0, 1_000_003),
    ((300_000,), 0, 700_001),
    ((1000, 10), 1, 4000),
    ((2001, 500), 1, 500),
    ((200_000, 3), 0, 200_000),
    ((7, 3000, 5), 1, 30_000),
]


def oracle(x, labels, size, axis, reduce):
    rows = np.moveaxis(x.astype(np.float64), axis, 0)
    counts = np.bincount(labels, minlength=size).reshape(-1, *[1] * (x.ndim - 1))

    def sums(values):
        np.add.at(total := np.zeros((size, *rows.shape[1:])), labels, values)
        return total

    with np.errstate(invalid="ignore"):
        mean = sums(rows) / counts
        result = sums(rows) if reduce == "sum" else sums((rows - mean[labels]) ** 2) / counts
    return np.moveaxis(result, 0, axis)


@pytest.mark.parametrize("reduce", ["sum", "var"])
@pytest.mark.parametrize(("shape", "axis", "size"), CASES)
def test_scratch_stays_within_the_inputs_and_the_result(shape, axis, size, reduce):
    rng = np.random.default_rng(0)
    x, labels = rng.integers(0, 9, shape).astype(np.float16), rng.integers(0, size, shape[axis])
    labels[:2] = 0, size - 1
    result = lw.segment_reduce(x, labels, size, reduce, axis=axis)
    np.testing.assert_allclose(result, oracle(x, labels, size, axis, reduce), 1e-3)
    scratch = lw.explain(lw.segment_reduce, x, labels, size, reduce, axis=axis).scratch
    assert scratch <= 1.01 * (x.nbytes + labels.nbytes + result.nbytes)

    labels[-1], before = size, result.copy()
    with pytest.raises(lw.OutOfRangeError):
        lw.segment_reduce(x + 1, labels, size, reduce, axis=axis, out=result)
    np.testing.assert_array_equal(result, before)


def test_mostly_empty_groups_cost_no_scratch_on_any_device(device):
    x = lw.asarray(np.arange(10, dtype=np.float16), device=device)
    call = x, lw.asarray(np.arange(10) // 2 * 7, device=device), 200_000 * 2, "var"
    assert lw.explain(lw.segment_reduce, *call).scratch < 1 << 16
    result = lw.segment_reduce(*call, fill=-1).numpy()
    assert np.flatnonzero(result != -1).tolist() == [0, 7, 14, 21, 28]
    assert set(result.tolist()) == {-1, 0.25}

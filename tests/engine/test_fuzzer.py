"""Random ops, dtypes, shapes, strides, overlaps and fused graphs against the kit's oracles."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.testing.fuzz import fuzz


def test_the_cpu_never_disagrees(soak):
    count, reuse = (200_000, 100) if soak else (2000, 20)
    report = fuzz("cpu", seed=1, count=count, reuse=reuse)
    assert report.ok and report.cases == count, str(report)


@pytest.mark.xpu
def test_xpu_never_disagrees(soak):
    count, reuse = (5000, 20) if soak else (120, 10)
    report = fuzz("xpu", seed=2, count=count, reuse=reuse)
    assert report.ok and report.cases == count, str(report)


def test_a_seed_finds_the_same_faults_again():
    @lw.register_kernel("abs", replace=True)
    def keeps_the_sign_of_zero(ctx, x, *, out):
        values = x.numpy()
        with np.errstate(all="ignore"):
            out.numpy()[...] = (
                abs(values) if values.dtype.kind in "bc" else np.where(values < 0, -values, values)
            )

    try:
        first, second = (fuzz(seed=3, count=100, reuse=5, ops="abs") for _ in range(2))
    finally:
        keeps_the_sign_of_zero.remove()
    assert first.failures and first.failures == second.failures

"""Random functions give the same answers fused, and most of them are not refused."""

import fuse_fuzzer
import pytest

FRAMEWORKS = [pytest.param(x, marks=pytest.mark.frameworks) for x in ("torch", "paddle", "jax")]


@pytest.mark.parametrize("library", ["numpy", "lanewise", *FRAMEWORKS])
def test_a_fused_function_gives_the_same_answer_or_is_refused(library, soak):
    count = 5000 if soak else 40 if library == "jax" else 120
    counts, _, faults = fuse_fuzzer.run(library, range(count))
    assert not faults, "\n".join(faults)
    assert counts["same"] > 0.6 * count, counts

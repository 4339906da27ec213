"""The conformance kit, an op at a time, and the fuzzer."""

import pytest

from lanewise.testing import check
from lanewise.testing.fuzz import fuzz
from lanewise.testing.kit import ALL_RECORDS


@pytest.mark.parametrize("op", dict.fromkeys(record.op for record in ALL_RECORDS))
def test_the_kit(op):
    report = check("cuda", ops=op, quick=True, fallback=False)
    assert report.ok, "\n".join(map(str, report.failures))


@pytest.mark.parametrize("seed", range(32))
def test_the_fuzzer(seed):
    report = fuzz("cuda", seed=seed, count=10)
    assert report.ok, str(report)

"""Each strategy once, on small arrays. compute-sanitizer runs this file too."""

import pytest
from strategy_scenarios import SCENARIOS


@pytest.fixture(autouse=True)
def exact_blocks(monkeypatch):
    """So that no overrun hides in a block's slack."""
    monkeypatch.setattr("lanewise.targets.simt.context.size_class", lambda nbytes: nbytes)


@pytest.mark.parametrize("name", SCENARIOS)
def test_strategy(name):
    SCENARIOS[name].run("cuda")

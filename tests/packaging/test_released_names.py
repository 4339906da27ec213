"""Every released name, parameter, default and flag is still there. The list may only grow."""

from pathlib import Path

from public_names import public_names

RELEASED = Path(__file__).parents[1] / "data/released_names.txt"


def test_nothing_that_was_released_has_gone_or_changed():
    present = set(public_names())
    assert [line for line in RELEASED.read_text().splitlines() if line not in present] == []


def test_whatever_is_public_has_been_listed():
    released = set(RELEASED.read_text().splitlines())
    assert [line for line in public_names() if line not in released] == []

"""A run of the tests ends by saying what it could not test, and how to."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

TESTS = """
import pytest

@pytest.mark.xpu
@pytest.mark.parametrize("number", range(3))
def test_on_a_device(number): ...

def test_anywhere(): ...
"""


def test_a_run_under_xdist_names_what_is_missing_and_its_remedy(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", tmp_path)
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "pyopencl.py").write_text("raise ImportError('it is broken')")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-n", "1", "-m", "not frameworks and not emulated"],
        cwd=tmp_path,
        env=os.environ | {"LANEWISE_REQUIRE": ""},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout
    ending = done.stdout.partition(" not tested ")[2]
    assert "3 skipped, no xpu" in ending and "it is broken" in ending
    for remedy in "pocl-opencl-icd", "make test-frameworks", "make test-emulated", "make gpu":
        assert remedy in ending

"""No simulated driver can serve the frameworks, so their GPU stage is rehearsed on the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.frameworks
def test_the_frameworks_stage():
    checks = Path(__file__).parents[1] / "gpu" / "check_frameworks.py"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", checks]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"DEVICE": "cpu"}
    )
    assert done.returncode == 0, done.stdout + done.stderr

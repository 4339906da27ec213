"""The cuda back end's calls, through NVIDIA's real bindings, with no driver or a simulated one."""

import shutil
import subprocess
import sys
from ctypes.util import find_library
from pathlib import Path

import pytest

import lanewise as lw


@pytest.mark.emulated
@pytest.mark.nvrtc
@pytest.mark.skipif(not shutil.which("g++"), reason="no g++: apt install g++")
def test_on_a_simulated_driver():
    checks = Path(__file__).with_name("simulated_cuda") / "checks.py"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", checks]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3000)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(find_library("cuda") is not None, reason="there is a driver")
def test_without_a_driver_the_error_says_what_to_install():
    with pytest.raises(lw.DeviceError, match="install"):
        lw.asarray([1], device="cuda")
    assert "cuda:0" not in lw.devices()

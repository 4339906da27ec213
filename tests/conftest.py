"""What every test shares: markers for optional parts, a private kernel cache, and common fixtures.

A test marked with an optional part is skipped where that part is absent. LANEWISE_REQUIRE lists
the parts that must be there, such as `xpu,nvrtc`: a skip of any test marked with one then fails.
"""

import os
import shutil
import tempfile
from functools import cache
from importlib.util import find_spec

import pytest

import lanewise as lw


def _missing_modules(*names):
    missing = [name for name in names if find_spec(name) is None]
    return f"{', '.join(missing)} not installed" if missing else None


def _why_no_xpu():
    try:
        lw.synchronize("xpu")
    except lw.DeviceError as error:
        return str(error)
    return None


def _why_no_nvrtc():
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except Exception as error:  # the bindings raise several kinds for a missing library
        return f"NVRTC cannot be loaded: {error}"
    return None


def _why_no_oclgrind():
    return _missing_modules("pyopencl") if shutil.which("oclgrind") else "oclgrind is not on PATH"


OPTIONAL_PARTS = {
    "xpu": ("needs an OpenCL device", _why_no_xpu),
    "nvrtc": ("needs NVIDIA's compiler, but no GPU", _why_no_nvrtc),
    "oclgrind": ("needs the Oclgrind simulator", _why_no_oclgrind),
    "frameworks": (
        "needs PyTorch, JAX, Paddle and Dask",
        lambda: _missing_modules("torch", "jax", "paddle", "dask"),
    ),
}
REQUIRED = {name.strip() for name in os.environ.get("LANEWISE_REQUIRE", "").split(",")} - {""}


@cache
def _why_absent(part):
    return OPTIONAL_PARTS[part][1]()


def _parts_of(item):
    return [part for part in OPTIONAL_PARTS if item.get_closest_marker(part)]


def pytest_configure(config):
    if unknown := REQUIRED - set(OPTIONAL_PARTS):
        raise pytest.UsageError(
            f"LANEWISE_REQUIRE names {', '.join(unknown)}; it takes {', '.join(OPTIONAL_PARTS)}"
        )
    for part, (meaning, _) in OPTIONAL_PARTS.items():
        config.addinivalue_line("markers", f"{part}: {meaning}")
    if not os.environ.get("LANEWISE_CACHE_DIR"):
        directory = tempfile.TemporaryDirectory(prefix="lanewise-", ignore_cleanup_errors=True)
        os.environ["LANEWISE_CACHE_DIR"] = directory.name
        config.add_cleanup(directory.cleanup)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for part in _parts_of(item):
        if reason := _why_absent(part):
            pytest.skip(f"no {part}: {reason}")


def _forbid_skip(report, parts):
    if report.skipped and parts and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"LANEWISE_REQUIRE has {', '.join(parts)}, but: {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _forbid_skip((yield), REQUIRED.intersection(_parts_of(item)))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    # A module that skips itself on import has no markers yet. Only frameworks are imported so.
    return _forbid_skip((yield), REQUIRED & {"frameworks"})


@pytest.fixture(scope="session")
def soak():
    """Whether LANEWISE_SOAK asks for the long runs."""
    return os.environ.get("LANEWISE_SOAK", "0") not in ("", "0")


@pytest.fixture(params=["cpu", pytest.param("xpu", marks=pytest.mark.xpu)])
def device(request):
    """Each device that CI runs, with fall-back off."""
    with lw.fallback(False):
        yield request.param


@pytest.fixture
def set_threads():
    """`lw.set_num_threads`, undone when the test ends."""
    before = lw.get_num_threads()
    yield lw.set_num_threads
    lw.set_num_threads(before)

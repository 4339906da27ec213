"""What every test shares: markers for optional parts, a private kernel cache, and common fixtures.

A test marked with an optional part is skipped where that part is absent. LANEWISE_REQUIRE lists
the parts that must be there, such as `xpu,nvrtc`: a skip of any test marked with one then fails.
A run ends by saying what it did not test, and how to.
"""

import gc
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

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


class Part(NamedTuple):
    meaning: str
    why_absent: Callable[[], str | None]
    remedy: str


OPTIONAL_PARTS = {
    "xpu": Part(
        "needs an OpenCL device",
        _why_no_xpu,
        "pip install 'lanewise[xpu]', and a driver: apt install pocl-opencl-icd",
    ),
    "nvrtc": Part(
        "needs NVIDIA's compiler, but no GPU", _why_no_nvrtc, "pip install 'lanewise[cuda]'"
    ),
    "oclgrind": Part("needs the Oclgrind simulator", _why_no_oclgrind, "apt install oclgrind"),
    "frameworks": Part(
        "needs PyTorch, JAX, Paddle and Dask",
        lambda: _missing_modules("torch", "jax", "paddle", "dask"),
        "make test-frameworks",
    ),
}
#: The sets of tests that `make test` leaves out by their markers, and what runs each.
OTHER_SETS = {
    "frameworks": ("PyTorch, Paddle, JAX and Dask", "make test-frameworks"),
    "emulated": ("The long runs for GPUs and older processors", "make test-emulated"),
}
REQUIRED = {name.strip() for name in os.environ.get("LANEWISE_REQUIRE", "").split(",")} - {""}


@cache
def _why_absent(part):
    return OPTIONAL_PARTS[part].why_absent()


def _parts_of(item):
    return [part for part in OPTIONAL_PARTS if item.get_closest_marker(part)]


def pytest_configure(config):
    if unknown := REQUIRED - set(OPTIONAL_PARTS):
        raise pytest.UsageError(
            f"LANEWISE_REQUIRE names {', '.join(unknown)}; it takes {', '.join(OPTIONAL_PARTS)}"
        )
    gc.set_threshold(20_000)
    for name, part in OPTIONAL_PARTS.items():
        config.addinivalue_line("markers", f"{name}: {part.meaning}")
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


def _untested(skips, selection):
    """Pairs of what was not tested and how to test it, if that is known."""
    left_out = [each for marker, each in OTHER_SETS.items() if f"not {marker}" in selection]
    if left_out:
        yield from left_out
        yield "A real NVIDIA GPU", "make gpu"
    reasons = Counter()
    for report in skips:
        reason = report.longrepr[-1].removeprefix("Skipped: ")
        if not reason.startswith("could not import"):
            reasons[reason] += 1
        elif "not frameworks" not in selection:  # their environment has every optional package
            reasons[f"no frameworks: {reason.partition(':')[0]}"] += 1
    for reason, count in sorted(reasons.items()):
        part = OPTIONAL_PARTS.get(reason.removeprefix("no ").partition(":")[0])
        yield f"{count} skipped, {reason}", part.remedy if part else None


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter, config):
    """It reads only the reports, since under xdist this process runs no test."""
    yield
    untested = list(_untested(terminalreporter.stats.get("skipped", []), config.option.markexpr))
    if untested:
        terminalreporter.section("not tested")
    for what, how in untested:
        terminalreporter.line(f"{what}\n    To test: {how}" if how else what)


@pytest.fixture(scope="module", autouse=True)
def earlier_objects_frozen():
    """The caches grow to millions of objects, and walking them would take a third of a run."""
    gc.collect()
    gc.freeze()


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

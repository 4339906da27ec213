"""A pytest plug-in that runs another library's tests as a user's code, with no size threshold.

    PYTHONPATH=tests/acceleration lanewise run -m pytest -p library_suites --pyargs skimage.color

pytest loads the tests itself, so each is adopted here. The library stays a library.
"""

import inspect

import pytest
from fusing import FusedSteps, whatever_the_size

from lanewise.acceleration import launching, modes, sites

MODE = launching.mode_for("__main__")
_fused = []


def pytest_configure(config):
    modes.LARGE, sites._LARGE_STEPS_DUE = 2, 0
    config.library_patches = whatever_the_size()
    config.library_patches.__enter__()


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    function = inspect.unwrap(getattr(pyfuncitem.obj, "__func__", pyfuncitem.obj))
    if inspect.isfunction(function) and not modes.program_of(function.__code__):
        function.__code__ = launching.accelerated(function.__code__, MODE)
    with FusedSteps() as fused:
        try:
            return (yield)
        finally:
            _fused.append(fused.total)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"{sum(map(bool, _fused))} tests fused {sum(_fused)} steps")

"""NumPy's own tests, from the installed package, each under `accelerate` with no size threshold.

Run this file, with any of pytest's options. It is also the plug-in that pytest loads.
"""

import gc
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from fusing import FusedSteps, whatever_the_size

import lanewise as lw

MODULES = [
    "numpy.lib.tests.test_function_base",
    "numpy._core.tests.test_function_base",
    "numpy.lib.tests.test_nanfunctions",
    "numpy._core.tests.test_numeric",
    "numpy._core.tests.test_umath",
    "numpy._core.tests.test_indexing",
    "numpy._core.tests.test_indexerrors",
]
_LAST_PLACES = (
    "It wants equal bits from a variance with `mean=`, which is NumPy's, and from one without, "
    "which is ours and the more accurate."
)
#: The tests that pass plainly and fail here, and why.
EXCEPTIONS = {
    "test_std_with_mean_keyword_keepdims_false": _LAST_PLACES,
    "test_var_with_mean_keyword_keepdims_false": _LAST_PLACES,
    "test_std_with_mean_keyword_where_nontrivial": _LAST_PLACES,
    "test_var_with_mean_keyword_where_nontrivial": _LAST_PLACES,
    "test_small_regressions": "It counts references to a dtype, which our compiled code holds.",
    "test_for_reference_leak": "It counts references to the int 1, which our cached plans hold.",
}


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := EXCEPTIONS.get(item.name):
            item.add_marker(pytest.mark.xfail(reason=reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop():
    gc.set_threshold(20_000)  # as in conftest.py
    with whatever_the_size():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    item.obj = lw.accelerate(item.obj)
    with FusedSteps() as fused:
        try:
            return (yield)
        finally:
            item.user_properties.append(("fused", fused.total))


def pytest_terminal_summary(terminalreporter):
    reports = [x for kind in ("passed", "xfailed") for x in terminalreporter.stats.get(kind, [])]
    counts = [dict(report.user_properties).get("fused", 0) for report in reports]
    terminalreporter.write_line(
        f"{sum(counts)} steps were fused, in {np.count_nonzero(counts)} tests"
    )


if __name__ == "__main__":
    here = str(Path(__file__).parent)
    path = os.pathsep.join([here, *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [sys.executable, "-m", "pytest", "-p", "numpy_suite", "-p", "no:cacheprovider"]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [*command, "-m", "not slow", *sys.argv[1:], "--pyargs", *MODULES],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": path},
        )
    sys.exit(done.returncode)

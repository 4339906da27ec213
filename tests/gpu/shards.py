"""A pytest plug-in. With SHARD=i/n a process runs every n-th test, from the i-th."""

import os

import pytest


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    if not items:
        raise pytest.UsageError("there are no tests to share out")
    first, step = map(int, os.environ["SHARD"].split("/"))
    items[:] = items[first::step]


def pytest_sessionfinish(session, exitstatus):
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:  # there are more cores than tests
        session.exitstatus = pytest.ExitCode.OK

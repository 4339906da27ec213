"""The cuda back end on the simulated driver. test_cuda_driver.py runs this in its own process."""

import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import simulated_driver
from simulated_driver import MEMORY_BYTES

import lanewise as lw
from lanewise.core.device import Device, locate
from lanewise.runtime.adapters import TENSOR
from lanewise.runtime.contexts import context_of
from lanewise.runtime.function import forget_plans
from lanewise.targets.cuda.backend import CudaBackend
from lanewise.testing import check

sys.path.append(str(Path(__file__).parents[1]))
from strategy_scenarios import SCENARIOS

# These reach what only the CUDA dialect has: shuffles, ballots and the guarded atomic.
QUICK_SCENARIOS = ["rows with a tail", "columns", "scattered points", "hot group", "broadcast row"]
FOREIGN_STREAM = 0x77


@pytest.fixture(scope="module", autouse=True)
def driver(tmp_path_factory):
    os.environ["LANEWISE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    driver = simulated_driver.Driver(tmp_path_factory.mktemp("driver"))
    driver.install()
    return driver


@pytest.fixture
def context():
    return context_of(Device("cuda"))


def cuda(array):
    return lw.asarray(array, device="cuda")


def calls_during(driver, function):
    driver.calls.clear()
    function()
    return [call for call in driver.calls if not call[0].startswith("cuCtxP")]


def test_the_device_is_listed_and_described(context):
    assert Device("cuda") in lw.devices()
    assert {"name": "Simulated", "architecture": "sm_90"}.items() <= context.describe().items()


def test_a_driver_older_than_the_compiler_is_refused(monkeypatch):
    monkeypatch.setattr("lanewise.targets.cuda.nvrtc.version", lambda: (14, 0))
    with pytest.raises(lw.DeviceError, match="install a newer driver"):
        CudaBackend().device_count()


def test_strategies(soak):
    for name in SCENARIOS if soak else QUICK_SCENARIOS:
        SCENARIOS[name].run("cuda")


def test_the_kit(soak):
    report = check("cuda", ops=None if soak else "sqrt", quick=True, fallback=False)
    assert report.ok, "\n".join(map(str, report.failures))


def test_increment_is_one_launch_and_no_wait(driver):
    counter = lw.increment(cuda([1]))
    assert [call[0] for call in calls_during(driver, lambda: lw.increment(counter))] == [
        "cuLaunchKernel"
    ]
    assert counter.item() == 3


def test_a_bad_index_raises_and_the_next_call_works():
    x = cuda([5, 6, 7])
    with pytest.raises(lw.OutOfRangeError, match="index 7 at position 2"):
        lw.gather(x, cuda([0, 1, 7]))
    assert lw.gather(x, cuda([0, 1, -1])).numpy().tolist() == [5, 6, 7]


def test_a_foreign_stream_is_spliced_into_ours(driver, context, monkeypatch):
    counter = lw.increment(cuda([1]))
    monkeypatch.setattr(TENSOR, "stream", lambda _device: FOREIGN_STREAM)
    forget_plans()
    lw.increment(counter)
    record, wait, launch, record_back, wait_back = calls_during(
        driver, lambda: lw.increment(counter)
    )
    forget_plans()
    assert (record[0], record[2]) == ("cuEventRecord", context.stream_handle)
    assert wait == ("cuStreamWaitEvent", FOREIGN_STREAM, record[1], 0)
    assert (launch[0], launch[9]) == ("cuLaunchKernel", FOREIGN_STREAM)
    assert (record_back[0], record_back[2]) == ("cuEventRecord", FOREIGN_STREAM)
    assert wait_back == ("cuStreamWaitEvent", context.stream_handle, record_back[1], 0)


def test_ordering_timing_copying_and_waiting(driver, context):
    record, wait = calls_during(driver, lambda: context.order_streams(context.stream_handle, 1))
    assert (record[2], wait[1]) == (context.stream_handle, 1)
    source, target = cuda([1, 2, 3]), cuda([0, 0, 0])
    to, origin = locate(target.memory, 8), locate(source.memory)
    assert context.elapsed(lambda: context.copy_on_device(to, origin, 16)) == 0.25
    assert target.numpy().tolist() == [0, 1, 2]
    assert calls_during(driver, context.synchronize_all_streams) == [("cuCtxSynchronize",)]


@pytest.mark.parametrize("name", ["cuLaunchKernel", "cuMemcpyHtoDAsync", "cuStreamSynchronize"])
def test_a_failed_call_is_named_and_the_callers_context_comes_back(driver, name):
    driver.failures[name] = simulated_driver.LAUNCH_FAILED
    with pytest.raises(lw.DeviceError, match=f"{name} failed with CUDA_ERROR_LAUNCH_FAILED"):
        lw.increment(cuda([1]))
    assert driver.current.contexts == []


def test_cached_blocks_are_freed_when_memory_runs_out(driver, context):
    context.allocate(MEMORY_BYTES // 4)
    assert context.pool.idle_bytes >= MEMORY_BYTES // 8
    held = context.allocate(MEMORY_BYTES * 7 // 8)
    with pytest.raises(lw.OutOfMemoryError, match="cuMemAlloc failed"):
        context.allocate(MEMORY_BYTES // 4)
    del held
    gc.collect()
    lw.empty_cache()
    assert not driver.blocks


def test_threads_that_have_no_current_context():
    def count_up(start):
        counter = cuda([start])
        return [lw.increment(counter).item() for _ in range(20)]

    with ThreadPoolExecutor(8) as pool:
        counts = list(pool.map(count_up, range(8)))
    np.testing.assert_array_equal(counts, np.arange(8)[:, None] + np.arange(1, 21))


def test_a_forked_child_never_calls_the_driver(driver, context, monkeypatch):
    counter = cuda([1])
    monkeypatch.setattr(context._guard, "forked", True)
    driver.calls.clear()
    with pytest.raises(lw.DeviceError, match="forked"):
        lw.increment(counter)
    context.synchronize_all_streams()
    lw.empty_cache()
    assert not driver.calls

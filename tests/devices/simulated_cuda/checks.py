"""The cuda back end on the simulated driver. test_cuda_driver.py runs this in its own process."""

import ctypes
import gc
import os
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import simulated_driver
from simulated_driver import MEMORY_BYTES

import lanewise as lw
from lanewise.arrays.adapters import ADAPTERS
from lanewise.core.device import Device, locate
from lanewise.core.dtypes import as_dtype
from lanewise.core.spec import ArraySpec
from lanewise.interop.framework import FrameworkAdapter
from lanewise.native.function import forget_plans
from lanewise.native.records import DESCRIBERS
from lanewise.targets import contexts
from lanewise.targets.contexts import context_of
from lanewise.targets.cuda import nvrtc
from lanewise.targets.cuda.backend import CudaBackend

sys.path.append(str(Path(__file__).parents[1]))
from strategy_scenarios import SCENARIOS

# These reach what only the CUDA dialect has: shuffles, ballots and the guarded atomic.
QUICK_SCENARIOS = ["rows with a tail", "scattered points", "hot group", "few groups", "fused rows"]
SIDE_STREAM = 0x77


@pytest.fixture(scope="module", autouse=True)
def driver(tmp_path_factory):
    os.environ["LANEWISE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    return simulated_driver.Driver(tmp_path_factory.mktemp("driver")).install()


@pytest.fixture
def context():
    return context_of(Device("cuda"))


def cuda(array):
    return lw.asarray(array, device="cuda")


def calls_during(driver, function):
    driver.calls.clear()
    function()
    return [call for call in driver.calls if not call[0].startswith(("cuCtxP", "cuCtxGet"))]


def names_during(driver, function):
    """In a call that has been made before."""
    function(), function()
    return [call[0].removeprefix("cu") for call in calls_during(driver, function)]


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


def signed_edges(dtype):
    return np.array([np.nan, -np.nan, 0.0, -0.0, 1.5, -1.5, np.inf, -np.inf], dtype)


@pytest.mark.parametrize(
    ("step", "first", "second"),
    [
        (lambda xp, x, y: xp.copysign(x, y), "float16", "float16"),
        (lambda xp, x, y: xp.copysign(x, y), "float64", "float16"),
        (lambda xp, x, y: xp.copysign(x, y), "float16", "float32"),
        (lambda xp, x, y: xp.copysign(x, -np.nan), "float16", "float16"),
        (lambda xp, x, y: xp.copysign(-xp.abs(x), -y), "float16", "float16"),
        (lambda xp, x, y: xp.where(y > 0, x, y), "float16", "float32"),
        (lambda xp, x, y: xp.concat([x.T, y]), "float16", "float32"),
        (lambda xp, x, y: x.astype("float16"), "float32", "float32"),
    ],
)
def test_a_nan_keeps_its_sign_through_float16(step, first, second):
    x, y = signed_edges(first)[:, None], signed_edges(second)[None]
    got, want = lw.fuse(partial(step, lw))(cuda(x), cuda(y)).numpy(), step(np, x, y)
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(np.signbit(got), np.signbit(want))


def test_increment_is_one_launch_and_no_wait(driver):
    counter = lw.increment(cuda([1]))
    assert names_during(driver, lambda: lw.increment(counter)) == ["LaunchKernel"]
    assert counter.item() == 5


def test_a_bad_index_raises_writes_nothing_and_the_next_call_works():
    x = cuda([5, 6, 7])
    good, bad = cuda([0, 1, -1]), cuda([0, 1, 7])
    for _ in range(2):  # the second time is native
        with pytest.raises(lw.OutOfRangeError, match="index 7 at position 2"):
            lw.gather(x, bad)
        with pytest.raises(lw.OutOfRangeError, match="index 7 at position 2"):
            lw.index_add(x, bad, good, out=x)
        assert lw.gather(x, good).numpy().tolist() == [5, 6, 7]


def test_a_call_waits_once_as_late_as_it_can_and_for_its_check_alone(driver, context):
    x, index = cuda(np.zeros(3000, np.float32)), cuda(np.arange(2200))
    launch, updates = "LaunchKernel", x[:2200] + 1
    assert names_during(driver, lambda: lw.index_add(x, index, updates)) == [
        *(launch, "EventRecord", *[launch] * 7, "EventSynchronize")
    ]
    assert len(driver.streams.waiting[context.stream_handle]) == 7
    names = names_during(driver, lambda: lw.index_add(x, index, updates, out=x))
    assert names.count("EventSynchronize") == 1 and names[-2:] == [launch, launch]
    assert x.numpy()[2199:2201].tolist() == [3, 0]


def test_new_shapes_and_scalars_are_filled_in_natively(driver, context, monkeypatch):
    x = cuda(host := np.arange(900, dtype=np.float32).reshape(30, 30))
    lw.multiply(x[:20, :20], 0.5)
    monkeypatch.setattr(context, "compile", None)
    for n in range(10, 30):
        np.testing.assert_array_equal(lw.multiply(x[:n, :n], n / 4).numpy(), host[:n, :n] * n / 4)


def test_a_grid_past_the_limit_runs_as_several(context, monkeypatch):
    monkeypatch.setattr(context, "max_blocks", 1)
    forget_plans()
    SCENARIOS["few groups"].run("cuda")
    forget_plans()


class Theirs:
    """Another library's array. On the simulated device, any host memory will do."""

    def __init__(self, host):
        self.host = host


class TheirAdapter(FrameworkAdapter):
    name, current = "theirs", SIDE_STREAM
    why_read_only = class_for = lambda *_: None

    def __init__(self):
        self.allocated = []

    def describe(self, x):
        return x.host.dtype, x.host.shape, x.host.strides, 1, x.host.itemsize, self.locate(x), None

    def spec(self, x, argument):
        return ArraySpec(x.host.shape, x.host.strides, as_dtype(x.host.dtype), Device("cuda"))

    def locate(self, x):
        return x.host.ctypes.data

    def allocator(self, dtype, device):
        def allocate(shape, steps, nbytes):
            self.allocated.append(Theirs(np.full(shape, 77, dtype.numpy)))
            return self.allocated[-1]

        return allocate

    def cuda_stream(self, index):
        return self.current


@pytest.fixture
def library(monkeypatch):
    monkeypatch.setitem(ADAPTERS, Theirs, adapter := TheirAdapter())
    monkeypatch.setitem(DESCRIBERS, Theirs, adapter.describe)
    yield adapter
    lw.synchronize()
    forget_plans()


def test_a_call_uses_its_callers_stream_and_memory_and_nothing_else(driver, library):
    x, labels = Theirs(np.arange(100.0)), Theirs(np.arange(100) % 2)
    for library.current in SIDE_STREAM, SIDE_STREAM + 1, 0:
        total = lw.segment_reduce(x, labels, 2)
        first, record, second, _ = calls_during(driver, lambda: lw.segment_reduce(x, labels, 2))
        assert {first[9], record[2], second[9]} == {library.current or 1}
        assert library.allocated[-1].host.dtype == np.uint8  # the scratch
        assert library.allocated[-2].host.tolist() == [77, 77]  # nothing has waited
        lw.synchronize()
        assert library.allocated[-2].host.tolist() == total.host.tolist() == [2450, 2500]
    with pytest.raises(lw.OutOfRangeError, match="index 2 at position 1"):
        lw.segment_reduce(x, lw.add(labels, 1), 2)


def test_a_registered_kernel_runs_in_order_with_the_callers_stream(driver, library):
    def kernel(_context, x, *, out):
        lw.add(x, 1.0, out=out)

    entry = lw.register_kernel("sqrt", backend="cuda", dtypes=["float64"], replace=True)(kernel)
    x = Theirs(np.zeros(3))
    try:
        result = lw.add(lw.sqrt(lw.add(x, 1.0)), 1.0)
    finally:
        entry.remove()
    driver.cuStreamSynchronize(SIDE_STREAM)
    assert result.host.tolist() == [3, 3, 3]


def test_borrowed_memory_goes_back_once_our_stream_alone_is_done(driver, library):
    zeros = Theirs(np.zeros(3))
    x = lw.add(zeros, 1.0)
    borrowed = lw.asarray(x)
    lw.add(borrowed, 1.0, out=borrowed)
    later = lw.add(zeros, 1.0)
    del borrowed
    assert (x.host.tolist(), later.host.tolist()) == ([2, 2, 2], [77, 77, 77])


def test_lent_memory_is_reused_only_after_every_streams_work(driver, library):
    x = cuda([1.0, 2.0, 3.0])
    ones, address, held = cuda([1.0] * 3), x.memory.address, [x.__dlpack__(stream=SIDE_STREAM + 1)]
    view = np.ctypeslib.as_array((ctypes.c_double * 3).from_address(address))
    result = lw.add(Theirs(view), 1.0)
    del x
    assert not calls_during(driver, held.clear)
    reused = lw.add(ones, 8.0)
    assert reused.memory.address == address and reused.numpy().tolist() == [9, 9, 9]
    lw.synchronize()
    assert result.host.tolist() == [2, 3, 4]


def test_lent_memory_that_cannot_be_ordered_is_held_until_the_device_is_idle(driver):
    x = cuda([1.0, 2.0, 3.0])
    address, held = x.memory.address, [x.__dlpack__(stream=SIDE_STREAM)]
    del x
    driver.failures["cuCtxRecordEvent"] = simulated_driver.UNKNOWN
    held.clear()
    other = cuda([4.0])
    assert other.memory.address != address
    lw.synchronize()
    assert cuda([4.0]).memory.address == address


def lend(tensor):
    """Another library's array on the tensor's memory, and the capsule that it would hold."""
    view = np.ctypeslib.as_array(
        (ctypes.c_double * tensor.size).from_address(tensor.memory.address)
    )
    return Theirs(view), tensor.__dlpack__(stream=SIDE_STREAM)


@pytest.mark.parametrize("use", [lambda x: x, lambda x: lw.abs(x, out=x)])
def test_a_tensor_sees_the_writes_of_a_library_that_has_let_go(library, use):
    x = cuda([1.0, 2.0, 3.0])
    theirs, capsule = lend(x)
    lw.negative(theirs, out=theirs)
    del capsule
    assert use(x).tolist() == use(np.array([-1.0, -2.0, -3.0])).tolist()


def test_no_finaliser_spoils_a_capture(driver, library, context):
    source = Theirs(np.zeros(3))
    borrowed, too_large_to_pool = lw.asarray(source), context.allocate(MEMORY_BYTES // 2)
    address = too_large_to_pool.address
    garbage = [lend(cuda([1.0])), lw.add(borrowed, 1.0, out=borrowed), too_large_to_pool]
    garbage.append(garbage)
    with driver.capture(SIDE_STREAM) as spoilers:
        del garbage, borrowed, too_large_to_pool
        gc.collect()
        assert source.host.tolist() == [1, 1, 1]
        lw.add(source, 1.0)
    assert not spoilers and driver.current.capture_mode == 0
    assert address in driver.blocks
    lw.synchronize()
    assert address not in driver.blocks


def test_memory_is_held_while_our_own_stream_is_in_a_capture(driver, library, context):
    source, counter = Theirs(np.zeros(3)), cuda([1.0])
    alive, garbage = weakref.ref(source), [lw.asarray(source), lend(cuda([1.0]))]
    with driver.capture(SIDE_STREAM, context.stream_handle) as spoilers:
        del source, garbage
        lw.increment(counter)
    assert not spoilers and alive()
    lw.synchronize()
    assert not alive()


def test_a_loan_that_only_a_cycle_holds_is_freed_when_memory_runs_out(context):
    gc.collect()
    lw.empty_cache()
    cycle = [lend(cuda(np.zeros(MEMORY_BYTES // 32)))]
    cycle.append(cycle)
    del cycle
    context.allocate(MEMORY_BYTES * 7 // 8)


def test_a_registered_kernel_that_raises_still_orders_the_callers_stream(driver, library):
    def kernel(_context, x, *, out):
        lw.add(x, 1.0, out=out)
        raise ZeroDivisionError

    x = Theirs(np.zeros(3))
    entry = lw.register_kernel("sqrt", backend="cuda", dtypes=["float64"], replace=True)(kernel)
    with pytest.raises(ZeroDivisionError):
        lw.sqrt(x)
    entry.remove()
    driver.cuStreamSynchronize(SIDE_STREAM)
    assert library.allocated[-1].host.tolist() == [1, 1, 1]


def test_timing_and_copying(context):
    source, target = cuda([1, 2, 3]), cuda([0, 0, 0])
    to, origin = locate(target.memory, 8), locate(source.memory)
    assert context.elapsed(lambda: context.copy_on_device(to, origin, 16)) == 0.25
    assert target.numpy().tolist() == [0, 1, 2]


@pytest.fixture
def another_gpu(driver, monkeypatch):
    def become(major):
        monkeypatch.setitem(driver.attributes, simulated_driver.MAJOR, major)
        monkeypatch.setattr(contexts, "_contexts", {})
        forget_plans()

    yield become
    lw.synchronize()
    lw.empty_cache()
    forget_plans()


def test_a_gpu_that_is_too_old_is_not_listed(another_gpu):
    another_gpu(7)
    assert Device("cuda") not in lw.devices()
    with pytest.raises(lw.DeviceError, match=r"capability 7\.0, which is too old for NVRTC"):
        cuda([1])


def test_a_gpu_that_is_newer_than_the_compiler_gets_ptx(driver, another_gpu):
    another_gpu(99)
    assert lw.increment(cuda([1])).item() == 2
    assert nvrtc.target_for(990).startswith("compute_")
    assert nvrtc.target_for(990) in driver.loaded_for


@pytest.mark.parametrize("name", ["cuLaunchKernel", "cuMemcpyHtoDAsync", "cuStreamSynchronize"])
def test_a_failed_call_is_named_and_the_callers_context_comes_back(driver, name):
    lw.increment(cuda([1]))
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


def test_a_tensor_in_a_cycle_gives_its_block_back_unfreed(driver, context):
    gc.collect()
    cycle = [cuda([1, 2, 3])]
    address, idle = cycle[0].memory.address, context.pool.idle_bytes
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert address in driver.blocks and context.pool.idle_bytes > idle


def test_threads_that_have_no_current_context():
    def count_up(start):
        counter = cuda([start])
        return [lw.increment(counter).item() for _ in range(20)]

    with ThreadPoolExecutor(8) as pool:
        counts = list(pool.map(count_up, range(8)))
    np.testing.assert_array_equal(counts, np.arange(8)[:, None] + np.arange(1, 21))


def test_a_forked_child_never_calls_the_driver(driver, context, monkeypatch):
    counter = cuda([1])
    monkeypatch.setattr(context.guard, "forked", True)
    driver.calls.clear()
    with pytest.raises(lw.DeviceError, match="forked"):
        lw.increment(counter)
    context.end_loan(counter.memory), context.end_borrowing(None)
    lw.empty_cache()
    assert not driver.calls

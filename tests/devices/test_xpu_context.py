"""The xpu context: memory, scratch, errors, threads, and the process around it."""

import os
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from lanewise.core.device import Device, locate
from lanewise.targets import contexts
from lanewise.targets.contexts import context_of

pytestmark = pytest.mark.xpu


@pytest.fixture
def context():
    lw.empty_cache()
    return context_of(Device("xpu"))


def xpu(data, dtype=None):
    return lw.asarray(data, dtype, device="xpu")


def run_alone(script, **environment):
    source = "import os, sys, numpy as np, lanewise as lw\n" + textwrap.dedent(script)
    done = subprocess.run(
        [sys.executable, "-W", "ignore:This process", "-c", source],
        capture_output=True,
        text=True,
        timeout=120,
        env={**os.environ, **environment},
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_block_is_reused_only_once_no_view_holds_it(context):
    x = xpu(np.arange(5000))
    view, handle = x[10:], x.memory.handle
    del x
    assert context.allocate(40_000).handle is not handle
    del view
    assert context.allocate(40_000).handle is handle
    lw.empty_cache()
    assert context.pool.idle_bytes == 0


def test_queued_work_survives_the_reuse_of_its_operands():
    results = [lw.add(xpu(np.full(3000, step)), 1) for step in range(30)]
    assert [int(result.numpy()[-1]) for result in results] == list(range(1, 31))


def test_an_impossible_allocation_is_an_error_and_the_device_goes_on():
    with pytest.raises(
        lw.OutOfMemoryError, match=r"cannot allocate 4,398,046,511,104 bytes on xpu"
    ):
        lw.full((1 << 40,), 0, "int32", device="xpu")
    assert lw.increment(xpu([1])).item() == 2


def test_scratch_draws_on_the_arena_first_and_is_released_after_an_error(context):
    with pytest.raises(KeyError), context.scratch() as scratch:
        (arena, first), (same, second) = scratch.allocate(100), scratch.allocate(100)
        spilled = weakref.ref(scratch.allocate(context.arena_bytes)[0])
        assert same is arena and second >= first + 100 and spilled() is not arena
        raise KeyError
    assert spilled() is None
    with context.scratch() as scratch:
        assert scratch.allocate(100) == (arena, 0)


def test_a_failed_call_is_named(context):
    with pytest.raises(lw.DeviceError, match="clEnqueueReadBuffer failed: INVALID_VALUE"):
        context.copy_to_host(np.empty(1 << 20, np.uint8), context.allocate(8), 0)
    with pytest.raises(lw.DeviceError, match=r"(?s)clBuildProgram failed.*nonsense"):
        context.load_kernel("broken", "nonsense")


def test_copying_and_timing_on_the_device(context):
    source, target = xpu([1, 2, 3]), xpu([0, 0, 0])
    to, origin = locate(target.memory, 8), locate(source.memory)
    assert context.elapsed(lambda: context.copy_on_device(to, origin, 16)) > 0
    assert target.numpy().tolist() == [0, 1, 2]


def test_increment_does_not_wait_for_the_device(context):
    import pyopencl as cl

    counter = lw.increment(xpu([1]))
    gate = cl.UserEvent(context.queue.context)
    cl.enqueue_barrier(context.queue, wait_for=[gate])
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(lw.increment, counter).result(timeout=60)
        finally:
            gate.set_status(cl.command_execution_status.COMPLETE)
    assert counter.item() == 3


@pytest.mark.parametrize("op", [lw.scatter, lw.index_add])
def test_a_bad_index_writes_nothing_and_the_next_call_works(op):
    x, updates = xpu([0, 0, 0], "float32"), xpu([1, 2, 3], "float32")
    with pytest.raises(lw.OutOfRangeError, match="index 7 at position 2"):
        op(x, xpu([0, 1, 7]), updates, out=x)
    assert x.numpy().tolist() == [0, 0, 0]
    assert op(x, xpu([0, 1, 2]), updates, out=x).numpy().tolist() == [1, 2, 3]


def test_threads_share_the_device_but_not_their_faults():
    def work(number):
        x, index = xpu(np.arange(50) * number), xpu([3, 49 + number % 2])
        for _ in range(25):
            if number % 2:
                with pytest.raises(lw.OutOfRangeError):
                    lw.gather(x, index)
            else:
                assert lw.gather(x, index).numpy().tolist() == [3 * number, 49 * number]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_a_forked_child_gets_an_error_and_both_exit_with_work_in_flight():
    output = run_alone("""
        x = lw.asarray([0], device="xpu")
        for _ in range(300):
            lw.increment(x)
        if os.fork() == 0:
            for use in (lambda: lw.increment(x), x.item, lambda: lw.asarray([1], device="xpu")):
                try:
                    use()
                except lw.DeviceError as error:
                    print("spawn" in str(error))
            print(lw.devices() == ["cpu"])
            lw.empty_cache()
            sys.exit()
        print(os.wait()[1], x.item())
        lw.negative(x)
    """)
    assert output.split() == ["True"] * 4 + ["0", "300"]


OPEN_THE_DEVICE = """
    try:
        lw.asarray([1], device="xpu")
    except lw.DeviceError as error:
        print(error)
"""


def test_without_pyopencl_the_error_names_the_extra():
    assert "lanewise[xpu]" in run_alone("    sys.modules['pyopencl'] = None" + OPEN_THE_DEVICE)


def test_without_a_driver_the_error_says_what_to_install(monkeypatch):
    import pyopencl as cl

    from lanewise.targets.xpu.backend import XpuBackend

    monkeypatch.setattr(cl, "get_platforms", list)
    with pytest.raises(lw.DeviceError, match="pocl-binary-distribution"):
        XpuBackend().device_count()


def test_pocl_without_a_linker_is_an_error_and_not_an_abort(context, tmp_path):
    if len(lw.devices()) > 2 or "Portable" not in context.describe()["driver"]:
        pytest.skip("PoCL is not the only driver")
    assert "binutils" in run_alone(OPEN_THE_DEVICE, PATH=str(tmp_path))


#: Stands in for pyopencl in the probe's process, where the first platform fails to build.
FAILING_PYOPENCL = """
import sys
from unittest.mock import MagicMock

sys.modules["pyopencl"] = cl = MagicMock()
if sys.argv[1] == "0":
    cl.Program().build.side_effect = RuntimeError({log!r})
"""
ZEN_5_LOG = "clBuildProgram failed: BUILD_PROGRAM_FAILURE\n\nerror: unknown target CPU 'generic'\n"


@pytest.fixture
def break_pocl(context, monkeypatch, tmp_path):
    """Lists a PoCL that fails with a log, before any other platforms, to a fresh back end."""
    import pyopencl as cl

    class OldDevice:
        name, driver_version = "pthread-AMD EPYC 9R45", "3.0-rc2"

        def __getattr__(self, name):
            return getattr(context.queue.device, name)

    def install(log, *others):
        (tmp_path / "pyopencl.py").write_text(FAILING_PYOPENCL.format(log=log))
        old = SimpleNamespace(name="Portable Computing Language", get_devices=lambda: [OldDevice()])
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setattr(cl, "get_platforms", lambda: [old, *others])
        monkeypatch.setattr(contexts, "_backends", {})
        monkeypatch.setattr(contexts, "_contexts", {})

    return install


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (ZEN_5_LOG, r"PoCL 3\.0-rc2.*older than this processor \(unknown target CPU 'generic'"),
        ("the cache folder is full", "the cache folder is full"),
    ],
)
def test_a_pocl_that_cannot_build_gives_the_cause_and_another_driver(break_pocl, log, cause):
    break_pocl(log)
    with pytest.raises(lw.DeviceError, match=cause) as caught:
        xpu([1])
    assert "pocl-opencl-icd" in str(caught.value) and "gcc" not in str(caught.value)


def test_a_working_driver_is_used_beside_a_broken_one(context, break_pocl):
    break_pocl(ZEN_5_LOG, context.queue.device.platform)
    assert xpu([1, 2]).tolist() == [1, 2]
    assert context_of(Device("xpu")).describe() == context.describe()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("driver_has_a_cache", [True, False])
def test_a_build_with_a_log_gives_no_warning(context, monkeypatch, driver_has_a_cache):
    import pyopencl as cl

    intels = [(context.queue.device, "Compilation started\nCompilation done\n")]
    monkeypatch.setattr(cl._cl._Program, "_get_build_logs", lambda _: intels)
    has_cache = "lanewise.targets.xpu.context.has_src_build_cache"
    monkeypatch.setattr(has_cache, lambda _: driver_has_a_cache)
    context.load_kernel("nothing", "KERNEL(1) nothing() {}")


def test_a_device_that_rounds_wrongly_divides_and_takes_roots_in_integers():
    run_alone(
        """
        from lanewise.targets.contexts import context_of
        context = context_of(lw.asarray([1], device="xpu").device)
        context.rounds_correctly = context.has_float64 = False
        rng, count = np.random.default_rng(0), 1 << 19
        edges = [0, 1, 2, 3, 0x7FFFFF, 0x800000, 0x3F000000, 0x3F800000, 0x3F7FFFFF, 0x40000000]
        edges += [0x40400000, 0x7F7FFFFF, 0x7F800000, 0x7FC00000]
        edges = np.uint32([*edges, *(bits | 1 << 31 for bits in edges)])
        pairs = np.reshape(np.meshgrid(edges, edges), (2, -1))
        any_bits = rng.integers(0, 1 << 32, (2, count), np.uint32)
        few_bits = any_bits & 0xFFE00000  # exact quotients, and ties among subnormals
        tiny = any_bits[0] >> rng.integers(8, 32, count, np.uint32), few_bits[1] >> 1
        x, y = np.hstack([pairs, any_bits, few_bits, tiny]).view(np.float32)
        on_xpu = lw.asarray(x, device="xpu"), lw.asarray(y, device="xpu")
        with np.errstate(all="ignore"), lw.fallback(False):
            for got, want in (lw.divide(*on_xpu), x / y), (lw.sqrt(on_xpu[0]), np.sqrt(x)):
                got, is_nan = got.numpy(), np.isnan(want)
                assert np.array_equal(np.isnan(got), is_nan)
                assert got[~is_nan].tobytes() == want[~is_nan].tobytes()
        """
    )

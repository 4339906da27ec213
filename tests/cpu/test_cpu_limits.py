"""Very large arrays, memory that runs out, and memory that must not grow or be reused too soon."""

import sys

import numpy as np
import pytest
from cpu_support import python

import lanewise as lw

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and sets RLIMIT_AS")


def test_the_core_loops_reach_beyond_2_to_the_31():
    count = (1 << 31) + 77
    x = np.zeros(count, np.uint8)  # its pages stay unwritten, and cost nothing
    places = np.array([5, 1 << 31, count - 1])
    assert lw.scatter(x, places, np.array([1, 2, 3], np.uint8), out=x) is x
    assert x[places].tolist() == lw.gather(x, places).tolist() == [1, 2, 3]
    assert lw.sum(x) == 6 and lw.argmax(x) == count - 1
    flipped = lw.flip(x)
    assert flipped[count - 1 - places].tolist() == [1, 2, 3] and lw.sum(flipped) == 6
    mask = lw.less(x, 1, out=flipped.view(bool))
    assert not mask[places].any() and lw.sum(mask) == count - 3
    assert lw.bincount(x, size=4).tolist() == [count - 3, 1, 1, 1]


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: lw.add(a[:, None], b),
        lambda a, b: lw.fuse(lambda a, b: lw.sum(a[:, None] * b))(a, b),
        lambda a, b: lw.full((len(a), len(b)), 0),
        lambda a, b: lw.bincount([0], size=1 << 62),
        lambda a, b: lw.copy(np.broadcast_to(1.0, (1 << 56,))),
    ],
)
def test_sizes_near_and_past_64_bits_are_errors(call):
    line = np.broadcast_to(np.float32(1), (1 << 40,))
    with pytest.raises((lw.InvalidArgumentError, lw.OutOfMemoryError)):
        call(line, line)


@on_linux
def test_an_allocation_over_the_memory_cap_is_an_error_that_writes_nothing():
    source = """
        import resource
        x, out = np.broadcast_to(np.float32(1), (1 << 28,)), np.zeros(1 << 27, np.float32)
        index = np.broadcast_to(np.int64(1), (1 << 27,))
        lw.copy(x)
        lw.empty_cache()
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20),) * 2)
        for call in (lambda: lw.copy(x), lambda: lw.index_add(out, index, x[: 1 << 27], out=out)):
            try:
                call()
            except lw.OutOfMemoryError as error:
                print(str(error).partition(":")[0])
        print(out[1], lw.sum(x[:5]))
    """
    assert python(source).split() == ["copy", "index_add", "0.0", "5.0"]


@on_linux
def test_memory_stays_bounded_over_many_shapes_and_calls(soak):
    source = f"""
        import gc, resource, sys
        x = np.ones(200_000, np.float32)
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()

        def work(lengths, calls):
            for length in lengths:
                lw.sum(x[:length]), lw.less(x[:9], length)
            for _ in range(calls):
                lw.sum(x[:9])

        work(range(1, 200_000, 90), 1000)  # fills the caches
        gc.collect()
        before, objects = resident(), sys.getallocatedblocks()
        work(range(2, 200_000, {2 if soak else 90}), 1_000_000)
        gc.collect()
        print(resident() - before, sys.getallocatedblocks() - objects)
    """
    grown_bytes, more_objects = map(int, python(source).split())
    assert grown_bytes < 24 << 20 and more_objects < 2000


def test_a_recycled_result_waits_for_its_last_view():
    x = np.arange(1 << 20, dtype=np.float32)
    lw.empty_cache()
    holders = [lw.flip(x)[:9], memoryview(lw.flip(x)), np.from_dlpack(lw.flip(x))]
    addresses = {np.asarray(holder).ctypes.data for holder in holders}
    assert lw.negative(x).ctypes.data not in addresses
    assert [holder[0] for holder in holders] == [x[-1]] * 3
    del holders
    assert lw.negative(x).ctypes.data in addresses


def test_a_read_only_file_is_read_in_place(tmp_path):
    values = np.arange(99_999, dtype=np.float64)
    (tmp_path / "odd").write_bytes(b"123" + values.tobytes())
    mapped = np.memmap(tmp_path / "odd", np.float64, "r", offset=3)
    assert lw.sum(mapped) == values.sum() and np.array_equal(lw.flip(mapped), values[::-1])


@on_linux
def test_a_kernel_loads_when_the_free_pages_lie_far_apart():
    source = """
        import mmap
        address = lambda block: np.frombuffer(block, np.uint8).ctypes.data
        x = np.arange(99.0)
        lw.sum(x)
        huge = np.zeros(5 << 30, np.uint8)
        pages = [mmap.mmap(-1, mmap.PAGESIZE)]
        while address(pages[-1]) > huge.ctypes.data and len(pages) < 50_000:
            pages.append(mmap.mmap(-1, mmap.PAGESIZE))
        del pages[0]  # one page above the array is free, and all the others below
        print(lw.var(x[:3] * 3), lw.sum(lw.cast(x, "bfloat16")[:4]))
    """
    assert python(source) == "6.0 6"

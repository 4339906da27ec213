"""What only real parallel hardware can break: races, sizes that fill the device, and its memory."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw

IS_SIMULATED = "SIMULATED_BUILDS" in os.environ
COUNT = 1 << (12 if IS_SIMULATED else 24)


def cuda(data):
    return lw.asarray(data, device="cuda")


def assert_repeatable(call, want, magnitude):
    first = call().numpy()
    assert np.all(np.abs(first - want) <= 1e-12 * magnitude)
    for _ in range(1 if IS_SIMULATED else 20):
        assert call().numpy().tobytes() == first.tobytes()


@pytest.mark.parametrize("shape, axis", [((-1,), 0), ((-1, 4), 0), ((-1, 64), 0), ((-1, 64), 1)])
def test_sums(shape, axis):
    x = np.random.default_rng(0).standard_normal(COUNT).reshape(shape)
    on_gpu = cuda(x)
    assert_repeatable(lambda: lw.sum(on_gpu, axis), x.sum(axis), np.abs(x).sum(axis))


@pytest.mark.parametrize("size", [7, 1000, 70_000])
@pytest.mark.parametrize("width", [1, 16])
def test_group_sums(size, width):
    rng, size = np.random.default_rng(size), min(size, COUNT // 2)
    x = rng.standard_normal((COUNT // width, width))
    index = (size ** rng.random(len(x))).astype(np.int64) - 1  # a few groups hold most rows
    sums, magnitudes = (
        np.stack([np.bincount(index, column, size) for column in each.T], 1) for each in (x, abs(x))
    )
    operands = cuda(x), cuda(index)
    assert_repeatable(lambda: lw.segment_reduce(*operands, size), sums, magnitudes)


def test_the_last_of_equal_keys_wins():
    index, want = np.random.default_rng(0).integers(0, 999, COUNT), np.zeros(1000, np.int64)
    np.maximum.at(want, index, np.arange(COUNT))
    operands = cuda(np.zeros_like(want)), cuda(index), cuda(np.arange(COUNT))
    assert_repeatable(lambda: lw.scatter(*operands), want, 0)


@pytest.mark.parametrize("op", [lw.scatter, lw.index_add])
def test_threads_share_the_device_but_not_their_faults(op):
    def work(number):
        x, index, updates = cuda([0, 0, 0]), cuda([0, 2 + number % 2]), cuda([1, number])
        for _ in range(20):
            x[...] = 0
            if number % 2:
                with pytest.raises(lw.OutOfRangeError, match="index 3 at position 1"):
                    op(x, index, updates, out=x)
            else:
                op(x, index, updates, out=x)
            assert x.numpy().tolist() == ([0, 0, 0] if number % 2 else [1, 0, number])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_beyond_two_billion_elements():
    length = COUNT if IS_SIMULATED else (1 << 31) + 5
    x = lw.full((length,), 1, "uint8", device="cuda")
    lw.scatter(x, cuda([length - 2]), cuda(np.uint8([9])), out=x)
    assert (lw.sum(x).item(), lw.argmax(x).item()) == (length + 8, length - 2)
    assert lw.flip(x)[:3].numpy().tolist() == [1, 9, 1]


def test_an_impossible_allocation_is_an_error_and_the_device_goes_on():
    with pytest.raises(lw.OutOfMemoryError):
        lw.full((1 << 42,), 0, "uint8", device="cuda")
    assert lw.increment(cuda([1])).item() == 2

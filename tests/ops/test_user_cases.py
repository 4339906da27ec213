"""Small inputs on which other libraries have failed their users."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lanewise as lw


@pytest.fixture
def on(device):
    return lambda data, dtype=None: lw.asarray(np.asarray(data, dtype), device=device)


def listed(tensor):
    return tensor.numpy().tolist()


def test_a_float32_sum_does_not_stall_at_2_to_the_24(device):
    ones = lw.full((2**24 + 2**20, 2), 1, "float32", device)
    assert listed(lw.sum(ones, axis=0)) == [17_825_792] * 2


def test_a_float32_mean_of_a_constant_is_that_constant(device):
    assert listed(lw.mean(lw.full((2**21, 2), 255, "float32", device), axis=0)) == [255, 255]


@pytest.mark.parametrize("order", "CF")
def test_a_float16_sum_does_not_stall_at_2048(order):
    assert lw.sum(np.ones((3000, 4), np.float16, order), axis=0).tolist() == [3000] * 4


def test_a_bfloat16_sum_does_not_stall_at_256(on):
    ones = on(np.ones(1024), bfloat16)
    assert (lw.sum(ones).item(), lw.mean(ones).item()) == (1024, 1)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_half_floats_scattered_into_one_slot_do_not_stall(on, dtype):
    x, index, ones = on([0], dtype), on(np.zeros(4096, int)), on(np.ones(4096), dtype)
    assert lw.scatter(x, index, ones, overwrite=False).item() == 4096


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
def test_symmetric_values_cancel_on_any_number_of_threads(set_threads, threads):
    set_threads(threads)
    assert lw.sum((np.arange(4_096_000) - 2_047_999.5).astype(np.float32)) == 0


def test_adding_into_one_slot_gives_one_bit_pattern(on):
    updates = on(np.random.default_rng(0).standard_normal(100_000), np.float32)
    x, index = on([0], np.float32), on(np.zeros(100_000, int))
    assert len({lw.index_add(x, index, updates).numpy().tobytes() for _ in range(20)}) == 1


def test_the_last_duplicate_wins_as_a_whole_row(on):
    assert listed(lw.scatter(on([0, 0, 0]), on([1, 1, 1]), on([5, 6, 7]))) == [0, 7, 0]
    rows = np.repeat([[5], [6], [7]], 100_003, axis=1)
    result = lw.scatter(on(np.zeros_like(rows)), on([1, 1, 1]), on(rows)).numpy()
    assert (result == [[0], [7], [0]]).all()


def test_scatter_zeroes_the_rows_that_index_add_keeps(on):
    arguments = on([10, 10]), on([0, 0]), on([1, 2])
    assert listed(lw.scatter(*arguments, overwrite=False)) == [3, 10]
    assert listed(lw.index_add(*arguments)) == [13, 10]


def test_an_empty_group_does_not_lend_its_zero_to_a_maximum(on):
    arguments = on([-3.0, -1.0], np.float32), on([0, 0]), 2, "max"
    np.testing.assert_array_equal(lw.segment_reduce(*arguments), [-1, np.nan])
    assert listed(lw.segment_reduce(*arguments, fill=-9)) == [-1, -9]


def test_a_scalar_does_not_wrap_into_an_integer_dtype(on):
    one = on([1], np.uint8)
    assert lw.less_than(one, 256).item() and lw.greater_than(one, -19).item()
    assert not lw.equal(one, 257).item()


def test_equality_has_no_tolerance(on):
    assert not lw.equal(on([0], np.float32), 1e-16).item()


def test_increment_keeps_the_precision_of_its_step(on):
    assert lw.increment(on([0]), 2**24 + 1).item() == 16_777_217
    assert lw.increment(on([0.0]), 0.1).item() == 0.1


def test_reductions_over_nothing(on):
    x = on(np.empty((2, 0, 4), np.float32))
    assert listed(lw.sum(x, 1)) == [[0] * 4] * 2
    assert np.isnan(lw.mean(x, 1).numpy()).all() and lw.mean(x, 1).shape == (2, 4)
    with pytest.raises(lw.InvalidArgumentError, match="max"):
        lw.max(x, 1)
    assert lw.max(on(np.empty((2, 0))), 0).shape == (0,)
    total = lw.sum(on([], np.float32), dtype="float64")
    assert (total.dtype, total.item()) == (np.float64, 0)


@pytest.mark.parametrize("overwrite", [True, False])
def test_a_bad_index_is_named_writes_nothing_and_leaves_the_device_usable(on, overwrite):
    x, updates = on([1, 2, 3]), on([4, 5, 6])
    with pytest.raises(lw.OutOfRangeError, match="index 7 at position 2"):
        lw.scatter(x, on([0, 1, 7]), updates, overwrite, out=x)
    assert listed(x) == [1, 2, 3]
    assert listed(lw.scatter(x, on([2, 1, 0]), updates, overwrite, out=x)) == [6, 5, 4]


def test_a_0_d_index_takes_exactly_one_row(on):
    with pytest.raises(lw.InvalidArgumentError, match="updates"):
        lw.scatter(on(np.zeros((3, 2))), on(1), on(np.ones(1000)))


def test_overlap_acts_as_from_a_copy(on):
    x = on(np.arange(100_000))
    assert listed(lw.flip(x, out=x)) == list(range(99_999, -1, -1))
    y = on([1, 2, 3])
    assert listed(lw.scatter(y, on([2, 1, 0]), y, out=y)) == [3, 2, 1]


def test_counting_makes_no_wide_copy(device):
    mask = lw.full(2**25, True, device=device)
    assert lw.sum(mask).item() == 2**25
    assert lw.explain(lw.sum, mask).scratch < 2**20

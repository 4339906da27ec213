"""Every CPU strategy is chosen by some call, right for every tail, and stays in its operands."""

from unittest import mock

import numpy as np
import pytest
from cpu_calls import CALLS, data, labels
from cpu_support import compiling_for, planned_for

import lanewise as lw
from lanewise.jit import host
from lanewise.targets.cpu import executable
from lanewise.targets.cpu.codegen import kernel
from lanewise.targets.cpu.loops import folding, row_reduction, sorted_groups, space

TAILS = (0, 1, 2, 7, 15, 16, 31, 33, 63, 64)


def strategies_of(function, *arrays):
    with planned_for(host.this_host()) as seen:
        function(*arrays)
    return ", then ".join(launch.strategy for launch in seen)


@pytest.mark.parametrize("name", CALLS)
def test_the_strategy_is_chosen(name):
    call = CALLS[name]
    assert call.strategy in strategies_of(call.ours, *call.operands(5))


@pytest.mark.parametrize("name", CALLS)
def test_every_tail_is_right_beside_inaccessible_pages(name, soak):
    CALLS[name].check_beside_inaccessible_pages(range(66) if soak else TAILS)


@pytest.mark.parametrize(
    "name",
    [
        "long rows",
        "channels",
        "to planes",
        "transposed floats",
        "short rows",
        "scatter of rows",
        "sorted rows",
    ],
)
def test_streaming_stores_are_right_at_every_alignment(name):
    call, streams = CALLS[name], mock.patch.object(space, "last_cache_bytes", lambda: 0)
    arrays = call.operands({"scatter of rows": 12, "sorted rows": 15}.get(name, 8))
    expected = call.ours(*arrays)
    with streams, compiling_for(host.this_host()):
        assert "nontemporal" in lw.explain(call.ours, *arrays).source
        for offset in range(65):
            block = np.full(expected.nbytes + 256, 0xAB, np.uint8)
            out = np.ndarray(expected.shape, expected.dtype, block, 64 + offset)
            call.ours(*arrays, out=out)
            assert out.tobytes() == expected.tobytes()
            out.view(np.uint8)[...] = 0xAB
            assert (block == 0xAB).all()


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_every_short_extent(dtype, soak):
    for extent in range(2, 71) if soak else (2, 4, 5, 8, 12, 13, 16, 17, 24, 25):
        x = data((33_001 // extent + 256, extent), dtype)
        wide, tolerance = x.astype(np.float64), 1e-3 if dtype == "float16" else 2e-7
        assert np.array_equal(lw.flip(x, 1), x[:, ::-1])
        assert np.array_equal(lw.transpose(x), x.T)
        for axis in (0, 1):
            np.testing.assert_allclose(lw.sum(x, axis), wide.sum(axis), tolerance)


def test_a_thousand_shapes_share_a_handful_of_kernels():
    shapes = [(rows, columns) for rows in range(1, 200, 8) for columns in range(1, 280, 7)]
    executable._compiled.cache_clear()
    for shape in shapes:
        assert lw.sum(np.ones(shape, np.float32), 1).tolist() == [shape[1]] * shape[0]
    assert len(shapes) == 1000 and executable._compiled.cache_info().misses <= 8


def test_a_few_large_rows_are_added_in_place_with_little_scratch():
    x, index = np.zeros((300, 500, 3), np.float32), np.array([7, 250, 7])
    updates = data((3, 500, 4), "float32")[..., :3]
    assert lw.explain(lw.index_add, x, index, updates, out=x).scratch < x.nbytes // 50
    wanted = lw.index_add(x, index, updates)
    assert lw.index_add(x, index, updates, out=x).tobytes() == wanted.tobytes()


def _forgets_a_lane(k, first, *rest):
    return folding.from_lane(k, first + 1, *rest)


def _stops_short(self, begin, end, step, span=None, real=kernel.Kernel.overlapping):
    return real(self, begin, end - 1, step, span)


def _merges_nothing(self, state, other):
    return other


def _keeps_no_lane(k, first, steps):
    return folding.from_lane(k, 0, steps)


@pytest.mark.parametrize(
    ("name", "owner", "attribute", "fault"),
    [
        ("row sums", row_reduction, "from_lane", _forgets_a_lane),
        ("long rows", kernel.Kernel, "overlapping", _stops_short),
        ("columns", folding.Folder, "merged", _merges_nothing),
        ("long groups", sorted_groups, "from_lane", _keeps_no_lane),
    ],
)
def test_a_fault_planted_in_a_kernel_is_caught(name, owner, attribute, fault):
    call = CALLS[name]
    arrays = call.operands(14)
    out = np.zeros_like(call.ours(*arrays))
    executable._compiled.cache_clear()
    try:
        with compiling_for(host.this_host()), mock.patch.object(owner, attribute, fault):
            call.ours(*arrays, out=out)
    finally:
        executable._compiled.cache_clear()
    with pytest.raises(AssertionError):
        call.check(out, arrays)


@pytest.mark.parametrize("sizes", [(99_999, 50), (99, 99_999), (9999, 9, 40), (9999, 999, 40)])
def test_a_group_reduction_checks_its_index_once_and_before_it_writes(sizes):
    count, size, *row = sizes
    x, index, updates = data((size, *row)), labels(count, size), data((count, *row))
    out = x.copy()
    assert "check" not in lw.explain(lw.index_add, out, index, updates, out=out).strategy
    index[-1] = size
    with pytest.raises(lw.OutOfRangeError, match=f"position {count - 1}"):
        lw.index_add(out, index, updates, out=out)
    index[-1] = -1
    with pytest.raises(lw.OutOfRangeError, match=f"position {count - 1}"):
        lw.segment_reduce(updates, lw.plan_index(index, size), size, out=out)
    assert np.array_equal(out, x)

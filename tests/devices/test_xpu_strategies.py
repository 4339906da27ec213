"""Every strategy of the GPU planner gives NumPy's answer, and keeps the promises about bits."""

import math

import numpy as np
import pytest
from strategy_scenarios import SCENARIOS, labels, on_device, values

import lanewise as lw
from lanewise.core.device import Device
from lanewise.core.dtypes import INT64
from lanewise.ir import loops
from lanewise.native.function import forget_plans
from lanewise.targets.contexts import context_of
from lanewise.targets.simt import kernel, tuning
from lanewise.testing.fuzz import fuzz

pytestmark = [pytest.mark.xpu, pytest.mark.emulated]


def xpu(array):
    return lw.asarray(array, device="xpu")


@pytest.fixture
def replanned():
    forget_plans()
    yield
    forget_plans()


@pytest.mark.parametrize("name", SCENARIOS)
def test_strategy(name):
    SCENARIOS[name].run("xpu")


def test_optimised_builds(soak, monkeypatch):
    monkeypatch.setattr("lanewise.targets.xpu.context._LARGE_LAUNCH", 0)
    for name in SCENARIOS if soak else ["vectors and a tail", "large tiles", "rows", "columns"]:
        SCENARIOS[name].run("xpu")


def test_special_strategies_on_tiny_and_ragged_shapes(soak, monkeypatch, replanned):
    monkeypatch.setattr(tuning, "SMALL_POINTS", 0)
    report = fuzz("xpu", seed=5, count=3000 if soak else 30, reuse=10)
    assert report.ok, str(report)


@pytest.mark.parametrize(
    "name", ["mirrored image", "split columns", "scattered rows", "hot group", "few groups"]
)
def test_with_64_bit_indices_and_keys(name, monkeypatch, replanned):
    monkeypatch.setattr(kernel, "NARROW_LIMIT", 0)
    monkeypatch.setattr("lanewise.ops.labels.key_dtype", lambda *_: INT64)
    scenario = SCENARIOS[name]
    source = lw.explain(scenario.function, *map(xpu, scenario.arrays)).source
    assert "typedef u64 uidx" in source and "typedef u32 uidx" not in source
    scenario.run("xpu")


def test_indices_widen_when_a_loop_needs_it():
    x = on_device(np.broadcast_to(np.uint8(1), (1 << 16, 1 << 16)), "xpu")
    assert "typedef u64 uidx" in lw.explain(lw.sum, x).source
    assert "typedef u64 uidx" not in lw.explain(lw.sum, x[:1024]).source
    assert loops.key_dtype(1 << 31, 3) is INT64


@pytest.mark.parametrize("op", [lw.scatter, lw.index_add])
def test_a_few_rows_written_in_place_need_little_scratch(op):
    x = lw.full((1 << 22,), 0, "uint8", device="xpu")
    assert lw.explain(op, x, xpu([5, 5]), x[:2] + 1, out=x).scratch < 1 << 14


def test_beyond_two_billion_elements(soak):
    length = (1 << 31) + 5 if soak else 1 << 16
    x = lw.full((length,), 1, "uint8", device="xpu")
    lw.scatter(x, xpu([length - 2]), xpu(np.uint8([9])), out=x)
    lw.index_add(x, xpu([3, 3]), xpu(np.uint8([1, 2])), out=x)
    assert (lw.sum(x).item(), lw.argmax(x).item()) == (length + 11, length - 2)
    assert lw.gather(x, xpu([-2, 1])).numpy().tolist() == [9, 1]
    assert lw.flip(x)[:3].numpy().tolist() == [1, 9, 1]


@pytest.mark.parametrize("name", ["vectors and a tail", "small tiles", "split row", "hot group"])
def test_a_grid_past_the_limit_runs_as_several(name, monkeypatch):
    monkeypatch.setattr(context_of(Device("xpu")), "max_blocks", 1)
    SCENARIOS[name].run("xpu")


@pytest.mark.parametrize("length", [3, 12, 100, 1031, 4099, 20_000])
def test_a_rows_bits_depend_on_neither_its_neighbours_nor_its_address(length):
    rng = np.random.default_rng(length)
    shape = (max(8200 // length // 2 * 2, 4), length)
    rows = xpu(rng.standard_normal(shape) * 10.0 ** rng.integers(-8, 8, shape))
    together = lw.sum(rows, -1).numpy()
    assert lw.sum(rows[1]).numpy().tobytes() == together[1].tobytes()
    assert lw.sum(rows[1:4], -1).numpy().tobytes() == together[1:4].tobytes()


@pytest.mark.parametrize(
    "count, size, hot",
    [
        (1, 1, 0),
        (2047, 255, 0),
        (2048, 256, 0),
        (2049, 257, 2049),
        (9001, 70_000, 4000),
        (65_536, 300, 0),
        (65_537, 300, 0),
    ],
)
def test_the_sort_is_stable(count, size, hot):
    index = labels(count, size, hot)
    index[1::7] = -1
    _, order, starts = lw.plan_index(xpu(index), size, ignore=-1).children()[:3]
    keys = np.where(index < 0, size, index)
    np.testing.assert_array_equal(order.numpy(), np.argsort(keys, kind="stable"))
    np.testing.assert_array_equal(starts.numpy(), np.searchsorted(np.sort(keys), range(size + 1)))


def test_optimised_blocks_that_run_side_by_side_share_no_memory():
    index = labels(1 << 21, 200)
    order = np.argsort(index.astype(np.uint8), kind="stable")
    for _ in range(5):
        np.testing.assert_array_equal(lw.plan_index(xpu(index), 200).children()[1].numpy(), order)


@pytest.mark.parametrize("planned", [False, True])
def test_groups_of_every_length_around_a_piece(planned):
    lengths = [0, 256, 257, 1, 255, 512, 0, 513, 511, 254, 1024, 769, *[0] * 2100, 300]
    rng = np.random.default_rng(0)
    index = rng.permutation(np.repeat([*range(len(lengths)), 9999], [*lengths, 700]))
    x = rng.integers(0, 1000, len(index)).astype(np.float32)
    given = lw.plan_index(xpu(index), len(lengths), ignore=9999) if planned else xpu(index)
    got = lw.segment_reduce(xpu(x), given, len(lengths), ignore=9999)
    np.testing.assert_array_equal(got.numpy(), np.bincount(index, x)[: len(lengths)])


@pytest.mark.parametrize("row", [(), (3,), (33,)])
def test_a_few_groups_need_no_sort_at_any_count(row):
    rng = np.random.default_rng(len(row))
    for count in (1, 31, 32, 33, 255, 257, 2047, 2048, 2049, 9001):
        size = int(rng.integers(9, 17))
        index = rng.integers(-1, size, count)
        index[: rng.integers(count)] = 5
        x, want = (
            rng.integers(0, 1000, (count, *row)).astype(np.float32),
            np.zeros((size + 1, *row)),
        )
        np.add.at(want, index, x)
        call = xpu(x), xpu(index), size
        assert "sort" not in lw.explain(lw.segment_reduce, *call, ignore=-1).strategy
        np.testing.assert_array_equal(lw.segment_reduce(*call, ignore=-1).numpy(), want[:-1])


def test_tables_give_the_same_bits_every_time_and_with_a_plan():
    rng = np.random.default_rng(0)
    x = xpu(rng.standard_normal(300_000) * 10.0 ** rng.integers(-20, 20, 300_000))
    index = xpu(labels(300_000, 1000, hot=100_000))
    assert lw.explain(lw.segment_reduce, x, index, 1000).strategy.startswith("tables")
    runs = [lw.segment_reduce(x, by, 1000) for by in (index, index, lw.plan_index(index, 1000))]
    assert len({run.numpy().tobytes() for run in runs}) == 1


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_bins_are_accurate_over_the_whole_range_in_any_order(dtype):
    rng, limits, size = np.random.default_rng(0), np.finfo(dtype), 2100
    index = labels(150_001, size - 1, hot=30_000)
    powers = np.linspace(limits.minexp - limits.nmant, limits.maxexp - 20, size).astype(int)
    x = np.ldexp(rng.standard_normal(len(index)), powers[index] - rng.integers(0, 40, len(index)))
    x = x.astype(dtype)
    for group, terms in enumerate([[-0.0], [np.inf], [-np.inf], [np.inf, -np.inf], [np.nan]]):
        x[index == group] = np.resize(terms, np.count_nonzero(index == group))
    target, order = np.full(size, 7, dtype), rng.permutation(len(index))
    calls = [(xpu(target), xpu(index[at]), xpu(x[at]), False) for at in (slice(None), order)]
    assert "bins" in lw.explain(lw.scatter, *calls[0]).strategy
    got, again = (lw.scatter(*call).numpy() for call in calls)
    assert got.tobytes() == again.tobytes()
    assert repr(got[[0, 1, 2, 3, 4, -1]].tolist()) == "[0.0, inf, -inf, nan, nan, 7.0]"
    for group in range(5, size - 1):
        terms = x[index == group].astype(float)
        bound = (limits.eps / 2 if dtype == "f4" else 1e-14) * np.abs(terms).sum()
        assert abs(got[group] - math.fsum(terms)) <= bound + limits.smallest_subnormal


@pytest.mark.parametrize("length", [7, 8, 9, 31, 33, 64, 65, 100])
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_lines_are_scanned_in_stretches_of_any_length(dtype, length):
    x = np.random.default_rng(0).integers(0, 9, (700, length)).astype(dtype)
    for view in x, x[:, ::-1], np.ascontiguousarray(x.T).T:
        got = lw.cumsum(on_device(view, "xpu"), 1).numpy()
        np.testing.assert_array_equal(got, view.cumsum(1))


def test_a_thousand_shapes_share_a_few_kernels():
    block = xpu(np.zeros((300, 300), np.float32))
    shapes = np.random.default_rng(0).integers(1, 300, (500, 2)).tolist()
    for function in (lw.negative, lambda x: lw.sum(x, 0)):
        plans = {lw.explain(function, block[:rows, :columns]).source for rows, columns in shapes}
        assert len(plans) <= 12


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_odd_widths_are_right_wherever_they_start(dtype, soak):
    for width in range(5, 300) if soak else (7, 33, 130, 131):
        for shift in 0, 6:
            x = values(9000 // width | 1, width, dtype=dtype, shift=shift)
            x //= 4  # so that no sum overflows
            given = on_device(x, "xpu")
            np.testing.assert_array_equal(lw.flip(given, 1).numpy(), x[:, ::-1])
            for axis in 0, 1:
                got = lw.sum(given, axis).numpy()
                np.testing.assert_array_equal(got, x.sum(axis, float).astype(got.dtype))

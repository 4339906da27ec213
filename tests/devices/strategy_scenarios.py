"""One small call for each strategy of the GPU planner, with NumPy's answer.

Values are small whole numbers, so sums are exact. Running this file runs them all on xpu.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import ml_dtypes
import numpy as np
from numpy.lib.array_utils import byte_bounds

import lanewise as lw
from lanewise.arrays import tensor
from lanewise.core.device import as_device
from lanewise.graph.op import OPS
from lanewise.system.host_memory import address_of, array_at

RNG = np.random.default_rng(8)


class Scenario(NamedTuple):
    strategy: str  # part of what `explain` must say, unless it makes several calls
    function: Callable
    oracle: Callable
    arrays: tuple

    def run(self, device):
        operands = [on_device(array, device) for array in self.arrays]
        if self.strategy:
            assert self.strategy in lw.explain(self.function, *operands).strategy
        with lw.fallback(False):
            got = self.function(*operands).numpy()
        want = self.oracle(*(array.copy() for array in self.arrays))
        assert got.shape == np.shape(want)
        exact = np.asarray(want).astype(got.dtype).astype(np.float64)
        np.testing.assert_allclose(got.astype(np.float64), exact, rtol=2e-7, atol=0)


def on_device(view, device):
    """A tensor with the view's strides, byte order and alignment, and no slack after it."""
    low, high = byte_bounds(view)
    spec = tensor.numpy_spec(view)
    block = np.zeros(low % 16 + high - low, np.uint8)
    offset = address_of(view) - low + low % 16
    array_at(address_of(block) + offset, spec, block)[...] = view
    memory = lw.asarray(block, device=device).memory
    return tensor.view(spec._replace(device=as_device(device)), memory, offset)


def values(*shape, dtype=np.float32, shift=0):
    """`shift` is the address modulo 16."""
    block = np.empty(np.prod(shape) * np.dtype(dtype).itemsize + 32, np.uint8)
    array = np.ndarray(shape, dtype, block, -address_of(block) % 16 + shift)
    array[...] = RNG.integers(0, 100, shape)
    return array


def labels(count, size, hot=0):
    """`hot` of them are equal."""
    index = RNG.integers(0, size, count)
    index[RNG.choice(count, hot, replace=False)] = size // 2
    return index


def _reduction(strategy, name, x, axis):
    def oracle(x):
        return getattr(np, name)(x.astype(np.float64), axis)

    return Scenario(strategy, lambda x: getattr(lw, name)(x, axis), oracle, (x,))


def _by_rows(x):
    def function(x):
        below = x.max(1, keepdims=True) - x
        return below * below.sum(1, keepdims=True)

    return Scenario("fused rows", lw.fuse(function), function, (x,))


def _group_sum(strategy, x, index, size, axis=0, planned=False):
    def function(x, index):
        index = lw.plan_index(index, size) if planned else index
        return lw.segment_reduce(x, index, size, axis=axis)

    def oracle(x, index):
        sums = np.zeros((size, *np.moveaxis(x, axis, 0).shape[1:]))
        np.add.at(sums, index, np.moveaxis(x, axis, 0))
        return np.moveaxis(sums, 0, axis)

    return Scenario(strategy, lw.fuse(function), oracle, (x, index))


def _exactly(function, x, *rest):
    """Its first rows cancel, so that only the careful pass finds the sum of the others."""
    hidden = np.zeros_like(x[:6])
    hidden.T[...] = 2.0 ** np.array([120, 60, 0] * 2) * np.repeat([1, -1], 3)
    given = [np.concatenate([hidden, x]), *(np.concatenate([[0] * 6, each]) for each in rest)]
    return Scenario(
        "",
        partial(function, exact=True),
        lambda x, *rest: function(x[6:], *(each[6:] for each in rest)),
        tuple(given),
    )


def _assigned(x, index, updates):
    for row, update in zip(index, updates, strict=True):
        x[row] = update
    return x


def _added(x, index, updates):
    np.add.at(x, index, updates)
    return x


def _flip(strategy, x, axis):
    return Scenario(strategy, lambda x: lw.flip(x, axis), partial(np.flip, axis=axis), (x,))


def _transpose(strategy, x, axes):
    return Scenario(strategy, lambda x: lw.transpose(x, axes), lambda x: x.transpose(axes), (x,))


def _sum(strategy, *arrays):
    return Scenario(strategy, lw.add, np.add, arrays)


def _bincount(strategy, index, size):
    count = partial(np.bincount, minlength=size)
    return Scenario(strategy, lambda index: lw.bincount(index, size=size), count, (index,))


def _gather(strategy, x, index):
    return Scenario(strategy, lw.gather, partial(np.take, axis=0), (x, index))


def _scatter(strategy, size, index, *row):
    arrays = values(size, *row), index, values(len(index), *row)
    return Scenario(strategy, lw.scatter, _assigned, arrays)


def _in_place_add(x, index, updates):
    return lw.index_add(x, index, updates, out=x)


def _in_place_scatter(x, index, updates):
    return lw.scatter(x, index, updates, out=x)


# So that `explain` calls them as they are.
_in_place_add.__wrapped__, _in_place_scatter.__wrapped__ = lw.index_add, lw.scatter


@lw.fuse
def _eight_variances(x):
    return sum(lw.var(x + float(shift), 1) for shift in range(8))


BYTES = partial(values, dtype=np.uint8)
MANY = 1_100_000
SCENARIOS = {
    "small map": _sum("map: small", values(3, 5, 7)[::-1], values(7)),
    "vectors and a tail": _sum("map: vector", values(5003), values(5003)),
    "shifted and unaligned": _sum("map: vector", values(5003, shift=4), values(5003, shift=1)),
    "swapped bytes": _sum("map: vector", values(5003, dtype=">i4"), values(5003, dtype="i2")),
    "broadcast row": _sum("map: vector", values(70, 64, dtype="f2"), values(64, dtype="f2")),
    "odd rows": _sum("map: vector", values(70, 67), values(70, 1)),
    "short odd rows": _sum("map: strided", BYTES(700, 13), BYTES(13)),
    "mirrored odd rows": _flip("map: vector", BYTES(67, 131, shift=3), 1),
    "mirrored odd image": _flip("map: short axis", values(65, 67, 3, dtype="f2"), 1),
    "odd rows in place": Scenario(
        "", lambda x, y: lw.add(x, y, out=x), np.add, (values(70, 67), values(67))
    ),
    "reversed vectors": _flip("map: vector", BYTES(16400), 0),
    "channel flip": _flip("map: short axis", BYTES(4200, 3), 1),
    "mirrored image": _flip("map: short axis", values(40, 36, 3), 1),
    "pixels to planes": _transpose("map: short axis", values(1400, 3), (1, 0)),
    "planes to pixels": _transpose("map: short axis", values(3, 1400), (1, 0)),
    "large tiles": _transpose("tiled transpose", BYTES(70, 65), (1, 0)),
    "small tiles": _transpose("tiled transpose", values(3, 40, 37, dtype="i8")[::-1], (0, 2, 1)),
    "small reduction": _reduction("reduce: rows", "sum", values(5, 7, 9), (0, 2)),
    "rows": _reduction("reduce: rows", "sum", values(37, 128), 1),
    "unaligned rows": _reduction("reduce: rows", "max", values(37, 128, shift=2), 1),
    "rows with a tail": _reduction("reduce: rows", "argmax", values(2, 4099), 1),
    "odd rows of bytes": _reduction("reduce: rows", "sum", values(45, 101, dtype="i1"), 1),
    "odd short rows": _reduction("short rows", "sum", values(501, 11, dtype="f2", shift=2), 1),
    "odd columns": _reduction("reduce: columns", "sum", values(3, 41, 37, dtype="f2"), 1),
    "rows of rows": _reduction("reduce: rows", "mean", values(9, 5, 96, dtype="f2"), (0, 2)),
    "rows of odd rows": _reduction("reduce: rows", "sum", values(9, 5, 99, dtype="f2"), (0, 2)),
    "split row": _reduction("rows in parts", "sum", values(35001, dtype="i4"), None),
    "short rows": _reduction("short rows", "sum", values(1400, 3, dtype=ml_dtypes.bfloat16), 1),
    "narrow columns": _reduction("narrow columns", "var", BYTES(4101, 3, dtype="f4"), 0),
    "columns": _reduction("reduce: columns", "sum", BYTES(70, 72), 0),
    "split columns": _reduction("columns in parts", "min", values(4300, 5), 0),
    "wide states": Scenario(
        "reduce: rows", _eight_variances, lambda x: 8 * x.var(1), (np.arange(130.0).reshape(2, 65),)
    ),
    "gathered rows": _gather("map: vector", values(50, 32), labels(140, 50)),
    "gathered points": _gather("map: vector", values(50), labels(4200, 50)),
    "scattered rows": _scatter("scatter: vector", 50, labels(140, 50), 32),
    "scattered points": _scatter("scatter: strided", 50, labels(4200, 50, hot=3000)),
    "sparse scatter": Scenario(
        "mark last rows",
        _in_place_scatter,
        _assigned,
        (BYTES(MANY), labels(70, MANY, 9), BYTES(70)),
    ),
    "few groups": _group_sum("tables", values(4300), labels(4300, 50, hot=2000), 50),
    "few groups of points": _group_sum("tables", values(600, 3), labels(600, 40), 40, 0, True),
    "few wide groups": _group_sum("tables", values(90, 40), labels(90, 3), 3),
    "few groups by column": _group_sum("tables", values(2, 600), labels(600, 70), 70, 1),
    "bins": _group_sum("bins", values(53000), labels(53000, 2100, hot=9000), 2100),
    "bins of doubles": _group_sum("bins", values(72000, dtype="f8") / 7, labels(72000, 1030), 1030),
    "counted bins": Scenario(
        "bins",
        lambda x, index, updates: lw.scatter(x, index, updates, False),
        lambda x, index, updates: _added(_assigned(x, index, 0 * updates), index, updates),
        (values(2100, dtype="i8"), labels(4300, 2100), (values(4300, dtype="i8") - 50) << 27),
    ),
    "short groups": _group_sum("short groups", values(200, 24), labels(200, 300), 300),
    "groups of odd rows": _group_sum("short groups", values(200, 23), labels(200, 300), 300),
    "hot group": _group_sum("long groups", values(2200), labels(2200, 2100, hot=1200), 2100),
    "planned groups": _group_sum(
        "long groups", values(700, 8), labels(700, 290, 600), 290, 0, True
    ),
    "dense labelled axis": _group_sum(
        "long groups", values(3, 600), labels(600, 1400, 400), 1400, 1
    ),
    "few of many rows": Scenario(
        "occupied groups",
        _in_place_add,
        _added,
        (values(2900), labels(600, 2900, 400), values(600)),
    ),
    "fused rows": _by_rows(values(3, 1100)),
    "fused short rows": _by_rows(values(70, 9)),
    "huge angles": Scenario("map", lw.sin, np.sin, (values(300, dtype=np.float64) ** 9,)),
    "histogram": _bincount("histogram", labels(4800, 50, hot=3000).astype(np.uint8), 50),
    "many counts": _bincount("sizes: ", labels(300, 4200), 4200),
    "running sums": Scenario("scan", lw.cumsum, np.cumsum, (values(3, 700),)),
    "moving sums": Scenario(
        "scan of windows",
        lambda x: lw.rolling(x, 90, "sum", min_count=1),
        lambda x: np.convolve(x, np.ones(90))[: len(x)],
        (values(400),),
    ),
    "moving variances": Scenario(
        "scan of windows",
        lambda x: lw.rolling(x, 25, "var", min_count=1, ddof=0),
        lambda x: [x[max(end - 24, 0) : end + 1].var() for end in range(len(x))],
        (values(450, dtype=np.float64),),
    ),
    "short sorts": Scenario("order: runs", lw.sort, np.sort, (BYTES(70, 11),)),
    "merged sorts": Scenario("order: merge", lw.median, np.median, (values(4500),)),
    "exact line": _exactly(lw.sum, values(35001, dtype="f8")),
    "exact columns": _exactly(partial(lw.sum, axis=0), values(70, 72)),
    "exact groups": _exactly(partial(lw.segment_reduce, size=50), values(900), labels(900, 50)),
    "selection": Scenario(
        "scan",
        lambda x, mask: OPS["masked_select"].call(None, x, mask, 234),
        lambda x, mask: x[mask],
        (values(700), np.arange(700) % 3 == 0),
    ),
}

if __name__ == "__main__":
    for scenario in SCENARIOS.values():
        scenario.run("xpu")
    print(len(SCENARIOS), "scenarios ran on", tensor.context_of(as_device("xpu")).describe())

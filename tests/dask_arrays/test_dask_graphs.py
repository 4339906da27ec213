"""Laziness, refusals, and what it takes for a graph to run on a cluster."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from chunking import assert_same, chunked, da

import lanewise as lw

pytestmark = pytest.mark.frameworks

INDEX = np.array([1, 0, 5, 1, 3, 3])
CALLS = {
    "add": lambda x: lw.add(x, 1.5),
    "less": lambda x: lw.less(x, np.arange(4)),
    "0-d": lambda x: lw.sqrt(lw.max(x)),
    "flip": lw.flip,
    "transpose": lw.transpose,
    "var": lambda x: lw.var(x, 0, ddof=1),
    "argmax": lw.argmax,
    "allclose": lambda x: lw.allclose(x, x),
    "fused": lw.fuse(lambda x: lw.sum((x - lw.mean(x)) * 2)),
    "bincount": lambda x: lw.bincount(lw.cast(x, "int32"), x, size=24),
    "segment_reduce": lambda x: lw.segment_reduce(x, INDEX, 7, "mean"),
    "scatter": lambda x: lw.scatter(x, INDEX, x),
    "index_add": lambda x: lw.index_add(x, INDEX, x),
}
VALUES = np.arange(24.0).reshape(6, 4)


class Computed(Exception):
    pass


def booby_trapped(dtype="float64"):
    def refuse(block):
        raise Computed

    return da.ones((6, 4), chunks=2).map_blocks(refuse, meta=np.empty((0, 0), dtype))


@pytest.mark.parametrize("name", CALLS)
def test_nothing_is_computed_until_asked(name):
    lazy = CALLS[name](booby_trapped())
    with pytest.raises(Computed):
        lazy.compute()


@pytest.mark.parametrize("name", CALLS)
def test_a_graph_survives_plain_pickle(name):
    lazy = pickle.loads(pickle.dumps(CALLS[name](chunked(VALUES))))
    assert_same(lazy, CALLS[name](VALUES))


def names():
    return [call(chunked(VALUES)).name for call in CALLS.values()]


def test_names_are_the_same_in_another_process():
    script = "from test_dask_graphs import names; print(*names())"
    printed = subprocess.check_output(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parent,
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        text=True,
        timeout=120,
    )
    assert printed.split() == names()


def test_names_do_not_depend_on_uninitialised_memory(monkeypatch):
    expected, empty = names(), np.empty

    def dirty(*args, **options):
        array = empty(*args, **options)
        array.fill(77)
        return array

    monkeypatch.setattr(np, "empty", dirty)
    assert names() == expected


def test_different_calls_never_share_a_task():
    x = chunked(VALUES)
    calls = [
        *(lambda x, k=k: lw.add(x, k) for k in (1.0, 2.0)),
        *(lambda x, k=k: lw.var(x, 0, ddof=k) for k in (0, 1)),
        *(lambda x, k=k: lw.sum(x, k) for k in (0, 1, None)),
        *(lambda x, k=k: lw.scatter(x, k, x) for k in (INDEX, INDEX[::-1])),
        *(lambda x, k=k: lw.segment_reduce(x, INDEX, k) for k in (6, 7)),
        *(lw.fuse(lambda x, k=k: x * np.full(4, k)) for k in (1.0, 2.0)),
    ]
    for call, got in zip(calls, da.compute(*(call(x) for call in calls)), strict=True):
        np.testing.assert_allclose(got, call(VALUES), rtol=1e-14)


def test_tasks_start_no_thread_pool():
    script = """
import dask.array as da, lanewise as lw, psutil
from concurrent.futures import ThreadPoolExecutor

def count():
    x = da.ones(1 << 23, dtype="float32", chunks=1 << 22).persist(scheduler="sync")
    threads = psutil.Process().num_threads
    before = threads()
    lw.sum(lw.add(x, x)).compute(scheduler="sync")
    after_tasks = threads()
    lw.sum(x.compute(scheduler="sync"))
    print(after_tasks - before, threads() > before)

# The main thread hands compiling to a helper thread, which may linger and be counted.
ThreadPoolExecutor(1).submit(count).result()
"""
    env = os.environ | {"LANEWISE_NUM_THREADS": "2"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, timeout=120)
    assert printed.split() == [b"0", b"True"]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: lw.sum(x, 2),
        lambda x: lw.sum(x.astype(complex), dtype="float32"),
        lambda x: lw.flip(x, [1, -1]),
        lambda x: lw.add(x, np.ones(5)),
        lambda x: lw.maximum(x, np.ones(4, complex)),
        lambda x: lw.add(x.astype("int8"), 1000),
        lambda x: lw.floor(x.astype(complex)),
        lambda x: lw.max(x[:0]),
        lambda x: lw.scatter(x, INDEX, x[:3]),
        lambda x: lw.segment_reduce(x, INDEX, 6, "mode"),
        lambda x: lw.bincount(x, size=3),
        lw.fuse(lambda x: x if lw.any(x) else -x),
    ],
)
def test_argument_errors_come_at_once_as_for_numpy(call):
    with pytest.raises(lw.Error) as expected:
        call(VALUES)
    with pytest.raises(type(expected.value)) as got:
        call(booby_trapped())
    assert str(got.value) == str(expected.value)


class Labelled:
    """Holds a Dask array as xarray's DataArray does."""

    def __init__(self, data):
        self.__dask_graph__, self.data = data.__dask_graph__, data

    def __array__(self, dtype=None, copy=None):
        return self.data.compute()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: lw.add(x, x, out=x), "out="),
        (lambda x: lw.sum(x, out=np.zeros(())), "out="),
        (lambda x: lw.copy(np.ones((6, 4), int), out=x), "out="),
        (lambda x: lw.increment(x[0, 0]), "in place"),
        (lambda x: lw.sum(x[x > 0]), "sum: x has unknown chunk sizes"),
        (lambda x: lw.sum(da.ma.masked_equal(x, 0)), "x is a Dask array of MaskedArray chunks"),
        (lambda x: lw.gather(da.zeros(1 << 25, chunks=1 << 20), INDEX), "gather: .* not supported"),
        (lambda x: lw.plan_index(x, 3), "plan_index: .* not supported on Dask"),
        (lambda x: lw.scatter(x, x[:, 0], x), "scatter: index is a Dask array"),
        (lambda x: lw.scatter(x, x[:, 0], x, overwrite=False), "scatter: index is a Dask array"),
        (lambda x: lw.index_add(x, x[:, 0], x), "index_add: index is a Dask array"),
        (lw.bincount, "give size="),
        (lw.asarray, "compute"),
        (lambda x: lw.sum(VALUES, axis=x[0, 0]), "compute"),
        (lambda x: lw.add(x, lw.asarray(VALUES)), "mix"),
        (lambda x: lw.sum([x, x]), "Dask"),
        (lambda x: lw.sum(x.to_delayed()[0, 0]), "Dask Delayed"),
        (lambda x: lw.sum(Labelled(x)), "Dask"),
    ],
)
def test_anything_else_is_refused_without_computing(call, message):
    with pytest.raises(lw.Error, match=message):
        call(booby_trapped("int64"))


@pytest.mark.parametrize(
    "lie", [lambda b: b.astype("float32"), lambda b: b[:1], np.ma.masked_array, np.ndarray.tolist]
)
def test_a_chunk_unlike_its_arrays_metadata_is_an_error(lie):
    x = da.ones(8, chunks=4).map_blocks(lie, meta=np.empty(0))
    with pytest.raises(lw.InvalidArgumentError, match="declares a NumPy chunk of float64"):
        lw.mean(x).compute()


def test_the_cluster_example():
    pytest.importorskip("distributed")
    example = Path(__file__).parents[2] / "examples" / "dask_larger_than_memory.py"
    printed = subprocess.check_output([sys.executable, example], text=True, timeout=600)
    assert "4 times the memory limit of 2 workers" in printed
    errors = [float(line.split()[-2]) for line in printed.splitlines() if line.endswith(" ulp")]
    assert len(errors) == 3
    assert max(errors) <= 1

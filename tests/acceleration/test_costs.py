"""`accelerate` leaves NumPy the steps on which it has a shortcut, and hoards no memory."""

import mmap
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw

N = 1 << 22
RNG = np.random.default_rng(0)
X = RNG.random(N)


def passes(source, x, other):
    exec(f"def function(x, m): {source}", names := {"np": np})
    return lw.explain(lw.accelerate(names["function"]), x, other).passes


@pytest.mark.parametrize(
    "source",
    [
        "return x[m]",
        "x[m] = 0",
        "np.copyto(x, 1.0, where=m)",
        "np.negative(x, out=x, where=m)",
        "return x.sum(where=m)",
    ],
)
def test_a_sparse_mask_is_numpys(source):
    block = np.arange(N) < N // 100
    assert passes(source, X, X < 0.001) == passes(source, X, block) == 0
    assert passes(source, X, X < 0.5) > 0


def test_steps_on_a_sparse_selection_do_not_run_on_the_whole_array():
    text = lw.explain(lw.accelerate(lambda x: np.sin(x[x < 0.001])), X).strategy
    assert "fused: lt (" in text and "getitem, as its mask is sparse" in text


@pytest.mark.parametrize("ufunc", ["add", "subtract", "minimum", "maximum"])
def test_a_scatter_is_sized_by_its_updates(ufunc):
    source = f"np.{ufunc}.at(x, m, 1.0)"
    few, many = RNG.integers(0, N, 50), RNG.integers(0, 1000, N)
    assert passes(source, X, few) == 0 < passes(source, X[:1000], many)


@pytest.mark.parametrize("name", ["argmax", "argmin", "any", "all", "max"])
def test_a_search_of_stored_bools_is_numpys(name):
    assert passes(f"return m.{name}()", X, X < 2) == 0 < passes(f"return (x < 2).{name}()", X, X)


def test_a_search_that_a_nan_ends_is_numpys():
    source = "return x.argmax()"
    assert passes(source, np.append(np.nan, X), 0) == 0 < passes("return (-x).argmax()", X, 0)


@pytest.mark.parametrize(
    "source", ["return x.argsort(stable=True)", "return np.sort(x, kind='stable')"]
)
def test_a_stable_sort_of_ordered_values_is_numpys(source):
    ordered = np.sort(X[: N // 4])
    assert passes(source, ordered, 0) == passes(source, ordered[::-1], 0) == 0
    assert passes(source, X[: N // 4], 0) > 0


def test_a_sort_looks_at_values_that_have_been_worked_out():
    text = lw.explain(
        lw.accelerate(lambda x: (x * 2 + 1).argsort(stable=True)), np.sort(X)
    ).strategy
    assert "fused: mul, add (" in text and "gains from the order" in text


@pytest.mark.parametrize("source", ["np.exp(x[:99])[m]", "np.tile(np.exp(x[:99]), 999)"])
def test_a_costly_table_is_worked_out_once(source):
    assert passes(f"return {source}", X, np.arange(99_999) % 99) > 1


def test_one_part_of_an_array_is_updated_from_another_in_place():
    def folded(x):
        x[: N // 2] += x[N // 2 :] * 2

    plan = lw.explain(lw.accelerate(folded), X)
    assert (plan.passes, plan.scratch) == (1, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_zeros_that_are_never_written_take_no_memory():
    @lw.accelerate
    def corner(n):
        z = np.zeros((n, n))
        z[0, 0] = 1
        return z

    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    corner(1000)
    lw.empty_cache()
    before, z = resident(), corner(7000)
    assert resident() - before < z.nbytes / 10 and z.sum() == 1
    assert lw.explain(lw.accelerate(lambda x: np.zeros(N) + x), X).passes == 1


@pytest.mark.parametrize("term", ["a[k] @ a[k].T", "(a[k] @ a[k].T).T", "np.eye(800)"])
def test_numpys_results_do_not_pile_up(term, fuses):
    source = f"def function(a, total):\n for k in range(20): total += {term}"
    exec(source, names := {"np": np})
    a, peaks = RNG.random((20, 800, 2)), []
    accelerated = lw.accelerate(names["function"])
    accelerated(a, np.zeros((800, 800)))
    for function in names["function"], accelerated:
        total = np.zeros((800, 800))
        tracemalloc.start()
        function(a, total)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize(
    "step",
    ["y += np.cumsum(x * k)", "y = y + np.roll(y, 1 << k)", "y = y[y > 0.005 * k]"],
)
def test_our_own_results_do_not_pile_up(step):
    exec(f"def function(x, y):\n for k in range(12): {step}\n return y", names := {"np": np})
    x = X[: N // 4]
    plan = lw.explain(lw.accelerate(names["function"]), x, x.copy())
    assert plan.passes and plan.scratch < 3.1 * x.nbytes


@pytest.mark.parametrize("decorator", [lw.accelerate, lw.fuse])
@pytest.mark.parametrize("mode", ["edge", "constant", "wrap"])
def test_a_padded_stencils_passes_grow_in_step_with_its_turns(decorator, mode):
    def smoothed(x, turns):
        for _ in range(turns):
            q = np.pad(x, 1, mode)
            x = (q[:-2, 1:-1] + q[2:, 1:-1] + q[1:-1, :-2] + q[1:-1, 2:]) / 4
        return x

    x, function = X[:1_000_000].reshape(1000, 1000), decorator(smoothed)
    np.testing.assert_array_equal(function(x, 4), smoothed(x, 4))
    plans = [lw.explain(function, x, turns) for turns in (1, 2)]
    assert [plan.passes for plan in plans] == [1, 2]

"""`lanewise bench` from end to end. These tests check what is reported, never how fast it is."""

import json
import os
import subprocess
import sys
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pytest

import lanewise as lw
from lanewise.cli import main
from lanewise.cli.bench import runner, streaming, tiers, worker
from lanewise.cli.bench.ceiling import Ceiling
from lanewise.cli.bench.results import BenchRun, Row
from lanewise.core.device import CPU

GB = 10**9


@pytest.fixture
def bench(capsys):
    """Runs one short round, and returns its JSON."""

    def run(*options, status=0):
        assert main(["bench", "--quick", "--json", *options]) == status
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def saved(tmp_path):
    """A run whose figures are easy to work out by hand."""
    errors = {"lanewise": 0.4, "numpy": 5000.0}
    rows = [
        Row("large", "won", None, {"lanewise": 0.1, "numpy": 1.6, "jax": 0.8}, errors),
        Row("large", "lost", "won", {"lanewise": 0.4, "numpy": 0.2}, skipped={"jax": "no kernel"}),
        Row("sweep", "cliff", seconds={"lanewise": 1.0}, traffic=(GB, 0)),
        *(
            Row("sweep", f"fine {i}", seconds={"lanewise": 0.1}, traffic=(GB, 0))
            for i in range(100)
        ),
    ]
    rows[1].traffic = (3 * GB, GB)  # a copy of 1 GB in 0.1 s, and 2 GB more read in 0.2 s
    run = BenchRun(
        "cpu", {"name": "a CPU"}, {"lanewise": "0"}, Ceiling(10 * GB, GB, 20 * GB), [], rows
    )
    path = tmp_path / "run.json"
    path.write_text(json.dumps(run.as_dict()))
    return path


def test_a_case_is_checked_and_timed_beside_numpy_and_the_ceiling(bench):
    run = bench("--match", "sum float32 8192x4096 axis=0", "--peers", "numpy")
    (case,) = run["cases"]
    assert case["traffic"] == [8192 * 4096 * 4, 4096 * 4]
    assert case["error_ulps"]["lanewise"] <= 1 < case["error_ulps"]["numpy"]
    assert case["speedup"] == case["seconds"]["numpy"] / case["seconds"]["lanewise"]
    assert case["ceiling_share"] > 0
    assert run["versions"] == {"lanewise": lw.__version__, "numpy": np.__version__}


def test_the_ceilings_loops_move_every_byte_that_they_are_credited_with():
    library, words = streaming.compiled(), 4 * streaming.PIECE // 8
    spare = np.zeros(words + 16, np.int64)
    buffer = spare[-spare.ctypes.data % 64 // 8 :][:words]
    for loop in streaming.LOOPS:
        run = partial(streaming.run, library, loop, buffer.ctypes.data, buffer.nbytes, 2)
        if loop.kind == "read":
            buffer[:] = 0
            assert not run()
            for place in (*np.random.default_rng(0).integers(0, words, 12), 0, -1):
                buffer[place] = 1
                assert run(), loop
                buffer[place] = 0
        else:
            buffer[:] = np.arange(words)
            run()
            expected = 1 if loop.kind == "write" else np.arange(words) % (words // 2)
            assert (buffer == expected).all(), loop
        assert spare.sum() == buffer.sum()


def test_libraries_take_turns_on_each_case():
    cases = tiers.TIERS["tiny"].cases[:2]
    request = runner.Request(CPU, {"tiny": cases}, ["numpy"], rounds=2, quick=False)
    turns = [(turn.library, *turn.cases) for turn in runner._turns(request)]
    assert turns == [(library, case) for case in cases for library in ("lanewise", "numpy")] * 2


def test_the_spread_is_that_of_lanewise_or_the_best_peer():
    row = Row("large", "a case")
    for library, times in {"lanewise": (5, 4), "jax": (9, 6), "numpy": (10, 40)}.items():
        for seconds in times:
            row.add_time(library, seconds)
    assert (row.speedup, row.spread) == (1.5, 0.5)


def test_a_run_saved_with_no_spread_loads(saved, bench):
    run = json.loads(saved.read_text())
    for case in run["cases"]:
        del case["slowest"], case["spread"]
    saved.write_text(json.dumps(run))
    assert bench("--load", str(saved))["speedups"] == run["speedups"]


def test_startup_times_the_import_and_a_first_call_with_and_without_the_disk_cache(bench):
    (imported,) = bench("--tier", "startup", "--match", "import", "--peers", "numpy")["cases"]
    assert set(imported["seconds"]) == {"lanewise", "numpy"}
    cold, warm = bench("--tier", "startup", "--match", "flip", "--peers", "none")["cases"]
    assert warm["baseline"] == cold["name"]
    assert warm["times_baseline"] > 0


def test_a_busy_core_is_compared_with_one_thread(bench):
    alone, busy = bench("--tier", "scaling", "--match", "512x512 512, one core busy")["cases"]
    assert alone["name"].endswith("one thread")
    assert busy["times_baseline"] == busy["seconds"]["lanewise"] / alone["seconds"]["lanewise"]


@pytest.mark.xpu
def test_a_device_is_timed_against_its_own_copy(bench):
    run = bench("--device", "xpu", "--match", "flip float32 4096x4096 axis=0")
    (case,) = run["cases"]
    assert run["device"] == "xpu:0"
    assert list(case["seconds"]) == ["lanewise"]
    assert case["ceiling_share"] > 0


@pytest.mark.frameworks
def test_every_installed_peer_is_timed(bench):
    plain, on_torch = bench("--tier", "tiny,frameworks", "--match", "flip")["cases"]
    assert list(plain["seconds"]) == ["lanewise", "numpy", "torch", "jax", "paddle", "opencv"]
    assert list(on_torch["seconds"]) == ["lanewise", "torch"]


def test_a_wrong_result_fails_the_run_and_is_not_timed(bench, monkeypatch):
    monkeypatch.setattr(worker.Worker, "call", lambda _, function, *args: function(*args))
    kernel = lw.register_kernel("flip", replace=True)(
        lambda ctx, x, *, axis, out: lw.copy(x, out=out)
    )
    try:
        cases = bench("--tier", "tiny", "--peers", "none", status=1)["cases"]
    finally:
        kernel.remove()
    for case in cases:
        is_flip = case["name"].startswith("flip")
        assert ("WrongResult" in str(case["failure"])) == is_flip
        assert bool(case["seconds"]) != is_flip


def test_a_peer_that_cannot_be_imported_is_left_out(bench, tmp_path, monkeypatch):
    (tmp_path / "paddle.py").write_text("print('chatter'); raise ImportError('half installed')")
    monkeypatch.syspath_prepend(tmp_path)
    run = bench("--match", "increment", "--peers", "paddle")
    assert run["notes"] == ["paddle is left out: ImportError: half installed"]
    assert list(run["cases"][0]["seconds"]) == ["lanewise"]


def test_a_worker_that_dies_is_replaced():
    with worker.Worker() as process:
        with pytest.raises(ChildProcessError):
            process.call(os._exit, 1)
        assert process.call(os.getpid) != os.getpid()


def test_a_worker_ends_with_a_parent_that_is_killed():
    code = (
        "import os; from lanewise.cli.bench.worker import Worker; "
        "process = Worker(); print(process.call(os.getpid), flush=True); os._exit(9)"
    )
    # The pipe stays open for as long as the resource tracker, which outlives the worker.
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60)
    assert done.returncode == 9 and int(done.stdout) > 0


def test_tables_show_the_derived_figures_and_only_the_sweeps_cliffs(saved, capsys):
    assert main(["bench", "--load", str(saved)]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "won 100 1600 800 8.00x" in lines
    assert "lost 400 200 - 0.50x 10.0 75% 4x" in lines
    assert "speed-up over the best peer: geomean 2.00, worst 0.50" in lines
    assert "cliff 1000 1.0 10%" in lines
    assert lines[-1].startswith("1 of 101 cases are under half the ceiling")
    assert not any(line.startswith("fine") for line in lines)


def test_a_saved_run_loads_unchanged_and_can_be_filtered(saved, bench):
    assert bench("--load", str(saved)) == json.loads(saved.read_text())
    cases = bench("--load", str(saved), "--tier", "large", "--match", "o")["cases"]
    assert [case["name"] for case in cases] == ["won", "lost"]


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": 2}', "\0\1"])
def test_another_kind_of_file_is_refused(text, tmp_path, capsys):
    (tmp_path / "other.json").write_text(text)
    assert main(["bench", "--load", str(tmp_path / "other.json")]) == 2
    assert "other.json is not a run" in capsys.readouterr().err


def test_the_chart_names_each_case_and_its_best_peer(saved, tmp_path):
    matplotlib = pytest.importorskip("matplotlib")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert main(["bench", "--load", str(saved), "--plot", str(tmp_path / "chart.svg")]) == 0
    texts = {
        text.strip() for text in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()
    }
    assert {"won", "8.0x jax", "lost", "0.50x numpy", "large: geomean 2.0x, worst 0.50x"} <= texts

"""`info`, `ops`, `cache` and `check`, and what all commands share."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import lanewise as lw
from lanewise.cli import COMMANDS, main
from lanewise.system import disk_cache


@pytest.fixture
def cli(capsys):
    """Runs a command line, checks its exit status, and returns what it printed."""

    def run(line, status=0):
        assert main(line.split()) == status
        printed = capsys.readouterr()
        return printed.err if status == 2 else printed.out

    return run


def test_without_a_command_it_lists_the_commands(cli):
    listed = [line.split()[0] for line in cli("").splitlines() if line.strip()]
    assert set(COMMANDS) <= set(listed)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: lanewise {command}")


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("ops summ", "'summ'"),
        ("ops --backend tpu", "'tpu'"),
        ("ops --dtype datetime64", "datetime64"),
        ("check tpu", "'tpu'"),
        ("check cpu:x", "'cpu:x'"),
        ("check --ops summ", "'summ'"),
        ("check --dtypes float8", "float8"),
        ("check cpu --compile-only", "--compile-only"),
        ("check --arch sm_90", "--arch"),
        ("bench --tier vast", "'vast'"),
        ("bench --tier huge", "--device"),
        ("bench --match nothing-like-it", "'nothing-like-it'"),
        ("bench --rounds 0", "--rounds"),
        ("bench --peers cupy", "'cupy', which is not installed or does not run on cpu"),
        ("bench --device tpu --quick", "'tpu'"),
        ("bench --device xpu --tier startup", "CPU only"),
        ("bench --json no/such/folder/run.json", "run.json"),
        ("bench --plot chart.doc", "chart.doc"),
        ("bench --load absent.json", "absent.json"),
    ],
)
def test_a_bad_argument_gets_one_line_that_names_it(cli, line, named):
    (message,) = cli(line, status=2).splitlines()
    assert message.startswith(f"lanewise {line.split()[0]}: ")
    assert named in message


@pytest.mark.parametrize(
    "line",
    [
        "",
        "--help",
        "info",
        "ops sum",
        "cache",
        "check --ops isnan --dtypes int8 --quick",
        "bench -h",
    ],
)
def test_only_bench_imports_the_benchmarks(line):
    code = """
import atexit, sys
from lanewise.cli import main

atexit.register(lambda: print("lanewise.cli.bench" in sys.modules))
sys.exit(main())
"""
    printed = subprocess.check_output([sys.executable, "-c", code, *line.split()], text=True)
    assert printed.splitlines()[-1] == str(line.startswith("bench"))


def test_a_bad_setting_is_named():
    environment = {**os.environ, "LANEWISE_NUM_THREADS": "many"}
    command = [sys.executable, "-m", "lanewise", "info"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("lanewise info: LANEWISE_NUM_THREADS is 'many'")


def test_a_closed_pipe_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "lanewise", "ops", "--backend", "cpu"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


def test_info_accounts_for_every_back_end(cli, set_threads):
    set_threads(3)
    facts = json.loads(cli("info --json"))
    assert facts["threads"] == 3
    assert facts["devices"]["cpu"]
    assert list(facts["devices"]) == [str(device) for device in lw.devices()]
    named = {name.partition(":")[0] for name in [*facts["devices"], *facts["unavailable"]]}
    assert named >= {"cpu", "xpu", "cuda"}
    text = cli("info")
    assert all(value in text for value in facts["devices"]["cpu"].values())
    assert facts["cache"]["directory"] in text


def test_ops_filters_combine(cli):
    (entry,) = json.loads(cli("ops sum --backend cpu --dtype int8 --layout any --json"))
    assert (entry["op"], entry["dtype"], entry["output_dtype"]) == ("sum", "int8", "int64")
    assert cli("ops bincount --dtype float32") == "No kernel matches.\n"


def test_ops_abridges_dtypes_and_shows_registered_kernels(cli):
    kernel = lw.register_kernel("mean", layout="contiguous", dtypes=["int8"])(print)
    try:
        rows = [" ".join(line.split()) for line in cli("ops mean --backend cpu").splitlines()[2:]]
    finally:
        kernel.remove()
    assert rows == [
        "mean cpu any bool, integers -> float64",
        "floats, complex -> same",
        "mean cpu contiguous int8 -> float64",
    ]


def test_cache_shows_and_clears_only_its_own_files(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    for source in ("one", "two"):
        disk_cache.fetch(source, lambda: bytes(1000))
    stored = sum(path.stat().st_size for path in tmp_path.iterdir())
    (tmp_path / "notes.kernel").write_text("not ours")

    facts = json.loads(cli("cache --json"))
    assert (facts["directory"], facts["kernels"], facts["bytes"]) == (str(tmp_path), 2, stored)
    assert "2 kernels" in cli("cache show")
    assert cli("cache clear").startswith("Removed 2 kernels")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.kernel"]


def test_cache_needs_no_folder(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "absent"))
    assert "0 kernels" in cli("cache clear")
    assert not (tmp_path / "absent").exists()


def matrix(text):
    return [line.split() for line in text.splitlines() if line.startswith(("op ", "flip ", "abs "))]


def test_check_prints_a_matrix(cli, device):
    text = cli(f"check {device} --quick --no-fallback --ops abs --dtypes int8,bfloat16")
    assert matrix(text) == [["op", "i8", "bf16"], ["abs", "ok", "ok"]]


def test_check_fails_on_a_wrong_kernel(cli):
    @lw.register_kernel("flip", dtypes=["int8"], replace=True)
    def forgets_to_flip(ctx, x, *, axis, out):
        np.copyto(out.numpy(), x.numpy())

    try:
        text = cli("check --quick --ops flip --dtypes int8,uint8", status=1)
        report = json.loads(cli("check --quick --ops flip --dtypes int8,uint8 --json", status=1))
    finally:
        forgets_to_flip.remove()
    assert matrix(text)[:2] == [["op", "i8", "u8"], ["flip", "FAIL", "ok"]]
    assert {"op": "flip", "dtype": "int8", "status": "fail"} in report["cells"]
    assert not report["ok"]
    assert report["failures"][0]["case"] in text


@pytest.mark.nvrtc
def test_check_compiles_for_cuda_without_a_gpu(cli):
    text = cli("check cuda --compile-only --arch sm_90 --quick --ops abs --dtypes float32")
    assert matrix(text) == [["op", "f32"], ["abs", "ok"]]
    assert "nothing ran" in text

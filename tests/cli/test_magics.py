"""The extension, in a real IPython."""

import json
import subprocess
import sys

import pytest

pytest.importorskip("IPython")

#: Only our results lie in pooled memory, and so have a base.
IS_OURS = "print('ours', (x * 2 + 1).base is not None)"


def output_of(folder, *cells):
    script = folder / "cells.py"
    script.write_text(
        f"for cell in {cells!r}:\n    get_ipython().run_cell(cell, store_history=True)"
    )
    command = [
        sys.executable,
        "-m",
        "IPython",
        "--colors=nocolor",
        f"--ipython-dir={folder}",
        script,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_later_cells_are_accelerated_until_it_is_unloaded(tmp_path):
    output = output_of(
        tmp_path,
        "import numpy as np\nx = np.arange(1e6)",
        f"def show():\n    {IS_OURS}",
        "show()",
        "%load_ext lanewise",
        *(IS_OURS, "show()", f"%time {IS_OURS}", f"%timeit -n1 -r1 {IS_OURS}"),
        "(x + 1).max() + 41",
        "def bad(x):\n    return x * 2 + x[1:]\nbad(x)",
        "%unload_ext lanewise",
        "show()",
    )
    verdicts = [line.split()[1] for line in output.splitlines() if line.startswith("ours")]
    assert verdicts == ["False", *["True"] * 4, "False"]
    assert "1000041.0" in output and "----> 2     return x * 2 + x[1:]" in output
    assert "lanewise/" not in output


def test_timeit_computes_a_result_that_no_one_reads(tmp_path):
    cell = "%%lanewise_profile --json\n%timeit -n1 -r1 -q np.exp(x / 1e6) * 2"
    output = output_of(
        tmp_path, "%load_ext lanewise", "import numpy as np; x = np.ones(10**6)", cell
    )
    assert json.loads(output)["passes"] == 1


def test_a_cell_that_fails_under_the_profile_has_failed(tmp_path):
    cell = "print(get_ipython().run_cell('%%lanewise_profile\\n1 / 0').success)"
    output = output_of(tmp_path, "%load_ext lanewise", cell)
    assert output.count("ZeroDivisionError:") == 1 and output.endswith("False\n")


def test_a_cells_profile(tmp_path):
    output = output_of(
        tmp_path,
        "%load_ext lanewise",
        "import numpy as np\nx = np.arange(1e6)\ndef norm(x):\n    return np.sqrt(x * x + 1)",
        "%%lanewise_profile\ny, = map(norm, [x])\nz = np.fft.rfft(y)",
        "print('ours', [*map(norm, [x])][0].base is not None, len(z))",
    )
    assert "fused: mul, add, numpy.sqrt" in output and "return np.sqrt(x * x + 1)" in output
    assert "not fused: numpy.fft.rfft" in output and "compiling" in output
    assert output.endswith("ours True 500001\n")

"""`lanewise run` beside `python`, each in a process of its own."""

import json
import os
import subprocess
import sys
import textwrap
import zipapp

import pytest

LARGE = "import numpy as np\nx = np.arange(1e6)\n"


def run(folder, *words, ours=True, **options):
    command = [sys.executable, *(["-m", "lanewise", "run"] if ours else []), *words]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=300, **options
    )
    return done.returncode, done.stdout, done.stderr


def write(folder, **sources):
    for name, source in sources.items():
        path = folder / f"{name.replace('_in_', '/')}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(source))


SELF = """
import sys
print(sys.argv, sys.path[0], __name__, globals().get("__file__"), __package__, __doc__)
print(__spec__ and __spec__.name, sys.modules["__main__"].__dict__ is globals(), sorted(globals()))
"""
SCRIPTS = {
    "itself": SELF,
    "status": "import sys; print(input()); sys.exit(3)",
    "message": "raise SystemExit('no')",
    "syntax": "x = (1,\nif",
    "exception": LARGE + "def f(x):\n    return x * 2 + x[1:]\ntry: f(x)\nfinally: 1 / 0",
    "interrupt": "raise KeyboardInterrupt",
    "hook": "import sys, traceback\nsys.excepthook = lambda *x: traceback.print_tb(x[2])\n1 / 0",
    "bad import": "import broken",
    "failing import": "import failing",
    "shadowing": "import fractions\nprint(fractions.own)\n" + LARGE + "print(np.exp(x[:1]))",
    "threads": (
        "import os\nfor name in 'OMP', 'OPENBLAS':\n    os.environ[f'{name}_NUM_THREADS'] = '1'\n"
        "os.environ.setdefault('NUMPY_MADVISE_HUGEPAGE', '0')\nimport numpy as np\n"
        "print(np._core.multiarray._get_madvise_hugepage())"
    ),
    "warning": LARGE + "import warnings\ndef f(): warnings.warn('a', stacklevel=2)\nx + 1, f()",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_looks_as_under_python(name, tmp_path):
    write(tmp_path, sub_in_script=SCRIPTS[name], sub_in_broken="def", sub_in_failing="[][0]")
    if name == "shadowing":
        write(tmp_path, sub_in_fractions="own = 1", sub_in_socket="raise SystemExit(7)")
    words = "sub/script.py", "--profile", "-m", "--", "-h"
    assert run(tmp_path, *words, input="a") == run(tmp_path, *words, ours=False, input="a")


@pytest.mark.parametrize(
    "words",
    [
        "missing.py",
        "-m missing",
        "-mpack.own -x",
        "-m pack.failing",
        "-m pack",
        "pack",
        "pack.pyz",
    ],
)
def test_the_other_targets_do_too(words, tmp_path):
    write(tmp_path, pack_in___init__="", pack_in_own=SELF, pack_in_failing="1 / 0")
    write(tmp_path, pack_in___main__=SELF)
    zipapp.create_archive(tmp_path / "pack")
    assert run(tmp_path, *words.split()) == run(tmp_path, *words.split(), ours=False)


@pytest.mark.parametrize("words", [[], ["--bad", "a.py"], ["--output", "a.py", "b.py"]])
def test_bad_words_get_an_error_and_write_nothing(words, tmp_path):
    write(tmp_path, a="print(1)", b="print(2)")
    status, output, errors = run(tmp_path, *words)
    assert (status, output) == (2, "") and "lanewise run: error" in errors
    assert (tmp_path / "a.py").read_text() == "print(1)"


def profile_of(folder, *words):
    status, output, errors = run(folder, "--json", "--output", "profile.json", *words)
    assert status == 0, errors
    report = json.loads((folder / "profile.json").read_text())
    return output, report, {(os.path.basename(x["file"]), x["line"]): x for x in report["lines"]}


def test_the_profile_ranks_lines_and_gives_reasons(tmp_path):
    source = "import time\ny = np.sqrt(x * x + 1)\ntime.sleep(0.5)\nz = np.fft.rfft(y)\nprint(1)"
    write(tmp_path, script=LARGE + source)
    output, report, lines = profile_of(tmp_path, "script.py")
    times = [each["seconds"] for each in report["lines"]]
    assert output == "1\n" and times == sorted(times, reverse=True)
    assert report["version"] == 1 and 0 < report["compile_seconds"] < report["seconds"]
    assert (
        lines["script.py", 4]["native_seconds"]
        and "numpy.sqrt" in lines["script.py", 4]["notes"][0]
    )
    assert lines["script.py", 5]["seconds"] > 0.4 and not lines["script.py", 5]["is_native"]
    assert "no kernel" in lines["script.py", 6]["reason"] and lines["script.py", 6]["remedy"]


def test_the_profile_outlasts_a_librarys_generators(tmp_path):
    """Their frames come apart while the sampler reads them, the more so if they are many."""
    script = """
        import heapq, time
        merged = range(10_000)
        for _ in range(400):
            merged = heapq.merge(merged, [10**9])
        sum(merged)
        time.sleep(0.3)
    """
    write(tmp_path, script=script)
    _, _, lines = profile_of(tmp_path, "script.py")
    assert lines["script.py", 7]["seconds"] > 0.2


def test_the_plain_profile_fits_a_screen_and_follows_a_traceback(tmp_path):
    write(tmp_path, script=LARGE + "np.fft.rfft(x)\n" * 60 + "1 / 0")
    status, _, errors = run(tmp_path, "--profile", "script.py")
    rows = errors.partition("ZeroDivisionError")[2].splitlines()
    assert status == 1 and 9 < len(rows) < 40 and max(map(len, rows)) <= 100
    assert "compiling" in rows[1] and "other lines" in rows[-1]


def test_modules_threads_and_callbacks_are_accelerated(tmp_path):
    pytest.importorskip("scipy")
    script = """
        import threading, scipy.optimize, helper
        def misfit(t):
            total, t = 0.0, float(t)
            for i in range(100_000):
                total += (t - i % 3) * (t - i % 3)
            return total
        print(round(scipy.optimize.minimize_scalar(misfit).x, 3))
        def work():
            print((helper.x * 3 - 1).max())
        threading.Thread(target=work).start()
    """
    write(tmp_path, script=script, helper=LARGE + "y = x * 2 + 1")
    output, _, lines = profile_of(tmp_path, "-m", "script")
    assert output.split() == ["1.0", "2999996.0"]
    assert all(
        lines[x]["native_seconds"] for x in [("helper.py", 3), ("script.py", 5), ("script.py", 10)]
    )


WORK = """
import multiprocessing, pickle, sys
import numpy as np

def work(n):
    return (np.arange(1e6) * n + 1).max(), "enter_site" in sys._getframe().f_code.co_names
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pools_workers_are_accelerated(method, tmp_path):
    script = f"""
if __name__ == "__main__":
    with multiprocessing.get_context({method!r}).Pool(2) as pool:
        results = pool.map(work, [1, 2])
    assert results == [(1e6, True), (2e6 - 1, True)], results
    assert pickle.loads(pickle.dumps(work)) is work
"""
    write(tmp_path, script=WORK + script)
    assert run(tmp_path, "script.py")[:2] == (0, "")


def test_a_function_that_is_pickled_by_value_needs_no_lanewise(tmp_path):
    saving = "import cloudpickle\n[*map(work, [1])]\nopen('f', 'wb').write(cloudpickle.dumps(work))"
    loading = (
        "import pickle, sys\nprint(*pickle.load(open('f', 'rb'))(2)[:1], 'lanewise' in sys.modules)"
    )
    write(tmp_path, saving=WORK + saving, loading=loading)
    assert run(tmp_path, "saving.py") == (0, "", "")
    assert run(tmp_path, "loading.py", ours=False) == (0, "1999999.0 False\n", "")
    output, _, _ = profile_of(tmp_path, "loading.py")
    assert output == "1999999.0 True\n"


@pytest.mark.frameworks
def test_dasks_workers_are_accelerated(tmp_path):
    script = """
import numpy as np
from distributed import Client

def work(n):
    y = np.arange(1e6) * n + 1
    return y.max(), y.base is not None  # as ours lies in pooled memory

if __name__ == "__main__":
    with Client(n_workers=1, dashboard_address=None, host="127.0.0.1") as client:
        assert client.submit(work, 2).result() == (2e6 - 1, True)
"""
    write(tmp_path, script=script)
    status, _, errors = run(tmp_path, "script.py")
    assert status == 0, errors

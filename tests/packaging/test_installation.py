"""The package as users get it: installed outside the checkout, and light to import."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lanewise as lw

ROOT = Path(__file__).resolve().parents[2]
HEAVY = {
    *("llvmlite", "ml_dtypes", "pyopencl", "cuda"),
    *("torch", "jax", "paddle", "cupy", "dask"),
    *("rich", "matplotlib"),
}


# NumPy's own sum down these columns is 9% out, so the right one shows that our kernel ran.
SCRIPT = """
import numpy as np
print(np.full((10_000_000, 2), 0.1, np.float32).sum(0)[0].item())
"""


def run(*command, cwd, **environment):
    done = subprocess.run(
        command, cwd=cwd, env={**os.environ, **environment}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def project(tmp_path):
    """A copy of what the package is built from."""
    copy = tmp_path / "project"
    shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def wheel(project):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=project)  # by way of the sdist
    (built,) = project.glob("dist/*-py3-none-any.whl")
    return built


def git_url(project):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=test"]):
        run("git", *settings, *step, cwd=project)
    return f"git+{project.as_uri()}"


def files_of(package):
    found = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package) for path in found}


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_installs_and_runs_outside_the_checkout(source, project, tmp_path):
    site = tmp_path / "site"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", site]
    run(*install, source(project), cwd=tmp_path)
    assert files_of(site / "lanewise") == files_of(project / "src/lanewise")
    assert (site / "lanewise/py.typed").exists()
    (entry_points,) = site.glob("lanewise-*.dist-info/entry_points.txt")
    assert "[torch_dynamo_backends]\nlanewise = " in entry_points.read_text()
    shutil.rmtree(project)

    outside = {"cwd": tmp_path, "PYTHONPATH": str(site)}
    code = "import lanewise as lw; print(lw.__file__); print(lw.sum([[1, 2], [3, 4]], axis=0))"
    printed = run(sys.executable, "-c", code, **outside).splitlines()
    assert printed == [str(site / "lanewise/__init__.py"), "[4 6]"]
    assert run(site / "bin/lanewise", "--version", **outside) == f"lanewise {lw.__version__}\n"
    (tmp_path / "script.py").write_text(SCRIPT)
    output = run(site / "bin/lanewise", "run", "script.py", **outside)
    assert output == "1000000.0\n"


def test_the_import_loads_no_compiler_driver_or_framework_and_starts_no_thread(tmp_path):
    code = """
import json, os, sys, threading
import numpy  # whose BLAS starts threads of its own

def threads():
    tasks = "/proc/self/task"
    return len(os.listdir(tasks)) if os.path.isdir(tasks) else threading.active_count()

before = threads()
import lanewise
print(json.dumps([threads() - before, list(sys.modules)]))
"""
    cache = tmp_path / "cache"
    printed = run(sys.executable, "-c", code, cwd=tmp_path, LANEWISE_CACHE_DIR=str(cache))
    new_threads, modules = json.loads(printed)
    assert new_threads == 0
    assert not HEAVY.intersection(modules)
    assert not cache.exists()

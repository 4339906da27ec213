"""Back ends that live in other packages, found through their entry points."""

import os
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
import lanewise.testing
from lanewise.native import function
from lanewise.runtime import custom, registry
from lanewise.targets import contexts

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder in which the example's wheel has been built and unpacked."""
    folder = tmp_path_factory.mktemp("plugin")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "-d", folder]
    subprocess.run(build, cwd=EXAMPLE, check=True, capture_output=True, timeout=120)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def site(monkeypatch, tmp_path):
    """Installs plug-ins from source text, and forgets all that they registered afterwards."""
    monkeypatch.setattr(contexts, "_half_loaded", {})
    monkeypatch.setattr(registry, "_registered", {})
    monkeypatch.setattr(custom, "_warned", set())

    def install(name, source):
        (tmp_path / f"plugin_{name}.py").write_text(source)
        info = tmp_path / f"plugin_{name}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: plugin_{name}\nVersion: 1.0")
        (info / "entry_points.txt").write_text(f"[lanewise.backends]\n{name} = plugin_{name}:Mine")
        monkeypatch.syspath_prepend(tmp_path)
        return tmp_path

    yield install
    contexts._backends.pop("toy", None)
    contexts._contexts.pop("toy:0", None)
    function.forget_plans()


@pytest.fixture
def toy(installed, site, monkeypatch):
    monkeypatch.syspath_prepend(installed)
    return lw.asarray(np.arange(12, dtype=np.float32).reshape(3, 4), device="toy")


def run_python(code, path):
    environment = {**os.environ, "PYTHONPATH": str(path)}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done


def test_the_example_is_found_by_a_fresh_process_and_loaded_only_when_used(installed):
    code = """
import sys, lanewise as lw
assert "lanewise_toy" not in sys.modules
with lw.fallback(False):
    total = lw.sum(lw.asarray([1.5, 2.0], device="toy"))
print(total.device, total.item())
"""
    assert run_python(code, installed).stdout.split() == ["toy:0", "3.5"]


def test_its_device_and_kernels_are_listed(toy):
    assert "toy:0" in map(str, lw.devices())
    assert [(each.op, each.dtype, each.built_in) for each in lw.kernels(backend="toy")] == [
        ("sum", "float32", False),
        ("sum", "float64", False),
    ]


def test_its_kernel_sees_views(toy):
    with lw.fallback(False):
        assert lw.sum(toy[::-1, 1::2], axis=-1).numpy().tolist() == [20, 12, 4]


def test_masks_and_exact_sums_are_left_to_the_cpu(toy):
    with pytest.warns(lw.FallbackWarning, match="^sum with where= has no kernel"):
        assert lw.sum(toy, 0, where=[True, False, False, True]).numpy().tolist() == [12, 0, 0, 21]
    with pytest.warns(lw.FallbackWarning, match="^sum with exact= has no kernel"):
        assert lw.sum(toy, exact=True).item() == 66


def test_a_missing_kernel_warns_once_and_returns_to_the_device(toy):
    with pytest.warns(lw.FallbackWarning, match=r"flip.*\(toy, any, float32\)") as caught:
        flipped = lw.flip(toy, 0)
    assert caught[0].filename == __file__
    assert str(flipped.device) == "toy:0"
    assert flipped.numpy()[0].tolist() == [8, 9, 10, 11]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        lw.flip(toy[1:], 1)


def test_strict_mode_names_the_key_lists_the_others_and_writes_nothing(toy):
    out = lw.asarray(np.zeros((3, 4), np.float32), device="toy")
    with pytest.warns(lw.FallbackWarning):
        lw.flip(toy, out=lw.asarray(np.zeros((3, 4), np.float32), device="toy"))
    with lw.fallback(False), pytest.raises(lw.KernelNotFoundError) as caught:
        lw.flip(toy, out=out)
    assert "(toy, any, float32)" in str(caught.value)
    assert "(cpu, any, bool int8" in str(caught.value)
    assert not out.numpy().any()


@pytest.mark.filterwarnings("ignore::lanewise.FallbackWarning")
def test_a_fused_function_runs_one_op_at_a_time(toy):
    result = lw.fuse(lambda x, k: lw.sum(x[1:] * k + 1, 0))(toy, 0.5)
    assert (str(result.device), result.numpy().tolist()) == ("toy:0", [8, 9, 10, 11])


def test_the_kit_tells_its_kernels_from_fall_backs(toy):
    ops = ["sum", "flip", "index_add", "full", "plan_index", "increment", "fuse"]
    report = lanewise.testing.check("toy", ops=ops, dtypes=["float32", "int32"], quick=True)
    assert report.ok, str(report)
    assert report.cells["flip", "float32"] == report.cells["sum", "int32"] == "fall-back"
    assert not lanewise.testing.check("toy", ops="flip", quick=True, fallback=False).ok


@pytest.mark.filterwarnings("error")
def test_the_kit_neither_gives_nor_uses_up_the_warning_of_a_fall_back(toy):
    assert lanewise.testing.check("toy", ops="flip", dtypes="float32", quick=True).ok
    with pytest.warns(lw.FallbackWarning):
        lw.flip(toy)


def test_a_user_may_replace_its_kernel_before_it_has_loaded(installed, site, monkeypatch):
    monkeypatch.syspath_prepend(installed)
    calls = []
    kernel = lw.register_kernel("sum", "toy", replace=True)(lambda *_, **__: calls.append(1))
    x = lw.asarray([1.0, 2.0], device="toy")
    lw.sum(x)
    kernel.remove()
    assert (lw.sum(x).item(), calls) == (3.0, [1])


def test_device_errors_are_ours(toy):
    with pytest.raises(lw.OutOfMemoryError):
        lw.full(1 << 40, 0.0, device="toy")
    with pytest.raises(lw.DeviceError, match="toy has 1"):
        toy.to("toy:1")
    with pytest.raises(lw.InvalidArgumentError, match="x is on toy:0, y is on cpu"):
        lw.add(toy, np.ones(4))


def test_scratch_draws_on_the_arena_first_and_is_always_released(toy):
    context = contexts.context_of(toy.device)
    with pytest.raises(KeyError), context.scratch() as scratch:
        (arena, first), (same, second) = scratch.allocate(10), scratch.allocate(10)
        assert same is arena and second >= first + 10
        assert scratch.allocate(context.arena_bytes)[0] is not arena
        with context.scratch() as inner:
            assert inner.allocate(10)[0] is not arena
        raise KeyError
    with pytest.raises(lw.InvalidArgumentError, match="after"):
        scratch.allocate(1)


HALF_REGISTERED = """
import lanewise as lw
from lanewise.backend import Backend
class Mine(Backend):
    def device_count(self): return 1
    def create_context(self, device): raise NotImplementedError
    def register_kernels(self):
        lw.register_kernel("sum", "half")(print)
        raise OSError("no driver")
"""


@pytest.mark.parametrize(
    ("name", "source", "reason"),
    [
        ("raising", "raise OSError('no driver')", "no driver"),
        ("garbled", "def (", "SyntaxError"),
        ("impostor", "class Mine: pass", "subclass"),
        ("half", HALF_REGISTERED, "no driver"),
    ],
    ids=["raising", "garbled", "impostor", "half"],
)
def test_a_broken_plug_in_spoils_only_its_own_device(site, name, source, reason):
    site(name, source)
    with pytest.warns(RuntimeWarning, match=reason):
        assert str(lw.devices()[0]) == "cpu"
    with pytest.raises(lw.DeviceError, match=reason):
        lw.asarray([1], device=name)
    assert lw.sum([1, 2]) == 3


def test_a_broken_plug_in_does_not_break_the_import(site):
    folder = site("exiting", "raise SystemExit(3)")
    done = run_python("import lanewise as lw; print(lw.sum([1, 2]))", folder)
    assert (done.stdout.strip(), done.stderr) == ("3", "")

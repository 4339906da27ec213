"""The conformance kit on xpu with fall-back off, with and without float64."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.core.device import Device
from lanewise.native.function import forget_plans
from lanewise.targets import contexts
from lanewise.testing import check, kit

pytestmark = pytest.mark.xpu

OPS = list(dict.fromkeys(record.op for record in kit.ALL_RECORDS))


@pytest.fixture
def no_float64(monkeypatch):
    """A second context on the device, whose prelude does not even define the type."""
    device = Device("xpu")
    contexts.context_of(device)
    context = contexts.backend_named("xpu").create_context(device)
    context.has_float64 = False
    monkeypatch.setitem(contexts._contexts, device, context)
    forget_plans()
    yield
    forget_plans()


@pytest.mark.emulated
@pytest.mark.parametrize("op", OPS)
def test_op(op, soak, monkeypatch):
    if not soak:  # a kernel takes PoCL a third of a second, so this is a third of the quick cases
        choose, first = kit._cases, OPS.index(op) % 3
        monkeypatch.setattr(kit, "_cases", lambda *args: choose(*args)[first::3])
    report = check("xpu", ops=op, quick=not soak, fallback=False)
    assert report.ok, str(report)
    assert set(report.cells.values()) == {"pass"}


def test_without_float64(no_float64, soak):
    ops = None if soak else ["mean", "nanstd", "prod", "divide"]
    dtypes = None if soak else ["float16", "float32"]
    report = check("xpu", ops=ops, dtypes=dtypes, quick=True, fallback=False)
    assert report.ok, str(report)
    assert "float64" not in {dtype for _, dtype in report.cells}


def test_float32_pairs_keep_the_accuracy_promise(no_float64):
    x = np.random.default_rng(0).random(200_000, np.float32) + np.float32(1000)
    exact = np.float32(x.sum(dtype=np.float64))
    on_device, slot = lw.asarray(x, device="xpu"), lw.full(x.shape, 0, "int32", device="xpu")
    for total in (lw.sum(on_device), lw.bincount(slot, on_device, size=1)):
        assert abs(total.item() - exact) <= np.spacing(exact)


def test_float64_work_falls_back_visibly(no_float64):
    x = lw.asarray([0.5, 2.0], device="xpu")
    with pytest.warns(lw.FallbackWarning):
        assert lw.sum(x).item() == 2.5
    with lw.fallback(False), pytest.raises(lw.KernelNotFoundError):
        lw.max(x)

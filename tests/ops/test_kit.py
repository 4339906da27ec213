"""The conformance kit on the CPU, and proof that it notices faults."""

import ctypes

import numpy as np
import pytest

import lanewise as lw
from lanewise.core.device import CPU
from lanewise.testing import check, graphs, kit, oracles, values
from lanewise.testing.exact import BFLOAT16, cast
from lanewise.testing.scenes import Scene
from lanewise.testing.trial import Case, Trial

OPS = list(dict.fromkeys(record.op for record in kit.ALL_RECORDS))
DTYPES = [entry.dtype for entry in lw.kernels("copy", "cpu")]


@pytest.mark.parametrize("op", OPS)
def test_every_dtype_of_the_op_passes_on_the_cpu(op, soak):
    # Complex kernels are slow to compile, so the ops take turns with the two dtypes.
    left_out = None if soak else ("complex64", "complex128")[OPS.index(op) % 2]
    dtypes = [dtype for dtype in DTYPES if dtype != left_out]
    report = check("cpu", ops=op, dtypes=dtypes, quick=not soak, fallback=False)
    assert report.ok, str(report)
    served = DTYPES if op == "fuse" else [entry.dtype for entry in lw.kernels(op, "cpu")]
    assert report.cells == {(op, dtype): "pass" for dtype in served if dtype != left_out}


def test_every_op_has_a_record():
    assert {entry.op for entry in lw.kernels(backend="cpu")} | {"fuse"} == set(OPS)


def test_the_quick_subset_meets_every_op_dtype_and_scene():
    usable = [np.dtype(name) for name in DTYPES]
    cases = kit._cases(None, None, usable, quick=True)
    assert {case.record.op for case in cases} == set(OPS)
    assert {case.dtype for case in cases} == set(usable)
    eager = [record for record in kit.RECORDS if record.op != "increment"]
    assert {case.scene for case in cases} >= {each for record in eager for each in record.scenes}
    assert len(cases) < len(kit._cases(None, None, usable, quick=False)) / 10


def test_the_full_run_pairs_every_dtype_with_every_scene_of_a_thorough_op():
    usable = [np.dtype(name) for name in DTYPES]
    cases = kit._cases("flip", None, usable, quick=False)
    assert len({case[1:3] for case in cases}) == len(usable) * len(cases[0].record.scenes)


def test_a_random_graph_never_builds_on_an_op_with_several_results():
    usable, ops = kit.dtypes_of(CPU), set()
    for seed in range(1000):
        case = Case(graphs.FUSION, np.dtype("float32"), Scene((3,)), str(seed))
        graph = Trial(case, values.few, seed, CPU, usable).options["graph"]
        ops |= {step.op for step in graph.steps}
    assert "abs" in ops and ops.isdisjoint({"nonzero", "unique"})


def test_progress_counts_up_to_the_total():
    seen = []
    check(ops="isnan", quick=True, progress=lambda done, total: seen.append((done, total)))
    assert seen == [(1, 3), (2, 3), (3, 3)]


def test_a_bad_selection_is_an_error_and_not_an_empty_pass():
    with pytest.raises(lw.InvalidArgumentError, match="'summ'"):
        check(ops=["summ"])
    with pytest.raises(lw.InvalidArgumentError, match="nothing to check"):
        check(ops="subtract", dtypes="bool")
    with pytest.raises(lw.DeviceError):
        check("nowhere")


@np.errstate(all="ignore")
def test_each_part_of_a_complex_result_is_judged():
    x = np.array([1e6 + 1j, np.inf])
    total, product = oracles.along_axes(oracles.total)(x[:1]), oracles.of_complex(np.square, x)
    assert total.accepts(np.array(1e6 + 1e-9 + 1j)) and not total.accepts(
        np.array(1e6 + 1.000000001j)
    )
    assert product.accepts(np.array([x[0] ** 2, 0])).all()
    assert product.accepts(np.array([x[0] ** 2 + 0.01j, 0])).tolist() == [False, True]


def test_the_oracle_rounds_once():
    just_past_a_tie = np.array(1 + 2.0**-8 + 2.0**-40)
    assert float(cast(just_past_a_tie, BFLOAT16)) == 1 + 2.0**-7
    assert float(cast(np.array(2**62 + 2**54 + 1), BFLOAT16)) == 2.0**62 + 2.0**55


def right_flip(x, axis, out):
    out.numpy()[...] = np.flip(x.numpy(), axis)


def drops_the_tail(ctx, x, *, axis, out):
    right_flip(x, axis, out)
    out.numpy().flat[-1:] = 0


def writes_past_the_end(ctx, x, *, axis, out):
    right_flip(x, axis, out)
    if out.size < 1000 and not out.memory.handle.flags.owndata:  # only inside the kit's own block
        ctypes.memset(out.memory.address + out.size * out.dtype.itemsize, 0, 1)


def spoils_its_input(ctx, x, *, axis, out):
    right_flip(x, axis, out)
    x.numpy()[...] = out.numpy()


def ignores_strides(ctx, x, *, axis, out):
    out.numpy()[...] = np.flip(x.numpy().ravel("K").reshape(x.shape), axis)


def sums_in_float32(ctx, x, *, axis, keepdim, dtype, out):
    out.numpy()[...] = x.numpy().sum(axis, out.dtype, keepdims=keepdim)


def first_duplicate_wins(ctx, x, index, updates, *, overwrite, out):
    out.numpy()[...] = x.numpy()
    out.numpy()[index.numpy()[::-1]] = updates.numpy()[::-1]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("op", "faulty", "symptom"),
    [
        ("flip", drops_the_tail, "wrong"),
        ("flip", writes_past_the_end, "guards"),
        ("flip", spoils_its_input, "other bits"),
        ("flip", ignores_strides, "wrong"),
        ("sum", sums_in_float32, "wrong"),
        ("scatter", first_duplicate_wins, "wrong"),
    ],
)
def test_a_planted_fault_is_caught(op, faulty, symptom):
    kernel = lw.register_kernel(op, dtypes=["float32"], replace=True)(faulty)
    try:
        report = check(ops=op, dtypes="float32", quick=True)
    finally:
        kernel.remove()
    assert not report.ok and report.cells == {(op, "float32"): "fail"}
    assert any(symptom in failure.reason for failure in report.failures), str(report)

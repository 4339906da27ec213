"""The same bits for every thread count, alignment, batch of rows and instruction set."""

import ctypes
import ctypes.util
import platform
import re

import numpy as np
import pytest
from cpu_calls import CALLS, added_in_place, cancelling, data, labels
from cpu_support import compiling_for, python

import lanewise as lw
from lanewise.jit import loader
from lanewise.jit.builder import Module
from lanewise.jit.host import Host, this_host
from lanewise.native.library import support_module
from lanewise.targets.cpu import backend
from lanewise.targets.cpu.codegen.kernel import Kernel
from lanewise.testing import check

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 processor")
BASELINE = Host(this_host().triple, "x86-64", frozenset())
AVX512 = Host(
    "x86_64-unknown-linux-gnu", "x86-64-v4", frozenset({"avx2", "f16c", "avx512f", "avx512bw"})
)
AARCH64 = Host("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}))


class WideHost(Host):
    """Plans for 64-byte vectors, which LLVM splits to suit this processor."""

    vector_bytes = 64


@pytest.mark.parametrize("name", CALLS)
def test_threads_do_not_change_the_bits(name, set_threads):
    call = CALLS[name]
    arrays, seen = cancelling(call.operands(7)), set()
    for threads in (1, 2, 3, 8):
        set_threads(threads)
        with compiling_for(this_host()):  # plans again, for this many threads
            seen.add(call.ours(*arrays).tobytes())
    assert len(seen) == 1


@on_x86
@pytest.mark.parametrize("name", CALLS)
def test_instructions_do_not_change_the_bits(name):
    call = CALLS[name]
    arrays = cancelling(call.operands(7))
    native = call.ours(*arrays).tobytes()
    for host in (BASELINE, WideHost(*this_host()._replace(absent=this_host().absent | {"sha"}))):
        with compiling_for(host):
            assert call.ours(*arrays).tobytes() == native


@on_x86
def test_halves_convert_to_the_same_bits_without_the_instruction():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    singles = np.random.default_rng(0).integers(0, 1 << 32, 1 << 20, np.uint32).view(np.float32)
    native = lw.cast(halves, "float32").tobytes(), lw.cast(singles, "float16").tobytes()
    with compiling_for(BASELINE):
        assert (
            lw.cast(halves, "float32").tobytes(),
            lw.cast(singles, "float16").tobytes(),
        ) == native


@on_x86
@pytest.mark.emulated
def test_the_kit_passes_on_baseline_x86_64(soak):
    with compiling_for(BASELINE):
        report = check("cpu", quick=not soak, fallback=False)
    assert report.ok, report


def test_the_baseline_can_be_chosen_in_the_environment():
    source = """
        from lanewise.jit.host import this_host
        print(this_host().instructions, lw.sum(np.ones(99, np.float16)))
    """
    assert python(source, LANEWISE_CPU="baseline") == "baseline 99.0"


@pytest.mark.parametrize("host", [AVX512, AARCH64, BASELINE], ids=lambda host: host.cpu)
def test_kernels_compile_for_other_processors_and_call_no_library(host, monkeypatch, soak):
    structures = {}

    def plan_for_both(own, program, plan=backend.plan):
        structures.update(dict.fromkeys(launch.structure for launch in plan(host, program)))
        return plan(own, program)

    monkeypatch.setattr(backend, "plan", plan_for_both)
    with compiling_for(this_host()):
        for call in list(CALLS.values())[:: 1 if soak else 3]:
            call.ours(*call.operands(7))
        for source, target in [
            ("float16", "float64"),
            ("uint64", "float16"),
            ("float64", "uint64"),
        ]:
            x = data((99,), source)
            lw.explain(lambda x, target=target: lw.sqrt(lw.cast(x, target)) / 3, x)
    assert len(structures) > 15
    for structure in structures:
        Kernel(module := Module(host), structure)
        assert set(re.findall(r"\t(?:callq?|bl)\t(\w+)", loader.assembly(module))) <= {
            *module.functions
        }
    support = support_module(host)
    called = set(re.findall(r"\t(?:callq?|bl)\t(\w+)", loader.assembly(support)))
    assert "PyEval_SaveThread" in called and called <= {*support.imports, *support.functions}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [2, 7, 16, 17, 33, 255, 256, 1000, 70_001])
def test_a_row_has_the_same_bits_in_any_batch_and_at_any_address(dtype, length):
    (x,) = cancelling([data((max(3, 70_000 // length), length), dtype)])
    for op in (lw.sum, lw.var) if dtype == "float64" else (lw.sum,):
        together = op(x, 1)
        shifted = np.ndarray(x.shape, x.dtype, np.empty(x.nbytes + 3, np.uint8), 3)
        shifted[...] = x
        assert op(shifted, 1).tobytes() == together.tobytes()
        assert op(x[:2], 1).tobytes() == together[:2].tobytes()
        assert op(x[-1]).tobytes() == together[-1].tobytes()


@pytest.mark.parametrize("sizes", [(99_999, 50), (999, 99_999), (9999, 999, 40), (99, 9999, 40)])
def test_neither_a_plan_nor_working_in_place_changes_the_bits(sizes):
    count, size, *row = sizes
    x, index, updates = cancelling(
        [data((size, *row), "float64"), labels(count, size), data((count, *row), "float64")]
    )
    plain = lw.index_add(x, index, updates).tobytes()
    assert lw.index_add(x, lw.plan_index(index, size), updates).tobytes() == plain
    assert added_in_place(x, index, updates).tobytes() == plain


@on_x86
def test_another_librarys_rounding_mode_is_neither_used_nor_lost():
    libm, upward = ctypes.CDLL(ctypes.util.find_library("m")), 0x800
    x = data((1 << 18,))
    expected, tiny = x / np.float32(3), np.float32(1e-20)
    libm.fesetround(upward)
    try:
        result, rounded_up = lw.divide(x, 3), np.float32(1) + tiny
    finally:
        libm.fesetround(0)
    assert np.array_equal(result, expected) and rounded_up > 1


@on_x86
@pytest.mark.parametrize("mode", ["downward", "flush to zero"])
def test_no_scalar_is_rounded_in_another_librarys_mode(mode):
    source = f"""
        import ctypes
        libm, usual = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        libm.fegetenv(usual)
        unusual = (ctypes.c_uint32 * 8)(*usual)
        unusual[7] |= {0x2000 if mode == "downward" else 0x8040}  # MXCSR
        x, scalars = np.zeros(2, np.float32), [0.1, 1e-40, 2**24 + 3, 1e-320]
        power = lw.fuse(lambda x, s: x + s**1.0 / 3)

        def bits():
            calls = lw.add, lw.less, power, lambda x, s: lw.full(1, s, "float32").numpy()
            return [call(x, s).tobytes() for call in calls for s in scalars]

        libm.fesetenv(unusual)
        first, warm = bits(), bits()
        libm.fesetenv(usual)
        print(first == warm == bits(), first[:4] == [(x + s).tobytes() for s in scalars])
    """
    assert python(source) == "True True"

"""The CUDA kernels compile with no GPU, and keep everything in registers."""

import re
from functools import partial

import numpy as np
import pytest
from strategy_scenarios import SCENARIOS

import lanewise as lw
from lanewise.cli import main
from lanewise.cli.bench.tiers import TIERS
from lanewise.core.dtypes import as_dtype
from lanewise.native.function import Careful
from lanewise.runtime.call import lowered_as_it_is
from lanewise.runtime.explain import intercepted
from lanewise.targets.cuda import nvrtc
from lanewise.targets.cuda.compile_only import compile_program
from lanewise.targets.simt.planner import plan

pytestmark = [pytest.mark.nvrtc, pytest.mark.emulated]


def program_of(function, arrays):
    return intercepted(
        lambda *call: lowered_as_it_is(*call).scheduled(),
        lambda: function(*arrays),
    )


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_strategy_compiles_without_spills(name, arch):
    scenario = SCENARIOS[name]
    program = program_of(scenario.function, scenario.arrays)
    if len(program.arguments) == len(scenario.arrays) + 1:
        for buffer, array in zip(program.arguments, scenario.arrays, strict=False):
            buffer.misalignment = array.ctypes.data % 16
    compiled = compile_program(program, arch)
    assert compiled.kernels and compiled.registers
    assert compiled.spills == 0


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name.startswith("exact")])
def test_the_careful_pass_compiles(name):
    program = intercepted(
        lambda quick, *call: lowered_as_it_is(Careful(quick), *call).scheduled(),
        lambda: SCENARIOS[name].function(*SCENARIOS[name].arrays),
    )
    # float64's block and state, of 40 words each, do not quite fit a thread's registers.
    assert compile_program(program, "sm_90").spills <= (256 if name == "exact line" else 0)


#: The cases that need more than 64 registers, and why.
HUNGRY = {
    "per-channel deviation, float32 128x256x256x3": "a thread holds three channels' moments",
    "group sums 50331648 into 2000": "shared memory limits its one-warp blocks before registers do",
    "group sums 2097152x64 into 200": "likewise",
}


@pytest.mark.parametrize("tier", ["large", "pipeline", "math", "huge", "huge-labels"])
def test_benchmark_kernels_leave_room_for_half_of_the_threads(tier):
    for case in TIERS[tier].cases:
        if not any(operand.planned for operand in case.operands):
            arrays = [np.empty(x.shape, as_dtype(x.dtype).numpy) for x in case.operands]
            # A GPU is given Tensors, whose `astype` is not NumPy's.
            arrays = list(map(lw.asarray, arrays))
            function = partial(case.steps["lanewise"], lw)
            compiled = compile_program(
                program_of(lw.fuse(function) if case.fused else function, arrays), "sm_90"
            )
            assert not compiled.spills, case.name
            assert compiled.registers <= (96 if case.name in HUNGRY else 64), case.name


def test_a_scatter_of_single_values_needs_no_sort():
    sizes = {"float32": 100_000, "int64": 48 << 20}
    x, index = (np.empty(size, dtype) for dtype, size in sizes.items())
    arrays = x, index, np.empty(len(index), x.dtype)
    schedule = plan(program_of(partial(lw.scatter, overwrite=False), arrays))
    assert len(schedule.launches) <= 4
    assert schedule.scratch_bytes < sum(each.nbytes for each in arrays) / 10


def bytes_in_flight(source):
    """The most that the first phase of some flight loads, less the spare words of shifted runs."""
    sizes = {"u8": 1, "i8": 1, "u16": 2, "u32": 4, "f32": 4}
    runs = re.findall(r"(\w+) at\[(\d+)\]; } in\d+\[(\d+)\]", source)
    return max(sizes[element] * int(length) * int(copies) for element, length, copies in runs)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
@pytest.mark.parametrize(
    "function", [partial(lw.sum, axis=0), partial(lw.sum, axis=1), partial(lw.flip, axis=1)]
)
def test_every_width_keeps_32_bytes_in_flight(function, dtype):
    def first_kernel(width):
        x = lw.asarray(np.empty((20_001, width), dtype))
        return plan(program_of(function, [x])).launches[0].source

    for width in *range(5, 70), 127, 1022, 4095, 4096, 4097:
        assert bytes_in_flight(first_kernel(width)) >= 32, width
    ptx = nvrtc.compile_kernel(first_kernel(4095), "compute_90").code
    assert re.search(rb"ld\.global\.v[24]\.[ubf](32|64)", ptx)


def test_the_command_that_compiles_the_kits_cases_passes(capsys):
    assert main(["check", "cuda", "--compile-only", "--quick"]) == 0, capsys.readouterr().out


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sign_is_changed_by_no_instruction_that_leaves_a_nans_unspecified(dtype):
    function = lw.fuse(lambda x, y: (-x, abs(x), lw.copysign(x, y)))
    for launch in plan(program_of(function, [np.ones(9, dtype), np.ones(9, dtype)])).launches:
        ptx = nvrtc.compile_kernel(launch.source, "compute_90").code
        assert b"neg.f" not in ptx and b"abs.f" not in ptx


def test_an_array_in_local_memory_counts_as_a_spill():
    source = """KERNEL(32) spills(int *x) {
        int own[1024];
        for (int i = 0; i < 1024; i++) own[x[i] & 1023] = i;
        x[0] = own[x[1024] & 1023];
    }"""
    assert nvrtc.compile_kernel(source, "sm_90").spills >= 256


def test_a_failed_compile_names_the_call_and_gives_the_log():
    with pytest.raises(lw.DeviceError, match=r"(?s)nvrtcCompileProgram failed.*nonsense"):
        nvrtc.compile_kernel("nonsense", "sm_90")

"""The CUDA kernels compile with no GPU, and keep everything in registers."""

import pytest
from strategy_scenarios import SCENARIOS

import lanewise as lw
from lanewise.runtime.call import lowered_as_it_is
from lanewise.runtime.explain import intercepted
from lanewise.targets.cuda import nvrtc
from lanewise.targets.cuda.compile_only import compile_program
from lanewise.testing import check_compiles

pytestmark = pytest.mark.nvrtc


def program_of(scenario):
    return intercepted(
        lambda *call: lowered_as_it_is(*call).scheduled(),
        lambda: scenario.function(*scenario.arrays),
    )


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_strategy_compiles_without_spills(name, arch):
    scenario = SCENARIOS[name]
    program = program_of(scenario)
    if len(program.arguments) == len(scenario.arrays) + 1:
        for buffer, array in zip(program.arguments, scenario.arrays, strict=False):
            buffer.misalignment = array.ctypes.data % 16
    compiled = compile_program(program, arch)
    assert compiled.kernels and compiled.registers
    assert compiled.spills == 0


def test_the_kits_cases_compile(soak):
    ops = None if soak else ["cast", "divide", "sqrt", "isclose", "nanvar", "prod"]
    report = check_compiles("sm_90", ops=ops, quick=True)
    assert report.ok, "\n".join(map(str, report.failures))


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

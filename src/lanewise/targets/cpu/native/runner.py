"""Runs a program's launches in order. A *recipe* is the tuple that describes one to this code:
its script, a function that allocates its scratch or None, and whatever must be kept alive."""

from __future__ import annotations

from lanewise.core.dtypes import INT32, INT64
from lanewise.targets.cpu.codegen.builder import Function, Module
from lanewise.targets.cpu.codegen.kernel import FAULT
from lanewise.targets.cpu.codegen.values import POINTER
from lanewise.targets.cpu.native.cpython import data_of, drop, fastcall, item
from lanewise.targets.cpu.native.pool import standard_floats

# A script is these words, then a step for each launch, then the launches' parameters.
SCRIPT_FIELDS = ("launches", "threads", "is_long")
STEP_FIELDS = ("kernel", "parameters", "chunks", "threads", "round")

ZERO_SLOT, SCRATCH_SLOT, FIRST_ARGUMENT_SLOT = range(3)
STACK_SCRATCH = 8192
SCRATCH_ALIGNMENT = 128
RAISED = -1


def emit_runner(module: Module) -> None:
    _emit_execute(module)
    _emit_run(module)


def _emit_execute(module: Module) -> None:
    """With the GIL: `execute(recipe, slots)` gives 0, FAULT or RAISED."""
    f = Function(module, "execute", INT64, POINTER, POINTER)
    recipe, slots = f.arguments
    script, allocate = f.call("PyBytes_AsString", POINTER, item(recipe, 0)), item(recipe, 1)
    launches, wanted, is_long = ((script + 8 * at).load() for at in range(len(SCRIPT_FIELDS)))
    scratch, threads, released = f.variable(0, POINTER), f.variable(1), f.variable(0, POINTER)
    (slots + 8 * ZERO_SLOT).store(0)
    (slots + 8 * SCRATCH_SLOT).store(f.stack(STACK_SCRATCH))
    with f.when(allocate.ne(f.symbol("none"))):
        scratch.value = f.call("PyObject_CallNoArgs", POINTER, allocate)
        f.give_if(scratch.value.eq(0), RAISED)
        (slots + 8 * SCRATCH_SLOT).store(
            (data_of(scratch.value) + (SCRATCH_ALIGNMENT - 1)) & -SCRATCH_ALIGNMENT
        )

    def release() -> None:
        with f.when(wanted > 1):
            threads.value = f.call("recruit", INT64, wanted)
        with f.when(is_long.ne(0)):
            released.value = f.call("PyEval_SaveThread", POINTER)

    def reacquire() -> None:
        with f.when(is_long.ne(0)):
            f.call_void("PyEval_RestoreThread", released.value)

    release()
    outcome, number = f.variable(0), f.variable(0)
    with f.loop() as more_launches_if:
        more_launches_if(number.value < launches)
        step = script + 8 * len(SCRIPT_FIELDS) + number.value * (8 * len(STEP_FIELDS))
        kernel, parameters, chunks, most, round_ = ((step + 8 * at).load() for at in range(5))
        begin = f.variable(0)
        with f.loop() as more_rounds_if:
            end = chunks.min(begin.value + round_)
            with standard_floats(f):
                launch = kernel.convert(POINTER), script + parameters * 8, slots
                status = f.call("share", INT64, *launch, begin.value, end, threads.value.min(most))
            outcome.value = status & FAULT
            more_rounds_if(status.eq(0) & (end - begin.value).eq(round_))
            # Signal handlers run between rounds, when no worker is using this call's memory.
            reacquire()
            outcome.value = f.call("PyErr_CheckSignals", INT32).convert(INT64)
            release()
            begin.value = end
            more_rounds_if(outcome.value.eq(0) & (end < chunks))
        more_launches_if(outcome.value.eq(0))
        number.value += 1
    reacquire()
    drop(scratch.value)
    f.give(outcome.value)


def _emit_run(module: Module) -> None:
    """The builtin `run(locations, words, stream)`, whose `self` is a recipe."""
    f = fastcall(module, "run")
    recipe, arguments, count = f.arguments
    with f.when(count < 2):
        f.call("PyErr_BadArgument", INT32)
        f.give(0)
    lists = [(arguments + at).load(POINTER) for at in (0, 8)]
    lengths = [f.call("PySequence_Size", INT64, each) for each in lists]
    f.give_if((lengths[0] | lengths[1]) < 0, 0)
    slots = f.stack((lengths[0] + lengths[1] + FIRST_ARGUMENT_SLOT) * 8)
    for numbers, length, first in zip(lists, lengths, (f.value(0), lengths[0]), strict=True):
        with f.range(0, length) as index:
            number = f.call("PySequence_GetItem", POINTER, numbers, index)
            f.give_if(number.eq(0), 0)
            bits = f.call("PyLong_AsUnsignedLongLongMask", INT64, number)
            (slots + (index + first + FIRST_ARGUMENT_SLOT) * 8).store(bits)
            drop(number)
    f.give_if(f.call("PyErr_Occurred", POINTER).ne(0), 0)
    outcome = f.call("execute", INT64, recipe, slots)
    f.give_if(outcome.eq(RAISED), 0)
    f.give(f.call("PyBool_FromLong", POINTER, outcome))

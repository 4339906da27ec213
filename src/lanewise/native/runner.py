"""Runs a program's launches in order, as a script of words says."""

from __future__ import annotations

from lanewise.core.dtypes import INT32, INT64
from lanewise.jit.builder import Procedure, subroutine
from lanewise.jit.values import POINTER, Register
from lanewise.native.cpython import bytes_of, call_with, drop, fastcall, length_of
from lanewise.native.pool import recruit, share, standard_floats
from lanewise.native.records import FAULT, OWN_SLOT, SCRATCH_SLOT

# A script is these words, then a step for each launch, then the launches' parameters.
SCRIPT_FIELDS = ("scratch", "launches", "threads", "is_long", "is_atomic")
STEP_FIELDS = ("kernel", "parameters", "chunks", "threads", "round")

ZERO_SLOT = OWN_SLOT
STACK_SCRATCH = 8192  # a script that needs no more asks for none
SCRATCH_ALIGNMENT = 128
RAISED = -1


@subroutine(POINTER, POINTER, POINTER, gives=INT64)
def execute(f: Procedure, script: Register, slots: Register, team_of: Register) -> None:
    """It is called with the GIL, and gives 0, FAULT or RAISED."""
    _, launches, wanted, is_long, is_atomic = script.words(len(SCRIPT_FIELDS))
    allowed, threads, released = f.variable(1), f.variable(1), f.variable(0, POINTER)
    (slots + 8 * ZERO_SLOT).store(0)
    given = (slots + 8 * SCRATCH_SLOT).load()
    aligned = (given + (SCRATCH_ALIGNMENT - 1)) & -SCRATCH_ALIGNMENT
    on_stack = f.stack(STACK_SCRATCH).convert(INT64)
    (slots + 8 * SCRATCH_SLOT).store(given.ne(0).select(aligned, on_stack))

    with f.when(wanted > 1):
        limit = f.call("PyObject_CallNoArgs", POINTER, f.symbol("threads_for_this_call"))
        f.give_if(limit.eq(0), RAISED)
        allowed.value = wanted.min(f.call("PyLong_AsLongLong", INT64, limit))
        drop(limit)

    team, outcome = f.variable(0, POINTER), f.variable(0)

    def release() -> None:
        # Again for each round, as a signal's handler may fork.
        with f.when((allowed.value > 1) & outcome.value.eq(0)):
            with f.when(team_of.ne(f.symbol("none"))):
                address = f.call("PyObject_CallNoArgs", POINTER, team_of)
                f.give_if(address.eq(0), RAISED)
                team.value = f.call("PyLong_AsVoidPtr", POINTER, address)
                drop(address)
            threads.value = allowed.value
            with f.when(team.value.eq(0)):
                threads.value = recruit(f, allowed.value)
        with f.when(is_long.ne(0)):
            released.value = f.call("PyEval_SaveThread", POINTER)

    def reacquire() -> None:
        with f.when(is_long.ne(0)):
            f.call_void("PyEval_RestoreThread", released.value)

    release()
    number = f.variable(0)
    with f.loop() as more_launches_if:
        more_launches_if(number.value < launches)
        step = script + 8 * len(SCRIPT_FIELDS) + number.value * (8 * len(STEP_FIELDS))
        kernel, parameters, chunks, most, quota = step.words(len(STEP_FIELDS))
        round_ = is_atomic.eq(0).select(quota * threads.value.min(most), chunks + 1)
        begin = f.variable(0)
        with f.loop() as more_rounds_if:
            end = chunks.min(begin.value + round_)
            with standard_floats(f):
                launch = kernel.convert(POINTER), script + parameters * 8, slots
                span = begin.value, end, threads.value.min(most)
                status = share(f, *launch, *span, team.value)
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
    f.give(outcome.value)


@fastcall
def run(f: Procedure, _self: Register, arguments: Register, _count: Register) -> None:
    """`run(script, slots)` takes bytes and says whether there was a fault."""
    script, given = arguments.words(2, POINTER)
    slots = f.stack(length_of(given))
    f.copy_words(slots, bytes_of(given), length_of(given) >> 3)
    outcome = execute(f, bytes_of(script), slots, f.symbol("none"))
    f.give_if(outcome.eq(RAISED), 0)
    f.give(f.call("PyBool_FromLong", POINTER, outcome))


@fastcall
def rounding_to_nearest(
    f: Procedure, _self: Register, arguments: Register, count: Register
) -> None:
    with standard_floats(f):
        result = call_with(f, arguments.load(POINTER), arguments + 8, count - 1)
    f.give(result)

"""Native code that queues all of a script's launches in one call, without the GIL."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from functools import cache

from lanewise.core.dtypes import INT32, INT64
from lanewise.jit.builder import Module, Procedure, subroutine
from lanewise.jit.host import this_host
from lanewise.jit.loader import Library
from lanewise.jit.values import POINTER, Number, Register
from lanewise.native import cpython
from lanewise.native.records import OWN_SLOT
from lanewise.targets.cuda import driver
from lanewise.targets.simt.script import Script

#: An outcome is 0, FAULTED, or a status from the driver plus 2^32 times its function's place here.
FUNCTIONS = (
    *("cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent"),
    *("cuLaunchKernel", "cuEventRecord", "cuEventSynchronize"),
)
FAULTED = -1


def recipe_of(script: Script, kernels: Sequence[int], context: int, max_blocks: int) -> bytes:
    """The script, as the native code reads it."""
    words = [context, max_blocks, len(kernels), script.checked_after, script.wait_after]
    for kernel, (threads, pointers, scalars, image_words) in zip(
        kernels, script.steps, strict=True
    ):
        words += kernel, threads, len(pointers), len(scalars), image_words, *pointers
        words += [word for pair in scalars for word in pair]
    return array("Q", words).tobytes()


@cache
def launcher() -> Callable[[bytes, bytes, bytes, int, int, int], int]:
    """`queue(recipe, words, slots, stream, flag, event)` gives an outcome."""
    module = Module(this_host())
    _queue.add_to(module)
    library = Library(module, {name: driver.address_of(name) for name in FUNCTIONS}).keep()
    return cpython.builtin("queue", library.addresses["queue"])(None)


def _outcome(f: Procedure, name: str, *args: Number) -> Register:
    status = f.call(name, INT32, *args).convert(INT64)
    return status.ne(0).select(status + (FUNCTIONS.index(name) << 32), 0)


def _require(f: Procedure, outcome: Register) -> None:
    f.give_if(outcome.ne(0), outcome)


@subroutine(POINTER, POINTER, POINTER, INT64, INT64, gives=INT64)
def _step(
    f: Procedure, step: Register, words: Register, slots: Register, stream: Register, most: Register
) -> None:
    """Launch one step of a recipe, at `most` blocks at a time."""
    kernel, threads, pointers, scalars, image_words = step.words(5)
    image, table = f.stack(image_words * 8), f.stack((pointers + 1) * 8)
    f.copy_words(image, words + 8, image_words)
    with f.range(0, scalars) as number:
        place, slot = (step + (pointers + number * 2 + 5) * 8).words(2)
        (image + place * 8).store((slots + slot * 8).load())
    with f.range(0, pointers) as number:
        (table + number * 8).store(slots + (step + (number + 5) * 8).load() * 8)
    (table + pointers * 8).store(image)
    blocks, one = words.load(), f.int32(1)
    with f.range(0, blocks, most) as first:
        image.store(first)
        grid = (blocks - first).min(most).convert(INT32), one, one
        block = threads.convert(INT32), one, one
        launch = kernel, *grid, *block, f.int32(0), stream, table, 0
        _require(f, _outcome(f, "cuLaunchKernel", *launch))
    f.give(0)


@subroutine(POINTER, POINTER, POINTER, INT64, INT64, gives=INT64)
def _steps(
    f: Procedure,
    recipe: Register,
    all_words: Register,
    slots: Register,
    stream: Register,
    event: Register,
) -> None:
    """The context must be current."""
    _, most, count, checked_after, wait_after = recipe.words(5)
    step, words = f.variable(recipe + 5 * 8), f.variable(all_words + 8)
    with f.range(1, count + 1) as done:
        _require(f, _step(f, step.value, words.value, slots, stream, most))
        _, _, pointers, scalars, image_words = step.value.words(5)
        step.value += (pointers + scalars * 2 + 5) * 8
        words.value += (image_words + 1) * 8
        with f.when(done.eq(checked_after)):
            _require(f, _outcome(f, "cuEventRecord", event, stream))
        with f.when(done.eq(wait_after)):
            _require(f, _outcome(f, "cuEventSynchronize", event))
            flag = (slots + 8 * OWN_SLOT).load(POINTER)
            with f.when(flag.load(INT32).ne(0)):
                flag.store(f.int32(0))
                f.give(FAULTED)
    f.give(0)


@cpython.fastcall
def _queue(f: Procedure, _self: Register, arguments: Register, _count: Register) -> None:
    recipe, words, given, *handles = arguments.words(6, POINTER)
    stream, flag, event = (f.call("PyLong_AsUnsignedLongLongMask", INT64, x) for x in handles)
    slots, current = f.stack(cpython.length_of(given)), f.stack(8)
    f.copy_words(slots, cpython.bytes_of(given), cpython.length_of(given) >> 3)
    (slots + 8 * OWN_SLOT).store(flag)
    context = cpython.bytes_of(recipe).load()
    # A launch blocks while the stream is full, and that may be waiting for a callback in Python.
    released = f.call("PyEval_SaveThread", POINTER)
    current.store(0)
    outcome = f.variable(_outcome(f, "cuCtxGetCurrent", current))
    is_another = current.load().ne(context)
    with f.when(outcome.value.eq(0) & is_another):
        outcome.value = _outcome(f, "cuCtxPushCurrent", context)
    with f.when(outcome.value.eq(0)):
        script = cpython.bytes_of(recipe), cpython.bytes_of(words)
        outcome.value = _steps(f, *script, slots, stream, event)
        with f.when(is_another):
            f.call("cuCtxPopCurrent", INT32, current)
    f.call_void("PyEval_RestoreThread", released)
    f.give(f.call("PyLong_FromLongLong", POINTER, outcome.value))

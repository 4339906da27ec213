"""The path of a warm call: find its template, fill in the sizes, allocate, and run the kernels."""

from __future__ import annotations

from lanewise.core.dtypes import BOOL, INT32, INT64
from lanewise.core.shapes import MAX_RANK
from lanewise.jit.builder import Procedure, subroutine
from lanewise.jit.values import POINTER, Register
from lanewise.native import cpython
from lanewise.native.cpython import drop, fields, hold, item, length_of
from lanewise.native.interpreter import fill
from lanewise.native.records import (
    FIRST_ARGUMENT_SLOT,
    KEPT_ENTRIES,
    MOST_ENTRIES,
    SCRATCH_SLOT,
    Filled,
    NativeCache,
    NativeMaker,
    NativePlan,
    Template,
)
from lanewise.native.runner import execute
from lanewise.native.signature import Signature
from lanewise.system.host_memory import POOLED_BYTES

_FEW_STEPS = 64


@subroutine(POINTER, POINTER, gives=POINTER)
def _find(f: Procedure, record: Register, block: Register) -> None:
    """Give a new reference to what serves the call, or null."""
    cache, signature = fields(record, NativeCache), Signature(f, block)
    last = cpython.list_items_of(cache.last).load(POINTER)
    with (
        f.when(last.ne(f.symbol("none"))),
        f.when(signature.has_key(fields(last, Filled).key, exact=True)),
    ):
        f.give(hold(last))
    count = f.call("PyDict_Size", INT64, cache.entries)
    is_passing = _is_passing(f, count)
    with f.when(is_passing & last.ne(f.symbol("none"))):
        refilled = _refilled(f, last, signature)
        f.give_if(refilled.ne(0), refilled)
        f.give_if(cpython.has_raised(f), 0)
    exact = signature.key(exact=True)
    f.give_if(exact.eq(0), 0)
    found = f.variable(cpython.take(cache.entries, exact))
    with f.cases() as case:
        with case(found.value.ne(0)):
            if not cpython.IS_FREE_THREADED:  # or another thread could free it as it is read
                is_plain = cpython.is_exactly(found.value, tuple) & cpython.is_exactly(exact, bytes)
                with f.when(is_plain):
                    f.call("PyList_SetItem", INT32, cache.last, 0, hold(found.value))
        with f.when(count >= MOST_ENTRIES), f.when(~cpython.has_raised(f)):
            drop(cpython.call(f, cache.drop_oldest))
        with case(cpython.has_raised(f)):
            pass
        key = signature.key(exact=False)
        with case(key.eq(0)):
            pass
        family = cpython.take(cache.templates, key)
        with f.when(family.ne(0)):
            found.value = _first_that_fits(f, family, signature.pointer("sizes"), exact)
        with (
            f.when(found.value.ne(0)),
            f.when(~is_passing | ~cpython.is_exactly(found.value, tuple)),
        ):
            f.call("PyDict_SetItem", INT32, cache.entries, exact, found.value)
            with f.when(~cpython.has_raised(f)):
                # Another thread may have cleared the cache meanwhile, templates first.
                drop(current := cpython.take(cache.templates, key))
                with f.when(current.ne(family)):
                    f.call_void("PyDict_Clear", cache.entries)
            with f.when(cpython.has_raised(f)):
                drop(found.value)
                found.value = 0
        drop(family)
        drop(key)
    drop(exact)
    f.give(found.value)


def _is_passing(f: Procedure, entries: Register) -> Register:
    """Keeping an entry and dropping another takes longer than filling one in. So a crowded cache
    takes one in 16 at random, and sizes that never come again seldom pay for that."""
    dice = f.symbol("dice")
    dice.store(roll := dice.load() * 0x5851_F42D_4C95_7F2D + 1)
    return (entries >= KEPT_ENTRIES) & (roll >> 60).ne(0)


def _refilled(f: Procedure, last: Register, signature: Signature) -> Register:
    """The last entry's template with this call's sizes, or null. A short one beats any search."""
    found, entry = f.variable(0, POINTER), fields(last, Filled)
    template, key = entry.template, entry.key
    formula = fields(template, Template).formula
    _, steps = cpython.bytes_of(formula).words(2)
    is_plain = fields(template, Template).redirect.eq(f.symbol("none"))
    with f.when(is_plain & (steps <= _FEW_STEPS)), f.when(signature.has_key(key, exact=False)):
        hold(last)  # An allocation may run a finaliser, and that may empty the cache.
        words = fill(f, formula, signature.pointer("sizes"), f.value(0, POINTER))
        with f.when(words.ne(0)):
            found.value = cpython.new_tuple(f, template, words, key)
            drop(words)
        drop(last)
    return found.value


def _first_that_fits(f: Procedure, family: Register, sizes: Register, exact: Register) -> Register:
    found, number = f.variable(0, POINTER), f.variable(0)
    with f.loop() as go_on_if:
        go_on_if(number.value < length_of(family))
        template = item(family, number.value)
        formula, redirect = fields(template, Template).formula, fields(template, Template).redirect
        words = fill(f, formula, sizes, f.value(0, POINTER))
        with f.when(words.ne(0)):
            with f.when(redirect.eq(f.symbol("none"))) as otherwise:
                found.value = cpython.new_tuple(f, template, words, exact)
                otherwise()
                found.value = cpython.call(f, redirect, words)
            drop(words)
        go_on_if(words.eq(0))
        number.value += 1
    with f.when(found.value.eq(f.symbol("none"))):
        drop(found.value)
        found.value = 0
    return found.value


@subroutine(POINTER, POINTER, POINTER, gives=POINTER)
def _allocate(f: Procedure, record: Register, layout: Register, slot: Register) -> None:
    """Give a new array or null, and write its address in `slot`."""
    maker = fields(record, NativeMaker)
    dtype, allocate, locate = maker.numpy_dtype, maker.allocate, maker.locate
    nbytes, rank = layout.words(2)
    shape, steps = layout + 16, layout + 16 + rank * 8
    is_numpy, array = dtype.ne(f.symbol("none")), f.variable(0, POINTER)
    with f.when(is_numpy & (nbytes > 0) & (nbytes < POOLED_BYTES)) as otherwise:
        strides = f.stack(8 * MAX_RANK)
        with f.range(0, rank) as axis:
            (strides + axis * 8).store((steps + axis * 8).load() * cpython.itemsize_of(dtype))
        array.value = cpython.new_array(dtype, rank, shape, strides)
        otherwise()
        given = [cpython.integers(f, each, rank) for each in (shape, steps)]
        given.append(f.call("PyLong_FromLongLong", POINTER, nbytes))
        with f.when(~cpython.has_raised(f)):
            array.value = cpython.call(f, allocate, *given)
        for each in given:
            drop(each)
    f.give_if(array.value.eq(0), 0)
    with f.when(is_numpy):
        slot.store(cpython.data_of(array.value))
        f.give(array.value)
    address = cpython.call(f, locate, array.value)
    with f.when(address.ne(0)):
        slot.store(f.call("PyLong_AsUnsignedLongLongMask", INT64, address))
        drop(address)
    f.give_if(~cpython.has_raised(f), array.value)
    drop(array.value)
    f.give(0)


@subroutine(*[POINTER] * 4, INT64, POINTER, POINTER, gives=POINTER)
def _prepare(f: Procedure, *call: Register) -> None:
    """Fill the slots, and put the results and the scratch in `made`. Give the script, or null."""
    native, block, words, arguments, count, slots, made = call
    plan = fields(native, NativePlan)
    makers, formula, scalars_of = plan.results, plan.scalar_formula, plan.scalars_of
    signature, results = Signature(f, block), length_of(makers)
    given = slots + 8 * FIRST_ARGUMENT_SLOT
    f.copy_words(given, signature.pointer("addresses"), signature.length("addresses"))
    result_slots = given + signature.length("addresses") * 8
    scalar_slots = result_slots + results * 8
    with f.cases() as case:
        with case(scalars_of.eq(f.symbol("none"))):
            pass
        with f.when(formula.ne(f.symbol("none"))):
            numbers = signature.pointer("numbers")
            with case(fill(f, formula, numbers, scalar_slots).ne(0)):
                pass
        bits = cpython.call_with(f, scalars_of, arguments, count)
        f.give_if(bits.eq(0), 0)
        f.copy_words(scalar_slots, cpython.bytes_of(bits), length_of(bits) >> 3)
        drop(bits)
    layout = f.variable(cpython.bytes_of(words))
    with f.range(0, results) as number:
        place = result_slots + number * 8
        array = _allocate(f, item(makers, number), layout.value, place)
        (made + number * 8).store(array)
        f.give_if(array.eq(0), 0)
        layout.value += 16 + (layout.value + 8).load() * 16
    script, scratch_slot = layout.value, slots + 8 * SCRATCH_SLOT
    scratch_slot.store(0)
    nbytes = script.load()
    with f.when(nbytes.ne(0)):
        row = cpython.on_stack(f, [nbytes, f.value(1), nbytes, f.value(1)])
        scratch = _allocate(f, plan.scratch, row, scratch_slot)
        (made + results * 8).store(scratch)
        f.give_if(scratch.eq(0), 0)
    f.give(script)


@subroutine(POINTER, POINTER, POINTER, INT64, gives=POINTER)
def _finish(
    f: Procedure, native: Register, made: Register, arguments: Register, count: Register
) -> None:
    """Give what the call returns."""
    plan, none = fields(native, NativePlan), f.symbol("none")
    makers, after = plan.results, plan.after
    results, out = length_of(makers), arguments.load(POINTER)
    with f.range(0, results) as number:
        convert, place = fields(item(makers, number), NativeMaker).finish, made + number * 8
        with f.when(convert.ne(none)):
            array = place.load(POINTER)
            place.store(converted := cpython.call(f, convert, array))
            drop(array)
            f.give_if(converted.eq(0), 0)
    answer = f.variable(0, POINTER)
    with f.cases() as case:
        with case(out.ne(none)):
            answer.value = hold(out)
        with case(results.eq(1)):
            answer.value = hold(made.load(POINTER))
        answer.value = cpython.objects(f, made, results)
    f.give_if(answer.value.eq(0) | after.eq(none), answer.value)
    final = cpython.call_with(f, after, arguments, count, first=answer.value)
    drop(answer.value)
    f.give(final)


@subroutine(*[POINTER] * 4, INT64, gives=POINTER)
def _launch(
    f: Procedure,
    native: Register,
    block: Register,
    words: Register,
    arguments: Register,
    count: Register,
) -> None:
    """Give the call's answer, or null. With no exception, null means that nothing has been
    written, and Python must find the words for why."""
    results = length_of(fields(native, NativePlan).results)
    scalars = f.call("PyLong_AsLongLong", INT64, fields(native, NativePlan).scalar_count)
    slot_count = Signature(f, block).length("addresses") + results + scalars
    slot_bytes = (slot_count + FIRST_ARGUMENT_SLOT) * 8
    slots = f.stack(slot_bytes)
    made, answer = f.stack((results + 1) * 8), f.variable(0, POINTER)
    with f.steps(0, results + 1) as number:
        (made + number * 8).store(0)
    script = _prepare(f, native, block, words, arguments, count, slots, made)
    with f.when(script.eq(0)) as otherwise:
        cpython.recovers(f)
        otherwise()
        plan, is_done = fields(native, NativePlan), f.variable(0, BOOL)
        queue, team = plan.queue, plan.team
        with f.when(queue.eq(f.symbol("none"))) as on_a_device:
            is_done.value = execute(f, script, slots, team).eq(0)
            on_a_device()
            end = (cpython.bytes_of(words) + length_of(words)).convert(INT64)
            spans = (script, end - script.convert(INT64)), (slots, slot_bytes)
            is_done.value = _queued(f, queue, [cpython.new_bytes(*span) for span in spans])
        with f.when(is_done.value):
            answer.value = _finish(f, native, made, arguments, count)
    with f.steps(0, results + 1) as number:
        drop((made + number * 8).load(POINTER))
    f.give(answer.value)


def _queued(f: Procedure, queue: Register, given: list[Register]) -> Register:
    """Whether `queue` met neither a fault nor an error. It drops `given`, which may be null."""
    faulted = f.variable(1, INT32)
    with f.when(~cpython.has_raised(f)):
        answer = cpython.call(f, queue, *given)
        with f.when(answer.ne(0)):
            faulted.value = f.call("PyObject_IsTrue", INT32, answer)
            drop(answer)
    for each in given:
        drop(each)
    return faulted.value.eq(0)


@cpython.fastcall
def enter(f: Procedure, cache: Register, arguments: Register, count: Register) -> None:
    """`enter(out, *args)` is bound to a NativeCache."""
    cold = fields(cache, NativeCache).cold
    with f.when(cpython.is_set(f.symbol("interceptor"))):
        f.give(cpython.call_with(f, cold, arguments, count))
    has_out = arguments.load(POINTER).ne(f.symbol("none"))
    with f.when(has_out), f.when(cpython.is_set(f.symbol("recording"))):  # which refuses it
        f.give(cpython.call_with(f, cold, arguments, count))

    signature, has_key = Signature.read(f, arguments, count)
    found, answer = f.variable(0, POINTER), f.variable(0, POINTER)
    with f.when(has_key):
        found.value = _find(f, cache, signature.block)
    with f.cases() as case:
        with case(found.value.eq(0)), f.when(cpython.recovers(f)):
            answer.value = cpython.call_with(f, cold, arguments, count)
        with case(~cpython.is_exactly(found.value, tuple)):
            answer.value = cpython.call_with(f, found.value, arguments, count)
        filled = fields(found.value, Filled)
        template, words = fields(filled.template, Template), filled.words
        run, native = template.run, template.natively
        with f.when(native.ne(f.symbol("none"))):
            answer.value = _launch(f, native, signature.block, words, arguments, count)
            with case(answer.value.ne(0)):
                pass
            with case(cpython.has_raised(f)):
                pass
        with case(run.eq(f.symbol("none"))):
            answer.value = hold(f.symbol("false"))
        # Python's plans take arrays, so NumPy scalars must first be made into those.
        with case(signature.place("has_scalar").load().ne(0)):
            answer.value = cpython.call_with(f, cold, arguments, count)
        answer.value = cpython.call_with(f, run, arguments, count, first=words)
    drop(found.value)
    signature.release()
    f.give(answer.value)

"""The thread pool, in native code that never takes the GIL.

Each thread starts on its own range of a launch's chunks, so that a repeated call finds its data
in the same core's cache, and then steals from the others. The caller waits only for workers that
have entered the launch: one that is slow to wake finds the gate shut. A worker spins briefly for
the next launch, and then sleeps. If another call has the pool, the caller works alone.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from lanewise.core.dtypes import BOOL, INT32, INT64
from lanewise.core.operating_system import YIELD_THREAD, at_fork
from lanewise.jit.builder import Procedure, subroutine
from lanewise.jit.values import POINTER, Number, Register
from lanewise.system.thread_count import MAX_THREADS

APART = 128  # bytes; words that different threads write never share a pair of cache lines

# The pool's memory: the count of workers, the launch in hand, the gate, and each thread's seat.
_STARTED, _RECRUITING, _BUSY = 0, 8, APART
_KERNEL, _PARAMETERS, _SLOTS, _THREADS, _STATUS = range(2 * APART, 2 * APART + 40, 8)
_GATE = 3 * APART  # 1 while the launch is open, plus 2 for each worker inside
_SEATS = 4 * APART
_NEXT, _END, _MAIL, _LOCK = 0, 8, APART, APART + 8
_POOL_BYTES = _SEATS + MAX_THREADS * 2 * APART

_WAITING, _CALLED, _ASLEEP = 0, 1, 2
_STANDARD_MXCSR = 0x1F80
_SPINS = 4000  # about 100 microseconds


@cache
def pool_address() -> int:
    """Its memory is never freed: workers outlive the interpreter."""
    block = ctypes.create_string_buffer(_POOL_BYTES + APART)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(block))
    pool = ctypes.addressof(block) + -ctypes.addressof(block) % APART
    at_fork(after_in_child=lambda: ctypes.memset(pool, 0, _POOL_BYTES))
    return pool


def _seat(f: Procedure, number: Number) -> Register:
    return f.symbol("pool") + _SEATS + number * (2 * APART)


def _pause(f: Procedure) -> None:
    if f.host.is_x86:
        f.call_void("llvm.x86.sse2.pause")
    elif f.host.is_arm:
        f.call_void("llvm.aarch64.hint", f.int32(1))


def _is_standard(mxcsr: Register) -> Register:
    """Its low bits only record exceptions."""
    return (mxcsr & 0xFFC0).eq(_STANDARD_MXCSR)


def has_standard_floats(f: Procedure) -> Register:
    if f.host.is_x86:
        f.call_void("llvm.x86.sse.stmxcsr", mode := f.stack(4))
        return _is_standard(mode.load(INT32))
    return f.call("llvm.aarch64.get.fpcr", INT64).eq(0) if f.host.is_arm else f.value(1, BOOL)


@contextmanager
def standard_floats(f: Procedure) -> Iterator[None]:
    """Another library may have left this thread flushing subnormals, or rounding otherwise."""
    if f.host.is_x86:
        saved, standard = f.stack(4), f.stack(4)
        f.call_void("llvm.x86.sse.stmxcsr", saved)
        standard.store(f.int32(_STANDARD_MXCSR))
        unusual = ~_is_standard(saved.load(INT32))
        with f.when(unusual):
            f.call_void("llvm.x86.sse.ldmxcsr", standard)
        yield
        with f.when(unusual):
            f.call_void("llvm.x86.sse.ldmxcsr", saved)
    elif f.host.is_arm:
        mode = f.call("llvm.aarch64.get.fpcr", INT64)
        with f.when(mode.ne(0)):
            f.call_void("llvm.aarch64.set.fpcr", 0)
        yield
        with f.when(mode.ne(0)):
            f.call_void("llvm.aarch64.set.fpcr", mode)
    else:
        yield


@subroutine(INT64, gives=INT64)
def _work(f: Procedure, me: Register) -> None:
    pool = f.symbol("pool")
    kernel, parameters, slots = ((pool + at).load(POINTER) for at in (_KERNEL, _PARAMETERS, _SLOTS))
    threads = (pool + _THREADS).load()
    with f.steps(me, me + threads) as turn:
        seat = _seat(f, (turn < threads).select(turn, turn - threads))
        end = (seat + _END).load()
        with f.loop() as go_on_if:
            go_on_if(f.peek(seat + _NEXT) < end)
            chunk = f.atomic("add", seat + _NEXT, 1)
            go_on_if((chunk < end) & f.peek(pool + _STATUS).eq(0))
            status = f.call(kernel, INT32, parameters, slots, chunk, me)
            with f.when(status.ne(0)):
                f.atomic("max", pool + _STATUS, status.convert(INT64))
    f.give(0)


@subroutine(INT64, gives=INT64)
def _worker(f: Procedure, me: Register) -> None:
    pool = f.symbol("pool")
    mail, lock = _seat(f, me) + _MAIL, (_seat(f, me) + _LOCK).load(POINTER)
    with standard_floats(f), f.loop():
        spins = f.variable(0)
        with f.loop() as go_on_if:
            go_on_if(f.peek(mail).eq(_WAITING) & (spins.value < _SPINS))
            spins.value += 1
            _pause(f)
        with f.when(spins.value.eq(_SPINS)), f.when(f.replace_if(mail, _WAITING, _ASLEEP)):
            f.call("PyThread_acquire_lock", INT32, lock, f.int32(1))
        f.atomic("xchg", mail, _WAITING)
        is_open = (f.atomic("add", pool + _GATE, 2) & 1).ne(0)
        with f.when(is_open), f.when(me < (pool + _THREADS).load()):
            _work(f, me)
        f.atomic("sub", pool + _GATE, 2)


@subroutine(INT64, gives=INT64)
def recruit(f: Procedure, wanted: Register) -> None:
    """Start any missing workers, and give how many threads there are to use."""
    pool = f.symbol("pool")
    is_short = f.peek(pool + _STARTED) + 1 < wanted
    with f.when(is_short), f.when(f.atomic("xchg", pool + _RECRUITING, 1).eq(0)):
        with f.loop() as go_on_if:
            number = f.peek(pool + _STARTED) + 1
            go_on_if(number < wanted)
            lock = f.call("PyThread_allocate_lock", POINTER)
            go_on_if(lock.ne(0))
            f.call("PyThread_acquire_lock", INT32, lock, f.int32(0))
            (_seat(f, number) + _LOCK).store(lock)
            # It gives a C long, of which Windows has only 32 bits.
            failed = f.call("PyThread_start_new_thread", INT32, _worker.address(f), number).eq(-1)
            with f.when(failed):
                f.call_void("PyThread_free_lock", lock)
            go_on_if(~failed)
            f.atomic("xchg", pool + _STARTED, number)
        f.atomic("xchg", pool + _RECRUITING, 0)
    f.give(wanted.min(f.peek(pool + _STARTED) + 1))


@subroutine(POINTER, gives=INT64)
def _member(f: Procedure, team: Register) -> None:
    """What each thread of another library's OpenMP team runs."""
    me = f.call((team + 8).load(POINTER), INT32).convert(INT64)
    with f.when(me < (f.symbol("pool") + _THREADS).load()), standard_floats(f):
        _work(f, me)
    f.give(0)


def _with_our_workers(f: Procedure, threads: Register) -> None:
    gate = f.symbol("pool") + _GATE
    f.atomic("or", gate, 1)
    with f.steps(1, threads) as number:
        seat = _seat(f, number)
        with f.when(f.atomic("xchg", seat + _MAIL, _CALLED).eq(_ASLEEP)):
            f.call_void("PyThread_release_lock", (seat + _LOCK).load(POINTER))
    _work(f, 0)
    f.atomic("and", gate, -2)
    spins = f.variable(0)
    with f.loop() as go_on_if:
        go_on_if(f.peek(gate).ne(0))
        spins.value += 1
        _pause(f)
        with f.when(spins.value > _SPINS):  # the worker may be waiting for this very core
            f.call(YIELD_THREAD, INT32)


@subroutine(POINTER, POINTER, POINTER, INT64, INT64, INT64, POINTER, gives=INT64)
def share(f: Procedure, *given: Register) -> None:
    """Run chunks `begin` to `end` on up to `most` threads, and return their status."""
    kernel, parameters, slots, begin, end, most, team = given
    pool, threads = f.symbol("pool"), most.min(end - begin)
    with f.when(threads > 1), f.when(f.atomic("xchg", pool + _BUSY, 1).eq(0)):
        launch = {_KERNEL: kernel, _PARAMETERS: parameters, _SLOTS: slots, _THREADS: threads}
        for field, value in launch.items():
            (pool + field).store(value)
        (pool + _STATUS).store(0)
        with f.steps(0, threads) as number:
            (_seat(f, number) + _NEXT).store(begin + (end - begin) * number // threads)
            (_seat(f, number) + _END).store(begin + (end - begin) * (number + 1) // threads)
        with f.when(team.eq(0)) as otherwise:
            _with_our_workers(f, threads)
            otherwise()
            # The whole team, as OpenMP would end the threads that a smaller one leaves out.
            f.call(team.load(POINTER), INT32, _member.address(f), team, f.int32(0), f.int32(0))
        status = f.peek(pool + _STATUS)
        f.atomic("xchg", pool + _BUSY, 0)
        f.give(status)
    with f.steps(begin, end) as chunk:
        status = f.call(kernel, INT32, parameters, slots, chunk, 0).convert(INT64)
        f.give_if(status.ne(0), status)
    f.give(0)

"""Runs the sweeps of a time loop together, a band at a time.

Note [Tiles]
A sweep over arrays that leave the cache is not run at once, if it cannot fail. It waits in a queue,
with its *footprints*: for each array, the bytes that its first turn touches, and how far those move
with each turn. The queue is flushed when it is full, and before anything else touches memory.

A flush goes round the sweeps in order. Each takes a band of turns, but stops short of any bytes
that an earlier sweep has yet to write, or to read before they are written. So every step follows
just behind the one before, in the cache, and each element is computed from the same values.
"""

from __future__ import annotations

from lanewise.core.dtypes import INT64
from lanewise.jit.builder import Procedure, subroutine
from lanewise.jit.values import POINTER, Register
from lanewise.jit.words import Word, Words
from lanewise.native.turns import POLL, Job, Run, Slot, launch, run_plainly

MOST_PARAMETERS, MOST_FOOTPRINTS = 128, 32
_MOST_SWEEPS = 96
_MOST_WORK = 1 << 30  # between two polls, for each thread
_BANDS = 3  # whose footprints would fill the cache
_QUEUED = 2000  # ticks


class Footprint(Words):
    low, high, slope, is_store = Word(), Word(), Word(), Word()


class _Queue(Words):
    """Its sweeps follow."""

    count, work = Word(), Word()
    lag = Word()  # the bytes by which its last sweep trails its first


class _Sweep(Words):
    """Its job follows, and then its footprints and its parameters."""

    slot = Word(POINTER)
    count, band, footprints = Word(), Word(), Word()

    @property
    def job(self) -> Job:
        return Job(self.tail)

    def footprint(self, number: Register | int) -> Footprint:
        return Footprint(self.job.tail + number * Footprint.nbytes)


_SWEEP_BYTES = _Sweep.nbytes + Job.nbytes + MOST_FOOTPRINTS * Footprint.nbytes + MOST_PARAMETERS * 8


def _sweep(queue: _Queue, number: Register) -> _Sweep:
    return _Sweep(queue.tail + number * _SWEEP_BYTES)


def _clear_of(f: Procedure, sweep: _Sweep, end: Register, earlier: _Sweep) -> Register:
    """How far it may go towards `end`."""
    limit = f.variable(end)
    with f.range(0, sweep.footprints) as i, f.range(0, earlier.footprints) as j:
        own, other = sweep.footprint(i), earlier.footprint(j)
        low = other.low + other.slope * earlier.job.begin
        high = other.high + other.slope * (earlier.count - 1)
        starts_before = own.low + own.slope * sweep.job.begin < high
        reaches = own.high + own.slope * (limit.value - 1) > low
        with f.when((own.is_store | other.is_store).ne(0) & starts_before & reaches):
            room = low - own.high
            limit.value = (
                (room < 0).select(f.value(0), room // own.slope.max(1) + 1).min(limit.value)
            )
    return limit.value


@subroutine(POINTER, gives=INT64)
def flush(f: Procedure, given: Register) -> None:
    run = Run(given)
    f.give_if(run.queue.eq(0), 0)
    queue, first = _Queue(run.queue), f.variable(0)
    with f.loop() as go_on_if:
        go_on_if(first.value < queue.count)
        with f.range(first.value, queue.count) as number:
            sweep = _sweep(queue, number)
            # One that has had to wait must be able to catch up.
            band = number.eq(first.value).select(sweep.band, sweep.band * 2)
            end = f.variable(sweep.count.min(sweep.job.begin + band))
            with f.range(first.value, number) as other:
                earlier = _sweep(queue, other)
                with f.when((earlier.job.begin < earlier.count) & (sweep.job.begin < end.value)):
                    end.value = _clear_of(f, sweep, end.value, earlier)
            with f.when(sweep.job.begin < end.value):
                slot, sweep.job.end = Slot(sweep.slot), end.value
                slot.threads = slot.threads.max(run_plainly(f, given, sweep.job.address))
                sweep.job.begin = end.value
        leader = _sweep(queue, first.value)
        first.value += leader.job.begin.eq(leader.count).convert(INT64)
    f.call_void("PyMem_RawFree", queue.address)
    run.queue = 0
    f.give(0)


@subroutine(POINTER, POINTER, POINTER, POINTER, INT64, INT64, gives=INT64)
def enqueue(f: Procedure, *given: Register) -> None:
    """As `launch`, for a job that needs no memory and cannot fail."""
    own, given_run, given_job, footprints, count, cache = given
    slot, run, job = Slot(own), Run(given_run), Job(given_job)
    pace, reach = f.variable(0), f.variable(0)
    with f.range(0, count) as number:
        each = Footprint(footprints + number * Footprint.nbytes)
        pace.value += each.slope
        reach.value += (each.slope > 0).select(each.high - each.low, 0)
    is_short = job.end < f.value(_MOST_WORK * 4) // job.weight
    is_wanted = run.queue.ne(0) | (pace.value * job.end >= cache)
    with f.when(is_short & is_wanted & run.queue.eq(0)):
        f.give_if(run.threads.eq(0), POLL)
        run.queue = f.call(
            "PyMem_RawCalloc", POINTER, 1, _Queue.nbytes + _MOST_SWEEPS * _SWEEP_BYTES
        )
    with f.when(~is_short | run.queue.eq(0)):
        flush(f, given_run)
        f.give(launch(f, own, given_run, given_job))
    queue = _Queue(run.queue)
    sweep = _sweep(queue, queue.count)
    sweep.slot, sweep.count, sweep.footprints = own, job.end, count
    sweep.band = (cache // _BANDS // pace.value.max(1)).max(run.threads * job.granule)
    f.copy_words(sweep.job.address, given_job, f.value(Job.nbytes // 8))
    f.copy_words(sweep.footprint(0).address, footprints, count * (Footprint.nbytes // 8))
    sweep.job.parameters = sweep.footprint(MOST_FOOTPRINTS).address
    f.copy_words(sweep.job.parameters, job.parameters, slot.words)
    slot.is_tiled = 1
    queue.count += 1
    queue.work += job.end * job.weight
    queue.lag += reach.value // 2
    run.spent = _QUEUED
    is_long = queue.work > run.threads * _MOST_WORK
    with f.when(queue.count.eq(_MOST_SWEEPS) | is_long | (queue.lag > cache // 2)):
        run.spent = queue.work
        flush(f, given_run)
    f.give(job.end)

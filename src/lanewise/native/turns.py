"""Runs a loop's independent turns, on one thread or on many.

Note [Speculation]
A kernel may hold checks that could not be hoisted, or loops that may never end. It then logs what
each store overwrites, under the number of the turn. Threads take their chunks in order, so when a
turn fails, all before it have run or are running. The stores of that turn and of all later ones are
undone, and the checked loop takes it again, and meets what Python would.
"""

from __future__ import annotations

from lanewise.core.dtypes import INT32, INT64, UINT8
from lanewise.jit.builder import Procedure, subroutine
from lanewise.jit.values import POINTER, Register
from lanewise.jit.words import Word, Words
from lanewise.native.pool import APART, has_standard_floats, recruit, share

#: A kernel gives the number of turns that it has taken, or this, to be called again after a poll.
POLL = -1
NEVER = 1 << 62

# Work is counted in simple instructions, of which a core takes about eight in a nanosecond.
LONGEST = 1 << 27  # for one chunk, as no signal is handled meanwhile
PER_THREAD = 1 << 16  # the least that is worth waking one for
_CHUNK, ROUND = 1 << 17, 1 << 24
_FAILURE, TRUST = 3000, 1 << 24
_SCALAR_ROUNDS = 32

MOST_TERMS = 1 << 15  # turns in a round, for a loop that has reductions
_LOG_BYTES = 1 << 20


class Slot(Words):
    """What a loop keeps from call to call. The parameters of its largest request follow."""

    kernel = Word(POINTER)
    fewest = Word()  # turns that are worth calling it for
    words = Word()  # of parameters, the first of which counts the turns
    has_asked = Word()  # for another kernel
    is_eager = Word()  # so it polls to be compiled at once
    measured = Word()  # the work of a turn, where only running it can tell
    trust = Word()  # which failures use up
    scalar_rounds = Word()  # that are left, since too few lanes were active
    threads = Word()  # the most that it has run on
    is_tiled = Word()


class Run(Words):
    """What one call of a loop's function keeps."""

    threads = Word()  # or 0 until a poll has asked
    spent = Word()  # the ticks for the last kernel's turns
    rest = Word()  # the ticks for which the checked loop should now turn, if a kernel knows
    queue = Word(POINTER)  # see Note [Tiles]

    def flush_if(self, f: Procedure, is_wanted: Register | int = 1) -> None:
        """With no call while the queue is empty."""
        with f.when(self.queue.ne(0) & is_wanted, rarely=True):
            f.call("flush", INT64, self.address)


class Job(Words):
    #: From the parameters, the first turn, the end and a worker: whether a turn failed.
    body = Word(POINTER)
    parameters = Word(POINTER)
    begin, end = Word(), Word()
    weight = Word()  # the work of a turn
    granule = Word()  # turns that are best kept together
    fewest_threads = Word()  # with which it gains on the checked loop
    is_speculative = Word()
    scratch = Word()  # bytes for each thread
    reductions = Word()
    fold = Word(POINTER)  # from the parameters, the turns and the terms
    chunk, next, has_stopped = Word(), Word(), Word()


class Worker(Words):
    scratch, terms = Word(POINTER), Word(POINTER)
    log, top, limit = Word(POINTER), Word(POINTER), Word(POINTER)
    failed = Word()  # the turn
    spent, saved = Word(), Word()  # its work, and what its lanes have spared it
    avoids_lanes = Word()


class Entry(Words):
    """It follows the bytes that a store has overwritten, padded to a whole word."""

    target = Word(POINTER)
    size = Word()
    turn = Word()


@subroutine(POINTER, POINTER, POINTER, gives=INT64)
def ask(f: Procedure, own: Register, _run: Register, parameters: Register) -> None:
    """It stands for a kernel that is yet to be compiled, or that does not suit these parameters."""
    slot = Slot(own)
    with f.when(slot.has_asked.eq(0) | (slot.tail.load() <= parameters.load())):
        f.copy_words(slot.tail, parameters, slot.words)
    slot.has_asked = 1
    f.give(slot.is_eager.ne(0).select(f.value(POLL), 0))


@subroutine(POINTER, POINTER, INT64, INT64, gives=INT32)
def _sure(f: Procedure, given: Register, workers: Register, chunk: Register, me: Register) -> None:
    job = Job(given)
    begin = job.begin + chunk * job.chunk
    f.call(
        job.body,
        INT64,
        job.parameters,
        begin,
        job.end.min(begin + job.chunk),
        workers + me * APART,
    )
    f.give(0)


@subroutine(POINTER, POINTER, INT64, INT64, gives=INT32)
def _in_order(f: Procedure, given: Register, workers: Register, _: Register, me: Register) -> None:
    job, worker = Job(given), Worker(workers + me * APART)
    with f.loop() as go_on_if:
        go_on_if(f.peek(job.place_of("has_stopped")).eq(0))
        begin = f.atomic("add", job.place_of("next"), job.chunk)
        go_on_if(begin < job.end)
        end = job.end.min(begin + job.chunk)
        has_failed = f.call(job.body, INT64, job.parameters, begin, end, worker.address).ne(0)
        is_full = worker.log + _LOG_BYTES // 2 < worker.top
        with f.when(has_failed | is_full | (worker.spent > ROUND)):
            f.atomic("xchg", job.place_of("has_stopped"), 1)
    f.give(0)


def _undo(f: Procedure, worker: Worker, first: Register) -> None:
    with f.loop() as go_on_if:
        go_on_if(worker.log < worker.top)
        entry = Entry(worker.top + -Entry.nbytes)
        go_on_if(entry.turn >= first)
        worker.top = entry.address + -((entry.size + 7) & -8)
        with f.range(0, entry.size) as at:
            (entry.target + at).store((worker.top + at).load(UINT8))


def _threads_for(f: Procedure, run: Run, job: Job) -> Register:
    count, threads = job.end - job.begin, f.variable(1)
    wanted = run.threads.min(count * job.weight // PER_THREAD).min(count // job.granule)
    # Workers have the standard mode, and Python's floats follow this thread's.
    with f.when(wanted > 1), f.when(has_standard_floats(f)):
        threads.value = recruit(f, wanted)
    return threads.value


def _cut(job: Job, threads: Register) -> None:
    """Into chunks that are short enough to even the work out."""
    turns = (job.address.code.value(_CHUNK) // job.weight).min(
        (job.end - job.begin) // (threads * 4)
    )
    job.chunk = (turns // job.granule).max(1) * job.granule


def _share_out(f: Procedure, job: Job, workers: Register, threads: Register) -> None:
    chunks = (job.end - job.begin + job.chunk - 1) // job.chunk
    share(f, _sure.address(f), job.address, workers, 0, chunks, threads, f.value(0, POINTER))


@subroutine(POINTER, POINTER, gives=INT64)
def run_plainly(f: Procedure, given_run: Register, given: Register) -> None:
    """For turns that cannot fail, and that need no memory. Gives the number of threads."""
    job, nothing = Job(given), f.value(0, POINTER)
    threads = f.variable(1)
    with f.when((job.end - job.begin) * job.weight >= 2 * PER_THREAD):
        threads.value = _threads_for(f, Run(given_run), job)
    with f.when(threads.value > 1) as otherwise:
        _cut(job, threads.value)
        _share_out(f, job, nothing, threads.value)
        otherwise()
        f.call(job.body, INT64, job.parameters, job.begin, job.end, nothing)
    f.give(threads.value)


def _run_with_memory(f: Procedure, slot: Slot, run: Run, job: Job) -> Register:
    threads = _threads_for(f, run, job)
    with f.when((run.threads > 0) & (run.threads < job.fewest_threads)):
        slot.fewest = NEVER
    f.give_if(threads < job.fewest_threads, 0)
    log_bytes = job.is_speculative.ne(0).select(f.value(_LOG_BYTES), 0)
    each, terms = job.scratch + log_bytes + APART, job.reductions * (MOST_TERMS * 8)
    memory = f.call("PyMem_RawMalloc", POINTER, terms + threads * each)
    f.give_if(memory.eq(0), 0)
    workers = f.stack(threads * APART)
    with f.range(0, threads) as number:
        worker, own = Worker(workers + number * APART), memory + terms + number * each
        worker.log = worker.top = own
        worker.limit = worker.scratch = own + log_bytes
        worker.terms, worker.failed, worker.spent, worker.saved = memory, NEVER, 0, 0
        worker.avoids_lanes = slot.scalar_rounds
    _cut(job, threads)
    done = f.variable(job.end)
    with f.when(job.is_speculative.eq(0)) as otherwise:
        _share_out(f, job, workers, threads)
        otherwise()
        share(
            f, _in_order.address(f), job.address, workers, 0, threads, threads, f.value(0, POINTER)
        )
        done.value = _settled(f, slot, job, workers, threads)
    with f.when(job.reductions > 0):
        f.call(job.fold, INT64, job.parameters, done.value, memory)
    f.call_void("PyMem_RawFree", memory)
    slot.threads = slot.threads.max((done.value > 0).select(threads, 0))
    return done.value


def _settled(f: Procedure, slot: Slot, job: Job, workers: Register, threads: Register) -> Register:
    """Undoes the turns from the first that failed, and gives the number that stand."""
    failed, spent, saved = f.variable(NEVER), f.variable(0), f.variable(0)
    with f.range(0, threads) as number:
        worker = Worker(workers + number * APART)
        failed.value, spent.value = failed.value.min(worker.failed), spent.value + worker.spent
        saved.value += worker.saved
    slot.scalar_rounds = (saved.value < 0).select(
        f.value(_SCALAR_ROUNDS), (slot.scalar_rounds - 1).max(0)
    )
    done = failed.value.min(job.next).min(job.end)
    slot.measured = (spent.value // done.max(1)).min(LONGEST)
    weight = job.weight.max(slot.measured)
    slot.trust = (slot.trust + done * weight // 2).min(TRUST)
    with f.when(failed.value.ne(NEVER)):
        with f.range(0, threads) as number:
            _undo(f, Worker(workers + number * APART), done)
        slot.trust -= (job.granule + (threads - 1) * job.chunk) * weight + _FAILURE
        with f.when(slot.trust < 0):
            slot.fewest = NEVER
    return done


def ticks_for(work: Register) -> Register:
    """A little counts for more, as it would have in the checked loop. See Note [Credit]."""
    return (work * 16).min(work + (1 << 17))


@subroutine(POINTER, POINTER, POINTER, gives=INT64)
def launch(f: Procedure, own: Register, given_run: Register, given: Register) -> None:
    """Takes one round of turns, which ends in time for a poll, and gives their number."""
    slot, run, job = Slot(own), Run(given_run), Job(given)
    job.weight = (slot.measured > 0).select(slot.measured, job.weight)
    job.end = job.end.min((job.reductions > 0).select(f.value(MOST_TERMS), 1 << 31))
    with f.when(job.end * job.weight >= 2 * PER_THREAD):
        f.give_if(run.threads.eq(0), POLL)
        turns = (f.value(ROUND) // (job.weight * job.granule)).max(2) * job.granule * run.threads
        job.end = (job.end < turns + turns // 2).select(job.end, turns)
    done = f.variable(job.end)
    with f.when((job.is_speculative | job.scratch | job.reductions).eq(0)) as otherwise:
        slot.threads = slot.threads.max(run_plainly(f, run.address, job.address))
        otherwise()
        done.value = _run_with_memory(f, slot, run, job)
    run.spent = ticks_for(done.value * job.weight)
    f.give(done.value)

"""Finalisers, other threads, interrupts and other maps of the memory all see NumPy's order."""

import _thread
import gc
import mmap
import signal
import subprocess
import sys
import threading
import time
import types
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fusing import must_fuse

import lanewise as lw

N = 1 << 20


UNMAPPING = """
import ctypes, gc, mmap
from multiprocessing.shared_memory import SharedMemory
import numpy as np
import lanewise as lw

N = 1 << 20

def by_a_local(name):
    shm = SharedMemory(name)
    return np.ndarray(N, float, shm.buf) * 2

def in_a_cycle(name):
    shm = SharedMemory(name)
    shm.cycle = shm
    return np.ndarray(N, float, shm.buf) * 2

def frames(name):
    shm = SharedMemory(name)
    while True:
        yield np.ndarray(N, float, shm.buf)

def by_a_generator(name):
    for frame in frames(name):
        return frame * 2

def at(address):
    return np.ctypeslib.as_array((ctypes.c_double * N).from_address(address))

def by_a_map(name):
    memory = mmap.mmap(-1, 8 * N)
    return at(ctypes.addressof(ctypes.c_char.from_buffer(memory))) + 6

def by_an_array(name):
    owner = np.full(N, 3.0)
    return at(owner.ctypes.data) * 2

made = SharedMemory(create=True, size=8 * N)
np.ndarray(N, float, made.buf)[:] = 3
gc.set_threshold(50, 1, 1)
try:
    for plain in in_a_cycle, by_a_local, by_a_generator, by_a_map, by_an_array:
        function = lw.accelerate(plain)
        assert (function(made.name) == 6).all() and lw.explain(function, made.name).passes
finally:
    made.unlink()
"""


def test_memory_is_read_before_its_owner_frees_it():
    done = subprocess.run([sys.executable, "-c", UNMAPPING], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


class Owner:
    ended = 0

    def __init__(self, data):
        self.data = data

    def __del__(self):
        self.data[:] = 0
        Owner.ended += 1


def returned(x):
    owner = Owner(x)
    return owner.data * 2


def in_a_helper(x):
    return returned(x) + x


def rebound(x):
    owner = Owner(x)
    y = x * 2
    owner = x + 1
    return y + x + owner


def deleted(x):
    first = second = Owner(x)
    y = x * 2
    del first
    y += x
    del second
    return y + x


def in_containers(x):
    owners = {"all": [(Owner(x),)]}
    x += 1
    y = x * 2
    owners = None
    return y, owners


def in_an_attribute(x):
    box = types.SimpleNamespace(owner=Owner(x))
    y = x * 2
    box.owner = None
    return y + x


def in_an_item(x):
    owners = [Owner(x)]
    y = x * 2
    owners[0] = None
    return y + x


def in_a_loop(x):
    total = x * 0
    for _ in [Owner(x), None]:
        total += x
    return total + x


def by_a_callback(x):
    token = np.ones(1)
    weakref.finalize(token, x.fill, 5)
    y = x * 2
    del token
    return y + x


def paired(x):
    return Owner(x), x * 2


def as_a_temporary(x):
    return paired(x)[1] + x


def lending(x):
    try:
        yield x
    finally:
        x[:] = 0


def after_a_break(x):
    for _, lent in enumerate(lending(x)):
        y = lent * 2
        break
    return y + x


def after_an_exception(x):
    try:
        for lent in lending(x):
            y = lent * 2
            1 / 0  # noqa: B018
    except ZeroDivisionError:
        return y


def of_an_operand(x):
    view = x[:]
    weakref.finalize(view, x.fill, 0)
    y = view * 2
    del view
    x += 1
    return y


def counted(x):
    owner, before = Owner(x), Owner.ended
    y = x * 2
    del owner
    return y, Owner.ended - before


@pytest.mark.parametrize(
    "function",
    [
        *(returned, in_a_helper, rebound, deleted, in_containers, in_an_attribute, in_an_item),
        *(in_a_loop, by_a_callback, as_a_temporary, counted),
        *(after_a_break, after_an_exception, of_an_operand),
    ],
)
def test_a_finaliser_runs_at_its_turn(function, fuses):
    ours, theirs = np.ones(N), np.ones(N)
    np.testing.assert_equal([lw.accelerate(function)(ours), ours], [function(theirs), theirs])


def test_a_finaliser_that_does_not_run_costs_no_pass():
    def scaled(owner):
        twice = owner.data * 2
        return twice + 1

    assert lw.explain(lw.accelerate(lambda x: scaled(x) * 3), Owner(np.ones(N))).passes == 1


def test_a_failed_step_leaves_no_variable_alive():
    def failing(x):
        owner = Owner(x)
        return owner.data + np.ones(N + 7)

    x = np.ones(N)
    gc.disable()
    try:
        with pytest.raises(ValueError, match="broadcast"):
            lw.accelerate(failing)(x)
        assert not x.any()
    finally:
        gc.enable()


def written_then_read(a, b):
    a += 1
    return b.sum()


def read_then_written(a, b):
    twice = b[::-1] * 2
    a[:] = twice + 1
    return twice


def written_twice(a, b):
    a += 1
    b *= 3
    a -= 2


def written_by_numpy(a, b):
    twice = b * 2
    a[:5] = -1
    return twice


@pytest.mark.parametrize(
    "function", [written_then_read, read_then_written, written_twice, written_by_numpy]
)
def test_memory_that_is_mapped_twice(function, tmp_path, fuses):
    def outcome(run, path):
        np.arange(N, dtype=float).tofile(path)
        with open(path, "r+b") as file:
            a, b = (np.frombuffer(mmap.mmap(file.fileno(), 0)) for _ in range(2))
        return run(a, b), a

    ours = outcome(lw.accelerate(function), tmp_path / "ours")
    np.testing.assert_equal(ours, outcome(function, tmp_path / "theirs"))


def test_reads_of_shared_memory_keep_their_order(fuses):
    """A trace function stands for a process that writes once the version has been checked."""
    data, version = (np.frombuffer(mmap.mmap(-1, 8 * n)) for n in (N, 1))

    def snapshot():
        frame = data.copy()
        is_whole = version[0] == 0
        return frame, is_whole

    def write(frame, *_):
        if frame.f_code.co_name != "snapshot":
            return None
        if frame.f_lineno == snapshot.__code__.co_firstlineno + 3:
            data[:] = 1
        return write

    frame, is_whole = traced(write, lw.accelerate(snapshot))
    assert is_whole and data.all() and not frame.any()


def traced(trace, function, *args):
    before = sys.gettrace()
    sys.settrace(trace)
    try:
        return function(*args)
    finally:
        sys.settrace(before)


def by_an_attribute(x, board):
    x += 1
    board.done = True
    return x


def by_an_item(x, board):
    x += 1
    board.items["done"] = True
    return x


def by_appending(x, board):
    x += 1
    board.log.append(True)
    return x


def by_an_element(x, board):
    x += 1
    board.flags[0] = 1
    return x


@pytest.mark.parametrize("function", [by_an_attribute, by_an_item, by_appending, by_an_element])
def test_work_is_done_before_another_thread_could_hear_of_it(function, fuses):
    """A trace function stands for a thread that looks before every line."""
    x, seen = np.zeros(N), set()
    board = types.SimpleNamespace(done=False, items={}, log=[], flags=np.zeros(1))

    def look(frame, *_):
        if board.done or board.items or board.log or board.flags[0]:
            seen.add(x[-1])
        return look if frame.f_code.co_name == function.__name__ else None

    traced(look, lw.accelerate(function), x, board)
    assert seen == {1}


def test_updating_attributes_and_items_in_place_is_still_one_pass():
    def decayed(state):
        state.first *= 0.5
        state.others["second"] += state.first
        state.layers[0] -= state.first

    state = types.SimpleNamespace(
        first=np.ones(N), others={"second": np.ones(N)}, layers=[np.ones(N)]
    )
    assert lw.explain(lw.accelerate(decayed), state).passes == 1


def test_threads_leave_the_warning_filters_alone(fuses):
    """Even a brief change would reach the other threads, and could outlast the call."""
    x, filters, changes = np.arange(N, dtype=float), warnings.filters, set()
    before, percentile = list(filters), lw.accelerate(lambda x, q: np.percentile(x, q))

    def look(*_):
        changes.add(warnings.filters is not filters or filters != before)

    shares = np.linspace(1, 99, 40).tolist()
    with ThreadPoolExecutor(4, initializer=sys.setprofile, initargs=(look,)) as pool:
        found = list(pool.map(percentile, [x] * len(shares), shares))
    np.testing.assert_allclose(found, np.percentile(x, shares))
    assert changes == {False}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.skipif(sys.version_info[:2] == (3, 13), reason="its interrupts may escape a `try`")
def test_an_interrupt_loses_no_write_and_repeats_none():
    @lw.accelerate
    def advance(x, started):
        y, turns = x + 0, 0
        try:
            started()
            for _ in range(2000):  # Python drops an interrupt that lands in a finaliser
                x += 1
                y = y + 1
                turns += 1
                x[0]  # which makes the writes, once in each turn
        except KeyboardInterrupt:
            return y, turns
        return y, turns

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets interrupts")
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for trial in range(25):
            x = np.zeros(N)

            def strike(delay=0.002 + trial * 0.0013):
                time.sleep(delay)
                _thread.interrupt_main()

            with must_fuse():
                y, turns = advance(x, lambda: _thread.start_new_thread(strike, ()))
            assert x.min() == x.max() and y.min() == y.max()
            assert turns <= y[0] <= x[0] <= turns + 1
    finally:
        signal.signal(signal.SIGINT, handler)

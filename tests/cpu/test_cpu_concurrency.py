"""Threads, forks, signals and exit. Each runs in a fresh interpreter."""

import sys
from pathlib import Path

import numpy as np
import pytest
from cpu_support import python

import lanewise as lw
from lanewise.core.operating_system import available_cpus

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_eight_threads_call_at_once_from_cold_while_the_thread_count_changes(tmp_path):
    source = """
        import itertools, threading
        from concurrent.futures import ThreadPoolExecutor
        start = threading.Barrier(8)

        def work(seed):
            x = np.random.default_rng(seed).integers(0, 99, (700 + seed, 300), np.int32)
            index = x[:, 0].astype(np.int64)
            start.wait()
            for turn in range(60):
                lw.set_num_threads(1 + (seed + turn) % 5)
                assert np.array_equal(lw.sum(x, turn % 2), x.sum(turn % 2))
                assert np.array_equal(lw.flip(x, 1), x[:, ::-1])
                assert np.array_equal(lw.less(x, turn), x < turn)
                assert np.array_equal(lw.bincount(index, size=99), np.bincount(index, minlength=99))
            return 1

        print(sum(ThreadPoolExecutor(8).map(work, range(8))))
    """
    assert python(source, LANEWISE_CACHE_DIR=tmp_path) == "8"


def test_a_child_forked_during_and_after_threaded_work_gets_the_same_answer():
    source = """
        import os, threading
        x = np.random.default_rng(0).random(1 << 21)
        answer, kept, stop = lw.sum(x), lw.flip(x), threading.Event()

        def keep_busy():
            length = 1 << 20
            while not stop.is_set():
                lw.sum(x), lw.max(x[:length])
                length += 1

        def child_agrees():
            if not (child := os.fork()):
                same = lw.sum(x) == answer and lw.min(x) == x.min()
                kept[:] = 0
                os._exit(0 if same else 1)
            return os.waitpid(child, 0)[1] == 0

        after = child_agrees()
        busy = threading.Thread(target=keep_busy)
        busy.start()
        during = [child_agrees() for _ in range(15)]
        stop.set()
        print(after, all(during), np.array_equal(kept, x[::-1]))
    """
    assert python(source, LANEWISE_NUM_THREADS=3) == "True True True"


@on_linux
def test_threads_start_when_needed_sleep_when_idle_and_return_after_a_fork():
    source = """
        import os, time
        from lanewise.core.locks import run_with
        from lanewise.system.thread_count import ALONE
        from concurrent.futures import ThreadPoolExecutor
        tasks = lambda: set(os.listdir("/proc/self/task"))
        state = lambda task: open(f"/proc/self/task/{task}/stat").read().rpartition(") ")[2][0]

        def count():
            before, x = tasks(), np.ones(1 << 22)
            lw.sum(x[:99])
            run_with(ALONE, True, lw.sum, x)
            print(len(tasks() - before))
            lw.sum(x)
            workers = tasks() - before
            while {state(task) for task in workers} != {"S"}:
                time.sleep(0.01)
            print(len(workers), flush=True)
            if not (child := os.fork()):
                lw.sum(x)
                os._exit(len(tasks()))
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

        # The main thread hands compiling to a helper thread, which may linger and be counted.
        ThreadPoolExecutor(1).submit(count).result()
    """
    assert python(source, LANEWISE_NUM_THREADS=3).split() == ["0", "2", "3"]


def test_the_interpreter_exits_cleanly_with_work_in_flight():
    source = """
        import threading
        started = threading.Semaphore(0)

        def forever(x):
            while True:
                lw.sum(x)
                started.release()

        for length in (1 << 14, 1 << 20, 1 << 28):
            x = np.broadcast_to(np.ones(1 << 10), (length >> 10, 1 << 10))
            threading.Thread(target=forever, args=(x,), daemon=True).start()
        for _ in range(500):
            started.acquire()
        print("bye")
    """
    assert python(source, LANEWISE_NUM_THREADS=3) == "bye"


def test_ctrl_c_stops_calls_that_would_take_hours_and_the_next_call_works():
    source = """
        import os, signal, threading
        huge = lambda row, rows: np.broadcast_to(row, (rows, *np.shape(row)))
        for call in (
            lambda n: lw.sum(huge(np.float32(1), n)),
            lambda n: lw.var(huge(np.ones(100), n >> 6), 0),
            lambda n: lw.any(huge(np.zeros(4096, bool), n >> 10)),
            lambda n: lw.bincount(huge(np.int32(1), n >> 4), size=4),
            lambda n: lw.scatter(np.ones(4), huge(np.int64(1), n >> 4), huge(1.0, n >> 4)),
        ):
            call(1 << 26)
            threading.Timer(0.7, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                call(1 << 44)
            except KeyboardInterrupt:
                print(lw.sum(np.ones(1 << 20, np.int32)))
    """
    assert python(source).split() == [str(1 << 20)] * 5


def test_ctrl_c_is_not_lost_in_the_finaliser_of_a_result_or_a_plan():
    source = """
        import _thread, operator, time
        from lanewise.ir.expr import const
        from lanewise.core.dtypes import INT64

        for make in (lambda: lw.add(np.ones(1 << 20), 1), lambda: const(123456789, INT64)):
            held = [make()]
            try:
                # No Python code runs between the two, so the interrupt meets the finaliser first.
                list(map(operator.call, [_thread.interrupt_main, held.clear]))
                for _ in range(1000):
                    time.sleep(0.01)
                print("lost")
            except KeyboardInterrupt:
                print("interrupted")
    """
    assert python(source).split() == ["interrupted"] * 2


@on_linux
def test_affinity_sets_the_thread_count():
    source = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(lw.get_num_threads())
    """
    assert python(source, LANEWISE_NUM_THREADS="", OMP_NUM_THREADS="") == "1"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/a", {"a/cpu.max": "max 100000"}, 64),
        (
            "3:cpu,cpuacct:/a",
            {"cpu/a/cpu.cfs_quota_us": "50000", "cpu/a/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("3:cpu:/a", {"cpu/a/cpu.cfs_quota_us": "-1", "cpu/a/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_cgroup_quotas_are_honoured(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    listed = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{k}": v for k, v in files.items()}
    for name, text in listed.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_cpus(tmp_path) == expected


@pytest.mark.parametrize("name", ["LANEWISE_NUM_THREADS", "OMP_NUM_THREADS", "LANEWISE_CPU"])
def test_a_bad_setting_is_named(name):
    source = """
        try:
            lw.sum(np.ones(3))
        except lw.InvalidArgumentError as error:
            print(error)
    """
    assert f"{name} is 'many'" in python(source, **{"LANEWISE_NUM_THREADS": "", name: "many"})


@pytest.mark.parametrize("count", [0, -1, 1.5, "2"])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(lw.Error, match="set_num_threads"):
        lw.set_num_threads(count)
    assert lw.sum(np.ones(1 << 20)) == 1 << 20


def test_interrupts_of_cold_calls_leave_a_second_thread_able_to_compile(tmp_path, soak):
    folder, count = Path(__file__).parents[1] / "platforms", 1000 if soak else 250
    source = f"import probe; print(probe.interrupts({count}))"
    assert python(source, PYTHONPATH=folder, LANEWISE_CACHE_DIR=tmp_path) == str(count)


@pytest.mark.parametrize("delay", [0.005, 0.03, 0.1, 0.2])
def test_an_interrupt_of_the_very_first_call(delay, tmp_path):
    source = f"""
        import _thread, threading, time
        from concurrent.futures import ThreadPoolExecutor
        try:
            threading.Timer({delay}, _thread.interrupt_main).start()
            lw.sum(np.ones(3))
            while True:
                time.sleep(0.01)
        except KeyboardInterrupt:
            print(ThreadPoolExecutor().submit(lw.max, np.arange(3)).result(), lw.sum(np.ones(3)))
    """
    assert python(source, LANEWISE_CACHE_DIR=tmp_path) == "2 3.0"

"""What runs on each platform, with nothing but lanewise and its dependencies. It prints JSON."""

import _thread
import hashlib
import json
import os
import random
import signal
import sys
import sysconfig
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np

import lanewise as lw
from lanewise import testing
from lanewise.native.function import forget_plans
from lanewise.system import disk_cache


def numbers(count, dtype):
    """From integer arithmetic alone, so that every NumPy makes the same ones."""
    mixed = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    whole = (mixed >> np.uint64(11)).astype(np.int64) - (1 << 52)
    if np.dtype(dtype).kind == "i":
        return whole.astype(dtype)
    return lw.cast(whole * 2.0**-50, dtype)


@lw.fuse
def standardised(x, epsilon):
    """Numbers go to our ops, as NumPy's releases differ on one beside bfloat16."""
    spread = lw.sqrt(lw.add(lw.var(x, -1, keepdim=True), epsilon))
    return (x - lw.mean(x, -1, keepdim=True)) / spread


@lw.fuse
def several_functions(x):
    wave = lw.sin(lw.exp(lw.multiply(x, 20)))
    return wave + lw.log(abs(x)) + lw.remainder(lw.pow(abs(x), x), 0.3)


def results_in(dtype):
    x = numbers(1201 * 331, dtype).reshape(1201, 331)
    flat, labels = x.reshape(-1), np.abs(numbers(x.size, "int32")) % 97
    yield "sum", lw.sum(x)
    yield "column means", lw.mean(x, 0)
    yield "strided row sums", lw.sum(x[::-1, ::2], 1)
    yield "std", lw.std(x.T, 1)
    yield "product", lw.prod(x[:, :9], 1)
    yield "argmax", lw.argmax(x, 0)
    yield "quotient", lw.divide(x, x[::-1])
    yield "halves", lw.cast(x, "float16")
    yield "transpose", lw.transpose(x)
    yield "group variances", lw.segment_reduce(flat, labels, 97, "var")
    yield "index_add", lw.index_add(x[:97], labels[:1201], x)
    yield "fused", standardised(x, 1e-5)
    if dtype.name in ("float32", "float64"):
        yield "functions", several_functions(x[:99])
        yield "softmax", lw.softmax(x)


def bits():
    digests = {}
    for dtype in map(np.dtype, ("int32", "float16", ml_dtypes.bfloat16, "float32", "float64")):
        for name, result in results_in(dtype):
            digest = hashlib.sha256(np.asarray(result).tobytes())
            digests[f"{name} of {dtype}"] = digest.hexdigest()
    assert disk_cache.entries(), "nothing reached the disk cache"
    return digests


def kit():
    report = testing.check(quick=True)
    assert report.ok, report
    assert {"int64", "uint64", "float64"} <= {dtype for _, dtype in report.cells}
    return report.cases


def concurrency(seconds=4):
    """Threads share every cache and the pool, while others empty them and change an argument."""
    x = numbers(900 * 300, "int32").reshape(900, 300) >> 8
    axes, scale = [0], lw.fuse(lambda x, by: lw.sum(x * by, 1))

    def compute(draw):
        part = x[: draw.randrange(1, 900)] if draw.random() < 0.1 else x[: draw.randrange(2, 40)]
        assert lw.sum(part) == part.sum(dtype=np.int64)
        assert np.array_equal(lw.max(part, [1]), part.max(1))
        assert np.array_equal(scale(part, 3), (part * 3).sum(1, np.int64))

    def read_a_changing_list(_draw):
        try:
            assert lw.min(x[:4, :4], axes).shape in ((4,), (4, 4))
        except lw.InvalidArgumentError as error:
            assert "changed while" in str(error)

    def disturb(draw):
        axes.clear()
        axes.append(0)
        lw.set_num_threads(draw.randrange(1, 6))
        assert lw.explain(lw.sum, x).op == "sum"
        if draw.random() < 0.02:
            forget_plans()

    def repeat(step):
        draw, calls = random.Random(threading.get_ident()), 0
        step(draw)
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            step(draw)
            calls += 1
        return calls

    steps = compute, compute, compute, read_a_changing_list, disturb
    with ThreadPoolExecutor(len(steps)) as pool:
        return sum(pool.map(repeat, steps))


def interrupts(count=100):
    """Ctrl-C at a random moment of a cold call, after which a second thread must compile."""
    draw, dtypes = random.Random(0), ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "f4", "f8"]

    def cold_call(number):
        """Each number spells another chain of ops, and so another kernel."""

        def chain(x):
            for digit in f"{number:b}":
                x = lw.maximum(x, 2) if digit == "1" else x + 1
            return x

        x = np.arange(5).astype(dtypes[number % len(dtypes)])
        assert lw.fuse(chain)(x).tolist() == chain(x).tolist()
        assert lw.explain(lw.add, x, x, out=x).passes == 1

    def compile_elsewhere(number):
        done = threading.Event()
        threading.Thread(target=lambda: (cold_call(number), done.set()), daemon=True).start()
        if not done.wait(120):
            print("a second thread hangs or fails", file=sys.stderr, flush=True)
            os._exit(1)

    def strike(delay, struck):
        time.sleep(delay)
        _thread.interrupt_main()
        struck.release()

    fresh, landed, span = iter(range(2, 1 << 30)), 0, 0.3
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts deaf to it
    sys.setswitchinterval(1e-5)  # so that the timer strikes at once
    sys.unraisablehook = lambda _: None  # Python drops an interrupt that lands in a finaliser
    while landed < count:
        finished, struck = False, threading.Lock()
        struck.acquire()
        try:
            _thread.start_new_thread(strike, (draw.random() ** 2 * span, struck))
            forget_plans()
            cold_call(next(fresh))
            finished = True
            struck.acquire()  # not a loop: on Python 3.13 an interrupt there can escape the `try`
            time.sleep(0.001)
        except KeyboardInterrupt:
            landed += not finished
        start = time.monotonic()
        compile_elsewhere(next(fresh))
        span = time.monotonic() - start
    return landed


def accelerated():
    """A sample of the acceleration tests, for a platform on which all of them would be slow."""
    sys.path.append(os.path.join(os.path.dirname(__file__), os.pardir, "acceleration"))
    import random_loops
    import random_nests
    from plain_python import WORK, runs_rewritten
    from random_programs import differences

    assert all(map(runs_rewritten, WORK.values()))
    assert list(differences(range(25))) == []
    assert random_loops.differences(range(8)) == []
    assert random_nests.differences([4, 6, 11, 15], tally := Counter()) == []
    assert tally["vectors"] and tally["threads"] and tally["tiles"]


def description():
    gil = "" if getattr(sys, "_is_gil_enabled", lambda: True)() else " without the GIL"
    return (
        f"{sysconfig.get_platform()}, Python {sys.version.split()[0]}{gil}, NumPy {np.__version__}"
    )


if __name__ == "__main__":
    found = {name: globals()[name]() for name in sys.argv[1:]}
    print(json.dumps(found | {"description": description()}))

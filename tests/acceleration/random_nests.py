"""Random loops over arrays, with and without dependences: `python random_nests.py FIRST COUNT`.

Each program is called with many arguments, which may share memory, on 1, 2, 3 and 8 threads. Its
results, its writes and its exception must be the plain function's. It needs no pytest.
"""

import contextlib
import random
import sys
import traceback
import warnings
from collections import Counter
from unittest import mock

import numpy as np
from fusing import Kernels

import lanewise as lw
from lanewise.acceleration import loop_compilation, loop_sites
from lanewise.acceleration.loops import maps
from lanewise.acceleration.turns import offers, plans

HEAD = """\
import math
import numpy as np

def clamp(at, length):
    return min(max(at, 0), length - 1)

def first_above(x, limit, most):
    for at in range(most):
        if x[at] > limit:
            return at
    return -1

def program(a, b, c, k, g, h, n, m, d, s):
    total, count, best, last = 0.0, 0, s, 0
    found, items, whole = [0], [x * 0.5 for x in range(50)], k.tolist()
"""
CALLS, SIZE = 16, 64


class Writer:
    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), []
        self.counters, self.names = [], []
        self.risk = self.random.choice([0, 0, 0.05, 0.15])  # of a dependence, or of an exception
        self.vector, self.matrix = self.random.choice("ac"), self.random.choice(["g", "g", "g.T"])

    def one_of(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def is_risky(self):
        return self.random.random() < self.risk

    def emit(self, depth, text):
        self.lines.append("    " * depth + text)

    def counter(self):
        return self.one_of(*self.counters)

    def index(self):
        at, shift = self.counter(), self.one_of(1, 1, 2, 3, 7, 8, 9, 16, 17, "d")
        return self.one_of(
            *[at] * 4,
            f"{at} + {shift}",
            f"{at} - {shift}",
            f"({at} + {shift}) % n",
            f"clamp({at} - {shift}, m)",
            f"n - {at}",
            f"{at} // 2",
            f"k[{at}]",
            f"k[{at}] & 7",
            f"({at} + {self.counter()}) % 5",
            "d",
            "-1",
        )

    def target(self):
        """It mostly belongs to the turn of the outermost loop."""
        own, inner = self.counters[0], self.counters[-1]
        if self.is_risky():
            return self.one_of(
                f"{self.one_of(*'abc')}[{self.index()}]",
                f"{self.one_of('g', 'h')}[{self.index()}, {self.index()}]",
                f"{self.vector}[{own} + d]",
                f"{self.vector}[2 * {own} + {self.one_of(0, 1, 2)}]",
                f"{self.vector}[{own} * 3 + {inner}]",
            )
        column = self.one_of(inner, inner, self.index) if inner != own else self.one_of(0, "k[i]")
        return self.one_of(f"{self.vector}[{own}]", *[f"{self.matrix}[{own}, {column}]"] * 2)

    def element(self):
        return self.one_of(
            *[lambda: f"b[{self.index()}]"] * 3,
            lambda: f"h[{self.index()}, {self.index()}]",
            lambda: f"h[{self.counters[0]}, {self.counters[-1]}]",
            self.target,
        )

    def number(self, depth=2):
        if not depth or self.random.random() < 0.15:
            return self.one_of(self.element, self.element, self.counter, "s", "0.5", *self.names)

        def part():
            return self.number(depth - 1)

        def positive():
            return part() if self.is_risky() else f"(abs({part()}) + 1)"

        return self.one_of(
            *[lambda: f"({part()} {self.one_of(*'+-*')} {part()})"] * 5,
            lambda: f"({self.one_of('', 'float')}({part()}) / float({positive()}))",
            lambda: f"math.{self.one_of('sqrt', 'log', 'cos')}({positive()})",
            lambda: f"np.{self.one_of('sqrt', 'abs', 'floor')}({self.element()})",
            lambda: f"({self.element()} ** 2)",
            lambda: f"({part()} if {self.test()} else {self.element()})",
            lambda: f"{self.one_of('min', 'max')}({self.element()}, {self.element()})",
            lambda: f"float({self.integer()})",
        )

    def integer(self):
        at = self.counter()
        return self.one_of(
            f"int(k[{at}])",
            f"{at} * {self.counter()} - d",
            f"int(b[{at}] * 3)",
            f"({at} - 5) {self.one_of('//', '%')} {'d' if self.is_risky() else 3}",
            f"int(k[{at}]) * {2**61 if self.is_risky() else 2**30}",
            f"({at} << 3) ^ d",
            f"first_above(b, h[{at}, 0], m)",
        )

    def test(self):
        return self.one_of(
            *[lambda: f"{self.element()} {self.one_of('<', '>', '!=')} {self.number(0)}"] * 2,
            lambda: f"b[{self.counter()}] > 1 {self.one_of('and', 'or')} k[{self.counter()}] < 20",
            lambda: f"0 <= {self.counter()} - 2 < m",
            lambda: f"{self.counter()} % 3 == 1",
            "d > 1",
        )

    def simple(self):
        own, row = self.counters[0], f"{self.matrix}[{self.counters[0]}"
        name = self.one_of(*self.names) if self.names else self.target()
        return self.one_of(
            *[lambda: f"{self.target()} {self.one_of('', '+')}= {self.number()}"] * 10,
            *[lambda: f"{name} {self.one_of('', '+', '-')}= {self.number()}"] * 4,
            lambda: self.one_of(
                f"total {self.one_of(*'+-')}= {self.number()}",
                f"count += {self.integer()}",
                "count += 1",
                f"count -= k[{self.counter()}]",
                f"best = {self.one_of('min', 'max')}(best, {self.element()})",
                f"last = {self.integer()}",
                f"{self.target()} = {self.one_of('total', 'count', 'last')}",
            ),
            lambda: self.one_of(
                f"{row}, :m] += h[{self.index()}, 1:m + 1] * {self.number(0)}",
                f"{row}, {own}:n] = b[{own}:n] - {self.matrix}[{self.one_of(own, 'd')}, {own}:n]",
                f"{self.target()} = (h[{own}, :9] * 2)[{self.counter()} % 9]",
                f"{self.target()} = (k[{own}:{own} + m] * k[:m]).sum()",
            ),
        )

    def block(self, depth, may_leave=False):
        names = len(self.names)
        for _ in range(self.random.randint(1, 3)):
            choice = self.random.random()
            if choice < 0.15:
                name = f"x{len(self.lines)}"
                self.emit(depth, f"{name} = {self.one_of('0', '0.0', self.element, self.number)}")
                self.names.append(name)
                self.loop(depth) if len(self.counters) < 3 else self.emit(depth, self.simple())
                self.emit(depth, f"{self.target()} = {name}")
            elif choice < 0.22 and len(self.counters) < 3:
                self.settling(depth)
            elif choice < 0.33 and len(self.counters) < 3:
                self.loop(depth)
            elif choice < 0.52 and depth < 6:
                self.emit(depth, f"if {self.test()}:")
                if self.random.random() < 0.3:
                    leaves = may_leave or self.is_risky()
                    self.emit(depth + 1, self.one_of("continue", *["break"] * leaves))
                    continue
                self.block(depth + 1, may_leave)
                if self.random.random() < 0.5:
                    self.emit(depth, "else:")
                    self.block(depth + 1, may_leave)
            else:
                self.emit(depth, self.simple())
        del self.names[names:]

    def settling(self, depth):
        """An inner loop with a variable that comes to keep one value."""
        name, at, own = f"w{len(self.lines)}", "ijl"[len(self.counters)], self.counters[0]
        is_flag = self.random.random() < 0.5
        self.emit(depth, f"{name} = {False if is_flag else 1}")
        self.emit(depth, f"for {at} in range(m):")
        if is_flag:
            self.emit(depth + 1, f"if h[{own}, {at}] > 4: {name} = True")
        self.emit(depth + 1, f"{self.matrix}[{own}, {at}] = b[{at}] * {name}")
        self.emit(depth + 1, "pass" if is_flag else f"{name} = 2")

    def loop(self, depth):
        name, is_inner = "ijl"[len(self.counters)], bool(self.counters)
        ranges = ["n", "n", "1, n - 1", "d, n", "n - 1, -1, -1", "0, n, 2", "2, n + 2, d + 4"]
        if is_inner:
            at = self.counter()
            ranges = ["m", "m", "m", "1, m", "3", at, f"{at} + 1, n", f"{at} - 1, {at} + 2"]
            ranges += [f"k[{at}] % 5", f"{at}, min({at} + 4, n)", "m, 0, -3"]
        if is_inner and self.random.random() < 0.25:
            self.emit(depth, f"{name} = 0")
            self.emit(depth, f"while {name} < m and b[{self.counter()}] * {name} < 6:")
            self.emit(depth + 1, f"{name} += 1")
        elif self.random.random() < 0.15:
            items = self.one_of("b[:n]", "reversed(b[:n])", "zip(b, h[1, :n])")
            item = f"y{name}, _" if "zip" in items else f"y{name}"
            self.emit(depth, f"for {name}, ({item}) in enumerate({items}):")
            self.emit(depth + 1, f"z{name} = y{name} + 1")
            self.names.append(f"z{name}")
        else:
            self.emit(depth, f"for {name} in range({self.one_of(*ranges)}):")
        self.counters.append(name)
        self.block(depth + 1, is_inner)
        self.counters.pop()
        self.names = [each for each in self.names if each != f"z{name}"]

    def search(self):
        """A loop whose turns mostly do nothing, or that reads lists."""
        self.counters.append("i")
        self.emit(2, f"for i in range({self.one_of('n', 'n + m', '1, n', 'n, d, -1')}):")
        tests = "i - found[-1] > d", "len(found) < m", "items[i] > b[i]", "whole[i - d] > 9"
        for _ in range(self.random.randint(1, 2)):
            rare = f"{self.element()} > {self.one_of(3, 4.5, 'b[i + 1] >= b[i - 1]')}"
            parts = self.random.sample([rare, self.test(), self.one_of(*tests)], 2)
            self.emit(3, f"if {self.one_of(' and ', ' and ', ' or ').join(parts)}:")
            acts = "break", "b[i + 2] = 9; found.append(i)", "last = i; found.append(k[i])"
            self.emit(4, self.one_of(*["found.append(i)"] * 3, *acts, "total += items[i] / s"))

    def sweeps(self):
        """A time loop of stencils, as slices or as nests."""
        self.emit(2, "for t in range(d + 6):")
        for _ in range(self.random.randint(1, 3)):
            target, source = self.one_of("gh", "gh", "hg", "gg", "ab", "ca", "aa")
            shifts = [self.random.choices(range(5), k=2) for _ in range(3)]
            form = self.one_of("slices", "slices", "nest", "edge")
            axes = range(2 if target in "gh" else 1)
            if form == "edge" and target in "gh":
                self.emit(
                    3, self.one_of("g[0] = g[1]", "g[:, 0] = g[:, m]", "h[n] = h[0]", "g[3, 3] = t")
                )
                continue

            def at(name, shift, form=form, axes=axes):
                key = "{0} + {1}" if form == "nest" else "{1}:{2}"
                keys = (key.format("ij"[x], shift[x], shift[x] - 5) for x in axes)
                return f"{name}[{', '.join(keys)}]"

            loops = ["for i in range(n):", "for j in range(m):"][
                : len(axes) if form == "nest" else 0
            ]
            for depth, text in enumerate(loops):
                self.emit(3 + depth, text)
            terms = " + ".join(at(source, each) for each in shifts)
            self.emit(
                3 + len(loops), f"{at(target, (2, 2))} {self.one_of('', '-')}= 0.25 * ({terms})"
            )
        self.emit(
            3, self.one_of("g, h = h, g", "pass", "h = g.copy()", "a, b = b, a", "g = g * 0.5 + h")
        )


def source_of(seed):
    writer = Writer(seed)
    writer.emit(1, "try:")
    {7: writer.sweeps, 3: writer.search}.get(seed % 8, lambda: writer.loop(2))()
    writer.emit(1, "finally:")
    writer.emit(2, f"note(total, count, best, last, found{', g, h' if seed % 8 == 7 else ''})")
    return HEAD + "\n".join(writer.lines)


def arguments_of(seed, call):
    """Types and layouts follow the seed, so that most calls share their compiled code."""
    fixed, rng = np.random.default_rng(seed), np.random.default_rng([seed, call])
    dtype = fixed.choice(["f8", "f8", "f8", "f4"])
    memory = (rng.integers(-3, 40, 4 * SIZE * SIZE) / 8).astype(dtype)
    if rng.random() < 0.2:
        memory[rng.integers(0, 8 * SIZE, 3)] = np.nan, np.inf, -0.0
    step, is_turned = fixed.choice([1, 1, 1, 2, -1]), fixed.random(2) < 0.2
    starts = np.array([0, 2, 4, 8, 10 + SIZE]) * SIZE
    if rng.random() < 0.3:
        moved, to = rng.choice(5, 2, replace=False)
        starts[moved] = starts[to] + rng.choice([0, 0, 1, 2, 7, 8, 16, SIZE - 1, SIZE, SIZE + 1])
    a, b, c = (memory[at : at + SIZE] for at in starts[:3])
    b = memory[starts[1] :][: SIZE * abs(step)][::step]
    g, h = (memory[at:][: SIZE * SIZE].reshape(SIZE, SIZE) for at in starts[3:])
    g, h = (x.T if turns else x for x, turns in zip((g, h), is_turned, strict=True))
    k = rng.integers(-3, 40, SIZE).astype(fixed.choice(["i8", "i8", "i4"]))
    if rng.random() < 0.1:
        k[rng.integers(SIZE)] = 99
    n, m = rng.choice([0, 1, 7, 8, 9, 17, 31, 32, 33, 40, 41]), rng.choice([0, 1, 3, 8, 9, 17, 20])
    if call == 0:
        n, m = 41, 19
    d = rng.choice([0, 1, 2, -1, 3, 8, 9, 20, 45 if rng.random() < 0.3 else 4])
    return memory, [a, b, c, k, g, h, int(n), int(m), int(d), memory[3]]


def bits_of(value):
    """LLVM may take the sign of a NaN from either operand."""
    if isinstance(value, np.ndarray):
        return np.where(value != value, np.nan, value).tobytes()
    return type(value), repr(value)


def outcome(function, notes, seed, call):
    memory, given = arguments_of(seed, call)
    notes.clear()
    try:
        result = function(*given)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [(each.name, each.lineno) for each in frames if each.filename == "<program>"]
        result = type(error).__name__, str(error), lines
    return {"result": result, "notes": [*map(bits_of, notes)], "memory": bits_of(memory)}


@contextlib.contextmanager
def strained(seed):
    """Short loops get kernels, threads and tiles, most get vectors, and no fault is hidden."""
    work_of, scale = plans.Plan.work_of, [300, 3000][seed % 2]
    with (
        mock.patch.object(maps, "_LONG_ROW", 1),
        mock.patch.object(loop_compilation, "FAILURES", ()),
        mock.patch.object(loop_sites, "_CREDIT", 1 << 40),
        mock.patch.object(offers, "FAILURES", ()),
        mock.patch.object(offers, "last_cache_bytes", lambda: 1 << [9, 13, 15][seed % 3]),
        mock.patch.object(maps, "last_cache_bytes", lambda: 256),
        mock.patch.object(maps, "MOST_ELEMENTS", 32 if seed % 8 == 7 else maps.MOST_ELEMENTS),
        mock.patch.object(plans, "_GAIN", [0.9, 3, 50][seed % 3]),
        mock.patch.object(plans.Plan, "work_of", lambda *given: work_of(*given) * scale),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        yield


def compared(seed, tally):
    """How the two differ, if they do. `tally` counts what the kernels have done."""
    source, notes, threads = source_of(seed), [], lw.get_num_threads()
    names = {"note": lambda *values: notes.extend(values)}
    exec(compile(source, "<program>", "exec"), names)
    with strained(seed), Kernels() as kernels:
        plain, ours = names["program"], lw.accelerate(names["program"])
        for call in range(CALLS):
            wanted = outcome(plain, notes, seed, call)
            lw.set_num_threads([2, 1, 3, 8][call % 4])
            try:
                got = outcome(ours, notes, seed, call)
            finally:
                lw.set_num_threads(threads)
            if wrong := [key for key in wanted if wanted[key] != got[key]]:
                shown = [
                    str(each[wrong[0]])[:300] for each in (wanted, got) if wrong[0] != "memory"
                ]
                return "\n".join(
                    [f"seed {seed}, call {call}: {wrong}", *shown, source[len(HEAD) :]]
                )
            kernels.forgive()
    tally.update(programs=1, calls=CALLS)
    tally.update(kernels.used)
    return None


def differences(seeds, tally):
    return [found for seed in seeds if (found := compared(seed, tally))]


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    tally = Counter()
    for start in range(first, first + count, 50):
        found = differences(range(start, min(start + 50, first + count)), tally)
        print(*found, f"from {start}: {dict(tally)}", sep="\n", flush=True)

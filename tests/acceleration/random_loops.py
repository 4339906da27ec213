"""Random loop nests, run plainly and compiled: `python random_loops.py FIRST COUNT`.

They use only steps whose bits are NumPy's. It needs no pytest, so each platform runs it too.
"""

import contextlib
import random
import sys
import traceback
import warnings
from itertools import zip_longest
from unittest import mock

import numpy as np
from fusing import NativeLoops
from random_programs import decorated

from lanewise.acceleration import loop_compilation, loop_sites
from lanewise.acceleration.loops import leaving, walker

HELPERS = """\
import math
import numpy as np

def bump(x, at, by=1):
    x[0] += by
    x[at] -= 1
    return x[at] * 2

def pick(u, v, flip=False):
    if (u < v) != flip:
        return u
    return v

def scan(x, limit):
    for at, item in enumerate(x):
        x[at] = item + 1
        if item > limit:
            note(at)
            break
    else:
        return -1
    return 7 // (at - 2)

def descend(x, left):
    if left <= 0:
        return 1
    x[left] += 1
    below = descend(x, left - 2)
    x[left - 1] += 2
    return below + descend(x, left - 3)
"""

NUMBERS, VECTORS, INTEGERS = ("s", "t", "n", "m"), ("a", "b", "k", "w"), ("k", "w")
CONSTANTS = [
    "0",
    "1",
    "2",
    "3",
    "-1",
    "5",
    "0.5",
    "-2.5",
    "1e308",
    "0.0",
    "True",
    "255",
    "300",
    "2**31",
    "2**53+1",
    "2**62",
    "-2**63",
]
KINDS = [
    "int",
    "float",
    "bool",
    "np.float32",
    "np.int32",
    "np.uint8",
    "np.int64",
    "np.float64",
    "round",
    "abs",
]
FUNCTIONS = ["sqrt", "floor", "ceil", "exp", "log", "sin", "isnan", "fabs"]
UFUNCS = ["sqrt", "abs", "floor", "isnan", "sign", "negative"]
DTYPES = ["f8", "f8", "f8", "f4", "i8", "i8", "i4", "u1", "i2", "u8"]


class Writer:
    def __init__(self, seed):
        self.random, self.lines, self.counters = random.Random(seed), [], []
        # Most programs seldom raise, so that they get far.
        self.risk = self.random.choice([0, 0, 0.03, 0.1])

    def one_of(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def is_risky(self):
        return self.random.random() < self.risk

    def counter(self):
        return self.one_of(*self.counters, *self.counters, "1", "2")

    def index(self):
        if self.is_risky():
            return self.one_of(self.small, f"{self.counter()} + 5", "-9", "n", "2**70")
        return self.one_of(
            self.counter,
            self.counter,
            f"{self.counter()} - 2",
            "-1",
            lambda: f"k[{self.counter()}] % 4",
        )

    def small(self):
        """It does not grow from turn to turn, so no int outgrows memory."""
        return self.one_of(
            self.counter,
            self.counter,
            lambda: f"({self.one_of(*(CONSTANTS if self.is_risky() else CONSTANTS[:8]))})",
            lambda: f"{self.one_of(*VECTORS)}[{self.counter()}]",
            lambda: f"g[{self.counter()} % 3, {self.counter()} - 1]",
            "STEP",
        )

    def divisor(self):
        return self.small() if self.is_risky() else self.one_of("3", "-2", "0.5", "k[1]", "STEP")

    def integer(self):
        return self.one_of(self.counter, f"k[{self.counter()}]", f"w[{self.counter()}]", "5", "m")

    def number(self, depth=2):
        if not depth or self.random.random() < 0.2:
            return self.one_of(self.small, *NUMBERS)

        def part():
            return self.number(depth - 1)

        def bounded():
            return part() if self.is_risky() else f"abs({self.counter()} * 0.75) + 1"

        forms = [
            *[lambda: f"({part()} {self.one_of(*'++-')} {part()})"] * 3,
            lambda: f"({part()} * {self.small()})",
            lambda: f"({part()} {self.one_of('/', '//', '%')} {self.divisor()})",
            lambda: f"({self.small()} ** {self.one_of(2, 2, 3, 0.5 if self.is_risky() else 1)})",
            lambda: f"({self.integer()} {self.one_of('&', '|', '^', '>>', '<<')} {self.counter()})",
            lambda: f"{self.one_of(*VECTORS)}[{self.index()}]",
            lambda: f"({part()} if {self.test(depth - 1)} else {part()})",
            lambda: f"{self.one_of('min', 'max', 'pick')}({part()}, {part()})",
            lambda: f"{self.one_of(*KINDS)}({bounded()})",
            lambda: f"math.{self.one_of(*FUNCTIONS)}({bounded()})",
            lambda: f"np.{self.one_of(*UFUNCS)}({self.one_of(*VECTORS[:3])}[{self.counter()}])",
            lambda: f"(-{self.one_of(*NUMBERS)})",
            lambda: f"{self.integers()}.{self.one_of('sum', 'max', 'argmin', 'any')}()",
            lambda: f"(k[:4] @ {self.one_of('k', 'w')}[1:5])",
            lambda: f"len({self.window(self.one_of(*VECTORS))})",
            lambda: f"(1, 2.5, {part()})[{self.counter()} % 3]",
            lambda: f"found[{self.one_of('0', '-1', self.index() if self.is_risky() else '1')}]",
            lambda: f"bump({self.one_of(*VECTORS)}, {self.index()}, by={self.counter()})",
            lambda: self.one_of("rng.random()", "rng.integers(1, 9)", "rng.normal(1, 2)"),
            lambda: f"scan({self.one_of(*VECTORS)}[:6], {part()})" if self.risk else part(),
            lambda: f"descend(k, {self.counter()} + 2)",
        ]
        return self.one_of(*forms)

    def test(self, depth=1):
        def compared():
            return (
                f"{self.number(depth)} {self.one_of('<', '<=', '==', '!=', '>')} {self.number(0)}"
            )

        return self.one_of(
            compared,
            compared,
            lambda: f"({compared()} {self.one_of('and', 'or')} not {compared()})",
            lambda: f"0 < {self.counter()} <= {self.small()}",
            lambda: f"{self.counter()} in (1, 3)",
        )

    def window(self, name):
        def end():
            return self.one_of("", self.counter, f"{self.counter()} - 3", "9", "-1")

        return f"{name}[{end()}:{end()}{self.one_of('', '', ':2', ':-1', ':-3')}]"

    def part_of(self, name):
        """It has four elements."""
        if self.is_risky():
            return self.window(name)
        at = self.counter()
        return self.one_of(
            f"{name}[:4]", f"{name}[{at}:{at} + 4]", f"{name}[6::-2]", f"{name}[-4:]"
        )

    def integers(self):
        first, second = (self.part_of(self.one_of(*INTEGERS)) for _ in range(2))
        return self.one_of(first, f"({first} * {second})", f"(k[{first} % 3])", "w[1:]")

    def vector(self, depth=2):
        if not depth:
            return self.one_of(
                *[lambda: self.part_of(self.one_of(*VECTORS))] * 3,
                "v",
                "v",
                f"g[{self.counter()} % 3, :4]",
            )

        def part():
            return self.vector(depth - 1)

        return self.one_of(
            part,
            lambda: f"({part()} {self.one_of(*'+-*/')} {part()})",
            lambda: f"({part()} {self.one_of(*'+*')} {self.small()})",
            lambda: f"np.where({part()} > 2, {part()}, {self.counter()})",
            lambda: f"np.array([{', '.join(self.small() for _ in range(4))}])",
            lambda: f"{part()}.copy()",
            lambda: f"{part()}[::-1]",
            lambda: f"np.{self.one_of('zeros', 'ones', 'arange')}(4)",
        )

    def emit(self, depth, text):
        self.lines.append("    " * depth + text)

    def target(self):
        """An integer array takes what it is sure to hold, unless the program takes risks."""
        return self.one_of(*VECTORS) if self.is_risky() else "a"

    def simple(self):
        name, sign = self.one_of(*NUMBERS[:3]), self.one_of("", "+", "-")
        return self.one_of(
            *[lambda: f"{name} {sign}= {self.number()}"] * 4,
            lambda: f"{self.target()}[{self.index()}] {sign}= {self.number()}",
            lambda: f"k[{self.index()}] {sign}= {self.counter()}",
            lambda: f"g[{self.counter()} % 3, {self.index()}] {sign}= {self.number(1)}",
            lambda: f"s, t = t, {self.number(1)}",
            lambda: f"m = m * {self.one_of('3', '1000003', '-7')} + {self.counter()}",
            lambda: f"v = {self.vector()}",
            lambda: f"v[{self.counter()} % 4] = {self.counter()}",
            lambda: f"{self.part_of(self.target())} {sign}= {self.vector()}",
            lambda: f"g[1:, :4] {sign}= {self.one_of('g[:-1, 1:5]', 'v', self.number(0))}",
            lambda: f"a[:4], v = {self.vector(1)}, {self.vector(1)}",
            lambda: f"a[k[:3] % 5] = {self.small()}",
            lambda: f"a[a > {self.small()}] {sign}= 1",
            lambda: f"found.append({self.number(1)})",
            lambda: f"found[{self.counter()} % 2] = {self.number(1)}",
            lambda: (
                f"found = [{self.small()} for _ in range(3)]"
                if sys.version_info >= (3, 12)
                else "found = [s, t]"
            ),
            lambda: f"note({self.one_of(self.number(1), 'v.tolist()')})",
            lambda: (
                f"assert {self.test()}, 'no'"
                if self.is_risky()
                else "a, b = b, a"
                if self.risk
                else "pass"
            ),
        )

    def block(self, depth, loops):
        for _ in range(self.random.randint(1, 3)):
            choice = self.random.random()
            if choice < 0.2 and loops < 3:
                self.loop(depth, loops)
            elif choice < 0.4 and depth < 6:
                self.emit(depth, f"if {self.test()}:")
                if self.random.random() < 0.3:
                    ways = "break", "continue", "continue", "return s, v", "raise ValueError(t)"
                    self.emit(depth + 1, self.one_of(*ways[: 5 if self.risk else 3]))
                else:
                    self.block(depth + 1, loops)
                    self.emit(depth, "else:")
                    self.block(depth + 1, loops)
            elif choice < 0.45 and depth < 6:
                self.emit(depth, "try:")
                self.block(depth + 1, loops)
                self.emit(depth, "except (ArithmeticError, IndexError) as error:")
                self.emit(depth + 1, "note(error.__traceback__.tb_lineno)")
            else:
                self.emit(depth, self.simple())

    def loop(self, depth, loops):
        name, outer = "ijl"[loops], self.counter()
        head = self.one_of(
            *[f"for {name} in range({self.one_of('4', '5', outer)}):"] * 3,
            f"for {name} in range(4, {outer} - 1, {self.one_of('-1', '-2', '1')}):",
            f"for {name} in reversed(range({outer}, 5, 2)):",
            f"for {name}, t in enumerate({self.one_of(*VECTORS, 'found')}[:5]):",
            f"for {name}, s, v in zip(range(5), {self.one_of('reversed(k)', 'found')}, g[:, :4]):",
            f"for {name} in (0, 3, 1):",
            f"for {name}, n in np.ndindex(3, 2):",
            None,
        )
        if head is None:
            self.emit(depth, f"{name} = 0")
            self.emit(depth, f"while {name} < 4:")
            self.emit(depth + 1, f"{name} += 1")
        else:
            self.emit(depth, head)
        self.counters.append(name)
        self.block(depth + 1, loops + 1)
        self.counters.pop()
        if self.random.random() < 0.15:
            self.emit(depth, "else:")
            self.emit(depth + 1, "n = 2")


def source_of(seed):
    writer = Writer(seed)
    writer.emit(0, "def program(a, b, k, w, g, s, t, n, m, found, rng):")
    writer.emit(1, "v = a[:4]")
    writer.emit(1, "try:")
    writer.loop(2, 0)
    writer.emit(1, "finally:")
    kept = writer.random.sample([*NUMBERS, "v", "found", "a"], writer.random.randint(0, 7))
    writer.emit(2, f"note([{', '.join(kept)}])")
    return HELPERS + "\n".join(writer.lines)


def arguments_of(seed):
    rng = np.random.default_rng(seed)

    def drawn(dtypes, *shape):
        return rng.integers(0, 9, shape).astype(rng.choice(dtypes))

    a, k = drawn(DTYPES[:4], 24) / 2, drawn(DTYPES[4:7], 12) + 1
    a, b = a[:12], [a[3:15], a[::-2], drawn(DTYPES, 12)][rng.integers(3)]
    b.flags.writeable = rng.random() > 0.1
    if rng.random() < 0.1:
        a[rng.integers(6)] = rng.choice([np.nan, np.inf, -0.0])
    numbers = [0, 1.5, np.float64(2), np.int64(3), np.float32(0.1), True, 7, 2**61]
    s, t, n = (numbers[at] for at in rng.integers(0, len(numbers), 3))
    g = drawn(DTYPES[:4], 3, 9).copy(rng.choice(["C", "F"]))
    m = [5, np.int64(2**60), 2**59][rng.integers(3)]
    return [a, b, k, drawn(DTYPES[4:], 12), g, s, t, n, m, [1.5, 2], rng]


def facts(value, arrays):
    if isinstance(value, list | tuple):
        return type(value), [facts(each, arrays) for each in value]
    if isinstance(value, np.ndarray):
        sharing = [(value is x, np.shares_memory(value, x)) for x in arrays]
        return value.dtype, value.strides[: value.size - 1], repr(value.tolist()), sharing
    return type(value), hex(value) if type(value) is int else repr(value)


def outcome(source, seed, decorate):
    notes, given = [], arguments_of(seed)
    names = {"note": notes.append, "STEP": 2 + seed % 2 / 2}
    exec(compile(source, "<program>", "exec"), names)
    try:
        result = decorate(names["program"])(*given)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [(each.name, each.lineno) for each in frames if each.filename == "<program>"]
        result = type(error).__name__, str(error), lines
    return [facts(each, given[:5]) for each in (result, *notes, *given[:-1], given[-1].random())]


@contextlib.contextmanager
def strained(seed):
    """Few loops give up, some poll at every other turn, and no fault of the compiler is hidden."""
    ticks = 40 if seed % 3 == 0 else walker.TICKS
    with (
        mock.patch.object(loop_sites, "_CREDIT", 1 << 40 if seed % 5 else 300),
        mock.patch.object(walker, "TICKS", ticks),
        mock.patch.object(leaving, "TICKS", ticks),
        mock.patch("lanewise.acceleration.loops.emitter.TICKS", ticks),
        mock.patch.object(loop_compilation, "FAILURES", ()),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        yield


def compared(way, seed):
    """How the two runs differ, if they do, and whether a loop ran natively."""
    source = source_of(seed)
    with strained(seed), NativeLoops() as loops:
        plain, ours = (outcome(source, seed, f) for f in way(source))
    for wanted, got in zip_longest(plain, ours):
        if wanted != got:
            return f"seed {seed}\n{source[len(HELPERS) :]}\nplain: {wanted}\nours:  {got}", True
    return None, loops.ticks > 0


def differences(seeds, way=decorated):
    found = [compared(way, seed) for seed in seeds]
    count = sum(was_native for _, was_native in found)
    assert count > len(found) / 2, f"only {count} of {len(found)} programs ran natively"
    return [difference for difference, _ in found if difference]


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for start in range(first, first + count, 100):
        found = differences(range(start, min(start + 100, first + count)))
        print(*found, f"from {start}: done", sep="\n", flush=True)

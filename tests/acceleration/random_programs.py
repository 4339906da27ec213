"""Random NumPy programs, run plainly and accelerated. `python random_programs.py FIRST COUNT`.

Every step is exact, so the two must agree in each bit, type, layout, write, alias and exception.
An extreme may give either zero, so `+ 0` first turns -0.0 into 0.0.
Several programs run at once, each on a thread of its own. Each runs cold, and then warm on other
values. In half of them, regions are made to stop at random instructions, or to fail as they run.
"""

import contextlib
import mmap
import random
import sys
import tempfile
import threading
import traceback
import types
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import zip_longest
from unittest import mock

import numpy as np
from fusing import FusedSteps, whatever_the_size

import lanewise as lw
from lanewise.acceleration import regions, sites
from lanewise.acceleration.reading import frames
from lanewise.acceleration.reading.script import Stop

NAMES = "abcd"
VIEWS = [
    *("{x}[::-1]", "{x}.T", "{x}[:, ::-1]", "{x}[...]", "np.asarray({x})", "np.flip({x})"),
    *("{x}.reshape(-1).reshape(4, 4)", "{x}.reshape(2, 2, 4).swapaxes(0, 1).reshape(4, 4)"),
    *("np.broadcast_to({x}[1], (4, 4))", "np.ascontiguousarray({x})"),
]
STEPS = [
    *(
        "({x} + {y})",
        "({x} - {y})",
        "({x} * {n})",
        "({n} - {x})",
        "({x} // 2)",
        "(-{x})",
        "abs({x}.real)",
    ),
    *("np.maximum({x}, {y})", "np.where({m}, {x}, {y})", "{x}.copy()", "np.clip({x}, 0, 3)"),
    *("({x} + {y}[{i}])", "({x} * {y}[:, {i}, None])", "({x} - ({y} + 0).max(0))", "({x} + {s})"),
    *(
        "{x}.astype(np.int16)",
        "{x}.astype(float, copy=False)",
        "{x}[INDEX]",
        "{x}[:, [0, 3, {i}, 1]]",
    ),
    *(
        "np.roll({x}, 1, 0)",
        "np.concatenate([{x}[2:], {y}[:2]])",
        "np.zeros_like({x})",
        "({x} % 3)",
    ),
    *(
        "np.ones((4, 4))",
        "np.maximum.accumulate({x} + 0, 1)",
        "np.sort({x} + 0)",
        "helper({x}, {y})",
    ),
    *("({x} @ EYE)", "foreign({x})", "np.array({x}.tolist())", "box.doubled", "(box + {x})"),
    *("np.add({x}, {y}, out={v})", "[q + 1 for q in ({x}, {y})][1]", "({x} if {t} else {y})"),
    *("np.add.outer({x}[0], {y}[1])", "{x}.view(Sub).T.view(np.ndarray)"),
    *("owned({x})", "watched({x})", "(Owner({v}).data + {y})", "(lent({x})[1] + 1)"),
    *("{x}.astype({d})", "np.asarray({x}, {d})", "np.zeros((4, 4), {d})", "np.ones_like({x}, {d})"),
    *("np.full((4, 4), {k}, {d})", "np.full_like({x}, {k}, {d})", "np.add({x}, {y}, dtype={d})"),
    *("({m}).cumsum(0, {d})", "({x} + ({m}).sum(0, {d}))", "{x}.astype({d}, copy=False)"),
    *("np.add({x}, {y}, None)", "np.clip({x}, None, 3)", "np.roll({x}, 1, None)"),
    *("({x} - ({y} + 0).max(None, None))", "np.sort({x} + 0, None).reshape(4, 4)"),
    *("np.stack([{x}[1], {y}[0], {x}[2], {x}[3]], out={v})", "np.diff({x}.repeat(2, 0), 4, 0)"),
    *("({x} * {f})", "({x} + {j})", "np.roll({x}, {j}, 1)", "({x} * RATE)", "({x} - box.rate)"),
    *("scaled({x}, by={f})", "scaled(*({x}, {y}), **{{'by': {j}}})", "(lambda q=b: q - {x})()"),
    *("(Pair({x}, {y}) + Pair(a, b)).second", "(2 * Pair({x}, {y})).total", "Point({x}, {y}).y"),
    *("sum(q * w for q, w in zip(({x}, {y}), (1, {j})))", "{{'p': {x}, 'q': {y}}}['q']"),
    *("quiet({x}, {y})", "twice({x})", "Child(a).moved({x})", "TABLE['u']", "patched({x}, {y})"),
    *("np.array([[{j}, 1, 2, {f}]] * 4)", "({x} + np.arange(len({y})))", "({x} * ({s}))"),
    *("np.full({x}.shape, {f})", "{x}.reshape({y}.shape[1], -1)", "({x} if {j} > 1 else {y})"),
    *("np.triu({x}, {j})", "np.diag({x}[{i}])", "({x} + np.mgrid[:4, :4][{i} % 2])"),
    *("({x} * np.linspace(0, 3, 4))", "np.r_[{x}[1:], {y}[:1]]", "{x}[np.ix_(INDEX, INDEX)]"),
    *("(np.einsum('ij,kj', {m}, {y} > 0) + {x})", "({x} + np.bincount(INDEX, minlength=4))"),
    *("({x} + 1j).real", "({x} + ({y} - 2j)).conj()", "({x} - 1j).imag", "np.isin({x}, {y}[0])"),
    *("np.digitize({x}, [0, 1, 3])", "({x} + np.histogram({y}, 4, (0, 8))[0])"),
    *("(np.roll({x} // 3 % 5, 1, 1) - np.roll({y} // 3, -1, 0) + ({y} // 3 + 0).max(0))",),
    *("np.stack([*reversed([{x}[q] for q in range(4)])])", "{x}[:{j}, :].sum(0, int, None, True)"),
]
DTYPES = [
    *("None", "float", "int", "bool", "'f4'", "'float16'", "'<i2'", "'>f8'", "'q'", "'l'", "'B'"),
    *("np.longlong", "np.intc", "np.single", "np.dtype('q')", "np.dtype('i1')", "TAGGED"),
    *("np.dtypes.Float32DType()", "'longdouble'", "{v}.dtype"),
]
SCALARS = ["({x} > 0).sum()", "{x}[{i}, 1]", "({x} + 0).min()", "({m}).any()", "len({x}[{m}])"]
SCALARS += ["({x}[{m}] + 1).max()", "float({x}[1, 2])", "{x}[{j}:].size", "({x}[0, 0] * {f})"]
INTS = ["n", "n", "(n - 1)", "(n // 2)", "(4 // n)", "len({x})", "{x}.ndim", "max(n, 1)", "-n"]
FLOATS = ["t", "t", "(t * 2)", "(1 / t)", "(t - n)", "abs(t)", "math.floor(t)", "np.float32(t)"]
PARTS = ["...", "1:", ":-1", "::2", "1::2", ":, 1:", ":, :-1", "0", "::-1", ":, 2", "n:", "n, :n"]
STATEMENTS = [
    *["{v} = {x}"] * 5,
    *("{w} += {x}", "{w} *= {n}", "{w} -= {v}", "{v}[...] = {x}", "{v}[{p}] = {x}[{p}]"),
    *("{v}[{p}] += {x}[{q}]", "{v}[1:] = {v}[:-1]", "{v}[{p}] = {n}", "{v}[{i}, 2] = {s}"),
    *("{v}[{m}] = {n}", "{v}[{v} > 1] += 2", "m = {m}; {v}[m] = {x}[m] * 2", "{v}[INDEX] = {x}"),
    *("np.negative({x}, out={v}, where={m})", "np.copyto({v}, {x})", "{v}.fill({n})", "{v}.sort()"),
    *("np.maximum.at({v}, INDEX, {x} + 0)", "spoil({v})", "box.kept = {x}", "log.append({x})"),
    *("log.append({s})", "log.append({x}[{m}])", "log.append(repr({x}))", "{v}, {u} = {u}, {v}"),
    *("INDEX[0] = {i}", "log.append([*{x}][1])", "log.append({x}.ravel()[3:9])", "box.touch()"),
    *(
        "if {t}: raise KeyError({n})",
        "{v}.flat[3] = 7",
        "box.kept[1] += 1",
        "log.append({x} + {y}[1:])",
    ),
    *("o = Owner({v}); {u} = {v} + {x}; o = None", "o = [Owner({v})]; {w} += {x}; del o"),
    "for o in lending({v}): {u} = o * 2; break",
    *("o = Owner({v})", "box.owner = Owner({v})", "{u} = {v} * 2; box.owner = None"),
    "o = Owner({v}); {u} = {v} - 1; o = ENDED; log.append(o + ENDED)",
    *("n = {j}", "t = {f}", "box.rate = {f}", "box.kept = box.kept + {x}", "TABLE['u'] = {x}"),
    *("{v}, *r = {x}, {y}, a", "{v} = np.zeros((4, 4)); {v}[{p}] = {x}[{p}]", "TABLE['u'] += {x}"),
    *("log.append(Pair({x}, {y}).__dict__['first'])", "log += Point({x}, n)", "del {v}; {v} = {x}"),
    *("log.append({x}[{p}])", "{v}[0], {v}[-1] = {x}[1], {y}[2]", "assert {t}, n", "e = {x}"),
    *("r = [{x}]; r.append({y}); {v} = r[n % 2]", "{v}[{p}] = {f}", "if n > 1: return {x}, n"),
    *("{v} = e", "log.append(locals().get('e'))", "log.append({x} is {v})"),
    *("e = {v}; del {v}; log.append(repr(e)); {v} = e", "log.append(np.array([{s}, {f}]))"),
    *("{v}[INDEX] += {x}", "{v}[INDEX, INDEX[::-1]] = {x}[0]", "{v}[:, INDEX] = {n}"),
    *("{v}[{y}[:, 0] > 1] = {x}[0]", "m = {x}[0] > 1; {v}[m] = {v}[m][:, ::-1]", "{v}.real += 1"),
    *(
        "np.putmask({v}, {m}, {x})",
        "np.place({v}, {m}, [1, 2])",
        "log.append(np.nonzero({m})[1] * 1)",
    ),
    *("log.append(np.unique({x} + 0))", "e = {x} + 1j; e.imag[{p}] = {y}[{p}]; {v} = e"),
    *("for q, e in {{'p': {x}}}.items(): {v} = e", "{v}[:2] += {v}[2:] * {n}"),
]
BLOCKS = [
    "for _ in range(3):",
    "for _ in range(7):",
    "if {t}:",
    "with np.errstate(all='ignore'):",
    "try:",
    "for n in range(n):",
    "for n, e in enumerate((a, b)):",
    "if t > 0:",
]
PRELUDE = """
import collections, math, weakref

RATE = 0.5
TABLE = {"u": G}
Point = collections.namedtuple("Point", "x y")

class Pair:
    def __init__(self, first, second):
        self.first, self.second = first, second

    def __add__(self, other):
        return Pair(self.first + other.first, self.second - other.second)

    def __rmul__(self, factor):
        return Pair(*[factor * each for each in (self.first, self.second)])

    total = property(lambda self: self.first + self.second)

class Parent:
    def moved(self, x):
        return x + self.by

class Child(Parent):
    def __init__(self, by):
        self.by = by

    def moved(self, x):
        return super().moved(x) * 2

def scaled(x, y=1, *, by):
    return x * by + y

def quiet(x, y):
    with np.errstate(all="ignore"):
        z = x - y
    return z * 2

def twice(x):
    def add():
        nonlocal x
        x = x + x
    add()
    return x

def patched(x, y):
    z = np.empty_like(x)
    z[:, :2] = y[:, 2:]
    z[:, 2:] = x[:, :2]
    z[1:] += z[:-1]
    return z

class Sub(np.ndarray):
    pass

class Box:
    kept, rate = G, 2
    doubled = property(lambda self: self.kept * 2)

    def __add__(self, other):
        return self.kept + other

    def touch(self):
        self.kept[0] = G[1] + 1

def helper(x, y):
    x = x + 1
    x[0] -= y[1]
    return x

class Owner:
    def __init__(self, data):
        self.data = data

    def __del__(self):
        global ENDED
        ENDED += 1
        if self.data.flags.writeable:
            self.data[0] = self.data[-1]

def owned(x):
    owner = Owner(x.copy())
    return owner.data * 2

def watched(x):
    box, x = Box(), x + 0
    weakref.finalize(box, x.fill, 1)
    return x - 1

def lending(x):
    owner = Owner(x)
    yield x

def lent(x):
    x = x + 1
    return Owner(x), x * 2

ENDED = 0
TAGGED = np.dtype("f8", metadata={"unit": "m"})
foreign = np.vectorize(lambda element: element + G[0, 0], otypes=[float])
spoil = np.random.default_rng(0).shuffle
"""


class Writer(dict):
    """Each field of a template is drawn once."""

    def __init__(self, rng, depth):
        self.rng, self.depth = rng, depth

    def fill(self, templates, deeper=1):
        return self.rng.choice(templates).format_map(Writer(self.rng, self.depth + deeper))

    def __missing__(self, field):
        pick = self.rng.choice
        if field in "xy":
            choices = pick([[*NAMES, "G"]] * (1 + self.depth**2) + [VIEWS, STEPS, STEPS, STEPS])
            value = self.fill(choices)
        else:
            value = self.fill(
                {
                    **dict.fromkeys("uv", NAMES),
                    **dict.fromkeys("pq", PARTS),
                    "w": [*NAMES, "{v}[::-1]", "G[...]", "box.kept"],
                    "d": DTYPES,
                    "k": ["1", "2.5", "True", "2**53 + 1", "2**64 - 1", "np.float32(3)"],
                    "n": ["2", "-1", "0.5", "3", "300"],
                    "i": ["0", "2", "-1", "3", "1", "1", "2", "-4", "0", "3", "4"],
                    "m": ["({x} > 1)", "({x} < {y})"],
                    "t": ["{s} > 2"],
                    "s": SCALARS,
                    "j": INTS,
                    "f": FLOATS,
                }[field]
            )
        self[field] = value
        return value


def source_of(seed):
    writer, lines = (
        Writer(random.Random(seed), 0),
        ["def program(a, b, c, box, log, n, t):", " d = a"],
    )
    for _ in range(writer.rng.randint(1, 5)):
        if writer.rng.random() < 0.75:
            lines.append(" " + writer.fill(STATEMENTS, 0))
            continue
        lines += [" " + (head := writer.fill(BLOCKS, 0)), "  " + writer.fill(STATEMENTS, 0)]
        if head == "try:":
            lines.append(" except (KeyError, IndexError, TypeError): log.append(a + 1)")
    return "\n".join([*lines, writer.fill([" return {x}, {v}", " return {x}", " return {s}"], 0)])


def outcome(code, seed, turn, decorate):
    rng = np.random.default_rng([seed, turn])
    dtype, memory = ["f8", "f8", "f4", "i4"][seed % 4], rng.integers(-4, 9, (3, 5, 4))
    first, second, third = memory + 1j * memory[::-1] if seed % 17 == 0 else memory.astype(dtype)
    a, captured = first[:4], [third[:4], first[1:]][seed % 7 == 0]
    b = [second[:4], second[:4].T, a, first[1:], a.T][seed % 5]
    if seed % 13 < 3:
        first, twin = mapped_twice(first)
        a, b = first[:4], [twin[:4], twin[1:], twin[:4].T][seed % 13]
    c = [rng.integers(0, 5, (4, 4), "u1"), third[1:]][seed % 3 > 0]
    c.flags.writeable = seed % 11 > 0
    names = {"np": np, "G": captured, "INDEX": np.array([2, 0, 2, 1]), "EYE": np.eye(4, dtype=int)}
    exec(COMPILED_PRELUDE, names)
    box, log = names["Box"](), []
    n, t = int(rng.integers(0, 4)), float(rng.choice([0.5, 2, -1.5, 0, 3]))
    try:
        result = decorate(types.FunctionType(code, names))(a, b, c, box, log, n, t)
    except Exception as error:
        lines = [
            x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == "<string>"
        ]
        result = type(error), str(error), lines
    results = result if type(result) is tuple else [result]
    box.owner = None
    kept = box.kept, box.rate, names["TABLE"]["u"], names["INDEX"], names["ENDED"]
    return [*results, *log, *kept, a, b, c, captured]


def mapped_twice(x):
    with tempfile.TemporaryFile() as file:
        file.write(x.tobytes())
        file.flush()
        return [np.ndarray(x.shape, x.dtype, mmap.mmap(file.fileno(), 0)) for _ in range(2)]


COMPILED_PRELUDE = compile(PRELUDE, "prelude", "exec")


def summary(values):
    arrays = [each for each in values if isinstance(each, np.ndarray)]

    def facts(x):
        if not isinstance(x, np.ndarray | np.generic):
            return x
        flags = x.flags.writeable, x.flags.c_contiguous, x.flags.f_contiguous
        return (
            type(x),
            (x.dtype.str, x.dtype.char, x.dtype.metadata),
            x.shape,
            repr(x.tolist()),
            flags,
            [np.shares_memory(x, y) for y in arrays],
        )

    return list(map(facts, values))


_RUNNING = threading.local()


@contextlib.contextmanager
def forced_exits():
    """Both readings of a region must stop at the same place, so that is drawn from its number."""
    count_a_place, added = frames.Reader.count_a_place, sites.Site._added

    def counted(reader):
        count_a_place(reader)
        seed = _RUNNING.seed
        if seed % 2 and hash((seed, reader.places, reader.line.number or 0)) % 29 == 0:
            raise Stop("the fuzzer says so")

    def failing(site, key, script, region):
        if region.exit and _RUNNING.seed % 2 and hash((_RUNNING.seed, site.facts.number)) % 5 == 0:
            family, template = region.template
            region.template = family, template._replace(natively=None)
        return added(site, key, script, region)

    def raised(error):
        raise SystemExit(f"seed {_RUNNING.seed}: {traceback.format_exception(error)}")

    with (
        mock.patch.object(frames.Reader, "count_a_place", counted),
        mock.patch.object(sites.Site, "_added", failing),
        mock.patch.object(regions, "unforeseen", raised),
    ):
        yield


def decorated(_source):
    """A *way* gives the decorator of the plain run, and ours."""
    return (lambda function: function), lw.accelerate


def compared(fused, way, seed):
    """How the two runs differ, if they do, and whether any step was compiled."""
    exec(source := source_of(seed), names := {})
    code, before, _RUNNING.seed = names["program"].__code__, fused.here, seed
    for turn in range(2):
        plain, ours = (summary(outcome(code, seed, turn, f)) for f in way(source))
        for wanted, got in zip_longest(plain, ours):
            if wanted != got:
                return f"seed {seed}, turn {turn}\n{source}\nplain: {wanted}\nours:  {got}", True
    return None, fused.here > before


def differences(seeds, way=decorated, least_fused=0.5):
    with whatever_the_size(), forced_exits(), FusedSteps() as fused, warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        with ThreadPoolExecutor(3) as pool:
            found = list(pool.map(partial(compared, fused, way), seeds))
    # The others raise at once, or compute nothing that is used.
    count = sum(was_fused for _, was_fused in found)
    assert count > len(found) * least_fused, f"only {count} of {len(found)} programs were fused"
    return [difference for difference, _ in found if difference]


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for start in range(first, first + count, 500):
        found = differences(range(start, min(start + 500, first + count)))
        print(*found, f"from {start}: done", sep="\n", flush=True)

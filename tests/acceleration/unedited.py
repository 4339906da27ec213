"""Runs code as `lanewise run` does, in this process. `python unedited.py FIRST COUNT` fuzzes it."""

import ast
import contextlib
import inspect
import sys
import threading
from functools import partial
from unittest import mock

import numpy as np
import random_loops
import random_programs

import lanewise as lw
from lanewise.acceleration import launching, modes, programs, warmth
from lanewise.acceleration.following import with_code

MODE = launching.mode_for("__main__")
_PARSING = threading.Lock()  # Before Python 3.11.8, two threads that parse may get a SystemError.


def lazily(function):
    return with_code(function, launching.accelerated(function.__code__, MODE))


def run_module(source, **names):
    names = {"__name__": "__main__", "np": np, **names}
    exec(launching.accelerated(compile(source, "<script>", "exec"), MODE), names)
    return names


@contextlib.contextmanager
def paced(large=modes.LARGE, due=warmth.STEPS_DUE):
    """Arrays of so many elements are large, and code is hot after so many steps."""
    programs._rewritten_code.cache_clear()
    try:
        with (
            mock.patch.object(modes, "LARGE", large),
            mock.patch.multiple(warmth, STEPS_DUE=due, TURNS_DUE=due),
        ):
            yield
    finally:
        programs._rewritten_code.cache_clear()


class _Returned(BaseException):
    pass


class _Raising(ast.NodeTransformer):
    def visit_Return(self, node):
        call = ast.Call(ast.Name("Returned", ast.Load()), [node.value], [])
        return ast.copy_location(ast.Raise(call), node)


def _as_a_module(source, prepare, function):
    """Its body runs at module level. What it leaves in its globals is among its results."""
    with _PARSING:
        body = [_Raising().visit(each) for each in ast.parse(source).body[-1].body]
    module = ast.fix_missing_locations(ast.Module(body, []))
    code, names = compile(module, function.__code__.co_filename, "exec"), function.__globals__
    own = [name for name in function.__code__.co_varnames if name not in ("box", "log", "rng")]

    def run(*args):
        names.update(inspect.signature(function).bind(*args).arguments, Returned=_Returned)
        try:
            exec(prepare(code), names)
            result = ()
        except _Returned as returned:
            result = returned.args[0] if type(returned.args[0]) is tuple else returned.args
        left = [names.pop(name, None) for name in own]
        return *result, *(x for x in left if isinstance(x, int | float | np.ndarray | np.generic))

    return run


def in_a_function(_source):
    return (lambda function: function), lazily


def at_module_level(source):
    ways = (lambda code: code), partial(launching.accelerated, mode=MODE)
    return [partial(_as_a_module, source, prepare) for prepare in ways]


class Plain(np.ndarray):
    pass


def _disguised(decorate, function):
    def run(a, b, c, *rest):
        kind = [Plain, np.memmap][int(a.flat[0].real) % 2]
        return decorate(function)(a.view(kind), b, c.astype(c.dtype.newbyteorder()), *rest)

    return run


def on_other_arrays(_source):
    """Its first is of a subclass, and its third is byte-swapped."""
    return [partial(_disguised, each) for each in ((lambda function: function), lw.accelerate)]


#: With the size that is large, and the steps after which code is hot.
PACES = {"large": (2, 1 << 40), "hot": (1 << 40, 0), "hot and large": (16, 0)}


def differences(seeds, way, pace):
    with paced(*PACES[pace]):
        return random_programs.differences(seeds, way, least_fused=0.3)


def differences_of_loops(seeds):
    with paced(due=0):
        return random_loops.differences(seeds, at_module_level)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    seeds = range(first, first + count)
    print(*differences(seeds, on_other_arrays, "hot"), "other arrays: done", sep="\n")
    for way in in_a_function, at_module_level:
        for pace in PACES:
            print(*differences(seeds, way, pace), f"{way.__name__}, {pace}: done", sep="\n")
    print(*differences_of_loops(seeds[: count // 4]), "loops: done", sep="\n")

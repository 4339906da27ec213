"""Python of every kind, to run rewritten. It needs no pytest, so each platform runs it too."""

import argparse
import ast
import contextlib
import difflib
import fractions
import inspect
import json
import textwrap
from unittest import mock

import numpy as np
from fusing import must_fuse, whatever_the_size

import lanewise as lw
from lanewise.acceleration import modes, programs


def parsed(words):
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, nargs="*")
    return parser.parse_args(words), parser.format_help()


class Base:
    def scaled(self, x):
        return x * 2


class Child(Base):
    def scaled(self, x, *rest, shift=1, **options):
        total, seen = super().scaled(x) + shift, []
        for turn in range(9):
            try:
                while turn > len(seen):
                    seen += [f"{turn:>{shift}}"]
                    if turn == 5:
                        raise KeyError(turn)
                else:
                    total += sum(rest)
            except KeyError:
                continue
            finally:
                total[::2] -= 1
        match options:
            case {"times": int(times)} if times:
                total = total * times
        with contextlib.suppress(ZeroDivisionError):
            total = total + 1 / 0
        return (
            total.tolist(),
            seen,
            sorted(locals()),
            [y + 1 for y in x[:2]],
            (lambda: -x)().tolist(),
        )


WORK = {
    "statements": lambda: Child().scaled(np.arange(5.0), 1, 2, times=3),
    "ast": lambda: ast.unparse(ast.parse(inspect.getsource(textwrap))),
    "difflib": lambda: difflib.SequenceMatcher(None, "abxcdkk" * 9, "abcdkxk" * 8).get_opcodes(),
    "textwrap": lambda: textwrap.fill(ast.__doc__, 31),
    "json": lambda: json.decoder.py_scanstring(json.dumps("a\tb\u00e9"), 1),
    "fractions": lambda: (fractions.Fraction("3.25") ** -2).limit_denominator(50),
    "argparse": lambda: parsed(["--size", "3", "4"]),
}


def owner_of_all(_path, module, _package):
    return modes.Owner.COMPILER if module.startswith("lanewise") else modes.Owner.USER


def runs_rewritten(work):
    """Every function that it calls is rewritten, the standard library's too."""

    def between_regions(x):
        x += 1
        return work(), x.sum()

    with (
        whatever_the_size(),
        must_fuse(2),
        mock.patch.object(modes, "owner_of_path", owner_of_all),
    ):
        is_same = lw.accelerate(between_regions)(np.ones(3)) == (work(), 6)
        return is_same and programs._rewritten_code.cache_info().currsize > 2

"""Rewritten code must do what it did, whatever Python it holds, and run none while writes wait."""

import argparse
import ast
import contextlib
import difflib
import fractions
import inspect
import json
import textwrap
import traceback
import warnings

import numpy as np
import pytest
from random_programs import differences, whatever_the_size

import lanewise as lw
from lanewise.acceleration import hooks


def test_random_programs_do_what_they_do_in_numpy(soak):
    assert list(differences(range(50_000 if soak else 250))) == []


def parsed(words):
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, nargs="*")
    return parser.parse_args(words), parser.format_help()


@pytest.mark.parametrize(
    "work",
    [
        lambda: ast.unparse(ast.parse(inspect.getsource(textwrap))),
        lambda: difflib.SequenceMatcher(None, "abxcdkk" * 9, "abcdkxk" * 8).get_opcodes(),
        lambda: textwrap.fill(ast.__doc__, 31),
        lambda: json.dumps({"a": [1, 2.5, None]}, indent=1),
        lambda: (fractions.Fraction("3.25") ** -2).limit_denominator(50),
        lambda: parsed(["--size", "3", "4"]),
    ],
)
def test_the_standard_library_runs_with_hooks(work, monkeypatch):
    monkeypatch.setattr(hooks, "_is_near", lambda *_: True)
    monkeypatch.setattr(hooks, "_IDLE_CALLS", 10**9)
    hooks.hooked.cache_clear()
    assert lw.accelerate(work)() == work() and hooks.hooked.cache_info().currsize > 1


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


def test_every_kind_of_statement():
    args = Child(), np.arange(5.0), 1, 2
    with whatever_the_size():
        assert lw.accelerate(Child.scaled)(*args, times=3) == Child.scaled(*args, times=3)


def test_a_traceback_and_a_warning_name_the_users_line():
    def bad(x):
        warnings.warn("here", stacklevel=1)
        return x * 2 + x[1:]

    with (
        whatever_the_size(),
        pytest.warns() as caught,
        pytest.raises(ValueError, match="shapes") as raised,
    ):
        lw.accelerate(bad)(np.ones(5))
    last = traceback.extract_tb(raised.tb)[-1]
    assert (last.name, last.line) == ("bad", "return x * 2 + x[1:]")
    assert caught[0].lineno == last.lineno - 1 and (last.colno, last.end_colno) == (15, 28)

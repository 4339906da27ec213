"""Rewritten code must do what it did, whatever Python it holds."""

import argparse
import inspect
import tarfile
import traceback
import warnings

import numpy as np
import pytest
import random_formulas
from fusing import whatever_the_size
from plain_python import WORK, runs_rewritten
from random_programs import differences

import lanewise as lw
from lanewise.acceleration.modes import Mode
from lanewise.acceleration.programs import rewritten_code


def test_random_programs_do_what_they_do_in_numpy(soak):
    assert list(differences(range(50_000 if soak else 250))) == []


def test_a_call_gives_the_same_bits_cold_warm_and_after_other_shapes(soak):
    assert random_formulas.differences(range(2000 if soak else 12)) == []


@pytest.mark.parametrize("name", WORK)
def test_plain_python(name):
    assert runs_rewritten(WORK[name])


def lines_of(code):
    return {line for *_, line in code.co_lines()} - {None}


@pytest.mark.parametrize("module", [argparse, inspect, tarfile, traceback])
def test_any_code_can_be_rewritten(module):
    waiting = [compile(inspect.getsource(module), "", "exec")]
    for code in waiting:
        waiting += filter(inspect.iscode, code.co_consts)
        if inspect.iscode(new := rewritten_code(code, Mode(""))):
            assert lines_of(code) >= lines_of(new) != set(), code.co_qualname


def test_a_traceback_and_a_warning_name_the_users_line(fuses):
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

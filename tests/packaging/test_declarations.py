"""What a type checker, an editor and `pickle` see of an op."""

import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import lanewise as lw
from lanewise.runtime.registry import public_ops


@pytest.mark.parametrize("name", public_ops())
def test_an_op_is_a_plain_documented_function(name):
    function = getattr(lw, name)
    assert inspect.isfunction(function) and function.__doc__
    assert pickle.loads(pickle.dumps(function)) is function
    operands = {parameter.name for parameter in public_ops()[name].operands}
    assert operands <= set(inspect.signature(function).parameters)


def test_a_type_checker_knows_each_result(tmp_path):
    program = Path(__file__).with_name("typed_use.py")
    options = ["--strict", "--follow-imports=silent", "--config-file=", f"--cache-dir={tmp_path}"]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, program], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout

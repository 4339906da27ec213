"""Fused functions beside the frameworks' types, state and picklers."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
from framework_libraries import JAX, PADDLE, TORCH, each_of, paddle, torch

import lanewise as lw

pytestmark = pytest.mark.frameworks
ONES = np.ones(3, np.float32)


@each_of(TORCH, PADDLE, JAX)
def test_a_stand_in_has_its_librarys_class_and_dtype(library):
    x = library.array(ONES)

    @lw.fuse
    def inspect(y):
        facts = [
            (isinstance(z, library.kind), isinstance(z, np.ndarray), bool(z.dtype == x.dtype))
            for z in (y, lw.sum(y))
        ]
        return lw.cast(y > 0, y.dtype), str(facts), torch.is_tensor(y), paddle.is_tensor(y)

    result, facts, *is_tensor = inspect(x)
    assert (facts, result.dtype) == (str([(True, False, True)] * 2), x.dtype)
    assert is_tensor == [library is TORCH, library is PADDLE]


def test_pytorchs_own_functions_are_not_deceived():
    def function(x):
        return isinstance(x, torch.Tensor) and torch.add(x, x)

    with pytest.raises(TypeError):
        lw.fuse(function)(torch.ones(2))


@each_of(TORCH, JAX)
def test_a_captured_tensor_that_can_change_is_warned_of_once(library):
    weight = library.array(ONES * 2)
    fused = lw.fuse(lambda x: weight * x)
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = [fused(library.array(x)).tolist() for x in (ONES, ONES[:1])]
    assert results == [[2, 2, 2]] * 2
    assert ["pass it as an argument" in str(each.message) for each in caught] == [True] * (
        library is TORCH
    )


def test_a_fused_function_of_a_script_travels_by_cloudpickle():
    script = (
        "import sys, cloudpickle, numpy as np, lanewise as lw\n"
        "inner = lw.fuse(lambda x: x * 2)\n"
        "@lw.fuse\n"
        "def total(x, by=1): return lw.sum(inner(x)) * by\n"
        "total(np.ones(3))\n"
        "sys.stdout.buffer.write(cloudpickle.dumps(total))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    total = pickle.loads(done.stdout)
    assert (total(ONES), total(ONES, by=3), total.__name__) == (6, 18, "total")
    assert lw.explain(total, ONES).passes == 2

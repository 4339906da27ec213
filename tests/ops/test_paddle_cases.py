"""600 calls recorded from Paddle 3.3.1 on the CPU, whose values must be matched exactly."""

import builtins
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw

LINES = (Path(__file__).parents[1] / "data" / "paddle_cases.jsonl").read_text().splitlines()
CASES = [json.loads(line) for line in LINES]


def decode(tensor):
    dtype = ml_dtypes.bfloat16 if tensor["dtype"] == "bfloat16" else tensor["dtype"]
    values = [float(each) if isinstance(each, str) else each for each in tensor["data"]]
    return np.array(values, dtype).reshape(tensor["shape"])


def replay(case, place):
    args, options = [place(decode(each)) for each in case["args"]], case["kwargs"]
    if case["op"] == "sum" and options.get("axis") == []:  # "everything" only in the kernel form
        return lw.sum_raw(*args, [], options.get("keepdim", False), False, options.get("dtype"))
    return getattr(lw, case["op"])(*args, **options)


def require_match(case, place):
    if "error" in case:
        with pytest.raises(getattr(builtins, case["error"])) as caught:
            replay(case, place)
        assert isinstance(caught.value, lw.Error)
        return
    got, wanted = np.asarray(replay(case, place)), decode(case["result"])
    if case["op"] == "sum" and not case["kwargs"].get("dtype") and wanted.dtype.kind in "iu":
        wanted = wanted.astype(np.int64)  # Paddle keeps narrow integers narrow
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), case["id"]
    if wanted.dtype.kind not in "biu":
        got, wanted = got.astype(float), wanted.astype(float)
    np.testing.assert_array_equal(got, wanted, case["id"])


def test_none_is_missing():
    assert len(CASES) == 600


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_the_cpu_matches_paddle(case):
    require_match(case, lambda array: array)


@pytest.mark.xpu
def test_xpu_matches_paddle(soak):
    with lw.fallback(False):
        for case in CASES[:: 1 if soak else 40]:
            require_match(case, lambda array: lw.asarray(array, device="xpu"))

"""Pickles that a release has written must open in every later one."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise.core.dtypes import REALS

FORMAT_1 = Path(__file__).parents[1] / "data" / "tensors_format_1.pickle"


def test_format_1_opens():
    with pytest.warns(RuntimeWarning, match="absent:0 opens on the CPU"):
        tensors = pickle.loads(FORMAT_1.read_bytes())
    matrices = [tensors.pop(dtype.name) for dtype in REALS]
    assert len({tensor.dtype for tensor in matrices}) == 13
    for tensor in matrices:
        assert (tensor.numpy() == np.arange(6).reshape(2, 3).astype(tensor.dtype)).all()
    assert {name: (each.shape, each.numpy().tolist()) for name, each in tensors.items()} == {
        "0-d": ((), 2.5),
        "empty": ((0, 3), []),
        "from an absent device": ((2,), [1, 2]),
    }
    assert tensors["from an absent device"].device == "cpu"
    assert lw.increment(tensors["0-d"]).item() == 3.5


def test_a_pickle_names_no_private_module():
    assert b"lanewise.runtime" not in pickle.dumps(lw.asarray([1]))


def test_a_view_pickles_its_own_elements_only():
    view = lw.asarray(np.arange(100_000))[::-25_000]
    data = pickle.dumps(view)
    assert len(data) < 1000
    assert pickle.loads(data).numpy().tolist() == [99_999, 74_999, 49_999, 24_999]


def test_a_later_format_asks_for_an_upgrade():
    state = {**lw.asarray([1]).__getstate__(), "version": 2}
    with pytest.raises(lw.InvalidArgumentError, match=r"format 2.*upgrade"):
        object.__new__(lw.Tensor).__setstate__(state)


def test_a_fused_function_of_format_1_opens():
    """The rest of such a pickle is bytecode, which passes the entry to `call_fused`."""
    stored = FORMAT_1.with_name("fused_format_1.pickle").read_bytes()
    entry, x = pickle.loads(stored), np.arange(2)
    call_fused = named_in_a_pickle("lanewise.runtime.fuse", "call_fused")
    assert call_fused(entry, (x,), {"y": 1}).tolist() == [-1, 0]
    assert call_fused(entry, (x, 2), {}).tolist() == [-2, -1]
    assert pickle.dumps(entry, 4) == stored
    with pytest.raises(lw.InvalidArgumentError, match=r"format 2.*upgrade"):
        entry.__reduce__()[0](lw.subtract, 2)


def named_in_a_pickle(module, name):
    return pickle.loads(f"c{module}\n{name}\n.".encode())


def test_every_name_that_a_released_pickle_may_hold_is_found():
    for line in FORMAT_1.with_name("pickled_names.txt").read_text().splitlines():
        module, name = line.split()
        assert named_in_a_pickle(module, name).__name__ == name

"""A user's program. A test has mypy check that the results' types are these, and not Any."""

from typing import Any, assert_type

import numpy as np
import numpy.typing as npt

import lanewise as lw

Array = np.ndarray[Any, np.dtype[Any]]


def use(x: npt.NDArray[np.float32], tensor: lw.Tensor) -> None:
    assert_type(lw.sum(x, axis=(0, 1), keepdims=True), Array)
    assert_type(lw.less(x, 0.5), Array)
    assert_type(lw.mean([1, 2]), Array)
    assert_type(lw.sqrt(tensor, out=tensor), lw.Tensor)
    assert_type(lw.add(x, tensor), lw.Tensor)
    assert_type(lw.segment_reduce(tensor, lw.plan_index([0], 1), np.int64(1)), lw.Tensor)
    assert_type(lw.asarray(x), lw.Tensor)
    lw.sqrt(x, axis=0)  # type: ignore[call-arg]
    lw.sum(x, axis="rows")  # type: ignore[arg-type]

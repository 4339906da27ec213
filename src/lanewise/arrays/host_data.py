"""Lists, columns and other array-likes as NumPy arrays, with nothing lost on the way.

NumPy's own reading would round large integers, drop a mask, a unit or a gradient, and compute a
lazy array, all silently.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lanewise.arrays.adapters import NUMPY, adapter_of
from lanewise.core.dtypes import BOOL, FLOAT64, INT64, UINT64, DType
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.graph.op import Parameter
from lanewise.graph.stand_ins import Unknown
from lanewise.marks import columns
from lanewise.marks.labelled import Marks, has_marks, marks_of, stacked, with_marks, with_marks_of
from lanewise.system.host_memory import Array

NUMBERS = frozenset([bool, int, float, complex])
_SEQUENCES = list, tuple, deque
_EXACT_UP_TO = 2.0**FLOAT64.precision


def is_array_like(value: object) -> bool:
    return not isinstance(value, type) and (
        hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    )


def host_array(
    data: object, argument: str, parameter: Parameter | None = None, may_round: bool = False
) -> Array:
    """It keeps the labels and unit of `data`. `may_round` is for a caller who asked for floats."""
    reader = _SequenceReader(may_round)
    ready, marks = reader.checked(data, argument)
    array = _read(np.asarray, ready, argument)
    if array.dtype == object:
        _refuse_objects(data, array, argument)
    if parameter and parameter.is_index and not array.size and isinstance(data, list | tuple):
        return array.astype(np.int64)  # NumPy reads [] as floats
    if reader.has_met_integers and not may_round and _has_large_floats(array):
        array = _exactly(ready, array, argument)
    NUMPY.spec(array, argument)
    return with_marks(marks, array) if marks else with_marks_of(data, array)


def whole_numbers(data: object, dtype: DType, argument: str) -> Array:
    """A number or nested sequences as integers or bools. Fractions are cut, and nothing wraps."""
    array = np.asarray(host_array(data, argument, may_round=True))
    if array.dtype.kind == "c" and dtype is not BOOL:
        raise InvalidTypeError(f"{argument} is complex, which {dtype} cannot hold")
    if dtype is BOOL or not array.size:
        return array.astype(dtype.numpy)
    if _has_large_floats(array):
        array = np.array(list(_numbers_in(data)), object).reshape(array.shape)
    elif array.dtype.kind not in "biu":
        array = array.astype(np.float64, copy=False)
    flat = array.ravel()
    # Python compares its numbers exactly. Only in a float array is a NaN among the extremes.
    suspects = flat if flat.dtype == object else flat[[flat.argmin(), flat.argmax()]]
    for number in suspects.tolist():
        if not dtype.min - 1 < number < dtype.max + 1:
            raise InvalidArgumentError(f"{argument} does not fit {dtype}: it holds {number}")
    return array.astype(dtype.numpy, copy=False)


class _SequenceReader:
    """Walks nested sequences, and reads the arrays in them."""

    def __init__(self, may_round: bool) -> None:
        self._may_round, self.has_met_integers = may_round, False

    def checked(self, data: object, argument: str) -> tuple[object, Marks | None]:
        """`data` as NumPy may read it and, for a sequence, the marks that its items share."""
        if not isinstance(data, _SEQUENCES):
            return self._leaf(data, argument), None
        kinds = set(map(type, data))
        if kinds <= NUMBERS:
            self.has_met_integers |= int in kinds
            return data, None
        items, found, each = [], [], f"an item of {argument}"
        for item in data:
            ready, marks = self.checked(item, each)
            if isinstance(ready, np.ndarray):
                marked = ready if ready is item else with_marks_of(item, ready)
                if has_marks(marked):
                    ready, marks = np.asarray(ready), marks_of(marked)
            items.append(ready)
            if marks:
                found.append(marks)
        return items, stacked(found, argument) if found else None

    def _leaf(self, data: object, argument: str) -> object:
        if isinstance(data, Unknown):
            data._needs_contents()
        if _holds_dask_data(data):
            raise InvalidTypeError(
                f"{argument} is a {type(data).__name__} that holds Dask data, which reading would "
                "compute; pass one Dask array"
            )
        if adapter := adapter_of(data):
            adapter.refuse_gradient(data, argument)
        elif is_array_like(data) and not isinstance(data, np.generic):
            data = self._column(columns.decoded(data), argument)
        if hasattr(data, "_mask") and isinstance(data, np.ndarray):
            NUMPY.spec(data, argument)
        is_float = isinstance(data, float) or columns.is_float(getattr(data, "dtype", None))
        self.has_met_integers |= not is_float
        return data

    def _column(self, data: object, argument: str) -> Array:
        """Integers become floats where there is a gap among them, or a column of floats beside."""
        array = _read(np.asanyarray, data, argument)
        if self._may_round or array.dtype != np.float64:
            return array
        suspects = columns.not_of_floats(data)
        if suspects and _has_large_floats(array):
            for column in suspects:
                _refuse_rounding(_numbers_in(columns.as_list(column)), argument, _FOR_COLUMNS)
        return array


_FOR_COLUMNS = "fill or drop any gaps and pass the integers alone, or convert them to floats"
_FOR_LISTS = "make an array of it with the dtype that you mean"


def _holds_dask_data(data: object) -> bool:
    graph = getattr(data, "__dask_graph__", None)
    return graph is not None and not isinstance(data, type) and graph() is not None


def _read(reader: Callable[[object], Array], data: object, argument: str) -> Array:
    try:
        return reader(data)
    except ValueError as error:
        raise InvalidArgumentError(f"{argument} cannot be read as an array: {error}") from error


def _has_large_floats(array: Array) -> bool:
    """Only these can be integers that were rounded."""
    return array.dtype == np.float64 and bool(
        np.count_nonzero(abs(np.asarray(array)) >= _EXACT_UP_TO)
    )


def _exactly(data: object, floats: Array, argument: str) -> Array:
    """NumPy reads integers as floats where some need a uint64, or are beside a float."""
    numbers = list(_numbers_in(data))
    if all(isinstance(number, int) for number in numbers):
        low, high = min(numbers), max(numbers)
        for dtype in INT64, UINT64:
            if dtype.min <= low and high <= dtype.max:
                return np.array(numbers, dtype.numpy).reshape(floats.shape)
    _refuse_rounding(iter(numbers), argument, _FOR_LISTS)
    return floats


def _numbers_in(data: Any) -> Iterator[Any]:
    """As Python's, in C order."""
    if isinstance(data, dict):  # a row of named fields
        data = list(data.values())
    elif hasattr(data, "tolist"):
        data = data.tolist()
    if isinstance(data, str | bytes) or not hasattr(data, "__len__"):
        yield data
        return
    for item in data:
        if type(item) in NUMBERS:
            yield item
        else:
            yield from _numbers_in(item)


def _refuse_rounding(numbers: Iterator[object], argument: str, advice: str) -> None:
    for number in numbers:
        if isinstance(number, int) and float(number) != number:
            raise InvalidArgumentError(
                f"{argument} can be read only as float64, which would round its integer {number}; "
                f"{advice}"
            )


def _refuse_objects(data: object, array: Array, argument: str) -> None:
    """object that this passes get the advice for labels."""
    if not array.shape:
        raise InvalidTypeError(f"{argument} must be an array or number, got {type(data).__name__}")
    kinds = set(map(type, array.flat))
    gaps = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType")}
    values = kinds - gaps
    if gaps and all(issubclass(kind, int | float | np.number | np.bool_) for kind in values):
        are_bools = bool(values) and values <= {bool, np.bool_}
        what, filler = ("bools", "False") if are_bools else ("numbers", "0")
        raise InvalidTypeError(
            f"{argument} holds {what} with gaps (missing values); fill the gaps, as with "
            f"fillna({filler}) or fill_null({filler}), drop them, or convert to floats with NaN"
        )

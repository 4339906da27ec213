"""Statistics of data that arrives in batches."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from itertools import starmap
from typing import Any, NamedTuple, Self

import numpy as np

from lanewise.arrays.adapters import ADAPTERS, NUMPY, Adapter
from lanewise.arrays.tensor import Tensor
from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import FLOAT64, DType, as_dtype
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError, blamed_on, check_format
from lanewise.core.locks import Lock
from lanewise.core.shapes import Shape, as_flag, as_ints, as_reduced_axes
from lanewise.marks.labelled import has_marks, marks_of
from lanewise.ops import summaries
from lanewise.ops.creation import asarray
from lanewise.ops.types import AxesLike, NumberLike
from lanewise.runtime.arguments import as_array, plain, require_values

PICKLE_VERSION = 2  # the words of a state are part of the format
_CHANGED_IN_FORMAT_2 = "float64", "int16", "int32", "uint16", "uint32"


class _Part(NamedTuple):
    batches: int
    words: Sequence[Tensor]


_Marks = tuple[object, ...]  # of the kept axes, then the unit. As text, to pickle without pandas


class _Seen(NamedTuple):
    """All that has been taken in. It is replaced whole, so a reader needs no lock."""

    # Parts of like size merge, as in a pairwise sum, so errors grow with log(batches).
    parts: tuple[_Part, ...] = ()
    dtype: DType | None = None
    library: Adapter = NUMPY
    is_empty: bool = True
    marks: _Marks | None = None
    #: Some of it was pickled in format 1, with deviations too small for that to hold.
    has_lost_deviations: bool = False

    @property
    def shape(self) -> Shape:
        return self.parts[0].words[0].shape

    @property
    def device(self) -> Device:
        return self.parts[0].words[0].device


def _marks(array: Any, reduced: Shape) -> _Marks | None:
    axes, unit = marks_of(array) if has_marks(array) else ((), None)
    if not axes and unit is None:
        return None
    kept = (each for axis, each in enumerate(axes) if axis not in reduced)
    return *((str(name), ticks is None or list(map(str, ticks))) for name, ticks in kept), str(unit)


class RunningStats:
    """The count, sum, mean, variance and range along `axis` of all the batches so far.

    Each batch is read once. The results are as accurate as those of one call on all the data.
    Threads may share one.
    """

    def __init__(self, axis: AxesLike = None, skipna: bool = False) -> None:
        with blamed_on("RunningStats"):
            self._axis = None if axis is None else as_ints(plain(axis, "axis"), "axis")
            self._skipna = as_flag(plain(skipna, "skipna"), "skipna")
        self._seen, self._lock = _Seen(), Lock()

    def update(self, batch: object) -> Self:
        """Take in a batch, which has the dtype and the kept axes of those before it."""
        with blamed_on("RunningStats"):
            require_values(batch, "batch", "update with arrays that are in memory", "an update")
            array = as_array(batch, "batch")
            library = ADAPTERS[type(array)]
            library.refuse_gradient(array, "batch")
            x = asarray(array)
            if x.shape == (0,) and self._axes() not in (None, [], [0], [-1]):
                return self  # `[]` stands for an empty batch of any rank
            part = _Part(1, summaries.summary.call(None, x, self._axis, self._skipna))
            reduced = as_reduced_axes(self._axis, x.ndim)
            is_empty = not all(x.shape[axis] for axis in reduced)
            new = _Seen((part,), x._spec.dtype, library, is_empty, _marks(array, reduced))
            self._lock.run(self._add, new)
        return self

    def merge(self, other: RunningStats) -> Self:
        """Take in all that `other` has seen, and leave that as it is."""
        with blamed_on("RunningStats"):
            if not isinstance(other, RunningStats):
                raise InvalidTypeError(f"other must be a RunningStats, got {type(other).__name__}")
            if (other._axes(), other._skipna) != (self._axes(), self._skipna):
                raise InvalidArgumentError(f"other is {other!r}; it must be like this, {self!r}")
            theirs = other._seen
            if theirs.parts:
                self._lock.run(self._add_as_ours, theirs._replace(parts=(self._whole(theirs),)))
        return self

    def _axes(self) -> list[int] | None:
        return None if self._axis is None else sorted(self._axis)

    def _add_as_ours(self, new: _Seen) -> None:
        """A merge changes neither the kind of the results nor their device."""
        old = self._seen
        if not old.is_empty:
            new = new._replace(parts=(_on(new.parts[0], old.device),), library=old.library)
        self._add(new)

    def _add(self, new: _Seen) -> None:
        """`new` has one part. Nothing changes until every step has passed."""
        old = self._seen
        # Data with no element, such as `[]`, says nothing of the dtype or shape of the rest.
        if new.is_empty and old.parts and (not old.is_empty or len(new.shape) < len(old.shape)):
            return
        if old.is_empty:
            self._seen = new
            return
        _check_alike(new, old)
        parts, (last,) = [_on(part, new.device) for part in old.parts], new.parts
        while parts and parts[-1].batches < 2 * last.batches:
            last = self._joined(new.dtype, parts.pop(), last)
        self._seen = new._replace(
            parts=(*parts, last),
            marks=old.marks or new.marks,
            has_lost_deviations=old.has_lost_deviations or new.has_lost_deviations,
        )

    def _joined(self, dtype: DType | None, a: _Part, b: _Part) -> _Part:
        words: Sequence[Tensor] = summaries.merged.call(
            None, dtype, self._skipna, *a.words, *b.words
        )
        return _Part(a.batches + b.batches, words)

    def _whole(self, seen: _Seen) -> _Part:
        return reduce(partial(self._joined, seen.dtype), seen.parts)

    def _statistic(self, seen: _Seen, name: str, ddof: object = 0) -> Tensor:
        options = name, seen.dtype, self._skipna, ddof
        return summaries.statistic.call(None, *options, *self._whole(seen).words)

    def _is_beneath_format_1(self, seen: _Seen) -> bool:
        """Whether the squares of some result's deviations, or its values shrunk, underflow."""
        least, most = (self._statistic(seen, name).numpy() for name in ("min", "max"))
        with np.errstate(all="ignore"):
            spread, size = most - least, np.maximum(abs(least), abs(most))
        is_close, is_tiny = (spread > 0) & (spread < 2.0**-480), (size > 0) & (size < 2.0**-766)
        return bool((is_close | is_tiny).any())

    def _read(self, name: str, ddof: object = 0) -> Any:
        seen = self._seen
        if seen.is_empty and name in ("min", "max"):
            raise InvalidArgumentError(f"RunningStats: {name} needs an element, and there is none")
        if not seen.parts:
            return RunningStats().update(np.empty(0))._read(name, ddof)
        if seen.has_lost_deviations and name in ("var", "std") and self._is_beneath_format_1(seen):
            raise InvalidArgumentError(
                f"RunningStats: {name} is lost, as it was pickled in format 1, which could not "
                "hold deviations under about 1e-144; take in that data again"
            )
        return seen.library.copy_of(self._statistic(seen, name, ddof))

    def count(self) -> Any:
        """How many elements each result takes in, as int64."""
        return self._read("count")

    def sum(self) -> Any:
        return self._read("sum")

    def mean(self) -> Any:
        return self._read("mean")

    def var(self, ddof: NumberLike = 0) -> Any:
        return self._read("var", ddof)

    def std(self, ddof: NumberLike = 0) -> Any:
        return self._read("std", ddof)

    def min(self) -> Any:
        return self._read("min")

    def max(self) -> Any:
        return self._read("max")

    def __repr__(self) -> str:
        return f"RunningStats(axis={self._axis}, skipna={self._skipna})"

    def __getstate__(self) -> dict[str, Any]:
        seen = self._seen
        return {
            "version": PICKLE_VERSION,
            "axis": self._axis,
            "skipna": self._skipna,
            "dtype": seen.dtype and seen.dtype.name,
            "is_empty": seen.is_empty,
            **({"marks": seen.marks} if seen.marks else {}),
            **({"has_lost_deviations": True} if seen.has_lost_deviations else {}),
            "parts": [tuple(_on(part, CPU)) for part in seen.parts],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format("RunningStats", state.get("version"), PICKLE_VERSION)
        self._axis, self._skipna, self._lock = state["axis"], state["skipna"], Lock()
        dtype, parts = state["dtype"] and as_dtype(state["dtype"]), state["parts"]
        if state["version"] == 1 and state["dtype"] in _CHANGED_IN_FORMAT_2:
            migrated = partial(summaries.from_format_1.call, None, dtype)
            parts = [(batches, migrated(*words)) for batches, words in parts]
        seen = _Seen(
            tuple(starmap(_Part, parts)), dtype, NUMPY, state["is_empty"], state.get("marks")
        )
        has_lost = state.get("has_lost_deviations", False)
        if state["version"] == 1 and dtype is FLOAT64:
            has_lost = self._is_beneath_format_1(seen)
        self._seen = seen._replace(has_lost_deviations=has_lost)


RunningStats.__module__ = "lanewise"  # so that pickles do not name this file


def _check_alike(new: _Seen, old: _Seen) -> None:
    if new.marks and old.marks and new.marks != old.marks:
        raise InvalidArgumentError(
            "the labels of the kept axes, or the unit, differ from those of the earlier data; "
            "align them first, or pass to_numpy() to pair elements by position"
        )
    if (new.shape, new.dtype) != (old.shape, old.dtype):
        raise InvalidArgumentError(
            f"the new data is {new.dtype} and keeps the shape {new.shape}; it must be like the "
            f"earlier, which is {old.dtype} and keeps {old.shape}"
        )


def _on(part: _Part, device: Device) -> _Part:
    if part.words[0].device == device:
        return part
    return _Part(part.batches, [word.to(device) for word in part.words])

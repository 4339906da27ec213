"""A native function that takes an op's place, and repeats known calls on NumPy arrays."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.core.dtypes import DType
from lanewise.core.spec import ArraySpec
from lanewise.runtime import host_memory
from lanewise.runtime.executable import Executable
from lanewise.targets.cpu.executable import CpuExecutable
from lanewise.targets.cpu.native.library import builtins
from lanewise.targets.cpu.native.runner import FIRST_ARGUMENT_SLOT
from lanewise.targets.cpu.native.shortcut import MOST_SLOTS

MAX_ENTRIES = 1024

# Keys hold these by address, which is sound since they never change and entries keep them alive.
_IMMUTABLE = (type(None), bool, str, type, np.dtype, DType)


class Door:
    """`enter(out, *args)` runs the calls that it has learnt, and passes the others to `slow`."""

    def __init__(self, slow: Callable[..., Any]) -> None:
        self._entries: dict[bytes, tuple[Any, ...]] = {}
        self._key_of = builtins().key_of(None)
        self.enter = builtins().enter((self._entries, slow))
        self.clear = self._entries.clear

    def learn(
        self,
        out: Any,
        args: tuple[Any, ...],
        executable: Executable,
        makers: tuple[Callable[[], Any], ...],
        results: int,
        words: Sequence[int],
        finish: Callable[..., Any] | None,
    ) -> None:
        """The program's arguments are the call's arrays, then an array from each of `makers`.
        The answer is `finish` of the first `results` of those; or else `out`, or the first."""
        assert isinstance(executable, CpuExecutable)
        arrays = [arg for arg in (out, *args) if type(arg) is np.ndarray]
        kept: list[object] = [each.dtype for each in arrays]
        if (
            len(arrays) + len(makers) == executable.argument_count
            and FIRST_ARGUMENT_SLOT + executable.argument_count + len(words) <= MOST_SLOTS
            and all(_is_plain(arg, kept) for arg in (out, *args) if type(arg) is not np.ndarray)
            and (out is None or all(each.size for each in arrays))
            and (key := self._key_of(out, *args))
        ):
            if len(self._entries) >= MAX_ENTRIES:
                del self._entries[next(iter(self._entries))]
            self._entries[key] = executable.recipe, makers, tuple(words), results, finish, kept


def allocator(spec: ArraySpec) -> Callable[[], Any]:
    """As `host_memory.allocator`, but a small array is made with no arguments to parse."""
    if spec.nbytes >= host_memory.POOLED_BYTES or not spec.size:
        return host_memory.allocator(spec)
    layout = array("q", [len(spec.shape), *spec.shape, *spec.strides]).tobytes()
    return builtins().empty((spec.dtype.numpy, layout))


def _is_plain(value: Any, kept: list[object]) -> bool:
    if type(value) in (tuple, list):
        return all(_is_plain(item, kept) for item in value)
    kept.append(value)
    return type(value) in (int, float) or isinstance(value, _IMMUTABLE)

"""NumPy's own Fourier transforms, with their lines shared among threads."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lanewise.system.host_memory import Array, is_in_c_order
from lanewise.system.thread_count import get_num_threads

Transform = Callable[..., Array]

_LEAST_ELEMENTS = 1 << 16  # on fewer, starting a thread takes longer than it saves
_ELEMENTS_OF_A_SLAB = _LEAST_ELEMENTS // 2
# NumPy takes lines in groups as wide as its vectors. Slabs keep those groups, and so the bits.
_LINES_OF_A_GROUP = 16


class _Kind(NamedTuple):
    along_one: Transform
    axes: tuple[int, ...] | None  # unless it is told
    keyword: str = "axes"


KINDS: dict[object, _Kind] = {
    np.fft.fft: _Kind(np.fft.fft, (-1,), "axis"),
    np.fft.ifft: _Kind(np.fft.ifft, (-1,), "axis"),
    np.fft.fft2: _Kind(np.fft.fft, (-2, -1)),
    np.fft.ifft2: _Kind(np.fft.ifft, (-2, -1)),
    np.fft.fftn: _Kind(np.fft.fft, None),
    np.fft.ifftn: _Kind(np.fft.ifft, None),
}


def _axes(kind: _Kind, x: Array, options: dict[str, Any]) -> list[int]:
    """None of them, unless the call is a plain one."""
    stated = options.get(kind.keyword, kind.axes or tuple(range(x.ndim)))
    if kind.keyword in options and kind.keyword == "axis":
        stated = (stated,)
    if type(stated) not in (tuple, list) or options.keys() - {kind.keyword, "norm"}:
        return []
    are_valid = all(type(each) is int and -x.ndim <= each < x.ndim for each in stated)
    return [each % x.ndim for each in stated] if are_valid else []


def _slabs(x: Array, axis: int) -> list[tuple[slice, ...]]:
    across = next(each for each in range(x.ndim) if each != axis)
    groups = math.ceil(_ELEMENTS_OF_A_SLAB * x.shape[across] / x.size / _LINES_OF_A_GROUP)
    width = groups * _LINES_OF_A_GROUP
    before = (slice(None),) * across
    return [(*before, slice(at, at + width)) for at in range(0, x.shape[across], width)]


def is_large(x: Array) -> bool:
    """And in double precision, as NumPy 2.1 picks another loop for singles in a new thread."""
    return x.ndim > 1 and x.size >= _LEAST_ELEMENTS and x.dtype in (np.float64, np.complex128)


def transformed(function: Transform, /, *args: Any, **options: Any) -> Any:
    x: Any = args[0] if len(args) == 1 else None
    kind = KINDS[function]
    if not (type(x) is np.ndarray and is_large(x) and is_in_c_order(x)):
        return function(*args, **options)
    axes, threads = _axes(kind, x, options), min(get_num_threads(), x.size // _ELEMENTS_OF_A_SLAB)
    if axes:
        try:
            return _in_slabs(kind.along_one, x, axes, options.get("norm"), threads)
        except (FloatingPointError, RuntimeError, ValueError):
            pass  # NumPy has an error or a warning of its own to give, or no thread can start.
    return function(*args, **options)


def _in_slabs(along_one: Transform, x: Array, axes: list[int], norm: Any, threads: int) -> Array:
    out = np.empty_like(x, np.complex128)
    heeded: Any = {name: "ignore" if x == "ignore" else "raise" for name, x in np.geterr().items()}

    def run(source: Array, axis: int, slabs: list[tuple[slice, ...]]) -> None:
        with np.errstate(**heeded):
            for slab in slabs:
                along_one(source[slab], axis=axis, norm=norm, out=out[slab])

    with ThreadPoolExecutor(threads) as pool:
        for axis in reversed(axes):
            slabs = _slabs(x, axis)
            ends = [len(slabs) * each // threads for each in range(threads + 1)]
            own, *shares = (slabs[a:b] for a, b in pairwise(ends))
            others = [pool.submit(run, x, axis, share) for share in shares]
            run(x, axis, own)
            for each in others:
                each.result()
            x = out
    return out

"""Bare loops that only read, write or copy memory. They share no loop with lanewise's kernels."""

from __future__ import annotations

import ctypes
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from lanewise.cli.bench.timers import host_clock
from lanewise.core.dtypes import INT64
from lanewise.jit.builder import Module, Procedure
from lanewise.jit.host import LINE, this_host
from lanewise.jit.loader import Library
from lanewise.jit.values import POINTER
from lanewise.system.host_memory import address_of

PIECE = 2 << 20  # bytes; threads take pieces in turn, so that a slow one holds nobody up
_TRIES = 2
_SIGNATURE = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)


class Loop(NamedTuple):
    kind: str  # read, write or copy
    streams: int = 1  # places in a piece that advance together
    lead: int = 0  # bytes ahead to prefetch
    cached: bool = False  # stores go through the caches
    turn: int = 2 * LINE  # bytes of one place, before the next

    @property
    def name(self) -> str:
        return "_".join(map(str, self))


# Which of these is the fastest depends on the processor.
LOOPS = [
    *(Loop("read", streams, lead) for streams in (1, 2, 4, 8) for lead in (0, 2048 // streams)),
    *(Loop("copy", streams, lead) for streams in (1, 2, 4) for lead in (0, 2048 // streams)),
    Loop("copy", lead=2048, cached=True),
    *(Loop("write", streams, cached=cached) for streams in (1, 4) for cached in (False, True)),
]


def _emit(module: Module, loop: Loop) -> None:
    """`(source, target, nbytes, next piece)`. What it gives keeps the loads alive."""
    f = Procedure(module, loop.name, INT64, POINTER, POINTER, INT64, POINTER)
    source, target, nbytes, following = f.arguments
    ones = f.value(1).spread(LINE // INT64.size)
    seen, length = f.variable(f.value(0).spread(ones.lanes)), PIECE // loop.streams
    with f.loop() as go_on_if:
        start = f.atomic("add", following, PIECE)
        go_on_if(start < nbytes)
        with f.steps(start, start + length, loop.turn) as first:
            for stream, offset in product(range(loop.streams), range(0, loop.turn, LINE)):
                at = first + (stream * length + offset)
                if loop.lead:
                    (source + at + loop.lead).prefetch()
                line = ones if loop.kind == "write" else (source + at).load(INT64, ones.lanes)
                if loop.kind == "read":
                    seen.value |= line
                elif loop.cached:
                    (target + at).store(line)
                else:
                    (target + at).stream(line, LINE)
    f.give(seen.value.ne(0).any().convert(INT64))


def compiled() -> Library:
    module = Module(this_host())
    for loop in LOOPS:
        _emit(module, loop)
    return Library(module)


def run(library: Library, loop: Loop, address: int, nbytes: int, threads: int) -> bool:
    """A copy is from the first half to the second. A read says if it saw any but zeros."""
    function, following = _SIGNATURE(library.addresses[loop.name]), ctypes.c_int64()
    length = nbytes // 2 if loop.kind == "copy" else nbytes
    arguments = address, address + nbytes - length, length, ctypes.addressof(following)
    with ThreadPoolExecutor(threads) as pool:
        return any(list(pool.map(lambda _: function(*arguments), range(threads))))


def best_rates(nbytes: int, threads: int) -> dict[str, float]:
    """By kind, the most bytes a second that any loop moves in a buffer of `nbytes`."""
    library, buffer = compiled(), np.ones(nbytes + LINE, np.uint8)
    address = address_of(buffer) + -address_of(buffer) % LINE
    rates: dict[str, float] = {}
    for loop in LOOPS * _TRIES:
        seconds = host_clock(partial(run, library, loop, address, nbytes, threads))
        rates[loop.kind] = max(rates.get(loop.kind, 0), nbytes / seconds)
    return rates

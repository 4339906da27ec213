"""Lays a program's temporary buffers out in one block, reusing space whose life is over."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from lanewise.core.sizes import larger, smaller
from lanewise.ir.expr import Buffer
from lanewise.lower.nest import round_up

ALIGNMENT = 256


def lay_out(uses: Sequence[Collection[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset and the block's size, given the buffers that each launch touches."""
    last_use = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    live: list[Buffer] = []
    total = 0
    for step, buffers in enumerate(uses):
        live = [buffer for buffer in live if last_use[buffer] >= step]
        for buffer in buffers:
            if buffer in offsets:
                continue
            start = 0
            for taken in sorted(live, key=offsets.__getitem__):
                if start + buffer.nbytes <= offsets[taken]:
                    break
                # The gap keeps arrays of a power of two out of each other's cache sets.
                end = offsets[taken] + taken.nbytes + smaller(taken.nbytes >> 14, 1) * ALIGNMENT
                start = larger(start, round_up(end, ALIGNMENT))
            offsets[buffer] = start
            live.append(buffer)
            total = larger(total, start + buffer.nbytes)
    return offsets, total

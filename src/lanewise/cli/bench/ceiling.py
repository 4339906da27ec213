"""The speed of memory, measured without any kernel of lanewise's."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import lanewise as lw
from lanewise.core.device import CPU, Device, locate
from lanewise.targets.contexts import context_of
from lanewise.targets.simt.context import SimtContext

_HOST_BYTES = 1 << 30
_BYTES = 256 << 20
_TRIES = 8


class Ceiling(NamedTuple):
    """Bytes per second. A copy counts both the bytes read and the bytes written."""

    read: float
    write: float
    copy: float

    def seconds(self, read: int, written: int) -> float:
        """The least time for this traffic: a copy as far as it goes, then the rest alone."""
        copied = min(read, written)
        rest = (read - copied) / self.read + (written - copied) / self.write
        return 2 * copied / self.copy + rest


def measure(device: Device) -> Ceiling | None:
    """None on a plug-in's device, which has no copy to measure."""
    if device == CPU:
        from lanewise.cli.bench.streaming import best_rates  # which loads LLVM

        return Ceiling(**best_rates(_HOST_BYTES, lw.get_num_threads()))
    context = context_of(device)
    if not isinstance(context, SimtContext):
        return None
    source = lw.asarray(np.ones(_BYTES, np.uint8), device=device).memory
    target = context.allocate(_BYTES)

    def copy() -> None:
        for _ in range(4):  # hides the latency of the first launch
            context.copy_on_device(locate(target), locate(source), _BYTES)

    rate = 4 * 2 * _BYTES / min(context.elapsed(copy) for _ in range(_TRIES))
    return Ceiling(rate, rate, rate)

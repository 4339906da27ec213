"""A pickle names a function by its module, so those that have moved are still found there."""

import sys
from collections.abc import Callable
from types import ModuleType

from lanewise.array_api import creation
from lanewise.array_api.ranges import arange, linspace
from lanewise.arrays.exchange import from_dlpack
from lanewise.explaining import explain
from lanewise.fusion.entry import Entry, call_fused, fuse
from lanewise.ops import normalisation, scans
from lanewise.ops.averages import average
from lanewise.ops.windows import rolling
from lanewise.runtime import explain as explanation
from lanewise.system.thread_count import get_num_threads, set_num_threads
from lanewise.targets.contexts import devices, empty_cache, synchronize


def _gone(name: str) -> ModuleType:
    return sys.modules.setdefault(f"lanewise.{name}", ModuleType(f"lanewise.{name}"))


_BY_RELEASED_MODULE: dict[ModuleType, list[Callable[..., object]]] = {
    creation: [arange, linspace],
    normalisation: [average],
    scans: [rolling],
    _gone("runtime.contexts"): [devices, empty_cache, synchronize],
    _gone("runtime.exchange"): [from_dlpack],
    _gone("runtime.fuse"): [Entry, call_fused, fuse],
    _gone("targets.cpu.thread_count"): [get_num_threads, set_num_threads],
    explanation: [explain],
}

for _module, _functions in _BY_RELEASED_MODULE.items():
    vars(_module).update({each.__name__: each for each in _functions})

"""Keeps finalisers from running before the work that the program did ahead of them.

Note [Finalisers]
Dropping a reference may run any code: `__del__`, a weak reference's callback, or a destructor in C.

    def doubled(name):
        shm = SharedMemory(name)
        return np.ndarray(N, float, shm.buf) * 2

The product is deferred, and then the return drops `shm`, which unmaps the memory. So while work is
pending, a hook holds each reference that an instruction is about to drop: here, the whole frame.
Before the program can observe anything more, `release` lets go of them. An object that nothing
else refers to is taken apart, layer by layer, and at the first one with a finaliser the pending
work is done. An object that lives on may yet be garbage in a cycle, which the collector could free
at any time, so it is kept until nothing is pending.
"""

from __future__ import annotations

import gc
import sys
import weakref
from collections.abc import Callable

import numpy as np

from lanewise.acceleration.inertness import ATOMS
from lanewise.system.host_memory import Array, Lease

_HAS_TRAVERSAL = 1 << 14  # Py_TPFLAGS_HAVE_GC
_MOST_PARTS = 1024  # looking through more would cost as much as a pass


class OwnReference(weakref.ref[Array]):
    """Its callback is ours, and may run at any time."""

    __slots__ = ()


class Dropped:
    """See Note [Finalisers]."""

    def __init__(self) -> None:
        self.held: list[object] = []
        self.kept: dict[int, object] = {}

    def release(self, flush: Callable[[], None]) -> None:
        """No variable here refers to a held object, since that would count as a user's."""
        held = self.held
        while held:
            self.kept.pop(id(held[-1]), None)
            if sys.getrefcount(held[-1]) > 2:  # the list's, and the argument
                self._keep(held.pop())
            elif not _take_apart(held):
                flush()
                held.clear()
                self.kept.clear()

    def _keep(self, survivor: object) -> None:
        # A tuple forms no cycle of its own, and keeping one would keep its temporaries alive.
        if type(survivor) is not tuple and type(survivor).__flags__ & _HAS_TRAVERSAL:
            self.kept[id(survivor)] = survivor


def _take_apart(held: list[object]) -> bool:
    """Replace the last object by those that it refers to, unless its end may run some code."""
    last = held[-1]
    kind = type(last)
    if any(type(x) is not OwnReference for x in weakref.getweakrefs(last)):
        return False
    if kind in ATOMS or kind is Lease:
        parts = []
    elif type(last) is np.ndarray and not last.dtype.hasobject:
        parts = [last.base]
    elif kind.__flags__ & _HAS_TRAVERSAL and not hasattr(kind, "__del__"):
        parts = gc.get_referents(last)
    else:
        return False
    if len(parts) > _MOST_PARTS:
        return False
    held[-1:] = reversed(parts)
    return True

"""Keeps finalisers from running before the work that the program did ahead of them.

Note [Finalisers]
Dropping a reference may run any code: `__del__`, a weak reference's callback, or a destructor in C.

    def doubled(name):
        shm = SharedMemory(name)
        return np.ndarray(N, float, shm.buf) * 2

The product is deferred, and then the return drops `shm`, which unmaps the memory. So while work is
pending, a hook holds the references that an instruction is about to drop: here, the whole frame.
Before the program can observe anything more, `release` lets go of them. An object that nothing
else refers to is taken apart, layer by layer, and at the first one with a finaliser the pending
work is done. If that work touches memory that is not NumPy's, any object may be its true owner, and
only Python's own containers count as having no finaliser.

An object that lives on may yet be garbage in a cycle, which the collector could free at any time,
so it is kept until nothing is pending. A loop's iterator is dropped by `break`, `return` or an
exception, where no hook can stand, so it is watched from the loop's first turn until it dies.
"""

from __future__ import annotations

import gc
import sys
import types
import weakref
from typing import Protocol

import numpy as np

from lanewise.acceleration.inertness import ATOMS, SHALLOW
from lanewise.system.host_memory import Array, Lease

#: What `sys.getrefcount` gives for an item that only its container refers to.
ONLY_REFERENCE = 2

_HAS_TRAVERSAL = 1 << 14  # Py_TPFLAGS_HAVE_GC
_CONTAINERS = SHALLOW | {
    *(slice, types.FrameType, types.CellType, types.FunctionType, types.MethodType),
}
_MOST_PARTS = 1024  # looking through more would cost as much as a pass
_MOST_WATCHED = 16


class OwnReference(weakref.ref[Array]):
    """Its callback is ours, and may run at any time."""

    __slots__ = ()


class Work(Protocol):
    touches_foreign_memory: bool
    unshared: set[int]

    def flush(self) -> None: ...


class Dropped:
    """See Note [Finalisers]. No variable here may refer to an object that is being counted."""

    def __init__(self) -> None:
        self.held: list[object] = []
        self.kept: dict[int, object] = {}
        self.watched: dict[int, object] = {}

    def watch(self, iterator: object) -> None:
        self.watched[id(iterator)] = iterator
        if len(self.watched) > _MOST_WATCHED:
            del self.watched[next(iter(self.watched))]

    def release(self, work: Work) -> None:
        self._let_go(work)
        for key in tuple(self.watched):
            self.kept.pop(key, None)
            if sys.getrefcount(self.watched[key]) == ONLY_REFERENCE:
                self.held.append(self.watched.pop(key))
        self._let_go(work)

    def _let_go(self, work: Work) -> None:
        held, parts = self.held, 0
        while held:
            self.kept.pop(id(held[-1]), None)
            parts += 1
            if sys.getrefcount(held[-1]) > ONLY_REFERENCE and not _is_awaited_operand(held[-1]):
                self._keep(held.pop())
            elif parts > _MOST_PARTS or not _take_apart(held, work):
                work.flush()
                held.clear()
                self.kept.clear()

    def _keep(self, survivor: object) -> None:
        # A tuple forms no cycle of its own, and keeping one would keep its temporaries alive.
        if type(survivor) is not tuple and type(survivor).__flags__ & _HAS_TRAVERSAL:
            self.kept[id(survivor)] = survivor


def _is_awaited(value: object) -> bool:
    return any(type(each) is not OwnReference for each in weakref.getweakrefs(value))


def _is_awaited_operand(value: object) -> bool:
    """Such an array may live on only because pending work reads it."""
    return type(value) is np.ndarray and _is_awaited(value)


def _take_apart(held: list[object], work: Work) -> bool:
    """Replace the last object by those that it refers to, unless its end may matter."""
    last = held[-1]
    kind = type(last)
    if _is_awaited(last):
        return False
    if kind in ATOMS or kind is Lease:
        parts = []
    elif type(last) is np.ndarray:
        # Foreign memory may be this array's, by a pointer taken before the last barrier.
        may_be_lent = type(last.base) is not np.ndarray and id(last) not in work.unshared
        if last.dtype.hasobject or (work.touches_foreign_memory and may_be_lent):
            return False
        parts = [last.base]
    elif kind in _CONTAINERS or (_has_no_finaliser(kind) and not work.touches_foreign_memory):
        parts = gc.get_referents(last)
    else:
        return False
    if len(parts) > _MOST_PARTS:
        return False
    held[-1:] = reversed(parts)
    return True


def _has_no_finaliser(kind: type) -> bool:
    """A type that hides what it refers to may refer to one."""
    return bool(kind.__flags__ & _HAS_TRAVERSAL) and not hasattr(kind, "__del__")
